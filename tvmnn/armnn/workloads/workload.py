"""The workload implementation that all of Arm NN's workload classes share."""

import contextlib
import copy
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from tvmnn.armnn.checks import find_overlap
from tvmnn.armnn.workloads.handle import ITensorHandle
from tvmnn.armnn.workloads.host_workloads import HOST_FUNCTIONS, check_backend, create_host_call, print_output
from tvmnn.armnn.workloads.kernels import LayerKernels, read_constants
from tvmnn.armnn.workloads.queue import QueueDescriptor, WorkloadInfo
from tvmnn.hardware.target import Backend
from tvmnn.ir.graph import Graph
from tvmnn.layers.base import find_layer
from tvmnn.layers.layer_type import LayerType
from tvmnn.passes.context import CompileOptions
from tvmnn.runtime.cpu import CpuDevice
from tvmnn.runtime.device import Call, Device
from tvmnn.support import forks, profiling
from tvmnn.support.errors import DataTypeError, InvalidArgumentError, MemoryImportError, SlotError, UnimplementedError
from tvmnn.support.profiling import active_profilers as active_profilers

Q = TypeVar("Q", bound=QueueDescriptor[Any])
DebugCallback = Callable[[int, int, ITensorHandle], object]

WORKLOADS: dict[tuple[Backend, LayerType], type["CompiledWorkload[Any]"]] = {}

_guids = itertools.count(1)


class IWorkload(ABC):
    @abstractmethod
    def execute(self) -> None: ...

    @abstractmethod
    def get_guid(self) -> int: ...

    @classmethod
    def get_name(cls) -> str:
        return cls.__name__

    def post_allocation_configure(self) -> None:
        """Performs the setup that the first `execute` would otherwise perform."""

    def register_debug_callback(self, callback: DebugCallback | None) -> None:
        """After each run, calls `callback(guid, slot, handle)` for every output."""

    def get_memory_requirements(self) -> None:
        """A workload needs no memory from its caller."""

    def supports_tensor_handle_replacement(self) -> bool:
        return False

    def replace_input_tensor_handle(self, handle: ITensorHandle, slot: int) -> None:
        self._replace_handle("inputs", handle, slot)

    def replace_output_tensor_handle(self, handle: ITensorHandle, slot: int) -> None:
        self._replace_handle("outputs", handle, slot)

    def _replace_handle(self, role: str, handle: ITensorHandle, slot: int) -> None:
        raise UnimplementedError(f"{self.get_name()} cannot replace its handles")


class BaseWorkload(IWorkload, Generic[Q]):
    """Validates and copies the queue descriptor, and allocates a GUID."""

    def __init__(self, descriptor: Q, info: WorkloadInfo) -> None:
        if not isinstance(descriptor, QueueDescriptor):
            raise DataTypeError(f"{self.get_name()} takes a queue descriptor, not {type(descriptor).__name__}")
        descriptor.validate(info)
        self.data, self.guid = copy.copy(descriptor), next(_guids)

    def get_data(self) -> Q:
        return self.data

    def get_guid(self) -> int:
        return self.guid


class CompiledWorkload(BaseWorkload[Q]):
    """Compiles its layer at construction. `device` defaults to the device of the first output.

    With `precision="float16"`, a float32 layer may compute in float16.
    """

    backend: ClassVar[Backend]
    layer_type: ClassVar[LayerType]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "layer_type" in vars(cls):
            WORKLOADS.setdefault((cls.backend, cls.layer_type), cls)

    def __init__(
        self, descriptor: Q, info: WorkloadInfo, *, device: Device | None = None, precision: str = "float32"
    ) -> None:
        options, self.precision = CompileOptions(precision=precision), precision
        # Runs share the arena, and a kernel may accumulate in its output.
        self._lock = forks.create_lock()
        self._is_compiled = hasattr(self, "layer_type")
        if not self._is_compiled:  # A user-defined workload, which overrides `execute`.
            super().__init__(descriptor, info)
            return
        if getattr(descriptor, "layer_type", None) is not self.layer_type:
            expected = f"{find_layer(self.layer_type).name}QueueDescriptor"
            raise DataTypeError(f"{self.get_name()} takes a {expected}, not {type(descriptor).__name__}")
        super().__init__(descriptor, info)
        self.operation = self.data.operation(info)
        inputs, outputs = list(self.operation.inputs), list(self.operation.outputs)
        self.data.validate_inputs_outputs(type(descriptor).__name__, len(inputs), len(outputs))
        self._info, self._handles = WorkloadInfo(inputs, outputs), copy.copy(self.data)
        self.device = device or (self.data.outputs or self.data.inputs)[0].device.for_backend(self.backend)
        self._callback: DebugCallback | None = None
        check_backend(self.layer_type, self.backend)
        self._has_kernels = self.layer_type not in HOST_FUNCTIONS
        self._check_memory(self._handles)
        with self._record_event("Construct") if active_profilers else contextlib.nullcontext():
            if self._has_kernels:
                self.kernels = LayerKernels(self.operation, self.device, options)
            self.post_allocation_configure()

    def execute(self) -> None:
        with self._lock:
            if active_profilers:
                self._execute_profiled()
            else:
                (self._run or self._bind_call())()

    def post_allocation_configure(self) -> None:
        if self._is_compiled:
            with self._lock:
                self._bind_call()
                if self._has_kernels:
                    self.kernels.pack_if_filled()

    def build_graph(self) -> Graph:
        """The layer, with the constants that it packs."""
        constants = read_constants(self.operation, self._handles.inputs) if self._has_kernels else {}
        return Graph.of(self.operation, constants)

    def register_debug_callback(self, callback: DebugCallback | None) -> None:
        if callback is not None and not callable(callback):
            raise DataTypeError(f"a debug callback must be callable, not {type(callback).__name__}")
        self._callback = callback
        self.invalidate_call()

    def supports_tensor_handle_replacement(self) -> bool:
        return self._is_compiled

    def invalidate_call(self) -> None:
        """Called by a handle whose buffer has changed."""
        self._run: Call | None = None

    def _replace_handle(self, role: str, handle: ITensorHandle, slot: int) -> None:
        if not self._is_compiled:
            super()._replace_handle(role, handle, slot)
        with self._lock:
            changed = copy.copy(self._handles)
            handles = getattr(changed, role)
            if not isinstance(slot, int | np.integer) or not 0 <= slot < len(handles):
                raise SlotError(f"{self.get_name()} has {len(handles)} {role}, so there is no slot {slot!r}")
            handles[slot] = handle
            changed.validate(self._info)
            self._check_memory(changed)
            self._handles, self.data = changed, copy.copy(changed)
            self.invalidate_call()

    def _check_memory(self, queue: Q) -> None:
        name, handles = self.get_name(), [*queue.inputs, *queue.outputs]
        if self._has_kernels and any(handle.device.memory_space != self.device.memory_space for handle in handles):
            raise InvalidArgumentError(f"{name}: a handle belongs to another device or back end")
        # A layer without kernels reads all its inputs before it writes.
        checked = {f"input {slot}": handle for slot, handle in enumerate(queue.inputs) if self._has_kernels}
        for slot, output in enumerate(queue.outputs):
            if self._has_kernels and output.imported is not None and not output.imported.flags.writeable:
                raise MemoryImportError(f"{name}: output {slot} is a read-only array")
            alias = next((label for label, handle in checked.items() if handle is output), None)
            if alias := alias or find_overlap(output.host_array, {label: x.host_array for label, x in checked.items()}):
                raise InvalidArgumentError(f"{name}: output {slot} shares memory with {alias}")
            checked[f"output {slot}"] = output

    def _bind_call(self) -> Call:
        self._check_memory(self._handles)
        for handle in (*self._handles.inputs, *self._handles.outputs):
            handle.users.add(self)
        for handle in self._handles.outputs:
            handle.version += 1  # Marked as written, even if writes are not tracked yet.
        call = self.kernels.bind_queue(self._handles) if self._has_kernels else create_host_call(self._handles)
        self._run = run = self._wrap_call(call)
        return run

    def _wrap_call(self, call: Call) -> Call:
        inputs, outputs = (self._handles.inputs, self._handles.outputs) if self._has_kernels else ([], [])
        staged_inputs = [(handle, handle.staged) for handle in inputs if handle.staged is not None]
        staged_outputs = [(handle, handle.staged) for handle in outputs if handle.staged is not None]
        tracked = [handle for handle in outputs if handle.tracks_writes]
        # A GPU unmaps every buffer of a run. A remote CPU only makes the views of the outputs stale.
        device_handles = [*inputs, *outputs] if self.backend is Backend.GPU_ACC else outputs
        device_handles = [] if isinstance(self.device, CpuDevice) else device_handles
        callback = self._callback or (print_output if self.layer_type is LayerType.DEBUG else None)
        hooks = [partial(callback, self.guid, *pair) for pair in enumerate(self._handles.outputs)] if callback else []
        if not (staged_inputs or staged_outputs or tracked or device_handles or hooks):
            return call

        def run_wrapped() -> None:
            for handle, array in staged_inputs:
                handle.write_own_buffer(array)
            try:
                call()
            finally:
                for handle in tracked:
                    handle.version += 1
                for handle in device_handles:
                    handle.refresh_views()
            for handle, array in staged_outputs:
                handle.read_own_buffer(array)
            for hook in hooks:
                hook()

        return run_wrapped

    def _record_event(self, stage: str) -> contextlib.AbstractContextManager[profiling.Event]:
        name, details = f"{self.get_name()}_{stage}", self.operation.get_details()
        return profiling.record_event(profiling.Event(name, self.guid, self.backend.value, details))

    def _execute_profiled(self) -> None:
        run, launches = self._run or self._bind_call(), list[tuple[str, float]]()
        if self._has_kernels and self.device.has_own_clock:
            run = self._wrap_call(lambda: launches.extend(self.kernels.profile_run(self._handles)))
        with self._record_event("Execute") as event:
            run()
        timer = "OpenClKernelTimer" if self.backend is Backend.GPU_ACC else f"{self.backend.prefix}KernelTimer"
        for index, (name, seconds) in enumerate(launches):
            event.measurements[f"{timer}/{index}: {name}"] = seconds * 1e6


class RefBaseWorkload(CompiledWorkload[Q]):
    backend = Backend.CPU_REF


class NeonBaseWorkload(CompiledWorkload[Q]):
    backend = Backend.CPU_ACC
