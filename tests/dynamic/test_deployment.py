"""Programs for all shapes in files, on other devices and in float16, and the cases that need a program for each."""

import concurrent.futures
import json
import os
import subprocess

import numpy as np
import pytest
from click.testing import CliRunner

import tvmnn as nn
from tests.dynamic.test_shapes import assert_results_match
from tests.importers.onnx_files import write_onnx
from tests.importers.tflite_files import write_tflite
from tests.peers import run_onnxruntime
from tests.remote.support import ServerProcess
from tvmnn.cli.commands import compile as compile_command
from tvmnn.cli.commands import inspect

SMALL = "(float[N,8,W] x) => (float[N,16,W] y) { a = Conv<pads=[1,1]>(x, w) r = Relu(a) b = Conv(r, v) y = Add(b, r) }"
RUN_FILE = """
import sys, numpy as np, tvmnn as nn
model = nn.load("model.tvmnn")
np.savez("outputs.npz", *(model.run(array)[0] for array in np.load("inputs.npz").values()))
assert "tvm" not in sys.modules
"""


@pytest.fixture
def path(tmp_path):
    return write_onnx(tmp_path / "small.onnx", SMALL, w=(16, 8, 3), v=(16, 16, 1))


def draw_array(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def assert_matches_peer(model, path, *arrays):
    assert_results_match(model.run(*arrays), run_onnxruntime(path, arrays), 1e-5)


def test_saved_file_over_rpc_and_from_threads(path, tmp_path, monkeypatch):
    nn.load(path, threads=1).save(tmp_path / "model.tvmnn")
    monkeypatch.setenv("TVMNN_CACHE_DIR", str(tmp_path / "empty"))
    monkeypatch.setenv("TVMNN_COMPILE", "off")
    with ServerProcess() as server:
        remote = nn.load(tmp_path / "model.tvmnn", device=server.device)
        for width in (5, 401, 1):
            assert_matches_peer(remote, path, draw_array(2, 8, width))
    model = nn.load(tmp_path / "model.tvmnn")
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda width: assert_matches_peer(model, path, draw_array(1, 8, width)), range(1, 600, 23)))
    assert len(model.profile(draw_array(3, 8, 7))) > 1 and model.outputs["y"].shape == (3, 16, 7)


def test_float16_on_emulated_board(path, emulated_board, tmp_path):
    (program,) = nn.compile_model(path, tmp_path / "model.tvmnn", "raspberry-pi-5", threads=2, precision="float16")
    assert program.overflow_labels
    arrays = [draw_array(*shape) for shape in [(1, 8, 1), (2, 8, 13), (1, 8, 397)]]
    np.savez(tmp_path / "inputs.npz", *arrays)
    command, variables = [emulated_board("cortex-a76").python, "-c", RUN_FILE], os.environ | {"TVMNN_COMPILE": "off"}
    subprocess.run(command, cwd=tmp_path, env=variables, check=True, timeout=300)
    expected = [run_onnxruntime(path, [array])[0] for array in arrays]
    assert_results_match(np.load(tmp_path / "outputs.npz").values(), expected, 1e-2)


@pytest.mark.parametrize(
    ("tail", "is_per_image"), [("y = Softmax<axis=1>(c)", True), ("m = ReduceMean<axes=[0]>(c) y = Sub(c, m)", False)]
)
def test_dynamic_batch(tail, is_per_image, tmp_path, monkeypatch):
    path = write_onnx(tmp_path / "m.onnx", f"(float[N,2,4,4] x) => (y) {{ c = Conv(x, w) {tail} }}", w=(3, 2, 2, 2))
    (program,) = nn.compile_model(path, tmp_path / "m.tvmnn", backend="CpuRef")
    assert program.is_per_image == is_per_image and program.takes_all_shapes
    monkeypatch.setenv("TVMNN_COMPILE", "off")
    for model in (nn.load(path, "CpuRef"), nn.load(tmp_path / "m.tvmnn")):
        for batch in (3, 1, 2):
            assert_matches_peer(model, path, draw_array(batch, 2, 4, 4))


def test_failed_guard_compiles_for_that_shape(tmp_path, monkeypatch, capsys):
    path = write_onnx(tmp_path / "m.onnx", "(float[A] a, float[B] b) => (float[C] y) { y = Add(a, b) }")
    model = nn.load(path, "CpuRef")
    monkeypatch.setenv("TVMNN_DEBUG", "1")
    assert_matches_peer(model, path, draw_array(5), draw_array(1))
    assert "requires that A == B" in capsys.readouterr().err
    assert model.find_fallback_reason({"a": [7], "b": [7]}) is None
    with pytest.raises(nn.ParseError, match="do not broadcast"):
        model.run(draw_array(5), draw_array(3))


def test_unsupported_operator_is_compiled_for_each_shape(tmp_path):
    text = '(float[N] x) => (float[M] y) { y = Pad<mode="reflect">(x, pads) }'
    path = write_onnx(tmp_path / "m.onnx", text, pads=[1, 2])
    assert_matches_peer(nn.load(path, "CpuRef"), path, draw_array(5))
    result = CliRunner().invoke(inspect.command, [str(path), "--backend", "CpuRef", "--shape", "5", "--json"])
    assert "Pad (the size" in json.loads(result.stdout)["dynamic_fallback"]


def test_compile_reports_fallback(tmp_path):
    path = write_onnx(tmp_path / "m.onnx", '(float[N,3] x) => (y) { y = Pad<mode="wrap">(x, pads) }', pads=[1, 0, 0, 0])
    arguments = [str(path), "--backend", "CpuRef", "--output", str(tmp_path / "m.tvmnn")]
    (line,) = CliRunner().invoke(compile_command.command, arguments).stderr.splitlines()
    assert "has code only for the input shapes [1, 3]: " in line
    assert "Pad (the size" in line
    result = CliRunner().invoke(compile_command.command, [*arguments, "--shape", "1x3"])
    assert (result.exit_code, result.stderr) == (0, "")


def test_input_without_rank(tmp_path):
    path = write_onnx(tmp_path / "m.onnx", "(float[] x) => (float[] y) { y = Softmax(x) }")
    model = nn.load(path, "CpuRef")
    for shape in [(3,), (2, 3)]:
        assert_matches_peer(model, path, draw_array(*shape))
    assert "no declared rank" in model.find_fallback_reason()
    with pytest.raises(nn.InvalidArgumentError, match="give a shape for the input 'x'"):
        nn.compile_model(path, tmp_path / "m.tvmnn")


def test_tuned_shape_uses_static_kernels(fresh_directories, monkeypatch, capsys):
    path = write_onnx(fresh_directories / "m.onnx", "(float[N] x) => (float[N] y) { y = Abs(x) }")
    nn.tune(path, shapes=[5], trials=1, threads=1, workers=1)
    monkeypatch.setenv("TVMNN_DEBUG", "1")
    model = nn.load(path, threads=1)
    for size, is_dynamic in ((5, False), (6, True)):
        assert_matches_peer(model, path, draw_array(size))
        assert ("for all shapes" in capsys.readouterr().err) == is_dynamic


def test_index_out_of_range(tmp_path):
    text = "(float[N] x, int64[M] indices) => (float[M] y) { y = Gather(x, indices) }"
    model = nn.load(path := write_onnx(tmp_path / "m.onnx", text), "CpuRef")
    assert_matches_peer(model, path, draw_array(5), np.array([4, -5, 0]))
    assert model.find_fallback_reason() is None
    with pytest.raises(nn.IndexOutOfRangeError, match="index 4 is out of range for an axis of size N"):
        model.run(draw_array(4), np.array([0, 4]))


def test_resized_tflite_input(tmp_path):
    info = nn.TensorInfo((1, 4, 4, 1), nn.DataType.FLOAT32)
    path, x = write_tflite(tmp_path / "m.tflite", [("RELU", None)], [info], [info]), draw_array(2, 3, 5, 1)
    nn.load(path, "CpuRef", shapes=x.shape).save(tmp_path / "m.tvmnn")
    model = nn.load(tmp_path / "m.tvmnn")
    np.testing.assert_array_equal(model.run(x.astype(np.float64))[0], np.maximum(x, 0))
    with pytest.raises(nn.InvalidArgumentError, match="has shape"):
        model.run(draw_array(3, 3, 5, 1))
    with pytest.raises(nn.InvalidArgumentError, match=r"has shape \(any, any, any, any\)"):
        model.specialize((4, 4))


def test_threads_share_large_weights(tmp_path):
    path = write_onnx(tmp_path / "m.onnx", "(float[N,768] x) => (y) { y = MatMul(x, w) }", w=(768, 776))
    model = nn.load(path, threads=2)
    for row_count in (1, 13, 48, 101):
        assert_matches_peer(model, path, draw_array(row_count, 768))
        assert model.find_fallback_reason() is None
