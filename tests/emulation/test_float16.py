"""Float16 arithmetic and its overflow check, on emulated cores."""

import functools

import msgspec
import numpy as np
import pytest

import tvmnn as nn
from tests.emulation.test_neon import build_for_target, run_on_board
from tests.float16_cases import (
    FLOAT16,
    FLOAT_KERNELS,
    allow_float16,
    build_attention,
    build_mobile_block,
    build_saturating_layers,
    convolve,
    get_target_platform,
    lower_to_float16,
    make_attention_inputs,
    make_random_array,
    map_values,
    project,
    trace_function,
)
from tests.graphs import build_unchained, make_random_inputs, run_graph
from tvmnn.compiler import compile_graph
from tvmnn.ir import builder
from tvmnn.ir.scalar_expr import Op
from tvmnn.ir.values import make_constant
from tvmnn.layers.accuracy import FLOAT16_SUM_TOLERANCE
from tvmnn.models.comparison import compute_relative_error

RANDOM_KERNEL_COUNT = 8
ACTIVATIONS = {
    "sigmoid": lambda v: v.apply_op(Op.SIGMOID),
    "tanh": lambda v: v.apply_op(Op.TANH),
    "erf": lambda v: v.apply_op(Op.ERF),
    "relu6": lambda v: v.clamp(0, 6),
    "decomposed_sigmoid": lambda v: 1 / ((-v).apply_op(Op.EXP) + 1),
}


def make_job(graph, arrays, target="cortex-a76", threads=1):
    """A program, its inputs, and the float32 result."""
    return compile_graph(graph, get_target_platform(target, threads), FLOAT16), arrays, run_graph(graph, arrays)[0]


def make_activation_job(name):
    """Every finite float16 value passes through the activation, between two exact identity layers."""
    values = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    x, identity = values[np.isfinite(values)].astype(np.float32).reshape(-1, 8), np.eye(8, dtype=np.float32)

    def copy_values(x):
        return builder.matmul([x, make_constant(identity)], True, builder.FLOAT)

    return make_job(trace_function(lambda x: copy_values(map_values(ACTIVATIONS[name], copy_values(x))), x.shape), [x])


def make_overflow_job(name, row):
    """Only `row` overflows, so that one thread alone sets its flag. The activation hides the infinity."""
    x, platform = make_random_array(64, 16), get_target_platform(threads=2)
    x[row] *= 1000
    graph = trace_function(functools.partial(build_saturating_layers, activation=ACTIVATIONS[name], gain=300), x.shape)
    lowered = lower_to_float16(graph)
    return build_unchained(lowered, platform, {node: {"threaded": True} for node in lowered.nodes}), [x], None


def make_random_job(index):
    """A random shape and epilogue, one thread or two, and the default knobs or random ones."""
    rng = np.random.default_rng(index)
    graph = allow_float16(FLOAT_KERNELS[index % len(FLOAT_KERNELS)](rng), rng)
    program = build_for_target(graph, "cortex-a76", 1 + int(rng.integers(2)), rng if index % 3 else None)
    return program, (arrays := make_random_inputs(graph)), run_graph(graph, arrays)[0]


@pytest.fixture(scope="module")
def results(emulated_board, tmp_path_factory):
    """By name: the Cortex-A76's output or error message, and the float32 result."""
    image, mask_inputs = make_random_array(1, 3, 21, 27), make_attention_inputs()
    long_row, flat_image = np.abs(make_random_array(2, 4096)), np.full((1, 6, 6, 8), 2.0**-6, np.float32)
    stale_shape = (
        1,
        12,
        12,
        16,
    )  # With 11 channels, a vector of sums extends into scratch memory that is never written.
    positive_weights = make_constant(np.abs(make_random_array(8, 4096, scale=0.1)))
    bias_operands = [
        make_constant(np.full(shape, value, np.float32)) for shape, value in [((8, 3, 3, 1), 0.5), (8, 40)]
    ]
    jobs = {
        "mobile": make_job(trace_function(build_mobile_block, image.shape), [image], threads=2),
        "attention": make_job(trace_function(build_attention, *(x.shape for x in mask_inputs)), mask_inputs),
        "long_sum": make_job(
            trace_function(lambda x: builder.matmul([x, positive_weights], True, builder.FLOAT), long_row.shape),
            [long_row],
        ),
        "large_bias": make_job(
            trace_function(
                lambda x: builder.convolve([x, *bias_operands], (1, 1), (1, 1), ((0, 0),) * 2, builder.FLOAT),
                flat_image.shape,
            ),
            [flat_image],
        ),
        "large_input": make_job(
            trace_function(lambda x: project(x, 8, 0.01), (4, 8)), [np.full((4, 8), 1e5, np.float32)]
        ),
        **{name: make_activation_job(name) for name in ACTIVATIONS},
        "odd_channels": make_job(
            trace_function(lambda x: convolve(convolve(x, 11, 3), 11), stale_shape), [make_random_array(*stale_shape)]
        ),
        "odd_block_sums": make_job(trace_function(lambda x: project(x, 11), (3, 256)), [make_random_array(3, 256)]),
        **{index: make_random_job(index) for index in range(RANDOM_KERNEL_COUNT)},
        "first_thread": make_overflow_job("relu6", 0),
        "second_thread": make_overflow_job("sigmoid", -1),
    }
    programs = [(program, *arrays) for program, arrays, _ in jobs.values()]
    outputs = run_on_board(emulated_board("cortex-a76"), tmp_path_factory.mktemp("float16"), programs)
    return {name: (output, job[2]) for (name, job), output in zip(jobs.items(), outputs, strict=True)}


@pytest.mark.parametrize(
    ("name", "max_error"),
    [
        ("mobile", 4e-3),
        ("attention", 4e-3),
        ("long_sum", 3e-3),
        ("odd_channels", 1e-2),
        ("odd_block_sums", 3e-3),
        *((x, 2e-3) for x in ACTIVATIONS),
    ],
)
def test_result_is_accurate_without_false_overflow(results, name, max_error):
    actual, expected = results[name]
    assert not isinstance(actual, str), actual
    assert actual.dtype == np.float32
    assert np.isfinite(actual).all()
    assert compute_relative_error(actual, expected) < max_error


def test_large_bias_does_not_absorb_small_terms(results):
    actual, expected = results["large_bias"]
    np.testing.assert_allclose(actual - 40, expected - 40, rtol=0.2)


@pytest.mark.parametrize("name", ["large_input", "first_thread", "second_thread"])
def test_overflow_raises(results, name):
    assert "float16 overflow" in results[name][0]


@pytest.mark.parametrize("index", range(RANDOM_KERNEL_COUNT))
def test_random_contraction_matches_reference(results, index):
    actual, expected = results[index]
    assert not isinstance(actual, str), actual
    assert compute_relative_error(actual, expected) < FLOAT16_SUM_TOLERANCE


def test_core_without_float16_arithmetic_stores_float16(emulated_board, tmp_path):
    target = msgspec.structs.replace(nn.find_target("cortex-a53"), shared_cache=1024, memory_bytes_per_cycle=1)
    image = make_random_array(1, 3, 21, 27)
    program, _, expected = make_job(trace_function(build_mobile_block, image.shape), [image], target)
    actual, message = run_on_board(emulated_board("cortex-a53"), tmp_path, [(program, image), (program, image * 1e6)])
    assert 1e-5 < compute_relative_error(actual, expected) < 2e-3
    assert "float16 overflow" in message


def test_contractions_multiply_in_float16(monkeypatch, capsys):
    monkeypatch.setenv("TVMNN_DEBUG", "4")
    graph = trace_function(lambda x: convolve(convolve(x, 16), 16, 3, is_depthwise=True), (1, 6, 6, 16))
    compile_graph(graph, get_target_platform(), FLOAT16)
    multiplications = [line for line in capsys.readouterr().err.splitlines() if line.startswith("\tfmla")]
    assert all(".8h" in line for line in multiplications)
    assert any(".h[7]" in line for line in multiplications)
