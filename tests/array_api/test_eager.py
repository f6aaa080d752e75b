"""What the standard's own suite does not cover: compilation, memory sharing, large arrays and errors."""

import copy
import dataclasses
import itertools
import pickle

import msgspec
import numpy as np
import pytest

import tvmnn as nn
import tvmnn.array_api as xp
from tests.array_api.support import assert_agrees, assert_same, generate_array, generate_shape
from tests.schedules.harness import copy_with_guard_pages
from tvmnn.array_api import devices
from tvmnn.array_api.engine import host
from tvmnn.compiler import strided


def run_all_kernels(xp, x):
    matrix = xp.reshape(x, (-1, x.shape[-1]))
    rows = matrix[: min(matrix.shape[0], 40), :]
    sums = [xp.sum(x, axis=axis) for axis in (None, 0, -1)]
    return *sums, xp.exp(x) * 2, xp.argmax(x, axis=-1), xp.cumulative_sum(x, axis=0), rows @ rows.T


def test_new_shape_loads_no_kernel():
    generator = np.random.default_rng(0)
    run_all_kernels(xp, xp.ones((3, 3), dtype=xp.float32).T)
    loaded = strided.load_strided.cache_info().misses
    for _ in range(30):
        assert_agrees(run_all_kernels, [generate_array(generator, generate_shape(generator, 1), xp.float32)])
    assert strided.load_strided.cache_info().misses == loaded


@pytest.mark.parametrize("shape", [(700, 1100), (3, 200_001), (100_003, 5)])
def test_threaded_and_multi_pass_sizes(shape):
    x = np.random.default_rng(0).random(shape)
    assert_agrees(run_all_kernels, [x])
    assert_agrees(run_all_kernels, [x.T[::-1]])


@pytest.mark.parametrize("at_end", [False, True])
def test_no_out_of_bounds_access(at_end):
    generator = np.random.default_rng(1)
    for shape in [(1,), (15,), (17, 3), (3, 33), (5, 1025), (70, 70)]:
        x = copy_with_guard_pages(generator.random(shape, np.float32), at_end)
        assert_agrees(run_all_kernels, [x])
        for step in (1, -1, 2, 3, 4, 5):
            view = xp.asarray(x)[..., (x.shape[-1] - 1) % abs(step) * at_end if step > 0 else None :: step]
            view += xp.asarray(view, copy=True) * 0
            view[...] = view * 1


def test_numpy_and_dlpack_share_memory():
    data = np.arange(12.0).reshape(3, 4)
    for x in (xp.asarray(data), xp.from_dlpack(data)):
        view = xp.permute_dims(xp.flip(x)[1:, ::2], (1, 0))
        assert np.shares_memory(np.asarray(view), data) and np.shares_memory(np.from_dlpack(view), data)
    view += 100
    assert data[1, 3] == 107


def test_non_native_and_read_only_inputs():
    misaligned = np.frombuffer(bytes(1) + np.arange(4.0).tobytes(), offset=1)
    for data in (misaligned, np.arange(4.0).astype(">f8"), np.frombuffer(np.arange(4.0).tobytes())):
        assert_same(xp.asarray(data) + 1, np.arange(1.0, 5))
    records = np.array([(1j, 0), (2j, 0)], "complex64, float32")
    assert_same(xp.asarray(records["f0"]) + 1, records["f0"] + 1)
    with pytest.raises(nn.Error, match="read-only"):
        xp.asarray(data)[0] = 1


@pytest.mark.parametrize("wrap", [lambda function: function, nn.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "uint32"])
def test_integers_wrap_around(dtype, wrap):
    x = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, 50, dtype)
    assert_agrees(lambda xp, x: (((x >> 1) * 77 - 100 > 120) ^ (-x > 5) ^ (x + 100 < x), ~x * x // 3, x - x), [x], wrap)


@pytest.mark.parametrize("wrap", [lambda function: function, nn.jit], ids=["eager", "jit"])
def test_nan_and_zero_survive_simplification(wrap):
    def compute_edge_cases(xp, x):
        return x * 0, x - x, x != x, x <= x, 1 / (x + 0.0), x / 0, (x + 1e30) - 1e30, xp.max(x), xp.maximum(0.0, x)

    assert_agrees(compute_edge_cases, [np.array([np.nan, np.inf, -0.0, 1, -2], np.float32)], wrap)


KEYS = [
    np.s_[[0, 2], 1:, [1, -1]],
    np.s_[:, [[0], [3]], [1, 2]],
    np.s_[1, ..., [0, 4]],
    np.s_[None, ..., np.arange(5) % 2 == 0],
    np.arange(12).reshape(3, 4) % 5 == 0,
    np.s_[[1, 1, 1]],
    np.s_[True],
    np.s_[[]],
]


@pytest.mark.parametrize("key", KEYS, ids=range(len(KEYS)))
def test_indexing_follows_numpy(key):
    data = np.arange(60).reshape(3, 4, 5)
    x, new = xp.asarray(data, copy=True), -np.arange(data[key].size).reshape(data[key].shape)
    assert_same(x[key], data[key])
    x[key], data[key] = xp.asarray(new), new
    assert_same(x, data)


def test_scalar_isin_and_sign_of_negative_zero():
    assert_same(xp.isin(2, xp.arange(3)), np.True_)
    assert not xp.signbit(xp.sign(xp.asarray(-0.0)))


def test_overlapping_assignment():
    x = xp.arange(100)
    x[1:] = x[:-1]
    assert_same(x, np.append(0, np.arange(99)))


def test_inplace_update_from_strided_array():
    actual, original, divisors = (
        xp.full(1000, 200, dtype=xp.uint8),
        np.full(1000, 200, np.uint8),
        np.full(12_000, 3, np.uint8),
    )
    actual //= divisors[::12]
    assert_same(actual, original // 3)


def test_zero_stride_target():
    x = xp.asarray(np.lib.stride_tricks.as_strided(data := np.zeros(1), (50_000,), (0,)))
    x[...] = xp.ones(50_000, dtype=xp.int8)
    assert data == 1


def test_copies_are_independent():
    x = xp.arange(3)
    copies = [copy.deepcopy(x), pickle.loads(pickle.dumps(x))]
    x += 1
    assert_same(copies, [np.arange(3)] * 2)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", "uint64"])
def test_integer_division_is_exact(dtype):
    generator, limits = np.random.default_rng(0), np.iinfo(dtype)
    a, b = generator.integers(limits.min, limits.max, (2, 5000), dtype, endpoint=True)
    a, b = (x >> generator.integers(0, limits.bits, x.shape, dtype) for x in (a, b))
    a[:2], b[:2] = limits.min, np.array([0, -1]).astype(dtype)
    for dividend in (a, a >> limits.bits // 5):
        assert_agrees(lambda xp, a, b: (a // b, a % b), [dividend, b])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("wrap", [lambda function: function, nn.jit], ids=["eager", "jit"])
def test_float_remainder_is_exact(dtype, wrap):
    generator, limits = np.random.default_rng(0), np.finfo(dtype)
    sizes = generator.choice([1, 1, limits.tiny, limits.max / 2**32], 200_000)
    b = (generator.standard_normal(sizes.shape) * sizes).astype(dtype)
    multiples = (b * np.round(2 ** generator.uniform(-2, 28, b.shape))).astype(dtype)
    a = np.concat([multiples, np.nextafter(multiples, 0), -multiples * generator.random(b.shape, dtype)])
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(wrap(xp.remainder)(a.reshape(3, -1), b), a.reshape(3, -1) % b)


@pytest.mark.parametrize("shape", [(5000,), (40, 1100), (2100, 3)])
def test_argmax_and_argmin_return_first_index(shape):
    x = np.random.default_rng(0).integers(-500, 500, shape).astype(np.float32)
    with_nans = np.where(np.random.default_rng(1).random(shape) < 0.001, np.float32("nan"), x)
    for data, axis in itertools.product([x, with_nans, x.T[::-1], x - np.inf, x > 497], [None, 0, -1]):
        assert_same([xp.argmax(data, axis=axis), xp.argmin(data, axis=axis)], [data.argmax(axis), data.argmin(axis)])
        assert_same(xp.max(data, axis=axis), data.max(axis))


@pytest.mark.parametrize("index", [0, 63, 1024, 20_000, 39_999])
def test_bool_reduction_depends_on_one_element(index):
    x = np.arange(40_000) >= index
    for data in (x, ~x, np.arange(40_000) == index, np.arange(40_000) != index):
        for name in ("any", "all", "argmax", "argmin"):
            assert_same(getattr(xp, name)(data), getattr(np, name)(data))


INVALID_CALLS = {
    "x + xp.ones(2)": (ValueError, "do not broadcast"),
    "x @ x": (ValueError, r"\(2, 3\) and \(2, 3\)"),
    "x[2, 0]": (IndexError, "out of bounds"),
    "x[xp.asarray([0, 2])]": (IndexError, "out of range"),
    "x[xp.asarray([2**64 - 1], dtype=xp.uint64)]": (IndexError, "out of range"),
    "x[x]": (IndexError, "integers or bools"),
    "x[0.5]": (IndexError, "only integers"),
    "x & x": (TypeError, "does not take float64"),
    "xp.exp([1.0])": (TypeError, "convert it with asarray"),
    "xp.exp(1.0)": (TypeError, "needs an array"),
    "xp.sum(x, axis=2)": (IndexError, "axis 2"),
    "xp.max(x[:0])": (ValueError, "empty axis"),
    "xp.ones(1, dtype=xp.int8) + 300": (OverflowError, "300"),
    "xp.asarray(['a'])": (TypeError, "arrays hold"),
    "xp.asarray(np.ones(1, np.float16))": (TypeError, "float16"),
    "xp.ones(2**60)": ((MemoryError, ValueError), "too big|allocate"),
    "xp.ones(1, device='tpu')": (ValueError, "'tpu'"),
    "xp.reshape(x, (4,))": (ValueError, "size 6"),
    "xp.linalg.inv(xp.zeros((2, 2)))": (np.linalg.LinAlgError, "Singular"),
    "xp.repeat(x, xp.full(3, 2**62) + 2**61, axis=1)": (ValueError, "too large"),
    "xp.linalg.matrix_power(x[:, :2], 0.5)": (TypeError, "n must be an integer"),
    "xp.ones((1,) * 33) + 1": (ValueError, "32 dimensions"),
    "xp.asarray([1], copy=False)": (ValueError, "Python list"),
    "xp.result_type(1, 2.5)": (ValueError, r"got \[1, 2.5\]"),
    "bool(x)": (TypeError, "one element"),
}


@pytest.mark.parametrize("call", INVALID_CALLS)
def test_error_type_and_message(call):
    error_type, message = INVALID_CALLS[call]
    with pytest.raises(error_type, match=message) as caught:
        eval(call, {"x": xp.ones((2, 3)), "xp": xp, "np": np})
    assert isinstance(caught.value, nn.Error)


@pytest.mark.parametrize(("cost", "expected_tasks"), [(1 << 16, 2), ((1 << 16) + 1, 1)])
def test_threading_threshold_comes_from_target(monkeypatch, cost, expected_tasks):
    target, task_counts = msgspec.structs.replace(nn.host_target(), eager_threading_cost=cost), []
    monkeypatch.setattr(host, "host_target", lambda: target)
    monkeypatch.setattr(host, "default_threads", lambda: 2)
    monkeypatch.setattr(host, "launch_kernel", lambda *arguments: task_counts.append(arguments[-1]))
    host.copy_into(np.empty(1 << 16), np.ones(1 << 16))
    assert task_counts == [expected_tasks]


def test_gpu_transfer_and_view_aliasing(gpu):
    x = xp.asarray([[1, 2], [3, 4]], dtype=xp.float32, device=gpu)
    row = x[1, :]
    x *= 2
    assert (row.device, (x + 1).device, xp.linalg.inv(x).device) == (gpu, gpu, gpu)
    assert_same(row.to_device("cpu"), np.float32([6, 8]))
    with pytest.raises(BufferError):
        np.from_dlpack(x, copy=False)


def test_gpu_without_float64_defaults_to_float32(gpu, monkeypatch):
    platform = devices.get_gpu().platform
    narrow = dataclasses.replace(platform, target=msgspec.structs.replace(platform.target, features=()))
    monkeypatch.setattr(devices.get_gpu(), "platform", narrow)
    assert "float64" not in xp.__array_namespace_info__().dtypes(device=gpu)
    assert_same(xp.mean(xp.ones(3, device=gpu) + xp.asarray([0.0, 1, 2], device=gpu)), np.float32(2))
    with pytest.raises(nn.Error, match="no float64"):
        xp.asarray(np.ones(3), device=gpu)
