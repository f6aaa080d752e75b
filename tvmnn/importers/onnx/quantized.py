"""ONNX's quantization, and the QLinear operators of ONNX and of ONNX Runtime's quantizer.

Each QLinear operator becomes dequantize, float operator, quantize. A later pass fuses these into an integer layer.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tvmnn.compiler.driver import evaluate_constant
from tvmnn.importers.onnx import arithmetic, normalization, pooling, recurrent, reductions, structure
from tvmnn.importers.onnx.contractions import build_gemm, build_matmul
from tvmnn.importers.onnx.convolutions import convert_convolution
from tvmnn.importers.onnx.operands import (
    apply_channels_last,
    require_float,
    require_types,
    reshape_value,
    transpose_value,
)
from tvmnn.importers.onnx.reader import OnnxOperator, read_data_type
from tvmnn.importers.operator import Converter, apply_layer
from tvmnn.ir import array_builder, builder
from tvmnn.ir.array_builder import compute_elementwise
from tvmnn.ir.scalar_expr import Op, ScalarExpr
from tvmnn.ir.shapes import check_argument, resolve_axis
from tvmnn.ir.values import Value
from tvmnn.layers import LayerType
from tvmnn.support.errors import InvalidArgumentError
from tvmnn.support.integers import ceil_div
from tvmnn.tensors import MIN_SCALE, DataType, TensorInfo


def _get_static_quantization(
    x: Value, scale: Value, zero_point: Value | None, axis: int, output_type: DataType
) -> TensorInfo | None:
    """Returns a quantized `TensorInfo`, or None unless the parameters are constants that layers support."""
    scales, zero_points = evaluate_constant(scale), evaluate_constant(zero_point) if zero_point else np.zeros(1, int)
    if scales is None or zero_points is None or not output_type.is_quantized or len(np.unique(zero_points)) != 1:
        return None
    if not (np.isfinite(scales) & (scales >= MIN_SCALE)).all():
        return None
    if scales.size == 1:
        return TensorInfo(x.shape, output_type, scales.item(), zero_points.flat[0])
    axis = resolve_axis(axis, len(x.shape))
    if scales.shape != (x.shape[axis],):
        return None
    return TensorInfo(x.shape, output_type, 1, zero_points.flat[0], scales=scales, quantization_dim=axis)


def align_parameter(x: Value, parameter: Value, axis: int, block_size: int = 0) -> Value:
    """Reshapes `parameter`, a scale or a zero point, so that it broadcasts against `x`."""
    if parameter.info.get_num_elements() == 1:
        return reshape_value(parameter, [])
    axis = resolve_axis(axis, len(x.shape))
    if block_size:
        check_argument(
            parameter.shape[axis] == ceil_div(x.shape[axis], block_size),
            f"block_size = {block_size} and parameter shape {parameter.shape} do not match input shape {x.shape}",
        )
        return builder.take(parameter, array_builder.make_literal(np.arange(x.shape[axis]) // block_size), axis)
    is_vector = len(parameter.shape) == 1
    return reshape_value(parameter, [x.shape[axis], *[1] * (len(x.shape) - axis - 1)]) if is_vector else parameter


def _dequantize_value(x: Value, scale: Value, zero_point: Value | None, axis: int = 1, block_size: int = 0) -> Value:
    require_types("iu", x, zero_point or x)
    info = None if block_size else _get_static_quantization(x, require_float(scale), zero_point, axis, x.info.data_type)
    if info:
        return apply_layer(LayerType.DEQUANTIZE, None, builder.view(x, info), like=builder.FLOAT)
    operands = [align_parameter(x, parameter, axis, block_size) for parameter in (scale, zero_point) if parameter]

    def dequantize_element(value: ScalarExpr, element_scale: ScalarExpr, *offset: ScalarExpr) -> ScalarExpr:
        return (value.cast("int32") - offset[0].cast("int32") if offset else value).cast("float32") * element_scale

    result = compute_elementwise(dequantize_element, x, *operands, data_type=DataType.FLOAT32)
    evaluate_constant(result)  # A bias must be a constant for its layer to become an integer one.
    return result


def quantize_value(
    x: Value, scale: Value, zero_point: Value | None, output_type: DataType, axis: int = 1, block_size: int = 0
) -> Value:
    if output_type.numpy.kind not in "iu" or output_type.numpy.itemsize > 2:
        raise InvalidArgumentError(f"the output type must be an 8-bit or 16-bit integer, got {output_type.numpy}")
    x = array_builder.cast_value(x, DataType.FLOAT32) if x.info.data_type is DataType.SIGNED32 else x
    info = None if block_size else _get_static_quantization(require_float(x), scale, zero_point, axis, output_type)
    if info and not info.scales:
        quantized = builder.map_elementwise(lambda value: value, x, like=info, rounding=Op.QUANTIZE_TO_EVEN)
        return builder.view(quantized, TensorInfo(x.shape, output_type))
    limits = np.iinfo(output_type.numpy)

    def quantize_element(value: ScalarExpr, element_scale: ScalarExpr, *offset: ScalarExpr) -> ScalarExpr:
        rounded = (value / element_scale.cast("float32")).apply_op(Op.ROUND)
        return (rounded + offset[0].cast("float32") if offset else rounded).clamp(limits.min, limits.max)

    operands = (align_parameter(x, parameter, axis, block_size) for parameter in (scale, zero_point) if parameter)
    return compute_elementwise(quantize_element, require_float(x), *operands, data_type=output_type)


def _read_output_type(op: OnnxOperator, default: DataType) -> DataType:
    return read_data_type(output_dtype) if (output_dtype := op.get_attribute("output_dtype")) else default


def _convert_quantize_linear(op: OnnxOperator) -> Value:
    op.get_attribute("saturate")  # Applies only to 8-bit floats.
    op.get_attribute("output_dtype")  # The zero point's type takes precedence.
    op.get_choice("precision", 0, 1)
    zero_point, axis = op.get_optional_input(2), op.get_attribute("axis", 1)
    output_type = zero_point.info.data_type if zero_point else _read_output_type(op, DataType.QASYMM_U8)
    return quantize_value(op[0], op[1], zero_point, output_type, axis, op.get_attribute("block_size", 0))


def _convert_dequantize_linear(op: OnnxOperator) -> Value:
    axis, block_size = op.get_attribute("axis", 1), op.get_attribute("block_size", 0)
    float_value = _dequantize_value(op[0], op[1], op.get_optional_input(2), axis, block_size)
    return array_builder.cast_value(float_value, _read_output_type(op, op[1].info.data_type))


def _dequantize_input(op: OnnxOperator, slot: int, axis: int = 1) -> Value:
    """Dequantizes input `slot`, whose scale and zero point are the next two inputs."""
    return _dequantize_value(op[slot], op[slot + 1], op.get_optional_input(slot + 2), axis)


def _quantize_output(op: OnnxOperator, float_value: Value, slot: int) -> Value:
    """Quantizes a result with the scale at input `slot` and the zero point at `slot + 1`."""
    zero_point = op.get_optional_input(slot + 1)
    return quantize_value(float_value, op[slot], zero_point, (zero_point or op[0]).info.data_type)


def _dequantize_bias(op: OnnxOperator, slot: int) -> list[Value]:
    """The bias scale is the input scale times the weight scale."""
    if not op.get_optional_input(slot):
        return []
    scales = (op.get_constant_array(1) * op.get_constant_array(4)).astype(np.float32).ravel()
    return [_dequantize_value(op[slot], array_builder.make_literal(scales), None, -1)]


def _convert_qgemm(op: OnnxOperator) -> Value:
    bias, alpha = next(iter(_dequantize_bias(op, 6)), None), op.get_attribute("alpha", 1)
    if bias and alpha != 1:
        bias = compute_elementwise(lambda value: value * alpha, bias)
    weights_axis = 0 if op.get_attribute("transB") else 1
    float_value = build_gemm(op, _dequantize_input(op, 0), _dequantize_input(op, 3, weights_axis), bias)
    return _quantize_output(op, float_value, 7) if op.get_optional_input(7) else float_value


def _convert_qlinear(op_type: str, op: OnnxOperator) -> Value:
    """Each quantized input is followed by its scale and zero point. Concat has the output's first, the others last."""
    scale_slot = {"Add": 6, "Mul": 6, "Concat": 0, "Where": 7}.get(op_type, 3)
    slots = range(2, len(op.inputs), 3) if op_type == "Concat" else range(scale_slot % 3, scale_slot, 3)
    inputs = [*op.inputs[: op_type == "Where"], *(_dequantize_input(op, slot) for slot in slots)]
    converter = (_FLOAT_CONVERTERS | structure.CONVERTERS)[op_type]
    float_value = converter(replace(op, inputs=inputs, opset=op.get_attribute("opset", op.opset)))
    assert isinstance(float_value, Value)
    return _quantize_output(op, float_value, scale_slot)


def _convert_qlinear_conv(op: OnnxOperator) -> Value:
    operands = _dequantize_input(op, 0), _dequantize_input(op, 3, 0), *_dequantize_bias(op, 8)
    return _quantize_output(op, convert_convolution(op, *operands), 6)


def _convert_in_layout(converter: Converter[OnnxOperator], op: OnnxOperator) -> Value | Sequence[Value]:
    return apply_channels_last(converter, op) if op.get_flag("channels_last") else converter(op)


def _convert_quantized_lstm(op: OnnxOperator) -> Value | Sequence[Value]:
    """The weights are stored transposed. ONNX Runtime also quantizes the activations, which stay float here."""

    def dequantize_weights(weights: Value, *parameters: Value) -> Value:
        scale, zero_point = (reshape_value(x, [x.shape[0], 1, math.prod(x.shape[1:])]) for x in parameters)
        return transpose_value(_dequantize_value(weights, scale, zero_point), [0, 2, 1])

    weights = dequantize_weights(op[1], op[8], op[9]), dequantize_weights(op[2], op[10], op[11])
    return recurrent.CONVERTERS["LSTM"](replace(op, inputs=[op[0], *weights, *op.inputs[3:8]]))


_FLOAT_CONVERTERS = arithmetic.CONVERTERS | normalization.CONVERTERS | pooling.CONVERTERS | reductions.CONVERTERS
_QLINEAR_OPS = "Add AveragePool Concat GlobalAveragePool LeakyRelu Mul ReduceMean Sigmoid Softmax Where"

CONVERTERS: dict[str, Converter[OnnxOperator]] = {
    "DequantizeLinear": _convert_dequantize_linear,
    "QLinearConv": _convert_qlinear_conv,
    "QLinearMatMul": lambda op: _quantize_output(
        op, build_matmul(_dequantize_input(op, 0, -2), _dequantize_input(op, 3, -1)), 6
    ),
    "QuantizeLinear": _convert_quantize_linear,
    **{
        f"com.microsoft.QLinear{name}": partial(_convert_in_layout, partial(_convert_qlinear, name))
        for name in _QLINEAR_OPS.split()
    },
    "com.microsoft.DequantizeLinear": _convert_dequantize_linear,
    "com.microsoft.QLinearConv": partial(_convert_in_layout, _convert_qlinear_conv),
    "com.microsoft.QuantizeLinear": _convert_quantize_linear,
    "com.microsoft.DynamicQuantizeLSTM": _convert_quantized_lstm,
    "com.microsoft.QGemm": _convert_qgemm,
}
