"""The device interface: memory allocation and program execution."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from tvmnn.hardware.host import is_emulated
from tvmnn.hardware.target import Backend, Platform
from tvmnn.runtime.program import Program
from tvmnn.tensors import TensorInfo


class Buffer(ABC):
    """A dense tensor's memory on a device."""

    @abstractmethod
    def map(self) -> np.ndarray:
        """Waits for pending work, and returns a writable view that is valid until `unmap`."""

    @abstractmethod
    def unmap(self) -> None:
        """Returns the memory to the device, including writes to the view."""

    def write(self, array: np.ndarray) -> None:
        np.copyto(self.map(), array)
        self.unmap()

    def read(self) -> np.ndarray:
        """An array that the caller owns."""
        array = self.map().copy()
        self.unmap()
        return array


class Call(Protocol):
    """Runs a program on the buffers that it was bound to, which it keeps alive."""

    def __call__(self) -> object: ...


class Rotation(NamedTuple):
    """Makes a kernel load its constants from the cache level that holds a model's, by cycling through copies."""

    weight_bytes: int  # Of the whole model.
    reuse_count: int  # The consecutive runs that read one copy.


class Executable(ABC):
    """A program that is loaded on a device. Its buffers are its inputs, then its outputs."""

    def __init__(self, program: Program) -> None:
        self.program = program

    @abstractmethod
    def bind(self, buffers: Sequence[Buffer]) -> Call:
        """Each returned Call has its own arena, so two of them can run concurrently."""

    @abstractmethod
    def profile(self, buffers: Sequence[Buffer]) -> list[float]:
        """Runs the program once, and returns the seconds that each launch took on the device."""

    def measure(self, buffers: Sequence[Buffer], repeats: int, min_seconds: float) -> list[float]:
        """The seconds for one run, on the device, from `repeats` batches that each last at least `min_seconds`."""
        return time_calls(self.bind(buffers), repeats, min_seconds)


class Device(ABC):
    platform: Platform
    #: Devices with equal values can use each other's buffers.
    memory_space: Hashable
    #: Whether host timing would miss or inflate a kernel's time, so that profiling must use the device's clock.
    has_own_clock = False

    @property
    def emulated(self) -> bool:
        """Whether the device reports that it runs under an emulator, which makes its timings meaningless."""
        return is_emulated()

    @abstractmethod
    def for_backend(self, backend: Backend) -> "Device":
        """Returns the device that runs `backend` on this device's memory. Raises if there is none."""

    @abstractmethod
    def allocate(self, info: TensorInfo) -> Buffer:
        """A buffer of zeros."""

    @abstractmethod
    def load(self, program: Program) -> Executable: ...

    def wrap(self, array: np.ndarray) -> Buffer | None:
        """A buffer that shares the array's memory, if kernels can use it as it is."""
        return None


def time_calls(call: Callable[[], object], repeats: int, min_seconds: float) -> list[float]:
    """The seconds for one call, from each of `repeats` batches. Shorter batches before them warm the caches."""
    call()
    call_count, samples = 1, list[float]()
    while len(samples) < repeats:
        start = time.perf_counter()
        for _ in range(call_count):
            call()
        elapsed = time.perf_counter() - start
        if elapsed >= min_seconds or samples:
            samples.append(elapsed / call_count)
        else:
            call_count = min(call_count * 10, int(call_count * 1.2 * min_seconds / max(elapsed, 1e-9)) + 1)
    return samples
