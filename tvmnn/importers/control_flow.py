"""Shared by the parsers: conditionals and loops whose subgraphs are converted on demand."""

from collections.abc import Callable, Sequence

from tvmnn.compiler.driver import evaluate_constant
from tvmnn.importers.operator import OperatorCounter
from tvmnn.ir import array_builder, builder
from tvmnn.ir.control_builder import Body, Iteration, LoopResults, build_conditional, build_loop, make_counter
from tvmnn.ir.ops.control_flow import Assert, Loop
from tvmnn.ir.shapes import check_argument
from tvmnn.ir.values import Value, emit_op, next_serial
from tvmnn.support.errors import InvalidArgumentError, ParseError, UnimplementedError
from tvmnn.tensors import DataType

DEPTH_LIMIT = 16
UNLIMITED_TRIP_COUNT = make_counter(2**63 - 1)

Branch = Callable[[], list[Value]]
#: Has the signature of `build_conditional`.
Merger = Callable[[Value, int, Sequence[Value], Sequence[Value]], list[Value]]


def read_scalar(value: Value, data_type: DataType, role: str) -> Value:
    """Returns `value` with rank 0, as a constant if it does not depend on the model's inputs."""
    is_valid = value.info.get_num_elements() == 1 and value.info.data_type is data_type
    check_argument(is_valid, f"{role} must be one {data_type.name} value, got {value.info}")
    evaluate_constant(value)
    return builder.reshape(value, ())


def read_condition(value: Value) -> Value:
    return read_scalar(value, DataType.BOOLEAN, "a condition")


def convert_conditional(
    condition: Value, build_then: Branch, build_else: Branch, merge_branches: Merger = build_conditional
) -> list[Value]:
    """A branch that is invalid for the input shapes raises its error in a run that takes it."""
    if (condition := read_condition(condition)).array is not None:
        return build_then() if condition.array.item() else build_else()
    start_serial, branches, errors = next_serial(), dict[bool, list[Value]](), dict[bool, Exception]()
    for is_then, build_branch in ((True, build_then), (False, build_else)):
        try:
            branches[is_then] = build_branch()
        except (ParseError, InvalidArgumentError) as error:
            errors[is_then] = error
    if not branches:
        raise errors[True]
    for is_then, reason in errors.items():
        branches[is_then] = [builder.full(0, value.info, condition) for value in branches[not is_then]]
        condition = _reject_branch(condition, is_then, reason)
    counts = [len(branches[True]), len(branches[False])]
    check_argument(counts[0] == counts[1], f"the branches have {counts[0]} and {counts[1]} outputs")
    return merge_branches(condition, start_serial, branches[True], branches[False])


def convert_loop(
    build_body: Body, trip_count: Value, condition: Value, carried: Sequence[Value], operator_counter: OperatorCounter
) -> LoopResults:
    """A loop is unrolled only if its shapes depend on the iteration. Stacked values have `trip_count` rows, or 0."""
    row_count = 0 if trip_count.array is None else max(trip_count.array.item(), 0)
    try:
        loop = build_loop(build_body, trip_count, carried, row_count=row_count, condition=condition)
    except UnimplementedError:
        if unrolled := _unroll_loop(build_body, trip_count, condition, carried, operator_counter):
            return unrolled
        raise
    return _separate_fixed_results(loop)


def _separate_fixed_results(loop: LoopResults) -> LoopResults:
    """Results that depend only on constants, such as a counter, come from a second loop, so they can be shapes."""
    node = loop.iteration_count.get_producer(Loop)
    assert node
    op, body = node.operation, node.operation.body
    (initial, _, captured), (new_carried, new_rows) = op.split_inputs(node.inputs), op.split_outputs(body.outputs)
    variables = {inner for inner, outer in zip(body.inputs[1:], node.inputs[2:], strict=True) if not outer.is_fixed}
    previous_count = 0
    while len(variables) > previous_count:
        previous_count = len(variables)
        for inner_node in body.nodes:
            variables.update(() if variables.isdisjoint(inner_node.inputs) else inner_node.outputs)
        variables.update(old for old, new in zip(body.inputs[1:], new_carried, strict=False) if new in variables)
    if node.is_fixed or body.outputs[0] in variables or not all(value.is_fixed for value in node.inputs[:2]):
        return loop
    slots = [slot for slot in range(len(initial)) if body.inputs[1 + slot] not in variables]
    row_slots = [slot for slot, row in enumerate(new_rows) if row not in variables]

    def build_body(index: Value, values: list[Value], rows: list[Value]) -> Iteration:
        results = body.copy_nodes([index, *replace_slots(initial, slots, values), *captured])
        carried, rows = op.split_outputs(results)
        return Iteration([carried[slot] for slot in slots], [rows[slot] for slot in row_slots], results[0])

    (trip_count, condition), fixed_initial = node.inputs[:2], [initial[slot] for slot in slots]
    fixed = build_loop(build_body, trip_count, fixed_initial, row_count=op.row_count or 0, condition=condition)
    stacked = replace_slots(loop.stacked, row_slots, fixed.stacked)
    return LoopResults(replace_slots(loop.carried, slots, fixed.carried), stacked, fixed.iteration_count)


def replace_slots(values: Sequence[Value], slots: Sequence[int], new_values: Sequence[Value]) -> list[Value]:
    updates = dict(zip(slots, new_values, strict=True))
    return [updates.get(slot, value) for slot, value in enumerate(values)]


def _unroll_loop(
    build_body: Body, trip_count: Value, condition: Value, carried: Sequence[Value], operator_counter: OperatorCounter
) -> LoopResults | None:
    """Returns None if the iteration count depends on the model's inputs."""
    if trip_count.array is None:
        return None
    iterations: list[Sequence[Value]] = []
    for index in range(trip_count.array.item()):
        if (should_continue := evaluate_constant(condition)) is None:
            return None
        if not should_continue:
            break
        operator_counter.add_operators(1)
        carried, rows, condition = build_body(make_counter(index), list(carried), [])
        iterations.append(rows)
    for rows in zip(*iterations, strict=True):
        types = sorted({(value.shape, value.info.dtype.name) for value in rows})
        check_argument(len(types) == 1, f"a scan output must have one shape and type, got {types}")
    stacked = [builder.stack(rows) for rows in zip(*iterations, strict=True)]
    return LoopResults(list(carried), stacked, make_counter(len(iterations)))


def _reject_branch(condition: Value, is_then: bool, reason: Exception) -> Value:
    """Returns `condition`, after an assertion that it is not `is_then`."""
    status = array_builder.compute_elementwise(lambda x: x if is_then else ~x, condition, data_type=DataType.SIGNED64)
    message = f"the branch that is taken is invalid for these input shapes ({reason})".replace("{}", "{ }")
    return emit_op(Assert(message), [condition, status], condition.info)
