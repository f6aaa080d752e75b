"""Computes a mean with a true division where its last bit decides a discrete result."""

import math
from typing import Any

import numpy as np

from tvmnn.ir import array_builder, builder
from tvmnn.ir.graph import Graph
from tvmnn.ir.ops.base import ReduceOp
from tvmnn.ir.ops.map_reduce import Accuracy, MapReduce
from tvmnn.ir.ops.pool import Pool
from tvmnn.ir.ops.strided_copy import IndexMap, StridedCopy, View
from tvmnn.ir.scalar_expr import Op
from tvmnn.ir.values import Node, Value, inherit_names
from tvmnn.passes.context import PassContext
from tvmnn.support.sizes import estimate_size

_DISCONTINUOUS_OPS = frozenset(
    [Op.FLOOR, Op.CEIL, Op.TRUNCATE, Op.ROUND, Op.FLOOR_DIVIDE, Op.FLOOR_MOD, Op.TRUNCATED_MOD]
)
_MAX_SEARCH_DEPTH = 6


def divide_exactly(node: Node[Any], context: PassContext) -> Value | None:
    """The fast kernels multiply by the count's reciprocal, so the floor of the mean of 41 ones would be 0."""
    op, mean = node.operation, node.outputs[0]
    is_relaxed = isinstance(op, MapReduce) and op.is_dense_reduction and op.accuracy is Accuracy.RELAXED
    if not (is_relaxed or isinstance(op, Pool)) or op.reduce_op is not ReduceOp.MEAN:
        return None
    if not mean.info.data_type.is_float or not _is_discretized(mean, context.graph, _MAX_SEARCH_DEPTH):
        return None
    x = builder.convert_value(node.inputs[0], builder.FLOAT)
    if isinstance(op, Pool):
        sums, counts = _sum_windows(op, x)
    else:
        sums, counts = builder.reduce_stored(x, op.reduce_axes, ReduceOp.SUM), np.array(op.term_count)
    divisors = array_builder.make_literal(counts.astype(np.float32))
    quotients = array_builder.compute_elementwise(lambda a, b: a / b, sums, divisors, data_type=mean.info.data_type)
    return inherit_names(quotients, node)


def _is_discretized(value: Value, graph: Graph, max_depth: int) -> bool:
    """Whether a rounding, a comparison or a cast to an integer follows, without a broadcast or a reduction."""
    for user in filter(None, graph.get_users(value) if max_depth else ()):
        op, result = user.operation, user.outputs[0]
        if isinstance(op, MapReduce) and op.is_elementwise:
            ops = {expr_node.op for expr_node in op.expr.nodes}
            if ops & {Op.QUANTIZE, Op.QUANTIZE_TO_EVEN}:  # Quantized layers may differ by one LSB.
                continue
            if ops & _DISCONTINUOUS_OPS or not result.info.data_type.is_float:
                return True
        elif not isinstance(op, View | StridedCopy):
            continue
        is_broadcast = estimate_size(result.info.get_num_elements() - value.info.get_num_elements()) > 0
        if not is_broadcast and _is_discretized(result, graph, max_depth - 1):
            return True
    return False


def _sum_windows(op: Pool, x: Value) -> tuple[Value, np.ndarray]:
    """Returns each window's sum, and the divisors, which broadcast against the sums."""
    index_maps, origin = list(map(IndexMap, op.result.shape, range(len(x.shape)))), [0] * len(x.shape)
    for axis, dimension in enumerate(op.dimensions, op.axis):
        index_maps[axis], origin[axis] = IndexMap(dimension.output_size, axis, dimension.stride), -dimension.pad_before
    window_maps = [IndexMap(dimension.window, axis) for axis, dimension in enumerate(op.dimensions, op.axis)]
    taps = builder.strided_copy(x, [*window_maps, *index_maps], origin)
    sums = builder.reshape(builder.reduce_stored(taps, range(len(window_maps)), ReduceOp.SUM), op.result.shape)
    axis_counts = (dimension.count_elements(op.counts_padding).clip(1) for dimension in op.dimensions)
    counts = np.asarray(math.prod(np.ix_(*axis_counts)))
    return sums, counts.reshape(*counts.shape, *[1] * (len(x.shape) - op.axis - counts.ndim))
