"""`nn.jit` with `dynamic_axes`."""

import math

import numpy as np
import pytest

import tvmnn as nn
import tvmnn.array_api as xp

WEIGHTS = np.random.default_rng(0).standard_normal((4, 4), np.float32)
AXES = {"x": {0: "batch", 1: "length"}}


def attend(x, namespace=xp):
    scores = namespace.exp((x @ WEIGHTS) @ x.mT / 8)
    shifted = x[:, 1:, :] - namespace.mean(x, axis=1, keepdims=True)
    return scores / namespace.sum(scores, axis=-1, keepdims=True), shifted, x[..., 0] + namespace.arange(x.shape[1])


def draw_array(*shape):
    return np.random.default_rng(1).standard_normal(shape, np.float32)


def test_one_program_for_all_shapes(monkeypatch):
    jitted = nn.jit(attend, dynamic_axes=AXES)
    for shape in [(3, 5, 4), (2, 53, 4), (7, 3, 4), (3, 5, 4)]:
        for actual, expected in zip(jitted(x := draw_array(*shape)), attend(x, np), strict=True):
            np.testing.assert_allclose(np.asarray(actual), expected, rtol=1e-5, atol=1e-6, strict=True)
        monkeypatch.setenv("TVMNN_COMPILE", "off")


@pytest.mark.parametrize(
    "function", [lambda x: x / math.sqrt(x.shape[1]), lambda x: x + 1 if x.shape[1] != 6 else x * 2]
)
def test_other_dependence_on_a_size(function):
    jitted = nn.jit(function, backend="CpuRef", dynamic_axes=AXES)
    for shape in [(1, 5), (1, 6), (1, 7)]:
        np.testing.assert_allclose(np.asarray(jitted(x := draw_array(*shape))), function(x), rtol=1e-6)


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ({"x": [0]}, "must look like"),
        ({"y": {0: "n"}}, "names 'y'"),
        ({"x": {2: "n"}}, "no axis 2"),
        ({"x": {0: "n", 1: "n"}}, "sizes 2 and 3"),
        ({"x": dict(enumerate("abcd"))}, "3 different names"),
    ],
)
def test_invalid_option(axes, message):
    with pytest.raises(nn.InvalidArgumentError, match=message):
        nn.jit(lambda x: x, dynamic_axes=axes)(draw_array(2, 3))
