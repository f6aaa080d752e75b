"""Constant folding and common subexpression elimination."""

from typing import Any

import numpy as np

from tvmnn.hardware.target import Backend
from tvmnn.ir import builder
from tvmnn.ir.ops.control_flow import Assert
from tvmnn.ir.ops.map_reduce import MapReduce
from tvmnn.ir.ops.strided_copy import StridedCopy, View
from tvmnn.ir.values import Node, Value, make_constant
from tvmnn.passes.context import PassContext
from tvmnn.passes.fusion import TRIVIAL_COST
from tvmnn.support.errors import IndexOutOfRangeError
from tvmnn.support.serialization import compute_digest
from tvmnn.support.sizes import is_symbolic


def eliminate_common_subexpressions(context: PassContext) -> bool:
    """Array code often repeats a computation, such as the mean in both `mean` and `var`."""
    first_nodes: dict[tuple[str, tuple[Value, ...]], Node[Any]] = {}
    return context.graph.rewrite_nodes(
        lambda node: first_nodes.setdefault((compute_digest(node.operation), node.inputs), node).outputs
    )


def fold_constants(node: Node[Any], context: PassContext) -> list[Value] | None:
    op, result, arrays = node.operation, node.outputs[0].info, list(node.constants.values())
    if not any(info.get_num_elements() for info in op.outputs):
        return [make_constant(np.zeros(info.shape, info.dtype), info) for info in op.outputs]
    if len(arrays) < len(node.inputs) or is_symbolic(op) or _is_fusible_broadcast(node, context):
        return None
    if isinstance(op, View):
        return [builder.view(node.inputs[0], result, op.start)]
    if isinstance(op, Assert):
        if status := arrays[1].astype(np.int64).item():
            raise IndexOutOfRangeError(op.message.replace("{}", str(status)))
        return [node.inputs[0]]
    if isinstance(op, StridedCopy) and op.is_same_format and not (flat := op.to_flat_copy()).bounds:
        # A strided view of the same array needs no kernel.
        strides = [stride * result.dtype.itemsize for stride in flat.strides]
        strided = np.lib.stride_tricks.as_strided(arrays[0].ravel()[flat.start :], flat.shape, strides)
        return [make_constant(strided.copy().reshape(result.shape), result)]
    return list(map(make_constant, context.evaluate(op, arrays), op.outputs))


def _is_fusible_broadcast(node: Node[Any], context: PassContext) -> bool:
    """Whether the node only broadcasts a constant, as `zeros` does, and all its users can fuse that broadcast."""
    op, users = node.operation, context.graph.get_users(node.outputs[0])
    if context.platform.backend is Backend.CPU_REF or not isinstance(op, MapReduce):
        return False
    is_expanding = op.result.get_num_elements() > sum(info.get_num_elements() for info in op.inputs)
    are_fusible = all(user and isinstance(user.operation, MapReduce) and not user.is_fixed for user in users)
    return is_expanding and op.expr.cost <= TRIVIAL_COST and not op.reduce_axes and are_fusible
