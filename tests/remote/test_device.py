"""A remote device behaves like a local one."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import tvmnn as nn
from tests.importers.onnx_files import write_onnx
from tests.remote.support import MEAN, TcpProxy, assert_mean_runs
from tests.support import assert_outputs_match, load_armnn_cases, make_operation, make_workload, run_workload
from tvmnn.compiler import compile_graph
from tvmnn.ir.graph import Graph
from tvmnn.layers.accuracy import make_random_values

VALUES = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def factory(server):
    return nn.NeonWorkloadFactory(server.device)


@pytest.mark.parametrize("factory_type", [nn.RefWorkloadFactory, nn.NeonWorkloadFactory])
def test_recorded_cases(server, factory_type):
    factory = factory_type(server.device)
    for operation, input_array, expected in load_armnn_cases()[::53]:
        assert_outputs_match(operation, run_workload(factory, operation, input_array), expected)


def test_remote_platform_matches_local(server):
    for threads in (None, 1, 1000):
        remote = nn.NeonWorkloadFactory(server.device, threads).device
        assert remote.platform == nn.NeonWorkloadFactory(threads=threads).device.platform
        assert not remote.emulated


def test_single_upload_and_one_round_trip_per_execute(server):
    proxy = TcpProxy(server.port)
    factory = nn.NeonWorkloadFactory(proxy.device)
    workloads = [make_workload(factory, MEAN) for _ in range(2)]
    program = compile_graph(Graph.of(MEAN), factory.device.platform).to_bytes()
    assert b"".join(proxy.get_client_messages()).count(program) == 1
    before = len(proxy.get_client_messages())
    for workload in workloads * 5:
        workload.execute()
    assert len(proxy.get_client_messages()) == before + 10
    assert max(map(len, proxy.get_client_messages()[before:])) < 100


def test_backends_share_remote_tensors(server):
    proxy = TcpProxy(server.port)
    transpose = make_operation(nn.TransposeDescriptor([1, 0]), nn.TensorInfo((300, 500), nn.DataType.FLOAT32))
    first = make_workload(nn.NeonWorkloadFactory(proxy.device), transpose)
    last = nn.RefWorkloadFactory(proxy.device).create_tensor_handle(transpose.inputs[0])
    queue = nn.TransposeQueueDescriptor(first.get_data().outputs, [last], transpose.parameters)
    second = nn.RefTransposeWorkload(queue, nn.WorkloadInfo(transpose.outputs, transpose.inputs))
    values = np.random.default_rng(0).random((300, 500), np.float32)
    first.get_data().inputs[0].copy_in_from(np.asfortranarray(values).astype(">f4"))
    before = len(proxy.transfers)
    first.execute()
    second.execute()
    assert sum(len(content) for _, content in proxy.transfers[before:]) < 1000
    np.testing.assert_array_equal(last.numpy(), values)


def test_mapping_and_importing(factory):
    workload = make_workload(factory, MEAN)
    (input_handle,), (output_handle,) = workload.get_data().inputs, workload.get_data().outputs
    input_handle.map()[:] = VALUES
    assert not output_handle.map().any()
    workload.execute()
    np.testing.assert_allclose(output_handle.map(), [1, 4])
    output_handle.unmap()
    input_handle.unmap()
    imported = np.zeros(2, np.float32)
    assert not input_handle.import_(2 * VALUES) and not output_handle.import_(imported)
    workload.execute()
    np.testing.assert_allclose(imported, [2, 8])


def test_foreign_handles_are_rejected(factory):
    local = make_workload(nn.NeonWorkloadFactory(), MEAN).get_data()
    with pytest.raises(nn.InvalidArgumentError, match="another device"):
        factory.create_workload(nn.LayerType.MEAN, local, nn.WorkloadInfo(MEAN.inputs, MEAN.outputs))


def test_remote_timing(factory):
    executable = factory.device.load(compile_graph(Graph.of(MEAN), factory.device.platform))
    buffers = [factory.device.allocate(info) for info in (*MEAN.inputs, *MEAN.outputs)]
    times = executable.measure(buffers, 3, 1e-3) + executable.profile(buffers)
    assert len(times) == 4 and min(times) > 0


def test_remote_error_preserves_type_and_session(factory):
    with pytest.raises(nn.OutOfMemoryError, match="rpc://"):
        factory.create_tensor_handle(nn.TensorInfo((2**30, 2**30), nn.DataType.FLOAT32))
    assert_mean_runs(factory)


def test_server_frees_handles_and_never_loads_compiler(server, factory):
    for _ in range(32):
        factory.create_tensor_handle(nn.TensorInfo((8 << 20,), nn.DataType.FLOAT32)).buffer.fill(1)
    assert_mean_runs(factory)
    for process in psutil.Process(server.process.pid).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):  # An earlier test's session may be ending.
            assert process.memory_info().rss < 512 << 20
            assert not any("libtvm_compiler" in region.path for region in process.memory_maps())


def test_threads_share_device(factory):
    assert_mean_runs(factory)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(assert_mean_runs, [factory] * 16))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_cannot_corrupt_session(factory):
    if not (child := os.fork()):
        try:
            factory.create_tensor_handle(MEAN.inputs[0])
        except nn.DeviceError:
            factory.device.connection.close()
            os._exit(0)
        os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert_mean_runs(factory)


@pytest.mark.parametrize("name", ["tiny_kws_int8.tflite", "mnist_lstm_f32.tflite"])
def test_remote_model_matches_local(server, test_data, name):
    local_model, remote_model = (
        nn.load(test_data / "models" / name, device=device) for device in (None, server.device)
    )
    inputs = [make_random_values(info, np.random.default_rng(0)) for info in local_model.inputs.values()]
    for _ in range(2):
        np.testing.assert_array_equal(remote_model.run(*inputs), local_model.run(*inputs))
    assert [label for label, _ in remote_model.profile(*inputs)] == [label for label, _ in local_model.profile(*inputs)]


def test_loop_runs_remotely(server, tmp_path):
    text = """(float x, int64 n) => (float y) {
        y = Loop<body = body (int64 i, bool c, float v) => (bool c, float new) { new = Add(v, v) }>(n, , x)
    }"""
    model = nn.load(write_onnx(tmp_path / "m.onnx", text), device=server.device)
    assert [model.run(np.array(3, np.float32), np.array(count))[0] for count in (4, 0)] == [48, 3]
