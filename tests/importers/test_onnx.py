"""ONNX models that the node tests do not cover, and files that must be rejected."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

import tvmnn as nn
from tests.importers.onnx_files import write_onnx
from tests.peers import run_onnxruntime
from tvmnn.layers.accuracy import make_random_values

SCALES = np.array([1, 1, 2.5, 0.7], np.float32)
MODELS = {
    "layer norm": ("y = LayerNormalization<axis = -2>(x, g, b)", 17, {"g": (5, 6), "b": (6,)}),
    "casts": ("i = Cast<to = 7>(x) t = Cast<to = 9>(i) h = Cast<to = 10>(t) y = CastLike(h, x)", 17, {}),
    "old softmax": ("y = Softmax(x)", 11, {}),
    "old pad and clip": ("p = Pad<pads = [0,0,1,-2,0,1,0,1], value = 2.0>(x) y = Clip<max = 1.0>(p)", 10, {}),
    "grouped": (
        "y = Conv<group = 2, dilations = [2, 1], pads = [0,1,2,0]>(x, w, b)",
        17,
        {"w": (6, 2, 2, 3), "b": (6,)},
    ),
    "signal": (
        "s = Reshape(x, n) c = Conv<strides = [2]>(s, w) y = MaxPool<kernel_shape = [3]>(c)",
        17,
        {"n": [2, 4, 30], "w": (3, 4, 5)},
    ),
    "nearest": ('y = Resize<nearest_mode = "ceil">(x, , s)', 17, {"s": SCALES}),
    "wide casts": ("i = Cast<to = 3>(x) d = Cast<to = 11>(i) e = Mul(d, d) y = CastLike(e, x)", 17, {}),
    "mish": ("y = Mish(x)", 18, {}),
    "top few, with ties": (
        "r = Round(x) v, i = TopK<axis = 2>(r, k) y = GatherElements<axis = 2>(x, i)",
        17,
        {"k": [4]},
    ),
    "top many, with ties": (
        "f = Flatten(x) r = Round(f) v, i = TopK<largest = 0>(r, k) y = GatherElements<axis = 1>(f, i)",
        17,
        {"k": [50]},
    ),
    "grouped transposed": (
        "y = ConvTranspose<group = 2, strides = [2, 3], dilations = [2, 1], pads = [1, 0, 2, 1], output_padding = "
        "[1, 0]>(x, w, b)",
        17,
        {"w": (4, 3, 3, 2), "b": (6,)},
    ),
    "volume": (
        "v = Unsqueeze(x, a) c = Conv<pads = [1,0,1,1,0,0], strides = [2,1,1]>(v, w) y = AveragePool<kernel_shape "
        "= [2,2,2]>(c)",
        17,
        {"a": [1], "w": (3, 1, 2, 2, 3)},
    ),
    "grouped volume": (
        "v = Unsqueeze(x, a) y = Conv<group = 2, pads = [0,1,0,0,0,2], strides = [1,2,1], "
        "dilations = [1,1,2]>(v, w, b)",
        17,
        {"a": [2], "w": (6, 2, 1, 2, 3), "b": (6,)},
    ),
    "einsum": ('y = Einsum<equation = "b...k,hjk,j->hb...">(x, w, v)', 17, {"w": (3, 2, 6), "v": (2,)}),
    "variable-length gru": (
        's = Reshape(x, n) y = GRU<hidden_size = 3, direction = "bidirectional", linear_before_reset = 1>(s, w, r, '
        "b, l)",
        17,
        {"n": [4, 3, 20], "w": (2, 9, 20), "r": (2, 9, 3), "b": (2, 18), "l": np.int32([4, 0, 3])},
    ),
    "clipped lstm": (
        's = Reshape(x, n) h, , y = LSTM<hidden_size = 3, direction = "reverse", clip = 0.7, activations = '
        '["HardSigmoid", "Softsign", "Tanh"], activation_alpha = [0.3], activation_beta = [0.4]>(s, w, r, , , , , '
        "p)",
        17,
        {"n": [4, 3, 20], "w": (1, 12, 20), "r": (1, 12, 3), "p": (1, 9)},
    ),
    "data-dependent branch": (
        "m = ReduceMean<keepdims = 0>(x) c = Less(m, z) y = If<then_branch = a () => (float[] t) { t = Neg(x) }, "
        "else_branch = b () => (float[] e) { e = Abs(x) }>(c)",
        17,
        {"z": np.float32(0)},
    ),
    "dynamic quantization": (
        "r = Reshape(x, n) t = Tile(r, m) q, s, z = DynamicQuantizeLinear(t) p = MatMulInteger(q, w, z, o) y = "
        "Cast<to = 1>(p)",
        17,
        {
            "n": [2, 120],
            "m": [1, 20],
            "w": np.arange(7200).reshape(-1, 3).astype(np.uint8),
            "o": np.uint8([3, 128, 250]),
        },
    ),
    "empty tensors": (
        "e = Slice(x, z, z, a) s = Softmax(e) p = Pad(s, n, v) m = ReduceMean<axes = [3]>(e) y = Add(p, m)",
        17,
        {"z": [0], "a": [3], "n": [0, 0, 0, 1, 0, 0, 0, 2], "v": np.float32(2)},
    ),
    "gather with computed indices": ("i = ArgMax<axis = 3>(x) y = Gather(t, i)", 17, {"t": (6, 3)}),
}


def write_model(path, name):
    body, opset, constants = MODELS[name]
    return write_onnx(path, f"(float[2,4,5,6] x) => (float[] y) {{ {body} }}", opset, **constants)


@pytest.mark.parametrize("backend", ["CpuRef", "CpuAcc"])
@pytest.mark.parametrize("name", MODELS)
def test_matches_onnx_runtime(name, backend, tmp_path):
    path = write_model(tmp_path / "m.onnx", name)
    model = nn.load(path, backend)
    x = make_random_values(model.inputs["x"], np.random.default_rng(1))
    (actual,), (expected,) = model.run(x), run_onnxruntime(path, [x])
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * np.abs(expected).max(), strict=True)


@pytest.mark.parametrize(
    ("attributes", "row", "expected"),
    [
        ('mode = "linear", coordinate_transformation_mode = "align_corners"', [0, 12], [0, 4, 8, 12]),
        ('nearest_mode = "round_prefer_ceil"', [0, 1, 2], [0, 0, 1, 2, 2]),
    ],
)
def test_resize_flags_preserved(attributes, row, expected, tmp_path):
    text = f"(float[1,1,1,{len(row)}] x) => (float[] y) {{ y = Resize<{attributes}>(x, , , n) }}"
    model = nn.load(write_onnx(tmp_path / "m.onnx", text, n=[1, 1, 1, len(expected)]))
    np.testing.assert_allclose(model.run(np.array([[[row]]], np.float32))[0].ravel(), expected, rtol=1e-6)


def test_onnx_runtime_qlinear_operators(tmp_path):
    body = """c = Conv(x, w, b) s = Sigmoid(c) m = Mul(c, s) a = Add(m, c) l = LeakyRelu(a) j = Concat<axis = 1>(l, s)
        p = AveragePool<kernel_shape = [2, 2]>(j) g = GlobalAveragePool(p) f = Flatten(g)
        e = Gemm(f, v, d) y = Softmax(e)"""
    weights = {"w": (3, 4, 2, 2), "b": (3,), "v": (6, 5), "d": (5,)}
    float_path = write_onnx(tmp_path / "m.onnx", f"(float[2,4,5,6] x) => (float[2,5] y) {{ {body} }}", **weights)
    x, path = np.random.default_rng(0).normal(size=(2, 4, 5, 6)).astype(np.float32), tmp_path / "q.onnx"
    feeds = iter([{"x": x}])
    reader = SimpleNamespace(get_next=lambda: next(feeds, None))
    quantize_static(float_path, path, reader, QuantFormat.QOperator, per_channel=True, activation_type=QuantType.QUInt8)
    assert len({node.op_type for node in onnx.load(path).graph.node if node.domain == "com.microsoft"}) == 9
    np.testing.assert_allclose(nn.load(path).run(x)[0], run_onnxruntime(path, [x], True)[0], atol=3 / 256)


def test_function_inlining_and_depth_limit(tmp_path):
    def write_function_model(body):
        function = f'<domain: "my", opset_import: ["" : 17]> F <slope> (a) => (b) {{ b = {body}(a) }}'
        return write_onnx(
            tmp_path / "m.onnx", f"(float[2] x) => (float[2] y) {{ y = my.F<slope = 0.5>(x) }} {function}"
        )

    assert nn.load(write_function_model("LeakyRelu<alpha : float = @slope>")).run(np.float32([-2, 2]))[0].tolist() == [
        -1,
        2,
    ]
    with pytest.raises(nn.UnimplementedError, match="levels of subgraph"):
        nn.load(write_function_model("my.F"))


def test_integer_valued_sum_exact(tmp_path):
    """A mask's sum is often cast to a length."""
    text = "(float[49,49] x) => (int64[] y) { s = ReduceSum<keepdims = 0>(x, a) y = Cast<to = 7>(s) }"
    model = nn.load(write_onnx(tmp_path / "m.onnx", text, a=[1]))
    assert model.run(np.tril(np.ones((49, 49))))[0].tolist() == list(range(1, 50))


def test_constant_zero_keeps_ieee_semantics(tmp_path):
    text = "(float[3] x) => (float[] a, float[] b, float[] c) { a = Mul(x, k) b = Div(x, k) c = Div(k, x) }"
    results = nn.load(write_onnx(tmp_path / "m.onnx", text, k=np.float32(0))).run([-1, 0, np.inf])
    np.testing.assert_array_equal(results, [[0, 0, np.nan], [-np.inf, np.nan, np.inf], [0, np.nan, 0]])


def test_function_overloads_without_inputs(tmp_path):
    path = write_onnx(tmp_path / "m.onnx", "(float[] x) => (float[] y) { a = my.F() b = my.F() y = Sub(a, b) }")
    model = onnx.load(path)
    model.graph.ClearField("input")
    for node, value in zip(model.graph.node, (5.0, 3.0), strict=False):
        node.overload, body = str(value), [onnx.helper.make_node("Constant", [], ["c"], value_float=value)]
        model.functions.append(onnx.helper.make_function("my", "F", [], ["c"], body, [], overload=node.overload))
    onnx.save(model, path)
    assert nn.load(path).run() == [2]


def test_duplicate_input_names_rejected(tmp_path):
    with pytest.raises(nn.ParseError, match="same name"):
        nn.load(write_onnx(tmp_path / "m.onnx", "(float[1] x, float[99999] x) => (float[] y) { y = Neg(x) }"))


def test_error_lists_all_unknown_operators(tmp_path):
    text = "(float[3] x) => (float[3] y) { a = Det(x) b = Relu(a) c = Det(b) y = my.domain.Relu(c) }"
    with pytest.raises(nn.UnimplementedError, match=r"support: Det; my\.domain\.Relu$"):
        nn.load(write_onnx(tmp_path / "m.onnx", text))


def test_error_lists_all_unsupported_attributes(tmp_path):
    body = "a = Relu<novel = 1>(x) b = LpNormalization<p = 3>(x) y = Add(a, b)"
    with pytest.raises(nn.UnimplementedError, match=r"Relu \(novel = 1\); LpNormalization \(p = 3"):
        nn.load(write_onnx(tmp_path / "m.onnx", f"(float[1,1,4] x) => (float[] y) {{ {body} }}"))


def test_error_lists_operators_and_attributes_together(tmp_path):
    body = """a = Relu<novel = 1>(x) b = Det(x) c = IsNaN(b)
        y = If<then_branch = t () => (p) { p = my.Inner(a) }, else_branch = e () => (q) { q = Neg(a) }>(c)"""
    with pytest.raises(nn.UnimplementedError, match=r"support: Det; my\.Inner; Relu \(novel = 1\)$"):
        nn.load(write_onnx(tmp_path / "m.onnx", f"(float[3,3] x) => (y) {{ {body} }}"))


def test_dynamic_model_rejected_at_load(tmp_path):
    with pytest.raises(nn.UnimplementedError, match=r"Relu \(novel = 1\)"):
        nn.load(write_onnx(tmp_path / "m.onnx", "(float[N,3,H] x) => (y) { y = Relu<novel = 1>(x) }"))


def test_empty_and_oversized_windows(tmp_path):
    body = """e = Slice(x, zero, zero, last) product = MatMul(e, empty) even = LRN<size = 2, alpha = 2.0>(x)
        maxima = MaxPool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1>(x)"""
    text, x = f"(float[1,3,2,2] x) => (product, even, maxima) {{ {body} }}", np.arange(12.0).reshape(1, 3, 2, 2)
    product, even, maxima = nn.load(write_onnx(tmp_path / "m.onnx", text, zero=[0], last=[3], empty=(0, 5))).run(x)
    np.testing.assert_array_equal(product, np.zeros((1, 3, 2, 5), np.float32), strict=True)
    np.testing.assert_allclose(
        even, x / (1 + x**2 + np.pad(x[:, 1:], [(0, 0), (0, 1), (0, 0), (0, 0)]) ** 2) ** 0.75, 1e-5
    )
    np.testing.assert_array_equal(maxima, x.max((2, 3), keepdims=True))
