"""This machine's CPU as a device."""

import ctypes
import functools
import itertools
import time
from collections.abc import Callable, Sequence
from typing import cast

import msgspec
import numpy as np

from tvmnn.hardware.host import get_target_for_threads, host_target
from tvmnn.hardware.target import Backend, CpuTarget, Platform
from tvmnn.runtime import native, workers
from tvmnn.runtime.affinity import prefer_big_cores
from tvmnn.runtime.device import Buffer, Call, Device, Executable, Rotation
from tvmnn.runtime.program import ALIGNMENT, ENTRY, Program
from tvmnn.support.errors import BackendUnavailableError, InvalidArgumentError, OutOfMemoryError
from tvmnn.support.integers import ceil_div, round_up
from tvmnn.tensors import TensorInfo

_RECOMPILE_HINT = "recompile the .tvmnn file for this CPU with `tvmnn compile`"


class HostBuffer(Buffer):
    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    def map(self) -> np.ndarray:
        return self.array.view()

    def unmap(self) -> None:
        """Host memory is always mapped."""

    def get_pointer(self, offset: int = 0) -> "Pointer":
        return Pointer(self.array, offset)


class Pointer(ctypes.c_void_p):
    """An address inside an array, which it keeps alive."""

    def __init__(self, array: np.ndarray, offset: int = 0) -> None:
        super().__init__(array.ctypes.data + offset)
        self.array, self.offset = array, offset


class ZeroCopyBuffer(HostBuffer):
    """Avoids copying large arrays: kernels read the array passed to `write`, and `read` returns the one they wrote."""

    _MIN_ZERO_COPY_BYTES = 1 << 15

    def __init__(self, array: np.ndarray) -> None:
        super().__init__(array)
        self._pointers: list[Pointer] = []
        self._is_zero_copy = array.nbytes >= self._MIN_ZERO_COPY_BYTES

    def get_pointer(self, offset: int = 0) -> Pointer:
        self._pointers.append(super().get_pointer(offset))
        return self._pointers[-1]

    def write(self, array: np.ndarray) -> None:
        """`array` must have the buffer's dtype, and must not change until the run ends."""
        if self._is_zero_copy:
            self._rebind_array(array if array.flags.c_contiguous and array.flags.aligned else array.copy())
        else:
            self.array[...] = array

    def read(self) -> np.ndarray:
        if not self._is_zero_copy:
            return self.array.copy()
        result = self.array
        self._rebind_array(np.empty_like(result))
        return result

    def _rebind_array(self, array: np.ndarray) -> None:
        self.array, address = array, array.ctypes.data
        for pointer in self._pointers:
            pointer.array, pointer.value = array, address + pointer.offset


class _RotatingBuffer(ZeroCopyBuffer):
    """Copies of a byte array that together have at least `total_bytes`."""

    def __init__(self, array: np.ndarray, total_bytes: int) -> None:
        stride = round_up(array.size or 1, ALIGNMENT)
        self._copies = allocate_aligned_zeros(ceil_div(total_bytes, stride) * stride).reshape(-1, stride)
        self._copies[:, : array.size] = array
        self._call_indices = itertools.count()
        super().__init__(self._copies[0])

    def select_next_copy(self) -> None:
        self._rebind_array(self._copies[next(self._call_indices) % len(self._copies)])


class CpuExecutable(Executable):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        objects = [kernel.code for kernel in program.kernels]
        self._module = native.load_objects([*objects, program.entry] if program.entry else objects)
        self._threads = program.platform.threads if any(kernel.threaded for kernel in program.kernels) else 0
        self._constants = np.frombuffer(program.constants, np.uint8)
        if self._constants.ctypes.data % ALIGNMENT:
            self._constants = allocate_aligned_zeros(len(program.constants))
            self._constants[:] = np.frombuffer(program.constants, np.uint8)
            self.program = msgspec.structs.replace(program, constants=self._constants.data)

    def bind(self, buffers: Sequence[Buffer]) -> Call:
        return self._bind_all_buffers(self._get_all_buffers(buffers))

    def bind_rotating(self, buffers: Sequence[Buffer], rotation: Rotation) -> Call:
        """Each call runs the program `rotation.reuse_count` times, on the next copy of its constants."""
        all_buffers = self._get_all_buffers(buffers)
        total_bytes = min(rotation.weight_bytes, 2 * host_target().shared_cache)  # More would change no hit rate.
        constants = all_buffers[-2] = _RotatingBuffer(self._constants, total_bytes)
        call = self._bind_all_buffers(all_buffers)

        def run_on_next_copy() -> None:
            constants.select_next_copy()
            for _ in range(rotation.reuse_count):
                call()

        return run_on_next_copy

    def _bind_all_buffers(self, all_buffers: list[HostBuffer]) -> Call:
        program, arena = self.program, all_buffers[-1].array
        if program.entry:
            call = self._bind_function(ENTRY, [buffer.get_pointer() for buffer in all_buffers])
        else:
            call = self._bind_launches(all_buffers)[0]

        def run_checked() -> None:
            call()
            program.check_statuses(arena)

        return run_checked if program.has_statuses else call

    def profile(self, buffers: Sequence[Buffer]) -> list[float]:
        # Unlike ZeroCopyBuffer, HostBuffer does not retain its pointers.
        all_buffers = self._get_all_buffers([HostBuffer(cast(HostBuffer, buffer).array) for buffer in buffers])
        all_buffers[-1].array.fill(0)  # Keeps page faults out of the kernels' times.
        seconds = []
        for call in self._bind_launches(all_buffers):
            start = time.perf_counter()
            call()
            seconds.append(time.perf_counter() - start)
        self.program.check_statuses(all_buffers[-1].array)
        return seconds

    def _get_all_buffers(self, buffers: Sequence[Buffer]) -> list[HostBuffer]:
        internal_buffers = [self._constants, allocate_aligned_zeros(self.program.arena_size)]
        return [*cast(Sequence[HostBuffer], buffers), *map(HostBuffer, internal_buffers)]

    def _bind_launches(self, all_buffers: list[HostBuffer]) -> list[Call]:
        program, calls = self.program, []
        for launch in program.launches:
            pointers = [all_buffers[program.get_slot(region)].get_pointer(region.offset) for region in launch.arguments]
            calls.append(self._bind_function(program.kernels[launch.kernel].name, pointers))
        return calls

    def _bind_function(self, name: str, pointers: list[Pointer]) -> Call:
        call: Callable[[], object] = functools.partial(self._module.get_function(name), *pointers)
        threads, pool = self._threads, workers.pool

        def run_threaded() -> None:
            if pool.threads != threads:
                workers.set_thread_count(threads)
            call()

        return prefer_big_cores(run_threaded if threads else call)


class CpuDevice(Device):
    memory_space = "host"

    def __init__(self, backend: Backend, threads: int) -> None:
        kernel_threads = threads if backend is Backend.CPU_ACC else 1
        self.platform = Platform(backend, get_target_for_threads(kernel_threads), kernel_threads)
        self._threads = threads

    def for_backend(self, backend: Backend) -> Device:
        if backend is Backend.GPU_ACC:
            actual = self.platform.backend.value
            raise InvalidArgumentError(f"a GpuAcc workload needs handles from a ClWorkloadFactory, not {actual} ones")
        return CpuDevice(backend, self._threads)

    def allocate(self, info: TensorInfo) -> Buffer:
        return HostBuffer(allocate_aligned_zeros(info.get_num_bytes()).view(info.dtype).reshape(info.shape))

    def wrap(self, array: np.ndarray) -> Buffer | None:
        # Kernels assume no alignment beyond that of one element.
        return HostBuffer(array) if array.flags.c_contiguous and array.flags.aligned else None

    def load(self, program: Program) -> Executable:
        target, host = program.platform.target, host_target()
        prefix = f"the program was compiled for {target.name}"
        if not isinstance(target, CpuTarget) or target.triple != host.triple:
            triple = target.triple if isinstance(target, CpuTarget) else "OpenCL"
            raise BackendUnavailableError(f"{prefix} ({triple}), and this CPU is {host.triple}; {_RECOMPILE_HINT}")
        if missing := [feature for feature in target.features if feature not in host.features]:
            raise BackendUnavailableError(f"{prefix}, and this CPU lacks {', '.join(missing)}; {_RECOMPILE_HINT}")
        return CpuExecutable(program)


def allocate_aligned_zeros(size: int) -> np.ndarray:
    """Returns `size` zero bytes, aligned to a cache line."""
    try:
        raw = np.zeros(size + ALIGNMENT, np.uint8)
    except (MemoryError, ValueError):
        raise OutOfMemoryError(f"cannot allocate {size:,} bytes") from None
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + size]
