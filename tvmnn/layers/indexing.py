"""Layers that read their indices from a tensor: GatherNd, ScatterNd and ReverseV2."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from enum import auto

import numpy as np

from tvmnn.ir import builder
from tvmnn.ir.ops.base import ReduceOp
from tvmnn.ir.scalar_expr import Op, ScalarExpr
from tvmnn.ir.shapes import check_argument, resolve_axis
from tvmnn.ir.values import Value, make_constant
from tvmnn.layers.base import (
    ALL_TYPES,
    INDEX_TYPES,
    NUMBER_TYPES,
    BaseDescriptor,
    Infos,
    Layer,
    Values,
    check_same_type,
)
from tvmnn.layers.slicing import IndexedLayer
from tvmnn.support.errors import InvalidArgumentError, UnimplementedError
from tvmnn.support.serialization import NamedEnum
from tvmnn.tensors import Shape


class GatherNd(IndexedLayer[BaseDescriptor]):
    """The last axis of input 1 holds coordinates in the leading axes of input 0. Indices behave as in Gather."""

    def build_output(self, parameters: BaseDescriptor, inputs: Values) -> Value:
        x, indices = inputs
        leading, trailing = split_indexed_shape(x.shape, indices.shape)
        matrix = builder.reshape(x, (math.prod(leading), math.prod(trailing)))
        rows = builder.take_clamped(matrix, compute_row_indices(indices, leading), 0)
        return builder.reshape(rows, (*indices.shape[:-1], *trailing) or (1,))


class ScatterNdFunction(NamedEnum):
    UPDATE = auto()
    ADD = auto()
    SUB = auto()
    MAX = auto()
    MIN = auto()
    MUL = auto()


@dataclass(slots=True)
class ScatterNdDescriptor(BaseDescriptor):
    """The inputs are the tensor, the indices and the updates, which apply in order. Indices behave as in Gather.

    Without `input_enabled` the tensor starts as zeros, and input 0 is its shape, which the output's info must match.
    """

    function: ScatterNdFunction = ScatterNdFunction.UPDATE
    input_enabled: bool = True
    axis: int = 0
    axis_enabled: bool = False


_COMBINE_FUNCTIONS: dict[ScatterNdFunction, Callable[[ScalarExpr, ScalarExpr], ScalarExpr]] = {
    ScatterNdFunction.ADD: operator.add,
    ScatterNdFunction.SUB: operator.sub,
    ScatterNdFunction.MAX: lambda old, new: old.apply_op(Op.MAXIMUM, new),
    ScatterNdFunction.MIN: lambda old, new: old.apply_op(Op.MINIMUM, new),
    ScatterNdFunction.MUL: operator.mul,
}


class ScatterNd(Layer[ScatterNdDescriptor]):
    num_inputs = 3

    def check_types(self, parameters: ScatterNdDescriptor, inputs: Infos, outputs: Infos) -> None:
        allowed_types = ALL_TYPES if parameters.function is ScatterNdFunction.UPDATE else NUMBER_TYPES
        check_same_type([*inputs[: parameters.input_enabled], inputs[2], *outputs], allowed_types)
        for info in inputs[parameters.input_enabled : 2]:
            check_same_type([info], INDEX_TYPES)

    def infer_output_shapes(self, parameters: ScatterNdDescriptor, inputs: Infos) -> list[Shape]:
        if not parameters.input_enabled:
            raise InvalidArgumentError("without input_enabled, the output of ScatterNd needs a tensor info")
        return [inputs[0].shape]

    def check_shapes(self, parameters: ScatterNdDescriptor, inputs: Infos, outputs: Infos) -> None:
        if parameters.axis or parameters.axis_enabled:
            raise UnimplementedError(
                f"ScatterNd takes no axis, as in Arm NN, got axis={parameters.axis} "
                f"and axis_enabled={parameters.axis_enabled}"
            )
        shape, (first_shape, indices, updates) = outputs[0].shape, (info.shape for info in inputs)
        expected = shape if parameters.input_enabled else (len(shape),)
        check_argument(
            first_shape == expected,
            f"for an output of shape {shape}, input 0 must have shape {expected}, got {first_shape}",
        )
        expected = (*indices[:-1], *split_indexed_shape(shape, indices)[1])
        check_argument(
            updates in (expected, expected or (1,)), f"the updates must have shape {expected}, got {updates}"
        )

    def lower_layer(self, parameters: ScatterNdDescriptor, inputs: Values, outputs: Infos) -> list[Value]:
        (x, indices, updates), result, combine = inputs, outputs[0], _COMBINE_FUNCTIONS.get(parameters.function)
        is_real = result.is_quantized() or result.data_type.is_float
        compute_info = (builder.FLOAT if combine and is_real else result).with_shape(result.shape)
        leading, trailing = split_indexed_shape(result.shape, indices.shape)
        rows, matrix_shape = compute_row_indices(indices, leading), (math.prod(leading), math.prod(trailing))
        if parameters.input_enabled:
            x = builder.reshape(builder.convert_value(x, compute_info), matrix_shape)
        else:
            check_shape_tensor(x, result.shape)
            x = make_constant(np.array(compute_info.offset, compute_info.dtype), compute_info.with_shape(()))
        updates = builder.reshape(builder.convert_value(updates, compute_info), (*rows.shape, matrix_shape[1]))
        scattered = builder.scatter(x, rows, updates, combine, matrix_shape)
        return [builder.convert_value(builder.reshape(scattered, result.shape), result)]


def check_shape_tensor(sizes: Value, shape: Shape) -> None:
    """Shapes are fixed at compile time, so `sizes` is checked against `shape` only if it is a constant."""
    if sizes.array is not None:
        actual = tuple(sizes.array.tolist())
        check_argument(actual == shape, f"input 0 gives the shape {actual}, and the output has shape {shape}")


def split_indexed_shape(shape: Shape, indices: Shape) -> tuple[Shape, Shape]:
    """Splits `shape` into the indexed axes and the trailing axes."""
    check_argument(indices and 0 < indices[-1] <= len(shape), f"indices of shape {indices} do not address {shape}")
    check_argument(min(shape[: indices[-1]]) > 0, f"an indexed axis of shape {shape} is empty")
    return shape[: indices[-1]], shape[indices[-1] :]


def compute_row_indices(indices: Value, sizes: Shape) -> Value:
    """Bounds-checks each row of coordinates in `indices`, and returns its flat index."""

    def flatten_coordinates(*coordinates: ScalarExpr) -> ScalarExpr:
        flat_index = ScalarExpr.constant(0, "int32")
        for index, size in zip(coordinates, sizes, strict=True):
            flat_index = flat_index * size + builder.clamp_index(index, size)
        return flat_index

    table = builder.reshape(indices, (math.prod(indices.shape[:-1]), len(sizes)))
    slices = (builder.slice_axis(table, 1, range(axis, axis + 1)) for axis in range(len(sizes)))
    columns = map(builder.check_indices, slices, sizes)
    return builder.reshape(builder.map_elementwise(flatten_coordinates, *columns, like=builder.INDEX), table.shape[:1])


class ReverseV2(IndexedLayer[BaseDescriptor]):
    """Input 1 lists the axes to reverse."""

    def build_output(self, parameters: BaseDescriptor, inputs: Values) -> Value:
        (x, axes), rank = inputs, len(inputs[0].shape)
        check_argument(len(axes.shape) == 1, f"the axes must have rank 1, got shape {axes.shape}")
        if axes.array is not None:
            reversed_axes = {resolve_axis(axis, rank) for axis in axes.array.tolist()}
            ranges = [range(size)[:: -1 if axis in reversed_axes else 1] for axis, size in enumerate(x.shape)]
            return builder.slice_ranges(x, ranges)
        axes = builder.check_indices(axes, rank)
        for axis, size in enumerate(x.shape):
            if size > 1:
                x = builder.take_clamped(x, _build_axis_order(axes, axis, rank, size), axis)
        return x


def _build_axis_order(axes: Value, axis: int, rank: int, size: int) -> Value:
    """The indices 0 to `size` - 1, reversed if `axes` contains `axis` or `axis` - `rank`."""
    matches = builder.map_elementwise(lambda x: x.equals(axis) | x.equals(axis - rank), axes, like=builder.INDEX)
    operands = builder.reduce_stored(matches, [0], ReduceOp.MAXIMUM), make_constant(np.arange(size, dtype=np.int32))
    return builder.map_elementwise(lambda is_reversed, i: (is_reversed > 0).select(size - 1 - i, i), *operands)
