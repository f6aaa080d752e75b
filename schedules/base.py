"""The schedule interface: knobs, their defaults, and the loop nest that they produce."""

import functools
import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import tvm
from tvm import s_tir, tirx
from tvm.tirx.transform.common import BufferReplacer

from tvmnn.compute import Expression, express_primitive
from tvmnn.hardware.target import Target
from tvmnn.ir.ops.base import PrimitiveOp
from tvmnn.schedules import InheritedKnobs, Knob, Knobs, Rows
from tvmnn.support.errors import IgnoredKnobWarning

P = TypeVar("P", bound=PrimitiveOp)
T = TypeVar("T", bound=Target)

#: For each knob: its default, and the values that the tuner may try.
KnobSpecs = dict[str, tuple[Knob, Sequence[Knob]]]


@dataclass(frozen=True)
class Scheduled:
    expression: Expression
    module: tvm.IRModule
    checks_overflow: bool = False
    has_limit: bool = False  # See `tvmnn.codegen.dynamic.limits`.

    def with_row_stride(self, rows: Rows) -> "Scheduled":
        """Gives the output the stride of `rows`. Its trailing axes must form one row."""
        function = self.module["main"]
        dense = function.params[len(self.expression.inputs)]
        sizes = [int(size) for size in dense.ty.shape]
        strides = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
        assert rows.width in (*strides, math.prod(sizes))
        strides = [stride // rows.width * rows.stride if stride >= rows.width else stride for stride in strides]
        strided = tirx.decl_buffer(sizes, str(dense.ty.dtype), dense.name, strides=strides, layout=None)
        return Scheduled(self.expression, tvm.IRModule({"main": BufferReplacer({dense: strided})(function)}))

    def format_module(self) -> str:
        return str(self.module.script())


class Schedule(ABC, Generic[P, T]):
    """Every combination of knob values must give a correct result."""

    def __init__(self, op: P, target: T, threads: int) -> None:
        self.op, self.target, self.threads = op, target, threads

    @classmethod
    def is_applicable(cls, op: P, target: T) -> bool:
        return True

    @abstractmethod
    def define_knobs(self) -> KnobSpecs:
        """The defaults depend on the shapes of `op` and the attributes of `target`."""

    def define_common_knobs(self) -> KnobSpecs:
        """The knobs common to all schedules of a target kind."""
        return {}

    def get_search_space(self) -> dict[str, Sequence[Knob]]:
        """The candidate values of each knob, including its default."""
        return {name: list(dict.fromkeys([*values, default])) for name, (default, values) in self._knob_specs.items()}

    def get_default_knobs(self) -> Knobs:
        return {name: default for name, (default, _) in self._knob_specs.items()}

    @functools.cached_property
    def _knob_specs(self) -> KnobSpecs:
        return self.define_knobs() | self.define_common_knobs()

    @abstractmethod
    def apply_knobs(self, knobs: dict[str, Any]) -> Scheduled:
        """May substitute an equivalent tensor expression."""

    def complete_knobs(self, knobs: Knobs) -> Knobs:
        """The defaults, overridden by `knobs`. An invalid knob only warns, so that a stale record still loads."""
        space, completed = self.get_search_space(), self.get_default_knobs()
        for name, value in knobs.items():
            if value in space.get(name, ()):
                completed[name] = space[name][space[name].index(value)]
                continue
            if isinstance(knobs, InheritedKnobs):
                continue
            expected = f"its values are {list(space[name])}" if name in space else f"its knobs are {list(space)}"
            message = f"{type(self).__name__} ignores the knob {name}={value!r}: {expected}"
            warnings.warn(f"{message}. If it comes from a tuning record, tune again", IgnoredKnobWarning, stacklevel=2)
        return completed


class Unscheduled(Schedule[PrimitiveOp, Target]):
    """The primitive's reference expression, with no loop transformations."""

    def define_knobs(self) -> KnobSpecs:
        return {}

    def apply_knobs(self, knobs: dict[str, Any]) -> Scheduled:
        expression = express_primitive(self.op)
        return Scheduled(expression, s_tir.Schedule(expression.to_prim_func()).mod)
