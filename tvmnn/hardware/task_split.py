"""Divides a parallel loop among its tasks, in proportion to the capacity of their cores."""

import itertools
import math
from dataclasses import dataclass
from typing import Self

from tvmnn.hardware.target import CpuTarget, Target
from tvmnn.support.integers import ceil_div


@dataclass(frozen=True)
class TaskSplit:
    """The first `big_count` tasks run on big cores, and the others on little cores, as `runtime.workers` arranges."""

    big_count: int
    little_count: int = 0
    little_capacity: float = 1.0

    @classmethod
    def from_target(cls, target: Target, threads: int) -> Self:
        """Tasks are equal unless each has a core, and some of those cores are slower."""
        if isinstance(target, CpuTarget) and target.little_capacity < 1:
            little_count = threads - target.cores
            if 0 < little_count <= target.little_cores:
                return cls(target.cores, little_count, target.little_capacity)
        return cls(threads)

    @property
    def total_capacity(self) -> float:
        """In big cores."""
        return self.big_count + self.little_count * self.little_capacity

    @property
    def block_count(self) -> int:
        """The number of equal blocks that gives each task at least one, and no little core the longest time."""
        return self.big_count * math.ceil(1 / self.little_capacity) + self.little_count

    def compute_chunk_sizes(self, extent: int) -> tuple[int, int]:
        """Returns the iterations of a big and of a little task that finish `extent` iterations soonest."""
        share = extent * self.little_capacity / self.total_capacity if self.little_count else 0
        little_sizes = math.floor(share), math.ceil(share)
        sizes = [(max(ceil_div(extent - size * self.little_count, self.big_count), 0), size) for size in little_sizes]
        return min(sizes, key=lambda pair: max(pair[0], pair[1] / self.little_capacity))

    def split_rows(self, row_count: int) -> list[range]:
        """Each task's rows are about the same fraction of every `row_count`, so a chain's strips are aligned."""
        weights = [100] * self.big_count + [round(100 * self.little_capacity)] * self.little_count
        total = sum(weights)
        points = (row_count * weight // total for weight in itertools.accumulate(weights, initial=0))
        return list(itertools.starmap(range, itertools.pairwise(points)))
