"""Selects and launches the strided kernels and their tilings, for operations on arrays in host memory."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tvmnn.array_api.data_types import DType, int64
from tvmnn.array_api.engine.expressions import STORAGE_DTYPES, Exprs
from tvmnn.array_api.engine.replay import allocate_ndarray, launch_kernel
from tvmnn.compiler.strided import load_strided
from tvmnn.hardware.host import default_threads, host_target
from tvmnn.ir.eager_kernel import MAX_SEQUENTIAL_TERMS, MAX_STAGED_COLUMNS, SHUFFLED_STRIDES, KernelType, StridedKernel
from tvmnn.ir.ops.base import ReduceOp
from tvmnn.ir.scalar_expr import ScalarExpr
from tvmnn.ir.shapes import Axis, build_axes, get_dense_strides, merge_axes
from tvmnn.support.integers import ceil_div
from tvmnn.tensors import Shape

Ndarrays = Sequence[np.ndarray]

#: A copy with fewer contiguous elements is faster along another axis.
_MIN_COPY_WIDTH = 8
#: The elements per work unit: enough to amortize its index computation, and few enough to balance the load.
UNIT_ELEMENTS = 1 << 14


@dataclass(frozen=True)
class Tiling:
    """The row, column and depth axes, a work unit's extent along each, and the remaining axes."""

    axes: tuple[Axis, Axis, Axis]
    unit_shape: tuple[int, int, int]
    outer_axes: tuple[Axis, ...]
    is_narrow: bool = False


def make_unit_axis(array_count: int) -> Axis:
    return Axis(1, (0,) * array_count)


def get_element_strides(array: np.ndarray, rank: int) -> list[int]:
    """The strides of `array` in elements, after broadcasting to `rank`."""
    strides = [stride // array.itemsize * (size != 1) for stride, size in zip(array.strides, array.shape, strict=True)]
    return [0] * (rank - len(strides)) + strides


def get_gather_cost(axis: Axis) -> int:
    """The cost of non-contiguous vector accesses along `axis`."""
    return sum(0 if stride in (0, 1) else 1 if stride in SHUFFLED_STRIDES else 3 for stride in axis.strides)


def select_tiling(axes: Sequence[Axis], depth: Axis, lanes: int, unit_depth: int = 0) -> Tiling:
    """The columns are the axis that vectorizes best. Each unit but the last is a multiple of `lanes` wide.

    `unit_depth` is 0 for a map.
    """
    axes = [*[make_unit_axis(len(depth.strides))] * 2, *merge_axes(axes)]
    columns = min(reversed(axes), key=lambda axis: (-min(axis.size, lanes), get_gather_cost(axis)))
    axes.remove(columns)
    budget, max_stride = UNIT_ELEMENTS // min(unit_depth or 1, depth.size), max(map(abs, columns.strides))
    is_staged = unit_depth or get_gather_cost(columns) or columns.strides[0] != 1
    rows, width = axes[-1], MAX_STAGED_COLUMNS if is_staged else UNIT_ELEMENTS
    if max_stride > max(SHUFFLED_STRIDES):
        # Select rows that reuse the cache lines that the strided columns load.
        slot = list(map(abs, columns.strides)).index(max_stride)
        rows = min(reversed(axes), key=lambda axis: abs(axis.strides[slot]) or math.inf)
        width = max(4 * MAX_STAGED_COLUMNS // max_stride, 64, lanes) & -lanes
    axes.remove(rows)
    width = min(width, columns.size)
    return Tiling((rows, columns, depth), (max(budget // width, 1), width, unit_depth or 1), tuple(axes))


def launch_tiled(
    kernel: StridedKernel, tiling: Tiling, arrays: Ndarrays, cost: float, block_stride: int = 0, offsets: Shape = ()
) -> None:
    """`cost` is the operation count per element. The results of consecutive depth blocks are `block_stride` apart.

    `offsets` has the element offset of the tiling's origin in each array, and defaults to 0.
    """
    grid = [(axis.size, *axis.strides, 0, 0, 0) for axis in tiling.outer_axes]
    for index, (axis, step) in enumerate(zip(tiling.axes, tiling.unit_shape, strict=True)):
        increments = [block_stride * (index == 2), *make_unit_axis(len(axis.strides) - 1).strides]
        grid.append((ceil_div(axis.size, step), *increments, *(step * (index == other) for other in range(3))))
    grid = [entry for entry in reversed(grid) if entry[0] > 1]
    unit_count = math.prod(entry[0] for entry in grid)
    elements = math.prod(axis.size for axis in (*tiling.axes, *tiling.outer_axes))
    is_threaded = elements * cost >= host_target().eager_threading_cost
    tasks = min(default_threads(), unit_count) if is_threaded else 1
    fields = [tasks, unit_count, len(grid), tiling.is_narrow, *(axis.size for axis in tiling.axes), *tiling.unit_shape]
    strides = zip(*(axis.strides for axis in tiling.axes), strict=True)
    table = np.array([value for row in (fields, *strides, *grid) for value in row], np.int64)
    launch_kernel(load_strided(kernel), table, arrays, offsets or (0,) * len(arrays), tasks)


def _get_dtypes(*arrays: np.ndarray | DType) -> tuple[str, ...]:
    return tuple(STORAGE_DTYPES[item.dtype if isinstance(item, np.ndarray) else item] for item in arrays)


def get_axes(shape: Shape, arrays: Ndarrays, reduce_axes: Sequence[int] = ()) -> list[Axis]:
    return build_axes(shape, [get_element_strides(array, len(shape)) for array in arrays], reduce_axes)


def _add_result_strides(axes: Sequence[Axis], strides: Sequence[int]) -> list[Axis]:
    return [Axis(x.size, (stride, *x.strides), x.is_reduced) for x, stride in zip(axes, strides, strict=True)]


def _sort_by_stride(axes: Sequence[Axis]) -> list[Axis]:
    return sorted(axes, key=lambda axis: -abs(axis.strides[0]))


def find_memory_order(shape: Shape, operand_strides: Iterable[Sequence[int]]) -> list[int]:
    """The axes, by decreasing stride in the first operand that is not broadcast. The default is row-major."""
    for strides in operand_strides:
        if all(stride or size == 1 for stride, size in zip(strides, shape, strict=True)):
            return sorted(range(len(shape)), key=[-abs(stride) for stride in strides].__getitem__)
    return list(range(len(shape)))


def allocate_like(shape: Shape, dtype: DType, arrays: Ndarrays) -> np.ndarray:
    """The result has the memory order of the first of `arrays` that is not broadcast."""
    order = find_memory_order(shape, (get_element_strides(array, len(shape)) for array in arrays))
    return allocate_ndarray(tuple(shape[axis] for axis in order), dtype).transpose(sorted(order, key=order.__getitem__))


def map_into(result: np.ndarray, exprs: Exprs, arrays: Ndarrays) -> None:
    """`result` may be one of `arrays`, but must not overlap one in any other way."""
    kernel, operands = StridedKernel(KernelType.MAP, _get_dtypes(result, *arrays), exprs), [result, *arrays]
    axes = _sort_by_stride(get_axes(result.shape, operands))
    tiling = select_tiling(axes, make_unit_axis(len(operands)), lanes := kernel.lanes)
    (rows, columns, depth), cost = tiling.axes, sum(expr.cost for expr in exprs)
    tail = columns.size % lanes
    if not (tail and columns.size > tail and any(array is result for array in arrays)):
        return launch_tiled(kernel, tiling, operands, cost)
    # An overlapping tail vector would read elements that the previous vector already wrote.
    for start, size in ((0, columns.size - tail), (columns.size - tail, tail)):
        segment = replace(tiling, axes=(rows, replace(columns, size=size), depth))
        launch_tiled(kernel, segment, operands, cost, offsets=tuple(stride * start for stride in columns.strides))


def copy_into(result: np.ndarray, source: np.ndarray) -> None:
    """Both have one type, and do not overlap."""
    kernel, arrays = StridedKernel(KernelType.COPY, (_get_raw_dtype(result),) * 2), [result, source]
    axes = _sort_by_stride(get_axes(result.shape, arrays))
    launch_tiled(kernel, select_tiling(axes, make_unit_axis(2), _MIN_COPY_WIDTH), arrays, 1)


def _get_raw_dtype(array: np.ndarray) -> str:
    return f"uint{8 * array.itemsize}" if array.itemsize <= 8 else "complex128"


def reduce_arrays(exprs: Exprs, dtype: DType, arrays: Ndarrays, axes: list[Axis], op: ReduceOp) -> np.ndarray:
    """Returns a flat array. One pass reduces blocks of one axis, and further passes reduce any partial results."""
    kernel = StridedKernel(KernelType.REDUCE, _get_dtypes(dtype, *arrays), exprs, op)
    identity = tuple(ScalarExpr.operand(index, expr.dtype) for index, expr in enumerate(exprs))
    load_strided(StridedKernel(KernelType.REDUCE, _get_dtypes(dtype, dtype), identity, op))  # For later shapes.
    kept = [axis for axis in axes if not axis.is_reduced]
    reduced = merge_axes(_sort_by_stride([axis for axis in axes if axis.is_reduced])) or [make_unit_axis(len(arrays))]
    depth = min(reversed(reduced), key=lambda axis: (-min(axis.size, kernel.depth_lanes), get_gather_cost(axis)))
    reduced.remove(depth)
    if not (is_narrow := _should_vectorize_depth(depth, [*reduced, *kept], kernel)):
        block = 2 * MAX_SEQUENTIAL_TERMS
    elif get_gather_cost(depth):
        block = MAX_STAGED_COLUMNS
    else:
        is_pairwise = op is ReduceOp.SUM and dtype.kind in "fc"
        block = MAX_SEQUENTIAL_TERMS**2 * kernel.depth_lanes if is_pairwise else UNIT_ELEMENTS
    size, blocks = math.prod(axis.size for axis in kept), ceil_div(depth.size, block)
    partials = blocks * math.prod(axis.size for axis in reduced)
    looped = [*kept, *reduced] if is_narrow else [*reduced, *kept]
    strides = [stride * (blocks if is_narrow else 1) for stride in get_dense_strides([axis.size for axis in looped])]
    *looped, depth = _add_result_strides([*looped, depth], [*strides, 0])
    tiling = select_tiling(looped, depth, 1 if is_narrow else kernel.lanes, block)
    result, block_stride = allocate_ndarray((size * partials,), dtype), 1 if is_narrow else size * partials // blocks
    launch_tiled(kernel, replace(tiling, is_narrow=is_narrow), [result, *arrays], exprs[0].cost, block_stride)
    if partials == 1:
        return result
    kept_stride, partial_stride = (partials, 1) if is_narrow else (1, size)
    next_axes = [Axis(size, (kept_stride,)), Axis(partials, (partial_stride,), is_reduced=True)]
    return reduce_arrays(identity, dtype, [result], next_axes, op)


def _should_vectorize_depth(depth: Axis, others: Sequence[Axis], kernel: StridedKernel) -> bool:
    """Whether vectorizing `depth` costs less than vectorizing any of `others`."""
    costs = [get_gather_cost(axis) for axis in merge_axes(others) if axis.size >= kernel.lanes]
    return depth.size >= kernel.depth_lanes and get_gather_cost(depth) < min(costs, default=math.inf)


def find_extreme(source: np.ndarray, axis: int, reduce_op: ReduceOp) -> np.ndarray:
    """Returns the first index of each extreme along `axis`, as a flat array."""
    storage_dtype = STORAGE_DTYPES[source.dtype]
    value = ScalarExpr.operand(0, storage_dtype).cast(source.dtype.name).cast(storage_dtype)  # Normalizes bools.
    kernel = StridedKernel(KernelType.ARG_EXTREME, _get_dtypes(int64, source), (value,), reduce_op)
    kept = get_axes(source.shape, [source])
    depth, sizes = kept.pop(axis), [other.size for other in kept]
    is_narrow, result = _should_vectorize_depth(depth, kept, kernel), allocate_ndarray((math.prod(sizes),), int64)
    *kept, depth = _add_result_strides([*kept, depth], [*get_dense_strides(sizes), 0])
    tiling = select_tiling(kept, depth, 1 if is_narrow else kernel.lanes, depth.size)
    launch_tiled(kernel, replace(tiling, is_narrow=is_narrow), [result, source], 2)
    return result


def scan_axis(exprs: Exprs, dtype: DType, source: np.ndarray, axis: int, reduce_op: ReduceOp) -> np.ndarray:
    kernel = StridedKernel(KernelType.SCAN, _get_dtypes(dtype, source), exprs, reduce_op)
    result = allocate_ndarray(source.shape, dtype)
    axes = get_axes(source.shape, [result, source])
    depth = axes.pop(axis)
    tiling = select_tiling(axes, depth, kernel.lanes, depth.size)
    is_narrow = tiling.axes[1].size < kernel.lanes or get_gather_cost(tiling.axes[1]) > get_gather_cost(depth)
    launch_tiled(kernel, replace(tiling, is_narrow=is_narrow), [result, source], 2)
    return result


def multiply_matrices(left: np.ndarray, right: np.ndarray, shape: Shape) -> np.ndarray:
    """Both have one type, and at least two axes."""
    kernel = StridedKernel(KernelType.MATMUL, _get_dtypes(left, left, right))
    result = allocate_ndarray(shape, left.dtype)
    axes = get_axes((*shape, left.shape[-1]), [left[..., None, :], right.mT[..., None, :, :]])
    *batch, rows, columns, depth = _add_result_strides(axes, [*get_dense_strides(shape), 0])
    if not any(axis.strides[2] for axis in batch):  # With one right operand, a batch is only more rows.
        *batch, rows = merge_axes([*batch, rows]) or [rows]
    _, vectors, lanes = kernel.get_matmul_tile(host_target(), is_narrow=False)
    is_narrow = columns.size <= vectors // 2 * lanes
    tiling = Tiling((rows, columns, depth), (384, 4 * vectors * lanes, depth.size), tuple(batch), is_narrow)
    launch_tiled(kernel, tiling, [result, left, right], 0.25)
    return result


def copy_at(kernel_type: KernelType, result: np.ndarray, source: np.ndarray, offsets: np.ndarray) -> None:
    """The arrays broadcast together. `offsets` index `source` (TAKE) or `result` (PUT), and must be in bounds."""
    arrays, raw_dtype = [result, source, offsets], _get_raw_dtype(result)
    axes = get_axes(np.broadcast_shapes(*(array.shape for array in arrays)), arrays)
    *outer, rows, columns = [unit := make_unit_axis(3), unit, *merge_axes(axes)]
    tiling = Tiling((rows, columns, unit), (max(UNIT_ELEMENTS // columns.size, 1), UNIT_ELEMENTS, 1), tuple(outer))
    kernel = StridedKernel(kernel_type, (raw_dtype, raw_dtype, "int64"))
    # PUT is single-threaded, because the last write to a repeated offset must win.
    launch_tiled(kernel, tiling, arrays, 4 * (kernel_type is KernelType.TAKE))
