"""Array creation, and dtype and device conversion. NumPy fills new arrays of consecutive numbers."""

import operator
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from tvmnn.array_api import data_types, engine
from tvmnn.array_api.array import Array, as_array, is_native_layout, wrap_ndarray
from tvmnn.array_api.data_types import DType, Scalar, as_dtype
from tvmnn.array_api.devices import Device, as_device, get_default_dtype
from tvmnn.array_api.elementwise import where
from tvmnn.array_api.engine import graphs
from tvmnn.array_api.errors import ExchangeError, call_checked, check_argument, parse_number
from tvmnn.array_api.manipulation import broadcast_arrays, broadcast_to, reshape, stack
from tvmnn.array_api.operators import SCALARS
from tvmnn.support.errors import DataTypeError, InvalidArgumentError
from tvmnn.tensors import Shape

__all__ = [
    "arange", "asarray", "astype", "empty", "empty_like", "eye", "from_dlpack", "full", "full_like", "linspace",
    "meshgrid", "ones", "ones_like", "tril", "triu", "zeros", "zeros_like",
]  # fmt: skip

DeviceLike = Device | str | None

_LITERALS = (list, tuple, int, float, complex)


def _wrap_new(data: np.ndarray, dtype: DType | None, device: DeviceLike) -> Array:
    """`data` is newly allocated, and NumPy inferred its dtype if `dtype` is None."""
    target, inferred = as_device(device), as_dtype(data.dtype)
    dtype = get_default_dtype(target, inferred) if dtype is None else inferred
    return engine.create_array(data.astype(dtype, copy=False), target)


def _has_storage_arrays(obj: object) -> bool:
    """Checks only the first item of a list with more than 16 items, so that a long list of numbers is cheap."""
    if isinstance(obj, list | tuple) and obj:
        items = obj if len(obj) <= 16 else obj[:1]
        return any(_has_storage_arrays(item) for item in items if type(item) not in SCALARS)
    return isinstance(obj, Array) and obj._storage is not None


def asarray(obj: Any, /, *, dtype: DType | None = None, device: DeviceLike = None, copy: bool | None = None) -> Array:
    dtype = None if dtype is None else as_dtype(dtype)
    if isinstance(obj, _LITERALS):
        if copy is False:
            raise InvalidArgumentError(f"copy=False cannot share the memory of a Python {type(obj).__name__}")
        if isinstance(obj, list | tuple) and _has_storage_arrays(obj):
            return asarray(stack([asarray(item, dtype=dtype) for item in obj]), device=device)
        return _wrap_new(call_checked(np.array, obj, dtype), dtype, device)
    if not isinstance(obj, Array):
        convert: Any = np.from_dlpack if hasattr(obj, "__dlpack__") and not hasattr(obj, "__array__") else np.asarray
        data = call_checked(convert, obj)
        if not is_native_layout(data) or (dtype is not None and data.dtype not in data_types.ALL_DTYPES):
            check_argument(copy is not False, f"a misaligned array, or one of type {data.dtype.str}, has to be copied")
            data, copy = call_checked(np.array, data, dtype), None
        obj = wrap_ndarray(data)
    target, dtype = as_device(device, obj.device), obj.dtype if dtype is None else dtype
    if (target, dtype) == (obj.device, obj.dtype):
        is_new = copy and not obj._storage and graphs.tracing_device.get()
        return engine.create_array(obj._data, target) if is_new else engine.copy_array(obj, True) if copy else obj
    if copy is False:
        raise InvalidArgumentError(f"going from {obj.dtype} on {obj.device} to {dtype} on {target} needs a copy")
    converted = engine.cast_array(obj, dtype)
    if target is obj.device:
        return converted
    if graphs.is_traced(converted):  # A jitted function runs entirely on one device.
        return engine.copy_array(converted)
    return engine.create_array(converted._read_values("moving an array"), target)


def astype(x: Array, dtype: DType, /, *, copy: bool = True, device: DeviceLike = None) -> Array:
    return asarray(as_array(x), dtype=as_dtype(dtype), device=device, copy=copy or None)


def from_dlpack(x: object, /, *, device: DeviceLike = None, copy: bool | None = None) -> Array:
    if isinstance(x, Array) and x._storage:
        return asarray(x, device=device, copy=copy)
    if not hasattr(x, "__dlpack__"):
        raise AttributeError(f"a {type(x).__name__} has no __dlpack__")
    if copy is False and as_device(device) is Device.GPU:
        raise ExchangeError(f"copy=False cannot move an array from host memory to device {device!r}")
    options = {"device": None if device is None else "cpu", "copy": copy}
    return asarray(call_checked(np.from_dlpack, x, **options), device=device, copy=False if copy is False else None)


def _are_large_integers(*numbers: Any) -> bool:
    """Whether all are integers, and float64 arithmetic on them may be inexact."""
    for x in numbers:
        if type(x) is not int and (type(x) is float or np.ndim(x) or np.asarray(x).dtype.kind not in "iu"):
            return False
    return max(map(abs, map(int, numbers))) >= 2**52


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
) -> Array:
    check_argument(step != 0, "step cannot be 0")
    if stop is None:
        start, stop = 0, start
    if _are_large_integers(start, stop, step) and (dtype is None or as_dtype(dtype).kind in "iu"):
        # NumPy divides floats to get the length, and may choose a float type.
        values = range(*map(operator.index, (start, stop, step)))  # type: ignore[arg-type]
        dtype = data_types.int64 if dtype is None else as_dtype(dtype)
        call_checked(np.array, [*values[:1], *values[-1:]], dtype)
        offsets = call_checked(np.arange, call_checked(len, values), dtype=np.uint64) * (values.step % 2**64)
        return _wrap_new((offsets + values.start % 2**64).astype(dtype), dtype, device)
    return _wrap_new(call_checked(np.arange, start, stop, step, dtype=dtype), dtype, device)


def linspace(
    start: complex,
    stop: complex,
    /,
    num: int,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    endpoint: bool = True,
) -> Array:
    if dtype is not None and as_dtype(dtype).kind in "iu" and _are_large_integers(start, stop):
        first, last = (parse_number(end, "an end point", operator.index) for end in (start, stop))
        check_argument((count := parse_number(num, "num", operator.index)) >= 0, f"num cannot be negative, got {num}")
        values = [first + index * (last - first) // max(count - endpoint, 1) for index in range(count)]
        return _wrap_new(call_checked(np.array, values, dtype), dtype, device)
    return _wrap_new(call_checked(np.linspace, start, stop, num, endpoint, dtype=dtype), dtype, device)


def eye(
    n_rows: int, n_cols: int | None = None, /, *, k: int = 0, dtype: DType | None = None, device: DeviceLike = None
) -> Array:
    return _wrap_new(call_checked(np.eye, n_rows, n_cols, k, dtype), dtype, device)


def full(
    shape: int | Shape, fill_value: Scalar | Array, *, dtype: DType | None = None, device: DeviceLike = None
) -> Array:
    value = asarray(fill_value, dtype=dtype, device=device)
    if value.ndim:
        raise DataTypeError(f"fill_value must be one number, and its shape is {value.shape}")
    return _fill_shape(value, shape)


@engine.enable_replay
def _fill_shape(value: Array, shape: int | Shape) -> Array:
    return engine.copy_array(broadcast_to(value, shape))


def zeros(shape: int | Shape, *, dtype: DType | None = None, device: DeviceLike = None) -> Array:
    if graphs.tracing_device.get():
        return full(shape, 0.0, dtype=dtype, device=device)
    return _wrap_new(call_checked(np.zeros, shape, dtype), dtype, device)


def ones(shape: int | Shape, *, dtype: DType | None = None, device: DeviceLike = None) -> Array:
    return full(shape, 1.0, dtype=dtype, device=device)


def empty(shape: int | Shape, *, dtype: DType | None = None, device: DeviceLike = None) -> Array:
    if graphs.tracing_device.get():
        return zeros(shape, dtype=dtype, device=device)
    return _wrap_new(call_checked(np.empty, shape, dtype), dtype, device)


def _get_like_options(x: Array, dtype: DType | None, device: DeviceLike) -> dict[str, Any]:
    x = as_array(x)
    return {"shape": x.shape, "dtype": x.dtype if dtype is None else dtype, "device": as_device(device, x.device)}


def full_like(x: Array, /, fill_value: Scalar, *, dtype: DType | None = None, device: DeviceLike = None) -> Array:
    return full(fill_value=fill_value, **_get_like_options(x, dtype, device))


def zeros_like(x: Array, /, *, dtype: DType | None = None, device: DeviceLike = None) -> Array:
    return zeros(**_get_like_options(x, dtype, device))


def ones_like(x: Array, /, *, dtype: DType | None = None, device: DeviceLike = None) -> Array:
    return ones(**_get_like_options(x, dtype, device))


def empty_like(x: Array, /, *, dtype: DType | None = None, device: DeviceLike = None) -> Array:
    return empty(**_get_like_options(x, dtype, device))


@engine.enable_replay
def meshgrid(*arrays: Array, indexing: Literal["xy", "ij"] = "xy") -> tuple[Array, ...]:
    check_argument(indexing in ("xy", "ij"), f'indexing is "xy" or "ij", not {indexing!r}')
    arrays, axes = tuple(map(as_array, arrays)), list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    shapes = ([x.size if n == axis else 1 for n in range(len(axes))] for x, axis in zip(arrays, axes, strict=True))
    return tuple(map(engine.copy_array, broadcast_arrays(*map(reshape, arrays, shapes))))


def _mask_triangle(x: Array, k: int, compare: Callable[[Array, Array], Array]) -> Array:
    """An element is kept if `compare(its column, the diagonal's column)` is true."""
    check_argument(x.ndim >= 2, f"a triangle needs at least two dimensions, and the shape is {x.shape}")
    sizes = x.shape[-2:] if x.size else (1, 1)
    rows, columns = (Array(call_checked(np.arange, n, dtype=np.int32 if n < 2**30 else np.int64)) for n in sizes)
    diagonal = min(max(parse_number(k, "k", operator.index), -sizes[0]), sizes[1])
    return where(compare(columns, rows[:, None] + diagonal), x, False)


@engine.enable_replay
def tril(x: Array, /, *, k: int = 0) -> Array:
    return _mask_triangle(as_array(x), k, operator.le)


@engine.enable_replay
def triu(x: Array, /, *, k: int = 0) -> Array:
    return _mask_triangle(as_array(x), k, operator.ge)
