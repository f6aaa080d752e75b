"""The definition of `RoiAlign`. LLVM vectorizes the loops over the channels."""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator

from tvm import tirx

from tvmnn.compute.base import Expression, express_primitive
from tvmnn.compute.loops import Array, LoopBuilder
from tvmnn.ir.ops.roi_align import RoiAlign
from tvmnn.ir.scalar_expr import get_storage_dtype

#: The index of a pixel along one axis, and its weight.
Tap = tuple[tirx.Expr, tirx.Expr]


class _BinAxis:
    """The samples of one bin along one axis of `size` pixels."""

    def __init__(self, builder: LoopBuilder, size: int, grid_size: int, start: tirx.Expr, extent: tirx.Expr) -> None:
        self.builder, self.size, self.dtype = builder, size, str(start.ty.dtype)
        self.zero, self.one = tirx.const(0, self.dtype), tirx.const(1, self.dtype)
        self.start, extent = builder.bind_value(start), builder.bind_value(extent)
        grid = tirx.const(grid_size, self.dtype) if grid_size else tirx.ceil(extent)
        self.grid_size = builder.bind_value(tirx.Select(grid > 0, grid, self.zero))
        self.step = builder.bind_value(extent / tirx.max(self.grid_size, self.one))
        self.first, self.count = self.zero, grid_size
        if not grid_size:
            # Samples are over half a pixel apart, so those of a huge bin that touch the image are few and consecutive.
            skipped = builder.bind_value(tirx.floor((-self.one - self.start) / self.step) - self.one)
            self.first = builder.bind_value(tirx.Select(skipped > 0, skipped, self.zero))
            remaining = builder.bind_value(tirx.min(self.grid_size - self.first, 2 * size + 8))
            self.count = builder.bind_value(tirx.Select(remaining > 0, remaining, self.zero).astype("int32"))

    @contextlib.contextmanager
    def iterate_samples(self) -> Iterator[tuple[tirx.Expr, list[Tap]]]:
        """Yields whether the sample is in range, and its two taps."""
        bind_value, last = self.builder.bind_value, self.size - 1
        with self.builder.emit_loop(self.count) as sample:
            coordinate = bind_value(self.start + (self.first + sample.astype(self.dtype) + 0.5) * self.step)
            clamped = bind_value(tirx.min(tirx.Select(coordinate > 0, coordinate, self.zero), last))
            low = bind_value(tirx.min(clamped.astype("int32"), last))
            fraction = bind_value(clamped - low.astype(self.dtype))
            taps = [(low, self.one - fraction), (tirx.min(low + 1, last), fraction)]
            yield tirx.all(coordinate >= -1, coordinate <= self.size), taps


@express_primitive.register
def express_roi_align(op: RoiAlign) -> Expression:
    builder, dtype, (batch_size, height, width, depth) = LoopBuilder(), get_storage_dtype(op.source), op.source.shape
    (region_count, row_count, column_count, _), zero = op.result.shape, tirx.const(0, dtype)
    combine = tirx.max if op.is_maximum else tirx.Add

    def emit_bin(images: Array, image: tirx.Expr, rows: _BinAxis, columns: _BinAxis, accumulators: Array) -> None:
        inside_count, sample_count = builder.create_variable(zero), rows.grid_size * columns.grid_size
        with builder.emit_loop(depth) as channel:
            accumulators[channel] = tirx.const(-math.inf, dtype) if op.is_maximum else zero
        with (
            rows.iterate_samples() as (is_row_inside, row_taps),
            columns.iterate_samples() as (is_column_inside, column_taps),
            builder.emit_if(tirx.all(is_row_inside, is_column_inside)),
        ):
            inside_count.value += 1
            taps = [
                (builder.bind_value(((image * height + y) * width + x) * depth), builder.bind_value(a * b))
                for (y, a), (x, b) in itertools.product(row_taps, column_taps)
            ]
            with builder.emit_loop(depth) as channel:
                terms = (images[offset + channel] * weight for offset, weight in taps)
                accumulators[channel] = combine(accumulators[channel], functools.reduce(combine, terms))
        divisor = builder.bind_value(tirx.max(sample_count, 1))
        floor = builder.bind_value(tirx.Select(inside_count.value < divisor, zero, tirx.const(-math.inf, dtype)))
        with builder.emit_loop(depth) as channel:
            value = accumulators[channel]
            accumulators[channel] = tirx.max(value, floor) if op.is_maximum else value / divisor

    def emit_body(images: Array, regions: Array, image_indices: Array, result: Array) -> None:
        accumulators = builder.allocate_array(depth, dtype)
        with (
            builder.emit_loop(region_count) as region,
            builder.emit_loop(row_count) as row,
            builder.emit_loop(column_count) as column,
        ):
            axes = []
            for slot, size, bin_index, bin_count in ((1, height, row, row_count), (0, width, column, column_count)):
                extent = regions[4 * region + slot + 2] / bin_count
                start = regions[4 * region + slot] + bin_index.astype(dtype) * extent
                axes.append(_BinAxis(builder, size, op.grid_size, start, extent))
            image = builder.bind_value(tirx.max(tirx.min(image_indices[region], batch_size - 1), 0))
            emit_bin(images, image, axes[0], axes[1], accumulators)
            with builder.emit_loop(depth) as channel:
                result[((region * row_count + row) * column_count + column) * depth + channel] = accumulators[channel]

    return builder.define_result(op, emit_body)
