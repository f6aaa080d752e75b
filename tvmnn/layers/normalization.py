"""Softmax, LogSoftmax, and batch, instance, L2 and local response normalization."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import auto

from tvmnn.ir import builder
from tvmnn.ir.graph import Graph
from tvmnn.ir.ops import softmax
from tvmnn.ir.ops.base import ReduceOp
from tvmnn.ir.scalar_expr import Op, ScalarExpr
from tvmnn.ir.shapes import check_argument, resolve_axis
from tvmnn.ir.values import Node, Value, emit_op
from tvmnn.layers import base
from tvmnn.layers.base import REAL_TYPES, BaseDescriptor, Infos, LayerOp, TracedLayer, Values, check_same_type
from tvmnn.layers.layer_type import LayerType
from tvmnn.layers.pooling import PaddingMethod, Pooling2dDescriptor, PoolingAlgorithm
from tvmnn.support.errors import UnimplementedError
from tvmnn.support.serialization import NamedEnum
from tvmnn.support.sizes import is_symbolic
from tvmnn.tensors import DataLayout, DataType

#: The row sizes that use one fused kernel. Shorter rows share vectors, and longer rows need a more accurate sum.
_FUSED_ROW_SIZES = range(64, 16385)


@dataclass(slots=True)
class SoftmaxDescriptor(BaseDescriptor):
    beta: float = 1.0
    axis: int = -1


@dataclass(slots=True)
class LogSoftmaxDescriptor(SoftmaxDescriptor):
    """The same options."""


class Softmax(TracedLayer[SoftmaxDescriptor]):
    def build_output(self, parameters: SoftmaxDescriptor, inputs: Values) -> Value:
        _, powers, power_sum = _build_softmax_terms(parameters, inputs[0])
        return builder.map_elementwise(operator.mul, powers, builder.map_elementwise(lambda t: 1 / t, power_sum))

    def canonicalize_node(self, node: Node[LayerOp], graph: Graph) -> Value | None:
        (x,), result, parameters = node.inputs, node.outputs[0].info, node.operation.parameters
        is_row = parameters.axis % len(x.shape) == len(x.shape) - 1 and x.shape[-1] in _FUSED_ROW_SIZES
        if not (is_row and result.data_type is DataType.FLOAT32 and 0 < parameters.beta < math.inf):
            return None
        return emit_op(softmax.Softmax(parameters.beta, self.layer_type is LayerType.LOG_SOFTMAX), [x], result)


class LogSoftmax(Softmax):
    descriptor = LogSoftmaxDescriptor

    def build_output(self, parameters: SoftmaxDescriptor, inputs: Values) -> Value:
        build_exponents, _, power_sum = _build_softmax_terms(parameters, inputs[0])
        exponents = build_exponents()
        log_sum = builder.map_elementwise(lambda t: t.apply_op(Op.LOG), power_sum)
        return builder.map_elementwise(operator.sub, exponents, log_sum)


def _build_softmax_terms(parameters: SoftmaxDescriptor, x: Value) -> tuple[Callable[[], Value], Value, Value]:
    """Returns a builder of the exponents, which are at most 0, their exponentials, and the sum of those.

    The exponents are recomputed for each use, which is faster than storing them.
    """
    axis, beta = resolve_axis(parameters.axis, len(x.shape)), parameters.beta
    if beta < 0:
        x, beta = builder.map_elementwise(operator.neg, x, like=builder.FLOAT), -beta
    maxima = builder.reduce(x, [axis], ReduceOp.MAXIMUM)

    def build_exponents() -> Value:
        return builder.map_elementwise(lambda value, maximum: (value - maximum) * beta, x, maxima, like=builder.FLOAT)

    powers = builder.map_elementwise(lambda value: value.apply_op(Op.EXP), build_exponents())
    if is_symbolic(x.shape[axis]):
        return build_exponents, powers, builder.reduce(powers, [axis], ReduceOp.SUM)
    means = builder.reduce(powers, [axis], ReduceOp.MEAN)
    return build_exponents, powers, builder.map_elementwise(lambda mean: mean * x.shape[axis], means)


@dataclass(slots=True)
class BatchNormalizationDescriptor(BaseDescriptor):
    """Inputs 1 to 4 are the mean, the variance, beta and gamma."""

    eps: float = 1e-4
    data_layout: DataLayout = DataLayout.NCHW


class BatchNormalization(TracedLayer[BatchNormalizationDescriptor]):
    num_inputs = 5

    def check_types(self, parameters: BatchNormalizationDescriptor, inputs: Infos, outputs: Infos) -> None:
        for infos in ([inputs[0], *outputs], *([info] for info in inputs[1:])):
            check_same_type(infos, REAL_TYPES)

    def build_output(self, parameters: BatchNormalizationDescriptor, inputs: Values) -> Value:
        x, mean, variance, beta, gamma = inputs
        axis = _get_channel_axis(x, parameters.data_layout)
        shape, eps = (x.shape[axis],), parameters.eps
        shapes = [statistic.shape for statistic in inputs[1:]]
        check_argument(set(shapes) == {shape}, f"the statistics must have shape {shape}, got {shapes}")
        scale = builder.map_elementwise(lambda g, v: g / _compute_sqrt(v + eps), gamma, variance, like=builder.FLOAT)
        shift = builder.map_elementwise(lambda b, m, s: b - m * s, beta, mean, scale, like=builder.FLOAT)
        scale, shift = (builder.reshape(value, [*shape, *[1] * (len(x.shape) - axis - 1)]) for value in (scale, shift))
        scaled = builder.map_elementwise(operator.mul, x, scale, like=builder.FLOAT)
        return builder.map_elementwise(operator.add, scaled, shift)


@dataclass(slots=True)
class InstanceNormalizationDescriptor(BaseDescriptor):
    gamma: float = 1.0
    beta: float = 0.0
    eps: float = 1e-12
    data_layout: DataLayout = DataLayout.NCHW


class InstanceNormalization(TracedLayer[InstanceNormalizationDescriptor]):
    def build_output(self, parameters: InstanceNormalizationDescriptor, inputs: Values) -> Value:
        channel = _get_channel_axis(inputs[0], parameters.data_layout)
        axes = [axis for axis in range(1, len(inputs[0].shape)) if axis != channel]
        standardized_input = standardize_value(inputs[0], axes, parameters.eps)
        return builder.map_elementwise(lambda value: value * parameters.gamma + parameters.beta, standardized_input)


def standardize_value(x: Value, axes: Sequence[int], eps: float) -> Value:
    """As float32, with a mean of 0 and a variance of 1 over the axes."""
    x = builder.convert_value(x, builder.FLOAT)
    centered = builder.map_elementwise(operator.sub, x, builder.reduce(x, axes, ReduceOp.MEAN))
    deviation = builder.reduce(centered, axes, ReduceOp.ROOT_MEAN_SQUARE)
    scale = builder.map_elementwise(lambda d: 1 / _compute_sqrt(d * d + eps), deviation)
    return builder.map_elementwise(operator.mul, centered, scale)


@dataclass(slots=True)
class L2NormalizationDescriptor(BaseDescriptor):
    """Each pixel is divided by the root of its channels' sum of squares, or of `eps` if that is larger."""

    eps: float = 1e-12
    data_layout: DataLayout = DataLayout.NCHW


class L2Normalization(TracedLayer[L2NormalizationDescriptor]):
    def build_output(self, parameters: L2NormalizationDescriptor, inputs: Values) -> Value:
        x, axis = builder.convert_value(inputs[0], builder.FLOAT), _get_channel_axis(inputs[0], parameters.data_layout)
        rms = builder.reduce(x, [axis], ReduceOp.ROOT_MEAN_SQUARE)
        norm = builder.map_elementwise(lambda t: _compute_sqrt((t * t * x.shape[axis]).clamp(parameters.eps)), rms)
        return builder.map_elementwise(operator.truediv, x, norm)


def _get_channel_axis(x: Value, layout: DataLayout) -> int:
    return resolve_axis(-1 if layout.channels_last else 1, len(x.shape))


def _compute_sqrt(value: ScalarExpr) -> ScalarExpr:
    return value.apply_op(Op.SQRT)


class NormalizationAlgorithmChannel(NamedEnum):
    ACROSS = auto()
    WITHIN = auto()


class NormalizationAlgorithmMethod(NamedEnum):
    LOCAL_BRIGHTNESS = auto()
    LOCAL_CONTRAST = auto()


@dataclass(slots=True)
class NormalizationDescriptor(BaseDescriptor):
    """x / (k + alpha · sum)^beta, with the sum of the squares up to `norm_size // 2` channels or pixels away."""

    norm_channel_type: NormalizationAlgorithmChannel = NormalizationAlgorithmChannel.ACROSS
    norm_method_type: NormalizationAlgorithmMethod = NormalizationAlgorithmMethod.LOCAL_BRIGHTNESS
    norm_size: int = 0
    alpha: float = 0.0
    beta: float = 0.0
    k: float = 0.0
    data_layout: DataLayout = DataLayout.NCHW


class Normalization(TracedLayer[NormalizationDescriptor]):
    def build_output(self, parameters: NormalizationDescriptor, inputs: Values) -> Value:
        if parameters.norm_method_type is NormalizationAlgorithmMethod.LOCAL_CONTRAST:
            raise UnimplementedError("LOCAL_CONTRAST has no definition: no Arm NN back end computes it")
        check_argument(parameters.norm_size > 0, f"norm_size must be positive, got {parameters.norm_size}")
        x, radius = builder.convert_value(inputs[0], builder.FLOAT), parameters.norm_size // 2
        before, sizes, after = base.split_image(x.shape, parameters.data_layout)
        if parameters.norm_channel_type is NormalizationAlgorithmChannel.WITHIN:
            shape, radii = (math.prod(before), *sizes, math.prod(after)), (radius, radius)
        elif after:
            shape, radii = (1, math.prod(x.shape[:3]), *after, 1), (0, radius)
        else:
            shape, radii = (*before, math.prod(sizes), 1), (radius, 0)
        rows, columns = (min(axis_radius, size) for axis_radius, size in zip(radii, shape[1:3], strict=True))
        window = Pooling2dDescriptor(
            *(PoolingAlgorithm.AVERAGE, columns, columns, rows, rows, 2 * columns + 1, 2 * rows + 1, 1, 1),
            padding_method=PaddingMethod.IGNORE_VALUE,
            data_layout=DataLayout.NHWC,
        )
        squares = builder.reshape(builder.map_elementwise(lambda value: value * value, x), shape)
        (means,) = base.lower_layer(LayerType.POOLING2D, window, [squares])
        weight = parameters.alpha * window.pool_width * window.pool_height
        means, k, beta = builder.reshape(means, x.shape), parameters.k, parameters.beta
        return builder.map_elementwise(lambda value, mean: value / _compute_power(mean * weight + k, beta), x, means)


def _compute_power(x: ScalarExpr, exponent: float) -> ScalarExpr:
    """The common exponents 0.5 and 0.75 use square roots."""
    root = x.apply_op(Op.SQRT)
    return {0.5: root, 0.75: root * root.apply_op(Op.SQRT), 1: x}.get(exponent) or x.apply_op(Op.POWER, exponent)
