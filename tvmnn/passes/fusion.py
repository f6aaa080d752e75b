"""Fuses chains of maps with their final reduction, and then each map into the contraction that produces its input.

Hard-swish, SiLU and GELU need no dedicated rules: any decomposition of them is fused into one epilogue.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tvmnn.hardware.target import Backend
from tvmnn.ir import builder
from tvmnn.ir.graph import Graph
from tvmnn.ir.ops.base import ReduceOp
from tvmnn.ir.ops.contraction import Contraction
from tvmnn.ir.ops.indexing import Concatenation
from tvmnn.ir.ops.map_reduce import Access, Accuracy, MapReduce
from tvmnn.ir.ops.strided_copy import View
from tvmnn.ir.scalar_expr import Op, ScalarExpr, get_storage_dtype
from tvmnn.ir.shapes import build_axes, expand_rank, get_dense_strides, merge_axes
from tvmnn.ir.values import Node, Value, emit_op, inherit_names
from tvmnn.passes.context import PassContext
from tvmnn.passes.quantization import is_conversion
from tvmnn.support.sizes import divide_terms, estimate_size, is_nonnegative
from tvmnn.tensors import DataType, Shape

#: A kernel's code size grows with its expression cost, and its register pressure with its operand count.
COST_LIMIT, OPERAND_LIMIT = 240, 32
#: An epilogue shares the registers with the accumulators.
EPILOGUE_NODE_LIMIT, EPILOGUE_OPERAND_LIMIT = 96, 12
#: Code generation recurses into an expression, and Python's stack is limited. A small expression may have any depth.
DEPTH_LIMIT = 32
#: Up to these costs, recomputing is faster than a store and a load: per user, and per broadcast element.
CHEAP_COST, TRIVIAL_COST = 10, 2

#: An epilogue would call the C library for these, lane by lane.
_LIBRARY_OPS = frozenset([Op.SIN, Op.COS, Op.TAN, Op.POWER, Op.TRUNCATED_MOD])


@dataclass(frozen=True)
class Load:
    value: Value
    access: Access
    is_shared: bool  # Whether another node reads the value, or a view or a concatenation between the two.


def recognize_variance(node: Node[MapReduce], context: PassContext) -> Value | None:
    """A mean of squares, as in a decomposed layer normalization, need not store the squares."""
    op, x = node.operation, ScalarExpr.operand(0, "float32")
    squares = context.get_elementwise_producer(node.inputs[0])
    if not (squares and op.is_dense_reduction and op.reduce_op is ReduceOp.MEAN):
        return None
    if squares.operation.expr != x * x or squares.inputs[0].shape != op.shape:
        return None
    root = builder.reduce(squares.inputs[0], op.reduce_axes, ReduceOp.ROOT_MEAN_SQUARE)
    return builder.map_elementwise(lambda value: value * value, inherit_names(root, squares, node))


def fuse_map_reduce(node: Node[MapReduce], context: PassContext) -> Value | None:
    op, graph, result = node.operation, context.graph, node.outputs[0].info
    if _has_dense_schedule(op, context):
        return None
    original_loads = [Load(*pair, graph.is_shared(pair[0])) for pair in zip(node.inputs, op.accesses, strict=True)]
    is_epilogue = _is_epilogue_candidate(node, graph)
    loads = original_loads if is_epilogue else [_skip_concatenation(x, op.shape, graph) for x in original_loads]
    bases = [_skip_view(load, graph) for load in loads]
    fused_loads, operands, inlined = dict[tuple[Value, Access], int](), dict[int, ScalarExpr](), list[Node[MapReduce]]()

    def load_operand(value: Value, access: Access) -> ScalarExpr:
        index = fused_loads.setdefault((value, access), len(fused_loads))
        return ScalarExpr.operand(index, get_storage_dtype(value.info))

    for slot, (load, base) in enumerate(zip(loads, bases, strict=True)):
        producer, accesses = base.value.get_producer(MapReduce), None
        if producer and not producer.operation.reduce_axes and _is_within_limits(node, producer, inlined):
            inner = producer.operation
            load_count = len({other.access for other in bases if other.value is base.value}) * math.prod(op.shape)
            is_aligned = op.is_elementwise and inner.is_elementwise and base.value is load.value
            if _is_epilogue_candidate(producer, graph):
                is_profitable = is_aligned and base.value.shape == result.shape and not base.is_shared
            else:
                is_profitable = (is_aligned or not is_epilogue) and _is_profitable(producer, load_count, base, graph)
            if is_profitable and inner.expr.dtype == get_storage_dtype(load.value.info):
                accesses = _compose_accesses(inner.shape, inner.accesses, base.access, op.shape)
        if producer and accesses is not None:
            inlined.append(producer)
            inner_operands = dict(enumerate(map(load_operand, producer.inputs, accesses)))
            operands[slot] = producer.operation.expr.substitute_operands(inner_operands)
        else:
            operands[slot] = load_operand(load.value, load.access)
    if not inlined and loads == original_loads:
        return None
    is_strict = any(member.operation.accuracy is Accuracy.STRICT for member in (node, *inlined))
    inputs, fused_accesses = zip(*fused_loads, strict=True)
    reduction = op.reduce_axes, op.reduce_op, op.nan_policy
    arguments = op.expr.substitute_operands(operands), inputs, fused_accesses, op.shape, result, *reduction
    fused = builder.map_reduce(*arguments, Accuracy.STRICT if is_strict else Accuracy.RELAXED)
    if fused.producer and is_conversion(fused.producer) and fused.producer.inputs[0].info.is_type_space_match(result):
        return fused.producer.inputs[0]
    return inherit_names(fused, *inlined, node)


def _skip_view(load: Load, graph: Graph) -> Load:
    if not (view := load.value.get_producer(View)):
        return load
    access = replace(load.access, start=load.access.start + view.operation.start)
    return Load(view.inputs[0], access, load.is_shared or graph.is_shared(view.inputs[0]))


def _skip_concatenation(load: Load, shape: Shape, graph: Graph) -> Load:
    """Redirects a load that stays within one input of a concatenation, such as a real component, to that input."""
    base = _skip_view(load, graph)
    concatenation, sizes = base.value.get_producer(Concatenation), base.value.shape
    if not concatenation or not base.value.info.is_type_space_match(load.value.info):
        return load
    axis, offset = concatenation.operation.axis, 0
    axis_index = Access(0, tuple(int(index == axis) for index in range(len(sizes))))
    for value in concatenation.inputs:
        strides = get_dense_strides(value.shape)
        input_access = Access(-offset * strides[axis], strides)
        if accesses := _compose_accesses(sizes, [axis_index, input_access], base.access, shape):
            first, last = accesses[0].get_span(shape)
            if offset <= first and last < offset + value.shape[axis]:
                return Load(value, accesses[1], base.is_shared or graph.is_shared(value))
        offset += value.shape[axis]
    return load


def _compose_accesses(sizes: Shape, accesses: Sequence[Access], access: Access, shape: Shape) -> list[Access] | None:
    """The `accesses` of a producer over `sizes`, in the indices of a consumer that reads it by `access` over `shape`.

    Returns None if a stride of the consumer can carry from one of the producer's axes into another.
    """
    axes = merge_axes(build_axes(sizes, [inner.strides for inner in accesses]))
    strides = get_dense_strides([axis.size for axis in axes])

    def unravel_offset(offset: int) -> list[int]:
        sign, remainder, indices = -1 if offset < 0 else 1, abs(offset), []
        for stride in strides:
            index, remainder = divide_terms(remainder, stride)
            indices.append(sign * index)
        return indices

    origin, index_steps = unravel_offset(access.start), list(map(unravel_offset, access.strides))
    for index, axis in enumerate(axes):
        first, last = Access(origin[index], tuple(step[index] for step in index_steps)).get_span(shape)
        if not (is_nonnegative(first) and is_nonnegative(axis.size - 1 - last)):
            return None

    def ravel_indices(indices: list[int], slot: int) -> int:
        return sum(index * axis.strides[slot] for index, axis in zip(indices, axes, strict=True))

    return [
        Access(inner.start + ravel_indices(origin, slot), tuple(ravel_indices(step, slot) for step in index_steps))
        for slot, inner in enumerate(accesses)
    ]


def _has_dense_schedule(op: MapReduce, context: PassContext) -> bool:
    """Reductions of stored tensors accumulate in narrow types, and a GPU splits them among its work items."""
    prefers_dense_schedule = op.source.data_type is not DataType.FLOAT32 or context.platform.backend is Backend.GPU_ACC
    return op.is_pooling_reduction and prefers_dense_schedule


def _is_epilogue_candidate(node: Node[MapReduce], graph: Graph) -> bool:
    return node.operation.is_elementwise and bool(_find_contractions(node, graph))


def _find_contractions(node: Node[MapReduce], graph: Graph) -> list[Node[Contraction]]:
    """The contractions whose output only this node reads, in full."""
    inputs = (value for value in node.inputs if value.shape == node.outputs[0].shape)
    return [producer for value in inputs if (producer := graph.get_single_use_producer(value, Contraction))]


def _is_within_limits(consumer: Node[MapReduce], producer: Node[MapReduce], inlined: list[Node[MapReduce]]) -> bool:
    members = dict.fromkeys([consumer, producer, *inlined])
    if sum(len(member.inputs) for member in members) > OPERAND_LIMIT:
        return False
    exprs = [member.operation.expr for member in (consumer, producer, *inlined)]
    is_shallow = _measure_depth(exprs[0]) + _measure_depth(exprs[1]) <= DEPTH_LIMIT
    is_small = sum(len(expr.nodes) for expr in exprs) <= EPILOGUE_NODE_LIMIT
    is_relaxed = all(member.operation.accuracy is Accuracy.RELAXED for member in members)
    # At relaxed accuracy, functions have short approximations.
    return (is_small and is_relaxed) or (is_shallow and sum(expr.cost for expr in exprs) <= COST_LIMIT)


def _measure_depth(expr: ScalarExpr) -> int:
    depths: list[int] = []
    for expr_node in expr.nodes:
        depths.append(max((depths[index] + 1 for index in expr_node.arguments), default=0))
    return depths[-1]


def _is_profitable(producer: Node[MapReduce], load_count: int, load: Load, graph: Graph) -> bool:
    expr, element_count = producer.operation.expr, producer.operation.result.get_num_elements()
    repeat_count = estimate_size(load_count) / max(estimate_size(element_count), 1)
    if expr.cost <= TRIVIAL_COST:
        return True
    # Users of disjoint slices, such as one per channel, share no work.
    is_cheap = expr.cost <= CHEAP_COST * (2 if repeat_count <= 0.5 else 1)
    is_cheap &= not any(expr_node.op in (Op.QUANTIZE, Op.QUANTIZE_TO_EVEN) for expr_node in expr.nodes)
    # An output of the graph is stored in any case, so recomputing it saves nothing.
    is_output = None in graph.get_users(load.value)
    return repeat_count <= 1 and (not load.is_shared or (is_cheap and not is_output))


def fuse_epilogue(node: Node[MapReduce], context: PassContext) -> Value | None:
    op, result = node.operation, node.outputs[0].info
    if not _is_epilogue_candidate(node, context.graph):
        return None
    if op.accuracy is Accuracy.STRICT and any(expr_node.op in _LIBRARY_OPS for expr_node in op.expr.nodes):
        return None
    producer: Node[Any] = max(_find_contractions(node, context.graph), key=lambda candidate: candidate.serial)
    epilogue, first_epilogue_slot = producer.operation.epilogue, 2 + producer.operation.has_bias
    accumulated = epilogue.post_ops or ScalarExpr.operand(0, get_storage_dtype(epilogue.output_info))
    inputs = [producer.outputs[0], *producer.inputs[first_epilogue_slot:]]
    inputs += [value for value in node.inputs if value not in inputs]
    operands = {
        slot: accumulated if x.producer is producer else ScalarExpr.operand(inputs.index(x), get_storage_dtype(x.info))
        for slot, x in enumerate(node.inputs)
    }
    post_ops = op.expr.substitute_operands(operands)
    if len(post_ops.nodes) > EPILOGUE_NODE_LIMIT or len(inputs) > EPILOGUE_OPERAND_LIMIT:
        return None
    epilogue_inputs = [builder.reshape(value, expand_rank(value.shape, len(result.shape))) for value in inputs[1:]]
    contraction = replace(producer.operation, epilogue=replace(epilogue, post_ops=post_ops))
    fused = emit_op(contraction, [*producer.inputs[:first_epilogue_slot], *epilogue_inputs], result)
    return inherit_names(fused, producer, node)
