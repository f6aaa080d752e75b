"""Long float16 sums in blocks. A sequential sum's error grows with the square root of its length."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tvm import te, tirx
from tvm.s_tir.schedule import LoopRV
from tvm.tirx import Expr

from tvmnn.compute.base import guard_value
from tvmnn.schedules.cpu.contraction.common import make_identity, sum_from
from tvmnn.schedules.cpu.schedule_builder import ScheduleBuilder
from tvmnn.support.integers import ceil_div


@dataclass(frozen=True)
class SumBlocks:
    """A sum over axes of `extents`, in blocks of `sizes`. The last axis is unrolled, and is never split."""

    extents: tuple[int, ...]
    sizes: tuple[int, ...]

    @classmethod
    def from_extents(cls, extents: Sequence[int], dtype: str, max_terms: int) -> "SumBlocks":
        """Only float16 sums are split, into blocks of about `max_terms`."""
        sizes, terms = list(extents), extents[-1]
        for axis in reversed(range(len(extents) - 1) if dtype == "float16" else ()):
            extent, limit = extents[axis], max(max_terms // terms, 1)
            # Unequal blocks need a second copy of the loop, which only a long sum is worth.
            divisors = [
                size for size in range(1, 2 * limit + 1) if extent % size == 0 and 1.5 * size * terms > max_terms
            ]
            if extent > (1.5 if divisors else 4) * limit:
                sizes[axis] = min(divisors, key=lambda size: abs(size - limit), default=limit)
            terms = terms * extent if sizes[axis] == extent else 2 * max_terms
        return cls(tuple(extents), tuple(sizes))

    def define_stages(
        self, shape: Sequence[int], dtype: str, get_init: Callable[..., Expr] | None, get_term: Callable[..., Expr]
    ) -> list[te.Tensor]:
        """The accumulators. With several blocks, their stored sums and the total follow.

        `get_init` takes an element's indices. `get_term` takes the list of reduction indices, and then those.
        """
        counts = list(map(ceil_div, self.extents[:-1], self.sizes))
        zero = tirx.const(0, dtype)

        def sum_block(init: Expr, blocks: Sequence[Expr | int], indices: Sequence[Expr]) -> Expr:
            axes = [te.reduce_axis((0, size), "tap") for size in self.sizes]
            taps = [block * size + axis.var for block, size, axis in zip((*blocks, 0), self.sizes, axes, strict=True)]
            bounds = zip(taps, self.extents, self.sizes, strict=True)
            in_bounds = [tap < extent for tap, extent, size in bounds if extent % size]
            return sum_from(init, guard_value(in_bounds, get_term(taps, *indices), make_identity(dtype)), axes)

        def sum_all(*indices: Expr) -> Expr:
            init = get_init(*indices) if get_init else make_identity(dtype)
            if not stages:
                return sum_block(init, [0] * len(counts), indices)
            blocks = [te.reduce_axis((0, count), "block") for count in counts]
            return sum_from(init, stages[-1](*blocks, *indices), blocks)

        stages, rank = list[te.Tensor](), len(counts)
        if self.sizes != self.extents:
            sums = te.compute((*counts, *shape), lambda *i: sum_block(zero, i[:rank], i[rank:]), "block_accumulators")
            stages = [sums, te.compute(sums.shape, lambda *indices: sums(*indices), "block_sums")]
        return [*stages, te.compute(shape, sum_all, "accumulators")]


def schedule_sums(
    builder: ScheduleBuilder,
    stages: list[te.Tensor],
    loop: LoopRV,
    width: int,
    unroll: int,
    row: int,
    is_rolled: bool,
    unrolls_steps: bool = False,
) -> None:
    """Computes the stages of `SumBlocks.define_stages` for one tile. Block sums are stored, to free the registers."""
    if len(stages) > 1:
        _, block_sums, totals = stages
        builder.compute_in_registers(totals, loop, width, row=row)
        builder.compute_in_buffer(block_sums, loop)
        loops, rank = builder.get_loops(block_sums), len(block_sums.shape) - len(totals.shape)
        builder.vectorize_loops(loops[rank:], width, row)
        builder.disable_unrolling(loops[:rank])
        loop = loops[rank - 1]
    builder.compute_in_registers(stages[0], loop, width, unroll, row, is_rolled, unrolls_steps)
