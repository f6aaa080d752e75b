"""Helpers for the ONNX converters: operand type checks and the most common layers.

ONNX's narrow integers carry no scale. Here they are quantized tensors with a scale of 1.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

from tvmnn import layers
from tvmnn.importers.onnx.reader import OnnxOperator
from tvmnn.importers.operator import Converter, apply_layer
from tvmnn.ir import builder, scalar_functions
from tvmnn.ir.array_builder import Function, compute_elementwise
from tvmnn.ir.scalar_expr import Op, ScalarExpr, get_storage_dtype
from tvmnn.ir.shapes import check_argument
from tvmnn.ir.values import Value, make_constant
from tvmnn.layers import ActivationFunction, BinaryOperation, LayerType
from tvmnn.layers.activation import Activation
from tvmnn.tensors import ARMNN_TYPES, DataType, TensorInfo

_BINARY_FUNCTIONS: dict[BinaryOperation, Function] = {
    BinaryOperation.ADD: scalar_functions.add,
    BinaryOperation.SUB: scalar_functions.subtract,
    BinaryOperation.MUL: scalar_functions.multiply,
    BinaryOperation.DIV: scalar_functions.make_op_function(Op.DIVIDE),
    BinaryOperation.MAXIMUM: scalar_functions.make_op_function(Op.MAXIMUM),
    BinaryOperation.MINIMUM: scalar_functions.make_op_function(Op.MINIMUM),
}


def is_float(x: Value) -> bool:
    """Whether `x` is float16 or float32, the float types that layers accept."""
    return x.info.data_type in (DataType.FLOAT16, DataType.FLOAT32)


def require_float(x: Value) -> Value:
    """Also accepts float64, for which a converter must use primitives instead of a layer."""
    return require_types("f", x)[0]


def get_compute_type(x: Value) -> DataType:
    """The float type that holds the values of `x`: float32, or float64 for itself and for wide integers."""
    return DataType.FLOAT32 if is_float(x) or x.info.dtype.itemsize < 4 else DataType.FLOAT64


def require_types(dtype_kinds: str, *inputs: Value) -> Sequence[Value]:
    """Returns `inputs` after checking that they have one dtype, whose NumPy kind is in `dtype_kinds`."""
    dtype_names = dict.fromkeys(value.info.dtype.name for value in inputs)
    check_argument(len(dtype_names) == 1, f"the inputs must share a type, got {' and '.join(dtype_names) or 'none'}")
    check_argument(inputs[0].info.dtype.kind in dtype_kinds, f"input type {inputs[0].info.dtype} is not allowed")
    return inputs


def apply_binary(operation: BinaryOperation, *inputs: Value) -> Value:
    if not is_float(require_types("fiu", *inputs)[0]):
        return functools.reduce(functools.partial(compute_elementwise, _BINARY_FUNCTIONS[operation]), inputs)
    descriptor = layers.ElementwiseBinaryDescriptor(operation)
    return functools.reduce(functools.partial(apply_layer, LayerType.ELEMENTWISE_BINARY, descriptor), inputs)


def apply_activation(function: ActivationFunction, x: Value, a: float = 0, b: float = 0) -> Value:
    descriptor = layers.ActivationDescriptor(function, a, b)
    if is_float(require_float(x)):
        return apply_layer(LayerType.ACTIVATION, descriptor, x)
    return compute_elementwise(functools.partial(Activation().build_expr, descriptor), x)


def reinterpret_for_layer(x: Value) -> Value:
    """Returns `x`, or its bits as an integer type of equal size if layers reject its own type."""
    if x.info.data_type in ARMNN_TYPES:
        return x
    return reinterpret_value(
        x, {2: DataType.QSYMM_S16, 4: DataType.SIGNED32, 8: DataType.SIGNED64}[x.info.dtype.itemsize]
    )


def apply_copy_layer(layer_type: LayerType, parameters: object, x: Value, *other_inputs: Value) -> Value:
    """Applies a layer that only copies elements, to an `x` of any type."""
    result = apply_layer(layer_type, parameters, reinterpret_for_layer(x), *other_inputs)
    return reinterpret_value(result, x.info.data_type)


def reinterpret_value(x: Value, data_type: DataType) -> Value:
    if data_type is x.info.data_type:
        return x
    result = TensorInfo(x.shape, data_type)
    check_argument(result.dtype.itemsize == x.info.dtype.itemsize, f"{x.info.dtype} and {result.dtype} differ in size")
    if x.array is not None:
        return make_constant(x.array.view(result.dtype), result)
    if get_storage_dtype(result) == get_storage_dtype(x.info):
        return builder.view(x, result)
    bits = ScalarExpr.operand(0, get_storage_dtype(x.info)).apply_op(Op.REINTERPRET, dtype=get_storage_dtype(result))
    return builder.map_stored(bits, [x], result)


def reshape_value(x: Value, shape: Sequence[int]) -> Value:
    has_same_size = math.prod(shape) == x.info.get_num_elements()
    if has_same_size and (x.array is not None or x.info.data_type not in ARMNN_TYPES):
        return builder.reshape(x, shape)
    return apply_layer(LayerType.RESHAPE, layers.ReshapeDescriptor(list(shape)), x)


def flatten_value(x: Value) -> Value:
    return reshape_value(x, [x.info.get_num_elements()])


def transpose_value(x: Value, axes: Sequence[int]) -> Value:
    return apply_copy_layer(LayerType.TRANSPOSE, layers.TransposeDescriptor(list(axes)), x) if x.shape else x


def flatten_to_matrix(x: Value, axis: int) -> Value:
    check_argument(-len(x.shape) <= axis <= len(x.shape), f"axis {axis} is out of range for shape {x.shape}")
    return reshape_value(x, [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


def apply_channels_last(converter: Converter[OnnxOperator], op: OnnxOperator) -> Value:
    """Applies a channels-first `converter` to an input 0 whose channels are last, and moves them back."""
    rank = len(op[0].shape)
    results = converter(
        replace(op, inputs=[transpose_value(op[0], [0, rank - 1, *range(1, rank - 1)]), *op.inputs[1:]])
    )
    return transpose_value(results if isinstance(results, Value) else results[0], [0, *range(2, rank), 1])
