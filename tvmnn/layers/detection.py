"""DetectionPostProcess: decodes an SSD's boxes, and applies non-maximum suppression."""

from dataclasses import dataclass

import numpy as np

from tvmnn.ir import array_builder, builder
from tvmnn.ir.ops.base import ReduceOp
from tvmnn.ir.scalar_expr import Op, ScalarExpr
from tvmnn.ir.shapes import check_argument
from tvmnn.ir.values import Value, make_constant
from tvmnn.layers.base import REAL_TYPES, BaseDescriptor, Infos, Layer, Values, check_same_type
from tvmnn.layers.ranking import compute_box_keys, compute_top_k, suppress_boxes
from tvmnn.tensors import DataType, Shape, TensorInfo


@dataclass(slots=True)
class DetectionPostProcessDescriptor(BaseDescriptor):
    """The inputs are the encoded boxes, the scores and the anchors. The outputs are the boxes (top, left, bottom,
    right), the classes, the scores and the count. Without `use_regular_nms`, each box that is counted has
    `max_classes_per_detection` rows, best class first. The remaining rows are 0.
    """

    max_detections: int = 0
    max_classes_per_detection: int = 1
    detections_per_class: int = 1
    nms_score_threshold: float = 0.0
    nms_iou_threshold: float = 0.0
    num_classes: int = 0
    use_regular_nms: bool = False
    scale_x: float = 0.0
    scale_y: float = 0.0
    scale_w: float = 0.0
    scale_h: float = 0.0


class DetectionPostProcess(Layer[DetectionPostProcessDescriptor]):
    num_inputs, num_outputs = 3, 4

    def check_types(self, parameters: DetectionPostProcessDescriptor, inputs: Infos, outputs: Infos) -> None:
        for info in inputs:
            check_same_type([info], REAL_TYPES)
        check_same_type(outputs, frozenset([DataType.FLOAT32]))

    def infer_output_shapes(self, parameters: DetectionPostProcessDescriptor, inputs: Infos) -> list[Shape]:
        boxes, scores, anchors = (info.shape for info in inputs)
        count, classes = parameters.max_detections, parameters.num_classes
        check_argument(min(count, classes) > 0, f"max_detections {count} and num_classes {classes} must be positive")
        threshold = parameters.nms_iou_threshold
        check_argument(0 < threshold <= 1, f"nms_iou_threshold must be above 0, and at most 1, got {threshold}")
        scales = parameters.scale_x, parameters.scale_y, parameters.scale_w, parameters.scale_h
        check_argument(all(scales), f"scale_x, scale_y, scale_w and scale_h must be nonzero, got {scales}")
        check_argument(len(anchors) == 2 and anchors[1] == 4, f"the anchors must have shape (count, 4), got {anchors}")
        is_valid = len(boxes) == 3 and boxes[:2] == (1, anchors[0]) and boxes[2] >= 4
        check_argument(is_valid, f"the boxes must have shape (1, {anchors[0]}, 4), got {boxes}")
        check_argument(
            scores in [(1, anchors[0], classes + background) for background in (0, 1)],
            f"the scores must have shape (1, {anchors[0]}, {classes}), or one more for the background, got {scores}",
        )
        box_rows = parameters.max_classes_per_detection
        check_argument(box_rows > 0, f"max_classes_per_detection must be positive, got {box_rows}")
        if parameters.use_regular_nms:
            row_limit = parameters.detections_per_class
            check_argument(row_limit > 0, f"detections_per_class must be positive, got {row_limit}")
        return [(1, count * box_rows, 4), (1, count * box_rows), (1, count * box_rows), (1,)]

    def infer_output_infos(self, parameters: DetectionPostProcessDescriptor, inputs: Infos) -> list[TensorInfo]:
        return list(map(builder.FLOAT.with_shape, self.infer_output_shapes(parameters, inputs)))

    def lower_layer(self, parameters: DetectionPostProcessDescriptor, inputs: Values, outputs: Infos) -> list[Value]:
        corners, (_, anchors, columns) = _decode_boxes(parameters, inputs[0], inputs[2]), inputs[1].shape
        class_columns = range(columns - parameters.num_classes, columns)
        scores = builder.slice_axis(builder.reshape(inputs[1], (anchors, columns)), 1, class_columns)
        flat_indices = _select_boxes(parameters, scores, corners)
        anchor_indices = builder.map_elementwise(lambda index: index.apply_op(Op.FLOOR_MOD, anchors), flat_indices)
        class_scores, box_rows = builder.take_clamped(scores, anchor_indices, 0), parameters.max_classes_per_detection
        flat_indices = builder.reshape(flat_indices, (parameters.max_detections, 1))
        if parameters.use_regular_nms:
            classes, box_rows = builder.map_elementwise(lambda index: index / anchors, flat_indices), 1
            top_scores = array_builder.take_along_axis(class_scores, classes, 1)
        else:
            ranked_scores = builder.map_elementwise(_replace_nan, class_scores, like=builder.FLOAT)
            top_scores, classes = compute_top_k(ranked_scores, min(box_rows, parameters.num_classes), 1)

        def mask_invalid(value: ScalarExpr, index: ScalarExpr, _: ScalarExpr) -> ScalarExpr:
            return (index >= 0).select(value.cast("float32"), 0)

        def build_rows(value: Value, info: TensorInfo) -> Value:
            """`value` broadcasts to (components, boxes, classes). The rows that it does not fill are 0."""
            masked = builder.map_elementwise(mask_invalid, value, flat_indices, classes, like=builder.FLOAT)
            padded = builder.slice_axis(masked, len(masked.shape) - 1, range(box_rows))
            rows = builder.reshape(padded, (*padded.shape[:-2], parameters.max_detections * box_rows))
            rows = builder.transpose(rows, range(len(rows.shape))[::-1])
            return builder.reshape(builder.slice_axis(rows, 0, range(info.shape[1])), info.shape)

        boxes = builder.reshape(builder.take_clamped(corners, anchor_indices, 1), (4, *flat_indices.shape))
        count = array_builder.reduce_elements(ReduceOp.SUM, [0], lambda i: (i >= 0).cast("int32"), flat_indices)
        count = builder.reshape(array_builder.cast_value(count, DataType.FLOAT32), (1,))
        return [*map(build_rows, (boxes, classes, top_scores), outputs), count]


def _replace_nan(score: ScalarExpr) -> ScalarExpr:
    return score.is_nan().select(-np.inf, score)


def _split_rows(table: Value) -> list[Value]:
    return [builder.slice_axis(table, 0, range(row, row + 1)) for row in range(4)]


def _decode_boxes(parameters: DetectionPostProcessDescriptor, boxes: Value, anchors: Value) -> Value:
    """Returns four rows: the top, left, bottom and right coordinates."""
    tables = (builder.transpose(builder.reshape(x, x.shape[-2:]), (1, 0)) for x in (boxes, anchors))
    encodings, priors = map(_split_rows, tables)
    scales = (parameters.scale_y, parameters.scale_x, parameters.scale_h, parameters.scale_w)

    def build_edge(side: float, axis: int) -> Value:
        def decode_edge(shift: ScalarExpr, log_scale: ScalarExpr, center: ScalarExpr, size: ScalarExpr) -> ScalarExpr:
            return shift / scales[axis] * size + center + (log_scale / scales[axis + 2]).apply_op(Op.EXP) * size * side

        return builder.map_elementwise(decode_edge, *encodings[axis::2], *priors[axis::2], like=builder.FLOAT)

    return builder.concatenate([build_edge(side, axis) for side in (-0.5, 0.5) for axis in (0, 1)], 0)


def _select_boxes(parameters: DetectionPostProcessDescriptor, scores: Value, corners: Value) -> Value:
    """Returns class * anchors + anchor for each selected box, best first, and then -1. Fast NMS has one class."""
    anchors, class_limit = scores.shape[0], parameters.detections_per_class * parameters.use_regular_nms
    rows = builder.transpose(scores, (1, 0)) if class_limit else builder.reduce(scores, [1], ReduceOp.MAXIMUM)
    rows = builder.reshape(rows, (1, 1, parameters.num_classes if class_limit else 1, anchors))
    keys = compute_box_keys(lambda score: score >= parameters.nms_score_threshold, rows)
    corners, iou_threshold = builder.reshape(corners, (1, 4, anchors)), np.array(parameters.nms_iou_threshold, "f4")
    return suppress_boxes(keys, corners, make_constant(iou_threshold), parameters.max_detections, None, class_limit)
