"""A parser's result: a model whose input shapes are not yet fixed."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

import msgspec

from tvmnn.compiler.stored_graphs import read_graph
from tvmnn.importers.operator import UnsupportedOperatorsError, report_parse_errors
from tvmnn.ir.graph import Graph
from tvmnn.ir.shapes import check_argument, check_size
from tvmnn.ir.values import Value
from tvmnn.runtime.container import Bytes
from tvmnn.support.errors import Error, InvalidArgumentError
from tvmnn.support.serialization import encode_records
from tvmnn.tensors import Shape, TensorInfo

T = TypeVar("T")

#: Input shapes by name. A model with one input also takes a bare shape.
Shapes = Mapping[str, Sequence[int]] | Sequence[int]
#: Pairs of sizes for dynamic axes, in order. The second is for models whose inputs constrain each other's sizes.
_TRIAL_SIZES = ((64, 96), (1, 2))


class Normalization(msgspec.Struct, frozen=True):
    """An input's values are (pixel - mean) * scale. Each list has one entry, or one for each channel."""

    mean: list[float]
    scale: list[float]


class Port(msgspec.Struct, frozen=True):
    """An input or an output. A dynamic axis has size 1 in `info`, unless the file suggests another."""

    name: str
    info: TensorInfo
    dynamic_axes: tuple[int, ...] = ()
    normalization: Normalization | None = None
    alias: str | None = None  # Its name in the TFLite signature.
    axis_names: tuple[str, ...] = ()  # The file's name for each dynamic axis. Axes of one name usually have one size.
    has_rank: bool = True  # Otherwise it takes any shape, and `info` is that of a scalar.

    @property
    def is_dynamic(self) -> bool:
        return bool(self.dynamic_axes) or not self.has_rank

    @property
    def signature(self) -> tuple[int | None, ...]:
        return tuple(None if axis in self.dynamic_axes else size for axis, size in enumerate(self.info.shape))

    def resolve_info(self, shape: Sequence[int], is_resizable: bool = False) -> TensorInfo:
        """Returns `info` with `shape`, which must match the port's signature, or if `is_resizable` only its rank."""
        info = self.info.with_shape(shape)
        rank = len(self.info.shape if self.has_rank else info.shape)
        signature = (None,) * rank if is_resizable or not self.has_rank else self.signature
        sizes = zip(info.shape, signature, strict=False)
        matches = (static_size in (None, size) for size, static_size in sizes)
        if len(info.shape) != len(signature) or not all(matches):
            expected = ", ".join("any" if size is None else str(size) for size in signature)
            raise InvalidArgumentError(f"the input {self.name!r} has shape ({expected}), not {info.shape}")
        check_size(info.shape)
        return info


class Interface(msgspec.Struct, frozen=True):
    """Graph inputs and outputs after these ports are state: each state output is the next run's input.

    One more output may precede the state: the actual shapes of outputs for which the graph has only an upper bound.
    """

    inputs: list[Port]
    outputs: list[Port]
    signature_keys: tuple[str, ...] = ()
    signature_key: str | None = None  # The one that these ports belong to.
    is_resizable: bool = False  # Whether static axes may be compiled for other sizes, as in LiteRT.

    @property
    def is_dynamic(self) -> bool:
        return any(port.is_dynamic for port in self.inputs)

    def resolve_aliases(self, items: Mapping[str, T]) -> dict[str, T]:
        """Returns `items`, keyed by the inputs' tensor names. An alias that is also a tensor name means that tensor."""
        names = {x.alias or x.name: x.name for x in self.inputs} | {x.name: x.name for x in self.inputs}
        resolved: dict[str, T] = {}
        for key, item in items.items():
            if key not in names:
                listing = ", ".join(repr(port.name) + f" ({port.alias!r})" * bool(port.alias) for port in self.inputs)
                raise InvalidArgumentError(f"the model has no input {key!r}, only {listing}")
            check_argument(names[key] not in resolved, f"the input {names[key]!r} was given twice")
            resolved[names[key]] = item
        return resolved

    def resolve_shapes(self, shapes: Shapes | None) -> tuple[Shape, ...]:
        """Returns a shape for each input. `shapes` may omit an input only if no axis but the batch is dynamic."""
        if shapes is not None and not isinstance(shapes, Mapping):
            shapes = {port.name: shapes for port in self.inputs}
        shapes = self.resolve_aliases(shapes or {})
        for name, shape in shapes.items():
            check_argument(isinstance(shape, Iterable), f"the shape of {name!r} must be a sequence, got {shape!r}")
        if port := next((port for port in self.inputs if any(port.dynamic_axes) and port.name not in shapes), None):
            raise InvalidArgumentError(f"give a shape for the input {port.name!r}, whose signature is {port.signature}")
        if port := next((port for port in self.inputs if not port.has_rank and port.name not in shapes), None):
            raise InvalidArgumentError(f"give a shape for the input {port.name!r}, which has no declared rank")
        infos = (port.resolve_info(shapes.get(port.name, port.info.shape), self.is_resizable) for port in self.inputs)
        return tuple(info.shape for info in infos)

    def get_trial_shapes(self, size: int = _TRIAL_SIZES[0][0]) -> list[Shape]:
        """Returns input shapes with `size` for each dynamic axis except the first, which is usually the batch."""
        return [
            tuple(size if axis and axis in port.dynamic_axes else x for axis, x in enumerate(port.info.shape))
            for port in self.inputs
        ]

    def create_input_values(self, shapes: Sequence[Shape]) -> list[Value]:
        pairs = zip(self.inputs, shapes, strict=True)
        return [Value(port.resolve_info(shape, self.is_resizable)) for port, shape in pairs]


class ParsedModel(ABC):
    """`content` is sufficient to parse the model again."""

    format: ClassVar[str]
    content: Bytes
    interface: Interface

    @abstractmethod
    def build_graph(self, shapes: Sequence[Shape]) -> Graph:
        """Builds the layer graph for the input shapes `shapes`."""

    def check_dynamic_support(self) -> None:
        """Reports now what the first run would. A failure at only one trial size may not concern the real sizes."""
        for trial_sizes in _TRIAL_SIZES if all(port.has_rank for port in self.interface.inputs) else ():
            unsupported = []
            for size in trial_sizes:
                try:
                    self.build_graph(self.interface.get_trial_shapes(size))
                except UnsupportedOperatorsError as error:
                    unsupported.append(error)
                except Error:
                    break
                else:
                    return
            else:
                if set(unsupported[0].operators) & set(unsupported[1].operators):
                    raise unsupported[0]


class GraphParsedModel(ParsedModel):
    """A serialized graph, from a network or from workloads."""

    format = "graph"

    def __init__(self, content: Bytes, origin: str = "the network") -> None:
        self.content, self._origin = content, origin
        with report_parse_errors(origin):
            self.interface, self._graph_record = msgspec.msgpack.decode(content, type=tuple[Interface, dict[str, Any]])

    @classmethod
    def from_graph(cls, graph: Graph, input_names: Sequence[str], output_names: Sequence[str]) -> "GraphParsedModel":
        inputs, outputs = (
            deduplicate_names([Port(name, tensor.info) for name, tensor in zip(names, tensors, strict=False)])
            for names, tensors in ((input_names, graph.inputs), (output_names, graph.outputs))
        )
        return cls(encode_records(Interface(inputs, outputs), graph.to_builtins()))

    def build_graph(self, shapes: Sequence[Shape]) -> Graph:
        with report_parse_errors(self._origin):
            graph, inputs, outputs = read_graph(self._graph_record), self.interface.inputs, self.interface.outputs
            state = [tensor.info for tensor in graph.outputs[len(outputs) :]]
            expected = [(info.shape, info.dtype) for info in (*(port.info for port in inputs), *state)]
            actual = [(tensor.info.shape, tensor.info.dtype) for tensor in graph.inputs]
            is_consistent = expected == actual and len(outputs) <= len(graph.outputs)
            check_argument(
                is_consistent and [shape for shape, _ in actual[: len(inputs)]] == list(shapes),
                f"the graph (inputs {actual}, {len(graph.outputs)} outputs) does not match "
                f"its interface (inputs {expected}, {len(outputs)} outputs) at shapes {list(shapes)}",
            )
            return graph


def check_signature_key(key: str | None, keys: Sequence[str], origin: str) -> None:
    if key is not None and key not in keys:
        alternatives = f"only {', '.join(map(repr, keys))}" if keys else "nor any other"
        raise InvalidArgumentError(f"{origin} has no signature {key!r}, {alternatives}")


def deduplicate_names(ports: Sequence[Port]) -> list[Port]:
    """Appends the port's index to each duplicate name."""
    ports_by_name: dict[str, Port] = {}
    for port_index, port in enumerate(ports):
        name = port.name
        while name in ports_by_name:
            name += f":{port_index}"
        ports_by_name[name] = msgspec.structs.replace(port, name=name)
    return list(ports_by_name.values())
