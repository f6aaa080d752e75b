"""ONNX's indexing operators. An out-of-range index raises an error."""

import math
import operator

import numpy as np

from tvmnn import layers
from tvmnn.importers.onnx.operands import (
    apply_copy_layer,
    flatten_value,
    is_float,
    reinterpret_for_layer,
    reinterpret_value,
    require_types,
    reshape_value,
)
from tvmnn.importers.onnx.reader import OnnxOperator
from tvmnn.importers.operator import Converter
from tvmnn.ir import array_builder, builder, scalar_functions
from tvmnn.ir.array_builder import Function, cast_value, compute_elementwise, make_axis_indices
from tvmnn.ir.scalar_expr import Op, ScalarExpr
from tvmnn.ir.shapes import check_argument, check_size, resolve_axis
from tvmnn.ir.values import Value
from tvmnn.layers import LayerType
from tvmnn.layers.indexing import compute_row_indices, split_indexed_shape
from tvmnn.support.errors import InvalidArgumentError
from tvmnn.tensors import DataType

_REDUCTIONS: dict[str, Function] = {
    "add": scalar_functions.add,
    "mul": scalar_functions.multiply,
    "max": scalar_functions.make_op_function(Op.MAXIMUM),
    "min": scalar_functions.make_op_function(Op.MINIMUM),
}
_BOOLEAN_REDUCTIONS: dict[str, Function] = _REDUCTIONS | {"add": operator.or_}


def _check_indices(op: OnnxOperator) -> tuple[Value, int]:
    """Returns input 1 with a bounds check, and the axis that it indexes."""
    axis, (indices,) = op.get_axis(0), require_types("i", op[1])
    return builder.check_indices(indices, op[0].shape[axis]), axis


def _convert_gather(op: OnnxOperator) -> Value:
    indices, axis = _check_indices(op)
    return apply_copy_layer(LayerType.GATHER, layers.GatherDescriptor(axis), op[0], indices)


def _convert_gather_nd(op: OnnxOperator) -> Value:
    """Implements `batch_dims` by prepending the batch coordinates to each index tuple."""
    (x, indices), batch_dims = (op[0], *require_types("i", op[1])), op.get_attribute("batch_dims", 0)
    index_shape, depth = indices.shape[:-1], batch_dims + indices.shape[-1]
    check_argument(
        batch_dims >= 0 and index_shape[:batch_dims] == x.shape[:batch_dims],
        f"indices of shape {indices.shape} with batch_dims = {batch_dims} do not match input shape {x.shape}",
    )
    column_shape = (*index_shape, 1)
    columns = [builder.broadcast_to(make_axis_indices(indices.shape, axis), column_shape) for axis in range(batch_dims)]
    full_indices = builder.concatenate([*columns, indices], len(index_shape), indices.info)
    return reshape_value(apply_copy_layer(LayerType.GATHER_ND, None, x, full_indices), [*index_shape, *x.shape[depth:]])


def build_scatter(reduction: str, x: Value, indices: Value, updates: Value) -> Value:
    data_type = require_types("fiub", x, updates)[0].info.data_type
    if reduction != "none" and not is_float(x):  # Unlike the layer's quantized values, ONNX's integers wrap.
        leading, trailing = split_indexed_shape(x.shape, require_types("i", indices)[0].shape)
        rows, matrix_shape = compute_row_indices(indices, leading), (math.prod(leading), math.prod(trailing))
        combine = (_BOOLEAN_REDUCTIONS if data_type is DataType.BOOLEAN else _REDUCTIONS)[reduction]
        matrix, updates = reshape_value(x, matrix_shape), reshape_value(updates, (*rows.shape, matrix_shape[1]))
        return reshape_value(builder.scatter(matrix, rows, updates, combine), x.shape)
    if data_type is DataType.BOOLEAN:
        x, updates = (reinterpret_value(value, DataType.QASYMM_U8) for value in (x, updates))
    parameters = layers.ScatterNdDescriptor(layers.ScatterNdFunction[reduction.replace("none", "update").upper()])
    scattered = apply_copy_layer(LayerType.SCATTER_ND, parameters, x, indices, reinterpret_for_layer(updates))
    return reinterpret_value(scattered, data_type)


def _build_scatter(op: OnnxOperator, x: Value, indices: Value, updates: Value) -> Value:
    return build_scatter(op.get_choice("reduction", "none", *_REDUCTIONS), x, indices, updates)


def _convert_scatter_elements(op: OnnxOperator) -> Value:
    if op[1].shape != op[2].shape:
        raise InvalidArgumentError(f"the indices and the updates differ in shape: {op[1].shape} and {op[2].shape}")
    flat_indices = array_builder.compute_flat_indices(op[0].shape, *_check_indices(op))
    x, indices = flatten_value(op[0]), reshape_value(flat_indices, [op[1].info.get_num_elements(), 1])
    return reshape_value(_build_scatter(op, x, indices, flatten_value(op[2])), op[0].shape)


def _convert_one_hot(op: OnnxOperator) -> Value:
    indices, depth = op[0], int(op.get_constant_list(1)[0])
    check_argument(op[2].shape == (2,), f"the values must have shape (2,), got {op[2].shape}")
    check_size([*indices.shape, depth])
    axis = resolve_axis(op.get_attribute("axis", -1), len(indices.shape) + 1)
    expanded_indices = reshape_value(indices, [*indices.shape[:axis], 1, *indices.shape[axis:]])
    off, on = (builder.slice_axis(op[2], 0, range(value_index, value_index + 1)) for value_index in range(2))

    def select_value(off: ScalarExpr, on: ScalarExpr, index: ScalarExpr, class_index: ScalarExpr) -> ScalarExpr:
        index, class_index = index.cast("int64"), class_index.cast("int64")
        return (index.equals(class_index) | index.equals(class_index - depth)).select(on, off)

    class_indices = array_builder.make_axis_vector(np.arange(depth), axis, len(expanded_indices.shape))
    return compute_elementwise(select_value, off, on, expanded_indices, class_indices)


def _convert_reverse_sequence(op: OnnxOperator) -> Value:
    x, time_axis, batch_axis = op[0], op.get_choice("time_axis", 0, 1), op.get_attribute("batch_axis", 1)
    check_argument(
        batch_axis == 1 - time_axis and op[1].shape == x.shape[batch_axis : batch_axis + 1],
        f"sequence_lens {op[1].shape}, batch_axis = {batch_axis} and time_axis = {time_axis} do not match {x.shape}",
    )
    lengths = cast_value(builder.check_indices(op[1], x.shape[time_axis] + 1, allows_negative=False), DataType.SIGNED32)
    lengths = reshape_value(lengths, [x.shape[batch_axis], *[1] * (len(x.shape) - batch_axis - 1)])
    steps = make_axis_indices(x.shape, time_axis)
    time_indices = compute_elementwise(lambda t, n: (t < n).select(n - 1 - t, t), steps, lengths)
    return array_builder.take_along_axis(x, builder.broadcast_to(time_indices, x.shape), time_axis)


CONVERTERS: dict[str, Converter[OnnxOperator]] = {
    "Gather": _convert_gather,
    "GatherElements": lambda op: array_builder.take_along_axis(op[0], *_check_indices(op)),
    "GatherND": _convert_gather_nd,
    "OneHot": _convert_one_hot,
    "ReverseSequence": _convert_reverse_sequence,
    "Scatter": _convert_scatter_elements,
    "ScatterElements": _convert_scatter_elements,
    "ScatterND": lambda op: _build_scatter(op, op[0], op[1], op[2]),
}
