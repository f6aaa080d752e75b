"""Operations expanded into simpler ones, with no branches or library calls, so that they vectorize.

With `Accuracy.STRICT` the functions are within 4 ulp in float32 and in float64, and have C's special cases.
"""

import functools
import operator
from collections.abc import Callable

from tvmnn.compute.vector_math import approximations, exponential, float16, floats, integers, trigonometric
from tvmnn.ir.ops.map_reduce import Accuracy
from tvmnn.ir.scalar_expr import Op, ScalarExpr

_FLOAT: dict[Op, Callable[..., ScalarExpr]] = {
    Op.EXP: exponential.exp,
    Op.EXPM1: exponential.expm1,
    Op.LOG: exponential.log,
    Op.LOG1P: exponential.log1p,
    Op.LOG2: exponential.log2,
    Op.LOG10: exponential.log10,
    Op.LOG_ADD_EXP: exponential.log_add_exp,
    Op.SINH: exponential.sinh,
    Op.COSH: exponential.cosh,
    Op.TANH: exponential.tanh,
    Op.ASINH: exponential.asinh,
    Op.ACOSH: exponential.acosh,
    Op.ATANH: exponential.atanh,
    Op.ERF: exponential.erf,
    Op.SIGMOID: lambda x: 1 / (exponential.exp(-x) + 1),
    Op.ASIN: trigonometric.asin,
    Op.ACOS: trigonometric.acos,
    Op.ATAN: trigonometric.atan,
    Op.ATAN2: trigonometric.atan2,
    Op.HYPOT: trigonometric.hypot,
    Op.IS_NAN: floats.is_nan,
    Op.SIGN_BIT: lambda x: floats.to_bits(x) < 0,
    Op.COPY_SIGN: floats.copy_sign,
    Op.NEXT_AFTER: floats.next_after,
    Op.NEGATE: lambda x: x * -1,
    Op.MINIMUM: lambda a, b: b.is_nan().select(b, (b < a).select(b, a)),
    Op.MAXIMUM: lambda a, b: b.is_nan().select(b, (b > a).select(b, a)),
    Op.DIVIDE: lambda a, b: a.apply_op(Op.UNCHECKED_DIVIDE, b),
    Op.FLOOR_DIVIDE: lambda a, b: (a / b).apply_op(Op.FLOOR),
    Op.FLOOR_MOD: lambda a, b: a - a.apply_op(Op.FLOOR_DIVIDE, b) * b,
}
_RELAXED_FLOAT32: dict[Op, Callable[..., ScalarExpr]] = {
    **_FLOAT,
    Op.EXP: functools.partial(exponential.exp, accuracy=Accuracy.RELAXED),
    Op.SIGMOID: approximations.sigmoid,
    Op.TANH: approximations.tanh,
    Op.ERF: approximations.erf,
}
_FLOAT16: dict[Op, Callable[..., ScalarExpr]] = {
    Op.SIGMOID: float16.sigmoid,
    Op.TANH: float16.tanh,
    Op.ERF: float16.erf,
}
_INTEGER: dict[Op, Callable[..., ScalarExpr]] = {
    Op.NEGATE: lambda x: 0 - x,
    Op.ABS: lambda x: x if x.dtype.startswith("uint") else (x < 0).select(-x, x),
    Op.DIVIDE: integers.truncate_divide,
    Op.FLOOR_DIVIDE: integers.floor_divide,
    Op.FLOOR_MOD: lambda a, b: b.equals(0).select(0, a - integers.floor_divide(a, b) * b),
    Op.POWER: integers.compute_power,
}
_SAME_OPERAND: dict[Op, Callable[[ScalarExpr], ScalarExpr]] = {
    Op.SUBTRACT: lambda x: x + -x,
    Op.EQUAL: lambda x: ~x.is_nan(),
    Op.LESS_EQUAL: lambda x: ~x.is_nan(),
}
_FAST_PATHS: dict[Op, Callable[..., tuple[ScalarExpr, ScalarExpr]]] = {
    Op.SIN: trigonometric.compute_fast_sin,
    Op.COS: trigonometric.compute_fast_cos,
    Op.TAN: trigonometric.compute_fast_tan,
    Op.POWER: exponential.compute_fast_pow,
    Op.TRUNCATED_MOD: floats.compute_fast_fmod,
}


def _make_operands(dtype: str, count: int) -> list[ScalarExpr]:
    return [ScalarExpr.operand(index, dtype) for index in range(count)]


@functools.cache
def get_definition(op: Op, dtype: str, count: int, accuracy: Accuracy) -> ScalarExpr | None:
    """The expression of `op` on `count` operands of type `dtype`, or None if TIR has the operation."""
    is_relaxed = accuracy is Accuracy.RELAXED and dtype == "float32"
    build_expr = (_RELAXED_FLOAT32 if is_relaxed else _FLOAT if "float" in dtype else _INTEGER).get(op)
    build_expr = _FLOAT16.get(op, build_expr) if dtype == "float16" else build_expr
    return build_expr(*_make_operands(dtype, count)) if build_expr else None


def get_same_operand_expr(op: Op, dtype: str) -> ScalarExpr | None:
    """The expression of `op` on two identical operands, where TVM's simplifier mishandles NaN or 0."""
    if "float" not in dtype:
        return operator.xor(*_make_operands(dtype, 1) * 2) if op is Op.SUBTRACT else None
    return _SAME_OPERAND[op](*_make_operands(dtype, 1)) if op in _SAME_OPERAND else None


@functools.cache
def get_fast_path(op: Op, dtype: str, count: int) -> tuple[ScalarExpr, ScalarExpr] | None:
    """For a library function: a condition on the arguments, and an inline expression that is valid under it."""
    return _FAST_PATHS[op](*_make_operands(dtype, count)) if op in _FAST_PATHS and "float" in dtype else None
