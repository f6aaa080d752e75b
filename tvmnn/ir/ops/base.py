"""The base classes of graph operators."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import auto
from typing import Any, ClassVar, Self

import msgspec
import numpy as np

from tvmnn.ir.scalar_expr import Op, ScalarExpr
from tvmnn.ir.shapes import ELEMENT_LIMIT, check_argument
from tvmnn.support.errors import UnimplementedError
from tvmnn.support.serialization import NamedEnum
from tvmnn.support.sizes import is_symbolic
from tvmnn.tensors import TensorInfo

PRIMITIVES: dict[str, type["PrimitiveOp"]] = {}


@dataclass(frozen=True)
class BaseOp:
    """A node's operator, with the types of its tensors: a layer, or a primitive."""

    inputs: tuple[TensorInfo, ...] = field(default=(), kw_only=True)
    outputs: tuple[TensorInfo, ...] = field(default=(), kw_only=True)

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def is_exact(self) -> bool:
        """Whether every back end and schedule must give bit-identical values."""
        return False

    def bind_types(self, inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]) -> Self:
        return replace(self, inputs=tuple(inputs), outputs=tuple(outputs))

    def check_supported(self) -> None:
        """Raises UnimplementedError for an operator that is valid but unsupported."""
        for info in (*self.inputs, *self.outputs):
            if not is_symbolic(info.shape) and info.get_num_elements() > ELEMENT_LIMIT:
                raise UnimplementedError(f"{info} exceeds the limit of {ELEMENT_LIMIT:,} elements")

    def __str__(self) -> str:
        return f"{self.name} {', '.join(map(str, self.inputs))} -> {', '.join(map(str, self.outputs))}"


@dataclass(frozen=True)
class Operand:
    """The operator's input at index `slot`. If it is a constant, a schedule may repack its `values`."""

    info: TensorInfo
    slot: int
    values: np.ndarray | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class PrimitiveOp(BaseOp):
    """An operator that needs at most one kernel. A subclass is registered and serialized under its class name."""

    primitive: str = field(default="", kw_only=True, repr=False)
    #: Whether the kernel may compute in float16, and must report an overflow. `UNSET` is false, and is not serialized.
    allows_float16: bool | msgspec.UnsetType = field(default=msgspec.UNSET, kw_only=True, repr=False)

    #: Whether it compiles to a kernel, which can be tuned.
    is_kernel: ClassVar[bool] = True
    _constants: ClassVar[Mapping[int, np.ndarray]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        PRIMITIVES[cls.__name__] = cls

    def __post_init__(self) -> None:
        object.__setattr__(self, "primitive", type(self).__name__)

    @property
    def result(self) -> TensorInfo:
        return self.outputs[0]

    @property
    def operands(self) -> tuple[Operand, ...]:
        """A constant input's values are zeros until `bind_constants` sets them."""

        def get_values(slot: int, info: TensorInfo) -> Any:
            if slot in self._constants or not info.constant:
                return self._constants.get(slot)
            return np.broadcast_to(np.zeros((), info.dtype), info.shape)

        return tuple(Operand(info, slot, get_values(slot, info)) for slot, info in enumerate(self.inputs))

    def bind_constants(self, constants: Mapping[int, np.ndarray]) -> Self:
        """Returns a copy whose operands have `constants`, keyed by slot. The other inputs are not constant."""
        inputs = [replace(info, constant=slot in constants) for slot, info in enumerate(self.inputs)]
        bound = self.bind_types(inputs, self.outputs)
        object.__setattr__(bound, "_constants", constants)
        return bound

    def has_valid_shapes(self) -> bool:
        raise UnimplementedError(f"{self.name} is not a concrete primitive")

    def check_shapes(self) -> None:
        """Validates an operator that was deserialized, or whose tensor infos a user supplied."""
        inputs, outputs = (" and ".join(str(info.shape) for info in infos) for infos in (self.inputs, self.outputs))
        reason = f"{self.name}: output shape {outputs} does not match input shapes {inputs}"
        check_argument(self.has_valid_shapes(), reason)


@dataclass(frozen=True)
class UnaryOp(PrimitiveOp):
    """Its result comes from the elements of input 0."""

    @property
    def source(self) -> TensorInfo:
        return self.inputs[0]

    @property
    def is_same_format(self) -> bool:
        """Whether a stored input value can be stored in the output without requantization."""
        return self.source.is_type_space_match(self.result)


class NanPolicy(NamedEnum):
    """How a maximum or a minimum handles NaN."""

    PROPAGATE = auto()  # Any NaN gives NaN, as in NumPy.
    IGNORE = auto()  # NaN is skipped, as in Arm NN. An all-NaN input gives the identity, which is infinite.
    IGNORE_UNLESS_ALL = auto()  # NaN is skipped, but an all-NaN input gives NaN, as in IEEE's maxNum.


class ReduceOp(NamedEnum):
    SUM = auto()
    PRODUCT = auto()
    MAXIMUM = auto()
    MINIMUM = auto()
    MEAN = auto()
    ROOT_MEAN_SQUARE = auto()

    @property
    def is_extremum(self) -> bool:
        return self in (ReduceOp.MAXIMUM, ReduceOp.MINIMUM)

    def build_expr(self, dtype: str, nan_policy: NanPolicy = NanPolicy.PROPAGATE) -> ScalarExpr:
        """Combines the accumulator, operand 0, with a term, operand 1."""
        accumulator, term = ScalarExpr.operand(0, dtype), ScalarExpr.operand(1, dtype)
        if not self.is_extremum:
            return accumulator * term if self is ReduceOp.PRODUCT else accumulator + term
        if nan_policy is not NanPolicy.PROPAGATE and "float" in dtype:
            is_better = term > accumulator if self is ReduceOp.MAXIMUM else term < accumulator
            is_better = is_better if nan_policy is NanPolicy.IGNORE else is_better | accumulator.is_nan()
            return is_better.select(term, accumulator)
        return accumulator.apply_op(Op[self.name], term)

    def get_identity(self, dtype: str, nan_policy: NanPolicy = NanPolicy.PROPAGATE) -> float:
        if not self.is_extremum:
            return int(self is ReduceOp.PRODUCT)
        if nan_policy is NanPolicy.IGNORE_UNLESS_ALL and "float" in dtype:
            return np.nan
        limits = (-np.inf, np.inf) if "float" in dtype else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return limits[self is ReduceOp.MINIMUM]
