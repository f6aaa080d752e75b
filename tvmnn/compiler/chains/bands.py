"""Slices a primitive into bands of output rows. Every band is the same smaller primitive, at other addresses."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tvmnn.ir.ops.base import PrimitiveOp, ReduceOp
from tvmnn.ir.ops.contraction import Convolution
from tvmnn.ir.ops.indexing import ArgExtreme, AxisOp, Concatenation
from tvmnn.ir.ops.map_reduce import Access, MapReduce
from tvmnn.ir.ops.pool import Pool
from tvmnn.ir.ops.resize import Resize
from tvmnn.ir.ops.strided_copy import IndexMap, StridedCopy
from tvmnn.ir.shapes import expand_rank, get_dense_strides
from tvmnn.tensors import TensorInfo


@dataclass(frozen=True)
class Window:
    """Output row r accesses `extent` bytes of a tensor, at `start` + r * `stride`. Bytes outside it repeat `fill`."""

    start: int
    stride: int
    extent: int
    fill: bytes = b""

    def get_span(self, first_row: int, stop_row: int) -> tuple[int, int]:
        return self.start + first_row * self.stride, self.start + (stop_row - 1) * self.stride + self.extent


@dataclass(frozen=True)
class Banding:
    """`windows` has one entry for each input. `slice_op` returns the primitive for a band of that many rows."""

    row_count: int
    windows: list[Window]
    slice_op: Callable[[int], PrimitiveOp]


def find_banding(op: PrimitiveOp) -> Banding | None:
    """Returns None unless the rows along the outermost axis of the result can be computed separately."""
    is_sliceable = len(op.outputs) == 1 and all(info.get_num_elements() for info in (*op.inputs, *op.outputs))
    banding = _create_banding(op) if is_sliceable and not op.result.has_per_axis_quantization() else None
    return banding if banding and banding.row_count > 1 else None


@functools.singledispatch
def _create_banding(op: PrimitiveOp) -> Banding | None:
    return None


def _find_outer_axis(shape: tuple[int, ...]) -> int:
    return next((axis for axis, size in enumerate(shape) if size > 1), 0)


def _resize_axis(info: TensorInfo, axis: int, size: int) -> TensorInfo:
    return replace(info.with_shape((*info.shape[:axis], size, *info.shape[axis + 1 :])), constant=False)


def _get_row_window(info: TensorInfo, row_count: int) -> Window:
    row_bytes = info.get_num_bytes() // row_count
    return Window(0, row_bytes, row_bytes)


def _get_full_window(info: TensorInfo) -> Window:
    return Window(0, 0, info.get_num_bytes())


def _get_sliding_window(info: TensorInfo, axis: int, stride: int, extent: int, pad: int, fill: float) -> Window:
    row_bytes = info.get_num_bytes() // info.shape[axis]
    return Window(-pad * row_bytes, stride * row_bytes, extent * row_bytes, np.array(fill, info.dtype).tobytes())


def _get_strided_window(info: TensorInfo, access: Access, shape: tuple[int, ...], axis: int) -> Window:
    first, last = access.get_span((*shape[:axis], 1, *shape[axis + 1 :]))
    size = info.dtype.itemsize
    return Window(first * size, access.strides[axis] * size, (last - first + 1) * size)


def _flatten_window(info: TensorInfo, window: Window, height: int) -> TensorInfo:
    """The elements that a band reads, as a vector. Kernels may load anywhere within their inputs."""
    first, stop = window.get_span(0, height)
    return replace(info.with_shape([(stop - first) // info.dtype.itemsize]), constant=False)


@_create_banding.register
def _band_convolution(op: Convolution) -> Banding | None:
    source, (images, row_count, *_) = op.inputs[0], op.result.shape
    if images > 1 or not op.inputs[1].constant:
        return None
    extent = (op.window[0] - 1) * op.dilations[0] + 1
    # Weights and biases have no rows, and an epilogue input has either one or all.
    has_rows = [slot >= 2 + op.has_bias and info.shape[1] > 1 for slot, info in enumerate(op.inputs)]
    others = list(zip(op.inputs, has_rows, strict=True))[1:]
    windows = [_get_sliding_window(source, 1, op.strides[0], extent, op.pads[0][0], source.offset)]
    windows += [_get_row_window(info, row_count) if is_sliced else _get_full_window(info) for info, is_sliced in others]

    def slice_op(height: int) -> PrimitiveOp:
        inputs = [_resize_axis(source, 1, (height - 1) * op.strides[0] + extent)]
        inputs += [_resize_axis(info, 1, height) if is_sliced else info for info, is_sliced in others]
        return replace(op, pads=((0, 0), op.pads[1])).bind_types(inputs, [_resize_axis(op.result, 1, height)])

    return Banding(row_count, windows, slice_op)


@_create_banding.register
def _band_pool(op: Pool) -> Banding | None:
    rows, *other_dimensions = op.dimensions
    is_maximum = op.reduce_op is ReduceOp.MAXIMUM
    counts = rows.count_elements(op.counts_padding and not is_maximum)
    # A padding row becomes an ordinary row, so it must not change a maximum, or the divisor of a mean.
    if op.outer > 1 or (counts < (1 if is_maximum else rows.window)).any():
        return None
    fill = op.reduce_op.get_identity(op.source.dtype.name, op.nan_policy) if is_maximum else op.source.offset
    window = _get_sliding_window(op.source, op.axis, rows.stride, rows.window, rows.pad_before, fill)

    def slice_op(height: int) -> PrimitiveOp:
        size = (height - 1) * rows.stride + rows.window
        dimensions = (replace(rows, size=size, output_size=height, pad_before=0, pad_after=0), *other_dimensions)
        source, result = _resize_axis(op.source, op.axis, size), _resize_axis(op.result, op.axis, height)
        return replace(op, dimensions=dimensions).bind_types([source], [result])

    return Banding(rows.output_size, [window], slice_op)


@_create_banding.register
def _band_resize(op: Resize) -> Banding | None:
    """Only where each source row is repeated equally often. Those copies count as one row."""
    row_count = op.size
    factor = op.result.shape[op.axis] // row_count

    def slice_op(height: int) -> Resize:
        source, result = _resize_axis(op.source, op.axis, height), _resize_axis(op.result, op.axis, height * factor)
        return op.bind_types([source], [result])

    # Sample positions are rounded in float32, which is exact for every band height only with these factors.
    is_repetition = not (op.blends or op.align_corners) and factor.bit_count() == 1
    if op.outer > 1 or not is_repetition or op.result.shape[op.axis] != factor * row_count:
        return None
    return Banding(row_count, [_get_row_window(op.source, row_count)], slice_op)


@_create_banding.register(ArgExtreme)
@_create_banding.register(Concatenation)
def _band_inner_axis(op: AxisOp) -> Banding | None:
    if op.outer == 1:
        return None
    axis = _find_outer_axis(op.result.shape)
    row_count = op.result.shape[axis]

    def slice_op(height: int) -> PrimitiveOp:
        inputs = [_resize_axis(info, axis, height) for info in op.inputs]
        return op.bind_types(inputs, [_resize_axis(op.result, axis, height)])

    return Banding(row_count, [_get_row_window(info, row_count) for info in op.inputs], slice_op)


@_create_banding.register
def _band_map_reduce(op: MapReduce) -> Banding | None:
    axis, rank = _find_outer_axis(op.shape), len(op.shape)
    if not rank or axis in op.reduce_axes or any(access.strides[axis] < 0 for access in op.accesses):
        return None
    operands = list(zip(op.inputs, op.accesses, strict=True))
    windows = [
        _get_strided_window(info, access, op.shape, axis) if access.strides[axis] else _get_full_window(info)
        for info, access in operands
    ]

    def slice_operand(info: TensorInfo, access: Access, window: Window, height: int) -> tuple[TensorInfo, Access]:
        if not window.stride:
            return info, access
        strides = tuple(stride * (index != axis or height > 1) for index, stride in enumerate(access.strides))
        shape = expand_rank(info.shape, rank)
        is_broadcast = all(size in (1, full_size) for size, full_size in zip(shape, op.shape, strict=False))
        if len(shape) == rank and is_broadcast and access == Access.from_broadcast(shape, rank):
            return _resize_axis(info.with_shape(shape), axis, height), Access(0, strides)  # Schedules match this form.
        return _flatten_window(info, window, height), Access(
            access.start - window.start // info.dtype.itemsize, strides
        )

    def slice_op(height: int) -> PrimitiveOp:
        sliced = [slice_operand(*operand, window, height) for operand, window in zip(operands, windows, strict=True)]
        shape = (*op.shape[:axis], height, *op.shape[axis + 1 :])
        result = op.result.with_shape(1 if index in op.reduce_axes else size for index, size in enumerate(shape))
        band = replace(op, shape=shape, accesses=tuple(access for _, access in sliced))
        return band.bind_types([info for info, _ in sliced], [result])

    return Banding(op.shape[axis], windows, slice_op)


@_create_banding.register
def _band_strided_copy(op: StridedCopy) -> Banding | None:
    """Merges the source's axes into one, except for the padded ones and those after them."""
    extents, sizes = tuple(index_map.extent for index_map in op.index_maps), op.source.shape
    if not extents:
        return None
    axis = _find_outer_axis(extents)
    merged_count = next((index for index in range(len(sizes)) if op.is_axis_padded(index)), len(sizes))
    if op.index_maps[axis].source_axis >= merged_count or op.index_maps[axis].step <= 0:
        return None
    strides, inner_shape = get_dense_strides(sizes[:merged_count]), sizes[merged_count:]
    index_maps = [
        IndexMap(x.extent, 0, x.step * strides[x.source_axis])
        if x.source_axis < merged_count
        else replace(x, source_axis=x.source_axis - merged_count + 1)
        for x in op.index_maps
    ]
    start = sum(index * stride for index, stride in zip(op.origin, strides, strict=False))
    inner_count = math.prod(inner_shape)
    access = Access(start * inner_count, tuple(x.step * inner_count * (x.source_axis == 0) for x in index_maps))
    window = _get_strided_window(op.source, access, extents, axis)
    window = replace(window, extent=window.extent + (inner_count - 1) * op.source.dtype.itemsize)
    origin = (start - window.start // op.source.dtype.itemsize // inner_count, *op.origin[merged_count:])

    def slice_op(height: int) -> PrimitiveOp:
        band_maps = (*index_maps[:axis], replace(index_maps[axis], extent=height), *index_maps[axis + 1 :])
        source = _flatten_window(op.source, window, height)
        source = source.with_shape((source.shape[0] // inner_count, *inner_shape))
        result = op.result.with_shape(index_map.extent for index_map in band_maps)
        return replace(op, index_maps=band_maps, origin=origin).bind_types([source], [result])

    return Banding(extents[axis], [window], slice_op)
