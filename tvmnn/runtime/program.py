"""A compiled program, and its serialized form for the cache, files and the network."""

from typing import Any, Literal

import msgspec
import numpy as np

from tvmnn.hardware.target import Platform
from tvmnn.runtime import container
from tvmnn.runtime.container import ALIGNMENT as ALIGNMENT
from tvmnn.runtime.container import FORMAT_VERSION as FORMAT_VERSION
from tvmnn.runtime.shape_program import ShapeProgram
from tvmnn.support.errors import Float16OverflowError, IndexOutOfRangeError, ParseError
from tvmnn.tensors import TensorInfo

ENTRY = "run_program"
#: The arena starts with an int64 status for each assertion, this many bytes apart. Overflow flags follow.
STATUS_STRIDE = 16


class Region(msgspec.Struct, frozen=True, array_like=True):
    """A kernel's argument: `size` bytes at `offset` in the program's input `index`, or its arena, and so on."""

    space: Literal["input", "output", "constants", "arena"]
    index: int
    offset: int
    size: int


class Kernel(msgspec.Struct, frozen=True):
    name: str
    code: bytes  # An object file, or OpenCL C.
    threaded: bool = False
    scratch_size: int = 0  # If nonzero, the kernel's last argument is this many bytes of the arena.
    launch: dict[str, Any] = {}  # Device-specific launch parameters.
    scalar_fallbacks: list[str] = []  # The reason for each part that is not vectorized.
    checks_overflow: bool = False  # If so, one more argument is a byte of the arena, which an overflow sets.


class Launch(msgspec.Struct, frozen=True):
    kernel: int
    arguments: list[Region]
    label: str


class Program(msgspec.Struct, frozen=True):
    platform: Platform
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    kernels: list[Kernel]
    launches: list[Launch]
    constants: memoryview
    arena_size: int
    entry: bytes = b""  # On a CPU, the object file of the function that launches all kernels.
    assertions: list[str] = []  # The message for each status. "{}" stands for its value, if that is not 0.
    overflow_labels: list[str] = []  # The layers that each overflow flag belongs to. A flag is one byte.
    #: Set if the program takes any input shapes. `inputs` and `outputs` then have the size 0 for a dynamic axis.
    shape_program: ShapeProgram | None = None
    is_per_image: bool = False  # It is for a batch of 1, and a larger batch may run it once for each image.

    @property
    def takes_all_shapes(self) -> bool:
        return self.is_per_image or self.shape_program is not None

    @property
    def has_statuses(self) -> bool:
        return bool(self.assertions or self.overflow_labels)

    def check_statuses(self, statuses: np.ndarray) -> None:
        """Raises for the first overflow, or else the first failed assertion. `statuses` is the arena, as bytes.

        Kernels never clear an overflow flag, so this does.
        """
        flags_start = len(self.assertions) * STATUS_STRIDE
        flags = statuses[flags_start : flags_start + len(self.overflow_labels)]
        if (index := flags.tobytes().find(1)) >= 0:
            flags.fill(0)
            layer = f" in {self.overflow_labels[index]!r}" * bool(self.overflow_labels[index])
            raise Float16OverflowError(
                f"float16 overflow{layer}: a value or a partial sum exceeds 65504. Scale the inputs down,"
                ' or use precision="float32" (reduce_fp32_to_fp16=False)'
            )
        values = statuses[:flags_start].view(np.int64)[:: STATUS_STRIDE // 8].tolist()
        for message, value in zip(self.assertions, values, strict=True):
            if value:
                raise IndexOutOfRangeError(message.replace("{}", str(value), 1))

    def get_slot(self, region: Region) -> int:
        """Returns the index of `region`'s buffer, in the order: inputs, outputs, constants, arena."""
        tensor_count = len(self.inputs) + len(self.outputs)
        first_slots = {"input": 0, "output": len(self.inputs), "constants": tensor_count, "arena": tensor_count + 1}
        return first_slots[region.space] + region.index

    def to_bytes(self) -> bytes:
        return b"".join(self.to_chunks())

    def to_chunks(self) -> list[container.Bytes]:
        """The serialized form, without a copy of the constants."""
        return container.list_record_chunks(
            msgspec.structs.replace(self, constants=memoryview(b"")), [[self.constants]]
        )

    @classmethod
    def from_bytes(cls, content: container.Bytes, origin: str = "the program") -> "Program":
        """The program's constants are a view of `content`."""
        program, blocks = container.unpack_record(content, cls, origin)
        if not blocks:
            raise ParseError(f"{origin} is corrupt: it has no constants block")
        return msgspec.structs.replace(program, constants=blocks[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return Program.from_bytes, (self.to_bytes(),)
