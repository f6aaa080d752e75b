"""ONNX's softmaxes and normalizations."""

import math
from collections.abc import Sequence
from functools import partial

from onnx import TensorProto

from tvmnn import layers
from tvmnn.importers.onnx.operands import apply_binary, flatten_to_matrix, is_float, require_float, reshape_value
from tvmnn.importers.onnx.reader import OnnxOperator, read_data_type
from tvmnn.importers.onnx.reductions import REDUCTIONS, build_lp_norm
from tvmnn.importers.operator import Converter, apply_layer
from tvmnn.ir import builder
from tvmnn.ir.array_builder import cast_value, compute_elementwise, reduce_elements
from tvmnn.ir.ops.base import ReduceOp
from tvmnn.ir.ops.strided_copy import IndexMap
from tvmnn.ir.scalar_expr import Op, ScalarExpr
from tvmnn.ir.shapes import check_argument
from tvmnn.ir.values import Value
from tvmnn.layers import BinaryOperation, LayerType
from tvmnn.layers.normalization import standardize_value


def _convert_softmax(layer_type: LayerType, descriptor: type, op: OnnxOperator) -> Value:
    x, axis = require_float(op[0]), op.get_axis(-1 if op.opset >= 13 else 1)
    if op.opset < 13 and axis != len(x.shape) - 1:
        x, axis = flatten_to_matrix(x, axis), 1
    if is_float(x):
        result = apply_layer(layer_type, descriptor(axis=axis), x)
    else:
        result = _build_float64_softmax(x, axis, layer_type is LayerType.LOG_SOFTMAX)
    return result if x is op[0] else reshape_value(result, op[0].shape)


def _build_float64_softmax(x: Value, axis: int, is_logarithmic: bool) -> Value:
    """The sum omits the 1 of one maximum, which would absorb the small terms that its logarithm needs."""
    shifted = apply_binary(BinaryOperation.SUB, x, REDUCTIONS["Max"](x, [axis]))
    small_sums = reduce_elements(ReduceOp.SUM, [axis], lambda a: a.equals(0).select(0, a.apply_op(Op.EXP)), shifted)
    tie_counts = reduce_elements(ReduceOp.SUM, [axis], lambda a: a.equals(0).cast("float64"), shifted)
    sums = compute_elementwise(lambda small_sum, count: count - 1 + small_sum, small_sums, tie_counts)
    if is_logarithmic:
        return compute_elementwise(lambda a, other_terms: a - other_terms.apply_op(Op.LOG1P), shifted, sums)
    return compute_elementwise(lambda a, other_terms: a.apply_op(Op.EXP) / (other_terms + 1), shifted, sums)


def _compute_statistics(x: Value, axes: Sequence[int], epsilon: float) -> tuple[Value, Value]:
    """Returns the mean, and the reciprocal of the standard deviation."""
    mean = REDUCTIONS["Mean"](x, axes)
    squares = compute_elementwise(lambda a, b: (a - b) * (a - b), x, mean)
    return mean, compute_elementwise(lambda a: 1 / (a + epsilon).apply_op(Op.SQRT), REDUCTIONS["Mean"](squares, axes))


def _standardize_float64(x: Value, axes: Sequence[int], epsilon: float) -> Value:
    return compute_elementwise(lambda a, mean, scale: (a - mean) * scale, x, *_compute_statistics(x, axes, epsilon))


def _align_channels(op: OnnxOperator, *slots: int) -> list[Value]:
    """Returns per-channel inputs in the type of input 0, and in a shape that broadcasts against it."""
    shape, data_type = [*op[0].shape[1:2], *[1] * (len(op[0].shape) - 2)], op[0].info.data_type
    return [reshape_value(cast_value(op[slot], data_type), shape) for slot in slots]


def _convert_batch_normalization(op: OnnxOperator) -> Value:
    op.get_choice("training_mode", 0)
    op.get_choice("spatial", 1)
    op.get_attribute("momentum")  # It matters only in training.
    parameters = layers.BatchNormalizationDescriptor(op.get_attribute("epsilon", 1e-5))
    if all(map(is_float, op.present_inputs)):
        return apply_layer(LayerType.BATCH_NORMALIZATION, parameters, op[0], op[3], op[4], op[2], op[1])

    def normalize_element(
        x: ScalarExpr, scale: ScalarExpr, shift: ScalarExpr, mean: ScalarExpr, variance: ScalarExpr
    ) -> ScalarExpr:
        return (x - mean) / (variance + parameters.eps).apply_op(Op.SQRT) * scale + shift

    return compute_elementwise(normalize_element, require_float(op[0]), *_align_channels(op, 1, 2, 3, 4))


def _convert_instance_normalization(op: OnnxOperator) -> Value:
    x = require_float(op[0])
    parameters = layers.InstanceNormalizationDescriptor(eps=op.get_attribute("epsilon", 1e-5))
    if is_float(x):
        normalized = apply_layer(LayerType.INSTANCE_NORMALIZATION, parameters, x)
    else:
        normalized = _standardize_float64(x, range(2, len(x.shape)), parameters.eps)
    scale, shift = _align_channels(op, 1, 2)
    return apply_binary(BinaryOperation.ADD, apply_binary(BinaryOperation.MUL, normalized, scale), shift)


def _convert_layer_normalization(op: OnnxOperator) -> list[Value]:
    stash_type = read_data_type(op.get_choice("stash_type", TensorProto.FLOAT, TensorProto.DOUBLE))
    x, epsilon = require_float(op[0]), op.get_attribute("epsilon", 1e-5)
    axes, standardize = range(op.get_axis(-1), len(x.shape)), standardize_value if is_float(x) else _standardize_float64
    scaled = apply_binary(BinaryOperation.MUL, standardize(x, axes, epsilon), op[1])
    statistics = (cast_value(value, stash_type) for value in _compute_statistics(x, axes, epsilon))
    return [apply_binary(BinaryOperation.ADD, scaled, *op.present_inputs[2:]), *statistics]


def _convert_lp_normalization(op: OnnxOperator) -> Value:
    norms = build_lp_norm(op.get_choice("p", 2, 1), require_float(op[0]), [op.get_axis(-1)])
    return compute_elementwise(lambda value, norm: norm.equals(0).select(0, value / norm), op[0], norms)


def _convert_lrn(op: OnnxOperator) -> Value:
    x, size = require_float(op[0]), op.get_attribute("size", 0)
    check_argument(size > 0, f"size must be positive, got {size}")
    alpha, beta, bias = op.get_attribute("alpha", 1e-4), op.get_attribute("beta", 0.75), op.get_attribute("bias", 1)
    parameters = layers.NormalizationDescriptor(norm_size=size, alpha=alpha / size, beta=beta, k=bias)
    image = reshape_value(x, [*x.shape[:2], 1, math.prod(x.shape[2:])])
    if is_float(x) and size % 2:
        return reshape_value(apply_layer(LayerType.NORMALIZATION, parameters, image), x.shape)
    index_maps = [IndexMap(x.shape[0], 0), IndexMap(x.shape[1], 1), IndexMap(size, 1), IndexMap(image.shape[3], 3)]
    sums = REDUCTIONS["SumSquare"](builder.strided_copy(image, index_maps, [0, -((size - 1) // 2), 0, 0]), [2])
    factors = compute_elementwise(lambda a: (a * parameters.alpha + bias).apply_op(Op.POWER, -beta), sums)
    return apply_binary(BinaryOperation.MUL, x, reshape_value(factors, x.shape))


CONVERTERS: dict[str, Converter[OnnxOperator]] = {
    "BatchNormalization": _convert_batch_normalization,
    "InstanceNormalization": _convert_instance_normalization,
    "LayerNormalization": _convert_layer_normalization,
    "LogSoftmax": partial(_convert_softmax, LayerType.LOG_SOFTMAX, layers.LogSoftmaxDescriptor),
    "LpNormalization": _convert_lp_normalization,
    "LRN": _convert_lrn,
    "Softmax": partial(_convert_softmax, LayerType.SOFTMAX, layers.SoftmaxDescriptor),
}
