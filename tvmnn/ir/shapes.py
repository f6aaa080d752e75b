"""Shape arithmetic and its validation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tvmnn.support.errors import LayerValidationError, UnimplementedError
from tvmnn.support.sizes import is_symbolic
from tvmnn.tensors import Shape

ELEMENT_LIMIT = 2**31 - 2**20  # Kernels use 32-bit indices, which may run slightly past the end.
RANK_LIMIT = 16


def check_argument(condition: object, reason: str) -> None:
    if not condition:
        raise LayerValidationError(reason)


def check_size(shape: Sequence[int]) -> None:
    """Validates a model tensor's shape. An empty tensor's nonzero axes count, as index tables are built for them."""
    if len(shape) > RANK_LIMIT:
        raise UnimplementedError(f"a tensor of {len(shape)} axes has more than the limit of {RANK_LIMIT}")
    check_element_count(shape)


def check_element_count(shape: Sequence[int], role: str = "the shape") -> None:
    if not is_symbolic(shape) and math.prod(filter(None, shape)) > ELEMENT_LIMIT:
        raise UnimplementedError(f"{role} {tuple(shape)} has more than the limit of {ELEMENT_LIMIT:,} elements")


def resolve_axis(axis: int, rank: int) -> int:
    """A negative axis counts from the end."""
    check_argument(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def broadcast_shapes(shapes: Sequence[Shape]) -> Shape:
    try:
        return _broadcast_symbolic(shapes) if is_symbolic(shapes) else np.broadcast_shapes(*shapes)
    except ValueError:
        raise LayerValidationError(f"the shapes {', '.join(map(str, shapes))} do not broadcast together") from None


def _broadcast_symbolic(shapes: Sequence[Shape]) -> Shape:
    rank, result = max(map(len, shapes)), []
    for sizes in zip(*(expand_rank(shape, rank) for shape in shapes), strict=True):
        (size,) = set(sizes) - {1} or {1}
        result.append(size)
    return tuple(result)


def has_stride(size: int) -> bool:
    """Whether an axis may have a second index. Unlike `size > 1`, it records no guard for a symbolic size."""
    return size not in (0, 1)


def expand_rank(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def reduce_shape(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def get_dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True)
class Axis:
    """One loop over several tensors."""

    size: int
    strides: tuple[int, ...]  # One for each tensor.
    is_reduced: bool = False


def build_axes(shape: Shape, strides: Sequence[Sequence[int]], reduce_axes: Sequence[int] = ()) -> list[Axis]:
    """`strides` holds each tensor's strides along `shape`."""
    return [Axis(size, tuple(x[axis] for x in strides), axis in reduce_axes) for axis, size in enumerate(shape)]


def merge_axes(axes: Sequence[Axis]) -> list[Axis]:
    """The fewest axes that visit the same elements in the same order."""
    merged: list[Axis] = []
    for axis in (axis for axis in axes if axis.size != 1):
        outer_strides = tuple(stride * axis.size for stride in axis.strides)
        is_contiguous = bool(merged) and (merged[-1].strides, merged[-1].is_reduced) == (outer_strides, axis.is_reduced)
        merged.append(Axis(merged.pop().size * axis.size, axis.strides, axis.is_reduced) if is_contiguous else axis)
    return merged
