"""Lowers layers to primitives, and replaces contiguous copies with views."""

from typing import Any

from tvmnn.ir import builder
from tvmnn.ir.ops.map_reduce import MapReduce
from tvmnn.ir.ops.strided_copy import StridedCopy, View
from tvmnn.ir.scalar_expr import Op
from tvmnn.ir.shapes import Axis
from tvmnn.ir.values import Node, Value
from tvmnn.layers.base import LayerOp
from tvmnn.passes.context import PassContext


def canonicalize_layer(node: Node[LayerOp], context: PassContext) -> Value | None:
    return node.operation.layer.canonicalize_node(node, context.graph)


def lower_layer(node: Node[LayerOp], context: PassContext) -> list[Value]:
    return node.operation.lower_layer(node.inputs)


def make_view(node: Node[Any], context: PassContext) -> Value | None:
    op, source, result = node.operation, node.inputs[0], node.outputs[0].info
    if isinstance(op, View):
        return builder.view(source, result, op.start)
    if isinstance(op, MapReduce) and op.expr.op is Op.OPERAND and len(node.inputs) == 1:
        is_contiguous = op.get_merged_axes() in ([Axis(result.get_num_elements(), (1,))], [Axis(1, (0,))])
        is_copy = is_contiguous and source.info.dtype.itemsize == result.dtype.itemsize
        return builder.view(source, result, op.accesses[0].start) if is_copy else None
    if isinstance(op, StridedCopy) and op.is_same_format and not (flat := op.to_flat_copy()).bounds:
        return builder.view(source, result, flat.start) if flat.strides == (1,) else None
    return None
