"""ONNX's elementwise operators: Arm NN layers for floats where one exists, and scalar expressions otherwise."""

import operator
from functools import partial

import numpy as np

from tvmnn import layers
from tvmnn.importers import elementwise_ops
from tvmnn.importers.onnx import operands
from tvmnn.importers.onnx.operands import apply_activation, apply_binary, is_float, require_float, require_types
from tvmnn.importers.onnx.reader import OnnxOperator, read_data_type
from tvmnn.importers.operator import Converter, apply_layer
from tvmnn.ir import array_builder, scalar_functions
from tvmnn.ir.array_builder import Function, compute_elementwise
from tvmnn.ir.scalar_expr import Op, ScalarExpr
from tvmnn.ir.scalar_functions import make_op_function
from tvmnn.ir.values import Value
from tvmnn.layers import ActivationFunction, BinaryOperation, LayerType, UnaryOperation
from tvmnn.support.errors import UnimplementedError
from tvmnn.tensors import DataType

_NUMERIC_KINDS, _INTEGER_KINDS, _ALL_KINDS = "fiu", "iu", "fiub"


def _convert_variadic(operation: BinaryOperation, op: OnnxOperator) -> Value:
    return apply_binary(operation, *op.present_inputs)


def _convert_elementwise(dtype_kinds: str, function: Function, input_count: int, op: OnnxOperator) -> Value:
    return compute_elementwise(function, *require_types(dtype_kinds, *(op[slot] for slot in range(input_count))))


def _convert_unary(operation: UnaryOperation, dtype_kinds: str, function: Function, op: OnnxOperator) -> Value:
    if is_float(op[0]):
        return apply_layer(LayerType.ELEMENTWISE_UNARY, layers.ElementwiseUnaryDescriptor(operation), op[0])
    return _convert_elementwise(dtype_kinds, function, 1, op)


def _convert_clip(op: OnnxOperator) -> Value:
    x, bounds = op[0], {"min": -np.inf, "max": np.inf}
    for slot, (name, operation) in enumerate([("min", BinaryOperation.MAXIMUM), ("max", BinaryOperation.MINIMUM)], 1):
        bound = op.get_optional_input(slot)
        if bound and not (is_float(x) and all(value.array is not None for value in op.present_inputs[1:])):
            x = apply_binary(operation, x, bound)
        elif bound or is_float(x):
            bounds[name] = op.get_constant_list(slot)[0] if bound else op.get_attribute(name, bounds[name])
    if x is not op[0] or not is_float(x):
        return x
    return apply_activation(ActivationFunction.BOUNDED_RELU, x, bounds["max"], min(bounds.values()))


def _convert_hard_sigmoid(op: OnnxOperator) -> Value:
    alpha, beta = op.get_attribute("alpha", 0.2), op.get_attribute("beta", 0.5)
    linear = apply_activation(ActivationFunction.LINEAR, op[0], alpha, beta)
    return apply_activation(ActivationFunction.BOUNDED_RELU, linear, 1, 0)


def _convert_gelu(op: OnnxOperator) -> Value:
    if op.get_choice("approximate", "none", "tanh") == "tanh":
        return compute_elementwise(elementwise_ops.compute_gelu_tanh, require_float(op[0]))
    return apply_activation(ActivationFunction.GELU, op[0])


def _convert_relu(op: OnnxOperator) -> Value:
    if is_float(op[0]):
        return apply_activation(ActivationFunction.RELU, op[0])
    return _convert_elementwise(_NUMERIC_KINDS, lambda x: x.apply_op(Op.MAXIMUM, 0), 1, op)


def _convert_prelu(op: OnnxOperator) -> Value:
    if is_float(op[0]):
        return apply_layer(LayerType.PRELU, None, op[0], op[1])
    return _convert_elementwise(
        _NUMERIC_KINDS, lambda x, slope: (x < 0).select(scalar_functions.multiply(x, slope), x), 2, op
    )


def _convert_shrink(op: OnnxOperator) -> Value:
    threshold, bias = op.get_attribute("lambd", 0.5), op.get_attribute("bias", 0.0)

    def shrink_element(element: ScalarExpr) -> ScalarExpr:
        x = element.cast(operands.get_compute_type(op[0]).storage)
        return (x < -threshold).select(x + bias, (x > threshold).select(x - bias, 0))

    return _convert_elementwise(_NUMERIC_KINDS, shrink_element, 1, op)


def _convert_cast(op: OnnxOperator, target_type: DataType) -> Value:
    op.get_attribute("saturate"), op.get_attribute("round_mode")  # These apply only to 8-bit floats.
    if op[0].array is None:
        return array_builder.cast_value(op[0], target_type)
    with np.errstate(all="ignore"):  # Exported models cast many constants. NumPy avoids compiling a kernel.
        return array_builder.make_literal(op[0].array.astype(target_type.numpy))


def _convert_pow(op: OnnxOperator) -> Value:
    base, exponent = (require_types(_NUMERIC_KINDS, op[slot])[0] for slot in range(2))
    if is_float(base):
        exponent = exponent if is_float(exponent) else array_builder.cast_value(exponent, DataType.FLOAT32)
        return elementwise_ops.build_power(base, exponent)
    is_integer = not (base.info.data_type.is_float or exponent.info.data_type.is_float)
    wide_dtype = "int64" if is_integer else "float64"
    return compute_elementwise(lambda x, y: x.cast(wide_dtype).apply_op(Op.POWER, y.cast(wide_dtype)), base, exponent)


def _convert_mod(op: OnnxOperator) -> Value:
    def compute_truncated_mod(a: ScalarExpr, b: ScalarExpr) -> ScalarExpr:
        return a.apply_op(Op.TRUNCATED_MOD, b) if "float" in a.dtype else a - a / b * b

    function = compute_truncated_mod if op.get_choice("fmod", 0, 1) else scalar_functions.remainder
    return _convert_elementwise(_NUMERIC_KINDS, function, 2, op)


def _convert_bit_shift(op: OnnxOperator) -> Value:
    shifts = {"LEFT": scalar_functions.shift_left, "RIGHT": scalar_functions.shift_right}
    return _convert_elementwise(_INTEGER_KINDS, shifts[op.get_choice("direction", *shifts)], 2, op)


def _convert_is_inf(op: OnnxOperator) -> Value:
    negative = -np.inf if op.get_attribute("detect_negative", 1) else np.nan
    positive = np.inf if op.get_attribute("detect_positive", 1) else np.nan
    return _convert_elementwise("f", lambda x: x.equals(negative) | x.equals(positive), 1, op)


def _compare_equal(a: ScalarExpr, b: ScalarExpr) -> ScalarExpr:
    return a.cast("uint8").equals(b.cast("uint8")) if a.dtype == "bool" else a.equals(b)


def _convert_where(op: OnnxOperator) -> Value:
    inputs = *require_types("b", op[0]), *require_types(_ALL_KINDS, op[1], op[2])
    return compute_elementwise(ScalarExpr.select, *inputs, data_type=op[1].info.data_type)


def _convert_mean(op: OnnxOperator) -> Value:
    input_sum = apply_binary(BinaryOperation.ADD, *require_types("f", *op.present_inputs))
    return compute_elementwise(lambda x: x / len(op.present_inputs), input_sum)


def _convert_bit_cast(op: OnnxOperator) -> Value:
    target_type = read_data_type(op.get_attribute("to"))
    if target_type is DataType.BOOLEAN:
        raise UnimplementedError("a result of type bool")
    return operands.reinterpret_value(op[0], target_type)


_ARITHMETIC = {"Add": "ADD", "Sum": "ADD", "Sub": "SUB", "Mul": "MUL", "Div": "DIV", "Max": "MAXIMUM", "Min": "MINIMUM"}
_UNARY = {name: ("f", make_op_function(Op[name.upper()])) for name in ("Ceil", "Exp", "Log", "Sin", "Sqrt")}
_UNARY |= {"Abs": (_NUMERIC_KINDS, scalar_functions.absolute), "Neg": ("fi", scalar_functions.negative)}
_FLOAT_ONLY_OPS = "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Expm1 Floor Log1p Round Sinh Tan"
# Operator name -> (accepted NumPy dtype kinds, scalar function, input count).
_ELEMENTWISE_OPS: dict[str, tuple[str, Function, int]] = {
    **{name: ("f", make_op_function(Op[name.upper()]), 1) for name in _FLOAT_ONLY_OPS.split()},
    "And": ("b", operator.and_, 2),
    "BitwiseAnd": (_INTEGER_KINDS, operator.and_, 2),
    "BitwiseNot": (_INTEGER_KINDS, scalar_functions.invert, 1),
    "BitwiseOr": (_INTEGER_KINDS, operator.or_, 2),
    "BitwiseXor": (_INTEGER_KINDS, operator.xor, 2),
    "Equal": (_ALL_KINDS, _compare_equal, 2),
    "Greater": (_NUMERIC_KINDS, operator.gt, 2),
    "GreaterOrEqual": (_NUMERIC_KINDS, operator.ge, 2),
    "IsNaN": ("f", ScalarExpr.is_nan, 1),
    "Less": (_NUMERIC_KINDS, operator.lt, 2),
    "LessOrEqual": (_NUMERIC_KINDS, operator.le, 2),
    "Not": ("b", operator.invert, 1),
    "Or": ("b", operator.or_, 2),
    "Reciprocal": ("f", lambda x: 1 / x, 1),
    "Sign": (_NUMERIC_KINDS, scalar_functions.sign, 1),
    "Xor": ("b", lambda a, b: ~_compare_equal(a, b), 2),
}

CONVERTERS: dict[str, Converter[OnnxOperator]] = {
    **{name: partial(_convert_variadic, BinaryOperation[operation]) for name, operation in _ARITHMETIC.items()},
    **{name: partial(_convert_unary, UnaryOperation[name.upper()], *entry) for name, entry in _UNARY.items()},
    **{name: partial(_convert_elementwise, *entry) for name, entry in _ELEMENTWISE_OPS.items()},
    "BitCast": _convert_bit_cast,
    "BitShift": _convert_bit_shift,
    "Cast": lambda op: _convert_cast(op, read_data_type(op.get_attribute("to"))),
    "CastLike": lambda op: _convert_cast(op, op[1].info.data_type),
    "Clip": _convert_clip,
    "Elu": lambda op: apply_activation(ActivationFunction.ELU, op[0], op.get_attribute("alpha", 1)),
    "Gelu": _convert_gelu,
    "HardSigmoid": _convert_hard_sigmoid,
    "HardSwish": lambda op: apply_activation(ActivationFunction.HARD_SWISH, op[0]),
    "IsInf": _convert_is_inf,
    "LeakyRelu": lambda op: apply_activation(ActivationFunction.LEAKY_RELU, op[0], op.get_attribute("alpha", 0.01)),
    "Mean": _convert_mean,
    "Mod": _convert_mod,
    "Pow": _convert_pow,
    "PRelu": _convert_prelu,
    "Relu": _convert_relu,
    "Shrink": _convert_shrink,
    "Sigmoid": lambda op: apply_activation(ActivationFunction.SIGMOID, op[0]),
    "Softplus": lambda op: apply_activation(ActivationFunction.SOFT_RELU, op[0]),
    "Tanh": lambda op: apply_activation(ActivationFunction.TANH, op[0], 1, 1),
    "Where": _convert_where,
}
