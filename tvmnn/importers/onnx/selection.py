"""ONNX's operators whose output size can depend on the input's values. They accept and return a `BoundedValue`."""

import math
from collections.abc import Sequence

import numpy as np

from tvmnn.compiler.driver import evaluate_constant
from tvmnn.importers.onnx import bounded
from tvmnn.importers.onnx.bounded import BoundedValue, get_padded, require_static, set_length
from tvmnn.importers.onnx.length_rules import gather_bounded
from tvmnn.importers.onnx.operands import flatten_value, require_types, reshape_value
from tvmnn.importers.onnx.reader import OnnxOperator
from tvmnn.importers.operator import Converter
from tvmnn.ir import array_builder, builder, scalar_functions
from tvmnn.ir.array_builder import cast_value, compute_elementwise, make_axis_indices, make_literal
from tvmnn.ir.ops.base import ReduceOp
from tvmnn.ir.ops.indexing import NonMaxSuppression
from tvmnn.ir.scalar_expr import Op, ScalarExpr
from tvmnn.ir.shapes import check_argument, get_dense_strides, resolve_axis
from tvmnn.ir.values import Value
from tvmnn.layers import ranking
from tvmnn.support.errors import UnimplementedError
from tvmnn.tensors import DataType, Shape

#: The bound of a Range whose operands depend on the input's values.
RANGE_LIMIT = 2**16
#: Unique sorts once for each element of a slice.
UNIQUE_SLICE_LIMIT = 256


def _scatter_indices(slots: Value) -> Value:
    """Writes each index of the vector `slots` to the slot that it holds, unless that is negative. Other slots are 0."""
    indices, zero = make_axis_indices((*slots.shape, 1), 0), make_literal(np.zeros((), np.int32))
    return builder.reshape(builder.scatter(zero, slots, indices, shape=indices.shape), slots.shape)


def _count_prefixes(mask: Value) -> Value:
    return array_builder.scan(ReduceOp.SUM, cast_value(mask, DataType.SIGNED32), 0, False, False)


def _find_true_indices(mask: Value) -> tuple[Value, Value]:
    """Returns the padded int32 indices at which the Boolean vector `mask` is true, and their count."""
    if (constant := evaluate_constant(mask)) is not None or not mask.shape[0]:
        indices = np.flatnonzero([] if constant is None else constant).astype(np.int32)
        return make_literal(indices), make_literal(np.array(len(indices), np.int64))
    counts = _count_prefixes(mask)
    slots = compute_elementwise(lambda count, is_true: is_true.select(count - 1, -1), counts, mask)
    return _scatter_indices(slots), builder.select_index(counts, 0, mask.shape[0] - 1)


def _unravel_indices(flat_indices: Value, shape: Shape, axis: int) -> Value:
    """Returns the int64 coordinates of `flat_indices` in `shape`, stacked along `axis`."""

    def build_coordinates(size: int, stride: int) -> Value:
        def compute_coordinate(index: ScalarExpr) -> ScalarExpr:
            return index / (stride or 1) - index / (stride * size or 1) * size

        return compute_elementwise(compute_coordinate, flat_indices, data_type=DataType.SIGNED64)

    if not shape:
        return make_literal(np.zeros((0, *flat_indices.shape), np.int64))
    return builder.stack(list(map(build_coordinates, shape, get_dense_strides(shape))), axis)


def _convert_non_zero(op: OnnxOperator) -> Value:
    if (constant := evaluate_constant(op[0])) is not None:
        return make_literal(np.argwhere(constant).T.copy())
    mask = bounded.mask_padding(cast_value(get_padded(op[0]), DataType.BOOLEAN), 0, op[0])
    indices, count = _find_true_indices(flatten_value(mask))
    return set_length(_unravel_indices(indices, mask.shape, 0), 1, count)


def _convert_compress(op: OnnxOperator) -> Value:
    x, axis, (condition,) = op[0], op.get_attribute("axis"), require_types("b", op[1])
    check_argument(len(condition.shape) == 1, f"the condition must be a vector, got shape {condition.shape}")
    x = flatten_value(require_static(x, "input 0")) if axis is None and len(x.shape) != 1 else x
    axis, (indices, count) = (
        resolve_axis(axis or 0, len(x.shape)),
        _find_true_indices(bounded.mask_padding(condition, 0)),
    )
    if indices.array is not None and not isinstance(x, BoundedValue):
        return builder.take(x, indices, axis) if indices.array.size else builder.slice_axis(x, axis, range(0))
    return gather_bounded(x, set_length(indices, 0, count), axis)


def _convert_top_k(op: OnnxOperator) -> list[Value]:
    op.get_attribute("sorted")  # Sorted output is also valid for sorted = 0.
    (x,), axis = require_types("fiu", op[0]), op.get_axis(-1)
    k = require_static(op.get_optional_input(1) or make_literal(np.array(op.get_attribute("k"), np.int64)), "K")
    check_argument(k.info.get_num_elements() == 1, f"K must have one element, got shape {k.shape}")
    padded, constant = require_static(x, "input 0", axis), evaluate_constant(k)
    count = x.shape[axis] if constant is None else constant.item()
    keys = ranking.compute_sort_keys(padded, op.get_flag("largest", True))
    # The padding comes after any valid key that equals it, as the order is stable.
    indices = ranking.rank_keys(bounded.mask_padding(keys, np.iinfo(keys.info.dtype).min, x), count, axis)
    if constant is None or isinstance(x, BoundedValue):
        k = builder.reshape(cast_value(k, DataType.SIGNED64), ())
        status = compute_elementwise(
            lambda a, size: ((a < 0) | (a > size)).select(a, 0), k, bounded.get_length(x, axis)
        )
        indices = bounded.check_status(indices, status, f"K = {{}} is out of range for the size of axis {axis}")
    results = [ranking.take_ranked(padded, indices, axis), cast_value(indices, DataType.SIGNED64)]
    if constant is not None:
        return results
    length = compute_elementwise(lambda a: a.apply_op(Op.MAXIMUM, 0).apply_op(Op.MINIMUM, count), k)
    return [set_length(result, axis, length) for result in results]


def build_bounded_range(op: OnnxOperator) -> Value:
    """For operands that depend on the input's values."""
    operands = [reshape_value(op[slot], []) for slot in range(3)]

    def count_elements(start: ScalarExpr, limit: ScalarExpr, delta: ScalarExpr) -> ScalarExpr:
        if "float" in start.dtype:
            count = ((limit - start).cast("float64") / delta.cast("float64")).apply_op(Op.CEIL)
            return scalar_functions.cast_saturating(count.clamp(0), "int64")
        span = scalar_functions.subtract(start.cast("int64"), limit.cast("int64"))
        return (-span.apply_op(Op.FLOOR_DIVIDE, delta.cast("int64"))).apply_op(Op.MAXIMUM, 0)

    def compute_element(start: ScalarExpr, delta: ScalarExpr, row: ScalarExpr, column: ScalarExpr) -> ScalarExpr:
        index = (row * side + column).cast(start.dtype)
        return scalar_functions.add(start, scalar_functions.multiply(index, delta))

    count = compute_elementwise(count_elements, *require_types("fi", *operands), data_type=DataType.SIGNED64)
    length = compute_elementwise(lambda a: a.apply_op(Op.MINIMUM, RANGE_LIMIT), count)
    length = bounded.check_status(length, bounded.count_elements(lambda a: a.equals(0), operands[2]), "delta is 0")
    excess = compute_elementwise(lambda a: (a > RANGE_LIMIT).select(a, 0), count)
    length = bounded.check_status(length, excess, f"a range of {{}} elements is over the limit of {RANGE_LIMIT}")
    side = math.isqrt(RANGE_LIMIT)  # Two short index tables replace a long one.
    indices = (make_axis_indices((side, side), axis) for axis in range(2))
    return set_length(flatten_value(compute_elementwise(compute_element, *operands[::2], *indices)), 0, length)


def _convert_unique(op: OnnxOperator) -> Sequence[Value]:
    x, axis, is_sorted = require_static(op[0], "input 0"), op.get_attribute("axis"), op.get_flag("sorted", True)
    x, axis = (flatten_value(x), 0) if axis is None else (x, resolve_axis(axis, len(x.shape)))
    size, other_axes = x.shape[axis], [other for other in range(len(x.shape)) if other != axis]
    if not size:
        return [x, *[make_literal(np.zeros(0, np.int64))] * 3]
    if not 0 < (width := x.info.get_num_elements() // size) <= UNIQUE_SLICE_LIMIT:
        raise UnimplementedError(f"slices of {width} elements, outside the range from 1 to {UNIQUE_SLICE_LIMIT}")
    columns = builder.reshape(builder.transpose(x, [*other_axes, axis]), (width, size))
    keys = ranking.compute_sort_keys(cast_value(columns, DataType.SIGNED32) if x.info.dtype == bool else columns, False)
    order = positions = make_axis_indices((size,), 0)
    for column in reversed(range(width)):
        column_keys = builder.take_clamped(builder.select_index(keys, 0, column), order, 0)
        order = builder.take_clamped(order, ranking.rank_keys(column_keys, size, 0), 0)

    def differs_from_previous(key: ScalarExpr, previous: ScalarExpr, position: ScalarExpr) -> ScalarExpr:
        return ~key.equals(previous) | position.equals(0)

    keys = builder.take_clamped(keys, order, 1)
    operands = keys, builder.slice_axis(keys, 1, range(-1, size - 1)), positions
    is_first = array_builder.reduce_elements(ReduceOp.MAXIMUM, [0], differs_from_previous, *operands)
    is_first = cast_value(flatten_value(is_first), DataType.BOOLEAN)
    padded_starts, count = _find_true_indices(is_first)
    starts = set_length(padded_starts, 0, count)
    ends = builder.slice_axis(bounded.mask_padding(starts, size), 0, range(1, starts.shape[0] + 1))
    counts = compute_elementwise(lambda end, start: (end > 0).select(end, size) - start, ends, padded_starts)
    first_indices = builder.take_clamped(order, padded_starts, 0)
    groups = compute_elementwise(lambda prefix_count: prefix_count - 1, _count_prefixes(is_first))
    inverse_indices = builder.take_clamped(groups, _scatter_indices(order), 0)
    if not is_sorted:
        first_keys = ranking.compute_sort_keys(bounded.mask_padding(first_indices, size, starts), False)
        group_order = ranking.rank_keys(first_keys, starts.shape[0], 0)
        first_indices, counts = (builder.take_clamped(value, group_order, 0) for value in (first_indices, counts))
        inverse_indices = builder.take_clamped(_scatter_indices(group_order), inverse_indices, 0)
    return [
        set_length(builder.take_clamped(x, first_indices, axis), axis, count),
        set_length(cast_value(first_indices, DataType.SIGNED64), 0, count),
        cast_value(inverse_indices, DataType.SIGNED64),
        set_length(cast_value(counts, DataType.SIGNED64), 0, count),
    ]


def _compute_corners(boxes: Value, has_centers: bool) -> Value:
    """Returns (batch, 4, boxes), with the smaller coordinate of each axis first."""
    table = builder.transpose(boxes, (0, 2, 1))
    halves = [builder.slice_axis(table, 1, range(first, first + 2)) for first in (0, 2)]
    if has_centers:
        functions = [lambda center, size: center - size / 2, lambda center, size: center + size / 2]
    else:
        functions = [lambda a, b: (a < b).select(a, b), lambda a, b: (a < b).select(b, a)]
    return builder.concatenate([compute_elementwise(function, *halves) for function in functions], 1)


def _convert_non_max_suppression(op: OnnxOperator) -> Value:
    boxes, scores = require_static(op[0], "boxes", 1), require_static(op[1], "scores", 2)
    check_argument(
        len(scores.shape) == 3 and boxes.shape == (*scores.shape[::2], 4),
        f"boxes of shape {boxes.shape} do not match scores of shape {scores.shape}",
    )
    require_static(op[0], "boxes", 1 if isinstance(op[1], BoundedValue) else None)

    def read_scalar(slot: int, default: np.generic) -> Value:
        value = require_static(op.get_optional_input(slot) or make_literal(np.asarray(default)), f"input {slot}")
        check_argument(value.info.get_num_elements() == 1, f"input {slot} must be a scalar, got shape {value.shape}")
        return builder.reshape(cast_value(value, DataType.of(default.dtype)), ())

    (batch_size, class_count, box_count), limit = scores.shape, read_scalar(2, np.int64(0))
    count = box_count if (constant := evaluate_constant(limit)) is None else min(max(constant.item(), 0), box_count)
    limit = cast_value(compute_elementwise(lambda a: a.clamp(0, count), limit), DataType.SIGNED32)
    scores, boxes = (cast_value(value, DataType.FLOAT32) for value in require_types("f", scores, boxes))
    if op.get_optional_input(4):
        keys = ranking.compute_box_keys(ScalarExpr.__gt__, scores, read_scalar(4, np.float32(0)))
    else:
        keys = ranking.compute_sort_keys(scores)
    keys = bounded.mask_padding(keys, NonMaxSuppression.EXCLUDED_KEY, op[1])
    keys, corners = (
        builder.reshape(keys, (batch_size, class_count, 1, box_count)),
        _compute_corners(boxes, op.get_flag("center_point_box")),
    )
    flat_indices = ranking.suppress_boxes(keys, corners, read_scalar(3, np.float32(0)), count, limit)
    selected_count = bounded.count_elements(lambda index: index >= 0, flat_indices)
    return set_length(_unravel_indices(flat_indices, scores.shape, 1), 0, selected_count)


CONVERTERS: dict[str, Converter[OnnxOperator]] = {
    "Compress": _convert_compress,
    "NonMaxSuppression": _convert_non_max_suppression,
    "NonZero": _convert_non_zero,
    "TopK": _convert_top_k,
    "Unique": _convert_unique,
}
