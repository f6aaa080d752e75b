"""Concat, Stack and Splitter."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from tvmnn.ir import builder
from tvmnn.ir.ops.indexing import infer_concat_shape
from tvmnn.ir.shapes import check_argument, resolve_axis
from tvmnn.ir.values import Value
from tvmnn.layers.base import ALL_TYPES, BaseDescriptor, Infos, Layer, Values
from tvmnn.layers.slicing import Slice, SliceDescriptor
from tvmnn.support.sizes import assume_equal
from tvmnn.tensors import Shape


@dataclass(slots=True)
class OriginsDescriptor(BaseDescriptor):
    """The inputs are concatenated along `concat_axis`. `view_origins`, if set, must match that."""

    concat_axis: int = 1
    view_origins: Sequence[Sequence[int]] = field(default_factory=list)


def create_descriptor_for_concatenation(shapes: Sequence[Sequence[int]], axis: int) -> OriginsDescriptor:
    check_argument(len(shapes) > 0, "concatenation needs at least 1 shape, got 0")
    rank = len(shapes[0])
    axis = resolve_axis(axis, rank)
    infer_concat_shape(list(map(tuple, shapes)), axis)
    offsets = itertools.accumulate((shape[axis] for shape in shapes[:-1]), initial=0)
    return OriginsDescriptor(axis, [[offset * (i == axis) for i in range(rank)] for offset in offsets])


class Concat(Layer[OriginsDescriptor]):
    data_types = ALL_TYPES

    def get_slot_counts(self, parameters: OriginsDescriptor) -> tuple[int | None, int]:
        return len(parameters.view_origins) or None, 1

    def infer_output_shapes(self, parameters: OriginsDescriptor, inputs: Infos) -> list[Shape]:
        shapes, origins = [info.shape for info in inputs], list(map(list, parameters.view_origins))
        expected = create_descriptor_for_concatenation(shapes, parameters.concat_axis).view_origins
        check_argument(origins in ([], expected), f"view_origins must be {expected}, got {origins}")
        return [infer_concat_shape(shapes, parameters.concat_axis % len(shapes[0]))]

    def lower_layer(self, parameters: OriginsDescriptor, inputs: Values, outputs: Infos) -> list[Value]:
        return [builder.concatenate(inputs, parameters.concat_axis % len(outputs[0].shape), outputs[0])]


@dataclass(slots=True)
class StackDescriptor(BaseDescriptor):
    """`num_inputs` and `input_shape` are checked if they are given."""

    axis: int = 0
    num_inputs: int = 0
    input_shape: Sequence[int] = field(default_factory=list)


class Stack(Layer[StackDescriptor]):
    data_types = ALL_TYPES

    def get_slot_counts(self, parameters: StackDescriptor) -> tuple[int | None, int]:
        return parameters.num_inputs or None, 1

    def infer_output_shapes(self, parameters: StackDescriptor, inputs: Infos) -> list[Shape]:
        shape = tuple(parameters.input_shape) or inputs[0].shape
        shapes = [info.shape for info in inputs]
        check_argument(set(shapes) == {shape}, f"every input must have shape {shape}, got {shapes}")
        axis = resolve_axis(parameters.axis, len(shape) + 1)
        return [(*shape[:axis], len(inputs), *shape[axis:])]

    def lower_layer(self, parameters: StackDescriptor, inputs: Values, outputs: Infos) -> list[Value]:
        return [builder.stack(inputs, parameters.axis % len(outputs[0].shape), outputs[0])]


@dataclass(slots=True)
class ViewsDescriptor(BaseDescriptor):
    """An origin and a size for each output."""

    view_origins: Sequence[Sequence[int]] = field(default_factory=list)
    view_sizes: Sequence[Sequence[int]] = field(default_factory=list)

    @classmethod
    def along(cls, shape: Sequence[int], axis: int, sizes: Sequence[int]) -> "ViewsDescriptor":
        """Splits a tensor of `shape` along `axis` into consecutive views of `sizes`."""
        axis = resolve_axis(axis, len(shape))
        reason = f"the sizes {list(sizes)} do not add up to {shape[axis]}"
        check_argument(assume_equal(sum(sizes), shape[axis]), reason)
        shapes = [(*shape[:axis], size, *shape[axis + 1 :]) for size in sizes]
        return cls(create_descriptor_for_concatenation(shapes, axis).view_origins, shapes)


class Splitter(Layer[ViewsDescriptor]):
    data_types = ALL_TYPES

    def get_slot_counts(self, parameters: ViewsDescriptor) -> tuple[int | None, int]:
        origin_count, size_count = len(parameters.view_origins), len(parameters.view_sizes)
        message = f"each view needs an origin and a size, got {origin_count} view_origins and {size_count} view_sizes"
        check_argument(0 < origin_count == size_count, message)
        return 1, origin_count

    def infer_output_shapes(self, parameters: ViewsDescriptor, inputs: Infos) -> list[Shape]:
        return [view.shape for view in _slice_views(parameters, Value(inputs[0]))]

    def lower_layer(self, parameters: ViewsDescriptor, inputs: Values, outputs: Infos) -> list[Value]:
        return list(map(builder.convert_value, _slice_views(parameters, inputs[0]), outputs))


def _slice_views(parameters: ViewsDescriptor, x: Value) -> list[Value]:
    descriptors = map(SliceDescriptor, parameters.view_origins, parameters.view_sizes)
    return [Slice().build_output(descriptor, [x]) for descriptor in descriptors]
