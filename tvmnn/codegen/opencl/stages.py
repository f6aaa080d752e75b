"""Lowers statements. Each loop nest at the top of a function is a stage, and becomes one kernel."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import tvm_ffi
from tvm import s_tir, tirx

from tvmnn.codegen.affine import AffineIndex, Atom
from tvmnn.codegen.nodes import count_elements, find_updated_buffers, make_sequence
from tvmnn.codegen.opencl.arithmetic import Arithmetic
from tvmnn.codegen.opencl.builder import OpenClBuilder, call_builtin
from tvmnn.codegen.opencl.indices import Guard
from tvmnn.codegen.opencl.memory import Memory, RegisterBuffer
from tvmnn.codegen.opencl.values import Context, ExprLowering
from tvmnn.codegen.vectors import get_dtype, get_item_size
from tvmnn.hardware.opencl_target import OpenClTarget
from tvmnn.runtime.opencl.launch import Stage
from tvmnn.runtime.program import ALIGNMENT
from tvmnn.support.errors import UnimplementedError
from tvmnn.support.integers import round_up

#: An annotation on a stage's outer loop: the size of its work groups.
WORK_GROUP = "work_group"
MAX_LANES = 16


@dataclass
class LoweredKernel:
    """The launch's arguments are the function's parameters, and then its scratch memory if it has any."""

    stages: list[tuple[Stage, tirx.PrimFunc]] = field(default_factory=list)
    features: set[str] = field(default_factory=set)
    scratch_size: int = 0
    scalar_fallbacks: set[str] = field(default_factory=set)
    has_tiles: bool = False


def lower_stages(name: str, function: tirx.PrimFunc, tables: list[np.ndarray], target: OpenClTarget) -> LoweredKernel:
    """The last parameters of `function` hold `tables`. A stage's outer parallel loops index its work items."""
    keeps_float64 = "float64" in map(get_dtype, function.params[: -len(tables) or None])
    if keeps_float64 and "fp64" not in target.features:
        raise UnimplementedError(f"{target.device or target.name} has no float64 (cl_khr_fp64): use float32 or CpuAcc")
    lowered, root = LoweredKernel(), function.body.block
    layout = _Layout(function.params, tables, lowered)
    for body in tirx.stmt_list(root.body):
        stage = _Stage(Context(Arithmetic(OpenClBuilder(), target, lowered.features, keeps_float64)), layout)
        stage.declare_buffers([*function.params, *root.alloc_buffers])
        if built := stage.build_kernel(f"{name}_{len(lowered.stages)}", body):
            lowered.stages.append(built)
            lowered.scalar_fallbacks |= stage.memory.scalar_fallbacks
    return lowered


class _Layout:
    """Assigns each global buffer to an argument of its own, or to an offset in the scratch memory."""

    def __init__(self, parameters: Sequence[tirx.Var], tables: Sequence[np.ndarray], lowered: LoweredKernel) -> None:
        self.lowered = lowered
        self._argument_indices = {parameter: index for index, parameter in enumerate(parameters)}
        self._tables = dict(zip(parameters[len(parameters) - len(tables) :], tables, strict=True))
        self._memories: dict[tirx.Var, Memory] = {}

    def get_memory(self, buffer: tirx.Var, element: str) -> Memory:
        if buffer not in self._memories:
            size, table = count_elements(buffer), self._tables.get(buffer)
            if buffer in self._argument_indices:
                has_bounds = table is not None and table.size and element == "int32"
                bounds = (int(table.min()), int(table.max())) if has_bounds else None  # type: ignore[union-attr]
                self._memories[buffer] = Memory(self._argument_indices[buffer], 0, element, size, bounds)
            else:
                self._memories[buffer] = Memory(len(self._argument_indices), self.lowered.scratch_size, element, size)
                self.lowered.scratch_size += round_up(max(size, 1) * get_item_size(element), ALIGNMENT)
        return self._memories[buffer]


class _Stage:
    def __init__(self, context: Context, layout: _Layout) -> None:
        self.context, self.layout = context, layout
        self.builder, self.indexer, self.memory = context.builder, context.indexer, context.memory

    def declare_buffers(self, buffers: Sequence[tirx.Var]) -> None:
        for buffer in buffers:
            element = self.context.arithmetic.get_storage_dtype(get_dtype(buffer))
            if buffer.ty.storage_scope == "local":
                self.context.buffers[buffer] = RegisterBuffer(self.builder, element)
            else:
                self.context.buffers[buffer] = self.layout.get_memory(buffer, element)

    def build_kernel(self, name: str, body: tirx.Stmt) -> tuple[Stage, tirx.PrimFunc] | None:
        group = int(body.annotations.get(WORK_GROUP, 1)) if isinstance(body, tirx.For) else 1
        grid = []
        while isinstance(body, tirx.For) and body.kind == tirx.ForKind.PARALLEL:
            grid.append((body.loop_var, int(body.extent)))
            body = body.body
        items = math.prod(extent for _, extent in grid)
        if not items:
            return None
        allocations = list[tirx.Var]()
        tvm_ffi.structural_walk(body, [(tirx.AllocBuffer, lambda node: allocations.append(node.buffer))])
        self.declare_buffers(allocations)
        self.memory.updated_buffers.update(self.context.buffers[buffer] for buffer in find_updated_buffers(body))
        item = tirx.Var("item", "int32")
        quotient, indices = Atom(item, 0, items - 1).index, {}
        for var, extent in reversed(grid):
            indices[var] = [self.indexer.floor_mod(quotient, extent)]
            quotient = self.indexer.floor_divide(quotient, extent)
        self._lower_statement(body, ExprLowering(self.context, 1, indices, {}), [Guard()])
        self.memory.flush_accesses()
        work = tirx.IfThenElse(item < items, make_sequence(self.builder.declarations + self.builder.statements), None)
        start = tirx.Bind(item, call_builtin("get_global_id", "uint64", tirx.const(0)).astype("int32"))
        arguments = sorted(self.memory.parameters)
        parameters = [parameter for index in arguments for parameter in self.memory.parameters[index]]
        return Stage(name, arguments, items, group), tirx.PrimFunc(parameters, make_sequence([start, work]))

    def _lower_statement(self, node: tirx.Stmt, values: ExprLowering, guards: list[Guard]) -> None:
        if isinstance(node, tirx.SeqStmt):
            for child in node.seq:
                self._lower_statement(child, values, guards)
                values = values.bind_indices({})  # A store may have changed what a load gives.
        elif isinstance(node, tirx.For):
            self._lower_loop(node, values, guards)
        elif isinstance(node, s_tir.SBlockRealize):
            self._lower_block(node, values, guards)
        elif isinstance(node, tirx.BufferStore):
            self._lower_store(node, values, guards)
        elif isinstance(node, tirx.Bind):
            values.bindings[node.var] = self.builder.bind_value(values.lower_expr(node.value))
        elif isinstance(node, tirx.IfThenElse):
            condition = values.lower_expr(node.condition)
            cases = [case and self._lower_nested(case, values, guards) for case in (node.then_case, node.else_case)]
            self.builder.add_statements(tirx.IfThenElse(condition, *cases))
        elif isinstance(node, tirx.While):
            self._lower_while(node, values, guards)
        elif not isinstance(node, tirx.Evaluate | tirx.AllocBuffer):
            raise UnimplementedError(f"GpuAcc cannot run a {type(node).__name__} statement")

    def _lower_nested(self, node: tirx.Stmt, values: ExprLowering, guards: list[Guard]) -> tirx.Stmt:
        self.memory.flush_accesses()
        with self.builder.open_scope() as statements:
            self._lower_statement(node, values.bind_indices({}), guards)
            self.memory.flush_accesses()
        return make_sequence(statements)

    def _lower_while(self, loop: tirx.While, values: ExprLowering, guards: list[Guard]) -> None:
        """A lowered condition is several statements, so they update a flag before the loop and after its body."""
        flag = tirx.decl_buffer((1,), "int32", "continues", scope="local")
        registers = self.context.buffers[flag] = RegisterBuffer(self.builder, "int32")
        update = tirx.BufferStore(flag, loop.condition.astype("int32"), [0])
        self._lower_statement(update, values, guards)
        body = self._lower_nested(make_sequence([loop.body, update]), values, guards)
        self.builder.add_statements(tirx.While(registers.get_scalar() > 0, body))

    def _lower_loop(self, loop: tirx.For, values: ExprLowering, guards: list[Guard]) -> None:
        (first,), (extent,) = values.lower_index(loop.min), values.lower_index(loop.extent)
        # The accesses of an unrolled loop are merged into vectors too.
        self.layout.lowered.has_tiles |= loop.kind in (tirx.ForKind.VECTORIZED, tirx.ForKind.UNROLLED)
        if loop.kind == tirx.ForKind.VECTORIZED:
            done = 0
            while done < extent.constant:
                lanes = min(1 << (extent.constant - done).bit_length() - 1, MAX_LANES)
                indices = {loop.loop_var: [first + (done + lane) for lane in range(lanes)]}
                self._lower_statement(loop.body, values.bind_indices(indices, lanes), guards * lanes)
                done += lanes
        elif loop.kind == tirx.ForKind.UNROLLED or extent == AffineIndex(1):
            for step in range(extent.constant):
                self._lower_statement(loop.body, values.bind_indices({loop.loop_var: [first + step]}), guards)
        elif extent.high > 0:
            var = tirx.Var(self.builder.create_name("step"), "int32")
            inside = values.bind_indices({loop.loop_var: [first + Atom(var, 0, extent.high - 1).index]})
            steps, body = self.indexer.emit_index(extent), self._lower_nested(loop.body, inside, guards)
            self.builder.add_statements(tirx.For(var, 0, steps, tirx.ForKind.SERIAL, body))

    def _lower_block(self, node: s_tir.SBlockRealize, values: ExprLowering, guards: list[Guard]) -> None:
        block, block_guards = node.block, values.lower_guards(node.predicate)
        assert block_guards is not None and block.init is None, f"{block.name_hint}: init or non-affine predicate"
        self.declare_buffers(block.alloc_buffers)
        for match in block.match_buffers:
            self.context.buffers[match.buffer] = self.context.buffers[match.source.source]
        axes = {axis.var: values.lower_index(x) for axis, x in zip(block.iter_vars, node.iter_values, strict=True)}
        guards = [a & b for a, b in zip(guards, block_guards, strict=True)]
        self._lower_statement(block.body, values.bind_indices(axes), guards)

    def _lower_store(self, node: tirx.BufferStore, values: ExprLowering, guards: list[Guard]) -> None:
        buffer, value = self.context.buffers[node.buffer], values.lower_expr(node.value)
        if get_dtype(node.value) == "bool":
            value = self.context.arithmetic.cast_value(value, "bool", "uint8")
        indices = values.flatten_indices(node.buffer, node.indices)
        if isinstance(buffer, RegisterBuffer):
            # Guards only mask outputs past the end, and computing those is harmless.
            buffer.store_lanes(indices, value)
        else:
            self.memory.store_lanes(buffer, indices, self.builder.bind_value(value), guards)
