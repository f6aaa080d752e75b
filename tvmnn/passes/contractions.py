"""Folds the operators around a convolution or a matmul into its pads, weights, bias and clamp."""

from dataclasses import replace
from typing import cast

import numpy as np

from tvmnn.hardware.target import CpuTarget
from tvmnn.ir import builder
from tvmnn.ir.ops.contraction import Contraction, Convolution, Epilogue, MatMul
from tvmnn.ir.ops.map_reduce import MapReduce
from tvmnn.ir.ops.strided_copy import StridedCopy
from tvmnn.ir.scalar_expr import Op, ScalarExpr, load_decoded
from tvmnn.ir.values import Node, Value, emit_op, inherit_names, make_constant
from tvmnn.layers.base import LayerOp
from tvmnn.layers.contractions import BYTE_TYPES
from tvmnn.layers.layer_type import LayerType
from tvmnn.passes.context import PassContext
from tvmnn.tensors import DataType, TensorInfo

#: Folded weights stay this far inside float32's range, so that their products and Winograd transforms do too.
_MIN_WEIGHT, _MAX_WEIGHT = 1e-30, 1e15


def fold_pads(node: Node[Convolution], context: PassContext) -> Value | None:
    # At the input of a channels-first network, a transposition separates the padding from the convolution.
    transposition = context.graph.get_single_use_producer(node.inputs[0], StridedCopy)
    axes = transposition.operation.permutation if transposition else None
    padded, axes = (transposition.inputs[0], axes) if transposition and axes else (node.inputs[0], (0, 1, 2, 3))
    padding = padded.get_producer(StridedCopy)
    if not padding or not padding.operation.is_same_format:
        return None
    copy, source = padding.operation, padding.inputs[0]
    index_maps = [(index_map.source_axis, index_map.step, index_map.extent) for index_map in copy.index_maps]
    if copy.fill or len(source.shape) != 4 or index_maps != [(axis, 1, size) for axis, size in enumerate(padded.shape)]:
        return None
    pads_before = np.negative(copy.origin)
    added_pads = np.stack([pads_before, np.subtract(padded.shape, source.shape) - pads_before], axis=1)[list(axes)]
    if added_pads.min() < 0 or added_pads[[0, 3]].any():
        return None
    (top, bottom), (left, right) = (added_pads[1:3] + node.operation.pads).tolist()
    convolution = replace(node.operation, pads=((top, bottom), (left, right)))
    result = emit_op(convolution, [builder.transpose(source, axes), *node.inputs[1:]], node.outputs[0].info)
    return inherit_names(result, padding, node)


def narrow_hybrid_weights(node: Node[LayerOp], context: PassContext) -> Value | None:
    """A float layer that is bound by reading its 8-bit weights reads them as float16, which holds them exactly."""
    op, result = node.operation, node.outputs[0].info
    if op.layer_type is not LayerType.FULLY_CONNECTED or not (_is_float32(op.inputs[0]) and _is_float32(result)):
        return None
    (source, weights, *bias), transposed = node.inputs, op.parameters.transpose_weight_matrix
    if weights.array is None or weights.info.data_type not in BYTE_TYPES:
        return None
    rows = builder.reshape(source, (1, result.shape[0], weights.shape[transposed]))
    matrix_info, product_info = builder.FLOAT.with_shape((1, *weights.shape)), result.with_shape((1, *result.shape))
    matmul = MatMul(
        False, Epilogue(builder.FLOAT), transposed, inputs=(rows.info, matrix_info), outputs=(product_info,)
    )
    if not matmul.is_weight_bound(cast(CpuTarget, context.platform.target)):
        return None
    # Each scale's power of two goes into the weights, so that the sums keep their range.
    scales = np.array(weights.info.get_quantization_scales(), np.float32)
    powers = np.exp2(np.clip(np.floor(np.log2(scales)), -14, 7))
    matrix = (weights.array.astype(np.float32) - weights.info.offset) * (powers[:, None] if transposed else powers)
    sums = builder.reshape(
        emit_op(matmul, [rows, make_constant(matrix.astype(np.float16)[None])], product_info), result.shape
    )
    return builder.map_elementwise(
        lambda x, scale, *shift: sum(shift, x * scale), sums, make_constant(scales / powers), *bias
    )


def fold_into_contraction(node: Node[MapReduce], context: PassContext) -> Value | None:
    """Folds a per-channel scale or shift, as in batch normalization, a clamp, or a quantization."""
    for slot, value in enumerate(node.inputs if node.operation.is_elementwise else ()):
        producer = context.graph.get_single_use_producer(value, Contraction)
        if producer and value.shape == node.outputs[0].shape and producer.operation.epilogue.post_ops is None:
            operand = load_decoded(slot, value.info)
            if folded := _fold_clamp(producer, node, operand) or _fold_affine(producer, node, operand):
                return inherit_names(folded, producer, node)
    return None


def _fold_clamp(producer: Node[Contraction], node: Node[MapReduce], operand: ScalarExpr) -> Value | None:
    expr, result, epilogue = node.operation.expr, node.outputs[0].info, producer.operation.epilogue
    quantizes = expr.op in (Op.QUANTIZE, Op.QUANTIZE_TO_EVEN)
    if quantizes or (expr.op is Op.CAST and result.data_type.is_float):
        expr = expr.arguments[0]
    if not result.is_type_space_match(epilogue.output_info):
        is_requantization = producer.operation.is_integer and quantizes and result.dtype.itemsize == 1
        if not (is_requantization and _is_float32(epilogue.output_info)):
            return None
        epilogue = replace(epilogue, output_info=result.with_shape(()))
    if expr.op is Op.CLAMP and epilogue.low is None and epilogue.high is None:
        expr, *bounds = expr.arguments
        low, high = (bound.literal_value if np.isfinite(bound.literal_value) else None for bound in bounds)
        epilogue = replace(epilogue, low=low, high=high)
    return emit_op(replace(producer.operation, epilogue=epilogue), producer.inputs, result) if expr == operand else None


def _fold_affine(producer: Node[Contraction], node: Node[MapReduce], operand: ScalarExpr) -> Value | None:
    expr, contraction, result = node.operation.expr, producer.operation, node.outputs[0].info
    source, weights, *bias = producer.inputs
    is_unclamped = (contraction.epilogue.low, contraction.epilogue.high) == (None, None)
    if not (is_unclamped and _is_float32(source.info) and _is_float32(result) and expr.op in (Op.ADD, Op.MULTIPLY)):
        return None
    others = [argument for argument in expr.arguments if argument != operand]
    term = _get_channel_constant(others[0], node) if len(others) == 1 else None
    shift = bias[0].array if bias else np.zeros(result.shape[-1], np.float32)
    if term is None or shift is None or not np.isfinite(term).all():
        return None
    with np.errstate(all="ignore"):
        shift = shift + term if expr.op is Op.ADD else shift * term
    if expr.op is Op.MULTIPLY:
        trailing_axis_count = int(contraction.transposed) if isinstance(contraction, MatMul) else 3
        scales = term.reshape(-1, *[1] * trailing_axis_count)
        if weights.array is None or not _is_float32(weights.info):
            return None
        if (scaled := _scale_weights(weights.array, scales)) is None:
            return None
        weights = make_constant(scaled)
    if not np.isfinite(shift).all():
        return None
    return emit_op(replace(contraction, has_bias=True), [source, weights, make_constant(shift)], result)


def _scale_weights(weights: np.ndarray, scales: np.ndarray) -> np.ndarray | None:
    """None if scaling takes the weights of a channel out of the safe range."""
    expanded = scales.reshape(*[1] * (weights.ndim - scales.ndim), *scales.shape)
    axes = tuple(axis for axis, size in enumerate(expanded.shape) if size == 1)
    max_magnitude = np.abs(weights).max(axes, keepdims=True, initial=0).astype(np.float64)
    scaled_max_magnitude = max_magnitude * np.abs(expanded)
    underflows = (scaled_max_magnitude > 0) & (scaled_max_magnitude < np.minimum(max_magnitude, _MIN_WEIGHT))
    return None if underflows.any() or not scaled_max_magnitude.max() <= _MAX_WEIGHT else weights * scales


def _get_channel_constant(term: ScalarExpr, node: Node[MapReduce]) -> np.ndarray | None:
    """The values of a constant that changes only along the last axis."""
    if term.op is Op.CONSTANT:
        return np.array([term.literal_value], np.float32)
    array = node.inputs[int(term.literal_value)].array if term.op is Op.OPERAND else None
    return array.ravel() if array is not None and array.shape[-1:] == (array.size,) else None


def _is_float32(info: TensorInfo) -> bool:
    return info.data_type is DataType.FLOAT32
