"""Tensors whose elements are computed from dynamic sizes. Their only input is a placeholder, which is not read."""

from dataclasses import dataclass

from tvmnn.ir.ops.base import PrimitiveOp


@dataclass(frozen=True)
class SizeTensor(PrimitiveOp):
    """Holds `elements`, of which some are symbolic."""

    elements: tuple[int, ...]

    def has_valid_shapes(self) -> bool:
        return len(self.elements) == self.result.get_num_elements()


@dataclass(frozen=True)
class Iota(PrimitiveOp):
    """Element i of the vector is `start` + i * `step`."""

    start: int
    step: int

    def has_valid_shapes(self) -> bool:
        return len(self.result.shape) == 1
