"""Decides which scalar expressions tolerate float16, and rewrites them for it."""

from collections.abc import Callable

import numpy as np

from tvmnn.ir.scalar_expr import ExprNode, Op, ScalarExpr

MAX_FLOAT16 = float(np.finfo(np.float16).max)
#: A larger constant could make an intermediate overflow, although the operands and the result are in range.
_MAX_MODERATE = 64
#: The exponential of a larger float32 is infinite.
_MAX_EXP_ARGUMENT = 88.72

_BOUNDED_OPS = frozenset([Op.CONSTANT, Op.SIGMOID, Op.TANH, Op.ERF, Op.LESS, Op.LESS_EQUAL])
#: Their result grows no faster than their largest argument.
_LINEAR_OPS = frozenset([Op.ADD, Op.SUBTRACT, Op.NEGATE, Op.ABS, Op.MINIMUM, Op.MAXIMUM, Op.SELECT, Op.CLAMP, Op.CAST])
#: They turn a relative error of their argument into a large or a discontinuous one.
_SENSITIVE_OPS = frozenset([Op.EXP, Op.EXPM1, Op.SIN, Op.COS, Op.TAN, Op.FLOOR, Op.CEIL, Op.ROUND, Op.TRUNCATE])
_SENSITIVE_OPS |= {Op.EQUAL, Op.REINTERPRET, Op.FLOOR_DIVIDE, Op.FLOOR_MOD, Op.TRUNCATED_MOD}
_EXPANDING_OPS = frozenset([Op.EXP, Op.EXPM1, Op.POWER, Op.SINH, Op.COSH, Op.TAN])


def exceeds_range(array: np.ndarray | None) -> bool:
    """Whether a finite value would overflow."""
    return array is not None and bool((np.isfinite(array) & (np.abs(array) > MAX_FLOAT16)).any())


def is_moderate(array: np.ndarray) -> bool:
    largest = np.abs(array).max(initial=0) if array.dtype in (np.float16, np.float32) else np.inf
    return bool(not largest or 1 / _MAX_MODERATE <= largest <= _MAX_MODERATE)


def _list_constants(expr: ScalarExpr) -> list[float]:
    """The float constants that can reach the result. Bounds of clamps and comparisons do not."""
    users = (node for node in expr.nodes if node.op not in (Op.CLAMP, Op.LESS, Op.LESS_EQUAL, Op.EQUAL))
    used = [expr.nodes[-1], *(expr.nodes[index] for node in users for index in node.arguments)]
    return [node.literal_value for node in used if node.op is Op.CONSTANT and "float" in node.dtype]


def has_large_constant(expr: ScalarExpr) -> bool:
    return exceeds_range(np.array(_list_constants(expr)))


def amplifies_rounding(expr: ScalarExpr) -> bool:
    """Whether its operands must keep float32's precision, as logits and coordinates must."""
    is_index = any(node.op is Op.CAST and "int" in node.dtype for node in expr.nodes)
    return is_index or any(node.op in _SENSITIVE_OPS for node in expr.nodes)


def expands_range(expr: ScalarExpr) -> bool:
    """Whether its result may be far larger or smaller than its operands, as a square or a reciprocal is."""

    def is_expanding(node: ExprNode) -> bool:
        if node.op is Op.DIVIDE:
            return expr.nodes[node.arguments[1]].op is not Op.CONSTANT
        return node.op in _EXPANDING_OPS or (node.op is Op.MULTIPLY and len(set(node.arguments)) == 1)

    is_scaled = any(value and not 2.0**-10 <= abs(value) <= 2.0**10 for value in _list_constants(expr))
    return is_scaled or any(map(is_expanding, expr.nodes))


def _rebuild_expr(expr: ScalarExpr, build: Callable[[ExprNode, list[ScalarExpr]], ScalarExpr]) -> ScalarExpr:
    exprs: list[ScalarExpr] = []
    for node in expr.nodes:
        exprs.append(build(node, [exprs[index] for index in node.arguments]))
    return exprs[-1]


def guard_exponentials(expr: ScalarExpr) -> ScalarExpr:
    """An exponential becomes infinite without setting the overflow flag, as 1 / (1 + exp(-x)) needs."""

    def build_node(node: ExprNode, arguments: list[ScalarExpr]) -> ScalarExpr:
        if not arguments:
            return ScalarExpr((node,))
        first, *others = arguments
        if node.op not in (Op.EXP, Op.EXPM1) or node.dtype != "float32":
            return first.apply_op(node.op, *others, dtype=node.dtype)
        return (first > _MAX_EXP_ARGUMENT).select(np.inf, first.clamp(high=_MAX_EXP_ARGUMENT).apply_op(node.op))

    return _rebuild_expr(expr, build_node) if any(node.op in (Op.EXP, Op.EXPM1) for node in expr.nodes) else expr


def narrow_expr(expr: ScalarExpr) -> ScalarExpr | None:
    """The expression in float16 throughout, or None if an intermediate could overflow or lose precision."""
    degrees: list[int] = []  # A node grows as this power of the operands.
    for node in expr.nodes:
        arguments, nodes = [degrees[index] for index in node.arguments], [expr.nodes[i] for i in node.arguments]
        is_two_sided = node.op is Op.CLAMP and all(abs(bound.literal_value) <= _MAX_MODERATE for bound in nodes[1:])
        is_by_constant = node.op is Op.DIVIDE and nodes[1].op is Op.CONSTANT and nodes[1].literal_value != 0
        is_bounded = node.op in _BOUNDED_OPS or is_two_sided
        is_supported = is_bounded or is_by_constant or node.op in {*_LINEAR_OPS, Op.OPERAND, Op.MULTIPLY}
        # A product of two variables may be stored, but a later bound must not depend on it.
        if not is_supported or node.dtype not in ("float16", "float32", "bool") or max(arguments, default=0) > 2:
            return None
        if is_bounded and max(arguments, default=0) > 1:
            return None
        degrees.append(0 if is_bounded else sum(arguments) if node.op is Op.MULTIPLY else max(arguments, default=1))
    if not all(is_moderate(np.array(value, np.float32)) for value in _list_constants(expr)):
        return None

    def build_node(node: ExprNode, arguments: list[ScalarExpr]) -> ScalarExpr:
        dtype = "bool" if node.dtype == "bool" else "float16"
        if not arguments:
            return (ScalarExpr.constant if node.op is Op.CONSTANT else ScalarExpr.operand)(node.literal_value, dtype)  # type: ignore[arg-type]
        first, *others = arguments
        if node.op is Op.DIVIDE:
            return first * (1 / expr.nodes[node.arguments[1]].literal_value)
        return first.cast(dtype) if node.op is Op.CAST else first.apply_op(node.op, *others, dtype=dtype)

    return _rebuild_expr(expr, build_node)
