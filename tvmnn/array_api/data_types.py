"""The standard's data types, which are NumPy's dtype objects, and how they promote."""

import builtins
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from tvmnn.array_api.errors import call_checked
from tvmnn.support.errors import DataTypeError, InvalidArgumentError

__all__ = [
    "bool", "can_cast", "complex64", "complex128", "finfo", "float32", "float64", "iinfo", "int8", "int16", "int32",
    "int64", "isdtype", "result_type", "uint8", "uint16", "uint32", "uint64",
]  # fmt: skip

DType = np.dtype[Any]
Scalar = builtins.bool | int | float | complex

bool: DType = np.dtype("bool")
int8, int16, int32, int64 = (np.dtype(f"int{bits}") for bits in (8, 16, 32, 64))
uint8, uint16, uint32, uint64 = (np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64))
float32, float64 = (np.dtype(f"float{bits}") for bits in (32, 64))
complex64, complex128 = (np.dtype(f"complex{bits}") for bits in (64, 128))

ALL_DTYPES = (bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64, float32, float64, complex64, complex128)
_CANONICAL_DTYPES = {dtype: dtype for dtype in ALL_DTYPES}


def as_dtype(dtype: Any) -> DType:
    if isinstance(dtype, np.dtype) and (canonical := _CANONICAL_DTYPES.get(dtype)) is not None:
        return canonical
    native = call_checked(np.dtype, dtype).newbyteorder("=")
    if dtype is None or native not in _CANONICAL_DTYPES:
        raise DataTypeError(f"arrays hold {', '.join(valid.name for valid in ALL_DTYPES)}, not {dtype}")
    return _CANONICAL_DTYPES[native]


def get_real_dtype(dtype: DType) -> DType:
    """The dtype of a complex number's components. A real dtype is returned unchanged."""
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def get_complex_dtype(dtype: DType) -> DType:
    return np.result_type(dtype, 1j)


def _get_dtype(x: Any) -> DType:
    return as_dtype(x if isinstance(x, type) else getattr(x, "dtype", x))


def result_type(*arrays_and_dtypes: Any) -> DType:
    """Follows NumPy where the standard is unspecified, as for an integer with a float."""
    operands = [x if type(x) in Scalar.__args__ else _get_dtype(x) for x in arrays_and_dtypes]
    if not any(isinstance(x, np.dtype) for x in operands):
        raise InvalidArgumentError(f"result_type needs an array or a data type; got {operands}")
    return as_dtype(np.result_type(*operands))


def can_cast(from_: Any, to: DType, /) -> builtins.bool:
    return result_type(_get_dtype(from_), to) == to


def isdtype(dtype: DType, kind: DType | str | tuple[DType | str, ...]) -> builtins.bool:
    # NumPy deprecates a dtype instance as a kind.
    kinds = tuple(x.type if isinstance(x, np.dtype) else x for x in (kind if isinstance(kind, tuple) else [kind]))
    return call_checked(np.isdtype, dtype, kinds)


@dataclass(frozen=True)
class FloatInfo:
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


def finfo(type: Any, /) -> FloatInfo:
    return _get_float_info(_get_dtype(type))


@functools.cache
def _get_float_info(dtype: DType) -> FloatInfo:
    info = call_checked(np.finfo, dtype)
    return FloatInfo(info.bits, float(info.eps), float(info.max), float(info.min), float(info.tiny), info.dtype)


def iinfo(type: Any, /) -> "np.iinfo[Any]":
    return call_checked(np.iinfo, _get_dtype(type))
