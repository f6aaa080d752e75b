"""Arm NN's network API: build or parse, optimize, load, enqueue."""

import json

import numpy as np
import pytest

import tvmnn as nn
from tests.importers.onnx_files import write_onnx
from tests.peers import make_audio_input
from tests.support import ROOT
from tools import write_names
from tvmnn.armnn.network import optimizer
from tvmnn.compiler import driver

INFO = nn.TensorInfo((1, 2), nn.DataType.FLOAT32)
X = np.array([[1, 1]], np.float32)


def build_network():
    """x + relu(x @ weights), connected slot by slot, with its layers added out of order."""
    network = nn.Network()
    result, add = network.add_output_layer(7), network.add_addition_layer("total")
    relu = network.add_activation_layer(nn.ActivationDescriptor(nn.ActivationFunction.RELU), "relu")
    dense = network.add_fully_connected_layer(nn.FullyConnectedDescriptor(), name="dense")
    weights = network.add_constant_layer(nn.ConstTensor(INFO.with_shape((2, 2)), [[1.0, 2], [3, -4]]))
    x = network.add_input_layer(3)
    x.get_output_slot(0).set_tensor_info(INFO)
    edges = [(x, dense, 0), (weights, dense, 1), (dense, relu, 0), (relu, add, 0), (x, add, 1), (add, result, 0)]
    for source, layer, slot in edges:
        source.get_output_slot(0).connect(layer.get_input_slot(slot))
    return network


def get_layer(network, name):
    return next(layer for layer in network.layers if layer.get_name() == name)


def enqueue_arrays(runtime, network_id, inputs, outputs, *arrays):
    results = nn.make_output_tensors(outputs)
    runtime.enqueue_workload(network_id, nn.make_input_tensors(inputs, arrays), results)
    return nn.workload_tensors_to_ndarray(results)


def run_network(optimized):
    runtime = nn.Runtime(nn.CreationOptions())
    network_id, _ = runtime.load_network(optimized)
    outputs = [(7, runtime.get_output_tensor_info(network_id, 7))]
    return enqueue_arrays(runtime, network_id, [(3, INFO)], outputs, X)[0].tolist()


@pytest.mark.parametrize("backend", ["CpuRef", "CpuAcc"])
def test_runtime_and_load_agree(backend):
    optimized, messages = nn.optimize(build_network(), [backend], nn.Runtime().get_device_spec(), nn.OptimizerOptions())
    assert (run_network(optimized), messages) == ([[5, 1]], [])
    assert nn.load(build_network(), backend).run(X)[0].tolist() == [[5, 1]]


def test_backend_hint_partitions_network():
    network = build_network()
    get_layer(network, "relu").backend_selection_hint("CpuRef")
    optimized, _ = nn.optimize(network, ["CpuAcc", "CpuRef"])
    assert optimized.backends() == [("dense", "CpuAcc"), ("relu", "CpuRef"), ("total", "CpuAcc")]
    assert run_network(optimized) == [[5, 1]]


def test_unsupported_layer_falls_back(monkeypatch):
    def compile_without_matmul(graph, platform, *options, compile_graph=driver.compile_graph):
        layer_types = [node.operation.layer_type for node in graph.nodes]
        if platform.backend is nn.Backend.CPU_ACC and nn.LayerType.FULLY_CONNECTED in layer_types:
            raise nn.UnimplementedError("no products")
        return compile_graph(graph, platform, *options)

    monkeypatch.setattr(driver, "compile_graph", compile_without_matmul)
    optimized, messages = nn.optimize(build_network(), ["CpuAcc", "CpuRef"])
    assert messages == ["CpuAcc cannot run the layer 'dense' (no products), so it runs on CpuRef"]
    assert run_network(optimized) == [[5, 1]]
    with pytest.raises(nn.UnimplementedError, match="'dense'"):
        nn.optimize(build_network(), ["CpuAcc"])


def test_unavailable_backend_is_skipped(monkeypatch):
    def open_without_gpu(backend, *arguments, open_device=optimizer.open_device):
        if backend is nn.Backend.GPU_ACC:
            raise nn.ClRuntimeUnavailableError("no driver")
        return open_device(backend, *arguments)

    monkeypatch.setattr(optimizer, "open_device", open_without_gpu)
    optimized, messages = nn.optimize(build_network(), ["GpuAcc", "CpuAcc"])
    assert (run_network(optimized), messages) == ([[5, 1]], ["GpuAcc is not available: no driver"])
    assert nn.Runtime().get_device_spec().get_supported_backends() == ["CpuRef", "CpuAcc"]


def test_invalid_connection_errors():
    network = build_network()
    relu, dense, add = (get_layer(network, name) for name in ("relu", "dense", "total"))
    with pytest.raises(nn.SlotError):
        relu.get_input_slot(1)
    with pytest.raises(nn.GraphValidationError, match="connected already"):
        add.get_output_slot(0).connect(relu.get_input_slot(0))
    with pytest.raises(nn.InvalidArgumentError, match="binding number 3"):
        network.add_input_layer(3)
    relu.get_output_slot(0).set_tensor_info(INFO.with_shape((2, 1)))
    with pytest.raises(nn.LayerValidationError, match=r"'relu'.*\(1, 2\)"):
        nn.optimize(network)
    dense.get_output_slot(0).disconnect(relu.get_input_slot(0))
    with pytest.raises(nn.GraphValidationError, match="input 0 of the layer 'relu' is not connected"):
        nn.optimize(network)
    add.get_output_slot(0).connect(relu.get_input_slot(0))
    with pytest.raises(nn.GraphValidationError, match="cycle"):
        nn.optimize(network)


def test_runtime_profiling_and_validation():
    runtime = nn.Runtime()
    network_id, _ = runtime.load_network(nn.optimize(build_network())[0])
    with runtime.get_profiler(network_id) as profiler:
        enqueue_arrays(runtime, network_id, [(3, INFO)], [(7, INFO)], X)
    assert "dense + relu + total_Execute" in json.dumps(json.loads(profiler.as_json())["ArmNN"])
    with pytest.raises(nn.SlotError, match="no input 0"):
        enqueue_arrays(runtime, network_id, [(0, INFO)], [], X)
    with pytest.raises(nn.InvalidArgumentError, match=r"expected the inputs \[3\], got \[\]"):
        enqueue_arrays(runtime, network_id, [], [])
    runtime.unload_network(network_id)
    with pytest.raises(nn.InvalidArgumentError, match="no network"):
        runtime.get_input_tensor_info(network_id, 3)


def test_tflite_parser_with_state(test_data):
    path, parser, runtime = test_data / "models/dtln_lstm_int8.tflite", nn.TfLiteParser(), nn.Runtime()
    network_id, _ = runtime.load_network(nn.optimize(parser.create_network_from_binary_file(path))[0])
    inputs = [parser.get_network_input_binding_info(0, name) for name in parser.get_subgraph_input_tensor_names(0)]
    outputs = [parser.get_network_output_binding_info(0, name) for name in parser.get_subgraph_output_tensor_names(0)]
    x, model = make_audio_input(inputs[0][1]), nn.load(path)
    for _ in range(3):
        np.testing.assert_array_equal(enqueue_arrays(runtime, network_id, inputs, outputs, x), model.run(x))


def test_onnx_parser(tmp_path):
    path = write_onnx(tmp_path / "m.onnx", "(float[N,M] x) => (float[N,M] y) { e = Erf(x) y = Round(e) }")
    parser = nn.OnnxParser()
    network = parser.create_network_from_binary(path.read_bytes(), shapes=(1, 2))
    assert parser.get_network_output_binding_info("y") == (0, INFO)
    assert nn.load(network).run(x=[[-3.0, 3.0]])[0].tolist() == [[-1, 1]]


def test_dot_escapes_names():
    network = build_network()
    get_layer(network, "relu").name = 'a"] evil \\'
    assert r'[label="Activation\na\"] evil \\"]' in nn.optimize(network)[0].serialize_to_dot()


def test_generated_layer_methods_are_current():
    assert (ROOT / "tvmnn/armnn/network/names.py").read_text() == write_names.generate_network_names()


def load_relu_and_passthrough(info):
    network, runtime = nn.Network(), nn.Runtime()
    x = network.add_input_layer(0, info=info)
    relu = network.add_activation_layer(nn.ActivationDescriptor(nn.ActivationFunction.RELU), inputs=[x])
    network.add_output_layer(0, source=relu)
    network.add_output_layer(1, source=x)
    return runtime, runtime.load_network(nn.optimize(network, ["CpuRef"])[0])[0]


def test_inplace_enqueue_preserves_passthrough_output():
    runtime, network_id = load_relu_and_passthrough(INFO)
    memory, passthrough = np.float32([[-1, 7]]), np.zeros((1, 2), np.float32)
    inputs = [(0, nn.ConstTensor(INFO, memory))]
    runtime.enqueue_workload(network_id, inputs, [(0, nn.Tensor(INFO, memory)), (1, nn.Tensor(INFO, passthrough))])
    assert (memory.tolist(), passthrough.tolist()) == ([[0, 7]], [[-1, 7]])
    with pytest.raises(nn.InvalidArgumentError, match="output 1 shares memory with output 0"):
        runtime.enqueue_workload(
            network_id, inputs, [(0, nn.Tensor(INFO, memory)), (1, nn.Tensor(INFO, memory[:, ::-1]))]
        )


def test_enqueue_rejects_tensor_with_other_quantization():
    declared, other = (nn.TensorInfo((2,), nn.DataType.QASYMM_U8, scale) for scale in (0.5, 0.25))
    runtime, network_id = load_relu_and_passthrough(declared)
    for role, input_info, output_info in (("input", other, declared), ("output", declared, other)):
        with pytest.raises(nn.InvalidArgumentError, match=rf"{role} 0 has scale 0\.5.*scale 0\.25"):
            runtime.enqueue_workload(network_id, [(0, nn.Tensor(input_info))], [(0, nn.Tensor(output_info))])
