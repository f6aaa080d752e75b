"""FullyConnected and BatchMatMul."""

from dataclasses import dataclass

from tvmnn.ir import builder
from tvmnn.ir.shapes import broadcast_shapes, check_argument
from tvmnn.ir.values import Value
from tvmnn.layers.base import BaseDescriptor, Infos, Values
from tvmnn.layers.contractions import ContractionLayer
from tvmnn.tensors import DataLayout, Shape, TensorInfo


@dataclass(slots=True)
class FullyConnectedDescriptor(BaseDescriptor):
    """The weights are (inputs, outputs), or the reverse if transposed. The input is read as rows of that length."""

    bias_enabled: bool = False
    transpose_weight_matrix: bool = False
    constant_weights: bool = True


class FullyConnected(ContractionLayer[FullyConnectedDescriptor]):
    def get_channel_axis(self, parameters: FullyConnectedDescriptor, weights: TensorInfo) -> int:
        return 0 if parameters.transpose_weight_matrix else 1

    def infer_output_shapes(self, parameters: FullyConnectedDescriptor, inputs: Infos) -> list[Shape]:
        check_argument(len(inputs[1].shape) == 2, f"the weights must have rank 2, got shape {inputs[1].shape}")
        depth, channels = inputs[1].shape[:: -1 if parameters.transpose_weight_matrix else 1]
        count = inputs[0].get_num_elements()
        check_argument(depth and count % depth == 0, f"shape {inputs[0].shape} cannot be split into rows of {depth}")
        return [(count // depth, channels)]

    def lower_layer(self, parameters: FullyConnectedDescriptor, inputs: Values, outputs: Infos) -> list[Value]:
        transposed = parameters.transpose_weight_matrix
        rows = builder.reshape(inputs[0], (outputs[0].shape[0], inputs[1].shape[transposed]))
        return [builder.matmul([rows, *inputs[1:]], transposed, outputs[0])]


@dataclass(slots=True)
class BatchMatMulDescriptor(BaseDescriptor):
    """The matrices are the last two axes, or with a channels-last layout the two before the last.

    As in TensorFlow, the adjoint of a real matrix is its transpose.
    """

    transpose_x: bool = False
    transpose_y: bool = False
    adjoint_x: bool = False
    adjoint_y: bool = False
    data_layout_x: DataLayout = DataLayout.NCHW
    data_layout_y: DataLayout = DataLayout.NCHW

    def axes(self, slot: int, rank: int) -> list[int]:
        """The transposition that puts an operand's rows and columns last."""
        transposed, adjoint = (self.transpose_y, self.adjoint_y) if slot else (self.transpose_x, self.adjoint_x)
        check_argument(not (transposed and adjoint), f"operand {slot} cannot be both transposed and adjoint")
        channels_last = self.data_layout_x.channels_last
        is_consistent = channels_last == self.data_layout_y.channels_last
        layouts = f"{self.data_layout_x.name} and {self.data_layout_y.name}"
        check_argument(is_consistent, f"both layouts or neither must be channels-last, got {layouts}")
        check_argument(rank >= 2 + channels_last, f"an operand's rank must be at least {2 + channels_last}, got {rank}")
        matrix = [rank - 2 - channels_last, rank - 1 - channels_last]
        return [*(axis for axis in range(rank) if axis not in matrix), *matrix[:: -1 if transposed or adjoint else 1]]

    def result_axes(self, rank: int) -> list[int]:
        return [*range(rank - 3), rank - 2, rank - 1, rank - 3] if self.data_layout_x.channels_last else [*range(rank)]


class BatchMatMul(ContractionLayer[BatchMatMulDescriptor]):
    def get_channel_axis(self, parameters: BatchMatMulDescriptor, weights: TensorInfo) -> int:
        return parameters.axes(1, len(weights.shape))[-1]

    def get_sum_axes(self, parameters: BatchMatMulDescriptor, weights: TensorInfo) -> list[int]:
        return parameters.axes(1, len(weights.shape))[-2:-1]

    def infer_output_shapes(self, parameters: BatchMatMulDescriptor, inputs: Infos) -> list[Shape]:
        shapes = [info.shape for info in inputs]
        x, y = (tuple(shapes[slot][axis] for axis in parameters.axes(slot, len(shapes[slot]))) for slot in (0, 1))
        check_argument(x[-1] == y[-2] > 0, f"cannot multiply {x[-2]}×{x[-1]} matrices by {y[-2]}×{y[-1]} ones")
        shape = (*broadcast_shapes([x[:-2], y[:-2]]), x[-2], y[-1])
        return [tuple(shape[axis] for axis in parameters.result_axes(len(shape)))]

    def lower_layer(self, parameters: BatchMatMulDescriptor, inputs: Values, outputs: Infos) -> list[Value]:
        operands = [builder.transpose(x, parameters.axes(slot, len(x.shape))) for slot, x in enumerate(inputs)]
        product = builder.matmul(operands, False, outputs[0])
        return [builder.transpose(product, parameters.result_axes(len(product.shape)))]
