"""Lowers statements: partitions loops at their borders, parallelizes them, and finds the tiles."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from tvm import ir, tirx

from tvmnn.codegen import nodes
from tvmnn.codegen.affine import AffineIndex
from tvmnn.codegen.cpu.builder import ConstantPool, CpuBuilder, Memory, RegisterBuffer, Variable, declare_buffer
from tvmnn.codegen.cpu.indices import DynamicLoop, Evaluator, Scope
from tvmnn.codegen.cpu.intrinsics import get_intrinsics
from tvmnn.codegen.cpu.scalars import Context, NotVectorizableError, ScalarLowering
from tvmnn.codegen.cpu.streams import Streams
from tvmnn.codegen.cpu.tile import Tile
from tvmnn.codegen.nodes import count_elements, find_updated_buffers, is_guarded, iterate_nodes, make_sequence
from tvmnn.codegen.vectors import NO_VECTOR_LOOP, get_item_size
from tvmnn.hardware.target import CpuTarget
from tvmnn.hardware.task_split import TaskSplit
from tvmnn.runtime.program import ALIGNMENT
from tvmnn.support.integers import round_up

#: An annotation on a tile's outer loop: the lanes in each of its vectors.
VECTOR_LANES = "vector_lanes"
#: Likewise: a new vector starts after this many lanes, even if the next lanes are contiguous with them.
ROW_LANES = "row_lanes"
#: An annotation on any loop: its extent is opaque to LLVM, which therefore cannot fully unroll it.
NO_UNROLL = "rolled"
#: Likewise: each iteration reloads its inputs. LLVM would keep more of them live than there are registers.
LOAD_BARRIER = "reloading"
#: The maximum partition points in one loop for guards that differ between lanes, which otherwise need scalar code.
MAX_LANE_PARTITIONS = 8
#: The same for guards that a branch could evaluate, and for the constant-stride range of a table.
MAX_BRANCH_PARTITIONS = 2
#: Bytes after a scratch buffer, so that full vectors can be read at its end.
SCRATCH_PADDING = 256


@dataclass(frozen=True)
class LoweredKernel:
    """The function takes a pointer to each input and output, then to its constants and its scratch, if any."""

    function: tirx.PrimFunc
    constants: np.ndarray
    scratch_size: int
    threaded: bool
    scalar_fallbacks: list[str]
    reads_stale_scratch: bool


def lower_loops(
    function: tirx.PrimFunc, tables: Sequence[np.ndarray], target: CpuTarget, threads: int
) -> LoweredKernel:
    """`function` has flat buffers and no blocks. Its last parameters hold `tables`."""
    return _Lowering(function, tables, target, threads).lower_function()


def iterate_statements(root: tirx.Stmt) -> Iterator[tirx.Stmt]:
    yield root
    children = [getattr(root, name, None) for name in ("body", "then_case", "else_case")]
    for child in root.seq if isinstance(root, tirx.SeqStmt) else children:
        if child is not None:
            yield from iterate_statements(child)


def _guard_statements(checks: list[tirx.Expr], body: list[tirx.Stmt]) -> list[tirx.Stmt]:
    return [tirx.IfThenElse(tirx.all(*checks), make_sequence(body), None)] if checks and body else body


class _Lowering:
    def __init__(self, function: tirx.PrimFunc, tables: Sequence[np.ndarray], target: CpuTarget, threads: int) -> None:
        self.body, self.threads = function.body, threads
        self.task_split = TaskSplit.from_target(target, threads)
        parameters = list(function.params)
        self.tensors = parameters[: len(parameters) - len(tables)]
        declarations = (node for node in iterate_statements(self.body) if isinstance(node, tirx.DeclBuffer))
        self.aliases = {node.buffer: node.data.args[0] for node in declarations}
        table_values = dict(zip(parameters[len(self.tensors) :], map(np.ravel, tables), strict=True))
        table_values |= {alias: table_values[root] for alias, root in self.aliases.items() if root in table_values}
        self.evaluator = Evaluator(table_values)
        intrinsics = get_intrinsics(target)
        self.streams = Streams(intrinsics, self.evaluator)
        self.context = Context(intrinsics, self.evaluator, self._get_memory, ConstantPool(), self.streams)
        self.memories: dict[tirx.Var, Memory] = {}
        self.declarations: list[tirx.Stmt] = []
        self.allocations = self.declarations
        self.scratch, self.scratch_size = nodes.make_pointer("scratch"), 0
        self.task: tirx.Var | None = None
        self.has_barriers = self.has_tiles = False
        self.scalar_fallbacks: set[str] = set()

    def lower_function(self) -> LoweredKernel:
        pointers = [nodes.make_pointer(tensor.name, str(tensor.ty.dtype)) for tensor in self.tensors]
        for tensor, address in zip(self.tensors, pointers, strict=True):
            self._declare_memory(tensor, address, count_elements(tensor), self.declarations)
        stages = [self._lower_stage(stage) for stage in tirx.stmt_list(self.body)]
        constants = self.context.constants
        for address in pointers * self.has_barriers:  # A barrier only reaches memory whose address has escaped.
            escaped = Variable(address_bits := tirx.reinterpret("uint64", address), is_volatile=True)
            self.declarations += [escaped.allocation, escaped.assign_value(address_bits)]
        if source := "".join(self.context.intrinsics.llvm_functions.values()):
            self.declarations.insert(0, tirx.AttrStmt(0, "pragma_import_llvm", ir.StringImm(source), tirx.Evaluate(0)))
        body = make_sequence([*self.declarations, *(statement for stage, _ in stages for statement in stage)])
        pointers += [constants.pointer] * bool(constants.content) + [self.scratch] * bool(self.scratch_size)
        threaded = any(threaded for _, threaded in stages)
        fallbacks = sorted(self.scalar_fallbacks) if self.has_tiles else [NO_VECTOR_LOOP]
        content = np.frombuffer(constants.content, np.uint8)
        function, is_stale = tirx.PrimFunc(pointers, body), self.context.reads_stale_scratch
        return LoweredKernel(function, content, self.scratch_size, threaded, fallbacks, is_stale)

    def _declare_memory(self, buffer: tirx.Var, address: tirx.Expr, size: int, declarations: list[tirx.Stmt]) -> None:
        flat, declaration = declare_buffer(buffer.name, str(buffer.ty.dtype), size, address)
        self.memories[buffer] = Memory(flat, size, buffer not in self.tensors and buffer not in self.evaluator.tables)
        declarations.append(declaration)

    def _get_memory(self, buffer: tirx.Var) -> Memory:
        buffer = self.aliases.get(buffer, buffer)
        if buffer not in self.memories:
            address = self.context.constants.add_array(self.evaluator.tables[buffer])
            self._declare_memory(buffer, address, count_elements(buffer), self.declarations)
        return self.memories[buffer]

    def _lower_stage(self, stage: tirx.Stmt) -> tuple[list[tirx.Stmt], bool]:
        """Threads start once, outside the loop nest, and each runs one chunk of the parallel loop."""
        loops = (node for node in iterate_statements(stage) if isinstance(node, tirx.For))
        if self.threads == 1 or not any(loop.kind == tirx.ForKind.PARALLEL for loop in loops):
            body = self._lower_statement(stage, {})
            return [*self.streams.allocate_cursors(), *body], False
        self.task, self.allocations = tirx.Var("task", "int32"), []
        body = self._lower_statement(stage, {})
        self.allocations += self.streams.allocate_cursors()
        loop = tirx.For(self.task, 0, self.threads, tirx.ForKind.PARALLEL, make_sequence([*self.allocations, *body]))
        self.task, self.allocations = None, self.declarations
        return [loop], True

    def _lower_statement(self, node: tirx.Stmt, scope: Scope) -> list[tirx.Stmt]:
        if isinstance(node, tirx.SeqStmt):
            return [statement for child in node.seq for statement in self._lower_statement(child, scope)]
        if isinstance(node, tirx.For):
            lower = self._lower_tile if node.kind == tirx.ForKind.VECTORIZED else self._lower_loop
            return lower(node, scope)
        if isinstance(node, tirx.AllocBuffer):
            self._allocate_buffer(node.buffer)
        if isinstance(node, tirx.AllocBuffer | tirx.DeclBuffer | tirx.Evaluate):
            return []
        scalars = ScalarLowering(self.context, scope, CpuBuilder())
        if isinstance(node, tirx.BufferStore):
            value, index = scalars.lower_expr(node.value), scalars.lower_expr(node.indices[0])
            if registers := self.context.registers.get(node.buffer):
                write = registers.update_lanes if find_updated_buffers(node) else registers.write_lanes
                return [*scalars.builder.statements, write(scalars.evaluate_constant(node.indices[0]), 1, value)]
            return [*scalars.builder.statements, tirx.BufferStore(self._get_memory(node.buffer).buffer, value, [index])]
        if isinstance(node, tirx.While):
            condition = scalars.lower_expr(node.condition)
            assert not scalars.builder.statements, f"the loop condition {node.condition} must be one expression"
            return [tirx.While(condition, make_sequence(self._lower_statement(node.body, scope)))]
        assert isinstance(node, tirx.IfThenElse) and node.else_case is None, type(node)
        holds, checks = scalars.resolve_guards([node.condition])
        if not holds:
            return []
        body = self._lower_statement(node.then_case, scope)
        return [*scalars.builder.statements, *_guard_statements(checks, body)]

    def _allocate_buffer(self, buffer: tirx.Var) -> None:
        if buffer in self.memories or buffer in self.context.registers:
            return
        dtype = str(buffer.ty.dtype)
        if buffer.ty.storage_scope == "local":
            self.context.registers[buffer] = RegisterBuffer(dtype, self.allocations)
            return
        size = round_up(count_elements(buffer) * get_item_size(dtype), ALIGNMENT) + SCRATCH_PADDING
        offset = tirx.const(self.scratch_size, "int64")
        if self.task is not None:
            offset = offset + self.task.astype("int64") * size
        self.scratch_size += size * (1 if self.task is None else self.threads)
        address = tirx.handle_add_byte_offset(self.scratch, offset)
        self._declare_memory(buffer, address, size // get_item_size(dtype), self.allocations)

    def _lower_loop(self, loop: tirx.For, scope: Scope) -> list[tirx.Stmt]:
        extent = int(loop.extent)
        points = range(extent + 1) if loop.kind == tirx.ForKind.UNROLLED else self._find_partition_points(loop, scope)
        task = self.task if loop.kind == tirx.ForKind.PARALLEL else None
        statements = []
        for start, stop in itertools.pairwise(points):
            var, first, last = tirx.Var(loop.loop_var.name, "int32"), tirx.const(start), tirx.const(stop)
            if task is not None:
                chunk_start, chunk_stop = self._get_chunk_bounds(task, extent)
                first, last = tirx.max(first, chunk_start), tirx.min(last, chunk_stop)
            value = start if stop == start + 1 else DynamicLoop(var, start, stop)
            body = self.streams.merge_seeks(self._lower_statement(loop.body, {**scope, loop.loop_var: value}))
            if body and LOAD_BARRIER in loop.annotations and (barrier := self.context.intrinsics.emit_load_barrier()):
                body, self.has_barriers = [*barrier, *body], True
            if stop == start + 1:
                statements += _guard_statements([] if task is None else [first < last], body)
            elif body:
                if NO_UNROLL in loop.annotations:
                    last = (builder := CpuBuilder()).bind_let(builder.create_variable(last, is_volatile=True).value)
                    statements += builder.statements
                seeks, body = self.streams.hoist_seek(body, loop.loop_var, var, first)
                statements += [*seeks, tirx.For(var, first, last - first, tirx.ForKind.SERIAL, make_sequence(body))]
        return statements

    def _get_chunk_bounds(self, task: tirx.Var, extent: int) -> tuple[tirx.Expr, tirx.Expr]:
        """The iterations of a parallel loop that `task` runs. They may exceed `extent`."""
        big_count, (big_size, little_size) = self.task_split.big_count, self.task_split.compute_chunk_sizes(extent)
        if not self.task_split.little_count:
            return task * big_size, task * big_size + big_size
        start, stop = (x * little_size + tirx.min(x, big_count) * (big_size - little_size) for x in (task, task + 1))
        return start, stop

    def _find_partition_points(self, loop: tirx.For, scope: Scope) -> list[int]:
        """Partitions `loop` so that, within each partition, its guards do not depend on the loop variable."""
        var, extent, inside = loop.loop_var, int(loop.extent), list(iterate_statements(loop.body))
        loops = [node for node in inside if isinstance(node, tirx.For)]
        lanes = {node.loop_var for node in loops if node.kind == tirx.ForKind.VECTORIZED}
        if not lanes:
            return [0, extent]
        ranges = scope | {node.loop_var: DynamicLoop(node.loop_var, 0, int(node.extent)) for node in (loop, *loops)}
        values = [child for node in inside if isinstance(node, tirx.BufferStore) for child in iterate_nodes(node.value)]
        guards = [node.condition for node in inside if isinstance(node, tirx.IfThenElse)]
        guards += [node.args[0] for node in values if is_guarded(node)]
        required, optional = {0, extent}, set[int]()
        for guard in (conjunct for condition in guards for conjunct in nodes.split_conjuncts(condition)):
            if var in self.evaluator.find_variables(guard) and (affine := AffineIndex.from_condition(guard)):
                points = self._find_guard_transitions(affine, var, extent, ranges)
                if len(points) <= MAX_LANE_PARTITIONS:
                    (required if lanes & self.evaluator.find_variables(guard) else optional).update(points)
        if len(required) - 2 > MAX_LANE_PARTITIONS:
            required = {0, extent}
        regular = {point for node in values for point in self._find_stride_changes(node, var, lanes, ranges)}
        for candidates in (optional, regular):
            if len(candidates - {0, extent}) <= MAX_BRANCH_PARTITIONS:
                required |= candidates
        return sorted(required)

    def _find_guard_transitions(self, affine: AffineIndex, var: tirx.Var, extent: int, ranges: Scope) -> range:
        """Partition points around every iteration in which the guard `affine` < 0 is neither always true nor false."""
        step = sum(factor for factor, atom in affine.terms if atom.same_as(var))
        low, high = self.evaluator.compute_bounds(affine - AffineIndex.from_node(var) * step, ranges)
        if not step or np.isinf(low).any():
            return range(0)
        # The guard flips at the first iteration where step * var + remainder changes sign.
        remainders = int(np.min(low)), int(np.max(high))
        flips = [-(remainder // step) if step > 0 else remainder // -step + 1 for remainder in remainders]
        return range(max(min(flips), 0), min(max(flips), extent) + 1)

    def _find_stride_changes(self, node: tirx.Expr, var: tirx.Var, lanes: set[tirx.Var], scope: Scope) -> Iterator[int]:
        """Partition points between which a table of offsets has a constant stride, as for an integer scale factor."""
        if isinstance(node, ir.TensorLoad) and node.source in self.evaluator.tables and node.ty.dtype == "int32":
            dynamic = {other for other in self.evaluator.find_variables(node) if isinstance(scope[other], DynamicLoop)}
            is_candidate = dynamic - lanes == {var} and dynamic & lanes
            if is_candidate and (grid := self.evaluator.evaluate_grid(AffineIndex.from_node(node), scope)):
                strides = np.diff(grid.values.reshape(len(grid.values), -1), axis=0)
                if len(strides) > 2:
                    uneven = np.flatnonzero((strides != strides[len(strides) // 2, 0]).any(1))
                    yield from (uneven + 1).tolist()

    def _lower_tile(self, loop: tirx.For, scope: Scope) -> list[tirx.Stmt]:
        loops, guards, node, self.has_tiles = [], [], loop, True
        while not isinstance(node, tirx.BufferStore):
            if isinstance(node, tirx.Evaluate):  # A simplified sum whose terms are all padding.
                return []
            if isinstance(node, tirx.For):
                assert node.kind == tirx.ForKind.VECTORIZED, f"inner loop {node.loop_var} must be vectorized"
                loops.append(node)
                node = node.body
            else:
                guards.append(node.condition)
                node = node.then_case
        lane_indices = np.indices([int(lane_loop.extent) for lane_loop in loops]).reshape(len(loops), -1)

        def bind_lanes(columns: np.ndarray) -> Scope:
            return scope | {lane_loop.loop_var: values for lane_loop, values in zip(loops, columns, strict=True)}

        # A term whose guard is the same in all lanes becomes one branch around the tile.
        if isinstance(update := node.value, tirx.Add) and is_guarded(update.b) and find_updated_buffers(node):
            condition, term, otherwise = update.b.args
            is_zero = isinstance(otherwise, tirx.IntImm) and not otherwise.value
            if not self.evaluator.varies_by_lane(condition, bind_lanes(lane_indices)) and is_zero:
                guards.append(condition)
                node = tirx.BufferStore(node.buffer, tirx.Add(update.a, term), node.indices)
        scalars = ScalarLowering(self.context, bind_lanes(lane_indices), CpuBuilder())
        try:
            holds, checks = scalars.resolve_guards(guards)
            if not holds.any():
                return []
            width, row = (int(loop.annotations.get(name, 0)) for name in (VECTOR_LANES, ROW_LANES))
            active_indices = lane_indices[:, np.broadcast_to(holds, lane_indices.shape[1])]
            tile = Tile(self.context, node, bind_lanes(active_indices), width, row)
            return [*scalars.builder.statements, *_guard_statements(checks, tile.emit_statements())]
        except NotVectorizableError as error:
            if lane_indices.shape[1] == int(loop.extent) > 1:  # Otherwise an inner loop may still be vectorized.
                self.scalar_fallbacks.add(str(error))
            sources = [child.source for child in iterate_nodes(node.value) if isinstance(child, ir.TensorLoad)]
            uses_registers = any(buffer in self.context.registers for buffer in (node.buffer, *sources))
            loop_kind = tirx.ForKind.UNROLLED if uses_registers else tirx.ForKind.SERIAL
            return self._lower_loop(tirx.For(loop.loop_var, 0, loop.extent, loop_kind, loop.body), scope)
