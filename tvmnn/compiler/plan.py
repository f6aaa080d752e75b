"""A lowered graph's launches, and the kernels that they need."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from msgspec.structs import replace

from tvmnn.compiler.chains.planner import DEFAULT_CHAIN_KNOBS, Chain, ChainKnobs, plan_chains
from tvmnn.compiler.memory import Aliases
from tvmnn.hardware.target import CpuTarget, Platform
from tvmnn.ir.graph import Graph
from tvmnn.ir.ops.control_flow import ControlFlow
from tvmnn.ir.values import Node
from tvmnn.schedules import Rows


class KernelSpec(NamedTuple):
    node: Node[Any]
    platform: Platform
    rows: Rows | None
    has_limit: bool = False  # See `tvmnn.codegen.dynamic.limits`.


@dataclass(frozen=True)
class Step:
    """One launch: a single node, or the nodes of a chain."""

    nodes: list[Node[Any]]
    chain: Chain | None = None
    subplans: tuple["ExecutionPlan", ...] = ()  # One for each subgraph of a control-flow node.

    @property
    def label(self) -> str:
        if not self.chain:
            return self.nodes[0].name
        return " + ".join(dict.fromkeys(name for node in self.nodes for name in node.name.split(" + ")))

    def __str__(self) -> str:
        first, last = self.nodes[0].operation, self.nodes[-1].operation
        return f"Chain of {len(self.nodes)} kernels {first.inputs[0]} -> {last.result}" if self.chain else str(first)


class ExecutionPlan:
    """`kernels` has an entry for each node of `leaf_steps`. In a chain it is one band of the node, on one thread."""

    def __init__(
        self,
        graph: Graph,
        platform: Platform,
        chain_knobs: ChainKnobs = DEFAULT_CHAIN_KNOBS,
        cost_target: CpuTarget | None = None,
    ) -> None:
        """`cost_target` replaces the platform's target in the cost model."""
        self.cost_target = cost_target or platform.target
        self.graph, self.platform, self.chain_knobs = graph, platform, chain_knobs
        self.aliases = aliases = Aliases(graph, platform)
        self.steps, self.kernels = list[Step](), list[KernelSpec]()
        cost_platform = Platform(platform.backend, self.cost_target, platform.threads)
        chains = {chain.stages[0].node: chain for chain in plan_chains(aliases, cost_platform, chain_knobs)}
        index = 0
        while index < len(aliases.nodes):
            node = aliases.nodes[index]
            if chain := chains.get(node):
                self.steps.append(Step([stage.node for stage in chain.stages], chain))
                self.kernels += self._list_band_kernels(chain)
            elif isinstance(node.operation, ControlFlow):
                subgraphs = node.operation.executed_subgraphs
                subplans = [ExecutionPlan(subgraph, platform, chain_knobs, cost_target) for subgraph in subgraphs]
                self.steps.append(Step([node], subplans=tuple(subplans)))
                self.kernels += [spec for subplan in subplans for spec in subplan.kernels]
            else:
                self.steps.append(Step([node]))
                self.kernels.append(KernelSpec(node, platform, aliases.rows.get(node)))
            index += len(self.steps[-1].nodes)

    def _list_band_kernels(self, chain: Chain) -> Iterator[KernelSpec]:
        """All the bands of a stage share one fetch of its weights, as if each had more memory bandwidth."""
        target = cast(CpuTarget, self.platform.target)
        for stage, height, rows in zip(chain.stages, chain.heights, chain.rows, strict=True):
            bandwidth = target.memory_bytes_per_cycle * max(max(map(len, rows)) / height, 1)
            platform = Platform(self.platform.backend, replace(target, memory_bytes_per_cycle=bandwidth))
            yield KernelSpec(stage.create_band_node(height), platform, self.aliases.rows.get(stage.node))

    @property
    def leaf_steps(self) -> list[Step]:
        """`steps`, with each control-flow step replaced by those of its subplans."""
        steps: list[Step] = []
        for step in self.steps:
            steps += [leaf for plan in step.subplans for leaf in plan.leaf_steps] if step.subplans else [step]
        return steps
