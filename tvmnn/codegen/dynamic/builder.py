"""The calling convention of kernels with dynamic sizes, and the division of their loops among threads."""

import contextlib
from collections.abc import Iterator, Sequence

from tvm import tirx

from tvmnn.codegen.eager.builder import EagerBuilder, Index, is_equal, make_index
from tvmnn.codegen.nodes import make_pointer
from tvmnn.hardware.target import CpuTarget
from tvmnn.support.sizes import SymbolicSize

#: A loop that does not divide evenly among the threads is only split if each gets this many iterations.
_MIN_TASK_ITERATIONS = 4


class DynamicBuilder(EagerBuilder):
    """The kernel takes the program's register file, a list of int32 register indices, and a pointer for each argument.

    The list names each argument's byte offset, and then each of `sizes`. So equal code serves different sizes.
    """

    def __init__(self, target: CpuTarget, threads: int, argument_count: int) -> None:
        super().__init__(target)
        self.threads, self.sizes = threads, list[int]()
        self._registers, self._indices = make_pointer("registers"), make_pointer("indices")
        self._pointers = [make_pointer(f"argument{slot}") for slot in range(argument_count)]
        self._prologue: list[tirx.Stmt] = []
        self._loaded: dict[int, tirx.Expr] = {}
        self._task = self._task_count = make_index(0)

    def build_kernel(self) -> tirx.PrimFunc:
        return self.build_function([self._registers, self._indices, *self._pointers])

    def get_size(self, size: int) -> tirx.Expr:
        if not isinstance(size, SymbolicSize):
            return make_index(int(size))
        if size not in self.sizes:
            self.sizes.append(size)
        return self._load_register(len(self._pointers) + self.sizes.index(size))

    def get_offset(self, slot: int) -> tirx.Expr:
        return self._load_register(slot)

    def get_argument(self, slot: int) -> tirx.Expr:
        """Its address, as an integer."""
        return tirx.reinterpret("int64", self._pointers[slot]) + self.get_offset(slot)

    def _load_register(self, position: int) -> tirx.Expr:
        """The load is hoisted to the start of the task, where LLVM cannot prove that no store changes it."""
        if position not in self._loaded:
            with self.open_scope() as statements:
                index = tirx.BufferLoad(self.declare_array("int32", self._indices), [position])
                register = tirx.BufferLoad(self.declare_array("int64", self._registers), [index])
                self._loaded[position] = self.create_variable(register).value
            self._prologue += statements
        return self._loaded[position]

    @contextlib.contextmanager
    def emit_tasks(self, work: int) -> Iterator[tirx.Expr]:
        """Encloses the whole kernel, and yields the task's index. If `work` is small, only task 0 runs."""
        is_threaded = self.threads > 1
        with self.emit_parallel_loop(make_index(self.threads)) if is_threaded else contextlib.nullcontext() as task:
            with self.open_scope() as body:
                self._task, self._task_count = task if is_threaded else make_index(0), make_index(1)
                if is_threaded:
                    is_large = self.get_size(work) > int(self.target.threading_cost)
                    self._task_count = self.bind_value(tirx.Select(is_large, make_index(self.threads), make_index(1)))
                with self.emit_if(self._task < self._task_count):
                    yield self._task
            self.add_statements(*self._prologue, *body)

    @contextlib.contextmanager
    def emit_task_loops(self, trip_counts: Sequence[Index]) -> Iterator[list[tirx.Expr]]:
        """A nest of loops, of which the outermost that has enough iterations is split among the tasks."""
        bounds, tasks = [], self._task_count
        for depth, trip_count in enumerate(self.bind_value(make_index(count)) for count in trip_counts):
            if self.threads == 1:
                bounds.append((make_index(0), trip_count))
                continue
            is_even = tirx.any(trip_count >= tasks * _MIN_TASK_ITERATIONS, is_equal(tirx.Mod(trip_count, tasks), 0))
            is_last = depth == len(trip_counts) - 1
            parts = self.bind_value(tasks if is_last else tirx.Select(is_even, tasks, make_index(1)))
            part = tirx.min(self._task, parts - 1)
            start, stop = (self.bind_value(tirx.Div(trip_count * index, parts)) for index in (part, part + 1))
            bounds.append((start, stop))
            tasks = self.bind_value(tirx.Select(parts > 1, make_index(1), tasks))
        with contextlib.ExitStack() as loops:
            yield [loops.enter_context(self.emit_loop(start, stop)) for start, stop in bounds]


def divide_up(count: tirx.Expr, divisor: int) -> tirx.Expr:
    return count if divisor == 1 else tirx.Div(count + (divisor - 1), make_index(divisor))
