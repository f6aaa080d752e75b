"""Winograd convolution that transforms its weights at run time, so that it reads no more memory than a direct one."""

import functools
import math

import numpy as np
from tvm import te
from tvm.tirx import Expr

from tvmnn.codegen.cpu.intrinsics import load_packed_lane, mark_sequential
from tvmnn.codegen.vectors import get_item_size
from tvmnn.compute.base import Expression
from tvmnn.ir.ops.contraction import Convolution
from tvmnn.schedules.cpu.contraction.common import Loader, make_identity, prefetch_panel, sum_from
from tvmnn.schedules.cpu.contraction.transforms import Transform, multiply_row
from tvmnn.schedules.cpu.contraction.winograd import BLOCK_TERMS, Winograd
from tvmnn.schedules.cpu.schedule_builder import ScheduleBuilder
from tvmnn.support.integers import ceil_div

#: Shorter blocks of the depth would spend too much on adding up their sums.
_MIN_BLOCK_DEPTH = 16
#: The vector operations for each transformed weight, including its store, and if the transform spills registers.
_TRANSFORM_OPERATIONS, _SPILLING_OPERATIONS = 3.5, 8


class StreamingWinograd(Winograd):
    """For each channel panel and each block of the depth, it transforms the weights into a buffer and applies them."""

    @staticmethod
    def is_applicable(op: Convolution) -> bool:
        """The taps of a larger window would not fit in registers."""
        return op.window == (3, 3) and op.group_depth % _MIN_BLOCK_DEPTH == 0

    def create_transform(self, taps: int, stride: int) -> Transform:
        return super().create_transform(taps, stride).simplify_weight_rows()

    @property
    def stored_positions(self) -> int:
        return math.prod(self.op.window)

    @property
    def scratch_bytes(self) -> int:
        return super().scratch_bytes + self.block_depth * self._depth_bytes

    @property
    def _depth_bytes(self) -> int:
        return self.positions * self.panel * get_item_size(self.dtype)

    @functools.cached_property
    def block_depth(self) -> int:
        """The buffer takes at most a quarter of the L2 cache."""
        limit = min(max(self.intrinsics.target.l2_cache // 4 // self._depth_bytes, _MIN_BLOCK_DEPTH), BLOCK_TERMS)
        return max(x for x in range(_MIN_BLOCK_DEPTH, limit + 1, _MIN_BLOCK_DEPTH) if self.op.group_depth % x == 0)

    def estimate_sum_cycles(self) -> float:
        vectors = self.positions * self.op.group_depth * ceil_div(self.model.channels, self.lanes)
        target = self.intrinsics.target
        spills = self.vertical.span * self.op.window[1] + 4 >= target.registers
        operations = _SPILLING_OPERATIONS if spills else _TRANSFORM_OPERATIONS
        transform_cycles = vectors * operations / target.multiplies_per_cycle
        return super().estimate_sum_cycles() * (1 + 3 / self.block_depth) + transform_cycles

    def define_sums(self, expression: Expression, source: te.Tensor) -> tuple[te.Tensor, Loader]:
        op, lanes, unroll, block_depth = self.op, self.lanes, self.unroll, self.block_depth
        assert op.weights.values is not None
        panel = self.panel
        values = np.pad(op.weights.values.astype(self.dtype), [(0, -op.channels % panel), *[(0, 0)] * 3])
        packed = values.reshape(-1, self.tile.vectors, lanes, *values.shape[1:]).transpose(0, 5, 1, 3, 4, 2)
        stored = expression.add_constant(packed)

        def load_weight(tap_y: Expr, tap_x: Expr, depth: Expr, c: Expr) -> Expr:
            return stored(c // panel, depth, c % panel // lanes, tap_y, tap_x, c % lanes)

        def transform_y(i: Expr, tap_x: Expr, depth: Expr, c: Expr) -> Expr:
            return multiply_row(self.vertical.to_weights, i, lambda tap_y: load_weight(tap_y, tap_x, depth, c))

        def transform_x(i: Expr, j: Expr, depth: Expr, c: Expr) -> Expr:
            return multiply_row(self.horizontal.to_weights, j, lambda tap_x: self._weight_rows(i, tap_x, depth, c))

        matrix_shape = op.group_depth, op.channels
        self._weight_rows = te.compute((self.vertical.span, op.window[1], *matrix_shape), transform_y, "weight_rows")
        self._weights = te.compute((*self.spans, *matrix_shape), transform_x, "weights")

        def sum_block(block: Expr, n: Expr, i: Expr, j: Expr, y: Expr, x: Expr, c: Expr) -> Expr:
            step, lane = axes = [te.reduce_axis((0, size), "tap") for size in (steps, unroll)]
            depth = block * block_depth + step * unroll
            word = load_packed_lane(self.dtype, [source(n, i, j, y, x, depth + k) for k in (0, unroll - 1)], lane.var)
            tile_index, tile_count = self.locate_register_tile(y, x)
            iteration = ((i * self.horizontal.span + j) * tile_count + tile_index) * steps + step
            stream = c // panel * block_count + block, block_depth * self.stored_positions * panel
            weight = self._weights(i, j, depth + lane, c)
            weight = mark_sequential(weight) if self.has_group_loads else weight
            weight = prefetch_panel(weight, stored, *stream, iteration, self.positions * tile_count * steps, lane)
            return sum_from(make_identity(self.dtype), word * weight, axes)

        def sum_blocks(*indices: Expr) -> Expr:
            block = te.reduce_axis((0, block_count), "block")
            return sum_from(make_identity(self.dtype), self._block_sums(block, *indices), [block])

        steps = block_depth // unroll
        block_count, shape = op.group_depth // block_depth, (*source.shape[:5], op.channels)
        self._block_sums = te.compute((block_count, *shape), sum_block, "accumulators")
        return te.compute(shape, sum_blocks, "sums"), load_weight

    def schedule_sums(self, builder: ScheduleBuilder, sums: te.Tensor) -> None:
        lanes = self.lanes
        extents = [1, 1, 1, *self.model.get_pixel_tile(self.tile.pixels), self.panel, 1]
        *outer, tile_columns, panels, blocks = builder.tile_stage(sums, extents, lanes)
        builder.reorder_loops([panels, blocks, *outer, tile_columns])
        builder.compute_in_registers(self._block_sums, tile_columns, lanes, self.unroll)
        builder.compute_in_buffer(self._weights, blocks)
        *_, vectors = builder.tile_stage(self._weights, [*self.spans, 1, lanes], lanes, lanes)
        builder.compute_in_registers(self._weight_rows, vectors, lanes, row=lanes)
        builder.pad_stride(self._weights, 1)
        builder.schedule.decompose_reduction(builder.get_block(sums), blocks)
