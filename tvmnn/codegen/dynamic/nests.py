"""Generates a `LoopNest`. The last vector of a row overlaps its predecessor, so there is no scalar tail."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from tvm import tirx

from tvmnn.codegen import vectors
from tvmnn.codegen.cpu.builder import Variable
from tvmnn.codegen.dynamic.builder import DynamicBuilder, divide_up
from tvmnn.codegen.eager.builder import is_equal, make_index
from tvmnn.compute.reducers import get_init
from tvmnn.hardware.target import CpuTarget
from tvmnn.ir.loop_nests import INDEX_OPERAND, LoopNest
from tvmnn.ir.scalar_expr import Op, ScalarExpr
from tvmnn.support.sizes import SymbolicSize, estimate_size

#: A long sum adds the partial sums of this many steps, which bounds its rounding error.
_BLOCK_STEPS = 256
#: The rows of a matrix product that share each vector that is loaded.
_TILE_ROWS = 4
_CHEAP_EXPR_COST = 12
#: The cache lines that one gathered row may touch, and still find there for the next row.
_MAX_CACHED_LINES = 32
#: A row that is shorter than a register uses vectors of these many lanes.
_NARROW_WIDTHS = (4, 1)

#: The index along each axis, by the axis's position in the nest. A missing one is 0.
Position = dict[int, tirx.Expr]


def build_loop_nest(nest: LoopNest, target: CpuTarget, threads: int) -> DynamicBuilder:
    builder = DynamicBuilder(target, threads, len(nest.dtypes))
    builder.accuracy = nest.accuracy
    element_work = math.ceil((nest.term.cost + 2) / 2)
    with builder.emit_tasks(math.prod(axis.size for axis in nest.axes) * element_work * 8 // target.vector_bytes):
        _NestEmitter(nest, builder).emit_nest()
    return builder


def _list_slots(expr: ScalarExpr) -> list[int]:
    return sorted({int(node.literal_value) for node in expr.nodes if node.op is Op.OPERAND})


def _remove_unit_axis(nest: LoopNest, index: int) -> LoopNest:
    """The equivalent nest for a run in which the axis at `index` has size 1."""
    size, axes = nest.axes[index].size, (*nest.axes[:index], *nest.axes[index + 1 :])
    strides = [tuple(1 if stride == size else stride for stride in axis.strides) for axis in axes]
    return replace(nest, axes=tuple(replace(axis, strides=x) for axis, x in zip(axes, strides, strict=True)))


class _NestEmitter:
    def __init__(self, nest: LoopNest, builder: DynamicBuilder) -> None:
        self.nest, self.builder, self.last = nest, builder, len(nest.axes) - 1
        self.sizes = [builder.get_size(axis.size) for axis in nest.axes]
        self.buffers = {
            slot: builder.declare_array(dtype, builder.get_argument(slot))
            for slot, dtype in enumerate(nest.dtypes)
            if dtype != INDEX_OPERAND
        }
        self.kept = [index for index, axis in enumerate(nest.axes) if not axis.is_reduced]
        self.reduced = [index for index, axis in enumerate(nest.axes) if axis.is_reduced]
        self.row_axis = self._find_row_axis()
        if (axis := self._find_transposed_axis()) is not None:
            self.kept.append(self.kept.pop(axis))

    def _find_transposed_axis(self) -> int | None:
        """The axis along which a long gathered row is contiguous. As the inner loop, it reads whole cache lines."""
        last = self.nest.axes[-1]
        if self.reduced or estimate_size(last.size) <= _MAX_CACHED_LINES:
            return None
        gathered = [slot for slot, stride in enumerate(last.strides) if stride not in (0, 1)]
        return next((i for i, axis in enumerate(self.nest.axes) if any(axis.strides[x] == 1 for x in gathered)), None)

    def _find_row_axis(self) -> int | None:
        """The kept axis along which an operand's vectors repeat, as in a matrix product."""
        if not self.reduced or self.last in self.reduced or len(self.kept) < 2:
            return None
        rows, columns = self.nest.axes[self.kept[-2]], self.nest.axes[-1]
        is_shared = any(rows.strides[slot] == 0 != columns.strides[slot] for slot in _list_slots(self.nest.term))
        return self.kept[-2] if is_shared else None

    def _list_widths(self) -> list[int]:
        """The lane counts of the code's variants, widest first."""
        nest, last = self.nest, self.nest.axes[-1]
        if nest.is_scan and last.is_reduced:
            return [1]
        item_size = min(vectors.get_item_size(nest.dtypes[slot]) for slot in self.buffers)
        lanes = self.builder.target.vector_bytes // (max(item_size, 4) if self.reduced else item_size)
        is_unrolled = nest.term.cost <= _CHEAP_EXPR_COST and set(last.strides) <= {0, 1}
        max_width = min(lanes * (1 if not is_unrolled else 4 if self.reduced and self.row_axis is None else 2), 64)
        if isinstance(last.size, SymbolicSize):
            return sorted({max_width, lanes, *(width for width in _NARROW_WIDTHS if width < lanes)}, reverse=True)
        width = min(max_width, 1 << max(last.size.bit_length() - 1, 0))
        while width > lanes and -last.size % width >= lanes:
            width //= 2
        return [width]

    def emit_nest(self) -> None:
        """A matrix product has separate code for a single column and a single row, which would not fill its tile."""
        with contextlib.ExitStack() as branches:
            for axis in (self.last, self.row_axis) if self.row_axis is not None and not self.nest.is_scan else ():
                if isinstance(self.nest.axes[axis].size, SymbolicSize):
                    with self.builder.emit_if(is_equal(self.sizes[axis], 1)):
                        _NestEmitter(_remove_unit_axis(self.nest, axis), self.builder)._emit_widths()
                    branches.enter_context(self.builder.emit_else())
            self._emit_widths()

    def _emit_widths(self) -> None:
        *wide, narrowest = self._list_widths()
        with contextlib.ExitStack() as branches:
            if (axis := self._find_block_axis()) is not None:
                side = self.builder.target.vector_bytes // 4
                with self.builder.emit_if(tirx.min(self.sizes[axis], self.sizes[-1]) >= side):
                    self._emit_blocks(axis, side)
                branches.enter_context(self.builder.emit_else())
            for width in wide:
                with self.builder.emit_if(self.sizes[-1] >= width):
                    self._emit_variant(width)
                branches.enter_context(self.builder.emit_else())
            self._emit_variant(narrowest)

    def _emit_variant(self, width: int) -> None:
        builder, steps = self.builder, {self.last: width, self.row_axis: _TILE_ROWS}
        trip_counts = [divide_up(self.sizes[axis], steps.get(axis, 1)) for axis in self.kept]
        with builder.emit_task_loops(trip_counts) as iterations:
            position = dict(zip(self.kept, iterations, strict=True))
            if self.last in position:
                position[self.last] = self._locate_vector(position[self.last], width)
            if self.nest.is_scan and self.reduced:
                self._emit_scan(position, width)
                return
            positions = [position]
            if (axis := self.row_axis) is not None:  # Rows past the end repeat the last.
                rows = (tirx.min(position[axis] * _TILE_ROWS + row, self.sizes[axis] - 1) for row in range(_TILE_ROWS))
                positions = [position | {axis: builder.bind_value(row)} for row in rows]
            if self.reduced:
                values = self._reduce_terms(positions, width)
            else:
                values = [self._evaluate_expr(self.nest.term, position, width)]
            for position, value in zip(positions, values, strict=True):
                lanes, slot = vectors.count_lanes(value), len(self.nest.dtypes) - 1
                if self.nest.finish:
                    value = self._evaluate_expr(self.nest.finish, position, lanes, value)
                builder.add_statements(
                    tirx.BufferStore(self.buffers[slot], value, [self._index(slot, position, lanes)])
                )

    def _find_block_axis(self) -> int | None:
        """The source's contiguous axis, if the nest transposes one operand of 32-bit elements."""
        nest = self.nest
        if self.reduced or nest.indexed_axis or len(nest.dtypes) != 2 or nest.axes[-1].strides[1] != 1:
            return None
        if 0 not in self.buffers or vectors.get_item_size(nest.dtypes[0]) != 4 or nest.axes[-1].strides[0] in (0, 1):
            return None
        return next((index for index, axis in enumerate(nest.axes) if axis.strides[0] == 1), None)

    def _emit_blocks(self, row_axis: int, side: int) -> None:
        """Transposes square blocks in registers. The last block along each axis overlaps its predecessor."""
        builder, blocked = self.builder, (row_axis, self.last)
        trip_counts = [divide_up(self.sizes[axis], side if axis in blocked else 1) for axis in self.kept]
        with builder.emit_task_loops(trip_counts) as iterations:
            position = dict(zip(self.kept, iterations, strict=True))
            position |= {x: builder.bind_value(tirx.min(position[x] * side, self.sizes[x] - side)) for x in blocked}
            starts = [self._index(0, position | {self.last: position[self.last] + i}, 1) for i in range(side)]
            loads = [tirx.BufferLoad(self.buffers[0], [tirx.Ramp(x, make_index(1), side)]) for x in starts]
            for row, value in enumerate(self._transpose_vectors(list(map(builder.bind_value, loads)))):
                result = builder.evaluate_expr(self.nest.term, [value, value])
                index = self._index(1, position | {row_axis: position[row_axis] + row}, side)
                builder.add_statements(tirx.BufferStore(self.buffers[1], result, [index]))

    def _transpose_vectors(self, rows: list[tirx.Expr]) -> list[tirx.Expr]:
        """Each stage exchanges one bit of the row index with the same bit of the lane index."""
        lanes = np.arange(side := len(rows))
        for bit in (1 << shift for shift in range(side.bit_length() - 1)):
            pairs = [[rows[row & ~bit], rows[row | bit]] for row in range(side)]
            indices = [(lanes & ~bit | row & bit) + side * (lanes & bit > 0) for row in range(side)]
            rows = [self.builder.bind_value(x) for x in map(vectors.shuffle_lanes, pairs, indices)]
        return rows

    def _emit_scan(self, position: Position, width: int) -> None:
        builder, nest, (axis,), slot = self.builder, self.nest, self.reduced, len(self.nest.dtypes) - 1
        prefix = builder.create_variable(self._get_identity(width))
        with builder.emit_loop(0, self.sizes[axis]) as step:
            position = position | {axis: step}
            term = self._evaluate_expr(nest.term, position, width)
            value = builder.bind_value(self._combine_terms(prefix.value, term))
            builder.add_statements(tirx.BufferStore(self.buffers[slot], value, [self._index(slot, position, width)]))
            builder.assign_variables([prefix], [value])

    def _get_identity(self, width: int) -> tirx.Expr:
        nest = self.nest
        return vectors.broadcast_lanes(get_init(nest.reduce_op, nest.term.dtype, nest.nan_policy), width)

    def _locate_vector(self, iteration: tirx.Expr, width: int) -> tirx.Expr:
        first = iteration * width
        return self.builder.bind_value(tirx.min(first, self.sizes[-1] - width) if self._has_tail(width) else first)

    def _has_tail(self, width: int) -> bool:
        return self.nest.axes[-1].size % width != 0

    def _reduce_terms(self, positions: Sequence[Position], width: int) -> list[tirx.Expr]:
        builder, nest, (*outer_axes, inner_axis) = self.builder, self.nest, self.reduced
        identity = self._get_identity(width)
        is_horizontal, totals = inner_axis == self.last, [builder.create_variable(identity) for _ in positions]
        step_count = builder.bind_value(divide_up(self.sizes[inner_axis], width if is_horizontal else 1))
        with contextlib.ExitStack() as loops:
            indices = {axis: loops.enter_context(builder.emit_loop(0, self.sizes[axis])) for axis in outer_axes}
            block = loops.enter_context(builder.emit_loop(0, step_count, _BLOCK_STEPS))
            partials = [builder.create_variable(identity) for _ in positions]
            with builder.emit_loop(block, tirx.min(block + _BLOCK_STEPS, step_count)) as step:
                indices[inner_axis] = self._locate_vector(step, width) if is_horizontal else step
                terms = [self._evaluate_expr(nest.term, position | indices, width) for position in positions]
                if is_horizontal and self._has_tail(width) and not nest.reduce_op.is_extremum:
                    overlap = vectors.broadcast_lanes((step * width - indices[inner_axis]).astype("int32"), width)
                    is_new = tirx.GE(vectors.make_ramp(tirx.const(0), width), overlap)
                    terms = [tirx.Select(is_new, term, identity) for term in terms]
                self._accumulate_terms(partials, terms)
            self._accumulate_terms(totals, [partial.value for partial in partials])
        return [self._reduce_lanes(total.value) if is_horizontal else total.value for total in totals]

    def _combine_terms(self, *terms: tirx.Expr) -> tirx.Expr:
        nest = self.nest
        return self.builder.evaluate_expr(nest.reduce_op.build_expr(nest.term.dtype, nest.nan_policy), terms)

    def _accumulate_terms(self, accumulators: Sequence[Variable], terms: Sequence[tirx.Expr]) -> None:
        values = list(map(self._combine_terms, (accumulator.value for accumulator in accumulators), terms))
        self.builder.assign_variables(accumulators, values)

    def _reduce_lanes(self, value: tirx.Expr) -> tirx.Expr:
        while (lanes := vectors.count_lanes(value)) > 1:
            halves = np.arange(lanes).reshape(2, -1)
            value = self._combine_terms(*(vectors.shuffle_lanes([value], half) for half in halves))
        return value

    def _evaluate_expr(
        self, expr: ScalarExpr, position: Position, lanes: int, reduced: tirx.Expr | None = None
    ) -> tirx.Expr:
        """Loads only the operands that `expr` reads."""
        operands = [vectors.broadcast_lanes(tirx.const(0), lanes)] * len(self.nest.dtypes)
        for slot in _list_slots(expr):
            operands[slot] = reduced if slot == len(operands) - 1 else self._load_operand(slot, position, lanes)
        return self.builder.evaluate_expr(expr, operands)

    def _load_operand(self, slot: int, position: Position, lanes: int) -> tirx.Expr:
        index = self._index(slot, position, lanes if self.nest.axes[-1].strides[slot] != 0 else 1)
        return vectors.broadcast_lanes(
            tirx.BufferLoad(self.buffers[slot], [index]) if slot in self.buffers else index, lanes
        )

    def _index(self, slot: int, position: Position, lanes: int) -> tirx.Expr:
        """The element offset of each lane."""
        builder, axes = self.builder, self.nest.axes
        offset = make_index(0) if slot in self.buffers else builder.get_offset(slot)
        offset = sum((index * builder.get_size(axes[axis].strides[slot]) for axis, index in position.items()), offset)
        if slot == 0 and (indexed := self.nest.indexed_axis):
            index, size = (
                builder.bind_value(self._load_operand(1, position, 1).astype("int64")),
                builder.get_size(indexed.size),
            )
            index = tirx.max(tirx.min(tirx.Select(index < 0, index + size, index), size - 1), 0)
            offset += index * builder.get_size(indexed.strides[0])
        offset = builder.bind_value(offset)
        return offset if lanes == 1 else tirx.Ramp(offset, builder.get_size(axes[-1].strides[slot]), lanes)
