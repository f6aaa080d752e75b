"""Plans the memory of intermediate tensors whose sizes are symbolic."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tvmnn.compiler.dynamic.registers import RegisterFile
from tvmnn.compiler.memory import LiveInterval
from tvmnn.ir.values import Value
from tvmnn.runtime.program import ALIGNMENT
from tvmnn.support.sizes import estimate_size


@dataclass
class _Slot:
    """Memory for tensors that are never live together. It is as large as the largest of them."""

    intervals: dict[Value, LiveInterval] = field(default_factory=dict)

    def is_free(self, interval: LiveInterval) -> bool:
        return all(other.last < interval.first or interval.last < other.first for other in self.intervals.values())


def allocate_workspace(
    intervals: Mapping[Value, LiveInterval], registers: RegisterFile
) -> tuple[dict[Value, int], int]:
    """Returns the register of each tensor's offset, and that of the total size."""
    slots = list[_Slot]()
    for value, interval in sorted(intervals.items(), key=lambda item: -estimate_size(item[1].size)):
        if (slot := next((slot for slot in slots if slot.is_free(interval)), None)) is None:
            slots.append(slot := _Slot())
        slot.intervals[value] = interval
    offsets, end, alignment = dict[Value, int](), registers.emit_size(0), registers.emit_size(ALIGNMENT)
    for slot in slots:
        offsets |= dict.fromkeys(slot.intervals, end)
        size = registers.emit_reduction(
            "max", dict.fromkeys(registers.emit_size(x.size) for x in slot.intervals.values())
        )
        padded = registers.emit_reduction("+", [end, size, registers.emit_size(ALIGNMENT - 1)])
        end = registers.emit_instruction("*", registers.emit_instruction("//", padded, alignment), alignment)
    return offsets, end
