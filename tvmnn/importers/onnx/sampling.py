"""ONNX's GridSample and RoiAlign."""

import math
from dataclasses import dataclass

import numpy as np

from tvmnn.importers.onnx.operands import get_compute_type, require_float, require_types, reshape_value, transpose_value
from tvmnn.importers.onnx.reader import OnnxOperator
from tvmnn.importers.onnx.resize import compute_cubic_weights
from tvmnn.importers.operator import Converter
from tvmnn.ir import array_builder, builder
from tvmnn.ir.array_builder import compute_elementwise
from tvmnn.ir.ops.base import ReduceOp
from tvmnn.ir.ops.roi_align import RoiAlign
from tvmnn.ir.scalar_expr import Op, ScalarExpr
from tvmnn.ir.shapes import check_argument, check_element_count, get_dense_strides
from tvmnn.ir.values import Value, emit_op
from tvmnn.support.errors import InvalidArgumentError
from tvmnn.tensors import DataType

_TAP_OFFSETS = {"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}


def _convert_grid_sample(op: OnnxOperator) -> Value:
    """Each output is a weighted sum of pixels with all their channels, so the input is made channels-last."""
    is_wide = DataType.FLOAT64 in map(get_compute_type, (op[0], require_float(op[1])))
    x, grid = (array_builder.cast_value(op[slot], DataType.FLOAT64 if is_wide else DataType.FLOAT32) for slot in (0, 1))
    (batch_size, channels, *sizes), point_count = x.shape, math.prod(grid.shape[1:-1])
    rank = len(sizes)
    is_compatible = len(grid.shape) == len(x.shape) and (grid.shape[0], grid.shape[-1]) == (batch_size, rank)
    if not (is_compatible and rank <= 3 and all(x.shape)):
        raise InvalidArgumentError(f"grid shape {grid.shape} is invalid for input {x.shape}")
    mode = op.get_choice("mode", "linear", "bilinear", "nearest", "cubic", "bicubic").removeprefix("bi")
    padding = op.get_choice("padding_mode", "zeros", "border", "reflection")
    align_corners, pixel_count = op.get_flag("align_corners"), math.prod(sizes)
    table = reshape_value(grid, [batch_size, point_count, rank])
    rows = array_builder.make_axis_vector(np.arange(batch_size, dtype=np.int32) * pixel_count, rank, rank + 2)
    factors = []
    for axis, (size, stride) in enumerate(zip(sizes, get_dense_strides(sizes), strict=True)):
        column = builder.slice_axis(table, 2, range(rank - 1 - axis, rank - axis))
        coordinates = reshape_value(column, [*[1] * rank, batch_size, point_count])
        offsets = array_builder.make_axis_vector(np.array(_TAP_OFFSETS[mode], x.info.dtype), axis, rank + 2)
        sampler = _AxisSampler(size, mode, padding, align_corners)
        indices = compute_elementwise(sampler.compute_index, coordinates, offsets, data_type=DataType.SIGNED32)
        rows = compute_elementwise(lambda row, index, axis_stride=stride: row + index * axis_stride, rows, indices)
        factors.append(compute_elementwise(sampler.compute_weight, coordinates, offsets))
    pixels = reshape_value(transpose_value(x, [0, *range(2, len(x.shape)), 1]), [batch_size * pixel_count, channels])
    taps = builder.take_clamped(pixels, rows, 0)
    weights = (reshape_value(factor, [*factor.shape, 1]) for factor in factors)
    sums = array_builder.reduce_elements(ReduceOp.SUM, range(rank), _apply_weights, taps, *weights)
    result = reshape_value(array_builder.cast_value(sums, op[0].info.data_type), [batch_size, point_count, channels])
    return reshape_value(transpose_value(result, [0, 2, 1]), [batch_size, channels, *grid.shape[1:-1]])


def _apply_weights(pixel: ScalarExpr, *axis_weights: ScalarExpr) -> ScalarExpr:
    """A tap in the zero padding reads a border pixel with weight 0, and that pixel may be NaN or infinite."""
    weight = math.prod(axis_weights[1:], start=axis_weights[0])
    return weight.equals(0).select(0, pixel * weight)


@dataclass
class _AxisSampler:
    """Computes tap indices and weights along one axis, from a coordinate in [-1, 1] and a tap offset."""

    size: int
    mode: str
    padding: str
    aligns_corners: bool

    def compute_index(self, coordinate: ScalarExpr, offset: ScalarExpr) -> ScalarExpr:
        tap = self._apply_padding(self._compute_tap(coordinate, offset))
        return tap.is_nan().select(0, tap.clamp(0, self.size - 1))

    def compute_weight(self, coordinate: ScalarExpr, offset: ScalarExpr) -> ScalarExpr:
        tap = self._compute_tap(coordinate, offset)
        distance = abs(tap - self._unnormalize_coordinate(coordinate))
        weights = {"nearest": ScalarExpr.constant(1, tap.dtype), "linear": 1 - distance}
        weight = weights.get(self.mode) or (distance <= 1).select(*compute_cubic_weights(distance, -0.75))
        return ((tap >= 0) & (tap < self.size)).select(weight, 0) if self.padding == "zeros" else weight

    def _unnormalize_coordinate(self, coordinate: ScalarExpr) -> ScalarExpr:
        span = self.size - self.aligns_corners
        pixel_coordinate = ((coordinate + 1) * span - (not self.aligns_corners)) / 2
        return pixel_coordinate if self.mode == "cubic" else self._apply_padding(pixel_coordinate)

    def _compute_tap(self, coordinate: ScalarExpr, offset: ScalarExpr) -> ScalarExpr:
        rounding = Op.ROUND if self.mode == "nearest" else Op.FLOOR
        return self._unnormalize_coordinate(coordinate).apply_op(rounding) + offset

    def _apply_padding(self, pixel_coordinate: ScalarExpr) -> ScalarExpr:
        span, low = self.size - self.aligns_corners, 0 if self.aligns_corners else -0.5
        if self.padding == "reflection" and span:
            pixel_coordinate = span + low - abs(abs(pixel_coordinate - low).apply_op(Op.TRUNCATED_MOD, 2 * span) - span)
        return pixel_coordinate if self.padding == "zeros" else pixel_coordinate.clamp(0, self.size - 1)


def _convert_roi_align(op: OnnxOperator) -> Value:
    (x, regions), (image_indices,) = require_types("f", op[0], op[1]), require_types("i", op[2])
    bins = op.get_attribute("output_height", 1), op.get_attribute("output_width", 1)
    grid_size, scale = op.get_attribute("sampling_ratio", 0), op.get_attribute("spatial_scale", 1.0)
    check_argument(min(bins) > 0 and grid_size >= 0, f"output size {bins} or sampling_ratio {grid_size} is too small")
    check_argument(len(x.shape) == 4 and regions.shape[1:] == (4,), f"shapes {x.shape} and {regions.shape} are invalid")
    check_element_count([regions.shape[0], *bins, grid_size, grid_size], "the sampling grid")
    modes = ["half_pixel", "output_half_pixel"][:: 1 if op.opset >= 16 else -1]
    offset = 0.5 * (op.get_choice("coordinate_transformation_mode", *modes) == "half_pixel")
    corners = compute_elementwise(lambda corner: corner * scale - offset, regions)
    starts, ends = (builder.slice_axis(corners, 1, range(first, first + 2)) for first in (0, 2))
    extents = compute_elementwise(lambda start, end: end - start if offset else (end - start).clamp(1), starts, ends)
    image_indices = array_builder.cast_value(builder.check_indices(image_indices, x.shape[0], False), DataType.SIGNED32)
    operands = transpose_value(x, builder.TO_CHANNELS_LAST), builder.concatenate([starts, extents], 1), image_indices
    roi_align = RoiAlign(grid_size, op.get_choice("mode", "avg", "max") == "max")
    pooled = emit_op(roi_align, operands, x.info.with_shape((regions.shape[0], *bins, x.shape[1])))
    assert pooled.producer
    pooled.producer.operation.check_shapes()
    return transpose_value(pooled, builder.TO_CHANNELS_FIRST)


CONVERTERS: dict[str, Converter[OnnxOperator]] = {"GridSample": _convert_grid_sample, "RoiAlign": _convert_roi_align}
