"""Loads consecutive vectors through a cursor, for instructions that fill several registers and post-increment it."""

from dataclasses import dataclass, replace

import numpy as np
import tvm_ffi
from tvm import tirx

from tvmnn.codegen import vectors
from tvmnn.codegen.cpu.builder import CpuBuilder, Memory, Variable
from tvmnn.codegen.cpu.indices import Evaluator
from tvmnn.codegen.cpu.intrinsics import Intrinsics
from tvmnn.codegen.vectors import get_item_size

#: The operands of one `hide_address` are all in registers at once. With too many, LLVM's register allocation fails.
MAX_DEPENDENCIES = 6
#: Statements that may move any cursor.
_CONTROL_FLOW = (tirx.For, tirx.IfThenElse, tirx.While)


@dataclass(frozen=True)
class Span:
    """The elements of `memory` from `start` up to `stop`, relative to the sum of the (factor, atom) `terms`."""

    memory: Memory
    terms: frozenset[tuple[int, tirx.Expr]]
    start: int
    stop: int


class Streams:
    """Each span begins with a seek, which sets the cursor. It is removed if the previous span ends at that address."""

    def __init__(self, intrinsics: Intrinsics, evaluator: Evaluator) -> None:
        self.intrinsics, self.evaluator = intrinsics, evaluator
        self._cursors: dict[Memory, Variable] = {}
        self._seeks: dict[tirx.Stmt, Span] = {}

    def allocate_cursors(self) -> list[tirx.Stmt]:
        """The allocations of the cursors that were created since the last call."""
        cursors, self._cursors = self._cursors, {}
        return [cursor.allocation for cursor in cursors.values()]

    def find_span(self, memory: Memory, terms: list[tuple[int, tirx.Expr]], requests: list[np.ndarray]) -> Span | None:
        """The span of `requests`, if each holds one register's offsets, and together they fill consecutive groups."""
        lanes = self.intrinsics.target.vector_bytes // memory.item_size
        if any(not np.array_equal(offsets, offsets[0] + np.arange(lanes)) for offsets in requests):
            return None
        starts = np.unique([offsets[0] for offsets in requests])
        if not self.intrinsics.select_group_size(len(starts)) or (np.diff(starts) != lanes).any():
            return None
        return Span(memory, frozenset(terms), int(starts[0]), int(starts[-1]) + lanes)

    def load_span(self, builder: CpuBuilder, span: Span, base: tirx.Expr) -> dict[int, tirx.Expr]:
        """Returns each register's vector, by its offset. `base` is the sum of `span.terms`."""
        memory, vector_bytes = span.memory, self.intrinsics.target.vector_bytes
        offsets = range(span.start, span.stop, vector_bytes // memory.item_size)
        group_size = self.intrinsics.select_group_size(len(offsets))
        address = tirx.reinterpret("uint64", tirx.address_of(tirx.BufferLoad(memory.buffer, [base + span.start])))
        cursor = self._cursors.setdefault(memory, Variable(address))
        builder.add_statements(seek := cursor.assign_value(address))
        self._seeks[seek], registers = span, []
        for _ in offsets[::group_size]:
            group = builder.bind_value(self.intrinsics.load_register_group(cursor.value, group_size))
            # LLVM would rewrite a visible address as one base plus an offset, which the instruction cannot encode.
            next_address = cursor.value + tirx.const(group_size * vector_bytes, "uint64")
            builder.add_statements(cursor.assign_value(self.intrinsics.hide_address(next_address, [])))
            for lanes in np.arange(group_size * vector_bytes).reshape(group_size, -1):
                registers.append(vectors.bitcast_vector(vectors.shuffle_lanes([group], lanes), memory.dtype))
        return dict(zip(offsets, registers, strict=True))

    def delay_next_load(self, builder: CpuBuilder, memory: Memory, results: list[tirx.Expr]) -> None:
        """Orders the next load after `results`. LLVM would start it earlier, and spill to free more registers."""
        cursor, vector_bytes = self._cursors[memory], self.intrinsics.target.vector_bytes
        full = [x for x in results if vectors.count_lanes(x) * get_item_size(vectors.get_lane_type(x)) == vector_bytes]
        for first in range(0, len(full), MAX_DEPENDENCIES):
            address = self.intrinsics.hide_address(cursor.value, full[first : first + MAX_DEPENDENCIES])
            builder.add_statements(cursor.assign_value(address))

    def merge_seeks(self, body: list[tirx.Stmt]) -> list[tirx.Stmt]:
        """Removes the redundant seeks of a loop body."""
        latest, merged = dict[Memory, tirx.Stmt](), []
        for statement in body:
            if isinstance(statement, _CONTROL_FLOW):
                latest.clear()
            elif span := self._seeks.get(statement):
                previous = self._seeks[latest[span.memory]] if span.memory in latest else None
                if previous and (previous.terms, previous.stop) == (span.terms, span.start):
                    self._seeks[latest[span.memory]] = replace(previous, stop=span.stop)
                    continue
                latest[span.memory] = statement
            merged.append(statement)
        return merged

    def hoist_seek(
        self, body: list[tirx.Stmt], loop_var: tirx.Var, var: tirx.Var, first: tirx.Expr
    ) -> tuple[list[tirx.Stmt], list[tirx.Stmt]]:
        """The statements before a loop, and its body. If each iteration continues the previous one, it seeks once.

        `loop_var` is the loop's variable in the spans' terms, and `var`, which starts at `first`, is that in `body`.
        """
        seeks = [statement for statement in body if statement in self._seeks]
        if len(seeks) != 1 or any(isinstance(node, _CONTROL_FLOW) for node in body):
            return [], body
        span = self._seeks[seek := seeks[0]]
        varying = {(factor, atom) for factor, atom in span.terms if loop_var in self.evaluator.find_variables(atom)}
        if varying != {(span.stop - span.start, loop_var)}:
            return [], body
        address = tvm_ffi.structural_map(seek.value, (tirx.Var, lambda node: first if node.same_as(var) else node))
        return [self._cursors[span.memory].assign_value(address)], [node for node in body if not node.same_as(seek)]
