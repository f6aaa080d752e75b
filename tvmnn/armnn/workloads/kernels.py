"""A workload's two programs: the generic one reads every input at each run, and the packed one embeds the constants."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from tvmnn.armnn.workloads.handle import ITensorHandle
from tvmnn.armnn.workloads.queue import Queue
from tvmnn.compiler import driver
from tvmnn.hardware.target import Backend
from tvmnn.ir.graph import Graph
from tvmnn.layers.accuracy import make_random_constants
from tvmnn.layers.base import INDEX_TYPES, LayerOp
from tvmnn.passes.context import CompileOptions
from tvmnn.runtime.device import Buffer, Call, Device, Executable
from tvmnn.runtime.program import Program
from tvmnn.support import settings
from tvmnn.support.errors import CompileError, InvalidArgumentError

#: Before repacking, the generic program runs on unchanged constants for this multiple of the last repacking time.
REPACK_DELAY_FACTOR = 2
#: The same factor for comparing the constants, which detects writes through a view.
COMPARE_DELAY_FACTOR = 10


def find_packable_slots(operation: LayerOp, inputs: Sequence[ITensorHandle]) -> list[int]:
    """The slots of the constant inputs, or none if one of them is imported."""
    slots = [slot for slot, info in enumerate(operation.inputs) if info.constant]
    if len(slots) == len(operation.inputs):  # Arm NN programs also mark the data as constant, to pass a ConstTensor.
        slots = slots[1:]
    return [] if inputs and any(inputs[slot].imported is not None for slot in slots) else slots


def read_constants(operation: LayerOp, inputs: Sequence[ITensorHandle]) -> dict[int, np.ndarray]:
    """The values that a workload packs, by slot. Empty until one of their handles has been written."""
    slots = find_packable_slots(operation, inputs)
    is_written = bool(inputs) and any(inputs[slot].version for slot in slots)
    return {slot: inputs[slot].numpy() for slot in slots} if is_written else {}


def build_tuning_graph(operation: LayerOp, inputs: Sequence[ITensorHandle]) -> Graph:
    """The graph of the packed program. Constants that are not written yet get random values."""
    placeholders = make_random_constants(operation, np.random.default_rng(0))
    constants = {
        slot: placeholders[slot] * (operation.inputs[slot].data_type not in INDEX_TYPES)  # 0 is a valid index.
        for slot in find_packable_slots(operation, inputs)
    }
    return Graph.of(operation, read_constants(operation, inputs) or constants)


class LayerKernels:
    """Selects the program for each run. The caller serializes access."""

    def __init__(self, operation: LayerOp, device: Device, options: CompileOptions) -> None:
        self._operation, self._device, self._options = operation, device, options
        self._generic_program = driver.compile_graph(Graph.of(operation), device.platform, options)
        self._constant_handles: dict[int, ITensorHandle] = {}
        self._packed: Executable | None = None  # None if the constants could not be packed.
        self._packed_contents: list[bytearray] = []  # Empty before the first packing.
        self._sampled_contents: list[bytearray] = []
        self._is_current = False  # Whether `_packed_contents` are the handles' contents at `_versions`.
        self._generated: dict[str, Any] = {}  # Repacking reuses the code, unless it depends on the values.
        self._versions: list[int] = []
        self._unchanged_seconds = self._delay_seconds = 0.0

    def bind_queue(self, queue: Queue) -> Call:
        is_reference = self._device.platform.backend is Backend.CPU_REF
        slots = [] if is_reference else find_packable_slots(self._operation, queue.inputs)
        if (handles := {slot: queue.inputs[slot] for slot in slots}) != self._constant_handles:
            self._constant_handles, self._versions = handles, []
        if not handles:
            return self._generic.bind(self._get_buffers(self._generic, queue))
        for handle in handles.values():
            handle.track_writes()
        bind_cached = functools.lru_cache(2)(lambda executable: executable.bind(self._get_buffers(executable, queue)))
        constants, packed_call = list(handles.values()), None
        packed_versions: list[int] = []

        def run_selected() -> None:
            nonlocal packed_call, packed_versions
            if packed_call and [handle.version for handle in constants] == packed_versions:
                packed_call()
            elif packed := self._select_packed():
                call = bind_cached(packed)
                # With no live view, a constant cannot change without a new version.
                if all(handle.get_mapped_bytes() is None for handle in constants):
                    packed_call, packed_versions = call, self._versions
                call()
            else:
                call, start = bind_cached(self._generic), perf_counter()
                call()
                self._unchanged_seconds += perf_counter() - start

        return run_selected

    def pack_if_filled(self) -> None:
        """Does the first packing ahead of the first run, unless the largest constant is still all zeros."""
        if self._constant_handles and not self._packed_contents:
            largest = max(self._constant_handles.values(), key=lambda handle: handle.info.get_num_bytes())
            if largest.version and largest.numpy().any():
                self._select_packed()

    def profile_run(self, queue: Queue) -> list[tuple[str, float]]:
        """Runs once, and returns the name and the seconds of each launch."""
        executable = (self._select_packed() if self._constant_handles else None) or self._generic
        program, seconds = executable.program, executable.profile(self._get_buffers(executable, queue))
        self._unchanged_seconds += sum(seconds)
        return [(program.kernels[x.kernel].name, time) for x, time in zip(program.launches, seconds, strict=True)]

    @property
    def program(self) -> Program:
        """The program of the last run."""
        is_packed = self._constant_handles and self._is_current
        return self._packed.program if self._packed and is_packed else self._generic_program

    @functools.cached_property
    def _generic(self) -> Executable:
        return self._device.load(self._generic_program)

    def _get_buffers(self, executable: Executable, queue: Queue) -> list[Buffer]:
        embedded = self._constant_handles if executable is self._packed else {}
        inputs = [handle for slot, handle in enumerate(queue.inputs) if slot not in embedded]
        return [handle.buffer for handle in (*inputs, *queue.outputs)]

    def _select_packed(self) -> Executable | None:
        """The packed program, if it holds the current constants or the repacking delay has elapsed."""
        versions, is_mapped, is_modified = [], False, False
        for index, handle in enumerate(self._constant_handles.values()):
            if (view := handle.get_mapped_bytes()) is not None:  # A write through a view changes no version.
                is_mapped = True
                is_modified |= self._is_current and self._packed_contents[index] != view.data
            versions.append(handle.version)
        if is_modified or versions != self._versions:
            self._versions, self._is_current, self._unchanged_seconds = versions, False, 0.0
        if not self._is_current and (not self._packed_contents or self._unchanged_seconds > self._delay_seconds):
            self._update_packed(is_mapped)
        return self._packed if self._is_current else None

    def _update_packed(self, is_mapped: bool) -> None:
        start, is_first = perf_counter(), not self._packed_contents
        constants = {slot: handle.numpy() for slot, handle in self._constant_handles.items()}
        contents = [bytearray(array.tobytes()) for array in constants.values()]
        is_stable = is_first or not is_mapped or contents == self._sampled_contents
        if is_stable and contents != self._packed_contents:
            self._packed, self._packed_contents = self._load_packed(constants, is_first), contents
            self._delay_seconds = 0.0 if is_first else REPACK_DELAY_FACTOR * (perf_counter() - start)
        else:
            self._delay_seconds = max(self._delay_seconds, COMPARE_DELAY_FACTOR * (perf_counter() - start))
        self._is_current = contents == self._packed_contents
        self._sampled_contents, self._unchanged_seconds = [] if self._is_current else contents, 0.0

    def _load_packed(self, constants: Mapping[int, np.ndarray], use_cache: bool) -> Executable | None:
        """None selects the generic program, which reports an invalid index at each run."""
        graph, platform = Graph.of(self._operation, constants), self._device.platform
        can_compile = settings.is_compiling_enabled()
        with contextlib.suppress(InvalidArgumentError, *[] if can_compile else [CompileError]):
            if use_cache or not can_compile:
                return self._device.load(driver.compile_graph(graph, platform, self._options))
            from tvmnn.compiler.link import build_program  # It imports TVM's compiler.

            plan, knobs = driver.plan_execution(driver.lower_graph(graph, platform, self._options), platform)
            return self._device.load(build_program(plan, knobs, self._generated))
        return None
