"""Links a lowered graph with symbolic sizes into a program."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import msgspec
import numpy as np

from tvmnn.codegen.dynamic.tiles import TileCall
from tvmnn.codegen.thread_pool import compile_thread_pool
from tvmnn.compiler.cpu import add_entry_function
from tvmnn.compiler.dynamic.kernels import DynamicKernel, NestSpec, TileSpec, build_dynamic_kernels
from tvmnn.compiler.dynamic.nests import list_nest_launches
from tvmnn.compiler.dynamic.registers import RegisterFile
from tvmnn.compiler.dynamic.rows import add_single_row_kernel, select_row_knobs
from tvmnn.compiler.dynamic.tiles import TiledNode, tile_node
from tvmnn.compiler.dynamic.workspace import allocate_workspace
from tvmnn.compiler.kernel import BuiltKernel, KernelCache, build_kernels
from tvmnn.compiler.layout import ConstantLayout
from tvmnn.compiler.link import collect_assertions
from tvmnn.compiler.memory import Aliases, LiveInterval
from tvmnn.compiler.plan import KernelSpec
from tvmnn.compiler.tuning_log import find_operation_knobs
from tvmnn.hardware.target import Backend, CpuTarget, Platform
from tvmnn.ir.graph import Graph
from tvmnn.ir.ops.control_flow import ControlFlow
from tvmnn.ir.shapes import ELEMENT_LIMIT
from tvmnn.ir.values import Node, Value, make_constant
from tvmnn.runtime.program import ALIGNMENT, STATUS_STRIDE, Launch, Program, Region
from tvmnn.runtime.workers import INIT_THREAD_POOL
from tvmnn.schedules import InheritedKnobs
from tvmnn.support.integers import round_up
from tvmnn.support.sizes import Constraints, SymbolicSizeError, is_symbolic, require_nonnegative
from tvmnn.tensors import DataType, TensorInfo

#: A tensor and its first element. Without a tensor, the element's index is passed in place of an offset.
Argument = tuple[Value | None, int]


@dataclass
class _Step:
    node: Node[Any]
    spec: NestSpec | TileSpec
    arguments: list[Argument] = field(default_factory=list)


def build_dynamic_program(graph: Graph, platform: Platform, constraints: Constraints) -> Program:
    target = cast(CpuTarget, platform.target)
    # As on CpuRef, no kernel writes directly into the columns of a concatenation.
    aliases = Aliases(graph, replace(platform, backend=Backend.CPU_REF))
    if control_flow := [node for node in aliases.nodes if isinstance(node.operation, ControlFlow)]:
        raise SymbolicSizeError(f"no kernel runs {control_flow[0].operation.name} in a graph with dynamic axes")
    tiled = {node: tiles for node in aliases.nodes if (tiles := tile_node(node, target))}
    nests = {node: list_nest_launches(node) for node in aliases.nodes if node not in tiled}
    _guard_shapes(graph)
    built = dict(zip(tiled, _build_tile_kernels(list(tiled.values()), platform), strict=True))
    steps = list[_Step]()
    for node in aliases.nodes:
        if node in tiled:
            steps += [_create_tile_step(node, *variant) for variant in built[node]]
        else:
            is_checked = bool(node.operation.allows_float16)
            steps += [_Step(node, NestSpec(x.nest, is_checked), x.arguments) for x in nests[node]]
    dynamic_kernels = build_dynamic_kernels((step.spec for step in steps), platform)
    kernels = {x.kernel.name: x.kernel for variants in built.values() for _, x in variants}
    kernels |= {x.kernel.name: x.kernel for x in dynamic_kernels.values()}
    if any(kernel.threaded for kernel in kernels.values()):
        kernels[INIT_THREAD_POOL] = compile_thread_pool(target.triple)
    linker, indices = _Linker(graph, aliases, steps), {name: index for index, name in enumerate(kernels)}
    launches = []
    for step in steps:
        kernel = dynamic_kernels[step.spec]
        launches.append(Launch(indices[kernel.kernel.name], linker.link_arguments(step, kernel), step.node.name))
    output_shapes = [value.shape for value in graph.outputs]
    shape_program = linker.registers.build_program(constraints.guards.values(), output_shapes, linker.workspace_size)
    inputs, outputs = ([_erase_sizes(value.info) for value in values] for values in (graph.inputs, graph.outputs))
    inputs += [
        TensorInfo([len(shape_program.initial_registers)], DataType.SIGNED64),
        TensorInfo([0], DataType.QASYMM_U8),
    ]
    arena_size = linker.scratch.offset + max((kernel.scratch_size for kernel in kernels.values()), default=0)
    memory = memoryview(linker.constants.constants).toreadonly(), arena_size
    program = Program(platform, inputs, outputs, list(kernels.values()), launches, *memory)
    statuses = {"assertions": list(linker.assertions.values()), "overflow_labels": list(linker.overflow_flags)}
    return add_entry_function(msgspec.structs.replace(program, shape_program=shape_program, **statuses), target)


def _guard_shapes(graph: Graph) -> None:
    """Whatever the importer has checked, no kernel may get a negative size."""
    for shape in filter(is_symbolic, dict.fromkeys(value.shape for value in graph.values)):
        for size in shape:
            require_nonnegative(size)
    for count in filter(is_symbolic, dict.fromkeys(math.prod(value.shape) for value in graph.values)):
        require_nonnegative(ELEMENT_LIMIT - count, f"no tensor has more than {ELEMENT_LIMIT:,} elements")


def _erase_sizes(info: TensorInfo) -> TensorInfo:
    return replace(info, shape=tuple(0 if is_symbolic(size) else size for size in info.shape), constant=False)


def _build_tile_kernels(nodes: Sequence[TiledNode], platform: Platform) -> list[list[tuple[TiledNode, BuiltKernel]]]:
    """Returns each node's variants. For any shape, only one of them has iterations."""
    one_thread = replace(platform, threads=1)
    specs = [KernelSpec(x.node, one_thread if x.tiling.is_parallel else platform, None, x.has_limit) for x in nodes]
    knobs = [find_operation_knobs(spec.node.operation, spec.platform) for spec in specs]
    row_knobs = list(map(select_row_knobs, nodes, specs))
    for index, node in enumerate(nodes):
        if row_knobs[index]:
            knobs[index] = InheritedKnobs({**row_knobs[index], **knobs[index]})
        if node.has_limit and not node.tiling.is_parallel:  # The weights are large, and few pixels may be valid.
            knobs[index] = InheritedKnobs(knobs[index], share="channels", prefetch="early")
    generated: KernelCache = {}
    return [
        add_single_row_kernel(node, built, specs[index], knobs[index], generated)
        if row_knobs[index]
        else [(node, built)]
        for index, (node, built) in enumerate(zip(nodes, build_kernels(specs, knobs, generated), strict=True))
    ]


def _create_tile_step(node: Node[Any], tiled: TiledNode, built: BuiltKernel) -> _Step:
    values = [*node.inputs, *node.outputs]
    sources = [*built.sources, *range(len(node.inputs), len(values)), *built.tables]
    operands = tuple(tiled.operands[source] if isinstance(source, int) else None for source in sources)
    result, kernel = tiled.operands[-1], built.kernel
    pixel_elements = result.pixel_bytes // len(result.fill) if result and tiled.has_limit else 0
    call = TileCall(
        kernel.name, operands, len(built.sources), kernel.scratch_size, kernel.checks_overflow, pixel_elements
    )
    tensors = [values[x] if isinstance(x, int) else _wrap_array(x) for x in sources]
    return _Step(node, TileSpec(tiled.tiling, call), [(value, 0) for value in tensors])


def _wrap_array(array: np.ndarray) -> Value:
    return make_constant(array, TensorInfo([array.nbytes], DataType.QASYMM_U8))


class _Linker:
    """The arena holds the statuses and the kernels' scratch memory. Intermediate tensors are in the workspace."""

    def __init__(self, graph: Graph, aliases: Aliases, steps: Sequence[_Step]) -> None:
        self._aliases, self.constants = aliases, ConstantLayout()
        self.registers = RegisterFile([value.shape for value in graph.inputs])
        self.assertions = collect_assertions(graph, aliases)
        self._register_region, self._workspace = (Region("input", len(graph.inputs) + i, 0, 0) for i in range(2))
        self._regions = {value: Region("input", slot, 0, 0) for slot, value in enumerate(graph.inputs)}
        self._regions |= {value: Region("output", slot, 0, 0) for slot, value in enumerate(aliases.outputs)}
        self._regions |= {value: Region("arena", 0, i * STATUS_STRIDE, 0) for i, value in enumerate(self.assertions)}
        labels = dict.fromkeys(step.node.name for step in steps if step.node.operation.allows_float16)
        flags = enumerate(labels, flags_start := len(self.assertions) * STATUS_STRIDE)
        self.overflow_flags = {label: Region("arena", 0, offset, 1) for offset, label in flags}
        self.scratch = Region("arena", 0, round_up(flags_start + len(labels), ALIGNMENT), 0)
        intervals = dict[Value, LiveInterval]()
        for index, step in enumerate(steps):
            for root, _ in map(aliases.find_root, (*step.node.inputs, *step.node.outputs)):
                if root not in self._regions and root.array is None:
                    intervals.setdefault(root, LiveInterval(root.info.get_num_bytes(), index, index)).last = index
        self._offsets, self.workspace_size = allocate_workspace(intervals, self.registers)

    def link_arguments(self, step: _Step, kernel: DynamicKernel) -> list[Region]:
        """See `DynamicBuilder`."""
        locations = [self._locate_argument(*argument) for argument in step.arguments]
        flags = [self.overflow_flags[step.node.name]] if step.node.operation.allows_float16 else []
        if isinstance(step.spec, TileSpec):
            locations += [(region, self.registers.emit_size(0)) for region in (self.scratch, *flags)]
        indices = [*(register for _, register in locations), *map(self.registers.emit_size, kernel.sizes)]
        index_region = self.constants.add_constant(np.array(indices, np.int32))
        regions = [self._register_region, index_region, *(region for region, _ in locations)]
        return regions + flags * kernel.kernel.checks_overflow

    def _locate_argument(self, value: Value | None, start: int) -> tuple[Region, int]:
        """A region, and the register of a byte offset in it."""
        if value is None:
            return self._workspace, self.registers.emit_size(start)
        root, offset = self._aliases.find_root(value)
        register = self.registers.emit_size(offset + start * value.info.dtype.itemsize)
        if root.array is not None:
            return self.constants.add_constant(root.array), register
        if root in self._regions:
            return self._regions[root], register
        return self._workspace, self.registers.emit_instruction("+", self._offsets[root], register)
