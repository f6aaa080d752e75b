"""Files that are unsupported, corrupt or not models."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import tvmnn as nn
from tests.importers.mutation import generate_seeds
from tests.importers.onnx_files import write_onnx
from tests.importers.tflite_files import make_options, write_tflite
from tvmnn.importers.operator import OPERATOR_LIMIT
from tvmnn.ir.printing import format_dot, format_graph
from tvmnn.models.loading import read_graph

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12\n"
IMAGE = nn.TensorInfo((1, 4, 4, 1), nn.DataType.FLOAT32)


def test_error_lists_all_unknown_operators(tmp_path):
    path = write_tflite(tmp_path / "m.tflite", [("CALL", None), ("RELU", None), ("Mine", None)], [IMAGE], [IMAGE])
    with pytest.raises(nn.UnimplementedError, match=r"support: CALL; custom Mine$"):
        nn.load(path)


@pytest.mark.parametrize(
    ("name", "table", "reason"),
    [
        ("FULLY_CONNECTED", make_options("FullyConnected", weightsFormat=1), "WeightsFormat = 1"),
        ("ADD", make_options("Add", fusedActivationFunction=5), "SIGN_BIT"),
    ],
)
def test_unsupported_option_rejected(name, table, reason, tmp_path):
    second_input = IMAGE.with_shape((1, 16)) if name == "FULLY_CONNECTED" else IMAGE
    with pytest.raises(nn.UnimplementedError, match=reason):
        nn.load(write_tflite(tmp_path / "m.tflite", [(name, table)], [IMAGE, second_input], [IMAGE]))


@pytest.mark.parametrize("suffix", ["tflite", "onnx", "tvmnn"])
def test_non_model_files_rejected(suffix, tmp_path):
    path = tmp_path / f"m.{suffix}"
    with pytest.raises(nn.FileError, match="No such file"):
        nn.load(path)
    with pytest.raises(nn.FileError, match="null character"):
        nn.load(f"m\0.{suffix}")
    for content, reason in [
        (b"", "is empty"),
        (b"<html>Not found</html>" * 9, "is not a"),
        (LFS_POINTER, "Git LFS pointer"),
    ]:
        path.write_bytes(content)
        with pytest.raises(nn.ParseError, match=reason):
            nn.load(path)


@pytest.mark.parametrize("suffix", ["tflite", "onnx", "tvmnn"])
def test_truncated_file(suffix, tmp_path):
    content, path = generate_seeds(suffix, tmp_path)[0], tmp_path / f"cut.{suffix}"
    for size in (len(content) // 2, len(content) * 3 // 4):
        path.write_bytes(content[:size])
        with pytest.raises(nn.ParseError, match="truncated"):
            nn.load(path)


@pytest.mark.parametrize(("shape", "count"), [("1," * 16 + "1", 1), ("65536,65536", 1), ("1", OPERATOR_LIMIT + 1)])
def test_model_limits(shape, count, tmp_path):
    path = write_onnx(tmp_path / "m.onnx", f"(float[{shape}] x) => (float[] y) {{ {'y = Neg(x) ' * count} }}")
    with pytest.raises(nn.UnimplementedError, match="more than"):
        nn.load(path)


def test_unrolled_iterations_count_toward_operator_limit(tmp_path, monkeypatch):
    body = "b (int64 i, bool c, float[] v) => (bool c, float[] w) { w = Concat<axis = 0>(v, x) }"
    body = f"y = Loop<body = {body}>(many, , x)"
    monkeypatch.setattr("tvmnn.importers.operator.OPERATOR_LIMIT", 10)
    path = write_onnx(tmp_path / "m.onnx", f"(float[8,1,1] x) => (float[] y) {{ {body} }}", many=2**62)
    with pytest.raises(nn.UnimplementedError, match="after unrolling"):
        nn.load(path)


@pytest.mark.parametrize("body", ["OneHot(i, n, x)", "Range(i, n, i)", 'Pad<mode = "edge">(x, p)'])
def test_oversized_constant_not_allocated(body, tmp_path):
    text = f"(float[2] x) => (float[] y) {{ y = {body} }}"
    with pytest.raises(nn.UnimplementedError, match="more than the limit"):
        nn.load(write_onnx(tmp_path / "m.onnx", text, i=1, n=2**40, p=[0, 2**40]))


@pytest.mark.parametrize("shape", [(1,) * 17, (2**16, 2**16)])
def test_limits_apply_to_networks_and_dynamic_shapes(shape, tmp_path):
    network = nn.Network()
    network.add_output_layer(0, source=network.add_input_layer(0, info=IMAGE.with_shape(shape)))
    with pytest.raises(nn.UnimplementedError, match="more than the limit"):
        nn.load(network)
    with pytest.raises(nn.UnimplementedError, match="more than the limit"):
        nn.load(write_onnx(tmp_path / "m.onnx", "(float[M,N] x) => (float[M,N] x) { }"), shapes=(2**16, 2**16))


@pytest.mark.parametrize("backend", ["CpuAcc", "GpuAcc"])
def test_tensor_names_sanitized(backend, tmp_path):
    name = '*/ Hostile"\n\x1b[2J#'
    path = write_onnx(tmp_path / "m.onnx", "(float[3] x) => (float[3] y) { t = Neg(x) y = Abs(t) }")
    model = onnx.load(path)
    model.graph.input[0].name = model.graph.node[0].input[0] = model.graph.node[0].name = name
    path.write_bytes(model.SerializeToString().replace(b"#", b"\xff"))
    (program,) = nn.compile_model(path, tmp_path / "m.tvmnn", "mali-g610" if backend == "GpuAcc" else None)
    assert "Hostile" in program.launches[0].label
    assert not any(b"Hostile" in kernel.code or "Hostile" in kernel.name for kernel in program.kernels)
    graph, model.graph.node[0].op_type = read_graph(path), name
    onnx.save(model, path)
    with pytest.raises(nn.UnimplementedError) as raised:
        nn.load(path)
    texts = format_graph(graph), format_dot(graph), str(raised.value)
    assert all("\\x1b" in text and "\x1b" not in text for text in texts)


@pytest.mark.parametrize("options", ["--count 200", "onnx tflite --run --count 40"])
def test_fuzzed_files_raise_only_tvmnn_errors(options):
    command = [sys.executable, "-m", "tools.fuzz_files", *options.split()]
    process = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2], timeout=300)
    assert process.returncode == 0, process.stdout + process.stderr


@pytest.mark.parametrize(
    "body",
    [
        "Conv<pads = [50000, 50000, 0, 0], dilations = [50000, 50000]>(x, w)",
        f"MaxPool<kernel_shape = [2, 1], pads = [{2**32}, 0, 0, 0], dilations = [{2**32}, 1]>(x)",
    ],
)
def test_padding_counts_toward_size_limit(body, tmp_path):
    with pytest.raises(nn.UnimplementedError, match="the padded shape"):
        nn.load(write_onnx(tmp_path / "m.onnx", f"(float[1,2,8,8] x) => (float[] y) {{ y = {body} }}", w=(1, 2, 2, 2)))


def test_unused_stride_and_dilation_unbounded(tmp_path):
    text = f"(float[1,2,3,2] x) => (float[] y) {{ y = Conv<strides = [1, {2**32}], dilations = [{2**32}, 1]>(x, w) }}"
    model = nn.load(write_onnx(tmp_path / "m.onnx", text, w=np.ones((1, 2, 1, 2), np.float32)))
    assert model.run(np.ones((1, 2, 3, 2)))[0].tolist() == [[[[4]] * 3]]
