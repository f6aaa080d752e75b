"""A target is a record of a processor's attributes. Optimization decisions belong to schedules."""

from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec

from tvmnn.hardware.opencl_target import OpenClTarget
from tvmnn.support.errors import BackendUnavailableError, InvalidArgumentError
from tvmnn.support.serialization import NamedEnum

Positive = Annotated[int, msgspec.Meta(gt=0)]
Rate = Annotated[float, msgspec.Meta(ge=0.01, le=1e6)]

# The features that kernels may use, by LLVM name. Those that a target does not list are disabled.
FEATURES = {
    "arm_cpu": ("neon", "fullfp16", "dotprod", "i8mm"),
    "x86": (
        *("sse2", "ssse3", "sse4.1", "sse4.2", "avx", "avx2", "fma", "f16c"),
        *("avx512f", "avx512cd", "avx512bw", "avx512dq", "avx512vl", "avx512vnni", "avx512vbmi"),
    ),
}


class CpuTarget(msgspec.Struct, frozen=True, forbid_unknown_fields=True, tag_field="kind", tag="cpu"):
    name: str
    family: Literal["arm_cpu", "x86"]
    triple: str
    cpu: str  # LLVM's name for the core, which selects the scheduling model.
    features: tuple[str, ...]
    vector_bytes: Literal[16, 32, 64]
    registers: Positive
    instruction_cache: Positive  # Cache sizes are in bytes per big core.
    l1_cache: Positive
    l2_cache: Positive
    cores: Positive  # Big cores only.
    little_cores: int = 0
    part: int | None = None  # The implementer and part fields of Arm's MIDR register.
    in_order: bool = False
    shared_cache: Positive = 1 << 24  # The whole last-level cache, which the big cores share.
    little_capacity: Annotated[float, msgspec.Meta(ge=0.01, le=1)] = (
        1.0  # A little core's speed, relative to a big one.
    )
    # The costs that schedules and passes assume. The defaults were fitted on an x86 server core.
    multiplies_per_cycle: Rate = 2.0  # Full-vector multiply-accumulates.
    loads_per_cycle: Rate = 2.0  # Full-vector loads from the L1 cache.
    multiply_latency: Positive = 4  # In cycles.
    l2_fill_bytes_per_cycle: Rate = 12.0  # From the L3 cache or memory.
    memory_bytes_per_cycle: Rate = 12.0  # To and from DRAM, for all cores together.
    threading_cost: Positive = 10_000  # Of one parallel launch and its cache transfers, in vector operations.
    eager_threading_cost: Positive = 520_000  # The same for an eager array kernel, in operations on one element.
    sub_batch_bytes: Positive = 1 << 20  # The largest tensor that stays in cache between two layers.

    def __post_init__(self) -> None:
        if unknown := [name for name in self.features if name not in FEATURES[self.family]]:
            raise ValueError(f"unknown feature {unknown[0]!r}; {self.family} has {', '.join(FEATURES[self.family])}")

    @property
    def computes_float16(self) -> bool:
        return "fullfp16" in self.features

    @property
    def converts_float16(self) -> bool:
        """Whether one instruction converts a vector between float16 and float32."""
        return "neon" in self.features or "f16c" in self.features


Target = CpuTarget | OpenClTarget


class Backend(NamedEnum):
    CPU_REF = "CpuRef"
    CPU_ACC = "CpuAcc"
    GPU_ACC = "GpuAcc"

    @classmethod
    def parse(cls, name: "str | Backend") -> "Backend":
        try:
            return cls(name)
        except ValueError:
            backend_names = ", ".join(backend.value for backend in cls)
            raise BackendUnavailableError(f"there is no back end {name!r}; choose from {backend_names}") from None

    @property
    def prefix(self) -> str:
        """The prefix of Arm NN's class names."""
        return {Backend.CPU_REF: "Ref", Backend.CPU_ACC: "Neon", Backend.GPU_ACC: "Cl"}[self]


@dataclass(frozen=True)
class Platform:
    """The configuration that a program is compiled for."""

    backend: Backend
    target: Target
    threads: int = 1

    @property
    def target_type(self) -> str:
        """The name of the code generator, and of the schedule directory."""
        return "cpu" if isinstance(self.target, CpuTarget) else "opencl"

    def __post_init__(self) -> None:
        if isinstance(self.target, CpuTarget) == (self.backend is Backend.GPU_ACC):
            raise InvalidArgumentError(f"{self.backend.value} cannot compile for the target {self.target.name}")
