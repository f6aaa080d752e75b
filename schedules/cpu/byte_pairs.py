"""The sum, difference or product of two 8-bit quantized tensors, with the scales folded into constants."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from tvm import tirx

from tvmnn.codegen.cpu.arithmetic import CpuArithmetic
from tvmnn.codegen.cpu.intrinsics import Intrinsics, call_method
from tvmnn.compute.quantization import to_float32
from tvmnn.ir.ops.map_reduce import Accuracy
from tvmnn.ir.scalar_expr import Op, ScalarExpr
from tvmnn.schedules.cpu.arithmetic import CPU
from tvmnn.schedules.cpu.fixed_point import encode_q31, narrow_with_offset, scale_to_int16

BYTES = ("int8", "uint8")
#: An unsaturated result above this many LSBs leaves too few fractional bits.
_MAX_MAGNITUDE = 2048
#: Ties round as the instructions do here, so scales with many ties, such as powers of two, use the general path.
_MAX_TIE_FRACTION = 0.002


@dataclass(frozen=True)
class _Term:
    slot: int
    minimum: int
    offset: int
    scale: float

    @classmethod
    def from_expr(cls, expr: ScalarExpr) -> "_Term | None":
        if expr.op is not Op.DEQUANTIZE:
            return None
        stored, scale, offset = expr.arguments
        if stored.op is not Op.OPERAND or stored.dtype not in BYTES:
            return None
        minimum = np.iinfo(stored.dtype).min
        return cls(int(stored.literal_value), minimum, int(offset.literal_value), scale.literal_value)

    @property
    def centered_values(self) -> np.ndarray:
        """All 256 quantized values, minus the zero point."""
        return np.arange(256) + self.minimum - self.offset


@dataclass(frozen=True)
class BytePair:
    """In LSBs, the result is the sum of `terms` weighted by `factors`, or their product times a single factor."""

    terms: tuple[_Term, _Term]
    factors: tuple[float, ...]
    dtype: str
    offset: int
    bounds: tuple[int, int]

    @classmethod
    def from_expr(cls, expr: ScalarExpr) -> "BytePair | None":
        if expr.op not in (Op.QUANTIZE, Op.QUANTIZE_TO_EVEN) or expr.dtype not in BYTES:
            return None
        value, scale, offset = expr.arguments
        value, *limits = value.arguments if value.op is Op.CLAMP else [value]
        if value.op not in (Op.ADD, Op.SUBTRACT, Op.MULTIPLY):
            return None
        first, second = map(_Term.from_expr, value.arguments)
        if not first or not second:
            return None
        if value.op is Op.MULTIPLY:
            factors: tuple[float, ...] = (first.scale * second.scale / scale.literal_value,)
            scaled = np.multiply.outer(first.centered_values, second.centered_values) * factors[0]
        else:
            sign = 1 if value.op is Op.ADD else -1
            factors = (first.scale / scale.literal_value, second.scale / scale.literal_value * sign)
            scaled = np.add.outer(first.centered_values * factors[0], second.centered_values * factors[1])
        bounds = np.array([limit.literal_value for limit in limits] or [-np.inf, np.inf]) / scale.literal_value
        if np.abs(scaled).max() > _MAX_MAGNITUDE:
            return None
        if (np.abs(scaled.clip(*bounds) % 1 - 0.5) < 1e-4).mean() > _MAX_TIE_FRACTION:
            return None
        info = np.iinfo(expr.dtype)
        low, high = np.clip(np.rint(bounds) + offset.literal_value, info.min, info.max).astype(int).tolist()
        return cls((first, second), factors, expr.dtype, int(offset.literal_value), (low, high))

    def emit_expr(self, operands: Sequence[tirx.Expr], intrinsics: Intrinsics) -> tirx.Expr:
        values = [operands[term.slot] for term in self.terms]
        if intrinsics.has_fixed_point:
            stored = narrow_with_offset(self._emit_fixed_point(values), self.offset, self.dtype, may_overflow=False)
        else:
            stored = CPU.round_to_storage(self._emit_floating_point(values), 0, self.dtype, None, to_even=True)
        return clamp_integer(stored, *self.bounds)

    def _emit_fixed_point(self, values: Sequence[tirx.Expr]) -> tirx.Expr:
        first, second = (
            (value.astype("int16") - tirx.const(term.offset, "int16")).astype("int32")
            for value, term in zip(values, self.terms, strict=True)
        )
        if len(self.factors) == 1:
            return scale_to_int16(first * second, tirx.const(int(encode_q31(self.factors[0]))), may_overflow=False)
        bits = min(int(np.log2(32767 / max(map(abs, self.factors)))), 16)
        result = first * round(self.factors[0] * 2**bits) + second * round(self.factors[1] * 2**bits)
        # Opaque to TVM's simplifier, which would reassociate the constants.
        return ((call_method(Intrinsics.make_opaque, "int32", result) + (1 << bits - 1)) >> bits).astype("int16")

    def _emit_floating_point(self, values: Sequence[tirx.Expr]) -> tirx.Expr:
        def multiply_add(value: tirx.Expr, factor: tirx.Expr, result: tirx.Expr) -> tirx.Expr:
            return call_method(Intrinsics.multiply_add, "float32", value.astype("float32"), factor, result)

        first, second = (term.offset for term in self.terms)
        if len(self.factors) == 1:
            gate = multiply_add(values[1], to_float32(self.factors[0]), to_float32(-second * self.factors[0]))
            result = multiply_add(values[0].astype("int32") - first, gate, to_float32(self.offset))
        else:
            result = to_float32(self.offset - first * self.factors[0] - second * self.factors[1])
            for value, factor in zip(values, self.factors, strict=True):
                result = multiply_add(value, to_float32(factor), result)
        return result


def clamp_integer(value: tirx.Expr, low: int, high: int) -> tirx.Expr:
    dtype = str(value.ty.dtype)
    value = tirx.max(value, tirx.const(low, dtype)) if low > np.iinfo(dtype).min else value
    return tirx.min(value, tirx.const(high, dtype)) if high < np.iinfo(dtype).max else value


class VectorArithmetic(CpuArithmetic):
    """Emits an expression that matches `BytePair` in its shorter form."""

    def __init__(self, intrinsics: Intrinsics, accuracy: Accuracy = Accuracy.STRICT) -> None:
        super().__init__(accuracy)
        self.intrinsics = intrinsics

    def evaluate_expr(self, expr: ScalarExpr, operands: Sequence[tirx.Expr]) -> tirx.Expr:
        pair = BytePair.from_expr(expr)
        return pair.emit_expr(operands, self.intrinsics) if pair else super().evaluate_expr(expr, operands)
