"""`precision=` in each front end, on this machine."""

import itertools

import msgspec
import numpy as np
import pytest

import tvmnn as nn
import tvmnn.array_api as xp
from tests.float16_cases import (
    FLOAT16,
    build_saturating_layers,
    get_target_platform,
    make_random_array,
    trace_function,
)
from tests.graphs import build_unchained, run_graph
from tvmnn.compiler.driver import lower_graph
from tvmnn.models.comparison import compute_relative_error
from tvmnn.models.runner import Runner
from tvmnn.remote.open_device import open_device

ROW, WEIGHTS = make_random_array(1, 256), make_random_array(256, 256, scale=0.1)


def make_network():
    """One row times large weights, which every CPU stores in float16."""
    network = nn.Network()
    layers = [
        network.add_input_layer(0),
        network.add_fully_connected_layer(
            nn.FullyConnectedDescriptor(),
            nn.ConstTensor(nn.TensorInfo(WEIGHTS.shape, nn.DataType.FLOAT32), WEIGHTS),
            None,
            "dense",
        ),
        network.add_output_layer(0),
    ]
    for producer, consumer in itertools.pairwise(layers):
        producer.get_output_slot(0).connect(consumer.get_input_slot(0))
        producer.get_output_slot(0).set_tensor_info(nn.TensorInfo(ROW.shape, nn.DataType.FLOAT32))
    return network


def assert_is_rounded(result):
    assert result.dtype == np.float32
    assert 1e-5 < compute_relative_error(result, ROW @ WEIGHTS) < 3e-3


def test_file_remembers_precision(tmp_path):
    path, retargeted = tmp_path / "dense.tvmnn", tmp_path / "board.tvmnn"
    (program,) = nn.compile_model(make_network(), path, precision="float16")
    assert len(program.constants) < 0.6 * WEIGHTS.nbytes
    model, restored = nn.load(path), nn.load(path, precision="float32")
    assert (model.precision, restored.precision) == ("float16", "float32")
    assert_is_rounded(model.run(ROW)[0])
    assert compute_relative_error(restored.run(ROW)[0], ROW @ WEIGHTS) < 1e-5
    assert nn.compile_model(path, retargeted, "raspberry-pi-5")[0].overflow_labels == ["dense"]
    assert nn.load(retargeted, "CpuRef").precision == "float16"
    assert compute_relative_error(nn.load(path, "CpuRef").run(ROW)[0], ROW @ WEIGHTS) < 1e-5


def test_network_option():
    options = nn.OptimizerOptions(reduce_fp32_to_fp16=True)
    (segment,) = nn.optimize(make_network(), ["CpuAcc"], options=options)[0].segments
    assert_is_rounded(Runner(open_device("CpuAcc"), segment.program, 1).run_program([ROW])[0])


def test_workload_option():
    factory = nn.NeonWorkloadFactory(precision="float16")
    infos = [nn.TensorInfo(x.shape, nn.DataType.FLOAT32, constant=x is WEIGHTS) for x in (ROW, WEIGHTS, ROW)]
    source, weights, result = map(factory.create_tensor_handle, infos)
    source.copy_in_from(ROW)
    weights.copy_in_from(WEIGHTS)
    queue = nn.FullyConnectedQueueDescriptor(inputs=[source, weights], outputs=[result])
    factory.create_workload(nn.LayerType.FULLY_CONNECTED, queue, nn.WorkloadInfo(infos[:2], infos[2:])).execute()
    assert_is_rounded(result.numpy())


def test_jit_option():
    weights = xp.asarray(WEIGHTS)
    multiply = nn.jit(precision="float16")(lambda x: x @ weights)
    assert_is_rounded(np.asarray(multiply(xp.asarray(ROW))))
    assert multiply.model(xp.asarray(ROW)).precision == "float16"


@pytest.mark.parametrize("precision", ["fp16", "", 16, np.float16])
def test_invalid_precision_is_rejected(tmp_path, precision):
    network = make_network()
    for call in (
        lambda: nn.load(network, precision=precision),
        lambda: nn.compile_model(network, tmp_path / "x.tvmnn", precision=precision),
        lambda: nn.tune(network, precision=precision),
        lambda: nn.jit(precision=precision),
        lambda: nn.NeonWorkloadFactory(precision=precision),
    ):
        with pytest.raises(nn.InvalidArgumentError, match="precision must be 'float32' or 'float16'"):
            call()


def test_overflow_raises_on_either_thread_and_does_not_persist():
    target = msgspec.structs.replace(nn.host_target(), shared_cache=1024, memory_bytes_per_cycle=0.5)
    graph = trace_function(lambda x: build_saturating_layers(x, lambda v: v.clamp(0), 1), (64, 16))
    platform, x = get_target_platform(target, 2), make_random_array(64, 16)
    lowered = lower_graph(graph, platform, FLOAT16)
    program = build_unchained(lowered, platform, {node: {"threaded": True} for node in lowered.nodes})
    device = open_device("CpuAcc", threads=2)
    buffers = list(map(device.allocate, (*program.inputs, *program.outputs)))
    call = device.load(program).bind(buffers)
    for row in (0, 63):
        buffers[0].write(x * np.where(np.arange(64) == row, 1e6, 1).astype(np.float32)[:, None])
        with pytest.raises(nn.Float16OverflowError, match=r'65504.*precision="float32"'):
            call()
    buffers[0].write(x)
    assert float.__mul__(1e300, 1e300) == np.inf  # The calling thread's flag is now set.
    call()
    assert 1e-5 < compute_relative_error(buffers[1].read(), run_graph(graph, [x])[0]) < 3e-3
