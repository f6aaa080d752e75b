"""Splits a wide maximum window into a few narrow ones, so that its cost grows with the logarithm of its size."""

import functools
import itertools
import math
from collections.abc import Sequence

from tvmnn.ir import builder
from tvmnn.ir.array_builder import compute_elementwise
from tvmnn.ir.ops.base import NanPolicy, ReduceOp
from tvmnn.ir.ops.map_reduce import Access
from tvmnn.ir.ops.pool import Pool, WindowDimension
from tvmnn.ir.scalar_expr import Op, ScalarExpr
from tvmnn.ir.scalar_functions import make_op_function
from tvmnn.ir.values import Node, Value
from tvmnn.passes.context import PassContext
from tvmnn.tensors import DataType, TensorInfo

#: The taps of one step are unrolled, and each is a stream of loads.
_MAX_TAPS = 8


def split_wide_maximum(node: Node[Pool], context: PassContext) -> Value | None:
    op, x = node.operation, node.inputs[0]
    is_wide = [_is_profitable(dimension) for dimension in op.dimensions]
    if not (op.is_exact and any(is_wide)) or not all(dim.count_elements().all() for dim in op.dimensions):
        return None
    is_float, remaining = x.info.data_type.is_float, list(op.dimensions)
    # An integer maximum is one instruction, and a float one that skips NaN is up to four.
    if is_float:
        x = compute_elementwise(functools.partial(_encode_key, op.nan_policy), x, data_type=DataType.SIGNED32)
    else:
        x = builder.view(x, TensorInfo(x.shape, x.info.data_type))
    for index in itertools.compress(itertools.count(), is_wide):
        remaining[index] = WindowDimension(size := op.dimensions[index].output_size, size, 1, 1, 0, 0)
        x = _reduce_axis(x, op.axis + index, op.dimensions[index])
    if is_float:
        x = compute_elementwise(_decode_key, x, data_type=op.result.data_type)
    if not all(dim.window == 1 and dim.output_size == dim.size for dim in remaining):
        x = builder.pool(x, op.axis, remaining, op.reduce_op, nan_policy=op.nan_policy)
    return builder.view(x, node.outputs[0].info)


def _flip_negative(bits: ScalarExpr) -> ScalarExpr:
    """Maps the bits of a float32 to an int32 of the same order, and back."""
    return bits ^ ((bits >> 31) & (2**31 - 1))


def _encode_key(nan_policy: NanPolicy, x: ScalarExpr) -> ScalarExpr:
    """NaN becomes -inf, or the smallest key, which is that of another NaN."""
    x = x.is_nan().select(-math.inf, x) if nan_policy is NanPolicy.IGNORE else x
    return x.is_nan().select(-(2**31), _flip_negative(x.apply_op(Op.REINTERPRET, dtype="int32")))


def _decode_key(key: ScalarExpr) -> ScalarExpr:
    return _flip_negative(key).apply_op(Op.REINTERPRET, dtype="float32")


def _choose_steps(window: int) -> tuple[int, int]:
    """Returns the number of steps, and the taps of each."""
    step_count = max(math.ceil(math.log(window, _MAX_TAPS)), 1)
    return step_count, next(taps for taps in range(2, _MAX_TAPS + 2) if taps**step_count >= window)


def _get_padded_size(dimension: WindowDimension) -> int:
    return (dimension.output_size - 1) * dimension.stride + dimension.window


def _is_profitable(dimension: WindowDimension) -> bool:
    """Compares the loads and stores of the padding and the steps with the loads of the whole window."""
    if dimension.window <= 2 * _MAX_TAPS or not isinstance(dimension.output_size, int):
        return False
    step_count, taps = _choose_steps(dimension.window)
    return (step_count * (taps + 1) + 2) * _get_padded_size(dimension) < dimension.window * dimension.output_size


def _reduce_axis(x: Value, axis: int, dimension: WindowDimension) -> Value:
    """After each step, an element is the maximum of `span` consecutive ones. The last step's taps may overlap."""
    identity = ReduceOp.MAXIMUM.get_identity(x.info.dtype.name)
    padded = range(-dimension.pad_before, _get_padded_size(dimension) - dimension.pad_before)
    ranges = [padded if other == axis else range(size) for other, size in enumerate(x.shape)]
    x, span, (_, taps) = builder.slice_ranges(x, ranges, identity), 1, _choose_steps(dimension.window)
    while span * taps < dimension.window:
        x = _combine_taps(x, axis, range(0, span * taps, span), x.shape[axis] - span * (taps - 1), 1)
        span *= taps
    offsets = [*range(0, dimension.window - span, span), dimension.window - span]
    return _combine_taps(x, axis, offsets, dimension.output_size, dimension.stride)


def _combine_taps(x: Value, axis: int, offsets: Sequence[int], size: int, stride: int) -> Value:
    """Element i of `axis` is the maximum of `x` at i * `stride` plus each of `offsets`."""
    terms = (ScalarExpr.operand(slot, x.info.dtype.name) for slot in range(len(offsets)))
    expr, inner = functools.reduce(make_op_function(Op.MAXIMUM), terms), math.prod(x.shape[axis + 1 :])
    accesses = [Access(offset * inner, (x.shape[axis] * inner, stride * inner, 1)) for offset in offsets]
    shape, result_shape = (math.prod(x.shape[:axis]), size, inner), (*x.shape[:axis], size, *x.shape[axis + 1 :])
    return builder.map_reduce(expr, [x] * len(offsets), accesses, shape, x.info.with_shape(result_shape))
