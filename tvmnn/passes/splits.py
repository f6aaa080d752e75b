"""Removes the copies around a concatenation that is split again, as in the blocks and the head of a detector."""

from dataclasses import replace
from typing import Any

import numpy as np

from tvmnn.ir import builder
from tvmnn.ir.graph import Graph
from tvmnn.ir.ops.contraction import Contraction, Convolution
from tvmnn.ir.ops.indexing import Concatenation
from tvmnn.ir.ops.map_reduce import MapReduce
from tvmnn.ir.ops.strided_copy import StridedCopy, View
from tvmnn.ir.values import Node, Value, emit_op, inherit_names, make_constant
from tvmnn.passes.context import PassContext

#: A narrower convolution would fill too few vectors to amortize its own loads of the source.
_MIN_SPLIT_CHANNELS = 16


def hoist_slice(node: Node[StridedCopy], context: PassContext) -> Value | None:
    """If a tensor is only split, each part is built from its own operands, and the tensor is never formed."""
    source = node.inputs[0]
    slices = [selection for user in context.graph.get_users(source) if user and (selection := _find_slice(user))]
    if len(slices) < len(context.graph.get_users(source)) or not (selection := _find_slice(node)):
        return None
    axis, indices = selection
    if any(other_axis != axis for other_axis, _ in slices) or sum(len(x) for _, x in slices) > source.shape[axis]:
        return None
    return _slice_producer(source, axis, indices, context.graph)


def distribute_over_concatenation(node: Node[MapReduce], context: PassContext) -> Value | None:
    """Applies a function of a concatenation to its inputs instead, if it then becomes the epilogue of each."""
    op, graph = node.operation, context.graph
    concatenation = graph.get_single_use_producer(node.inputs[0], Concatenation)
    if not (concatenation and len(node.inputs) == 1 and op.is_elementwise and op.source.shape == op.shape):
        return None
    if not all(_is_rearranged_contraction(value, graph) for value in concatenation.inputs):
        return None
    parts = [builder.map_stored(op.expr, [x], op.result.with_shape(x.shape), op.accuracy) for x in concatenation.inputs]
    return inherit_names(builder.concatenate(parts, concatenation.operation.axis), concatenation)


def _is_rearranged_contraction(value: Value, graph: Graph) -> bool:
    while not graph.is_shared(value) and value.producer:
        op = value.producer.operation
        if not (isinstance(op, View) or (isinstance(op, StridedCopy) and op.permutation)):
            return isinstance(op, Contraction)
        value = value.producer.inputs[0]
    return False


def _find_slice(node: Node[Any]) -> tuple[int, range] | None:
    """The axis and the indices, if the node only selects consecutive indices along one axis."""
    op = node.operation
    if not isinstance(op, StridedCopy) or not op.is_same_format:
        return None
    index_maps = [(index_map.source_axis, index_map.step, index_map.extent) for index_map in op.index_maps]
    if len(op.source.shape) != len(index_maps) or index_maps != [(i, 1, n) for i, n in enumerate(op.result.shape)]:
        return None
    ranges = [range(start, start + size) for start, size in zip(op.origin, op.result.shape, strict=True)]
    axes = [axis for axis, size in enumerate(op.source.shape) if ranges[axis] != range(size)]
    return (axes[0], ranges[axes[0]]) if len(axes) == 1 and not op.is_axis_padded(axes[0]) else None


def _slice_producer(value: Value, axis: int, indices: range, graph: Graph) -> Value | None:
    """Returns None unless the slice needs no copy."""
    if not (node := value.producer) or not indices:
        return None
    op, source = node.operation, node.inputs[0]
    shape = (*value.shape[:axis], len(indices), *value.shape[axis + 1 :])
    if isinstance(op, Convolution):
        return _slice_channels(node, indices) if axis == 3 else None
    if isinstance(op, Concatenation) and op.axis == axis:
        starts = np.cumsum([0, *(x.shape[axis] for x in node.inputs)]).tolist()
        if indices.start not in starts or indices.stop not in starts:
            return None
        parts = list(node.inputs[starts.index(indices.start) : starts.index(indices.stop)])
        return parts[0] if len(parts) == 1 else inherit_names(builder.concatenate(parts, axis), node)
    if any(map(graph.is_shared, node.inputs)):
        return None
    if isinstance(op, Concatenation):
        parts = [part for x in node.inputs if (part := _slice_producer(x, axis, indices, graph))]
        return inherit_names(builder.concatenate(parts, op.axis), node) if len(parts) == len(node.inputs) else None
    is_reshape = isinstance(op, View) and op.is_same_format and op.source.get_num_bytes() == op.result.get_num_bytes()
    if is_reshape and source.shape[: axis + 1] == value.shape[: axis + 1]:
        return (part := _slice_producer(source, axis, indices, graph)) and builder.reshape(part, shape)
    return None


def _slice_channels(node: Node[Convolution], channels: range) -> Value | None:
    """Only for a 1×1 window. Larger ones would repeat the padding or the Winograd transform of the source."""
    op, (source, *parameters) = node.operation, node.inputs
    is_pointwise = op.window == (1, 1) and op.groups == 1 and not op.epilogue_inputs
    if not is_pointwise or len(channels) % _MIN_SPLIT_CHANNELS or any(value.array is None for value in parameters):
        return None

    def slice_parameter(value: Value) -> Value:
        assert value.array is not None
        array, info = value.array[channels.start : channels.stop], value.info
        info = replace(info, scales=info.scales[channels.start : channels.stop]) if info.scales else info
        return make_constant(array, info.with_shape(array.shape))

    result = op.result.with_shape((*op.result.shape[:3], len(channels)))
    return inherit_names(emit_op(op, [source, *map(slice_parameter, parameters)], result), node)
