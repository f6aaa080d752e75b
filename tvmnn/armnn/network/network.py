"""A network under construction, and its conversion to a graph."""

import graphlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tvmnn.armnn.checks import check_same_quantization
from tvmnn.armnn.network.lstm_params import LstmInputParams
from tvmnn.armnn.network.slots import ConnectableLayer, OutputSlot, SlotCounts
from tvmnn.armnn.network.tensors import Tensor
from tvmnn.hardware.target import Backend
from tvmnn.importers.parsed_model import GraphParsedModel, Interface, ParsedModel
from tvmnn.ir.builder import INDEX
from tvmnn.ir.graph import Graph
from tvmnn.ir.ops.base import PrimitiveOp
from tvmnn.ir.shapes import check_size
from tvmnn.ir.values import Node, Value, collect_nodes, make_constant, next_serial
from tvmnn.layers import GatherDescriptor, LayerType, PreCompiledDescriptor, ReshapeDescriptor, StackDescriptor
from tvmnn.layers.base import BaseDescriptor, LayerOp, find_layer, get_layer_producer, lower_layer
from tvmnn.layers.lstm import LstmLayer
from tvmnn.models import Model
from tvmnn.runtime.arrays import as_array
from tvmnn.support import errors
from tvmnn.support.serialization import copy_and_validate
from tvmnn.tensors import DataType, TensorInfo

#: A slot, a layer's first output, or a constant.
Source = OutputSlot | ConnectableLayer | Tensor | np.ndarray
Sources = Sequence[Source]


@dataclass(frozen=True)
class TracedNetwork:
    """The graph's inputs and outputs are those with binding numbers, and then the state."""

    graph: Graph
    inputs: list[ConnectableLayer]
    outputs: list[ConnectableLayer]
    hints: list[Backend | None]  # For each node.


class NetworkBase:
    def __init__(self) -> None:
        self.layers: list[ConnectableLayer] = []
        self._state: list[tuple[ConnectableLayer, OutputSlot]] = []
        self._bindings: dict[LayerType, dict[int, ConnectableLayer]] = {LayerType.INPUT: {}, LayerType.OUTPUT: {}}

    @classmethod
    def of(cls, graph: Graph, interface: Interface) -> Self:
        """Inputs and outputs are numbered in order."""
        network, slots = cls(), dict[Value, OutputSlot]()
        for value in graph.values:
            if value.array is not None:
                slots[value] = network.add_constant_layer(Tensor(value.info, value.array)).outputs[0]
        for binding, port in enumerate(interface.inputs):
            slots[graph.inputs[binding]] = network.add_input_layer(binding, port.name).outputs[0]
        for tensor in graph.inputs[len(interface.inputs) :]:
            slots[tensor] = network._add_layer(LayerType.INPUT, None, "", (0, 1)).outputs[0]
        for node in graph.nodes:
            inputs = [slots[tensor] for tensor in node.inputs]
            if isinstance(operation := node.operation, LayerOp):
                layer = network.add_layer(operation.layer_type, operation.parameters, node.name, inputs=inputs)
            else:  # Arm NN has no layer for it.
                counts = len(inputs), len(node.outputs)
                layer = network._add_layer(LayerType.PRE_COMPILED, operation, node.name, counts)
                for source, input_slot in zip(inputs, layer.inputs, strict=True):
                    source.connect(input_slot)
            slots.update(zip(node.outputs, layer.outputs, strict=True))
        for tensor, slot in slots.items():
            slot.set_tensor_info(tensor.info)
        for binding, port in enumerate(interface.outputs):
            network.add_output_layer(binding, port.name, source=slots[graph.outputs[binding]])
        state = zip(graph.inputs[len(interface.inputs) :], graph.outputs[len(interface.outputs) :], strict=True)
        network._state = [(slots[old].layer, slots[new]) for old, new in state]
        return network

    def add_input_layer(self, binding: int, name: str = "", *, info: TensorInfo | None = None) -> ConnectableLayer:
        layer = self._add_binding(LayerType.INPUT, binding, name, (0, 1))
        if info is not None:
            layer.outputs[0].set_tensor_info(info)
        return layer

    def add_output_layer(self, binding: int, name: str = "", *, source: Source | None = None) -> ConnectableLayer:
        layer = self._add_binding(LayerType.OUTPUT, binding, name, (1, 0))
        if source is not None:
            self._to_output_slot(source).connect(layer.inputs[0])
        return layer

    def add_constant_layer(self, tensor: Tensor | np.ndarray, name: str = "") -> ConnectableLayer:
        """Copies `tensor`."""
        if not isinstance(tensor, Tensor):
            array = as_array(tensor)
            tensor = Tensor(TensorInfo(array.shape, DataType.of(array.dtype)), array)
        layer = self._add_layer(LayerType.CONSTANT, tensor.array.astype(tensor.info.dtype), name, (0, 1))
        layer.outputs[0].set_tensor_info(tensor.info)
        return layer

    def add_pre_compiled_layer(self, model: Model, name: str = "", *, inputs: Sources = ()) -> ConnectableLayer:
        """The model's layers become part of the network, and are compiled with it."""
        if not isinstance(model, Model):
            raise errors.DataTypeError(f"a PreCompiled layer holds a Model, not {type(model).__name__}")
        graph, counts = model.graph(), (len(model.inputs), len(model.outputs))
        if state_count := len(graph.inputs) - counts[0]:
            raise errors.UnimplementedError(f"a model with {state_count} state tensor(s) cannot be a PreCompiled layer")
        layer = self.add_layer(LayerType.PRE_COMPILED, PreCompiledDescriptor(*counts), name=name, inputs=inputs)
        layer.parameters = graph
        return layer

    def add_layer(self, layer_type: LayerType, *args: Any, name: str = "", inputs: Sources = ()) -> ConnectableLayer:
        """`args` are an optional descriptor, constants for the inputs starting at slot 1, and an optional name.

        An LSTM's constants are one `LstmInputParams`, and DetectionPostProcess's constant is its anchors.
        `inputs` connects the input slots starting at 0.
        """
        definition, arguments = find_layer(layer_type), [arg for arg in args if arg is not None]
        name = arguments.pop() if arguments and isinstance(arguments[-1], str) else name
        expected = definition.descriptor
        descriptor = arguments.pop(0) if arguments and isinstance(arguments[0], BaseDescriptor) else expected()
        if not isinstance(descriptor, expected):
            actual = type(descriptor).__name__
            raise errors.DataTypeError(f"{definition.name} takes a {expected.__name__}, not {actual}")
        descriptor = copy_and_validate(descriptor)
        first_slot = 2 if layer_type is LayerType.DETECTION_POST_PROCESS else 1
        if isinstance(definition, LstmLayer) and len(arguments) == 1 and isinstance(arguments[0], LstmInputParams):
            first_slot, arguments = 3, arguments[0].in_order(definition.get_lstm_descriptor(descriptor))
        layer = self._add_layer(layer_type, descriptor, name, definition.get_slot_counts(descriptor))
        for index, source in (*enumerate(inputs), *enumerate(arguments, first_slot)):
            self._to_output_slot(source).connect(layer.get_input_slot(index))
        return layer

    def to_parsed_model(self) -> ParsedModel:
        traced = self.traced()
        names = ([layer.name for layer in layers] for layers in (traced.inputs, traced.outputs))
        return GraphParsedModel.from_graph(traced.graph, *names)

    def traced(self) -> TracedNetwork:
        """Validates the layers that the outputs need."""
        inputs, outputs = self._get_bound_layers(LayerType.INPUT), self._get_bound_layers(LayerType.OUTPUT)
        if not outputs:
            raise errors.GraphValidationError(f"the network has no output layer among its {len(self.layers)} layer(s)")
        sources = [*inputs, *(old for old, _ in self._state)]
        values = {layer.outputs[0]: Value(layer.outputs[0].get_tensor_info()) for layer in sources}
        output_slots = [*(_get_sources(layer)[0] for layer in outputs), *(new for _, new in self._state)]
        hints: dict[Node[Any], Backend | None] = {}
        for layer in _sort_topologically([slot.layer for slot in output_slots]):
            if layer.layer_type is not LayerType.INPUT:
                serial, results = next_serial(), _trace_layer(layer, [values[slot] for slot in _get_sources(layer)])
                values.update(zip(layer.outputs, results, strict=True))
                hints.update(dict.fromkeys(collect_nodes(results, serial), layer.backend_hint))
        results = [values[slot] for slot in output_slots]
        graph = Graph.trace([values[layer.outputs[0]] for layer in sources], results)
        for value in graph.values:
            check_size(value.shape)
        return TracedNetwork(graph, inputs, outputs, [hints[node] for node in graph.nodes])

    def _add_layer(self, op_type: LayerType, parameters: Any, name: str, counts: SlotCounts) -> ConnectableLayer:
        name = str(name) or f"{op_type.name.lower()}{len(self.layers)}"
        self.layers.append(ConnectableLayer(self, op_type, parameters, name, counts))
        return self.layers[-1]

    def _get_bound_layers(self, layer_type: LayerType) -> list[ConnectableLayer]:
        return [self._bindings[layer_type][binding] for binding in sorted(self._bindings[layer_type])]

    def _add_binding(self, op_type: LayerType, binding: int, name: str, counts: SlotCounts) -> ConnectableLayer:
        if not isinstance(binding, int | np.integer):
            raise errors.DataTypeError(f"a binding number must be an integer, not {binding!r}")
        if binding in self._bindings[op_type]:
            raise errors.InvalidArgumentError(f"another {op_type.name.lower()} layer has the binding number {binding}")
        layer = self._add_layer(op_type, int(binding), name or f"{op_type.name.lower()}{binding}", counts)
        self._bindings[op_type][layer.parameters] = layer
        return layer

    def _to_output_slot(self, source: Source) -> OutputSlot:
        if isinstance(source, OutputSlot):
            return source
        return (source if isinstance(source, ConnectableLayer) else self.add_constant_layer(source)).get_output_slot(0)


def create_layer_adder(layer_type: LayerType) -> Callable[..., ConnectableLayer]:
    def add_layer(self: NetworkBase, *arguments: Any, name: str = "", inputs: Sources = ()) -> ConnectableLayer:
        return self.add_layer(layer_type, *arguments, name=name, inputs=inputs)

    return add_layer


def _get_sources(layer: ConnectableLayer) -> list[OutputSlot]:
    sources = [slot.source for slot in layer.inputs]
    if None in sources:
        raise errors.GraphValidationError(f"input {sources.index(None)} of {layer} is not connected")
    return [source for source in sources if source]


def _sort_topologically(roots: Sequence[ConnectableLayer]) -> list[ConnectableLayer]:
    """Returns `roots` and their ancestors."""
    predecessors, pending = dict[ConnectableLayer, list[ConnectableLayer]](), list(roots)
    while pending:
        if (layer := pending.pop()) not in predecessors:
            predecessors[layer] = [source.layer for source in _get_sources(layer)]
            pending += predecessors[layer]
    if all(source.guid < layer.guid for layer, sources in predecessors.items() for source in sources):
        return sorted(predecessors, key=lambda layer: layer.guid)
    try:
        return list(graphlib.TopologicalSorter(predecessors).static_order())
    except graphlib.CycleError as error:
        raise errors.GraphValidationError(f"the network has a cycle through {error.args[1][0]}") from None


def _trace_layer(layer: ConnectableLayer, inputs: list[Value]) -> list[Value]:
    if layer.layer_type is LayerType.CONSTANT:
        tensor = Tensor(layer.outputs[0].get_tensor_info(), layer.parameters)
        return [make_constant(tensor.array.astype(tensor.info.dtype, copy=False), tensor.info)]
    infos = [slot.info for slot in layer.outputs if slot.info]
    try:
        if isinstance(layer.parameters, Graph):
            return _inline_graph(layer.parameters, inputs, [slot.info for slot in layer.outputs])
        if isinstance(layer.parameters, PrimitiveOp):
            node = Node(layer.parameters.bind_types([value.info for value in inputs], infos), inputs, layer.name)
            node.operation.check_shapes()
            return node.outputs
        if len(infos) < len(layer.outputs):
            inferred = zip(layer.outputs, lower_layer(layer.layer_type, layer.parameters, inputs), strict=True)
            infos = [slot.info or value.info for slot, value in inferred]
        results = lower_layer(layer.layer_type, layer.parameters, inputs, infos, layer.name)
        return [_lower_merge(merge)] if (merge := get_layer_producer(results[0], LayerType.MERGE)) else results
    except errors.InvalidArgumentError as error:
        raise errors.LayerValidationError(f"{layer}: {error}") from None


def _lower_merge(merge: Node[LayerOp]) -> Value:
    """Both branches of the Switch are computed, and its predicate selects one."""
    first, second = map(_find_switch_branches, merge.inputs)
    switches = [switch for switch, branch in first.items() if second.get(switch) == 1 - branch]
    if not switches:
        producers = [value.producer and value.producer.name for value in merge.inputs]
        raise errors.InvalidArgumentError(f"its inputs must come from the two outputs of one Switch; got {producers=}")
    switch, result = max(switches, key=lambda node: node.serial), merge.outputs[0].info

    def add_layer(op_type: LayerType, parameters: BaseDescriptor, inputs: Sequence[Value], output: TensorInfo) -> Value:
        return lower_layer(op_type, parameters, inputs, [output], merge.name)[0]

    index = switch.inputs[1]
    if index.info.is_quantized():
        index = add_layer(LayerType.DEQUANTIZE, BaseDescriptor(), [index], TensorInfo(index.shape, DataType.FLOAT32))
    for data_type in (DataType.BOOLEAN, DataType.SIGNED32):
        index = add_layer(LayerType.CAST, BaseDescriptor(), [index], TensorInfo(index.shape, data_type))
    index = add_layer(LayerType.RESHAPE, ReshapeDescriptor(), [index], INDEX)
    branches = merge.inputs[:: -1 if first[switch] else 1]
    stacked = add_layer(LayerType.STACK, StackDescriptor(), branches, result.with_shape((2, *result.shape)))
    return add_layer(LayerType.GATHER, GatherDescriptor(), [stacked, index], result)


def _find_switch_branches(value: Value) -> dict[Node[Any], int]:
    """Maps each Switch of which `value` depends on exactly one output to that output's index."""
    nodes = collect_nodes([value])
    used_values = {value, *(operand for node in nodes for operand in node.inputs)}
    switches = (node for node in nodes if get_layer_producer(node.outputs[0], LayerType.SWITCH))
    return {node: int(node.outputs[1] in used_values) for node in switches if not used_values.issuperset(node.outputs)}


def _inline_graph(graph: Graph, inputs: Sequence[Value], outputs: Sequence[TensorInfo | None]) -> list[Value]:
    """The graph's outputs for these inputs. `outputs` holds the infos that are set on the layer's slots."""
    groups = ("input", graph.inputs, [value.info for value in inputs]), ("output", graph.outputs, outputs)
    for role, values, infos in groups:
        for slot, (value, info) in enumerate(zip(values, infos, strict=True)):
            label, actual = f"{role} {slot} of the model", info or value.info
            if (actual.shape, actual.data_type) != (value.shape, value.info.data_type):
                raise errors.InvalidArgumentError(f"{label} is {value.info}, and its slot is {actual}")
            check_same_quantization(value.info, actual, label, "its slot")
    return graph.copy_nodes(inputs)
