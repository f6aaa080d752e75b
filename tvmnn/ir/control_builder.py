"""Functions that build `If` and `Loop` nodes. The outer values that a subgraph captures become the node's inputs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tvmnn.ir import builder
from tvmnn.ir.graph import Graph
from tvmnn.ir.ops.control_flow import COUNTER, If, Loop
from tvmnn.ir.shapes import check_argument
from tvmnn.ir.values import Node, Value, collect_nodes, make_constant, next_serial
from tvmnn.support.errors import UnimplementedError

TRUE = make_constant(np.array(True))


class Iteration(NamedTuple):
    """The results of a loop's body. The loop continues while `condition` is true."""

    carried: Sequence[Value]
    rows: Sequence[Value] = ()
    condition: Value = TRUE


class LoopResults(NamedTuple):
    carried: list[Value]
    stacked: list[Value]
    iteration_count: Value


#: Takes the iteration's index, the carried values, and one row of each scanned value.
Body = Callable[[Value, list[Value], list[Value]], Iteration]


def make_counter(count: int) -> Value:
    return make_constant(np.array(count, np.int64))


def build_conditional(
    condition: Value, start_serial: int, then_results: Sequence[Value], else_results: Sequence[Value]
) -> list[Value]:
    """The primitive `If`. The branches consist of the nodes that were created after `start_serial`."""
    for x, y in zip(then_results, else_results, strict=True):
        check_argument(x.info.dtype == y.info.dtype, f"the branches have different data types: {x.info} and {y.info}")
        if x.shape != y.shape:
            raise UnimplementedError(f"branches of shapes {x.shape} and {y.shape}, selected at run time")
    captured = _list_captured_values([*then_results, *else_results], start_serial)
    branches = (Graph.trace(captured, results).clone_graph() for results in (then_results, else_results))
    outputs = tuple(replace(value.info, constant=False) for value in then_results)
    return Node(If(*branches, outputs=outputs), [builder.reshape(condition, ()), *captured]).outputs


def build_loop(
    build_body: Body,
    trip_count: Value,
    carried: Sequence[Value],
    scanned: Sequence[Value] = (),
    *,
    row_count: int = 0,
    condition: Value = TRUE,
    is_reversed: bool = False,
    is_cropped: bool = False,
) -> LoopResults:
    """The primitive `Loop`. `row_count` is the size of the first axis of each scanned and stacked value."""
    index, parameters = Value(COUNTER), [Value(value.info) for value in carried]
    rows = [Value(value.info.with_shape(value.shape[1:])) for value in scanned]
    start_serial = next_serial()
    iteration = build_body(index, list(parameters), list(rows))
    for old, new in zip(carried, iteration.carried, strict=True):
        check_argument(old.info.dtype == new.info.dtype, f"a carried value changes from {old.info} to {new.info}")
        if old.shape != new.shape:
            raise UnimplementedError(f"a carried value whose shape changes from {old.shape} to {new.shape}")
    new_carried = [builder.view(new, old.info) for old, new in zip(parameters, iteration.carried, strict=True)]
    results = [builder.reshape(iteration.condition, ()), *new_carried, *iteration.rows]
    parameters = [index, *parameters, *rows]
    captured = [value for value in _list_captured_values(results, start_serial) if value not in parameters]
    body = Graph.trace([*parameters, *captured], results).clone_graph()
    stacked_infos = [value.info.with_shape((row_count, *value.shape)) for value in iteration.rows]
    outputs = tuple(replace(x, constant=False) for x in (COUNTER, *(value.info for value in carried), *stacked_infos))
    op = Loop(body, len(carried), len(scanned), is_reversed, is_cropped, outputs=outputs)
    node = Node(op, [builder.reshape(trip_count, ()), builder.reshape(condition, ()), *carried, *scanned, *captured])
    return LoopResults(*op.split_outputs(node.outputs), node.outputs[0])


def build_scan(
    build_body: Body, carried: Sequence[Value], scanned: Sequence[Value], is_reversed: bool = False
) -> LoopResults:
    """A loop over the first axis of `scanned`. A single iteration is inlined, so that it fuses with its neighbors."""
    row_count = scanned[0].shape[0]
    count = make_counter(row_count)
    if row_count != 1:
        return build_loop(build_body, count, carried, scanned, row_count=row_count, is_reversed=is_reversed)
    iteration = build_body(make_counter(0), list(carried), [builder.select_index(value, 0, 0) for value in scanned])
    return LoopResults(list(iteration.carried), [builder.stack([row]) for row in iteration.rows], count)


def _list_captured_values(results: Sequence[Value], start_serial: int) -> list[Value]:
    """The variables that `results` depend on, and that no node after `start_serial` produces."""
    operands = [*results, *(value for node in collect_nodes(results, start_serial) for value in node.inputs)]
    variables = dict.fromkeys(value for value in operands if value.array is None)
    return [value for value in variables if not (value.producer and value.producer.serial > start_serial)]
