"""A kernel as a stage of a chain: the bytes that each of its rows accesses, and what its rows cost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from tvmnn.compiler.chains.bands import Banding, Window, find_banding
from tvmnn.compiler.memory import Aliases
from tvmnn.hardware.target import CpuTarget
from tvmnn.ir.ops.base import PrimitiveOp
from tvmnn.ir.ops.contraction import Convolution
from tvmnn.ir.ops.pool import Pool
from tvmnn.ir.values import Node, Value
from tvmnn.support.integers import ceil_div

#: A band of fewer cycles spends over 1% of them on its call.
_MIN_BAND_CYCLES = 6000
#: With fewer pixels in a band, its partial register tiles and the loads of its weights are significant.
_MIN_BAND_PIXELS = 40
#: Winograd computes tiles of up to this many rows and columns, and multiplies this many tiles at a time.
_WINOGRAD_SIDE, _WINOGRAD_TILES = 4, 20
#: For 3×3 windows: its weights' size, and its cycles, relative to those of direct convolution.
_WINOGRAD_WEIGHTS, _WINOGRAD_CYCLES = 4, 0.4


@dataclass(frozen=True)
class Access:
    """`window` is relative to `root`, in which the accessed tensor occupies the bytes `bounds`."""

    root: Value
    window: Window
    bounds: range

    def get_span(self, rows: range) -> range:
        """The bytes of `root` that these output rows access, without the padding."""
        start, stop = self.window.get_span(rows.start, rows.stop)
        return range(max(start, self.bounds.start), min(stop, self.bounds.stop)) if rows else range(0)

    def find_rows(self, span: range, row_count: int) -> range:
        """The output rows that access any byte of `span`."""
        start, stride, extent = self.window.start, self.window.stride, self.window.extent
        first, stop = (span.start - start - extent) // stride + 1, ceil_div(span.stop - start, stride)
        return range(max(first, 0), min(stop, row_count)) if span else range(0)


@dataclass(frozen=True, eq=False)
class Stage:
    node: Node[Any]
    banding: Banding
    inputs: dict[int, Access]  # By slot. Constants that every band reads in full are left to the kernel.
    output: Access
    cycles: float  # An estimate for all rows on one core, with the operands in the cache.
    weight_bytes: int
    min_height: int
    height_multiple: int

    @classmethod
    def from_node(cls, node: Node[Any], aliases: Aliases, target: CpuTarget) -> Self | None:
        op = node.operation
        if not (banding := find_banding(op)):
            return None

        def create_access(value: Value, window: Window, size: int) -> Access:
            root, offset = aliases.find_root(value)
            return Access(root, replace(window, start=window.start + offset), range(offset, offset + size))

        inputs = {
            slot: create_access(value, window, value.info.get_num_bytes())
            for slot, (value, window) in enumerate(zip(node.inputs, banding.windows, strict=True))
            if window.stride or value.array is None
        }
        stride = extent = op.result.get_num_bytes() // banding.row_count
        if rows := aliases.rows.get(node):
            if op.result.get_num_elements() // banding.row_count % rows.width:
                return None
            stride = extent // rows.width * rows.stride
            extent = stride - (rows.stride - rows.width) * op.result.dtype.itemsize
        output = create_access(node.outputs[0], Window(0, stride, extent), (banding.row_count - 1) * stride + extent)
        cycles = _estimate_cycles(op, target)
        weight_bytes = sum(array.nbytes for slot, array in node.constants.items() if slot not in inputs)
        min_pixels, multiple = _MIN_BAND_PIXELS * (isinstance(op, Convolution) and not op.is_depthwise), 1
        if _may_use_winograd(op):
            cycles, weight_bytes = cycles * _WINOGRAD_CYCLES, weight_bytes * _WINOGRAD_WEIGHTS
            min_pixels, multiple = _WINOGRAD_TILES * _WINOGRAD_SIDE**2, _WINOGRAD_SIDE
        elif isinstance(op, Convolution) and op.is_depthwise and op.is_integer:
            multiple = 2 // op.strides[0] or 1  # Adjacent output rows share their interleaved source rows.
        min_height = math.ceil(banding.row_count * _MIN_BAND_CYCLES / cycles)
        min_height = max(min_height, ceil_div(min_pixels, op.result.shape[2]) if min_pixels else 1)
        return cls(node, banding, inputs, output, cycles, weight_bytes, min_height, multiple)

    @property
    def row_count(self) -> int:
        return self.banding.row_count

    def create_band_node(self, height: int) -> Node[Any]:
        """The node whose kernel computes any band of `height` rows."""
        op = self.banding.slice_op(height)
        values = [Value(info) if slot in self.inputs else self.node.inputs[slot] for slot, info in enumerate(op.inputs)]
        return Node(op, values, self.node.name)


def merge_ranges(ranges: Sequence[range]) -> range:
    """The smallest range that contains all of `ranges`."""
    ranges = [indices for indices in ranges if indices]
    return range(min(x.start for x in ranges), max(x.stop for x in ranges)) if ranges else range(0)


def _may_use_winograd(op: PrimitiveOp) -> bool:
    if not isinstance(op, Convolution) or op.is_integer or op.groups > 1:
        return False
    return op.window == (3, 3) and op.strides == op.dilations == (1, 1) and min(op.group_depth, op.channels) >= 8


def _estimate_cycles(op: PrimitiveOp, target: CpuTarget) -> float:
    """Counts the vector operations for each vector of the result: its terms, and its loads, epilogue and store."""
    terms: float = len(op.inputs)
    if isinstance(op, Convolution):
        has_byte_dot = not {"dotprod", "avx512vnni"}.isdisjoint(target.features)
        terms = math.prod(op.inputs[1].shape[1:]) * (2 if op.is_depthwise else 1)
        terms *= 2 if op.is_integer and not has_byte_dot else 1
    elif isinstance(op, Pool):
        terms = math.prod(dimension.window for dimension in op.dimensions)
    vectors = op.result.get_num_bytes() / target.vector_bytes
    return vectors * (terms + (8 if op.result.is_quantized() else 3)) / target.multiplies_per_cycle
