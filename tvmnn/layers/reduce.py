"""Mean, Reduce and ArgMinMax."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import auto

from tvmnn.ir import array_builder, builder
from tvmnn.ir.ops.base import ReduceOp
from tvmnn.ir.shapes import check_argument, reduce_shape, resolve_axis
from tvmnn.ir.values import Value
from tvmnn.layers.base import INDEX_TYPES, NUMBER_TYPES, BaseDescriptor, Infos, Layer, Values, check_same_type
from tvmnn.support.serialization import NamedEnum
from tvmnn.tensors import DataType, Shape, TensorInfo


@dataclass(slots=True)
class MeanDescriptor(BaseDescriptor):
    """An empty `axis` means every axis. An axis that is named twice counts once."""

    axis: Sequence[int] = field(default_factory=list)
    keep_dims: bool = False


class Mean(Layer[MeanDescriptor]):
    def infer_output_shapes(self, parameters: MeanDescriptor, inputs: Infos) -> list[Shape]:
        shape = inputs[0].shape
        axes = _get_reduce_axes(parameters, shape)
        check_argument(all(shape[axis] for axis in axes), f"cannot average over an empty axis: axes {axes} of {shape}")
        if parameters.keep_dims:
            return [reduce_shape(shape, axes)]
        return [tuple(size for axis, size in enumerate(shape) if axis not in axes) or (1,)]

    def lower_layer(self, parameters: MeanDescriptor, inputs: Values, outputs: Infos) -> list[Value]:
        mean = builder.reduce(inputs[0], _get_reduce_axes(parameters, inputs[0].shape), ReduceOp.MEAN, outputs[0])
        return [builder.reshape(mean, outputs[0].shape)]


def _get_reduce_axes(parameters: MeanDescriptor, shape: Shape) -> list[int]:
    for axis in parameters.axis:
        check_argument(0 <= axis < len(shape), f"axis {axis} is out of range for {shape}: use 0 to {len(shape) - 1}")
    return sorted(set(parameters.axis or range(len(shape))))


class ReduceOperation(NamedEnum):
    SUM = auto()
    MAX = auto()
    MEAN = auto()
    MIN = auto()
    PROD = auto()


@dataclass(slots=True)
class ReduceDescriptor(BaseDescriptor):
    """An empty `axis` means every axis."""

    axis: Sequence[int] = field(default_factory=list)
    keep_dims: bool = False
    reduce_operation: ReduceOperation = ReduceOperation.SUM


_REDUCE_OPS = {
    ReduceOperation.SUM: ReduceOp.SUM,
    ReduceOperation.MAX: ReduceOp.MAXIMUM,
    ReduceOperation.MEAN: ReduceOp.MEAN,
    ReduceOperation.MIN: ReduceOp.MINIMUM,
    ReduceOperation.PROD: ReduceOp.PRODUCT,
}


class Reduce(Layer[ReduceDescriptor]):
    data_types = NUMBER_TYPES

    def infer_output_shapes(self, parameters: ReduceDescriptor, inputs: Infos) -> list[Shape]:
        check_argument(inputs[0].get_num_elements(), f"cannot reduce an empty tensor, of shape {inputs[0].shape}")
        return Mean().infer_output_shapes(MeanDescriptor(parameters.axis, parameters.keep_dims), inputs)

    def lower_layer(self, parameters: ReduceDescriptor, inputs: Values, outputs: Infos) -> list[Value]:
        x, result, operation = inputs[0], outputs[0], parameters.reduce_operation
        axes = sorted(set(parameters.axis or range(len(x.shape))))
        count = math.prod(x.shape[axis] for axis in axes)
        if x.info.data_type in INDEX_TYPES and operation is ReduceOperation.MEAN:
            reduced = array_builder.compute_integer_mean(x, axes)
        elif x.info.data_type in INDEX_TYPES:
            reduced = builder.reduce_stored(x, axes, _REDUCE_OPS[operation])
        elif operation in (ReduceOperation.MAX, ReduceOperation.MEAN):
            reduced = builder.reduce(x, axes, _REDUCE_OPS[operation], result)
        elif operation is ReduceOperation.SUM and result.is_quantized():
            means = builder.reduce(x, axes, ReduceOp.MEAN, replace(result, scale=result.scale / count))
            reduced = builder.view(means, result)
        elif operation is ReduceOperation.MIN and not x.info.is_quantized():
            reduced = builder.reduce(x, axes, ReduceOp.MINIMUM, result)
        else:
            # Quantization preserves order, so MIN uses stored values. SUM is not a scaled mean: integers sum exactly.
            terms = x if operation is ReduceOperation.MIN else builder.convert_value(x, builder.FLOAT)
            reduced = builder.convert_value(builder.reduce_stored(terms, axes, _REDUCE_OPS[operation]), result)
        return [builder.reshape(reduced, result.shape)]


class ArgMinMaxFunction(NamedEnum):
    MIN = auto()
    MAX = auto()


@dataclass(slots=True)
class ArgMinMaxDescriptor(BaseDescriptor):
    """Ties return the first index. `output_type` is used where the output has no tensor info."""

    function: ArgMinMaxFunction = ArgMinMaxFunction.MIN
    axis: int = -1
    output_type: DataType = DataType.SIGNED32


class ArgMinMax(Layer[ArgMinMaxDescriptor]):
    def infer_output_shapes(self, parameters: ArgMinMaxDescriptor, inputs: Infos) -> list[Shape]:
        shape = inputs[0].shape
        axis = resolve_axis(parameters.axis, len(shape))
        check_argument(shape[axis], f"axis {axis} of shape {shape} is empty")
        return [(*shape[:axis], *shape[axis + 1 :]) or (1,)]

    def infer_output_infos(self, parameters: ArgMinMaxDescriptor, inputs: Infos) -> list[TensorInfo]:
        return [TensorInfo(self.infer_output_shapes(parameters, inputs)[0], parameters.output_type)]

    def check_types(self, parameters: ArgMinMaxDescriptor, inputs: Infos, outputs: Infos) -> None:
        check_same_type(inputs, NUMBER_TYPES)
        check_same_type(outputs, INDEX_TYPES)

    def lower_layer(self, parameters: ArgMinMaxDescriptor, inputs: Values, outputs: Infos) -> list[Value]:
        axis, largest = parameters.axis % len(inputs[0].shape), parameters.function is ArgMinMaxFunction.MAX
        return [builder.reshape(builder.arg_extreme(inputs[0], axis, largest, outputs[0]), outputs[0].shape)]
