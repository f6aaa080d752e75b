"""Compiles symbolic sizes to the instructions of a `ShapeProgram`."""

import functools
from collections.abc import Iterable, Sequence
from typing import cast

from tvmnn.runtime.shape_program import Opcode, ShapeProgram
from tvmnn.support.sizes import Atom, Guard, SymbolicSize, get_terms
from tvmnn.tensors import Shape


class RegisterFile:
    """Equal values share a register. Each symbolic size in `input_shapes` must be a plain symbol."""

    def __init__(self, input_shapes: Sequence[Shape]) -> None:
        input_sizes = [size for shape in input_shapes for size in shape]
        self._initial_values = [0] * len(input_sizes)
        self._instructions: dict[tuple[Opcode, int, int], int] = {}
        self._registers: dict[int, int] = {}
        self._symbols: dict[str, int] = {}
        self._guards: dict[int, str] = {}
        for register, size in enumerate(input_sizes):
            if isinstance(size, SymbolicSize) and (first := self._symbols.setdefault(str(size), register)) != register:
                for minuend, subtrahend in ((first, register), (register, first)):
                    difference = self.emit_instruction(
                        "+", minuend, self.emit_instruction("*", subtrahend, self.emit_size(-1))
                    )
                    self._guards[difference] = f"the axes named {size} have one size"

    def emit_instruction(self, opcode: Opcode, first: int, second: int) -> int:
        """Takes registers, and returns the result's."""
        if (opcode, first, second) not in self._instructions:
            self._instructions[opcode, first, second] = self._allocate_register(0)
        return self._instructions[opcode, first, second]

    def emit_reduction(self, opcode: Opcode, registers: Iterable[int]) -> int:
        return functools.reduce(functools.partial(self.emit_instruction, opcode), registers)

    def emit_size(self, size: int) -> int:
        """Returns the register that holds `size`."""
        if size not in self._registers and isinstance(size, SymbolicSize):
            products = [
                self.emit_reduction(
                    "*", [*map(self._emit_atom, atoms), *[self.emit_size(factor)] * (factor != 1 or not atoms)]
                )
                for atoms, factor in get_terms(size).items()
            ]
            self._registers[size] = self.emit_reduction("+", products)
        elif size not in self._registers:
            self._registers[size] = self._allocate_register(int(size))
        return self._registers[size]

    def build_program(
        self, guards: Iterable[Guard], output_shapes: Sequence[Shape], workspace_size: int
    ) -> ShapeProgram:
        """`workspace_size` is a register."""
        conditions = self._guards | {self.emit_size(guard.value): guard.condition for guard in guards}
        outputs = [list(map(self.emit_size, shape)) for shape in output_shapes]
        instructions = [(result, *operation) for operation, result in self._instructions.items()]
        return ShapeProgram(self._initial_values, instructions, list(conditions.items()), outputs, workspace_size)

    def _emit_atom(self, atom: Atom) -> int:
        if not atom.function:
            return self._symbols[atom.text]
        return self.emit_instruction(cast(Opcode, atom.function), *map(self.emit_size, atom.operands))

    def _allocate_register(self, value: int) -> int:
        self._initial_values.append(value)
        return len(self._initial_values) - 1
