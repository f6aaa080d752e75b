"""Conditionals, loops and run-time assertions."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from tvmnn.ir.graph import Graph
from tvmnn.ir.ops.base import PrimitiveOp
from tvmnn.ir.values import Node
from tvmnn.tensors import DataType, TensorInfo

T = TypeVar("T")

#: The type of a loop's trip count, index and iteration count.
COUNTER = TensorInfo((), DataType.SIGNED64)
CONDITION = TensorInfo((), DataType.BOOLEAN)


@dataclass(frozen=True)
class ControlFlow(PrimitiveOp):
    """An operator with subgraphs. Its inputs from `captured_start` on are the last inputs of each subgraph."""

    is_kernel = False

    @property
    def captured_start(self) -> int:
        return 1

    @property
    def subgraphs(self) -> dict[str, Graph]:
        """By field name."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Graph)}

    @property
    def executed_subgraphs(self) -> list[Graph]:
        """The subgraphs, without the outputs that need no buffer of their own."""
        return list(self.subgraphs.values())

    def check_supported(self) -> None:
        super().check_supported()
        for subgraph in self.subgraphs.values():
            for node in subgraph.nodes:
                node.operation.check_supported()


@dataclass(frozen=True)
class If(ControlFlow):
    """Input 0 is a Boolean scalar that selects a subgraph. The other inputs are those of both subgraphs."""

    then_branch: Graph
    else_branch: Graph

    def has_valid_shapes(self) -> bool:
        are_valid = (_has_signature(branch, self.inputs[1:], self.outputs) for branch in self.subgraphs.values())
        return _list_types(self.inputs[:1]) == _list_types([CONDITION]) and all(are_valid)


@dataclass(frozen=True)
class Loop(ControlFlow):
    """Runs `body` until its condition is false, at most as often as the trip count and `row_count` specify.

    The inputs are the trip count, the initial condition, and the carried, the scanned and the captured values.
    The outputs are the iteration count, the final carried values, and the stacked values, whose unused rows are 0.
    The body takes the index, the carried values, the row at that index of each scanned value, and the captured values.
    It returns the next condition, the new carried values, and a row of each stacked value.
    """

    body: Graph
    carried_count: int
    scanned_count: int
    #: Whether the index descends to 0. Such a loop must not end early if it has stacked values.
    is_reversed: bool = False
    #: Whether the unused rows of the stacked values may be left unwritten, because the caller crops them.
    is_cropped: bool = False

    @property
    def captured_start(self) -> int:
        return 2 + self.carried_count + self.scanned_count

    @property
    def has_condition(self) -> bool:
        """Whether the body can end the loop."""
        array = self.body.outputs[0].array
        return array is None or not array.all()

    @property
    def executed_subgraphs(self) -> list[Graph]:
        (carried, rows), shared_slots = self.split_outputs(self.body.outputs), self.row_slots.values()
        own_rows = [row for slot, row in enumerate(rows) if slot not in shared_slots]
        outputs = [*self.body.outputs[: self.has_condition], *carried, *own_rows]
        return [Graph(self.body.inputs, outputs, self.body.nodes)]

    @property
    def row_slots(self) -> dict[int, int]:
        """Maps a carried value that is also stacked, as a hidden state is, to the stacked value that stores it."""
        carried, rows = self.split_outputs(self.body.outputs)
        return {carried.index(row): slot for slot, row in enumerate(rows) if row in carried}

    @property
    def row_count(self) -> int | None:
        """The size of the first axis of the scanned and the stacked values, if there are any."""
        infos = [*self.split_inputs(self.inputs)[1], *self.split_outputs(self.outputs)[1]]
        return min((info.shape[0] for info in infos), default=None)

    def split_inputs(self, inputs: Sequence[T]) -> tuple[list[T], list[T], list[T]]:
        """Returns the carried, the scanned and the captured values."""
        items, scanned_start, captured_start = list(inputs), 2 + self.carried_count, self.captured_start
        return items[2:scanned_start], items[scanned_start:captured_start], items[captured_start:]

    def split_outputs(self, outputs: Sequence[T]) -> tuple[list[T], list[T]]:
        """Returns the carried and the stacked values, of the loop or of its body."""
        return list(outputs[1 : 1 + self.carried_count]), list(outputs[1 + self.carried_count :])

    def has_valid_shapes(self) -> bool:
        carried, scanned, captured = self.split_inputs(self.inputs)
        final, stacked = self.split_outputs(self.outputs)
        scanned_rows, stacked_rows = ([x.with_shape(x.shape[1:]) for x in infos] for infos in (scanned, stacked))
        body_inputs, body_outputs = [COUNTER, *carried, *scanned_rows, *captured], [CONDITION, *carried, *stacked_rows]
        actual, expected = [*self.inputs[:2], *self.outputs[:1], *final], [COUNTER, CONDITION, COUNTER, *carried]
        return (
            (len(carried), len(scanned)) == (self.carried_count, self.scanned_count)
            and _list_types(actual) == _list_types(expected)
            and all(info.shape for info in (*scanned, *stacked))
            and _has_signature(self.body, body_inputs, body_outputs)
        )


@dataclass(frozen=True)
class Assert(PrimitiveOp):
    """Passes input 0 through. If input 1, a 64-bit integer, is not 0, the run raises `message` with that value.

    The value replaces "{}" in the message. Kernels that follow still run, so they must be memory-safe on any data.
    """

    message: str

    is_kernel = False
    is_exact = True

    def has_valid_shapes(self) -> bool:
        value, status = self.inputs
        is_status = status.get_num_elements() == 1 and status.data_type in (DataType.SIGNED64, DataType.UNSIGNED64)
        return is_status and (value.shape, value.dtype) == (self.result.shape, self.result.dtype)


def iterate_nested_nodes(graph: Graph) -> Iterator[Node[Any]]:
    """Yields each node of `graph`, followed by those of its subgraphs."""
    for node in graph.nodes:
        yield node
        for subgraph in node.operation.subgraphs.values() if isinstance(node.operation, ControlFlow) else ():
            yield from iterate_nested_nodes(subgraph)


def _has_signature(graph: Graph, inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]) -> bool:
    actual = [_list_types(value.info for value in values) for values in (graph.inputs, graph.outputs)]
    return actual == [_list_types(inputs), _list_types(outputs)]


def _list_types(infos: Iterable[TensorInfo]) -> list[object]:
    return [(info.shape, info.dtype) for info in infos]
