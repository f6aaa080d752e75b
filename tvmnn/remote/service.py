"""The server's request handlers for one client. Requests and replies hold built-in types, and nothing is unpickled."""

import contextlib
import functools
import hashlib
import itertools
import threading
import time
import warnings
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from tvmnn.hardware.system import get_system_info
from tvmnn.hardware.target import Backend, Platform
from tvmnn.runtime.device import Buffer, Device, Rotation, time_calls
from tvmnn.runtime.local import open_local_device
from tvmnn.runtime.program import Program
from tvmnn.support import errors
from tvmnn.support.serialization import from_builtins
from tvmnn.tensors import TensorInfo

_SCHEDULING_TIMEOUT_SECONDS, _POLL_SECONDS = 0.1, 1e-4
#: Each holds megabytes of constants, and the tuner alternates between at most this many programs.
_ROTATING_CALL_COUNT = 4


class Request(msgspec.Struct, array_like=True):
    method: str
    arguments: tuple[Any, ...]
    released: list[int]  # The IDs of objects that the client has released since its last request.
    timeout: float


class Reply(msgspec.Struct, array_like=True):
    value: Any
    error: str = ""  # The name of an error's class, whose message is then the value.


class DeviceInfo(msgspec.Struct):
    number: int
    platform: Platform
    memory: int  # Equal for the devices that share their buffers.
    emulated: bool
    warnings: list[str] = []  # Raised while opening the device, and shown to the user.


class Timing(msgspec.Struct):
    seconds: list[float]
    waiting: float  # The time that threads waited for a core, divided by the elapsed time.


class Service:
    """Each public method except `handle_request` is a request. Devices, buffers and programs are referenced by ID."""

    def __init__(self) -> None:
        self._objects: dict[int, Any] = {}
        self._object_ids = itertools.count()
        self._memory_space_ids: dict[object, int] = {}
        self._bind_rotating = functools.lru_cache(_ROTATING_CALL_COUNT)(
            lambda executable, buffers, x: self._objects[executable].bind_rotating(self._get_buffers(buffers), x)
        )

    def handle_request(self, request: Request) -> Reply:
        for object_id in request.released:
            self._objects.pop(object_id, None)
        try:
            return Reply(getattr(self, request.method)(*request.arguments))
        except errors.Error as error:
            return Reply(str(error), type(error).__name__)
        except MemoryError:
            return Reply(
                f"the board is out of memory in the request {request.method!r}", errors.OutOfMemoryError.__name__
            )
        except Exception as error:
            return Reply(f"{type(error).__name__}: {error}", errors.DeviceError.__name__)

    def ping(self) -> None:
        """Shows that the session is responsive."""

    def describe(self) -> dict[str, str]:
        return get_system_info()

    def open(self, backend: str, threads: int | None) -> DeviceInfo:
        with warnings.catch_warnings(record=True, action="always") as caught:
            device_info = self._register_device(open_local_device(Backend(backend), threads))
        device_info.warnings = [str(warning.message) for warning in caught if issubclass(warning.category, UserWarning)]
        return device_info

    def for_backend(self, device: int, backend: str) -> DeviceInfo:
        return self._register_device(self._objects[device].for_backend(Backend(backend)))

    def allocate(self, device: int, serialized_info: dict[str, Any]) -> int:
        info = from_builtins(serialized_info, TensorInfo)
        return self._register_object((self._objects[device].allocate(info), info))

    def write(self, object_id: int, content: bytes) -> None:
        buffer, info = self._objects[object_id]
        buffer.write(np.frombuffer(content, info.dtype).reshape(info.shape))

    def fill(self, object_id: int, byte: int) -> None:
        self.write(object_id, bytes([byte]) * self._objects[object_id][1].get_num_bytes())

    def read(self, object_id: int) -> bytes:
        buffer, _ = self._objects[object_id]
        content: bytes = buffer.map().tobytes()
        buffer.unmap()
        return content

    def checksum(self, object_id: int) -> bytes:
        return hashlib.sha256(self.read(object_id)).digest()

    def load(self, device: int, program: bytes) -> int:
        return self._register_object(self._objects[device].load(Program.from_bytes(program)))

    def bind(self, executable: int, buffers: list[int]) -> int:
        return self._register_object(self._objects[executable].bind(self._get_buffers(buffers)))

    def run(self, call: int) -> None:
        self._objects[call]()

    def profile(self, executable: int, buffers: list[int]) -> list[float]:
        return list(map(float, self._objects[executable].profile(self._get_buffers(buffers))))

    def measure(
        self, executable: int, buffers: list[int], repeats: int, min_seconds: float, rotation: list[int] | None
    ) -> Timing:
        waited, start = _measure_wait_seconds(), time.perf_counter()
        if rotation:
            call = self._bind_rotating(executable, tuple(buffers), Rotation(*rotation))
            seconds = [sample / Rotation(*rotation).reuse_count for sample in time_calls(call, repeats, min_seconds)]
        else:
            seconds = self._objects[executable].measure(self._get_buffers(buffers), repeats, min_seconds)
        elapsed = time.perf_counter() - start
        return Timing(list(map(float, seconds)), (_measure_wait_seconds() - waited) / elapsed)

    def _register_device(self, device: Device) -> DeviceInfo:
        memory_space_id = self._memory_space_ids.setdefault(device.memory_space, len(self._memory_space_ids))
        return DeviceInfo(self._register_object(device), device.platform, memory_space_id, device.emulated)

    def _get_buffers(self, buffer_ids: list[int]) -> list[Buffer]:
        return [self._objects[object_id][0] for object_id in buffer_ids]

    def _register_object(self, value: object) -> int:
        self._objects[object_id := next(self._object_ids)] = value
        return object_id


def _measure_wait_seconds() -> float:
    """The time that this process's threads have spent in the scheduler's run queue. Only Linux reports it."""
    nanoseconds, deadline = 0, time.monotonic() + _SCHEDULING_TIMEOUT_SECONDS
    for thread in Path("/proc/self/task").glob("*"):
        with contextlib.suppress(OSError):  # The thread has ended.
            if thread.name != str(threading.get_native_id()):
                _wait_until_scheduled(thread, deadline)
            nanoseconds += _read_schedstat(thread)[1]
    return nanoseconds * 1e-9


def _wait_until_scheduled(thread: Path, deadline: float) -> None:
    """Linux counts a wait only once it ends, and a kernel can finish while a worker is still queued."""
    run_nanoseconds = _read_schedstat(thread)[0]
    while _is_runnable(thread) and _read_schedstat(thread)[0] == run_nanoseconds and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


def _is_runnable(thread: Path) -> bool:
    return (thread / "stat").read_bytes().rpartition(b") ")[2].startswith(b"R")


def _read_schedstat(thread: Path) -> list[int]:
    """Returns the thread's run time and wait time, in nanoseconds."""
    return list(map(int, (thread / "schedstat").read_bytes().split()[:2]))
