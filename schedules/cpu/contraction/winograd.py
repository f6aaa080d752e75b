"""Float convolution by Winograd's method: for a 3×3 window, a tile of side m takes (m + 2)² products, and not 9m²."""

import functools
import math
from typing import Self

import numpy as np
from tvm import te, tirx
from tvm.tirx import Expr

from tvmnn.codegen.cpu.intrinsics import Intrinsics, load_packed_lane, mark_sequential
from tvmnn.codegen.vectors import get_item_size
from tvmnn.compute.base import Expression, guard_value, is_in_bounds
from tvmnn.ir.ops.contraction import Convolution
from tvmnn.schedules.base import Scheduled
from tvmnn.schedules.cpu.contraction.blocks import SumBlocks, schedule_sums
from tvmnn.schedules.cpu.contraction.common import EpilogueEmitter, Loader, prefetch_panel, select_float_instruction
from tvmnn.schedules.cpu.contraction.outliers import OutlierFallback
from tvmnn.schedules.cpu.contraction.tiles import Tile, TileModel
from tvmnn.schedules.cpu.contraction.transforms import Transform, multiply_row
from tvmnn.schedules.cpu.schedule_builder import ScheduleBuilder
from tvmnn.schedules.traffic import add_weight_fetch, estimate_l2_fill, estimate_memory_transfer
from tvmnn.support.integers import ceil_div, round_up

#: The terms in a block of a float16 sum, whose error the output transform amplifies.
BLOCK_TERMS = 64
#: A block with fewer Winograd tiles would mostly have partial register tiles.
MIN_BLOCK_TILES = 12


class Winograd:
    @staticmethod
    def list_tile_sizes(op: Convolution) -> list[int]:
        axes = list(zip(op.window, op.strides, strict=True))
        is_supported = op.dilations == (1, 1) and op.groups == 1 and max(op.strides) <= 2
        # A by-lane multiplication loads four input channels at once.
        if not is_supported or op.group_depth % 4 or op.is_integer or op.weights.values is None:
            return []
        if all(taps <= stride for taps, stride in axes) or max(op.window) > 5:
            return []
        return [side for side in (2, 3, 4) if all(Transform.is_supported(side, *axis) for axis in axes)]

    @classmethod
    def select_blocking(cls, op: Convolution, intrinsics: Intrinsics, side: int, threads: int) -> Self:
        """Threads share either the blocks of tile rows or the channels. Larger blocks fetch the weights less often."""
        vector_lanes = intrinsics.target.vector_bytes // 2
        partition_counts = {1, threads if op.channels % (threads * vector_lanes) == 0 else 1}
        block_sizes = [intrinsics.target.l2_cache * thirds // 3 for thirds in (1, 3, 5)]
        options = [
            cls(op, intrinsics, side, threads, count, size) for count in partition_counts for size in block_sizes
        ]
        distinct = {(option.partition_count, option.block_rows): option for option in options}
        return min(distinct.values(), key=cls.estimate_cycles)

    def __init__(
        self, op: Convolution, intrinsics: Intrinsics, side: int, threads: int, partition_count: int, block_bytes: int
    ) -> None:
        self.op, self.intrinsics, self.side, self.threads = op, intrinsics, side, threads
        self.vertical, self.horizontal = map(self.create_transform, op.window, op.strides)
        self.spans, target = (self.vertical.span, self.horizontal.span), intrinsics.target
        self.positions, (height, width) = math.prod(self.spans), op.result.shape[1:3]
        self.rows, self.columns = ceil_div(height, self.vertical.side), ceil_div(width, self.horizontal.side)
        self.instruction = select_float_instruction(op, target)
        self.dtype = self.instruction.accumulator_dtype
        self.partition_count, channels = partition_count, op.channels // partition_count
        self.row_bytes = get_item_size(self.dtype) * self.positions * self.columns * (op.group_depth + channels)
        self.streams_weights = self.get_weight_bytes(self.positions) > target.l2_cache // 2
        block_count = ceil_div(self.rows, max(block_bytes // self.row_bytes, ceil_div(MIN_BLOCK_TILES, self.columns)))
        self.block_rows = ceil_div(self.rows, round_up(block_count, threads // partition_count))
        self.model = TileModel(
            intrinsics, self.instruction, self.block_rows, self.columns, channels, 1, op.group_depth, False
        )
        self.unroll = math.gcd(self.model.words_per_load, op.group_depth)

    @functools.cached_property
    def tile(self) -> Tile:
        return self.model.select_tile(divides_channels=self.partition_count > 1)

    @property
    def lanes(self) -> int:
        return self.intrinsics.target.vector_bytes // get_item_size(self.dtype)

    @property
    def panel(self) -> int:
        return self.tile.vectors * self.lanes

    def locate_register_tile(self, y: Expr, x: Expr) -> tuple[Expr, int]:
        """The index in its block of the register tile that holds this Winograd tile, and the number of those."""
        rows, columns = self.model.get_pixel_tile(self.tile.pixels)
        tiles_x = ceil_div(self.columns, columns)
        return y % self.block_rows // rows * tiles_x + x // columns, ceil_div(self.block_rows, rows) * tiles_x

    def create_transform(self, taps: int, stride: int) -> Transform:
        return Transform.from_window(self.side, taps, stride)

    def get_weight_bytes(self, positions: int) -> int:
        return get_item_size(self.dtype) * positions * self.op.group_depth * self.op.channels

    def estimate_cycles(self) -> float:
        """The time of one thread, including its waits for memory."""
        op, target, stored_bytes = self.op, self.intrinsics.target, self.get_weight_bytes(self.stored_positions)
        depths = op.group_depth, op.channels // self.partition_count
        vectors = self.block_rows * self.columns * sum(ceil_div(size, self.lanes) for size in depths)
        transform_cycles = vectors * self.positions * (2 + self.side) / target.multiplies_per_cycle
        block_count = ceil_div(
            op.result.shape[0] * ceil_div(self.rows, self.block_rows) * self.partition_count, self.threads
        )
        compute_cycles = block_count * (self.estimate_sum_cycles() + transform_cycles)
        return add_weight_fetch(compute_cycles, stored_bytes, target) + self._estimate_traffic(block_count)

    def _estimate_traffic(self, block_count: int) -> float:
        """Each block writes and reads its scratch memory. Only the first read of a weight is prefetched."""
        op, target, weight_bytes = self.op, self.intrinsics.target, self.get_weight_bytes(self.stored_positions)
        partition_bytes = weight_bytes / self.partition_count
        reread_bytes = block_count * partition_bytes - weight_bytes / self.threads
        l2_bytes = 2 * block_count * self.scratch_bytes + reread_bytes
        l2_cycles = estimate_l2_fill(l2_bytes, self.scratch_bytes + partition_bytes, target)
        scratch_bytes = self.threads * self.scratch_bytes
        footprint = scratch_bytes + weight_bytes * (block_count > 1)
        # Part of the scratch memory is still in the L2 caches, from the layer before.
        cold_footprint = 0.65 * (footprint + op.inputs[0].get_num_bytes() + op.result.get_num_bytes())
        first_cycles = estimate_memory_transfer(2 * scratch_bytes, cold_footprint, target)
        later_cycles = estimate_memory_transfer((block_count - 1) * (footprint + scratch_bytes), footprint, target)
        return l2_cycles + first_cycles + later_cycles

    @property
    def scratch_bytes(self) -> int:
        return self.block_rows * self.row_bytes

    @property
    def stored_positions(self) -> int:
        """The number of weights that are stored for each pair of an input and an output channel."""
        return self.positions

    def estimate_sum_cycles(self) -> float:
        """For one block of one partition."""
        return self.model.estimate_cycles(self.tile) * self.positions

    def build_schedule(self) -> Scheduled:
        op, expression, lanes = self.op, Expression(), self.lanes
        vertical, horizontal = self.vertical, self.horizontal
        tile_height, tile_width = vertical.side, horizontal.side
        stored = expression.add_operand(op.source)
        source_rows, source = self._transform_source(stored)
        sums, direct_weights = self.define_sums(expression, source)
        images, height, width, channels = op.result.shape
        bias = expression.add_constant(EpilogueEmitter.get_constant_bias(op), self.dtype)
        emitter = EpilogueEmitter(op, expression, self.intrinsics, (images, height, width), (channels,))

        def transform_y(n: Expr, y: Expr, x: Expr, j: Expr, c: Expr) -> Expr:
            return multiply_row(vertical.to_result, y % tile_height, lambda i: sums(n, i, j, y // tile_height, x, c))

        shape = (images, self.rows * tile_height, self.columns, horizontal.span, channels)
        result_rows = te.compute(shape, transform_y, "result_rows")

        def transform_x(n: Expr, y: Expr, x: Expr, c: Expr) -> Expr:
            tile, column = x // tile_width, x % tile_width
            value = multiply_row(horizontal.to_result, column, lambda j: result_rows(n, y, tile, j, c))
            return emitter.emit_result(value + bias(c), (n, y, x, c))

        result = te.compute(op.result.shape, transform_x, "result")
        fallback = OutlierFallback(emitter, (vertical, horizontal), stored, source)
        output = fallback.define_output(result, direct_weights, bias)
        builder = emitter.create_builder(output)
        batch, *loops = builder.get_loops(output)
        extents = tile_height, tile_width, channels // self.partition_count
        (y_loop, y), (columns, x), (partitions, channel) = map(builder.split_loop, loops, extents)
        blocks, y_loop = builder.split_loop(y_loop, self.block_rows)
        builder.reorder_loops([blocks, partitions, y_loop, columns, y, x, channel])
        builder.compute_in_buffer(result, columns)
        c_loop = builder.tile_stage(result, [1, tile_height, tile_width, lanes], lanes, lanes)[-1]
        builder.compute_in_registers(result_rows, c_loop, lanes, row=lanes)
        fallback.schedule_stages(builder, columns, channel, self.panel)

        builder.compute_in_buffer(sums, partitions)
        builder.pad_stride(sums, 2)
        self.schedule_sums(builder, sums)
        builder.compute_in_buffer(source, blocks)
        loops = builder.tile_stage(source, [1, *self.spans, 1, 1, lanes], lanes, lanes)
        builder.compute_in_registers(source_rows, loops[-1], lanes, row=lanes)
        builder.pad_stride(source, 2)
        builder.parallelize_loop([partitions] if self.partition_count > 1 else [batch, blocks], self.threads)
        return fallback.finish_schedule(builder, y)

    def _transform_source(self, stored: te.Tensor) -> tuple[te.Tensor, te.Tensor]:
        """The vertical and then the horizontal transform, with shape (image, i, j, tile row, tile column, depth)."""
        (top, _), (left, _) = self.op.pads
        images, height, width, depth = self.op.source.info.shape
        shape = (images, *self.spans, self.rows, self.columns, depth)
        tile_strides = self.vertical.side * self.op.strides[0], self.horizontal.side * self.op.strides[1]

        def transform_y(n: Expr, i: Expr, j: Expr, y: Expr, x: Expr, c: Expr) -> Expr:
            def load_pixel(tap: int) -> Expr:
                row, column = y * tile_strides[0] + tap - top, x * tile_strides[1] + j - left
                in_bounds = [is_in_bounds(row, height), is_in_bounds(column, width)]
                return guard_value(in_bounds, stored(n, row, column, c).astype(self.dtype), tirx.const(0, self.dtype))

            return multiply_row(self.vertical.to_source, i, load_pixel)

        def transform_x(n: Expr, i: Expr, j: Expr, *indices: Expr) -> Expr:
            return multiply_row(self.horizontal.to_source, j, lambda tap: rows(n, i, tap, *indices))

        rows = te.compute(shape, transform_y, "source_rows")
        return rows, te.compute(shape, transform_x, "source")

    @property
    def has_group_loads(self) -> bool:
        return self.model.has_group_loads(self.tile.vectors, math.prod(self.model.get_pixel_tile(self.tile.pixels)))

    def define_sums(self, expression: Expression, source: te.Tensor) -> tuple[te.Tensor, Loader]:
        """A matrix product for each position in the tile, and the weights at (tap row, tap column, depth, channel)."""
        op, panel, window = self.op, self.panel, self.unroll
        assert op.weights.values is not None
        transforms = self.vertical.to_weights, self.horizontal.to_weights
        values = np.einsum("ia,jb,nabc->ijcn", *transforms, op.weights.values, optimize=True)
        values = np.pad(values.astype(self.dtype), [(0, 0)] * 3 + [(0, -op.channels % panel)])
        weights = expression.add_constant(values.reshape(*values.shape[:3], -1, panel).swapaxes(2, 3))
        steps = op.group_depth // window

        def get_term(taps: list[Expr], n: Expr, i: Expr, j: Expr, y: Expr, x: Expr, c: Expr) -> Expr:
            step, lane = taps
            bounds = [source(n, i, j, y, x, step * window + offset) for offset in (0, window - 1)]
            weight = weights(i, j, c // panel, step * window + lane, c % panel)
            weight = mark_sequential(weight) if self.has_group_loads else weight
            if self.streams_weights:
                tile_index, tile_count = self.locate_register_tile(y, x)
                panel_index = (i * self.horizontal.span + j) * int(weights.shape[2]) + c // panel
                progress = tile_index * steps + step, tile_count * steps
                weight = prefetch_panel(weight, weights, panel_index, op.group_depth * panel, *progress, lane)
            return load_packed_lane(self.dtype, bounds, lane) * weight

        shape, blocks = (
            (*source.shape[:5], op.channels),
            SumBlocks.from_extents((steps, window), self.dtype, BLOCK_TERMS),
        )
        self._accumulators = stages = blocks.define_stages(shape, self.dtype, None, get_term)
        # Recovered from the transformed weights, a zero or a tiny weight could get the wrong sign.
        direct_weights = expression.add_constant(op.weights.values.transpose(1, 2, 3, 0))
        return te.compute(shape, lambda *indices: stages[-1](*indices), "sums"), direct_weights

    def schedule_sums(self, builder: ScheduleBuilder, sums: te.Tensor) -> None:
        extents = [1, 1, 1, *self.model.get_pixel_tile(self.tile.pixels), self.panel]
        *_, tile_rows, tile_columns, panels = builder.tile_stage(sums, extents)
        builder.reorder_loops([panels, tile_rows, tile_columns])
        schedule_sums(builder, self._accumulators, tile_columns, self.lanes, self.unroll, 0, False)
