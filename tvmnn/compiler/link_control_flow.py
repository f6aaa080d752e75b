"""Links an `If` or a `Loop` as one launch, whose kernel calls those of its subgraphs."""

from collections.abc import Sequence
from typing import Protocol, cast

import tvm_ffi

from tvmnn.codegen.call_loop import Call
from tvmnn.codegen.control_flow import build_control_function, get_state_size
from tvmnn.compiler.cpu import compile_object_code, generate_chain_kernel
from tvmnn.compiler.debug import print_debug
from tvmnn.compiler.layout import MemoryLayout
from tvmnn.compiler.plan import Step
from tvmnn.hardware.target import CpuTarget
from tvmnn.runtime.program import Kernel, Region
from tvmnn.support.serialization import compute_digest
from tvmnn.support.settings import Debug

_PROGRAM_BUFFERS = [Region("constants", 0, 0, 0), Region("arena", 0, 0, 0)]
#: A longer subgraph is called through a table, because LLVM's compile time grows with the calls in a function.
_MAX_DIRECT_CALLS = 64


class Linker(Protocol):
    scratch_size: int
    #: After `link_launch`, the kernels that the launched kernel calls, directly or not.
    callees: list[Kernel]

    def link_launch(self, layout: MemoryLayout, scratch: Region) -> tuple[Kernel, list[Region]]: ...


class ControlFlowLinker:
    """The scratch memory holds the node's state, and then the arena of whichever subgraph is running."""

    def __init__(self, step: Step, subgraph_linkers: Sequence[Sequence[Linker]]) -> None:
        (self._node,), self._subgraph_linkers = step.nodes, subgraph_linkers
        self._layouts = [
            MemoryLayout(plan, [linker.scratch_size for linker in linkers], [])
            for plan, linkers in zip(step.subplans, subgraph_linkers, strict=True)
        ]
        self._state_size = get_state_size(self._node.operation)
        self.scratch_size = self._state_size + max(layout.arena_size for layout in self._layouts)
        self.callees: list[Kernel] = []

    def link_launch(self, layout: MemoryLayout, scratch: Region) -> tuple[Kernel, list[Region]]:
        node, target = self._node, cast(CpuTarget, layout.plan.platform.target)
        for sublayout in self._layouts:
            sublayout.nest_in(layout, scratch.offset + self._state_size)
        calls = [self._link_subgraph(*pair, target) for pair in zip(self._layouts, self._subgraph_linkers, strict=True)]
        function = build_control_function(node.operation, calls)
        name = f"{node.operation.name.lower()}_{compute_digest(str(tvm_ffi.structural_hash(function)))[:16]}"
        print_debug(Debug.SOURCE, f"source of {name}", function.script)
        fallbacks = sorted({reason for callee in self.callees for reason in callee.scalar_fallbacks})
        kernel = Kernel(name, compile_object_code(name, function, target), scalar_fallbacks=fallbacks)
        return kernel, [*map(layout.get_region, (*node.inputs, *node.outputs)), scratch, *_PROGRAM_BUFFERS]

    def _link_subgraph(self, layout: MemoryLayout, linkers: Sequence[Linker], target: CpuTarget) -> list[Call]:
        graph, calls = layout.plan.graph, []
        buffers = [Region("input", index, 0, 0) for index in range(len(graph.inputs))]
        buffers += [*(Region("output", index, 0, 0) for index in range(len(graph.outputs))), *_PROGRAM_BUFFERS]
        slots = {(buffer.space, buffer.index): slot for slot, buffer in enumerate(buffers)}

        def make_call(kernel: Kernel, arguments: Sequence[Region]) -> Call:
            self.callees.append(kernel)
            return Call(kernel.name, [(slots[region.space, region.index], region.offset) for region in arguments])

        for index, linker in enumerate(linkers):
            calls.append(make_call(*linker.link_launch(layout, layout.get_scratch(index))))
            self.callees += linker.callees
        if len(calls) <= _MAX_DIRECT_CALLS:
            return calls
        caller, table = generate_chain_kernel([calls], len(slots), target)
        return [make_call(caller, [*buffers, layout.add_constant(table)])]
