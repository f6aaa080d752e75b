"""Convolution and matrix multiplication as one kernel, with a register tile of pixels × channels accumulators."""

import functools
import itertools
import math
from typing import Any

from tvm import te, tirx
from tvm.s_tir.schedule import LoopRV
from tvm.tirx import Expr

from tvmnn.codegen.cpu.intrinsics import (
    FLOAT32_MULTIPLY_ADD,
    WIDENING_MULTIPLY_ADD,
    DotInstruction,
    get_intrinsics,
    load_packed_lane,
    mark_sequential,
)
from tvmnn.codegen.vectors import ceil_power_of_two, get_item_size
from tvmnn.compute.base import Expression, guard_value
from tvmnn.hardware.target import CpuTarget
from tvmnn.ir.ops.contraction import Convolution, MatMul
from tvmnn.schedules.base import KnobSpecs, Scheduled
from tvmnn.schedules.cpu.base import CpuSchedule
from tvmnn.schedules.cpu.contraction.blocks import SumBlocks, schedule_sums
from tvmnn.schedules.cpu.contraction.common import (
    EpilogueEmitter,
    Loader,
    is_bias_last,
    prefetch_panel,
    select_instruction,
)
from tvmnn.schedules.cpu.contraction.geometry import Geometry
from tvmnn.schedules.cpu.contraction.operands import Layout, Operands
from tvmnn.schedules.cpu.contraction.outliers import has_extreme_weights
from tvmnn.schedules.cpu.contraction.streaming_winograd import StreamingWinograd
from tvmnn.schedules.cpu.contraction.tiles import TileModel
from tvmnn.schedules.cpu.contraction.winograd import Winograd
from tvmnn.schedules.cpu.schedule_builder import ScheduleBuilder, fit_tile
from tvmnn.schedules.cpu.tree_reduction import build_tree_reduction
from tvmnn.schedules.traffic import add_weight_fetch
from tvmnn.support.integers import ceil_div

#: With more tiles per panel, the load latency of its weights is amortized.
MAX_PREFETCH_TILES = 32
#: With prefetch="early", this many tiles prefetch the whole next panel.
EARLY_PREFETCH_TILES = 2
#: With more reduction steps, the cost of initializing the accumulators is negligible.
MAX_SHORT_STEPS = 40
#: LLVM fully unrolls loops up to the first length, and beyond the second that spills registers.
LLVM_UNROLL_STEPS, MAX_UNROLLED_STEPS = 12, 4
#: The terms in a block of a float16 sum. Each block costs about three more instructions for each accumulator.
BLOCK_TERMS = 64


class DenseSchedule(CpuSchedule[Any]):
    """The loop order is: pixel blocks, channel panels, tiles within a block, and the reduction."""

    def __init__(self, op: Convolution | MatMul, target: CpuTarget, threads: int) -> None:
        super().__init__(op, target, threads)
        self.intrinsics = get_intrinsics(target)
        self.geometry = geometry = Geometry.from_op(op)
        _, height, width = geometry.pixels

        def make_model(instruction: DotInstruction) -> TileModel:
            return TileModel(self.intrinsics, instruction, height, width, geometry.channels, geometry.ks, geometry.kc)

        *candidates, fallback = self.intrinsics.dot_instructions

        def is_profitable(option: DotInstruction) -> bool:
            if option.mr > 1:
                return geometry.channels % option.nr == 0 and width >= 2 * option.mr
            # A short reduction does not amortize the addition of partial sums.
            return option.lanes_per_channel == 1 or make_model(option).min_cycles < make_model(fallback).min_cycles

        self.instruction = select_instruction(op, target, [*filter(is_profitable, candidates), fallback])
        has_narrow_weights = op.weights.info.constant and op.weights.info.dtype == "float16"
        if self.instruction is FLOAT32_MULTIPLY_ADD and has_narrow_weights and op.is_weight_bound(target):
            self.instruction = WIDENING_MULTIPLY_ADD
        self.operands, self.model = Operands(op, geometry, self.instruction), make_model(self.instruction)

    def estimate_work(self) -> float:
        steps = self.geometry.ks * self.geometry.kc / self.instruction.packed_length + 4
        return float(self.op.result.get_num_elements() * steps / self.model.lanes / 2)

    def define_knobs(self) -> KnobSpecs:
        geometry, target, tile = self.geometry, self.target, self.model.select_tile()
        weight_bytes = geometry.ks * geometry.kc * geometry.channels * get_item_size(self.instruction.weight_dtype)
        # A weight panel is reused over this many source bytes, which stay in the same cache level as the weights.
        block = (target.l1_cache if weight_bytes < target.l1_cache // 2 else target.l2_cache) // 4
        # Parallelizing over pixels keeps a thread's data in its own cache from layer to layer.
        pixel_count = math.prod(geometry.pixels)
        parallel_axis = "pixels" if pixel_count > self.threads * max(16, weight_bytes // 32768) else "channels"
        return {
            "spread": (tile.k_split, self.model.k_splits),
            "vectors": (tile.vectors, [1, 2, 3, 4, 8]),
            "pixels": (tile.pixels, [2, 3, 4, 5, 6, 7, 8, 12, 14]),
            "unroll": (self.model.words_per_load, [1, 2, 4] if self.model.words_per_load < 8 else [4, 8]),
            "block_bytes": (block, [0, 4096, 16384, 65536, 131072, 262144]),
            "prefetch": (weight_bytes > target.l2_cache // 8 and pixel_count > tile.pixels, [False, True, "early"]),
            "share": (parallel_axis, ["pixels", "channels"]) if self.threads > 1 else ("pixels", []),
        }

    def apply_knobs(self, knobs: dict[str, Any]) -> Scheduled:
        geometry, expression, layout = self.geometry, Expression(), self._make_layout(knobs)
        source = self.operands.define_source(expression, layout)
        weights = self.operands.define_weights(expression, layout)
        shape, pair = (*geometry.pixels, geometry.groups, geometry.channels), self.instruction.mr
        loads_init = self.intrinsics.prefers_loads and layout.steps * layout.unroll * geometry.ks <= MAX_SHORT_STEPS
        copies = math.prod(self._get_pixel_tile(layout, knobs)) if loads_init and pair == 1 else 1
        adds_bias_last = is_bias_last(self.op, self.instruction)
        init = None if adds_bias_last else self.operands.define_init(expression, layout, copies)
        (rows, columns), dtype = self._get_pixel_tile(layout, knobs), self.instruction.accumulator_dtype

        def get_init(init: Loader, image: Expr, y: Expr, x: Expr, group: Expr, channel: Expr, split_lane: Expr) -> Expr:
            batch, pixel = image if geometry.weight_batch > 1 else 0, y % rows * columns + x % columns
            return init(batch, group, pixel, channel * layout.k_split + split_lane)

        get_term = functools.partial(self._get_term, knobs, layout, source, weights)
        blocks = SumBlocks.from_extents((*geometry.taps, layout.steps, layout.unroll), dtype, BLOCK_TERMS)
        accumulator_shape = (*shape[:2], ceil_div(shape[2], pair), *shape[3:], layout.k_split)
        sums = blocks.define_stages(
            accumulator_shape, dtype, functools.partial(get_init, init) if init else None, get_term
        )
        stages = [sums[-1], *build_tree_reduction(sums[-1], 5)[: (layout.k_split // pair).bit_length() - 1]]
        source_sums = self.operands.define_source_sums(source)
        emitter = EpilogueEmitter(self.op, expression, self.intrinsics, geometry.pixels, shape[3:], adds_bias_last)

        def compute_element(*indices: Expr) -> Expr:
            image, y, x, group, channel = indices
            value = stages[-1](image, y, x // pair, group, channel, x % pair)
            return emitter.emit_result(value + source_sums[-1](*indices[:4]) if source_sums else value, indices)

        builder = emitter.create_builder(te.compute(shape, compute_element, "result"))
        block, tile_loop, parallel_loops = self._tile_loops(builder, layout, knobs)
        is_rolled = self.intrinsics.multiplies_by_lane and self._would_spill(layout, bool(source_sums))
        for stage in reversed(stages[1:]):
            builder.compute_in_registers(stage, tile_loop, self.model.lanes)
        row = layout.panel * layout.k_split * (layout.panel < layout.padded_panel)
        schedule_sums(
            builder, sums, tile_loop, self.model.lanes, layout.unroll, row, is_rolled, self._is_short_segment(layout)
        )
        builder.disable_hoisting(tile_loop)
        self._schedule_source(builder, source, source_sums, block)
        if isinstance(weights.op, te.ComputeOp):
            steps = max(16 // get_item_size(self.instruction.weight_dtype) // layout.stride, 1)
            loops = builder.tile_stage(weights, [1, 1, 1, 1, steps, layout.padded_panel, layout.stride])
            builder.parallelize_loop(loops, self.get_threads(knobs))
        return builder.build_schedule(parallel_loops, self.get_threads(knobs))

    def _has_group_loads(self, layout: Layout, knobs: dict[str, Any]) -> bool:
        """Whether to load weights in register groups. That would keep LLVM from unrolling a loop of few iterations."""
        iterations = layout.steps * self.geometry.ks
        is_unrolled = iterations > 1 and iterations * layout.unroll <= LLVM_UNROLL_STEPS
        vectors = layout.padded_panel * layout.k_split // self.model.lanes
        return not is_unrolled and self.model.has_group_loads(vectors, math.prod(self._get_pixel_tile(layout, knobs)))

    def _is_short_segment(self, layout: Layout) -> bool:
        """Whether a loop over one segment, as in a first layer, would cost much more than its few iterations."""
        is_float_by_lane = self.intrinsics.multiplies_by_lane and not self.op.is_integer
        return is_float_by_lane and self.geometry.ks > 1 and 2 < layout.steps <= 6 and layout.kc <= 24

    def _would_spill(self, layout: Layout, has_source_sums: bool) -> bool:
        """Whether the reduction must stay rolled. Unrolled, it competes with the epilogue for registers."""
        if layout.steps * self.geometry.ks <= MAX_UNROLLED_STEPS:
            return has_source_sums or self.op.epilogue.post_ops is not None
        # With a stride, the pixels of a tile share no loads.
        is_scattered = self.op.is_integer and self.geometry.strides[1] > 1 and self.geometry.ks > 1
        return is_scattered and (layout.steps if layout.steps > 1 else self.geometry.ks) <= LLVM_UNROLL_STEPS

    def _make_layout(self, knobs: dict[str, Any]) -> Layout:
        split, group, lanes = knobs["spread"], self.instruction.packed_length, self.model.lanes
        words = ceil_div(self.geometry.kc, split * group)
        unroll = min(knobs["unroll"], ceil_power_of_two(words))
        if self.operands.is_zero_copy(split * group):
            unroll = math.gcd(unroll, words)
        panel = min(knobs["vectors"] * lanes // split, self.geometry.channels)
        return Layout(ceil_div(words, unroll), unroll, split, group, panel, panel + -panel % (lanes // split))

    def _get_pixel_tile(self, layout: Layout, knobs: dict[str, Any]) -> tuple[int, int]:
        max_pixels = self.model.get_max_pixels(layout.padded_panel * layout.k_split // self.model.lanes)
        return self.model.get_pixel_tile(max(min(knobs["pixels"], max_pixels), 1))

    def _tile_loops(
        self, builder: ScheduleBuilder, layout: Layout, knobs: dict[str, Any]
    ) -> tuple[LoopRV, LoopRV, list[LoopRV]]:
        """The block loop, the innermost tile loop, and the parallelizable loops."""
        geometry, (rows, columns) = self.geometry, self._get_pixel_tile(layout, knobs)
        row = 0 if layout.panel == geometry.groups * geometry.channels else layout.panel
        loops = builder.tile_stage(builder.expression.outputs[0], [1, rows, columns, 1, layout.panel], row=row)
        images, y_loop, x_loop, groups, panels = loops
        is_tall = geometry.pixels[1] > rows
        outer, blocked, inner = ([images], y_loop, [x_loop]) if is_tall else ([images, y_loop], x_loop, [])
        # A block's output rows are written one panel at a time, so their size also limits the block.
        result_bytes = self.op.channels * self.op.result.dtype.itemsize
        source_bytes = geometry.get_pixel_bytes(get_item_size(self.instruction.input_dtype))
        tile_bytes = rows * columns * max(source_bytes, result_bytes // 4)
        size = max(knobs["block_bytes"] // tile_bytes // math.prod(map(builder.get_extent, inner)), 1)
        is_by_pixels, blocks = knobs["share"] == "pixels", ceil_div(builder.get_extent(blocked), size)
        blocks += -blocks % self.get_threads(knobs) * is_by_pixels
        block, in_block = builder.split_loop(blocked, ceil_div(builder.get_extent(blocked), blocks))
        order = [*outer, block, groups, panels, in_block, *inner]
        builder.reorder_loops(order)
        return block, order[-1], order if is_by_pixels else [images, groups, panels, in_block]

    def _get_term(
        self,
        knobs: dict[str, Any],
        layout: Layout,
        source: te.Tensor,
        weights: te.Tensor,
        taps: list[Expr],
        *indices: Expr,
    ) -> Expr:
        (image, y, x, group, channel, split_lane), geometry, instruction = indices, self.geometry, self.instruction
        tap_y, tap_x, step, unrolled = taps
        step_index, batch = step * layout.unroll + unrolled, image if geometry.weight_batch > 1 else 0
        depth = step_index * layout.stride + split_lane * layout.group
        if instruction.mr > 1:  # The accumulator's lanes are (channel, pixel), and the source's are (pixel, word).
            x = instruction.mr * x + channel % instruction.mr
            x = x if isinstance(source.op, te.ComputeOp) else tirx.min(x, geometry.pixels[2] - 1)
        row, start = geometry.locate_segment(y, x, group, tap_y, tap_x)

        is_by_lane = layout.k_split == 1 and self.model.words_per_load > 1
        first, count = (step * layout.unroll * layout.group, layout.unroll) if is_by_lane else (depth, 1)
        sources = [source(image, row, start + first + offset) for offset in (0, count * layout.group - 1)]
        segment = tap_y * geometry.taps[1] + tap_x
        tile = (batch, group, channel // layout.panel, segment, step_index, channel % layout.panel)
        factors = [weights(*tile, split_lane * layout.group + offset) for offset in (0, layout.group - 1)]
        factor = load_packed_lane(instruction.packed_weight_dtype, factors)
        factor = mark_sequential(factor) if self._has_group_loads(layout, knobs) else factor
        rows, columns = self._get_pixel_tile(layout, knobs)
        tiles_x = ceil_div(geometry.pixels[2], columns)
        tiles = tiles_x * ceil_div(geometry.pixels[1], rows)
        if knobs["prefetch"] and tiles <= MAX_PREFETCH_TILES and isinstance(weights.op, te.PlaceholderOp):
            steps = layout.steps
            tile_index = y // rows * tiles_x + indices[2] * instruction.mr // columns
            iteration = (tile_index * geometry.ks + segment) * steps + step
            panel = (batch * geometry.groups + group) * int(weights.shape[2]) + tile[2]
            size = geometry.ks * steps * layout.unroll * layout.padded_panel * layout.stride
            tiles = min(tiles, EARLY_PREFETCH_TILES) if knobs["prefetch"] == "early" else tiles
            factor = prefetch_panel(factor, weights, panel, size, iteration, tiles * geometry.ks * steps, unrolled)
        word = load_packed_lane(instruction.packed_dtype, sources, unrolled if is_by_lane else 0)
        term = self.intrinsics.multiply_packed(instruction, word, factor)
        if layout.kc > geometry.kc:
            # Beyond `geometry.kc` the weights are zero, but a float source may be infinite there.
            position, zero = (step_index * layout.stride, 0) if self.op.is_integer else (depth, -0.0)
            term = guard_value([position < geometry.kc], term, tirx.const(zero, instruction.accumulator_dtype))
        return term

    def _schedule_source(
        self, builder: ScheduleBuilder, source: te.Tensor, sums: list[te.Tensor], block: LoopRV
    ) -> None:
        vector = self.target.vector_bytes
        if sums:
            builder.compute_in_buffer(sums[-1], block)
            loops = builder.tile_stage(sums[-1], [1, 1, self.model.lanes, 1])
            for stage in reversed(sums[:-1]):
                builder.compute_in_registers(stage, loops[-1], vector // get_item_size(str(stage.dtype)))
        if isinstance(source.op, te.ComputeOp):
            builder.compute_in_buffer(source, block)
            lanes = vector // min(self.op.source.info.dtype.itemsize, get_item_size(self.instruction.input_dtype))
            row_length = builder.get_extent(builder.get_loops(source)[2])
            builder.tile_stage(source, [1, 1, *fit_tile([row_length], lanes, 128 // vector)])


class ConvolutionSchedule(DenseSchedule):
    """The knob `winograd` is Winograd's output tile size, or 0 for direct convolution.

    With `transforms_weights`, the kernel also computes Winograd's weights, which are several times larger.
    """

    @classmethod
    def is_applicable(cls, op: Convolution, target: CpuTarget) -> bool:
        return not op.is_depthwise

    def define_knobs(self) -> KnobSpecs:
        if not (sides := Winograd.list_tile_sizes(self.op)):
            return super().define_knobs()
        specs, target = super().define_knobs(), self.target
        threads = self.threads if self.estimate_work() > target.threading_cost else 1
        modes = [False, True] if StreamingWinograd.is_applicable(self.op) else [False]
        cycles = {
            (side, mode): self._create_winograd(side, mode, threads).estimate_cycles()
            for side, mode in itertools.product(sides, modes)
        }
        weight_bytes = self.op.weights.info.get_num_elements() * get_item_size(self.instruction.weight_dtype)
        direct_cycles = self.model.min_cycles * self.geometry.pixels[0]
        cycles[0, False] = add_weight_fetch(direct_cycles / threads, weight_bytes, target)
        side, mode = min(cycles, key=cycles.__getitem__)
        return specs | {"winograd": (side, [*sides, 0]), "transforms_weights": (mode, modes)}

    def apply_knobs(self, knobs: dict[str, Any]) -> Scheduled:
        if (side := knobs.get("winograd")) and not has_extreme_weights(self.op.weights.values):
            return self._create_winograd(side, knobs["transforms_weights"], self.get_threads(knobs)).build_schedule()
        return super().apply_knobs(knobs)

    def _create_winograd(self, side: int, transforms_weights: bool, threads: int) -> Winograd:
        return (StreamingWinograd if transforms_weights else Winograd).select_blocking(
            self.op, self.intrinsics, side, threads
        )
