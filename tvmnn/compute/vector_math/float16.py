"""Approximations in float16 arithmetic, within 2e-3 of their largest value. No intermediate overflows."""

import math

from tvmnn.compute.vector_math.floats import evaluate_polynomial, from_bits, to_bits
from tvmnn.ir.scalar_expr import ScalarExpr

#: Adding this to k / 4 leaves the exponent field of 2**k in the low bits.
_ROUNDING_BIAS = 256 + 15 / 4
#: 2**(4 * f) is about (a + f) / (a - f), for |f| <= 1/8.
_PADE_CONSTANT = 0.7275
# A minimax fit of tanh(x) / x as a quotient of polynomials in x², lowest power first. It exceeds 1 from x = 5 on.
_TANH = (72.75, 7.662, 0.05602), (72.75, 31.9)


def sigmoid(x: ScalarExpr) -> ScalarExpr:
    """The power of two is exactly infinite at the lower bound, and 0 at the upper one."""
    x, factor = x.clamp(-11.09, 10.39), -math.log2(math.e) / 4
    biased = x * factor + _ROUNDING_BIAS
    # The two products must stay separate nodes, so that each is fused with its addition.
    fraction = ScalarExpr.constant(factor, x.dtype) * x + (_ROUNDING_BIAS - biased)
    denominator = _PADE_CONSTANT - fraction
    return denominator / (from_bits(to_bits(biased) << 10) * (fraction + _PADE_CONSTANT) + denominator)


def _compute_small_tanh(x: ScalarExpr) -> ScalarExpr:
    """Valid for |x| < 10."""
    square, (numerator, (constant, linear)) = x * x, _TANH
    return (x * evaluate_polynomial(square, numerator) / ((square + linear) * square + constant)).clamp(-1, 1)


def tanh(x: ScalarExpr) -> ScalarExpr:
    return _compute_small_tanh(x.clamp(-6, 6))


def erf(x: ScalarExpr) -> ScalarExpr:
    x = x.clamp(-3, 3)
    return _compute_small_tanh(x * evaluate_polynomial(x * x, (1.129, 0.1018)))
