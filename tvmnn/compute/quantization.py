"""Conversions between stored values and real numbers, with Arm NN's arithmetic."""

import numpy as np
from tvm import tirx

from tvmnn.tensors import TensorInfo


def to_float32(value: float) -> tirx.Expr:
    return tirx.const(float(np.float32(value)), "float32")


def get_storage_range(dtype: str) -> tuple[int, int]:
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


def get_requantization_scale(source: TensorInfo, result: TensorInfo) -> float:
    return float(np.float32(source.scale)) / float(np.float32(result.scale))


class Quantizer:
    """Conversions between quantized values and float32. A back end overrides the instructions that they use."""

    def dequantize(self, value: tirx.Expr, scale: float, offset: int) -> tirx.Expr:
        return self.subtract_zero_point(value, offset) * to_float32(scale)

    def quantize(self, value: tirx.Expr, scale: float, offset: int, dtype: str, to_even: bool = False) -> tirx.Expr:
        """Saturates. Ties round away from zero, unless `to_even`, which also divides exactly, as ONNX requires."""
        scaled = value / to_float32(scale) if to_even else self.divide_by_scale(value, scale)
        return self.round_to_storage(scaled, offset, dtype, get_storage_range(dtype), to_even)

    def round_to_storage(
        self, scaled: tirx.Expr, offset: int, dtype: str, bounds: tuple[float, float] | None, to_even: bool = False
    ) -> tirx.Expr:
        """Quantizes a float32 in LSBs of the result. `bounds` is None if `narrow_integer` needs no clamp."""
        if bounds:
            scaled = self.clamp_scaled(scaled, bounds[0] - offset, bounds[1] - offset)
        return self.narrow_integer(self.round_with_offset(scaled, offset, to_even), dtype)

    def load_scaled(self, stored: tirx.Expr, info: TensorInfo) -> tirx.Expr:
        """A stored value as a float32, in LSBs from the zero point if `info` is quantized."""
        return self.subtract_zero_point(stored, info.offset) if info.is_quantized() else stored.astype("float32")

    def store_scaled(self, scaled: tirx.Expr, info: TensorInfo, needs_clamp: bool) -> tirx.Expr:
        """The inverse of `load_scaled`."""
        dtype = info.data_type.storage
        if not info.is_quantized():
            return scaled.astype(dtype)
        return self.round_to_storage(scaled, info.offset, dtype, get_storage_range(dtype) if needs_clamp else None)

    # The instructions.

    def bind_let(self, value: tirx.Expr) -> tirx.Expr:
        return value

    def subtract_zero_point(self, value: tirx.Expr, offset: int) -> tirx.Expr:
        return (value.astype("int32") - offset).astype("float32")

    def divide_by_scale(self, value: tirx.Expr, scale: float) -> tirx.Expr:
        return value / to_float32(scale)

    def clamp_scaled(self, scaled: tirx.Expr, low: float, high: float) -> tirx.Expr:
        """NaN becomes `low`."""
        return tirx.min(tirx.max(scaled, to_float32(low)), to_float32(high))

    def round_with_offset(self, scaled: tirx.Expr, offset: int, to_even: bool) -> tirx.Expr:
        """An int32 whose narrowed value is the rounded `scaled` plus `offset`."""
        if to_even:
            return tirx.nearbyint(scaled).astype("int32") + offset
        # Adding exactly 0.5 would round the largest float below 0.5 up to 1.
        scaled, half = self.bind_let(scaled), to_float32(float(np.nextafter(np.float32(0.5), np.float32(0))))
        return (scaled + tirx.Select(scaled < to_float32(0), -half, half)).astype("int32") + offset

    def narrow_integer(self, value: tirx.Expr, dtype: str) -> tirx.Expr:
        return value.astype(dtype)


def decode_stored(stored: tirx.Expr, info: TensorInfo) -> tirx.Expr:
    """The float32 that a stored value represents."""
    return Quantizer().dequantize(stored, info.scale, info.offset) if info.is_quantized() else stored.astype("float32")


def encode_stored(value: tirx.Expr, info: TensorInfo) -> tirx.Expr:
    """The stored value nearest to a float32."""
    dtype = info.data_type.storage
    return Quantizer().quantize(value, info.scale, info.offset, dtype) if info.is_quantized() else value.astype(dtype)


def encode_constant(value: float, info: TensorInfo) -> np.ndarray:
    """`encode_stored` for a compile-time constant."""
    if not info.is_quantized():
        return np.array(value).astype(info.dtype)
    limits, lsbs = np.iinfo(info.dtype), float(np.float32(value) / np.float32(info.scale))
    return np.array(np.clip(np.trunc(lsbs + np.copysign(0.5, lsbs)) + info.offset, limits.min, limits.max), info.dtype)


class Requantizer:
    """Converts stored values from `source` to `result`. If their encodings are equal, it copies the bits."""

    def __init__(self, source: TensorInfo, result: TensorInfo) -> None:
        self.source, self.result = source, result
        self.is_bit_copy = source.is_type_space_match(result)
        self.dtype = f"uint{8 * source.dtype.itemsize}" if self.is_bit_copy else source.data_type.storage

    def requantize_value(self, stored: tirx.Expr) -> tirx.Expr:
        return stored if self.is_bit_copy else encode_stored(decode_stored(stored, self.source), self.result)

    def make_constant(self, value: float) -> tirx.Expr:
        """A real number as it is stored in the result."""
        dtype = self.dtype if self.is_bit_copy else self.result.data_type.storage
        return tirx.const(encode_constant(value, self.result).view(dtype).item(), dtype)
