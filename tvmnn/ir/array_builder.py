"""Maps and reductions of stored values of any type. Unlike in `builder`, integers have no scale and wrap around."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tvmnn.ir import builder
from tvmnn.ir.ops.base import NanPolicy, ReduceOp
from tvmnn.ir.ops.indexing import Scan
from tvmnn.ir.ops.map_reduce import Access
from tvmnn.ir.scalar_expr import Op, ScalarExpr, get_storage_dtype
from tvmnn.ir.shapes import broadcast_shapes, check_argument, get_dense_strides, reduce_shape
from tvmnn.ir.size_builder import make_iota
from tvmnn.ir.values import Value, emit_op, make_constant
from tvmnn.support.sizes import is_symbolic, make_range, slice_indices
from tvmnn.tensors import DataType, Shape, TensorInfo

Function = Callable[..., ScalarExpr]


def make_literal(array: np.ndarray) -> Value:
    return make_constant(array, TensorInfo(array.shape, DataType.of(array.dtype, beyond_armnn=True)))


def make_axis_vector(values: np.ndarray, axis: int, rank: int) -> Value:
    """A constant vector that broadcasts along `axis`."""
    return make_literal(values.reshape(-1, *[1] * (rank - axis - 1)))


def make_axis_indices(shape: Shape, axis: int) -> Value:
    if is_symbolic(shape[axis]):
        return builder.reshape(make_iota(shape[axis]), [shape[axis], *[1] * (len(shape) - axis - 1)])
    return make_axis_vector(np.arange(shape[axis], dtype=np.int32), axis, len(shape))


def compute_elementwise(function: Function, *inputs: Value, data_type: DataType | None = None) -> Value:
    """The result type is `data_type` if set, else BOOLEAN for a bool expression, else the first input's type."""
    expr = _build_expr(function, inputs)
    data_type = data_type or (DataType.BOOLEAN if expr.dtype == "bool" else inputs[0].info.data_type)
    result = TensorInfo(broadcast_shapes([value.shape for value in inputs]), data_type)
    if "float" in expr.dtype and data_type.is_quantized:
        expr = expr.cast("int32")
    elif data_type is DataType.FLOAT16:
        expr = expr.cast("float32")
    return builder.map_stored(expr.cast(data_type.storage).cast(get_storage_dtype(result)), inputs, result)


def cast_value(x: Value, data_type: DataType) -> Value:
    return x if data_type is x.info.data_type else compute_elementwise(lambda value: value, x, data_type=data_type)


def reduce_elements(
    reduce_op: ReduceOp,
    axes: Sequence[int],
    function: Function,
    *inputs: Value,
    nan_policy: NanPolicy = NanPolicy.PROPAGATE,
) -> Value:
    """Reduces `function` of the broadcast `inputs`, in the expression's type. The reduced `axes` keep size 1."""
    expr, shape = _build_expr(function, inputs), broadcast_shapes([value.shape for value in inputs])
    expr = expr.cast("uint8") if expr.dtype == "bool" else expr
    result = TensorInfo(reduce_shape(shape, axes), DataType.of(np.dtype(expr.dtype), beyond_armnn=True))
    if 0 in shape:
        identity = np.array(reduce_op.get_identity(expr.dtype), result.dtype)
        return make_constant(np.broadcast_to(identity, result.shape), result)
    accesses = [Access.from_broadcast(value.shape, len(shape)) for value in inputs]
    return builder.map_reduce(expr, inputs, accesses, shape, result, axes, reduce_op, nan_policy)


def compute_integer_mean(x: Value, axes: Sequence[int]) -> Value:
    """Rounds toward zero. Quotients and remainders are summed separately, so no intermediate overflows."""
    count, dtype = math.prod(x.shape[axis] for axis in axes) or 1, "uint64" if x.info.dtype == np.uint64 else "int64"
    if x.info.dtype.itemsize < 8:
        sums = reduce_elements(ReduceOp.SUM, axes, lambda value: value.cast(dtype), x)
        return compute_elementwise(lambda value: value / count, sums, data_type=x.info.data_type)
    quotients = reduce_elements(ReduceOp.SUM, axes, lambda value: value / count, x)
    remainders = reduce_elements(ReduceOp.SUM, axes, lambda value: value - value / count * count, x)

    def combine_sums(quotient: ScalarExpr, remainder: ScalarExpr) -> ScalarExpr:
        floor = quotient + remainder.apply_op(Op.FLOOR_DIVIDE, count)
        return ((floor < 0) & (remainder.apply_op(Op.FLOOR_MOD, count) > 0)).select(floor + 1, floor)

    return compute_elementwise(combine_sums, quotients, remainders)


def scan(reduce_op: ReduceOp, x: Value, axis: int, exclusive: bool, reverse: bool) -> Value:
    """A prefix reduction along `axis`, or a suffix reduction if `reverse`. `exclusive` omits the element itself."""
    data_type, size = x.info.data_type, x.shape[axis]
    check_argument(data_type is not DataType.BOOLEAN, "a cumulative sum or product needs a numeric input, got BOOLEAN")
    order = slice_indices(size, slice(None, None, -1 if reverse else 1))
    x = cast_value(builder.slice_axis(x, axis, order), DataType.FLOAT32 if data_type is DataType.FLOAT16 else data_type)
    scanned = emit_op(Scan(axis, reduce_op), [x], x.info)
    if exclusive and size:
        identity = make_literal(np.array(reduce_op.get_identity(x.info.dtype.name), x.info.dtype))
        first = builder.broadcast_to(identity, reduce_shape(x.shape, [axis]))
        scanned = builder.concatenate([first, builder.slice_axis(scanned, axis, make_range(0, size - 1))], axis)
    return builder.slice_axis(cast_value(scanned, data_type), axis, order)


def compute_flat_indices(shape: Shape, indices: Value, axis: int) -> Value:
    """The flat offset, in a tensor of `shape`, of the element that each of `indices` selects along `axis`."""
    index_shape, other_axes = indices.shape, [other for other in range(len(shape)) if other != axis]
    check_argument(len(index_shape) == len(shape), f"the indices must have the rank of {shape}, got {index_shape}")
    is_in_bounds = all(index_shape[other] <= shape[other] for other in other_axes)
    check_argument(is_in_bounds, f"the indices exceed the shape {shape}, got {index_shape}")
    check_argument(shape[axis], f"axis {axis} of shape {shape} is empty")
    strides = get_dense_strides(shape)

    def compute_flat_index(index: ScalarExpr, *coordinates: ScalarExpr) -> ScalarExpr:
        start = builder.clamp_index(index, shape[axis]) * strides[axis]
        return sum((x * strides[other] for x, other in zip(coordinates, other_axes, strict=True)), start)

    axis_indices = [make_axis_indices(index_shape, other) for other in other_axes]
    return compute_elementwise(compute_flat_index, indices, *axis_indices, data_type=DataType.SIGNED32)


def take_along_axis(x: Value, indices: Value, axis: int) -> Value:
    """NumPy's `take_along_axis`, for indices that are already checked, or valid by construction."""
    flat = builder.reshape(x, [x.info.get_num_elements()])
    return builder.take_clamped(flat, compute_flat_indices(x.shape, indices, axis), 0)


def _build_expr(function: Function, inputs: Sequence[Value]) -> ScalarExpr:
    """Applies `function` to one operand per input. float16 operands are cast to float32."""
    operands = [ScalarExpr.operand(slot, get_storage_dtype(value.info)) for slot, value in enumerate(inputs)]
    dtypes = ["float32" if x.info.data_type is DataType.FLOAT16 else x.info.data_type.storage for x in inputs]
    return function(*map(ScalarExpr.cast, operands, dtypes))
