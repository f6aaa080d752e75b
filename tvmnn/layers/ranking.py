"""Top-k: the largest or smallest elements along an axis, sorted. Also non-maximum suppression."""

from collections.abc import Callable

import numpy as np

from tvmnn.ir import array_builder, builder, scalar_functions
from tvmnn.ir.ops.indexing import NonMaxSuppression, TopK
from tvmnn.ir.scalar_expr import Op, ScalarExpr, load_decoded
from tvmnn.ir.shapes import check_argument
from tvmnn.ir.values import Value, emit_op
from tvmnn.tensors import DataType


def _compute_sort_key(value: ScalarExpr) -> ScalarExpr:
    """An integer with the same sort order as `value`. The key of a float is never the smallest integer."""
    if "float" not in value.dtype:
        return value
    bits = abs(value).apply_op(Op.REINTERPRET, dtype=value.dtype.replace("float", "int"))
    return (value < 0).select(-bits, bits)


def compute_sort_keys(x: Value, largest: bool = True) -> Value:
    """Integers whose descending order is the descending order of `x` if `largest`, and else its ascending order."""
    key_type = x.info.data_type
    if key_type.is_float:
        key_type = DataType.SIGNED64 if key_type is DataType.FLOAT64 else DataType.SIGNED32
    function = _compute_sort_key if largest else lambda value: scalar_functions.invert(_compute_sort_key(value))
    return array_builder.compute_elementwise(function, x, data_type=key_type)


def rank_keys(keys: Value, count: int, axis: int) -> Value:
    """The int32 indices of the `count` largest integer `keys` along `axis`, in stable descending order."""
    size = keys.shape[axis]
    check_argument(0 <= count <= size, f"cannot take {count} of {size} elements")
    shape = [count if other_axis == axis else n for other_axis, n in enumerate(keys.shape)]
    if 0 in shape:
        return array_builder.make_literal(np.zeros(shape, np.int32))
    if count == 1:
        return builder.arg_extreme(keys, axis, True)
    return emit_op(TopK(axis, count), [keys], builder.INDEX.with_shape(shape))


def take_ranked(x: Value, indices: Value, axis: int) -> Value:
    """The elements of `x` at the `indices` that `rank_keys` gave, which may be empty."""
    if 0 in indices.shape:
        return builder.slice_axis(x, axis, range(indices.shape[axis]))
    return array_builder.take_along_axis(x, indices, axis)


def compute_top_k(x: Value, count: int, axis: int, largest: bool = True) -> tuple[Value, Value]:
    """The values, and their indices as int32. The order is stable, and NaN is the largest value."""
    indices = rank_keys(compute_sort_keys(x, largest), count, axis)
    return take_ranked(x, indices, axis), indices


def compute_box_keys(is_candidate: Callable[..., ScalarExpr], scores: Value, *operands: Value) -> Value:
    """The keys of `suppress_boxes`. `is_candidate` takes the real values of `scores` and of `operands`."""
    score, *others = (load_decoded(slot, value.info) for slot, value in enumerate((scores, *operands)))
    key = is_candidate(score, *others).select(_compute_sort_key(score), NonMaxSuppression.EXCLUDED_KEY)
    return builder.map_stored(key, [scores, *operands], builder.INDEX.with_shape(scores.shape))


def suppress_boxes(
    keys: Value, corners: Value, iou_threshold: Value, count: int, row_limit: Value | None = None, class_limit: int = 0
) -> Value:
    """The primitive `NonMaxSuppression`. `row_limit` and `class_limit` default to `count`."""
    row_limit = row_limit or array_builder.make_literal(np.array(count, np.int32))
    result = builder.INDEX.with_shape([keys.shape[0] * keys.shape[1] * count])
    if not count or 0 in keys.shape:
        return builder.full(-1, result, keys)
    operands = keys, corners, builder.reshape(iou_threshold, ()), builder.reshape(row_limit, ())
    return emit_op(NonMaxSuppression(count, min(class_limit or count, count)), operands, result)
