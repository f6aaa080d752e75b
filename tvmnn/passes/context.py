"""The state and the options that passes share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tvmnn.hardware.target import Platform
from tvmnn.ir.graph import Graph, Replacement
from tvmnn.ir.ops.base import PrimitiveOp
from tvmnn.ir.ops.map_reduce import MapReduce
from tvmnn.ir.values import Node, OpT, Value
from tvmnn.support.errors import InvalidArgumentError

PRECISIONS = ("float32", "float16")


@dataclass(frozen=True)
class CompileOptions:
    """The compiler's inputs other than the graph and the platform. They are part of every cache key."""

    disabled_passes: tuple[str, ...] = ()
    #: The narrowest type that float32 layers may store and compute in. Inputs and outputs keep their types.
    precision: str = "float32"

    def __post_init__(self) -> None:
        if not isinstance(self.precision, str) or self.precision not in PRECISIONS:
            raise InvalidArgumentError(f"precision must be 'float32' or 'float16', got {self.precision!r}")


DEFAULT_OPTIONS = CompileOptions()


@dataclass
class PassContext:
    graph: Graph
    platform: Platform
    options: CompileOptions
    #: Runs one primitive on the host.
    evaluate: Callable[[PrimitiveOp, Sequence[np.ndarray]], list[np.ndarray]]
    started: list[Callable[["PassContext"], object]] = field(default_factory=list)

    def lower_subgraph(self, subgraph: Graph) -> Graph:
        """A copy after the passes that have run on the enclosing graph, including the current one."""
        context = replace(self, graph=subgraph.clone_graph(), started=[])
        for run_pass in self.started:
            run_pass(context)
        return context.graph

    def get_elementwise_producer(self, value: Value) -> Node[MapReduce] | None:
        """The producer, if it is elementwise and the value has one user."""
        producer = self.graph.get_single_use_producer(value, MapReduce)
        return producer if producer and producer.operation.is_elementwise else None


#: The node's inputs are already rewritten.
Rule = Callable[[Node[OpT], PassContext], Replacement]
