"""The shape arithmetic of a program with dynamic axes, which is evaluated before each run."""

import operator
from collections.abc import Callable, Sequence
from typing import Literal

import msgspec

from tvmnn.tensors import Shape

Opcode = Literal["+", "*", "//", "min", "max"]
_FUNCTIONS: dict[Opcode, Callable[[int, int], int]] = {
    "+": operator.add,
    "*": operator.mul,
    "//": lambda dividend, divisor: dividend // (divisor or 1),  # A guard excludes the divisor 0.
    "min": min,
    "max": max,
}


class ShapeProgram(msgspec.Struct, frozen=True):
    """Straight-line code over integer registers. The first registers hold the inputs' sizes, in order.

    The program takes two inputs after the model's: the registers, as int64, and the memory of its intermediate tensors.
    """

    initial_registers: list[int]
    instructions: list[tuple[int, Opcode, int, int]]  # The result's register, and those of the operands.
    guards: list[tuple[int, str]]  # A register that must not be negative, and the condition that this means.
    output_shapes: list[list[int]]
    workspace_size: int

    def evaluate_registers(self, shapes: Sequence[Shape]) -> list[int]:
        sizes = [size for shape in shapes for size in shape]
        registers = sizes + self.initial_registers[len(sizes) :]
        for result, opcode, first, second in self.instructions:
            registers[result] = _FUNCTIONS[opcode](registers[first], registers[second])
        return registers

    def find_failed_guard(self, registers: Sequence[int]) -> str | None:
        return next((condition for register, condition in self.guards if registers[register] < 0), None)
