"""ONNX's reductions, cumulative operators, ArgMax and ArgMin."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from tvmnn import layers
from tvmnn.importers.onnx.operands import flatten_to_matrix, is_float, require_float, require_types, reshape_value
from tvmnn.importers.onnx.reader import OnnxOperator
from tvmnn.importers.operator import Converter, apply_layer
from tvmnn.ir import array_builder, builder
from tvmnn.ir.array_builder import Function, compute_elementwise, reduce_elements
from tvmnn.ir.ops.base import NanPolicy, ReduceOp
from tvmnn.ir.scalar_expr import Op, ScalarExpr
from tvmnn.ir.scalar_functions import make_op_function
from tvmnn.ir.shapes import check_argument, resolve_axis
from tvmnn.ir.values import Value
from tvmnn.layers import LayerType, ReduceOperation
from tvmnn.layers.ranking import compute_sort_keys
from tvmnn.support.sizes import slice_indices
from tvmnn.tensors import DataType, TensorInfo


def _identity(x: ScalarExpr) -> ScalarExpr:
    return x


def _build_map_reduce(
    reduce_op: ReduceOp, function: Function, finish: Function, x: Value, axes: Sequence[int]
) -> Value:
    return compute_elementwise(finish, reduce_elements(reduce_op, axes, function, x), data_type=x.info.data_type)


def _build_reduction(operation: ReduceOperation, reduce_op: ReduceOp, x: Value, axes: Sequence[int]) -> Value:
    """Uses Arm NN's layer where it applies, and a map-reduce otherwise."""
    if axes and is_float(x) and x.info.get_num_elements():
        if reduce_op.is_extremum:  # Unlike Arm NN's, ONNX's maximum propagates NaN.
            return builder.reduce(x, axes, reduce_op, nan_policy=NanPolicy.PROPAGATE)
        if operation is ReduceOperation.MEAN:
            return apply_layer(LayerType.MEAN, layers.MeanDescriptor(axes, True), x)
        return apply_layer(LayerType.REDUCE, layers.ReduceDescriptor(axes, True, operation), x)
    if operation is ReduceOperation.MEAN and not x.info.data_type.is_float:
        return array_builder.compute_integer_mean(x, axes)
    element_count = math.prod(x.shape[axis] for axis in axes) or 1  # As in ONNX Runtime, an empty mean is 0.
    finish = (lambda accumulator: accumulator / element_count) if operation is ReduceOperation.MEAN else _identity
    return _build_map_reduce(reduce_op, _identity, finish, x, axes)


def _cast_to_float(x: ScalarExpr) -> ScalarExpr:
    """The argument of a root or a logarithm is accumulated as a float, to avoid integer overflow."""
    return x if "float" in x.dtype else x.cast("float64")


def _build_log_sum_exp(x: Value, axes: Sequence[int]) -> Value:
    maxima = reduce_elements(ReduceOp.MAXIMUM, axes, _identity, *require_types("f", x))
    shift = compute_elementwise(lambda maximum: (abs(maximum) < math.inf).select(maximum, 0), maxima)
    sums = reduce_elements(ReduceOp.SUM, axes, lambda value, maximum: (value - maximum).apply_op(Op.EXP), x, shift)
    return compute_elementwise(lambda a, b: a.apply_op(Op.LOG) + b, sums, shift, data_type=x.info.data_type)


def build_lp_norm(power: float, x: Value, axes: Sequence[int]) -> Value:
    check_argument(power > 0, f"p must be positive, got {power}")
    if power == 1:
        return _build_map_reduce(ReduceOp.SUM, abs, _identity, x, axes)
    if power == 2:
        square_root = make_op_function(Op.SQRT)
        return _build_map_reduce(ReduceOp.SUM, lambda a: _cast_to_float(a) * _cast_to_float(a), square_root, x, axes)

    def compute_abs_power(value: ScalarExpr) -> ScalarExpr:
        """TVM prints a warning for a constant power of 3 or more."""
        return (abs(value).apply_op(Op.LOG) * power).apply_op(Op.EXP)

    return _build_map_reduce(ReduceOp.SUM, compute_abs_power, lambda a: a.apply_op(Op.POWER, 1 / power), x, axes)


REDUCTIONS: dict[str, Callable[[Value, Sequence[int]], Value]] = {
    "L1": partial(build_lp_norm, 1),
    "L2": partial(build_lp_norm, 2),
    "LogSum": partial(_build_map_reduce, ReduceOp.SUM, _cast_to_float, make_op_function(Op.LOG)),
    "LogSumExp": _build_log_sum_exp,
    "Max": partial(_build_reduction, ReduceOperation.MAX, ReduceOp.MAXIMUM),
    "Mean": partial(_build_reduction, ReduceOperation.MEAN, ReduceOp.SUM),
    "Min": partial(_build_reduction, ReduceOperation.MIN, ReduceOp.MINIMUM),
    "Prod": partial(_build_map_reduce, ReduceOp.PRODUCT, _identity, _identity),
    "Sum": partial(_build_reduction, ReduceOperation.SUM, ReduceOp.SUM),
    "SumSquare": partial(_build_map_reduce, ReduceOp.SUM, lambda x: x * x, _identity),
}


def _convert_reduce(name: str, op: OnnxOperator) -> Value:
    (x,) = require_types("fiub" if name in ("Max", "Min") else "fiu", op[0])
    requested_axes = op.get_attribute_or_input("axes", 1, [])
    default_axes = () if op.get_attribute("noop_with_empty_axes") else range(len(x.shape))
    axes = sorted({resolve_axis(axis, len(x.shape)) for axis in requested_axes or default_axes})
    reduced = REDUCTIONS[name](x, axes)
    kept_sizes = [size for axis, size in enumerate(x.shape) if axis not in axes]
    return reduced if op.get_attribute("keepdims", 1) else reshape_value(reduced, kept_sizes)


def _convert_global_pool(name: str, op: OnnxOperator) -> Value:
    reduce = partial(build_lp_norm, op.get_attribute("p", 2)) if name == "Lp" else REDUCTIONS[name]
    return reduce(require_float(op[0]), list(range(2, len(op[0].shape))))


def _find_extreme(x: Value, axis: int, is_max: bool, like: TensorInfo = builder.INDEX) -> Value:
    """The first index of the extreme, or of a NaN."""
    if require_types("fiu", x)[0].info.data_type is DataType.FLOAT64:  # The primitive compares floats as float32.
        x, is_max = compute_sort_keys(x if is_max else compute_elementwise(ScalarExpr.__neg__, x)), True
    return builder.arg_extreme(x, axis, is_max, like, NanPolicy.PROPAGATE)


def _convert_arg_min_max(function: layers.ArgMinMaxFunction, op: OnnxOperator) -> Value:
    shape, axis, select_last_index = op[0].shape, op.get_axis(0), op.get_attribute("select_last_index")
    x = (
        builder.slice_axis(op[0], axis, slice_indices(shape[axis], slice(None, None, -1)))
        if select_last_index
        else op[0]
    )
    check_argument(shape[axis], f"axis {axis} of shape {shape} is empty")
    is_max, like = function is layers.ArgMinMaxFunction.MAX, TensorInfo((), DataType.SIGNED64)
    indices = _find_extreme(x, axis, is_max, like)
    if select_last_index:
        indices = compute_elementwise(lambda index: shape[axis] - 1 - index, indices)
    return builder.reshape(indices, [*shape[:axis], *[1] * op.get_flag("keepdims", True), *shape[axis + 1 :]])


def _convert_hardmax(op: OnnxOperator) -> Value:
    x, axis = require_float(op[0]), op.get_axis(-1 if op.opset >= 13 else 1)
    x, axis = (x, axis) if op.opset >= 13 else (flatten_to_matrix(x, axis), 1)
    check_argument(x.shape[axis], f"axis {axis} of shape {x.shape} is empty")
    max_indices = _find_extreme(x, axis, True)
    indices = array_builder.make_axis_indices(x.shape, axis)
    mask = compute_elementwise(ScalarExpr.equals, max_indices, indices, data_type=x.info.data_type)
    return reshape_value(mask, op[0].shape)


def _convert_cumulative(reduce_op: ReduceOp, op: OnnxOperator) -> Value:
    axis = resolve_axis(op.get_constant_list(1)[0], len(op[0].shape))
    return array_builder.scan(reduce_op, op[0], axis, op.get_flag("exclusive"), op.get_flag("reverse"))


CONVERTERS: dict[str, Converter[OnnxOperator]] = {
    **{f"Reduce{name}": partial(_convert_reduce, name) for name in REDUCTIONS},
    "ArgMax": partial(_convert_arg_min_max, layers.ArgMinMaxFunction.MAX),
    "ArgMin": partial(_convert_arg_min_max, layers.ArgMinMaxFunction.MIN),
    "CumProd": partial(_convert_cumulative, ReduceOp.PRODUCT),
    "CumSum": partial(_convert_cumulative, ReduceOp.SUM),
    "GlobalAveragePool": partial(_convert_global_pool, "Mean"),
    "GlobalLpPool": partial(_convert_global_pool, "Lp"),
    "GlobalMaxPool": partial(_convert_global_pool, "Max"),
    "Hardmax": _convert_hardmax,
}
