"""No optimization or intermediate type changes what an ONNX graph computes."""

import numpy as np
import pytest

import tvmnn as nn
from tests.importers.onnx_files import write_onnx
from tests.peers import run_onnxruntime

NAN, QDQ = np.nan, "a = DequantizeLinear(x, s) b = DequantizeLinear(w, s)"
ROWS = np.float32([[NAN, 1, 2], [1, NAN, 2], [NAN, NAN, NAN], [3, 1, 2]])
SCALE = np.float32(0.3)
TIES = np.arange(0.5, 255, dtype=np.float32) * SCALE
# The body, the input, the constants and the result.
CASES = {
    "int64 pad": ("y = Pad(x, p, v)", np.int64([1]), {"p": [1, 0], "v": 2**63 - 1}, np.int64([2**63 - 1, 1])),
    "int32 mean": ("y = ReduceMean(x)", np.int32([2**30] * 3), {}, np.int32([2**30])),
    "int64 mean": ("y = ReduceMean(x)", np.int64([2**63 - 1, 2**63 - 3]), {}, np.int64([2**63 - 2])),
    "negative int64 mean": ("y = ReduceMean(x)", np.int64([-(2**63), -(2**63), 1]), {}, np.int64([-(2**64 - 1) // 3])),
    "int32 norm": ("y = ReduceL2(x)", np.int32([300_000, 400_000]), {}, np.int32([500_000])),
    "int32 wraps": (
        "a = Add(x, k) g = Greater(a, x) y = Cast<to = 6>(g)",
        np.int32([2**31 - 1, 0]),
        {"k": np.int32(1)},
        np.int32([0, 1]),
    ),
    "int64 range": (
        "r = Range(a, b, c) y = Add(x, r)",
        np.int64([0]),
        {"a": 0, "b": 2**62 + 1, "c": 2**61},
        np.int64([0, 2**61, 2**62]),
    ),
    "quantization ties": ("y = QuantizeLinear(x, s)", TIES, {"s": SCALE}, np.rint(TIES / SCALE).astype("u1")),
    "float bias": (
        f"{QDQ} y = Conv(a, b, bias)",
        np.uint8([[[[0, 1]]]]),
        {"s": np.float32(1), "w": np.ones((1, 1, 1, 1), "i1"), "bias": np.float32([0.4])},
        np.float32([[[[0.4, 1.4]]]]),
    ),
    "deep sum": (
        f"{QDQ} y = MatMul(a, b)",
        np.full((1, 70000), 255, "u1"),
        {"s": np.float32(1 / 128), "w": np.full((70000, 1), -128, "i1")},
        np.float32([[-70000 * 255 / 128]]),
    ),
    "scale overflows weights": (
        "p = MatMul(x, w) y = Mul(p, k)",
        np.float32([[3e-30, 1e-30]]),
        {"w": np.float32([[1e20, 1e20], [-1e20, 1e20]]), "k": np.float32([1e20, 2e20])},
        np.float32([[2e10, 8e10]]),
    ),
    "scale underflows weights": (
        "p = MatMul(x, w) y = Mul(p, k)",
        np.float32([[1e30]]),
        {"w": np.float32([[1e-25, 1]]), "k": np.float32([1e-25, 1e-30])},
        np.float32([[1e-20, 1]]),
    ),
    "float16 variance": (
        "s = Mul(x, x) t = Transpose(s) v = ReduceMean(t) d = Sqrt(v) y = Div(x, d)",
        np.float16([[300, -100, -100, -100]]),
        {},
        np.float16([[1.732, -0.5773, -0.5773, -0.5773]]),
    ),
    "max pooling": (
        "y = MaxPool<kernel_shape = [2]>(x)",
        ROWS[None],
        {},
        np.float32([[[1, 2], [1, 2], [NAN] * 2, [3, 2]]]),
    ),
    "dilated max pooling": (
        "y = MaxPool<kernel_shape = [2], dilations = [2]>(x)",
        ROWS[None],
        {},
        np.float32([[[2], [2], [NAN], [3]]]),
    ),
    "floor of a mean": ("m = ReduceMean(x) y = Floor(m)", np.ones(41, np.float32), {}, np.float32([1])),
    "cast of a mean of squares": (
        "s = Mul(x, x) m = ReduceMean(s) y = Cast<to = 6>(m)",
        np.float32([2, 0]),
        {},
        np.int32([2]),
    ),
    "floor of an average pooling": (
        "m = AveragePool<kernel_shape = [41, 2], strides = [1, 2], pads = [0, 1, 0, 0]>(x) y = Floor(m)",
        np.tile(np.float32([1, 3, 5]), (1, 2, 41, 1)),
        {},
        np.tile(np.float32([1, 4]), (1, 2, 1, 1)),
    ),
    "zero padding beside NaN": (
        "y = GridSample(x, g)",
        np.float32([[[[NAN, 1], [1, 1]]]]),
        {"g": np.float32([[[[-5, -5]]]])},
        np.float32([[[[0]]]]),
    ),
    "maximum": ("y = ReduceMax<axes = [1], keepdims = 0>(x)", ROWS, {}, ROWS.max(1)),
    "minimum": ("y = ReduceMin<axes = [1], keepdims = 0>(x)", ROWS, {}, ROWS.min(1)),
    "arg-max": ("y = ArgMax<axis = 1, keepdims = 0>(x)", ROWS, {}, ROWS.argmax(1)),
}


@pytest.mark.parametrize("backend", ["CpuRef", "CpuAcc"])
@pytest.mark.parametrize("name", CASES)
def test_result_is_exact(name, backend, tmp_path):
    body, x, constants, expected = CASES[name]
    x_type, y_type = (array.dtype.name.replace("float32", "float") for array in (x, expected))
    text = f"({x_type}{list(x.shape)} x) => ({y_type}[] y) {{ {body} }}"
    (actual,) = nn.load(write_onnx(tmp_path / "m.onnx", text, **constants), backend).run(x)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=1e-3, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("index", [-1, 4])
@pytest.mark.parametrize(
    ("signature", "call", "dtype"),
    [
        ("int64[1,1,1] i", "MaxUnpool<kernel_shape = [2]>(w, i)", np.int64),
        ("int32[1] i", "RNN<hidden_size = 1>(w, w, w, b, i)", np.int32),
    ],
)
def test_out_of_range_index_raises(signature, call, dtype, index, tmp_path):
    path = write_onnx(tmp_path / "m.onnx", f"({signature}) => (float[] y) {{ y = {call} }}", w=(1, 1, 1), b=(1, 2))
    model = nn.load(path)
    with pytest.raises(nn.InvalidArgumentError, match=f"index {index} is out of range"):
        model.run(np.full(model.inputs["i"].shape, index, dtype))


def test_float_mean_of_few_quantized_values(tmp_path):
    text = """(uint8[1,5,6,8] x) => (mean, pooled, resized) {
        a = DequantizeLinear(x, scale) mean = ReduceMean<axes = [3]>(a)
        b = DequantizeLinear(x, half) pooled = AveragePool<kernel_shape = [2, 2]>(b)
        c = DequantizeLinear(x, quarter) resized = Resize<mode = "linear">(c, , factors)
    }"""
    scales = {name: np.float32(value) for name, value in {"scale": 0.05, "half": 0.5, "quarter": 0.25}.items()}
    path = write_onnx(tmp_path / "m.onnx", text, factors=np.float32([1, 1, 2, 2]), **scales)
    x = np.random.default_rng(0).integers(0, 256, (1, 5, 6, 8), np.uint8)
    for actual, expected in zip(nn.load(path).run(x), run_onnxruntime(path, [x], reference=True), strict=True):
        np.testing.assert_allclose(actual, expected, 1e-5, strict=True)
