"""Generalizes traces of one function to a graph with symbolic sizes.

A trace has concrete shapes, so each integer in it is fitted with a polynomial over a grid of sizes. The fit is only a
guess: a call may use the template only if its own trace `matches` it.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple, cast

import numpy as np

from tvmnn.ir import array_builder, builder
from tvmnn.ir.graph import Graph
from tvmnn.ir.ops.base import BaseOp
from tvmnn.ir.scalar_expr import ExprNode, Op, ScalarExpr
from tvmnn.ir.size_builder import make_iota
from tvmnn.ir.values import Node, Value, make_constant
from tvmnn.support.sizes import SymbolicSizeError, is_symbolic
from tvmnn.tensors import DataType, TensorInfo

#: Each dynamic axis is traced at three sizes, which determine a polynomial of degree 2. No two axes share a size.
PROBE_SIZES = ((37, 41, 43), (47, 53, 59), (61, 67, 71))


@dataclass(frozen=True)
class _Polynomial:
    coefficients: dict[tuple[int, ...], int]  # By the exponent of each axis.

    def evaluate(self, sizes: Sequence[int]) -> int:
        return sum(
            factor * math.prod(size for size, exponent in zip(sizes, exponents, strict=True) for _ in range(exponent))
            for exponents, factor in self.coefficients.items()
        )


class _Sequence(NamedTuple):
    """A constant whose element i is `start` + i * `step`, as from `arange` or `full`."""

    start: Any
    step: int


class _Structure(NamedTuple):
    """A graph without object identities. A tensor's index counts the inputs, the constants, and then the results."""

    inputs: tuple[TensorInfo, ...]
    constants: tuple[tuple[TensorInfo, np.ndarray | _Sequence], ...]
    nodes: tuple[tuple[BaseOp, str, tuple[int, ...]], ...]
    outputs: tuple[int, ...]


class GraphTemplate:
    def __init__(self, trace_graph: Callable[[Sequence[int]], Graph], axis_count: int) -> None:
        """`trace_graph` takes the size of each dynamic axis. Raises SymbolicSizeError if no template fits."""
        self._axis_count, grid = axis_count, itertools.product(*PROBE_SIZES[:axis_count])
        self._structure: _Structure = self._fit_items([_describe_graph(trace_graph(sizes)) for sizes in grid])

    def matches(self, graph: Graph, sizes: Sequence[int]) -> bool:
        """Whether `graph` is exactly the template for these sizes."""
        return _are_equal(_substitute_sizes(self._structure, sizes), _describe_graph(graph))

    def build_graph(self, symbols: Sequence[int]) -> Graph:
        structure = _substitute_sizes(self._structure, symbols)
        inputs = list(map(Value, structure.inputs))
        values = [*inputs, *itertools.starmap(_build_constant, structure.constants)]
        for operation, name, operands in structure.nodes:
            values += Node(operation, [values[index] for index in operands], name).outputs
        return Graph.trace(inputs, [values[index] for index in structure.outputs])

    def _fit_items(self, items: Sequence[Any]) -> Any:
        """`items` are the corresponding parts of the traces."""
        first, children = items[0], list(map(_list_children, items))
        if all(_are_equal(first, item) for item in items[1:]):
            return first
        if all(isinstance(item, ExprNode) and (item.op, item.dtype) == (Op.CONSTANT, first.dtype) for item in items):
            return dataclasses.replace(first, literal=self._fit_items([item.literal_value for item in items]))
        if all(type(item) in (int, float) and item % 1 == 0 for item in items):
            return self._fit_polynomial(list(map(int, items)))
        if not children[0] or len({(type(item), len(x)) for item, x in zip(items, children, strict=True)}) > 1:
            raise SymbolicSizeError(f"its {type(first).__name__} values are not polynomials of the dynamic sizes")
        return _replace_children(first, list(map(self._fit_items, zip(*children, strict=True))))

    def _fit_polynomial(self, values: Sequence[int]) -> _Polynomial:
        grid = np.array(values, object).reshape((3,) * self._axis_count)
        for axis, points in enumerate(PROBE_SIZES[: self._axis_count]):
            others = [[x for x in points if x != point] for point in points]
            lagrange_basis = [
                [Fraction(factor, (point - a) * (point - b)) for factor in (a * b, -a - b, 1)]
                for point, (a, b) in zip(points, others, strict=True)
            ]
            grid = np.moveaxis(np.tensordot(grid, np.array(lagrange_basis, object), (axis, 0)), -1, axis)
        if any(factor.denominator != 1 for factor in grid.flat):
            raise SymbolicSizeError(f"the values {values[:3]} are not a polynomial of the dynamic sizes")
        return _Polynomial({exponents: int(factor) for exponents, factor in np.ndenumerate(grid) if factor})


def _describe_graph(graph: Graph) -> _Structure:
    constants = {value: value.array for value in graph.values if value.array is not None}
    tensors = (*graph.inputs, *constants, *(value for node in graph.nodes for value in node.outputs))
    indices = {value: index for index, value in enumerate(tensors)}
    return _Structure(
        tuple(value.info for value in graph.inputs),
        tuple((value.info, _describe_array(array)) for value, array in constants.items()),
        tuple((node.operation, node.name, tuple(indices[x] for x in node.inputs)) for node in graph.nodes),
        tuple(indices[value] for value in graph.outputs),
    )


def _describe_array(array: np.ndarray) -> np.ndarray | _Sequence:
    if not array.size:
        return array
    first = array.flat[0]
    if array.tobytes() == first.tobytes() * array.size:
        return _Sequence(first.item(), 0)
    is_integer = array.dtype.kind in "iuf" and abs(first) < 2**23 and first % 1 == 0
    is_range = is_integer and np.array_equal(array.ravel(), np.arange(array.size) + int(first))
    return _Sequence(int(first), 1) if is_range else array


def _build_constant(info: TensorInfo, content: np.ndarray | _Sequence) -> Value:
    if isinstance(content, np.ndarray):
        return make_constant(content, info)
    if not content.step and not is_symbolic(content.start):
        return builder.broadcast_to(make_constant(np.array(content.start, info.dtype), info.with_shape(())), info.shape)
    if not is_symbolic(info.shape, content.start):
        return make_constant(
            (np.arange(info.get_num_elements()) + content.start).astype(info.dtype).reshape(info.shape), info
        )
    indices = make_iota(info.get_num_elements(), content.start, content.step, DataType.SIGNED64)
    return builder.reshape(array_builder.cast_value(indices, info.data_type), info.shape)


def _list_children(item: Any) -> Sequence[Any]:
    if dataclasses.is_dataclass(item):
        return [getattr(item, field.name) for field in dataclasses.fields(item)]
    return item if isinstance(item, tuple) else ()


def _replace_children(item: Any, children: Sequence[Any]) -> Any:
    """A dataclass is not validated, as its fields may be polynomials."""
    if isinstance(item, tuple):
        return tuple.__new__(type(item), children)
    replaced = object.__new__(type(item))
    for field, child in zip(dataclasses.fields(item), children, strict=True):
        object.__setattr__(replaced, field.name, child)
    return replaced


def _are_equal(first: Any, second: Any) -> bool:
    """Floats are compared as text, which distinguishes 0.0 from -0.0, and equates NaN with itself."""
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return type(first) is type(second) and first.tobytes() == second.tobytes()
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(_are_equal, first, second))
    if isinstance(first, float) or isinstance(second, float):
        return (
            isinstance(first, int | float)
            and isinstance(second, int | float)
            and repr(float(first)) == repr(float(second))
        )
    return bool(first == second)


def _substitute_sizes(item: Any, sizes: Sequence[int]) -> Any:
    if isinstance(item, _Polynomial):
        return item.evaluate(sizes)
    if isinstance(item, ExprNode) and isinstance(polynomial := cast(Any, item.literal), _Polynomial):
        return ScalarExpr.constant(polynomial.evaluate(sizes), item.dtype).nodes[0]
    children = _list_children(item)
    return _replace_children(item, [_substitute_sizes(child, sizes) for child in children]) if children else item
