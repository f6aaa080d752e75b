"""TFLite's resource variables. A handle is a constant index, and a variable that changes between runs is state."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace

import numpy as np

from tvmnn.compiler.driver import evaluate_constant
from tvmnn.importers import elementwise_ops
from tvmnn.importers.tflite.reader import Reader, TfLiteOperator, view_as_declared
from tvmnn.ir import builder
from tvmnn.ir.control_builder import TRUE
from tvmnn.ir.values import Value, make_constant
from tvmnn.support.errors import UnimplementedError


class Variables:
    """`values` holds each variable's value at the operator that is being converted."""

    def __init__(self) -> None:
        self.values: dict[Hashable, Value] = {}
        self._names: list[Hashable] = []
        self._state: dict[Hashable, Value] = {}
        self._is_initialized: Value | None = None

    def create_handle(self, op: TfLiteOperator) -> Value:
        if (name := _read_variable_name(op)) not in self._names:
            self._names.append(name)
        return make_constant(np.array(self._names.index(name), np.int32))

    def read_variable(self, op: TfLiteOperator) -> Value:
        if (name := self._resolve_handle(op)) not in self.values:
            raise UnimplementedError(f"the variable {name} has no initial value, and signatures do not share variables")
        return view_as_declared(self.values[name], op.output_info)

    def assign_variable(self, op: TfLiteOperator) -> list[Value]:
        self.values[self._resolve_handle(op)] = op[1]
        return []

    def list_assigned(self, readers: Iterable[Reader]) -> list[Hashable]:
        """The variables among `values` that these subgraphs may assign."""
        assigned = set[Hashable]()
        for operators in (reader.read_operators() for reader in readers):
            names = {op.output_keys[0]: _read_variable_name(op) for op in operators if op.op_type == "VAR_HANDLE"}
            assigned.update(names.get(op.input_keys[0]) for op in operators if op.op_type == "ASSIGN_VARIABLE")
        # None stands for a handle that is an input of its subgraph.
        return [name for name in self.values if name in assigned or None in assigned]

    def create_state(self, names: Iterable[Hashable]) -> None:
        """Makes these variables keep their values between runs. Their current values apply to the first run."""
        for name in names:
            initial = self.values[name]
            array, info = evaluate_constant(initial), initial.info
            if array is not None and array.size and info.is_quantized() and (array == array.flat[0]).all():
                info = replace(info, offset=int(array.flat[0]))  # The runtime resets state to its zero point.
            self._state[name] = Value(info)
            self.values[name] = builder.view(self._state[name], initial.info)
            if array is None or array.tobytes() != info.zeros().tobytes():
                self._is_initialized = self._is_initialized or Value(TRUE.info)
                self.values[name] = elementwise_ops.build_select(self._is_initialized, self.values[name], initial)

    def get_state_updates(self) -> Mapping[Value, Value]:
        """Maps each state input to its value for the next run."""
        updates = {self._is_initialized: TRUE} if self._is_initialized else {}
        for name, old in self._state.items():
            if (new := self.values[name]).shape != old.shape:
                raise UnimplementedError(f"the variable {name} changes its shape from {old.shape} to {new.shape}")
            updates[old] = view_as_declared(new, old.info)
        return updates

    def _resolve_handle(self, op: TfLiteOperator) -> Hashable:
        return self._names[op.get_constant_array(0).item()]


def _read_variable_name(op: TfLiteOperator) -> Hashable:
    return tuple((op.get_attribute(field) or b"").decode(errors="replace") for field in ("Container", "SharedName"))
