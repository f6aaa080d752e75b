"""One context and one in-order queue for each device, which all of a process's handles and workloads share."""

import atexit
import contextlib
import functools
import os
import warnings
from collections.abc import Collection, Iterator
from typing import cast

import pyopencl as cl
from pyopencl._cl import _Program as BareProgram  # `cl.Program` keeps a second cache, in pickles.

from tvmnn.hardware.opencl_match import Report
from tvmnn.runtime.container import add_header, verify_header
from tvmnn.runtime.opencl.launch import VECTOR_BYTES
from tvmnn.support import forks, settings
from tvmnn.support.errors import CompileError, DeviceError, Error, OutOfMemoryError, ParseError
from tvmnn.support.files import write_atomically
from tvmnn.support.integers import round_up
from tvmnn.support.serialization import compute_digest

_lock = forks.create_lock()
_connections: dict[cl.Device, "Connection"] = {}

MAX_LOG_LENGTH = 2000


class Connection:
    def __init__(self, device: cl.Device) -> None:
        self.device, self.name, self._pid = device, device.name.strip(), os.getpid()
        with self.translate_errors("open the device"):
            self.context = cl.Context([device])
            self.queue = cl.CommandQueue(self.context)
        # Arm's driver version is only "2.1" or similar; its release number is in the device version.
        driver = f"{device.driver_version.strip()} ({device.version.strip()})"
        max_group_size = min(device.max_work_group_size, device.max_work_item_sizes[0])
        self.report = Report(self.name, driver, device.extensions.split(), device.max_compute_units, max_group_size)
        self.shares_memory = bool(device.host_unified_memory)
        atexit.register(self._finish_queue)

    @functools.cached_property
    def timed_queue(self) -> cl.CommandQueue:
        """Timing slows every launch, so it has a queue of its own."""
        return cl.CommandQueue(self.context, properties=cl.command_queue_properties.PROFILING_ENABLE)

    def allocate(self, size: int, *, mappable: bool = False) -> cl.Buffer:
        """Allocates `size` zero bytes, padded so that a kernel can read the last vector and one more."""
        padded_size, limit = round_up(size, VECTOR_BYTES) + VECTOR_BYTES, self.device.max_mem_alloc_size
        if padded_size > limit:
            raise OutOfMemoryError(
                f"{self.name} allows {limit:,} bytes in one buffer, and this needs {size:,}: "
                "use a smaller batch or type, or CpuAcc"
            )
        # Arm's guide: driver-allocated memory is mapped without a copy, while user-allocated memory is copied.
        host_flag = cl.mem_flags.ALLOC_HOST_PTR if mappable and self.shares_memory else 0
        with self.translate_errors(f"allocate {size:,} bytes"):
            memory = cl.Buffer(self.context, cl.mem_flags.READ_WRITE | host_flag, padded_size)
            cl.enqueue_fill_buffer(self.queue, memory, bytes(VECTOR_BYTES), 0, padded_size).wait()
        return memory

    @contextlib.contextmanager
    def translate_errors(self, action: str) -> Iterator[None]:
        """Wraps every driver call, and converts cl.Error to a tvmnn error that names `action`."""
        if os.getpid() != self._pid:
            advice = "start worker processes with the 'spawn' method"
            raise DeviceError(f"OpenCL does not survive a fork, and process {self._pid} opened {self.name}: {advice}")
        try:
            yield
        except cl.Error as error:
            message = f"{self.name} could not {action}: {error}"
            if error.code in (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY):
                raise OutOfMemoryError(f"{message}; free other handles and models, or use smaller tensors") from None
            raise DeviceError(f"{message}; see the kernel's log (dmesg) for a GPU fault, or use CpuAcc") from None

    def _finish_queue(self) -> None:
        """A driver may crash if it is unloaded with work in its queue."""
        with contextlib.suppress(Error), self.translate_errors("finish its work"):
            self.queue.finish()


def get_connection(device: cl.Device) -> Connection:
    with _lock:
        if device not in _connections:
            _connections[device] = Connection(device)
        return _connections[device]


def build_opencl_program(connection: Connection, source_code: str, features: Collection[str]) -> BareProgram:
    """Builds OpenCL C with the driver, and caches the binary on disk, because Mali's compiler is slow."""
    device = connection.device
    has_correct_rounding = device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
    options = b"-cl-fp32-correctly-rounded-divide-sqrt" if has_correct_rounding else b""
    if "khr_dot" in features and device.version.startswith("OpenCL 3"):
        options += b" -cl-std=CL3.0"  # Drivers declare it for no other version of the language.
    key = compute_digest(source_code, options, connection.name, connection.report.driver, device.platform.version)
    # In the programs directory, so that the cache's size limit covers both.
    path = settings.get_cache_directory() / "programs" / f"{key}.driver.program"
    with connection.translate_errors("build a program"), warnings.catch_warnings():
        warnings.simplefilter("ignore", cl.CompilerWarning)
        # Verify the checksum first, because drivers crash on a corrupt binary.
        with contextlib.suppress(OSError, ParseError, cl.Error):
            content = bytes(verify_header(path.read_bytes(), str(path)))
            if content.startswith(key.encode()):
                program = BareProgram(connection.context, [device], [content[len(key) :]])
                program.build(options)
                with contextlib.suppress(OSError):
                    path.touch()
                return program
        program = _compile_source(connection, source_code, options)
        with contextlib.suppress(OSError, cl.Error):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            (binary,) = cast(list[bytes], program.get_info(cl.program_info.BINARIES))
            write_atomically(path, add_header(key.encode() + binary), durable=False)
        return program


def _compile_source(connection: Connection, source_code: str, options: bytes) -> BareProgram:
    if not settings.is_compiling_enabled():
        raise CompileError(f"TVMNN_COMPILE is off, and the cache does not hold a binary for {connection.name}")
    program = BareProgram(connection.context, source_code)
    try:
        program.build(options)
        return program
    except cl.Error as error:
        log = str(program.get_build_info(connection.device, cl.program_build_info.LOG)).strip() or str(error)
        raise CompileError(
            f"the OpenCL driver of {connection.name} could not build a kernel; update the driver or use CpuAcc "
            f"(TVMNN_DEBUG=3 shows the source). Its log: {log[:MAX_LOG_LENGTH]}"
        ) from None
