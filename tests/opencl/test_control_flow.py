"""GpuAcc inlines both branches of a conditional, and unrolls loops."""

import numpy as np
import pytest

import tvmnn as nn
from tests.importers.onnx_files import write_onnx

TEXT = """(float[3,1,4] x, int64 n) => (float[] y, float[] z) {
    y = RNN<hidden_size = 2, direction = "reverse">(x, w, r)
    z = Loop<body = body (int64 i, bool c, float[] v) => (bool more, float[] new) {
        is_valid = Less(n, three)
        new = If<then_branch = a () => (float[] t) { row = Gather(x, n) t = Add(v, row) },
                 else_branch = b () => (float[] e) { e = Neg(v) }>(is_valid)
        more = Less(i, limit)
    }>(many, start, x)
}"""
CONSTANTS = {"w": (1, 2, 4), "r": (1, 2, 2), "three": 3, "many": 2**62, "start": True}


def test_inlined_control_flow(tmp_path):
    path = write_onnx(tmp_path / "m.onnx", TEXT, limit=2, **CONSTANTS)
    model, reference = nn.load(path, "GpuAcc"), nn.load(path, "CpuRef")
    x = np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 1, 4)
    for index in (np.array(1), np.array(7)):
        for actual, expected in zip(model.run(x, index), reference.run(x, index), strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-5)
    with pytest.raises(nn.IndexOutOfRangeError, match="index -4"):
        model.run(x, np.array(-4))


def test_run_time_iteration_count_rejected(tmp_path):
    path = write_onnx(tmp_path / "m.onnx", TEXT.replace("limit", "n"), **CONSTANTS)
    with pytest.raises(nn.UnimplementedError, match=r"GpuAcc unrolls loops.*depends on the model's inputs"):
        nn.load(path, "GpuAcc")
