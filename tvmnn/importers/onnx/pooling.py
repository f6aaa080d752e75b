"""ONNX's pooling. Undilated 1-D and 2-D windows use Arm NN's layer, and others are extracted and reduced."""

import math

import numpy as np

from tvmnn import layers
from tvmnn.importers.onnx.indexing import build_scatter
from tvmnn.importers.onnx.operands import is_float, require_float, require_types, reshape_value
from tvmnn.importers.onnx.reader import OnnxOperator
from tvmnn.importers.onnx.reductions import build_lp_norm
from tvmnn.importers.onnx.windows import Windows, reshape_to_image, restore_rank
from tvmnn.importers.operator import Converter, apply_layer
from tvmnn.ir import array_builder, builder
from tvmnn.ir.array_builder import compute_elementwise, make_literal, reduce_elements
from tvmnn.ir.ops.base import NanPolicy, ReduceOp
from tvmnn.ir.ops.strided_copy import IndexMap
from tvmnn.ir.scalar_expr import Op, ScalarExpr
from tvmnn.ir.scalar_functions import is_nan
from tvmnn.ir.shapes import get_dense_strides
from tvmnn.ir.values import Value
from tvmnn.layers import LayerType, PoolingAlgorithm
from tvmnn.layers.pooling import get_window_dimensions
from tvmnn.support.errors import InvalidArgumentError, UnimplementedError
from tvmnn.tensors import DataType

_NAN_POLICY = NanPolicy.IGNORE_UNLESS_ALL


class _Pooling:
    def __init__(self, op: OnnxOperator) -> None:
        self.shape, self.windows = op[0].shape, Windows.from_auto_pad(op, op.get_attribute("kernel_shape", []))
        self.is_float64 = op[0].info.data_type is DataType.FLOAT64
        self.ceil_mode = op.get_flag("ceil_mode") and self.windows.auto_pad == "NOTSET"
        self.output_sizes = list(map(self._compute_output_size, range(len(self.shape) - 2)))

    def _compute_output_size(self, axis: int) -> int:
        size, stride, (before, after) = self.shape[axis + 2], self.windows.strides[axis], self.windows.pads[axis]
        span = self.windows.spans[axis]
        max_start = size + before + after - span + self.ceil_mode * (stride - 1)
        if max_start < 0 or before < 0 or after < 0:
            raise InvalidArgumentError(f"window size {span} and pads {before, after} do not fit shape {self.shape}")
        output_size = max_start // stride + 1
        return output_size - (self.ceil_mode and (output_size - 1) * stride >= size + before)

    @property
    def is_layer_compatible(self) -> bool:
        axes = zip(self.windows.pads, self.windows.spans, strict=True)
        has_small_pads = all(pad < span for pair, span in axes for pad in pair)
        sizes = zip(self.shape[2:], self.windows.pads, self.windows.spans, strict=True)
        if self.is_float64 or (self.ceil_mode and any(size + sum(pair) < span for size, pair, span in sizes)):
            return False
        return len(self.shape) <= 4 and set(self.windows.dilations) == {1} and has_small_pads

    def apply_pooling_layer(self, x: Value, algorithm: PoolingAlgorithm, counts_padding: bool = False) -> Value:
        (height, width), fields = [1, *self.windows.extents][-2:], self.windows.get_image_fields()
        parameters = layers.Pooling2dDescriptor(algorithm, pool_height=height, pool_width=width, **fields)
        if self.ceil_mode:
            parameters.output_shape_rounding = layers.OutputShapeRounding.CEILING
        if counts_padding:
            parameters.padding_method = layers.PaddingMethod.IGNORE_VALUE
        image = reshape_to_image(x)
        pooled = apply_layer(LayerType.POOLING2D, parameters, image)
        if algorithm is PoolingAlgorithm.MAX and is_float(x):  # The layer validates, but has Arm NN's NaN policy.
            dimensions = get_window_dimensions(parameters, image.shape)
            pooled = builder.pool(image, 2, dimensions, ReduceOp.MAXIMUM, nan_policy=_NAN_POLICY)
        return restore_rank(x, pooled)

    def extract_windows(self, x: Value, fill: float = 0) -> Value:
        """In the result, axis 2 indexes a window's elements, and the later axes index the windows."""
        windows, axes = self.windows, range(2, len(x.shape))
        index_maps = [IndexMap(x.shape[0], 0), IndexMap(x.shape[1], 1)]
        index_maps += map(IndexMap, windows.extents, axes, windows.dilations)
        index_maps += map(IndexMap, self.output_sizes, axes, windows.strides)
        taps = builder.strided_copy(x, index_maps, [0, 0, *(-before for before, _ in windows.pads)], fill)
        return builder.reshape(taps, [*x.shape[:2], math.prod(windows.extents), *self.output_sizes])

    def reshape_output(self, reduced: Value) -> Value:
        return reshape_value(reduced, [*self.shape[:2], *self.output_sizes])

    def count_taps(self, counts_padding: bool) -> list[Value]:
        """Returns, for each axis, the number of taps that each window averages."""
        tap_counts, windows = [], self.windows
        for axis, (before, after) in enumerate(windows.pads):
            size, dilation = self.shape[axis + 2], windows.dilations[axis]
            starts = np.arange(self.output_sizes[axis]) * windows.strides[axis] - before
            if counts_padding and dilation > 1 and starts[-1] + windows.spans[axis] > size + after:
                # ONNX's tests count taps beyond the pads for a dilated window, but not for an undilated one.
                raise UnimplementedError(f"count_include_pad with dilation {dilation} and ceil_mode past the pads")
            bounds = (-before, size + after) if counts_padding else (0, size)
            first, stop = (np.clip(-((starts - bound) // dilation), 0, windows.extents[axis]) for bound in bounds)
            counts = (stop - first).clip(1).astype(np.float64 if self.is_float64 else np.float32)
            tap_counts.append(array_builder.make_axis_vector(counts, axis, len(self.output_sizes)))
        return tap_counts


def convert_average_pool(op: OnnxOperator, x: Value) -> Value:
    pool, counts_padding = _Pooling(op), op.get_flag("count_include_pad")
    if pool.is_layer_compatible:
        return pool.apply_pooling_layer(require_float(x), PoolingAlgorithm.AVERAGE, counts_padding)
    taps = pool.extract_windows(require_float(x))
    sums = pool.reshape_output(reduce_elements(ReduceOp.SUM, [2], lambda value: value, taps))
    tap_counts = pool.count_taps(counts_padding)
    return compute_elementwise(lambda a, *counts: a / math.prod(counts), sums, *tap_counts, data_type=x.info.data_type)


def _convert_max_pool(op: OnnxOperator) -> list[Value]:
    (x,), pool, column_major = require_types("fiu", op[0]), _Pooling(op), op.get_choice("storage_order", 0, 1)
    needs_indices = any(op.output_keys[1:])
    if pool.is_layer_compatible and not needs_indices:
        return [pool.apply_pooling_layer(x, PoolingAlgorithm.MAX)]
    taps = pool.extract_windows(x, ReduceOp.MAXIMUM.get_identity(x.info.dtype.name, _NAN_POLICY))
    maxima = reduce_elements(ReduceOp.MAXIMUM, [2], lambda value: value, taps, nan_policy=_NAN_POLICY)
    results = [pool.reshape_output(array_builder.cast_value(maxima, x.info.data_type))]
    return [*results, _compute_max_indices(pool, taps, maxima, column_major)] if needs_indices else results


def _compute_max_indices(pool: _Pooling, taps: Value, maxima: Value, column_major: bool) -> Value:
    """Returns the flat input index of each window's first maximum."""
    sizes, plane_size = pool.shape[2:], math.prod(pool.shape[2:])
    plane_indices = make_literal(np.arange(plane_size, dtype=np.int32).reshape(1, 1, *sizes))
    operands = taps, maxima, pool.extract_windows(plane_indices, plane_size)
    first_indices = reduce_elements(
        ReduceOp.MINIMUM, [2], lambda a, b, index: (a.equals(b) | is_nan(b)).select(index, plane_size), *operands
    )
    output_strides = get_dense_strides(sizes[::-1])[::-1] if column_major else get_dense_strides(sizes)
    planes = pool.shape[:2]
    offsets = make_literal(np.arange(math.prod(planes)).reshape(*planes, *[1] * len(sizes)) * plane_size)

    def compute_index(index: ScalarExpr, flat_index: ScalarExpr) -> ScalarExpr:
        for stride, size, output_stride in zip(get_dense_strides(sizes), sizes, output_strides, strict=True):
            index = index + (flat_index / stride).apply_op(Op.FLOOR_MOD, size).cast("int64") * output_stride
        return index

    return compute_elementwise(compute_index, offsets, pool.reshape_output(first_indices), data_type=DataType.SIGNED64)


def _convert_max_unpool(op: OnnxOperator) -> Value:
    x, windows = require_float(op[0]), Windows.from_attributes(op, op.get_attribute("kernel_shape", []))
    axes = zip(x.shape[2:], windows.spans, windows.strides, windows.pads, strict=True)
    shape = (*x.shape[:2], *((size - 1) * stride + span - sum(pair) for size, span, stride, pair in axes))
    if op.get_optional_input(2) and tuple(op.get_constant_list(2)) != shape:  # Runtimes differ.
        raise UnimplementedError(f"output_shape = {op.get_constant_list(2)} instead of the inferred {shape}")
    element_count, zeros = x.info.get_num_elements(), builder.full(0, x.info.with_shape([math.prod(shape)]), x)
    indices = builder.check_indices(require_types("i", op[1])[0], math.prod(shape), allows_negative=False)
    operands = zeros, reshape_value(indices, [element_count, 1]), reshape_value(x, [element_count])
    return reshape_value(build_scatter("none", *operands), shape)


def _convert_lp_pool(op: OnnxOperator) -> Value:
    pool = _Pooling(op)
    return pool.reshape_output(build_lp_norm(op.get_attribute("p", 2), pool.extract_windows(require_float(op[0])), [2]))


CONVERTERS: dict[str, Converter[OnnxOperator]] = {
    "AveragePool": lambda op: convert_average_pool(op, op[0]),
    "LpPool": _convert_lp_pool,
    "MaxPool": _convert_max_pool,
    "MaxUnpool": _convert_max_unpool,
}
