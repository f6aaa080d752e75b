"""Links a graph's kernels into a program."""

import itertools
from collections.abc import Iterator, Sequence
from typing import cast

from msgspec.structs import replace

from tvmnn.codegen.call_loop import MEMMOVE, Call
from tvmnn.codegen.thread_pool import compile_thread_pool
from tvmnn.compiler.chains.sequence import Address, BandCall, CallSequence, Copy
from tvmnn.compiler.cpu import add_entry_function, generate_chain_kernel
from tvmnn.compiler.kernel import BuiltKernel, KernelCache, build_kernels
from tvmnn.compiler.layout import MemoryLayout
from tvmnn.compiler.link_control_flow import ControlFlowLinker, Linker
from tvmnn.compiler.memory import Aliases
from tvmnn.compiler.plan import ExecutionPlan, Step
from tvmnn.hardware.target import CpuTarget
from tvmnn.ir.graph import Graph
from tvmnn.ir.ops.control_flow import Assert
from tvmnn.ir.values import Value
from tvmnn.runtime.program import ALIGNMENT, Kernel, Launch, Program, Region
from tvmnn.runtime.workers import INIT_THREAD_POOL
from tvmnn.schedules import Knobs
from tvmnn.support import forks
from tvmnn.support.integers import round_up


def build_program(plan: ExecutionPlan, knobs: Sequence[Knobs], generated: KernelCache | None = None) -> Program:
    """Compiles `plan` with these knobs for its kernels. It neither reads nor fills the cache.

    `generated` keeps kernels between calls for one platform, so that other weights need no new code.
    """
    graph, platform = plan.graph, plan.platform
    with forks.compiling:
        built_kernels = build_kernels(plan.kernels, knobs, {} if generated is None else generated)
        messages = collect_assertions(graph, plan.aliases)
        linkers = _create_linkers(plan, iter(built_kernels))
        layout = MemoryLayout(plan, [linker.scratch_size for linker in linkers], list(messages))
        linked = [linker.link_launch(layout, layout.get_scratch(index)) for index, linker in enumerate(linkers)]
        kernels = {kernel.name: kernel for kernel in [*(x.kernel for x in built_kernels), *(x for x, _ in linked)]}
        kernels |= {kernel.name: kernel for linker in linkers for kernel in linker.callees}
        if isinstance(platform.target, CpuTarget) and any(kernel.threaded for kernel in kernels.values()):
            kernels[INIT_THREAD_POOL] = compile_thread_pool(platform.target.triple)
        kernel_indices = {name: index for index, name in enumerate(kernels)}
        launches = [
            Launch(kernel_indices[kernel.name], arguments, step.label)
            for step, (kernel, arguments) in zip(plan.steps, linked, strict=True)
        ]
        inputs, outputs = [value.info for value in graph.inputs], [value.info for value in graph.outputs]
        memory, assertions = (memoryview(layout.constants).toreadonly(), layout.arena_size), list(messages.values())
        program = Program(platform, inputs, outputs, list(kernels.values()), launches, *memory, assertions=assertions)
        program = replace(program, overflow_labels=list(layout.overflow_flags))
        if isinstance(platform.target, CpuTarget) and len(launches) != 1:
            return add_entry_function(program, platform.target)
        return program


def collect_assertions(graph: Graph, aliases: Aliases) -> dict[Value, str]:
    """The message for each status."""
    return {
        aliases.find_root(node.inputs[1])[0]: node.operation.message + f" in {node.name!r}" * bool(node.name)
        for node in graph.nodes
        if isinstance(node.operation, Assert)
    }


def _create_linkers(plan: ExecutionPlan, kernels: Iterator[BuiltKernel]) -> list[Linker]:
    """Returns a linker for each step, and consumes the entries of `kernels` that correspond to `plan.kernels`."""
    return [
        ControlFlowLinker(step, [_create_linkers(subplan, kernels) for subplan in step.subplans])
        if step.subplans
        else (_ChainLinker if step.chain else _KernelLinker)(step, list(itertools.islice(kernels, len(step.nodes))))
        for step in plan.steps
    ]


class _KernelLinker:
    def __init__(self, step: Step, kernels: list[BuiltKernel]) -> None:
        self.step, self.kernels, self.callees = step, kernels, [built.kernel for built in kernels]
        self.scratch_size = max(built.kernel.scratch_size for built in kernels)

    def link_launch(self, layout: MemoryLayout, scratch: Region) -> tuple[Kernel, list[Region]]:
        (node,), (built,) = self.step.nodes, self.kernels
        outputs = list(map(layout.get_region, node.outputs))
        arguments = layout.list_arguments(
            built, node.name, lambda i: layout.get_region(node.inputs[i]), outputs, scratch
        )
        return built.kernel, arguments


class _ChainLinker(_KernelLinker):
    """Each thread's part of the scratch memory holds its kernels' scratch, and then its line buffers."""

    def __init__(self, step: Step, kernels: list[BuiltKernel]) -> None:
        super().__init__(step, kernels)
        assert step.chain
        self._sequences = [CallSequence(step.chain, thread) for thread in range(step.chain.threads)]
        self._buffer_offset = round_up(self.scratch_size, ALIGNMENT)
        self._thread_size = self._buffer_offset + max(sequence.memory_size for sequence in self._sequences)
        self.scratch_size = self._thread_size * len(self._sequences)

    def link_launch(self, layout: MemoryLayout, scratch: Region) -> tuple[Kernel, list[Region]]:
        """The chain's kernel takes the start of each buffer of the program that it accesses."""
        slots, tasks = dict[Region, int](), []
        for thread, sequence in enumerate(self._sequences):
            memory = Region("arena", 0, scratch.offset + thread * self._thread_size, self._thread_size)
            tasks.append([self._link_call(call, layout, memory, slots) for call in sequence.calls])
        kernel, table = generate_chain_kernel(tasks, len(slots), cast(CpuTarget, layout.plan.platform.target))
        fallbacks = sorted({reason for built in self.kernels for reason in built.kernel.scalar_fallbacks})
        return replace(kernel, scalar_fallbacks=fallbacks), [*slots, layout.add_constant(table)]

    def _link_call(self, call: BandCall | Copy, layout: MemoryLayout, memory: Region, slots: dict[Region, int]) -> Call:
        def locate_address(address: Address) -> Region:
            base = layout.get_region(address.root) if address.root else memory
            return replace(base, offset=base.offset + address.offset + (0 if address.root else self._buffer_offset))

        def assign_slots(regions: list[Region]) -> list[tuple[int, int]]:
            return [(slots.setdefault(Region(x.space, x.index, 0, 0), len(slots)), x.offset) for x in regions]

        if isinstance(call, Copy):
            return Call(
                MEMMOVE, assign_slots([locate_address(call.destination), locate_address(call.source)]), call.size
            )
        built, node, addresses = self.kernels[call.stage_index], self.step.nodes[call.stage_index], call.inputs

        def locate_input(slot: int) -> Region:
            return locate_address(addresses[slot]) if slot in addresses else layout.get_region(node.inputs[slot])

        arguments = layout.list_arguments(built, node.name, locate_input, [locate_address(call.output)], memory)
        return Call(built.kernel.name, assign_slots(arguments))
