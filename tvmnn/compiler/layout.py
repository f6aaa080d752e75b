"""Assigns a memory region to every tensor, constant and scratch buffer of a program."""

import hashlib
from collections.abc import Callable

import numpy as np

from tvmnn.compiler.kernel import BuiltKernel
from tvmnn.compiler.memory import LiveInterval, allocate_arena
from tvmnn.compiler.plan import ExecutionPlan
from tvmnn.ir.values import Value
from tvmnn.runtime.program import ALIGNMENT, STATUS_STRIDE, Region
from tvmnn.support.integers import round_up


class ConstantLayout:
    """Stores only the constants that a kernel reads, deduplicated by content."""

    def __init__(self) -> None:
        self.constants = bytearray()
        self._by_content: dict[bytes, Region] = {}
        self._by_identity: dict[int, tuple[Region, np.ndarray]] = {}  # Holding the array keeps its id unique.

    def add_constant(self, array: np.ndarray) -> Region:
        if id(array) not in self._by_identity:
            content = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
            key = hashlib.sha256(content).digest()
            if key not in self._by_content:
                self.constants.extend(bytes(-len(self.constants) % ALIGNMENT))
                self._by_content[key] = Region("constants", 0, len(self.constants), len(content))
                self.constants.extend(content)
            self._by_identity[id(array)] = self._by_content[key], array
        return self._by_identity[id(array)][0]


class MemoryLayout(ConstantLayout):
    def __init__(self, plan: ExecutionPlan, scratch_sizes: list[int], statuses: list[Value]) -> None:
        super().__init__()
        self.plan, self._scratch_sizes = plan, scratch_sizes
        self._fixed_regions = {value: Region("input", slot, 0, 0) for slot, value in enumerate(plan.graph.inputs)}
        self._fixed_regions |= {value: Region("output", slot, 0, 0) for slot, value in enumerate(plan.aliases.outputs)}
        self._fixed_regions |= {value: Region("arena", 0, i * STATUS_STRIDE, 0) for i, value in enumerate(statuses)}
        intervals: dict[Value | int, LiveInterval] = {}  # Scratch memory is keyed by its launch's index.
        for index, (step, scratch_size) in enumerate(zip(plan.steps, scratch_sizes, strict=True)):
            local_roots = step.chain.local_roots if step.chain else ()
            for root, _ in (plan.aliases.find_root(x) for node in step.nodes for x in (*node.inputs, *node.outputs)):
                if root not in self._fixed_regions and root.array is None and root not in local_roots:
                    intervals.setdefault(root, LiveInterval(root.info.get_num_bytes(), index, index)).last = index
            if scratch_size:
                intervals[index] = LiveInterval(scratch_size, index, index)
        offsets, size = allocate_arena(list(intervals.values()))
        labels = dict.fromkeys(
            node.name for step in plan.leaf_steps for node in step.nodes if node.operation.allows_float16
        )
        flags = enumerate(labels, len(statuses) * STATUS_STRIDE)
        self.overflow_flags = {label: Region("arena", 0, offset, 1) for offset, label in flags}
        reserved = round_up(len(statuses) * STATUS_STRIDE + len(labels), ALIGNMENT)
        self._offsets = {key: reserved + offset for key, offset in zip(intervals, offsets, strict=True)}
        self.arena_size = reserved + size

    def nest_in(self, parent: "MemoryLayout", offset: int) -> None:
        """Moves a subgraph's tensors to `offset` in the arena, and shares constants and flags with `parent`."""
        self._offsets = {key: offset + inner_offset for key, inner_offset in self._offsets.items()}
        self.constants, self._by_content, self._by_identity = parent.constants, parent._by_content, parent._by_identity
        self.overflow_flags = parent.overflow_flags

    def get_scratch(self, launch_index: int) -> Region:
        return Region("arena", 0, self._offsets.get(launch_index, 0), self._scratch_sizes[launch_index])

    def list_arguments(
        self,
        built: BuiltKernel,
        label: str,
        locate_input: Callable[[int], Region],
        outputs: list[Region],
        scratch: Region,
    ) -> list[Region]:
        inputs = [locate_input(x) if isinstance(x, int) else self.add_constant(x) for x in built.sources]
        arguments = [*inputs, *outputs, *map(self.add_constant, built.tables)]
        arguments += [scratch] * bool(built.kernel.scratch_size)
        return [*arguments, self.overflow_flags[label]] if built.kernel.checks_overflow else arguments

    def get_region(self, value: Value) -> Region:
        root, offset = self.plan.aliases.find_root(value)
        if root.array is not None:
            base = self.add_constant(root.array)
        else:
            base = self._fixed_regions.get(root) or Region("arena", 0, self._offsets[root], 0)
        return Region(base.space, base.index, base.offset + offset, value.info.get_num_bytes())
