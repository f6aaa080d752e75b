"""Job files: a list of workloads in TOML."""

import os
from pathlib import Path
from typing import Any

import msgspec

from tvmnn.ir.shapes import check_argument, check_size
from tvmnn.layers.base import LayerOp, find_layer
from tvmnn.layers.layer_type import match_layer_type
from tvmnn.support.errors import InvalidArgumentError, ParseError, UnimplementedError
from tvmnn.support.serialization import from_builtins, read_toml, to_builtins
from tvmnn.tensors import TensorInfo

_Tensors = dict[str, Any] | list[dict[str, Any]]


class Workload(msgspec.Struct, forbid_unknown_fields=True):
    layer: str
    input: _Tensors
    output: _Tensors = []
    parameters: dict[str, Any] = {}


def read_job(path: str | os.PathLike[str]) -> list[LayerOp]:
    """The operations of the file's [[workload]] tables, in order."""
    content = read_toml(Path(path))
    entries = content.pop("workload", None)
    if content:
        raise ParseError(f"{path} has {next(iter(content))!r}, but a job file allows only [[workload]] tables")
    if not entries:
        raise ParseError(f"{path} has no [[workload]] table")
    operations = []
    for workload_index, entry in enumerate(entries if isinstance(entries, list) else [entries], 1):
        try:
            operations.append(_build_operation(from_builtins(entry, Workload)))
        except (InvalidArgumentError, UnimplementedError) as error:
            raise ParseError(f"{path}: workload {workload_index}: {error}") from None
    return operations


def _build_operation(entry: Workload) -> LayerOp:
    """Output fields that `entry` omits are inferred from the inputs."""
    if not (layer_type := match_layer_type(entry.layer)):
        raise InvalidArgumentError(f"there is no layer {entry.layer!r}")
    layer = find_layer(layer_type)
    parameters = from_builtins(entry.parameters, layer.descriptor)
    inputs = [from_builtins(tensor, TensorInfo) for tensor in _ensure_list(entry.input)]
    if len(inputs) < layer.num_inputs:
        raise InvalidArgumentError(f"{layer.name} takes {layer.num_inputs} input(s), got {len(inputs)}")
    for info in inputs:
        check_size(info.shape)
    inferred = layer.infer_output_infos(parameters, inputs)
    declared = _ensure_list(entry.output) or [{}] * len(inferred)
    check_argument(len(declared) == len(inferred), f"{layer.name} has {len(inferred)} output(s), got {len(declared)}")
    pairs = zip(inferred, declared, strict=True)
    outputs = [from_builtins(to_builtins(info) | tensor, TensorInfo) for info, tensor in pairs]
    operation = LayerOp.create_validated(layer.layer_type, parameters, inputs, outputs)
    operation.check_supported()
    return operation


def _ensure_list(tensors: _Tensors) -> list[dict[str, Any]]:
    return tensors if isinstance(tensors, list) else [tensors]
