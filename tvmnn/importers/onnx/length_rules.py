"""How each operator carries the run-time length of a `BoundedValue`. An operator without a rule rejects one."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tvmnn.compiler.driver import evaluate_constant
from tvmnn.importers.onnx import arithmetic, bounded
from tvmnn.importers.onnx.bounded import BoundedValue, get_length, get_padded, require_static, set_length
from tvmnn.importers.onnx.operands import require_types
from tvmnn.importers.onnx.reader import OnnxOperator
from tvmnn.importers.operator import Converter
from tvmnn.ir import array_builder, builder
from tvmnn.ir.array_builder import compute_elementwise, make_literal
from tvmnn.ir.scalar_expr import Op, ScalarExpr
from tvmnn.ir.shapes import check_argument, resolve_axis
from tvmnn.ir.values import Value
from tvmnn.support.errors import UnimplementedError
from tvmnn.tensors import DataType

#: Applies the operator's ordinary converter, with the given values in place of its first inputs.
Apply = Callable[..., Value]


def convert_bounded(converter: Converter[OnnxOperator], op: OnnxOperator) -> Value | Sequence[Value]:
    has_run_time_range = op.op_type == "Slice" and not all(value.is_fixed for value in op.present_inputs[1:3])
    if not has_run_time_range and not any(isinstance(value, BoundedValue) for value in op.inputs):
        return converter(op)

    def apply_converter(*inputs: Value) -> Value:
        operands = enumerate([*inputs, *op.inputs[len(inputs) :]])
        result = converter(replace(op, inputs=[x and require_static(x, f"input {slot}") for slot, x in operands]))
        assert isinstance(result, Value)
        return result

    return _RULES.get(op.op_type, lambda _, apply: apply())(op, apply_converter)


def _get_source(op: OnnxOperator) -> BoundedValue:
    """Returns input 0, after checking that no other input is bounded."""
    for slot, value in enumerate(op.present_inputs[1:], 1):
        require_static(value, f"input {slot}")
    source = op[0]
    assert isinstance(source, BoundedValue)
    return source


def _apply_aligned(inputs: Sequence[Value], apply: Apply) -> Value:
    """For operands that are aligned at their last axes, and that share the bounded axis or broadcast along it."""
    operands = [value for value in inputs if isinstance(value, BoundedValue)]
    axis = operands[0].axis - len(operands[0].shape)
    for value in inputs:
        require_static(value, "a second operand", axis + len(value.shape))
        if not isinstance(value, BoundedValue) and value.shape[axis:][:1] != (1,) and len(value.shape) >= -axis:
            raise UnimplementedError(f"an operand of shape {value.shape}, where axis {axis} has a run-time size")
    padded, length = bounded.unify_lengths(operands)
    replacements: dict[Value, Value] = dict(zip(operands, padded, strict=True))
    result = apply(*(replacements.get(value, value) for value in inputs))
    return set_length(result, len(result.shape) + axis, length)


def _map_elements(op: OnnxOperator, apply: Apply) -> Value:
    return _apply_aligned(list(filter(None, itertools.takewhile(bool, op.inputs))), apply)


def _cast_like(op: OnnxOperator, apply: Apply) -> Value:
    x, result = op[0], apply(get_padded(op[0]), get_padded(op[1]))
    return set_length(result, x.axis, x.length) if isinstance(x, BoundedValue) else result


def _transpose(op: OnnxOperator, apply: Apply) -> Value:
    x = _get_source(op)
    return set_length(apply(x.padded), op.get_attribute("perm", range(len(x.shape))[::-1]).index(x.axis), x.length)


def _unsqueeze(op: OnnxOperator, apply: Apply) -> Value:
    x = _get_source(op)
    rank = len((result := apply(x.padded)).shape)
    new_axes = [resolve_axis(axis, rank) for axis in op.get_attribute_or_input("axes", 1, [])]
    return set_length(result, [axis for axis in range(rank) if axis not in new_axes][x.axis], x.length)


def _squeeze(op: OnnxOperator, apply: Apply) -> Value:
    x = _get_source(op)
    axes = {resolve_axis(axis, len(x.shape)) for axis in op.get_attribute_or_input("axes", 1, [x.axis])}
    return set_length(apply(x if x.axis in axes else x.padded), x.axis - sum(axis < x.axis for axis in axes), x.length)


def _reshape(op: OnnxOperator, apply: Apply) -> Value:
    """The size -1 must stand for the bounded axis, or for that axis merged with following ones."""
    x, sizes = _get_source(op), op.get_constant_list(1)
    if -1 in sizes and 0 not in sizes:
        axis = sizes.index(-1)
        factor, remainder = divmod(math.prod(x.shape[x.axis + 1 :]), math.prod(sizes[axis + 1 :]))
        if not remainder and math.prod(sizes[:axis]) == math.prod(x.shape[: x.axis]):
            length = x.length if factor == 1 else compute_elementwise(lambda count: count * factor, x.length)
            return set_length(apply(x.padded), axis, length)
    return apply()


def _get_shape(op: OnnxOperator, apply: Apply) -> Value:
    axes = range(len(op[0].shape))[op.get_attribute("start") : op.get_attribute("end")]
    return builder.slice_axis(bounded.build_shape(op[0]), 0, axes)


def _concatenate(op: OnnxOperator, apply: Apply) -> Value:
    inputs, axis = op.present_inputs, op.get_axis()
    if not any(bounded.is_bounded(value, axis) for value in inputs):
        for slot, value in enumerate(inputs):
            if not isinstance(value, BoundedValue):
                raise UnimplementedError(f"input {slot} of static shape {value.shape}, beside one of a run-time size")
        return _apply_aligned(inputs, apply)
    padded = apply(*(require_static(value, f"input {slot}", axis) for slot, value in enumerate(inputs)))
    indices = positions = array_builder.make_axis_indices((padded.shape[axis],), 0)
    length = make_literal(np.array(0, np.int64))
    for value in inputs:
        length = compute_elementwise(ScalarExpr.__add__, length, get_length(value, axis))
        if isinstance(value, BoundedValue):
            skip_padding = functools.partial(_skip_padding, value.shape[axis])
            indices = compute_elementwise(skip_padding, indices, positions, length, value.length)
    return set_length(builder.take_clamped(padded, indices, axis) if padded.shape[axis] else padded, axis, length)


def _skip_padding(bound: int, index: ScalarExpr, position: ScalarExpr, end: ScalarExpr, size: ScalarExpr) -> ScalarExpr:
    """Adds an input's padding to the `index` of each output `position` from `end` on."""
    return (position < end.cast("int32")).select(index, index + (bound - size.cast("int32")))


def _slice(op: OnnxOperator, apply: Apply) -> Value:
    x = op[0]
    starts, ends = (
        require_static(op[slot], name)
        if op.get_optional_input(slot)
        else make_literal(np.array(op.get_attribute(name)))
        for slot, name in enumerate(("starts", "ends"), 1)
    )
    axes = [resolve_axis(axis, len(x.shape)) for axis in op.get_attribute_or_input("axes", 3, range(starts.shape[0]))]
    steps = op.get_attribute_or_input("steps", 4, [1] * len(axes))
    check_argument(starts.shape == ends.shape == (len(axes),), f"starts and ends do not match axes {axes}")
    for slot, (axis, step) in enumerate(zip(axes, steps, strict=True)):
        x = _slice_axis(x, axis, builder.select_index(starts, 0, slot), builder.select_index(ends, 0, slot), step)
    return x


def _slice_axis(x: Value, axis: int, start: Value, end: Value, step: int) -> Value:
    bound, first, last = x.shape[axis], evaluate_constant(start), evaluate_constant(end)
    check_argument(step, "a step must not be 0")
    step, capacity = max(min(step, bound + 1), -bound - 1), len(range(bound)[::step])
    if first is not None and last is not None:
        static_range = range(bound)[max(first.item(), -bound) : last.item() : step]
        if isinstance(x, BoundedValue) and x.axis != axis:
            return set_length(builder.slice_axis(x.padded, axis, static_range), x.axis, x.length)
        capacity = len(static_range) if min(first.item(), last.item(), step) >= 0 else capacity
    padded, size = require_static(x, "input 0", axis), get_length(x, axis)

    def resolve_limit(minimum: int, limit: ScalarExpr, length: ScalarExpr) -> ScalarExpr:
        index = (limit < 0).select(limit.cast("int64") + length, limit.cast("int64"))
        return index.apply_op(Op.MAXIMUM, minimum).apply_op(Op.MINIMUM, length - int(step < 0))

    def count_steps(begin: ScalarExpr, stop: ScalarExpr) -> ScalarExpr:
        return ((stop - begin if step > 0 else begin - stop).apply_op(Op.MAXIMUM, 0) + (abs(step) - 1)) / abs(step)

    start, end = (
        compute_elementwise(functools.partial(resolve_limit, minimum), limit, size, data_type=DataType.SIGNED64)
        for minimum, limit in ((0, start), (-(step < 0), end))
    )
    if not capacity:
        return builder.slice_axis(padded, axis, range(0))
    indices = compute_elementwise(ScalarExpr.__add__, make_literal(np.arange(capacity, dtype="i8") * step), start)
    return set_length(builder.take_clamped(padded, indices, axis), axis, compute_elementwise(count_steps, start, end))


def _resolve_indices(indices: Value, sizes: Value) -> Value:
    """Returns non-negative padded indices, 0 in the padding, that the run checks against the broadcast `sizes`."""
    padded = array_builder.cast_value(get_padded(*require_types("i", indices)), DataType.SIGNED64)
    is_outside = compute_elementwise(lambda index, size: (index < -size) | (index >= size), padded, sizes)
    status = bounded.count_elements(lambda flag: flag, bounded.mask_padding(is_outside, 0, indices))
    resolved = compute_elementwise(lambda index, size: (index < 0).select(index + size, index), padded, sizes)
    message = "{} indices are out of range for the size that their axis has in this run"
    return bounded.check_status(bounded.mask_padding(resolved, 0, indices), status, message)


def gather_bounded(x: Value, indices: Value, axis: int) -> Value:
    """NumPy's `take`, where either operand may be bounded."""
    if isinstance(x, BoundedValue) and x.axis != axis:
        result = builder.take(x.padded, require_static(indices, "indices"), axis)
        return set_length(result, x.axis + (len(indices.shape) - 1) * (x.axis > axis), x.length)
    resolved = _resolve_indices(indices, get_length(x, axis))
    result = builder.take_clamped(builder.slice_axis(get_padded(x), axis, range(x.shape[axis] or 1)), resolved, axis)
    return set_length(result, axis + indices.axis, indices.length) if isinstance(indices, BoundedValue) else result


def _gather_nd(op: OnnxOperator, apply: Apply) -> Value:
    x, indices, depth = op[0], op[1], op[1].shape[-1]
    op.get_choice("batch_dims", 0)
    if isinstance(x, BoundedValue) and x.axis >= depth:
        return set_length(apply(x.padded), x.axis - depth + len(indices.shape) - 1, x.length)
    if bounded.is_bounded(indices, len(indices.shape) - 1):
        return apply()
    result = apply(
        get_padded(x), _resolve_indices(indices, builder.slice_axis(bounded.build_shape(x), 0, range(depth)))
    )
    return set_length(result, indices.axis, indices.length) if isinstance(indices, BoundedValue) else result


def _align_regions(op: OnnxOperator, apply: Apply) -> Value:
    x, regions, batch_indices = op[0], op[1], op[2]
    if not (isinstance(regions, BoundedValue) and isinstance(batch_indices, BoundedValue) and regions.axis == 0):
        return apply()
    padded, length = bounded.unify_lengths([regions, batch_indices])
    return set_length(apply(x, *(bounded.mask_padding(set_length(value, 0, length), 0) for value in padded)), 0, length)


_RULES: dict[str, Callable[[OnnxOperator, Apply], Value]] = {
    **dict.fromkeys([*arithmetic.CONVERTERS, "Identity"], _map_elements),
    "CastLike": _cast_like,
    "Concat": _concatenate,
    "Gather": lambda op, _: gather_bounded(op[0], op[1], op.get_axis(0)),
    "GatherND": _gather_nd,
    "Reshape": _reshape,
    "RoiAlign": _align_regions,
    "Shape": _get_shape,
    "Slice": _slice,
    "Squeeze": _squeeze,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}
