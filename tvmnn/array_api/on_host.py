"""The functions that NumPy runs on the host: sorting, and those with data-dependent shapes."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from tvmnn import array_api as xp
from tvmnn.array_api import data_types, engine
from tvmnn.array_api.array import Array, Operand, as_array
from tvmnn.array_api.devices import Device, get_default_dtype
from tvmnn.array_api.errors import call_checked
from tvmnn.array_api.manipulation import flip, resolve_axis
from tvmnn.array_api.operators import is_mixed_sign, promote_operands

__all__ = [
    "argsort", "isin", "nonzero", "searchsorted", "sort", "unique_all", "unique_counts", "unique_inverse",
    "unique_values",
]  # fmt: skip

#: The ufuncs that NumPy's binary operators call, and their names in the standard.
_OPERATORS: dict[np.ufunc, str] = {
    getattr(np, name): name
    for name in (
        "add", "bitwise_and", "bitwise_left_shift", "bitwise_or", "bitwise_right_shift", "bitwise_xor", "divide",
        "equal", "floor_divide", "greater", "greater_equal", "less", "less_equal", "matmul", "multiply", "not_equal",
        "pow", "remainder", "subtract",
    )
}  # fmt: skip


def call_ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """`ndarray + Array` runs tvmnn's kernel. NumPy runs every other call, also with an `Array` as `out`."""
    is_operator = method == "__call__" and not options and ufunc in _OPERATORS
    if is_operator and isinstance(inputs[0], np.ndarray | np.generic) and inputs[0].dtype in data_types.ALL_DTYPES:
        return getattr(xp, _OPERATORS[ufunc])(*inputs)

    def to_numpy(x: Any) -> Any:
        return x._read_values(f"numpy.{ufunc.__name__}") if isinstance(x, Array) else x

    targets, operands = options.get("out", ()), list(map(to_numpy, inputs))
    outputs = tuple(map(to_numpy, targets))
    options = {name: outputs if name == "out" else to_numpy(value) for name, value in options.items()}
    result = getattr(ufunc, method)(*operands, **options)
    for target, output in [(inputs[0], operands[0])] if method == "at" else zip(targets, outputs, strict=True):
        if isinstance(target, Array) and output is not target._data:
            engine.assign_array(target, Array(output))
    return targets[0] if len(targets) == 1 else result


@np.errstate(all="ignore")
def run_on_host(function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    """The results are on the device of the arguments. A named tuple of results keeps its type."""
    device, values = Device.CPU, [*arguments, *options.values()]
    for index, x in enumerate(values):
        if isinstance(x, Array):
            device = Device.GPU if x._storage and x.device is Device.GPU else device
            values[index] = x._read_values(f"{function.__name__.lstrip('_')}, which NumPy does on the host,")
    kwargs = dict(zip(options, values[len(arguments) :], strict=True)) if options else options
    results = call_checked(function, *values[: len(arguments)], **kwargs)
    if not isinstance(results, tuple):
        return _wrap_result(results, device)
    return getattr(results, "_make", tuple)([_wrap_result(result, device) for result in results])


def _wrap_result(result: Any, device: Device) -> Array:
    data = np.asarray(result)
    data = data if device is Device.CPU else data.astype(get_default_dtype(device, data.dtype))
    return engine.create_array(data, device)


def unique_all(x: Array, /) -> Any:
    return run_on_host(np.unique_all, as_array(x))


def unique_counts(x: Array, /) -> Any:
    return run_on_host(np.unique_counts, as_array(x))


def unique_inverse(x: Array, /) -> Any:
    return run_on_host(np.unique_inverse, as_array(x))


def unique_values(x: Array, /) -> Array:
    """The values are sorted. The standard does not require that, but client libraries often rely on it."""
    return unique_counts(x).values


def _isin_mixed_sign(x1: np.ndarray, x2: np.ndarray, invert: bool) -> np.ndarray:
    limits = np.iinfo(x1.dtype)
    return np.isin(x1, x2[(x2 >= limits.min) & (x2 <= limits.max)].astype(x1.dtype), invert=invert)


def isin(x1: Operand, x2: Operand, /, *, invert: bool = False) -> Array:
    if is_mixed_sign(*(getattr(x, "dtype", None) for x in (x1, x2))):
        return run_on_host(_isin_mixed_sign, x1, x2, invert)
    return run_on_host(np.isin, *promote_operands(x1, x2), invert=invert)


def nonzero(x: Array, /) -> tuple[Array, ...]:
    return run_on_host(np.nonzero, as_array(x))


def searchsorted(
    x1: Array, x2: Operand, /, *, side: Literal["left", "right"] = "left", sorter: Array | None = None
) -> Array:
    return run_on_host(_search_sorted, as_array(x1), x2, side, sorter)


def _search_sorted(x1: np.ndarray, x2: Any, side: Any, sorter: np.ndarray | None) -> np.ndarray:
    """NumPy compares uint64 with a signed integer as float64."""
    if not is_mixed_sign(x1.dtype, (values := np.asarray(x2)).dtype):
        return np.searchsorted(x1, x2, side, sorter)
    indices, limits = np.searchsorted(x1, values.astype(x1.dtype), side, sorter), np.iinfo(x1.dtype)
    return np.where(values < limits.min, 0, np.where(values > limits.max, len(x1), indices))


def sort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    if descending:  # Between two flips, equal elements keep their order.
        return flip(sort(flip(x, axis=axis), axis=axis, stable=stable), axis=axis)
    return run_on_host(np.sort, as_array(x), axis, stable=stable)


def argsort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    if descending:
        backwards = flip(argsort(flip(x, axis=axis), axis=axis, stable=stable), axis=axis)
        return x.shape[resolve_axis(axis, x.ndim)] - 1 - backwards
    return run_on_host(np.argsort, as_array(x), axis, stable=stable)
