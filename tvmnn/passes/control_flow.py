"""Applies the passes to subgraphs. A CPU runs `If` and `Loop` natively, and for a GPU they are inlined."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tvmnn.hardware.target import Backend
from tvmnn.ir import array_builder, builder
from tvmnn.ir.control_builder import Iteration, build_conditional, build_loop, make_counter
from tvmnn.ir.graph import Graph
from tvmnn.ir.ops.control_flow import Assert, ControlFlow, If, Loop
from tvmnn.ir.ops.map_reduce import Accuracy
from tvmnn.ir.scalar_expr import ScalarExpr, get_storage_dtype
from tvmnn.ir.values import Node, Value, emit_op, inherit_names, make_constant, next_serial
from tvmnn.passes.context import PassContext
from tvmnn.passes.folding import fold_constants
from tvmnn.support.errors import UnimplementedError

#: The maximum number of primitives in an unrolled loop.
UNROLL_LIMIT = 200_000

#: For each status of a subgraph, the assertion that reads it.
Checks = dict[Value, Node[Assert]]


def lower_control_flow(node: Node[Any], context: PassContext) -> list[Value]:
    """Lowers the subgraphs' layers, and turns their assertions' statuses into outputs.

    So the runtime never reads a status that a skipped branch left stale, or that a later iteration overwrote.
    """
    if isinstance(node.operation, If):
        return _lower_conditional(node, context)
    body = context.lower_subgraph(node.operation.body)
    if context.platform.backend is Backend.GPU_ACC:
        return _unroll_loop(node, body, context)
    # A kernel would read the unused rows too, and stale values could fail its checks.
    is_read = any(user for x in node.operation.split_outputs(node.outputs)[1] for user in context.graph.get_users(x))
    return _lower_loop(node, body, node.operation.is_cropped and not is_read)


def optimize_subgraphs(node: Node[ControlFlow], context: PassContext) -> list[Value]:
    """Moves captured constants into the subgraphs, where kernels can pack them, and runs every pass there."""
    op = node.operation
    operands, captured = node.inputs[: op.captured_start], node.inputs[op.captured_start :]

    def optimize_subgraph(subgraph: Graph) -> Graph:
        start = len(subgraph.inputs) - len(captured)
        pairs = zip(subgraph.inputs[start:], captured, strict=True)
        arguments = [*subgraph.inputs[:start], *(inner if outer.array is None else outer for inner, outer in pairs)]
        specialized = Graph.trace([x for x in arguments if x.array is None], subgraph.copy_nodes(arguments))
        for inner_node in specialized.nodes:
            inner_node.name = inner_node.name or node.name
        return context.lower_subgraph(specialized)

    subgraphs: dict[str, Any] = {name: optimize_subgraph(subgraph) for name, subgraph in op.subgraphs.items()}
    return Node(replace(op, **subgraphs), [*operands, *(x for x in captured if x.array is None)]).outputs


def _lower_conditional(node: Node[If], context: PassContext) -> list[Value]:
    (condition, *captured), start_serial = node.inputs, next_serial()
    (then_results, then_checks), (else_results, else_checks) = (
        _inline_unchecked(context.lower_subgraph(branch), captured) for branch in node.operation.subgraphs.values()
    )
    then_results += [*then_checks, *map(_make_zero_status, else_checks)]
    else_results += [*map(_make_zero_status, then_checks), *else_checks]
    if context.platform.backend is Backend.GPU_ACC:  # Both branches run.
        results = [_select_value(condition, *pair) for pair in zip(then_results, else_results, strict=True)]
    else:
        results = build_conditional(condition, start_serial, then_results, else_results)
    output_count, assertions = len(node.outputs), [*then_checks.values(), *else_checks.values()]
    return _add_assertions(results[:output_count], results[output_count:], assertions)


def _lower_loop(node: Node[Loop], body: Graph, is_cropped: bool) -> list[Value]:
    """Each status is carried, and keeps its first nonzero value. That also ends a loop that has a condition."""
    op, checks = node.operation, _inline_unchecked(body, body.inputs)[1]
    carried, scanned, captured = op.split_inputs(node.inputs)

    def build_body(index: Value, values: list[Value], rows: list[Value]) -> Iteration:
        results, new_statuses = _inline_unchecked(body, [index, *values[: len(carried)], *rows, *captured])
        statuses = [
            array_builder.compute_elementwise(lambda old, new: old.equals(0).select(new, old), *pair)
            for pair in zip(values[len(carried) :], new_statuses, strict=True)
        ]
        condition, (new_carried, new_rows) = results[0], op.split_outputs(results)
        for status in statuses * op.has_condition:
            condition = array_builder.compute_elementwise(lambda x, y: x & y.equals(0), condition, status)
        return Iteration([*new_carried, *statuses], new_rows, condition)

    loop = build_loop(
        build_body,
        node.inputs[0],
        [*carried, *map(_make_zero_status, checks)],
        scanned,
        row_count=op.row_count or 0,
        condition=node.inputs[1],
        is_reversed=op.is_reversed,
        is_cropped=is_cropped,
    )
    results = [loop.iteration_count, *loop.carried[: len(carried)], *loop.stacked]
    return _add_assertions(results, loop.carried[len(carried) :], list(checks.values()))


def _unroll_loop(node: Node[Loop], body: Graph, context: PassContext) -> list[Value]:
    op, iterations = node.operation, list[list[Value]]()
    condition, (carried, scanned, captured) = node.inputs[1], op.split_inputs(node.inputs)

    def copy_folded(inner_node: Node[Any], operands: list[Value]) -> list[Value]:
        copy = Node(inner_node.operation, operands, inner_node.name)
        return fold_constants(copy, context) or copy.outputs

    def evaluate_scalar(value: Value) -> Any:
        folded = Graph.trace([], [value]).copy_nodes([], copy_folded)[0] if value.is_fixed else value
        if folded.array is None:
            reason = f"the iteration count of the loop {node.name!r} depends on the model's inputs"
            raise UnimplementedError(f"GpuAcc unrolls loops, and {reason}").with_advice("Use CpuAcc")
        return folded.array.item()

    def check_size(iteration_count: int) -> None:
        if iteration_count * max(len(body.nodes), 1) > UNROLL_LIMIT:
            reason = f"{iteration_count:,} iterations of {node.name!r} exceed the limit of {UNROLL_LIMIT:,} primitives"
            raise UnimplementedError(f"GpuAcc unrolls loops, and {reason}").with_advice("Use CpuAcc")

    max_count = evaluate_scalar(node.inputs[0])
    max_count = max_count if op.row_count is None else min(max_count, op.row_count)
    order = -1 if op.is_reversed else 1
    for index in range(max_count)[::order]:
        if not evaluate_scalar(condition):
            break
        check_size(len(iterations) + 1 if op.has_condition else max_count)
        rows = [builder.select_index(value, 0, index) for value in scanned]
        results = body.copy_nodes([make_counter(index), *carried, *rows, *captured], copy_folded)
        condition, (carried, rows) = results[0], op.split_outputs(results)
        iterations.append(rows)
    stacked = []
    for slot, info in enumerate(op.split_outputs(op.outputs)[1]):
        zeros = info.with_shape((info.shape[0] - len(iterations), *info.shape[1:]))
        rows = [builder.stack([results[slot]]) for results in iterations[::order]]
        stacked.append(builder.concatenate([*rows, make_constant(zeros.zeros(), zeros)], 0, info))
    return [make_counter(len(iterations)), *carried, *stacked]


def _inline_unchecked(subgraph: Graph, arguments: Sequence[Value]) -> tuple[list[Value], Checks]:
    """Applies `subgraph` without its assertions, which are returned."""
    checks: Checks = {}

    def copy_node(node: Node[Any], operands: list[Value]) -> list[Value]:
        if not isinstance(node.operation, Assert):
            return Node(node.operation, operands, node.name).outputs
        checks.setdefault(operands[1], node)
        return operands[:1]

    return subgraph.copy_nodes(arguments, copy_node), checks


def _add_assertions(results: list[Value], statuses: Sequence[Value], assertions: Sequence[Node[Assert]]) -> list[Value]:
    """Every result passes through each assertion, since any one of them may be the only one that is used."""
    for status, assertion in zip(statuses, assertions, strict=True):
        results = [inherit_names(emit_op(assertion.operation, [x, status], x.info), assertion) for x in results]
    return results


def _make_zero_status(status: Value) -> Value:
    return make_constant(status.info.zeros(), status.info)


def _select_value(condition: Value, if_true: Value, if_false: Value) -> Value:
    operands = (ScalarExpr.operand(slot, get_storage_dtype(if_true.info)) for slot in (1, 2))
    expr = ScalarExpr.operand(0, "uint8").cast("bool").select(*operands)
    return builder.map_stored(expr, [condition, if_true, if_false], if_true.info, Accuracy.STRICT)
