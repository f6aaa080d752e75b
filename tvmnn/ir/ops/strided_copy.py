"""Data movement: each output element is one input element, or padding."""

import math
from dataclasses import dataclass

from tvmnn.ir.ops.base import UnaryOp
from tvmnn.ir.scalar_expr import ScalarExpr
from tvmnn.ir.shapes import Axis, get_dense_strides, merge_axes
from tvmnn.support.sizes import is_nonnegative
from tvmnn.tensors import Shape


@dataclass(frozen=True)
class IndexMap:
    """An output axis, each of whose indices advances `step` elements along `source_axis`."""

    extent: int
    source_axis: int
    step: int = 1


@dataclass(frozen=True)
class Bound:
    """Holds where 0 <= start + sum(index * step) < size, over the axes of a `FlatCopy`."""

    start: int
    steps: tuple[int, ...]
    size: int


@dataclass(frozen=True)
class FlatCopy:
    """A strided copy from the flat source, with as few axes as possible."""

    shape: Shape
    strides: tuple[int, ...]
    start: int
    bounds: tuple[Bound, ...]


@dataclass(frozen=True)
class StridedCopy(UnaryOp):
    """The output, in memory order, reads the input starting at `origin`. Out-of-bounds elements are `fill_value`."""

    index_maps: tuple[IndexMap, ...]
    origin: tuple[int, ...]
    fill_value: ScalarExpr  # A constant, which is a real number for a quantized tensor.

    @property
    def name(self) -> str:
        return "Transpose" if self.transposed_axes else "StridedCopy"

    @property
    def fill(self) -> float:
        return self.fill_value.literal_value

    @property
    def is_exact(self) -> bool:
        return self.is_same_format

    @property
    def permutation(self) -> Shape | None:
        """`transposed_axes`, or None if the copy also converts its values."""
        return self.transposed_axes if self.is_same_format else None

    @property
    def transposed_axes(self) -> Shape | None:
        """The input axis of each output axis, or None unless the copy is a transpose."""
        axes, sizes = tuple(index_map.source_axis for index_map in self.index_maps), self.source.shape
        if sorted(axes) != list(range(len(sizes))) or any(self.origin):
            return None
        is_complete = self.index_maps == tuple(IndexMap(sizes[axis], axis) for axis in axes)
        return axes if is_complete and self.result.shape == tuple(sizes[axis] for axis in axes) else None

    def is_axis_padded(self, axis: int) -> bool:
        """With symbolic sizes, whether it may be."""
        index_maps = [index_map for index_map in self.index_maps if index_map.source_axis == axis]
        min_index = self.origin[axis] + sum((x.extent - 1) * x.step for x in index_maps if x.step < 0)
        max_index = self.origin[axis] + sum((x.extent - 1) * x.step for x in index_maps if x.step > 0)
        return not (is_nonnegative(min_index) and is_nonnegative(self.source.shape[axis] - 1 - max_index))

    def to_flat_copy(self) -> FlatCopy:
        sizes, source_strides = self.source.shape, get_dense_strides(self.source.shape)
        padded_axes = [axis for axis in range(len(sizes)) if self.is_axis_padded(axis)]

        def build_axis(index_map: IndexMap) -> Axis:
            """The strides are the flat stride, followed by the step along each padded axis."""
            steps = (index_map.step * (axis == index_map.source_axis) for axis in padded_axes)
            return Axis(index_map.extent, (index_map.step * source_strides[index_map.source_axis], *steps))

        axes = merge_axes(list(map(build_axis, self.index_maps))) or [Axis(1, (1,) * (1 + len(padded_axes)))]
        strides, *padded_steps = zip(*(axis.strides for axis in axes), strict=True)
        bounds = zip(padded_axes, padded_steps, strict=True)
        return FlatCopy(
            tuple(axis.size for axis in axes),
            strides,
            sum(start * stride for start, stride in zip(self.origin, source_strides, strict=True)),
            tuple(Bound(self.origin[axis], steps, sizes[axis]) for axis, steps in bounds),
        )

    def has_valid_shapes(self) -> bool:
        return math.prod(index_map.extent for index_map in self.index_maps) == self.result.get_num_elements()


@dataclass(frozen=True)
class View(UnaryOp):
    """The input's elements starting at `start`, in any shape. It aliases the input's memory."""

    start: int

    is_kernel = False
    is_exact = True

    def to_copy(self) -> StridedCopy:
        """The equivalent kernel, for memory that cannot be aliased."""
        source, result = (self.source.with_shape([info.get_num_elements()]) for info in (self.source, self.result))
        index_maps, zero = (IndexMap(result.shape[0], 0),), ScalarExpr.constant(0, "int32")
        return StridedCopy(index_maps, (self.start,), zero, inputs=(source,), outputs=(result,))

    def has_valid_shapes(self) -> bool:
        return 0 <= self.start <= self.source.get_num_elements() - self.result.get_num_elements()
