"""ONNX's convolutions."""

import operator

from tvmnn import layers
from tvmnn.importers.onnx.operands import (
    apply_binary,
    is_float,
    require_float,
    require_types,
    reshape_value,
    transpose_value,
)
from tvmnn.importers.onnx.reader import OnnxOperator
from tvmnn.importers.onnx.windows import Windows, reshape_to_image, restore_rank
from tvmnn.importers.operator import Converter, apply_layer
from tvmnn.ir import builder
from tvmnn.ir.ops.map_reduce import Access
from tvmnn.ir.scalar_expr import ScalarExpr
from tvmnn.ir.shapes import check_argument, get_dense_strides
from tvmnn.ir.values import Value
from tvmnn.layers import BinaryOperation, LayerType
from tvmnn.support.errors import InvalidArgumentError
from tvmnn.tensors import DataLayout


def convert_convolution(op: OnnxOperator, x: Value, weights: Value, *bias: Value) -> Value:
    windows = Windows.from_auto_pad(op, op.get_choice("kernel_shape", list(weights.shape[2:])))
    if (groups := op.get_attribute("group", 1)) * weights.shape[1] != require_float(x).shape[1]:
        raise InvalidArgumentError(
            f"{groups} group(s) of {weights.shape[1]} channels do not match {x.shape[1]} input channels"
        )
    return _build_convolution(windows, x, weights, *bias)


def _build_convolution(windows: Windows, x: Value, weights: Value, *bias: Value) -> Value:
    if not is_float(x) or len(x.shape) > 5 or (len(x.shape) == 5 and weights.shape[1] != x.shape[1]):
        return _reduce_windows(windows, x, weights, *bias)
    dilation_y, dilation_x = [1, *windows.dilations][-2:]
    fields = {
        **windows.get_image_fields(),
        "bias_enabled": bool(bias),
        "dilation_y": dilation_y,
        "dilation_x": dilation_x,
    }
    if len(x.shape) <= 4:
        parameters = layers.Convolution2dDescriptor(**fields)
        return restore_rank(
            x, apply_layer(LayerType.CONVOLUTION2D, parameters, reshape_to_image(x), reshape_to_image(weights), *bias)
        )
    fields |= {"stride_z": windows.strides[0], "dilation_z": windows.dilations[0], "data_layout": DataLayout.NCDHW}
    parameters_3d = layers.Convolution3dDescriptor(**fields, pad_front=windows.pads[0][0], pad_back=windows.pads[0][1])
    return apply_layer(LayerType.CONVOLUTION3D, parameters_3d, x, transpose_value(weights, [2, 3, 4, 1, 0]), *bias)


def _reduce_windows(windows: Windows, x: Value, weights: Value, *bias: Value) -> Value:
    """A convolution that no layer computes: in float64, with more than three spatial axes, or grouped in three."""
    require_types("f", x, weights, *bias)
    (channels, depth, *_), groups = weights.shape, x.shape[1] // weights.shape[1]
    check_argument(channels % groups == 0, f"{channels} output channels are not divisible into {groups} groups")
    ranges = (range(-before, size + after) for size, (before, after) in zip(x.shape[2:], windows.pads, strict=True))
    x = builder.slice_ranges(x, [*map(range, x.shape[:2]), *ranges])
    axes = zip(x.shape[2:], windows.spans, windows.strides, strict=True)
    sizes = [(size - span) // stride + 1 for size, span, stride in axes]
    check_argument(min(sizes) > 0, f"windows of {windows.spans} do not fit the padded shape {x.shape}")
    image_stride, plane_stride, *strides = get_dense_strides(x.shape)
    filter_stride, *tap_strides = get_dense_strides(weights.shape)
    # The loop axes are the image, the group, its output channel and the pixel; then its input channel and the tap.
    shape = (x.shape[0], groups, channels // groups, *sizes, depth, *windows.extents)
    pixel_steps, tap_steps = (map(operator.mul, strides, steps) for steps in (windows.strides, windows.dilations))
    accesses = [
        Access(0, (image_stride, depth * plane_stride, 0, *pixel_steps, plane_stride, *tap_steps)),
        Access(0, (0, channels // groups * filter_stride, filter_stride, *[0] * len(sizes), *tap_strides)),
    ]
    product = ScalarExpr.operand(0, x.info.dtype.name) * ScalarExpr.operand(1, x.info.dtype.name)
    result, reduce_axes = x.info.with_shape((x.shape[0], channels, *sizes)), range(3 + len(sizes), len(shape))
    sums = builder.map_reduce(product, [x, weights], accesses, shape, result, reduce_axes)
    return apply_binary(BinaryOperation.ADD, sums, *(reshape_value(b, [channels, *[1] * len(sizes)]) for b in bias))


def _convert_conv_transpose(op: OnnxOperator) -> Value:
    x, weights, groups = require_float(op[0]), op[1], op.get_attribute("group", 1)
    windows = Windows.from_attributes(op, op.get_choice("kernel_shape", list(weights.shape[2:])))
    check_argument(
        groups > 0 and x.shape[1] == weights.shape[0],
        f"weights of shape {weights.shape} with group = {groups} do not match input shape {x.shape}",
    )
    check_argument(x.shape[1] % groups == 0, f"{x.shape[1]} channels are not divisible into {groups} groups")
    sizes = _resolve_output_sizes(op, windows)
    if (
        not is_float(x)
        or groups > 1
        or len(x.shape) > 4
        or min(map(min, windows.pads)) < 0
        or max(windows.dilations) > 1
    ):
        return _convolve_dilated_input(op, weights, windows, sizes)
    parameters = layers.TransposeConvolution2dDescriptor(
        **windows.get_image_fields(),
        bias_enabled=len(op.present_inputs) > 2,
        output_shape_enabled=True,
        output_shape=[x.shape[0], weights.shape[1], *[1, *sizes][-2:]],
    )
    filters = transpose_value(reshape_to_image(weights), [1, 0, 2, 3])
    return restore_rank(
        x,
        apply_layer(
            LayerType.TRANSPOSE_CONVOLUTION2D, parameters, reshape_to_image(x), filters, *op.present_inputs[2:]
        ),
    )


def _resolve_output_sizes(op: OnnxOperator, windows: Windows) -> list[int]:
    """Returns the output's spatial sizes. If `output_shape` or `auto_pad` fixes them, updates `windows.pads`."""
    sizes, rank = op[0].shape[2:], len(windows.extents)
    axes = zip(sizes, windows.spans, windows.strides, op.get_attribute("output_padding", [0] * rank), strict=True)
    unpadded_sizes = [(size - 1) * stride + span + output_padding for size, span, stride, output_padding in axes]
    same_sizes = [size * stride for size, stride in zip(sizes, windows.strides, strict=True)]
    target_sizes = op.get_attribute("output_shape", same_sizes if windows.auto_pad.startswith("SAME") else [])[-rank:]
    if not target_sizes:
        return [size - sum(pair) for size, pair in zip(unpadded_sizes, windows.pads, strict=True)]
    total_pads = [max(size - target_size, 0) for size, target_size in zip(unpadded_sizes, target_sizes, strict=True)]
    leading_pads = [
        total_pad // 2 if windows.auto_pad == "SAME_UPPER" else total_pad - total_pad // 2 for total_pad in total_pads
    ]
    windows.pads = [(before, total_pad - before) for before, total_pad in zip(leading_pads, total_pads, strict=True)]
    return list(target_sizes)


def _dilate_axis(x: Value, axis: int, dilation: int) -> Value:
    """Inserts `dilation - 1` zeros between consecutive elements along `axis`."""
    if dilation == 1:
        return x
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    zero_padded = builder.slice_axis(reshape_value(x, [*before, size, 1, *after]), axis + 1, range(dilation))
    return builder.slice_axis(
        reshape_value(zero_padded, [*before, size * dilation, *after]), axis, range((size - 1) * dilation + 1)
    )


def _convolve_dilated_input(op: OnnxOperator, weights: Value, windows: Windows, sizes: list[int]) -> Value:
    """Computes a transposed convolution as a convolution of the dilated input with the flipped kernel."""
    x, groups, (depth, channels, *extents) = op[0], op.get_attribute("group", 1), weights.shape
    for axis, stride in enumerate(windows.strides, 2):
        x = _dilate_axis(x, axis, stride)
    axes = zip(windows.spans, windows.pads, sizes, strict=True)
    x = builder.slice_ranges(
        x, [*map(range, x.shape[:2]), *(range(pad[0] - span + 1, pad[0] + n) for span, pad, n in axes)]
    )
    flipped = builder.slice_ranges(weights, [range(depth), range(channels), *(range(n)[::-1] for n in extents)])
    grouped = reshape_value(flipped, [groups, depth // groups, channels, *extents])
    swapped = transpose_value(grouped, [0, 2, 1, *range(3, len(x.shape) + 1)])
    filters = reshape_value(swapped, [groups * channels, depth // groups, *extents])
    unit_windows = Windows(extents, [1] * len(extents), windows.dilations, [(0, 0)] * len(extents), "NOTSET")
    return _build_convolution(unit_windows, x, filters, *op.present_inputs[2:])


CONVERTERS: dict[str, Converter[OnnxOperator]] = {
    "Conv": lambda op: convert_convolution(op, op[0], op[1], *op.present_inputs[2:]),
    "ConvTranspose": _convert_conv_transpose,
}
