"""Moves transpositions and reshapes towards the outputs, until they cancel.

A channels-first convolution is lowered to a channels-last one between two transpositions. Afterwards, only
those at the network's inputs and outputs remain.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tvmnn.ir import builder
from tvmnn.ir.ops.indexing import ArgExtreme, Concatenation
from tvmnn.ir.ops.map_reduce import Access, MapReduce
from tvmnn.ir.ops.pool import Pool
from tvmnn.ir.ops.resize import Resize
from tvmnn.ir.ops.strided_copy import StridedCopy, View
from tvmnn.ir.shapes import expand_rank
from tvmnn.ir.values import Node, Value, emit_op
from tvmnn.passes.context import PassContext
from tvmnn.support.sizes import is_known_equal
from tvmnn.tensors import Shape, TensorInfo


def sink_rearrangements(node: Node[Any], context: PassContext) -> Value | None:
    op, source, result = node.operation, node.inputs[0], node.outputs[0].info
    if isinstance(op, StridedCopy) and op.permutation:
        return _compose_transpose(source, op.permutation)
    if isinstance(op, View) and (axes := _get_permutation(source)) and _renames_sizes(op):
        inner = _undo_transposition(source, axes)
        return builder.transpose(builder.reshape(inner, _permute_items(result.shape, _invert_permutation(axes))), axes)
    if isinstance(op, View):
        return builder.view(source, result, op.start)
    if isinstance(op, MapReduce) and op.is_elementwise:
        return _sink_elementwise(op, node.inputs, result)
    if not (axes := _get_permutation(source)) or len(result.shape) != len(axes):
        return None
    inverse = _invert_permutation(axes)
    if isinstance(op, MapReduce) and op.is_dense_reduction:
        shape, reduce_axes = _permute_items(source.shape, inverse), sorted(axes[x] for x in op.reduce_axes)
        accesses = (Access.from_broadcast(shape, len(shape)),)
        op = replace(op, shape=shape, accesses=accesses, reduce_axes=tuple(reduce_axes))
    elif isinstance(op, Pool | Resize) and op.axis == 2 and axes == builder.TO_CHANNELS_FIRST:
        op = replace(op, axis=1)
    elif isinstance(op, StridedCopy) and _preserves_axes(op):
        index_maps = tuple(replace(op.index_maps[axis], source_axis=axes[axis]) for axis in inverse)
        op = replace(op, index_maps=index_maps, origin=_permute_items(op.origin, inverse))
    elif isinstance(op, Concatenation | ArgExtreme) and all(_is_free_to_transpose(x, axes) for x in node.inputs):
        op = replace(op, axis=axes[op.axis])
    else:
        return None
    inputs = [_undo_transposition(value, axes) for value in node.inputs]
    return _compose_transpose(emit_op(op, inputs, result.with_shape(_permute_items(result.shape, inverse))), axes)


def _renames_sizes(view: View) -> bool:
    """Whether it only replaces symbolic sizes with others that a guard has made equal."""
    old, new = view.source.shape, view.result.shape
    is_comparable = old != new and len(old) == len(new) and view.is_same_format
    return is_comparable and all(map(is_known_equal, old, new))


def _preserves_axes(copy: StridedCopy) -> bool:
    return [(x.source_axis, x.extent) for x in copy.index_maps] == list(enumerate(copy.result.shape))


def _sink_elementwise(op: MapReduce, inputs: Sequence[Value], result: TensorInfo, may_reshape: bool = True) -> Value:
    for full_operand in (value for value in inputs if value.shape == result.shape):
        if (axes := _get_permutation(full_operand)) and all(_is_free_to_transpose(value, axes) for value in inputs):
            inner = result.with_shape(_permute_items(result.shape, _invert_permutation(axes)))
            sunk = _sink_elementwise(op, [_undo_transposition(x, axes) for x in inputs], inner)
            return _compose_transpose(sunk, axes)
        view = full_operand.get_producer(View) if may_reshape else None
        if view and (base := view.inputs[0]).producer and base.shape != full_operand.shape:
            shapes = [shape for x in inputs if (shape := _undo_reshape(x.shape, result.shape, base.shape)) is not None]
            if len(shapes) == len(inputs) and base.info.get_num_elements() == result.get_num_elements():
                reshaped = list(map(builder.reshape, inputs, shapes))
                sunk = _sink_elementwise(op, reshaped, result.with_shape(base.shape), may_reshape=False)
                return builder.reshape(sunk, result.shape)
    return builder.map_stored(op.expr, inputs, result, op.accuracy)


def _undo_reshape(operand: Shape, new_shape: Shape, old_shape: Shape) -> Shape | None:
    """The shape in which `operand` broadcasts against `old_shape` as it does against `new_shape`, if there is one."""
    if expand_rank(operand, len(new_shape)) == new_shape:
        return old_shape
    tail = tuple(itertools.dropwhile(lambda size: size == 1, operand))
    if tail == new_shape[len(new_shape) - len(tail) :] == old_shape[max(len(old_shape) - len(tail), 0) :]:
        return tail
    # Leading axes of size 1, such as a matmul's batch axis, do not affect the operand.
    return operand if len(old_shape) > len(new_shape) and expand_rank(new_shape, len(old_shape)) == old_shape else None


def _get_permutation(value: Value) -> Shape | None:
    producer = value.get_producer(StridedCopy)
    return producer.operation.permutation if producer else None


def _invert_permutation(axes: Sequence[int]) -> Shape:
    return tuple(axes.index(axis) for axis in range(len(axes)))


def _permute_items(items: Sequence[int], axes: Sequence[int]) -> Shape:
    return tuple(items[axis] for axis in axes)


def _compose_transpose(value: Value, axes: Sequence[int]) -> Value:
    if value.producer and (producer_axes := _get_permutation(value)):
        return builder.transpose(value.producer.inputs[0], _permute_items(producer_axes, axes))
    return builder.transpose(value, axes)


def _is_free_to_transpose(value: Value, axes: Shape) -> bool:
    """Whether `_undo_transposition` costs nothing at run time."""
    order = [axis for axis, size in zip(axes, expand_rank(value.shape, len(axes)), strict=True) if size != 1]
    return value.array is not None or _get_permutation(value) == axes or order == sorted(order)


def _undo_transposition(value: Value, axes: Shape) -> Value:
    shape, inverse = expand_rank(value.shape, len(axes)), _invert_permutation(axes)
    if value.array is None and _get_permutation(value) != axes:
        return builder.reshape(value, _permute_items(shape, inverse))
    return _compose_transpose(builder.reshape(value, shape), inverse)
