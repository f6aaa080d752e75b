"""ONNX's RNN, GRU and LSTM, as loops over their steps. The inputs of all steps are projected before the loop."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tvmnn.importers.onnx.contractions import build_matmul
from tvmnn.importers.onnx.operands import (
    apply_binary,
    is_float,
    require_float,
    require_types,
    reshape_value,
    transpose_value,
)
from tvmnn.importers.onnx.reader import OnnxOperator
from tvmnn.importers.operator import Converter
from tvmnn.ir import array_builder, builder
from tvmnn.ir.array_builder import Function, compute_elementwise
from tvmnn.ir.control_builder import Iteration, build_scan, make_counter
from tvmnn.ir.scalar_expr import Op, ScalarExpr
from tvmnn.ir.shapes import check_argument
from tvmnn.ir.values import Value
from tvmnn.layers import BinaryOperation
from tvmnn.support.errors import InvalidArgumentError, UnimplementedError

# Activation name -> (function of x and its parameters, defaults of alpha and beta where it has them).
_ACTIVATIONS: dict[str, tuple[Function, tuple[float, ...]]] = {
    "affine": (lambda x, a, b: x * a + b, (1, 0)),
    "elu": (lambda x, a: (x < 0).select(x.apply_op(Op.EXPM1) * a, x), (1,)),
    "hardsigmoid": (lambda x, a, b: (x * a + b).clamp(0, 1), (0.2, 0.5)),
    "leakyrelu": (lambda x, a: (x < 0).select(x * a, x), (0.01,)),
    "relu": (lambda x: x.clamp(0), ()),
    "scaledtanh": (lambda x, a, b: (x * b).apply_op(Op.TANH) * a, (1, 1)),
    "sigmoid": (lambda x: x.apply_op(Op.SIGMOID), ()),
    "softplus": (lambda x: x.apply_op(Op.LOG_ADD_EXP, 0), ()),
    "softsign": (lambda x: x / (abs(x) + 1), ()),
    "tanh": (lambda x: x.apply_op(Op.TANH), ()),
    "thresholdedrelu": (lambda x, a: (x > a).select(x, 0), (1,)),
}


def _project_rows(x: Value, weights: Value, *bias: Value) -> Value:
    """Multiplies by the transposed `weights`."""
    if is_float(x):
        return builder.matmul([x, weights, *bias], True, x.info)
    return apply_binary(BinaryOperation.ADD, build_matmul(x, transpose_value(weights, [1, 0])), *bias)


@dataclass
class _Direction:
    """The weights and activations of one direction. Each list of values has one entry per gate."""

    op: OnnxOperator
    recurrent_weights: list[Value]
    biases: list[Value]
    peepholes: list[Value]
    activations: Sequence[Function]

    def project_hidden(self, hidden: Value, gate: int) -> Value:
        return _project_rows(hidden, self.recurrent_weights[gate], *self.biases[gate : gate + 1])

    def compute_gate(self, activation_index: int, *terms: Value) -> Value:
        activation, limit = self.activations[activation_index], self.op.get_attribute("clip", np.inf)
        return compute_elementwise(lambda first, *others: activation(sum(others, first).clamp(-limit, limit)), *terms)


def _compute_rnn_step(direction: _Direction, projections: list[Value], state: list[Value]) -> list[Value]:
    return [direction.compute_gate(0, projections[0], direction.project_hidden(state[0], 0))]


def _compute_gru_step(direction: _Direction, projections: list[Value], state: list[Value]) -> list[Value]:
    (hidden,) = state
    update, reset = (direction.compute_gate(0, projections[i], direction.project_hidden(hidden, i)) for i in range(2))
    if direction.op.get_attribute("linear_before_reset"):
        hidden_projection = compute_elementwise(ScalarExpr.__mul__, reset, direction.project_hidden(hidden, 2))
    else:
        hidden_projection = direction.project_hidden(compute_elementwise(ScalarExpr.__mul__, reset, hidden), 2)
    candidate = direction.compute_gate(1, projections[2], hidden_projection)
    return [compute_elementwise(lambda z, new, old: (1 - z) * new + z * old, update, candidate, hidden)]


def _compute_lstm_step(direction: _Direction, projections: list[Value], state: list[Value]) -> list[Value]:
    """ONNX stacks the gates as input, output, forget, cell."""
    hidden, cell = state

    def compute_gate(gate: int, cell_state: Value) -> Value:
        peepholes = direction.peepholes[gate : gate + 1]
        terms = [compute_elementwise(ScalarExpr.__mul__, cell_state, peephole) for peephole in peepholes]
        return direction.compute_gate(int(gate == 3), projections[gate], direction.project_hidden(hidden, gate), *terms)

    input_gate, is_coupled = compute_gate(0, cell), direction.op.get_flag("input_forget")
    forget_gate = compute_elementwise(lambda i: 1 - i, input_gate) if is_coupled else compute_gate(2, cell)
    candidate = compute_gate(3, cell)
    cell = compute_elementwise(lambda f, old, i, new: f * old + i * new, forget_gate, cell, input_gate, candidate)
    return [compute_elementwise(lambda o, c: o * direction.activations[2](c), compute_gate(1, cell), cell), cell]


StepFunction = Callable[[_Direction, list[Value], list[Value]], list[Value]]


def _iterate_activations(op: OnnxOperator, defaults: list[str]) -> Iterator[Function]:
    """An activation consumes the next alpha and beta only if it has those parameters."""
    parameter_iterators = [iter(op.get_attribute(f"activation_{name}", [])) for name in ("alpha", "beta")]
    for name in op.get_attribute("activations", defaults):
        if name.lower() not in _ACTIVATIONS:
            raise UnimplementedError(f"the activation {name}")
        function, parameters = _ACTIVATIONS[name.lower()]
        yield partial(function, **dict(zip("ab", map(next, parameter_iterators, parameters), strict=False)))


def _convert_recurrent(
    compute_step: StepFunction, gate_count: int, default_activations: list[str], op: OnnxOperator
) -> list[Value]:
    order = [1, 0, 2] if (batch_first := op.get_choice("layout", 0, 1)) else [0, 1, 2]
    direction = op.get_choice("direction", "forward", "reverse", "bidirectional")
    reverse_flags = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    x, units = transpose_value(require_float(op[0]), order), op.get_choice("hidden_size", op[2].shape[2])
    direction_count = len(reverse_flags)
    require_types("f", *(value for slot, value in enumerate(op.inputs) if value and slot != 4))
    step_count, batch, depth = x.shape
    activations = list(_iterate_activations(op, default_activations * direction_count))
    if len(activations) < (expected_count := len(default_activations) * direction_count):
        raise InvalidArgumentError(f"expected {expected_count} activations, got {len(activations)}")
    zeros = array_builder.make_literal(np.zeros((direction_count, batch, units), x.info.dtype))
    state_slots = range(5, 6 + (gate_count == 4))
    initial = [transpose_value(op[slot], order) if op.get_optional_input(slot) else zeros for slot in state_slots]
    shapes = [value.shape for value in initial]
    check_argument(set(shapes) == {zeros.shape}, f"the initial state must have shape {zeros.shape}, got {shapes}")
    is_variable = op.get_optional_input(4) and (op[4].array is None or set(op.get_constant_list(4)) != {step_count})
    lengths = None
    if is_variable:
        checked_lengths = builder.check_indices(require_types("i", op[4])[0], step_count + 1, allows_negative=False)
        lengths = reshape_value(checked_lengths, [batch, 1])

    def split_gates(slot: int, direction_index: int, count: int, *shape: int) -> list[Value]:
        if not op.get_optional_input(slot):
            return []
        stack = builder.select_index(reshape_value(op[slot], [direction_count, count, *shape]), 0, direction_index)
        return [builder.select_index(stack, 0, gate) for gate in range(count)]

    sequences, final_states, zero_state = [], [], builder.select_index(zeros, 0, 0)

    def build_step(parameters: _Direction, index: Value, state: list[Value], projections: list[Value]) -> Iteration:
        new = compute_step(parameters, projections, state)
        carried = [_mask_by_length(lengths, index, *pair) for pair in zip(new, state, strict=True)]
        return Iteration(carried, [_mask_by_length(lengths, index, new[0], zero_state)])

    for direction_index, is_reversed in enumerate(reverse_flags):
        biases = split_gates(3, direction_index, 2 * gate_count, units)
        weights = split_gates(1, direction_index, gate_count, units, depth)
        recurrent_weights = split_gates(2, direction_index, gate_count, units, units)
        peepholes = split_gates(7, direction_index, 3, units)
        functions = activations[direction_index * len(default_activations) :]
        parameters = _Direction(op, recurrent_weights, biases[gate_count:], peepholes, functions)
        projections = [_project_rows(x, weights[i], *biases[i : i + 1]) for i in range(gate_count)]
        state = [builder.select_index(value, 0, direction_index) for value in initial]
        state, stacked, _ = build_scan(partial(build_step, parameters), state, projections, is_reversed)
        sequences += stacked
        # As in ONNX Runtime, the final state of an empty sequence is 0.
        final_states.append([_mask_by_length(lengths, make_counter(0), value, zero_state) for value in state])
    sequence = transpose_value(builder.stack(sequences, 1), [2, 0, 1, 3] if batch_first else [0, 1, 2, 3])
    return [sequence, *(transpose_value(builder.stack(states), order) for states in zip(*final_states, strict=True))]


def _mask_by_length(lengths: Value | None, index: Value, new: Value, old: Value) -> Value:
    if lengths is None:
        return new
    return compute_elementwise(lambda a, b, n, i: (n.cast("int64") > i).select(a, b), new, old, lengths, index)


CONVERTERS: dict[str, Converter[OnnxOperator]] = {
    "GRU": partial(_convert_recurrent, _compute_gru_step, 3, ["Sigmoid", "Tanh"]),
    "LSTM": partial(_convert_recurrent, _compute_lstm_step, 4, ["Sigmoid", "Tanh", "Tanh"]),
    "RNN": partial(_convert_recurrent, _compute_rnn_step, 1, ["Tanh"]),
}
