"""TFLite's lookups and non-maximum suppression."""

import math
from dataclasses import replace

import numpy as np

from tvmnn import layers
from tvmnn.importers.operator import Converter, apply_layer
from tvmnn.importers.tflite.reader import TfLiteOperator, view_as_declared
from tvmnn.ir import array_builder, builder
from tvmnn.ir.array_builder import compute_elementwise, make_literal
from tvmnn.ir.control_builder import Iteration, build_loop, make_counter
from tvmnn.ir.ops.base import ReduceOp
from tvmnn.ir.scalar_expr import Op, ScalarExpr
from tvmnn.ir.shapes import check_argument, check_size, resolve_axis
from tvmnn.ir.values import Value
from tvmnn.layers import LayerType
from tvmnn.layers.base import INDEX_TYPES, check_same_type
from tvmnn.layers.ranking import compute_box_keys, suppress_boxes
from tvmnn.tensors import DataType


def _gather_slices(x: Value, indices: Value, axis: int) -> Value:
    """LiteRT rejects a negative index."""
    checked = builder.check_indices(indices, x.shape[axis], allows_negative=False)
    return apply_layer(LayerType.GATHER, layers.GatherDescriptor(axis), x, checked)


def _convert_gather(op: TfLiteOperator) -> Value:
    x, indices, batch_rank = op[0], op[1], op.get_attribute("BatchDims", 0)
    axis = resolve_axis(op.get_attribute("Axis", 0), len(x.shape))
    if not (batch_rank := batch_rank + len(indices.shape) * (batch_rank < 0)):
        return view_as_declared(_gather_slices(x, indices, axis), op.output_info)
    is_valid = 0 < batch_rank <= axis and x.shape[:batch_rank] == indices.shape[:batch_rank]
    check_argument(is_valid, f"batch_dims {batch_rank} is invalid for axis {axis} of {x.shape} and {indices.shape}")
    check_same_type([indices.info], INDEX_TYPES)
    # The axes up to `axis` are merged, and each index is offset to its own slice of them.
    outer, size, inner = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    index_shape = (*outer[:batch_rank], *[1] * (axis - batch_rank), *indices.shape[batch_rank:])
    checked = builder.reshape(builder.check_indices(indices, size, allows_negative=False), index_shape)
    starts = np.arange(math.prod(outer), dtype=np.int32).reshape(*outer, *[1] * (len(index_shape) - axis)) * size
    rows = compute_elementwise(
        lambda start, index: start + builder.clamp_index(index, size), make_literal(starts), checked
    )
    return view_as_declared(
        builder.take_clamped(builder.reshape(x, (starts.size * size, *inner)), rows, 0), op.output_info
    )


def _convert_embedding_lookup(op: TfLiteOperator) -> Value:
    """With a float output, LiteRT reads an 8-bit table as symmetric int8. Only the selected rows are dequantized."""
    indices, table, rank = op[0], op[1], len(op[1].shape)
    is_valid = len(indices.shape) == 1 and rank >= 2
    check_argument(is_valid, f"expected a vector and a table of rank 2 or more, got {indices.shape} and {table.shape}")
    if not (op.output_info.data_type.is_float and table.info.dtype.itemsize == 1):
        return view_as_declared(_gather_slices(table, indices, 0), op.output_info)
    axis = table.info.quantization_dim
    check_argument(not table.info.scales or axis == 0, f"the table must be quantized along axis 0, got {axis}")
    stored = replace(table.info, scale=1.0, offset=0, scales=(), quantization_dim=None)
    rows = _gather_slices(builder.view(table, stored), indices, 0)
    scales = array_builder.make_axis_vector(np.array(table.info.get_quantization_scales(), np.float32), 0, rank)
    scales = _gather_slices(scales, indices, 0) if table.info.scales else scales
    return compute_elementwise(lambda scale, x: scale * x.cast("int8").cast("float32"), scales, rows)


def _convert_one_hot(op: TfLiteOperator) -> Value:
    """An index that is out of range selects no element."""
    (depth,), shape = op.get_constant_list(1), op[0].shape
    axis = resolve_axis(op.get_attribute("Axis", 0), len(shape) + 1)
    check_argument(depth >= 0, f"the depth cannot be negative, got {depth}")
    check_size([*shape, depth])
    check_same_type([op[0].info], INDEX_TYPES)
    indices = builder.reshape(op[0], (*shape[:axis], 1, *shape[axis:]))
    classes = array_builder.make_axis_vector(np.arange(depth, dtype=indices.info.dtype), axis, len(shape) + 1)
    on_value, off_value = (_get_scalar(op, slot, op.output_info.data_type) for slot in (2, 3))
    encoded = compute_elementwise(
        lambda on, off, a, b: a.equals(b).select(on, off), on_value, off_value, indices, classes
    )
    return view_as_declared(encoded, op.output_info)


def _get_scalar(op: TfLiteOperator, slot: int, data_type: DataType = DataType.FLOAT32) -> Value:
    info = op[slot].info
    is_valid = info.get_num_elements() == 1 and info.data_type is data_type
    check_argument(is_valid, f"input {slot} must be one {data_type.name} value, got {info}")
    return builder.reshape(op[slot], ())


def _convert_suppression(op: TfLiteOperator) -> list[Value]:
    """The outputs are padded with 0. Version 5 also gives the scores, and has the sigma of soft suppression."""
    (box_count,), (count,), has_scores = op[1].shape, op.get_constant_list(2), op.op_type.endswith("V5")
    check_same_type([op[0].info, op[1].info], frozenset([DataType.FLOAT32]))
    check_argument(op[0].shape == (box_count, 4), f"the boxes must have shape {(box_count, 4)}, got {op[0].shape}")
    check_argument(count >= 0, f"max_output_size cannot be negative, got {count}")
    check_size([count])
    first, second = (builder.slice_axis(builder.transpose(op[0], (1, 0)), 0, range(i, i + 2)) for i in (0, 2))
    extrema = [compute_elementwise(lambda a, b, f=f: a.apply_op(f, b), first, second) for f in (Op.MINIMUM, Op.MAXIMUM)]
    corners, thresholds = builder.concatenate(extrema, 0), (_get_scalar(op, 3), _get_scalar(op, 4))
    if not (count and box_count):
        results = [make_literal(np.zeros(shape, dtype)) for shape, dtype in ((count, "i4"), (count, "f4"), ((), "i4"))]
    elif has_scores and (op[5].array is None or op[5].array.any()):
        results = _suppress_softly(corners, op[1], count, *thresholds, _get_scalar(op, 5))
    else:
        results = _suppress_greedily(corners, op[1], count, *thresholds)
    return results if has_scores else results[::2]


def _suppress_greedily(corners: Value, scores: Value, count: int, iou_limit: Value, min_score: Value) -> list[Value]:
    """LiteRT also skips a box whose overlap equals the threshold."""
    keys = compute_box_keys(ScalarExpr.__gt__, builder.reshape(scores, (1, 1, 1, *scores.shape)), min_score)
    threshold = compute_elementwise(lambda x: (x > 0).select(x.apply_op(Op.NEXT_AFTER, -1), -1), iou_limit)
    selected = suppress_boxes(keys, builder.reshape(corners, (1, *corners.shape)), threshold, count)
    indices = compute_elementwise(lambda index: index.apply_op(Op.MAXIMUM, 0), selected)
    gathered = builder.take_clamped(scores, indices, 0)
    selected_count = array_builder.reduce_elements(ReduceOp.SUM, [0], lambda x: (x >= 0).cast("int32"), selected)
    selected_scores = compute_elementwise(lambda score, index: (index >= 0).select(score, 0), gathered, selected)
    return [indices, selected_scores, builder.reshape(selected_count, ())]


def _suppress_softly(
    corners: Value, scores: Value, count: int, iou_limit: Value, min_score: Value, sigma: Value
) -> list[Value]:
    """Each iteration selects the best box, and scales every other score by exp(-iou² / (2 sigma))."""
    sides = [builder.select_index(corners, 0, index) for index in range(4)]

    def find_best(remaining: Value) -> tuple[list[Value], Value]:
        """Returns the scores with the index and the score of the best box, and whether that box is selected."""
        index = builder.reshape(builder.arg_extreme(remaining, 0, True), ())
        score = builder.take_clamped(remaining, index, 0)
        return [remaining, index, score], compute_elementwise(ScalarExpr.__gt__, score, min_score)

    def decay_score(score: ScalarExpr, iou: ScalarExpr, *others: ScalarExpr) -> ScalarExpr:
        index, best_index, limit, variance, minimum = others
        decayed = (variance > 0).select(score * (iou * iou * (-0.5 / variance)).apply_op(Op.EXP), score)
        return (index.equals(best_index) | (iou >= limit) | (score <= minimum)).select(-math.inf, decayed)

    def build_body(iteration: Value, carried: list[Value], rows: list[Value]) -> Iteration:
        remaining, index, score = carried
        overlaps = compute_elementwise(_compute_iou, *sides, *(builder.take_clamped(side, index, 0) for side in sides))
        operands = array_builder.make_axis_indices(scores.shape, 0), index, iou_limit, sigma, min_score
        new_carried, condition = find_best(compute_elementwise(decay_score, remaining, overlaps, *operands))
        return Iteration(new_carried, [index, score], condition)

    initial, condition = find_best(scores)
    loop = build_loop(build_body, make_counter(count), initial, row_count=count, condition=condition)
    return [*loop.stacked, array_builder.cast_value(loop.iteration_count, DataType.SIGNED32)]


def _compute_iou(*sides: ScalarExpr) -> ScalarExpr:
    """The intersection over union of two boxes, each as top, left, bottom, right. It is 0 if either is empty."""
    boxes = first, second = sides[:4], sides[4:]
    height, width = (
        (first[axis + 2].apply_op(Op.MINIMUM, second[axis + 2]) - first[axis].apply_op(Op.MAXIMUM, second[axis])).clamp(
            0
        )
        for axis in range(2)
    )
    intersection, areas = height * width, [(box[2] - box[0]) * (box[3] - box[1]) for box in boxes]
    return (intersection > 0).select(intersection / (areas[0] + areas[1] - intersection), 0)


CONVERTERS: dict[str, Converter[TfLiteOperator]] = {
    "EMBEDDING_LOOKUP": _convert_embedding_lookup,
    "GATHER": _convert_gather,
    "NON_MAX_SUPPRESSION_V4": _convert_suppression,
    "NON_MAX_SUPPRESSION_V5": _convert_suppression,
    "ONE_HOT": _convert_one_hot,
}
