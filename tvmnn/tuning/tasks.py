"""Turns what a user passes to `tune` into distinct graphs and kernels."""

import functools
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tvmnn.armnn.workloads.kernels import build_tuning_graph
from tvmnn.armnn.workloads.queue import QueueDescriptor, WorkloadInfo
from tvmnn.armnn.workloads.workload import CompiledWorkload
from tvmnn.compiler.chains.planner import ChainKnobs
from tvmnn.compiler.driver import lower_graph
from tvmnn.compiler.plan import ExecutionPlan
from tvmnn.compiler.plan_records import PlanSettings, describe_plan_workload, find_plan_settings, is_plan_tunable
from tvmnn.compiler.tuning_log import Record, Workload
from tvmnn.hardware.target import CpuTarget, Platform
from tvmnn.importers.jobs import read_job
from tvmnn.importers.parsed_model import Interface, Shapes
from tvmnn.ir.graph import Graph
from tvmnn.ir.ops.base import PrimitiveOp
from tvmnn.ir.ops.control_flow import iterate_nested_nodes
from tvmnn.layers import LayerType
from tvmnn.layers.accuracy import describe_mismatch
from tvmnn.layers.base import LayerOp
from tvmnn.models.loading import HasParsedModel, open_source
from tvmnn.models.model import Model
from tvmnn.passes.context import DEFAULT_OPTIONS, CompileOptions
from tvmnn.runtime.device import Device, Rotation
from tvmnn.support.errors import DataTypeError
from tvmnn.support.serialization import compute_digest

#: The settings for each of a job's graphs.
SelectedPlans = tuple[PlanSettings, ...]

#: The first candidates for a graph: no chains, and then caches that are up to 8 times smaller or larger.
CACHE_PERCENT_SWEEP = (0, 25, 400, 12, 800, 50, 200)

#: A band that runs more often in a row amortizes the first load of its weights, and is timed with them in the cache.
_MAX_REUSE_COUNT = 8
#: For whole graphs, relative to an output's maximum magnitude. Rounding differences grow faster in narrow types.
_FLOAT32_TOLERANCE, _NARROW_TOLERANCE = 1e-3, 3e-2
#: Labels and indices change where two float values are nearly equal.
_MAX_CHANGED_LABEL_FRACTION = 0.01


@dataclass
class Task:
    """A graph of one node."""

    graph: Graph
    platform: Platform  # A band of a chain is compiled for one thread, whatever the job's thread count.
    is_band: bool = False
    rotation: Rotation | None = None  # Set if the model's other weights evict this kernel's between its runs.
    #: The number of consecutive calls in each of the job's graphs, by graph index. Other threads' bands do not count.
    uses: Counter[int] = field(default_factory=Counter)

    @property
    def operation(self) -> PrimitiveOp:
        return self.graph.nodes[0].operation

    @property
    def workload(self) -> Workload:
        return self.operation

    @property
    def node_count(self) -> int:
        return len(list(iterate_nested_nodes(self.graph)))

    @property
    def size_bytes(self) -> int:
        return sum(value.info.get_num_bytes() for value in self.graph.values)

    def describe_mismatch(self, actual: np.ndarray, expected: np.ndarray, slot: int) -> str | None:
        reason = describe_mismatch(self.operation, actual, expected, slot)
        return reason and f"the output differs from CpuRef's: {reason}"

    def __str__(self) -> str:
        return "Band of " * self.is_band + str(self.operation)


class PlanTask(Task):
    """A whole lowered graph, whose knobs are `ChainKnobs`."""

    @property
    def workload(self) -> Workload:
        return describe_plan_workload(self.graph)

    def describe_mismatch(self, actual: np.ndarray, expected: np.ndarray, slot: int) -> str | None:
        """Plans round floats differently, since a band has its own tiles. Integer graphs must agree exactly."""
        infos = [value.info for node in iterate_nested_nodes(self.graph) for value in node.outputs]
        output, tolerance, max_fraction = self.graph.outputs[slot].info, 0.0, 0.0
        if any(info.data_type.is_float for info in infos):
            is_narrow = any(x.is_quantized() or (x.data_type.is_float and x.dtype.itemsize < 4) for x in infos)
            if output.is_quantized() or output.data_type.is_float:
                magnitude = np.abs(expected[np.isfinite(expected)].astype(np.float64)).max(initial=0)
                tolerance = magnitude * (_NARROW_TOLERANCE if is_narrow else _FLOAT32_TOLERANCE)
            else:
                max_fraction = _MAX_CHANGED_LABEL_FRACTION
        is_close = np.isclose(actual.astype(np.float64), expected.astype(np.float64), 0, tolerance, equal_nan=True)
        if (count := np.count_nonzero(~is_close)) <= max_fraction * expected.size:
            return None
        return f"output {slot} differs from the default plan's in {count} of {expected.size} values"

    def __str__(self) -> str:
        inputs, outputs = (
            ", ".join(str(x.info) for x in values[:1]) for values in (self.graph.inputs, self.graph.outputs)
        )
        return f"Chains of {self.node_count} layers {inputs} -> {outputs}"


@dataclass(frozen=True)
class TuningInput:
    graph: Graph
    device: Device | None = None  # The device that the workload or model was created on.
    precision: str | None = None  # Likewise.
    interface: Interface | None = None  # For a model.


def read_tuning_inputs(
    workloads: object, shapes: Shapes | None = None, signature_key: str | None = None
) -> Iterator[TuningInput]:
    """`shapes` is for models with dynamic inputs, and `signature_key` for model files."""
    match workloads:
        case CompiledWorkload(operation=operation, device=device):
            yield TuningInput(build_tuning_graph(operation, workloads.get_data().inputs), device, workloads.precision)
        case Model():
            yield TuningInput(workloads.graph(shapes), workloads.device, workloads.precision, workloads._interface)
        case Graph():
            yield TuningInput(workloads)
        case LayerOp():
            yield TuningInput(build_tuning_graph(workloads, []))
        case [LayerType() as layer_type, QueueDescriptor() as queue, WorkloadInfo() as info]:
            if getattr(queue, "layer_type", None) is not layer_type:
                raise DataTypeError(f"a {type(queue).__name__} does not describe a {layer_type.name} layer")
            yield from read_tuning_inputs((queue, info))
        case [QueueDescriptor() as queue, WorkloadInfo() as info]:
            graph = build_tuning_graph(queue.operation(info), queue.inputs)
            yield TuningInput(graph, queue.outputs[0].device if queue.outputs else None)
        case str() | os.PathLike() if Path(workloads).suffix.lower() == ".toml":
            yield from read_tuning_inputs(read_job(workloads))
        case str() | os.PathLike() | HasParsedModel():
            source, _ = open_source(workloads, signature_key)
            graph = source.build_graph(source.interface.resolve_shapes(shapes))
            precision = None if source.options == DEFAULT_OPTIONS else source.options.precision
            yield TuningInput(graph, None, precision, source.interface)
        case list() | tuple() | set() | Iterator():
            for item in workloads:
                yield from read_tuning_inputs(item, shapes, signature_key)
        case _:
            raise DataTypeError(
                "tune takes a workload, a (layer type, queue descriptor, WorkloadInfo), a model, a network, "
                f"the path of a job or a model, or a list of those, not a {type(workloads).__name__}"
            )


def extract_plan_tasks(lowered_graphs: Sequence[Graph], platform: Platform) -> list[Task]:
    """Returns the distinct graphs that have a chain for some cache size."""
    tasks: dict[Workload, Task] = {}
    for graph_index, graph in enumerate(lowered_graphs):
        plans = (ExecutionPlan(graph, platform, ChainKnobs(percent)) for percent in (100, *CACHE_PERCENT_SWEEP))
        if is_plan_tunable(graph, platform) and any(step.chain for plan in plans for step in plan.leaf_steps):
            task = PlanTask(graph, platform)
            tasks.setdefault(task.workload, task).uses[graph_index] += 1
    return list(tasks.values())


def extract_kernel_tasks(plans: Sequence[ExecutionPlan]) -> list[Task]:
    """Returns the distinct kernels of `plans`. Constants are kept, because a schedule may pack them."""
    tasks: dict[str, Task] = {}
    for graph_index, plan in enumerate(plans):
        weight_bytes = _count_evicted_weight_bytes(plan)
        band_counts = [count for step in plan.leaf_steps for count in (step.chain.band_counts if step.chain else [0])]
        for spec, band_count in zip(plan.kernels, band_counts, strict=True):
            if not (operation := spec.node.operation).is_kernel:
                continue
            call_count = band_count or 1
            is_cold = weight_bytes and spec.node.constants and call_count <= _MAX_REUSE_COUNT
            rotation = Rotation(weight_bytes, call_count) if is_cold else None
            task = Task(Graph.of(operation, spec.node.constants), spec.platform, band_count > 0, rotation)
            tasks.setdefault(compute_digest(operation, spec.platform.threads), task).uses[graph_index] += call_count
    return list(tasks.values())


def _count_evicted_weight_bytes(plan: ExecutionPlan) -> int:
    """Returns the size of a model's weights if they exceed the L2 cache, and otherwise 0."""
    target = plan.platform.target
    weight_bytes = sum({id(x): x.nbytes for spec in plan.kernels for x in spec.node.constants.values()}.values())
    is_model = sum(bool(spec.node.constants) for spec in plan.kernels) > 1
    return weight_bytes if is_model and isinstance(target, CpuTarget) and weight_bytes > target.l2_cache else 0


class TaskSource:
    """A job's tasks for each platform. Its results are deterministic, so worker processes refer to them by index."""

    def __init__(self, graphs: Sequence[Graph], options: CompileOptions) -> None:
        # The passes depend on the target, so each platform has its own kernels.
        self._lower_graphs = functools.cache(lambda platform: [lower_graph(x, platform, options) for x in graphs])
        self._tasks: dict[tuple[Platform, SelectedPlans | None], list[Task]] = {}

    def get_tasks(self, platform: Platform, selected_plans: SelectedPlans | None) -> list[Task]:
        """Returns the plan tasks for None. Otherwise returns the kernels of the plans that those tasks selected."""
        if (key := (platform, selected_plans)) not in self._tasks:
            graphs = self._lower_graphs(platform)
            if selected_plans is None:
                self._tasks[key] = extract_plan_tasks(graphs, platform)
            else:
                plans = [x.create_plan(graph, platform) for x, graph in zip(selected_plans, graphs, strict=True)]
                self._tasks[key] = extract_kernel_tasks(plans)
        return self._tasks[key]

    def select_plans(self, platform: Platform, records: Mapping[int, Record]) -> SelectedPlans:
        """`records` is keyed by graph index. Any other graph gets the plan that compiling it would use."""
        return tuple(
            PlanSettings.from_record(records[index], platform) if index in records else find_plan_settings(x, platform)
            for index, x in enumerate(self._lower_graphs(platform))
        )


def extract_tasks(graphs: Sequence[Graph], platform: Platform, options: CompileOptions = DEFAULT_OPTIONS) -> list[Task]:
    """Returns the distinct kernels that compiling `graphs` would generate."""
    source = TaskSource(graphs, options)
    return source.get_tasks(platform, source.select_plans(platform, {}))
