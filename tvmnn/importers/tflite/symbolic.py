"""Converts the operators whose operands have symbolic sizes, in their shapes or as their elements."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tvmnn.importers.operator import Converter
from tvmnn.importers.symbolic import read_elements, select_elements, unify_shapes
from tvmnn.importers.tflite.reader import TfLiteOperator
from tvmnn.ir.size_builder import get_size_elements, make_size_tensor, unify_axes
from tvmnn.ir.values import Value
from tvmnn.layers.base import INDEX_TYPES
from tvmnn.support import sizes

_SIZE_FUNCTIONS: dict[str, Callable[..., int]] = {
    "ADD": operator.add,
    "CAST": sizes.as_size,
    "FLOOR_DIV": operator.floordiv,
    "FLOOR_MOD": operator.mod,
    "MAXIMUM": sizes.max_size,
    "MINIMUM": sizes.min_size,
    "MUL": operator.mul,
    "NEG": operator.neg,
    "SUB": operator.sub,
}
#: Each output element is an element of input 0.
_SELECTING_OPS = frozenset(["EXPAND_DIMS", "GATHER", "RESHAPE", "SLICE", "SQUEEZE", "STRIDED_SLICE", "UNPACK"])
_JOINING_OPS = frozenset(["CONCATENATION", "PACK"])
_BROADCASTING_OPS = frozenset(
    [
        *("ADD", "ADD_N", "DIV", "FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM", "MUL", "POW", "PRELU", "SUB"),
        *("EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "NOT_EQUAL", "LOGICAL_AND", "LOGICAL_OR"),
        *("SELECT_V2", "SQUARED_DIFFERENCE"),
    ]
)


def convert_symbolic(converter: Converter[TfLiteOperator], op: TfLiteOperator) -> Value | Sequence[Value]:
    """Applies `converter`, after handling what it cannot do with symbolic sizes."""
    if any(get_size_elements(x) is not None for x in op.present_inputs) and (results := _fold_sizes(converter, op)):
        return results
    if sizes.is_symbolic([value.shape for value in op.present_inputs]):
        _unify_operands(op)
    return converter(op)


def _fold_sizes(converter: Converter[TfLiteOperator], op: TfLiteOperator) -> Value | Sequence[Value] | None:
    """Evaluates arithmetic on shapes at compile time. Other operators read the sizes at run time."""
    arrays: list[Any] = list(map(read_elements, op.present_inputs))
    if any(array is None for array in arrays) or op.attributes.get("FusedActivationFunction"):
        return None
    if not {op[0].info.data_type, data_type := op.output_info.data_type} <= INDEX_TYPES:
        return None
    if op.op_type == "REDUCE_PROD" and arrays[0].ndim == 1 and op.get_constant_list(1) in ([0], [-1]):
        product = math.prod(arrays[0])
        return make_size_tensor([product] if op.get_flag("KeepDims") else product, data_type)
    if op.op_type in _SIZE_FUNCTIONS:
        return make_size_tensor(np.frompyfunc(_SIZE_FUNCTIONS[op.op_type], len(arrays), 1)(*arrays), data_type)
    if op.op_type in _SELECTING_OPS | _JOINING_OPS:
        return select_elements(converter, op, arrays, len(arrays) if op.op_type in _JOINING_OPS else 1)
    return None


def _unify_operands(op: TfLiteOperator) -> None:
    """TFLite's axes have no names, so each input has its own symbols. Those that meet must be equal."""
    values = op.present_inputs
    axes = list(range(-max(len(value.shape) for value in values), 0))
    if op.op_type == "BATCH_MATMUL":
        depth_axes = [-1 - op.get_flag("AdjX"), -2 + op.get_flag("AdjY")]
        values, axes = unify_axes(values, depth_axes, may_broadcast=False), axes[:-2]
    elif op.op_type == "CONCATENATION":
        del axes[op.get_attribute("Axis", 0)]
    elif op.op_type not in _BROADCASTING_OPS | _JOINING_OPS:
        return
    op.inputs = list(unify_shapes(values, axes, may_broadcast=op.op_type not in _JOINING_OPS))
