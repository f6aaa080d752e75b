"""Tuning records of whole graphs, which select the partition into chains."""

import dataclasses
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import msgspec

from tvmnn.compiler.chains.planner import DEFAULT_CHAIN_KNOBS, ChainKnobs
from tvmnn.compiler.plan import ExecutionPlan
from tvmnn.compiler.tuning_log import PlanWorkload, Record, find_record
from tvmnn.hardware.target import Backend, CpuTarget, Platform
from tvmnn.ir.graph import Graph
from tvmnn.ir.ops.control_flow import iterate_nested_nodes
from tvmnn.ir.values import Value
from tvmnn.support import settings
from tvmnn.support.errors import IgnoredKnobWarning, InvalidArgumentError
from tvmnn.support.serialization import compute_digest, from_builtins, to_builtins

#: The values that the tuner may try for each field of `ChainKnobs`.
CHAIN_KNOB_VALUES = {
    "cache_percent": (0, 6, 12, 18, 25, 35, 50, 70, 100, 140, 200, 280, 400, 560, 800, 1600),
    "band_percent": (25, 50, 100, 150, 200, 400),
    "barrier_percent": (0, 25, 100, 400, 1600),
}
#: Target fields that describe where the threads run. The others are inputs of the cost model.
_TOPOLOGY_FIELDS = ("cores", "little_cores", "little_capacity")


@dataclass(frozen=True)
class PlanSettings:
    """The tuned inputs of an `ExecutionPlan`."""

    knobs: ChainKnobs = DEFAULT_CHAIN_KNOBS
    #: The target that the knobs were measured with. A record also matches targets that have other costs.
    cost_target: CpuTarget | None = None

    @classmethod
    def from_record(cls, record: Record | None, platform: Platform) -> Self:
        """An invalid record only warns, so that a stale log still loads."""
        if record is None:
            return cls()
        try:
            for name, value in record.knobs.items():
                if type(value) is not int or value not in CHAIN_KNOB_VALUES.get(name, ()):
                    raise InvalidArgumentError(f"the knob {name}={value!r} is not in {CHAIN_KNOB_VALUES}")
            topology = {name: getattr(platform.target, name) for name in _TOPOLOGY_FIELDS}
            target = from_builtins(to_builtins(platform.target) | record.target, CpuTarget)
        except InvalidArgumentError as error:
            warnings.warn(f"a graph's tuning record is ignored: {error}. Tune again", IgnoredKnobWarning, stacklevel=2)
            return cls()
        knobs = dataclasses.replace(DEFAULT_CHAIN_KNOBS, **{name: int(x) for name, x in record.knobs.items()})
        return cls(knobs, msgspec.structs.replace(target, **topology))

    def create_plan(self, lowered: Graph, platform: Platform) -> ExecutionPlan:
        return ExecutionPlan(lowered, platform, self.knobs, self.cost_target)


def describe_plan_workload(lowered: Graph) -> PlanWorkload:
    """Omits names, weights and quantization parameters, so that a retrained model keeps its record."""
    indices = {value: index for index, value in enumerate(x for x in lowered.values if x.array is None)}

    def describe_values(values: Iterable[Value]) -> list[object]:
        return [(indices.get(value), value.shape, value.info.data_type) for value in values]

    nodes = [
        (type(x.operation).__name__, describe_values([*x.inputs, *x.outputs])) for x in iterate_nested_nodes(lowered)
    ]
    return PlanWorkload(compute_digest(nodes, describe_values(lowered.outputs)))


def is_plan_tunable(lowered: Graph, platform: Platform) -> bool:
    return platform.backend is Backend.CPU_ACC and len(list(iterate_nested_nodes(lowered))) > 1


def find_plan_settings(lowered: Graph, platform: Platform) -> PlanSettings:
    if not (settings.is_tuning_enabled() and is_plan_tunable(lowered, platform)):
        return PlanSettings()
    return PlanSettings.from_record(find_record(describe_plan_workload(lowered), platform), platform)
