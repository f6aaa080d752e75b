"""Sums of products: convolution and matrix multiplication, with their fused epilogues."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tvmnn.hardware.target import CpuTarget
from tvmnn.ir.ops.base import Operand, PrimitiveOp
from tvmnn.ir.scalar_expr import ScalarExpr, encode_value, get_storage_dtype
from tvmnn.ir.shapes import check_argument
from tvmnn.support.integers import ceil_div
from tvmnn.support.sizes import estimate_size
from tvmnn.tensors import Shape, TensorInfo

Pads = tuple[tuple[int, int], tuple[int, int]]

#: A register tile multiplies each loaded weight by about this many rows.
_ROWS_PER_LOAD = 6


@dataclass(frozen=True)
class Epilogue:
    """Clamps a sum's real value, bias included, encodes it as `output_info`, and then applies `post_ops`.

    `output_info` has the type and quantization of the layer's own output, and no shape. It can be a float for an
    integer sum. Operand 0 of `post_ops` is the encoded value, and the others are the stored `epilogue_inputs`.
    """

    output_info: TensorInfo
    low: float | None = None
    high: float | None = None
    post_ops: ScalarExpr | None = None

    @property
    def bounds(self) -> tuple[float, float]:
        return -np.inf if self.low is None else self.low, np.inf if self.high is None else self.high

    @property
    def expr(self) -> ScalarExpr:
        """The whole epilogue as one expression. Operand 0 is the real value, as a float32."""
        encoded = encode_value(ScalarExpr.operand(0, "float32").clamp(*self.bounds), self.output_info)
        return encoded if self.post_ops is None else self.post_ops.substitute_operands({0: encoded})

    def get_quantized_range(self) -> tuple[int, int]:
        """For a quantized `output_info`, the clamp as the minimum and the maximum stored value."""
        info, limits = self.output_info, np.iinfo(get_storage_dtype(self.output_info))
        scaled = (np.array(self.bounds, np.float32) / np.float32(info.scale)).astype(np.float64)
        low, high = np.clip(np.trunc(scaled + np.copysign(0.5, scaled)) + info.offset, limits.min, limits.max)
        return int(low), int(high)


@dataclass(frozen=True)
class Contraction(PrimitiveOp):
    """The last axis of the result holds the channels, and `bias` has a value for each.

    Either `source` and `weights` are floats, and are summed in float32, or each is int8 or uint8. Then
    the products of (value - offset) and an int32 bias are summed exactly, and the real value is that times `scales`.
    With `allows_float16`, both may instead be rounded to float16 and summed in it, unless the weights are constant
    float32 values.
    """

    has_bias: bool
    epilogue: Epilogue

    @property
    def source(self) -> Operand:
        return self.operands[0]

    @property
    def weights(self) -> Operand:
        return self.operands[1]

    @property
    def bias(self) -> Operand | None:
        return self.operands[2] if self.has_bias else None

    @property
    def epilogue_inputs(self) -> tuple[Operand, ...]:
        """The epilogue's inputs. Each has the result's rank, and broadcasts to its shape."""
        return self.operands[2 + self.has_bias :]

    @property
    def is_integer(self) -> bool:
        return self.source.info.is_quantized()

    @property
    def channels(self) -> int:
        return self.result.shape[-1]

    @property
    def row_count(self) -> int:
        """The number of results that each weight contributes to."""
        return math.prod(self.result.shape[:-1])

    def is_weight_bound(self, target: CpuTarget) -> bool:
        """Whether halving the weights' traffic saves more cycles than widening them in the inner loop costs."""
        conversion_cycles = ceil_div(estimate_size(self.row_count), _ROWS_PER_LOAD) * 4 / target.vector_bytes
        saved_cycles = 2 / min(target.l2_fill_bytes_per_cycle, target.memory_bytes_per_cycle)
        is_large = 4 * estimate_size(self.weights.info.get_num_elements()) > target.l1_cache
        return target.converts_float16 and is_large and conversion_cycles / target.multiplies_per_cycle < saved_cycles

    @property
    def scales(self) -> NDArray[np.float64]:
        """For each channel, the real value of one unit of an integer sum."""
        weights = np.array(self.weights.info.get_quantization_scales(), np.float32).astype(np.float64)
        return np.broadcast_to(weights * float(np.float32(self.source.info.scale)), self.channels)


@dataclass(frozen=True)
class Convolution(Contraction):
    """Shapes: source (N, H, W, C), weights (channels, window H, window W, C / groups), result (N, H', W', channels).

    Pairs give the height first. Padding is real zero. Channel c reads group c // (channels / groups).
    """

    strides: tuple[int, int]
    dilations: tuple[int, int]
    pads: Pads

    @property
    def window(self) -> tuple[int, int]:
        return self.weights.info.shape[1], self.weights.info.shape[2]

    @property
    def group_depth(self) -> int:
        """How many source channels each result channel reads."""
        return self.weights.info.shape[3]

    @property
    def groups(self) -> int:
        return self.source.info.shape[3] // self.group_depth

    @property
    def group_channels(self) -> int:
        """The result's channels in each group. In a depthwise convolution, this is the depth multiplier."""
        return self.channels // self.groups

    @property
    def is_depthwise(self) -> bool:
        return self.group_depth == 1 and self.groups > 1

    def has_valid_shapes(self) -> bool:
        shapes = self.inputs[0].shape, self.inputs[1].shape
        return self.result.shape == convolved_shape(*shapes, self.strides, self.dilations, self.pads)


def convolved_shape(source: Shape, weights: Shape, strides: Shape, dilations: Shape, pads: Pads) -> Shape:
    check_argument(len(source) == len(weights) == 4, f"input and weights must have rank 4, got {source} and {weights}")
    check_argument(min(*strides, *dilations) > 0, f"strides {strides} and dilations {dilations} must be positive")
    check_argument(all(pad >= 0 for pair in pads for pad in pair), f"pads cannot be negative, got {pads}")
    depth, channels = source[3], weights[0]
    check_argument(
        min(depth, *weights) > 0 and depth % weights[3] == 0 and channels % (depth // weights[3]) == 0,
        f"weights for {channels} outputs that each read {weights[3]} channels do not fit an input with {depth}",
    )
    axes = zip(source[1:3], weights[1:3], dilations, pads, strict=True)
    slacks = [size + sum(pair) - (window - 1) * dilation - 1 for size, window, dilation, pair in axes]
    reason = f"the window {weights[1:3]} is larger than input {source[1:3]} with pads {pads}"
    check_argument(all(slack >= 0 for slack in slacks), reason)
    return (source[0], *(slack // stride + 1 for slack, stride in zip(slacks, strides, strict=True)), channels)


@dataclass(frozen=True)
class MatMul(Contraction):
    """Shapes: source (batch, rows, depth), weights (batch, depth, channels), result (batch, rows, channels).

    If `transposed`, the weights are (batch, channels, depth). Weights that all rows share have a batch of 1.
    """

    transposed: bool

    @property
    def depth(self) -> int:
        return self.source.info.shape[2]

    @property
    def row_count(self) -> int:
        return super().row_count // self.weights.info.shape[0]

    def has_valid_shapes(self) -> bool:
        source, weights, result = self.inputs[0].shape, self.inputs[1].shape, self.result.shape
        matrix = (source[-1], result[-1])[:: -1 if self.transposed else 1]
        return source[:-1] == result[:2] and weights == (result[0], *matrix)
