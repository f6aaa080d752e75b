"""Winograd's transforms along one axis of a convolution, from Lagrange interpolation."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from tvm.tirx import Expr

from tvmnn.codegen.vectors import constant_like
from tvmnn.compute.base import guard_value
from tvmnn.support.integers import ceil_div

#: The finite interpolation points, by their count. More points would add too much rounding error,
#: and the last set is more accurate than the usual 0, ±1, ±2.
_POINTS = {2: (0, 1), 3: (0, 1, -1), 4: (0, 1, -1, 0.5), 5: (0, 0.625, -0.625, 1.5, -1.5)}


@dataclass(frozen=True)
class Transform:
    """`side` results are `to_result @ (to_source @ pixels * (to_weights @ taps))`."""

    to_source: np.ndarray
    to_weights: np.ndarray
    to_result: np.ndarray

    @staticmethod
    def is_supported(side: int, taps: int, stride: int) -> bool:
        return side + ceil_div(taps, stride) - 2 <= max(_POINTS)

    @classmethod
    def from_window(cls, side: int, taps: int, stride: int) -> "Transform":
        """Decomposes a strided convolution into one unstrided convolution per phase."""
        side = side if taps > stride else 1
        pixels, window = np.eye((side - 1) * stride + taps), np.eye(taps)
        phases = [(phase, cls._make_unstrided(side, len(window[phase::stride]))) for phase in range(min(stride, taps))]
        return cls(
            np.vstack([transform.to_source @ pixels[phase::stride] for phase, transform in phases]),
            np.vstack([transform.to_weights @ window[phase::stride] for phase, transform in phases]),
            np.hstack([transform.to_result for _, transform in phases]),
        )

    @classmethod
    def _make_unstrided(cls, side: int, taps: int) -> "Transform":
        if taps == 1:
            return cls(np.eye(side), np.ones((side, 1)), np.eye(side))
        points = np.array(_POINTS[side + taps - 2])
        others = [np.delete(points, index) for index in range(len(points))]
        source = np.array([*(np.append(np.poly(roots)[::-1], 0) for roots in others), np.poly(points)[::-1]])

        def make_vandermonde(count: int) -> np.ndarray:
            return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

        scales = [*(np.prod(point - roots) for point, roots in zip(points, others, strict=True)), 1]
        return cls(source, make_vandermonde(taps) / np.array(scales)[:, None], make_vandermonde(side).T)

    def simplify_weight_rows(self) -> "Transform":
        """Moves a factor of each row from `to_weights` to `to_source`, which leaves a factor of ±1 in that row."""
        middle_factors = [row[row != 0][np.count_nonzero(row) // 2] for row in self.to_weights]
        scales = np.abs(middle_factors)[:, None]
        return Transform(self.to_source * scales, self.to_weights / scales, self.to_result)

    @property
    def side(self) -> int:
        return len(self.to_result)

    @property
    def span(self) -> int:
        """The number of products, which equals the number of input pixels."""
        return len(self.to_source)

    @functools.cached_property
    def separate_rows(self) -> list[int]:
        """The rows of `to_source` that contribute to only one result."""
        return [row for row in range(self.span) if np.count_nonzero(self.to_result[:, row]) == 1]

    @functools.cached_property
    def covering_rows(self) -> list[int]:
        """A few of the other rows, which together depend on every pixel that any of them does."""
        rows: list[int] = []
        for row in range(self.span):
            if row not in self.separate_rows and self.to_source[row, ~self.to_source[rows].any(0)].any():
                rows.append(row)
        return rows


def _sum_products(products: list[tuple[float, Expr]]) -> Expr:
    """A factor of 1 comes first, where it needs no multiplication."""
    (factor, value), *remaining = sorted(products, key=lambda product: product[0] != 1)
    value = value if factor == 1 else value * constant_like(factor, value)
    return sum((term * constant_like(factor, value) for factor, term in remaining), value)


def _multiply_factors(matrix: np.ndarray, factors: np.ndarray, term: Callable[[int], Expr]) -> Expr:
    """One row of `matrix` times a vector. Opposite interpolation points give subexpressions that rows share."""
    columns = np.flatnonzero(factors).tolist()
    for mirror in matrix:
        odd = [column for column in columns if mirror[column] == -factors[column]]
        if np.array_equal(np.abs(mirror), np.abs(factors)) and 0 < len(odd) < len(columns):
            even, scale = [column for column in columns if column not in odd], float(factors[odd[-1]])
            even_sum = _sum_products([(float(factors[column]), term(column)) for column in even])
            odd_sum = _sum_products([(float(factors[column]) / scale, term(column)) for column in odd])
            return _sum_products([(1, even_sum), (scale, odd_sum)])
    products = []
    while columns:
        column = columns.pop(0)
        value = term(column)
        if columns and np.array_equal(np.abs(matrix[:, column]), np.abs(matrix[:, columns[0]])):
            is_sum = factors[columns[0]] == factors[column]
            value = (operator.add if is_sum else operator.sub)(value, term(columns.pop(0)))
        products.append((float(factors[column]), value))
    return _sum_products(products)


def multiply_row(matrix: np.ndarray, row: Expr, term: Callable[[int], Expr]) -> Expr:
    """Row `row` of `matrix` times a vector. Each row is unrolled, so that zeros and ones cost nothing."""
    sums = [_multiply_factors(matrix, factors, term) for factors in matrix]
    result = sums.pop()
    while sums:
        result = guard_value([row < len(sums)], sums.pop(), result)
    return result
