"""Contractions, and the `linalg` extension. NumPy does the factorizations, on the host."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from tvmnn.array_api import engine, statistics
from tvmnn.array_api.array import Array, Operand, as_array
from tvmnn.array_api.complex_numbers import Complex
from tvmnn.array_api.creation import eye
from tvmnn.array_api.data_types import DType, get_complex_dtype
from tvmnn.array_api.devices import RANK_LIMIT
from tvmnn.array_api.engine.expressions import Function
from tvmnn.array_api.engine.operations import Axes
from tvmnn.array_api.errors import check_argument, parse_number
from tvmnn.array_api.manipulation import broadcast_to, make_view, matrix_transpose, moveaxis, reshape, stack, unstack
from tvmnn.array_api.on_host import run_on_host
from tvmnn.array_api.operators import promote_operands, to_floating
from tvmnn.ir.ops.base import ReduceOp
from tvmnn.support.errors import DataTypeError, InvalidArgumentError

__all__ = [
    "cholesky", "cross", "det", "diagonal", "eig", "eigh", "eigvals", "eigvalsh", "inv", "matmul", "matrix_norm",
    "matrix_power", "matrix_rank", "matrix_transpose", "outer", "pinv", "qr", "slogdet", "solve", "svd", "svdvals",
    "tensordot", "trace", "vecdot", "vector_norm",
]  # fmt: skip


def _promote_factors(x1: object, x2: object) -> Sequence[Array]:
    a, b = as_array(x1), as_array(x2)
    if a.dtype.kind == b.dtype.kind == "b":
        raise DataTypeError("a contraction needs a numeric operand, and both dtypes are bool")
    return (a, b) if a.dtype == b.dtype else promote_operands(a, b)


@engine.enable_replay
def matmul(x1: Operand, x2: Operand, /) -> Array:
    a, b = _promote_factors(x1, x2)
    if not (a.ndim and b.ndim and a.shape[-1] == b.shape[-min(b.ndim, 2)]):
        raise InvalidArgumentError(f"matmul cannot multiply the shapes {a.shape} and {b.shape}")
    if b.ndim == 1:
        return matmul(a, b[:, None])[..., 0]
    if a.ndim == 1:
        return matmul(a[None], b)[..., 0, :]
    if a.dtype.kind != "c":
        return engine.multiply_matrices(a, b)
    if 1 in (a.shape[-2], b.shape[-1]):
        return engine.multiply_by_reduction(a, b)
    (p, q), (r, s) = engine.split_complex(a), engine.split_complex(b)
    return engine.make_complex(p @ r - q @ s, p @ s + q @ r)


def tensordot(x1: Array, x2: Array, /, *, axes: int | Sequence[Sequence[int]] = 2) -> Array:
    if isinstance(axes, Sequence):
        check_argument(len(axes) == 2, f"axes must be a count or two lists of axes, not {axes!r}")
        return _contract_axes(x1, x2, *axes)
    check_argument(0 <= (count := parse_number(axes, "axes", operator.index)) <= RANK_LIMIT, f"{axes=} is out of range")
    return _contract_axes(x1, x2, range(-count, 0), range(count))


@engine.enable_replay
def _contract_axes(x1: Array, x2: Array, *axes: Sequence[int]) -> Array:
    a, b = _promote_factors(x1, x2)
    a_axes, b_axes = engine.resolve_axes(axes[0], a.ndim), engine.resolve_axes(axes[1], b.ndim)
    sizes, b_sizes = [a.shape[axis] for axis in a_axes], [b.shape[axis] for axis in b_axes]
    check_argument(sizes == b_sizes, f"the axes {axes} of {a.shape} and {b.shape} differ in size")
    a = moveaxis(a, a_axes, range(-len(a_axes), 0))
    b = moveaxis(b, b_axes, range(len(b_axes)))
    rows, columns, depth = a.shape[: a.ndim - len(a_axes)], b.shape[len(a_axes) :], math.prod(sizes)
    return reshape(reshape(a, (math.prod(rows), depth)) @ reshape(b, (depth, math.prod(columns))), rows + columns)


def _multiply_conjugate(a: Complex, b: Complex) -> Complex:
    return Complex(a.re, -a.im) * b


@engine.enable_replay
def vecdot(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    a, b = (x if axis == -1 else moveaxis(x, axis, -1) for x in _promote_factors(x1, x2))
    if not a.ndim or a.shape[-1:] != b.shape[-1:]:
        raise InvalidArgumentError(f"vecdot cannot pair axis {axis} of {x1.shape} and {x2.shape}")
    return engine.map_reduce(_multiply_conjugate if a.dtype.kind == "c" else operator.mul, [a, b], ReduceOp.SUM, -1)


def _make_host_function(function: Callable[[np.ndarray], Any]) -> Callable[[Array], Any]:
    def apply_on_host(x: Array, /) -> Any:
        return run_on_host(function, x)

    apply_on_host.__name__ = apply_on_host.__qualname__ = function.__name__
    return apply_on_host


det = _make_host_function(np.linalg.det)
eigh = _make_host_function(np.linalg.eigh)
eigvalsh = _make_host_function(np.linalg.eigvalsh)
inv = _make_host_function(np.linalg.inv)
slogdet = _make_host_function(np.linalg.slogdet)
svdvals = _make_host_function(np.linalg.svdvals)


def cholesky(x: Array, /, *, upper: bool = False) -> Array:
    return run_on_host(np.linalg.cholesky, x, upper=upper)


def _to_complex(x: Array) -> Array:
    return engine.cast_array(x, get_complex_dtype(x.dtype))


def eig(x: Array, /) -> Any:
    result = run_on_host(np.linalg.eig, x)
    return result._make(map(_to_complex, result))


def eigvals(x: Array, /) -> Array:
    return _to_complex(run_on_host(np.linalg.eigvals, x))


def pinv(x: Array, /, *, rtol: float | Array | None = None) -> Array:
    return run_on_host(np.linalg.pinv, x, rtol=rtol)


def matrix_rank(x: Array, /, *, rtol: float | Array | None = None) -> Array:
    return run_on_host(np.linalg.matrix_rank, x, rtol=rtol)


def qr(x: Array, /, *, mode: Literal["reduced", "complete"] = "reduced") -> Any:
    return run_on_host(np.linalg.qr, x, mode)


def solve(x1: Array, x2: Array, /) -> Array:
    return run_on_host(np.linalg.solve, x1, x2)


def svd(x: Array, /, *, full_matrices: bool = True) -> Any:
    return run_on_host(np.linalg.svd, x, full_matrices)


@engine.enable_replay
def cross(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    a, b = unstack(x1, axis=axis), unstack(x2, axis=axis)
    check_argument(len(a) == len(b) == 3, f"axis {axis} must have size 3, and the shapes are {x1.shape} and {x2.shape}")
    return stack([a[n - 2] * b[n - 1] - a[n - 1] * b[n - 2] for n in range(3)], axis=axis)


def diagonal(x: Array, /, *, offset: int = 0) -> Array:
    return make_view(np.diagonal, x, offset, -2, -1)


@engine.enable_replay
def trace(x: Array, /, *, offset: int = 0, dtype: DType | None = None) -> Array:
    return statistics.sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)


@engine.enable_replay
def outer(x1: Array, x2: Array, /) -> Array:
    a, b = as_array(x1), as_array(x2)
    check_argument(a.ndim == b.ndim == 1, f"outer takes two vectors, and the shapes are {a.shape} and {b.shape}")
    return a[:, None] * b


@engine.enable_replay
def matrix_power(x: Array, n: int, /) -> Array:
    x, n = as_array(x), parse_number(n, "n", operator.index)
    check_argument(x.ndim >= 2 and x.shape[-1] == x.shape[-2], f"the matrices of shape {x.shape} must be square")
    if n < 0:
        return matrix_power(inv(x), -n)
    if n < 2:
        return engine.copy_array(x if n else broadcast_to(eye(x.shape[-1], dtype=x.dtype, device=x.device), x.shape))
    power = x
    for digit in f"{n:b}"[1:]:
        power = power @ power @ x if digit == "1" else power @ power
    return power


_NORM_TERMS: dict[float, Function] = {
    0: lambda x: (size := abs(x)).cast("bool").cast(size.dtype),
    1: abs,
    2: lambda x: x.re * x.re + x.im * x.im if isinstance(x, Complex) else x * x,
}


@engine.enable_replay
def vector_norm(x: Array, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Array:
    x, ord = to_floating(as_array(x)), parse_number(ord, "ord", float)
    if math.isinf(ord) and (x.size or ord < 0):
        return engine.map_reduce(abs, [x], ReduceOp.MAXIMUM if ord > 0 else ReduceOp.MINIMUM, axis, keepdims)
    if ord in _NORM_TERMS:
        sums = engine.map_reduce(_NORM_TERMS[ord], [x], ReduceOp.SUM, axis, keepdims)
    else:
        sums = statistics.sum(abs(x) ** ord, axis=axis, keepdims=keepdims)
    return sums if ord in (0, 1, math.inf) else sums ** (1 / ord)


@engine.enable_replay
def matrix_norm(x: Array, /, *, keepdims: bool = False, ord: float | Literal["fro", "nuc"] | None = "fro") -> Array:
    if ord in (2, -2, "nuc"):
        return run_on_host(np.linalg.matrix_norm, x, keepdims=keepdims, ord=ord)
    if ord is None or ord == "fro":
        return vector_norm(x, axis=(-2, -1), keepdims=keepdims)
    check_argument(ord in (1, -1, math.inf, -math.inf), f"there is no matrix norm of order {ord!r}")
    sums = vector_norm(x, axis=-2 if ord in (1, -1) else -1, keepdims=True, ord=1)
    return vector_norm(sums, axis=(-2, -1), keepdims=keepdims, ord=math.copysign(math.inf, float(ord)))
