"""Shared by the parsers. Speech model frames are short, so a Fourier transform is one matmul with a DFT matrix."""

import math
import operator

import numpy as np

from tvmnn.ir import array_builder, builder
from tvmnn.ir.ops.base import ReduceOp
from tvmnn.ir.values import Value
from tvmnn.support.errors import InvalidArgumentError, UnimplementedError
from tvmnn.tensors import DataType

LENGTH_LIMIT = 2048


def build_dft(x: Value, length: int, one_sided: bool, inverse: bool = False) -> Value:
    """Transforms axis -2. The last axis has size 1 (real) or 2 (real and imaginary)."""
    *batch, size, component_count = x.shape
    if component_count not in (1, 2) or min(length, size) <= 0:
        raise InvalidArgumentError(f"cannot transform shape {x.shape} to length {length}")
    if max(length, size) > LENGTH_LIMIT:
        raise UnimplementedError(f"length {max(length, size)}, more than the limit of {LENGTH_LIMIT}")
    half_length, samples = length // 2 + 1, np.arange(size)[:, None]
    input_length = half_length if one_sided and inverse else length
    output_length = half_length if one_sided and not inverse else length
    twiddles = np.exp((2j if inverse else -2j) * np.pi * (samples * np.arange(output_length) % length) / length)
    twiddles *= samples < input_length
    if inverse:  # In a one-sided spectrum, most bins also represent their conjugate.
        twiddles *= (1 + one_sided * (2 * samples % length > 0)) / length
    twiddles = np.stack([twiddles, 1j * twiddles][:component_count], 1)
    dft_matrix = np.stack([twiddles.real, twiddles.imag][: 2 - (one_sided and inverse)], -1)
    rows = builder.reshape(x, [math.prod(batch), size * component_count])
    matrix, shape = dft_matrix.reshape(size * component_count, -1), [*batch, *dft_matrix.shape[2:]]
    if x.info.data_type is DataType.FLOAT64:  # `MatMul` accumulates in float32.
        factors = builder.reshape(rows, [*rows.shape, 1]), array_builder.make_literal(matrix)
        return builder.reshape(array_builder.reduce_elements(ReduceOp.SUM, [1], operator.mul, *factors), shape)
    operands = builder.convert_value(rows, builder.FLOAT), array_builder.make_literal(matrix.astype(np.float32))
    return builder.reshape(builder.convert_value(builder.matmul(operands, False, builder.FLOAT), x.info), shape)
