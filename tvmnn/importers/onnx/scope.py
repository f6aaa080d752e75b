"""Converts ONNX graphs. Functions are inlined."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper

from tvmnn.importers.control_flow import DEPTH_LIMIT
from tvmnn.importers.onnx import reader
from tvmnn.importers.onnx.control_flow import CONTROL_FLOW_CONVERTERS
from tvmnn.importers.onnx.converters import CONVERTERS, DEFINED_BY_ONNX, wrap_converter
from tvmnn.importers.onnx.length_rules import convert_bounded
from tvmnn.importers.onnx.reader import OnnxOperator
from tvmnn.importers.operator import Converter, OperatorCounter, check_op_types, convert_operators
from tvmnn.ir.array_builder import make_literal
from tvmnn.ir.values import Value
from tvmnn.support.errors import InvalidArgumentError, UnimplementedError
from tvmnn.support.sizes import is_symbolic

_OMITTED_OUTPUT = make_literal(np.zeros(0, np.float32))  # Placeholder for an unused output.


@dataclass(frozen=True)
class Scope:
    opset: int
    functions: Mapping[str, onnx.FunctionProto]
    arguments: Mapping[str, Any] = field(default_factory=dict)
    depth: int = 0
    operator_counter: OperatorCounter = field(default_factory=OperatorCounter)  # Every scope of a model shares it.
    unrounded: dict[Value, Value] = field(default_factory=dict)  # Likewise. See `convert_in_float32`.

    def check_nodes_supported(self, nodes: Iterable[onnx.NodeProto], origin: str) -> None:
        operators = self._read_operators(nodes)
        check_op_types(operators, self._get_converters(operators), origin)

    def list_unknown_types(self, nodes: Iterable[onnx.NodeProto]) -> list[str]:
        """Returns the operator types without a converter, also those in subgraphs and in the functions called."""
        pending, types = list(nodes), dict[str, None]()
        for node in pending:
            pending += (inner for attribute in node.attribute for inner in attribute.g.node)
            op_type = reader.format_op_type(node.domain, node.op_type, node.overload)
            pending += self.functions[op_type].node if op_type in self.functions and op_type not in types else []
            types[op_type] = None
        known_types = {*self.functions, *CONVERTERS, *DEFINED_BY_ONNX, *CONTROL_FLOW_CONVERTERS}
        return [op_type for op_type in types if op_type not in known_types]

    def convert_known_nodes(self, graph: onnx.GraphProto, values: dict[Any, Value], origin: str) -> None:
        """Converts the nodes that do not depend on an unknown operator, to report what else is unsupported."""
        nodes, unavailable_names, operators = [], set[Any](), self._read_operators(graph.node)
        converters = self._get_converters(operators)
        for operator in operators:
            if operator.op_type in converters and unavailable_names.isdisjoint(operator.input_keys):
                nodes.append(operator.node)
            else:
                unavailable_names.update(filter(None, operator.output_keys))
        self._convert_nodes(nodes, [], values, {tensor.name: tensor for tensor in graph.initializer}, origin)

    def convert_graph(self, graph: onnx.GraphProto, values: dict[Any, Value], origin: str) -> list[Value]:
        initializers = {tensor.name: tensor for tensor in graph.initializer}
        return self._convert_nodes(graph.node, [output.name for output in graph.output], values, initializers, origin)

    def _convert_nodes(
        self,
        nodes: Iterable[onnx.NodeProto],
        outputs: Sequence[str],
        values: dict[Any, Value],
        initializers: Mapping[str, onnx.TensorProto],
        origin: str,
    ) -> list[Value]:
        def load_initializer(name: str) -> Value:
            if name not in initializers:
                raise InvalidArgumentError(f"tensor {name!r} has no producer before its first use")
            return make_literal(reader.read_tensor(initializers[name]))

        operators = self._read_operators(nodes)
        converters = self._get_converters(operators)
        if self.depth > DEPTH_LIMIT:
            raise UnimplementedError(f"more than {DEPTH_LIMIT} levels of subgraph")
        check_op_types(operators, converters, origin)
        convert_operators(operators, converters, values, load_initializer, origin, self.operator_counter)
        return [values.get(name) or load_initializer(name) for name in outputs]

    def _read_operators(self, nodes: Iterable[onnx.NodeProto]) -> list[OnnxOperator]:
        return [reader.read_operator(node, self.opset, self.arguments) for node in nodes]

    def _get_converters(self, operators: Sequence[OnnxOperator]) -> dict[str, Converter[OnnxOperator]]:
        standard = {operator.op_type for operator in operators} & CONVERTERS.keys()
        called = (operator.op_type for operator in operators if operator.op_type in self.functions)
        local = {op_type: partial(self._inline_function, self.functions[op_type], {}) for op_type in called}
        return {
            **local,
            **dict.fromkeys(DEFINED_BY_ONNX, self._expand_operator),
            **{
                name: partial(convert_bounded, partial(convert, self._convert_subgraph))
                for name, convert in CONTROL_FLOW_CONVERTERS.items()
            },
            **{op_type: wrap_converter(op_type, self.unrounded) for op_type in standard},
        }

    def _convert_subgraph(self, op: OnnxOperator, name: str, inputs: Sequence[Value] = ()) -> list[Value]:
        graph, captured = op.get_attribute(name), list(zip(op.input_keys, op.inputs, strict=True))[len(op.node.input) :]
        values = {key: value for key, value in captured if value}
        values.update(zip((value_info.name for value_info in graph.input), inputs, strict=True))
        return replace(self, depth=self.depth + 1).convert_graph(graph, values, f"its {name}")

    def _expand_operator(self, op: OnnxOperator) -> list[Value]:
        """Inlines the function that defines `op` in the ONNX schema."""
        node = helper.make_node(op.op_type, op.node.input, op.node.output)
        node.attribute.extend(helper.make_attribute(name, value) for name, value in op.attributes.items())
        context = onnx.checker.C.CheckerContext()
        context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": op.opset}
        try:
            onnx.checker.check_node(node, context)
            schema: Any = onnx.defs.get_schema(op.op_type, op.opset)
            if schema.has_context_dependent_function:
                types = [_make_type_proto(value).SerializeToString() for value in op.inputs]
                body = schema.get_context_dependent_function(node.SerializeToString(), types)
            else:
                body = schema.get_function_with_opset_version(max(schema.function_opset_versions, default=0))
        except (onnx.checker.ValidationError, onnx.defs.SchemaError, RuntimeError) as error:
            raise InvalidArgumentError(str(error).splitlines()[0]) from None
        if not body:
            raise UnimplementedError(f"no definition for these inputs and {op.attributes} in opset {op.opset}")
        defaults = {name: spec.default_value for name, spec in schema.attributes.items() if spec.default_value.type}
        return self._inline_function(onnx.FunctionProto.FromString(body), defaults, op)

    def _inline_function(
        self, function: onnx.FunctionProto, defaults: Mapping[str, onnx.AttributeProto], op: OnnxOperator
    ) -> list[Value]:
        defaults = {**defaults, **{attribute.name: attribute for attribute in function.attribute_proto}}
        arguments = {name: reader.read_attribute(attribute) for name, attribute in defaults.items()}
        arguments |= {name: op.get_attribute(name) for name in op.attributes}
        values = {name: value for name, value in zip(function.input, op.inputs, strict=False) if value}
        nodes = onnx.FunctionProto(node=function.node).node
        for node in nodes:
            node.name = op.name
            node.input[:] = ["" if name in function.input and name not in values else name for name in node.input]
        opset = reader.read_opset(function.opset_import, op.opset)
        inner_scope = replace(self, opset=opset, arguments=arguments, depth=self.depth + 1)
        defined_names = {name for node in nodes for name in node.output} | set(values)
        outputs = zip(function.output, op.output_keys, strict=False)
        output_names = [name for name, key in outputs if key or name in defined_names]
        output_values = inner_scope._convert_nodes(nodes, output_names, values, {}, "its definition")
        results = dict(zip(output_names, output_values, strict=True))
        return [results.get(name, _OMITTED_OUTPUT) for name in function.output[: len(op.output_keys)]]


def _make_type_proto(value: Value | None) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    shape = [None if is_symbolic(size) else size for size in value.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.info.dtype), shape)
