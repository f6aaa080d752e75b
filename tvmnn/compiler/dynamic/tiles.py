"""Expresses primitives whose inner axes are static as calls of a static kernel over tiles of pixels."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tvmnn.hardware.target import CpuTarget
from tvmnn.ir.loop_nests import TileOperand, TileWindow, Tiling
from tvmnn.ir.ops.base import PrimitiveOp, ReduceOp
from tvmnn.ir.ops.contraction import Contraction, Convolution, MatMul
from tvmnn.ir.ops.indexing import ArgExtreme, AxisOp, Scan, TopK
from tvmnn.ir.ops.pool import Pool, WindowDimension
from tvmnn.ir.ops.resize import Resize
from tvmnn.ir.ops.softmax import Softmax
from tvmnn.ir.values import Node, Value
from tvmnn.support.integers import ceil_div
from tvmnn.support.sizes import is_symbolic, require_nonnegative
from tvmnn.tensors import Shape, TensorInfo

#: The common multiple of the widths of most register tiles.
_WIDTH_UNIT = 24
_MAX_WIDTH = 16 * _WIDTH_UNIT
_STRIP_HEIGHT = 8
#: A pooling window of this height is computed for several rows in one call, so that they share partial results.
_MIN_SEPARABLE_ROWS = 7
#: A smaller static image shares its kernel's calls with other images, which reuses the weights.
_MIN_IMAGE_PIXELS = 16


@dataclass(frozen=True)
class TiledNode:
    """`node` is static. `operands` has its inputs and then its outputs, with None for those that are not tiled."""

    node: Node[Any]
    tiling: Tiling
    operands: Sequence[TileOperand | None]

    @property
    def has_limit(self) -> bool:
        return self.tiling.width > 1


@dataclass(frozen=True)
class _Tiles:
    op: PrimitiveOp
    tiling: Tiling
    operands: Sequence[TileOperand | None]


def tile_node(node: Node[Any], target: CpuTarget) -> TiledNode | None:
    """Returns None if the node needs a `LoopNest`."""
    if not is_symbolic(node.operation):
        return TiledNode(node, Tiling(), [None] * (len(node.inputs) + len(node.outputs)))
    tiles = _create_tiles(node.operation, target)
    if not tiles or is_symbolic(tiles.op):
        return None
    operands = zip(node.inputs, tiles.operands, tiles.op.inputs, strict=False)
    inputs = [Value(info) if operand else value for value, operand, info in operands]
    return TiledNode(Node(tiles.op, inputs, node.name), tiles.tiling, tiles.operands)


@functools.singledispatch
def _create_tiles(op: PrimitiveOp, target: CpuTarget) -> _Tiles | None:
    return None


def _create_operand(
    info: TensorInfo,
    pixel_size: int,
    has_images: bool,
    rows: TileWindow,
    columns: TileWindow,
    fill: float | None = None,
) -> TileOperand:
    """A pixel has `pixel_size` elements. The default `fill` is a real zero."""
    element = np.array(info.offset if fill is None else fill, info.dtype).tobytes()
    return TileOperand(has_images, rows, columns, pixel_size * len(element), element)


def _create_pointwise_operand(info: TensorInfo, shape: Shape) -> TileOperand:
    """`shape` is (images, rows, columns, pixel), in which an axis of size 1 is broadcast."""
    rows, columns = (TileWindow(size, int(size != 1)) for size in shape[1:3])
    return _create_operand(info, shape[3], shape[0] != 1, rows, columns)


def _get_tile_info(info: TensorInfo, operand: TileOperand, tiling: Tiling) -> TensorInfo:
    sizes = operand.rows.count_indices(tiling.height), operand.columns.count_indices(tiling.width)
    return info.with_shape((1, *sizes, operand.pixel_bytes // info.dtype.itemsize))


def _select_width(pixel_bytes: int, budget: int, result_width: int, min_width: int = _WIDTH_UNIT) -> int:
    width = min(max(budget // max(pixel_bytes, 1) // _WIDTH_UNIT * _WIDTH_UNIT, min_width), _MAX_WIDTH)
    return width if is_symbolic(result_width) else ceil_div(result_width, ceil_div(result_width, width))


@_create_tiles.register(ArgExtreme)
@_create_tiles.register(Resize)
@_create_tiles.register(Scan)
@_create_tiles.register(Softmax)
@_create_tiles.register(TopK)
def _tile_outer_axes(op: AxisOp | Softmax, target: CpuTarget) -> _Tiles | None:
    """Each index of the axes before the operator's own is one pixel."""
    axis, infos = op.axis if isinstance(op, AxisOp) else len(op.source.shape) - 1, (*op.inputs, *op.outputs)
    count, pixel_sizes = math.prod(op.source.shape[:axis]), [math.prod(info.shape[axis:]) for info in infos]
    if is_symbolic(pixel_sizes) or len(infos) != 2:
        return None
    pixel_bytes = max(pixel_sizes) * op.source.dtype.itemsize
    width = max(min(target.l1_cache // 4 // pixel_bytes, _WIDTH_UNIT), 1)
    work = ceil_div(4 * pixel_bytes, target.vector_bytes)
    tiling = Tiling((1, 1, count), width=width, is_parallel=pixel_bytes < target.l1_cache, pixel_work=work)
    source, result = (info.with_shape((width, *info.shape[axis:])) for info in infos)
    operands = [_create_pointwise_operand(info, (1, 1, count, n)) for info, n in zip(infos, pixel_sizes, strict=True)]
    return _Tiles(
        (replace(op, axis=1) if isinstance(op, AxisOp) else op).bind_types([source], [result]), tiling, operands
    )


@_create_tiles.register
def _tile_pool(op: Pool, target: CpuTarget) -> _Tiles | None:
    if not is_symbolic(op.dimensions):
        return _tile_outer_axes(op, target)
    is_maximum, has_padding = op.reduce_op is ReduceOp.MAXIMUM, any(x.pad_before or x.pad_after for x in op.dimensions)
    if is_symbolic(op.inner) or len(op.dimensions) != 2 or (has_padding and not (is_maximum or op.counts_padding)):
        return None
    for dimension in op.dimensions:
        # Padding becomes ordinary pixels, so it must not change a maximum, or the divisor of a mean.
        last_start = (dimension.output_size - 1) * dimension.stride - dimension.pad_before
        if is_maximum:
            require_nonnegative(dimension.window - 1 - dimension.pad_before)
            require_nonnegative(dimension.size - 1 - last_start)
        else:
            require_nonnegative(dimension.size + dimension.pad_after - last_start - dimension.window)
    fill = op.reduce_op.get_identity(op.source.dtype.name, op.nan_policy) if is_maximum else None
    windows = [TileWindow(x.size, x.stride, x.window, x.pad_before) for x in op.dimensions]
    counts = op.outer, op.dimensions[0].output_size, op.dimensions[1].output_size
    operands = [_create_operand(op.source, op.inner, True, windows[0], windows[1], fill)]
    operands.append(_create_pointwise_operand(op.result, (*counts, op.inner)))
    tiling = _create_window_tiling(counts, operands[0], math.prod(x.extent for x in windows) * op.inner, target)
    if windows[0].step == 1 and windows[0].extent >= _MIN_SEPARABLE_ROWS:
        tiling = replace(tiling, height=tiling.strip_height, width=_select_width(1, 0, counts[2]))
    source, result = (_get_tile_info(*pair, tiling) for pair in zip((op.source, op.result), operands, strict=True))
    axes = zip(source.shape[1:3], result.shape[1:3], windows, strict=True)
    dimensions = tuple(WindowDimension(size, count, x.extent, x.step, 0, 0) for size, count, x in axes)
    return _Tiles(replace(op, axis=1, dimensions=dimensions).bind_types([source], [result]), tiling, operands)


def _create_window_tiling(counts: tuple[int, int, int], source: TileOperand, terms: int, target: CpuTarget) -> Tiling:
    """A strip of the source stays in the L2 cache while the kernel computes one row after another."""
    strip_height = _STRIP_HEIGHT if is_symbolic(counts[1]) else min(counts[1], _STRIP_HEIGHT)
    column_bytes = source.rows.count_indices(strip_height) * source.columns.step * source.pixel_bytes
    width = _select_width(column_bytes, target.l2_cache // 8, counts[2])
    return Tiling(counts, 1, width, strip_height, True, ceil_div(4 * terms, target.vector_bytes))


@_create_tiles.register
def _tile_matmul(op: MatMul, target: CpuTarget) -> _Tiles | None:
    if is_symbolic(op.inputs[1].shape) or op.result.shape[0] != 1:
        return None
    return _tile_pointwise(op, [(1, 1, *info.shape[-2:]) for info in _list_tiled_infos(op)], target)


@_create_tiles.register
def _tile_convolution(op: Convolution, target: CpuTarget) -> _Tiles | None:
    infos, (images, height, width, _) = _list_tiled_infos(op), op.result.shape
    if is_symbolic(op.inputs[1].shape, op.inputs[0].shape[3]):
        return None
    is_pointwise = op.window == op.strides == (1, 1) and op.pads == ((0, 0), (0, 0))
    if not is_symbolic(op.inputs[0].shape[1:]) and (height * width >= _MIN_IMAGE_PIXELS or not is_pointwise):
        operands = [_create_pointwise_operand(x, (x.shape[0], 1, 1, math.prod(x.shape[1:]))) for x in infos]
        return _bind_contraction(op, Tiling((images, 1, 1)), operands, [x.with_shape((1, *x.shape[1:])) for x in infos])
    for axis in (0, 1) if is_pointwise else ():  # The pixels from this axis on form one row.
        if all(info.shape[axis:3] in (op.result.shape[axis:3], (1,) * (3 - axis)) for info in infos):
            shapes = [(math.prod(x.shape[:axis]), 1, math.prod(x.shape[axis:3]), x.shape[3]) for x in infos]
            return _tile_pointwise(op, shapes, target)
    axes = zip(infos[0].shape[1:3], op.strides, op.window, op.dilations, op.pads, strict=True)
    rows, columns = (TileWindow(n, step, (taps - 1) * gap + 1, pads[0]) for n, step, taps, gap, pads in axes)
    operands = [_create_operand(infos[0], infos[0].shape[3], True, rows, columns)]
    operands += [_create_pointwise_operand(info, info.shape) for info in infos[1:]]
    tiling = _create_window_tiling((images, height, width), operands[0], op.inputs[1].get_num_elements(), target)
    if min(op.window) >= 2 and op.strides == op.dilations == (1, 1) and op.groups == 1 and not op.is_integer:
        # Winograd needs several rows in one call.
        tiling = replace(tiling, height=tiling.strip_height, width=_select_width(1, 0, width))
    tile_infos = [_get_tile_info(*pair, tiling) for pair in zip(infos, operands, strict=True)]
    return _bind_contraction(replace(op, pads=((0, 0), (0, 0))), tiling, operands, tile_infos)


def _list_tiled_infos(op: Contraction) -> list[TensorInfo]:
    """The source, the epilogue's inputs, and the result."""
    return [op.inputs[0], *op.inputs[2 + op.has_bias :], op.result]


def _tile_pointwise(op: Contraction, shapes: Sequence[Shape], target: CpuTarget) -> _Tiles:
    """Threads share large weights by channels, so that even a few pixels keep them all busy."""
    infos, weights, (images, _, count, _) = _list_tiled_infos(op), op.inputs[1], shapes[-1]
    operands = list(map(_create_pointwise_operand, infos, shapes))
    pixel_bytes = operands[0].pixel_bytes + operands[-1].pixel_bytes
    width = _select_width(pixel_bytes, target.l2_cache // 8, count, 2 * _WIDTH_UNIT)
    is_parallel = weights.get_num_bytes() < target.l2_cache // 4
    tiling = Tiling(
        (images, 1, count), 1, width, 1, is_parallel, ceil_div(weights.get_num_bytes(), target.vector_bytes)
    )
    tile_infos = [_get_tile_info(*pair, tiling) for pair in zip(infos, operands, strict=True)]
    rank = len(op.result.shape)
    return _bind_contraction(op, tiling, operands, [info.with_shape(info.shape[-rank:]) for info in tile_infos])


def _bind_contraction(
    op: Contraction, tiling: Tiling, operands: Sequence[TileOperand], infos: Sequence[TensorInfo]
) -> _Tiles:
    """`operands` and `infos` are in the order of `_list_tiled_infos`."""
    parameters = op.inputs[1 : 2 + op.has_bias]
    bound = op.bind_types([infos[0], *parameters, *infos[1:-1]], infos[-1:])
    return _Tiles(bound, tiling, [operands[0], *[None] * len(parameters), *operands[1:]])
