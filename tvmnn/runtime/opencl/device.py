"""An OpenCL device of this machine, with its buffers and executables."""

import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import pyopencl as cl

from tvmnn.hardware.opencl_match import create_opencl_target
from tvmnn.hardware.opencl_target import EXTENSIONS
from tvmnn.hardware.target import Backend, Platform, Target
from tvmnn.runtime.device import Buffer, Device, Executable
from tvmnn.runtime.opencl.connection import Connection, build_opencl_program, get_connection
from tvmnn.runtime.opencl.launch import VECTOR_BYTES, LaunchPlan, Stage
from tvmnn.runtime.program import STATUS_STRIDE, Program
from tvmnn.support import forks
from tvmnn.support.errors import BackendUnavailableError, DeviceError, InvalidArgumentError, UnimplementedError
from tvmnn.support.integers import round_up
from tvmnn.support.serialization import from_builtins
from tvmnn.tensors import TensorInfo

#: These map a buffer at one address for its whole life. OpenCL does not promise it: others may free a mapping's memory.
_PLATFORMS_WITH_FIXED_MAPPINGS = ("ARM Platform", "Portable Computing Language")

MAX_BATCH_RUNS = 1000


class OpenClBuffer(Buffer):
    """A view is the buffer's memory if that is shared and has a fixed address, or else a copy that `unmap` sends.

    Either way, a view that outlives `unmap` is safe to access, and the next `map` makes it current again.
    """

    def __init__(self, connection: Connection, info: TensorInfo) -> None:
        self._connection, self._info = connection, info
        self.memory = connection.allocate(info.get_num_bytes(), mappable=True)
        self.mapped: np.ndarray | None = None
        self._is_shared = connection.shares_memory and connection.device.platform.name in _PLATFORMS_WITH_FIXED_MAPPINGS
        self._view_base: weakref.ref[np.ndarray] | None = None
        self._lock = forks.create_lock()

    def map(self) -> np.ndarray:
        with self._lock:
            if self.mapped is None:
                base = self._view_base() if self._view_base else None
                self.mapped = mapped = self._map_or_download(cl.map_flags.READ | cl.map_flags.WRITE, base)
                if base is not None and base.ctypes.data != mapped.ctypes.data:
                    raise DeviceError(f"{self._connection.name} moved a mapped buffer: delete the views from map()")
                self._view_base = weakref.ref(mapped if base is None else base)
            return self._view_as_tensor(self.mapped)

    def unmap(self) -> None:
        with self._lock:
            if self.mapped is not None:
                mapped, self.mapped = self.mapped, None
                self._unmap_or_upload(mapped)

    def write(self, array: np.ndarray) -> None:
        with self._lock:
            if self.mapped is not None:
                super().write(array)
            elif self._is_shared:
                mapped = self._map_or_download(cl.map_flags.WRITE)
                np.copyto(self._view_as_tensor(mapped), array)
                self._unmap_or_upload(mapped)
            else:
                self._unmap_or_upload(np.ascontiguousarray(array, self._info.dtype).reshape(-1).view(np.uint8))

    def read(self) -> np.ndarray:
        with self._lock:
            if self.mapped is not None:
                return self._view_as_tensor(self.mapped).copy()
            mapped = self._map_or_download(cl.map_flags.READ)
            if not self._is_shared:
                return self._view_as_tensor(mapped)
            array = self._view_as_tensor(mapped).copy()
            self._unmap_or_upload(mapped)
            return array

    def _view_as_tensor(self, content: np.ndarray) -> np.ndarray:
        return content[: self._info.get_num_bytes()].view(self._info.dtype).reshape(self._info.shape)

    def _map_or_download(self, access: int, destination: np.ndarray | None = None) -> np.ndarray:
        connection = self._connection
        with connection.translate_errors("finish its work and read a tensor"):
            if self._is_shared:
                return cl.enqueue_map_buffer(connection.queue, self.memory, access, 0, self.memory.size, np.uint8)[0]
            content = np.empty(self.memory.size, np.uint8) if destination is None else destination
            cl.enqueue_copy(connection.queue, content, self.memory)
            return content

    def _unmap_or_upload(self, content: np.ndarray) -> None:
        connection = self._connection
        with connection.translate_errors("write a tensor"):
            if self._is_shared:
                content.base.release(connection.queue)  # type: ignore[union-attr]
            elif content.size:
                cl.enqueue_copy(connection.queue, self.memory, content)


@dataclass(frozen=True)
class BoundKernel:
    """A kernel with its arguments set."""

    kernel: cl.Kernel
    global_size: tuple[int]
    local_size: tuple[int]
    launch_index: int

    def enqueue_on(self, queue: cl.CommandQueue) -> cl.Event:
        return cl.enqueue_nd_range_kernel(queue, self.kernel, self.global_size, self.local_size)


class OpenClExecutable(Executable):
    def __init__(self, connection: Connection, program: Program) -> None:
        super().__init__(program)
        self.connection = connection
        self._plans = [from_builtins(kernel.launch, LaunchPlan) for kernel in program.kernels]
        self._features = {feature for plan in self._plans for feature in plan.features}
        self._check_device()
        # One build for all the kernels, since each build has a fixed cost.
        source_code = "\n".join(dict.fromkeys(kernel.code.decode() for kernel in program.kernels))
        has_stages = any(plan.stages for plan in self._plans)
        self._driver_program = build_opencl_program(connection, source_code, self._features) if has_stages else None
        self._constants = connection.allocate(len(program.constants))
        if program.constants:
            with connection.translate_errors("upload the constants"):
                cl.enqueue_copy(connection.queue, self._constants, program.constants)

    def bind(self, buffers: Sequence[Buffer]) -> "BoundProgram":
        tensors = cast(list[OpenClBuffer], list(buffers))
        arena = self.connection.allocate(self.program.arena_size) if self.program.arena_size else None
        device_buffers = [*(tensor.memory for tensor in tensors), self._constants, arena]
        with self.connection.translate_errors("prepare a kernel"):
            bound_kernels = [
                self._bind_stage(stage, launch_index, device_buffers)
                for launch_index, launch in enumerate(self.program.launches)
                for stage in self._plans[launch.kernel].stages
            ]
        return BoundProgram(self.connection, self.program, bound_kernels, tensors, device_buffers)

    def profile(self, buffers: Sequence[Buffer]) -> list[float]:
        call, seconds = self.bind(buffers), [0.0] * len(self.program.launches)
        for bound_kernel, event in zip(call.kernels, call.run_timed(1), strict=True):
            seconds[bound_kernel.launch_index] += (event.profile.end - event.profile.start) * 1e-9
        call.check_assertions()
        return seconds

    def measure(self, buffers: Sequence[Buffer], repeats: int, min_seconds: float) -> list[float]:
        call = self.bind(buffers)

        def time_batch(run_count: int) -> float:
            events = call.run_timed(run_count)
            return max(events[-1].profile.end - events[0].profile.start if events else 0, 1) * 1e-9 / run_count

        time_batch(1)
        run_count = min(max(math.ceil(min_seconds / time_batch(1)), 1), MAX_BATCH_RUNS)
        return [time_batch(run_count) for _ in range(repeats)]

    def _check_device(self) -> None:
        report, name = self.connection.report, self.connection.name
        prefix, hint = f"the program was compiled for {self.program.platform.target.name}", "compile it again here"
        if missing := sorted({EXTENSIONS.get(feature, feature) for feature in self._features} - set(report.extensions)):
            raise BackendUnavailableError(f"{prefix}, and {name} lacks {', '.join(missing)}: {hint}")
        size = max((stage.group for plan in self._plans for stage in plan.stages), default=1)
        if size > (limit := report.max_work_group):
            raise BackendUnavailableError(f"{prefix} with work groups of {size}, and {name} allows {limit}: {hint}")
        for offset in (region.offset for launch in self.program.launches for region in launch.arguments):
            if offset % VECTOR_BYTES:
                raise UnimplementedError(f"GpuAcc needs byte offsets divisible by {VECTOR_BYTES}, not {offset}")

    def _bind_stage(self, stage: Stage, launch_index: int, device_buffers: list[cl.Buffer]) -> BoundKernel:
        kernel = cl.Kernel(self._driver_program, stage.name)
        for position, argument in enumerate(stage.arguments):
            region = self.program.launches[launch_index].arguments[argument]
            kernel.set_arg(2 * position, device_buffers[self.program.get_slot(region)])
            kernel.set_arg(2 * position + 1, np.int64(region.offset))
        # High register use lowers a kernel's limit. Work items never synchronize, so any group size is correct.
        limit = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self.connection.device)
        group_size = min(stage.group, limit)
        return BoundKernel(kernel, (round_up(stage.items, group_size),), (group_size,), launch_index)


@dataclass(frozen=True)
class BoundProgram:
    """Calling it enqueues the kernels, and waits for them only if the program has assertions."""

    connection: Connection
    program: Program
    kernels: list[BoundKernel]
    tensors: list[OpenClBuffer]
    device_buffers: list[cl.Buffer]  # A kernel does not keep its arguments alive.

    def __call__(self) -> None:
        queue = self.connection.queue
        with self.connection.translate_errors("start a kernel"):
            self._unmap_tensors()
            for bound_kernel in self.kernels:
                bound_kernel.enqueue_on(queue)
            queue.flush()
        self.check_assertions()

    def run_timed(self, run_count: int) -> list[cl.Event]:
        """Runs the program `run_count` times, waits for completion, and returns each kernel's event."""
        with self.connection.translate_errors("run a kernel"):
            queue = self.connection.timed_queue
            self._unmap_tensors()
            self.connection.queue.finish()
            events = [bound_kernel.enqueue_on(queue) for bound_kernel in self.kernels * run_count]
            queue.finish()
        return events

    def check_assertions(self) -> None:
        if self.program.assertions:
            statuses = np.empty(len(self.program.assertions) * STATUS_STRIDE, np.uint8)
            with self.connection.translate_errors("run a kernel"):
                cl.enqueue_copy(self.connection.queue, statuses, self.device_buffers[-1])
            self.program.check_statuses(statuses)

    def _unmap_tensors(self) -> None:
        """OpenCL leaves undefined what a kernel does with memory that is still mapped."""
        for tensor in self.tensors:
            if tensor.mapped is not None:
                tensor.unmap()


class OpenClDevice(Device):
    has_own_clock = True

    def __init__(self, device: cl.Device, record: Target | None = None) -> None:
        self.memory_space = self.connection = get_connection(device)
        self.platform = Platform(Backend.GPU_ACC, create_opencl_target(self.connection.report, record))

    def for_backend(self, backend: Backend) -> Device:
        if backend is not Backend.GPU_ACC:
            raise InvalidArgumentError(f"a {backend.value} workload cannot use handles from a ClWorkloadFactory")
        return self

    def allocate(self, info: TensorInfo) -> Buffer:
        return OpenClBuffer(self.connection, info)

    def load(self, program: Program) -> Executable:
        if (backend := program.platform.backend) is not Backend.GPU_ACC:
            raise BackendUnavailableError(f"the program was compiled for {backend.value}, so GpuAcc cannot run it")
        return OpenClExecutable(self.connection, program)
