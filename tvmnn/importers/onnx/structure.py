"""ONNX's constants, shapes and data movement."""

import math
import operator

import numpy as np

from tvmnn import layers
from tvmnn.importers.onnx import operands, selection
from tvmnn.importers.onnx.operands import apply_copy_layer, reshape_value, transpose_value
from tvmnn.importers.onnx.reader import OnnxOperator, read_data_type
from tvmnn.importers.operator import Converter, infer_shape
from tvmnn.ir import array_builder, builder
from tvmnn.ir.array_builder import Function, make_literal
from tvmnn.ir.scalar_expr import ScalarExpr
from tvmnn.ir.shapes import ELEMENT_LIMIT, broadcast_shapes, check_size, resolve_axis
from tvmnn.ir.size_builder import make_size_tensor
from tvmnn.ir.values import Value
from tvmnn.layers import LayerType
from tvmnn.layers.base import lower_layer
from tvmnn.layers.slicing import pad_by_index
from tvmnn.support.errors import UnimplementedError
from tvmnn.support.integers import ceil_div
from tvmnn.support.sizes import max_size
from tvmnn.tensors import ARMNN_TYPES, DataLayout, DataType


def _convert_constant(op: OnnxOperator) -> Value:
    types = {"value": None, "value_float": "f4", "value_floats": "f4", "value_int": "i8", "value_ints": "i8"}
    for name in (name for name in types if name in op.attributes):
        return make_literal(np.asarray(op.get_attribute(name), types[name]))
    raise UnimplementedError(", ".join(op.attributes))


def _broadcast_value(x: Value, shape: list[int]) -> Value:
    target = broadcast_shapes([x.shape, tuple(shape)])
    if x.array is not None:
        return builder.broadcast_to(x, target)
    return apply_copy_layer(LayerType.BROADCAST_TO, layers.BroadcastToDescriptor(target), x)


def _convert_range(op: OnnxOperator) -> Value:
    op.get_attribute("stash_type")  # It is computed in float32 or wider.
    if not all(value.is_fixed for value in op.present_inputs):
        return selection.build_bounded_range(op)
    start, limit, delta = (op.get_constant_array(slot).reshape(()) for slot in range(3))
    span, step = limit.item() - start.item(), delta.item()
    element_count = max(math.ceil(span / step) if start.dtype.kind == "f" else ceil_div(span, step), 0)
    check_size([element_count])
    return make_literal((start + np.arange(element_count) * delta).astype(start.dtype))


def _convert_reshape(op: OnnxOperator) -> Value:
    x, copies_zeros = op[0], not op.get_attribute("allowzero")
    shape = [x.shape[axis] if size == 0 and copies_zeros else size for axis, size in enumerate(op.get_constant_list(1))]
    return reshape_value(x, infer_shape(shape, x.info.get_num_elements()))


def _convert_squeeze(op: OnnxOperator) -> Value:
    shape = op[0].shape
    requested_axes = op.get_attribute_or_input("axes", 1, [axis for axis, size in enumerate(shape) if size == 1])
    axes = [resolve_axis(axis, len(shape)) for axis in requested_axes]
    return reshape_value(op[0], [size for axis, size in enumerate(shape) if axis not in axes])


def _convert_unsqueeze(op: OnnxOperator) -> Value:
    shape, requested_axes = list(op[0].shape), op.get_attribute_or_input("axes", 1, [])
    for axis in sorted(resolve_axis(axis, len(op[0].shape) + len(requested_axes)) for axis in requested_axes):
        shape.insert(axis, 1)
    return reshape_value(op[0], shape)


def _convert_slice(op: OnnxOperator) -> Value:
    shape, starts, ends = op[0].shape, op.get_attribute_or_input("starts", 1), op.get_attribute_or_input("ends", 2)
    axes = op.get_attribute_or_input("axes", 3, range(len(starts)))
    steps = op.get_attribute_or_input("steps", 4, [1] * len(starts))
    begin, end, stride = [0] * len(shape), list(shape), [1] * len(shape)
    for axis, start, stop, step in zip(axes, starts, ends, steps, strict=True):
        begin[axis], end[axis], stride[axis] = max_size(start, -shape[axis]) if step < 0 else start, stop, step
    return apply_copy_layer(LayerType.STRIDED_SLICE, layers.StridedSliceDescriptor(begin, end, stride), op[0])


def _convert_split(op: OnnxOperator) -> list[Value]:
    axis, output_count = op.get_attribute("axis", 0), op.get_choice("num_outputs", len(op.output_keys))
    size = op[0].shape[axis]
    chunk_size = ceil_div(size, output_count)
    equal_sizes = [chunk_size] * (output_count - 1)
    sizes = op.get_attribute_or_input("split", 1, [*equal_sizes, size - sum(equal_sizes)])
    parameters = layers.ViewsDescriptor.along(op[0].shape, axis, sizes)
    results = lower_layer(LayerType.SPLITTER, parameters, [operands.reinterpret_for_layer(op[0])])
    return [operands.reinterpret_value(result, op[0].info.data_type) for result in results]


def _convert_pad(op: OnnxOperator) -> Value:
    x, flat_pads = op[0], op.get_attribute_or_input("pads", 1)
    mode = op.get_choice("mode", "constant", "reflect", "edge", "wrap")
    axes, pads = op.get_attribute_or_input("axes", 3, range(len(x.shape))), [(0, 0)] * len(x.shape)
    for axis, before, after in zip(axes, flat_pads[: len(axes)], flat_pads[len(axes) :], strict=True):
        pads[axis] = before, after
    (value,) = np.ravel(op.get_attribute_or_input("value", 2, 0)).tolist() or [0]
    if any(pad < 0 for pad in flat_pads):
        begin = [max(-before, 0) for before, _ in pads]
        sizes = [size - first + min(after, 0) for size, first, (_, after) in zip(x.shape, begin, pads, strict=True)]
        if mode == "constant" and any(size < 0 for size in sizes):  # Nothing of the input remains.
            shape = [size + sum(pair) for size, pair in zip(x.shape, pads, strict=True)]
            return _broadcast_value(make_literal(np.array(value, x.info.dtype)), shape)
        x = apply_copy_layer(LayerType.SLICE, layers.SliceDescriptor(begin, sizes), x)
        pads = [(max(before, 0), max(after, 0)) for before, after in pads]
    if mode != "constant":
        return pad_by_index(x, pads, mode)
    if x.info.data_type not in ARMNN_TYPES:
        value = np.array(value, x.info.dtype).view(f"i{x.info.dtype.itemsize}").item()
    return apply_copy_layer(
        LayerType.PAD, layers.PadDescriptor(pads, int(value) if isinstance(value, bool) else value), x
    )


def _convert_depth_to_space(op: OnnxOperator) -> Value:
    x, block_size = op[0], op.get_attribute("blocksize", 0)
    x = _shuffle_channels(x, x.shape[1] // block_size**2) if op.get_choice("mode", "DCR", "CRD") == "CRD" else x
    return apply_copy_layer(LayerType.DEPTH_TO_SPACE, layers.DepthToSpaceDescriptor(block_size, DataLayout.NCHW), x)


def _shuffle_channels(x: Value, groups: int) -> Value:
    """Interleaves the channels of `groups` groups: the first of each group, then the second, and so on."""
    batch_size, depth, *sizes = x.shape
    grouped = reshape_value(x, [batch_size, groups, depth // groups, math.prod(sizes)])
    return reshape_value(transpose_value(grouped, [0, 2, 1, 3]), x.shape)


def _convert_dropout(op: OnnxOperator) -> list[Value]:
    op.get_attribute("ratio"), op.get_attribute("seed")  # They matter only in training.
    is_training = op.get_optional_input(2) and op.get_constant_list(2)[0]
    if is_training and not (op.get_optional_input(1) and op.get_constant_list(1) == [0]):
        raise UnimplementedError(f"training mode: input {op.input_keys[2]!r} is true")
    mask = make_literal(np.ones((), bool if op.opset >= 10 else op[0].info.dtype))
    return [op[0], _broadcast_value(mask, list(op[0].shape))]


def _convert_concat(op: OnnxOperator) -> Value:
    inputs, axis = operands.require_types("fiub", *op.present_inputs), op.get_axis()
    arrays = [value.array for value in inputs if value.array is not None]
    if len(arrays) == len(inputs):  # Exported models build shapes this way. NumPy avoids a kernel.
        return make_literal(np.concatenate(arrays, axis))
    others = map(operands.reinterpret_for_layer, inputs[1:])
    return apply_copy_layer(LayerType.CONCAT, layers.OriginsDescriptor(axis), inputs[0], *others)


def _convert_space_to_depth(op: OnnxOperator) -> Value:
    block_size = op.get_attribute("blocksize", 0)
    x = apply_copy_layer(LayerType.SPACE_TO_DEPTH, layers.SpaceToDepthDescriptor(block_size, DataLayout.NCHW), op[0])
    return _shuffle_channels(x, block_size**2) if op.get_choice("mode", "DCR", "CRD") == "CRD" else x


def _convert_eye_like(op: OnnxOperator) -> Value:
    (rows, columns), output_dtype = op[0].shape, op.get_attribute("dtype")
    data_type = read_data_type(output_dtype) if output_dtype else op[0].info.data_type
    return _build_diagonal_mask(ScalarExpr.equals, rows, columns, op.get_attribute("k", 0), data_type)


def _convert_trilu(op: OnnxOperator) -> Value:
    (diagonal,) = op.get_attribute_or_input("k", 1, [0])
    compare = operator.ge if op.get_attribute("upper", 1) else operator.le
    mask = _build_diagonal_mask(compare, op[0].shape[-2], op[0].shape[-1], diagonal, DataType.BOOLEAN)
    return array_builder.compute_elementwise(lambda value, keep: keep.select(value, 0), op[0], mask)


def _build_diagonal_mask(compare: Function, rows: int, columns: int, diagonal: int, data_type: DataType) -> Value:
    indices = [array_builder.make_axis_indices((rows, columns), axis) for axis in range(2)]
    diagonal = min(max(diagonal, -ELEMENT_LIMIT), ELEMENT_LIMIT)
    return array_builder.compute_elementwise(lambda y, x: compare(x - y, diagonal), *indices, data_type=data_type)


CONVERTERS: dict[str, Converter[OnnxOperator]] = {
    "Concat": _convert_concat,
    "Constant": _convert_constant,
    "ConstantOfShape": lambda op: _broadcast_value(
        make_literal(op.get_attribute("value", np.float32(0)).reshape(())[...]), op.get_constant_list(0)
    ),
    "DepthToSpace": _convert_depth_to_space,
    "Dropout": _convert_dropout,
    "Expand": lambda op: _broadcast_value(op[0], op.get_constant_list(1)),
    "EyeLike": _convert_eye_like,
    "Flatten": lambda op: operands.flatten_to_matrix(op[0], op.get_attribute("axis", 1)),
    "Identity": lambda op: op[0],
    "Pad": _convert_pad,
    "Range": _convert_range,
    "Reshape": _convert_reshape,
    "Shape": lambda op: make_size_tensor(op[0].shape[op.get_attribute("start") : op.get_attribute("end")]),
    "Size": lambda op: make_size_tensor(op[0].info.get_num_elements()),
    "Slice": _convert_slice,
    "SpaceToDepth": _convert_space_to_depth,
    "Split": _convert_split,
    "Squeeze": _convert_squeeze,
    "Tile": lambda op: apply_copy_layer(LayerType.TILE, layers.TileDescriptor(op.get_constant_list(1)), op[0]),
    "Transpose": lambda op: transpose_value(op[0], op.get_attribute("perm", list(range(len(op[0].shape)))[::-1])),
    "Trilu": _convert_trilu,
    "Unsqueeze": _convert_unsqueeze,
}
