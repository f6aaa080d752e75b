"""Keeps float16 intermediates in float32, as ONNX Runtime does on a CPU. Exported models rely on its range."""

from collections.abc import Sequence

import numpy as np

from tvmnn.importers.onnx import indexing, random, structure
from tvmnn.importers.onnx.reader import OnnxOperator
from tvmnn.importers.operator import Converter
from tvmnn.ir import array_builder
from tvmnn.ir.values import Value
from tvmnn.tensors import DataType

#: Operators whose results depend on the input's storage type.
_TYPE_DEPENDENT = frozenset(["BitCast", "DequantizeLinear", "EyeLike", "QuantizeLinear", "Range", "Shape", "Size"])
_TYPE_DEPENDENT |= frozenset(random.CONVERTERS)
#: The index of the input that has the output's type, if it is not 0.
_TYPE_SLOTS = {"OneHot": 2, "Where": 1, "com.microsoft.MatMulIntegerToFloat": 2}


def convert_in_float32(
    converter: Converter[OnnxOperator], unrounded: dict[Value, Value], op: OnnxOperator
) -> Value | Sequence[Value]:
    """`unrounded` maps each float16 result to its float32 form. A rounding that nothing reads is never computed."""
    typed_input = op.get_optional_input(_TYPE_SLOTS.get(op.op_type, 0))
    if not typed_input or typed_input.info.data_type is not DataType.FLOAT16 or op.op_type in _TYPE_DEPENDENT:
        return converter(op)
    if op.op_type in ("Cast", "CastLike"):
        op.inputs[0] = unrounded.get(typed_input, typed_input)
        return converter(op)
    is_data_movement = op.op_type in structure.CONVERTERS or op.op_type in indexing.CONVERTERS
    if is_data_movement and not any(value in unrounded for value in op.present_inputs):
        return converter(op)
    op.inputs = [value and (unrounded.get(value) or _widen_value(value)) for value in op.inputs]
    converted = converter(op)
    results = [converted] if isinstance(converted, Value) else list(converted)
    # The statistics of a layer normalization have a type of their own.
    for slot, result in enumerate(results[:1] if op.op_type == "LayerNormalization" else results):
        if result.info.data_type is DataType.FLOAT32:
            results[slot] = array_builder.cast_value(result, DataType.FLOAT16)
            unrounded[results[slot]] = result
    return results


def _widen_value(value: Value) -> Value:
    if value.info.data_type is not DataType.FLOAT16:
        return value
    if value.array is None:
        return array_builder.cast_value(value, DataType.FLOAT32)
    return array_builder.make_literal(value.array.astype(np.float32))
