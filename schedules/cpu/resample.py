"""Resampling, one axis after the other where that saves work."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from tvm import te, tirx

from tvmnn.codegen.cpu.intrinsics import Intrinsics, call_method
from tvmnn.codegen.vectors import get_item_size
from tvmnn.compute.base import Expression
from tvmnn.compute.quantization import get_requantization_scale
from tvmnn.hardware.target import CpuTarget
from tvmnn.ir.ops.resize import Resize, Taps
from tvmnn.schedules.base import KnobSpecs, Scheduled
from tvmnn.schedules.cpu.arithmetic import CPU, FastRequantizer, store_integer, store_scaled
from tvmnn.schedules.cpu.base import CpuSchedule
from tvmnn.schedules.cpu.schedule_builder import ScheduleBuilder, fit_tile

Line = Callable[[tirx.Expr], tirx.Expr]
Sampler = Callable[[Line, tirx.Expr], tirx.Expr]


class _Nearest:
    """Loads, interpolates and stores values. This base class samples the nearest neighbor."""

    #: The type that is interpolated, unless it is the storage type.
    interpolation_dtype = ""

    def __init__(self, op: Resize) -> None:
        self.source, self.result = op.source, op.result
        self.requantizer = FastRequantizer(op.source, op.result)
        self.storage_dtype = op.source.data_type.storage if self.interpolation_dtype else self.requantizer.dtype
        self.item_bytes = get_item_size(self.interpolation_dtype or self.storage_dtype)

    def load_value(self, stored: tirx.Expr) -> tirx.Expr:
        return self.requantizer.requantize_value(stored)

    def make_sampler(self, expression: Expression, taps: Taps, is_first: bool) -> Sampler:
        low = expression.add_table(taps.low, "int32")
        return lambda line, index: line(low(index))

    def store_value(self, value: tirx.Expr) -> tirx.Expr:
        return value


class _Float(_Nearest):
    interpolation_dtype = "float32"

    def load_value(self, stored: tirx.Expr) -> tirx.Expr:
        return CPU.load_scaled(stored, self.source)

    def make_sampler(self, expression: Expression, taps: Taps, is_first: bool) -> Sampler:
        assert taps.weight is not None
        dtype = self.interpolation_dtype
        scale = min(get_requantization_scale(self.source, self.result), 2**20) if is_first else 1
        low, high = expression.add_table(taps.low, "int32"), expression.add_table(taps.high, "int32")
        high_weight = expression.add_table(taps.weight * scale, dtype)
        low_weight = expression.add_table((1 - taps.weight) * scale, dtype)

        def sample_line(line: Line, index: tirx.Expr) -> tirx.Expr:
            low_term = line(low(index)) * low_weight(index)
            return call_method(Intrinsics.multiply_add, dtype, line(high(index)), high_weight(index), low_term)

        return sample_line

    def store_value(self, value: tirx.Expr) -> tirx.Expr:
        return store_scaled(value, self.source, self.result)


class _Float16(_Float):
    interpolation_dtype = "float16"

    def load_value(self, stored: tirx.Expr) -> tirx.Expr:
        return stored

    def store_value(self, value: tirx.Expr) -> tirx.Expr:
        return value


class _Fixed(_Nearest):
    """For bytes that keep their scale: int16 with 7 fractional bits, so twice the lanes of float32."""

    FRACTION_BITS = 7
    interpolation_dtype = "int16"

    def load_value(self, stored: tirx.Expr) -> tirx.Expr:
        return stored.astype("int16")

    def make_sampler(self, expression: Expression, taps: Taps, is_first: bool) -> Sampler:
        assert taps.weight is not None
        low, high = expression.add_table(taps.low, "int32"), expression.add_table(taps.high, "int32")
        weight = expression.add_table(np.minimum(np.rint(taps.weight * 2**15), 2**15 - 1), "int16")
        unit = tirx.const(1 << self.FRACTION_BITS * is_first, "int16")

        def sample_line(line: Line, index: tirx.Expr) -> tirx.Expr:
            delta = (line(high(index)) - line(low(index))) * unit
            return line(low(index)) * unit + call_method(Intrinsics.multiply_high, "int16", delta, weight(index))

        return sample_line

    def store_value(self, value: tirx.Expr) -> tirx.Expr:
        zero = tirx.const(self.source.offset << self.FRACTION_BITS, "int16")
        scaled = call_method(Intrinsics.shift_away, "int16", value - zero, tirx.const(self.FRACTION_BITS, "int16"))
        return store_integer(scaled, self.result)


class ResampleSchedule(CpuSchedule[Resize]):
    """The knob `first` is the axis that is first resampled into a buffer, if any."""

    def __init__(self, op: Resize, target: CpuTarget, threads: int) -> None:
        super().__init__(op, target, threads)
        self.shape = (op.outer, op.rows.output_size, op.columns.output_size, op.inner)
        self.lanes = target.vector_bytes // op.source.dtype.itemsize
        is_bytes = op.source.dtype.itemsize == 1 and get_requantization_scale(op.source, op.result) == 1
        is_float16 = op.allows_float16 and op.source.dtype == np.float16 and target.computes_float16
        blending_type = _Fixed if is_bytes else _Float16 if is_float16 else _Float
        self.interpolator = (blending_type if op.blends else _Nearest)(op)

    def estimate_work(self) -> float:
        steps = 2 + 4 * self.op.blends + 4 * (self.op.inner < self.lanes)
        return math.prod(self.shape) * steps * self.interpolator.item_bytes / self.target.vector_bytes

    def define_knobs(self) -> KnobSpecs:
        rows, columns = self.op.rows, self.op.columns
        needs_gathers, item_bytes = self.op.inner < self.lanes, self.interpolator.item_bytes
        is_widened = item_bytes > self.op.source.dtype.itemsize
        fits = columns.size * self.op.inner * item_bytes <= self.target.l1_cache
        # Resampled rows are reused when upsampling, but a block of them exceeds the L1 cache.
        is_slow_gather = is_widened or self.target.vector_bytes < 64
        if not self.op.blends:
            first = "neither"
        elif needs_gathers and rows.output_size > (1.5 if is_slow_gather else 4) * rows.size:
            first = "columns"
        elif fits and columns.size < (3 if needs_gathers or is_widened else 1) * columns.output_size:
            first = "rows"
        else:
            first = "neither"
        return {
            "first": (first, ["neither", "columns", *["rows"] * self.op.blends]),
            "vectors": (1 if needs_gathers else 2, [1, 2, 4]),
            "strip": (32, [8, 16, 32, 64]),
        }

    def apply_knobs(self, knobs: dict[str, Any]) -> Scheduled:
        op, interpolator, expression = self.op, self.interpolator, Expression()
        source_shape = (op.outer, op.rows.size, op.columns.size, op.inner)
        source = expression.add_input(source_shape, interpolator.storage_dtype)
        sample_x = interpolator.make_sampler(expression, op.columns, knobs["first"] != "rows")
        block_rows, rows = min(knobs["strip"], self.shape[1]), op.rows

        def load_pixel(*indices: tirx.Expr) -> tirx.Expr:
            return interpolator.load_value(source(*indices))

        if knobs["first"] == "columns":
            needed, rows = _gather_block_rows(rows, block_rows)
            source_rows = expression.add_table(needed, "int32")
            sample_y = interpolator.make_sampler(expression, rows, False)
            buffer = te.compute(
                (op.outer, *needed.shape, *self.shape[2:]),
                lambda n, s, row, x, c: sample_x(lambda column: load_pixel(n, source_rows(s, row), column, c), x),
                "buffer",
            )

            def compute_element(n: tirx.Expr, y: tirx.Expr, x: tirx.Expr, c: tirx.Expr) -> tirx.Expr:
                return sample_y(lambda row: buffer(n, y // block_rows, _clamp_index(row, needed.shape[1]), x, c), y)

        elif knobs["first"] == "rows":
            sample_y = interpolator.make_sampler(expression, rows, True)
            shape = (*self.shape[:2], *source_shape[2:])
            buffer = te.compute(shape, lambda n, y, x, c: sample_y(lambda row: load_pixel(n, row, x, c), y), "buffer")

            def compute_element(n: tirx.Expr, y: tirx.Expr, x: tirx.Expr, c: tirx.Expr) -> tirx.Expr:
                return sample_x(lambda column: buffer(n, y, _clamp_index(column, source_shape[2]), c), x)

        else:
            sample_y, buffer = interpolator.make_sampler(expression, rows, False), None

            def compute_element(n: tirx.Expr, y: tirx.Expr, x: tirx.Expr, c: tirx.Expr) -> tirx.Expr:
                return sample_y(lambda row: sample_x(lambda column: load_pixel(n, row, column, c), x), y)

        result = te.compute(self.shape, lambda *indices: interpolator.store_value(compute_element(*indices)), "result")
        builder = ScheduleBuilder(expression.set_outputs(result))

        def tile_rows(stage: te.Tensor, vectors: int) -> list[Any]:
            row = [int(size) for size in stage.shape[-2:]]
            return builder.tile_stage(stage, [1] * (len(stage.shape) - 2) + fit_tile(row, self.lanes, vectors))

        planes, y_loop, *_ = tile_rows(result, 4 if knobs["first"] == "columns" else knobs["vectors"])
        if knobs["first"] == "columns":
            y_loop, _ = builder.split_loop(y_loop, block_rows)
        if buffer is not None:
            builder.compute_in_buffer(buffer, y_loop)
            tile_rows(buffer, 4 if knobs["first"] == "rows" else knobs["vectors"])
        return builder.build_schedule([planes, y_loop], self.get_threads(knobs))


def _gather_block_rows(rows: Taps, block_rows: int) -> tuple[np.ndarray, Taps]:
    """The source rows that each block of `block_rows` output rows reads, and the taps into those."""
    blocks = [slice(start, start + block_rows) for start in range(0, rows.output_size, block_rows)]
    needed = [np.union1d(rows.low[block], rows.high[block]) for block in blocks]
    low, high = (
        np.concatenate([ids.searchsorted(taps[block]) for block, ids in zip(blocks, needed, strict=True)])
        for taps in (rows.low, rows.high)
    )
    max_rows = max(map(len, needed))
    source_rows = np.stack([ids.take(np.arange(max_rows), mode="clip") for ids in needed])
    return source_rows, Taps(max_rows, low.astype(np.int32), high.astype(np.int32), rows.weight)


def _clamp_index(index: tirx.Expr, size: int) -> tirx.Expr:
    """TVM cannot infer the bounds of an index that is loaded from a table."""
    return tirx.min(tirx.max(index, 0), size - 1)
