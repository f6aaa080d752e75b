"""The operators that ONNX Runtime's optimizer writes. Each is split into its parts, which the passes fuse again."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tvmnn.importers.onnx import arithmetic, integer_contractions, normalization, pooling, quantized
from tvmnn.importers.onnx.contractions import build_gemm, build_matmul, scale_value
from tvmnn.importers.onnx.convolutions import convert_convolution
from tvmnn.importers.onnx.operands import (
    apply_binary,
    apply_channels_last,
    require_float,
    reshape_value,
    transpose_value,
)
from tvmnn.importers.onnx.reader import OnnxOperator
from tvmnn.importers.operator import Converter
from tvmnn.ir.array_builder import cast_value, compute_elementwise, reduce_elements
from tvmnn.ir.ops.base import ReduceOp
from tvmnn.ir.scalar_expr import Op, ScalarExpr
from tvmnn.ir.values import Value
from tvmnn.layers import BinaryOperation
from tvmnn.support.errors import UnimplementedError
from tvmnn.tensors import DataType

_CONVERTERS = arithmetic.CONVERTERS | integer_contractions.CONVERTERS | normalization.CONVERTERS
#: The attributes that take the parameters of a fused activation, for those that have a converter.
_ACTIVATION_ATTRIBUTES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(["HardSwish", "Relu", "Sigmoid", "Softplus", "Tanh"], ()),
    **dict.fromkeys(["Elu", "LeakyRelu"], ("alpha",)),
    "Clip": ("min", "max"),
    "HardSigmoid": ("alpha", "beta"),
}
_ACTIVATION_FUNCTIONS: dict[str, Callable[[ScalarExpr, Any, Any, Any], ScalarExpr]] = {
    "ParametricSoftplus": lambda x, alpha, beta, gamma: (x * beta).apply_op(Op.LOG_ADD_EXP, 0) * alpha,
    "ScaledTanh": lambda x, alpha, beta, gamma: (x * beta).apply_op(Op.TANH) * alpha,
    "Selu": lambda x, alpha, beta, gamma: (x > 0).select(x, x.apply_op(Op.EXPM1) * alpha) * gamma,
    "Softsign": lambda x, alpha, beta, gamma: x / (abs(x) + 1),
    "ThresholdedRelu": lambda x, alpha, beta, gamma: (x > alpha).select(x, 0),
}


def _apply_operator(op: OnnxOperator, op_type: str, inputs: Sequence[Value | None], **attributes: Any) -> Value:
    """Returns the first output of the standard operator `op_type`."""
    results = _CONVERTERS[op_type](replace(op, inputs=list(inputs), attributes=attributes, opset=20))
    return results if isinstance(results, Value) else results[0]


def _add_values(*terms: Value | None) -> Value:
    return apply_binary(BinaryOperation.ADD, *filter(None, terms))


def _apply_activation(op: OnnxOperator, x: Value, parameters: Sequence[float | None]) -> Value:
    name = op.get_attribute("activation")
    if name in _ACTIVATION_ATTRIBUTES:
        pairs = zip(_ACTIVATION_ATTRIBUTES[name], parameters, strict=False)
        return _apply_operator(op, name, [x], **{key: value for key, value in pairs if value is not None})
    if name in _ACTIVATION_FUNCTIONS:
        return compute_elementwise(lambda value: _ACTIVATION_FUNCTIONS[name](value, *parameters), x)
    if name:
        raise UnimplementedError(f"activation = {name}")
    return x


def _convert_fused_conv(op: OnnxOperator) -> Value:
    convolved = convert_convolution(op, op[0], op[1], *filter(None, op.inputs[2:3]))
    parameters = op.get_attribute("activation_params", [])
    return _apply_activation(op, _add_values(convolved, op.get_optional_input(3)), parameters)


def _convert_fused_gemm(op: OnnxOperator) -> Value:
    parameters = [op.get_attribute(f"activation_{name}") for name in ("alpha", "beta", "gamma")]
    return _apply_activation(op, build_gemm(op, op[0], op[1], op.get_optional_input(2)), parameters)


def _convert_fused_matmul(op: OnnxOperator) -> Value:
    def transpose_operand(x: Value, name: str) -> Value:
        axes, is_transposed = list(range(len(x.shape))), op.get_flag(f"trans{name}")
        if op.get_flag(f"transBatch{name}") and len(axes) > 2:
            axes = [*axes[1:-1], 0, axes[-1]]
        axes = [*axes[:-2], *reversed(axes[-2:])] if is_transposed else axes
        return x if axes == sorted(axes) else transpose_value(x, axes)

    product = build_matmul(transpose_operand(op[0], "A"), transpose_operand(op[1], "B"))
    return scale_value(product, op.get_attribute("alpha", 1))


def _convert_gelu(approximation: str, op: OnnxOperator) -> Value:
    return _apply_operator(op, "Gelu", [_add_values(*op.inputs)], approximate=approximation)


def _convert_quick_gelu(op: OnnxOperator) -> Value:
    gate = _apply_operator(op, "Sigmoid", [scale_value(require_float(op[0]), op.get_attribute("alpha", 1.702))])
    return apply_binary(BinaryOperation.MUL, op[0], gate)


def _convert_skip_layer_normalization(op: OnnxOperator) -> list[Value]:
    summed, epsilon = _add_values(op[0], op[1], op.get_optional_input(4)), op.get_attribute("epsilon", 1e-12)
    inputs, attributes = [summed, op[2], op.get_optional_input(3)], {"epsilon": epsilon}
    results = _CONVERTERS["LayerNormalization"](replace(op, inputs=inputs, attributes=attributes))
    assert not isinstance(results, Value)
    return [*results, summed]


def _scale_integer_product(op: OnnxOperator, operands: Sequence[Value | None], *scales: Value, bias_slot: int) -> Value:
    product = cast_value(_apply_operator(op, "MatMulInteger", operands), scales[0].info.data_type)
    scaled = apply_binary(BinaryOperation.MUL, product, apply_binary(BinaryOperation.MUL, *scales))
    return _add_values(scaled, op.get_optional_input(bias_slot))


def _convert_matmul_integer_to_float(op: OnnxOperator) -> Value:
    operands = [op.get_optional_input(slot) for slot in (0, 1, 4, 5)]
    return _scale_integer_product(op, operands, op[2], op[3], bias_slot=6)


def _convert_dynamic_quantize_matmul(op: OnnxOperator) -> Value:
    """Quantizes input 0 to the range of its values and 0, as DynamicQuantizeLinear does."""
    x, axes = op[0], range(len(op[0].shape))
    low, high = (
        reshape_value(reduce_elements(reduce_op, axes, lambda value: value, x), [])
        for reduce_op in (ReduceOp.MINIMUM, ReduceOp.MAXIMUM)
    )

    def compute_scale(minimum: ScalarExpr, maximum: ScalarExpr) -> ScalarExpr:
        span = maximum.clamp(low=0) - minimum.clamp(high=0)
        return span.equals(0).select(1, span / 255)

    def compute_zero_point(minimum: ScalarExpr, step: ScalarExpr) -> ScalarExpr:
        return (-minimum / step).clamp(0, 255).apply_op(Op.ROUND)

    scale = compute_elementwise(compute_scale, low, high)
    zero_point = compute_elementwise(compute_zero_point, low, scale, data_type=DataType.QASYMM_U8)
    operands = quantized.quantize_value(x, scale, zero_point, DataType.QASYMM_U8), op[1], zero_point
    return _scale_integer_product(op, [*operands, op.get_optional_input(3)], scale, op[2], bias_slot=4)


CONVERTERS: dict[str, Converter[OnnxOperator]] = {
    "com.microsoft.BiasGelu": partial(_convert_gelu, "none"),
    "com.microsoft.DynamicQuantizeMatMul": _convert_dynamic_quantize_matmul,
    "com.microsoft.FastGelu": partial(_convert_gelu, "tanh"),
    "com.microsoft.FusedConv": _convert_fused_conv,
    "com.microsoft.FusedGemm": _convert_fused_gemm,
    "com.microsoft.FusedMatMul": _convert_fused_matmul,
    "com.microsoft.Gelu": partial(_convert_gelu, "none"),
    "com.microsoft.MatMulIntegerToFloat": _convert_matmul_integer_to_float,
    "com.microsoft.NhwcMaxPool": partial(apply_channels_last, pooling.CONVERTERS["MaxPool"]),
    "com.microsoft.QuickGelu": _convert_quick_gelu,
    "com.microsoft.SkipLayerNormalization": _convert_skip_layer_normalization,
    "com.microsoft.TransposeMatMul": _convert_fused_matmul,
}
