"""ONNX's Resize: Arm NN's layer where it is equivalent, and separable resampling per axis otherwise."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tvmnn.importers.onnx.operands import get_compute_type, is_float
from tvmnn.importers.onnx.reader import OnnxOperator
from tvmnn.importers.operator import Converter, apply_layer
from tvmnn.ir import array_builder, builder
from tvmnn.ir.array_builder import reduce_elements
from tvmnn.ir.ops.base import ReduceOp
from tvmnn.ir.ops.resize import Resize
from tvmnn.ir.scalar_expr import Op
from tvmnn.ir.scalar_functions import cast_saturating
from tvmnn.ir.shapes import check_argument, check_size, resolve_axis
from tvmnn.ir.values import Value
from tvmnn.layers import LayerType, ResizeDescriptor, ResizeMethod
from tvmnn.support.errors import UnimplementedError
from tvmnn.tensors import DataType

_HALF_PIXEL_MODES = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn")
_COORDINATE_MODES = (*_HALF_PIXEL_MODES, "align_corners", "asymmetric", "tf_crop_and_resize")
_LAYER_FLAGS: list[dict[str, Any]] = [{"half_pixel_centers": True}, {"align_corners": True}, {}]
_ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda coordinate: np.ceil(coordinate - 0.5),
    "round_prefer_ceil": lambda coordinate: np.floor(coordinate + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass
class _Axis:
    size: int
    output_size: int
    scale: float = 1.0
    region: tuple[float, float] = (0.0, 1.0)

    def compute_coordinates(self, mode: str) -> np.ndarray:
        """Returns the input coordinate of each output element."""
        indices, exact_size, (start, end) = np.arange(self.output_size), self.size * self.scale, self.region
        if mode == "tf_crop_and_resize":
            fractions = np.linspace(start, end, len(indices)) if len(indices) > 1 else indices + (start + end) / 2
            return (self.size - 1) * fractions
        if mode == "align_corners":
            return indices * (self.size - 1) / max(self.output_size - 1, 1)
        if mode == "asymmetric" or (mode == "pytorch_half_pixel" and self.output_size == 1):
            return indices / self.scale
        shift = self.size / 2 * (1 - self.output_size / exact_size) if mode == "half_pixel_symmetric" else 0
        return shift + (indices + 0.5) / self.scale - 0.5 * (mode != "tf_half_pixel_for_nn")


def _convert_resize(op: OnnxOperator) -> Value:
    is_legacy = op.opset < 11 or op.op_type == "Upsample"
    x, axes, mode = op[0], _read_axes(op, is_legacy), op.get_choice("mode", "nearest", "linear", "cubic")
    check_size([axis.output_size for axis in axes])
    coordinate_mode = "asymmetric" if is_legacy else op.get_choice("coordinate_transformation_mode", *_COORDINATE_MODES)
    rounding, fill = op.get_choice("nearest_mode", *_ROUNDINGS), op.get_attribute("extrapolation_value", 0)
    flags = op.get_flag("exclude_outside"), op.get_flag("antialias")
    kernel = _Kernel(mode == "cubic", op.get_attribute("cubic_coeff_a", -0.75), *flags)
    if not math.prod(axis.output_size for axis in axes):
        return builder.slice_ranges(x, [range(axis.output_size) for axis in axes])
    coordinates = [
        axis.compute_coordinates(coordinate_mode) if axis != _Axis(axis.size, axis.size) else np.arange(axis.size)
        for axis in axes
    ]
    if mode == "nearest":
        roundings = [("floor" if axis.scale >= 1 else "ceil") if is_legacy else rounding for axis in axes]
        pairs = zip(roundings, coordinates, strict=True)
        result = _resize_nearest(x, [_ROUNDINGS[name](values.astype(np.float32)) for name, values in pairs])
    else:
        result = _interpolate_axes(x, axes, coordinates, kernel)
    for axis_index, (axis, axis_coordinates) in enumerate(zip(axes, coordinates, strict=True)):
        out_of_range = (axis_coordinates < 0) | (axis_coordinates > axis.size - 1)
        if coordinate_mode == "tf_crop_and_resize" and out_of_range.any():
            mask = array_builder.make_axis_vector(out_of_range, axis_index, len(axes))
            result = array_builder.compute_elementwise(lambda value, outside: outside.select(fill, value), result, mask)
    return result


def _read_axes(op: OnnxOperator, is_legacy: bool) -> list[_Axis]:
    axes = [_Axis(size, size) for size in op[0].shape]
    selected_axes = [axes[resolve_axis(index, len(axes))] for index in op.get_attribute("axes", range(len(axes)))]
    policy = op.get_choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    sizes = op.get_constant_list(3) if op.get_optional_input(3) else []
    ratios = [size / axis.size for axis, size in zip(selected_axes, sizes, strict=True)] if sizes else []
    scales = ratios or op.get_attribute_or_input("scales", 2 - is_legacy)
    if sizes and policy != "stretch":
        scales = [min(scales) if policy == "not_larger" else max(scales)] * len(scales)
    is_valid = len(scales) == len(selected_axes) and min(scales, default=0) >= 0
    check_argument(is_valid, f"scales {scales} are invalid for input shape {op[0].shape}")
    is_cropping = op.get_attribute("coordinate_transformation_mode") == "tf_crop_and_resize"
    region = op.get_constant_list(1) if is_cropping else []
    for axis_index, (axis, scale) in enumerate(zip(selected_axes, scales, strict=True)):
        axis.scale = scale
        axis.output_size = int(axis.size * scale + 0.5) if sizes else int(np.float32(axis.size) * np.float32(scale))
        axis.region = (region[axis_index], region[axis_index + len(selected_axes)]) if region else axis.region
    return axes


def compute_cubic_weights(distance: Any, a: float) -> tuple[Any, Any]:
    """Returns the weights of Keys's cubic kernel for `distance` in [0, 1] and in [1, 2]."""
    inner_weight = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return inner_weight, a * (((distance - 5) * distance + 8) * distance - 4)


@dataclass
class _Kernel:
    is_cubic: bool
    a: float
    excludes_outside: bool
    antialiases: bool

    def get_filter_scale(self, axis: _Axis) -> float:
        return max(1 / axis.scale, 1) if self.antialiases else 1

    def compute_taps(self, axis: _Axis, coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each output, a row of indices and a row of their weights."""
        radius = math.ceil((1 + self.is_cubic) * self.get_filter_scale(axis))
        check_size([axis.output_size, 2 * radius])
        indices = np.floor(coordinates)[:, None] + np.arange(1 - radius, radius + 1)
        distance = np.abs(indices - coordinates[:, None]) / self.get_filter_scale(axis)
        cubic = np.where(distance <= 1, *compute_cubic_weights(distance, self.a)) * (distance < 2)
        weights = cubic if self.is_cubic else np.maximum(1 - distance, 0)
        if self.excludes_outside:
            weights = weights * (indices >= 0) * (indices < axis.size)
        weight_sums = weights.sum(1, keepdims=True)
        normalized_weights = weights / np.where(weight_sums, weight_sums, 1)
        return indices.clip(0, axis.size - 1).astype(np.int32), normalized_weights


def _interpolate_axes(x: Value, axes: list[_Axis], coordinates: list[np.ndarray], kernel: _Kernel) -> Value:
    if x.info.data_type is DataType.BOOLEAN:
        raise UnimplementedError("interpolation of type bool")
    is_bilinear = is_float(x) and not kernel.is_cubic and all(kernel.get_filter_scale(axis) == 1 for axis in axes)
    if is_bilinear and (layer_result := _try_resize_layer(x, ResizeMethod.BILINEAR, coordinates)):
        return layer_result
    result, dtype = x, get_compute_type(x).storage
    for axis_index, (axis, axis_coordinates) in enumerate(zip(axes, coordinates, strict=True)):
        if not np.array_equal(axis_coordinates, np.arange(axis.size)):
            indices, weights = (table.T.copy() for table in kernel.compute_taps(axis, axis_coordinates))
            taps = builder.take(result, array_builder.make_literal(indices), axis_index)
            factors = array_builder.make_literal(
                weights.astype(dtype).reshape(*weights.shape, *[1] * (len(axes) - axis_index - 1))
            )
            sums = reduce_elements(ReduceOp.SUM, [axis_index], lambda a, b: a.cast(dtype) * b, taps, factors)
            result = builder.reshape(sums, (*sums.shape[:axis_index], *sums.shape[axis_index + 1 :]))
    if result.info.data_type is x.info.data_type:
        return result
    return array_builder.compute_elementwise(
        lambda a: cast_saturating(a.apply_op(Op.ROUND), x.info.dtype.name), result, data_type=x.info.data_type
    )


def _resize_nearest(x: Value, coordinates: list[np.ndarray]) -> Value:
    is_supported = is_float(x) or x.info.is_quantized()
    if is_supported and (layer_result := _try_resize_layer(x, ResizeMethod.NEAREST_NEIGHBOR, coordinates)):
        return layer_result
    for axis, (size, axis_coordinates) in enumerate(zip(x.shape, coordinates, strict=True)):
        if not np.array_equal(axis_coordinates, np.arange(size)):
            x = builder.take(x, array_builder.make_literal(axis_coordinates.clip(0, size - 1).astype(np.int32)), axis)
    return x


def _try_resize_layer(x: Value, method: ResizeMethod, coordinates: list[np.ndarray]) -> Value | None:
    """Returns Arm NN's Resize layer if one of `_LAYER_FLAGS` samples at `coordinates`, or else None."""
    if len(x.shape) != 4 or not all(map(np.array_equal, coordinates[:2], map(np.arange, x.shape))):
        return None
    expected = [coordinates[axis].clip(0, x.shape[axis] - 1) for axis in (2, 3)]
    for flags in _LAYER_FLAGS:
        parameters = ResizeDescriptor(len(coordinates[3]), len(coordinates[2]), method, **flags)
        op = Resize(2, method is ResizeMethod.BILINEAR, parameters.align_corners, parameters.half_pixel_centers)
        taps = map(op.compute_taps, x.shape[2:], map(len, coordinates[2:]))
        actual = [tap.low + (tap.high - tap.low) * (0 if tap.weight is None else tap.weight) for tap in taps]
        if all(np.allclose(*pair, rtol=3e-7, atol=1e-6) for pair in zip(actual, expected, strict=True)):
            return apply_layer(LayerType.RESIZE, parameters, x)
    return None


CONVERTERS: dict[str, Converter[OnnxOperator]] = {"Resize": _convert_resize, "Upsample": _convert_resize}
