"""Running, saving and caching a model."""

import concurrent.futures
import os

import numpy as np
import pytest

import tvmnn as nn
from tests.importers.onnx_files import write_onnx
from tests.importers.tflite_files import write_tflite
from tests.support import DATA, ROOT, run_python

SIZE = 20_000  # Large enough to be passed to the kernels without a copy.


@pytest.fixture
def path(tmp_path):
    text = "(float[N] a, float[N] b) => (float[N] y, float[N] z) { y = Sub(a, b) z = Mul(y, k) }"
    return write_onnx(tmp_path / "two.onnx", text, k=np.float32(3))


@pytest.fixture
def static_path(tmp_path):
    return write_onnx(tmp_path / "one.onnx", "(float[2] x) => (float[2] y) { y = Add(x, k) }", k=np.ones(2, "f4"))


@pytest.mark.parametrize("size", [3, SIZE])
def test_input_binding_and_output_ownership(path, size):
    model, shared_array = nn.load(path), np.arange(2 * size, dtype=np.float32)
    shared_array.flags.writeable = False
    a, b = shared_array[:size], shared_array[size:]
    first = model.run(b, a)
    for results in (model.run(b=b, a=a), model.run(a, b=b), model.run({"a": a, "b": b})):
        assert (results[0] == -size).all()
    assert (model.run(shared_array[::2], shared_array[1::2].astype(">f8"))[1] == -3).all()
    assert (model.run(shared_array[::2], shared_array[1::2])[1] == -3).all()
    assert (first[0] == size).all()
    assert model.inputs["b"].shape == model.outputs["z"].shape == (size,)
    assert model.signatures == {"a": (None,), "b": (None,)}


@pytest.mark.parametrize(
    ("arrays", "named", "reason"),
    [
        ([], {}, "takes 1 input"),
        ([np.zeros(2)], {"x": np.zeros(2)}, "given twice"),
        ([], {"w": np.zeros(2)}, "no input 'w', only 'x'"),
        ([np.zeros(3, np.float32)], {}, r"'x' has shape \(2,\)"),
        ([np.zeros(2, np.uint8)], {}, "FLOAT32 .* uint8"),
        ([None], {}, "object"),
    ],
)
def test_invalid_inputs(static_path, arrays, named, reason):
    with pytest.raises(nn.InvalidArgumentError, match=reason):
        nn.load(static_path).run(*arrays, **named)


def test_dynamic_batch(tmp_path):
    info = nn.TensorInfo((1, 4, 4, 1), nn.DataType.FLOAT32)
    model = nn.load(write_tflite(tmp_path / "m.tflite", [("RELU", None)], [info], [info], signature=[-1, 4, 4, 1]))
    for batch in (1, 3, 0, 1):
        x = np.random.default_rng(batch).standard_normal((batch, 4, 4, 1), np.float32)
        np.testing.assert_array_equal(model.run(x)[0], np.maximum(x, 0))
    for shape in [(1, 5, 4, 1), (4, 4)]:
        with pytest.raises(nn.InvalidArgumentError, match=r"\(any, 4, 4, 1\)"):
            model.run(np.zeros(shape))


def test_concurrent_runs(path):
    model = nn.load(path, threads=1)

    def is_result_correct(index):
        size = SIZE if index % 2 else 3
        return (model.run(np.full(size, index, np.float32), np.ones(size, np.float32))[1] == 3 * index - 3).all()

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_result_correct, range(400)))


def test_saved_model_precompiled_and_new_shapes(path, tmp_path, monkeypatch):
    nn.compile_model(path, tmp_path / "m.tvmnn", shapes=[(2,), {"a": (5,), "b": (5,)}], threads=1)
    path.unlink()
    monkeypatch.setenv("TVMNN_CACHE_DIR", str(tmp_path / "empty"))
    monkeypatch.setenv("TVMNN_COMPILE", "off")
    model = nn.load(tmp_path / "m.tvmnn")
    assert model.run(np.ones(5), np.zeros(5))[1].tolist() == [3] * 5
    with pytest.raises(nn.CompileError):
        model.run(np.ones(4), np.zeros(4))
    monkeypatch.delenv("TVMNN_COMPILE")
    assert model.run(np.ones(4), np.zeros(4))[1].tolist() == [3] * 4


def test_cache_hit_skips_parsing_and_compilation(static_path):
    nn.load(static_path)
    copy = static_path.with_name("renamed.ONNX")
    copy.write_bytes(static_path.read_bytes())
    script = (
        f"import sys, tvmnn; print(tvmnn.load({str(copy)!r}).run([1., 2.])[0], {{'tvm', 'onnx'}} & set(sys.modules))"
    )
    assert run_python(script).strip() == "[2. 3.] set()"


def test_paths_with_spaces_accents_and_capitals(static_path, tmp_path):
    directory = tmp_path / "mes modèles (é)"
    directory.mkdir()
    nn.load(static_path.rename(directory / "un réseau.v2.Onnx")).save(directory / "un réseau.TVMNN")
    assert nn.load(str(directory / "un réseau.TVMNN")).run([1.0, 2.0])[0].tolist() == [2, 3]


def test_cache_keyed_by_file_content(static_path, tmp_path):
    old, times = nn.load(static_path), static_path.stat()
    write_onnx(static_path, "(float[2] x) => (float[2] y) { y = Add(x, k) }", k=np.full(2, 7, "f4"))
    os.utime(static_path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert nn.load(static_path).run(np.zeros(2))[0].tolist() == [7, 7]
    assert old.run(np.zeros(2))[0].tolist() == [1, 1]
    with pytest.raises(nn.FileError, match="has changed"):
        old.save(tmp_path / "old.tvmnn")


def test_dynamic_model_after_file_change(path):
    model = nn.load(path)
    path.write_bytes(b"gone")
    assert model.run(np.ones(7), np.ones(7))[0].tolist() == [0] * 7


def test_large_saved_model_survives_overwriting(tmp_path):
    text = "(float[1,600] x) => (float[1,600] y) { y = MatMul(x, w) }"
    nn.compile_model(write_onnx(tmp_path / "m.onnx", text, w=(600, 600)), saved := tmp_path / "m.tvmnn")
    models, x = [nn.load(saved) for _ in range(2)], np.ones((1, 600), np.float32)
    (expected,) = nn.load(tmp_path / "m.onnx").run(x)
    saved.write_bytes(saved.read_bytes()[: 1 << 20])
    for model in models:
        np.testing.assert_array_equal(model.run(x)[0], expected)
    with pytest.raises(nn.ParseError, match="truncated"):
        nn.load(saved)


def test_native_code_requires_tvmnn_suffix(static_path, tmp_path):
    with pytest.raises(nn.InvalidArgumentError, match=r"must end in \.tvmnn"):
        nn.load(static_path).save(static_path)
    nn.load(static_path).save(tmp_path / "m.tvmnn")
    with pytest.raises(nn.ParseError, match="not a TFLite model"):
        nn.load((tmp_path / "m.tvmnn").rename(tmp_path / "m.tflite"))


def test_corrupt_or_newer_file_rejected(static_path, tmp_path):
    nn.load(static_path).save(saved := tmp_path / "m.tvmnn")
    content = saved.read_bytes()
    for changed, reason in [(content[:-1], "checksum"), (content[:8] + b"\x03" + content[9:], "version 3")]:
        saved.write_bytes(changed)
        with pytest.raises(nn.ParseError, match=reason):
            nn.load(saved)


def test_incompatible_cpu_rejected(tmp_path):
    other_target = "raspberry-pi-5" if nn.host_target().family == "x86" else "x86-avx2"
    (program,) = nn.compile_model(ROOT / "examples/camera_job.toml", tmp_path / "job.tvmnn", target=other_target)
    assert program.platform.threads == nn.find_target(other_target).cores
    with pytest.raises(nn.BackendUnavailableError, match=f"compiled for {other_target}"):
        nn.load(tmp_path / "job.tvmnn")


def test_format_1_stays_readable():
    """The sample is a Network, y = relu(x @ [[1, 2], [3, -4]]), compiled for x86-sse2."""
    for backend in ["CpuRef", *[None] * (nn.host_target().family == "x86")]:
        assert nn.load(DATA / "format1/dense.tvmnn", backend).run(x=[[1.0, 1.0]])[0].tolist() == [[4, 0]]


def test_profile_event_per_kernel(path):
    model = nn.load(path)
    with nn.Profiler() as profiler:
        assert model.run(np.ones(3), np.zeros(3))[1].tolist() == [3] * 3
    assert [event.name for event in profiler.events] == ["Execute", "y_Execute", "z_Execute"]
    assert [name for name, _ in model.profile(np.ones(3), np.zeros(3))] == ["y", "z"]
