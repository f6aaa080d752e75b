"""TFLite's Fourier transform and complex numbers.

A complex64 element is held as an int64 with the same bytes, so that every data movement operator applies to it.
"""

from collections.abc import Callable, Sequence
from functools import partial

from tvmnn.importers.fourier import build_dft
from tvmnn.importers.operator import Converter
from tvmnn.importers.tflite.neural import get_activation_name
from tvmnn.importers.tflite.reader import TfLiteOperator
from tvmnn.ir import builder
from tvmnn.ir.array_builder import compute_elementwise
from tvmnn.ir.scalar_expr import Op, ScalarExpr
from tvmnn.ir.shapes import check_argument
from tvmnn.ir.values import Value
from tvmnn.layers.base import check_same_type
from tvmnn.support.errors import UnimplementedError
from tvmnn.tensors import DataType

Components = tuple[ScalarExpr, ScalarExpr]

_DATA_MOVEMENT = frozenset(
    [
        *("BROADCAST_TO", "CONCATENATION", "EXPAND_DIMS", "GATHER", "GATHER_ND", "PACK", "PAD", "RANK", "RESHAPE"),
        *(
            "REVERSE_V2",
            "SHAPE",
            "SLICE",
            "SPLIT",
            "SPLIT_V",
            "SQUEEZE",
            "STRIDED_SLICE",
            "TILE",
            "TRANSPOSE",
            "UNPACK",
        ),
    ]
)
_ARITHMETIC: dict[str, Callable[[ScalarExpr, ScalarExpr, ScalarExpr, ScalarExpr], Components]] = {
    "ADD": lambda a, b, c, d: (a + c, b + d),
    "MUL": lambda a, b, c, d: (a * c - b * d, a * d + b * c),
    "SUB": lambda a, b, c, d: (a - c, b - d),
}


def convert_complex(converter: Converter[TfLiteOperator], op: TfLiteOperator) -> Value | Sequence[Value]:
    """Applies `converter`, unless it would read a complex tensor as integers."""
    are_complex = [op.reader.is_complex(key) for key in (*op.input_keys, *op.output_keys) if key is not None]
    if not any(are_complex) or op.op_type in _DATA_MOVEMENT or op.op_type in CONVERTERS:
        return converter(op)
    if op.op_type in _ARITHMETIC and all(are_complex):
        get_activation_name(op, ["NONE"])
        function = _ARITHMETIC[op.op_type]
        return compute_elementwise(lambda x, y: _pack(*function(*_unpack(x), *_unpack(y))), op[0], op[1])
    if op.op_type == "CAST" and are_complex == [False, True]:
        zero = ScalarExpr.constant(0, "float32")
        return compute_elementwise(lambda x: _pack(x.cast("float32"), zero), op[0], data_type=DataType.SIGNED64)
    if op.op_type == "CAST" and op.output_info.data_type is DataType.FLOAT32:
        return CONVERTERS["REAL"](op)
    raise UnimplementedError("tensors of type COMPLEX64")


def _pack(real: ScalarExpr, imaginary: ScalarExpr) -> ScalarExpr:
    low, high = (x.apply_op(Op.REINTERPRET, dtype="uint32").cast("int64") for x in (real, imaginary))
    return low | high << 32


def _unpack(bits: ScalarExpr) -> Components:
    real, imaginary = (x.cast("int32").apply_op(Op.REINTERPRET, dtype="float32") for x in (bits, bits >> 32))
    return real, imaginary


def _convert_to_real(function: Callable[[ScalarExpr, ScalarExpr], ScalarExpr], op: TfLiteOperator) -> Value:
    check_argument(op.reader.is_complex(op.input_keys[0]), f"the input must be COMPLEX64, got {op[0].info}")
    return compute_elementwise(lambda x: function(*_unpack(x)), op[0], data_type=DataType.FLOAT32)


def _convert_rfft_2d(op: TfLiteOperator) -> Value:
    check_same_type([op[0].info], frozenset([DataType.FLOAT32]))
    (height, width), rank = op.get_constant_list(1), len(op[0].shape)
    check_argument(rank >= 2, f"the input must have rank 2 or more, got shape {op[0].shape}")
    spectrum = build_dft(builder.reshape(op[0], (*op[0].shape, 1)), width, one_sided=True)
    if (height, op[0].shape[-2]) != (1, 1):
        order = [*range(rank - 2), rank - 1, rank - 2, rank]
        spectrum = builder.transpose(build_dft(builder.transpose(spectrum, order), height, one_sided=False), order)
    components = (builder.select_index(spectrum, rank, index) for index in range(2))
    return compute_elementwise(_pack, *components, data_type=DataType.SIGNED64)


CONVERTERS: dict[str, Callable[[TfLiteOperator], Value]] = {
    "COMPLEX_ABS": partial(_convert_to_real, lambda real, imaginary: real.apply_op(Op.HYPOT, imaginary)),
    "IMAG": partial(_convert_to_real, lambda _, imaginary: imaginary),
    "REAL": partial(_convert_to_real, lambda real, _: real),
    "RFFT2D": _convert_rfft_2d,
}
