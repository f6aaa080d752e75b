"""ONNX's random operators. The specification fixes their distributions, and not their values."""

import numpy as np
import pytest

import tvmnn as nn
from tests.importers.onnx_files import write_onnx

BODY = """uniform = RandomUniform<shape = [200, 100], low = -1.0, high = 3.0, seed = 1.0>()
    same = RandomUniformLike<low = -1.0, high = 3.0, seed = 1.0, dtype = 11>(x)
    normal = RandomNormalLike<mean = 2.0, scale = 3.0>(x) other = RandomNormal<shape = [200, 100]>()
    flags = Bernoulli<seed = 2.0, dtype = 9>(x) classes = Multinomial<sample_size = 20000>(logits)"""


def test_distributions_and_reproducibility(tmp_path):
    text = f"(float[200,100] x) => (uniform, same, normal, other, flags, classes) {{ {BODY} }}"
    path = write_onnx(tmp_path / "m.onnx", text, logits=np.log(np.float32([[1, 2, 7]])))
    model, x = nn.load(path), np.full((200, 100), 0.3, np.float32)
    first, second = model.run(x), model.run(x)
    uniform, same, normal, other, flags, classes = first
    np.testing.assert_array_equal(same, uniform.astype(np.float64), strict=True)
    np.testing.assert_allclose(np.histogram(uniform, 4, (-1, 3))[0] / x.size, 0.25, atol=0.015)
    np.testing.assert_allclose(np.quantile(normal, [0.1587, 0.5, 0.9772]), [-1, 2, 8], atol=0.2)
    np.testing.assert_allclose([flags.mean(), *np.bincount(classes[0]) / x.size], [0.3, 0.1, 0.2, 0.7], atol=0.015)
    assert (flags.dtype, classes.dtype, classes.shape) == (bool, np.int32, (1, 20000))
    samples = [uniform, np.roll(uniform, 1), np.roll(uniform, 1, 0), normal, other, flags, second[0], second[2]]
    np.testing.assert_allclose(np.corrcoef([sample.ravel() for sample in samples]), np.eye(8), atol=0.03)
    model.reset_state()
    for repeated in (model.run(x), nn.load(path).run(x)):
        assert all(map(np.array_equal, repeated, first))


def test_rejected_in_function(tmp_path):
    function = '<domain: "my", opset_import: ["" : 17]> F (a) => (b) { b = RandomNormalLike(a) }'
    with pytest.raises(nn.UnimplementedError, match="inside a subgraph or a function"):
        nn.load(write_onnx(tmp_path / "m.onnx", f"(float[2] x) => (y) {{ y = my.F(x) }} {function}"))
