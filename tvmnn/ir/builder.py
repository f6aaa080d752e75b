"""Functions that apply primitives to values. Layers are lowered with them.

`like` sets a result's data type and quantization. The default is the first input's.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tvmnn.ir.ops.base import NanPolicy, ReduceOp
from tvmnn.ir.ops.contraction import Convolution, Epilogue, MatMul, Pads, convolved_shape
from tvmnn.ir.ops.control_flow import Assert
from tvmnn.ir.ops.indexing import ArgExtreme, Concatenation, Gather, Scatter, infer_concat_shape, infer_gather_shape
from tvmnn.ir.ops.map_reduce import Access, Accuracy, MapReduce
from tvmnn.ir.ops.pool import Pool, WindowDimension
from tvmnn.ir.ops.strided_copy import IndexMap, StridedCopy, View
from tvmnn.ir.scalar_expr import Op, ScalarExpr, encode_value, get_storage_dtype, load_decoded
from tvmnn.ir.shapes import broadcast_shapes, check_element_count, expand_rank, has_stride, reduce_shape
from tvmnn.ir.values import Value, emit_op, make_constant
from tvmnn.support.errors import IndexOutOfRangeError
from tvmnn.support.sizes import count_range, is_symbolic, make_range
from tvmnn.tensors import DataType, Shape, TensorInfo

FLOAT = TensorInfo((), DataType.FLOAT32)
INDEX = TensorInfo((), DataType.SIGNED32)
TO_CHANNELS_LAST, TO_CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)

_ZERO = ScalarExpr.constant(0, "int32")
_SCALING_OPS = (Op.MULTIPLY, Op.DIVIDE, Op.FLOOR_DIVIDE, Op.FLOOR_MOD)


def view(x: Value, info: TensorInfo, start: int = 0) -> Value:
    """Reinterprets the stored values of `x`, from element `start`, as a tensor of type `info`."""
    if replace(info, constant=x.info.constant) == x.info:
        return x
    if x.array is not None and not is_symbolic(info.shape, start):
        elements = x.array.reshape(-1)[start : start + info.get_num_elements()]
        return make_constant(elements.view(info.dtype).reshape(info.shape), info)
    if producer := x.get_producer(View):
        return view(producer.inputs[0], info, producer.operation.start + start)
    return emit_op(View(start), [x], info)


def reshape(x: Value, shape: Sequence[int]) -> Value:
    """With per-axis quantization, `shape` must preserve the quantization axis."""
    info, axis = x.info.with_shape(shape), x.info.quantization_dim
    if x.info.scales and axis is not None:
        tail = math.prod(x.shape[axis:]), x.shape[axis]
        info.quantization_dim = next(new for new, size in enumerate(shape) if (math.prod(shape[new:]), size) == tail)
    return view(x, info)


def transpose(x: Value, axes: Sequence[int]) -> Value:
    if list(axes) == sorted(axes):
        return x
    info = x.info.with_shape(x.shape[axis] for axis in axes)
    if x.info.scales and x.info.quantization_dim is not None:
        info.quantization_dim = list(axes).index(x.info.quantization_dim)
    if x.array is not None:
        return make_constant(x.array.transpose(axes), info)
    index_maps = tuple(IndexMap(x.shape[axis], axis) for axis in axes)
    return emit_op(StridedCopy(index_maps, (0,) * len(axes), _ZERO), [x], info)


def strided_copy(
    x: Value, index_maps: Sequence[IndexMap], origin: Sequence[int], fill: float = 0, result: TensorInfo | None = None
) -> Value:
    """The primitive `StridedCopy`. By default the result has the input's type, and an axis for each index map."""
    index_maps = [index_map if has_stride(index_map.extent) else replace(index_map, step=1) for index_map in index_maps]
    if not is_symbolic(x.shape, index_maps, origin):
        _check_padded_shape(x.shape, index_maps, origin)
    result = result or x.info.with_shape(index_map.extent for index_map in index_maps)
    if not x.info.get_num_elements():
        return full(fill, result, x)
    fill_value = ScalarExpr.constant(fill, load_decoded(0, x.info).dtype)
    return emit_op(StridedCopy(tuple(index_maps), tuple(origin), fill_value), [x], result)


def _check_padded_shape(shape: Shape, index_maps: Sequence[IndexMap], origin: Sequence[int]) -> None:
    lows, highs = list(origin), list(origin)
    for index_map in index_maps:
        (lows if index_map.step < 0 else highs)[index_map.source_axis] += max(index_map.extent - 1, 0) * index_map.step
    padded_shape = [max(high + 1, size) - min(low, 0) for low, high, size in zip(lows, highs, shape, strict=True)]
    check_element_count(padded_shape, "the padded shape")


def slice_ranges(x: Value, ranges: Sequence[range], fill: float = 0) -> Value:
    """Selects one range of indices per axis. Out-of-bounds indices produce `fill`."""
    if all(indices == make_range(0, size) for indices, size in zip(ranges, x.shape, strict=True)):
        return x
    index_maps = [IndexMap(count_range(indices), axis, indices.step) for axis, indices in enumerate(ranges)]
    return strided_copy(x, index_maps, [indices.start for indices in ranges], fill)


def slice_axis(x: Value, axis: int, indices: range) -> Value:
    return slice_ranges(x, [indices if other == axis else make_range(0, size) for other, size in enumerate(x.shape)])


def select_index(x: Value, axis: int, index: int) -> Value:
    """The slice of `x` at `index`, without `axis`."""
    return reshape(slice_axis(x, axis, range(index, index + 1)), (*x.shape[:axis], *x.shape[axis + 1 :]))


def map_reduce(
    expr: ScalarExpr,
    inputs: Sequence[Value],
    accesses: Sequence[Access],
    shape: Shape,
    result: TensorInfo,
    reduce_axes: Sequence[int] = (),
    reduce_op: ReduceOp = ReduceOp.SUM,
    nan_policy: NanPolicy = NanPolicy.PROPAGATE,
    accuracy: Accuracy = Accuracy.STRICT,
) -> Value:
    """The primitive `MapReduce`, in canonical form: scalar constants are inlined, a repeated load is made once, and an
    input that is only broadcast is viewed in the shape in which it broadcasts.
    """
    loads, operands = dict[tuple[Value, Access], int](), dict[int, ScalarExpr]()
    has_variable = any(value.array is None for value in inputs)
    for slot, (value, access) in enumerate(zip(inputs, accesses, strict=True)):
        axes = zip(access.strides, shape, strict=True)
        access = Access(access.start, tuple(stride * has_stride(size) for stride, size in axes))
        is_scalar = has_variable and value.array is not None and value.array.size and not any(access.strides)
        scalar = value.array.flat[access.start].item() if value.array is not None and is_scalar else None
        if scalar is not None and _is_inlinable(scalar, value.info, expr, accuracy):
            operands[slot] = ScalarExpr.constant(scalar, get_storage_dtype(value.info))
        else:
            index = loads.setdefault((value, access), len(loads))
            operands[slot] = ScalarExpr.operand(index, get_storage_dtype(value.info))
    reduced = tuple(axis for axis in sorted(set(reduce_axes)) if shape[axis] != 1)
    reduction = (reduced, reduce_op, nan_policy) if reduced else ((), ReduceOp.SUM, NanPolicy.PROPAGATE)
    op = MapReduce(expr.substitute_operands(operands), shape, tuple(x for _, x in loads), *reduction, accuracy)
    views = [_view_as_broadcast(value, access, shape) for value, access in loads]
    return view(emit_op(op, views, result.with_shape(reduce_shape(shape, reduced))), result)


def _is_inlinable(scalar: float, info: TensorInfo, expr: ScalarExpr, accuracy: Accuracy) -> bool:
    """TVM simplifies NaN * 0 and 0 / 0 to 0, and -0.0 + 0.0 to -0.0. It rejects division by a constant 0."""
    if accuracy is Accuracy.STRICT:
        return 0 < abs(scalar) < 2**31
    is_real_zero = scalar == info.offset and info.data_type not in (DataType.SIGNED32, DataType.SIGNED64)
    return not (is_real_zero and any(node.op in _SCALING_OPS and "float" in node.dtype for node in expr.nodes))


def _view_as_broadcast(value: Value, access: Access, shape: Shape) -> Value:
    operand_shape = tuple(size if stride else 1 for size, stride in zip(shape, access.strides, strict=True))
    is_broadcast = access == Access.from_broadcast(operand_shape, len(shape))
    if not is_broadcast or math.prod(operand_shape) != value.info.get_num_elements():
        return value
    return value if expand_rank(value.shape, len(shape)) == operand_shape else reshape(value, operand_shape)


def map_stored(
    expr: ScalarExpr, inputs: Sequence[Value], result: TensorInfo, accuracy: Accuracy = Accuracy.RELAXED
) -> Value:
    """Maps the stored values of inputs that broadcast to the result's shape."""
    accesses = [Access.from_broadcast(value.shape, len(result.shape)) for value in inputs]
    return map_reduce(expr, inputs, accesses, result.shape, result, accuracy=accuracy)


def map_elementwise(
    function: Callable[..., ScalarExpr],
    *inputs: Value,
    like: TensorInfo | None = None,
    rounding: Op = Op.QUANTIZE,
    accuracy: Accuracy = Accuracy.RELAXED,
) -> Value:
    """Applies `function` to the decoded inputs: see `decode_value`."""
    result = (like or inputs[0].info).with_shape(broadcast_shapes([value.shape for value in inputs]))
    operands = [load_decoded(slot, value.info) for slot, value in enumerate(inputs)]
    return map_stored(encode_value(function(*operands), result, rounding), inputs, result, accuracy)


def convert_value(x: Value, like: TensorInfo) -> Value:
    """Converts `x` to the data type and quantization of `like`."""
    if x.info.is_type_space_match(like):
        return x
    if x.info.scales:
        quantized = view(x, replace(x.info, scale=1.0, scales=(), quantization_dim=None))
        return map_elementwise(ScalarExpr.__mul__, quantized, make_axis_scales(x.info), like=like)
    return map_elementwise(lambda value: value, x, like=like)


def make_axis_scales(info: TensorInfo) -> Value:
    """A per-axis tensor's scales, in a shape that broadcasts against it."""
    shape = [size if axis == info.quantization_dim else 1 for axis, size in enumerate(info.shape)]
    return make_constant(np.array(info.scales, np.float32).reshape(shape))


def broadcast_to(x: Value, shape: Shape) -> Value:
    if math.prod(shape) == x.info.get_num_elements():
        return reshape(x, shape)
    if x.array is not None and not is_symbolic(shape):
        return make_constant(np.broadcast_to(x.array, shape), x.info.with_shape(shape))
    return map_stored(ScalarExpr.operand(0, get_storage_dtype(x.info)), [x], x.info.with_shape(shape))


def full(fill_value: float, result: TensorInfo, dependency: Value) -> Value:
    """A tensor of `fill_value`. Unless `dependency` is a constant, it is filled at run time and is not serialized."""
    expr = encode_value(ScalarExpr.constant(fill_value, load_decoded(0, result).dtype), result)
    if not dependency.info.get_num_elements() or is_symbolic(dependency.shape):
        dependency = make_constant(np.zeros((), np.int32))
    op = MapReduce(expr, result.shape, (Access.from_broadcast((), len(result.shape)),))
    return emit_op(op, [view(dependency, dependency.info.with_shape(()))], result)


def reduce_stored(x: Value, axes: Sequence[int], reduce_op: ReduceOp) -> Value:
    """Reduces stored values in their own type. The reduced axes stay, with size 1."""
    expr, result = ScalarExpr.operand(0, get_storage_dtype(x.info)), x.info.with_shape(reduce_shape(x.shape, axes))
    return map_reduce(expr, [x], [Access.from_broadcast(x.shape, len(x.shape))], x.shape, result, axes, reduce_op)


def reduce(
    x: Value,
    axes: Sequence[int],
    reduce_op: ReduceOp,
    like: TensorInfo | None = None,
    nan_policy: NanPolicy = NanPolicy.IGNORE,
) -> Value:
    """Reduces real values. The reduced axes stay, with size 1. `like` must have the input's data type."""
    result = (like or x.info).with_shape(reduce_shape(x.shape, axes))
    if not x.info.get_num_elements():
        return full(reduce_op.get_identity("float32") if reduce_op.is_extremum else math.nan, result, x)
    if result.shape == x.shape:
        is_magnitude = reduce_op is ReduceOp.ROOT_MEAN_SQUARE
        return map_elementwise(abs, x, like=result) if is_magnitude else convert_value(x, result)
    access = Access.from_broadcast(x.shape, len(x.shape))
    nan_policy = nan_policy if x.info.data_type.is_float else NanPolicy.IGNORE
    options = axes, reduce_op, nan_policy if reduce_op.is_extremum else NanPolicy.PROPAGATE, Accuracy.RELAXED
    return map_reduce(load_decoded(0, x.info), [x], [access], x.shape, result, *options)


def pool(
    x: Value,
    axis: int,
    dimensions: Sequence[WindowDimension],
    reduce_op: ReduceOp,
    counts_padding: bool = False,
    like: TensorInfo | None = None,
    nan_policy: NanPolicy = NanPolicy.IGNORE,
) -> Value:
    """The primitive `Pool`, or a reduction if one window covers the whole input."""
    axes = range(axis, axis + len(dimensions))
    if all(dim.output_size == 1 and dim.pad_before == 0 and dim.window == dim.size for dim in dimensions):
        return reduce(x, axes, reduce_op, like, nan_policy)
    shape = (*x.shape[:axis], *(dimension.output_size for dimension in dimensions), *x.shape[axes.stop :])
    nan_policy = nan_policy if x.info.data_type.is_float and reduce_op.is_extremum else NanPolicy.IGNORE
    op = Pool(axis, tuple(dimensions), reduce_op, counts_padding, nan_policy)
    return emit_op(op, [x], (like or x.info).with_shape(shape))


def concatenate(inputs: Sequence[Value], axis: int, like: TensorInfo | None = None) -> Value:
    result = (like or inputs[0].info).with_shape(infer_concat_shape([value.shape for value in inputs], axis))
    inputs = [convert_value(value, result) for value in [value for value in inputs if value.shape[axis]] or inputs[:1]]
    return inputs[0] if len(inputs) == 1 else emit_op(Concatenation(axis), inputs, result)


def stack(inputs: Sequence[Value], axis: int = 0, like: TensorInfo | None = None) -> Value:
    return concatenate([reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in inputs], axis, like)


def check_indices(indices: Value, size: int, allows_negative: bool = True) -> Value:
    """Returns `indices`, bounds-checked against `size`: immediately for a constant, and otherwise at run time."""
    min_index = -size * allows_negative
    message = f"index {{}} is out of range for an axis of size {size}"
    if indices.array is not None and not is_symbolic(size):
        if (invalid := indices.array[(indices.array < min_index) | (indices.array >= size)]).size:
            raise IndexOutOfRangeError(message.format(invalid[0]))
        return indices
    check = indices.get_producer(Assert)
    if not indices.info.get_num_elements() or (allows_negative and check and check.operation.message == message):
        return indices
    index = ScalarExpr.operand(0, get_storage_dtype(indices.info))
    is_signed = indices.info.dtype.kind == "i"
    index = index.cast("int64" if is_signed else "uint64")
    is_invalid = (index < min_index) | (index >= size) if is_signed else index >= size
    # As unsigned, any invalid index is larger than 0, which is always valid.
    bits = is_invalid.select(index.apply_op(Op.REINTERPRET, dtype="uint64") if is_signed else index, 0)
    shape, status_info = (indices.info.get_num_elements(),), TensorInfo((), DataType.UNSIGNED64)
    status = map_reduce(bits, [indices], [Access(0, (1,))], shape, status_info, [0], ReduceOp.MAXIMUM)
    return emit_op(Assert(message), [indices, status], indices.info)


def clamp_index(index: ScalarExpr, size: int) -> ScalarExpr:
    """As an int32 from 0 to `size` - 1. A negative index counts from the end."""
    index = index if index.dtype in ("int32", "int64") else index.cast("int64")
    clamped = index.apply_op(Op.MINIMUM, size - 1).apply_op(Op.MAXIMUM, -size).cast("int32")
    return (clamped < 0).select(clamped + size, clamped)


def take(x: Value, indices: Value, axis: int) -> Value:
    """NumPy's `take`."""
    infer_gather_shape(x.shape, indices.shape, axis)
    return take_clamped(x, check_indices(indices, x.shape[axis]), axis)


def take_clamped(x: Value, indices: Value, axis: int) -> Value:
    """`take` for indices that are already checked, or valid by construction."""
    result = x.info.with_shape(infer_gather_shape(x.shape, indices.shape, axis))
    if indices.array is not None and indices.array.size == 1 and 0 <= (index := indices.array.item()) < x.shape[axis]:
        return reshape(slice_axis(x, axis, range(index, index + 1)), result.shape)
    return emit_op(Gather(axis), [x, indices], result)


def scatter(
    x: Value, rows: Value, updates: Value, combine: Callable[..., ScalarExpr] | None = None, shape: Shape = ()
) -> Value:
    """The primitive `Scatter`, for int32 `rows` that `clamp_index` gave.

    Without `combine`, an update replaces its row. With a `shape`, `x` may be a scalar.
    """
    shape = shape or x.shape
    if not updates.info.get_num_elements():
        return broadcast_to(x, shape)
    old, new = (ScalarExpr.operand(slot, get_storage_dtype(x.info)) for slot in range(2))
    return emit_op(Scatter(combine(old, new) if combine else new), [x, rows, updates], x.info.with_shape(shape))


def arg_extreme(
    x: Value, axis: int, largest: bool, like: TensorInfo = INDEX, nan_policy: NanPolicy = NanPolicy.IGNORE
) -> Value:
    return emit_op(ArgExtreme(axis, largest, nan_policy), [x], like.with_shape(reduce_shape(x.shape, [axis])))


def convolve(
    operands: Sequence[Value], strides: tuple[int, int], dilations: tuple[int, int], pads: Pads, like: TensorInfo
) -> Value:
    """The primitive `Convolution`. `operands` are the input, the weights and an optional bias."""
    if operands[0].info.data_type is DataType.QSYMM_S16:
        return _contract_bytewise(lambda pair: convolve(pair, strides, dilations, pads, FLOAT), operands, like)
    shape = convolved_shape(operands[0].shape, operands[1].shape, strides, dilations, pads)
    (images, *sizes, depth), window = operands[0].shape, operands[1].shape[1:3]
    padded = [size + sum(pair) for size, pair in zip(sizes, pads, strict=True)]
    check_element_count([images, *padded, depth], "the padded shape")
    # A stride or dilation that is never applied can be arbitrarily large, and would overflow a kernel's offsets.
    if not is_symbolic(padded):
        strides = min(strides[0], padded[0]), min(strides[1], padded[1])
    dilations = dilations[0] if window[0] > 1 else 1, dilations[1] if window[1] > 1 else 1
    op = Convolution(len(operands) > 2, _make_identity_epilogue(like), strides, dilations, pads)
    return emit_op(op, _promote_operands(operands), like.with_shape(shape))


def matmul(operands: Sequence[Value], transposed: bool, like: TensorInfo) -> Value:
    """NumPy's `matmul` of operands of rank 2 or more, with an optional bias. `transposed` applies to the second."""
    if operands[0].info.data_type is DataType.QSYMM_S16:
        return _contract_bytewise(lambda pair: matmul(pair, transposed, FLOAT), operands, like)
    source, weights, *bias = _promote_operands(operands)
    batch = broadcast_shapes([source.shape[:-2], weights.shape[:-2]])
    rows, depth, channels = *source.shape[-2:], weights.shape[-2 if transposed else -1]
    # Trailing batch axes along which the weights are broadcast are merged into the rows.
    weight_batch = expand_rank(weights.shape[:-2], len(batch))
    batch_rank = max((axis + 1 for axis, size in enumerate(weight_batch) if size != 1), default=0)
    batch_count, row_count = math.prod(batch[:batch_rank]), math.prod(batch[batch_rank:]) * rows
    source = reshape(broadcast_to(source, (*batch, rows, depth)), (batch_count, row_count, depth))
    matrix_shape = weights.shape[-2:]
    weights = broadcast_to(weights, (*batch[:batch_rank], *weight_batch[batch_rank:], *matrix_shape))
    weights = reshape(weights, (batch_count, *matrix_shape))
    op = MatMul(bool(bias), _make_identity_epilogue(like), transposed)
    product = emit_op(op, [source, weights, *bias], like.with_shape((batch_count, row_count, channels)))
    return reshape(product, (*batch, rows, channels))


def _contract_bytewise(contract: Callable[[list[Value]], Value], operands: Sequence[Value], like: TensorInfo) -> Value:
    """Contracts the high and the low bytes of a 16-bit input separately, so that each sum is exact in 32 bits."""
    source, weights, *bias = operands
    quantized, info = ScalarExpr.operand(0, "int16"), source.info
    high = replace(info, data_type=DataType.QASYMM_S8, scale=info.scale * 256, offset=info.offset >> 8)
    low = replace(info, data_type=DataType.QASYMM_U8, offset=info.offset & 255)
    high_bytes = map_stored((quantized >> 8).cast("int8"), [source], high)
    low_bytes = map_stored((quantized & 255).cast("uint8"), [source], low)
    terms = [contract([high_bytes, weights]), contract([low_bytes, weights])]
    bias_scales = make_constant(np.array(weights.info.get_quantization_scales(), np.float32) * np.float32(info.scale))
    if bias:
        terms.append(map_elementwise(lambda x, scale: x.cast("float32") * scale, bias[0], bias_scales, like=FLOAT))
    return map_elementwise(lambda first, *others: sum(others, first), *terms, like=like)


def _make_identity_epilogue(like: TensorInfo) -> Epilogue:
    return Epilogue(replace(like, shape=(), constant=False))


def _promote_operands(operands: Sequence[Value]) -> list[Value]:
    """If the input is a float, converts the other operands to its type."""
    source_info = operands[0].info
    return [convert_value(value, source_info) if source_info.data_type.is_float else value for value in operands]
