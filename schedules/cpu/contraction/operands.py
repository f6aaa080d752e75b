"""The operands of a dense contraction, in the types and layouts that its tiles read."""

from dataclasses import dataclass

import numpy as np
from tvm import te, tirx

from tvmnn.codegen.cpu.intrinsics import DotInstruction
from tvmnn.codegen.vectors import ceil_power_of_two
from tvmnn.compute.base import Expression, guard_value, is_in_bounds
from tvmnn.ir.ops.contraction import Contraction
from tvmnn.schedules.cpu.contraction.common import EpilogueEmitter, Loader, Recoding, make_init_loader
from tvmnn.schedules.cpu.contraction.geometry import Geometry
from tvmnn.schedules.cpu.tree_reduction import build_tree_reduction
from tvmnn.support.integers import ceil_div


@dataclass(frozen=True)
class Layout:
    """The factorization of the padded `kc`: (steps, unroll, k_split lanes, group elements per word)."""

    steps: int
    unroll: int
    k_split: int
    group: int
    panel: int  # The channels in a tile.
    padded_panel: int  # `panel`, rounded up to full vectors.

    @property
    def stride(self) -> int:
        return self.k_split * self.group

    @property
    def kc(self) -> int:
        return self.steps * self.unroll * self.stride


class Operands:
    def __init__(self, op: Contraction, geometry: Geometry, instruction: DotInstruction) -> None:
        self.op, self.geometry, self.instruction = op, geometry, instruction
        self.source_recoding = Recoding(op.source.info, instruction.input_dtype)
        self.weight_recoding = Recoding(op.weights.info, instruction.weight_dtype)

    def is_zero_copy(self, stride: int) -> bool:
        return not self.source_recoding.is_needed and not self.geometry.is_padded and self.geometry.kc % stride == 0

    def define_source(self, expression: Expression, layout: Layout) -> te.Tensor:
        """The input, or a stage that copies it, with shape (images, padded rows, padded row elements)."""
        geometry, recoding = self.geometry, self.source_recoding
        images, height, width, depth = geometry.source
        stored = expression.add_operand(self.op.source, (images, height, width * depth))
        if self.is_zero_copy(layout.stride):
            return stored
        ((top, _), (left, _)), (rows, columns) = geometry.pads, geometry.input_extent
        columns += -geometry.pixels[2] % self.instruction.mr * geometry.strides[1]

        def copy_element(image: tirx.Expr, y: tirx.Expr, offset: tirx.Expr) -> tirx.Expr:
            in_bounds = [is_in_bounds(y - top, height), is_in_bounds(offset - left * depth, width * depth)]
            value = recoding.recode_value(stored(image, y - top, offset - left * depth))
            return guard_value(in_bounds, value, tirx.const(recoding.zero, recoding.dtype))

        return te.compute((images, rows, columns * depth + layout.kc - geometry.kc), copy_element, "source")

    def define_weights(self, expression: Expression, layout: Layout) -> te.Tensor:
        """A constant, or a packing stage, with shape (batch, group, panel, ks, step, channel, element in step)."""
        geometry = self.geometry
        panels, steps = ceil_div(geometry.channels, layout.panel), layout.steps * layout.unroll
        shape = (geometry.weight_batch, geometry.groups, panels, geometry.ks, steps, layout.padded_panel, layout.stride)
        if self.op.weights.values is not None:
            padding = [(0, panels * layout.panel - geometry.channels), (0, 0), (0, layout.kc - geometry.kc)]
            matrix = np.pad(self._recode_weights().astype(self.instruction.weight_dtype), [(0, 0), (0, 0), *padding])
            tiles = matrix.reshape(*shape[:3], layout.panel, geometry.ks, layout.kc).swapaxes(3, 4)
            tiles = np.pad(tiles, [*[(0, 0)] * 4, (0, layout.padded_panel - layout.panel), (0, 0)])
            return expression.add_constant(self.instruction.pack(tiles, layout.stride))
        stored = expression.add_operand(self.op.weights, geometry.weights_shape)

        def pack_element(*indices: tirx.Expr) -> tirx.Expr:
            batch, group, panel, segment, step, lane, within_step = indices
            channel, depth = panel * layout.panel + lane, step * layout.stride + within_step
            position = (segment, depth, channel) if geometry.has_channels_last else (channel, segment, depth)
            in_bounds = [channel < geometry.channels, depth < geometry.kc]
            value = self.weight_recoding.recode_value(stored(batch, group, *position))
            return guard_value(in_bounds, value, tirx.const(0, self.instruction.weight_dtype))

        return te.compute(shape, pack_element, "weights")

    def define_init(self, expression: Expression, layout: Layout, pixels: int) -> Loader:
        """The initial accumulators at (batch, group, pixel, lane): the bias minus the source's zero-point term."""
        geometry, bias = self.geometry, EpilogueEmitter.get_constant_bias(self.op)
        init = bias.reshape(1, geometry.groups, -1).repeat(geometry.weight_batch, 0)
        if zero := self.source_recoding.zero:
            init -= zero * (self._recode_weights() - self.weight_recoding.zero).sum((3, 4), np.int64)
        is_own_sum = np.arange(layout.k_split) % (layout.k_split // self.instruction.mr) == 0
        lane_init = np.where(is_own_sum, init[..., None], 0).reshape(*init.shape[:2], -1)
        return make_init_loader(
            expression,
            lane_init,
            self.instruction.accumulator_dtype,
            layout.panel * layout.k_split,
            pixels,
            self.op.result,
        )

    def define_source_sums(self, source: te.Tensor) -> list[te.Tensor]:
        """The stages that compute the correction for the weights' zero point, for each pixel and group."""
        if not (zero := self.weight_recoding.zero):
            return []
        geometry, width = self.geometry, min(ceil_power_of_two(self.geometry.kc), 16)
        steps, shape = ceil_div(geometry.kc, width), (*geometry.pixels, geometry.groups)
        dtype = "int16" if geometry.ks * steps <= 128 else "int32"

        def sum_lane(image: tirx.Expr, y: tirx.Expr, x: tirx.Expr, group: tirx.Expr, lane: tirx.Expr) -> tirx.Expr:
            tap_y, tap_x, step = axes = [te.reduce_axis((0, size), "tap") for size in (*geometry.taps, steps)]
            (row, start), depth = geometry.locate_segment(y, x, group, tap_y, tap_x), step * width + lane
            in_bounds = [depth < geometry.kc] * (geometry.kc % width > 0)
            value = source(image, row, start + depth).astype(dtype)
            return te.sum(guard_value(in_bounds, value, tirx.const(0, dtype)), axes)

        stages = [narrow := te.compute((*shape, width), sum_lane, "source_lanes")]
        if dtype == "int16" and geometry.ks * geometry.kc > 128:
            stages.append(te.compute(narrow.shape, lambda *indices: narrow(*indices).astype("int32"), "source_wide"))
        stages += build_tree_reduction(stages[-1], 4)
        sums = te.compute(shape, lambda *indices: stages[-1](*indices, 0).astype("int32") * -zero, "source_sums")
        return [*stages, sums]

    def _recode_weights(self) -> np.ndarray:
        assert self.op.weights.values is not None
        matrix = self.geometry.to_matrix(self.op.weights.values)
        return matrix.astype(np.int16) + self.weight_recoding.shift if self.op.is_integer else matrix
