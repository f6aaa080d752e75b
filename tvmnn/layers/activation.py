"""Activation and Prelu."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import auto

from tvmnn.ir.scalar_expr import Op, ScalarExpr
from tvmnn.ir.shapes import check_argument
from tvmnn.layers.arithmetic import ElementwiseLayer
from tvmnn.layers.base import BaseDescriptor, Infos
from tvmnn.support.serialization import NamedEnum
from tvmnn.tensors import Shape


class ActivationFunction(NamedEnum):
    SIGMOID = auto()
    TANH = auto()
    LINEAR = auto()
    RELU = auto()
    BOUNDED_RELU = auto()
    SOFT_RELU = auto()
    LEAKY_RELU = auto()
    ABS = auto()
    SQRT = auto()
    SQUARE = auto()
    ELU = auto()
    HARD_SWISH = auto()
    GELU = auto()


@dataclass(slots=True)
class ActivationDescriptor(BaseDescriptor):
    """LINEAR is a·x + b, TANH is a·tanh(b·x), and BOUNDED_RELU clamps to [b, a]. LEAKY_RELU and ELU use a below 0."""

    function: ActivationFunction = ActivationFunction.SIGMOID
    a: float = 0.0
    b: float = 0.0


_FUNCTIONS: dict[ActivationFunction, Callable[[ScalarExpr, float, float], ScalarExpr]] = {
    ActivationFunction.SIGMOID: lambda x, a, b: x.apply_op(Op.SIGMOID),
    ActivationFunction.TANH: lambda x, a, b: (x * b).apply_op(Op.TANH) * a,
    ActivationFunction.LINEAR: lambda x, a, b: x * a + b,
    ActivationFunction.RELU: lambda x, a, b: x.clamp(0),
    ActivationFunction.BOUNDED_RELU: lambda x, a, b: x.clamp(b, a),
    ActivationFunction.SOFT_RELU: lambda x, a, b: x.clamp(0) + ((-abs(x)).apply_op(Op.EXP) + 1).apply_op(Op.LOG),
    ActivationFunction.LEAKY_RELU: lambda x, a, b: (x < 0).select(x * a, x),
    ActivationFunction.ABS: lambda x, a, b: abs(x),
    ActivationFunction.SQRT: lambda x, a, b: x.apply_op(Op.SQRT),
    ActivationFunction.SQUARE: lambda x, a, b: x * x,
    ActivationFunction.ELU: lambda x, a, b: (x < 0).select((x.apply_op(Op.EXP) - 1) * a, x),
    ActivationFunction.HARD_SWISH: lambda x, a, b: x * (x * (1 / 6) + 0.5).clamp(0, 1),
    ActivationFunction.GELU: lambda x, a, b: x * ((x * math.sqrt(0.5)).apply_op(Op.ERF) * 0.5 + 0.5),
}


class Activation(ElementwiseLayer[ActivationDescriptor]):
    def infer_output_shapes(self, parameters: ActivationDescriptor, inputs: Infos) -> list[Shape]:
        if parameters.function is ActivationFunction.BOUNDED_RELU:
            check_argument(parameters.b <= parameters.a, f"the range b={parameters.b} to a={parameters.a} is empty")
        return super().infer_output_shapes(parameters, inputs)

    def build_expr(self, parameters: ActivationDescriptor, *operands: ScalarExpr) -> ScalarExpr:
        return _FUNCTIONS[parameters.function](operands[0], parameters.a, parameters.b)


class Prelu(ElementwiseLayer[BaseDescriptor]):
    """Input 1 is the slope below zero."""

    num_inputs = 2

    def build_expr(self, parameters: BaseDescriptor, *operands: ScalarExpr) -> ScalarExpr:
        x, slope = operands
        return (x < 0).select(x * slope, x)
