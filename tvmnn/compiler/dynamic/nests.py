"""Expresses primitives with symbolic sizes as loop nests."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from tvmnn.ir.array_builder import make_literal
from tvmnn.ir.loop_nests import INDEX_OPERAND, LoopNest
from tvmnn.ir.ops.base import PrimitiveOp, ReduceOp
from tvmnn.ir.ops.contraction import MatMul
from tvmnn.ir.ops.indexing import Concatenation, Gather, Scan
from tvmnn.ir.ops.map_reduce import Access, MapReduce
from tvmnn.ir.ops.resize import Resize
from tvmnn.ir.ops.sizes import Iota, SizeTensor
from tvmnn.ir.ops.strided_copy import StridedCopy, View
from tvmnn.ir.scalar_expr import ExprNode, Op, ScalarExpr, encode_value, get_storage_dtype, load_decoded
from tvmnn.ir.shapes import Axis, build_axes, get_dense_strides, merge_axes, reduce_shape
from tvmnn.ir.values import Node, Value
from tvmnn.support.integers import ceil_div
from tvmnn.support.sizes import SymbolicSizeError, is_symbolic, max_size, min_size, require_nonnegative
from tvmnn.tensors import Shape, TensorInfo

#: A tensor and how it is accessed. Without a tensor, it is an index operand.
Operand = tuple[Value | None, Access]


@dataclass(frozen=True)
class NestLaunch:
    nest: LoopNest
    arguments: list[tuple[Value | None, int]]  # Each operand's tensor and first element, and then the result's.


def list_nest_launches(node: Node[Any]) -> list[NestLaunch]:
    return _list_launches(node.operation, node.inputs, node.outputs[0])


@functools.singledispatch
def _list_launches(op: PrimitiveOp, inputs: Sequence[Value], result: Value) -> list[NestLaunch]:
    raise SymbolicSizeError(f"no kernel takes these dynamic axes: {op}")


def _create_launch(
    shape: Shape,
    operands: Sequence[Operand],
    term: ScalarExpr,
    reduce_axes: Sequence[int] = (),
    finish: ScalarExpr | None = None,
    **fields: Any,
) -> NestLaunch:
    """The last of `operands` is the result. Each symbolic constant becomes an index operand before it."""
    nodes = [node for expr in (term, finish) if expr for node in expr.nodes if is_symbolic(node.literal)]
    slots = {node: slot for slot, node in enumerate(dict.fromkeys(nodes), len(operands) - 1)}
    if finish:
        finish = finish.substitute_operands(
            {len(operands) - 1: ScalarExpr.operand(len(operands) - 1 + len(slots), term.dtype)}
        )
        fields["finish"] = _replace_constants(finish, slots)
    sizes = [(None, Access(cast(int, node.literal), (0,) * len(shape))) for node in slots]
    operands, term = [*operands[:-1], *sizes, operands[-1]], _replace_constants(term, slots)
    axes = merge_axes(build_axes(shape, [access.strides for _, access in operands], reduce_axes))
    unit_axis = Axis(1, (0,) * len(operands))
    if all(axis.is_reduced for axis in axes):
        axes.insert(0, unit_axis)
    if "indexed_axis" in fields and axes[-1].strides[1] != 0:
        axes.append(unit_axis)
    dtypes = tuple(get_storage_dtype(value.info) if value else INDEX_OPERAND for value, _ in operands)
    return NestLaunch(LoopNest(tuple(axes), dtypes, term, **fields), [(value, x.start) for value, x in operands])


def _replace_constants(expr: ScalarExpr, slots: dict[ExprNode, int]) -> ScalarExpr:
    nodes = (ScalarExpr.operand(slots[node], node.dtype).nodes[0] if node in slots else node for node in expr.nodes)
    casts = {slot: ScalarExpr.operand(slot, "int64").cast(node.dtype) for node, slot in slots.items()}
    return ScalarExpr(tuple(nodes)).substitute_operands(casts)


def _access_densely(shape: Shape) -> Access:
    return Access.from_broadcast(shape, len(shape))


def _build_copy_expr(source: TensorInfo, result: TensorInfo) -> ScalarExpr:
    if source.is_type_space_match(result):
        return ScalarExpr.operand(0, get_storage_dtype(source))
    return encode_value(load_decoded(0, source), result)


@_list_launches.register
def _nest_map_reduce(op: MapReduce, inputs: Sequence[Value], result: Value) -> list[NestLaunch]:
    operands: list[Operand] = list(zip(inputs, op.accesses, strict=True))
    term, finish = op.expr, None
    if op.reduce_axes:
        is_mean = op.reduce_op in (ReduceOp.MEAN, ReduceOp.ROOT_MEAN_SQUARE)
        if is_mean:  # The front ends disagree on the mean of no terms.
            require_nonnegative(op.term_count - 1)
        finish = ScalarExpr.operand(len(operands), term.dtype)
        if is_mean:
            finish /= op.term_count
        if op.reduce_op is ReduceOp.ROOT_MEAN_SQUARE:
            term, finish = term * term, finish.apply_op(Op.SQRT)
        finish = finish if term.dtype == get_storage_dtype(op.result) else encode_value(finish, op.result)
    operands.append((result, _access_densely(reduce_shape(op.shape, op.reduce_axes))))
    fields = {"reduce_op": op.reduce_op, "nan_policy": op.nan_policy, "accuracy": op.accuracy}
    return [_create_launch(op.shape, operands, term, op.reduce_axes, finish=finish, **fields)]


@_list_launches.register
def _nest_matmul(op: MatMul, inputs: Sequence[Value], result: Value) -> list[NestLaunch]:
    """The loops are (batch, row, depth, channel), or have the depth last where that is contiguous in the weights."""
    (batch, rows, channels), order = op.result.shape, (0, 1, 3, 2) if op.transposed else (0, 1, 2, 3)

    def access_tensor(value: Value, shape: Shape) -> Operand:
        return value, _access_densely(tuple(shape[axis] for axis in order))

    def access_like_result(value: Value) -> Operand:
        *outer, last = (1, 1, *value.shape)[-3:]
        return access_tensor(value, (*outer, 1, last))

    source, weights, *others = inputs
    if op.is_integer:
        others.append(make_literal(op.scales.astype(np.float32)[: len(weights.info.get_quantization_scales())]))
    operands = [
        access_tensor(source, (batch, rows, op.depth, 1)),
        access_tensor(weights, (batch, 1, op.depth, channels)),
    ]
    operands += map(access_like_result, [*others, result])
    loads = [ScalarExpr.operand(slot, get_storage_dtype(x.info)) for slot, x in enumerate([source, weights, *others])]
    dtype = "int32" if op.is_integer else "float32"
    factors = [
        x.cast(dtype) - info.offset if op.is_integer else x.cast(dtype)
        for x, info in zip(loads, op.inputs[:2], strict=False)
    ]
    value = ScalarExpr.operand(len(loads), dtype)
    value = value + loads[2].cast(dtype) if op.has_bias else value
    value = value.cast("float32") * loads[-1] if op.is_integer else value
    finish = op.epilogue.expr.substitute_operands(dict(enumerate([value, *loads[2 + op.has_bias :]])))
    shape = tuple((batch, rows, op.depth, channels)[axis] for axis in order)
    return [_create_launch(shape, operands, factors[0] * factors[1], [order.index(2)], finish=finish)]


@_list_launches.register
def _nest_view(op: View, inputs: Sequence[Value], result: Value) -> list[NestLaunch]:
    return _nest_strided_copy(op.to_copy(), inputs, result)


@_list_launches.register
def _nest_strided_copy(op: StridedCopy, inputs: Sequence[Value], result: Value) -> list[NestLaunch]:
    """A padded copy fills the result, and then copies the box that is inside the source."""
    shape, source_strides = tuple(x.extent for x in op.index_maps), get_dense_strides(op.source.shape)
    firsts, counts, launches = [0] * len(shape), list(shape), []
    for axis in filter(op.is_axis_padded, range(len(op.origin))):
        indices = [index for index, index_map in enumerate(op.index_maps) if index_map.source_axis == axis]
        if len(indices) != 1 or not (step := op.index_maps[indices[0]].step):
            raise SymbolicSizeError(f"no kernel pads overlapping windows of dynamic axes: {op}")
        index, size = indices[0], op.source.shape[axis]
        origin = op.origin[axis] if step > 0 else size - 1 - op.origin[axis]
        firsts[index] = max_size(ceil_div(-origin, abs(step)), 0)
        counts[index] = max_size(min_size(shape[index], ceil_div(size - origin, abs(step))) - firsts[index], 0)
    destination = _access_densely(shape)
    if tuple(counts) != shape:
        fill = encode_value(ScalarExpr.constant(op.fill, load_decoded(0, op.result).dtype), op.result)
        launches.append(_create_launch(shape, [(result, destination)], fill))
    start = sum(index * stride for index, stride in zip(op.origin, source_strides, strict=True))
    source = Access(start, tuple(x.step * source_strides[x.source_axis] for x in op.index_maps))

    def skip_padding(access: Access) -> Access:
        return replace(access, start=access.start + sum(x * y for x, y in zip(firsts, access.strides, strict=True)))

    operands = [(inputs[0], skip_padding(source)), (result, skip_padding(destination))]
    return [*launches, _create_launch(tuple(counts), operands, _build_copy_expr(op.source, op.result))]


@_list_launches.register
def _nest_concatenation(op: Concatenation, inputs: Sequence[Value], result: Value) -> list[NestLaunch]:
    launches, expr = [], _build_copy_expr(op.result, op.result)
    for value, width, start in zip(inputs, op.widths, itertools.accumulate(op.widths, initial=0), strict=False):
        operands = [(value, Access(0, (width, 1))), (result, Access(start, (sum(op.widths), 1)))]
        launches.append(_create_launch((op.outer, width), operands, expr))
    return launches


@_list_launches.register
def _nest_gather(op: Gather, inputs: Sequence[Value], result: Value) -> list[NestLaunch]:
    require_nonnegative(op.size - 1)
    shape = op.outer, op.indices.get_num_elements(), op.inner
    accesses = Access(0, (op.size * op.inner, 0, 1)), Access(0, (0, 1, 0)), _access_densely(shape)
    operands = list(zip([*inputs, result], accesses, strict=True))
    expr = _build_copy_expr(op.source, op.result)
    return [_create_launch(shape, operands, expr, indexed_axis=Axis(op.size, (op.inner,)))]


@_list_launches.register
def _nest_resize(op: Resize, inputs: Sequence[Value], result: Value) -> list[NestLaunch]:
    """Only the repetition of pixels. At their centers, no rounding error selects a neighbor."""
    (height, width), new_sizes = (info.shape[op.axis : op.axis + 2] for info in (op.source, op.result))
    factors = new_sizes[0] // height, new_sizes[1] // width
    if (
        op.blends
        or not op.half_pixel_centers
        or is_symbolic(factors)
        or (height * factors[0], width * factors[1]) != new_sizes
    ):
        raise SymbolicSizeError(f"no kernel interpolates along dynamic axes: {op}")
    shape = op.outer * height, factors[0], width, factors[1], op.inner
    operands = [(inputs[0], _access_densely(reduce_shape(shape, (1, 3)))), (result, _access_densely(shape))]
    return [_create_launch(shape, operands, _build_copy_expr(op.source, op.result))]


@_list_launches.register
def _nest_scan(op: Scan, inputs: Sequence[Value], result: Value) -> list[NestLaunch]:
    access, term = _access_densely(shape := (op.outer, op.size, op.inner)), _build_copy_expr(op.source, op.result)
    operands = [(inputs[0], access), (result, access)]
    return [_create_launch(shape, operands, term, [1], reduce_op=op.reduce_op, is_scan=True)]


@_list_launches.register
def _nest_iota(op: Iota, inputs: Sequence[Value], result: Value) -> list[NestLaunch]:
    return [_write_indices(result, 0, result.shape[0], Access(op.start, (op.step,)))]


@_list_launches.register
def _nest_size_tensor(op: SizeTensor, inputs: Sequence[Value], result: Value) -> list[NestLaunch]:
    return [_write_indices(result, index, 1, Access(size, (0,))) for index, size in enumerate(op.elements)]


def _write_indices(result: Value, start: int, count: int, indices: Access) -> NestLaunch:
    expr = encode_value(ScalarExpr.operand(0, "int64"), result.info)
    return _create_launch((count,), [(None, indices), (result, Access(start, (1,)))], expr)
