"""The tensors and operators of a TFLite flatbuffer."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import flatbuffers
import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags, Uint16Flags

from tvmnn.importers.operator import OPERATOR_LIMIT, Operator
from tvmnn.importers.parsed_model import Normalization, Port, deduplicate_names
from tvmnn.importers.tflite import metadata
from tvmnn.importers.tflite.sparse import densify_tensor
from tvmnn.ir import builder
from tvmnn.ir.shapes import check_size
from tvmnn.ir.values import Value, make_constant
from tvmnn.runtime.container import Bytes
from tvmnn.support.errors import InvalidArgumentError, UnimplementedError
from tvmnn.tensors import MIN_SCALE, DataType, TensorInfo


def get_enum_names(enumeration: type) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if isinstance(value, int)}


_TYPES, _OPERATORS, _OPTIONS = map(get_enum_names, (tflite.TensorType, tflite.BuiltinOperator, tflite.BuiltinOptions))
_NUMPY_TYPES = ("FLOAT32", "FLOAT16", "INT8", "UINT8", "INT16", "INT32", "INT64", "BOOL")
# The types that hold the bytes of a complex number, and the index of a variable.
_SUBSTITUTE_TYPES = {"COMPLEX64": "INT64", "RESOURCE": "INT32"}
# Options that select LiteRT's implementation or duplicate tensor types. They do not affect the result.
_TYPE_HINTS = ("InDataType", "OutDataType", "OutType", "OutputType", "QuantizedBiasType")
_HINTS = (*_TYPE_HINTS, "AsymmetricQuantizeInputs", "DepthMultiplier", "PotScaleInt16")


@dataclass
class TfLiteOperator(Operator):
    reader: "Reader" = field(kw_only=True)
    custom_options: bytes = field(kw_only=True)
    #: New values for the variable tensors among the inputs, by slot.
    updates: dict[int, Value] = field(default_factory=dict)

    @property
    def output_info(self) -> TensorInfo:
        """The first output as the file describes it. Its shape may be out of date."""
        return self.reader.read_info(self.output_keys[0])

    def reinterpret_hybrid_weights(self) -> None:
        """With a float input, LiteRT reads 8-bit weights as symmetric int8. TensorFlow 1 stored them as UINT8."""
        for slot, value in enumerate(self.inputs if self[0].info.data_type.is_float else ()):
            if value and value.array is not None and value.info.is_quantized() and value.info.dtype.itemsize == 1:
                info = replace(value.info, data_type=DataType.QASYMM_S8, offset=0)
                self.inputs[slot] = make_constant(value.array.view(np.int8), info)

    def get_unread_attributes(self) -> dict[str, Any]:
        """Every option is always present, so a value of 0 counts as unset."""
        return {name: value for name, value in super().get_unread_attributes().items() if value and name not in _HINTS}


class Signature(NamedTuple):
    """The names are keyed by tensor index."""

    graph_index: int
    input_names: dict[int, str]
    output_names: dict[int, str]


def view_as_declared(x: Value, declared: TensorInfo) -> Value:
    """LiteRT copies stored values without requantizing them to the destination's scale and zero point."""
    if (data_type := x.info.data_type) is not declared.data_type:
        raise InvalidArgumentError(f"input type {data_type.name} does not match output type {declared.data_type.name}")
    return builder.view(x, declared.with_shape(x.shape))


class Reader:
    """Reads one subgraph."""

    def __init__(self, content: Bytes, graph_index: int = 0) -> None:
        self._content, self._model, self.graph_index = content, tflite.Model.GetRootAs(content), graph_index
        if not self._model.SubgraphsLength():
            raise InvalidArgumentError("the model has 0 subgraphs")
        self._graph = self._model.Subgraphs(_check_index(graph_index, self._model.SubgraphsLength(), "subgraph"))
        self.inputs, self.outputs = _to_list(self._graph.InputsAsNumpy()), _to_list(self._graph.OutputsAsNumpy())
        self._readers = {graph_index: self}

    def open_subgraph(self, graph_index: int) -> "Reader":
        """Every reader of a model returns the same object for one index."""
        if graph_index not in self._readers:
            self._readers[graph_index] = reader = Reader(self._content, graph_index)
            reader._readers = self._readers
        return self._readers[graph_index]

    def read_signatures(self) -> dict[str, Signature]:
        def read_names(get_entry: Callable[[int], Any], count: int) -> dict[int, str]:
            return {x.TensorIndex(): _decode_name(x.Name()) for x in map(get_entry, range(min(count, OPERATOR_LIMIT)))}

        return {
            _decode_name(x.SignatureKey()): Signature(
                x.SubgraphIndex(), read_names(x.Inputs, x.InputsLength()), read_names(x.Outputs, x.OutputsLength())
            )
            for x in map(self._model.SignatureDefs, range(min(self._model.SignatureDefsLength(), OPERATOR_LIMIT)))
        }

    def read_normalizations(self) -> dict[int, Normalization]:
        """Returns the normalizations, keyed by input index."""
        for entry in map(self._model.Metadata, range(min(self._model.MetadataLength(), OPERATOR_LIMIT))):
            if entry.Name() == b"TFLITE_METADATA" and not self.graph_index:
                return metadata.read_normalizations(bytes(self._read_buffer(entry.Buffer())))
        return {}

    def read_name(self, index: int) -> str:
        return _decode_name(self._get_tensor(index).Name()) or f"tensor{index}"

    def read_ports(
        self, indices: list[int], normalizations: dict[int, Normalization], aliases: dict[int, str]
    ) -> list[Port]:
        ports = []
        for slot, index in enumerate(indices):
            if (type_name := _TYPES.get(self._get_tensor(index).Type())) in _SUBSTITUTE_TYPES:
                raise UnimplementedError(f"tensor {self.read_name(index)!r} has type {type_name}")
            signature = _to_list(self._get_tensor(index).ShapeSignatureAsNumpy())
            dynamic_axes = tuple(axis for axis, size in enumerate(signature) if size < 0)
            name, info = self.read_name(index), self.read_info(index)
            axis_names = ("batch",) if 0 in dynamic_axes and len(signature) > 1 else ()
            ports.append(Port(name, info, dynamic_axes, normalizations.get(slot), aliases.get(index), axis_names))
        return deduplicate_names(ports)

    def is_variable(self, index: int) -> bool:
        return bool(self._get_tensor(index).IsVariable())

    def is_complex(self, index: Any) -> bool:
        return bool(self._get_tensor(index).Type() == tflite.TensorType.COMPLEX64)

    def read_info(self, index: Any) -> TensorInfo:
        tensor = self._get_tensor(index)
        type_name, quantization = _TYPES.get(tensor.Type(), ""), tensor.Quantization()
        if (type_name := _SUBSTITUTE_TYPES.get(type_name, type_name)) not in _NUMPY_TYPES:
            raise UnimplementedError(f"tensors of type {type_name or tensor.Type()}")
        if fields := _find_unknown_fields(tensor) or (quantization and _find_unknown_fields(quantization)):
            raise UnimplementedError(f"tensor {self.read_name(index)!r} has {fields[0]}")
        if quantization and quantization.DetailsType():
            raise UnimplementedError(f"tensor {self.read_name(index)!r} has blockwise or custom quantization")
        shape, data_type = _to_list(tensor.ShapeAsNumpy()), DataType.of(np.dtype(type_name.lower()))
        check_size(shape)
        scales = _to_list(quantization.ScaleAsNumpy()) if quantization and data_type.is_quantized else []
        if not scales:
            return TensorInfo(shape, data_type)
        offset, *other_offsets = set(_to_list(quantization.ZeroPointAsNumpy())) or [0]
        if other_offsets:
            raise UnimplementedError(f"tensor {self.read_name(index)!r} has a zero point for each channel")
        if len(scales) == 1:
            return TensorInfo(shape, data_type, scales[0], offset)
        # Converters give a channel of zeros the scale 0.
        scales = [scale or MIN_SCALE for scale in scales]
        axis = quantization.QuantizedDimension()
        return TensorInfo(shape, data_type, 1, offset, scales=scales, quantization_dim=axis)

    def read_constant(self, index: int) -> Value:
        tensor, info = self._get_tensor(index), self.read_info(index)
        data = self._read_buffer(tensor.Buffer())
        if tensor.Sparsity():
            return make_constant(densify_tensor(tensor.Sparsity(), data, info), info)
        if len(data) != info.get_num_bytes():
            name = self.read_name(index)
            raise InvalidArgumentError(f"the tensor {name!r} is {info}, and has {len(data)} bytes of data")
        return make_constant(np.frombuffer(data, info.dtype).reshape(info.shape), info)

    def read_operators(self) -> list[TfLiteOperator]:
        count = min(self._graph.OperatorsLength(), OPERATOR_LIMIT + 1)  # One over the limit is enough to reject.
        return [self._read_operator(self._graph.Operators(index)) for index in range(count)]

    def _read_buffer(self, index: int) -> Any:
        buffer = self._model.Buffers(_check_index(index, self._model.BuffersLength(), "buffer"))
        if buffer.Offset() > 1:  # Large models keep their weights after the flatbuffer.
            return self._content[buffer.Offset() : buffer.Offset() + buffer.Size()]
        return buffer.DataAsNumpy() if buffer.DataLength() else b""

    def _get_tensor(self, index: int) -> Any:
        return self._graph.Tensors(_check_index(index, self._graph.TensorsLength(), "tensor"))

    def _read_operator(self, entry: Any) -> TfLiteOperator:
        opcode_index = _check_index(entry.OpcodeIndex(), self._model.OperatorCodesLength(), "operator")
        opcode = self._model.OperatorCodes(opcode_index)
        op_type = _OPERATORS.get(opcode.BuiltinCode(), f"operator {opcode.BuiltinCode()}")
        if op_type == "CUSTOM":
            op_type = f"custom {opcode.CustomCode().decode(errors='replace')}"
        inputs = [None if index < 0 else index for index in _to_list(entry.InputsAsNumpy())]
        outputs = _to_list(entry.OutputsAsNumpy())
        # The TFLite converter joins the names of all fused operators with ";".
        name = self.read_name(outputs[0]).partition(";")[0] if outputs else op_type
        custom = bytes(_to_list(entry.CustomOptionsAsNumpy()))
        return TfLiteOperator(op_type, name, inputs, outputs, _read_options(entry), reader=self, custom_options=custom)


def _read_options(entry: Any) -> dict[str, Any]:
    """Unknown fields become attributes that no converter reads, so that the operator is rejected."""
    table, options_type = entry.BuiltinOptions(), entry.BuiltinOptionsType()
    fields: dict[str, Any] = dict.fromkeys(_find_unknown_fields(entry), "set")
    if entry.BuiltinOptions2Type() or options_type not in _OPTIONS:
        return fields | {"options of an unknown type": entry.BuiltinOptions2Type() or options_type}
    if not table or not _OPTIONS[options_type].endswith("Options"):
        return fields
    options = getattr(tflite, _OPTIONS[options_type])()
    options.Init(table.Bytes, table.Pos)
    fields |= dict.fromkeys(_find_unknown_fields(options), "set")
    for name, method in vars(type(options)).items():
        is_getter = inspect.isfunction(method) and method.__code__.co_argcount == 1
        if name.endswith("AsNumpy"):
            fields[name.removesuffix("AsNumpy")] = _to_list(method(options))
        elif is_getter and not name.endswith(("Length", "IsNone")):
            fields[name] = method(options)
    return fields


def _find_unknown_fields(entry: Any) -> list[str]:
    """Describes the fields that are present, and newer than the schema of the `tflite` package."""
    table, name = entry._tab, type(entry).__name__
    vtable_size = table.Get(Uint16Flags, table.Pos - table.Get(Int32Flags, table.Pos))
    indices = range(_count_fields(name), (vtable_size - 4) // 2)
    return [f"field {index} of {name}, newer than tvmnn's schema" for index in indices if table.Offset(4 + 2 * index)]


@functools.cache
def _count_fields(table_name: str) -> int:
    builder = flatbuffers.Builder(0)
    getattr(tflite, f"{table_name}Start")(builder)
    return len(builder.current_vtable)


def _decode_name(name: bytes | None) -> str:
    return (name or b"").decode(errors="replace")


def _to_list(vector: Any) -> list[Any]:
    """The generated code gives 0 for a vector that is absent."""
    return [] if isinstance(vector, int) else list(vector.tolist())


def _check_index(index: int, count: int, table_name: str) -> int:
    if not 0 <= index < count:
        raise InvalidArgumentError(f"{table_name} index {index} is out of range for {count} entries")
    return index
