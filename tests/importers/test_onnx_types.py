"""The ONNX types that Arm NN's layers lack, against ONNX's reference implementation."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import tvmnn as nn
from tests.importers.onnx_files import write_onnx

SHAPES = {"filters": (2, 1, 2, 2), "pair": (2,), "matrix": (4, 4), "grid": (1, 2, 2, 2), "gates": (1, 8, 4)}
SHAPES |= {"recurrent": (1, 8, 2), "update": (1, 2, 3, 4)}
INTEGERS = {"pads": [0, 0, 1, 0, 0, 0, 0, 2], "origin": [[0]], "zero": [0], "shape": [6, 4], "pairs": [1, 12, 2]}
ANY_TYPE = [
    "Concat<axis = 1>(x, x)",
    "Pad(x, pads, fill)",
    "ScatterND(x, origin, update)",
    'ScatterND<reduction = "max">(x, origin, update)',
    "ArgMin<axis = 3>(x)",
    "Gemm<transB = 1>(flat, matrix)",
    "PRelu(x, update)",
]
FLOAT_ONLY = [
    "Conv<group = 2, pads = [1, 0, 0, 1]>(x, filters, pair)",
    "ConvTranspose<strides = [2, 1]>(x, filters)",
    "AveragePool<kernel_shape = [2, 2], pads = [1, 0, 0, 1]>(x)",
    "Softmax<axis = 1>(x)",
    "Tanh(x)",
    "InstanceNormalization<epsilon = 0.5>(x, pair, pair)",
    "GridSample(x, grid)",
    "DFT<axis = 1>(signal)",
    "LSTM<hidden_size = 2>(steps, gates, recurrent)",
]


@pytest.mark.parametrize(("type_name", "calls"), [("double", ANY_TYPE + FLOAT_ONLY), ("uint64", ANY_TYPE)])
def test_wide_types(type_name, calls, tmp_path):
    """The values differ by less than float32 resolves."""
    generator, names = np.random.default_rng(0), [f"y{index}" for index in range(len(calls))]

    def make_values(shape):
        offsets = generator.integers(0, 100, shape, np.uint64)
        return offsets + np.uint64(2**63 - 50) if type_name == "uint64" else offsets * 1e-9 + 0.3

    body = "flat = Reshape(x, shape) signal = Reshape(x, pairs) steps = Squeeze(x, zero) "
    body += " ".join(f"{name} = {call}" for name, call in zip(names, calls, strict=True))
    constants = {name: make_values(shape) for name, shape in (SHAPES | {"fill": ()}).items()} | INTEGERS
    path = write_onnx(
        tmp_path / "m.onnx", f"({type_name}[1,2,3,4] x) => ({', '.join(names)}) {{ {body} }}", 18, **constants
    )
    x = make_values((1, 2, 3, 4))
    with np.errstate(invalid="ignore"):
        expected_outputs = ReferenceEvaluator(str(path)).run(None, {"x": x})
    for call, actual, expected in zip(calls, nn.load(path).run(x), expected_outputs, strict=True):
        if actual.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, 1e-12, 1e-13, err_msg=call, strict=True)
        elif not call.startswith("Gemm"):  # The reference multiplies integers as floats.
            np.testing.assert_array_equal(actual, expected, err_msg=call, strict=True)
        else:
            np.testing.assert_array_equal(actual, x.reshape(6, 4) @ constants["matrix"].T, strict=True)
