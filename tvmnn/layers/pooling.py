"""Pooling2d and Pooling3d: the maximum, the mean or the root mean square of each window."""

import math
from dataclasses import dataclass, fields, replace
from enum import auto

from tvmnn.ir import builder
from tvmnn.ir.ops.base import ReduceOp
from tvmnn.ir.ops.pool import WindowDimension
from tvmnn.ir.shapes import check_argument, has_stride
from tvmnn.ir.values import Value
from tvmnn.layers.base import BaseDescriptor, Infos, Layer, Values, lower_layer, split_image
from tvmnn.layers.layer_type import LayerType
from tvmnn.support.serialization import NamedEnum
from tvmnn.tensors import DataLayout, Shape

PAD_LIMIT = 4096


class PoolingAlgorithm(NamedEnum):
    MAX = auto()
    AVERAGE = auto()
    L2 = auto()


class PaddingMethod(NamedEnum):
    """Whether padding counts in the divisor as zeros (IGNORE_VALUE), or not at all (EXCLUDE)."""

    IGNORE_VALUE = auto()
    EXCLUDE = auto()


class OutputShapeRounding(NamedEnum):
    FLOOR = auto()
    CEILING = auto()


@dataclass(slots=True)
class Pooling2dDescriptor(BaseDescriptor):
    """With both strides 0 there is one window, at the top left."""

    pool_type: PoolingAlgorithm = PoolingAlgorithm.MAX
    pad_left: int = 0
    pad_right: int = 0
    pad_top: int = 0
    pad_bottom: int = 0
    pool_width: int = 0
    pool_height: int = 0
    stride_x: int = 0
    stride_y: int = 0
    output_shape_rounding: OutputShapeRounding = OutputShapeRounding.FLOOR
    padding_method: PaddingMethod = PaddingMethod.EXCLUDE
    data_layout: DataLayout = DataLayout.NCHW


_REDUCERS = {
    PoolingAlgorithm.MAX: ReduceOp.MAXIMUM,
    PoolingAlgorithm.AVERAGE: ReduceOp.MEAN,
    PoolingAlgorithm.L2: ReduceOp.ROOT_MEAN_SQUARE,
}


class Pooling2d(Layer[Pooling2dDescriptor]):
    def infer_output_shapes(self, parameters: Pooling2dDescriptor, inputs: Infos) -> list[Shape]:
        before, _, after = split_image(inputs[0].shape, parameters.data_layout)
        dimensions = get_window_dimensions(parameters, inputs[0].shape)
        return [(*before, *(dimension.output_size for dimension in dimensions), *after)]

    def lower_layer(self, parameters: Pooling2dDescriptor, inputs: Values, outputs: Infos) -> list[Value]:
        axis, dimensions = 2 - parameters.data_layout.channels_last, get_window_dimensions(parameters, inputs[0].shape)
        counts_padding = parameters.padding_method is PaddingMethod.IGNORE_VALUE
        return [builder.pool(inputs[0], axis, dimensions, _REDUCERS[parameters.pool_type], counts_padding, outputs[0])]


def get_window_dimensions(parameters: Pooling2dDescriptor, shape: Shape) -> tuple[WindowDimension, ...]:
    _, sizes, _ = split_image(shape, parameters.data_layout)
    windows = (parameters.pool_height, parameters.pool_width)
    strides = (parameters.stride_y, parameters.stride_x)
    pads = ((parameters.pad_top, parameters.pad_bottom), (parameters.pad_left, parameters.pad_right))
    check_argument(all(size > 0 for size in sizes), f"an image of shape {shape} has no pixels")
    check_argument(min(windows) > 0, f"the window (pool_height, pool_width) must be positive, got {windows}")
    check_argument(
        min(strides) > 0 or strides == (0, 0),
        f"stride_y and stride_x must both be positive, or both 0 for global pooling, got {strides}",
    )
    check_argument(all(0 <= n <= PAD_LIMIT for n in pads[0] + pads[1]), f"pads must be 0 to {PAD_LIMIT}, got {pads}")
    round_up = parameters.output_shape_rounding is OutputShapeRounding.CEILING
    dimensions = []
    for size, window, stride, (before, after) in zip(sizes, windows, strides, pads, strict=True):
        max_start = size + before + after - window
        check_argument(max_start >= 0, f"the window {windows} is larger than the input {sizes} with its pads {pads}")
        output_size = (max_start + round_up * (stride - 1)) // stride + 1 if stride else 1
        if (output_size - 1) * stride >= size + before:
            output_size -= 1
        stride = stride if has_stride(output_size) else 1
        dimensions.append(WindowDimension(size, output_size, window, stride, before, after))
    return tuple(dimensions)


@dataclass(slots=True)
class Pooling3dDescriptor(Pooling2dDescriptor):
    """With all three strides 0 there is one window, at the front top left."""

    data_layout: DataLayout = DataLayout.NCDHW
    pad_front: int = 0
    pad_back: int = 0
    pool_depth: int = 0
    stride_z: int = 0


class Pooling3d(Layer[Pooling3dDescriptor]):
    """Pools each plane, and then along the depth."""

    def infer_output_shapes(self, parameters: Pooling3dDescriptor, inputs: Infos) -> list[Shape]:
        strides = parameters.stride_z, parameters.stride_y, parameters.stride_x
        check_argument(min(strides) > 0 or not any(strides), f"strides must all be positive, or all 0, got {strides}")
        check_argument(parameters.pool_depth > 0, f"pool_depth must be positive, got {parameters.pool_depth}")
        return [_pool_volume(parameters, Value(builder.FLOAT.with_shape(inputs[0].shape))).shape]

    def lower_layer(self, parameters: Pooling3dDescriptor, inputs: Values, outputs: Infos) -> list[Value]:
        # A mean that was stored between the two steps would be rounded twice.
        is_max = parameters.pool_type is PoolingAlgorithm.MAX
        x = inputs[0] if is_max else builder.convert_value(inputs[0], builder.FLOAT)
        return [builder.convert_value(_pool_volume(parameters, x), outputs[0])]


def _pool_volume(parameters: Pooling3dDescriptor, x: Value) -> Value:
    before, (depth, height, width), after = split_image(x.shape, parameters.data_layout, 3)
    outer, inner = math.prod(before), math.prod(after)
    common_fields = {field.name: getattr(parameters, field.name) for field in fields(Pooling2dDescriptor)}
    plane_pooling = replace(Pooling2dDescriptor(**common_fields), data_layout=DataLayout.NHWC)
    depth_pooling = replace(plane_pooling, pool_width=1, pool_height=parameters.pool_depth, pad_left=0, pad_right=0)
    depth_pooling.pad_top, depth_pooling.pad_bottom = parameters.pad_front, parameters.pad_back
    depth_pooling.stride_y = parameters.stride_z
    images = builder.reshape(x, (outer * depth, height, width, inner))
    (planes,) = lower_layer(LayerType.POOLING2D, plane_pooling, [images])
    rows = builder.reshape(planes, (outer, depth, 1, math.prod(planes.shape[1:])))
    (volume,) = lower_layer(LayerType.POOLING2D, depth_pooling, [rows])
    return builder.reshape(volume, (*before, volume.shape[1], *planes.shape[1:3], *after))
