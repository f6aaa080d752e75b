"""Scalar expressions in terms of a CPU's vector instructions, for scheduled and for eager kernels."""

from collections.abc import Sequence

import numpy as np
from tvm import ir, tirx

from tvmnn.codegen.cpu.intrinsics import LIBRARY_FUNCTIONS, Intrinsics, call_method
from tvmnn.compute import vector_math
from tvmnn.compute.quantization import to_float32
from tvmnn.compute.scalar_expr import Arithmetic
from tvmnn.compute.vector_math import approximations
from tvmnn.ir.ops.map_reduce import Accuracy
from tvmnn.ir.scalar_expr import ExprNode, Op, ScalarExpr

_CALLS = {Op.SIN: tirx.sin, Op.COS: tirx.cos, Op.TAN: tirx.tan, Op.POWER: tirx.pow, Op.TRUNCATED_MOD: tirx.Mod}


def emit_maximum(best: tirx.Expr, candidate: tirx.Expr) -> tirx.Expr:
    return call_method(Intrinsics.max_float, best.ty.dtype, best, candidate)


def emit_clamp(value: tirx.Expr, low: float, high: float) -> tirx.Expr:
    dtype = str(value.ty.dtype)
    for bound, method in ((low, Intrinsics.clamp_min), (high, Intrinsics.clamp_max)):
        if abs(bound) <= float(np.finfo(dtype).max):
            value = call_method(method, dtype, value, tirx.const(float(np.dtype(dtype).type(bound)), dtype))
    return value


class CpuArithmetic(Arithmetic):
    def select_accuracy(self, op: Op) -> Accuracy:
        """Only layers have a sigmoid and an error function."""
        return Accuracy.RELAXED if op in (Op.SIGMOID, Op.ERF) else self.accuracy

    def clamp_value(self, value: tirx.Expr, low: float, high: float) -> tirx.Expr:
        is_native = value.ty.dtype in ("float32", "float16")
        return emit_clamp(value, low, high) if is_native else super().clamp_value(value, low, high)

    def divide_by_scale(self, value: tirx.Expr, scale: float) -> tirx.Expr:
        return value * to_float32(1 / scale)

    def clamp_scaled(self, scaled: tirx.Expr, low: float, high: float) -> tirx.Expr:
        return emit_clamp(emit_maximum(to_float32(low), scaled) if np.isfinite(low) else scaled, -np.inf, high)

    def round_with_offset(self, scaled: tirx.Expr, offset: int, to_even: bool) -> tirx.Expr:
        return call_method(Intrinsics.round_even if to_even else Intrinsics.round_away, "int32", scaled) + offset

    def narrow_integer(self, value: tirx.Expr, dtype: str) -> tirx.Expr:
        return call_method(Intrinsics.narrow_saturating, dtype, value)


class FastPathArithmetic(CpuArithmetic):
    """Calls the C library only for arguments outside a polynomial's range, such as huge angles."""

    def bind_let(self, value: tirx.Expr) -> tirx.Expr:
        """TVM treats a signed int variable as an index and inlines it, so the value is bound as unsigned."""
        dtype = str(value.ty.dtype)
        if dtype not in ("int32", "int64") or isinstance(value, tirx.Var | tirx.IntImm | ir.TensorLoad):
            return super().bind_let(value)
        unsigned = tirx.Cast(f"u{dtype}", call_method(Intrinsics.make_opaque, dtype, value))
        return call_method(Intrinsics.make_opaque, dtype, tirx.Cast(dtype, super().bind_let(unsigned)))

    def emit_node(self, node: ExprNode, arguments: Sequence[tirx.Expr]) -> tirx.Expr:
        if node.op is Op.SELECT:
            return call_method(Intrinsics.select_lanes, node.dtype, *arguments)
        if not (exprs := vector_math.get_fast_path(node.op, node.dtype, len(arguments))):
            return super().emit_node(node, arguments)
        arguments = list(map(self.bind_let, arguments))
        if (node.op, node.dtype, self.accuracy) == (Op.SIN, "float32", Accuracy.RELAXED):
            x = ScalarExpr.operand(0, "float32")
            value = self.evaluate_expr(approximations.compute_fast_sin(x), arguments)
            needs_library = self.evaluate_expr((abs(x) >= approximations.MAX_FAST_ANGLE).cast("int32"), arguments)
        else:
            is_in_range, value = (self.evaluate_expr(expr, arguments) for expr in exprs)
            needs_library = 1 - is_in_range.astype("int32")
        function_index = tirx.const(LIBRARY_FUNCTIONS.index(_CALLS[node.op]))
        return call_method(Intrinsics.call_fallback, node.dtype, function_index, needs_library, value, *arguments)
