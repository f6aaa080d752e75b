"""Small float32 networks for `precision="float16"`, and random kernels that allow float16."""

import functools
from dataclasses import replace

import numpy as np

import tvmnn as nn
from tests.graphs import F32
from tests.schedules.contractions import F16, draw_convolution, draw_matmul, draw_winograd
from tvmnn.compiler.driver import lower_graph
from tvmnn.hardware.target import Platform
from tvmnn.ir import builder
from tvmnn.ir.graph import Graph
from tvmnn.ir.ops.base import ReduceOp
from tvmnn.ir.scalar_expr import Op
from tvmnn.ir.values import Value, make_constant
from tvmnn.layers.base import lower_layer
from tvmnn.passes.context import CompileOptions

FLOAT16 = CompileOptions(precision="float16")


def get_target_platform(target="cortex-a76", threads=1):
    return Platform(nn.Backend.CPU_ACC, nn.find_target(target), threads)


def lower_to_float16(graph, target="cortex-a76"):
    return lower_graph(graph, get_target_platform(target), FLOAT16)


def make_random_array(*shape, scale=1.0):
    return (np.random.default_rng(shape).standard_normal(shape) * scale).astype(np.float32)


def trace_function(function, *shapes):
    inputs = [Value(nn.TensorInfo(shape, F32)) for shape in shapes]
    return Graph.trace(inputs, [function(*inputs)])


def convolve(x, channels, window=1, stride=1, is_depthwise=False, gain=1.0):
    depth = 1 if is_depthwise else x.shape[3]
    weights = make_random_array(channels, window, window, depth, scale=gain / np.sqrt(window * window * depth))
    operands = [x, make_constant(weights), make_constant(make_random_array(channels, scale=0.2))]
    return builder.convolve(operands, (stride, stride), (1, 1), ((window // 2,) * 2,) * 2, builder.FLOAT)


def project(x, channels, gain=1.0):
    weights = make_random_array(channels, x.shape[-1], scale=gain / np.sqrt(x.shape[-1]))
    return builder.matmul([x, make_constant(weights)], True, builder.FLOAT)


def apply_layer(layer_type, descriptor, x):
    return lower_layer(layer_type, descriptor, [x], None, layer_type.name.lower())[0]


map_values = builder.map_elementwise


def build_mobile_block(image):
    """Channels-first input, SiLU, hard-swish, a residual, a squeeze-and-excitation, pooling and a resize."""
    x = convolve(builder.transpose(image, builder.TO_CHANNELS_LAST), 12, 3, 2)
    x = map_values(lambda v: v * v.apply_op(Op.SIGMOID), x)
    y = map_values(lambda v: v * (v + 3).clamp(0, 6) / 6, convolve(x, 12, 3, is_depthwise=True))
    gate = map_values(lambda v: v.apply_op(Op.SIGMOID), convolve(builder.reduce(y, (1, 2), ReduceOp.MEAN), 12))
    x = map_values(lambda a, b: a + b, x, convolve(map_values(lambda a, b: a * b, y, gate), 12))
    pooling = nn.Pooling2dDescriptor(
        pool_width=2, pool_height=2, stride_x=2, stride_y=2, data_layout=nn.DataLayout.NHWC
    )
    resize = nn.ResizeDescriptor(x.shape[2], x.shape[1], nn.ResizeMethod.BILINEAR, nn.DataLayout.NHWC)
    coarse = apply_layer(nn.LayerType.RESIZE, resize, apply_layer(nn.LayerType.POOLING2D, pooling, x))
    return convolve(builder.concatenate([x, map_values(lambda v: v.apply_op(Op.TANH), coarse)], 3), 9, 3, 2)


def build_attention(x, mask):
    """A layer normalization with a tiny epsilon, an additive mask that may be -3e38, a softmax and a GELU."""
    x = project(x, 24, gain=300)  # Its squares exceed float16's range.
    centered = map_values(lambda a, b: a - b, x, builder.reduce(x, (1,), ReduceOp.MEAN))
    variance = builder.reduce(map_values(lambda v: v * v, centered), (1,), ReduceOp.MEAN)
    x = map_values(lambda a, b: a / (b + 1e-12).apply_op(Op.SQRT), centered, variance)
    scores = builder.matmul([project(x, 16), project(x, 16, gain=0.5)], True, builder.FLOAT)
    weights = apply_layer(
        nn.LayerType.SOFTMAX, nn.SoftmaxDescriptor(), map_values(lambda a, b: a / 4 + b, scores, mask)
    )
    hidden = project(builder.matmul([weights, x], False, builder.FLOAT), 40, gain=3)
    return project(map_values(lambda v: v * 0.5 * ((v / 2**0.5).apply_op(Op.ERF) + 1), hidden), 10)


def make_attention_inputs():
    mask = np.where(np.arange(40) < 33, 0, np.finfo(np.float32).min).astype(np.float32)
    return [make_random_array(40, 20), mask[None]]


def build_saturating_layers(x, activation, gain):
    """A hidden layer whose values are about `gain`, and an activation that bounds them."""
    return project(map_values(activation, project(x, 24, gain)), 8)


def allow_float16(graph, rng):
    """The one contraction of `graph`, with float16 arithmetic, and each of its tensors in either float type."""
    (node,) = graph.nodes
    op = node.operation

    def convert_value(value, slot):
        data_type = F16 if slot == 1 and value.array is not None else [F32, F16, F16][rng.integers(3)]
        if slot > 1:
            return value
        info = replace(value.info, data_type=data_type)
        return Value(info, array=None if value.array is None else value.array.astype(info.dtype))

    operands = [convert_value(value, slot) for slot, value in enumerate(node.inputs)]
    op = replace(op, allows_float16=True).bind_types([value.info for value in operands], op.outputs)
    return Graph.of(op, {slot: value.array for slot, value in enumerate(operands) if value.array is not None})


FLOAT_KERNELS = [
    functools.partial(draw_convolution, data_types=[F32, F16]),
    functools.partial(draw_convolution, depthwise=True, data_types=[F32, F16]),
    functools.partial(draw_matmul, data_types=[F32, F16]),
    draw_winograd,
]
