"""Layers that do not read their input's values: Fill, Shape and Rank."""

from dataclasses import dataclass

import numpy as np

from tvmnn.ir import builder
from tvmnn.ir.shapes import check_argument
from tvmnn.ir.values import Value, make_constant
from tvmnn.layers.base import ALL_TYPES, INDEX_TYPES, BaseDescriptor, Infos, Layer, Values, check_same_type
from tvmnn.layers.indexing import check_shape_tensor
from tvmnn.layers.slicing import check_fill_value
from tvmnn.support.errors import InvalidArgumentError
from tvmnn.tensors import Shape, TensorInfo


@dataclass(slots=True)
class FillDescriptor(BaseDescriptor):
    """The input is the shape, which the output's info must match. `value` is a real number."""

    value: int | float = 0.0


class Fill(Layer[FillDescriptor]):
    def infer_output_shapes(self, parameters: FillDescriptor, inputs: Infos) -> list[Shape]:
        raise InvalidArgumentError("the output of Fill needs a tensor info")

    def check_types(self, parameters: FillDescriptor, inputs: Infos, outputs: Infos) -> None:
        check_same_type(inputs, INDEX_TYPES)
        check_same_type(outputs, ALL_TYPES)
        check_fill_value("value", parameters.value, outputs[0])

    def check_shapes(self, parameters: FillDescriptor, inputs: Infos, outputs: Infos) -> None:
        expected = (len(outputs[0].shape),)
        check_argument(inputs[0].shape == expected, f"the input must have shape {expected}, got {inputs[0].shape}")

    def lower_layer(self, parameters: FillDescriptor, inputs: Values, outputs: Infos) -> list[Value]:
        check_shape_tensor(inputs[0], outputs[0].shape)
        return [builder.full(parameters.value, outputs[0], inputs[0])]


class ShapeOf(Layer[BaseDescriptor]):
    name = "Shape"

    def get_output_values(self, shape: Shape) -> Shape:
        return shape

    def infer_output_shapes(self, parameters: BaseDescriptor, inputs: Infos) -> list[Shape]:
        return [(len(self.get_output_values(inputs[0].shape)),)]

    def infer_output_infos(self, parameters: BaseDescriptor, inputs: Infos) -> list[TensorInfo]:
        return list(map(builder.INDEX.with_shape, self.infer_output_shapes(parameters, inputs)))

    def check_types(self, parameters: BaseDescriptor, inputs: Infos, outputs: Infos) -> None:
        check_same_type(inputs, ALL_TYPES)
        check_same_type(outputs, INDEX_TYPES)

    def lower_layer(self, parameters: BaseDescriptor, inputs: Values, outputs: Infos) -> list[Value]:
        values = np.array(self.get_output_values(inputs[0].shape), outputs[0].dtype)
        return [make_constant(values.reshape(outputs[0].shape))]


class Rank(ShapeOf):
    """The output is a scalar, or has shape (1,)."""

    def get_output_values(self, shape: Shape) -> Shape:
        return (len(shape),)

    def check_shapes(self, parameters: BaseDescriptor, inputs: Infos, outputs: Infos) -> None:
        check_argument(outputs[0].shape in ((), (1,)), f"the output's shape must be () or (1,), got {outputs[0].shape}")
