"""Primitives along one axis of a tensor, which kernels view as (outer, size, inner)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from tvmnn.ir.ops.base import NanPolicy, ReduceOp, UnaryOp
from tvmnn.ir.scalar_expr import ScalarExpr
from tvmnn.ir.shapes import check_argument, check_element_count, reduce_shape
from tvmnn.tensors import DataType, Shape, TensorInfo


@dataclass(frozen=True)
class AxisOp(UnaryOp):
    axis: int

    @property
    def outer(self) -> int:
        return math.prod(self.source.shape[: self.axis])

    @property
    def size(self) -> int:
        return self.source.shape[self.axis]

    @property
    def inner(self) -> int:
        return math.prod(self.source.shape[self.axis + 1 :])

    @property
    def is_exact(self) -> bool:
        return True


@dataclass(frozen=True)
class Gather(AxisOp):
    """Input 1 indexes the axis. A negative index counts from the end, and one out of range is clamped."""

    @property
    def indices(self) -> TensorInfo:
        return self.inputs[1]

    def has_valid_shapes(self) -> bool:
        return self.result.shape == infer_gather_shape(self.source.shape, self.indices.shape, self.axis)


def infer_gather_shape(source: Shape, indices: Shape, axis: int) -> Shape:
    check_argument(source[axis], f"cannot gather along the empty axis {axis} of shape {source}")
    return (*source[:axis], *indices, *source[axis + 1 :])


@dataclass(frozen=True)
class ArgExtreme(AxisOp):
    """The first index of the largest or the smallest value. The output keeps the input's rank."""

    largest: bool
    nan_policy: NanPolicy = NanPolicy.IGNORE  # With PROPAGATE, the first NaN is selected.

    @property
    def selects_nan(self) -> bool:
        return self.nan_policy is NanPolicy.PROPAGATE and self.source.data_type.is_float

    def has_valid_shapes(self) -> bool:
        return self.result.shape == reduce_shape(self.source.shape, [self.axis])


@dataclass(frozen=True)
class TopK(AxisOp):
    """The int32 indices of the `count` largest integers, in descending order of value. Ties keep their order."""

    count: int

    def has_valid_shapes(self) -> bool:
        expected = tuple(self.count if axis == self.axis else size for axis, size in enumerate(self.source.shape))
        return 0 < self.count <= self.size and self.result.shape == expected

    def check_supported(self) -> None:
        super().check_supported()
        check_element_count([2, self.size], "the sorting buffer")


@dataclass(frozen=True)
class NonMaxSuppression(UnaryOp):
    """Selects boxes from each row in descending order of key, skipping one that overlaps a selected box of its class.

    The inputs are int32 keys (batch, rows, classes, boxes), float32 corners (batch, 4, boxes) in the order top, left,
    bottom, right, the float32 intersection over union above which a box is skipped, and an int32 limit for each row.
    The output lists the flat indices of the selected keys, row after row, and is padded with -1.
    """

    count: int  # The upper bound of the limit for each row.
    class_limit: int

    #: A box with this key is never selected.
    EXCLUDED_KEY: ClassVar[int] = -(2**31)

    def has_valid_shapes(self) -> bool:
        batch_size, row_count, _, box_count = self.source.shape
        shapes = [self.source.shape, (batch_size, 4, box_count), (), (), (batch_size * row_count * self.count,)]
        types = [DataType.SIGNED32, DataType.FLOAT32, DataType.FLOAT32, DataType.SIGNED32, DataType.SIGNED32]
        actual = [(info.shape, info.data_type) for info in (*self.inputs, self.result)]
        return min(self.count, *self.source.shape) > 0 and actual == list(zip(shapes, types, strict=True))

    def check_supported(self) -> None:
        super().check_supported()
        check_element_count([2, *self.source.shape[2:]], "the sorting buffer")


@dataclass(frozen=True)
class Concatenation(AxisOp):
    """The inputs have the output's type and quantization."""

    @property
    def widths(self) -> tuple[int, ...]:
        """The row lengths of the inputs, viewed as (outer, width)."""
        return tuple(info.shape[self.axis] * self.inner for info in self.inputs)

    def has_valid_shapes(self) -> bool:
        return self.result.shape == infer_concat_shape([info.shape for info in self.inputs], self.axis)


def infer_concat_shape(shapes: Sequence[Shape], axis: int) -> Shape:
    other_dimensions = {(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}
    reason = f"the shapes may differ only on axis {axis}, got {', '.join(map(str, shapes))}"
    check_argument(len(other_dimensions) == 1, reason)
    return (*shapes[0][:axis], sum(shape[axis] for shape in shapes), *shapes[0][axis + 1 :])


@dataclass(frozen=True)
class Scan(AxisOp):
    """An inclusive prefix reduction."""

    reduce_op: ReduceOp

    is_exact = False

    def has_valid_shapes(self) -> bool:
        return self.source.shape == self.result.shape


@dataclass(frozen=True)
class Scatter(UnaryOp):
    """Copies a matrix, or broadcasts a scalar, and then updates the rows that input 1 indexes, in order.

    A negative index is skipped. `expr` takes stored values of the row, and of its update in input 2.
    """

    expr: ScalarExpr

    @property
    def update_count(self) -> int:
        return self.inputs[1].shape[0]

    def has_valid_shapes(self) -> bool:
        source, rows, updates = (info.shape for info in self.inputs)
        return len(rows) == 1 and source in (self.result.shape, ()) and updates == (*rows, *self.result.shape[1:])
