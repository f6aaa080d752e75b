"""ONNX's Fourier transforms."""

import numpy as np

from tvmnn.importers.fourier import build_dft
from tvmnn.importers.onnx.operands import require_float, reshape_value, transpose_value
from tvmnn.importers.onnx.reader import OnnxOperator
from tvmnn.importers.operator import Converter
from tvmnn.ir import array_builder, builder
from tvmnn.ir.ops.strided_copy import IndexMap
from tvmnn.ir.scalar_expr import ScalarExpr
from tvmnn.ir.shapes import check_argument, resolve_axis
from tvmnn.ir.values import Value
from tvmnn.support.errors import InvalidArgumentError


def _convert_dft(op: OnnxOperator) -> Value:
    x, one_sided, inverse = require_float(op[0]), op.get_flag("onesided"), op.get_flag("inverse")
    (requested_axis,) = np.ravel(op.get_attribute_or_input("axis", 2, -2 if op.opset >= 20 else 1)).tolist()
    axis = resolve_axis(requested_axis, rank := len(x.shape))
    check_argument(axis < rank - 1, f"axis {requested_axis} is the real/imaginary axis")
    default_length = 2 * (x.shape[axis] - 1) if one_sided and inverse else x.shape[axis]
    length = op.get_constant_list(1)[0] if op.get_optional_input(1) else default_length
    order = [*(other_axis for other_axis in range(rank - 1) if other_axis != axis), axis, rank - 1]
    result = build_dft(transpose_value(x, order), length, one_sided, inverse)
    return transpose_value(result, list(map(order.index, range(rank))))


def _convert_stft(op: OnnxOperator) -> Value:
    (batch_size, size, component_count), (frame_step,) = require_float(op[0]).shape, op.get_constant_list(1)
    window = op.get_optional_input(2)
    default_length = window.shape if window else [size]
    (length,) = op.get_constant_list(3) if op.get_optional_input(3) else default_length
    if not (frame_step > 0 and 0 < length <= size):
        raise InvalidArgumentError(f"frame length {length} or step {frame_step} is invalid for {size} samples")
    frame_map = IndexMap((size - length) // frame_step + 1, 1, frame_step)
    index_maps = [IndexMap(batch_size, 0), frame_map, IndexMap(length, 1), IndexMap(component_count, 2)]
    frames = builder.strided_copy(op[0], index_maps, [0, 0, 0])
    if window:
        window = reshape_value(require_float(window), [length, 1])
        frames = array_builder.compute_elementwise(ScalarExpr.__mul__, frames, window)
    return build_dft(frames, length, op.get_flag("onesided", True))


CONVERTERS: dict[str, Converter[OnnxOperator]] = {"DFT": _convert_dft, "STFT": _convert_stft}
