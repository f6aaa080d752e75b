"""Elementwise arithmetic, comparison and logic. The inputs broadcast as in NumPy."""

import operator
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from enum import auto
from functools import partial
from typing import ClassVar

from tvmnn.ir import builder
from tvmnn.ir.scalar_expr import Op, ScalarExpr, get_storage_dtype
from tvmnn.ir.scalar_functions import make_op_function
from tvmnn.ir.shapes import broadcast_shapes, check_argument
from tvmnn.ir.values import Value
from tvmnn.layers import base
from tvmnn.layers.base import NUMBER_TYPES, REAL_TYPES, BaseDescriptor, D, Infos, Layer, Values, check_same_type
from tvmnn.support.errors import DataTypeError
from tvmnn.support.serialization import NamedEnum
from tvmnn.tensors import DataType, Shape, TensorInfo

_BOOLEAN = frozenset([DataType.BOOLEAN])


class ElementwiseLayer(Layer[D]):
    """A layer that is one scalar expression."""

    @abstractmethod
    def build_expr(self, parameters: D, *operands: ScalarExpr) -> ScalarExpr:
        """`operands` are decoded values: float32 for real numbers, whatever their storage type."""

    def infer_output_shapes(self, parameters: D, inputs: Infos) -> list[Shape]:
        return [broadcast_shapes([info.shape for info in inputs])]

    def is_order_based(self, parameters: D) -> bool:
        """Whether it only compares or selects inputs, so it can use quantized values of equal scale and offset."""
        return False

    def lower_layer(self, parameters: D, inputs: Values, outputs: Infos) -> list[Value]:
        source, result = inputs[0].info, outputs[0]
        infos = [info for info in (*(x.info for x in inputs), result) if info.data_type is not DataType.BOOLEAN]
        if self.is_order_based(parameters) and source.is_quantized() and all(map(source.is_type_space_match, infos)):
            operands = (ScalarExpr.operand(slot, get_storage_dtype(source)) for slot in range(len(inputs)))
            expr = self.build_expr(parameters, *operands).cast(get_storage_dtype(result))
            return [builder.map_stored(expr, inputs, result)]
        return [builder.map_elementwise(partial(self.build_expr, parameters), *inputs, like=result)]


class UnaryOperation(NamedEnum):
    ABS = auto()
    EXP = auto()
    SQRT = auto()
    RSQRT = auto()
    NEG = auto()
    LOGICAL_NOT = auto()
    LOG = auto()
    SIN = auto()
    CEIL = auto()


@dataclass(slots=True)
class ElementwiseUnaryDescriptor(BaseDescriptor):
    operation: UnaryOperation = UnaryOperation.ABS


_UNARY: dict[UnaryOperation, tuple[Callable[..., ScalarExpr], frozenset[DataType]]] = {
    UnaryOperation.ABS: (abs, NUMBER_TYPES),
    UnaryOperation.EXP: (make_op_function(Op.EXP), REAL_TYPES),
    UnaryOperation.SQRT: (make_op_function(Op.SQRT), REAL_TYPES),
    UnaryOperation.RSQRT: (lambda x: 1 / x.apply_op(Op.SQRT), REAL_TYPES),
    UnaryOperation.NEG: (operator.neg, NUMBER_TYPES),
    UnaryOperation.LOGICAL_NOT: (operator.invert, _BOOLEAN),
    UnaryOperation.LOG: (make_op_function(Op.LOG), REAL_TYPES),
    UnaryOperation.SIN: (make_op_function(Op.SIN), REAL_TYPES),
    UnaryOperation.CEIL: (make_op_function(Op.CEIL), REAL_TYPES),
}


class ElementwiseUnary(ElementwiseLayer[ElementwiseUnaryDescriptor]):
    def check_types(self, parameters: ElementwiseUnaryDescriptor, inputs: Infos, outputs: Infos) -> None:
        check_same_type([*inputs, *outputs], _UNARY[parameters.operation][1])

    def build_expr(self, parameters: ElementwiseUnaryDescriptor, *operands: ScalarExpr) -> ScalarExpr:
        return _UNARY[parameters.operation][0](*operands)


class Floor(ElementwiseLayer[BaseDescriptor]):
    def build_expr(self, parameters: BaseDescriptor, *operands: ScalarExpr) -> ScalarExpr:
        return operands[0].apply_op(Op.FLOOR)


class BinaryOperation(NamedEnum):
    ADD = auto()
    DIV = auto()
    MAXIMUM = auto()
    MINIMUM = auto()
    MUL = auto()
    SUB = auto()
    SQ_DIFF = auto()
    POWER = auto()
    FLOOR_DIV = auto()


@dataclass(slots=True)
class ElementwiseBinaryDescriptor(BaseDescriptor):
    operation: BinaryOperation = BinaryOperation.ADD


_BINARY: dict[BinaryOperation, Callable[..., ScalarExpr]] = {
    BinaryOperation.ADD: operator.add,
    BinaryOperation.DIV: operator.truediv,
    BinaryOperation.MAXIMUM: make_op_function(Op.MAXIMUM),
    BinaryOperation.MINIMUM: make_op_function(Op.MINIMUM),
    BinaryOperation.MUL: operator.mul,
    BinaryOperation.SUB: operator.sub,
    BinaryOperation.SQ_DIFF: lambda a, b: (a - b) * (a - b),
    BinaryOperation.POWER: make_op_function(Op.POWER),
    BinaryOperation.FLOOR_DIV: make_op_function(Op.FLOOR_DIVIDE),
}
_MIN_MAX_OPERATIONS = (BinaryOperation.MAXIMUM, BinaryOperation.MINIMUM)


class ElementwiseBinary(ElementwiseLayer[ElementwiseBinaryDescriptor]):
    num_inputs = 2

    def check_types(self, parameters: ElementwiseBinaryDescriptor, inputs: Infos, outputs: Infos) -> None:
        is_power = parameters.operation is BinaryOperation.POWER
        check_same_type([*inputs, *outputs], REAL_TYPES if is_power else NUMBER_TYPES)

    def is_order_based(self, parameters: ElementwiseBinaryDescriptor) -> bool:
        return parameters.operation in _MIN_MAX_OPERATIONS

    def build_expr(self, parameters: ElementwiseBinaryDescriptor, *operands: ScalarExpr) -> ScalarExpr:
        return _BINARY[parameters.operation](*operands)


class _FixedBinaryLayer(ElementwiseLayer[BaseDescriptor]):
    operation: ClassVar[BinaryOperation]
    data_types = NUMBER_TYPES
    num_inputs = 2

    def is_order_based(self, parameters: BaseDescriptor) -> bool:
        return self.operation in _MIN_MAX_OPERATIONS

    def build_expr(self, parameters: BaseDescriptor, *operands: ScalarExpr) -> ScalarExpr:
        return _BINARY[self.operation](*operands)


class Addition(_FixedBinaryLayer):
    operation = BinaryOperation.ADD


class Subtraction(_FixedBinaryLayer):
    operation = BinaryOperation.SUB


class Multiplication(_FixedBinaryLayer):
    operation = BinaryOperation.MUL


class Division(_FixedBinaryLayer):
    operation = BinaryOperation.DIV


class Maximum(_FixedBinaryLayer):
    operation = BinaryOperation.MAXIMUM


class Minimum(_FixedBinaryLayer):
    operation = BinaryOperation.MINIMUM


class FusedKernelType(NamedEnum):
    ADD_MUL_ADD = auto()


@dataclass(slots=True)
class FusedDescriptor(BaseDescriptor):
    """(a + b) · c + d. With two outputs, the first is a + b."""

    num_input_slots: int = 4
    num_output_slots: int = 2
    fused_kernel_type: FusedKernelType = FusedKernelType.ADD_MUL_ADD


class Fused(Layer[FusedDescriptor]):
    data_types = NUMBER_TYPES

    def get_slot_counts(self, parameters: FusedDescriptor) -> tuple[int, int]:
        counts = parameters.num_input_slots, parameters.num_output_slots
        check_argument(counts in ((4, 1), (4, 2)), f"ADD_MUL_ADD has 4 inputs and 1 or 2 outputs, got {counts}")
        return counts

    def infer_output_shapes(self, parameters: FusedDescriptor, inputs: Infos) -> list[Shape]:
        shapes = [info.shape for info in inputs]
        return [broadcast_shapes(shapes[:2]), broadcast_shapes(shapes)][-parameters.num_output_slots :]

    def lower_layer(self, parameters: FusedDescriptor, inputs: Values, outputs: Infos) -> list[Value]:
        sums = [builder.map_elementwise(operator.add, *inputs[:2], like=info) for info in outputs[:-1]]
        return [*sums, builder.map_elementwise(lambda a, b, c, d: (a + b) * c + d, *inputs, like=outputs[-1])]


class _Predicate(ElementwiseLayer[D]):
    num_inputs = 2

    def infer_output_infos(self, parameters: D, inputs: Infos) -> list[TensorInfo]:
        return [TensorInfo(self.infer_output_shapes(parameters, inputs)[0], DataType.BOOLEAN)]

    def check_types(self, parameters: D, inputs: Infos, outputs: Infos) -> None:
        check_same_type(inputs, self.data_types)
        if outputs[0].data_type is not DataType.BOOLEAN:
            raise DataTypeError(f"the output must be BOOLEAN, got {outputs[0].data_type.name}")


class ComparisonOperation(NamedEnum):
    EQUAL = auto()
    GREATER = auto()
    GREATER_OR_EQUAL = auto()
    LESS = auto()
    LESS_OR_EQUAL = auto()
    NOT_EQUAL = auto()


@dataclass(slots=True)
class ComparisonDescriptor(BaseDescriptor):
    operation: ComparisonOperation = ComparisonOperation.EQUAL


_COMPARISONS: dict[ComparisonOperation, Callable[[ScalarExpr, ScalarExpr], ScalarExpr]] = {
    ComparisonOperation.EQUAL: ScalarExpr.equals,
    ComparisonOperation.GREATER: operator.gt,
    ComparisonOperation.GREATER_OR_EQUAL: operator.ge,
    ComparisonOperation.LESS: operator.lt,
    ComparisonOperation.LESS_OR_EQUAL: operator.le,
    ComparisonOperation.NOT_EQUAL: lambda a, b: ~a.equals(b),
}


class Comparison(_Predicate[ComparisonDescriptor]):
    data_types = base.ALL_TYPES

    def is_order_based(self, parameters: ComparisonDescriptor) -> bool:
        return True

    def build_expr(self, parameters: ComparisonDescriptor, *operands: ScalarExpr) -> ScalarExpr:
        return _COMPARISONS[parameters.operation](*(x.cast("int32") if x.dtype == "bool" else x for x in operands))


class LogicalBinaryOperation(NamedEnum):
    LOGICAL_AND = auto()
    LOGICAL_OR = auto()


@dataclass(slots=True)
class LogicalBinaryDescriptor(BaseDescriptor):
    operation: LogicalBinaryOperation = LogicalBinaryOperation.LOGICAL_AND


class LogicalBinary(_Predicate[LogicalBinaryDescriptor]):
    data_types = _BOOLEAN

    def build_expr(self, parameters: LogicalBinaryDescriptor, *operands: ScalarExpr) -> ScalarExpr:
        first, second = operands
        return first & second if parameters.operation is LogicalBinaryOperation.LOGICAL_AND else first | second
