"""Arithmetic on quantized values. Means and interpolation commute with dequantization, so it scales once, last."""

import functools
from dataclasses import dataclass

import numpy as np
from tvm import tirx

from tvmnn.codegen.cpu.arithmetic import CpuArithmetic, emit_maximum
from tvmnn.codegen.cpu.intrinsics import Intrinsics, call_method
from tvmnn.compute import reducers
from tvmnn.compute.quantization import Requantizer, get_requantization_scale, to_float32
from tvmnn.hardware.target import CpuTarget
from tvmnn.ir.ops.base import NanPolicy, ReduceOp
from tvmnn.ir.ops.map_reduce import MapReduce
from tvmnn.ir.ops.pool import Pool
from tvmnn.tensors import TensorInfo

CPU = CpuArithmetic()


def store_scaled(scaled: tirx.Expr, source: TensorInfo, result: TensorInfo) -> tirx.Expr:
    """Converts a float32 in LSBs of `result` to storage. Narrowing saturates, so only int32 overflow needs a clamp."""
    may_overflow = not source.is_quantized() or get_requantization_scale(source, result) > 2**14
    return CPU.store_scaled(scaled, result, may_overflow)


def store_integer(scaled: tirx.Expr, result: TensorInfo) -> tirx.Expr:
    return CPU.narrow_integer(scaled + tirx.const(result.offset, scaled.ty.dtype), result.data_type.storage)


def requantize_value(value: tirx.Expr, source: TensorInfo, result: TensorInfo) -> tirx.Expr:
    if source.is_type_space_match(result) or (source.data_type.is_float and result.data_type.is_float):
        return value.astype(result.data_type.storage)
    scale = to_float32(get_requantization_scale(source, result))
    return store_scaled(CPU.load_scaled(value, source) * scale, source, result)


class FastRequantizer(Requantizer):
    def requantize_value(self, value: tirx.Expr) -> tirx.Expr:
        return value if self.is_bit_copy else requantize_value(value, self.source, self.result)


@dataclass
class Reducer:
    """Combines terms of type `dtype`."""

    reduce_op: ReduceOp
    nan_policy: NanPolicy
    dtype: str

    def convert_term(self, value: tirx.Expr) -> tirx.Expr:
        return value

    def get_identity(self, dtype: str | None = None) -> tirx.Expr:
        return reducers.get_init(self.reduce_op, dtype or self.dtype, self.nan_policy)

    def combine_terms(self, partial: tirx.Expr, term: tirx.Expr) -> tirx.Expr:
        return reducers.combine_term(self.reduce_op, partial, term, self.nan_policy)

    def reduce_axes(self, term: tirx.Expr, axes: list[tirx.IterVar]) -> tirx.Expr:
        reducer = tirx.comm_reducer(lambda a, b: self.combine_terms(a, b), lambda dtype: self.get_identity(str(dtype)))
        return reducer(term, axes)


class Accumulator(Reducer):
    """Reduces stored values in the narrowest type that is exact for `count` of them."""

    #: A sequential float32 sum of more terms accumulates too much rounding error.
    MAX_FLOAT_TERMS = 2048

    def __init__(self, op: Pool | MapReduce, count: int, target: CpuTarget) -> None:
        super().__init__(op.reduce_op, op.nan_policy, "float32")
        self.source, self.result = op.source, op.result
        is_native = not self.source.data_type.is_float or (self.source.dtype == np.float16 and target.computes_float16)
        if op.reduce_op is ReduceOp.MAXIMUM and is_native:
            self.dtype = self.source.data_type.storage
        elif op.reduce_op is ReduceOp.MEAN and self.source.is_quantized():
            span = 1 << 8 * self.source.dtype.itemsize
            self.dtype = next(f"int{bits}" for bits in (16, 32, 64) if span * count <= 1 << bits - 1)

    def get_loop_dtype(self, term_count: int) -> str:
        """The accumulator type for a loop of `term_count` terms."""
        is_float_sum = self.dtype == "float32" and self.reduce_op is not ReduceOp.MAXIMUM
        return "float64" if is_float_sum and term_count > self.MAX_FLOAT_TERMS else self.dtype

    def convert_term(self, value: tirx.Expr) -> tirx.Expr:
        if self.reduce_op is not ReduceOp.ROOT_MEAN_SQUARE:
            return value.astype(self.dtype)
        return CPU.load_scaled(value, self.source) * CPU.load_scaled(value, self.source)

    def reduce_padding(self, count: int) -> tirx.Expr:
        """The reduction of `count` padding terms: zero points for a mean, and otherwise the identity."""
        is_mean = self.reduce_op is ReduceOp.MEAN
        return tirx.const(self.source.offset * count, self.dtype) if is_mean else self.get_identity()

    def combine_terms(self, partial: tirx.Expr, term: tirx.Expr) -> tirx.Expr:
        if self.reduce_op is not ReduceOp.MAXIMUM:
            return partial + term
        if "float" in self.dtype and self.nan_policy is NanPolicy.IGNORE_UNLESS_ALL:
            return call_method(Intrinsics.max_number, self.dtype, partial, term)
        return emit_maximum(partial, term) if "float" in self.dtype else tirx.max(partial, term)

    def reduce_terms(self, terms: list[tirx.Expr], may_be_nan: bool) -> tirx.Expr:
        is_float_max = self.reduce_op is ReduceOp.MAXIMUM and "float" in self.dtype
        if may_be_nan and is_float_max and self.nan_policy is NanPolicy.IGNORE:
            terms = [self.get_identity(), *terms]
        return functools.reduce(self.combine_terms, terms)

    def compute_factors(self, divisors: np.ndarray, count: int) -> np.ndarray:
        """The `factor` of `finish_reduction` for each divisor. A divisor of zero gives zero."""
        exponent = 2 if self.reduce_op is ReduceOp.ROOT_MEAN_SQUARE else 1
        scale = get_requantization_scale(self.source, self.result) ** exponent
        factors = np.where(divisors > 0, scale / np.maximum(divisors, 1), 0)
        # With 15 bits the error is at most count / 128 LSB, and the offset must not overflow.
        is_fixed_point = self.dtype == "int16" and not self.result.data_type.is_float
        if is_fixed_point and self.reduce_op is ReduceOp.MEAN and count <= 9 and factors.max() < 0.99:
            # Rounding the factor up makes ties round away from zero.
            return (np.floor(factors * 2**15) + (factors > 0)).astype(np.int16)
        return np.minimum(factors, np.finfo(np.float32).max).astype(np.float32)

    def finish_reduction(self, partial: tirx.Expr, factor: tirx.Expr, count: int) -> tirx.Expr:
        """The stored result of `count` terms, padding included."""
        if self.reduce_op is ReduceOp.MAXIMUM:
            return requantize_value(partial, self.source, self.result)
        if self.reduce_op is ReduceOp.ROOT_MEAN_SQUARE:
            return store_scaled(tirx.sqrt(partial.astype("float32") * factor), self.source, self.result)
        if self.source.is_quantized():
            partial = partial - tirx.const(count * self.source.offset, partial.ty.dtype)
        if factor.ty.dtype == "int16":
            return store_integer(call_method(Intrinsics.multiply_high, "int16", partial, factor), self.result)
        return store_scaled(partial.astype("float32") * factor, self.source, self.result)
