"""The base class of layer definitions, and the operator that applies a layer to tensors."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, TypeVar, get_args

from tvmnn.ir import builder
from tvmnn.ir.graph import Graph
from tvmnn.ir.ops.base import BaseOp
from tvmnn.ir.shapes import check_argument
from tvmnn.ir.values import Node, Value, collect_nodes
from tvmnn.layers.bfloat16 import has_bfloat16, lower_through_float32
from tvmnn.layers.layer_type import LayerType, match_layer_type
from tvmnn.support.errors import DataTypeError, InvalidArgumentError, UnimplementedError
from tvmnn.support.serialization import copy_and_validate, from_builtins, to_builtins
from tvmnn.support.sizes import is_symbolic
from tvmnn.tensors import ARMNN_TYPES, DataLayout, DataType, Shape, TensorInfo

REAL_TYPES = frozenset(data_type for data_type in ARMNN_TYPES if data_type.is_float or data_type.is_quantized)
INDEX_TYPES = frozenset([DataType.SIGNED32, DataType.SIGNED64])
NUMBER_TYPES = REAL_TYPES | INDEX_TYPES
ALL_TYPES = ARMNN_TYPES

Infos = Sequence[TensorInfo]
Values = Sequence[Value]


@dataclass(slots=True)
class BaseDescriptor:
    """A layer's options."""


D = TypeVar("D", bound=BaseDescriptor)

LAYERS: dict[LayerType, "Layer[Any]"] = {}


class Layer(ABC, Generic[D]):
    """A subclass whose `name` matches a `LayerType` is registered in `LAYERS`.

    `name` defaults to the class name, and `descriptor` to the type argument of the base class.
    """

    layer_type: ClassVar[LayerType]
    name: ClassVar[str]
    descriptor: ClassVar[type[BaseDescriptor]] = BaseDescriptor
    data_types: ClassVar[frozenset[DataType]] = REAL_TYPES
    num_inputs: ClassVar[int] = 1
    num_outputs: ClassVar[int] = 1

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.name = vars(cls).get("name", cls.__name__)
        for base in vars(cls).get("__orig_bases__", ()):
            if "descriptor" not in vars(cls) and get_args(base) and isinstance(get_args(base)[0], type):
                cls.descriptor = get_args(base)[0]
        if layer_type := match_layer_type(cls.name):
            cls.layer_type, LAYERS[layer_type] = layer_type, cls()

    @abstractmethod
    def infer_output_shapes(self, parameters: D, inputs: Infos) -> list[Shape]:
        """Infers the output shapes, or raises if `parameters` are incompatible with `inputs`."""

    def get_slot_counts(self, parameters: D) -> tuple[int | None, int]:
        """The input count and the output count. None allows any positive count."""
        return self.num_inputs, self.num_outputs

    def infer_output_infos(self, parameters: D, inputs: Infos) -> list[TensorInfo]:
        """The default tensor infos of the outputs."""
        shapes = self.infer_output_shapes(parameters, inputs)
        return [replace(inputs[0], shape=shape, constant=False) for shape in shapes]

    def lower_layer(self, parameters: D, inputs: Values, outputs: Infos) -> list[Value]:
        """Builds the outputs from primitives or other layers."""
        raise UnimplementedError(f"{self.name} has no lowering")

    def canonicalize_node(self, node: "Node[LayerOp]", graph: Graph) -> Value | None:
        """A faster equivalent of `node`, and optionally of its producers. CpuRef does not use it."""
        return None

    def check_shapes(self, parameters: D, inputs: Infos, outputs: Infos) -> None:
        for shape, info in zip(self.infer_output_shapes(parameters, inputs), outputs, strict=True):
            check_argument(info.shape == shape, f"the output's shape must be {shape}, got {info.shape}")

    def check_types(self, parameters: D, inputs: Infos, outputs: Infos) -> None:
        check_same_type((*inputs, *outputs), self.data_types)

    def check_supported(self, inputs: Infos) -> None:
        """Raises UnimplementedError for a valid layer that tvmnn does not support."""


class TracedLayer(Layer[D]):
    """A layer with one output, whose shape is inferred by building it."""

    @abstractmethod
    def build_output(self, parameters: D, inputs: Values) -> Value:
        """The output, before it is converted to its own data type and quantization."""

    def infer_output_shapes(self, parameters: D, inputs: Infos) -> list[Shape]:
        return [self.build_output(parameters, list(map(Value, inputs))).shape]

    def lower_layer(self, parameters: D, inputs: Values, outputs: Infos) -> list[Value]:
        return [builder.convert_value(self.build_output(parameters, inputs), outputs[0])]


@dataclass(frozen=True)
class LayerOp(BaseOp):
    """A layer with its descriptor and its tensor infos. Construct it with `create_validated`."""

    layer_type: LayerType
    parameters: Any

    @classmethod
    def create_validated(
        cls, layer_type: LayerType, parameters: object, inputs: Infos, outputs: Infos | None = None
    ) -> "LayerOp":
        """Validates and copies its arguments. If `outputs` is None, they are inferred."""
        layer = find_layer(layer_type)
        if not isinstance(parameters, layer.descriptor):
            raise DataTypeError(f"parameters must be a {layer.descriptor.__name__}, not {type(parameters).__name__}")
        parameters = parameters if is_symbolic(parameters) else copy_and_validate(parameters)
        num_inputs, num_outputs = layer.get_slot_counts(parameters)
        inputs = _validate_tensor_infos(inputs, num_inputs, "input")
        outputs = layer.infer_output_infos(parameters, inputs) if outputs is None else outputs
        outputs = _validate_tensor_infos(outputs, num_outputs, "output")
        layer.check_types(parameters, inputs, outputs)
        layer.check_shapes(parameters, inputs, outputs)
        return cls(layer_type, parameters, inputs=inputs, outputs=outputs)

    @classmethod
    def from_builtins(cls, data: dict[str, Any]) -> "LayerOp":
        """The inverse of `tvmnn.support.serialization.to_builtins`."""
        serialized = from_builtins(data, _SerializedLayerOp)
        parameters = from_builtins(serialized.parameters, find_layer(serialized.layer_type).descriptor)
        return cls.create_validated(serialized.layer_type, parameters, serialized.inputs, serialized.outputs)

    @property
    def layer(self) -> Layer[Any]:
        return LAYERS[self.layer_type]

    @property
    def name(self) -> str:
        return self.layer.name

    def check_supported(self) -> None:
        self.layer.check_supported(self.inputs)
        super().check_supported()

    def lower_layer(self, inputs: Values) -> list[Value]:
        if has_bfloat16(self):
            return lower_through_float32(self, inputs)
        return self.layer.lower_layer(self.parameters, inputs, self.outputs)

    @property
    def is_exact(self) -> bool:
        return all(node.operation.is_exact for node in collect_nodes(self.lower_layer(list(map(Value, self.inputs)))))

    def get_details(self) -> dict[str, Any]:
        return to_builtins(self)


@dataclass(frozen=True)
class _SerializedLayerOp:
    layer_type: LayerType
    parameters: Any
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]


def find_layer(layer_type: LayerType) -> Layer[Any]:
    if not isinstance(layer_type, LayerType):
        raise DataTypeError(f"expected a LayerType, not {layer_type!r}")
    if layer_type not in LAYERS:
        raise UnimplementedError(f"tvmnn has no {layer_type.name} layer")
    return LAYERS[layer_type]


def lower_layer(
    layer_type: LayerType, parameters: object, inputs: Values, outputs: Infos | None = None, name: str = ""
) -> list[Value]:
    """Validates a layer and applies it."""
    op = LayerOp.create_validated(layer_type, parameters, [x.info for x in inputs], outputs)
    return Node(op, inputs, name).outputs


def get_layer_producer(value: Value, *layer_types: LayerType) -> Node[LayerOp] | None:
    node = value.get_producer(LayerOp)
    return node if node and node.operation.layer_type in layer_types else None


def check_same_type(infos: Infos, allowed_types: frozenset[DataType]) -> None:
    data_type = infos[0].data_type
    if data_type not in allowed_types:
        names = ", ".join(sorted(allowed_type.name for allowed_type in allowed_types))
        raise DataTypeError(f"the data type must be one of {names}, got {data_type.name}")
    for info in infos:
        if info.data_type is not data_type:
            raise DataTypeError(f"the tensors must share a data type, got {data_type.name} and {info.data_type.name}")
        check_argument(not info.scales, f"the tensors must have one scale each, not one per axis, got {info}")


def split_image(shape: Shape, layout: DataLayout, spatial_rank: int = 2) -> tuple[Shape, Shape, Shape]:
    """Splits a 2-D or 3-D image's `shape` into the sizes before its spatial axes, along them, and after them."""
    layouts = ("NCHW", "NHWC") if spatial_rank == 2 else ("NCDHW", "NDHWC")
    check_argument(layout.name in layouts, f"data_layout must be {' or '.join(layouts)}, got {layout.name}")
    check_argument(len(shape) == spatial_rank + 2, f"the input must have rank {spatial_rank + 2}, got shape {shape}")
    start = 1 if layout.channels_last else 2
    return shape[:start], shape[start : start + spatial_rank], shape[start + spatial_rank :]


def _validate_tensor_infos(infos: Infos, count: int | None, role: str) -> tuple[TensorInfo, ...]:
    if not isinstance(infos, Sequence) or not all(isinstance(info, TensorInfo) for info in infos):
        raise DataTypeError(f"the {role} tensors must be a list of TensorInfo, got {infos!r}")
    if len(infos) != (max(len(infos), 1) if count is None else count):
        expected = "at least 1" if count is None else count
        raise InvalidArgumentError(f"expected {expected} {role} tensor info(s), got {len(infos)}")
    copies = tuple(replace(info) for info in infos)
    for info in copies:
        info.check_quantization()
    return tuple(info if info.is_quantized() else replace(info, scale=1.0, offset=0) for info in copies)
