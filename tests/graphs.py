"""Helpers for tests that build graphs out of values."""

import numpy as np

import tvmnn as nn
from tvmnn.compiler import compile_graph
from tvmnn.compiler.chains.planner import ChainKnobs
from tvmnn.compiler.link import build_program
from tvmnn.compiler.plan import ExecutionPlan
from tvmnn.ir.graph import Graph
from tvmnn.ir.ops.control_flow import iterate_nested_nodes
from tvmnn.ir.values import Value, make_constant
from tvmnn.layers.accuracy import make_random_constants, make_random_values
from tvmnn.layers.base import LayerOp, lower_layer
from tvmnn.models.runner import Runner
from tvmnn.remote.open_device import open_device

F32, U8, S8 = nn.DataType.FLOAT32, nn.DataType.QASYMM_U8, nn.DataType.QASYMM_S8


def make_input(*shape, data_type=F32, **quantization):
    return Value(nn.TensorInfo(shape, data_type, **quantization))


def make_weights(*shape, seed=0):
    values = np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)
    return make_constant(values / np.float32(np.sqrt(values[0].size)))


def apply_layer(layer_type, parameters, *inputs, output=None):
    return lower_layer(
        layer_type, parameters or nn.BaseDescriptor(), inputs, output and [output], layer_type.name.lower()
    )[0]


def make_random_inputs(graph, seed=0):
    generator = np.random.default_rng(seed)
    return [make_random_values(tensor.info, generator) for tensor in graph.inputs]


def get_platform(backend="CpuAcc"):
    return open_device(backend, threads=1).platform


def lower_layers(graph):
    """The primitives of a graph or of one operation, with no other pass applied."""
    graph = (
        graph if isinstance(graph, Graph) else Graph.of(graph, make_random_constants(graph, np.random.default_rng(0)))
    ).clone_graph()
    while graph.rewrite_nodes(
        lambda node: isinstance(node.operation, LayerOp) and node.operation.lower_layer(node.inputs)
    ):
        pass
    return graph


def list_kernel_operations(lowered):
    return [node.operation for node in iterate_nested_nodes(lowered) if node.operation.is_kernel]


def get_kernel(operation):
    """The one kernel that an operation or a graph lowers to, or None if it only aliases memory."""
    (kernel,) = list_kernel_operations(lower_layers(operation)) or [None]
    return kernel


def build_with_knobs(graph, platform, knobs):
    lowered = lower_layers(graph)
    return build_unchained(lowered, platform, {node: knobs for node in lowered.nodes if node.operation.is_kernel})


def build_unchained(lowered, platform, knobs_by_node):
    plan = ExecutionPlan(lowered, platform, ChainKnobs(cache_percent=0))
    return build_program(plan, [knobs_by_node.get(spec.node, {}) for spec in plan.kernels])


def run_graph(graph, arrays, backend="CpuRef"):
    device = open_device(backend, threads=1)
    return Runner(device, compile_graph(graph, device.platform), len(arrays)).run_program(arrays)


def evaluate_function(function, *arrays, backend="CpuRef"):
    """Runs a function of values on arrays."""
    inputs = [make_input(*array.shape, data_type=nn.DataType.of(array.dtype)) for array in arrays]
    return run_graph(Graph.trace(inputs, [function(*inputs)]), arrays, backend)[0]
