"""An .onnx model."""

from collections.abc import Sequence
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from tvmnn.importers.onnx import random, reader
from tvmnn.importers.onnx.bounded import append_output_shapes
from tvmnn.importers.onnx.external_data import embed_external_data
from tvmnn.importers.onnx.scope import Scope
from tvmnn.importers.operator import UnsupportedOperatorsError, reject_unsupported, report_parse_errors
from tvmnn.importers.parsed_model import Interface, ParsedModel, deduplicate_names
from tvmnn.ir.graph import Graph
from tvmnn.ir.shapes import check_argument
from tvmnn.runtime.container import Bytes
from tvmnn.support.errors import Error, ParseError, UnimplementedError
from tvmnn.tensors import Shape

#: In earlier opsets, broadcasting and several attributes have different semantics.
MIN_OPSET = 7


class OnnxParsedModel(ParsedModel):
    format = "onnx"

    def __init__(self, content: Bytes, origin: str, path: Path | None) -> None:
        try:
            model = onnx.load_model_from_string(bytes(content))
        except DecodeError:
            raise ParseError(f"{origin} is not an ONNX model, or is truncated") from None
        if not (model.graph.output and model.opset_import):
            raise ParseError(f"{origin} is not an ONNX model, or is truncated: it has no outputs or no opset")
        self._graph, self._origin = model.graph, origin
        self._opset = reader.read_opset(model.opset_import)
        if self._opset < MIN_OPSET:
            raise UnimplementedError(f"{origin} has opset {self._opset}, and tvmnn reads {MIN_OPSET} and later")
        self._functions = {
            reader.format_op_type(function.domain, function.name, function.overload): function
            for function in model.functions
        }
        with report_parse_errors(origin):
            self.content = model.SerializeToString() if embed_external_data(model, path) else content
            self._is_random = random.add_run_index_inputs(model.graph)
            try:
                Scope(self._opset, self._functions).check_nodes_supported(model.graph.node, origin)
            except UnsupportedOperatorsError:
                reject_unsupported(self._list_unsupported(), origin)
            self._read_interface()

    def _read_interface(self) -> None:
        initializers = {tensor.name for tensor in self._graph.initializer}
        inputs = [port for port in self._graph.input if port.name not in initializers]
        self._input_keys = names = [port.name for port in inputs]
        check_argument(len(set(names)) == len(names), f"two inputs have the same name: {names}")
        port_lists = (list(map(reader.read_port, ports)) for ports in (inputs, self._graph.output))
        input_ports, output_ports = map(deduplicate_names, port_lists)
        self.interface = Interface(input_ports, output_ports)

    def _list_unsupported(self) -> list[str]:
        """Returns the unknown operator types, and what the operators that do not depend on them lack."""
        scope = Scope(self._opset, self._functions)
        unsupported = scope.list_unknown_types(self._graph.node)
        try:
            self._read_interface()
            inputs = self.interface.create_input_values(self.interface.get_trial_shapes())
            values = dict(zip(self._input_keys, inputs, strict=True)) | {random.RUN_INDEX: random.create_run_index()[0]}
            scope.convert_known_nodes(self._graph, values, self._origin)
        except Error as error:
            unsupported += error.operators if isinstance(error, UnsupportedOperatorsError) else []
        return unsupported

    def build_graph(self, shapes: Sequence[Shape]) -> Graph:
        inputs = self.interface.create_input_values(shapes)
        values = dict(zip(self._input_keys, inputs, strict=True))
        state = {random.RUN_INDEX: random.create_run_index()} if self._is_random else {}
        values.update((name, current) for name, (current, _) in state.items())
        with report_parse_errors(self._origin):
            outputs = Scope(self._opset, self._functions).convert_graph(self._graph, values, self._origin)
            inputs += (current for current, _ in state.values())
            return Graph.trace(inputs, [*append_output_shapes(outputs), *(updated for _, updated in state.values())])
