"""The converter of each TFLite operator. Those of control flow and of variables are in `scope`."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from tvmnn import layers
from tvmnn.importers import elementwise_ops
from tvmnn.importers.operator import Converter, apply_layer, infer_shape
from tvmnn.importers.tflite import indexing, neural, recurrent, signals
from tvmnn.importers.tflite.neural import apply_fused_layer
from tvmnn.importers.tflite.reader import TfLiteOperator, view_as_declared
from tvmnn.ir import array_builder, builder, scalar_functions
from tvmnn.ir.ops.base import NanPolicy, ReduceOp
from tvmnn.ir.scalar_expr import Op, ScalarExpr
from tvmnn.ir.shapes import resolve_axis
from tvmnn.ir.size_builder import make_size_tensor
from tvmnn.ir.values import Value, make_constant
from tvmnn.layers import ActivationFunction, BinaryOperation, LayerType, ReduceOperation
from tvmnn.layers.base import INDEX_TYPES, NUMBER_TYPES, REAL_TYPES, check_same_type, find_layer, lower_layer
from tvmnn.layers.ranking import compute_top_k
from tvmnn.support.errors import UnimplementedError
from tvmnn.tensors import DataLayout, DataType


def _make_converter(layer_type: LayerType, parameters: object = None) -> Callable[[TfLiteOperator], Value]:
    return lambda op: apply_fused_layer(op, layer_type, parameters)


def _make_converters(layer_type: LayerType, operations: Mapping[str, object]) -> dict[str, Converter[TfLiteOperator]]:
    descriptor: type = find_layer(layer_type).descriptor
    return {name: _make_converter(layer_type, descriptor(operation)) for name, operation in operations.items()}


def _make_activation(function: ActivationFunction, a: float = 0, b: float = 0) -> Callable[[TfLiteOperator], Value]:
    return _make_converter(LayerType.ACTIVATION, layers.ActivationDescriptor(function, a, b))


def _apply_copy_layer(op: TfLiteOperator, layer_type: LayerType, parameters: object, *inputs: Value) -> Value:
    return view_as_declared(apply_layer(layer_type, parameters, op[0], *inputs), op.output_info)


def _reshape_input(op: TfLiteOperator, shape: list[int]) -> Value:
    target = infer_shape(shape, op[0].info.get_num_elements())
    return _apply_copy_layer(op, LayerType.RESHAPE, layers.ReshapeDescriptor(target))


def _convert_reshape(op: TfLiteOperator) -> Value:
    shape_option, shape_input = op.get_attribute("NewShape"), op.get_optional_input(1)
    if shape_input and len(shape_input.shape) == 1:
        return _reshape_input(op, op.get_constant_list(1))
    return _reshape_input(op, list(op.output_info.shape) if shape_option in (None, [], [0]) else shape_option)


def _convert_squeeze(op: TfLiteOperator) -> Value:
    shape = op[0].shape
    axes = [resolve_axis(axis, len(shape)) for axis in op.get_attribute("SqueezeDims", [])]
    # Unlike `!=`, the inequalities are checked at run time for a symbolic size.
    return _reshape_input(op, [n for axis, n in enumerate(shape) if (axis not in axes if axes else not 1 <= n <= 1)])


def _convert_expand_dims(op: TfLiteOperator) -> Value:
    shape = op[0].shape
    axis = resolve_axis(op.get_constant_list(1)[0], len(shape) + 1)
    return _reshape_input(op, [*shape[:axis], 1, *shape[axis:]])


def _convert_pad(op: TfLiteOperator, mode: layers.PaddingMode = layers.PaddingMode.CONSTANT) -> Value:
    pad_input = op.get_optional_input(2)
    value = op.get_constant_list(2)[0] if pad_input else 0
    if pad_input and pad_input.info.is_quantized():
        value = (value - pad_input.info.offset) * pad_input.info.scale
    return _apply_copy_layer(op, LayerType.PAD, layers.PadDescriptor(op.get_constant_array(1).tolist(), value, mode))


def _convert_slice(op: TfLiteOperator) -> Value:
    axes = zip(op.get_constant_list(1), op.get_constant_list(2), op[0].shape, strict=True)
    sizes = [limit - first if size == -1 else size for first, size, limit in axes]
    return _apply_copy_layer(op, LayerType.SLICE, layers.SliceDescriptor(op.get_constant_list(1), sizes))


def _convert_strided_slice(op: TfLiteOperator) -> Value:
    masks = (op.get_attribute(f"{name}Mask", 0) for name in ("Begin", "End", "ShrinkAxis", "Ellipsis", "NewAxis"))
    begin, end, stride = map(op.get_constant_list, (1, 2, 3))
    return _apply_copy_layer(op, LayerType.STRIDED_SLICE, layers.StridedSliceDescriptor(begin, end, stride, *masks))


def _split_value(x: Value, axis: int, sizes: list[int]) -> list[Value]:
    sizes = [x.shape[axis] - sum(sizes) - 1 if size == -1 else size for size in sizes]
    return lower_layer(LayerType.SPLITTER, layers.ViewsDescriptor.along(x.shape, axis, sizes), [x])


def _convert_split(op: TfLiteOperator) -> list[Value]:
    (axis,), split_count = op.get_constant_list(0), op.get_choice("NumSplits", len(op.output_keys))
    return _split_value(op[1], axis, [op[1].shape[axis] // split_count] * split_count)


def _convert_split_v(op: TfLiteOperator) -> list[Value]:
    op.get_choice("NumSplits", len(op.output_keys))
    return _split_value(op[0], op.get_constant_list(2)[0], op.get_constant_list(1))


def _convert_unpack(op: TfLiteOperator) -> list[Value]:
    shape = op[0].shape
    axis = resolve_axis(op.get_attribute("Axis", 0), len(shape))
    slices = _split_value(op[0], axis, [1] * op.get_choice("Num", len(op.output_keys)))
    return [builder.reshape(value, (*shape[:axis], *shape[axis + 1 :])) for value in slices]


def _convert_reduce(operation: ReduceOperation, op: TfLiteOperator) -> Value:
    x, keep_dims = op[0], op.get_flag("KeepDims")
    axes = sorted({resolve_axis(axis, len(x.shape)) for axis in op.get_constant_list(1)})
    if not axes:
        return builder.convert_value(x, op.output_info)
    if operation in _EXTREMA and x.info.data_type.is_float:  # Arm NN's layer gives infinity if all values are NaN.
        reduced = builder.reduce(x, axes, _EXTREMA[operation], nan_policy=NanPolicy.IGNORE_UNLESS_ALL)
        return reduced if keep_dims else builder.reshape(reduced, [n for a, n in enumerate(x.shape) if a not in axes])
    if operation is ReduceOperation.MEAN:
        reduced = apply_layer(LayerType.MEAN, layers.MeanDescriptor(axes, keep_dims), x, like=op.output_info)
    else:
        parameters = layers.ReduceDescriptor(axes, keep_dims, operation)
        reduced = apply_layer(LayerType.REDUCE, parameters, x, like=op.output_info)
    return reduced if keep_dims or len(axes) < len(x.shape) else builder.reshape(reduced, ())


def _convert_arg_min_max(function: layers.ArgMinMaxFunction, op: TfLiteOperator) -> Value:
    parameters = layers.ArgMinMaxDescriptor(function, op.get_constant_list(1)[0])
    indices = apply_layer(LayerType.ARG_MIN_MAX, parameters, op[0], like=op.output_info)
    return indices if len(op[0].shape) > 1 else builder.reshape(indices, ())


def _convert_resize(method: layers.ResizeMethod, op: TfLiteOperator) -> Value:
    (height, width), flags = op.get_constant_list(1), (op.get_flag("AlignCorners"), op.get_flag("HalfPixelCenters"))
    if all(flags):
        raise UnimplementedError("align_corners together with half_pixel_centers")
    parameters = layers.ResizeDescriptor(width, height, method, DataLayout.NHWC, *flags)
    return _apply_copy_layer(op, LayerType.RESIZE, parameters)


def _convert_dequantize(op: TfLiteOperator) -> Value:
    if op[0].array is not None and op[0].info.data_type is DataType.FLOAT16:
        return make_constant(op.get_constant_array(0).astype(np.float32))
    return apply_fused_layer(op, LayerType.DEQUANTIZE, None)


def _convert_gelu(op: TfLiteOperator) -> Value:
    if op.get_attribute("Approximate"):
        return builder.map_elementwise(elementwise_ops.compute_gelu_tanh, op[0], like=op.output_info)
    return _make_activation(ActivationFunction.GELU)(op)


def _convert_floor_division(function: Callable[..., ScalarExpr], op: TfLiteOperator) -> Value:
    """FLOOR_DIV and FLOOR_MOD. Rounding the quotient first would make 1 // 0.1 equal 10."""
    check_same_type([op[0].info, op[1].info, op.output_info], NUMBER_TYPES)
    return builder.map_elementwise(function, op[0], op[1], like=op.output_info)


def _convert_extremum(operation: BinaryOperation, op: TfLiteOperator) -> Value:
    """LiteRT gives the second operand if either is NaN."""
    if not op[0].info.data_type.is_float:
        return apply_fused_layer(op, LayerType.ELEMENTWISE_BINARY, layers.ElementwiseBinaryDescriptor(operation))
    check_same_type([op[0].info, op[1].info, op.output_info], NUMBER_TYPES)
    compare = operator.gt if operation is BinaryOperation.MAXIMUM else operator.lt
    return builder.map_elementwise(lambda a, b: compare(a, b).select(a, b), op[0], op[1])


def _convert_select(op: TfLiteOperator) -> Value:
    """Unlike in SELECT_V2, a vector of conditions chooses along the first axis."""
    condition = builder.reshape(op[0], (*op[0].shape, *[1] * (len(op[1].shape) - len(op[0].shape))))
    return elementwise_ops.build_select(condition, op[1], op[2], op.output_info)


def _convert_top_k(op: TfLiteOperator) -> list[Value]:
    check_same_type([op[0].info, op.output_info], NUMBER_TYPES)
    values, indices = compute_top_k(op[0], op.get_constant_list(1)[0], resolve_axis(-1, len(op[0].shape)))
    values = builder.view(values, op.output_info.with_shape(values.shape))
    return [values, array_builder.cast_value(indices, op.reader.read_info(op.output_keys[1]).data_type)]


def _reject_negative(coordinates: Value, shape: Sequence[int]) -> Value:
    """LiteRT rejects a negative index. The layer then checks each coordinate against its own axis."""
    return builder.check_indices(coordinates, max(shape[: coordinates.shape[-1]]), allows_negative=False)


def _convert_gather_nd(op: TfLiteOperator) -> Value:
    gathered = _apply_copy_layer(op, LayerType.GATHER_ND, None, _reject_negative(op[1], op[0].shape))
    return builder.reshape(gathered, (*op[1].shape[:-1], *op[0].shape[op[1].shape[-1] :]))


def _convert_scatter_nd(op: TfLiteOperator) -> Value:
    parameters = layers.ScatterNdDescriptor(layers.ScatterNdFunction.ADD, input_enabled=False)
    inputs = [op[2], _reject_negative(op[0], shape := op.get_constant_list(2)), op[1]]
    return lower_layer(LayerType.SCATTER_ND, parameters, inputs, [op.output_info.with_shape(shape)])[0]


def _convert_boolean_reduce(reduce_op: ReduceOp, op: TfLiteOperator) -> Value:
    check_same_type([op[0].info, op.output_info], frozenset([DataType.BOOLEAN]))
    shape, axes = op[0].shape, {resolve_axis(axis, len(op[0].shape)) for axis in op.get_constant_list(1)}
    extrema = array_builder.reduce_elements(reduce_op, sorted(axes), lambda value: value, op[0])
    reduced = array_builder.cast_value(extrema, DataType.BOOLEAN)
    kept_sizes = [size for axis, size in enumerate(shape) if axis not in axes]
    return reduced if op.get_attribute("KeepDims") else builder.reshape(reduced, kept_sizes)


def _convert_cumsum(op: TfLiteOperator) -> Value:
    check_same_type([op[0].info, op.output_info], INDEX_TYPES | {DataType.FLOAT32})
    axis = resolve_axis(op.get_constant_list(1)[0], len(op[0].shape))
    return array_builder.scan(ReduceOp.SUM, op[0], axis, op.get_flag("Exclusive"), op.get_flag("Reverse"))


def _convert_add_n(op: TfLiteOperator) -> Value:
    descriptor = layers.ElementwiseBinaryDescriptor(BinaryOperation.ADD)
    add = partial(apply_layer, LayerType.ELEMENTWISE_BINARY, descriptor, like=op.output_info)
    return functools.reduce(add, op.present_inputs)


def _convert_real_unary(function: Op, op: TfLiteOperator) -> Value:
    check_same_type([op[0].info], REAL_TYPES)
    return builder.map_elementwise(lambda value: value.apply_op(function), op[0], like=op.output_info)


def _convert_batch_blocks(layer_type: LayerType, op: TfLiteOperator) -> Value:
    descriptor: type = find_layer(layer_type).descriptor
    parameters = descriptor(op.get_constant_list(1), op.get_constant_array(2).tolist(), DataLayout.NHWC)
    return _apply_copy_layer(op, layer_type, parameters)


def _convert_depth_blocks(layer_type: LayerType, descriptor: type, op: TfLiteOperator) -> Value:
    return _apply_copy_layer(op, layer_type, descriptor(op.get_attribute("BlockSize", 0)))


def _convert_transpose(op: TfLiteOperator) -> Value:
    axes = [resolve_axis(axis, len(op[0].shape)) for axis in op.get_constant_list(1)]
    return _apply_copy_layer(op, LayerType.TRANSPOSE, layers.TransposeDescriptor(axes))


_BINARY = {name: BinaryOperation[name] for name in ("ADD", "SUB", "MUL", "DIV")}
_BINARY["SQUARED_DIFFERENCE"] = BinaryOperation.SQ_DIFF
_COMPARISONS = {name.replace("_OR_", "_"): member for name, member in layers.ComparisonOperation.__members__.items()}
_EXTREMA = {ReduceOperation.MAX: ReduceOp.MAXIMUM, ReduceOperation.MIN: ReduceOp.MINIMUM}
_MIRROR_MODES = (layers.PaddingMode.REFLECT, layers.PaddingMode.SYMMETRIC)

CONVERTERS: dict[str, Converter[TfLiteOperator]] = {
    **indexing.CONVERTERS,
    **neural.CONVERTERS,
    **recurrent.CONVERTERS,
    **signals.CONVERTERS,
    **_make_converters(LayerType.ELEMENTWISE_UNARY, layers.UnaryOperation.__members__),
    **_make_converters(LayerType.ELEMENTWISE_BINARY, _BINARY),
    **_make_converters(LayerType.COMPARISON, _COMPARISONS),
    **_make_converters(LayerType.LOGICAL_BINARY, {member.name: member for member in layers.LogicalBinaryOperation}),
    **{name: _make_converter(LayerType[name]) for name in ("CAST", "FLOOR", "PRELU", "QUANTIZE", "LOG_SOFTMAX")},
    "ADD_N": _convert_add_n,
    "ARG_MAX": partial(_convert_arg_min_max, layers.ArgMinMaxFunction.MAX),
    "ARG_MIN": partial(_convert_arg_min_max, layers.ArgMinMaxFunction.MIN),
    "BATCH_TO_SPACE_ND": partial(_convert_batch_blocks, LayerType.BATCH_TO_SPACE_ND),
    "BROADCAST_TO": lambda op: _apply_copy_layer(
        op, LayerType.BROADCAST_TO, layers.BroadcastToDescriptor(op.get_constant_list(1))
    ),
    "CONCATENATION": lambda op: apply_fused_layer(
        op, LayerType.CONCAT, layers.OriginsDescriptor(op.get_attribute("Axis", 0))
    ),
    "COS": partial(_convert_real_unary, Op.COS),
    "CUMSUM": _convert_cumsum,
    "DENSIFY": lambda op: op[0],  # The reader has already densified the tensor.
    "DEPTH_TO_SPACE": partial(_convert_depth_blocks, LayerType.DEPTH_TO_SPACE, layers.DepthToSpaceDescriptor),
    "DEQUANTIZE": _convert_dequantize,
    "ELU": _make_activation(ActivationFunction.ELU, 1),
    "EXPAND_DIMS": _convert_expand_dims,
    "FILL": lambda op: apply_layer(
        LayerType.BROADCAST_TO, layers.BroadcastToDescriptor(op.get_constant_list(0)), op[1]
    ),
    "FLOOR_DIV": partial(_convert_floor_division, scalar_functions.floor_divide),
    "FLOOR_MOD": partial(_convert_floor_division, scalar_functions.remainder),
    "GATHER_ND": _convert_gather_nd,
    "GELU": _convert_gelu,
    "HARD_SWISH": _make_activation(ActivationFunction.HARD_SWISH),
    "L2_NORMALIZATION": _make_converter(
        LayerType.L2_NORMALIZATION, layers.L2NormalizationDescriptor(1e-12, DataLayout.NHWC)
    ),
    "LEAKY_RELU": lambda op: _make_activation(ActivationFunction.LEAKY_RELU, op.get_attribute("Alpha", 0))(op),
    "LOGISTIC": _make_activation(ActivationFunction.SIGMOID),
    "MAXIMUM": partial(_convert_extremum, BinaryOperation.MAXIMUM),
    "MEAN": partial(_convert_reduce, ReduceOperation.MEAN),
    "MINIMUM": partial(_convert_extremum, BinaryOperation.MINIMUM),
    "MIRROR_PAD": lambda op: _convert_pad(op, _MIRROR_MODES[op.get_attribute("Mode", 0)]),
    "PACK": lambda op: apply_fused_layer(
        op, LayerType.STACK, layers.StackDescriptor(op.get_attribute("Axis", 0), op.get_attribute("ValuesCount", 0))
    ),
    "PAD": _convert_pad,
    "PADV2": _convert_pad,
    "POW": lambda op: elementwise_ops.build_power(op[0], op[1], op.output_info),
    "RANK": lambda op: make_constant(np.array(len(op[0].shape), np.int32)),
    "REDUCE_ALL": partial(_convert_boolean_reduce, ReduceOp.MINIMUM),
    "REDUCE_ANY": partial(_convert_boolean_reduce, ReduceOp.MAXIMUM),
    "REDUCE_MAX": partial(_convert_reduce, ReduceOperation.MAX),
    "REDUCE_MIN": partial(_convert_reduce, ReduceOperation.MIN),
    "REDUCE_PROD": partial(_convert_reduce, ReduceOperation.PROD),
    "RELU": _make_activation(ActivationFunction.RELU),
    "RELU6": _make_activation(ActivationFunction.BOUNDED_RELU, 6),
    "RELU_0_TO_1": _make_activation(ActivationFunction.BOUNDED_RELU, 1),
    "RELU_N1_TO_1": _make_activation(ActivationFunction.BOUNDED_RELU, 1, -1),
    "RESHAPE": _convert_reshape,
    "RESIZE_BILINEAR": partial(_convert_resize, layers.ResizeMethod.BILINEAR),
    "RESIZE_NEAREST_NEIGHBOR": partial(_convert_resize, layers.ResizeMethod.NEAREST_NEIGHBOR),
    "REVERSE_V2": lambda op: _apply_copy_layer(op, LayerType.REVERSE_V2, None, op[1]),
    "ROUND": partial(_convert_real_unary, Op.ROUND),
    "SCATTER_ND": _convert_scatter_nd,
    "SELECT": _convert_select,
    "SELECT_V2": lambda op: elementwise_ops.build_select(op[0], op[1], op[2], op.output_info),
    "SHAPE": lambda op: make_size_tensor(op[0].shape, op.output_info.data_type),
    "SLICE": _convert_slice,
    "SOFTMAX": lambda op: apply_fused_layer(
        op, LayerType.SOFTMAX, layers.SoftmaxDescriptor(op.get_attribute("Beta", 0))
    ),
    "SPACE_TO_BATCH_ND": partial(_convert_batch_blocks, LayerType.SPACE_TO_BATCH_ND),
    "SPACE_TO_DEPTH": partial(_convert_depth_blocks, LayerType.SPACE_TO_DEPTH, layers.SpaceToDepthDescriptor),
    "SPLIT": _convert_split,
    "SPLIT_V": _convert_split_v,
    "SQUARE": _make_activation(ActivationFunction.SQUARE),
    "SQUEEZE": _convert_squeeze,
    "STRIDED_SLICE": _convert_strided_slice,
    "SUM": partial(_convert_reduce, ReduceOperation.SUM),
    "TANH": _make_activation(ActivationFunction.TANH, 1, 1),
    "TILE": lambda op: _apply_copy_layer(op, LayerType.TILE, layers.TileDescriptor(op.get_constant_list(1))),
    "TOPK_V2": _convert_top_k,
    "TRANSPOSE": _convert_transpose,
    "UNPACK": _convert_unpack,
    "ZEROS_LIKE": lambda op: builder.full(0, op.output_info.with_shape(op[0].shape), op[0]),
}
