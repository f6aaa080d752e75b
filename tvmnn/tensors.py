"""Data types, layouts and the description of a tensor."""

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import auto
from typing import Any

import numpy as np

from tvmnn.support.errors import DataTypeError, InvalidArgumentError, UnimplementedError
from tvmnn.support.serialization import NamedEnum
from tvmnn.support.sizes import as_size

__all__ = ["DataLayout", "DataType", "TensorInfo", "TensorShape"]

Shape = tuple[int, ...]

MIN_SCALE, _MAX_SCALE = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)


class DataType(NamedEnum):
    FLOAT16 = auto()
    FLOAT32 = auto()
    QASYMM_U8 = auto()
    SIGNED32 = auto()
    BOOLEAN = auto()
    QSYMM_S16 = auto()
    QSYMM_S8 = auto()
    QASYMM_S8 = auto()
    BFLOAT16 = auto()
    SIGNED64 = auto()
    # The array API's other types. Arm NN's layers reject them.
    FLOAT64 = auto()
    UNSIGNED16 = auto()
    UNSIGNED32 = auto()
    UNSIGNED64 = auto()

    @classmethod
    def of(cls, dtype: np.dtype[Any], beyond_armnn: bool = False) -> "DataType":
        """The type that holds a NumPy type's values. Narrow integers count as quantized, with a scale of 1."""
        data_type = _BY_STORAGE.get(dtype.name)
        if data_type is None or not (beyond_armnn or data_type in ARMNN_TYPES):
            raise UnimplementedError(f"tvmnn has no data type for {dtype}")
        return data_type

    @property
    def storage(self) -> str:
        """The name, in NumPy and in TVM, of the type that holds the values."""
        return _STORAGE[self]

    @property
    def numpy(self) -> np.dtype[Any]:
        if self is DataType.BFLOAT16:
            import ml_dtypes

            return np.dtype(ml_dtypes.bfloat16)
        return np.dtype(self.storage)

    @property
    def is_quantized(self) -> bool:
        return self in (DataType.QASYMM_U8, DataType.QASYMM_S8, DataType.QSYMM_S8, DataType.QSYMM_S16)

    @property
    def is_float(self) -> bool:
        return self in (DataType.FLOAT16, DataType.FLOAT32, DataType.BFLOAT16, DataType.FLOAT64)


_STORAGE = {
    DataType.FLOAT16: "float16",
    DataType.FLOAT32: "float32",
    DataType.QASYMM_U8: "uint8",
    DataType.SIGNED32: "int32",
    DataType.BOOLEAN: "bool",
    DataType.QSYMM_S16: "int16",
    DataType.QSYMM_S8: "int8",
    DataType.QASYMM_S8: "int8",
    DataType.BFLOAT16: "bfloat16",
    DataType.SIGNED64: "int64",
    DataType.FLOAT64: "float64",
    DataType.UNSIGNED16: "uint16",
    DataType.UNSIGNED32: "uint32",
    DataType.UNSIGNED64: "uint64",
}
_BY_STORAGE = {name: data_type for data_type, name in _STORAGE.items() if data_type is not DataType.QSYMM_S8}
ARMNN_TYPES = frozenset(list(DataType)[: list(DataType).index(DataType.FLOAT64)])


class DataLayout(NamedEnum):
    NCHW = auto()
    NHWC = auto()
    NDHWC = auto()
    NCDHW = auto()

    @property
    def channels_last(self) -> bool:
        return self.name.endswith("C")


class TensorShape(tuple[int, ...]):
    """A tuple with Arm NN's methods. Any sequence of sizes is accepted instead."""

    def get_num_dimensions(self) -> int:
        return len(self)

    def get_num_elements(self) -> int:
        return math.prod(self)


@dataclass(init=False, slots=True, unsafe_hash=True)
class TensorInfo:
    """A tensor's shape, type and quantization: a quantized value q represents (q - offset) * scale.

    For one scale per index of an axis, pass `scales` and `quantization_dim`.
    """

    shape: Shape
    data_type: DataType
    scale: float = 1.0
    offset: int = 0
    constant: bool = False
    scales: tuple[float, ...] = ()
    quantization_dim: int | None = None

    def __init__(
        self,
        shape: Iterable[int],
        data_type: DataType,
        scale: float = 1.0,
        offset: int = 0,
        constant: bool = False,
        scales: Iterable[float] = (),
        quantization_dim: int | None = None,
    ) -> None:
        if not isinstance(data_type, DataType):
            raise DataTypeError(f"data_type must be a DataType such as DataType.FLOAT32, not {data_type!r}")
        try:
            self.shape = tuple(map(as_size, shape))
            self.scale, self.offset = float(scale), operator.index(offset)
            self.scales = tuple(map(float, scales))
        except (TypeError, ValueError):
            raise DataTypeError(
                "TensorInfo takes integers for its shape and offset, and numbers for its scales; "
                f"got shape {shape!r}, scale {scale!r} and offset {offset!r}"
            ) from None
        self.data_type, self.constant, self.quantization_dim = data_type, bool(constant), quantization_dim
        self.__post_init__()

    def __post_init__(self) -> None:
        if any(size < 0 for size in self.shape):
            raise InvalidArgumentError(f"a shape cannot hold a negative size, got {self.shape}")

    def check_quantization(self) -> None:
        """Raises unless the scales and the offset describe real numbers."""
        if not self.is_quantized():
            return
        for scale in self.get_quantization_scales():
            if not MIN_SCALE <= scale <= _MAX_SCALE:
                raise InvalidArgumentError(f"a quantization scale must be positive and finite, got {scale}")
        limits = np.iinfo(self.dtype)
        if not limits.min <= self.offset <= limits.max:
            bounds = f"{limits.min} to {limits.max}"
            raise InvalidArgumentError(f"the offset {self.offset} is outside {self.data_type.name}'s range, {bounds}")
        axis = self.quantization_dim
        if self.scales and (axis is None or self.shape[axis : axis + 1] != (len(self.scales),)):
            raise InvalidArgumentError(f"{len(self.scales)} scales do not fit axis {axis} of shape {self.shape}")

    def __str__(self) -> str:
        return f"{self.data_type.name}[{'×'.join(map(str, self.shape))}]"

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.data_type.numpy

    def with_shape(self, shape: Iterable[int]) -> "TensorInfo":
        return replace(self, shape=tuple(shape))

    def zeros(self) -> np.ndarray:
        """Returns an array filled with the zero point."""
        return np.full(self.shape, self.offset, self.dtype)

    def get_shape(self) -> TensorShape:
        return TensorShape(self.shape)

    def get_data_type(self) -> DataType:
        return self.data_type

    def get_quantization_scale(self) -> float:
        return self.scale

    def get_quantization_scales(self) -> tuple[float, ...]:
        return self.scales or (self.scale,)

    def get_quantization_offset(self) -> int:
        return self.offset

    def get_quantization_dim(self) -> int | None:
        return self.quantization_dim

    def get_num_dimensions(self) -> int:
        return len(self.shape)

    def get_num_elements(self) -> int:
        return math.prod(self.shape)

    def get_num_bytes(self) -> int:
        return self.get_num_elements() * self.dtype.itemsize

    def is_quantized(self) -> bool:
        return self.data_type.is_quantized

    def is_constant(self) -> bool:
        return self.constant

    def has_per_axis_quantization(self) -> bool:
        return bool(self.scales)

    def is_type_space_match(self, other: "TensorInfo") -> bool:
        """Whether a stored value represents the same real number in both tensors."""
        if self.data_type is not other.data_type:
            return False
        scales, other_scales = (np.array(info.get_quantization_scales(), np.float32) for info in (self, other))
        return not self.is_quantized() or (self.offset == other.offset and np.array_equal(scales, other_scales))

    def set_shape(self, shape: Sequence[int]) -> None:
        self.shape = self.with_shape(shape).shape

    def set_data_type(self, data_type: DataType) -> None:
        self.data_type = replace(self, data_type=data_type).data_type

    def set_quantization_scale(self, scale: float) -> None:
        self.scale = replace(self, scale=scale).scale

    def set_quantization_scales(self, scales: Sequence[float]) -> None:
        self.scales = replace(self, scales=tuple(scales)).scales

    def set_quantization_offset(self, offset: int) -> None:
        self.offset = replace(self, offset=offset).offset

    def set_quantization_dim(self, axis: int | None) -> None:
        self.quantization_dim = axis

    def set_constant(self, constant: bool = True) -> None:
        self.constant = constant
