"""The two kinds of kernel in a program with dynamic axes. Any size or stride here may be symbolic."""

from dataclasses import dataclass

from tvmnn.ir.ops.base import NanPolicy, ReduceOp
from tvmnn.ir.ops.map_reduce import Accuracy
from tvmnn.ir.scalar_expr import ScalarExpr
from tvmnn.ir.shapes import Axis

#: The type of an operand that is not in memory. Its int64 value is its own offset.
INDEX_OPERAND = "index"


@dataclass(frozen=True)
class LoopNest:
    """Maps strided operands, and optionally reduces the terms. The last axis is vectorized.

    `dtypes` and each axis's strides, in elements, list the operands and then the result. In `finish`, the operand
    after the last is the reduced value. The operands that `finish` reads do not vary along the reduced axes.
    """

    axes: tuple[Axis, ...]
    dtypes: tuple[str, ...]
    term: ScalarExpr
    finish: ScalarExpr | None = None
    reduce_op: ReduceOp = ReduceOp.SUM
    nan_policy: NanPolicy = NanPolicy.PROPAGATE
    accuracy: Accuracy = Accuracy.RELAXED
    #: An axis of operand 0 that operand 1 indexes, as in `Gather`. Operand 1 does not vary along the last axis.
    indexed_axis: Axis | None = None
    #: Whether the result has the one reduced axis too, and receives each prefix, as in `Scan`.
    is_scan: bool = False


@dataclass(frozen=True)
class TileWindow:
    """Along one axis, result index i accesses `extent` of an operand's `size` indices, from i * `step` - `pad`."""

    size: int = 1
    step: int = 0
    extent: int = 1
    pad: int = 0

    def count_indices(self, result_count: int) -> int:
        return (result_count - 1) * self.step + self.extent


@dataclass(frozen=True)
class TileOperand:
    """Dense images of pixels. `fill` is one element of the padding."""

    has_images: bool
    rows: TileWindow
    columns: TileWindow
    pixel_bytes: int
    fill: bytes


@dataclass(frozen=True)
class Tiling:
    """Covers the result's (images, rows, columns) with calls of a static kernel, which computes one tile of pixels.

    Each call needs dense operands without padding. Others are staged in scratch memory, `strip_height` rows at once.
    """

    counts: tuple[int, int, int] = (1, 1, 1)
    height: int = 1
    width: int = 1
    strip_height: int = 1
    #: Whether the threads share the tiles. Otherwise the kernel may start them.
    is_parallel: bool = False
    #: The approximate vector operations for each pixel.
    pixel_work: int = 1
