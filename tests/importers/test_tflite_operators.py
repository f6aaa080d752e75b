"""Each TFLite operator alone, against LiteRT's reference kernel."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

import tvmnn as nn
from tests.importers.tflite_files import SparseTensor, VariableTensor, make_options, write_tflite
from tests.peers import run_litert
from tvmnn.importers.tflite import signals
from tvmnn.importers.tflite.converters import CONVERTERS
from tvmnn.layers.accuracy import make_random_values

T = nn.DataType
RNG = np.random.default_rng(5)


def make_f32(*shape):
    return nn.TensorInfo(shape, T.FLOAT32)


def make_s8(*shape, scale=0.05, offset=-7):
    return nn.TensorInfo(shape, T.QASYMM_S8, scale, offset)


def make_u8(*shape, scale=0.05, offset=120):
    return nn.TensorInfo(shape, T.QASYMM_U8, scale, offset)


def make_s16(*shape, scale=1 / 4096):
    return nn.TensorInfo(shape, T.QSYMM_S16, scale)


def make_i32(*shape):
    return nn.TensorInfo(shape, T.SIGNED32)


def make_bool(*shape):
    return nn.TensorInfo(shape, T.BOOLEAN)


def make_constant(info):
    return nn.Tensor(info, make_random_values(info, RNG))


def make_per_channel_weights(*shape, axis=0):
    scales = RNG.uniform(0.002, 0.004, shape[axis])
    return make_constant(nn.TensorInfo(shape, T.QSYMM_S8, scales=scales, quantization_dim=axis))


def make_bias(count, scale=1.0):
    return nn.Tensor(nn.TensorInfo([count], T.SIGNED32, scale), RNG.integers(-9000, 9000, count, np.int32))


def make_int64_bias(count):
    return RNG.integers(-900000, 900000, count, np.int64)


def make_suppression_inputs(iou_threshold, *sigma):
    scalars = [np.array(value, np.float32) for value in (iou_threshold, 0.1, *sigma)]
    return [make_f32(40, 4), make_f32(40), 30, *scalars]


def make_window_options(name, **fields):
    return make_options(name, **{"strideW": 2, "strideH": 1, **fields})


def make_lstm_inputs(cifg):
    def make_gates(*shape):
        return [None if cifg and gate == 0 else RNG.normal(0, 0.4, shape).astype(np.float32) for gate in range(4)]

    state = [VariableTensor(make_f32(2, 6)), VariableTensor(make_f32(2, 6))]
    return [
        make_f32(2, 2, 5),
        *make_gates(6, 5),
        *make_gates(6, 6),
        *[None] * 3,
        *make_gates(6),
        None,
        None,
        *state,
        *[None] * 4,
    ]


def make_full_lstm_inputs(*leading):
    """With peepholes, a projection and layer normalisation."""

    def make_weights(count, *shape):
        return [RNG.normal(0, 0.4, shape).astype(np.float32) for _ in range(count)]

    gates = [*make_weights(4, 6, 5), *make_weights(4, 6, 3), *make_weights(7, 6), *make_weights(1, 3, 6), None]
    return [
        make_f32(*leading, 5),
        *gates,
        VariableTensor(make_f32(2, 3)),
        VariableTensor(make_f32(2, 6)),
        *make_weights(4, 6),
    ]


def make_detection_options(use_regular_nms, **overrides):
    fields = {"max_detections": 6, "max_classes_per_detection": 1, "num_classes": 3, "use_regular_nms": use_regular_nms}
    thresholds = {"nms_score_threshold": 0.4, "nms_iou_threshold": 0.3}
    return flexbuffers.Dumps(fields | thresholds | {f"{axis}_scale": 6.0 for axis in "xywh"} | overrides)


IMAGE, IMAGE_S8, SMALL = make_f32(2, 6, 7, 4), make_s8(1, 6, 7, 4), make_f32(2, 3, 4)
IMAGE_S16 = make_s16(1, 6, 7, 4)
ANCHORS = RNG.uniform(0.2, 0.8, (40, 4)).astype(np.float32)
UNARY = "ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOG LOGISTIC LOG_SOFTMAX NEG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 ROUND"
UNARY += " RSQRT SIN SQRT SQUARE TANH"
BINARY = "ADD DIV FLOOR_DIV FLOOR_MOD MAXIMUM MINIMUM MUL POW PRELU SQUARED_DIFFERENCE SUB"
COMPARISONS = "EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL"

# (operator, options, inputs, output types). LiteRT infers the output shapes.
CASES = [
    *((name, None, [SMALL], make_f32()) for name in UNARY.split()),
    *((name, None, [SMALL, make_f32(3, 1)], make_f32()) for name in BINARY.split()),
    *((name, None, [SMALL, make_f32(4)], make_bool()) for name in COMPARISONS.split()),
    *((name, None, [make_bool(3, 4), make_bool(4)], make_bool()) for name in ("LOGICAL_AND", "LOGICAL_OR")),
    *(
        (name, make_options("Reducer", keepDims=True), [SMALL, [0, -1]], make_f32())
        for name in ("SUM", "REDUCE_MAX", "REDUCE_MIN")
    ),
    *(
        (name, make_window_options("Pool2D", filterWidth=3, filterHeight=2), [IMAGE], make_f32())
        for name in ("AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D")
    ),
    ("ADD", make_options("Add", fusedActivationFunction=1), [IMAGE_S8, make_s8(4, scale=0.02)], make_s8(scale=0.08)),
    ("ARG_MAX", make_options("ArgMax", outputType=2), [IMAGE_S8, [3]], make_i32()),
    ("ARG_MIN", make_options("ArgMin", outputType=2), [SMALL, [1]], make_i32()),
    (
        "BATCH_MATMUL",
        make_options("BatchMatMul", adjX=True, adjY=True),
        [make_f32(2, 1, 5, 3), make_f32(3, 4, 5)],
        make_f32(),
    ),
    ("BATCH_MATMUL", make_options("BatchMatMul"), [make_s8(2, 3, 9), make_s8(2, 9, 5, offset=3)], make_s8(scale=0.6)),
    ("BATCH_TO_SPACE_ND", None, [make_f32(12, 3, 2, 2), [2, 3], [[1, 0], [0, 2]]], make_f32()),
    ("BROADCAST_TO", None, [make_f32(3, 1), [2, 3, 5]], make_f32()),
    ("CAST", None, [SMALL], make_i32()),
    ("CAST", None, [make_bool(5)], make_f32()),
    ("CONCATENATION", make_options("Concatenation", axis=-1), [make_u8(3, 2), make_u8(3, 5, scale=0.02)], make_u8()),
    (
        "CONV_2D",
        make_window_options("Conv2D", fusedActivationFunction=3),
        [IMAGE, make_constant(make_f32(6, 3, 2, 2)), make_constant(make_f32(6))],
        make_f32(),
    ),
    (
        "CONV_2D",
        make_window_options("Conv2D", dilationHFactor=2),
        [IMAGE_S8, make_per_channel_weights(5, 3, 3, 4), make_bias(5)],
        make_s8(scale=0.1),
    ),
    (
        "CONV_2D",
        make_window_options("Conv2D", padding=1),
        [make_u8(1, 6, 7, 3), make_constant(make_u8(5, 3, 3, 3)), make_bias(5, 0.0025)],
        make_u8(scale=2),
    ),
    (
        "DEPTHWISE_CONV_2D",
        make_window_options("DepthwiseConv2D", depthMultiplier=2),
        [IMAGE_S8, make_per_channel_weights(1, 3, 3, 8, axis=3), make_bias(8)],
        make_s8(),
    ),
    ("DEPTH_TO_SPACE", make_options("DepthToSpace", blockSize=2), [make_f32(2, 3, 2, 8)], make_f32()),
    ("DEQUANTIZE", None, [IMAGE_S8], make_f32()),
    ("EXPAND_DIMS", None, [SMALL, [-2]], make_f32()),
    ("FILL", None, [[2, 3], make_f32()], make_f32()),
    ("FULLY_CONNECTED", make_options("FullyConnected", keepNumDims=True), [SMALL, make_f32(5, 4), None], make_f32()),
    (
        "FULLY_CONNECTED",
        make_options("FullyConnected"),
        [IMAGE_S8, make_constant(make_s8(5, 28, offset=0)), make_bias(5, 0.0025)],
        make_s8(scale=2),
    ),
    ("GATHER", make_options("Gather", axis=1), [SMALL, [[2, 0], [1, 1]]], make_f32()),
    ("GATHER", make_options("Gather", axis=2, batchDims=1), [make_f32(2, 3, 4, 2), [[3, 0], [1, 1]]], make_f32()),
    ("GATHER", make_options("Gather", axis=1, batchDims=-1), [make_s8(2, 4), [[3], [1]]], make_s8()),
    ("EMBEDDING_LOOKUP", None, [[2, 0, 2], make_f32(3, 4)], make_f32()),
    ("EMBEDDING_LOOKUP", None, [[2, 0, 2], make_s8(3, 4, offset=0)], make_f32()),
    ("EMBEDDING_LOOKUP", None, [[2, 0, 2], make_per_channel_weights(3, 4)], make_f32()),
    ("ONE_HOT", make_options("OneHot", axis=1), [[[2, -1], [0, 5]], 3, make_f32(), make_f32()], make_f32()),
    ("NON_MAX_SUPPRESSION_V4", None, make_suppression_inputs(0.2), [make_i32(), make_i32()]),
    ("NON_MAX_SUPPRESSION_V5", None, make_suppression_inputs(0, 0), [make_i32(), make_f32(), make_i32()]),
    ("NON_MAX_SUPPRESSION_V5", None, make_suppression_inputs(0.5, 0.2), [make_i32(), make_f32(), make_i32()]),
    (
        "SVDF",
        make_options("SVDF", rank=2, fusedActivationFunction=1),
        [
            make_f32(2, 5),
            *map(make_constant, (make_f32(6, 5), make_f32(6, 4), make_f32(3))),
            VariableTensor(make_f32(2, 24), np.zeros((2, 24), "f4")),
        ],
        make_f32(),
    ),
    (
        "SVDF",
        make_options("SVDF", rank=1, fusedActivationFunction=1),
        [
            make_s8(2, 5),
            make_constant(make_s8(3, 5, scale=0.004, offset=0)),
            make_constant(make_s16(3, 4, scale=2**-15)),
            make_bias(3, 2**-27),
            VariableTensor(make_s16(2, 12), np.zeros((2, 12), "i2")),
        ],
        make_s8(),
    ),
    ("GELU", make_options("Gelu"), [SMALL], make_f32()),
    ("GELU", make_options("Gelu", approximate=True), [SMALL], make_f32()),
    ("L2_NORMALIZATION", make_options("L2Norm"), [SMALL], make_f32()),
    ("LEAKY_RELU", make_options("LeakyRelu", alpha=0.3), [IMAGE_S8], make_s8()),
    ("LOGICAL_NOT", None, [make_bool(9)], make_bool()),
    ("LOGISTIC", None, [IMAGE_S8], make_s8(scale=1 / 256, offset=-128)),
    ("MEAN", make_options("Reducer"), [SMALL, [0, 1, 2]], make_f32()),
    ("MEAN", make_options("Reducer"), [IMAGE_S8, [1, 2]], make_s8(scale=0.02)),
    ("MIRROR_PAD", make_options("MirrorPad", mode=0), [SMALL, [[0, 1], [2, 1], [0, 0]]], make_f32()),
    ("MIRROR_PAD", make_options("MirrorPad", mode=1), [SMALL, [[0, 0], [3, 1], [1, 2]]], make_f32()),
    ("PACK", make_options("Pack", axis=1, valuesCount=2), [SMALL, SMALL], make_f32()),
    ("PAD", None, [IMAGE_S8, [[0, 0], [1, 2], [0, 1], [2, 0]]], make_s8()),
    ("PADV2", None, [make_s8(2, 3), [[1, 0], [0, 2]], make_constant(make_s8(1))], make_s8()),
    ("QUANTIZE", None, [SMALL], make_s8(scale=0.01)),
    ("RESHAPE", make_options("Reshape", newShape=[4, -1]), [SMALL], make_f32()),
    ("RESIZE_BILINEAR", make_options("ResizeBilinear", alignCorners=True), [IMAGE, [9, 4]], make_f32()),
    ("RESIZE_BILINEAR", make_options("ResizeBilinear", halfPixelCenters=True), [IMAGE, [9, 4]], make_f32()),
    (
        "RESIZE_NEAREST_NEIGHBOR",
        make_options("ResizeNearestNeighbor", halfPixelCenters=True),
        [IMAGE, [10, 5]],
        make_f32(),
    ),
    ("RESIZE_NEAREST_NEIGHBOR", make_options("ResizeNearestNeighbor", alignCorners=True), [IMAGE, [10, 5]], make_f32()),
    ("SELECT_V2", None, [make_bool(3, 1), SMALL, make_f32(4)], make_f32()),
    ("SHAPE", make_options("Shape", outType=2), [SMALL], make_i32()),
    ("SLICE", None, [SMALL, [1, 0, 1], [1, -1, 2]], make_f32()),
    ("SOFTMAX", make_options("Softmax", beta=0.5), [SMALL], make_f32()),
    ("SOFTMAX", make_options("Softmax", beta=1), [IMAGE_S8], make_s8(scale=1 / 256, offset=-128)),
    ("SPACE_TO_BATCH_ND", None, [IMAGE, [2, 3], [[1, 1], [0, 2]]], make_f32()),
    ("SPACE_TO_DEPTH", make_options("SpaceToDepth", blockSize=2), [make_f32(2, 4, 6, 3)], make_f32()),
    ("SPLIT", make_options("Split", numSplits=2), [-1, SMALL], [make_f32()] * 2),
    ("SPLIT_V", make_options("SplitV", numSplits=2), [SMALL, [-1, 1], 1], [make_f32()] * 2),
    ("SQUEEZE", make_options("Squeeze", squeezeDims=[-1]), [make_f32(1, 3, 1)], make_f32()),
    (
        "STRIDED_SLICE",
        make_options("StridedSlice", endMask=4, shrinkAxisMask=1),
        [SMALL, [1, 0, -2], [2, 3, 0], [1, 2, -1]],
        make_f32(),
    ),
    (
        "STRIDED_SLICE",
        make_options("StridedSlice", ellipsisMask=1, newAxisMask=2),
        [SMALL, [0, 0, 1], [0, 0, 3], [1, 1, 1]],
        make_f32(),
    ),
    ("TILE", None, [SMALL, [2, 1, 3]], make_f32()),
    ("TRANSPOSE", None, [SMALL, [1, 2, 0]], make_f32()),
    (
        "TRANSPOSE_CONV",
        make_window_options("TransposeConv"),
        [[2, 6, 14, 3], make_constant(make_f32(3, 2, 3, 4)), IMAGE, make_constant(make_f32(3))],
        make_f32(),
    ),
    (
        "TRANSPOSE_CONV",
        make_window_options("TransposeConv", padding=1, strideH=3),
        [[1, 19, 17, 3], make_per_channel_weights(3, 2, 5, 4), IMAGE_S8],
        make_s8(),
    ),
    (
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        make_options("UnidirectionalSequenceLSTM", fusedActivationFunction=4, cellClip=0.5),
        make_lstm_inputs(False),
        make_f32(),
    ),
    (
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        make_options("UnidirectionalSequenceLSTM", fusedActivationFunction=4, timeMajor=True),
        make_lstm_inputs(True),
        make_f32(),
    ),
    ("UNPACK", make_options("Unpack", num=3, axis=1), [SMALL], [make_f32()] * 3),
    ("ADD_N", None, [SMALL] * 3, make_f32()),
    (
        "CONV_3D",
        make_window_options("Conv3D", strideD=2, dilationHFactor=2),
        [make_f32(1, 5, 6, 7, 2), make_constant(make_f32(3, 2, 3, 2, 4)), make_constant(make_f32(4))],
        make_f32(),
    ),
    ("CUMSUM", make_options("Cumsum", exclusive=True, reverse=True), [SMALL, 1], make_f32()),
    ("DENSIFY", None, [SparseTensor(np.triu(RNG.normal(size=(6, 9)).astype(np.float32)), 2, 3)], make_f32()),
    ("GATHER_ND", None, [SMALL, [[[1, 2]], [[0, 1]]]], make_f32()),
    (
        "LOCAL_RESPONSE_NORMALIZATION",
        make_options("LocalResponseNormalization", radius=1, bias=2, alpha=0.3, beta=0.6),
        [IMAGE],
        make_f32(),
    ),
    ("LSTM", make_options("LSTM", fusedActivationFunction=4, projClip=0.3), make_full_lstm_inputs(2), make_f32()),
    (
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        make_options("UnidirectionalSequenceLSTM", fusedActivationFunction=4),
        make_full_lstm_inputs(2, 2),
        make_f32(),
    ),
    ("RANK", None, [SMALL], make_i32()),
    *((name, make_options("Reducer"), [make_bool(9, 2), [1]], make_bool()) for name in ("REDUCE_ALL", "REDUCE_ANY")),
    ("REDUCE_PROD", make_options("Reducer"), [SMALL, [1]], make_f32()),
    ("REVERSE_V2", None, [SMALL, [1]], make_f32()),
    ("SCATTER_ND", None, [[[1], [3], [1]], make_f32(3, 2), [5, 2]], make_f32()),
    ("SELECT", None, [make_bool(4), make_f32(4, 4), make_f32(4, 4)], make_f32()),
    ("TOPK_V2", None, [SMALL, 2], [make_f32(), make_i32()]),
    ("TOPK_V2", None, [make_u8(2, 300), 20], [make_u8(), make_i32()]),
    ("ZEROS_LIKE", None, [SMALL], make_f32()),
    ("ADD", make_options("Add", potScaleInt16=False), [IMAGE_S16, make_s16(4, scale=1e-4)], make_s16(scale=4e-4)),
    ("AVERAGE_POOL_2D", make_window_options("Pool2D", filterWidth=3, filterHeight=2), [IMAGE_S16], make_s16()),
    (
        "CONV_2D",
        make_window_options("Conv2D"),
        [IMAGE_S16, make_per_channel_weights(5, 3, 3, 4), make_int64_bias(5)],
        make_s16(scale=1e-3),
    ),
    (
        "DEPTHWISE_CONV_2D",
        make_window_options("DepthwiseConv2D", depthMultiplier=1),
        [IMAGE_S16, make_per_channel_weights(1, 3, 3, 4, axis=3), make_int64_bias(4)],
        make_s16(scale=1e-3),
    ),
    (
        "FULLY_CONNECTED",
        make_options("FullyConnected"),
        [IMAGE_S16, make_constant(make_s8(5, 28, offset=0)), None],
        make_s16(scale=0.02),
    ),
    ("MEAN", make_options("Reducer"), [IMAGE_S16, [1, 2]], make_s16()),
    ("MUL", make_options("Mul"), [IMAGE_S16, IMAGE_S16], make_s16(scale=2e-3)),
    ("QUANTIZE", None, [IMAGE_S16], make_s8()),
    (
        "TFLite_Detection_PostProcess",
        make_detection_options(False),
        [make_f32(1, 40, 4), make_f32(1, 40, 4), ANCHORS],
        [make_f32()] * 4,
    ),
    (
        "TFLite_Detection_PostProcess",
        make_detection_options(True),
        [make_f32(1, 40, 4), make_f32(1, 40, 4), ANCHORS],
        [make_f32()] * 4,
    ),
    (
        "TFLite_Detection_PostProcess",
        make_detection_options(False, max_classes_per_detection=2),
        [make_f32(1, 40, 4), make_f32(1, 40, 4), ANCHORS],
        [make_f32()] * 4,
    ),
]


def test_all_builtin_operators_covered():
    """test_tflite_subgraphs.py covers the operators that read or write complex tensors."""
    names = CONVERTERS.keys() - signals.CONVERTERS.keys()
    assert {name for name in names if not name.startswith("custom")} <= {case[0] for case in CASES}


@pytest.mark.parametrize(("name", "table", "inputs", "outputs"), CASES, ids=[case[0] for case in CASES])
def test_operator(name, table, inputs, outputs, tmp_path):
    path = write_tflite(
        tmp_path / "one.tflite", [(name, table)], inputs, outputs if isinstance(outputs, list) else [outputs]
    )
    generator = np.random.default_rng(0)
    arrays = [np.asarray(make_random_values(info, generator)) for info in inputs if isinstance(info, nn.TensorInfo)]
    # Unlike TensorFlow and LiteRT's usual kernel, the reference one drops the last channel of a local response.
    expected = run_litert(path, arrays, run_count=2, reference=name != "LOCAL_RESPONSE_NORMALIZATION")
    for backend in ("CpuRef", "CpuAcc"):
        model = nn.load(path, backend)
        model.run(*arrays)
        for actual_output, expected_output, info in zip(
            model.run(*arrays), expected, model.outputs.values(), strict=True
        ):
            assert (actual_output.shape, actual_output.dtype) == (expected_output.shape, expected_output.dtype)
            tolerance = (
                1e-5 * np.nanmax(np.abs(expected_output)) if info.data_type.is_float else int(info.is_quantized())
            )
            np.testing.assert_allclose(
                actual_output.astype(float), expected_output.astype(float), rtol=0, atol=tolerance, err_msg=backend
            )


@pytest.mark.parametrize(("name", "reduce"), [("AveragePool3D", np.mean), ("MaxPool3D", np.max)])
def test_pooling_3d(name, reduce, tmp_path):
    """LiteRT's wheel has no kernel for these."""
    custom_options = {"ksize": [1, 2, 3, 1, 1], "strides": [1, 2, 3, 1, 1], "padding": "VALID", "data_format": "NDHWC"}
    path = write_tflite(
        tmp_path / "one.tflite", [(name, flexbuffers.Dumps(custom_options))], [make_f32(1, 4, 6, 2, 3)], [make_f32()]
    )
    volume = np.random.default_rng(0).normal(size=(1, 4, 6, 2, 3)).astype(np.float32)
    expected = reduce(volume.reshape(1, 2, 2, 2, 3, 2, 3), axis=(2, 4))
    np.testing.assert_allclose(nn.load(path).run(volume)[0], expected, atol=1e-6)


def test_fused_tanh_float_only(tmp_path):
    """Follows the schema and Arm NN. Most of LiteRT's kernels ignore a fused TANH."""
    operators, x = [("ADD", make_options("Add", fusedActivationFunction=4))], np.linspace(-2, 2, 5, dtype=np.float32)
    model = nn.load(write_tflite(tmp_path / "m.tflite", operators, [make_f32(5), x], [make_f32(5)]))
    np.testing.assert_allclose(model.run(x)[0], np.tanh(2 * x), atol=1e-6)
    with pytest.raises(nn.UnimplementedError, match="TANH"):
        nn.load(write_tflite(tmp_path / "m.tflite", operators, [make_s8(5), make_s8(5)], [make_s8(5)]))


def test_fused_relu_preserves_int64(tmp_path):
    operators, x = [("ADD", make_options("Add", fusedActivationFunction=1))], np.array([-1, 2**40])
    info = nn.TensorInfo([2], T.SIGNED64)
    assert nn.load(write_tflite(tmp_path / "m.tflite", operators, [info, x], [info])).run(x)[0].tolist() == [0, 2**41]
