"""tvmnn run, inspect and compile."""

import itertools
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import tvmnn as nn
from tests.importers.onnx_files import write_onnx
from tests.importers.test_tflite_subgraphs import SubgraphWriter
from tests.support import ROOT
from tvmnn.cli import main
from tvmnn.cli.model_options import suggest_float16
from tvmnn.models import comparison

MEAN_COLOR_MODEL = "(float[1,3,H,W] x) => (float[1,3] y) { r = Relu(x) y = ReduceMean<axes = [2,3], keepdims = 0>(r) }"


@pytest.fixture
def tvmnn(tmp_path, monkeypatch, capsys):
    """Runs the command in a directory with a mean-color model. Returns the exit status, and stdout or stderr."""
    monkeypatch.chdir(tmp_path)
    write_onnx(tmp_path / "colours.onnx", MEAN_COLOR_MODEL)
    Image.new("RGB", (6, 4), (255, 0, 204)).save("pink.png")

    def run_command(line):
        monkeypatch.setattr(sys, "argv", ["tvmnn", *line.split()])
        with pytest.raises(SystemExit) as exit_info:
            main()
        printed = capsys.readouterr()
        return exit_info.value.code or 0, printed.err if exit_info.value.code else printed.out

    return run_command


def parse_output_values(result):
    return json.loads(result[1])["outputs"][0]["values"]


def test_image_normalization(tvmnn):
    status, message = tvmnn("run colours.onnx pink.png")
    assert status == 1 and "--mean" in message and "--scale" in message
    scaled = tvmnn("run colours.onnx pink.png --mean 5,-10,4 --scale 1/10 --shape 1x3x2x2 --json")
    assert parse_output_values(scaled) == pytest.approx([25, 1, 20])


@pytest.mark.parametrize(
    "text",
    ["red\ngreen\nblue\n", "\ufeffred\r\ngreen\r\nblue\r\n\r\n", "background\nred\ngreen\nblue", "2  blue\n0  red"],
)
def test_labels(tvmnn, tmp_path, text):
    (tmp_path / "labels.txt").write_bytes(text.encode())
    top = json.loads(tvmnn("run colours.onnx pink.png --scale 1 --labels labels.txt --top 2 --json")[1])["top"]
    assert [row["label"] for row in top] == ["red", "blue"]


def test_trailing_label_does_not_shift_classes(tvmnn, tmp_path):
    (tmp_path / "labels.txt").write_text("red\ngreen\nblue\nunknown\n")
    status, message = tvmnn("run colours.onnx pink.png --scale 1 --labels labels.txt")
    assert status == 1 and "4 labels" in message


def test_output_to_ascii_stream(tvmnn):
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-m", "tvmnn", "run", "colours.onnx", "pink.png", "--scale", "1"]
    assert b"255 0 204" in subprocess.check_output(command, env=environment)


def test_numpy_inputs_and_outputs(tvmnn):
    x = np.arange(3, dtype=np.float32).reshape(1, 3, 1, 1)
    np.save("x.npy", x)
    np.savez("x.npz", x=x)
    assert tvmnn("run colours.onnx x.npy -o y.npz")[0] == tvmnn("run colours.onnx x.npz -o y.npy")[0] == 0
    assert np.load("y.npz")["y"].tolist() == np.load("y.npy").tolist() == [[0, 1, 2]]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("run colours.onnx", "a file for each of 'x'"),
        ("run colours.onnx absent.png", "cannot read absent.png"),
        ("run colours.onnx colours.onnx", "is not an image"),
        ("run colours.onnx objects.npy", "not a NumPy file of numbers"),
        ("run colours.onnx objects.npy -o objects.npy", "is also an input"),
        ("run colours.onnx pink.png --mean 1,2", "each of the 3 channel"),
        ("run colours.onnx pink.png --scale 1/0", "write a number"),
        ("run pink.png pink.png", "must end in .tflite"),
        ("inspect colours.onnx", "give a shape for the input 'x'"),
        ("compile colours.onnx --shape 1x4x2x2", "has shape (1, 3, any, any)"),
        ("compile colours.onnx --shape big", "write 1x3x48x192"),
        ("compile colours.onnx --shape 1x3x2x2 -o colours.onnx", "must end in .tvmnn"),
    ],
)
def test_error_is_one_line(tvmnn, line, reason):
    np.save("objects.npy", np.array([{}]))
    status, error = tvmnn(line)
    assert (status > 0, error.count("\n")) == (True, 1)
    assert reason in error


def test_compile_then_run(tvmnn, monkeypatch):
    assert json.loads(tvmnn("compile colours.onnx --shape x=1x3x2x2 --json")[1])["output"] == "colours.tvmnn"
    monkeypatch.setenv("TVMNN_COMPILE", "off")
    assert parse_output_values(tvmnn("run colours.tvmnn pink.png --scale 1 --json")) == [255, 0, 204]


def test_inspect(tvmnn, tmp_path):
    report = json.loads(tvmnn("inspect colours.onnx pink.png --scale 1 --json --dot graph.dot")[1])
    assert [kernel["layers"] for kernel in report["kernels"]] == [["r", "y"]]
    assert report["arena_bytes"] == 0  # The fused kernel stores no intermediate.
    assert "node0 -> node1" in (tmp_path / "graph.dot").read_text()
    # Dropping the reduced axes is a reshape, which needs no kernel.
    assert "3 layers in 1 launches" in tvmnn("inspect colours.onnx --shape 1x3x4x6")[1]
    assert "After fuse_epilogues:" in tvmnn("inspect colours.onnx pink.png --scale 1 --passes")[1]


def test_inspect_reports_first_mismatch(tvmnn, monkeypatch):
    assert tvmnn("inspect colours.onnx pink.png --scale 1 --compare CpuRef")[0] == 0

    class Faulty(comparison.Runner):
        def run_program(self, arrays):
            is_faulty = self.program.platform.backend is nn.Backend.CPU_ACC and self.outputs[0].shape == (1, 3)
            return [result + is_faulty for result in super().run_program(arrays)]

    monkeypatch.setattr(comparison, "Runner", Faulty)
    status, error = tvmnn("inspect colours.onnx pink.png --scale 1 --compare CpuRef")
    assert status == 1
    assert "the first layer that differs is 'y'" in error


def test_repeated_class_number_is_rejected(tvmnn, tmp_path):
    (tmp_path / "labels.txt").write_text("0 red\n0 green\n2 blue\n")
    status, message = tvmnn("run colours.onnx pink.png --scale 1 --labels labels.txt")
    assert status == 1 and "two labels for class 0" in message


def test_labels_do_not_span_a_batch(tvmnn, tmp_path):
    write_onnx(tmp_path / "m.onnx", "(float[2,2] x) => (float[2,2] y) { y = Neg(x) }")
    np.save("x.npy", np.eye(2, dtype=np.float32))
    (tmp_path / "labels.txt").write_text("a\nb\nc\nd\n")
    status, message = tvmnn("run m.onnx x.npy --labels labels.txt")
    assert status == 1 and "(2, 2)" in message


def test_integer_outputs_are_printed_exactly(tvmnn, tmp_path):
    write_onnx(tmp_path / "m.onnx", "(int64[1] x) => (int64[1] y) { y = Abs(x) }")
    np.save("x.npy", np.int64([2**53 + 1]))
    assert parse_output_values(tvmnn("run m.onnx x.npy --json")) == [2**53 + 1]
    assert str(2**53 + 1) in tvmnn("run m.onnx x.npy")[1]


def test_precision_option(tvmnn, tmp_path, monkeypatch, capsys):
    weights = ",".join(f"{value:.5f}" for value in np.random.default_rng(0).standard_normal(160 * 160))
    dense_model = f"(float[1,160] x) => (float[1,160] y) <float[160,160] w = {{{weights}}}> {{ y = MatMul(x, w) }}"
    write_onnx(tmp_path / "dense.onnx", dense_model)
    assert tvmnn("compile dense.onnx --precision float16")[0] == 0
    assert json.loads(tvmnn("inspect dense.tvmnn --json")[1])["precision"] == "float16"
    status, report = tvmnn("inspect dense.tvmnn --compare CpuRef --json")
    assert status == 0 and 1e-5 < max(layer["relative_error"] for layer in json.loads(report)["layers"]) < 3e-3
    assert tvmnn("inspect dense.onnx --precision half")[0] == 2

    model = nn.load("dense.onnx")
    for is_native, requested_precision in itertools.product([False, True], [None, "float32"]):
        monkeypatch.setattr(nn.CpuTarget, "computes_float16", is_native)
        suggest_float16(model, requested_precision)
        assert ("--precision float16" in capsys.readouterr().err) == (is_native and not requested_precision)


def test_dynamic_file_runs_without_compiler(tvmnn, monkeypatch):
    assert tvmnn("compile colours.onnx")[0] == 0
    np.save("ones.npy", np.ones((1, 3, 7, 11), np.float32))
    monkeypatch.setenv("TVMNN_COMPILE", "off")
    status, printed = tvmnn("run colours.tvmnn ones.npy")
    assert status == 0 and "1 1 1" in printed


def test_signature_key(tvmnn, tmp_path):
    writer = SubgraphWriter()
    writer.apply_operator("SUB", writer.add_input(), writer.add_input())
    writer.add_signature("serving_default", ["left", "right"])
    writer.add_subgraph()
    writer.apply_operator("NEG", writer.add_input())
    writer.add_signature("negate", ["value"])
    writer.write_model(tmp_path)
    np.savez("five.npz", value=np.float32([5]))

    assert parse_output_values(tvmnn("run m.tflite five.npz --signature-key negate --json")) == [-5]
    assert tvmnn("compile m.tflite --signature-key negate")[0] == 0
    assert parse_output_values(tvmnn("run m.tvmnn five.npz --json")) == [-5]
    assert tvmnn("inspect m.tflite five.npz --signature-key negate --compare CpuRef")[0] == 0
    (case,) = json.loads(tvmnn("bench m.tflite --signature-key negate --threads 1 --seconds 0.01 --json")[1])["cases"]
    assert list(case["peers"]) == ["LiteRT"]
    status, message = tvmnn("tune m.tflite --signature-key encode")
    assert status == 1 and "no signature 'encode'" in message
