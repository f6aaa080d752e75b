"""Times one layer against the peer engines and a memory copy."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tvmnn.armnn.workloads import IWorkloadFactory, NeonWorkloadFactory, RefWorkloadFactory, WorkloadInfo, names
from tvmnn.armnn.workloads.cl import ClWorkloadFactory
from tvmnn.armnn.workloads.kernels import find_packable_slots
from tvmnn.armnn.workloads.workload import CompiledWorkload
from tvmnn.benchmark import peers
from tvmnn.benchmark.timing import Comparison, disable_tuning, get_device_notes, measure_best_times, time_on_device
from tvmnn.compiler.driver import is_tuned, lower_graph, plan_execution
from tvmnn.hardware.target import Backend
from tvmnn.ir.graph import Graph
from tvmnn.layers.base import LayerOp
from tvmnn.layers.examples import Case
from tvmnn.runtime.cpu import allocate_aligned_zeros
from tvmnn.support.errors import DeviceError


def _build_onnx_model(operation: LayerOp, constants: Mapping[int, np.ndarray]) -> bytes:
    from tvmnn.benchmark.onnx_writer import build_onnx_model  # Needs the `bench` extra.

    return build_onnx_model(operation, constants)


def _build_tflite_model(operation: LayerOp, constants: Mapping[int, np.ndarray]) -> bytes:
    from tvmnn.benchmark.tflite_writer import build_tflite_model

    return build_tflite_model(operation, constants)


PEERS = {
    "LiteRT": (peers.create_litert_runner, _build_tflite_model),
    "ONNX Runtime": (peers.create_onnx_runtime_runner, _build_onnx_model),
}
_FACTORIES = {factory.backend: factory for factory in (RefWorkloadFactory, NeonWorkloadFactory, ClWorkloadFactory)}


def compare_layer(
    case: Case, threads: int, seconds: float, backend: str | Backend | None = None, device: str | None = None
) -> Comparison:
    """A GPU or a remote device is timed by its own clock, and has no peers."""
    operation, factory = case.operation, _FACTORIES[Backend.parse(backend or Backend.CPU_ACC)](device, threads)
    (constants, inputs), notes = case.generate_constants_and_inputs(), get_device_notes(factory.device)
    platform, arrays = factory.device.platform, case.generate_arrays()
    slots = [] if platform.backend is Backend.CPU_REF else find_packable_slots(operation, [])
    graph = Graph.of(operation, {slot: arrays[slot] for slot in slots})
    has_records = is_tuned(*plan_execution(lower_graph(graph, platform), platform))
    runners, programs = {}, {}
    for name in ("untuned", "tuned")[: 1 + has_records]:
        with disable_tuning() if name == "untuned" else contextlib.nullcontext():
            workload = _create_workload(factory, case)
            runners[name], programs[name] = _create_runner(workload), workload.kernels.program
    for name, (engine, write) in {} if factory.device.has_own_clock else PEERS.items():
        with peers.skip_on_error(name, notes):
            runners[name] = engine(write(operation, constants), inputs, threads)

    expected = _create_runner(_create_workload(RefWorkloadFactory(), case)).run_and_copy()
    calls: dict[str, Callable[[], object]] = {}
    for name, runner in runners.items():
        if not (difference := find_max_excess_error(operation, runner.run_and_copy(), expected)):
            calls[name] = runner.run
        elif name in PEERS:
            notes.append(f"{name} is skipped: its result differs by {difference:.3g}")
        else:
            raise DeviceError(f"{case.name}: the {name} result differs from CpuRef by {difference:.3g}")
    if factory.device.has_own_clock:
        operands = [array for slot, array in enumerate(arrays) if slot not in slots]
        times = {name: time_on_device(factory.device, program, operands, seconds) for name, program in programs.items()}
    else:
        times = measure_best_times(calls | {"copy": _create_copy_baseline(operation)}, seconds, threads)
    peer_times = {name: times[name] for name in PEERS if name in times}
    tvmnn_times = times["untuned"], times.get("tuned")
    return Comparison(case.name, platform.threads, *tvmnn_times, peer_times, times.get("copy"), notes)


def _create_copy_baseline(operation: LayerOp) -> Callable[[], object]:
    size = sum(info.get_num_bytes() for info in (*operation.inputs, *operation.outputs)) // 2
    original, copy = allocate_aligned_zeros(size), allocate_aligned_zeros(size)
    original.fill(1)
    return functools.partial(np.copyto, copy, original)


def find_max_excess_error(
    operation: LayerOp, actual: Sequence[np.ndarray], expected: Sequence[np.ndarray], tolerance: float = 1e-3
) -> float:
    """Returns the largest error that exceeds the tolerance, or 0. `actual` may hold only the last outputs."""
    errors = [0.0]
    for info, *pair in zip(operation.outputs[::-1], actual[::-1], expected[::-1], strict=False):
        actual_values, expected_values = (array.astype(np.float64).ravel() for array in pair)
        # The peers' sample positions and rounding differ slightly from Arm NN's.
        max_magnitude = np.abs(expected_values[np.isfinite(expected_values)]).max(initial=0)
        error_limit = tolerance * max_magnitude if info.data_type.is_float else info.is_quantized()
        differs = (actual_values != expected_values) & ~(np.isnan(actual_values) & np.isnan(expected_values))
        error = np.abs(actual_values[differs] - expected_values[differs]).max(initial=0)
        error = np.nan_to_num(error, nan=np.inf, posinf=np.inf)
        errors += [error] * int(error > error_limit)
    return max(errors)


def _create_workload(factory: IWorkloadFactory, case: Case) -> CompiledWorkload[Any]:
    """It has run once, so its constants are packed."""
    operation = case.operation
    inputs, outputs = (list(map(factory.create_tensor_handle, side)) for side in (operation.inputs, operation.outputs))
    for handle, array in zip(inputs, case.generate_arrays(), strict=True):
        handle.copy_in_from(array)
    queue = getattr(names, f"{operation.layer.name}QueueDescriptor")(inputs, outputs, operation.parameters)
    workload = factory.create_workload(operation.layer_type, queue, WorkloadInfo(operation.inputs, operation.outputs))
    workload.execute()
    return workload


def _create_runner(workload: CompiledWorkload[Any]) -> peers.Runner:
    def run_and_copy() -> list[np.ndarray]:
        workload.execute()
        return [handle.numpy() for handle in workload.get_data().outputs]

    return peers.Runner(workload.execute, run_and_copy)
