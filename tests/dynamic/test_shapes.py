"""One compiled program over random shapes, against ONNX Runtime, with every buffer next to a guard page."""

import itertools

import numpy as np
import pytest

import tvmnn as nn
from tests.dynamic.cases import CASES
from tests.peers import run_onnxruntime
from tests.schedules.harness import copy_with_guard_pages
from tvmnn.runtime import cpu


@pytest.fixture
def guard_pages(monkeypatch):
    """Buffers alternately start and end at a guard page. They hold stale data, and never move to NumPy's memory."""
    sides = itertools.cycle([True, True, False])

    def allocate_guarded(device, info):
        stale = np.full(info.get_num_bytes(), 0x7B, np.uint8).view(info.dtype).reshape(info.shape)
        return cpu.HostBuffer(copy_with_guard_pages(stale, next(sides)))

    monkeypatch.setattr(cpu.ZeroCopyBuffer, "_MIN_ZERO_COPY_BYTES", 1 << 40)
    monkeypatch.setattr(cpu.CpuDevice, "allocate", allocate_guarded)
    monkeypatch.setattr("tvmnn.models.dynamic._GROWTH_FACTOR", 1)


def assert_results_match(results, expected_results, tolerance):
    for actual, expected in zip(results, expected_results, strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        max_error = {"f": tolerance * np.abs(expected).max(initial=0), "u": 1, "i": 0}[expected.dtype.kind]
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=max_error)


@pytest.mark.parametrize(
    ("name", "backend", "threads"),
    [*zip(CASES, ["CpuAcc"] * 5, [2, 1, 2, 1, 1], strict=True), ("image", "CpuRef", 1)],
)
def test_random_shapes(name, backend, threads, guard_pages, tmp_path, monkeypatch):
    case, rng = CASES[name], np.random.default_rng(0)
    model = nn.load(path := case.write_model(tmp_path), backend, threads=threads)
    for batch in (1, 0, 2, 1, 3, 1, 1, 2, 1, 5, 1, 1):
        inputs = case.draw_inputs(model, rng, batch)
        shapes = {name: array.shape for name, array in zip(model.inputs, inputs, strict=True)}
        assert model.find_fallback_reason(shapes) is None
        monkeypatch.setenv("TVMNN_COMPILE", "off")
        results = model.run(*inputs)
        if batch or name == "cache":
            assert_results_match(results, run_onnxruntime(path, inputs, reference=True), case.tolerance)
        else:  # ONNX Runtime rejects an empty batch in some operators.
            assert [len(result) for result in results] == [0] * len(results)
