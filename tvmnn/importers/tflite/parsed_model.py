"""A .tflite model."""

from collections.abc import Sequence

from tvmnn.importers.operator import OPERATOR_LIMIT, reject_unsupported, report_parse_errors
from tvmnn.importers.parsed_model import Interface, ParsedModel, check_signature_key
from tvmnn.importers.tflite.reader import Reader
from tvmnn.importers.tflite.scope import SUPPORTED_OPERATORS, Scope, list_reachable_subgraphs
from tvmnn.ir.graph import Graph
from tvmnn.runtime.container import Bytes
from tvmnn.support.errors import ParseError, UnimplementedError
from tvmnn.tensors import Shape

_DEFAULT_SIGNATURE = "serving_default"


class TfLiteParsedModel(ParsedModel):
    """One signature of the file: by default serving_default, or else the first subgraph."""

    format = "tflite"

    def __init__(self, content: Bytes, origin: str, signature_key: str | None = None) -> None:
        if content[4:8] != b"TFL3":
            raise ParseError(f"{origin} is not a TFLite model")
        self.content, self._origin = content, origin
        with report_parse_errors(origin):
            signatures = (first := Reader(content)).read_signatures()
        check_signature_key(signature_key, list(signatures), origin)
        if signature_key is None:
            first_key = next((key for key, signature in signatures.items() if signature.graph_index == 0), None)
            signature_key = _DEFAULT_SIGNATURE if _DEFAULT_SIGNATURE in signatures else first_key
        graph_index, input_names, output_names = (0, {}, {}) if signature_key is None else signatures[signature_key]
        with report_parse_errors(origin):
            self._reader = reader = first.open_subgraph(graph_index)
            op_types = [op.op_type for graph in list_reachable_subgraphs([reader]) for op in graph.read_operators()]
            if len(op_types) > OPERATOR_LIMIT:
                raise UnimplementedError(f"{origin} has more than the limit of {OPERATOR_LIMIT:,} operators")
            self._unsupported = [op_type for op_type in op_types if op_type not in SUPPORTED_OPERATORS]
            try:
                inputs = reader.read_ports(reader.inputs, reader.read_normalizations(), input_names)
                outputs = reader.read_ports(reader.outputs, {}, output_names)
            except UnimplementedError as error:
                reject_unsupported([*self._unsupported, f"an input or an output ({error})"], origin)
        self.interface = Interface(inputs, outputs, tuple(signatures), signature_key, is_resizable=True)
        if self._unsupported:  # Raises, and also lists the unsupported uses of the other operators.
            self.build_graph([port.info.shape for port in inputs])

    def build_graph(self, shapes: Sequence[Shape]) -> Graph:
        inputs = self.interface.create_input_values(shapes)
        with report_parse_errors(self._origin):
            outputs, state = Scope(self._reader).convert_model(inputs, self._origin, self._unsupported)
        return Graph.trace([*inputs, *state], [*outputs, *state.values()])
