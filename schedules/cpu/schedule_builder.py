"""The loop transformations of CPU schedules, on top of TVM's schedule primitives."""

import math
from collections.abc import Sequence
from typing import Any

from tvm import s_tir, te
from tvm.s_tir.schedule import LoopRV

from tvmnn.codegen.cpu.loops import LOAD_BARRIER, NO_UNROLL, ROW_LANES, VECTOR_LANES
from tvmnn.codegen.vectors import get_item_size
from tvmnn.compute import Expression
from tvmnn.schedules.base import Scheduled
from tvmnn.schedules.cpu.base import CACHE_LINE
from tvmnn.support.integers import round_up


def fit_tile(shape: Sequence[int], lanes: int, vectors: int = 1) -> list[int]:
    """The extents of a tile that is contiguous for about `vectors` vectors, and fills them if it can.

    With three channels, a tile is three vectors of pixels.
    """
    tile, length, target_length = [1] * len(shape), 1, lanes * vectors
    for axis in reversed(range(len(shape))):
        if length >= lanes and (length >= target_length or length % lanes):
            break
        multiple = lanes // math.gcd(lanes, length)
        while multiple > 1 and multiple * length > max(3 * lanes, target_length):
            multiple //= 2
        extent = max(target_length // (length * multiple), 1) * multiple
        # A short tail is cheaper inside the tile than as a second tile.
        tile[axis] = shape[axis] if shape[axis] <= 1.5 * extent else extent
        length *= tile[axis]
        if tile[axis] < shape[axis]:
            break
    return tile


class ScheduleBuilder:
    """Stages are the expression's tensors, and must have distinct names."""

    def __init__(self, expression: Expression) -> None:
        self.expression = expression
        self.schedule = s_tir.Schedule(expression.to_prim_func(), enable_check=False)

    def get_block(self, stage: te.Tensor) -> Any:
        return self.schedule.get_sblock(stage.name)

    def get_loops(self, stage: te.Tensor) -> list[LoopRV]:
        """The stage's own loops: one for each axis, then one for each reduction axis."""
        count = len(stage.op.axis) + len(stage.op.reduce_axis)
        return list(self.schedule.get_loops(self.get_block(stage)))[-count:]

    def get_extent(self, loop: LoopRV) -> int:
        return int(self.schedule.get(loop).extent)

    def tile_stage(self, stage: te.Tensor, extents: Sequence[int], width: int = 0, row: int = 0) -> list[LoopRV]:
        """Vectorizes a tile of `extents`. Returns the loops over the tiles, one for each axis."""
        outer, inner = [], []
        for loop, extent in zip(self.get_loops(stage), extents, strict=True):
            if extent > 1:
                loop, lanes = self.split_loop(loop, extent)
                inner.append(lanes)
            outer.append(loop)
        self.schedule.reorder(*outer, *inner)
        self.vectorize_loops(inner, width, row)
        return outer

    def split_loop(self, loop: LoopRV, factor: int) -> list[LoopRV]:
        return list(self.schedule.split(loop, [None, min(factor, self.get_extent(loop))]))

    def reorder_loops(self, loops: Sequence[LoopRV]) -> None:
        self.schedule.reorder(*loops)

    def compute_in_buffer(self, stage: te.Tensor, loop: LoopRV) -> None:
        """Computes the region of `stage` that one iteration of `loop` reads, into scratch memory."""
        self.schedule.compute_at(self.get_block(stage), loop, preserve_unit_loops=True)

    def compute_in_registers(
        self,
        stage: te.Tensor,
        loop: LoopRV,
        width: int = 0,
        unroll: int = 1,
        row: int = 0,
        is_rolled: bool = False,
        unrolls_steps: bool = False,
    ) -> None:
        """Computes the stage for one tile, in registers.

        `unroll` applies to its last reduction loop. With `is_rolled`, LLVM cannot unroll any further. With
        `unrolls_steps`, the loop around that one is unrolled too.
        """
        self.compute_in_buffer(stage, loop)
        self.schedule.set_scope(block := self.get_block(stage), 0, "local")
        loops = self.get_loops(stage)
        lanes, reduced = loops[: len(stage.op.axis)], loops[len(stage.op.axis) :]
        if unrolls_steps:
            self.schedule.unroll(reduced[-2])
        if reduced and unroll > 1:
            reduced[-1:] = self.split_loop(reduced[-1], unroll)
            self.schedule.unroll(reduced[-1])
            # LLVM would unroll a short body into one long sequence of loads, which hardware prefetchers track badly.
            is_short = "float" in str(stage.dtype) and math.prod(map(self.get_extent, lanes)) <= 4 * width
            if is_short and not is_rolled and self.get_extent(reduced[-2]) >= 6:
                self.schedule.annotate(reduced[-2], NO_UNROLL, 1)
        if is_rolled:
            self.disable_unrolling(reduced[:-1] if unroll > 1 else reduced)
        self.schedule.reorder(*reduced, *lanes)
        self.vectorize_loops(lanes, width, row)
        if reduced:
            self.schedule.decompose_reduction(block, reduced[0])

    def pad_stride(self, stage: te.Tensor, axis: int) -> None:
        """Pads the stride of `axis` to an odd number of cache lines, so that its slices use different cache sets."""
        line = CACHE_LINE // get_item_size(str(stage.dtype))
        self.schedule.storage_align(self.get_block(stage), 0, axis, 2 * line, line)

    def disable_unrolling(self, loops: Sequence[LoopRV]) -> None:
        """Keeps the innermost of `loops` that repeats rolled."""
        for loop in [candidate for candidate in loops if self.get_extent(candidate) > 1][-1:]:
            self.schedule.annotate(loop, NO_UNROLL, 1)

    def disable_hoisting(self, loop: LoopRV) -> None:
        """Keeps loop-invariant loads inside `loop`."""
        self.schedule.annotate(loop, LOAD_BARRIER, 1)

    def parallelize_loop(self, loops: Sequence[LoopRV], threads: int) -> None:
        """Parallelizes the outermost of `loops` that divides about evenly among `threads`."""
        if threads > 1:
            extents = [self.get_extent(loop) for loop in loops]
            utilization = [min(extent / round_up(extent, threads), 0.93) for extent in extents]
            if extents[best := utilization.index(max(utilization))] > 1:
                self.schedule.parallel(loops[best])

    def build_schedule(self, parallel_loops: Sequence[LoopRV] = (), threads: int = 1) -> Scheduled:
        self.parallelize_loop(parallel_loops, threads)
        return Scheduled(self.expression, self.schedule.mod)

    def vectorize_loops(self, loops: Sequence[LoopRV], width: int, row: int = 0) -> None:
        for loop in loops:
            self.schedule.vectorize(loop)
        for loop in [loop for loop in loops if self.get_extent(loop) > 1][:1]:
            for name, lanes in ((VECTOR_LANES, width), (ROW_LANES, row)):
                if lanes:
                    self.schedule.annotate(loop, name, lanes)
