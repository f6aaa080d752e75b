"""Lowers one store, under a nest of vectorized loops, to vector statements."""

import functools
import itertools
from collections.abc import Callable

import numpy as np
from tvm import ir, tirx

from tvmnn.codegen import vectors
from tvmnn.codegen.cpu.builder import CpuBuilder, IterationTable, Memory
from tvmnn.codegen.cpu.indices import DynamicLoop, Grid, Scope
from tvmnn.codegen.cpu.intrinsics import LOOK_UP, PACKED_LOAD, PREFETCH, SEQUENTIAL
from tvmnn.codegen.cpu.lookups import TableReader
from tvmnn.codegen.cpu.scalars import Address, Context, NotVectorizableError, ScalarLowering, get_packed_layout
from tvmnn.codegen.cpu.shuffles import UNUSED, Shuffler
from tvmnn.codegen.nodes import find_updated_buffers, get_operands, is_call, is_guarded, iterate_nodes
from tvmnn.codegen.vectors import RUN_TIME_INDEX, get_dtype, get_item_size

#: Emits a value for the vector with this index.
Emitter = Callable[[int], tirx.Expr]
#: A tile whose width is this many vectors computes each field of its structures, such as RGB pixels, in one vector.
STRUCTURE_SIZE = 3


class Tile:
    """`scope` has the lanes' loop variables. For `width` and `row`, see `loops.VECTOR_LANES` and `loops.ROW_LANES`."""

    def __init__(self, context: Context, store: tirx.BufferStore, scope: Scope, width: int, row: int) -> None:
        self.context, self.evaluator, self.store, self.builder = context, context.evaluator, store, CpuBuilder()
        self.intrinsics = context.intrinsics
        self.iteration_tables: dict[tuple[DynamicLoop, ...], IterationTable] = {}
        self.let_emitters: dict[tirx.Var, Emitter] = {}
        self.sequential_buffers: set[tirx.Var] = set()
        self.streamed: list[Memory] = []
        self.has_branches = False  # A cursor loads unconditionally, which could be out of bounds in a branch.
        self.loads = [node for node in iterate_nodes(store.value) if isinstance(node, ir.TensorLoad)]
        unordered = ScalarLowering(context, scope, self.builder)
        self.destination = unordered.analyze_address(store.indices[0], np.ones(unordered.lanes, bool))
        if self.destination.varying is not None:
            raise NotVectorizableError("the offsets between stored lanes differ between iterations")
        self.is_update = bool(find_updated_buffers(store))
        self.may_store_twice = not self.is_update and store.buffer not in context.registers
        self.is_structure = self._is_structure_store(width)
        if self.is_structure:
            self.vectors = list(np.argsort(self.destination.offsets).reshape(-1, STRUCTURE_SIZE).T)
        else:
            self.vectors = self._split_lanes(width & -width or self._get_default_width(), row)
        # Every vector's lane count is a power of two. Padding lanes repeat the last lane, and are not stored.
        # LLVM multiplies by lane only if all float16 accumulators have the same length.
        min_length = width * (store.buffer in context.registers and get_dtype(store.value) == "float16")
        self.lengths = lengths = [vectors.ceil_power_of_two(max(len(lanes), min_length)) for lanes in self.vectors]
        self.slices = list(itertools.starmap(slice, itertools.pairwise([0, *itertools.accumulate(lengths)])))
        padded = [(lanes, np.arange(length)) for lanes, length in zip(self.vectors, lengths, strict=True)]
        order = np.concatenate([lanes.take(indices, mode="clip") for lanes, indices in padded])
        self.active = np.concatenate([indices < len(lanes) for lanes, indices in padded])
        self.scope = {var: value[order] if isinstance(value, np.ndarray) else value for var, value in scope.items()}
        self.scalars = ScalarLowering(context, self.scope, self.builder)

    def emit_statements(self) -> list[tirx.Stmt]:
        emit = self._lower_expr(self.store.value, self.active)
        if self.is_structure:
            self.builder.add_statements(self._emit_structure_store(list(map(emit, range(STRUCTURE_SIZE)))))
        else:
            results = []
            for index in range(len(self.vectors)):
                results.append(self.builder.bind_value(emit(index)) if self.streamed else emit(index))
                self.builder.add_statements(self._emit_store(index, results[-1]))
            for memory in self.streamed:
                self.context.streams.delay_next_load(self.builder, memory, results)
        declarations = [table.declare_columns(self.context.constants) for table in self.iteration_tables.values()]
        return [*itertools.chain(*declarations), *self.builder.statements]

    def _is_structure_store(self, width: int) -> bool:
        """Whether a width of three vectors is requested, and the tile is one contiguous run of that length."""
        offsets = self.destination.offsets
        return width % STRUCTURE_SIZE == 0 and len(offsets) == width == np.ptp(offsets) + 1

    def _emit_structure_store(self, fields: list[tirx.Expr]) -> tirx.Stmt:
        """One store of the interleaved fields, for which LLVM selects NEON's st3."""
        offsets = self.destination.offsets
        value = vectors.shuffle_lanes(fields, np.arange(len(offsets)).reshape(STRUCTURE_SIZE, -1).T.ravel())
        store_index = vectors.make_ramp(self.scalars.lower_base(self.destination) + int(offsets.min()), len(offsets))
        return tirx.BufferStore(self.context.get_memory(self.store.buffer).buffer, value, [store_index])

    def _emit_store(self, index: int, value: tirx.Expr) -> tirx.Stmt:
        first = int(self.destination.offsets[self.vectors[index][0]])
        if registers := self.context.registers.get(self.store.buffer):
            assert not self.destination.terms, f"index into register buffer {self.store.buffer} is not constant"
            write = registers.update_lanes if self.is_update else registers.write_lanes
            return write(first, len(self.vectors[index]), value)
        value = vectors.shuffle_lanes([value], range(self._count_stored_lanes(index)))
        store_index = vectors.make_ramp(self.scalars.lower_base(self.destination) + first, vectors.count_lanes(value))
        return tirx.BufferStore(self.context.get_memory(self.store.buffer).buffer, value, [store_index])

    def _get_default_width(self) -> int:
        """One register of the narrowest data. A stage in registers uses its own type, so that all its stores agree."""
        buffers = [self.store.buffer]
        if self.store.buffer not in self.context.registers:
            buffers += [node.source for node in self.loads if node.source not in self.evaluator.tables]
        return self.intrinsics.target.vector_bytes // min(get_item_size(str(buffer.ty.dtype)) for buffer in buffers)

    def _split_lanes(self, width: int, row: int) -> list[np.ndarray]:
        """The lanes of each vector, which are stored contiguously."""
        order = np.argsort(self.destination.offsets)
        runs = np.split(order, np.flatnonzero(np.diff(self.destination.offsets[order]) != 1) + 1)
        split = []
        for line in (line for run in runs for line in np.split(run, range(row, len(run), row) if row else [])):
            split += np.split(line, range(width, len(line), width))
            # One store that overlaps the one before it is cheaper than several narrow ones.
            if self.may_store_twice and len(line) > width:
                split[-1] = line[-vectors.ceil_power_of_two(len(split[-1])) :]
        return split

    def _count_stored_lanes(self, index: int) -> int:
        """Padding lanes are stored too if later vectors overwrite them."""
        first, later = self.destination.offsets[self.vectors[index][0]], self.vectors[index + 1 :]
        padding = np.arange(len(self.vectors[index]), self.lengths[index]) + first
        may_overlap = len(padding) and later and self.may_store_twice
        if may_overlap and np.isin(padding, self.destination.offsets[np.concatenate(later)]).all():
            return self.lengths[index]
        return len(self.vectors[index])

    def _broadcast_value(self, value: tirx.Expr, index: int) -> tirx.Expr:
        return vectors.broadcast_lanes(value, self.lengths[index])

    def _split_offsets(self, offsets: np.ndarray, dtype: str) -> list[np.ndarray]:
        """One piece for each register."""
        lanes = self.intrinsics.target.vector_bytes // get_item_size(dtype)
        return [offsets[first : first + lanes] for first in range(0, len(offsets), lanes)]

    def _lower_expr(self, node: tirx.Expr, active: np.ndarray) -> Emitter:
        if isinstance(node, ir.StringImm):
            return lambda index: node
        if isinstance(node, tirx.IntImm | tirx.FloatImm):
            return lambda index: self._broadcast_value(node, index)
        if not self.evaluator.varies_by_lane(node, self.scope):
            emit_scalar = functools.partial(self.scalars.lower_expr, node)
            return lambda index: self._broadcast_value(self.builder.bind_once(node, emit_scalar), index)
        if isinstance(node, tirx.Let):
            return self._lower_expr(node.body, active)
        if node in self.evaluator.definitions:
            if node not in self.let_emitters:
                self.let_emitters[node] = self._lower_expr(self.evaluator.definitions[node], active)
            return lambda index: self.builder.bind_once((node, index), lambda: self.let_emitters[node](index))
        if isinstance(node, tirx.Var):
            return lambda index: vectors.make_vector(np.asarray(self.scope[node], get_dtype(node))[self.slices[index]])
        if is_call(node, PREFETCH):
            return self._lower_expr(self.scalars.lower_prefetch(node), active)
        if is_call(node, SEQUENTIAL):
            self.sequential_buffers |= {x.source for x in iterate_nodes(node) if isinstance(x, ir.TensorLoad)}
            return self._lower_expr(node.args[1], active)
        if is_call(node, LOOK_UP):
            emit_indices = self._lower_expr(node.args[3], active)
            return lambda index: self.scalars.lower_lookup(node, emit_indices(index))
        if is_call(node, PACKED_LOAD):
            return self._lower_packed_load(node, active)
        if isinstance(node, ir.TensorLoad):
            is_table = node.source in self.evaluator.tables
            return self._lower_table_load(node) if is_table else self._lower_load(node, active)
        if is_guarded(node):
            return self._lower_guarded(node, active)
        emitters = [self._lower_expr(operand, active) for operand in get_operands(node)]
        return lambda index: self.scalars.rebuild_node(node, [emit(index) for emit in emitters], self.lengths[index])

    def _lower_guarded(self, node: ir.Call, active: np.ndarray) -> Emitter:
        holds, checks = self.scalars.resolve_guards([node.args[0]])
        self.has_branches |= bool(checks)
        true_lanes, false_lanes = active & holds, active if checks else active & ~holds
        if not true_lanes.any() or not false_lanes.any():
            return self._lower_expr(node.args[1 if true_lanes.any() else 2], active)
        emit_true, emit_false = self._lower_expr(node.args[1], true_lanes), self._lower_expr(node.args[2], false_lanes)

        def emit_blend(index: int) -> tirx.Expr:
            mask, lanes = true_lanes[self.slices[index]], self.lengths[index]
            if not mask.any() or (mask == active[self.slices[index]]).all():
                return (emit_true if mask.any() else emit_false)(index)
            return vectors.shuffle_lanes([emit_true(index), emit_false(index)], np.arange(lanes) + lanes * ~mask)

        def emit_branch(index: int) -> tirx.Expr:
            branches = (functools.partial(emit, index) for emit in (emit_blend, emit_false))
            return self.builder.emit_conditional(tirx.all(*checks), *branches)

        return emit_branch if checks else emit_blend

    def _get_iteration_table(self, grid: Grid) -> IterationTable:
        return self.iteration_tables.setdefault(grid.loops, IterationTable(grid.compute_row_index()))

    def _lower_table_load(self, node: ir.TensorLoad) -> Emitter:
        """Repacks the table in the order in which the lanes read it."""
        if (grid := self.scalars.evaluate_table(node)) is None:
            raise NotVectorizableError(RUN_TIME_INDEX)
        rows = np.broadcast_to(grid.rows, (len(grid.rows), len(self.active)))

        def emit_values(index: int) -> tirx.Expr:
            values = rows[:, self.slices[index]]
            if (values == values[0]).all():
                return vectors.make_vector(values[0])
            column = values[:, :1] if (values == values[:, :1]).all() else values
            return self._broadcast_value(self._get_iteration_table(grid).add_column(column), index)

        return emit_values

    def _lower_load(self, node: ir.TensorLoad, active: np.ndarray) -> Emitter:
        address = self.scalars.analyze_address(node.indices[0], active)
        if address.varying is not None:
            return self._lower_indirect_load(node, address, address.varying, active)
        offsets = np.where(active, address.offsets, UNUSED)
        if registers := self.context.registers.get(node.source):
            assert not address.terms, f"index into register buffer {node.source} is not constant"
            pieces = [self._split_offsets(offsets[lanes], get_dtype(node)) for lanes in self.slices]
            return lambda index: vectors.concat_vectors(list(map(registers.read_lanes, pieces[index])))
        return self._gather_lanes(node.source, address, [offsets[lanes] for lanes in self.slices])

    def _gather_lanes(self, buffer: tirx.Var, address: Address, requests: list[np.ndarray]) -> Emitter:
        memory = self.context.get_memory(buffer)
        if memory.is_scratch:
            self.context.reads_stale_scratch |= any((np.diff(offsets) != 1).any() for offsets in requests)
        pieces = [self._split_offsets(offsets, memory.dtype) for offsets in requests]
        may_stream = buffer in self.sequential_buffers and not self.has_branches
        if may_stream and (emit := self._load_sequence(memory, address, pieces)):
            return emit
        safe = (-address.low, memory.size - address.high)
        shuffler = Shuffler(self.builder, self.intrinsics, memory, self.scalars.lower_base(address), *safe)
        emitters = iter(shuffler.plan_loads(list(itertools.chain(*pieces))))
        groups = [[next(emitters) for _ in group] for group in pieces]
        return lambda index: vectors.concat_vectors([emit() for emit in groups[index]])

    def _load_sequence(self, memory: Memory, address: Address, pieces: list[list[np.ndarray]]) -> Emitter | None:
        """Loads the pieces through a cursor, or returns None if they do not form groups of registers."""
        streams, requests = self.context.streams, list(itertools.chain(*pieces))
        if address.shift is not None or not (span := streams.find_span(memory, address.terms, requests)):
            return None
        registers = streams.load_span(self.builder, span, self.scalars.sum_terms(address))
        self.streamed.append(memory)
        return lambda index: vectors.concat_vectors([registers[int(piece[0])] for piece in pieces[index]])

    def _lower_packed_load(self, node: ir.Call, active: np.ndarray) -> Emitter:
        address, (_, size) = self.scalars.analyze_address(node.args[1].indices[0], active), get_packed_layout(node)
        if address.varying is not None:
            raise NotVectorizableError("the offsets between packed loads differ between iterations")
        starts = [address.offsets[lanes] for lanes in self.slices]
        if all((start == start[0]).all() for start in starts):
            emit_lane = functools.partial(self.scalars.lower_packed_load, node, address)
            return lambda index: self._broadcast_value(emit_lane(int(starts[index][0])), index)
        within = self.scalars.evaluate_constant(node.args[3]) * size + np.arange(size)
        offsets = np.where(active[:, None], address.offsets[:, None] + within, UNUSED)
        requests = [offsets[lanes].ravel() for lanes in self.slices]
        emit = self._gather_lanes(node.args[1].source, address, requests)
        return lambda index: vectors.bitcast_vector(emit(index), get_dtype(node))

    def _lower_indirect_load(self, node: ir.TensorLoad, address: Address, grid: Grid, active: np.ndarray) -> Emitter:
        if (active != self.active).any():
            raise NotVectorizableError("a load through an index table is masked in some lanes")
        self.context.reads_stale_scratch |= self.context.get_memory(node.source).is_scratch
        memory, base = self.context.get_memory(node.source), self.scalars.lower_base(address)
        # The taps of an interpolation read neighbouring elements, so they can share their loads.
        indices = (load.indices[0] for load in self.loads if load.source.same_as(node.source))
        rows = [
            other.varying.rows + other.offsets
            for other in (self.scalars.analyze_address(index, active) for index in indices)
            if other.varying and other.varying.loops == grid.loops and self.scalars.lower_base(other).same_as(base)
        ]
        siblings = np.stack(rows)
        bounds = int(min(siblings.min(), -address.low)), int(max(siblings.max() + 1, memory.size - address.high))
        reader = TableReader(self.builder, self.intrinsics, self._get_iteration_table(grid), memory, base, bounds)
        offsets = grid.rows + address.offsets
        return lambda index: reader.load_lanes(offsets[:, self.slices[index]], siblings[:, :, self.slices[index]])
