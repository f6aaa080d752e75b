"""Deserializes the operators and graphs that `to_builtins` writes, in any format version."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from tvmnn.compiler import format1
from tvmnn.ir.graph import FORMAT_VERSION, Graph
from tvmnn.ir.ops.base import PRIMITIVES, BaseOp
from tvmnn.ir.ops.control_flow import ControlFlow
from tvmnn.ir.shapes import check_argument
from tvmnn.ir.values import Node, Value
from tvmnn.layers.base import LayerOp
from tvmnn.support.serialization import from_builtins
from tvmnn.tensors import TensorInfo


def read_operation(data: dict[str, Any]) -> BaseOp:
    if "primitive" not in data:
        return LayerOp.from_builtins(data)
    check_argument(data["primitive"] in PRIMITIVES, f"there is no primitive {data['primitive']!r}")
    if issubclass(op_type := PRIMITIVES[data["primitive"]], ControlFlow):
        types: dict[str, Any] = {field.name: field.type for field in dataclasses.fields(op_type) if field.name in data}
        values: dict[str, Any] = {
            name: read_graph(data[name]) if field_type is Graph else from_builtins(data[name], field_type)
            for name, field_type in types.items()
        }
        operation: Any = op_type(**values)
    else:
        operation = from_builtins(data, op_type)
    operation.check_shapes()
    return operation


def read_graph(data: dict[str, Any]) -> Graph:
    version, infos = data.get("version", 1), from_builtins(data["tensors"], list[TensorInfo])
    reason = f"its graph has format version {version}, and this tvmnn reads {FORMAT_VERSION}"
    check_argument(version in (1, FORMAT_VERSION), reason)
    indices = [*data["inputs"], *(index for index, _ in data["constants"])]
    for index in (*indices, *(index for node in data["nodes"] for index in node["outputs"])):
        check_argument(0 <= index < len(infos), f"tensor {index} is out of range for {len(infos)} tensors")
    values = {index: Value(infos[index]) for index in data["inputs"]}
    for index, content in data["constants"]:
        info, content = infos[index], from_builtins(content, bytes)  # A subgraph's constants are in Base64.
        values[index] = Value(info, array=np.frombuffer(content, info.dtype).reshape(info.shape))

    def get_values(tensor_indices: Sequence[int], role: str) -> list[Value]:
        for index in tensor_indices:
            check_argument(index in values, f"{role} tensor {index} has no producer")
        return [values[index] for index in tensor_indices]

    inputs = get_values(data["inputs"], "graph input")
    for node in data["nodes"]:
        name, serialized_op = from_builtins(node["name"], str), node["operation"]
        operands = get_values(node["inputs"], f"layer {name!r}: input")
        declared = from_builtins([*serialized_op["inputs"], *serialized_op["outputs"]], list[TensorInfo])
        actual = [*(value.info for value in operands), *(infos[index] for index in node["outputs"])]
        reason = f"layer {name!r} declares {list(map(str, declared))}, and has {list(map(str, actual))}"
        check_argument([(x.shape, x.dtype) for x in declared] == [(x.shape, x.dtype) for x in actual], reason)
        if version == 1 and format1.is_primitive(serialized_op):
            results = [format1.apply_primitive(serialized_op, operands, name)]
        else:
            results = Node(read_operation(serialized_op), operands, name).outputs
        values.update(zip(node["outputs"], results, strict=True))
    return Graph.trace(inputs, get_values(data["outputs"], "graph output"))
