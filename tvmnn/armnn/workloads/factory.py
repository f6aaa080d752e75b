"""Factories, which create handles and workloads for a back end on a device."""

from typing import Any, ClassVar

from tvmnn.armnn.workloads.handle import ITensorHandle
from tvmnn.armnn.workloads.queue import Infos, Queue, WorkloadInfo
from tvmnn.armnn.workloads.support import SUPPORT, Status
from tvmnn.armnn.workloads.workload import WORKLOADS, CompiledWorkload
from tvmnn.hardware.target import Backend
from tvmnn.layers.base import find_layer
from tvmnn.layers.layer_type import LayerType
from tvmnn.passes.context import CompileOptions
from tvmnn.remote.open_device import open_device
from tvmnn.tensors import TensorInfo


class IWorkloadFactory:
    """`threads` defaults to the big cores that the process may use. CpuRef always uses one.

    With `precision="float16"`, its float32 workloads may compute in float16.
    """

    backend: ClassVar[Backend]

    def __init__(self, device: str | None = None, threads: int | None = None, *, precision: str = "float32") -> None:
        self.precision = CompileOptions(precision=precision).precision
        self.device = open_device(self.backend, device, threads)

    @classmethod
    def get_backend_id(cls) -> str:
        return str(cls.backend.value)

    @classmethod
    def is_layer_supported(cls, layer_type: LayerType, infos: Infos, descriptor: object = None) -> Status:
        return SUPPORT[cls.backend].is_layer_supported(layer_type, infos, descriptor)

    def supports_sub_tensors(self) -> bool:
        return False

    def create_tensor_handle(self, info: TensorInfo) -> ITensorHandle:
        return ITensorHandle(info, self.device)

    def create_workload(self, layer_type: LayerType, descriptor: Queue, info: WorkloadInfo) -> CompiledWorkload[Any]:
        find_layer(layer_type)  # Raises for a layer that does not exist.
        return WORKLOADS[self.backend, layer_type](descriptor, info, device=self.device, precision=self.precision)

    def after_workloads_created(self) -> None:
        """Does nothing: each workload is ready once it is constructed."""


class RefWorkloadFactory(IWorkloadFactory):
    backend = Backend.CPU_REF


class NeonWorkloadFactory(IWorkloadFactory):
    backend = Backend.CPU_ACC
