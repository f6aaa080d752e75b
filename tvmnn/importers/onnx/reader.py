"""The tensors and nodes of an ONNX model."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import external_data_helper, helper, numpy_helper

from tvmnn.importers.operator import Operator
from tvmnn.importers.parsed_model import Port
from tvmnn.ir.shapes import check_size, resolve_axis
from tvmnn.support.errors import UnimplementedError
from tvmnn.tensors import DataType, TensorInfo

DOMAINS = ("", "ai.onnx")


@dataclass
class OnnxOperator(Operator):
    opset: int = field(kw_only=True)
    node: onnx.NodeProto = field(kw_only=True)

    def get_axis(self, default: int | None = None) -> int:
        """Returns the `axis` attribute as a non-negative axis of input 0."""
        return resolve_axis(self.get_attribute("axis", default), len(self[0].shape))

    def get_attribute_or_input(self, name: str, slot: int, default: Any = None) -> Any:
        """Returns values that are attribute `name` in early opsets, and input `slot` in later ones."""
        attribute_value = self.get_attribute(name, default)
        return self.get_constant_list(slot) if self.get_optional_input(slot) else attribute_value


def read_data_type(element_type: int) -> DataType:
    data_type = DataType.of(np.dtype(helper.tensor_dtype_to_np_dtype(element_type)), beyond_armnn=True)
    if data_type is DataType.BFLOAT16:
        raise UnimplementedError("tensors of type bfloat16")
    return data_type


def read_opset(imports: Iterable[onnx.OperatorSetIdProto], default: int = 0) -> int:
    return max((opset.version for opset in imports if opset.domain in DOMAINS), default=default)


def read_port(port: onnx.ValueInfoProto) -> Port:
    if port.type.WhichOneof("value") not in (None, "tensor_type"):
        raise UnimplementedError(f"{port.name!r} is not a tensor, and tvmnn supports only tensor inputs and outputs")
    sizes = [dim.dim_value if dim.HasField("dim_value") else -1 for dim in port.type.tensor_type.shape.dim]
    check_size([abs(size) for size in sizes])
    # An output may have only a name. Its type is then that of the compiled program.
    data_type = read_data_type(port.type.tensor_type.elem_type or onnx.TensorProto.FLOAT)
    info = TensorInfo([1 if size < 0 else size for size in sizes], data_type)
    dynamic_axes = tuple(axis for axis, size in enumerate(sizes) if size < 0)
    axis_names = tuple(_decode_value(port.type.tensor_type.shape.dim[axis].dim_param) for axis in dynamic_axes)
    has_rank = port.type.tensor_type.HasField("shape")
    return Port(_decode_value(port.name), info, dynamic_axes, axis_names=axis_names, has_rank=has_rank)


def format_op_type(domain: str, name: str, overload: str) -> str:
    """Returns the key that matches a node to the function that it calls."""
    return ("" if domain in DOMAINS else f"{domain}.") + f"{name}" + (f":{overload}" if overload else "")


def read_operator(node: onnx.NodeProto, opset: int, arguments: Mapping[str, Any]) -> OnnxOperator:
    """`arguments` are the enclosing function's attributes. Tensors that subgraphs capture are appended as inputs."""
    op_type = format_op_type(node.domain, node.op_type, node.overload)
    inputs = [name or None for name in (*node.input, *_iterate_captured_names(node))]
    outputs = [name or None for name in node.output]
    attributes = {
        attribute.name: arguments[attribute.ref_attr_name] if attribute.ref_attr_name else read_attribute(attribute)
        for attribute in node.attribute
        if not attribute.ref_attr_name or attribute.ref_attr_name in arguments
    }
    name = _decode_value(node.name or next(iter(node.output), op_type))
    return OnnxOperator(op_type, name, inputs, outputs, attributes, opset=opset, node=node)


def read_attribute(attribute: onnx.AttributeProto) -> Any:
    return _decode_value(helper.get_attribute_value(attribute))


def read_tensor(tensor: onnx.TensorProto) -> np.ndarray:
    read_data_type(tensor.data_type)
    check_size(tensor.dims)
    if external_data_helper.uses_external_data(tensor):  # The main graph's are already embedded.
        raise UnimplementedError(f"external data for tensor {tensor.name!r} in a subgraph or a function")
    return numpy_helper.to_array(tensor)


def _iterate_captured_names(node: onnx.NodeProto) -> Iterator[str]:
    for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        defined_names = {"", *(tensor.name for tensor in (*graph.input, *graph.initializer))}
        defined_names.update(name for inner in graph.node for name in inner.output)
        used_names = [name for inner in graph.node for name in (*inner.input, *_iterate_captured_names(inner))]
        used_names += [output.name for output in graph.output]
        yield from (name for name in dict.fromkeys(used_names) if name not in defined_names)


def _decode_value(value: Any) -> Any:
    """Protobuf gives bytes for a string attribute, and for a name that is not UTF-8."""
    if isinstance(value, list):
        return list(map(_decode_value, value))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return read_tensor(value) if isinstance(value, onnx.TensorProto) else value
