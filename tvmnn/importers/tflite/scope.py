"""Converts TFLite subgraphs, and the operators that call them."""

import contextlib
from collections.abc import Hashable, Iterator, Sequence
from functools import partial

from tvmnn.importers import control_flow
from tvmnn.importers.control_flow import DEPTH_LIMIT, UNLIMITED_TRIP_COUNT, read_condition, replace_slots
from tvmnn.importers.operator import Converter, OperatorCounter, convert_operator, reject_unsupported
from tvmnn.importers.tflite.converters import CONVERTERS
from tvmnn.importers.tflite.reader import Reader, TfLiteOperator, view_as_declared
from tvmnn.importers.tflite.signals import convert_complex
from tvmnn.importers.tflite.symbolic import convert_symbolic
from tvmnn.importers.tflite.variables import Variables
from tvmnn.ir.control_builder import Iteration
from tvmnn.ir.shapes import check_argument
from tvmnn.ir.values import Value
from tvmnn.layers.base import INDEX_TYPES
from tvmnn.support.errors import InvalidArgumentError, ParseError, UnimplementedError

#: The options that hold the indices of an operator's subgraphs.
_SUBGRAPH_OPTIONS = {
    "CALL_ONCE": ("InitSubgraphIndex",),
    "IF": ("ThenSubgraphIndex", "ElseSubgraphIndex"),
    "WHILE": ("CondSubgraphIndex", "BodySubgraphIndex"),
}
SUPPORTED_OPERATORS = frozenset([*CONVERTERS, *_SUBGRAPH_OPTIONS, "ASSIGN_VARIABLE", "READ_VARIABLE", "VAR_HANDLE"])


def list_reachable_subgraphs(roots: Sequence[Reader], op_types: Sequence[str] = (*_SUBGRAPH_OPTIONS,)) -> list[Reader]:
    """`roots`, and the subgraphs that they call, directly or not, through operators of these types."""
    readers, pending = dict.fromkeys(roots), list(roots)
    while pending:
        callers = (op for op in pending.pop().read_operators() if op.op_type in op_types)
        for callee in (callee for op in callers for callee in _open_subgraphs(op) if callee not in readers):
            readers[callee] = None
            pending.append(callee)
    return list(readers)


class Scope:
    """The state of one conversion of the subgraph `main`."""

    def __init__(self, main: Reader) -> None:
        self._main, self._depth, self._operator_counter = main, 0, OperatorCounter()
        self._variables, self._initializers = Variables(), set[Reader]()
        self._variable_tensors: dict[int, Value] = {}
        self._converters: dict[str, Converter[TfLiteOperator]] = {
            **{name: partial(convert_symbolic, partial(convert_complex, x)) for name, x in CONVERTERS.items()},
            "ASSIGN_VARIABLE": self._variables.assign_variable,
            "CALL_ONCE": self._convert_call_once,
            "IF": self._convert_if,
            "READ_VARIABLE": self._variables.read_variable,
            "VAR_HANDLE": self._variables.create_handle,
            "WHILE": self._convert_while,
        }

    def convert_model(
        self, inputs: Sequence[Value], origin: str, unsupported: Sequence[str]
    ) -> tuple[list[Value], dict[Value, Value]]:
        """Returns the outputs, and each state input's next value. `unsupported` is reported with the other errors."""
        values = self._convert_operators(self._main, inputs, origin, list(unsupported))
        state = {old: values[index] for index, old in self._variable_tensors.items()}
        return _get_outputs(self._main, values), {**state, **self._variables.get_state_updates()}

    def _convert_operators(
        self, reader: Reader, inputs: Sequence[Value], origin: str, unsupported: list[str]
    ) -> dict[Hashable, Value]:
        values: dict[Hashable, Value] = dict(zip(reader.inputs, inputs, strict=True))
        load_tensor, unavailable_keys = partial(self._load_tensor, reader), set[Hashable]()
        for op in reader.read_operators():
            self._operator_counter.add_operators(1)
            if op.op_type not in self._converters:
                unsupported.append(op.op_type)
            elif unavailable_keys.isdisjoint(op.input_keys):
                try:
                    convert_operator(op, self._converters[op.op_type], values, load_tensor, origin)
                    values.update({op.input_keys[slot]: value for slot, value in op.updates.items()})
                    continue
                except UnimplementedError as error:
                    unsupported.append(f"{op.op_type} ({error})")
                except ParseError:
                    if not unsupported:  # Otherwise the cause may be a placeholder's shape.
                        raise
            placeholders = _create_placeholders(op)
            values.update(placeholders)
            unavailable_keys.update(key for key in op.output_keys if key not in placeholders)
        reject_unsupported(unsupported, origin)
        return values

    def _load_tensor(self, reader: Reader, index: int) -> Value:
        if not reader.is_variable(index):
            return reader.read_constant(index)
        if self._depth:
            raise UnimplementedError(f"the variable tensor {reader.read_name(index)!r} in a subgraph")
        return self._variable_tensors.setdefault(index, Value(reader.read_info(index)))

    def _call_subgraph(self, reader: Reader, arguments: Sequence[Value]) -> list[Value]:
        origin, input_count = f"subgraph {reader.graph_index}", len(reader.inputs)
        check_argument(input_count == len(arguments), f"{origin} takes {input_count} inputs, got {len(arguments)}")
        if self._depth >= DEPTH_LIMIT:
            raise UnimplementedError(f"more than {DEPTH_LIMIT} levels of subgraph")
        inputs = list(map(view_as_declared, arguments, map(reader.read_info, reader.inputs)))
        self._depth += 1
        try:
            return _get_outputs(reader, self._convert_operators(reader, inputs, origin, []))
        finally:
            self._depth -= 1

    @contextlib.contextmanager
    def _isolate_variables(self, values: dict[Hashable, Value]) -> Iterator[dict[Hashable, Value]]:
        """Yields the variables of a branch or a loop body, which start with `values` and are discarded afterwards."""
        outer = self._variables.values
        self._variables.values = inner = outer | values
        try:
            yield inner
        finally:
            self._variables.values = outer
        if created := inner.keys() - outer.keys():
            raise UnimplementedError(f"the variable {created.pop()} is first assigned in a branch or a loop")

    def _convert_call_once(self, op: TfLiteOperator) -> list[Value]:
        (initializer,), variables = _open_subgraphs(op), self._variables
        if initializer in self._initializers:
            return []
        if self._depth or variables.list_assigned(list_reachable_subgraphs([initializer])):
            raise UnimplementedError("a call in a subgraph, or after an assignment to one of its variables")
        self._initializers.add(initializer)
        existing = set(variables.values)
        self._call_subgraph(initializer, [])
        mutable = variables.list_assigned(list_reachable_subgraphs([self._main], ["IF", "WHILE"]))
        variables.create_state(name for name in mutable if name not in existing)
        return []

    def _convert_if(self, op: TfLiteOperator) -> list[Value]:
        branches, output_count = _open_subgraphs(op), len(op.output_keys)
        names = self._variables.list_assigned(list_reachable_subgraphs(branches))

        def convert_branch(branch: Reader) -> list[Value]:
            with self._isolate_variables({}) as inner:
                outputs = self._call_subgraph(branch, op.present_inputs[1:])
            return [*_view_outputs(op, outputs), *(inner[name] for name in names)]

        results = control_flow.convert_conditional(op[0], *(partial(convert_branch, branch) for branch in branches))
        self._variables.values.update(zip(names, results[output_count:], strict=True))
        return results[:output_count]

    def _convert_while(self, op: TfLiteOperator) -> list[Value]:
        """An operand that the body only passes through, such as a weight, is not carried, so it stays a constant."""
        (predicate, body), operands, variables = _open_subgraphs(op), op.present_inputs, self._variables
        slots = [slot for slot, (old, new) in enumerate(zip(body.inputs, body.outputs, strict=True)) if old != new]
        names = variables.list_assigned(list_reachable_subgraphs([predicate, body]))

        def evaluate_predicate(arguments: Sequence[Value]) -> Value:
            (condition,) = self._call_subgraph(predicate, arguments)
            return read_condition(condition)

        def build_body(index: Value, carried: list[Value], rows: list[Value]) -> Iteration:
            with self._isolate_variables(dict(zip(names, carried[len(slots) :], strict=True))) as inner:
                results = self._call_subgraph(body, replace_slots(operands, slots, carried[: len(slots)]))
                condition = evaluate_predicate(results)
            return Iteration([*(results[slot] for slot in slots), *(inner[name] for name in names)], [], condition)

        condition = evaluate_predicate(operands)
        initial = [*(operands[slot] for slot in slots), *(variables.values[name] for name in names)]
        loop = control_flow.convert_loop(build_body, UNLIMITED_TRIP_COUNT, condition, initial, self._operator_counter)
        variables.values.update(zip(names, loop.carried[len(slots) :], strict=True))
        return _view_outputs(op, replace_slots(operands, slots, loop.carried[: len(slots)]))


def _open_subgraphs(op: TfLiteOperator) -> list[Reader]:
    return [op.reader.open_subgraph(op.get_attribute(name, 0)) for name in _SUBGRAPH_OPTIONS[op.op_type]]


def _get_outputs(reader: Reader, values: dict[Hashable, Value]) -> list[Value]:
    return [values.get(index) or reader.read_constant(index) for index in reader.outputs]


def _view_outputs(op: TfLiteOperator, outputs: Sequence[Value]) -> list[Value]:
    expected_count = len(op.output_keys)
    check_argument(len(outputs) == expected_count, f"its subgraph has {len(outputs)} outputs, not {expected_count}")
    return list(map(view_as_declared, outputs, map(op.reader.read_info, op.output_keys)))


def _create_placeholders(op: TfLiteOperator) -> dict[Hashable, Value]:
    """Substitutes for the outputs of an unsupported operator, so that the operators after it are checked too.

    An int32 or int64 tensor gets none, since it may be a shape that its users would report as a run-time value.
    """
    placeholders: dict[Hashable, Value] = {}
    for key in op.output_keys:
        with contextlib.suppress(UnimplementedError, InvalidArgumentError):
            if (info := op.reader.read_info(key)).data_type not in INDEX_TYPES:
                placeholders[key] = Value(info)
    return placeholders
