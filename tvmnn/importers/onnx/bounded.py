"""Tensors with one axis whose size depends on the input's values, and has a static upper bound."""

from collections.abc import Sequence

import numpy as np

from tvmnn.compiler.driver import evaluate_constant
from tvmnn.ir import array_builder, builder
from tvmnn.ir.array_builder import Function, compute_elementwise, make_literal
from tvmnn.ir.ops.base import ReduceOp
from tvmnn.ir.ops.control_flow import Assert
from tvmnn.ir.scalar_expr import ScalarExpr
from tvmnn.ir.values import Value, emit_op
from tvmnn.support.errors import UnimplementedError
from tvmnn.tensors import DataType


class BoundedValue(Value):
    """The first `length` elements of `padded` along `axis`. The rest are arbitrary. No graph contains such a value."""

    __slots__ = ("axis", "length", "padded")

    def __init__(self, padded: Value, axis: int, length: Value) -> None:
        """`length` is an int64 scalar, from 0 to the size of the axis."""
        super().__init__(padded.info, padded.producer)
        self.padded, self.axis, self.length = padded, axis, length

    @property
    def is_fixed(self) -> bool:
        return False


def set_length(x: Value, axis: int, length: Value) -> Value:
    """Keeps the first `length` elements along `axis`. A constant `length` gives an ordinary value."""
    if (constant := evaluate_constant(length)) is not None:
        return builder.slice_axis(get_padded(x), axis, range(constant.item()))
    return BoundedValue(get_padded(x), axis, builder.reshape(array_builder.cast_value(length, DataType.SIGNED64), ()))


def get_padded(x: Value) -> Value:
    return x.padded if isinstance(x, BoundedValue) else x


def is_bounded(x: Value, axis: int) -> bool:
    return isinstance(x, BoundedValue) and x.axis == axis


def get_length(x: Value, axis: int) -> Value:
    """The actual size of any axis, as an int64 scalar."""
    return x.length if isinstance(x, BoundedValue) and x.axis == axis else make_literal(np.array(x.shape[axis], "i8"))


def build_shape(x: Value) -> Value:
    """The actual shape, as an int64 vector."""
    if not isinstance(x, BoundedValue):
        return make_literal(np.array(x.shape, np.int64))
    return builder.stack([get_length(x, axis) for axis in range(len(x.shape))])


def require_static(x: Value, role: str, allowed_axis: int | None = None) -> Value:
    """Returns the padded form of `x`, which may be bounded only along `allowed_axis`."""
    if isinstance(x, BoundedValue) and x.axis != allowed_axis:
        raise UnimplementedError(f"{role}, whose axis {x.axis} has a size that depends on the input's values")
    return get_padded(x)


def mask_padding(x: Value, fill: float, like: Value | None = None) -> Value:
    """Returns the padded form of `x`, with `fill` in the padding of `like`, which has its shape and defaults to it."""
    if not isinstance(like := like or x, BoundedValue):
        return get_padded(x)

    def select_element(element: ScalarExpr, index: ScalarExpr, length: ScalarExpr) -> ScalarExpr:
        is_valid = index < length.cast("int32")
        return is_valid & element if element.dtype == "bool" and not fill else is_valid.select(element, fill)

    indices = array_builder.make_axis_indices(x.shape, like.axis)
    return compute_elementwise(select_element, get_padded(x), indices, like.length)


def count_elements(predicate: Function, *inputs: Value) -> Value:
    """The number of elements of the broadcast `inputs` that satisfy `predicate`, as an int64 scalar."""
    axes = range(max(len(value.shape) for value in inputs))
    count = array_builder.reduce_elements(ReduceOp.SUM, axes, lambda *x: predicate(*x).cast("int32"), *inputs)
    return builder.reshape(array_builder.cast_value(count, DataType.SIGNED64), ())


def check_status(x: Value, status: Value, message: str) -> Value:
    """Returns `x`. Unless the int64 `status` is 0, the run raises `message`, with `status` in place of "{}"."""
    return emit_op(Assert(message), [x, status], x.info)


def unify_lengths(inputs: Sequence[BoundedValue]) -> tuple[list[Value], Value]:
    """Returns the padded inputs, cut to their smallest bound, and their length, which the run checks to be equal."""
    bound, (length, *others) = min(x.shape[x.axis] for x in inputs), dict.fromkeys(x.length for x in inputs)
    for other in others:
        difference = compute_elementwise(lambda a, b: abs(a - b), length, other)
        length = check_status(length, difference, "the run-time sizes of two operands differ by {}")
    return [builder.slice_axis(x.padded, x.axis, range(bound)) for x in inputs], length


def append_output_shapes(outputs: Sequence[Value]) -> list[Value]:
    """If an output is bounded, adds one more: the concatenated actual shapes, to which the runner crops them all."""
    if not any(isinstance(output, BoundedValue) for output in outputs):
        return list(outputs)
    return [*map(get_padded, outputs), builder.concatenate(list(map(build_shape, outputs)), 0)]
