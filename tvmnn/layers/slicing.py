"""Layers that select elements: Slice, StridedSlice, Pad, Tile, BroadcastTo and Gather."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import auto
from types import EllipsisType

import numpy as np

from tvmnn.ir import builder
from tvmnn.ir.shapes import broadcast_shapes, check_argument, check_size, resolve_axis
from tvmnn.ir.values import Value, make_constant
from tvmnn.layers.base import INDEX_TYPES, BaseDescriptor, D, Infos, Values, check_same_type
from tvmnn.layers.rearrangement import DataMovementLayer
from tvmnn.support.serialization import NamedEnum
from tvmnn.support.sizes import count_range, make_range, slice_indices
from tvmnn.tensors import DataLayout, TensorInfo

#: One gather pads several axes if its index table has at most this many entries.
_INDEX_TABLE_LIMIT = 1 << 17


@dataclass(slots=True)
class SliceDescriptor(BaseDescriptor):
    begin: Sequence[int] = field(default_factory=list)
    size: Sequence[int] = field(default_factory=list)


class Slice(DataMovementLayer[SliceDescriptor]):
    def build_output(self, parameters: SliceDescriptor, inputs: Values) -> Value:
        shape, begin, size = inputs[0].shape, list(parameters.begin), list(parameters.size)
        ranges = [make_range(start, start + count) for start, count in zip(begin, size, strict=False)]
        in_bounds = (0 <= indices.start <= indices.stop <= limit for indices, limit in zip(ranges, shape, strict=False))
        is_valid = len(begin) == len(size) == len(shape) and all(in_bounds)
        check_argument(is_valid, f"begin {begin} and size {size} do not fit {shape}")
        return builder.slice_ranges(inputs[0], ranges)


@dataclass(slots=True)
class StridedSliceDescriptor(BaseDescriptor):
    """Python's indexing in TensorFlow's encoding: bit i of each mask applies to entry i. `data_layout` is ignored."""

    begin: Sequence[int] = field(default_factory=list)
    end: Sequence[int] = field(default_factory=list)
    stride: Sequence[int] = field(default_factory=list)
    begin_mask: int = 0
    end_mask: int = 0
    shrink_axis_mask: int = 0
    ellipsis_mask: int = 0
    new_axis_mask: int = 0
    data_layout: DataLayout = DataLayout.NCHW

    def get_entry(self, index: int) -> int | slice | EllipsisType | None:
        begin, end, stride, bit = self.begin[index], self.end[index], self.stride[index], 1 << index
        check_argument(stride != 0, f"a stride cannot be 0, got {list(self.stride)}")
        if self.ellipsis_mask & bit:
            return ...
        if self.new_axis_mask & bit:
            return None
        if self.shrink_axis_mask & bit:
            return 0 if self.begin_mask & bit else begin
        return slice(None if self.begin_mask & bit else begin, None if self.end_mask & bit else end, stride)


class StridedSlice(DataMovementLayer[StridedSliceDescriptor]):
    def build_output(self, parameters: StridedSliceDescriptor, inputs: Values) -> Value:
        lengths = len(parameters.begin), len(parameters.end), len(parameters.stride)
        check_argument(len(set(lengths)) == 1, f"begin, end and stride must be equally long, got lengths {lengths}")
        entries, sizes = list(map(parameters.get_entry, range(lengths[0]))), list(inputs[0].shape)
        entries += [...] * (... not in entries)
        ellipsis_rank = len(sizes) - sum(entry not in (None, ...) for entry in entries)
        is_valid = ellipsis_rank >= 0 and entries.count(...) == 1
        check_argument(is_valid, f"the slice has too many entries for shape {inputs[0].shape}")
        entries[entries.index(...) : entries.index(...) + 1] = [slice(None)] * ellipsis_rank
        ranges, shape = [], []
        for entry in entries:
            if isinstance(entry, slice):
                ranges.append(slice_indices(sizes.pop(0), entry))
                shape.append(count_range(ranges[-1]))
            elif entry is not None and entry is not ...:
                size = sizes.pop(0)
                check_argument(-size <= entry < size, f"the index {entry} is out of range for size {size}")
                index = entry + size if entry < 0 else entry
                ranges.append(make_range(index, index + 1))
            else:
                shape.append(1)
        return builder.reshape(builder.slice_ranges(inputs[0], ranges), shape)


class PaddingMode(NamedEnum):
    CONSTANT = auto()
    REFLECT = auto()
    SYMMETRIC = auto()


@dataclass(slots=True)
class PadDescriptor(BaseDescriptor):
    """`pad_value` is a real number, also for a quantized tensor."""

    pad_list: Sequence[tuple[int, int]] = field(default_factory=list)
    pad_value: int | float = 0.0
    padding_mode: PaddingMode = PaddingMode.CONSTANT


class Pad(DataMovementLayer[PadDescriptor]):
    def build_output(self, parameters: PadDescriptor, inputs: Values) -> Value:
        x, pads, mode = inputs[0], list(parameters.pad_list), parameters.padding_mode
        check_argument(len(pads) == len(x.shape), f"pad_list needs a pair for each axis of shape {x.shape}, got {pads}")
        check_argument(all(pad >= 0 for pair in pads for pad in pair), f"pad_list cannot be negative, got {pads}")
        if mode is PaddingMode.CONSTANT:
            check_fill_value("pad_value", parameters.pad_value, x.info)
            ranges = [make_range(-before, n + after) for n, (before, after) in zip(x.shape, pads, strict=True)]
            return builder.slice_ranges(x, ranges, parameters.pad_value)
        margins = (size - (mode is PaddingMode.REFLECT) - max(pair) for size, pair in zip(x.shape, pads, strict=True))
        check_argument(all(margin >= 0 for margin in margins), f"shape {x.shape} is too small to mirror by {pads}")
        return pad_by_index(x, pads, mode.name.lower())


def check_fill_value(name: str, value: float, info: TensorInfo) -> None:
    check_argument(info.data_type.is_float or math.isfinite(value), f"{name} must be finite for {info}, got {value}")
    if info.data_type in INDEX_TYPES:
        limits = np.iinfo(info.dtype)
        check_argument(limits.min <= value <= limits.max, f"{name} {value} is outside the range of {info}")


def pad_by_index(x: Value, pads: Sequence[tuple[int, int]], mode: str) -> Value:
    """Pads with the tensor's own elements, in one of `numpy.pad`'s modes."""
    padded = [axis for axis, pair in enumerate(pads) if any(pair)]
    sizes = [size + sum(pair) for size, pair in zip(x.shape, pads, strict=True)]
    check_size(sizes)
    spans = [slice(axis, axis + 1) for axis in padded]
    if padded and math.prod(sizes[full_span := slice(padded[0], padded[-1] + 1)]) <= _INDEX_TABLE_LIMIT:
        spans = [full_span]
    for span in spans:
        before, span_shape, after = x.shape[: span.start], x.shape[span], x.shape[span.stop :]
        indices = np.pad(np.arange(math.prod(span_shape), dtype=np.int32).reshape(span_shape), pads[span], mode)  # type: ignore[call-overload]
        flat = builder.reshape(x, (*before, math.prod(span_shape), *after))
        x = builder.take(flat, make_constant(indices), span.start)
    return x


@dataclass(slots=True)
class TileDescriptor(BaseDescriptor):
    multiples: Sequence[int] = field(default_factory=list)


class Tile(DataMovementLayer[TileDescriptor]):
    def build_output(self, parameters: TileDescriptor, inputs: Values) -> Value:
        shape, multiples = inputs[0].shape, list(parameters.multiples)
        is_valid = len(multiples) == len(shape) and all(count >= 0 for count in multiples)
        check_argument(is_valid, f"cannot tile {shape} by {multiples}")
        pairs = list(zip(multiples, shape, strict=True))
        expanded = builder.reshape(inputs[0], [extent for size in shape for extent in (1, size)])
        repeated = builder.broadcast_to(expanded, tuple(extent for pair in pairs for extent in pair))
        return builder.reshape(repeated, [count * size for count, size in pairs])


@dataclass(slots=True)
class BroadcastToDescriptor(BaseDescriptor):
    broadcast_to_shape: Sequence[int] = field(default_factory=list)


class BroadcastTo(DataMovementLayer[BroadcastToDescriptor]):
    def build_output(self, parameters: BroadcastToDescriptor, inputs: Values) -> Value:
        shape, target = inputs[0].shape, tuple(parameters.broadcast_to_shape)
        check_argument(broadcast_shapes([shape, target]) == target, f"cannot broadcast {shape} to {target}")
        return builder.broadcast_to(inputs[0], target)


@dataclass(slots=True)
class GatherDescriptor(BaseDescriptor):
    """A negative index counts from the end, and one that is out of range raises an error."""

    axis: int = 0


class IndexedLayer(DataMovementLayer[D]):
    """Its second input holds integer indices."""

    num_inputs = 2

    def check_types(self, parameters: D, inputs: Infos, outputs: Infos) -> None:
        super().check_types(parameters, inputs[:1], outputs)
        check_same_type(inputs[1:], INDEX_TYPES)


class Gather(IndexedLayer[GatherDescriptor]):
    def build_output(self, parameters: GatherDescriptor, inputs: Values) -> Value:
        return builder.take(inputs[0], inputs[1], resolve_axis(parameters.axis, len(inputs[0].shape)))
