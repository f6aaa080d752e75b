"""A device behind a connection. Tensors are stored, and kernels are timed, on the board."""

import hashlib
import warnings
from collections.abc import Sequence
from typing import TypeVar, cast

import numpy as np

from tvmnn.hardware.target import Backend
from tvmnn.remote.connection import Connection
from tvmnn.remote.service import DeviceInfo, Timing
from tvmnn.runtime.device import Buffer, Call, Device, Executable, Rotation
from tvmnn.runtime.program import Program
from tvmnn.support.errors import DeviceError
from tvmnn.support.serialization import to_builtins
from tvmnn.tensors import TensorInfo

T = TypeVar("T")
Buffers = Sequence[Buffer]


class RemoteBuffer(Buffer):
    """Mapping downloads a copy, which is uploaded again only if it was modified."""

    def __init__(self, device: "RemoteDevice", info: TensorInfo) -> None:
        self._connection, self._info = device.connection, info
        self.object_id = self._connection.create_object(self, "allocate", device.object_id, to_builtins(info))
        self._view: np.ndarray | None = None
        self._synced_content = b""

    def map(self) -> np.ndarray:
        content = self.read()
        if self._view is None:
            self._view = content
        else:
            np.copyto(self._view, content)
        self._synced_content = content.tobytes()
        return self._view.view()

    def unmap(self) -> None:
        self.flush()
        self._view, self._synced_content = None, b""

    def flush(self) -> None:
        if self._view is not None and (content := self._view.tobytes()) != self._synced_content:
            self._connection.send_request("write", self.object_id, content)
            self._synced_content = content

    def write(self, array: np.ndarray) -> None:
        self._view, self._synced_content = None, b""
        self._connection.send_request("write", self.object_id, array.astype(self._info.dtype, copy=False).tobytes())

    def read(self) -> np.ndarray:
        self.flush()
        content = self._connection.send_request("read", self.object_id, result_type=bytes)
        if len(content) != self._info.get_num_bytes():
            raise DeviceError(f"{self._connection.address} sent {len(content):,} bytes for {self._info}")
        return np.frombuffer(content, self._info.dtype).reshape(self._info.shape).copy()

    def fill(self, byte: int) -> None:
        self._connection.send_request("fill", self.object_id, byte)

    def compute_checksum(self) -> bytes:
        return self._connection.send_request("checksum", self.object_id, result_type=bytes)


class RemoteExecutable(Executable):
    def __init__(self, device: "RemoteDevice", program: Program, content: bytes) -> None:
        super().__init__(program)
        self._device, self._connection = device, device.connection
        self._object_id = self._connection.create_object(self, "load", device.object_id, content)

    def bind(self, buffers: Buffers) -> Call:
        bound = list(buffers)

        def run_remotely() -> None:
            _flush_buffers(bound)
            self._connection.send_request("run", call_id)

        call_id = self._connection.create_object(run_remotely, "bind", self._object_id, _flush_buffers(bound))
        return run_remotely

    def profile(self, buffers: Buffers, timeout: float | None = None) -> list[float]:
        return self._request_times("profile", _flush_buffers(buffers), result_type=list[float], timeout=timeout)

    def measure(self, buffers: Buffers, repeats: int, min_seconds: float) -> list[float]:
        return self.measure_timing(buffers, repeats, min_seconds, None).seconds

    def measure_timing(
        self,
        buffers: Buffers,
        repeats: int,
        min_seconds: float,
        timeout: float | None,
        rotation: Rotation | None = None,
    ) -> Timing:
        timeout = (timeout or self._connection.address.timeout) + 3 * repeats * min_seconds
        arguments = _flush_buffers(buffers), int(repeats), float(min_seconds), rotation
        return self._request_times("measure", *arguments, result_type=Timing, timeout=timeout)

    def _request_times(self, method: str, *args: object, result_type: type[T], timeout: float | None) -> T:
        if self._device.emulated:
            warnings.warn(f"{self._connection.address} is emulated: its timings do not reflect hardware", stacklevel=1)
        return self._connection.send_request(method, self._object_id, *args, result_type=result_type, timeout=timeout)


class RemoteDevice(Device):
    has_own_clock = True
    emulated = False  # The board reports it.

    def __init__(self, connection: Connection, info: DeviceInfo) -> None:
        self.connection, self.object_id = connection, info.number
        self.platform, self.emulated = info.platform, info.emulated
        self._memory_space_id, self.memory_space = info.memory, (connection, info.memory)
        connection.release_on_finalize(self, self.object_id)

    @classmethod
    def open(cls, connection: Connection, backend: Backend, threads: int | None) -> "RemoteDevice":
        info = connection.send_request("open", backend, threads, result_type=DeviceInfo)
        for warning in info.warnings:
            warnings.warn(f"{connection.address}: {warning}", stacklevel=1)
        return cls(connection, info)

    def get_system_info(self) -> dict[str, str]:
        return self.connection.send_request("describe", result_type=dict[str, str])

    def for_backend(self, backend: Backend) -> "RemoteDevice":
        if backend is self.platform.backend:
            return self
        info = self.connection.send_request("for_backend", self.object_id, backend, result_type=DeviceInfo)
        return RemoteDevice(self.connection, info)

    def allocate(self, info: TensorInfo) -> RemoteBuffer:
        return RemoteBuffer(self, info)

    def load(self, program: Program) -> RemoteExecutable:
        content = program.to_bytes()
        key = (self._memory_space_id, hashlib.sha256(content).digest())
        executable = self.connection.programs.get(key) or RemoteExecutable(self, program, content)
        self.connection.programs[key] = executable
        return executable


def _flush_buffers(buffers: Buffers) -> list[int]:
    """Uploads pending writes to the mapped buffers, and returns all the buffers' object IDs."""
    remote = cast(Sequence[RemoteBuffer], buffers)
    for buffer in remote:
        buffer.flush()
    return [buffer.object_id for buffer in remote]
