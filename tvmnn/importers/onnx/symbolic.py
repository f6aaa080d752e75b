"""Converts the operators whose operands have symbolic sizes, in their shapes or as their elements."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tvmnn.importers.onnx import arithmetic
from tvmnn.importers.onnx.reader import OnnxOperator, read_data_type
from tvmnn.importers.onnx.symbolic_resize import resize_symbolic
from tvmnn.importers.operator import Converter
from tvmnn.importers.symbolic import read_elements, select_elements, unify_shapes
from tvmnn.ir import builder
from tvmnn.ir.size_builder import get_size_elements, make_iota, make_size_tensor, unify_axes
from tvmnn.ir.values import Value
from tvmnn.layers.base import INDEX_TYPES
from tvmnn.support import sizes
from tvmnn.support.sizes import is_symbolic, make_range, require_equal, require_nonnegative
from tvmnn.tensors import DataType

Results = Value | Sequence[Value]


def _divide_sizes(dividend: int, divisor: int) -> int:
    """Rounds toward zero."""
    require_nonnegative(abs(divisor) - 1)
    return abs(dividend) // abs(divisor) * (1 if (dividend >= 0) == (divisor >= 0) else -1)


def _compare_sizes(first: int, second: int) -> bool:
    return first >= second >= first


_SIZE_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Abs": abs,
    "Add": operator.add,
    "Div": _divide_sizes,
    "Equal": _compare_sizes,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Max": lambda *values: functools.reduce(sizes.max_size, values),
    "Min": lambda *values: functools.reduce(sizes.min_size, values),
    "Mod": operator.mod,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Sub": operator.sub,
    "Where": lambda condition, if_true, if_false: if_true if condition else if_false,
}
#: Each output element is an element of input 0, or for Concat of any input.
_SELECTING_OPS = frozenset(["Concat", "Flatten", "Gather", "Reshape", "Slice", "Split", "Squeeze", "Unsqueeze"])


def convert_symbolic(converter: Converter[OnnxOperator], op: OnnxOperator) -> Results:
    """Applies `converter`, after handling what it cannot do with symbolic sizes."""
    has_size_elements = any(get_size_elements(value) is not None for value in op.present_inputs)
    if has_size_elements and (results := _fold_sizes(converter, op)):
        return results
    if not has_size_elements and not is_symbolic([value.shape for value in op.present_inputs]):
        return converter(op)
    if op.op_type in arithmetic.CONVERTERS.keys() - {"CastLike", "Clip"} or op.op_type in ("Concat", "MatMul"):
        _unify_operands(op)
    adapter = _ADAPTERS.get(op.op_type)
    return (adapter and adapter(converter, op)) or converter(op)


def _fold_sizes(converter: Converter[OnnxOperator], op: OnnxOperator) -> Results | None:
    """Evaluates arithmetic on shapes at compile time. Other operators read the sizes at run time."""
    arrays: list[Any] = list(map(read_elements, op.present_inputs))
    data_type = op.present_inputs[-1 if op.op_type == "Where" else 0].info.data_type
    if data_type not in INDEX_TYPES or any(array is None for array in arrays):
        return None
    if op.op_type == "Cast" and (target_type := read_data_type(op.get_attribute("to"))) in INDEX_TYPES:
        return make_size_tensor(arrays[0], target_type)
    if op.op_type == "ReduceProd" and arrays[0].ndim == 1 and not op.get_attribute("noop_with_empty_axes"):
        op.get_attribute("axes")
        product = math.prod(arrays[0])
        return make_size_tensor([product] if op.get_attribute("keepdims", 1) else product, data_type)
    if op.op_type in _SIZE_FUNCTIONS and not op.get_attribute("fmod"):
        is_comparison = op.op_type.startswith(("Equal", "Greater", "Less"))
        elements = np.frompyfunc(_SIZE_FUNCTIONS[op.op_type], len(arrays), 1)(*arrays)
        return make_size_tensor(elements, DataType.BOOLEAN if is_comparison else data_type)
    if op.op_type in _SELECTING_OPS:
        return select_elements(converter, op, arrays, len(arrays) if op.op_type == "Concat" else 1)
    return None


def _unify_operands(op: OnnxOperator) -> None:
    """Symbolic sizes that meet must be equal: an axis is never broadcast from a dynamic size of 1."""
    values, rank = op.present_inputs, max(len(value.shape) for value in op.present_inputs)
    axes = list(range(-rank, 0))
    if op.op_type == "Concat":
        del axes[op.get_axis()]
    elif op.op_type == "MatMul":
        values, axes = unify_axes(values, [-1, -min(len(values[1].shape), 2)], may_broadcast=False), axes[:-2]
    op.inputs = list(unify_shapes(values, axes, may_broadcast=op.op_type != "Concat"))


def _adapt_reshape(_: Converter[OnnxOperator], op: OnnxOperator) -> None:
    """A requested size of 0 would mean the input's size."""
    for axis, size in enumerate(op.get_constant_list(1)):
        if is_symbolic(size) and (size,) != op[0].shape[axis : axis + 1]:
            require_nonnegative(size - (not op.get_attribute("allowzero")))


def _adapt_squeeze(_: Converter[OnnxOperator], op: OnnxOperator) -> None:
    """Without axes, the rank of the result depends on which sizes are 1."""
    if op.get_attribute_or_input("axes", 1) is None:
        for size in filter(is_symbolic, op[0].shape):
            require_nonnegative(size - 2)


def _adapt_expand(_: Converter[OnnxOperator], op: OnnxOperator) -> None:
    target = op.get_constant_list(1)
    for axis in range(-min(len(target), len(op[0].shape)), 0):
        if 1 not in (size := op[0].shape[axis], target[axis]) and is_symbolic(size, target[axis]):
            require_equal(size, target[axis])
            target[axis] = size
    op.inputs[1] = make_size_tensor(target)


def _adapt_range(_: Converter[OnnxOperator], op: OnnxOperator) -> Value:
    (start,), (limit,), (step,) = map(op.get_constant_list, range(3))
    return make_iota(sizes.count_range(make_range(start, limit, step)), start, step, op[0].info.data_type)


def _adapt_gather(_: Converter[OnnxOperator], op: OnnxOperator) -> Value | None:
    """One fixed index into a dynamic axis, as for the first or the last token, is a slice."""
    x, axis, indices = op[0], op.get_axis(0), read_elements(op[1])
    if indices is None or indices.size != 1:
        return None
    index = indices.item() + x.shape[axis] if indices.item() < 0 else indices.item()
    for margin in (index, x.shape[axis] - index - 1):
        require_nonnegative(margin)
    selected = builder.slice_axis(x, axis, make_range(index, index + 1))
    return builder.reshape(selected, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


#: An adapter returns the results, or None after preparing the operator for its converter.
_ADAPTERS: dict[str, Callable[[Converter[OnnxOperator], OnnxOperator], Value | None]] = {
    "Expand": _adapt_expand,
    "Gather": _adapt_gather,
    "Range": _adapt_range,
    "Reshape": _adapt_reshape,
    "Resize": resize_symbolic,
    "Squeeze": _adapt_squeeze,
    "Upsample": resize_symbolic,
}
