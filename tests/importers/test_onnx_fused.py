"""The operators of ONNX Runtime's own domain, against ONNX Runtime."""

import numpy as np
import pytest

import tvmnn as nn
from tests.importers.onnx_files import write_onnx
from tests.peers import run_onnxruntime

GENERATOR = np.random.default_rng(0)
CONSTANTS = {
    "filters": (4, 4, 1, 1),
    "bias": (4,),
    "matrix": (6, 6),
    "row": (6,),
    "flat_shape": [40, 6],
    "sequence_shape": [2, 20, 6],
    "scale": np.float32(0.03),
    "zero": np.uint8(120),
    "output_scale": np.float32(0.1),
    "byte_filters": GENERATOR.integers(100, 140, (3, 6, 2, 2), np.uint8),
    "byte_matrix": GENERATOR.integers(-60, 60, (6, 3), np.int8),
    "column_scales": np.float32([0.01, 0.02, 0.005]),
    "column_bias": (3,),
}
OPERANDS = """flat = Reshape(x, flat_shape) sequence = Reshape(x, sequence_shape) q = QuantizeLinear(x, scale, zero)
    mask = Less(x, scale)"""
FLOAT_CALLS = [
    'FusedConv<activation = "Clip", activation_params = [-0.2, 0.7]>(x, filters, bias)',
    'FusedConv<activation = "HardSigmoid", activation_params = [0.3, 0.4]>(x, filters, bias, x)',
    'FusedConv<activation = "LeakyRelu", activation_params = [0.3]>(x, filters)',
    'FusedGemm<activation = "Elu", activation_alpha = 0.5, transB = 1>(flat, matrix, row)',
    'FusedGemm<activation = "Selu", activation_alpha = 0.5, activation_gamma = 2.0>(flat, matrix)',
    "FusedMatMul<alpha = 0.5, transB = 1>(x, matrix)",
    "FusedMatMul<transA = 1, transBatchA = 1, transBatchB = 1>(x, x)",
    "Gelu(x)",
    "BiasGelu(x, row)",
    "FastGelu(x, row)",
    "QuickGelu(x)",
    "SkipLayerNormalization<epsilon = 0.01>(sequence, sequence, row, row, row)",
    "DynamicQuantizeMatMul(x, byte_matrix, column_scales, , column_bias)",
    "MatMulIntegerToFloat(q, byte_matrix, scale, column_scales, zero, , column_bias)",
]
QUANTIZED_CALLS = [
    "NhwcMaxPool<kernel_shape = [2, 3], pads = [1, 0, 0, 1]>(q)",
    "QLinearConv<channels_last = 1>(q, scale, zero, byte_filters, scale, zero, output_scale, zero)",
    "QLinearAveragePool<channels_last = 1, kernel_shape = [2, 3]>(q, scale, zero, scale, zero)",
    "QLinearGlobalAveragePool<channels_last = 1>(q, scale, zero, scale, zero)",
    "QLinearWhere(mask, q, scale, zero, q, output_scale, zero, output_scale, zero)",
]


def write_model(tmp_path, calls):
    names = [f"y{index}" for index in range(len(calls))]
    body = " ".join(f"{name} = com.microsoft.{call}" for name, call in zip(names, calls, strict=True))
    text = f"(float[2,4,5,6] x) => ({', '.join(names)}) {{ {OPERANDS} {body} }}"
    return write_onnx(tmp_path / "m.onnx", text, **CONSTANTS)


@pytest.mark.parametrize(("calls", "tolerance"), [(FLOAT_CALLS, 3e-5), (QUANTIZED_CALLS, 1)], ids=["float", "integer"])
def test_matches_onnx_runtime(calls, tolerance, tmp_path):
    path, x = write_model(tmp_path, calls), np.random.default_rng(1).standard_normal((2, 4, 5, 6), np.float32)
    for call, actual, expected in zip(calls, nn.load(path, "CpuRef").run(x), run_onnxruntime(path, [x]), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, err_msg=call, strict=True)


def test_unknown_activation_rejected(tmp_path):
    with pytest.raises(nn.UnimplementedError, match=r"FusedConv \(activation = Novel\)"):
        nn.load(write_model(tmp_path, ['FusedConv<activation = "Novel">(x, filters)']))
