"""Structural layers, which connect a graph and do no arithmetic."""

from dataclasses import dataclass
from functools import partial

from tvmnn.ir import builder
from tvmnn.ir.scalar_expr import ScalarExpr
from tvmnn.ir.shapes import check_argument
from tvmnn.ir.values import Value
from tvmnn.layers.base import ALL_TYPES, BaseDescriptor, D, Infos, Layer, Values, check_same_type
from tvmnn.support.errors import InvalidArgumentError, UnimplementedError
from tvmnn.tensors import Shape


class _Copy(Layer[BaseDescriptor]):
    """Each output holds the input's stored values."""

    data_types = ALL_TYPES

    def infer_output_shapes(self, parameters: BaseDescriptor, inputs: Infos) -> list[Shape]:
        return [inputs[0].shape] * self.num_outputs

    def lower_layer(self, parameters: BaseDescriptor, inputs: Values, outputs: Infos) -> list[Value]:
        return [builder.view(inputs[0], info) for info in outputs]


class Input(_Copy):
    """Binds an input of a network."""


class Output(_Copy):
    """Binds an output of a network."""


class Constant(_Copy):
    """As a workload, it takes the tensor that it holds as its input."""


class MemCopy(_Copy):
    """Copies between tensor handles."""


class MemImport(_Copy):
    """Passes on imported memory."""


class Debug(_Copy):
    """Passes its input through."""


class Map(_Copy):
    num_outputs = 0


class Unmap(_Copy):
    num_outputs = 0


class Switch(_Copy):
    """Input 0 goes to output 1 if input 1 is not zero, and otherwise to output 0. The other output is zero."""

    num_inputs = num_outputs = 2

    def check_types(self, parameters: BaseDescriptor, inputs: Infos, outputs: Infos) -> None:
        super().check_types(parameters, inputs[:1], outputs)
        check_same_type(inputs[1:], ALL_TYPES)
        check_argument(inputs[1].get_num_elements() == 1, f"the predicate must be one value, got {inputs[1]}")

    def lower_layer(self, parameters: BaseDescriptor, inputs: Values, outputs: Infos) -> list[Value]:
        def route_input(output_index: int, x: ScalarExpr, predicate: ScalarExpr) -> ScalarExpr:
            return predicate.cast("bool").select(x, 0) if output_index else predicate.cast("bool").select(0, x)

        operands = inputs[0], builder.reshape(inputs[1], ())
        return [builder.map_elementwise(partial(route_input, i), *operands, like=outputs[i]) for i in (0, 1)]


class Merge(_Copy):
    """A network replaces it with a select between its inputs."""

    num_inputs = 2

    def infer_output_shapes(self, parameters: BaseDescriptor, inputs: Infos) -> list[Shape]:
        first, second = inputs
        check_argument(first.shape == second.shape, f"the inputs must have one shape, got {first} and {second}")
        return [first.shape]

    def check_supported(self, inputs: Infos) -> None:
        raise UnimplementedError("Merge is valid only in a network, where it merges the two branches of a Switch")


class _Opaque(Layer[D]):
    """Its descriptor does not define its computation, so it accepts any tensors."""

    def infer_output_shapes(self, parameters: D, inputs: Infos) -> list[Shape]:
        raise InvalidArgumentError(f"the outputs of {self.name} need tensor infos")

    def check_types(self, parameters: D, inputs: Infos, outputs: Infos) -> None:
        for info in (*inputs, *outputs):
            check_same_type([info], ALL_TYPES)

    def check_shapes(self, parameters: D, inputs: Infos, outputs: Infos) -> None:
        """Accepts any shapes."""


def _validate_slot_counts(*counts: int) -> tuple[int, int]:
    check_argument(min(counts) >= 0 and max(counts) <= 1 << 16, f"the slot counts must be 0 to 65,536, got {counts}")
    return counts[0], counts[1]


@dataclass(slots=True)
class StandInDescriptor(BaseDescriptor):
    num_inputs: int = 0
    num_outputs: int = 0


class StandIn(_Opaque[StandInDescriptor]):
    def get_slot_counts(self, parameters: StandInDescriptor) -> tuple[int, int]:
        return _validate_slot_counts(parameters.num_inputs, parameters.num_outputs)

    def check_supported(self, inputs: Infos) -> None:
        raise UnimplementedError("StandIn is a placeholder for an unknown operator, and cannot be executed")


@dataclass(slots=True)
class PreCompiledDescriptor(BaseDescriptor):
    """The layer runs a `Model` with this many inputs and outputs."""

    num_input_slots: int = 1
    num_output_slots: int = 1


class PreCompiled(_Opaque[PreCompiledDescriptor]):
    def get_slot_counts(self, parameters: PreCompiledDescriptor) -> tuple[int, int]:
        return _validate_slot_counts(parameters.num_input_slots, parameters.num_output_slots)

    def lower_layer(self, parameters: PreCompiledDescriptor, inputs: Values, outputs: Infos) -> list[Value]:
        raise UnimplementedError("a PreCompiled workload cannot be compiled again: use its model")
