"""ONNX's If, Loop and Scan."""

from collections.abc import Callable, Sequence
from functools import partial

from tvmnn.compiler.driver import evaluate_constant
from tvmnn.importers import control_flow
from tvmnn.importers.control_flow import UNLIMITED_TRIP_COUNT, read_condition, read_scalar
from tvmnn.importers.onnx.bounded import BoundedValue, check_status, get_length, get_padded, require_static, set_length
from tvmnn.importers.onnx.operands import transpose_value
from tvmnn.importers.onnx.reader import OnnxOperator
from tvmnn.ir import builder
from tvmnn.ir.array_builder import compute_elementwise, make_literal
from tvmnn.ir.control_builder import TRUE, Iteration, build_conditional, build_loop, build_scan
from tvmnn.ir.ops.control_flow import Loop
from tvmnn.ir.shapes import check_argument, resolve_axis
from tvmnn.ir.values import Value
from tvmnn.support.errors import UnimplementedError
from tvmnn.tensors import DataType

#: The upper bounds of the scan outputs of a loop that ends at run time.
_MAX_ROWS, _MAX_STACKED_BYTES = 65_536, 64 << 20

#: Converts the graph in the attribute of this name, for these inputs.
SubgraphConverter = Callable[[OnnxOperator, str, Sequence[Value]], list[Value]]


def _convert_if(convert_subgraph: SubgraphConverter, op: OnnxOperator) -> list[Value]:
    names = ("then_branch", "else_branch")
    check_argument(all(map(op.get_attribute, names)), f"it needs the attributes {names}")
    build_then, build_else = (partial(convert_subgraph, op, name, ()) for name in names)
    return control_flow.convert_conditional(op[0], build_then, build_else, _merge_branches)


def _merge_branches(
    condition: Value, start_serial: int, then_results: Sequence[Value], else_results: Sequence[Value]
) -> list[Value]:
    """Results that differ in the size of one axis are padded, and each branch also returns their lengths."""
    padded, lengths, axes = list[list[Value]](), list[list[Value]](), dict[int, int]()
    for slot, pair in enumerate(zip(then_results, else_results, strict=True)):
        first, second = shapes = [x.shape for x in pair]
        varying_axes = {axis for axis, (a, b) in enumerate(zip(first, second, strict=False)) if a != b}
        varying_axes.update(x.axis for x in pair if isinstance(x, BoundedValue))
        if len(first) != len(second) or len(varying_axes) > 1:
            raise UnimplementedError(f"branches whose results differ in more than one size: {first} and {second}")
        ranges = [range(max(sizes)) for sizes in zip(*shapes, strict=True)]
        padded.append([builder.slice_ranges(get_padded(x), ranges) for x in pair])
        if varying_axes:
            axes[slot] = varying_axes.pop()
            lengths.append([get_length(x, axes[slot]) for x in pair])
    results = list(build_conditional(condition, start_serial, *zip(*padded, *lengths, strict=True)))
    for (slot, axis), length in zip(axes.items(), results[len(padded) :], strict=True):
        results[slot] = set_length(results[slot], axis, length)
    return results[: len(padded)]


def _convert_body(convert_subgraph: SubgraphConverter, op: OnnxOperator, inputs: Sequence[Value]) -> list[Value]:
    return [require_static(output, "an output of its body") for output in convert_subgraph(op, "body", inputs)]


def _convert_loop(convert_subgraph: SubgraphConverter, op: OnnxOperator) -> list[Value]:
    """Without a condition among its inputs, the loop ignores that of its body."""
    input_count = len(op.node.input)  # The values that the body captures follow these.
    check_argument(input_count >= 2, f"it needs at least 2 inputs, which may be empty, got {input_count}")
    has_condition, initial = op.get_optional_input(1), [op[slot] for slot in range(2, input_count)]
    trip_count = read_scalar(op.get_optional_input(0) or UNLIMITED_TRIP_COUNT, DataType.SIGNED64, "the trip count")

    def build_body(index: Value, carried: list[Value], rows: list[Value]) -> Iteration:
        condition, *results = _convert_body(convert_subgraph, op, [index, TRUE, *carried])
        check_argument(len(results) >= len(carried), f"the body has {len(results)} results for {len(carried)} inputs")
        next_condition = read_condition(condition) if has_condition else TRUE
        return Iteration(results[: len(carried)], results[len(carried) :], next_condition)

    condition = read_condition(op[1]) if has_condition else TRUE
    loop = control_flow.convert_loop(build_body, trip_count, condition, initial, op.operator_counter)
    if not loop.stacked:
        return loop.carried
    node = loop.iteration_count.get_producer(Loop)
    if not node or (trip_count.array is not None and condition.array and not node.operation.has_condition):
        return [*loop.carried, *loop.stacked]
    if (constant_count := evaluate_constant(loop.iteration_count)) is not None:
        loop = control_flow.convert_loop(
            build_body, make_literal(constant_count), condition, initial, op.operator_counter
        )
        return [*loop.carried, *loop.stacked]
    row_bytes = sum(x.info.with_shape(x.shape[1:]).get_num_bytes() for x in loop.stacked)
    capacity = min(_MAX_ROWS, max(_MAX_STACKED_BYTES // max(row_bytes, 1), 1))
    # One more iteration shows that the capacity is exceeded.
    row_count = capacity + 1 if trip_count.array is None else min(loop.stacked[0].shape[0], capacity + 1)
    carried, stacked, count = build_loop(
        build_body, trip_count, initial, row_count=row_count, condition=condition, is_cropped=True
    )
    if row_count > capacity:
        status = compute_elementwise(lambda x: x > capacity, count, data_type=DataType.SIGNED64)
        message = f"a loop with scan outputs exceeds the limit of {capacity:,} iterations"
        count, *carried = (check_status(x, status, message) for x in (count, *carried))
    return [*carried, *(set_length(x, 0, count) for x in stacked)]


def _convert_scan(convert_subgraph: SubgraphConverter, op: OnnxOperator) -> list[Value]:
    """In opset 8, input 0 holds sequence lengths, and every other tensor starts with a batch axis."""
    is_batched = op.opset < 9
    inputs = [op[slot] for slot in range(is_batched, len(op.node.input))]
    if not is_batched:
        return _build_scan(convert_subgraph, op, inputs)
    if op.get_optional_input(0):
        raise UnimplementedError("sequence_lens")
    _check_same_length(inputs)
    return build_scan(lambda _, __, rows: Iteration([], _build_scan(convert_subgraph, op, rows)), [], inputs).stacked


def _build_scan(convert_subgraph: SubgraphConverter, op: OnnxOperator, inputs: list[Value]) -> list[Value]:
    scanned_count = op.get_attribute("num_scan_inputs", 0)
    check_argument(0 < scanned_count <= len(inputs), f"num_scan_inputs is {scanned_count} for {len(inputs)} inputs")
    carried_count = len(inputs) - scanned_count

    def build_body(index: Value, carried: list[Value], rows: list[Value]) -> Iteration:
        results = _convert_body(convert_subgraph, op, [*carried, *rows])
        return Iteration(results[:carried_count], results[carried_count:])

    def read_options(name: str, values: Sequence[Value]) -> list[int]:
        options = list(op.get_attribute(name, [0] * len(values)))
        check_argument(len(options) == len(values), f"{name} must have {len(values)} entries, got {options}")
        return options

    def apply_direction(x: Value, direction: int) -> Value:
        return builder.slice_axis(x, 0, range(x.shape[0])[:: -1 if direction else 1])

    scanned = inputs[carried_count:]
    directions = read_options("directions" if op.opset < 9 else "scan_input_directions", scanned)
    input_axes = read_options("scan_input_axes", scanned)
    scanned = [_move_axis(x, axis, 0) for x, axis in zip(scanned, input_axes, strict=True)]
    _check_same_length(scanned)
    scanned = list(map(apply_direction, scanned, directions))
    carried, stacked, _ = build_scan(build_body, inputs[:carried_count], scanned)
    stacked = list(map(apply_direction, stacked, read_options("scan_output_directions", stacked)))
    output_axes = read_options("scan_output_axes", stacked)
    return [*carried, *(_move_axis(x, 0, axis) for x, axis in zip(stacked, output_axes, strict=True))]


def _move_axis(x: Value, source: int, destination: int) -> Value:
    order = list(range(rank := len(x.shape)))
    order.insert(resolve_axis(destination, rank), order.pop(resolve_axis(source, rank)))
    return x if order == sorted(order) else transpose_value(x, order)


def _check_same_length(values: Sequence[Value]) -> None:
    shapes = [value.shape for value in values]
    is_valid = all(shapes) and len({shape[0] for shape in shapes}) == 1
    check_argument(is_valid, f"the scanned axes must have one length, got the first axes of {shapes}")


CONTROL_FLOW_CONVERTERS = {"If": _convert_if, "Loop": _convert_loop, "Scan": _convert_scan}
