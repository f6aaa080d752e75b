"""Partitions a program's kernels into chains, by a cost model of arithmetic and of traffic between cache levels."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import cast

from tvmnn.compiler.chains.stages import Access, Stage, merge_ranges
from tvmnn.compiler.memory import Aliases
from tvmnn.hardware.target import Backend, CpuTarget, Platform
from tvmnn.hardware.task_split import TaskSplit
from tvmnn.ir.values import Value
from tvmnn.schedules.traffic import estimate_l2_fill, estimate_memory_transfer
from tvmnn.support.integers import ceil_div, round_up

#: These bound the planning time. A stage is small if all of it is less than its minimum band.
_MAX_STAGES, _MAX_SMALL_STAGES = 40, 4
_CALL_CYCLES = 60
#: A band has more partial tiles than a whole kernel.
_BAND_OVERHEAD = 1.02
#: Rows that two bands share are moved to the start of their line buffer, at this rate.
_COPY_BYTES_PER_CYCLE = 12
#: More slack in a line buffer would save little copying.
_MAX_SLACK_FACTOR = 5


@dataclass(frozen=True)
class ChainKnobs:
    """The tunable inputs of the cost model."""

    cache_percent: int = 100  # The usable capacity of the target's caches. 0 disables chains.
    band_percent: int = 100  # Scales the minimum band heights.
    barrier_percent: int = 100  # Scales the cost of synchronizing threads, which longer chains trade for repeated rows.


DEFAULT_CHAIN_KNOBS = ChainKnobs()


@dataclass(frozen=True)
class Chain:
    """Stages that one launch runs. Each thread computes one strip of the results, and all the rows that it needs."""

    stages: list[Stage]
    heights: list[int]
    rows: list[list[range]]  # For each stage and thread. They overlap where neighboring strips need the same rows.
    local_roots: set[Value]  # The tensors that only exist in each thread's line buffers.
    exported_roots: set[Value]  # Those in line buffers that later kernels read too, and that are therefore copied.
    task_split: TaskSplit
    slack_factor: int  # A line buffer's slack, in multiples of the rows that move when it is full.

    @property
    def threads(self) -> int:
        return len(self.rows[0])

    @property
    def band_counts(self) -> list[int]:
        """For each stage, the number of bands in its longest strip."""
        return [ceil_div(max(map(len, rows)), height) for rows, height in zip(self.rows, self.heights, strict=True)]


def plan_chains(aliases: Aliases, platform: Platform, knobs: ChainKnobs) -> list[Chain]:
    """Returns the chains of the cheapest partition of `aliases.nodes`. The other kernels run whole."""
    if platform.backend is not Backend.CPU_ACC or not knobs.cache_percent or len(aliases.nodes) < 2:
        return []
    model = _CostModel(aliases, platform, knobs)
    costs, starts = [0.0], [0]
    for stop in range(1, len(aliases.nodes) + 1):
        options = [(costs[builder.start] + builder.cycles, -builder.start) for builder in model.extend_backward(stop)]
        cost, start = min(options, default=(costs[-1], 1 - stop))
        costs.append(cost)
        starts.append(-start)
    chains, stop = [], len(aliases.nodes)
    while stop:
        if stop - starts[stop] > 1:
            chains.append(next(x.build_chain() for x in model.extend_backward(stop) if x.start == starts[stop]))
        stop = starts[stop]
    return chains[::-1]


class _CostModel:
    def __init__(self, aliases: Aliases, platform: Platform, knobs: ChainKnobs) -> None:
        self.target, self.threads, self.knobs = cast(CpuTarget, platform.target), platform.threads, knobs
        self.task_split = TaskSplit.from_target(self.target, self.threads)
        self.barrier_cycles = self.target.threading_cost / 4 * knobs.barrier_percent / 100 * (self.threads > 1)
        self.stages = [Stage.from_node(node, aliases, self.target) for node in aliases.nodes]
        #: The indices of the first and the last kernel that access each tensor.
        self.first_uses, self.last_uses = dict[Value, float](), dict[Value, float]()
        for index, node in enumerate(aliases.nodes):
            for root, _ in map(aliases.find_root, (*node.inputs, *node.outputs)):
                is_fixed = aliases.is_pinned(root) or root.array is not None
                self.first_uses.setdefault(root, -math.inf if is_fixed else index)
                self.last_uses[root] = math.inf if is_fixed else index

    def extend_backward(self, stop: int) -> Iterator["_ChainBuilder"]:
        """Yields one builder, after it has received each earlier stage before the kernel `stop`."""
        builder, small_count = _ChainBuilder(self, stop), 0
        for stage in reversed(self.stages[max(stop - _MAX_STAGES, 0) : stop]):
            if stage is None or (small_count := small_count + self.is_small(stage)) > _MAX_SMALL_STAGES:
                return
            builder.prepend_stage(stage)
            if builder.buffer_bytes > self.target.shared_cache * self.knobs.cache_percent / 50:
                return
            if not builder.racing_roots:
                yield builder

    def is_small(self, stage: Stage) -> bool:
        return stage.min_height * self.knobs.band_percent > 100 * stage.row_count

    def estimate_traffic(self, size: float, core_footprint: float, total_footprint: float) -> float:
        """The cycles to transfer `size` bytes, which the threads share, if they are not in the caches."""
        scale = 100 / self.knobs.cache_percent
        l2_cycles = estimate_l2_fill(size / self.threads, core_footprint * scale, self.target)
        return l2_cycles + estimate_memory_transfer(size, total_footprint * scale, self.target)

    def select_height(self, stage: Stage, rows: Sequence[range]) -> int:
        """The band height that repeats the fewest rows. A last band that is not full overlaps the one before it."""
        lengths, multiple = [len(strip) for strip in rows if strip] or [1], stage.height_multiple
        low = round_up(ceil_div(stage.min_height * self.knobs.band_percent, 100), multiple)
        max_count = max(max(lengths) // low, 1)
        even_heights = (round_up(ceil_div(max(lengths), count), multiple) for count in range(max_count, 0, -1)[:3])
        heights = sorted({min(height, *lengths) for height in (low, *even_heights)})
        return min(heights, key=lambda height: round_up(max(lengths), height) * (1 + 0.01 * height / low))


class _ChainBuilder:
    """A chain that grows at its start, since a stage's rows depend only on the stages after it."""

    def __init__(self, model: _CostModel, stop: int) -> None:
        self.model, self.start, self.stop = model, stop, stop
        self.stages, self.heights, self.rows = list[Stage](), list[int](), list[list[range]]()
        self.local_roots, self.exported_roots = set[Value](), set[Value]()
        #: Tensors of which several threads would write the same bytes.
        self.racing_roots = set[Value]()
        #: For each tensor: an access, the rows of its stage for each thread, and the band in progress halfway.
        self._reads = defaultdict[Value, list[tuple[Access, list[range], range]]](list)
        self._unexportable_roots = set[Value]()
        self._buffer_sizes, self._root_traffic = defaultdict[Value, int](int), defaultdict[Value, float](float)
        self.buffer_bytes = self._weight_bytes = self._external_bytes = self._halo_bytes = 0
        self._min_band_count = math.inf
        self._compute_cycles = self._local_traffic = self._external_traffic = 0.0

    def prepend_stage(self, stage: Stage) -> None:
        model, output, root = self.model, stage.output, stage.output.root
        self.start -= 1
        is_used_later, reads = model.last_uses[root] >= self.stop, self._reads[root]
        owned = model.task_split.split_rows(stage.row_count) if is_used_later else [range(0)] * model.threads
        rows = [
            merge_ranges([strip, *(output.find_rows(x.get_span(y[i]), stage.row_count) for x, y, _ in reads)])
            for i, strip in enumerate(owned)
        ]
        height = model.select_height(stage, rows)
        self.stages.append(stage)
        self.heights.append(height)
        self.rows.append(rows)

        live_span = merge_ranges([access.get_span(band) for access, _, band in reads])
        progress = max(output.find_rows(live_span, stage.row_count).stop, stage.row_count // 2 * is_used_later)
        band = range(progress - height // 2 - 1, progress + (height - 1) // 2)
        for access in stage.inputs.values():
            self._reads[access.root].append((access, rows, band))
            self._add_traffic(access.root, len(access.bounds))
        self._add_traffic(root, 2 * stage.node.outputs[0].info.get_num_bytes())  # A written line is read first.
        self._buffer_sizes[root] = max(self._buffer_sizes[root], len(merge_ranges([live_span, output.get_span(band)])))

        band_count = ceil_div(max(map(len, rows)), height)
        computed_share = band_count * round_up(height, stage.height_multiple) / stage.row_count
        inefficiency = 1 + 0.1 * max(stage.min_height / height - 1, 0)
        self._compute_cycles += stage.cycles * computed_share * inefficiency + band_count * _CALL_CYCLES
        windows = [access.window for access in stage.inputs.values() if access.window.fill]
        halo_bytes = sum(max(window.extent - window.stride, 0) for window in windows)
        self._compute_cycles += halo_bytes * (band_count / 2 + 2) / _COPY_BYTES_PER_CYCLE
        self._halo_bytes += halo_bytes
        if not model.is_small(stage):
            self._min_band_count = min(self._min_band_count, max(band_count, 1))
        self._weight_bytes += stage.weight_bytes
        self._local_traffic += stage.weight_bytes * (band_count - 1) * model.threads
        self._classify_root(stage, is_overlapping=sum(map(len, rows)) > len(merge_ranges(rows)))

    def _add_traffic(self, root: Value, size: int) -> None:
        if root not in self._root_traffic:
            self._external_bytes += root.info.get_num_bytes()
        size *= math.isfinite(self.model.first_uses[root])  # The caller's tensors cost the same in every plan.
        self._root_traffic[root] += size
        self._external_traffic += size

    def _classify_root(self, stage: Stage, is_overlapping: bool) -> None:
        """Moves the stage's output into line buffers, once the chain has all of its writers."""
        model, root = self.model, stage.output.root
        if is_overlapping:
            self.racing_roots.add(root)
        if stage.output.window.extent < stage.output.window.stride:  # Other stages write the columns in between.
            self._unexportable_roots.add(root)
        if model.first_uses[root] < self.start:
            return
        if model.last_uses[root] < self.stop:
            self.local_roots.add(root)
            self._external_bytes -= root.info.get_num_bytes()
            self._external_traffic -= self._root_traffic[root]
        elif root in self.racing_roots and root not in self._unexportable_roots:
            self.exported_roots.add(root)
            self._compute_cycles += root.info.get_num_bytes() / model.threads / _COPY_BYTES_PER_CYCLE
        else:
            return
        self.racing_roots.discard(root)
        self._local_traffic += self._root_traffic[root]
        self.buffer_bytes += self._buffer_sizes[root]

    @property
    def cycles(self) -> float:
        model, threads = self.model, self.model.threads
        if len(self.stages) == 1:  # The whole kernel, which has its own threading.
            cycles = min(
                self.stages[0].cycles, self.stages[0].cycles / model.task_split.total_capacity + model.barrier_cycles
            )
        else:
            cycles = self._compute_cycles * _BAND_OVERHEAD + model.barrier_cycles
        core_bytes, total_bytes = (self._weight_bytes + count * self.buffer_bytes for count in (1, threads))
        band_bytes = self._external_bytes / threads / self._min_band_count  # They pass through the caches meanwhile.
        footprints = core_bytes + band_bytes, total_bytes + band_bytes * threads
        cycles += model.estimate_traffic(self._local_traffic * (len(self.stages) > 1), *footprints)
        footprints = core_bytes + self._external_bytes / threads, total_bytes + self._external_bytes
        return cycles + model.estimate_traffic(self._external_traffic, *footprints)

    def build_chain(self) -> Chain:
        model = self.model
        capacity = min(model.target.l2_cache, model.target.shared_cache / 2 / model.threads)
        free_bytes = 0.75 * capacity * model.knobs.cache_percent / 100 - self._weight_bytes - self.buffer_bytes
        slack_factor = min(max(int(free_bytes / max(self._halo_bytes, 1)), 1), _MAX_SLACK_FACTOR)
        stages = self.stages[::-1], self.heights[::-1], self.rows[::-1]
        return Chain(*stages, self.local_roots, self.exported_roots, model.task_split, slack_factor)
