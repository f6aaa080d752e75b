"""Depth-first chains give CpuRef's results, and the cost model forms them where tensors exceed the caches."""

import contextlib
import os

import msgspec
import numpy as np
import pytest

import tvmnn as nn
from tests.graphs import S8, U8, apply_layer, make_input, make_random_inputs, make_weights, run_graph
from tests.schedules.cases import pick_one
from tests.schedules.harness import copy_with_guard_pages
from tvmnn.compiler.chains.planner import ChainKnobs
from tvmnn.compiler.driver import lower_graph
from tvmnn.compiler.link import build_program
from tvmnn.compiler.plan import ExecutionPlan
from tvmnn.hardware.target import Platform
from tvmnn.ir import builder
from tvmnn.ir.graph import Graph
from tvmnn.ir.values import make_constant
from tvmnn.remote.open_device import open_device

L, NHWC = nn.LayerType, nn.DataLayout.NHWC
#: Memory is so slow that every possible chain is profitable.
MEMORY_BOUND = msgspec.structs.replace(
    nn.host_target(), l2_cache=4096, shared_cache=1 << 18, l2_fill_bytes_per_cycle=0.01, memory_bytes_per_cycle=0.01
)
SEED_COUNT = int(os.environ.get("TVMNN_CHAIN_SEEDS", "12"))


def add_convolution(x, channels, window=1, stride=1, dilation=1, groups=1, pad=None):
    filters = make_weights(channels, window, window, x.shape[3] // groups)
    if x.info.is_quantized():
        filters = make_constant(np.sign(filters.array).astype(np.int8), nn.TensorInfo(filters.shape, S8, 1 / 4))
    pads = (window // 2 * dilation,) * 2 if pad is None else pad
    return builder.convolve([x, filters], (stride, stride), (dilation, dilation), (pads, pads), x.info)


def add_random_layer(rng, x, other):
    (_, height, width, depth), stride = x.shape, pick_one(rng, [1, 1, 1, 2]) if x.shape[1] > 20 else 1
    window, pad = pick_one(rng, [2, 3, 3, 5]), pick_one(rng, [None, None, (0, 1), (2, 0)])
    # The mean of quantized values may round differently from CpuRef's.
    algorithm = nn.PoolingAlgorithm[pick_one(rng, ["MAX"] + ["AVERAGE"] * (not x.info.is_quantized()))]
    pooling = nn.Pooling2dDescriptor(algorithm, *rng.integers(0, 2, 4).tolist(), 3, 3, stride, stride, data_layout=NHWC)
    pooling.padding_method = pick_one(rng, list(nn.PaddingMethod))
    upsampling = nn.ResizeDescriptor(width, height * (1 + (height < 40)), nn.ResizeMethod.NEAREST_NEIGHBOR, NHWC)
    maximum = nn.ElementwiseBinaryDescriptor(nn.BinaryOperation.MAXIMUM)
    choices = [
        lambda: add_convolution(x, pick_one(rng, [5, 8, 16]), 1, stride),
        lambda: add_convolution(x, 8, window, stride, pick_one(rng, [1, 1, 2]), pad=pad),
        lambda: add_convolution(x, depth, window, stride, groups=depth, pad=pad),
        lambda: apply_layer(L.ELEMENTWISE_BINARY, maximum, add_convolution(x, depth, 3, groups=depth), x),
        lambda: apply_layer(L.ELEMENTWISE_BINARY, maximum, x, other),
        lambda: apply_layer(L.POOLING2D, pooling, x),
        lambda: apply_layer(L.RESIZE, upsampling, x),
        lambda: builder.concatenate([x, other], pick_one(rng, [3, 3, 2, 1])),
        lambda: builder.concatenate([add_convolution(x, 4), x, add_convolution(x, 4, 3)], 3),
        lambda: builder.slice_ranges(x, [range(1), range(1, height), range(width), range(1, depth + 2)]),
    ]
    return pick_one(rng, choices)()


def build_random_graph(rng, is_quantized):
    quantization = {"data_type": pick_one(rng, [S8, U8]), "scale": 0.5, "offset": 7} if is_quantized else {}
    x = make_input(1, pick_one(rng, [3, 8]), pick_one(rng, [32, 37, 50]), pick_one(rng, [6, 13]), **quantization)
    values = [builder.transpose(x, [0, 2, 3, 1])]
    while len(values) < 6:
        with contextlib.suppress(nn.LayerValidationError):
            values.append(add_random_layer(rng, values[-1], pick_one(rng, values)))
    return Graph.trace([x], [values[-1], pick_one(rng, values)])


def run_between_guard_pages(plan, inputs, at_end):
    device = open_device("CpuAcc", threads=plan.platform.threads)
    outputs = [np.full(value.shape, 77, value.info.dtype) for value in plan.graph.outputs]
    arrays = [copy_with_guard_pages(array, at_end) for array in (*inputs, *outputs)]
    device.load(build_program(plan, [{}] * len(plan.kernels))).bind(list(map(device.wrap, arrays)))()
    return arrays[len(inputs) :]


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_random_chains(seed):
    rng, is_quantized = np.random.default_rng(seed), seed % 2
    platform = Platform(nn.Backend.CPU_ACC, MEMORY_BOUND, 1 + seed % 3)
    knobs = ChainKnobs(band_percent=pick_one(rng, [1, 2, 5]))
    plan = None
    while not (plan and any(step.chain for step in plan.steps)):
        graph = build_random_graph(rng, is_quantized)
        plan = ExecutionPlan(lower_graph(graph, platform), platform, knobs)
    inputs = make_random_inputs(graph)
    if is_quantized:  # Rounding errors would add up, but a chain must give the bytes of the whole kernels.
        expected_outputs = run_between_guard_pages(ExecutionPlan(plan.graph, platform, ChainKnobs(0)), inputs, False)
    else:
        expected_outputs = run_graph(graph, inputs)
    for actual, expected in zip(run_between_guard_pages(plan, inputs, seed % 4 > 1), expected_outputs, strict=True):
        tolerance = 0 if is_quantized else 3e-5 * np.abs(expected).max()
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def plan_inverted_residual(size, threads):
    x = make_input(1, size, size, 16)
    y = add_convolution(add_convolution(add_convolution(x, 96), 96, 3, groups=96), 16)
    platform = Platform(nn.Backend.CPU_ACC, nn.find_target("raspberry-pi-5"), threads)
    return ExecutionPlan(lower_graph(Graph.trace([x], [y]), platform), platform)


@pytest.mark.parametrize("threads", [1, 4])
def test_large_tensors_stay_in_line_buffers(threads):
    (step,) = plan_inverted_residual(112, threads).steps
    assert len(step.chain.local_roots) == 2 and max(step.chain.heights) < 8


def test_small_tensors_are_not_chained():
    assert not any(step.chain for step in plan_inverted_residual(7, 1).steps)
