"""Seeded random graphs of one contraction or one expression."""

import numpy as np

import tvmnn as nn
from tests.schedules.cases import draw_size, pick_one
from tvmnn.ir import builder
from tvmnn.ir.graph import Graph
from tvmnn.ir.ops.contraction import Convolution, Epilogue, MatMul, convolved_shape
from tvmnn.ir.scalar_expr import Op, ScalarExpr, decode_value, encode_value, get_storage_dtype
from tvmnn.ir.values import Value, emit_op, make_constant
from tvmnn.layers.accuracy import make_random_values

F32, F16, U8, S8, S32 = (nn.DataType[name] for name in ("FLOAT32", "FLOAT16", "QASYMM_U8", "QASYMM_S8", "SIGNED32"))
DEPTHS = [1, 2, 3, 4, 6, 8, 16, 21, 24, 32, 40, 64, 67, 96, 130]


def draw_quantized(rng, shape, data_type, scale):
    dtype_info = np.iinfo(data_type.numpy)
    return nn.TensorInfo(shape, data_type, scale, int(rng.integers(dtype_info.min + 60, dtype_info.max - 60)))


def draw_contraction(
    rng, source_shape, weights_shape, channel_axis, result_shape, make_op, data_types=(F32, F32, F16, U8, S8, S8)
):
    """Any types, with weights and bias that are constant or not, and any epilogue."""
    data_type, channels = pick_one(rng, data_types), result_shape[-1]
    if data_type.is_float:
        source, weights, bias, output_info = (
            nn.TensorInfo(shape, data_type) for shape in (source_shape, weights_shape, [channels], ())
        )
    else:
        source, weights = (
            draw_quantized(rng, source_shape, data_type, 0.02),
            draw_quantized(rng, weights_shape, pick_one(rng, [data_type, S8]), 0.01),
        )
        if weights.data_type is S8:
            weights = nn.TensorInfo(
                weights_shape, S8, scales=rng.uniform(0.005, 0.01, channels), quantization_dim=channel_axis
            )
        stddev = np.sqrt(np.prod(weights_shape) / channels)
        bias = nn.TensorInfo([channels], S32)
        output_info = pick_one(
            rng,
            [draw_quantized(rng, (), data_type, 0.03 * stddev * pick_one(rng, [1, 1, 1, 0.001]))] * 5 + [builder.FLOAT],
        )

    def make_operand(info, is_constant):
        values = make_random_values(info, rng)
        if info is weights and data_type.is_float:  # As in a trained layer, the sums stay about as large as the inputs.
            values /= np.sqrt(values.size / channels).astype(values.dtype)
        if info is weights and data_type.is_quantized and rng.random() < 0.7:  # Converters omit the minimum value.
            values = values.clip(np.iinfo(values.dtype).min + 1)
        return make_constant(values >> 20 if info.data_type is S32 else values, info) if is_constant else Value(info)

    has_bias = rng.random() < 0.8
    operands = [Value(source), make_operand(weights, rng.random() < 0.8)]
    operands += [make_operand(bias, not data_type.is_float or rng.random() < 0.8)] * has_bias
    post_ops, result_info = None, output_info
    if rng.random() < 0.3:
        shape = pick_one(rng, [result_shape, [pick_one(rng, [1, extent]) for extent in result_shape]])
        operands.append(Value(output_info.with_shape(shape)))
        first, second = (
            decode_value(ScalarExpr.operand(slot, get_storage_dtype(output_info)), output_info) for slot in (0, 1)
        )
        post_ops = encode_value(first * 0.5 + second * 0.4, output_info)
        if output_info.is_quantized() and rng.random() < 0.6:
            result_info = draw_quantized(rng, (), data_type, output_info.scale * rng.uniform(1.1, 2))
            gated = decode_value(encode_value(first * (first / 3).apply_op(Op.SIGMOID) * 0.8, output_info), output_info)
            post_ops = encode_value(pick_one(rng, [first, gated]) + second, result_info)
    elif rng.random() < 0.3:
        value = decode_value(ScalarExpr.operand(0, get_storage_dtype(output_info)), output_info)
        post_ops = encode_value(value * (value / 3).apply_op(Op.SIGMOID) * 0.8, output_info)
    epilogue = Epilogue(output_info, *pick_one(rng, [(None, None), (0.0, None), (-1.0, 6.0)]), post_ops)
    result = emit_op(make_op(has_bias, epilogue), operands, result_info.with_shape(result_shape))
    return Graph.trace([value for value in operands if value.array is None], [result])


def draw_convolution(rng, depthwise=False, **options):
    is_pointwise = not depthwise and rng.random() < 0.3
    window, strides, dilations = (
        (1, 1) if is_pointwise else (pick_one(rng, values), pick_one(rng, values))
        for values in ([1, 2, 3, 3, 3, 5, 9], [1, 1, 2, 3], [1, 1, 1, 2, 6])
    )
    pads = tuple(
        tuple(int(pad) for pad in rng.integers(0, (taps - 1) * dilation + 1, 2) * pick_one(rng, [0, 1, 1]))
        for taps, dilation in zip(window, dilations, strict=True)
    )
    sizes = [
        max(draw_size(rng, 40), (taps - 1) * dilation + 1 - sum(pair))
        for taps, dilation, pair in zip(window, dilations, pads, strict=True)
    ]
    groups = pick_one(rng, DEPTHS[1:]) if depthwise else pick_one(rng, [1, 1, 1, 1, 3])
    depth, channels = (
        (1, pick_one(rng, [1, 1, 1, 2, 3])) if depthwise else (pick_one(rng, DEPTHS), pick_one(rng, DEPTHS))
    )
    source, weights = (pick_one(rng, [1, 1, 2]), *sizes, groups * depth), (groups * channels, *window, depth)
    result = convolved_shape(source, weights, strides, dilations, pads)
    return draw_contraction(
        rng,
        source,
        weights,
        0,
        result,
        lambda *epilogue: Convolution(*epilogue, strides, dilations, pads),
        **options,
    )


def draw_integer_convolution(rng):
    return draw_convolution(rng, data_types=[U8, S8])


def draw_depthwise(rng):
    return draw_convolution(rng, depthwise=True)


def draw_integer_depthwise(rng):
    return draw_convolution(rng, depthwise=True, data_types=[U8, S8])


def draw_matmul(rng, **options):
    batch, rows, depth, channels, transposed = (
        pick_one(rng, [1, 1, 3]),
        draw_size(rng, 90),
        draw_size(rng, 600),
        draw_size(rng, 300),
        pick_one(rng, [False, True]),
    )
    weights = (batch, channels, depth) if transposed else (batch, depth, channels)
    return draw_contraction(
        rng,
        (batch, rows, depth),
        weights,
        2 - transposed,
        (batch, rows, channels),
        lambda *epilogue: MatMul(*epilogue, transposed),
        **options,
    )


def draw_elementwise(rng):
    shape, data_type = [draw_size(rng, 50) for _ in range(rng.integers(1, 4))], pick_one(rng, [F32, F32, F16, U8, S8])
    shapes = (shape, [pick_one(rng, [1, extent]) for extent in shape])
    inputs = [
        Value(draw_quantized(rng, dims, data_type, 0.03) if data_type.is_quantized else nn.TensorInfo(dims, data_type))
        for dims in shapes
    ]
    functions = [
        lambda a, b: (a + b).clamp(0, 3),
        lambda a, b: a * b.apply_op(Op.SIGMOID),
        lambda a, b: (a < b).select(a.apply_op(Op.TANH), abs(b).apply_op(Op.SQRT)),
        lambda a, b: a.apply_op(Op.MAXIMUM, b).apply_op(Op.ERF) - b.apply_op(Op.FLOOR),
    ]
    return Graph.trace(inputs, [builder.map_elementwise(pick_one(rng, functions), *inputs)])


def draw_byte_pair(rng):
    shape, data_type = [draw_size(rng, 50) for _ in range(rng.integers(1, 4))], pick_one(rng, [U8, S8])
    shapes = (shape, [pick_one(rng, [1, extent]) for extent in shape], ())
    *infos, result = (
        draw_quantized(
            rng, dims, data_type, pick_one(rng, [0.04, 0.02, rng.uniform(0.005, 0.1)] + [rng.uniform(0.02, 0.05)] * 3)
        )
        for dims in shapes
    )
    inputs, function = (
        list(map(Value, infos)),
        pick_one(
            rng,
            [
                ScalarExpr.__add__,
                ScalarExpr.__sub__,
                ScalarExpr.__mul__,
                ScalarExpr.__mul__,
                lambda a, b: (a + b).clamp(0, 3),
            ],
        ),
    )
    result.scale *= 3 if function is ScalarExpr.__mul__ else 1
    return Graph.trace(inputs, [builder.map_elementwise(function, *inputs, like=result)])


def draw_winograd(rng):
    """The shapes that Winograd's method applies to."""
    depth = pick_one(rng, [4 * draw_size(rng, 20), 16 * draw_size(rng, 10)])
    pads = tuple(tuple(int(pad) for pad in rng.integers(0, 3, 2)) for _ in range(2))
    source = (pick_one(rng, [1, 1, 2]), 4 + draw_size(rng, 40), 4 + draw_size(rng, 40), depth)
    window, strides = (
        pick_one(rng, [(3, 3)] * 4 + [(5, 5), (1, 3), (3, 1), (2, 4)]),
        pick_one(rng, [(1, 1), (1, 1), (2, 2), (2, 1)]),
    )
    weights, ones = (pick_one(rng, [16 * draw_size(rng, 8), draw_size(rng, 90)]), *window, source[3]), (1, 1)

    def make_op(*options):
        return Convolution(*options, strides, ones, pads)

    return draw_contraction(
        rng, source, weights, 0, convolved_shape(source, weights, strides, ones, pads), make_op, [F32]
    )


def draw_indexing(rng):
    shape, data_type = (
        [draw_size(rng, 300 // rank) for rank in range(1, rng.integers(2, 5))],
        pick_one(rng, [F32, F16, U8, S8, S32]),
    )
    x, axis = Value(nn.TensorInfo(shape, data_type)), int(rng.integers(len(shape)))
    others = [
        Value(x.info.with_shape([*shape[:axis], draw_size(rng, 90), *shape[axis + 1 :]]))
        for _ in range(draw_size(rng, 12))
    ]
    indices = Value(nn.TensorInfo([draw_size(rng, 20)], S32))
    inputs, result = pick_one(
        rng,
        [
            *(([x], builder.arg_extreme(x, axis, largest)) for largest in (False, True)),
            ([x, *others], builder.concatenate([x, *others], axis)),
            ([x, indices], builder.take_clamped(x, indices, axis)),
        ],
    )
    return Graph.trace(inputs, [result])


KERNELS = [
    draw_convolution,
    draw_integer_convolution,
    draw_depthwise,
    draw_integer_depthwise,
    draw_matmul,
    draw_elementwise,
    draw_byte_pair,
    draw_winograd,
    draw_indexing,
]
