"""Layers that rearrange elements: Reshape, Transpose, Permute, ChannelShuffle, SpaceToDepth and DepthToSpace."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from tvmnn.ir import builder
from tvmnn.ir.shapes import check_argument, resolve_axis
from tvmnn.ir.values import Value
from tvmnn.layers.base import ALL_TYPES, BaseDescriptor, D, Infos, Layer, TracedLayer, Values, split_image
from tvmnn.support.sizes import assume_equal
from tvmnn.tensors import DataLayout, Shape


class DataMovementLayer(TracedLayer[D]):
    """Moves the values of its first input, and requantizes them if the output differs."""

    data_types = ALL_TYPES


@dataclass(slots=True)
class ReshapeDescriptor(BaseDescriptor):
    target_shape: Sequence[int] = field(default_factory=list)


class Reshape(DataMovementLayer[ReshapeDescriptor]):
    def build_output(self, parameters: ReshapeDescriptor, inputs: Values) -> Value:
        shape, target = inputs[0].shape, tuple(parameters.target_shape)
        is_valid = all(size >= 0 for size in target) and assume_equal(math.prod(shape), math.prod(target))
        check_argument(is_valid, f"cannot reshape {shape} to {target}")
        return builder.reshape(inputs[0], target)


@dataclass(slots=True)
class ChannelShuffleDescriptor(BaseDescriptor):
    """The axis is split into `num_groups` groups, which are then interleaved."""

    num_groups: int = 0
    axis: int = 0


class ChannelShuffle(DataMovementLayer[ChannelShuffleDescriptor]):
    def build_output(self, parameters: ChannelShuffleDescriptor, inputs: Values) -> Value:
        shape, groups = inputs[0].shape, parameters.num_groups
        axis = resolve_axis(parameters.axis, len(shape))
        size = shape[axis]
        check_argument(groups > 0 and size % groups == 0, f"{size} channels are not divisible into {groups} groups")
        split = math.prod(shape[:axis]), groups, size // groups, math.prod(shape[axis + 1 :])
        return builder.reshape(builder.transpose(builder.reshape(inputs[0], split), (0, 2, 1, 3)), shape)


@dataclass(slots=True)
class SpaceToDepthDescriptor(BaseDescriptor):
    """The output channels are ordered by block row, then block column, then input channel."""

    block_size: int = 1
    data_layout: DataLayout = DataLayout.NHWC


@dataclass(slots=True)
class DepthToSpaceDescriptor(SpaceToDepthDescriptor):
    """The inverse of SpaceToDepth."""


class SpaceToDepth(DataMovementLayer[SpaceToDepthDescriptor]):
    def build_output(self, parameters: SpaceToDepthDescriptor, inputs: Values) -> Value:
        image, block = _to_channels_last(inputs[0], parameters), parameters.block_size
        batch_size, height, width, depth = image.shape
        check_argument(height % block == width % block == 0, f"{height}×{width} is not divisible by block_size {block}")
        rows = builder.reshape(image, (batch_size * height // block, block, width // block, block * depth))
        return _restore_image(rows, (batch_size, height // block, width // block, block * block * depth), parameters)


class DepthToSpace(DataMovementLayer[DepthToSpaceDescriptor]):
    def build_output(self, parameters: DepthToSpaceDescriptor, inputs: Values) -> Value:
        image, block = _to_channels_last(inputs[0], parameters), parameters.block_size
        batch_size, height, width, depth = image.shape
        check_argument(depth % (block * block) == 0, f"{depth} channels are not divisible into {block}×{block} blocks")
        rows = builder.reshape(image, (batch_size * height, width, block, depth // block))
        return _restore_image(rows, (batch_size, height * block, width * block, depth // block // block), parameters)


def _to_channels_last(image: Value, parameters: SpaceToDepthDescriptor) -> Value:
    split_image(image.shape, parameters.data_layout)
    check_argument(parameters.block_size > 0, f"block_size must be positive, got {parameters.block_size}")
    return image if parameters.data_layout.channels_last else builder.transpose(image, builder.TO_CHANNELS_LAST)


def _restore_image(rows: Value, shape: Shape, parameters: SpaceToDepthDescriptor) -> Value:
    """Swaps the two middle axes of `rows`, reshapes to `shape`, and restores the data layout."""
    image = builder.reshape(builder.transpose(rows, (0, 2, 1, 3)), shape)
    return image if parameters.data_layout.channels_last else builder.transpose(image, builder.TO_CHANNELS_FIRST)


@dataclass(slots=True)
class TransposeDescriptor(BaseDescriptor):
    """Output axis i comes from input axis dim_mappings[i], as in NumPy."""

    dim_mappings: Sequence[int] = field(default_factory=list)


@dataclass(slots=True)
class PermuteDescriptor(BaseDescriptor):
    """Input axis i goes to output axis dim_mappings[i]."""

    dim_mappings: Sequence[int] = field(default_factory=list)


P = TypeVar("P", bound=TransposeDescriptor | PermuteDescriptor)


class _Reordering(Layer[P]):
    """Transpose and Permute, whose `dim_mappings` are inverse permutations."""

    data_types = ALL_TYPES

    def get_source_axes(self, parameters: P) -> Sequence[int]:
        return parameters.dim_mappings

    def check_types(self, parameters: P, inputs: Infos, outputs: Infos) -> None:
        super().check_types(parameters, inputs, outputs)
        source, result = inputs[0], outputs[0]
        check_argument(
            source.is_type_space_match(result),
            f"values are not requantized, so the output's quantization (scale {result.scale}, offset "
            f"{result.offset}) must equal the input's (scale {source.scale}, offset {source.offset})",
        )

    def infer_output_shapes(self, parameters: P, inputs: Infos) -> list[Shape]:
        shape, axes = inputs[0].shape, list(parameters.dim_mappings)
        is_permutation = sorted(axes) == list(range(len(shape)))
        check_argument(is_permutation, f"dim_mappings must name each axis of shape {shape} once, got {axes}")
        return [tuple(shape[axis] for axis in self.get_source_axes(parameters))]

    def lower_layer(self, parameters: P, inputs: Values, outputs: Infos) -> list[Value]:
        return [builder.view(builder.transpose(inputs[0], self.get_source_axes(parameters)), outputs[0])]


class Transpose(_Reordering[TransposeDescriptor]):
    """`dim_mappings` lists the source axes."""


class Permute(_Reordering[PermuteDescriptor]):
    def get_source_axes(self, parameters: PermuteDescriptor) -> Sequence[int]:
        return [parameters.dim_mappings.index(axis) for axis in range(len(parameters.dim_mappings))]
