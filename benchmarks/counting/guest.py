"""Runs on the board: python guest.py ENGINE DIRECTORY... The peers' boards have NumPy, and not tvmnn.

Each DIRECTORY holds a model, settings.json, and a file of inputs for each run. The last run is traced.
"""

import ctypes
import enum
import functools
import gc
import importlib.util
import json
import math
import os
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

GETPPID, MAGIC = 173, 0x74766D
Command = enum.IntEnum("Command", ["START", "STOP", "NEXT_LAUNCH", "BARRIER", "SELECT_CORE"], start=0)

Arrays = list[np.ndarray]
#: Takes the inputs. Returns the call to trace, and a function that reads the outputs after that call.
Binder = Callable[[Arrays], tuple[Callable[[], object], Callable[[], Arrays]]]


def load_tvmnn(model: Path, precision: str, threads: int) -> Binder:
    # Only the runtime is needed. The package's __init__ imports every front end, which takes seconds under qemu.
    sys.modules.setdefault("tvmnn", importlib.util.module_from_spec(importlib.util.find_spec("tvmnn")))
    from tvmnn.runtime.cpu import CpuDevice
    from tvmnn.runtime.program import Program

    program = Program.from_bytes(model.read_bytes())
    device = CpuDevice(program.platform.backend, 1)
    inputs, outputs = ([*map(device.allocate, infos)] for infos in (program.inputs, program.outputs))
    call = device.load(program).bind([*inputs, *outputs])

    def bind_inputs(arrays: Arrays) -> Any:
        for buffer, array in zip(inputs, arrays, strict=False):  # A model's state follows its inputs.
            buffer.write(array)
        return call, lambda: [buffer.read() for buffer in outputs]

    return bind_inputs


def load_xnnpack(model: Path, precision: str, threads: int) -> Binder:
    """Default LiteRT: its own kernels run the operators that XNNPACK does not support."""
    from ai_edge_litert.interpreter import Interpreter

    if precision == "float16":
        return _load_xnnpack_float16(model, threads)
    interpreter = Interpreter(model_content=model.read_bytes(), num_threads=threads)
    interpreter.allocate_tensors()

    def bind_inputs(arrays: Arrays) -> Any:
        for details, array in zip(interpreter.get_input_details(), arrays, strict=True):
            interpreter.set_tensor(details["index"], array.reshape(details["shape"]))
        outputs = interpreter.get_output_details()
        return interpreter.invoke, lambda: [interpreter.get_tensor(details["index"]) for details in outputs]

    return bind_inputs


def _load_xnnpack_float16(model: Path, threads: int) -> Binder:
    from ai_edge_litert.compiled_model import CompiledModel
    from ai_edge_litert.cpu_options import CpuOptions
    from ai_edge_litert.options import Options

    force_float16_flags = 7
    options = Options(cpu_options=CpuOptions(threads, xnnpack_flags=force_float16_flags))
    compiled = CompiledModel.from_file(str(model), options=options)
    inputs, outputs = compiled.create_input_buffers(0), compiled.create_output_buffers(0)

    def read_outputs() -> Arrays:
        return [buffer.read(math.prod(buffer.get_tensor_details()["shape"]), np.float32) for buffer in outputs]

    def bind_inputs(arrays: Arrays) -> Any:
        for buffer, array in zip(inputs, arrays, strict=True):
            buffer.write(array)
        return functools.partial(compiled.run_by_index, 0, inputs, outputs), read_outputs

    return bind_inputs


def load_ncnn(model: Path, precision: str, threads: int) -> Binder:
    """Uses the pool allocators of ncnn's own benchmark."""
    import ncnn

    zipfile.ZipFile(model).extractall(model.parent)
    net, allocators = ncnn.Net(), (ncnn.UnlockedPoolAllocator(), ncnn.PoolAllocator())
    for allocator in allocators:
        allocator.set_size_compare_ratio(0)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(allocator))  # It must outlive every tensor.
    net.opt.blob_allocator, net.opt.workspace_allocator = allocators
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = precision == "float16"
    net.opt.num_threads = threads
    if net.load_param(f"{model}.param") or net.load_model(f"{model}.bin"):
        raise RuntimeError("ncnn cannot load the converted model")
    input_names = net.input_names()
    output_names = sorted(net.output_names(), key=lambda name: (len(name), name))
    outputs = [ncnn.Mat() for _ in output_names]

    def bind_inputs(arrays: Arrays) -> Any:
        inputs = [ncnn.Mat(array[0]).clone() for array in arrays]  # ncnn has no batch axis.
        for output in outputs:
            output.release()

        def run_network() -> None:
            with net.create_extractor() as extractor:
                for name, tensor in zip(input_names, inputs, strict=True):
                    extractor.input(name, tensor)
                for name, tensor in zip(output_names, outputs, strict=True):
                    if status := extractor.extract(name, tensor):
                        raise RuntimeError(f"ncnn failed with status {status}")

        return run_network, lambda: [*map(np.array, outputs)]

    return bind_inputs


def load_onnxruntime(model: Path, precision: str, threads: int) -> Binder:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It uploads usage events by default.
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads, options.log_severity_level = threads, 1, 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    binding = session.io_binding()

    def bind_inputs(arrays: Arrays) -> Any:
        for details, array in zip(session.get_inputs(), arrays, strict=True):
            binding.bind_cpu_input(details.name, array)
        for details in session.get_outputs():
            binding.bind_output(details.name)
        return functools.partial(session.run_with_iobinding, binding), binding.copy_outputs_to_cpu

    return bind_inputs


def load_armnn(model: Path, precision: str, threads: int) -> Binder:
    """CpuAcc only. Like the other engines, it uses the caller's memory, unless importing that fails."""
    import pyarmnn as ann

    runtime = _get_armnn_runtime()
    parser = ann.ITfLiteParser()
    if model.read_bytes()[4:8] == b"TFL3":
        network = parser.CreateNetworkFromBinaryFile(str(model))
        inputs = [parser.GetNetworkInputBindingInfo(0, name) for name in parser.GetSubgraphInputTensorNames(0)]
        outputs = [parser.GetNetworkOutputBindingInfo(0, name) for name in parser.GetSubgraphOutputTensorNames(0)]
    else:
        network, inputs, outputs = _build_armnn_network(ann, json.loads(model.read_text()))
    output_tensors = ann.make_output_tensors(outputs)

    @functools.cache
    def load_network(is_zero_copy: bool) -> int:
        options = ann.OptimizerOptions()
        memory = ann.MemorySource_Malloc if is_zero_copy else ann.MemorySource_Undefined
        options.m_ImportEnabled = options.m_ExportEnabled = is_zero_copy
        optimized, _ = ann.Optimize(network, [ann.BackendId("CpuAcc")], runtime.GetDeviceSpec(), options)
        return runtime.LoadNetwork(optimized, ann.INetworkProperties(False, memory, memory))[0]

    def bind_inputs(arrays: Arrays) -> Any:
        tensors = ann.make_input_tensors(inputs, arrays), output_tensors
        try:
            runtime.EnqueueWorkload(network_id := load_network(True), *tensors)
        except RuntimeError as error:
            print(f"Arm NN copies the inputs and outputs of a case, and the copies are counted: {error}")
            network_id = load_network(False)
        call = functools.partial(runtime.EnqueueWorkload, network_id, *tensors)
        call.keep_alive = parser, arrays
        return call, lambda: ann.workload_tensors_to_ndarray(output_tensors)

    return bind_inputs


def _build_armnn_network(ann: Any, operation: dict[str, Any]) -> tuple[Any, list[Any], list[Any]]:
    """Builds a network of one layer from tvmnn's serialized `operation`."""

    def find_attribute(owner: Any, name: str) -> str:
        return next(
            attribute for attribute in dir(owner) if attribute.replace("_", "").lower() == name.replace("_", "").lower()
        )

    def create_tensor_info(info: dict[str, Any]) -> Any:
        data_type = getattr(ann, find_attribute(ann, f"DataType_{info['data_type']}"))
        return ann.TensorInfo(ann.TensorShape(tuple(info["shape"])), data_type, info["scale"], info["offset"])

    descriptor, network = getattr(ann, f"{operation['name']}Descriptor")(), ann.INetwork()
    for field, value in operation["parameters"].items():
        if isinstance(value, str):
            enumeration = {"method": "ResizeMethod", "pool_type": "PoolingAlgorithm"}.get(field, field)
            value = getattr(ann, find_attribute(ann, enumeration + value))
        setattr(descriptor, find_attribute(descriptor, f"m_{field}"), value)
    source, result = map(create_tensor_info, (*operation["inputs"], *operation["outputs"]))
    layer = getattr(network, f"Add{operation['name']}Layer")(descriptor)
    for first, second, info in ((network.AddInputLayer(0), layer, source), (layer, network.AddOutputLayer(0), result)):
        first.GetOutputSlot(0).Connect(second.GetInputSlot(0))
        first.GetOutputSlot(0).SetTensorInfo(info)
    return network, [(0, source)], [(0, result)]


@functools.cache
def _get_armnn_runtime() -> Any:
    import pyarmnn as ann

    options = ann.CreationOptions()
    options.m_DynamicBackendsPath = f"{sys.prefix}/lib/aarch64-linux-gnu/armnn33"
    return ann.IRuntime(options)


def run_job(engine: str, directory: Path) -> None:
    settings, send_command = json.loads((directory / "settings.json").read_text()), ctypes.CDLL(None).syscall
    geometry, trace_path = (ctypes.c_uint64 * 6)(*settings["caches"]), bytes(directory / "trace.json")
    bind_inputs = globals()[f"load_{engine}"](directory / "model", settings["precision"], settings["threads"])
    start_command, stop_command = Command.START.value, Command.STOP.value
    for index in range(settings["run_count"]):
        call, read_outputs = bind_inputs(list(np.load(directory / f"inputs{index}.npz").values()))
        if index == settings["run_count"] - 1:
            send_command(GETPPID, MAGIC, start_command, geometry)
        call()
        send_command(GETPPID, MAGIC, stop_command, trace_path)
        np.savez(directory / f"outputs{index}.npz", *read_outputs())


def main(engine: str, directories: list[Path]) -> None:
    gc.disable()
    for directory in directories:
        try:
            run_job(engine, directory)
        except (RuntimeError, ValueError) as error:
            if engine == "tvmnn":
                raise
            (directory / "trace.json").write_text(json.dumps({"refusal": str(error)}))
        (directory / "done").touch()


if __name__ == "__main__":
    main(sys.argv[1], [*map(Path, sys.argv[2:])])
