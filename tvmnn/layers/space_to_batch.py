"""SpaceToBatchNd, which pads an image and distributes its pixels over several smaller ones, and its inverse."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tvmnn.ir import builder
from tvmnn.ir.graph import Graph
from tvmnn.ir.ops.strided_copy import IndexMap
from tvmnn.ir.shapes import check_argument
from tvmnn.ir.values import Node, Value, emit_op, inherit_names
from tvmnn.layers.base import BaseDescriptor, Infos, Layer, LayerOp, Values, get_layer_producer
from tvmnn.layers.layer_type import LayerType
from tvmnn.layers.rearrangement import DataMovementLayer
from tvmnn.tensors import DataLayout, Shape


@dataclass(slots=True)
class SpaceToBatchNdDescriptor(BaseDescriptor):
    """Both lists give the height first. A rank 3 input has one spatial axis, and one entry in each."""

    block_shape: Sequence[int] = field(default_factory=lambda: [1, 1])
    pad_list: Sequence[tuple[int, int]] = field(default_factory=lambda: [(0, 0), (0, 0)])
    data_layout: DataLayout = DataLayout.NCHW

    def spatial_axes(self) -> range:
        first_axis = 1 if self.data_layout.channels_last else 2
        return range(first_axis, first_axis + len(self.block_shape))


class SpaceToBatchNd(Layer[SpaceToBatchNdDescriptor]):
    def infer_output_shapes(self, parameters: SpaceToBatchNdDescriptor, inputs: Infos) -> list[Shape]:
        shape, blocks, pads = list(inputs[0].shape), list(parameters.block_shape), list(parameters.pad_list)
        layout = parameters.data_layout.name
        check_argument(layout in ("NCHW", "NHWC"), f"data_layout must be NCHW or NHWC, got {layout}")
        check_argument(len(shape) in (3, 4), f"the input must have rank 3 or 4, got shape {inputs[0].shape}")
        check_argument(
            len(blocks) == len(pads) == len(shape) - 2,
            f"block_shape and pad_list need one entry for each of the {len(shape) - 2} spatial axes, "
            f"got {blocks} and {pads}",
        )
        check_argument(min(blocks) > 0, f"block_shape must be positive, got {blocks}")
        check_argument(min(map(min, pads)) >= 0, f"pad_list cannot be negative, got {pads}")
        for axis, block, pad in zip(parameters.spatial_axes(), blocks, pads, strict=True):
            padded = shape[axis] + sum(pad)
            check_argument(padded % block == 0, f"the padded size {padded} is not a multiple of block_shape {block}")
            shape[axis] = padded // block
        return [(shape[0] * math.prod(blocks), *shape[1:])]

    def lower_layer(self, parameters: SpaceToBatchNdDescriptor, inputs: Values, outputs: Infos) -> list[Value]:
        sizes = (inputs[0].shape[0], *outputs[0].shape[1:])
        blocks = dict(zip(parameters.spatial_axes(), parameters.block_shape, strict=True))
        pads = dict(zip(parameters.spatial_axes(), parameters.pad_list, strict=True))
        within_block = [IndexMap(block, axis) for axis, block in blocks.items()]
        across_blocks = [IndexMap(size, axis, blocks.get(axis, 1)) for axis, size in enumerate(sizes)]
        origin = tuple(-pads[axis][0] if axis in pads else 0 for axis in range(len(sizes)))
        return [builder.strided_copy(inputs[0], [*within_block, *across_blocks], origin, result=outputs[0])]


@dataclass(slots=True)
class BatchToSpaceNdDescriptor(BaseDescriptor):
    """Both lists give the height first. A rank 3 input has one spatial axis, and one entry in each."""

    block_shape: Sequence[int] = field(default_factory=lambda: [1, 1])
    crops: Sequence[tuple[int, int]] = field(default_factory=lambda: [(0, 0), (0, 0)])
    data_layout: DataLayout = DataLayout.NCHW


class BatchToSpaceNd(DataMovementLayer[BatchToSpaceNdDescriptor]):
    def build_output(self, parameters: BatchToSpaceNdDescriptor, inputs: Values) -> Value:
        shape, blocks, crops = inputs[0].shape, list(parameters.block_shape), list(parameters.crops)
        check_argument(
            len(shape) in (3, 4) and len(blocks) == len(crops) == len(shape) - 2,
            f"block_shape and crops need an entry for each spatial axis of shape {shape}, got {blocks} and {crops}",
        )
        check_argument(
            min(blocks) > 0 <= min(map(min, crops)),
            f"block_shape must be positive and crops cannot be negative, got {blocks} and {crops}",
        )
        batch_size, remainder = divmod(shape[0], math.prod(blocks))
        check_argument(remainder == 0, f"the batch {shape[0]} is not a multiple of block_shape {blocks}")
        first_axis = 1 if parameters.data_layout.channels_last else 2
        sizes = [batch_size, *shape[1:]]
        split = builder.reshape(inputs[0], [*blocks, *sizes])
        order, crop_ranges = [[len(blocks) + axis] for axis in range(len(sizes))], [range(size) for size in sizes]
        for axis, (block, (before, after)) in enumerate(zip(blocks, crops, strict=True), first_axis):
            order[axis].append(axis - first_axis)
            sizes[axis] *= block
            check_argument(before + after < sizes[axis], f"the crops {crops} leave axis {axis} empty")
            crop_ranges[axis] = range(before, sizes[axis] - after)
        merged = builder.reshape(builder.transpose(split, [axis for group in order for axis in group]), sizes)
        return builder.slice_ranges(merged, crop_ranges)

    def canonicalize_node(self, node: Node[LayerOp], graph: Graph) -> Value | None:
        """Fuses SpaceToBatchNd, a convolution and BatchToSpaceNd: TensorFlow's form of a dilated convolution."""
        producer = get_layer_producer(node.inputs[0], LayerType.CONVOLUTION2D, LayerType.DEPTHWISE_CONVOLUTION2D)
        space_to_batch = get_layer_producer(producer.inputs[0], LayerType.SPACE_TO_BATCH_ND) if producer else None
        if not (producer and space_to_batch) or graph.is_shared(node.inputs[0]):
            return None
        if not all(end.inputs[0].info.is_type_space_match(end.outputs[0].info) for end in (space_to_batch, node)):
            return None
        split, convolution, merge = (layer.operation.parameters for layer in (space_to_batch, producer, node))
        is_dense = (convolution.strides, convolution.dilations, convolution.pads) == ((1, 1), (1, 1), ((0, 0), (0, 0)))
        layouts, blocks = {split.data_layout, convolution.data_layout, merge.data_layout}, list(merge.block_shape)
        if not is_dense or len(layouts) > 1 or list(split.block_shape) != blocks:
            return None
        top, bottom, left, right = np.subtract(split.pad_list, merge.crops).ravel().tolist()
        if min(top, bottom, left, right) < 0:
            return None
        convolution = replace(convolution, pad_top=top, pad_bottom=bottom, pad_left=left, pad_right=right)
        convolution.dilation_y, convolution.dilation_x = blocks
        dilated = replace(producer.operation, parameters=convolution)
        result = emit_op(dilated, [space_to_batch.inputs[0], *producer.inputs[1:]], node.outputs[0].info)
        return inherit_names(result, space_to_batch, producer, node)
