"""The four LSTM layers: one that loops over a sequence, and three single-step variants."""

from abc import abstractmethod
from dataclasses import asdict, dataclass, replace
from typing import ClassVar

from tvmnn.ir import builder
from tvmnn.ir.control_builder import Iteration, build_scan
from tvmnn.ir.shapes import check_argument
from tvmnn.ir.values import Value
from tvmnn.layers.base import REAL_TYPES, BaseDescriptor, D, Infos, Layer, Values, check_same_type
from tvmnn.layers.lstm_cell import Cell, LstmDescriptor, check_cell_shapes, check_cell_types
from tvmnn.layers.qlstm_cell import RoundingCell
from tvmnn.tensors import DataType, Shape, TensorInfo

_TANH = 4


class LstmLayer(Layer[D]):
    #: The input slots of the output state and the cell state.
    state_slots: ClassVar[tuple[int, int]] = (1, 2)
    #: For each output: 0 if it has the type of the output state, and 1 if that of the cell state.
    output_state_indices: ClassVar[tuple[int, ...]] = (0, 1, 0)

    @abstractmethod
    def get_lstm_descriptor(self, parameters: D) -> LstmDescriptor: ...

    def get_slot_counts(self, parameters: D) -> tuple[int, int]:
        return 3 + sum(self.get_lstm_descriptor(parameters).group_sizes()), len(self.output_state_indices)

    def check_types(self, parameters: D, inputs: Infos, outputs: Infos) -> None:
        check_same_type(inputs[:1], self.data_types)
        check_cell_types(self.get_lstm_descriptor(parameters), self._reorder_inputs(inputs))
        for state_index, info in zip(self.output_state_indices, outputs, strict=True):
            check_same_type([inputs[self.state_slots[state_index]], info], REAL_TYPES)

    def infer_output_infos(self, parameters: D, inputs: Infos) -> list[TensorInfo]:
        pairs = zip(self.output_state_indices, self.infer_output_shapes(parameters, inputs), strict=True)
        return [replace(inputs[self.state_slots[index]], shape=shape, constant=False) for index, shape in pairs]

    def infer_output_shapes(self, parameters: D, inputs: Infos) -> list[Shape]:
        shape = inputs[0].shape
        check_argument(len(shape) == 2 and min(shape) > 0, f"the input must have rank 2 and not be empty, got {shape}")
        check_cell_shapes(self.get_lstm_descriptor(parameters), self._reorder_inputs(inputs), shape[0])
        return [inputs[self.state_slots[state_index]].shape for state_index in self.output_state_indices]

    def lower_layer(self, parameters: D, inputs: Values, outputs: Infos) -> list[Value]:
        cell = self.create_cell(self.get_lstm_descriptor(parameters), inputs)
        pairs = list(zip(self.output_state_indices, outputs, strict=True))
        state_infos = dict(pairs)
        hidden, cell_state = (inputs[slot] for slot in self.state_slots)
        state = cell.compute_step(cell.project_inputs(inputs[0]), hidden, cell_state, [state_infos[0], state_infos[1]])
        return [builder.convert_value(state[index], info) for index, info in pairs]

    def create_cell(self, options: LstmDescriptor, inputs: Values) -> Cell:
        return Cell(options, inputs)

    def _reorder_inputs(self, inputs: Infos) -> list[TensorInfo]:
        return [inputs[0], *(inputs[slot] for slot in self.state_slots), *inputs[3:]]


class Lstm(LstmLayer[LstmDescriptor]):
    """The outputs are a scratch tensor, which is zero here, the output state, the cell state and the output."""

    output_state_indices = (1, 0, 1, 0)

    def get_lstm_descriptor(self, parameters: LstmDescriptor) -> LstmDescriptor:
        return parameters

    def infer_output_shapes(self, parameters: LstmDescriptor, inputs: Infos) -> list[Shape]:
        (batch, units), *others = super().infer_output_shapes(parameters, inputs)
        return [(batch, units * parameters.gates), *others]

    def lower_layer(self, parameters: LstmDescriptor, inputs: Values, outputs: Infos) -> list[Value]:
        return [builder.full(0, outputs[0], inputs[0]), *super().lower_layer(parameters, inputs, outputs)[1:]]


@dataclass(slots=True)
class QLstmDescriptor(BaseDescriptor):
    """The inputs are as for `LstmDescriptor`. The outputs are the output state, the cell state and the output."""

    cell_clip: float = 0.0
    projection_clip: float = 0.0
    cifg_enabled: bool = True
    peephole_enabled: bool = False
    projection_enabled: bool = False
    layer_norm_enabled: bool = False
    input_intermediate_scale: float = 0.0
    forget_intermediate_scale: float = 0.0
    cell_intermediate_scale: float = 0.0
    output_intermediate_scale: float = 0.0
    hidden_state_zero_point: int = 0
    hidden_state_scale: float = 0.0


class QLstm(LstmLayer[QLstmDescriptor]):
    data_types = frozenset([DataType.QASYMM_S8])

    def get_lstm_descriptor(self, parameters: QLstmDescriptor) -> LstmDescriptor:
        fields = asdict(parameters)
        return LstmDescriptor(_TANH, fields.pop("cell_clip"), fields.pop("projection_clip"), **fields)

    def create_cell(self, options: LstmDescriptor, inputs: Values) -> Cell:
        """Without layer normalization, Arm NN's reference omits the biases, so it is no oracle."""
        is_16_bit = all(x.info.data_type is DataType.QSYMM_S16 for x in (inputs[2], inputs[-1]))
        has_reference = options.layer_norm_enabled and is_16_bit and min(options.intermediate_scales) > 0
        return (RoundingCell if has_reference else Cell)(options, inputs)


class QuantizedLstm(LstmLayer[BaseDescriptor]):
    """It has four gates and no options. In its inputs and its two outputs, the cell state precedes the output state."""

    data_types = frozenset([DataType.QASYMM_U8])
    state_slots, output_state_indices = (2, 1), (1, 0)

    def get_lstm_descriptor(self, parameters: BaseDescriptor) -> LstmDescriptor:
        return LstmDescriptor(_TANH, cifg_enabled=False)


class UnidirectionalSequenceLstm(LstmLayer[LstmDescriptor]):
    """The outputs are the new output state, the new cell state, and the sequence."""

    def get_lstm_descriptor(self, parameters: LstmDescriptor) -> LstmDescriptor:
        return parameters

    def infer_output_shapes(self, parameters: LstmDescriptor, inputs: Infos) -> list[Shape]:
        shape = inputs[0].shape
        check_argument(len(shape) == 3 and min(shape) > 0, f"the input must have rank 3 and not be empty, got {shape}")
        check_cell_shapes(parameters, inputs, shape[parameters.time_major])
        return [inputs[1].shape, inputs[2].shape, (*shape[:2], inputs[1].shape[1])]

    def lower_layer(self, parameters: LstmDescriptor, inputs: Values, outputs: Infos) -> list[Value]:
        order, cell = (0, 1, 2) if parameters.time_major else (1, 0, 2), Cell(parameters, inputs)
        projections, state, sequences = cell.project_inputs(builder.transpose(inputs[0], order)), inputs[1:3], []

        def compute_step(index: Value, carried: list[Value], rows: list[Value]) -> Iteration:
            hidden, cell_state = cell.compute_step(rows, carried[0], carried[1], outputs)
            return Iteration([hidden, cell_state], [hidden])

        # A carried value keeps its quantization, so a first step that reads another one precedes the loop.
        loop_start = int(not all(x.info.is_type_space_match(info) for x, info in zip(state, outputs, strict=False)))
        for steps in filter(None, [range(loop_start), range(loop_start, projections[0].shape[0])]):
            state, stacked, _ = build_scan(compute_step, state, [builder.slice_axis(x, 0, steps) for x in projections])
            sequences += stacked
        return [*state, builder.transpose(builder.concatenate(sequences, 0, outputs[2]), order)]
