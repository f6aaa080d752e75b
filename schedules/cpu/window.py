"""Pooling windows, reduced one axis at a time, so that adjacent outputs reuse partial results."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tvm import te, tirx

from tvmnn.codegen.cpu.intrinsics import get_intrinsics
from tvmnn.codegen.vectors import get_item_size
from tvmnn.compute.base import Expression, guard_value, is_in_bounds
from tvmnn.compute.quantization import encode_constant
from tvmnn.hardware.target import CpuTarget
from tvmnn.ir.ops.base import ReduceOp
from tvmnn.ir.ops.pool import Pool
from tvmnn.schedules.base import KnobSpecs, Scheduled
from tvmnn.schedules.cpu.arithmetic import Accumulator
from tvmnn.schedules.cpu.base import CpuSchedule
from tvmnn.schedules.cpu.schedule_builder import ScheduleBuilder, fit_tile

#: Loads the value at (outer, an index for each window axis, inner).
Loader = Callable[[Sequence[tirx.Expr]], tirx.Expr]

#: More taps than this become a loop.
UNROLLED_TAPS = 16
ROW_BLOCK_BYTES = 4096


class WindowSchedule(CpuSchedule[Pool]):
    """Small windows are reduced in registers. Large ones are reduced vertically into a buffer, then horizontally."""

    def __init__(self, op: Pool, target: CpuTarget, threads: int) -> None:
        super().__init__(op, target, threads)
        self.area = math.prod(dim.window for dim in op.dimensions)
        self.accumulator = Accumulator(op, self.area, target)
        self.item_bytes = get_item_size(self.accumulator.dtype)
        self.shape = (op.outer, *(dim.output_size for dim in op.dimensions), op.inner)
        self.lanes = target.vector_bytes // op.source.dtype.itemsize
        self.last = len(op.dimensions)  # The axis along a row.
        self.reuse_axis = self.last if op.inner >= self.lanes else max(self.last - 1, 1)

    def estimate_work(self) -> float:
        return math.prod(self.shape) * (self.area + 1) * self.item_bytes / self.target.vector_bytes

    def define_knobs(self) -> KnobSpecs:
        dims, source_bytes = self.op.dimensions, self.op.source.dtype.itemsize
        # Each border row and column is compiled separately, so only narrow borders can be unbuffered.
        is_small = self.area <= UNROLLED_TAPS and all(max(dim.pad_before, dim.pad_after) <= 2 for dim in dims)
        reuse_dim = dims[self.reuse_axis - 1]
        overlaps = reuse_dim.window > reuse_dim.stride
        is_byte_wide = self.item_bytes == source_bytes
        # Strided lanes are shuffled once for each window row, or only once with the buffer.
        is_strided = self.op.inner < self.lanes and dims[-1].stride > 1
        has_shuffle = get_intrinsics(self.target).has_general_shuffle(source_bytes)
        is_long_row = self.shape[-2] * self.shape[-1] >= self.lanes // 2
        is_shuffle_bound = is_strided and is_long_row and self.area > 4 and not has_shuffle
        return {
            "buffered": (not is_small or is_shuffle_bound, [False, True] if is_small else [True]),
            "vectors": (1 if overlaps or not is_byte_wide else 2, [1, 2, 4]),
            "neighbours": ((4 if is_byte_wide and self.target.registers > 16 else 2) if overlaps else 1, [1, 2, 4]),
        }

    def apply_knobs(self, knobs: dict[str, Any]) -> Scheduled:
        expression, tile = Expression(), fit_tile(self.shape, self.lanes, knobs["vectors"])
        sizes = [dim.size for dim in self.op.dimensions]
        source = expression.add_input((self.shape[0], *sizes, self.shape[-1]), self.op.source.data_type.storage)

        def load_term(indices: Sequence[tirx.Expr]) -> tirx.Expr:
            return self.accumulator.convert_term(source(*indices))

        if knobs["buffered"]:
            return self._schedule_buffered(expression, load_term, knobs)
        if tile[self.reuse_axis] == 1 and math.prod(tile) <= 2 * self.lanes:
            tile[self.reuse_axis] = knobs["neighbours"]
        # The axis of a tile's adjacent outputs is reduced last. LLVM then eliminates their common subexpressions.
        axes = sorted(range(1, self.last + 1), key=lambda axis: axis == self.reuse_axis)
        load_reduced = self._reduce_unrolled(load_term, axes)
        builder = ScheduleBuilder(expression.set_outputs(self._define_result(expression, load_reduced)))
        return builder.build_schedule(builder.tile_stage(expression.outputs[0], tile), self.get_threads(knobs))

    def _schedule_buffered(self, expression: Expression, load_term: Loader, knobs: dict[str, Any]) -> Scheduled:
        dim, last = self.op.dimensions[-1], self.last
        padded = (*self.shape[:last], (dim.output_size - 1) * dim.stride + dim.window, self.shape[-1])
        column_taps = self.area // dim.window

        def load_column(indices: Sequence[tirx.Expr]) -> tirx.Expr:
            return load_term([*indices[:last], indices[last] - dim.pad_before, indices[-1]])

        def guard_padding(indices: Sequence[tirx.Expr], value: tirx.Expr, taps: int) -> tirx.Expr:
            has_padding = padded[last] > dim.size or dim.pad_before > 0
            in_bounds = [is_in_bounds(indices[last] - dim.pad_before, dim.size)] * has_padding
            return guard_value(in_bounds, value, self.accumulator.reduce_padding(taps))

        loops: dict[str, te.Tensor] = {}
        if column_taps > UNROLLED_TAPS:
            loops["rows"] = self._reduce_in_loop(
                lambda indices: guard_padding(indices, load_column(indices), 1), range(1, last), padded, True
            )
            rows = te.compute(padded, lambda *indices: loops["rows"](*indices).astype(self.accumulator.dtype), "rows")
        else:
            columns = self._reduce_unrolled(load_column, range(1, last))
            rows = te.compute(padded, lambda *indices: guard_padding(indices, columns(indices), column_taps), "rows")
        if dim.window > UNROLLED_TAPS:
            loops["result"] = self._reduce_in_loop(lambda indices: rows(*indices), [last], self.shape, False)
            result = self._define_result(expression, lambda indices: loops["result"](*indices))
        else:
            load_reduced = self._reduce_unrolled(lambda indices: rows(*indices), [last], is_padded=True)
            result = self._define_result(expression, load_reduced)
        builder = ScheduleBuilder(expression.set_outputs(result))

        def tile_row(stage: te.Tensor, shape: Sequence[int]) -> list[Any]:
            tile = [1] * last + fit_tile(shape[last:], self.lanes, knobs["vectors"])
            outer = builder.tile_stage(stage, tile, self.lanes)
            if stage.name in loops:
                builder.compute_in_registers(loops[stage.name], outer[-1], self.lanes)
            return outer

        outer = tile_row(result, self.shape)
        # Reading a short row right after writing it stalls on the stores, so several rows are buffered together.
        block_rows = max(ROW_BLOCK_BYTES // (math.prod(padded[last:]) * self.item_bytes), 1)
        blocks, _ = builder.split_loop(outer[last - 1], block_rows)
        builder.compute_in_buffer(rows, blocks)
        tile_row(rows, padded)
        return builder.build_schedule([*outer[: last - 1], blocks], self.get_threads(knobs))

    def _make_tap_loader(self, load: Loader, axis: int, tap: tirx.Expr | int, is_padded: bool, taps: int) -> Loader:
        """Loads one tap of the window. Outside the source it gives the reduction of `taps` padding terms."""
        dim = self.op.dimensions[axis - 1]

        def load_tap(indices: Sequence[tirx.Expr]) -> tirx.Expr:
            index = indices[axis] * dim.stride + tap - (0 if is_padded else dim.pad_before)
            value = load([*indices[:axis], index, *indices[axis + 1 :]])
            in_bounds = [is_in_bounds(index, dim.size)] * (not is_padded)
            return guard_value(in_bounds, value, self.accumulator.reduce_padding(taps))

        return load_tap

    def _reduce_unrolled(self, load: Loader, axes: Sequence[int], is_padded: bool = False) -> Loader:
        if not axes:
            return load
        *earlier, axis = axes
        inner, dims = self._reduce_unrolled(load, earlier), self.op.dimensions
        taps = math.prod(dims[previous - 1].window for previous in earlier)
        loaders = [self._make_tap_loader(inner, axis, tap, is_padded, taps) for tap in range(dims[axis - 1].window)]
        may_be_nan = not earlier and (not is_padded or axis == 1)
        return lambda indices: self.accumulator.reduce_terms([loader(indices) for loader in loaders], may_be_nan)

    def _reduce_in_loop(self, load: Loader, axes: Sequence[int], shape: Sequence[int], needs_guards: bool) -> te.Tensor:
        taps = [te.reduce_axis((0, self.op.dimensions[axis - 1].window), f"tap{axis}") for axis in axes]
        dtype = self.accumulator.get_loop_dtype(math.prod(int(tap.dom.extent) for tap in taps))
        for axis, tap in zip(axes, taps, strict=True):
            load = self._make_tap_loader(load, axis, tap, not needs_guards, 1)
        reduce_axes = self.accumulator.reduce_axes
        return te.compute(shape, lambda *indices: reduce_axes(load(indices).astype(dtype), taps), f"sums{axes[0]}")

    def _define_result(self, expression: Expression, load_reduced: Loader) -> te.Tensor:
        # Windows at the borders differ in size. Each axis has only a few distinct sizes.
        variants, counts, divisors = [], [], []
        for dim in self.op.dimensions:
            sizes = np.stack([dim.count_elements(), dim.count_elements(self.op.counts_padding)], 1)
            distinct, variant = np.unique(sizes, axis=0, return_inverse=True)
            variants.append(expression.add_table(variant.ravel(), "int32") if len(distinct) > 1 else lambda index: 0)
            counts.append(distinct[:, 0])
            divisors.append(distinct[:, 1])
        is_filled = functools.reduce(np.multiply.outer, counts) > 0
        factors = self.accumulator.compute_factors(functools.reduce(np.multiply.outer, divisors) * is_filled, self.area)
        table = expression.add_table(factors, factors.dtype.name)

        def compute_element(*indices: tirx.Expr) -> tirx.Expr:
            factor = table(*(variant(index) for variant, index in zip(variants, indices[1:], strict=False)))
            value = self.accumulator.finish_reduction(load_reduced(indices), factor, self.area)
            if self.op.reduce_op is not ReduceOp.MAXIMUM or is_filled.all():
                return value
            zero = tirx.const(encode_constant(0, self.op.result).item(), value.ty.dtype)
            return tirx.Select(factor > 0, value, zero)

        return te.compute(self.shape, compute_element, "result")
