"""The array object."""

import operator
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tvmnn import array_api as xp  # Circular import: only use `xp` inside functions.
from tvmnn.array_api.data_types import DType, Scalar, as_dtype
from tvmnn.array_api.devices import Device
from tvmnn.array_api.errors import ExchangeError, call_checked, check_argument
from tvmnn.array_api.storage import Storage, active_recording
from tvmnn.support.errors import DataTypeError, InvalidArgumentError
from tvmnn.tensors import Shape

__all__ = ["Array"]

VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
_DLPACK_DEVICES = {Device.CPU: (1, 0), Device.GPU: (4, 0)}

Binary = Callable[["Array", "Operand"], "Array"]


def _make_binary(name: str, is_reflected: bool = False) -> Binary:
    def apply_binary(self: "Array", other: "Operand", /) -> "Array":
        if type(other) not in _EXACT_OPERANDS:
            if isinstance(other, list | tuple):  # Otherwise `==` would compare identities.
                other = xp.asarray(other, device=self.device)
            elif not isinstance(other, _OPERANDS) or getattr(other, "__array_priority__", 0) > 0:
                return NotImplemented  # A masked array or a matrix has its own arithmetic.
        return getattr(xp, name)(other, self) if is_reflected else getattr(xp, name)(self, other)

    return apply_binary


def _make_operators(name: str) -> tuple[Binary, Binary, Binary]:
    def apply_in_place(self: "Array", other: "Operand", /) -> "Array":
        self._update_in_place(getattr(xp, name), other)
        return self

    return _make_binary(name), _make_binary(name, is_reflected=True), apply_in_place


class Array:
    """A strided view of host memory, of a tensor on the GPU, or of one that `nn.jit` traces. `asarray` makes one."""

    __slots__ = ("__weakref__", "_data", "_is_output", "_signature", "_storage")

    def __init__(
        self, data: np.ndarray, storage: Storage | None = None, signature: object = None, is_output: bool = False
    ) -> None:
        """With `storage`, `data` is a view of its layout. With `is_output`, an elementwise kernel may write to it."""
        self._data = data
        self._storage = storage
        self._signature = signature
        self._is_output = is_output

    @property
    def dtype(self) -> DType:
        return self._data.dtype

    @property
    def device(self) -> Device:
        return self._storage.device if self._storage else Device.CPU

    @property
    def shape(self) -> Shape:
        return self._data.shape

    @property
    def ndim(self) -> int:
        return self._data.ndim

    @property
    def size(self) -> int:
        return self._data.size

    @property
    def T(self) -> "Array":
        if self._data.ndim != 2:
            raise InvalidArgumentError(f"T needs two dimensions, and the shape is {self.shape}: use mT or permute_dims")
        return Array(self._data.T, self._storage)

    @property
    def mT(self) -> "Array":
        return xp.matrix_transpose(self)

    def to_device(self, device: Device | str, /, *, stream: None = None) -> "Array":
        check_argument(stream is None, f"stream must be None, not {stream!r}")
        return xp.asarray(self, device=device)

    def _read_values(self, purpose: str) -> np.ndarray:
        """Returns the values in host memory: a copy if the array has a storage."""
        if current := active_recording.get():
            current.is_repeatable = False
        return self._storage.read_view(self._data, purpose) if self._storage else self._data

    def _read_scalar(self, purpose: str) -> Any:
        if self.size != 1:
            raise DataTypeError(f"{purpose} needs an array of one element, and the shape is {self.shape}")
        return self._read_values(purpose).item()

    def _update_in_place(self, function: Callable[..., "Array"], *others: Any, is_elementwise: bool = True) -> None:
        """Assigns `function(self, *others)` to this array. Where possible, the kernel writes to it directly."""
        data, is_output = self._data, is_elementwise and self._data.flags.writeable
        for other in others:
            other_data = other._data if type(other) is Array else other
            if isinstance(other_data, np.ndarray) and other_data is not data and np.may_share_memory(data, other_data):
                is_output = False
        result = function(Array(data, self._storage, None, True) if is_output else self, *others)
        if result._data is data and not self._storage:
            return
        if result.shape != data.shape:
            raise InvalidArgumentError(f"a result of shape {result.shape} cannot replace one of {self.shape}")
        if result.dtype != data.dtype and not np.can_cast(result.dtype, self.dtype, "same_kind"):
            raise DataTypeError(f"a result of type {result.dtype} cannot be stored in place in {self.dtype}")
        xp.engine.assign_array(self, result)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> types.ModuleType:
        check_argument(api_version in (None, *VERSIONS), f"api_version {api_version!r} is not in {', '.join(VERSIONS)}")
        return xp

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False and self._storage:
            location = "traced" if xp.engine.graphs.is_traced(self) else "on the GPU"
            raise InvalidArgumentError(f"copy=False needs an array in host memory, and this one is {location}")
        # Return a new view, so that the caller cannot change this array's shape.
        return np.array(self._read_values("converting to NumPy").view(), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return xp.on_host.call_ufunc(ufunc, method, inputs, options)

    def __dlpack__(
        self,
        /,
        *,
        stream: None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if self.device is Device.GPU and (copy is False or dl_device != _DLPACK_DEVICES[Device.CPU]):
            raise ExchangeError(f"a GPU array only exports a copy on the CPU; got {copy=}, {dl_device=}")
        export = self._read_values("DLPack").__dlpack__
        return call_checked(export, stream=stream, max_version=max_version, dl_device=dl_device, copy=copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_DEVICES[self.device]

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_array, (np.array(self._read_values("copying"), order="C"), self.device)

    def __repr__(self) -> str:
        if xp.engine.graphs.is_traced(self):
            return f"Array(traced, shape={self.shape}, dtype={self.dtype})"
        values = np.array2string(self._read_values("printing"), separator=", ", prefix="Array(")
        return f"Array({values}, dtype={self.dtype}{', device=gpu' * (self.device is Device.GPU)})"

    def __format__(self, format_spec: str) -> str:
        return format(self._read_scalar("formatting"), format_spec) if format_spec else str(self)

    def __bool__(self) -> bool:
        return bool(self._read_scalar("a branch or a bool"))

    def __int__(self) -> int:
        return call_checked(int, self._read_scalar("int()"))

    def __float__(self) -> float:
        return call_checked(float, self._read_scalar("float()"))

    def __complex__(self) -> complex:
        return complex(self._read_scalar("complex()"))

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise DataTypeError(f"an index must be one integer, not {self.dtype} of shape {self.shape}")
        return operator.index(self._read_scalar("an index or a size"))

    def __len__(self) -> int:
        return call_checked(len, self._data)

    def __iter__(self) -> Iterator["Array"]:
        return (self[index, ...] for index in range(len(self)))

    def __getitem__(self, key: Any, /) -> "Array":
        return xp.indexing.get_item(self, key)

    def __setitem__(self, key: Any, value: "Operand", /) -> None:
        xp.indexing.set_item(self, key, value)

    def __abs__(self) -> "Array":
        return xp.abs(self)

    def __pos__(self) -> "Array":
        return xp.positive(self)

    def __neg__(self) -> "Array":
        return xp.negative(self)

    def __invert__(self) -> "Array":
        return xp.bitwise_invert(self)

    def __matmul__(self, other: "Operand", /) -> "Array":
        return xp.matmul(self, other) if isinstance(other, _OPERANDS) else NotImplemented

    def __rmatmul__(self, other: "Operand", /) -> "Array":
        return xp.matmul(other, self) if isinstance(other, _OPERANDS) else NotImplemented

    def __imatmul__(self, other: "Operand", /) -> "Array":
        self._update_in_place(xp.matmul, other, is_elementwise=False)
        return self

    __eq__, __ne__ = _make_binary("equal"), _make_binary("not_equal")  # type: ignore[assignment]
    __lt__, __le__ = _make_binary("less"), _make_binary("less_equal")
    __gt__, __ge__ = _make_binary("greater"), _make_binary("greater_equal")
    __add__, __radd__, __iadd__ = _make_operators("add")
    __sub__, __rsub__, __isub__ = _make_operators("subtract")
    __mul__, __rmul__, __imul__ = _make_operators("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _make_operators("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _make_operators("floor_divide")
    __mod__, __rmod__, __imod__ = _make_operators("remainder")
    __pow__, __rpow__, __ipow__ = _make_operators("pow")
    __and__, __rand__, __iand__ = _make_operators("bitwise_and")
    __or__, __ror__, __ior__ = _make_operators("bitwise_or")
    __xor__, __rxor__, __ixor__ = _make_operators("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _make_operators("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = _make_operators("bitwise_right_shift")


Operand = Array | Scalar | np.ndarray
_OPERANDS = (Array, int, float, complex, np.ndarray, np.generic)
_EXACT_OPERANDS = frozenset(_OPERANDS)


def wrap_ndarray(data: np.ndarray) -> Array:
    """Shares the memory of `data`, or copies it if it is misaligned or not in native byte order."""
    dtype = as_dtype(data.dtype)
    return Array(np.asarray(data).view(dtype) if is_native_layout(data) else np.array(data, dtype))


def is_native_layout(data: np.ndarray) -> bool:
    # A complex field of a record can be aligned, yet have a stride that is not a multiple of its item size.
    has_element_strides = data.dtype.kind != "c" or not any(stride % data.itemsize for stride in data.strides)
    return data.dtype.isnative and data.flags.aligned and has_element_strides


def as_array(x: object) -> Array:
    """Accepts an `Array`, an ndarray or a NumPy scalar."""
    if isinstance(x, Array):
        return x
    if isinstance(x, np.ndarray | np.generic):
        return wrap_ndarray(np.asarray(x))
    raise DataTypeError(f"expected an array, not {type(x).__name__}: convert it with asarray")


def _unpickle_array(data: np.ndarray, device: Device) -> Array:
    return xp.asarray(data, device=device)
