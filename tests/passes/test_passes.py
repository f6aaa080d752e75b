"""Each pass produces the expected kernels, and results that match CpuRef."""

import numpy as np
import pytest

import tvmnn as nn
import tvmnn.array_api as xp
from tests.graphs import (
    S8,
    apply_layer,
    get_platform,
    list_kernel_operations,
    make_input,
    make_random_inputs,
    make_weights,
    run_graph,
)
from tests.importers.onnx_files import write_onnx
from tests.peers import run_onnxruntime
from tvmnn.compiler import compile_graph
from tvmnn.compiler.driver import lower_graph
from tvmnn.compiler.memory import LiveInterval, allocate_arena
from tvmnn.hardware.target import Platform
from tvmnn.ir.graph import Graph
from tvmnn.ir.values import make_constant
from tvmnn.models.loading import read_graph
from tvmnn.passes.context import CompileOptions

L, NHWC = nn.LayerType, nn.DataLayout.NHWC
HOST = Platform(nn.Backend.CPU_ACC, nn.host_target())


def get_kernel_ops(graph):
    return list_kernel_operations(lower_graph(graph, get_platform()))


def check_kernels(graph, names):
    assert [op.name for op in get_kernel_ops(graph)] == names.split()
    arrays = make_random_inputs(graph)
    for actual, expected in zip(run_graph(graph, arrays, "CpuAcc"), run_graph(graph, arrays), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * np.abs(expected).max(), strict=True)


def add_convolution(x, channels=4, window=1, seed=0):
    filters = make_weights(channels, window, window, x.shape[3], seed=seed)
    return apply_layer(L.CONVOLUTION2D, nn.Convolution2dDescriptor(data_layout=NHWC), x, filters)


def make_float32(value):
    return np.array(value, np.float32)


CONSTANTS = {"w": (4, 4, 3, 3), "p": (4, 4, 1, 1), "b": (4,), "v": make_float32([1, 2, 3, 4]), "m": (6, 6), "g": (6,)}
CONSTANTS |= {
    "zero": make_float32(0),
    "one": make_float32(1),
    "two": make_float32(2),
    "three": make_float32(3),
    "six": make_float32(6),
}
CONSTANTS |= {"pads": [0, 0, 1, 2, 0, 0, 0, 1], "reversed": [3, 2, 1, 0]}
CONSTANTS |= {"same": make_float32([1, 1, 1, 1]), "twice": make_float32([1, 1, 2, 2]), "whole": [2, 16, 5, 6]}
CONSTANTS |= {"wide": (16, 4, 1, 1), "narrow": (4, 16, 1, 1), "joining": (4, 32, 1, 1)}
CONSTANTS |= {"wider": (32, 4, 1, 1), "planes": [2, 20, -1], "parts": [4, 16]}
CONV, EDGES = "c = Conv<pads = [1,1,1,1]>(x, w, b)", "Transpose Convolution Transpose"

CASES = {
    "batch norm": (f"{CONV} n = BatchNormalization(c, b, b, b, v) y = Relu(n)", EDGES),
    "SiLU": (f"{CONV} s = Sigmoid(c) y = Mul(c, s)", EDGES),
    "hard swish": (f"{CONV} a = Add(c, three) k = Clip(a, zero, six) h = Mul(c, k) y = Div(h, six)", EDGES),
    "residual": (f"{CONV} e = Conv(c, p) a = Add(e, c) y = Relu(a)", "Transpose Convolution Convolution Transpose"),
    "a value used twice": (f"{CONV} r = Relu(c) y = Sub(r, c)", EDGES),
    "pad": ("q = Pad(x, pads) y = Conv(q, w)", EDGES),
    "pad with ones": ("q = Pad(x, pads, one) y = Conv(q, w)", f"StridedCopy {EDGES}"),
    "channels last throughout": (
        f"{CONV} k = MaxPool<kernel_shape = [2,2]>(c) a = GlobalAveragePool(k) e = Conv(a, p) s = Mul(k, e) "
        "j = Concat<axis = 1>(s, k) f = ReduceMean<axes = [2,3], keepdims = 0>(j) y = Flatten(f)",
        "Transpose Convolution Pool Reduction Convolution Elementwise Concatenation Reduction",
    ),
    "a resize to the same size": (f"{CONV} y = Resize(c, , same)", EDGES),
    "a resize before the output": (f"{CONV} y = Resize(c, , twice)", f"{EDGES} Resize"),
    "a resize and an arg-max": (
        f'{CONV} r = Resize<mode = "linear">(c, , twice) a = ArgMax<axis = 1>(r) y = Cast<to = 1>(a)',
        f"{EDGES} Resize ArgExtreme Elementwise",
    ),
    "a resize and a 1×1 convolution": (
        'c = Conv(x, wide) r = Resize<mode = "linear">(c, , twice) e = Conv(r, narrow, b) y = Relu(e)',
        "Transpose Convolution Convolution Resize Elementwise Transpose",
    ),
    "a pooled branch in a concatenation": (
        "c = Conv(x, wide) a = GlobalAveragePool(c) r = Resize(a, , , whole) j = Concat<axis = 1>(c, r) "
        "e = Conv(j, joining, b) y = Relu(e)",
        "Transpose Convolution Reduction Convolution Convolution Transpose",
    ),
    "an enlarged branch in a concatenation": (
        "c = Conv(x, wide) k = MaxPool<kernel_shape = [3,3], strides = [2,2]>(c) r = Resize(k, , , whole) "
        "j = Concat<axis = 1>(r, c) y = Conv(j, joining, b)",
        "Transpose Convolution Pool Convolution Resize Convolution Transpose",
    ),
    "a split 1×1 convolution": (
        "c = Conv(x, wider) r = Relu(c) a, e = Split<axis = 1, num_outputs = 2>(r) f = Conv(e, narrow) "
        "y = Concat<axis = 1>(a, f)",
        "Transpose Convolution Convolution Convolution Concatenation Transpose",
    ),
    "a detector's head": (
        "a = Conv(x, p) e = Conv(x, wide) j = Concat<axis = 1>(a, e) f = Reshape(j, planes) "
        "c = Conv<strides = [2,2]>(x, p) d = Conv<strides = [2,2]>(x, wide) k = Concat<axis = 1>(c, d) "
        "h = Reshape(k, planes) all = Concat<axis = 2>(f, h) boxes, scores = Split<axis = 1>(all, parts) "
        "s = Sigmoid(scores) y = Concat<axis = 1>(boxes, s)",
        "Transpose Convolution Transpose Convolution Transpose Concatenation "
        "Convolution Transpose Convolution Transpose Concatenation Concatenation",
    ),
    "GELU": ("t = MatMul(x, m) a = Add(g, t) h = Div(a, two) e = Erf(h) o = Add(e, one) y = Mul(a, o)", "MatMul"),
    "layer norm": (
        "u = ReduceMean<axes = [-1]>(x) e = Sub(x, u) q = Pow(e, two) r = ReduceMean<axes = [-1]>(q) "
        "a = Add(r, one) s = Sqrt(a) n = Div(e, s) y = Mul(n, g)",
        "Reduction Reduction Elementwise Elementwise",
    ),
    "shape arithmetic": ("s = Shape(x) n = Gather(s, reversed) r = Reshape(x, n) y = Neg(r)", "Elementwise"),
}


@pytest.mark.parametrize("case", CASES)
def test_remaining_kernels(case, tmp_path):
    body, names = CASES[case]
    path = write_onnx(tmp_path / "m.onnx", f"(float[2,4,5,6] x) => (float[] y) {{ {body} }}", **CONSTANTS)
    check_kernels(read_graph(path), names)


@pytest.mark.parametrize("batch", [6, 7])
def test_large_batch_is_split(batch, tmp_path):
    body = f"""{CONV} e = Conv(c, wide) a = GlobalAveragePool(e) s = Mul(e, a) n = Conv(s, narrow) r = Add(n, c)
        k = MaxPool<kernel_shape = [2,2]>(r) j = Concat<axis = 1>(k, k) u = ReduceMean<axes = [0]>(j) y = Sub(j, u)"""
    text = f"(float[{batch},4,80,80] x) => (float[] y, float[] e) {{ {body} }}"
    graph = read_graph(path := write_onnx(tmp_path / "m.onnx", text, **CONSTANTS))
    sizes = {op.outputs[0].shape[0] for op in get_kernel_ops(graph) if op.name == "Convolution"}
    assert sizes == ({2} if batch == 6 else {2, 1})
    arrays = make_random_inputs(graph)
    for actual, expected in zip(run_graph(graph, arrays, "CpuAcc"), run_onnxruntime(path, arrays), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * np.abs(expected).max(), strict=True)


def test_space_to_batch_becomes_dilation():
    x = make_input(1, 7, 8, 3)
    batched = apply_layer(L.SPACE_TO_BATCH_ND, nn.SpaceToBatchNdDescriptor([2, 3], [(2, 3), (3, 4)], NHWC), x)
    y = apply_layer(
        L.BATCH_TO_SPACE_ND,
        nn.BatchToSpaceNdDescriptor([2, 3], [(0, 1), (0, 1)], NHWC),
        add_convolution(batched, window=3),
    )
    check_kernels(Graph.trace([x], [y]), "Convolution")


def test_graph_output_is_not_fused():
    x = make_input(1, 3, 3, 4)
    y = add_convolution(x)
    z = apply_layer(L.ACTIVATION, nn.ActivationDescriptor(nn.ActivationFunction.RELU), y)
    check_kernels(Graph.trace([x], [y, z]), "Convolution Elementwise")


def test_reference_does_not_fuse():
    x = make_input(1, 3, 3, 4)
    graph = Graph.trace([x], [apply_layer(L.ACTIVATION, nn.ActivationDescriptor(), add_convolution(x))])
    assert len(lower_graph(graph, get_platform("CpuRef")).nodes) == 2


@pytest.mark.parametrize("bias", [100, 2**31 - 100])
def test_qdq_becomes_integer_arithmetic(bias, tmp_path):
    body = """q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s, z) k = DequantizeLinear<axis = 0>(w, ws)
        o = DequantizeLinear<axis = 0>(b, bs) c = Conv(a, k, o) r = Relu(c) q2 = QuantizeLinear(r, s, z)
        a2 = DequantizeLinear(q2, s, z) p = MaxPool<kernel_shape = [2,2]>(a2) y = QuantizeLinear(p, s, z)"""
    filters, scales = (
        np.random.default_rng(0).integers(-127, 127, (3, 4, 2, 2), np.int8),
        make_float32([2e-3, 3e-3, 1e-8]),
    )
    constants = {
        "s": make_float32(0.03),
        "z": np.uint8(100),
        "w": filters,
        "ws": scales,
        "bs": scales * make_float32(0.03),
    }
    text = f"(float[1,4,5,6] x) => (uint8[] y) {{ {body} }}"
    path = write_onnx(tmp_path / "m.onnx", text, b=np.array([-900, 900, bias], np.int32), **constants)
    graph = read_graph(path)
    window_ops = [op for op in get_kernel_ops(graph) if op.name in ("Convolution", "Pool")]
    assert [op.inputs[0].data_type for op in window_ops] == [nn.DataType.QASYMM_U8] * 2
    arrays = make_random_inputs(graph)
    (expected,) = run_onnxruntime(path, arrays, reference=True)
    np.testing.assert_allclose(run_graph(graph, arrays, "CpuAcc")[0].astype(int), expected, atol=1)


def test_qdq_data_movement_stays_quantized(tmp_path):
    body = """a = DequantizeLinear(x, s, z) p = MaxPool<kernel_shape = [3,3], pads = [1,1,1,1]>(a)
        b = DequantizeLinear(x, t, z) j = Concat<axis = 1>(a, p, b) q = QuantizeLinear(j, s, z)
        c = DequantizeLinear(q, s, z) d = Pad(c, pads) e = Transpose<perm = [0,1,3,2]>(d) f = Flatten(e)
        g = Gather<axis = 1>(f, picks) y = QuantizeLinear(g, s, z)"""
    constants = {
        "s": make_float32(0.03),
        "t": make_float32(0.04731),
        "z": np.uint8(100),
        "picks": list(range(0, 600, 7)),
    }
    text = f"(uint8[1,4,5,6] x) => (uint8[] y) {{ {body} }}"
    graph = read_graph(path := write_onnx(tmp_path / "m.onnx", text, pads=CONSTANTS["pads"], **constants))
    assert {op.outputs[0].data_type for op in get_kernel_ops(graph)} == {nn.DataType.QASYMM_U8}
    arrays = make_random_inputs(graph)
    np.testing.assert_array_equal(run_graph(graph, arrays, "CpuAcc"), run_onnxruntime(path, arrays, reference=True))


def test_reshape_and_concat_need_no_kernel():
    x = make_input(1, 3, 3, 4)
    rows = [
        apply_layer(L.RESHAPE, nn.ReshapeDescriptor([1, 18, 2]), add_convolution(x, seed=seed)) for seed in range(3)
    ]
    graph = Graph.trace([x], [apply_layer(L.CONCAT, nn.OriginsDescriptor(1), *rows)])
    check_kernels(graph, "Convolution Convolution Convolution Concatenation")
    program = compile_graph(graph, HOST)
    assert (len(program.launches), len(program.kernels)) == (3, 1)


def test_input_constant_and_duplicate_outputs():
    x, table = make_input(2, 3, data_type=S8), make_constant(np.arange(3, dtype=np.int32))
    concatenated = apply_layer(L.CONCAT, nn.OriginsDescriptor(0), x, x)
    array = np.arange(6, dtype=np.int8).reshape(2, 3)
    results = run_graph(Graph.trace([x], [x, table, concatenated, concatenated]), [array], "CpuAcc")
    assert [result.tolist() for result in results] == [array.tolist(), [0, 1, 2], *[array.tolist() * 2] * 2]


def test_chain_reuses_arena_and_deduplicates_weights():
    def compile_chain(length):
        x = y = make_input(1, 32, 32, 16)
        for _ in range(length):
            y = add_convolution(y, 16)
        return compile_graph(Graph.trace([x], [y]), HOST)

    short, long = compile_chain(4), compile_chain(12)
    assert (short.arena_size, len(short.constants)) == (long.arena_size, len(long.constants))


def test_hundreds_of_launches_run_in_order():
    x = y = make_input(2, 3)
    for _ in range(151):
        y = apply_layer(
            L.ADDITION,
            None,
            apply_layer(L.TRANSPOSE, nn.TransposeDescriptor([1, 0]), y),
            make_constant(make_float32(1)),
        )
    array = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.testing.assert_array_equal(run_graph(Graph.trace([x], [y]), [array])[0], array.T + 151)


def test_simultaneously_live_buffers_do_not_overlap():
    generator = np.random.default_rng(0)
    intervals = [
        LiveInterval(int(generator.integers(1, 999)), *sorted(generator.integers(0, 60, 2))) for _ in range(80)
    ]
    offsets, size = allocate_arena(intervals)
    for step in range(60):
        use_counts = np.zeros(size, int)
        for interval, offset in zip(intervals, offsets, strict=True):
            use_counts[offset : offset + interval.size] += interval.first <= step <= interval.last
        assert use_counts.max() <= 1
    assert size < sum(interval.size for interval in intervals)


def test_jitted_matmul_gets_an_epilogue():
    dense = nn.jit(lambda x, w, b: xp.maximum(x @ w + b, 0))
    x, w, b = (np.random.default_rng(0).standard_normal(shape, np.float32) for shape in ((9, 20), (20, 33), (33,)))
    assert len(dense.model(x, w, b).specialize().launches) == 1
    np.testing.assert_allclose(dense(x, w, b), np.maximum(x @ w + b, 0), atol=1e-5)


def test_options_are_part_of_the_cache_key():
    x = make_input(1, 3, 3, 4)
    graph = Graph.trace([x], [apply_layer(L.ACTIVATION, nn.ActivationDescriptor(), add_convolution(x))])
    unfused = CompileOptions(disabled_passes=("fuse_epilogues",))
    assert [len(compile_graph(graph, HOST, options).launches) for options in (CompileOptions(), unfused)] == [1, 2]
