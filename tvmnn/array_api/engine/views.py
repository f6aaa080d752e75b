"""Builds IR values from strided views of other values."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tvmnn.array_api.array import Array
from tvmnn.array_api.engine.host import find_memory_order
from tvmnn.array_api.storage import as_tensor
from tvmnn.ir import builder
from tvmnn.ir.eager_kernel import SHUFFLED_STRIDES
from tvmnn.ir.ops.base import ReduceOp
from tvmnn.ir.ops.map_reduce import Access
from tvmnn.ir.ops.strided_copy import IndexMap
from tvmnn.ir.scalar_expr import ScalarExpr, get_storage_dtype
from tvmnn.ir.shapes import ELEMENT_LIMIT, get_dense_strides
from tvmnn.ir.values import Value, make_constant
from tvmnn.support.errors import UnimplementedError
from tvmnn.tensors import Shape, TensorInfo

_MIN_TRANSPOSE_SIZE = 1024


@dataclass(frozen=True)
class View:
    """A strided view of a real value. The view of a complex array has a last axis of size 2."""

    value: Value
    shape: Shape
    access: Access

    @classmethod
    def from_value(cls, value: Value) -> "View":
        return cls(value, value.shape, Access(0, get_dense_strides(value.shape)))

    @property
    def is_dense(self) -> bool:
        steps = zip(self.shape, self.access.strides, get_dense_strides(self.shape), strict=True)
        return all(size == 1 or stride == dense_stride for size, stride, dense_stride in steps)

    def get_broadcast_access(self, shape: Shape) -> Access:
        strides = (stride * (size > 1) for stride, size in zip(self.access.strides, self.shape, strict=True))
        return Access(self.access.start, (*[0] * (len(shape) - len(self.shape)), *strides))

    def to_dense(self) -> Value:
        info = self.value.info.with_shape(self.shape)
        if self.is_dense or not math.prod(self.shape):
            return builder.view(self.value, info, self.access.start)
        if transposed := self._build_transpose():
            return transposed
        return build_map_reduce(ScalarExpr.operand(0, get_storage_dtype(info)), [self], self.shape, info)

    def to_flat(self, *trailing_sizes: int) -> Value:
        return builder.reshape(self.to_dense(), [math.prod(self.shape), *trailing_sizes])

    def materialize_transpose(self) -> "View":
        """A large transpose is faster as a separate tiled kernel than as strided loads in its consumer."""
        return View.from_value(transposed) if (transposed := self._build_transpose()) else self

    def _build_transpose(self) -> Value | None:
        strides, axes = self.access.strides, [axis for axis, size in enumerate(self.shape) if size > 1]
        order = sorted(axes, key=lambda axis: -strides[axis])
        access = Access(self.access.start, tuple(strides[axis] for axis in order))
        source = View(self.value, tuple(self.shape[axis] for axis in order), access)
        is_small = math.prod(self.shape) < _MIN_TRANSPOSE_SIZE
        if is_small or strides[axes[-1]] <= max(SHUFFLED_STRIDES) or not source.is_dense:
            return None
        index_maps = [IndexMap(self.shape[axis], order.index(axis)) for axis in axes]
        return builder.reshape(builder.strided_copy(source.to_dense(), index_maps, [0] * len(axes)), self.shape)


def build_map_reduce(
    expr: ScalarExpr,
    views: Sequence[View],
    shape: Shape,
    result: TensorInfo,
    reduced: Shape = (),
    reduce_op: ReduceOp = ReduceOp.SUM,
) -> Value:
    if math.prod(shape[axis] for axis in reduced) > ELEMENT_LIMIT:
        raise UnimplementedError(f"a reduction of {shape} has more than the limit of {ELEMENT_LIMIT:,} terms")
    views = views if reduced else [view.materialize_transpose() for view in views]
    accesses = [view.get_broadcast_access(shape) for view in views]
    order = _select_loop_order(accesses, shape, reduced) if reduced else range(len(shape))
    accesses = [Access(access.start, tuple(access.strides[axis] for axis in order)) for access in accesses]
    loops, reduce_axes = tuple(shape[axis] for axis in order), [i for i, axis in enumerate(order) if axis in reduced]
    return builder.map_reduce(expr, [view.value for view in views], accesses, loops, result, reduce_axes, reduce_op)


def _select_loop_order(accesses: Sequence[Access], shape: Shape, reduced: Shape) -> list[int]:
    """Reduced axes follow the memory order of an operand that is not broadcast. The others keep their order."""
    kept = (axis for axis in range(len(shape)) if axis not in reduced and shape[axis] > 1)
    order = find_memory_order(shape, (access.strides for access in accesses))
    return [axis if axis in reduced or shape[axis] == 1 else next(kept) for axis in order]


def get_view(x: Array) -> View:
    assert x._storage
    real = as_tensor(x._data)
    return View(x._storage.value, real.shape, x._storage.get_access(real))


def find_slice(view: View, sizes: Shape) -> list[range] | None:
    """The index range on each axis of a tensor of shape `sizes`, if `view` is a unit-step slice of it."""
    origin, strides = np.unravel_index(view.access.start, sizes) if sizes else (), get_dense_strides(sizes)
    axes = [(stride, size) for stride, size in zip(view.access.strides, view.shape, strict=True) if size > 1]
    ranges = [range(first, first + (axes.pop(0)[1] if size > 1 and axes and axes[0][0] == dense_stride else 1))
           for first, size, dense_stride in zip(map(int, origin), sizes, strides, strict=True)]  # fmt: skip
    return ranges if not axes and all(span.stop <= size for span, size in zip(ranges, sizes, strict=True)) else None


def overwrite_slice(ranges: Sequence[range], old: View, new: View) -> Value:
    info, sizes = old.value.info, old.value.shape
    index_maps = [IndexMap(size, axis) for axis, size in enumerate(sizes)]
    block = builder.reshape(new.to_dense(), list(map(len, ranges)))
    padded = builder.strided_copy(block, index_maps, [-span.start for span in ranges])
    flags = [np.isin(np.arange(size), span).astype(np.int32) for span, size in zip(ranges, sizes, strict=True)]
    views = [View.from_value(value) for value in (padded, old.value, *map(make_constant, np.ix_(*flags)))]
    inside = functools.reduce(ScalarExpr.__and__, (ScalarExpr.operand(2 + axis, "int32") for axis in range(len(sizes))))
    expr = inside.cast("bool").select(*(ScalarExpr.operand(slot, get_storage_dtype(info)) for slot in range(2)))
    return build_map_reduce(expr, views, sizes, info)
