"""Lowers a graph, selects each kernel's knobs, and compiles the program on a cache miss."""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tvmnn.compiler import cache
from tvmnn.compiler.chains.planner import DEFAULT_CHAIN_KNOBS
from tvmnn.compiler.debug import print_debug
from tvmnn.compiler.plan import ExecutionPlan
from tvmnn.compiler.plan_records import find_plan_settings
from tvmnn.compiler.tuning_log import find_kernel_knobs
from tvmnn.hardware.host import host_target
from tvmnn.hardware.target import Backend, Platform
from tvmnn.ir.graph import Graph
from tvmnn.ir.ops.base import PrimitiveOp
from tvmnn.ir.ops.control_flow import ControlFlow
from tvmnn.ir.printing import format_graph
from tvmnn.ir.values import Value
from tvmnn.passes import run_passes
from tvmnn.passes.context import DEFAULT_OPTIONS, CompileOptions, PassContext
from tvmnn.runtime.cpu import CpuDevice
from tvmnn.runtime.device import Executable
from tvmnn.runtime.program import Program
from tvmnn.schedules import Knobs
from tvmnn.support import forks, settings
from tvmnn.support.errors import CompileError
from tvmnn.support.serialization import compute_digest
from tvmnn.support.settings import Debug

_EVALUATOR_CACHE_SIZE = 64
#: Larger constants are mapped from the cache's file at once, so that all processes share one copy.
_MIN_REMAPPED_BYTES = 16 << 20


def compile_graph(graph: Graph, platform: Platform, options: CompileOptions = DEFAULT_OPTIONS) -> Program:
    return compile_lowered(lower_graph(graph, platform, options), platform, options)[0]


def iterate_passes(
    graph: Graph, platform: Platform, options: CompileOptions = DEFAULT_OPTIONS
) -> Iterator[tuple[str, Graph]]:
    """Yields each pass's name and the resulting graph, which is a copy of `graph` that the next pass mutates."""
    for node in graph.nodes:
        node.operation.check_supported()
    return run_passes(PassContext(graph.clone_graph(), platform, options, _evaluate_op))


def lower_graph(graph: Graph, platform: Platform, options: CompileOptions = DEFAULT_OPTIONS) -> Graph:
    """The same function, as a graph of primitives in which each node is at most one kernel."""
    for name, graph in iterate_passes(graph, platform, options):  # noqa: B020 (only the last is kept)
        print_debug(Debug.SCHEDULE, f"after {name}", functools.partial(format_graph, graph))
    for node in graph.nodes:
        node.operation.check_supported()
    return graph


def evaluate_constant(value: Value) -> np.ndarray | None:
    """Returns the contents of `value`, or None if it depends on a graph input or on a dynamic size."""
    if value.array is None and value.is_fixed:
        (folded,) = lower_graph(Graph.trace([], [value]), Platform(Backend.CPU_REF, host_target())).outputs
        if folded.array is not None:
            value.set_constant(folded.array)
    return value.array


def plan_execution(lowered: Graph, platform: Platform) -> tuple[ExecutionPlan, list[Knobs]]:
    """Returns the plan, and the tuned knobs of its kernels."""
    plan = find_plan_settings(lowered, platform).create_plan(lowered, platform)
    return plan, find_kernel_knobs(plan)


def is_tuned(plan: ExecutionPlan, knobs: Sequence[Knobs]) -> bool:
    """Whether a tuning record overrides any default of the plan or of its kernels."""
    return any(knobs) or plan.chain_knobs != DEFAULT_CHAIN_KNOBS


def compile_lowered(graph: Graph, platform: Platform, options: CompileOptions = DEFAULT_OPTIONS) -> tuple[Program, str]:
    """Returns the program and its cache key."""
    plan, knobs = plan_execution(graph, platform)
    key = cache.compute_key(graph.compute_digest(), platform, options, plan.chain_knobs, plan.cost_target, knobs)
    description = str(graph.nodes[0].operation) if len(graph.nodes) == 1 else f"{len(graph.nodes)} layers"
    state = "tuned" if is_tuned(plan, knobs) else "untuned"
    description += f" for {platform.backend.value} on {platform.target.name}, {state}"

    def compile_program() -> Program:
        from tvmnn.compiler.link import build_program

        return build_program(plan, knobs)

    return fetch_or_build_program(key, description, compile_program), key


def fetch_or_build_program(key: str, description: str, compile_program: Callable[[], Program]) -> Program:
    if program := fetch_program(key, description):
        return program
    if not settings.is_compiling_enabled():
        raise CompileError(f"TVMNN_COMPILE is off, and the cache does not hold {description}")
    with forks.compiling:
        if not (program := fetch_program(key, description)):  # Another thread may have compiled it meanwhile.
            print_debug(Debug.PROGRAMS, f"compiling: {description}")
            cache.store_program(key, program := compile_program())
            if len(program.constants) >= _MIN_REMAPPED_BYTES:
                program = cache.load_program(key) or program
    return program


def fetch_program(key: str, description: str) -> Program | None:
    # The listings of the higher debug levels only exist while compiling.
    program = cache.load_program(key) if settings.get_debug_level() < Debug.SCHEDULE else None
    if program:
        print_debug(Debug.PROGRAMS, f"cached: {description}")
    return program


def _evaluate_op(operation: PrimitiveOp, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Constants are folded by the reference kernels, so that no operation is defined twice."""
    device = CpuDevice(Backend.CPU_REF, 1)
    operation = operation.bind_constants({})
    buffers = [device.allocate(info) for info in (*operation.inputs, *operation.outputs)]
    for buffer, array in zip(buffers, arrays, strict=False):
        buffer.write(array)
    loaded = _get_evaluator_slot(compute_digest(operation))
    if not loaded:
        graph = Graph.of(operation)
        graph = lower_graph(graph, device.platform) if isinstance(operation, ControlFlow) else graph
        loaded.append(device.load(compile_lowered(graph, device.platform)[0]))
    loaded[0].bind(buffers)()
    return [buffer.read() for buffer in buffers[len(arrays) :]]


@functools.lru_cache(_EVALUATOR_CACHE_SIZE)
def _get_evaluator_slot(key: str) -> list[Executable]:
    return []
