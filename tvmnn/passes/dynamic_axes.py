"""Expands the primitives that have no kernel for their dynamic axes into others that do."""

import functools
import math
from dataclasses import replace

from tvmnn.ir.array_builder import cast_value, compute_elementwise, make_axis_indices, reduce_elements
from tvmnn.ir.ops.base import ReduceOp
from tvmnn.ir.ops.indexing import ArgExtreme, AxisOp
from tvmnn.ir.ops.pool import Pool, WindowDimension
from tvmnn.ir.scalar_expr import Op, ScalarExpr
from tvmnn.ir.shapes import ELEMENT_LIMIT
from tvmnn.ir.values import Node, Value, emit_op
from tvmnn.passes.context import PassContext
from tvmnn.support.sizes import is_nonnegative, is_symbolic, max_size, require_nonnegative
from tvmnn.tensors import DataType


def expand_axis_op(node: Node[AxisOp], context: PassContext) -> Value | None:
    op, x = node.operation, node.inputs[0]
    if isinstance(op, Pool):
        return _expand_partial_means(op, x)
    return _expand_arg_extreme(op, x) if isinstance(op, ArgExtreme) and is_symbolic(x.shape[op.axis :]) else None


def _expand_arg_extreme(op: ArgExtreme, x: Value) -> Value:
    require_nonnegative(op.size - 1)
    reduce_op = ReduceOp.MAXIMUM if op.largest else ReduceOp.MINIMUM
    extremes = reduce_elements(reduce_op, [op.axis], lambda value: value, x, nan_policy=op.nan_policy)

    def rank_index(value: ScalarExpr, extreme: ScalarExpr, index: ScalarExpr) -> ScalarExpr:
        is_extreme = value.equals(extreme) | value.is_nan() if op.selects_nan else value.equals(extreme)
        return is_extreme.select(index, ELEMENT_LIMIT)

    ranks = reduce_elements(ReduceOp.MINIMUM, [op.axis], rank_index, x, extremes, make_axis_indices(x.shape, op.axis))
    return cast_value(
        compute_elementwise(lambda rank: (rank < ELEMENT_LIMIT).select(rank, 0), ranks), op.result.data_type
    )


def _expand_partial_means(op: Pool, x: Value) -> Value | None:
    """A tile has no borders, so it divides by the whole window's size. A second kernel corrects that."""
    if op.reduce_op is not ReduceOp.MEAN or not is_symbolic(op.dimensions) or not x.info.data_type.is_float:
        return None
    dimensions, factors = [], []
    for axis, dim in enumerate(op.dimensions, op.axis):
        low, high = (-dim.pad_before, dim.size + dim.pad_after) if op.counts_padding else (0, dim.size)
        last_stop = (dim.output_size - 1) * dim.stride - dim.pad_before + dim.window
        if low != -dim.pad_before or not is_nonnegative(high - last_stop):
            correct = functools.partial(_compute_correction, dim, low, high)
            factors.append(
                compute_elementwise(correct, make_axis_indices(op.result.shape, axis), data_type=DataType.FLOAT32)
            )
        dimensions.append(replace(dim, pad_after=max_size(dim.pad_after, last_stop - dim.size)))
    if not factors:
        return None
    means = emit_op(replace(op, dimensions=tuple(dimensions), counts_padding=True), [x], op.result)
    return compute_elementwise(lambda mean, *others: math.prod(others, start=mean), means, *factors)


def _compute_correction(dim: WindowDimension, low: int, high: int, index: ScalarExpr) -> ScalarExpr:
    start = index * dim.stride - dim.pad_before
    count = (start + dim.window).apply_op(Op.MINIMUM, high) - start.apply_op(Op.MAXIMUM, low)
    return dim.window / count.apply_op(Op.MAXIMUM, 1).cast("float32")
