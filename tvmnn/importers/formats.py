"""Selects the parser for a model format, and imports only that parser."""

from pathlib import Path

from tvmnn.importers.file_access import check_has_content
from tvmnn.importers.parsed_model import GraphParsedModel, ParsedModel
from tvmnn.runtime.container import Bytes
from tvmnn.support.errors import UnimplementedError


def parse_model(
    format: str, content: Bytes, origin: str, path: Path | None = None, signature_key: str | None = None
) -> ParsedModel:
    """`origin` names the model in error messages. External data requires `path`. Only TFLite has signatures."""
    check_has_content(content, origin)
    if format == "graph":
        return GraphParsedModel(content, origin)
    if format == "tflite":
        from tvmnn.importers.tflite.parsed_model import TfLiteParsedModel

        return TfLiteParsedModel(content, origin, signature_key)
    try:
        from tvmnn.importers.onnx.parsed_model import OnnxParsedModel
    except ModuleNotFoundError as error:
        raise UnimplementedError(f"reading ONNX needs {error.name}: pip install 'tvmnn[onnx]'") from None
    return OnnxParsedModel(content, origin, path)
