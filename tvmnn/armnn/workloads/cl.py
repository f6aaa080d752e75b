"""The GpuAcc classes of the workload interface."""

import os

from tvmnn.armnn.workloads.factory import IWorkloadFactory
from tvmnn.armnn.workloads.queue import WorkloadInfo
from tvmnn.armnn.workloads.workload import CompiledWorkload, Q
from tvmnn.hardware.target import Backend, Target
from tvmnn.passes.context import CompileOptions
from tvmnn.runtime.device import Device
from tvmnn.runtime.opencl import list_gpu_names, open_gpu
from tvmnn.support.errors import DataTypeError, InvalidArgumentError

__all__ = ["ClBaseWorkload", "ClCompileContext", "ClWorkloadFactory"]


class ClCompileContext:
    """A local OpenCL device, and the target record that kernels are compiled for.

    `gpu` is an index or a substring of a name from `list_devices()`; the default is the first, which is a GPU if there
    is one. `target` overrides the record that the device's name selects.
    """

    def __init__(self, gpu: int | str | None = None, target: str | os.PathLike[str] | Target | None = None) -> None:
        self.device = open_gpu(gpu, target)

    @staticmethod
    def list_devices() -> list[str]:
        return list_gpu_names()

    @property
    def target(self) -> Target:
        return self.device.platform.target


class ClBaseWorkload(CompiledWorkload[Q]):
    """`execute` only enqueues. Reading a handle blocks."""

    backend = Backend.GPU_ACC

    def __init__(
        self,
        descriptor: Q,
        info: WorkloadInfo,
        compile_context: ClCompileContext | None = None,
        *,
        device: Device | None = None,
        precision: str = "float32",
    ) -> None:
        device = device if compile_context is None else _get_device(compile_context)
        super().__init__(descriptor, info, device=device, precision=precision)


class ClWorkloadFactory(IWorkloadFactory):
    backend = Backend.GPU_ACC

    def __init__(
        self,
        device: str | None = None,
        threads: int | None = None,
        compile_context: ClCompileContext | None = None,
        *,
        precision: str = "float32",
    ) -> None:
        if compile_context is None:
            super().__init__(device, threads, precision=precision)
        elif device is None:
            self.device, self.precision = _get_device(compile_context), CompileOptions(precision=precision).precision
        else:
            raise InvalidArgumentError(f"compile_context is local, so set TVMNN_OPENCL_DEVICE on the device {device!r}")


def _get_device(compile_context: ClCompileContext) -> Device:
    if not isinstance(compile_context, ClCompileContext):
        raise DataTypeError(f"compile_context must be a ClCompileContext, not {type(compile_context).__name__}")
    return compile_context.device
