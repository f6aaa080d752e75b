"""Which tensors and kernels `precision="float16"` narrows."""

import numpy as np
import pytest

from tests.float16_cases import (
    build_attention,
    build_mobile_block,
    convolve,
    get_target_platform,
    lower_to_float16,
    make_random_array,
    map_values,
    project,
    trace_function,
)
from tests.graphs import make_weights
from tvmnn.compiler.driver import lower_graph
from tvmnn.ir import builder
from tvmnn.ir.ops.contraction import Contraction
from tvmnn.ir.ops.map_reduce import MapReduce
from tvmnn.ir.scalar_expr import Op
from tvmnn.ir.values import make_constant
from tvmnn.support.serialization import to_builtins


def list_contractions(graph):
    return [node for node in graph.nodes if isinstance(node.operation, Contraction)]


def test_conversions_add_no_kernel_and_keep_interface_types():
    graph = trace_function(build_mobile_block, (1, 3, 20, 20))
    lowered, unchanged = lower_to_float16(graph), lower_graph(graph, get_target_platform())
    assert [node.operation.name for node in lowered.nodes] == [node.operation.name for node in unchanged.nodes]
    float32_nodes = [node for node in lowered.nodes if node.outputs[0].info.dtype == np.float32]
    assert [node.operation.name for node in float32_nodes] == ["Reduction", "Convolution"]
    assert float32_nodes[-1].outputs == lowered.outputs
    assert all(node.inputs[1].info.dtype == np.float16 for node in list_contractions(lowered))
    assert not any("allows_float16" in to_builtins(node.operation) for node in unchanged.nodes)


def test_statistics_and_masked_scores_stay_float32():
    lowered = lower_to_float16(trace_function(build_attention, (40, 20), (1, 40)))
    reductions = [x for x in lowered.nodes if isinstance(x.operation, MapReduce) and x.operation.reduce_axes]
    assert {(x.operation.expr.dtype, x.outputs[0].info.dtype.name) for x in reductions} == {("float32", "float32")}
    (scores,) = (
        node for node in list_contractions(lowered) if node.outputs[0].shape[1:] == (40, 40) and node.inputs[2:]
    )
    assert [value.info.dtype for value in (*scores.inputs[:2], *scores.outputs)] == [np.float16, np.float16, np.float32]


@pytest.mark.parametrize("scale", [1e6, 1e-7])
def test_weights_outside_range_stay_float32(scale):
    first, second = list_contractions(
        lower_to_float16(trace_function(lambda x: project(project(x, 8, scale), 8), (4, 8)))
    )
    assert (first.inputs[1].info.dtype, second.inputs[1].info.dtype) == (np.float32, np.float16)


@pytest.mark.parametrize(("pixel_range", "dtype"), [(1, np.float16), (255, np.float32)])
def test_first_layer_on_raw_pixels_sums_in_float32(pixel_range, dtype):
    def build_stem(x):
        filters = make_constant(make_weights(16, 3, 3, 3).array / np.float32(pixel_range))
        return builder.convolve([x, filters], (1, 1), (1, 1), ((0, 0), (0, 0)), x.info)

    (stem,) = list_contractions(lower_to_float16(trace_function(build_stem, (1, 20, 20, 3))))
    assert stem.inputs[1].info.dtype == dtype


@pytest.mark.parametrize(
    "use_value",
    [lambda v: v.apply_op(Op.FLOOR), lambda v: v.cast("int32").cast("float32"), lambda v: v.apply_op(Op.EXP)],
    ids=["floor", "index", "exponent"],
)
def test_sensitive_operands_stay_float32(use_value):
    def build_layers(x):
        shared = project(x, 8)
        return builder.concatenate([project(shared, 8), project(map_values(use_value, shared), 8)], 1)

    assert (
        list_contractions(lower_to_float16(trace_function(build_layers, (4, 8))))[0].outputs[0].info.dtype == np.float32
    )


def test_layers_after_last_contraction_stay_float32():
    def decode_boxes(x):
        offsets = builder.transpose(convolve(convolve(x, 8), 4), builder.TO_CHANNELS_FIRST)
        return map_values(lambda a, b: (a + b) * 32, offsets, make_constant(make_random_array(6, 6, scale=600)))

    lowered = lower_to_float16(trace_function(decode_boxes, (1, 6, 6, 8)))
    assert [value.shape for value in lowered.values if value.producer and value.info.dtype == np.float16] == [
        (1, 6, 6, 8)
    ]


def test_filter_rounding_preserves_window_sum():
    graph = trace_function(lambda x: convolve(x, 64, 3, is_depthwise=True), (1, 6, 6, 64))
    exact, rounded = (x.nodes[0].inputs[1].array.astype(np.float64) for x in (graph, lower_to_float16(graph)))
    errors = [np.abs((weights - exact).sum((1, 2))).mean() for weights in (rounded, exact.astype(np.float16))]
    assert errors[0] < errors[1] / 4
    np.testing.assert_allclose(rounded, exact, atol=1e-3)


@pytest.mark.parametrize(
    ("target", "row_count", "dtype"),
    [("x86-avx2", 1, np.float16), ("x86-avx2", 64, np.float32), ("x86-sse2", 1, np.float32)],
)
def test_without_arithmetic_only_memory_bound_weights_are_narrowed(target, row_count, dtype):
    lowered = lower_to_float16(trace_function(lambda x: project(project(x, 256), 256), (row_count, 256)), target)
    assert {node.inputs[1].info.dtype for node in list_contractions(lowered)} == {np.dtype(dtype)}
    assert not any(node.operation.allows_float16 for node in lowered.nodes)
