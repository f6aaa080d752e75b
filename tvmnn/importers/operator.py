"""Shared by the parsers: a format-independent operator, and the loop that converts all operators."""

import contextlib
import math
import struct
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from tvmnn.compiler.driver import evaluate_constant
from tvmnn.ir.shapes import check_argument, check_size
from tvmnn.ir.size_builder import get_size_elements
from tvmnn.ir.values import Value, collect_nodes, next_serial
from tvmnn.layers.base import find_layer, lower_layer
from tvmnn.layers.layer_type import LayerType
from tvmnn.support.errors import Error, InvalidArgumentError, ParseError, UnimplementedError, translate_memory_error
from tvmnn.support.integers import ceil_div
from tvmnn.support.serialization import escape_unprintable
from tvmnn.support.sizes import max_size
from tvmnn.tensors import TensorInfo

OPERATOR_LIMIT = 50_000


class UnsupportedOperatorsError(UnimplementedError):
    #: Each entry is an operator type, with the reason unless the type is unknown.
    operators: Sequence[str] = ()


class OperatorCounter:
    """Counts a model's operators after inlining and unrolling. Each loop iteration or recurrent step counts."""

    def __init__(self) -> None:
        self._count = 0

    def add_operators(self, count: int) -> None:
        self._count += count
        if self._count > OPERATOR_LIMIT:
            raise UnimplementedError(f"{self._count:,} operators after unrolling, over the limit of {OPERATOR_LIMIT:,}")


@dataclass
class Operator:
    """An attribute that the converter never reads is reported as unsupported. An omitted input is `None`."""

    op_type: str
    name: str
    input_keys: Sequence[Hashable | None]
    output_keys: Sequence[Hashable | None]
    attributes: dict[str, Any]
    inputs: list[Value | None] = field(default_factory=list)
    operator_counter: OperatorCounter = field(default_factory=OperatorCounter)
    _accessed_attributes: set[str] = field(default_factory=set)

    def __getitem__(self, slot: int) -> Value:
        if (value := self.get_optional_input(slot)) is None:
            raise InvalidArgumentError(f"input {slot} is missing")
        return value

    @property
    def present_inputs(self) -> list[Value]:
        return [value for value in self.inputs if value]

    def get_optional_input(self, slot: int) -> Value | None:
        return self.inputs[slot] if slot < len(self.inputs) else None

    def get_constant_array(self, slot: int) -> np.ndarray:
        """Returns input `slot`, which must be a compile-time constant."""
        if (array := evaluate_constant(self[slot])) is None:
            raise UnimplementedError(f"input {slot} depends on the model's inputs")
        return array

    def get_constant_list(self, slot: int) -> list[Any]:
        """The elements may be symbolic sizes."""
        elements = get_size_elements(self[slot])
        return list((self.get_constant_array(slot) if elements is None else elements).ravel().tolist())

    def get_attribute(self, name: str, default: Any = None) -> Any:
        self._accessed_attributes.add(name)
        return self.attributes.get(name, default)

    def get_flag(self, name: str, default: bool = False) -> bool:
        return bool(self.get_attribute(name, default))

    def get_choice(self, name: str, *supported_values: Any) -> Any:
        """Returns attribute `name`, which must be in `supported_values`. The first of them is the default."""
        value = self.get_attribute(name, supported_values[0])
        if value not in supported_values:
            raise UnimplementedError(f"{name} = {value}")
        return value

    def get_unread_attributes(self) -> dict[str, Any]:
        return {name: value for name, value in self.attributes.items() if name not in self._accessed_attributes}


OperatorT = TypeVar("OperatorT", bound=Operator)
Converter = Callable[[OperatorT], Value | Sequence[Value]]


def apply_layer(layer_type: LayerType, parameters: object, *inputs: Value, like: TensorInfo | None = None) -> Value:
    """Applies a single-output layer. `like` overrides the inferred data type and quantization."""
    definition = find_layer(layer_type)
    parameters = definition.descriptor() if parameters is None else parameters
    if like is None:
        return lower_layer(layer_type, parameters, inputs)[0]
    check_argument(len(inputs) >= definition.num_inputs, f"expected {definition.num_inputs} inputs, got {len(inputs)}")
    (shape,) = definition.infer_output_shapes(parameters, [value.info for value in inputs])
    return lower_layer(layer_type, parameters, inputs, [like.with_shape(shape)])[0]


def compute_same_pads(size: int, window: int, stride: int, dilation: int = 1) -> tuple[int, int]:
    """Returns the pads that give ceil(size / stride) outputs. An odd total adds the extra element at the end."""
    check_argument(stride > 0, f"a stride must be positive, got {stride}")
    total_padding = max_size((ceil_div(size, stride) - 1) * stride + (window - 1) * dilation + 1 - size, 0)
    return total_padding // 2, total_padding - total_padding // 2


def get_window_fields(strides: Sequence[int], pads: Sequence[tuple[int, int]]) -> dict[str, Any]:
    """Returns the stride and pad fields of a convolution or pooling descriptor. Arguments are (height, width)."""
    (top, bottom), (left, right) = pads
    pad_fields = {"pad_top": top, "pad_bottom": bottom, "pad_left": left, "pad_right": right}
    return {"stride_y": strides[0], "stride_x": strides[1], **pad_fields}


def infer_shape(shape: Sequence[int], element_count: int) -> list[int]:
    """Replaces -1 in `shape` with the size that gives `element_count` elements."""
    known_product = math.prod(size for size in shape if size != -1)
    check_argument(list(shape).count(-1) <= 1, f"only one size can be -1, got {list(shape)}")
    return [element_count // (known_product or 1) if size == -1 else size for size in shape]


def check_op_types(operators: Sequence[Operator], converters: Container[str], origin: str) -> None:
    if len(operators) > OPERATOR_LIMIT:
        raise UnimplementedError(f"{origin} has more than the limit of {OPERATOR_LIMIT:,} operators")
    reject_unsupported([operator.op_type for operator in operators if operator.op_type not in converters], origin)


def convert_operators(
    operators: Iterable[OperatorT],
    converters: Mapping[str, Converter[OperatorT]],
    values: dict[Any, Value],
    load_tensor: Callable[[Any], Value],
    origin: str,
    operator_counter: OperatorCounter,
) -> None:
    """Adds each operator's outputs to `values`. `load_tensor` returns a tensor that has no producer."""
    unsupported, unavailable_keys = list[str](), set[Hashable]()
    for operator in operators:
        if not unavailable_keys.isdisjoint(operator.input_keys):
            unavailable_keys.update(key for key in operator.output_keys if key is not None)
            continue
        operator.operator_counter = operator_counter
        operator_counter.add_operators(1)
        try:
            convert_operator(operator, converters[operator.op_type], values, load_tensor, origin)
        except UnimplementedError as error:
            unsupported.append(f"{operator.op_type} ({error})")
            unavailable_keys.update(key for key in operator.output_keys if key is not None)
    reject_unsupported(unsupported, origin)


def convert_operator(
    operator: OperatorT,
    converter: Converter[OperatorT],
    values: dict[Any, Value],
    load_tensor: Callable[[Any], Value],
    origin: str,
) -> None:
    first_serial = next_serial()
    with report_parse_errors(f"{origin}: {operator.op_type} {operator.name!r}"):
        for key in operator.input_keys:
            if key is not None and key not in values:
                values[key] = load_tensor(key)
        operator.inputs = [None if key is None else values[key] for key in operator.input_keys]
        results = converter(operator)
    results = [results] if isinstance(results, Value) else results
    if unread := operator.get_unread_attributes():
        raise UnimplementedError(", ".join(f"{name} = {value}" for name, value in unread.items()))
    if any(key is not None for key in operator.output_keys[len(results) :]):
        raise UnimplementedError(f"output {len(results)}")
    for result in results:
        check_size(result.shape)
    for node in collect_nodes(results, first_serial):
        node.operation.check_supported()
        node.name = operator.name
    outputs = zip(operator.output_keys, results, strict=False)
    values.update((key, value) for key, value in outputs if key is not None)


@contextlib.contextmanager
def report_parse_errors(context: str) -> Iterator[None]:
    """Converts exceptions to `ParseError`: the file is untrusted, so they indicate invalid content."""
    try:
        with translate_memory_error(context):
            yield
    except InvalidArgumentError as error:
        raise ParseError(escape_unprintable(f"{context}: {error}")) from None
    except Error:
        raise
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError, struct.error) as error:
        message = f"{context} is corrupt or truncated ({type(error).__name__}: {error})"
        raise ParseError(escape_unprintable(message)) from error


def reject_unsupported(operators: Sequence[str], origin: str) -> None:
    if operators:
        listing = escape_unprintable("; ".join(dict.fromkeys(operators)))
        error = UnsupportedOperatorsError(f"{origin} uses operators that tvmnn does not support: {listing}")
        error.operators = operators
        raise error
