"""Serializable scalar expressions. Python's operators build them, and `tvmnn.compute.scalar_expr` lowers them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import auto
from typing import cast

import numpy as np

from tvmnn.support.serialization import NamedEnum
from tvmnn.support.sizes import SymbolicSize
from tvmnn.tensors import DataType, TensorInfo


class Op(NamedEnum):
    """The arguments of an operation share its type, unless a comment says otherwise."""

    OPERAND = auto()
    CONSTANT = auto()
    CAST = auto()
    REINTERPRET = auto()
    DEQUANTIZE = auto()  # (quantized value, scale, offset), the last two being constants
    QUANTIZE = auto()  # (float32, scale, offset); it saturates, and ties round away from zero
    QUANTIZE_TO_EVEN = auto()
    SELECT = auto()  # (bool, if true, if false)
    CLAMP = auto()  # (value, low, high), the last two being constants that may be infinite
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()  # Integers round towards zero, and give 0 for a divisor of 0.
    UNCHECKED_DIVIDE = auto()  # An integer divisor must not be 0 or -1.
    FLOOR_DIVIDE = auto()
    FLOOR_MOD = auto()
    TRUNCATED_MOD = auto()  # Of floats, as C's fmod.
    MINIMUM = auto()  # NaN propagates, here and in MAXIMUM.
    MAXIMUM = auto()
    POWER = auto()
    NEGATE = auto()
    ABS = auto()
    FLOOR = auto()
    CEIL = auto()
    TRUNCATE = auto()
    ROUND = auto()  # Ties round to even.
    SQRT = auto()
    EXP = auto()
    LOG = auto()
    TANH = auto()
    SIGMOID = auto()
    ERF = auto()
    SIN = auto()
    COS = auto()
    TAN = auto()
    EXPM1 = auto()
    LOG1P = auto()
    LOG2 = auto()
    LOG10 = auto()
    LOG_ADD_EXP = auto()
    ASIN = auto()
    ACOS = auto()
    ATAN = auto()
    ATAN2 = auto()
    SINH = auto()
    COSH = auto()
    ASINH = auto()
    ACOSH = auto()
    ATANH = auto()
    HYPOT = auto()
    COPY_SIGN = auto()
    NEXT_AFTER = auto()
    BIT_AND = auto()
    BIT_OR = auto()
    BIT_XOR = auto()
    SHIFT_LEFT = auto()
    SHIFT_RIGHT = auto()
    LESS = auto()  # This and all that follow give a bool.
    LESS_EQUAL = auto()
    EQUAL = auto()
    IS_NAN = auto()
    SIGN_BIT = auto()
    AND = auto()
    OR = auto()
    NOT = auto()


_PREDICATES = frozenset(list(Op)[list(Op).index(Op.LESS) :])
_COSTS = {Op.OPERAND: 1, Op.CONSTANT: 0, Op.DIVIDE: 4, Op.SQRT: 4, Op.POWER: 40, Op.TRUNCATED_MOD: 40}
_COSTS |= {Op.FLOOR_DIVIDE: 30, Op.FLOOR_MOD: 30}
_COSTS |= dict.fromkeys(list(Op)[list(Op).index(Op.EXP) : list(Op).index(Op.HYPOT) + 1], 20)


@dataclass(frozen=True)
class ExprNode:
    op: Op
    dtype: str
    arguments: tuple[int, ...] = ()  # The indices of earlier nodes.
    literal: str = ""  # A constant, or an operand's slot. As text, infinity and -0.0 survive JSON and `==`.

    @property
    def literal_value(self) -> float:
        return float(self.literal) if self.op is Op.CONSTANT and "float" in self.dtype else int(self.literal)


def _make_unary_method(op: Op) -> Callable[["ScalarExpr"], "ScalarExpr"]:
    return lambda self: self.apply_op(op)


def _make_binary_method(op: Op) -> Callable[["ScalarExpr", "ScalarExpr | float"], "ScalarExpr"]:
    return lambda self, other: self.apply_op(op, other)


@dataclass(frozen=True)
class ScalarExpr:
    """Its value is that of its last node. `nodes` has no duplicates and no dead nodes."""

    nodes: tuple[ExprNode, ...]

    @classmethod
    def operand(cls, slot: int, dtype: str) -> "ScalarExpr":
        return cls((ExprNode(Op.OPERAND, dtype, literal=str(slot)),))

    @classmethod
    def constant(cls, value: float, dtype: str) -> "ScalarExpr":
        if isinstance(value, SymbolicSize):  # It takes the place of the text, so `literal_value` raises.
            return cls((ExprNode(Op.CONSTANT, dtype, literal=cast(str, value)),))
        with np.errstate(over="ignore"):
            scalar = float(np.dtype(dtype).type(value)) if "float" in dtype else int(value)
        return cls((ExprNode(Op.CONSTANT, dtype, literal=repr(scalar)),))

    @property
    def dtype(self) -> str:
        return self.nodes[-1].dtype

    @property
    def op(self) -> Op:
        return self.nodes[-1].op

    @property
    def literal_value(self) -> float:
        """The value of a constant, or the slot of an operand."""
        return self.nodes[-1].literal_value

    @property
    def cost(self) -> int:
        """The estimated cost, in simple operations."""
        return sum(_COSTS.get(node.op, 1) for node in self.nodes)

    @property
    def arguments(self) -> list["ScalarExpr"]:
        """The arguments of the last node, as expressions."""
        return [ScalarExpr(self.nodes[: index + 1]).substitute_operands({}) for index in self.nodes[-1].arguments]

    def apply_op(self, op: Op, *others: "ScalarExpr | float", dtype: str | None = None) -> "ScalarExpr":
        """Applies `op` to this expression and `others`. Python scalars take this expression's dtype."""
        node_indices: dict[ExprNode, int] = {}
        arguments = tuple(_coerce_operand(x, self.dtype)._merge_into(node_indices, {}) for x in (self, *others))
        dtype = dtype or ("bool" if op in _PREDICATES else self.dtype)
        return ScalarExpr((*node_indices, ExprNode(op, dtype, arguments)))

    def substitute_operands(self, operands: Mapping[int, "ScalarExpr"]) -> "ScalarExpr":
        """Replaces the operand at each slot in `operands` with the mapped expression."""
        node_indices: dict[ExprNode, int] = {}
        self._merge_into(node_indices, operands)
        return ScalarExpr(tuple(node_indices))

    def _merge_into(self, node_indices: dict[ExprNode, int], operands: Mapping[int, "ScalarExpr"]) -> int:
        live_indices = {len(self.nodes) - 1}
        for index in reversed(range(len(self.nodes))):
            if index in live_indices:
                live_indices.update(self.nodes[index].arguments)
        new_indices: dict[int, int] = {}
        for index in sorted(live_indices):
            node = self.nodes[index]
            if node.op is Op.OPERAND and node.literal_value in operands:
                new_indices[index] = operands[int(node.literal_value)]._merge_into(node_indices, {})
            else:
                remapped = ExprNode(node.op, node.dtype, tuple(new_indices[i] for i in node.arguments), node.literal)
                new_indices[index] = node_indices.setdefault(remapped, len(node_indices))
        return new_indices[len(self.nodes) - 1]

    def cast(self, dtype: str) -> "ScalarExpr":
        if dtype == "bool" != self.dtype:
            return ~self.equals(0)
        return self if dtype == self.dtype else self.apply_op(Op.CAST, dtype=dtype)

    def select(self, if_true: "ScalarExpr | float", if_false: "ScalarExpr | float") -> "ScalarExpr":
        """At least one of `if_true` and `if_false` must be a ScalarExpr."""
        dtype = next(branch.dtype for branch in (if_true, if_false) if isinstance(branch, ScalarExpr))
        return self.apply_op(Op.SELECT, _coerce_operand(if_true, dtype), _coerce_operand(if_false, dtype), dtype=dtype)

    def clamp(self, low: float = -np.inf, high: float = np.inf) -> "ScalarExpr":
        return self if (low, high) == (-np.inf, np.inf) else self.apply_op(Op.CLAMP, low, high)

    __add__ = __radd__ = _make_binary_method(Op.ADD)
    __sub__ = _make_binary_method(Op.SUBTRACT)
    __mul__ = __rmul__ = _make_binary_method(Op.MULTIPLY)
    __truediv__ = _make_binary_method(Op.DIVIDE)
    __le__ = _make_binary_method(Op.LESS_EQUAL)
    __xor__ = _make_binary_method(Op.BIT_XOR)
    __lshift__ = _make_binary_method(Op.SHIFT_LEFT)
    __rshift__ = _make_binary_method(Op.SHIFT_RIGHT)
    equals = _make_binary_method(Op.EQUAL)
    copy_sign = _make_binary_method(Op.COPY_SIGN)
    __neg__ = _make_unary_method(Op.NEGATE)
    __abs__ = _make_unary_method(Op.ABS)
    __invert__ = _make_unary_method(Op.NOT)
    is_nan = _make_unary_method(Op.IS_NAN)

    def __rsub__(self, other: float) -> "ScalarExpr":
        return _coerce_operand(other, self.dtype) - self

    def __rtruediv__(self, other: float) -> "ScalarExpr":
        return _coerce_operand(other, self.dtype) / self

    def __lt__(self, other: "ScalarExpr | float") -> "ScalarExpr":
        # TVM's analyzer fails on the constraint that an unsigned value is below 0.
        return self.apply_op(Op.LESS, self if self.dtype.startswith("uint") and other == 0 else other)

    def __gt__(self, other: "ScalarExpr | float") -> "ScalarExpr":
        return _coerce_operand(other, self.dtype) < self

    def __ge__(self, other: "ScalarExpr | float") -> "ScalarExpr":
        return _coerce_operand(other, self.dtype) <= self

    def __and__(self, other: "ScalarExpr | int") -> "ScalarExpr":
        return self.apply_op(Op.AND if self.dtype == "bool" else Op.BIT_AND, other)

    def __or__(self, other: "ScalarExpr | int") -> "ScalarExpr":
        return self.apply_op(Op.OR if self.dtype == "bool" else Op.BIT_OR, other)

    def __str__(self) -> str:
        texts: list[str] = []
        for node in self.nodes:
            call = f"{node.op.name.lower()}({', '.join(texts[index] for index in node.arguments)})"
            literal = f"{node.literal_value:g}" if isinstance(node.literal, str) and node.literal else str(node.literal)
            text = call if node.arguments else "x" * (node.op is Op.OPERAND) + literal
            texts.append(text if len(text) < 200 else f"{node.op.name.lower()}(…)")
        return texts[-1]


def _coerce_operand(value: ScalarExpr | float, dtype: str) -> ScalarExpr:
    return value if isinstance(value, ScalarExpr) else ScalarExpr.constant(value, dtype)


def get_storage_dtype(info: TensorInfo) -> str:
    """The type that kernels load and store. A Boolean is a byte."""
    return "uint8" if info.data_type is DataType.BOOLEAN else info.data_type.storage


def decode_value(stored: ScalarExpr, info: TensorInfo) -> ScalarExpr:
    """Converts a stored value to float32 if it is quantized or a narrow float. Other types are unchanged."""
    if info.is_quantized():
        return stored.apply_op(Op.DEQUANTIZE, *_make_quantization_constants(info), dtype="float32")
    return stored.cast("float32" if info.data_type.is_float else info.data_type.storage)


def load_decoded(slot: int, info: TensorInfo) -> ScalarExpr:
    """The decoded value of the operand at index `slot`."""
    return decode_value(ScalarExpr.operand(slot, get_storage_dtype(info)), info)


def encode_value(value: ScalarExpr, info: TensorInfo, rounding: Op = Op.QUANTIZE) -> ScalarExpr:
    """The inverse of `decode_value`."""
    dtype = get_storage_dtype(info)
    if info.is_quantized():
        return value.cast("float32").apply_op(rounding, *_make_quantization_constants(info), dtype=dtype)
    return value.cast(info.data_type.storage).cast(dtype)


def _make_quantization_constants(info: TensorInfo) -> tuple[ScalarExpr, ScalarExpr]:
    return ScalarExpr.constant(info.scale, "float32"), ScalarExpr.constant(info.offset, "int32")
