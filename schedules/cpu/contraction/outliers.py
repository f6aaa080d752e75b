"""Keeps a NaN, an infinity or an outlier from affecting outputs outside its receptive field in a Winograd convolution.

The transforms mix a tile's pixels, and rely on cancellation to separate them again. So the kernel compares each tile's
energy, the sum of squares of a few transformed values, with that of a sample of the image. It recomputes a tile that
is out of range directly, and overwrites the tile's outputs.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
import tvm
import tvm_ffi
from tvm import s_tir, te, tirx
from tvm.s_tir.schedule import LoopRV
from tvm.tirx.transform.common import BufferReplacer

from tvmnn.compute.base import guard_value
from tvmnn.compute.quantization import to_float32
from tvmnn.ir.ops.contraction import Convolution
from tvmnn.schedules.base import Scheduled
from tvmnn.schedules.cpu.contraction.common import EpilogueEmitter, Loader, sum_from
from tvmnn.schedules.cpu.contraction.transforms import Transform
from tvmnn.schedules.cpu.schedule_builder import ScheduleBuilder
from tvmnn.schedules.cpu.tree_reduction import build_tree_reduction

#: A tile may have this many times the energy that pixels like the sampled ones would give it.
_MAX_ENERGY_RATIO = 256
#: The sample has disjoint groups, and the minimum group energy is used: an outlier is in at most one group.
_GROUP_COUNT = 3
#: A larger float32 weight could overflow with an input whose energy is finite, and a float16 one in its transform.
_MAX_WEIGHT, _MAX_FLOAT16_WEIGHT = 1e15, 1e3
#: The ratio of the largest weight to the 99th percentile of the nonzero weights.
_MAX_WEIGHT_RATIO = 1024
_MAX_FLOAT32 = float(np.finfo(np.float32).max)


def has_extreme_weights(weights: np.ndarray) -> bool:
    magnitudes = np.abs(weights[weights != 0], dtype=np.float32)
    if not (largest := float(magnitudes.max(initial=0))):
        return False
    limit = _MAX_FLOAT16_WEIGHT if weights.dtype == np.float16 else _MAX_WEIGHT
    return not largest <= min(limit, _MAX_WEIGHT_RATIO * float(np.quantile(magnitudes, 0.99, method="lower")))


def _to_ordered_bits(energy: tirx.Expr) -> tirx.Expr:
    """As unsigned integers, sums of squares keep their order, and a NaN of either sign is above infinity."""
    return tirx.reinterpret("uint32", energy)


class OutlierFallback:
    """The range check and the direct convolution. `source` is the input, and `transformed` its Winograd transform."""

    def __init__(
        self, emitter: EpilogueEmitter, transforms: Sequence[Transform], source: te.Tensor, transformed: te.Tensor
    ) -> None:
        assert isinstance(emitter.op, Convolution)
        self.emitter, self.op, self.expression = emitter, emitter.op, emitter.expression
        self.transforms, self.source, self.lanes = transforms, source, emitter.intrinsics.target.vector_bytes // 4
        self.depth_lanes = math.gcd(self.lanes, self.op.group_depth)
        # A pixel that only reaches separate rows along both axes is never mixed with another.
        vertical, horizontal = transforms
        rows, columns = (transform.separate_rows + transform.covering_rows for transform in transforms)
        pairs = itertools.product(rows, columns)
        positions = [(i, j) for i, j in pairs if i in vertical.covering_rows or j in horizontal.covering_rows]
        gain = sum((vertical.to_source[i] ** 2).sum() * (horizontal.to_source[j] ** 2).sum() for i, j in positions)
        self._define_limit(_MAX_ENERGY_RATIO * float(gain))

        images, _, _, *tiles, _ = transformed.shape
        self.tile_energy = self._define_energy(
            "tile_energy",
            (images, *tiles),
            1,
            lambda n, y, x, _, c: [transformed(n, *ij, y, x, c).astype("float32") for ij in positions],
        )

        def exceeds_limit(*tile: tirx.Expr) -> tirx.Expr:
            return (_to_ordered_bits(self.tile_energy[-1](*tile, 0)) > self.limit(tile[0])).astype("int32")

        self.is_out_of_range = te.compute((images, *tiles), exceeds_limit, "is_out_of_range")

    def define_output(self, result: te.Tensor, weights: Loader, bias: te.Tensor) -> te.Tensor:
        """`result` with the tiles that are out of range replaced."""
        op, expression, (vertical, horizontal) = self.op, self.expression, self.transforms
        # Tables hold -1 for padding. A comparison of indices would make codegen split the Winograd loops as well.
        rows, columns = (
            expression.add_table(np.pad(np.arange(size), pads, constant_values=-1), "int32")
            for size, pads in zip(op.source.info.shape[1:3], op.pads, strict=True)
        )

        def reduce_element(n: tirx.Expr, y: tirx.Expr, x: tirx.Expr, c: tirx.Expr) -> tirx.Expr:
            sizes = math.prod(op.window), op.group_depth
            tap, depth = axes = [te.reduce_axis((0, size), "tap") for size in sizes]
            tap_y, tap_x = tap // op.window[1], tap % op.window[1]
            row, column = rows(y * op.strides[0] + tap_y), columns(x * op.strides[1] + tap_x)
            value = self.source(n, row, column, depth).astype("float32")
            value = guard_value([row >= 0, column >= 0], value, to_float32(0))
            return sum_from(bias(c).astype("float32"), value * weights(tap_y, tap_x, depth, c).astype("float32"), axes)

        def select_element(n: tirx.Expr, y: tirx.Expr, x: tirx.Expr, c: tirx.Expr) -> tirx.Expr:
            is_replaced = self.is_out_of_range(n, y // vertical.side, x // horizontal.side) != 0
            replacement = self.emitter.emit_result(self.direct(n, y, x, c), (n, y, x, c))
            return guard_value([is_replaced], replacement, result(n, y, x, c))

        self.result, self.direct = result, te.compute(result.shape, reduce_element, "direct")
        self.output = te.compute(result.shape, select_element, "output")
        return self.output

    def schedule_stages(self, builder: ScheduleBuilder, tile_loop: LoopRV, channel_loop: LoopRV, panel: int) -> None:
        """Both loops are the output's. One iteration of `tile_loop` is a Winograd tile."""
        schedule, (panel_loop, lane_loop) = builder.schedule, builder.split_loop(channel_loop, panel)
        builder.vectorize_loops([lane_loop], self.lanes)
        builder.compute_in_registers(self.direct, panel_loop, self.lanes, is_rolled=True)
        schedule.compute_at(flag := builder.get_block(self.is_out_of_range), tile_loop)
        schedule.set_scope(flag, 0, "local")
        for stage in reversed(self.tile_energy):
            builder.compute_in_registers(stage, tile_loop, self.depth_lanes)
        for stage in reversed(self.group_energy):
            builder.compute_in_registers(stage, builder.get_loops(self.sample_energy)[-1], self.depth_lanes)

    def finish_schedule(self, builder: ScheduleBuilder, pixel_loop: LoopRV) -> Scheduled:
        """Stores `result` in the output, and skips `pixel_loop`, a tile's outermost, if the tile is in range."""
        schedule, stages = builder.schedule, (self.result, self.output, self.is_out_of_range)
        result, output, flag = (schedule.get(builder.get_block(stage)).body.buffer for stage in stages)
        flag_loop = schedule.get(schedule.get_loops(builder.get_block(self.is_out_of_range))[-1])
        realizes = [node for node in flag_loop.body.seq if isinstance(node, s_tir.SBlockRealize)]
        (realize,) = (node for node in realizes if node.block.name_hint == self.is_out_of_range.name)
        condition, pixel_var = tirx.BufferLoad(flag, realize.iter_values) != 0, schedule.get(pixel_loop).loop_var

        def guard_loop(loop: tirx.For) -> tirx.Stmt:
            return tirx.IfThenElse(condition, loop, None) if loop.loop_var.same_as(pixel_var) else loop

        function = tvm_ffi.structural_map(schedule.mod["main"], (tirx.For, guard_loop), order="post")
        root = function.body.block
        allocations = [buffer for buffer in root.alloc_buffers if not buffer.same_as(result)]
        root = s_tir.SBlock([], [], [], root.name_hint, root.body, alloc_buffers=allocations)
        # BufferReplacer would make a new buffer for any that it has no entry for.
        replace_result = BufferReplacer({result: output, output: output})
        function = replace_result(function.with_body(s_tir.SBlockRealize([], True, root)))
        return Scheduled(self.expression, tvm.IRModule({"main": function}))

    def _define_limit(self, factor: float) -> None:
        """For each image, `factor` times the mean energy of a sampled pixel. It is finite."""
        images, height, width, _ = self.op.source.info.shape
        pixel_count = height * width
        group_size = max(min(max(pixel_count // 64, 8), 256, pixel_count // _GROUP_COUNT), 1)
        # A stride near the golden ratio spreads each group evenly, and a coprime one visits no pixel twice.
        stride = next(n for n in itertools.count(round(0.618 * pixel_count)) if math.gcd(n, pixel_count) == 1)
        pixels = np.arange(_GROUP_COUNT * group_size).reshape(_GROUP_COUNT, -1) * stride % pixel_count
        table = self.expression.add_constant(pixels, "int32")

        def load_values(n: tirx.Expr, group: tirx.Expr, sample: tirx.Expr, c: tirx.Expr) -> list[tirx.Expr]:
            return [self.source(n, 0, table(group, sample), c).astype("float32")]  # The column spans the rows.

        def get_limit(n: tirx.Expr) -> tirx.Expr:
            limits = [self.sample_energy(n, group) * to_float32(factor / group_size) for group in range(_GROUP_COUNT)]
            return functools.reduce(tirx.Min, map(_to_ordered_bits, [*limits, to_float32(_MAX_FLOAT32)]))

        shape = (images, _GROUP_COUNT)
        self.group_energy = self._define_energy("group_energy", shape, group_size, load_values)
        self.sample_energy = te.compute(shape, lambda *group: self.group_energy[-1](*group, 0), "sample_energy")
        self.limit = te.compute((images,), get_limit, "limit")

    def _define_energy(
        self, name: str, shape: Sequence[int], sample_count: int, load_values: Callable[..., list[tirx.Expr]]
    ) -> list[te.Tensor]:
        """The stages that sum the squares of `load_values(*indices, sample, channel)`. The sum ends in lane 0."""

        def reduce_element(*indices: tirx.Expr) -> tirx.Expr:
            sizes = sample_count, self.op.group_depth // self.depth_lanes
            sample, step = axes = [te.reduce_axis((0, size), "sample") for size in sizes]
            values = load_values(*indices[:-1], sample, step * self.depth_lanes + indices[-1])
            return te.sum(functools.reduce(tirx.Add, [value * value for value in values]), axes)

        partial_sums = te.compute((*shape, self.depth_lanes), reduce_element, name)
        return [partial_sums, *build_tree_reduction(partial_sums, len(shape))]
