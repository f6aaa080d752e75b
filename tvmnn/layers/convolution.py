"""Convolution2d, DepthwiseConvolution2d and TransposeConvolution2d."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from tvmnn.ir import builder
from tvmnn.ir.ops.contraction import Pads, convolved_shape
from tvmnn.ir.ops.strided_copy import IndexMap
from tvmnn.ir.shapes import check_argument
from tvmnn.ir.values import Value
from tvmnn.layers.base import BaseDescriptor, Infos, Values, split_image
from tvmnn.layers.contractions import ContractionLayer
from tvmnn.support.integers import ceil_div
from tvmnn.support.sizes import make_range
from tvmnn.tensors import DataLayout, Shape, TensorInfo


@dataclass(slots=True)
class _WindowDescriptor(BaseDescriptor):
    pad_left: int = 0
    pad_right: int = 0
    pad_top: int = 0
    pad_bottom: int = 0
    stride_x: int = 1
    stride_y: int = 1
    bias_enabled: bool = False
    data_layout: DataLayout = DataLayout.NCHW

    @property
    def strides(self) -> tuple[int, int]:
        return self.stride_y, self.stride_x

    @property
    def pads(self) -> Pads:
        return (self.pad_top, self.pad_bottom), (self.pad_left, self.pad_right)

    def to_channels_last(self, shape: Shape) -> Shape:
        before, sizes, after = split_image(shape, self.data_layout)
        return (before[0], *sizes, *before[1:], *after)

    def from_channels_last(self, shape: Shape) -> Shape:
        return tuple(shape[axis] for axis in self.layout_axes()[1])

    def layout_axes(self) -> tuple[Shape, Shape]:
        """The transpositions to channels last, and back."""
        if self.data_layout.channels_last:
            return (0, 1, 2, 3), (0, 1, 2, 3)
        return builder.TO_CHANNELS_LAST, builder.TO_CHANNELS_FIRST


@dataclass(slots=True)
class DilatedDescriptor(_WindowDescriptor):
    dilation_x: int = 1
    dilation_y: int = 1

    @property
    def dilations(self) -> tuple[int, int]:
        return self.dilation_y, self.dilation_x


@dataclass(slots=True)
class Convolution2dDescriptor(DilatedDescriptor):
    """The weights have the input's layout, with output channels as the batch. Fewer input channels mean groups."""


@dataclass(slots=True)
class DepthwiseConvolution2dDescriptor(DilatedDescriptor):
    """The weights are (1, height, width, channels × multiplier) in either layout."""


@dataclass(slots=True)
class TransposeConvolution2dDescriptor(_WindowDescriptor):
    """The weights have the input's layout, with output channels as the batch. The pads crop the output."""

    stride_x: int = 0
    stride_y: int = 0
    output_shape_enabled: bool = False
    output_shape: Sequence[int] = field(default_factory=list)


W = TypeVar("W", bound=DilatedDescriptor)


class _Convolution(ContractionLayer[W]):
    def get_weight_axes(self, parameters: W) -> Shape:
        """The permutation from the layer's weight layout to the primitive's."""
        return parameters.layout_axes()[0]

    def infer_output_shapes(self, parameters: W, inputs: Infos) -> list[Shape]:
        source, weights = parameters.to_channels_last(inputs[0].shape), inputs[1].shape
        check_argument(len(weights) == 4, f"the weights must have rank 4, got shape {weights}")
        weights = tuple(weights[axis] for axis in self.get_weight_axes(parameters))
        shape = convolved_shape(source, weights, parameters.strides, parameters.dilations, parameters.pads)
        return [parameters.from_channels_last(shape)]

    def lower_layer(self, parameters: W, inputs: Values, outputs: Infos) -> list[Value]:
        to_channels_last, from_channels_last = parameters.layout_axes()
        source = builder.transpose(inputs[0], to_channels_last)
        operands = [source, builder.transpose(inputs[1], self.get_weight_axes(parameters)), *inputs[2:]]
        result = builder.convolve(operands, parameters.strides, parameters.dilations, parameters.pads, outputs[0])
        return [builder.transpose(result, from_channels_last)]


class Convolution2d(_Convolution[Convolution2dDescriptor]):
    """Its weights have the input's layout."""


class DepthwiseConvolution2d(_Convolution[DepthwiseConvolution2dDescriptor]):
    def get_channel_axis(self, parameters: DepthwiseConvolution2dDescriptor, weights: TensorInfo) -> int:
        return 3

    def get_weight_axes(self, parameters: DepthwiseConvolution2dDescriptor) -> Shape:
        return 3, 1, 2, 0

    def infer_output_shapes(self, parameters: DepthwiseConvolution2dDescriptor, inputs: Infos) -> list[Shape]:
        check_argument(inputs[1].shape[:1] == (1,), f"the weights' first size must be 1, got shape {inputs[1].shape}")
        return super().infer_output_shapes(parameters, inputs)


class TransposeConvolution2d(ContractionLayer[TransposeConvolution2dDescriptor]):
    """A convolution that computes each stride phase as separate channels, which are then interleaved as pixels."""

    def infer_output_shapes(self, parameters: TransposeConvolution2dDescriptor, inputs: Infos) -> list[Shape]:
        source, weights = (parameters.to_channels_last(info.shape) for info in inputs[:2])
        check_argument(min(parameters.strides) > 0, f"stride_y and stride_x must be positive, got {parameters.strides}")
        check_argument(min(map(min, parameters.pads)) >= 0, f"pads cannot be negative, got {parameters.pads}")
        check_argument(
            weights[3] == source[3], f"the weights read {weights[3]} channels, and the input has {source[3]}"
        )
        axes = zip(source[1:3], weights[1:3], parameters.strides, parameters.pads, strict=True)
        sizes = tuple((size - 1) * stride + window - sum(pads) for size, window, stride, pads in axes)
        if parameters.output_shape_enabled:
            sizes = parameters.to_channels_last(tuple(parameters.output_shape))[1:3]
        check_argument(all(n > 0 for n in sizes), f"the output's height and width must be positive, got {sizes}")
        return [parameters.from_channels_last((source[0], *sizes, weights[0]))]

    def lower_layer(self, parameters: TransposeConvolution2dDescriptor, inputs: Values, outputs: Infos) -> list[Value]:
        to_channels_last, from_channels_last = parameters.layout_axes()
        source, weights = (builder.transpose(value, to_channels_last) for value in inputs[:2])
        batch_size, *sizes, channels = parameters.to_channels_last(outputs[0].shape)
        strides, bias = parameters.strides, inputs[2:]
        crop = [make_range(before, before + n) for (before, _), n in zip(parameters.pads, sizes, strict=True)]
        rows, columns = (max(ceil_div(crop[i].stop, strides[i]), source.shape[i + 1]) for i in (0, 1))

        def convolve_phases(*phases: range) -> Value:
            """Returns the shape (batch × rows, columns, row phases, column phases × channels)."""
            info = outputs[0].with_shape((batch_size * rows, columns, len(phases[0]), len(phases[1]) * channels))
            taps = [ceil_div(weights.shape[i + 1] - phases[i].start, strides[i]) for i in (0, 1)]
            bias_shape = len(phases[0]) * len(phases[1]), channels
            biases = [builder.reshape(builder.broadcast_to(b, bias_shape), [math.prod(bias_shape)]) for b in bias]
            if not bias and min(taps) < 1:
                return builder.full(0, info, source)
            if min(taps) < 1:
                phase_bias = builder.convert_value(builder.reshape(biases[0], info.shape[2:]), info)
                return builder.broadcast_to(phase_bias, info.shape)
            pads = (taps[0] - 1, rows - source.shape[1]), (taps[1] - 1, columns - source.shape[2])
            operands = [source, _select_phase_weights(weights, strides, phases, taps), *biases]
            return builder.reshape(builder.convolve(operands, (1, 1), (1, 1), pads, info), info.shape)

        row_groups, column_groups = (_group_phases(weights, i + 1, strides[i]) for i in (0, 1))
        blocks = [builder.concatenate([convolve_phases(y, x) for x in column_groups], 3) for y in row_groups]
        interleaved = builder.concatenate([builder.transpose(block, (0, 2, 1, 3)) for block in blocks], 1)
        image = builder.reshape(interleaved, (batch_size, rows * strides[0], columns * strides[1], channels))
        cropped = builder.slice_ranges(image, [make_range(0, batch_size), *crop, range(channels)])
        return [builder.transpose(cropped, from_channels_last)]


def _group_phases(weights: Value, axis: int, stride: int) -> list[range]:
    """Later phases may have one tap fewer. Floats cannot pad them with a zero tap, which would spread NaN."""
    remainder = weights.shape[axis] % stride
    return (
        [range(remainder), range(remainder, stride)]
        if remainder and weights.info.data_type.is_float
        else [range(stride)]
    )


def _select_phase_weights(weights: Value, strides: Shape, phases: Sequence[range], taps: Sequence[int]) -> Value:
    """One filter per stride phase: every stride-th tap, in reverse order."""
    channels, *_, depth = weights.shape
    index_maps = [IndexMap(len(phases[0]), 1), IndexMap(len(phases[1]), 2), IndexMap(channels, 0)]
    index_maps += [IndexMap(taps[0], 1, -strides[0]), IndexMap(taps[1], 2, -strides[1]), IndexMap(depth, 3)]
    origin = (0, *(phases[i].start + (taps[i] - 1) * strides[i] for i in (0, 1)), 0)
    phase_weights = builder.strided_copy(builder.view(weights, replace(weights.info, scales=())), index_maps, origin)
    phase_count = len(phases[0]) * len(phases[1])
    info = replace(weights.info, shape=(phase_count * channels, *taps, depth), scales=weights.info.scales * phase_count)
    return builder.view(phase_weights, info)
