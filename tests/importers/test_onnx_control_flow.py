"""ONNX's If, Loop and Scan, and recurrent layers as loops, against ONNX Runtime."""

import signal

import numpy as np
import onnxruntime
import pytest

import tvmnn as nn
from tests.importers.onnx_files import write_onnx
from tvmnn.compiler.driver import lower_graph
from tvmnn.ir.ops.control_flow import Loop

X = np.random.default_rng(0).normal(size=(5, 3, 4)).astype(np.float32)
SIGNATURE = "(float[5,3,4] x, int64 n)"
TABLE = np.arange(10, 14, dtype=np.float32)


def assert_matches_peer(model, path, *arrays):
    session = onnxruntime.InferenceSession(path)
    expected_outputs = session.run(None, {port.name: x for port, x in zip(session.get_inputs(), arrays, strict=True)})
    for actual, expected in zip(model.run(*arrays), expected_outputs, strict=True):
        np.testing.assert_allclose(actual, expected, 1e-5, 1e-5, strict=True)


@pytest.fixture(scope="module")
def nested_path(tmp_path_factory):
    """A loop with a run-time trip count and condition, around a conditional whose weights are computed outside it."""
    text = f"""{SIGNATURE} => (float[] y, int64 count) {{
        weights = Transpose(w)
        y, count = Loop<body = body (int64 i, bool c, float[] v, int64 k) => (bool more, float[] new, int64 next) {{
            parity = Mod(i, two) odd = Cast<to = 9>(parity)
            new = If<then_branch = a () => (float[] t) {{ p = MatMul(v, weights) t = Tanh(p) }},
                     else_branch = b () => (float[] e) {{ e = Add(v, x) }}>(odd)
            next = Add(k, i) more = Less(next, limit)
        }}>(n, start, x, two)
    }}"""
    return write_onnx(tmp_path_factory.mktemp("nested") / "m.onnx", text, w=(4, 4), two=2, limit=30, start=True)


@pytest.mark.parametrize("backend", ["CpuAcc", "CpuRef"])
def test_nested_control_flow(nested_path, backend):
    model = nn.load(nested_path, backend, threads=1)
    for trip_count in (3, 0, 4, 1, 2**40, -1):
        assert_matches_peer(model, nested_path, X, np.array(trip_count))


def test_saved_and_serialized_control_flow(nested_path, tmp_path):
    nn.load(nested_path, threads=1).save(tmp_path / "m.tvmnn")
    assert_matches_peer(nn.load(tmp_path / "m.tvmnn"), nested_path, X, np.array(4))
    network = nn.OnnxParser().create_network_from_binary_file(nested_path)
    assert_matches_peer(nn.load(network, threads=1), nested_path, X, np.array(4))


def test_long_loop_body(tmp_path):
    chain = " ".join(f"v{index + 1} = Add(v{index}, x)" for index in range(70))
    body = f"body (int64 i, bool c, float[] v0) => (bool c, float[] v70) {{ {chain} }}"
    path = write_onnx(tmp_path / "m.onnx", f"{SIGNATURE} => (float[] y) {{ y = Loop<body = {body}>(n, , x) }}")
    assert_matches_peer(nn.load(path, "CpuRef"), path, X, np.array(3))


def test_invalid_branch_raises_only_when_taken(tmp_path):
    text = f"""{SIGNATURE} => (float[] y) {{
        c = Cast<to = 9>(n)
        y = If<then_branch = a () => (float[] t) {{ t = Reshape(x, shape) }},
               else_branch = b () => (float[] e) {{ e = Neg(x) }}>(c)
    }}"""
    model = nn.load(write_onnx(tmp_path / "m.onnx", text, shape=[7, 7]))
    with pytest.raises(nn.InvalidArgumentError, match=r"branch that is taken is invalid.*Reshape"):
        model.run(X, np.array(1))
    np.testing.assert_array_equal(model.run(X, np.array(0))[0], -X)


def test_index_errors_in_subgraphs(tmp_path):
    """The index of iteration 0 is n, and decreases, so later iterations must not clear the error."""
    text = """(int64 n, bool c) => (float y) {
        y = If<then_branch = a () => (float t) {
            t = Loop<body = body (int64 i, bool go, float sum) => (bool go, float new) {
                index = Sub(n, i) item = Gather(table, index) new = Add(sum, item)
            }>(three, , zero)
        }, else_branch = b () => (float e) { e = Identity(zero) }>(c)
    }"""
    model = nn.load(write_onnx(tmp_path / "m.onnx", text, table=TABLE, three=3, zero=np.float32(0)))
    with pytest.raises(nn.IndexOutOfRangeError, match="index 5 is out of range"):
        model.run(np.array(5), np.array(True))
    assert model.run(np.array(5), np.array(False))[0] == 0
    assert model.run(np.array(3), np.array(True))[0] == TABLE[1:].sum()


def test_infinite_loop_is_interruptible(tmp_path):
    text = """(float x) => (float y) {
        y = Loop<body = body (int64 i, bool c, float v) => (bool more, float new) {
            new = Add(v, v) more = Less(new, limit)
        }>("", start, x)
    }"""
    model = nn.load(write_onnx(tmp_path / "m.onnx", text, limit=np.float32(9), start=True))
    previous_handler = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
            model.run(np.array(0, np.float32))
    finally:
        signal.signal(signal.SIGVTALRM, previous_handler)
    assert model.run(np.array(1, np.float32))[0] == 16


@pytest.mark.parametrize(
    "body",
    [
        "y, z = Scan<num_scan_inputs = 2, scan_input_axes = [1, -2], scan_input_directions = [0, 1], "
        "scan_output_axes = [-1], scan_output_directions = [1], body = b (float[] s, float[] p, float[] q) => "
        "(float[] new, float[] row) { new = Sub(p, s) row = Mul(new, q) }>(state, x, x)",
        "y, z = Loop<body = b (int64 i, bool c, float[] v) => (bool c, float[] new, float[] row) "
        "{ new = Add(v, x) row = Gather(new, i) }>(three, start, x)",
        "y, z = Loop<body = b (int64 i, bool c, float[] v) => (bool c, float[] new, float[] row) "
        "{ new = Concat<axis = 0>(v, x) row = Gather(new, i) }>(three, start, x)",
        "y, z = Loop<body = b (int64 i, bool c, float[] v) => (bool more, float[] new, float[] row) "
        "{ new = Add(v, x) row = Gather(new, i) more = Less(i, three) }>(many, start, x)",
        "v, count = Loop<body = b (int64 i, bool c, float[] u, int64[1] k) => (bool c, float[] new, int64[1] next) "
        "{ new = Add(u, x) next = Add(k, k) }>(three, start, x, one) y = ConstantOfShape(count) z = Neg(v)",
    ],
    ids=["scan", "stacked output", "growing value", "constant condition", "counter as shape"],
)
def test_scan_outputs(body, tmp_path):
    text = f"(float[5,3,4] x) => (float[] y, float[] z) {{ {body} }}"
    path = write_onnx(tmp_path / "m.onnx", text, state=(5, 4), one=[1], three=3, many=2**62, start=True)
    assert_matches_peer(nn.load(path, threads=1), path, X)


def test_recurrent_layer_is_one_loop(tmp_path):
    text = """(float[steps,1,4] x) => (float[] y, float[] h) {
        y, h = LSTM<hidden_size = 8, direction = "bidirectional">(x, w, r)
    }"""
    path = write_onnx(tmp_path / "m.onnx", text, w=(2, 32, 4), r=(2, 32, 8))
    model = nn.load(path, threads=1)
    assert_matches_peer(model, path, np.resize(X, (1500, 1, 4)))
    assert len(model.specialize().launches) < 20


def test_threads_and_float16_in_loop(tmp_path):
    text = """(float[1,16,40,40] x, int64 n) => (float[] y) {
        y = Loop<body = body (int64 i, bool c, float[] v) => (bool c, float[] new) {
            p = Conv<pads = [1,1,1,1]>(v, w) q = Relu(p) new = Conv(q, u)
        }>(n, , x)
    }"""
    path = write_onnx(tmp_path / "m.onnx", text, w=(16, 16, 3, 3), u=(16, 16, 1, 1))
    model, x = nn.load(path, threads=2, precision="float16"), np.resize(X, (1, 16, 40, 40))
    program = model.specialize()
    assert any(kernel.threaded for kernel in program.kernels)
    (expected,) = onnxruntime.InferenceSession(path).run(None, {"x": x, "n": np.array(2)})
    np.testing.assert_allclose(model.run(x, np.array(2))[0], expected, atol=0.01 * abs(expected).max())
    if program.overflow_labels:  # This CPU converts float16.
        with pytest.raises(nn.Float16OverflowError):
            model.run(x, np.array(12))


def test_run_time_lengths(tmp_path):
    text = """(float[2] x, int64 n) => (float[] y, float[] z, float[] rows) {
        c = Cast<to = 9>(n)
        y = If<then_branch = a () => (float[] t) { t = Neg(x) },
               else_branch = b () => (float[] e) { e = Concat<axis = 0>(x, x) }>(c)
        z, rows = Loop<body = body (int64 i, bool go, float[2] v) => (bool go, float[2] new, float[2] row) {
            new = Add(v, x) row = Neg(new)
        }>(n, , x)
    }"""
    model = nn.load(path := write_onnx(tmp_path / "m.onnx", text))
    for count in (3, 0, 1):
        assert_matches_peer(model, path, TABLE[:2], np.array(count))
    with pytest.raises(nn.InvalidArgumentError, match="exceeds the limit of 65,536 iterations"):
        model.run(TABLE[:2], np.array(70_000))


@pytest.mark.parametrize("consumer", ["Identity", "Neg"])
def test_unused_rows_are_cleared_only_for_a_kernel(consumer, tmp_path):
    """Clearing the upper bound's 65,536 rows would cost more than a short loop."""
    text = f"""(float[2] x, int64 n) => (float[] y) {{
        rows = Loop<body = body (int64 i, bool go) => (bool go, float[2] row) {{ row = Neg(x) }}>(n, "")
        y = {consumer}(rows)
    }}"""
    model = nn.load(path := write_onnx(tmp_path / "m.onnx", text))
    (loop,) = (x for x in lower_graph(model.graph(), model.device.platform).nodes if isinstance(x.operation, Loop))
    assert loop.operation.is_cropped == (consumer == "Identity")
    assert_matches_peer(model, path, TABLE[:2], np.array(3))


def test_captured_value_is_not_a_missing_condition(tmp_path):
    text = """(bool x, int64 n) => (bool[] y) {
        y = Loop<body = body (int64 i, bool go) => (bool go, bool row) { row = Not(x) }>(n)
    }"""
    with pytest.raises(nn.ParseError, match="at least 2 inputs"):
        nn.load(write_onnx(tmp_path / "m.onnx", text))
