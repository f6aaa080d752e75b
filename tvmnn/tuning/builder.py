"""The functions that the tuner runs in its worker processes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import default_rng  # Not lazily: a fork during another thread's import would deadlock the worker.

from tvmnn.compiler.chains.planner import ChainKnobs
from tvmnn.compiler.plan import ExecutionPlan
from tvmnn.hardware.target import Backend, Platform
from tvmnn.ir.graph import Graph
from tvmnn.layers.accuracy import make_random_values
from tvmnn.models.runner import Runner
from tvmnn.runtime.local import open_local_device
from tvmnn.runtime.program import Kernel, Program
from tvmnn.schedules import Knob, Knobs
from tvmnn.support.serialization import compute_digest

GeneratedKernels = dict[str, tuple[Kernel, list[np.ndarray]]]


@dataclass(frozen=True)
class Reference:
    """Inputs, and CpuRef's outputs for them. Without outputs, the default program's are the reference."""

    inputs: list[np.ndarray]
    outputs: list[np.ndarray] | None


def get_knob_space(graph: Graph, platform: Platform) -> tuple[dict[str, Sequence[Knob]], Knobs]:
    from tvmnn.schedules.select import select_schedule

    node = graph.nodes[0]
    schedule = select_schedule(node.operation.bind_constants(node.constants), platform)
    return schedule.get_search_space(), schedule.get_default_knobs()


def build_candidate(graph: Graph, platform: Platform, knobs: Knobs) -> Program:
    from tvmnn.compiler.link import build_program

    plan = ExecutionPlan(graph, platform)
    return build_program(plan, [knobs if spec.node in graph.nodes else {} for spec in plan.kernels])


def compute_plan_digest(lowered: Graph, platform: Platform, knobs: dict[str, Any]) -> str:
    """Knobs with equal digests give the same program."""
    steps = ExecutionPlan(lowered, platform, ChainKnobs(**knobs)).leaf_steps
    return compute_digest([step.chain and (step.chain.heights, repr(step.chain.rows)) for step in steps])


def build_plan(
    lowered: Graph, platform: Platform, knobs: dict[str, Any], generated: GeneratedKernels
) -> tuple[Program, GeneratedKernels]:
    """Also returns `generated`, with the new kernels added, because another worker may build the next candidate."""
    from tvmnn.compiler.link import build_program

    plan = ExecutionPlan(lowered, platform, ChainKnobs(**knobs))
    return build_program(plan, [{} for _ in plan.kernels], generated), generated


def run_reference(graph: Graph, platform: Platform) -> Reference:
    device, generator = open_local_device(Backend.CPU_REF), default_rng(0)
    inputs = [make_random_values(tensor.info, generator) for tensor in graph.inputs]
    runner = Runner(device, build_candidate(graph, device.platform, {}), len(inputs))
    return Reference(inputs, runner.run_program(inputs))
