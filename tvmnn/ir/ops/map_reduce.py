"""A scalar expression over strided views of tensors, optionally reduced along some axes."""

import math
from dataclasses import dataclass
from enum import auto

from tvmnn.ir.ops.base import NanPolicy, ReduceOp, UnaryOp
from tvmnn.ir.scalar_expr import ScalarExpr, load_decoded
from tvmnn.ir.shapes import Axis, build_axes, expand_rank, get_dense_strides, has_stride, merge_axes
from tvmnn.support.serialization import NamedEnum
from tvmnn.tensors import Shape


class Accuracy(NamedEnum):
    """The error bound of float32 functions and sums."""

    STRICT = auto()  # A few ULP of each result, as the array API needs.
    RELAXED = auto()  # 1e-5 of the tensor's largest magnitude, as a layer needs.


@dataclass(frozen=True)
class Access:
    """Maps loop indices to the flat element `start` + sum(index * stride). The stride of a unit axis is 0."""

    start: int
    strides: tuple[int, ...]

    @classmethod
    def from_broadcast(cls, operand_shape: Shape, rank: int) -> "Access":
        """Reads a dense tensor by NumPy's broadcasting rules."""
        shape = expand_rank(operand_shape, rank)
        axes = zip(get_dense_strides(shape), shape, strict=True)
        return cls(0, tuple(stride * has_stride(size) for stride, size in axes))

    def get_span(self, shape: Shape) -> tuple[int, int]:
        """The minimum and maximum flat index that is read."""
        first = last = self.start
        for size, stride in zip(shape, self.strides, strict=True):
            extent = (size - 1) * stride
            first, last = (first + extent, last) if stride < 0 else (first, last + extent)
        return first, last


@dataclass(frozen=True)
class MapReduce(UnaryOp):
    """Evaluates `expr` on the inputs' stored values at each index of `shape`, and reduces along `reduce_axes`.

    The output holds the other axes. Without a reduction, `expr` gives stored values. A float32 reduction is converted
    to the output's type, which may be quantized.
    """

    expr: ScalarExpr
    shape: Shape
    accesses: tuple[Access, ...]
    reduce_axes: tuple[int, ...] = ()
    reduce_op: ReduceOp = ReduceOp.SUM
    nan_policy: NanPolicy = NanPolicy.PROPAGATE
    accuracy: Accuracy = Accuracy.RELAXED

    @property
    def name(self) -> str:
        return "Reduction" if self.reduce_axes else "Elementwise"

    @property
    def term_count(self) -> int:
        """The number of terms in each output element."""
        return math.prod(self.shape[axis] for axis in self.reduce_axes)

    @property
    def is_elementwise(self) -> bool:
        """Whether it only maps inputs that broadcast to the output."""
        return not self.reduce_axes and self.shape == self.result.shape and self._is_broadcasting

    @property
    def is_dense_reduction(self) -> bool:
        """Whether it only reduces the decoded values of one tensor."""
        is_dense = len(self.inputs) == 1 and self.source.shape == self.shape and self._is_broadcasting
        return bool(self.reduce_axes) and is_dense and self.expr == load_decoded(0, self.source)

    @property
    def is_pooling_reduction(self) -> bool:
        """Whether it is a dense reduction that `Pool` supports, and that therefore has a quantized form."""
        is_maximum = self.reduce_op is ReduceOp.MAXIMUM and self.nan_policy is not NanPolicy.PROPAGATE
        is_pooling = is_maximum or self.reduce_op in (ReduceOp.MEAN, ReduceOp.ROOT_MEAN_SQUARE)
        return is_pooling and self.expr.dtype == "float32" and self.is_dense_reduction

    @property
    def is_exact(self) -> bool:
        return self.is_dense_reduction and self.is_same_format and self.reduce_op.is_extremum

    @property
    def _is_broadcasting(self) -> bool:
        rank = len(self.shape)
        return all(
            len(info.shape) <= rank
            and access == Access.from_broadcast(info.shape, rank)
            and all(size in (1, full_size) for size, full_size in zip(info.shape[::-1], self.shape[::-1], strict=False))
            for info, access in zip(self.inputs, self.accesses, strict=True)
        )

    def get_merged_axes(self) -> list[Axis]:
        """The loop axes after merging contiguous ones. At least one is not reduced."""
        axes = merge_axes(build_axes(self.shape, [access.strides for access in self.accesses], self.reduce_axes))
        return [Axis(1, (0,) * len(self.accesses))] * all(axis.is_reduced for axis in axes) + axes

    def get_alternating_axes(self) -> list[Axis]:
        """The merged axes, with unit axes inserted so that they are (kept, reduced, kept, …, reduced, kept)."""
        axes, strides = list[Axis](), (0,) * len(self.accesses)
        for axis in self.get_merged_axes():
            axes += [Axis(1, strides, not axis.is_reduced), axis] if axis.is_reduced != len(axes) % 2 else [axis]
        return axes + [Axis(1, strides)] * axes[-1].is_reduced

    def has_valid_shapes(self) -> bool:
        spans = zip((access.get_span(self.shape) for access in self.accesses), self.inputs, strict=True)
        is_in_bounds = all(first >= 0 and last < info.get_num_elements() for (first, last), info in spans)
        kept_sizes = (size for axis, size in enumerate(self.shape) if axis not in self.reduce_axes)
        return (is_in_bounds or 0 in self.shape) and math.prod(kept_sizes) == self.result.get_num_elements()
