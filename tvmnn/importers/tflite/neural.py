"""TFLite's convolutions, pools, matrix products and detection."""

import struct
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import tflite
from flatbuffers import flexbuffers

from tvmnn import layers
from tvmnn.importers.operator import Converter, apply_layer, compute_same_pads, get_window_fields
from tvmnn.importers.tflite.reader import TfLiteOperator, get_enum_names
from tvmnn.ir import builder
from tvmnn.ir.ops.contraction import Epilogue
from tvmnn.ir.shapes import check_argument
from tvmnn.ir.values import Value
from tvmnn.layers import ActivationFunction, LayerType, PoolingAlgorithm
from tvmnn.layers.base import INDEX_TYPES, find_layer, lower_layer
from tvmnn.support.errors import UnimplementedError
from tvmnn.tensors import DataLayout

_ACTIVATIONS = get_enum_names(tflite.ActivationFunctionType)
_CLAMPS = {"RELU": (0, np.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}


def apply_fused_layer(op: TfLiteOperator, layer_type: LayerType, parameters: object, *inputs: Value) -> Value:
    """Applies a layer to `inputs`, by default the operator's, and then the operator's fused activation."""
    x = apply_layer(layer_type, parameters, *(inputs or op.present_inputs), like=op.output_info)
    return apply_fused_activation(op, x)


def apply_fused_activation(op: TfLiteOperator, x: Value) -> Value:
    # Fused TANH is float-only: the file has no quantization parameters for its input.
    name = get_activation_name(op, ["NONE", *_CLAMPS, *["TANH"] * x.info.data_type.is_float])
    if name == "NONE":
        return x
    if name == "TANH":
        return apply_layer(LayerType.ACTIVATION, layers.ActivationDescriptor(ActivationFunction.TANH, 1, 1), x)
    low, high = _CLAMPS[name]
    if (
        x.info.is_quantized()
        and Epilogue(x.info, low, high).get_quantized_range() == Epilogue(x.info).get_quantized_range()
    ):
        return x
    if x.info.data_type in INDEX_TYPES:
        return builder.map_elementwise(lambda value: value.clamp(low, min(high, np.iinfo(x.info.dtype).max)), x)
    if name == "RELU":
        return apply_layer(LayerType.ACTIVATION, layers.ActivationDescriptor(ActivationFunction.RELU), x)
    return apply_layer(LayerType.ACTIVATION, layers.ActivationDescriptor(ActivationFunction.BOUNDED_RELU, high, low), x)


def get_activation_name(op: TfLiteOperator, supported_names: Sequence[str]) -> str:
    name = _ACTIVATIONS[op.get_attribute("FusedActivationFunction", 0)]
    if name not in supported_names:
        raise UnimplementedError(f"the fused activation {name}")
    return name


def _read_window_2d(
    op: TfLiteOperator, sizes: Sequence[int], window: Sequence[int], dilations: Sequence[int] = (1, 1)
) -> dict[str, Any]:
    strides = op.get_attribute("StrideH", 0), op.get_attribute("StrideW", 0)
    is_same = op.get_choice("Padding", tflite.Padding.SAME, tflite.Padding.VALID) == tflite.Padding.SAME
    pads = list(map(compute_same_pads, sizes, window, strides, dilations)) if is_same else [(0, 0), (0, 0)]
    return {**get_window_fields(strides, pads), "data_layout": DataLayout.NHWC}


def _convert_convolution(layer_type: LayerType, op: TfLiteOperator) -> Value:
    op.reinterpret_hybrid_weights()
    dilations = op.get_attribute("DilationHFactor", 1), op.get_attribute("DilationWFactor", 1)
    fields = _read_window_2d(op, op[0].shape[1:3], op[1].shape[1:3], dilations)
    fields |= {"bias_enabled": len(op.present_inputs) > 2, "dilation_y": dilations[0], "dilation_x": dilations[1]}
    return apply_fused_layer(op, layer_type, find_layer(layer_type).descriptor(**fields))


def _read_window_3d(op: TfLiteOperator, window: Sequence[int], dilations: Sequence[int] = (1, 1, 1)) -> dict[str, Any]:
    fields, stride = _read_window_2d(op, op[0].shape[2:4], window[1:], dilations[1:]), op.get_attribute("StrideD", 0)
    is_same = op.get_attribute("Padding") == tflite.Padding.SAME
    front, back = compute_same_pads(op[0].shape[1], window[0], stride, dilations[0]) if is_same else (0, 0)
    return fields | {"data_layout": DataLayout.NDHWC, "stride_z": stride, "pad_front": front, "pad_back": back}


def _convert_convolution_3d(op: TfLiteOperator) -> Value:
    dilations = {f"dilation_{a}": op.get_attribute(f"Dilation{b}Factor", 1) for a, b in zip("zyx", "DHW", strict=True)}
    fields = _read_window_3d(op, op[1].shape[:3], list(dilations.values()))
    parameters = layers.Convolution3dDescriptor(**fields, **dilations, bias_enabled=len(op.present_inputs) > 2)
    return apply_fused_layer(op, LayerType.CONVOLUTION3D, parameters)


def _convert_pool_3d(algorithm: PoolingAlgorithm, op: TfLiteOperator) -> Value:
    """The options are TensorFlow's: `ksize` and `strides` have an entry for each of the five axes."""
    options = _read_custom_options(op)
    ksize, strides, layout = options.pop("ksize"), options.pop("strides"), options.pop("data_format", "NDHWC")
    batch_window, *window, channel_window = ksize
    if layout != "NDHWC" or {batch_window, channel_window, *strides[::4]} != {1}:
        raise UnimplementedError(f"a non-NDHWC layout, or ksize {ksize} or strides {strides} on N or C")
    options |= {f"Stride{name}": stride for name, stride in zip("DHW", strides[1:4], strict=True)}
    options["Padding"] = vars(tflite.Padding)[options.pop("padding")]
    op.get_attribute("T")  # The tensors' type.
    sizes = dict(zip(("pool_depth", "pool_height", "pool_width"), window, strict=True))
    parameters = layers.Pooling3dDescriptor(algorithm, **sizes, **_read_window_3d(op, window))
    return apply_layer(LayerType.POOLING3D, parameters, op[0], like=op.output_info)


def _convert_lrn(op: TfLiteOperator) -> Value:
    alpha, beta, bias, radius = (op.get_attribute(name, 0) for name in ("Alpha", "Beta", "Bias", "Radius"))
    parameters = layers.NormalizationDescriptor(
        norm_size=2 * radius + 1, alpha=alpha, beta=beta, k=bias, data_layout=DataLayout.NHWC
    )
    return apply_layer(LayerType.NORMALIZATION, parameters, op[0], like=op.output_info)


def _build_transposed_convolution(op: TfLiteOperator, inputs: Sequence[Value], shape: Sequence[int]) -> Value:
    """The pads are those of the corresponding forward convolution."""
    fields = _read_window_2d(op, shape[1:3], inputs[1].shape[1:3])
    fields |= {"bias_enabled": len(inputs) > 2, "output_shape_enabled": True, "output_shape": shape}
    parameters = layers.TransposeConvolution2dDescriptor(**fields)
    return apply_fused_layer(op, LayerType.TRANSPOSE_CONVOLUTION2D, parameters, *inputs)


def _convert_mediapipe_transposed(op: TfLiteOperator) -> Value:
    """The options are a C struct, in which the padding enum starts at 1."""
    padding, stride_x, stride_y = struct.unpack_from("<3i", op.custom_options)
    if any(op.custom_options[12:]):
        raise UnimplementedError(f"a fused activation (options 0x{op.custom_options[12:16].hex()})")
    op.attributes = {"Padding": padding - 1, "StrideW": stride_x, "StrideH": stride_y}
    axes = list(zip(op[0].shape[1:3], op[1].shape[1:3], (stride_y, stride_x), strict=True))
    if padding == 1 and any(window < stride or size % stride for size, window, stride in axes):
        raise UnimplementedError(f"SAME padding with (size, window, stride) = {axes}")
    sizes = [size * stride + (0 if padding == 1 else window - stride) for size, window, stride in axes]
    return _build_transposed_convolution(op, op.present_inputs, [op[0].shape[0], *sizes, op[1].shape[0]])


def _convert_pool(algorithm: PoolingAlgorithm, op: TfLiteOperator) -> Value:
    height, width = op.get_attribute("FilterHeight", 0), op.get_attribute("FilterWidth", 0)
    fields = _read_window_2d(op, op[0].shape[1:3], (height, width))
    parameters = layers.Pooling2dDescriptor(algorithm, pool_height=height, pool_width=width, **fields)
    return apply_fused_layer(op, LayerType.POOLING2D, parameters, op[0])


def _convert_fully_connected(op: TfLiteOperator) -> Value:
    op.reinterpret_hybrid_weights()
    parameters = layers.FullyConnectedDescriptor(len(op.present_inputs) > 2, transpose_weight_matrix=True)
    rows = apply_fused_layer(op, LayerType.FULLY_CONNECTED, parameters)
    if op.get_attribute("KeepNumDims"):
        return apply_layer(LayerType.RESHAPE, layers.ReshapeDescriptor([*op[0].shape[:-1], rows.shape[1]]), rows)
    return rows


def _convert_batch_matmul(op: TfLiteOperator) -> Value:
    parameters = layers.BatchMatMulDescriptor(adjoint_x=op.get_flag("AdjX"), adjoint_y=op.get_flag("AdjY"))
    return apply_layer(LayerType.BATCH_MAT_MUL, parameters, op[0], op[1], like=op.output_info)


def _read_custom_options(op: TfLiteOperator) -> dict[str, Any]:
    """Sets `op.attributes` from the custom options, except the TFLite converter's internal ones (prefix `_`)."""
    options = flexbuffers.Loads(op.custom_options)
    check_argument(isinstance(options, dict), f"the custom options must be a map, got {type(options).__name__}")
    op.attributes = {name: value for name, value in options.items() if not name.startswith("_")}
    return op.attributes


def _convert_detection(op: TfLiteOperator) -> list[Value]:
    _read_custom_options(op)
    names = ("max_detections", "max_classes_per_detection", "nms_score_threshold", "nms_iou_threshold", "num_classes")
    parameters = layers.DetectionPostProcessDescriptor(
        **{name: op.get_attribute(name, 0) for name in names},
        **{f"scale_{axis}": op.get_attribute(f"{axis}_scale", 0) for axis in "xywh"},
        detections_per_class=op.get_attribute("detections_per_class", 100),
        use_regular_nms=op.get_flag("use_regular_nms"),
    )
    return lower_layer(LayerType.DETECTION_POST_PROCESS, parameters, op.present_inputs)


CONVERTERS: dict[str, Converter[TfLiteOperator]] = {
    "AVERAGE_POOL_2D": partial(_convert_pool, PoolingAlgorithm.AVERAGE),
    "BATCH_MATMUL": _convert_batch_matmul,
    "CONV_2D": partial(_convert_convolution, LayerType.CONVOLUTION2D),
    "CONV_3D": _convert_convolution_3d,
    "DEPTHWISE_CONV_2D": partial(_convert_convolution, LayerType.DEPTHWISE_CONVOLUTION2D),
    "FULLY_CONNECTED": _convert_fully_connected,
    "L2_POOL_2D": partial(_convert_pool, PoolingAlgorithm.L2),
    "LOCAL_RESPONSE_NORMALIZATION": _convert_lrn,
    "MAX_POOL_2D": partial(_convert_pool, PoolingAlgorithm.MAX),
    "TRANSPOSE_CONV": lambda op: _build_transposed_convolution(
        op, [op[2], op[1], *op.present_inputs[3:]], op.get_constant_list(0)
    ),
    "custom AveragePool3D": partial(_convert_pool_3d, PoolingAlgorithm.AVERAGE),
    "custom Convolution2DTransposeBias": _convert_mediapipe_transposed,
    "custom MaxPool3D": partial(_convert_pool_3d, PoolingAlgorithm.MAX),
    "custom TFLite_Detection_PostProcess": _convert_detection,
}
