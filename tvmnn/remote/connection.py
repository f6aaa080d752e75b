"""The client's end of a session: connecting, sending requests, and classifying failures."""

import contextlib
import os
import shlex
import signal
import socket
import threading
import weakref
from collections import deque
from typing import Any

import msgspec

from tvmnn.remote import handshake, tracker, wire
from tvmnn.remote.address import Address
from tvmnn.remote.secret import get_secret_path, read_secret
from tvmnn.remote.service import Reply, Request
from tvmnn.support import errors, forks
from tvmnn.support.errors import BackendUnavailableError, DeviceError, Error, TimedOutError
from tvmnn.support.subprocesses import ChildProcess

CONNECT_TIMEOUT_SECONDS = 15
HEARTBEAT_TIMEOUT_SECONDS = 20  # A busy board sends several heartbeats a second.

_SERVER_MODULE = "tvmnn.remote"
_SSH_OPTIONS = ("ClearAllForwardings=yes", "RemoteCommand=none", f"ConnectTimeout={CONNECT_TIMEOUT_SECONDS}")
_SSH_FAILURE_STATUS = 255
_REOPEN_ADVICE = "The tensors on it are lost: open the device again"


class ConnectionLostError(DeviceError):
    """The server or the link failed, and not the kernel."""


class Connection:
    """Thread-safe: requests are serialized. A failure closes it permanently."""

    def __init__(self, address: Address) -> None:
        self.address = address
        #: The programs that the board holds, so that each is uploaded once.
        self.programs = weakref.WeakValueDictionary[object, Any]()
        self._released_ids, self._lock, self._owner_pid = deque[int](), threading.Lock(), os.getpid()
        self._close_reason: str | None = None
        self._child = _start_child(address)
        self._stream = self._child.stream if self._child else _connect_socket(address)
        self._finalizer = weakref.finalize(self, _close_transport, self._stream, self._child, self._owner_pid)
        try:
            self._perform_handshake()
        except BaseException:
            self.close()
            raise

    @property
    def is_open(self) -> bool:
        return self._close_reason is None and self._owner_pid == os.getpid()

    def send_request(self, method: str, *args: object, result_type: Any = Any, timeout: float | None = None) -> Any:
        """Makes one round trip, and validates the result against `result_type`."""
        if self._owner_pid != os.getpid():
            raise DeviceError(f"{self.address} was opened before this process was forked: open it again")
        timeout = timeout or self.address.timeout
        with self._lock:
            if self._close_reason:
                reason = f"{self.address} is closed, because {self._close_reason}"
                raise ConnectionLostError(reason).with_advice(_REOPEN_ADVICE)
            released = [self._released_ids.popleft() for _ in range(len(self._released_ids))]
            content = msgspec.msgpack.encode(Request(method, args, released, timeout))
            try:
                reply = msgspec.msgpack.decode(wire.call_function(self._stream, self._function, content), type=Reply)
                value = reply.value if reply.error else msgspec.convert(reply.value, result_type)
            except (OSError, wire.RemoteFailure, msgspec.DecodeError) as cause:
                error = self._translate_error(cause, timeout)
                self.close(error.reason)
                raise error.with_advice(error.advice or _REOPEN_ADVICE) from None
            except BaseException:
                self.close("a request was interrupted")
                raise
        if reply.error:
            error_type = getattr(errors, reply.error) if reply.error in errors.__all__ else DeviceError
            raise error_type(f"{self.address}: {value}")
        return value

    def create_object(self, owner: object, method: str, *args: object) -> int:
        """Returns the ID of the remote object that the request creates, which lives as long as `owner`."""
        self.release_on_finalize(owner, object_id := self.send_request(method, *args, result_type=int))
        return object_id

    def release_on_finalize(self, owner: object, object_id: int) -> None:
        """After `owner` is garbage-collected, the next request frees the remote object `object_id`."""
        weakref.finalize(owner, self._released_ids.append, object_id).atexit = False

    def close(self, reason: str = "it was closed") -> None:
        """Another thread may call this to abort a request in progress."""
        self._close_reason = self._close_reason or reason
        self._finalizer()

    def _perform_handshake(self) -> None:
        address = self.address
        # Over ssh, a person may have to type a password, and then the board must start Python.
        timeout = max(address.timeout, Address.timeout) if self._child else CONNECT_TIMEOUT_SECONDS
        try:
            self._stream.settimeout(timeout)
            handshake.read_banner(self._stream, str(address))
            path = get_secret_path(address.secret)
            if not self._child and not handshake.authenticate_server(self._stream, read_secret(path)):
                raise BackendUnavailableError(f"{address} has another secret than {path}: copy the server's file there")
            self._function = wire.open_function(self._stream)
            self._stream.settimeout(HEARTBEAT_TIMEOUT_SECONDS)
        except Error:
            raise
        except TimeoutError:
            raise BackendUnavailableError(f"no tvmnn server answered at {address} within {timeout:g} s") from None
        except (OSError, wire.RemoteFailure) as cause:
            raise BackendUnavailableError(self._describe_startup_failure(cause)) from None

    def _describe_startup_failure(self, cause: Exception) -> str:
        if not self._child or (status := self._child.wait_for_exit()) is None:
            return f"{self.address} did not start a session: {str(cause) or 'it closed the connection'}"
        stderr_tail = self._child.get_stderr_tail()
        if status == _SSH_FAILURE_STATUS:
            return f"cannot reach {self.address}: {stderr_tail}"
        advice = ". Install tvmnn there, or name the Python that has it, as in ssh://user@board?python=venv/bin/python"
        return f"cannot start tvmnn on {self.address}: {stderr_tail}{advice if self.address.host else ''}"

    def _translate_error(self, cause: Exception, timeout: float) -> Error:
        address, child = self.address, self._child
        if self._close_reason:
            return ConnectionLostError(f"{address} is closed, because {self._close_reason}")
        if isinstance(cause, wire.RemoteFailure) and str(cause) == signal.SIGALRM.name:
            advice = f"{_REOPEN_ADVICE}, with ?timeout=SECONDS after its address if the work needs longer"
            return TimedOutError(f"a kernel timed out after {timeout:g} s on {address}").with_advice(advice)
        if isinstance(cause, wire.RemoteFailure):
            return DeviceError(f"a kernel crashed with {cause} on {address}")
        if isinstance(cause, TimeoutError):
            return ConnectionLostError(f"the link to {address} dropped: nothing came for {HEARTBEAT_TIMEOUT_SECONDS} s")
        if isinstance(cause, msgspec.DecodeError):
            return ConnectionLostError(f"{address} sent a corrupt reply ({cause})")
        # ssh has that status for a server that was killed too, but then it prints nothing.
        if child and child.wait_for_exit() == _SSH_FAILURE_STATUS and "onnection" in (tail := child.get_stderr_tail()):
            return ConnectionLostError(f"the link to {address} dropped ({tail})")
        return ConnectionLostError(f"the server at {address} died or was stopped")


_shared_connections = weakref.WeakValueDictionary[Address, Connection]()
_shared_connections_lock = forks.create_lock()


def get_shared_connection(address: Address) -> Connection:
    """Devices with one address share a session, so that they can use each other's handles as local ones can."""
    with _shared_connections_lock:
        connection = _shared_connections.get(address)
        if connection is None or not _is_responsive(connection):
            board = tracker.request_board(address, address.timeout) if address.scheme == "tracker" else None
            _shared_connections[address] = connection = Connection(board or address)
        return connection


def _is_responsive(connection: Connection) -> bool:
    """The board may have restarted since it was last used."""
    with contextlib.suppress(Error):
        connection.send_request("ping")
    return connection.is_open


def _start_child(address: Address) -> ChildProcess | None:
    if address.scheme == "local":
        return ChildProcess.start_python_module(_SERVER_MODULE)
    if address.scheme != "ssh":
        return None
    command = ["ssh", "-T", *(f"-o{option}" for option in _SSH_OPTIONS)]
    command += ["-l", address.user] * bool(address.user) + ["-p", str(address.port)] * bool(address.port)
    # The board's shell runs this in the home directory. -P keeps files there from shadowing modules.
    line = shlex.join([address.python.replace("~/", "./", address.python.startswith("~/")), "-P", "-m", _SERVER_MODULE])
    return ChildProcess([*command, "--", address.host, line])


def _connect_socket(address: Address) -> socket.socket:
    try:
        stream = socket.create_connection((address.host, address.port), CONNECT_TIMEOUT_SECONDS)
    except (OSError, UnicodeError) as error:
        advice = ". Is `tvmnn serve` running there, with --host?" * isinstance(error, ConnectionRefusedError)
        raise BackendUnavailableError(f"cannot reach {address}: {error}{advice}") from None
    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return stream


def _close_transport(stream: socket.socket, child: ChildProcess | None, owner_pid: int) -> None:
    if owner_pid != os.getpid():
        return
    with contextlib.suppress(OSError):
        stream.shutdown(socket.SHUT_RDWR)
    if child:
        child.terminate_process()
    stream.close()
