"""Memory planning: which tensors alias others, and each tensor's offset in the arena."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tvmnn.hardware.target import Backend, Platform
from tvmnn.ir.graph import Graph
from tvmnn.ir.ops.base import PrimitiveOp
from tvmnn.ir.ops.contraction import Contraction
from tvmnn.ir.ops.control_flow import Assert
from tvmnn.ir.ops.indexing import Concatenation
from tvmnn.ir.ops.pool import Pool
from tvmnn.ir.ops.resize import Resize
from tvmnn.ir.ops.strided_copy import StridedCopy, View
from tvmnn.ir.values import Node, Value
from tvmnn.runtime.program import ALIGNMENT
from tvmnn.schedules import Rows

_OPENCL_ALIGNMENT = 16  # Its kernels load whole vectors, which must be aligned.


class Aliases:
    """Lets views, concatenations and outputs alias other tensors, so that they need no kernel.

    `nodes` are the kernels that remain, with copies for what cannot be aliased. `outputs` stand for the caller's
    buffers. `rows` holds the kernels whose output is a range of columns of a wider tensor.
    """

    def __init__(self, graph: Graph, platform: Platform) -> None:
        self.nodes: list[Node[Any]] = []
        self.rows: dict[Node[Any], Rows] = {}
        self.outputs = [Value(value.info) for value in graph.outputs]
        self._graph, self._writes_columns = graph, platform.backend is Backend.CPU_ACC
        self._alignment = 1 if platform.target_type == "cpu" else _OPENCL_ALIGNMENT
        self._parents: dict[Value, tuple[Value, int]] = {}
        # The caller's buffers and the assertion statuses, which the runtime reads afterwards, have fixed locations.
        statuses = (node.inputs[1] for node in graph.nodes if isinstance(node.operation, Assert))
        self._pinned = {*graph.inputs, *self.outputs, *statuses}
        for node in graph.nodes:
            if not self._alias_node(node):
                self.nodes.append(node)
        for value, output in zip(graph.outputs, self.outputs, strict=True):
            self._alias_into(value, output, 0, "output")

    def find_root(self, value: Value) -> tuple[Value, int]:
        """Returns the outermost tensor that contains `value`, and the byte offset within it."""
        offset = 0
        while value in self._parents:
            value, inner_offset = self._parents[value]
            offset += inner_offset
        return value, offset

    def is_pinned(self, root: Value) -> bool:
        """Whether the caller or the runtime accesses `root`."""
        return root in self._pinned

    def _alias_node(self, node: Node[Any]) -> bool:
        operation, result = node.operation, node.outputs[0]
        if isinstance(operation, View | Assert):
            offset = operation.start * operation.source.dtype.itemsize if isinstance(operation, View) else 0
            if offset % self._alignment == 0:
                self._parents[result] = node.inputs[0], offset
                return True
        if isinstance(operation, Concatenation):
            offsets = np.cumsum([0, *(info.get_num_bytes() for info in operation.inputs[:-1])])
            if operation.outer != 1 or any(offsets % self._alignment):
                return self._alias_columns(node)
            for value, offset in zip(node.inputs, offsets.tolist(), strict=True):
                self._alias_into(value, result, offset, node.name)
            return True
        return False

    def _alias_columns(self, node: Node[Concatenation]) -> bool:
        """Makes producers write directly into a concatenation along the last axis. Other inputs are copied."""
        result, start = node.outputs[0], 0
        writers = [self._find_column_writer(value) if node.inputs.count(value) == 1 else None for value in node.inputs]
        if not (self._writes_columns and node.operation.axis == len(result.shape) - 1 and any(writers)):
            return False
        for value, direct_writer in zip(node.inputs, writers, strict=True):
            writer = direct_writer or self._add_copy(node.operation, value, node.name)
            self.rows[writer] = Rows(value.shape[-1], result.shape[-1])
            self._parents[writer.outputs[0]] = result, start * value.info.dtype.itemsize
            start += value.shape[-1]
        return True

    def _find_column_writer(self, value: Value) -> Node[Any] | None:
        """The kernel that produces `value`, if nothing else reads its result and its loops end at each row."""
        width, view = value.shape[-1], self._graph.get_single_use_producer(value, View)
        if view and view.inputs[0].info.get_num_bytes() == value.info.get_num_bytes() and view.operation.is_same_format:
            value = view.inputs[0]
        if not (writer := self._graph.get_single_use_producer(value, PrimitiveOp)):
            return None
        match op := writer.operation:
            case Contraction():
                return writer if op.channels == width else None
            case Pool() | Resize():
                return writer if op.inner == width else None
            case StridedCopy():
                return writer if op.to_flat_copy().shape[-1] == width else None
        return None

    def _alias_into(self, value: Value, parent: Value, offset: int, name: str) -> None:
        (root, _), size = self.find_root(value), value.info.get_num_bytes()
        if root not in self._pinned and root.array is None and root.info.get_num_bytes() == size:
            self._parents[root] = parent, offset
        elif size:
            self._parents[self._add_copy(View(0), value, name).outputs[0]] = parent, offset

    def _add_copy(self, operation: PrimitiveOp, value: Value, name: str) -> Node[Any]:
        copy = operation.bind_types([value.info], [replace(value.info, constant=False)])
        self.nodes.append(Node(copy, [value], name))
        return self.nodes[-1]


@dataclass
class LiveInterval:
    """`size` bytes that are live from launch `first` to launch `last`, inclusive."""

    size: int
    first: int
    last: int


def allocate_arena(intervals: Sequence[LiveInterval]) -> tuple[list[int], int]:
    """Returns each interval's offset, and the arena's size. Allocation is first-fit, by decreasing size."""
    sizes = np.array([interval.size + -interval.size % ALIGNMENT for interval in intervals], np.int64)
    first_launches = np.array([interval.first for interval in intervals])
    last_launches = np.array([interval.last for interval in intervals])
    offsets = np.full(len(intervals), -1)
    for index in np.argsort(-sizes, kind="stable"):
        conflicts = (offsets >= 0) & (first_launches <= last_launches[index]) & (last_launches >= first_launches[index])
        order = np.argsort(offsets[conflicts])
        starts = offsets[conflicts][order]
        gap_starts = np.maximum.accumulate(np.append(0, starts + sizes[conflicts][order]))
        offsets[index] = gap_starts[np.argmax(np.append(starts - gap_starts[:-1] >= sizes[index], True))]
    return offsets.tolist(), int((offsets + sizes).max(initial=0))
