"""Convolution3d: a two-dimensional convolution whose channels hold the planes that the window covers."""

from dataclasses import dataclass

from tvmnn.ir import builder
from tvmnn.ir.ops.contraction import convolved_shape
from tvmnn.ir.ops.strided_copy import IndexMap
from tvmnn.ir.shapes import check_argument
from tvmnn.ir.values import Value
from tvmnn.layers.base import Infos, Values, split_image
from tvmnn.layers.contractions import ContractionLayer
from tvmnn.layers.convolution import DilatedDescriptor
from tvmnn.tensors import DataLayout, Shape, TensorInfo


@dataclass(slots=True)
class Convolution3dDescriptor(DilatedDescriptor):
    """The weights are (depth, height, width, inputs, outputs) in either layout."""

    data_layout: DataLayout = DataLayout.NDHWC
    pad_front: int = 0
    pad_back: int = 0
    stride_z: int = 1
    dilation_z: int = 1


class Convolution3d(ContractionLayer[Convolution3dDescriptor]):
    def get_channel_axis(self, parameters: Convolution3dDescriptor, weights: TensorInfo) -> int:
        return 4

    def infer_output_shapes(self, parameters: Convolution3dDescriptor, inputs: Infos) -> list[Shape]:
        before, (depth, *plane), after = split_image(inputs[0].shape, parameters.data_layout, 3)
        check_argument(len(inputs[1].shape) == 5, f"the weights must have rank 5, got shape {inputs[1].shape}")
        batch_size, channels = (*before, *after)
        planes, *window, weight_channels, filters = inputs[1].shape
        check_argument(weight_channels == channels, f"the weights read {weight_channels} channels, not {channels}")
        depth_pads = (parameters.pad_front, parameters.pad_back), (0, 0)
        geometry = (parameters.stride_z, 1), (parameters.dilation_z, 1), depth_pads
        depth = convolved_shape((1, depth, 1, 1), (1, planes, 1, 1), *geometry)[1]
        geometry = parameters.strides, parameters.dilations, parameters.pads
        sizes = depth, *convolved_shape((1, *plane, channels), (filters, *window, channels), *geometry)[1:3]
        return [(batch_size, *sizes, filters) if after else (batch_size, filters, *sizes)]

    def lower_layer(self, parameters: Convolution3dDescriptor, inputs: Values, outputs: Infos) -> list[Value]:
        x, weights, *bias = inputs
        is_channels_last = parameters.data_layout.channels_last
        depth_axis, height_axis, width_axis, channel_axis = (1, 2, 3, 4) if is_channels_last else (2, 3, 4, 1)
        batch_size, height, width = x.shape[0], x.shape[height_axis], x.shape[width_axis]
        depth = outputs[0].shape[depth_axis]
        planes, *window, channels, filters = weights.shape
        index_maps = [IndexMap(batch_size, 0), IndexMap(depth, depth_axis, parameters.stride_z)]
        index_maps += [IndexMap(height, height_axis), IndexMap(width, width_axis)]
        index_maps += [IndexMap(planes, depth_axis, parameters.dilation_z), IndexMap(channels, channel_axis)]
        origin = [-parameters.pad_front * (axis == depth_axis) for axis in range(5)]
        stacked = builder.strided_copy(x, index_maps, origin)
        operands = [
            builder.reshape(stacked, (batch_size * depth, height, width, planes * channels)),
            builder.reshape(builder.transpose(weights, (4, 1, 2, 0, 3)), (filters, *window, planes * channels)),
        ]
        flat = builder.convolve([*operands, *bias], parameters.strides, parameters.dilations, parameters.pads, *outputs)
        volume = builder.reshape(flat, (batch_size, depth, *flat.shape[1:]))
        return [volume if is_channels_last else builder.transpose(volume, (0, 4, 1, 2, 3))]
