"""Arm NN's parser classes, which turn a model file into a network."""

import os
from pathlib import Path
from typing import ClassVar

from tvmnn.armnn.network.names import Network
from tvmnn.armnn.network.tensors import BindingPointInfo
from tvmnn.importers.file_access import open_file
from tvmnn.importers.formats import parse_model
from tvmnn.importers.parsed_model import Shapes
from tvmnn.support.errors import InvalidArgumentError, SlotError, UnimplementedError


class _Parser:
    """A network has fixed shapes: `shapes` gives those of dynamic inputs. Bindings are those of the last network."""

    _format: ClassVar[str]

    def __init__(self) -> None:
        self._bindings: dict[str, dict[str, BindingPointInfo]] = {}

    def create_network_from_binary_file(self, path: str | os.PathLike[str], shapes: Shapes | None = None) -> Network:
        with open_file(Path(path)) as file:
            content = file.read()
        return self._create_network(content, str(path), Path(path), shapes)

    def create_network_from_binary(self, content: bytes, shapes: Shapes | None = None) -> Network:
        return self._create_network(bytes(content), "the model", None, shapes)

    def _create_network(self, content: bytes, origin: str, path: Path | None, shapes: Shapes | None) -> Network:
        parsed_model = parse_model(self._format, content, origin, path)
        interface = parsed_model.interface
        graph = parsed_model.build_graph(interface.resolve_shapes(shapes))
        if len(graph.outputs) - len(interface.outputs) > len(graph.inputs) - len(interface.inputs):
            raise UnimplementedError(f"the output shapes of {origin} depend on its input's values: use `nn.load`")
        roles = {"input": (interface.inputs, graph.inputs), "output": (interface.outputs, graph.outputs)}
        self._bindings = {
            role: {port.name: (binding, tensors[binding].info) for binding, port in enumerate(ports)}
            for role, (ports, tensors) in roles.items()
        }
        return Network.of(graph, interface)

    def _get_bindings(self, role: str, subgraph: int = 0) -> dict[str, BindingPointInfo]:
        if not self._bindings:
            raise InvalidArgumentError(f"this {type(self).__name__} has no {role} bindings: create a network first")
        if subgraph != 0:
            raise SlotError(f"only subgraph 0 is read, not {subgraph!r}")
        return self._bindings[role]

    def _get_binding(self, role: str, name: str, subgraph: int = 0) -> BindingPointInfo:
        bindings = self._get_bindings(role, subgraph)
        if name not in bindings:
            raise InvalidArgumentError(f"the model has no {role} {name!r}, only {', '.join(map(repr, bindings))}")
        return bindings[name]


class TfLiteParser(_Parser):
    _format = "tflite"

    def get_subgraph_count(self) -> int:
        return int(bool(self._bindings))

    def get_subgraph_input_tensor_names(self, subgraph: int) -> list[str]:
        return list(self._get_bindings("input", subgraph))

    def get_subgraph_output_tensor_names(self, subgraph: int) -> list[str]:
        return list(self._get_bindings("output", subgraph))

    def get_network_input_binding_info(self, subgraph: int, name: str) -> BindingPointInfo:
        return self._get_binding("input", name, subgraph)

    def get_network_output_binding_info(self, subgraph: int, name: str) -> BindingPointInfo:
        return self._get_binding("output", name, subgraph)


class OnnxParser(_Parser):
    _format = "onnx"

    def get_input_tensor_names(self) -> list[str]:
        return list(self._get_bindings("input"))

    def get_output_tensor_names(self) -> list[str]:
        return list(self._get_bindings("output"))

    def get_network_input_binding_info(self, name: str) -> BindingPointInfo:
        return self._get_binding("input", name)

    def get_network_output_binding_info(self, name: str) -> BindingPointInfo:
        return self._get_binding("output", name)
