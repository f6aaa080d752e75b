"""Resize: nearest-neighbour and bilinear scaling of an image."""

from dataclasses import dataclass
from enum import auto

from tvmnn.ir.ops import resize
from tvmnn.ir.shapes import check_argument
from tvmnn.ir.values import Value, emit_op
from tvmnn.layers.base import BaseDescriptor, Infos, Layer, Values, split_image
from tvmnn.support.serialization import NamedEnum
from tvmnn.tensors import DataLayout, Shape


class ResizeMethod(NamedEnum):
    BILINEAR = auto()
    NEAREST_NEIGHBOR = auto()


@dataclass(slots=True)
class ResizeDescriptor(BaseDescriptor):
    target_width: int = 0
    target_height: int = 0
    method: ResizeMethod = ResizeMethod.NEAREST_NEIGHBOR
    data_layout: DataLayout = DataLayout.NCHW
    align_corners: bool = False
    half_pixel_centers: bool = False


class Resize(Layer[ResizeDescriptor]):
    def infer_output_shapes(self, parameters: ResizeDescriptor, inputs: Infos) -> list[Shape]:
        before, sizes, after = split_image(inputs[0].shape, parameters.data_layout)
        check_argument(all(size > 0 for size in sizes), f"an image of shape {inputs[0].shape} has no pixels")
        target = (parameters.target_height, parameters.target_width)
        check_argument(all(n > 0 for n in target), f"target_height and target_width must be positive, got {target}")
        has_conflict = parameters.align_corners and parameters.half_pixel_centers
        check_argument(not has_conflict, "align_corners and half_pixel_centers cannot both be set")
        return [(*before, *target, *after)]

    def lower_layer(self, parameters: ResizeDescriptor, inputs: Values, outputs: Infos) -> list[Value]:
        axis, is_bilinear = 2 - parameters.data_layout.channels_last, parameters.method is ResizeMethod.BILINEAR
        op = resize.Resize(axis, is_bilinear, parameters.align_corners, parameters.half_pixel_centers)
        return [emit_op(op, inputs, outputs[0])]
