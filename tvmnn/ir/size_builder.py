"""Builds the tensors that hold symbolic sizes, and reconciles sizes that must be equal at run time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tvmnn.ir.ops.sizes import Iota, SizeTensor
from tvmnn.ir.ops.strided_copy import View
from tvmnn.ir.values import Value, emit_op, make_constant
from tvmnn.support.sizes import is_symbolic, require_equal
from tvmnn.tensors import DataType, TensorInfo


def make_size_tensor(elements: Any, data_type: DataType = DataType.SIGNED64) -> Value:
    """A tensor of `elements`, which is array-like. It is a constant unless some are symbolic."""
    array = np.array(elements, object)
    info, flat = TensorInfo(array.shape, data_type), tuple(array.flat)
    if not is_symbolic(flat):
        return make_constant(array.astype(info.dtype), info)
    return emit_op(SizeTensor(flat), [_make_placeholder()], info)


def get_size_elements(value: Value) -> np.ndarray | None:
    """The elements of a `SizeTensor`, as an array of objects."""
    producer = value.get_producer(SizeTensor)
    return np.array(producer.operation.elements, object).reshape(value.shape) if producer else None


def make_iota(count: int, start: int = 0, step: int = 1, data_type: DataType = DataType.SIGNED32) -> Value:
    return emit_op(Iota(start, step), [_make_placeholder()], TensorInfo([count], data_type))


def unify_axes(values: Sequence[Value], axes: Sequence[int], may_broadcast: bool) -> list[Value]:
    """Views `values` with one size along their `axes`, which are negative. A guard checks that the sizes are equal."""
    sizes = {i: x.shape[axis] for i, (x, axis) in enumerate(zip(values, axes, strict=True)) if -axis <= len(x.shape)}
    sizes = {index: size for index, size in sizes.items() if size != 1 or not may_broadcast}
    results = list(values)
    if not is_symbolic(*sizes.values()):
        return results
    common = min(sizes.values(), key=lambda size: (is_symbolic(size), "min(" in str(size)))
    for index, size in sizes.items():
        if size != common:
            require_equal(common, size)
            shape = list(values[index].shape)
            shape[axes[index]] = common
            results[index] = emit_op(View(0), [values[index]], values[index].info.with_shape(shape))
    return results


def _make_placeholder() -> Value:
    return make_constant(np.zeros((), np.int32))
