"""Writes two object detectors with the architectures of YOLOv8n and YOLOv5n, for 640×640 images and 80 classes.

Their weights are seeded random numbers, so they measure cost and rounding error, and detect nothing. Each
convolution is scaled to give the same root mean square on a calibration image, so that activations stay in range.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper

IMAGE_SIZE, CLASS_COUNT, STRIDES, DISTANCE_BIN_COUNT = 640, 80, (8, 16, 32), 16
_CALIBRATION_SIZE, _ACTIVATION_RMS = 256, 2


class Features(NamedTuple):
    name: str
    sample: np.ndarray  # The value for the calibration image, as channels, height and width.


Block = Callable[["DetectorBuilder", Features, int, int, bool], Features]


class DetectorBuilder:
    def __init__(self) -> None:
        self.nodes, self.constants, self.generator = [], [], np.random.default_rng(0)
        # Noise at several scales, so that coarse feature maps vary too.
        octaves = [
            self.generator.random((3, *[_CALIBRATION_SIZE // size] * 2)).repeat(size, 1).repeat(size, 2)
            for size in (1, 4, 16, 64)
        ]
        self.image = Features("images", np.clip(2 * np.mean(octaves, axis=0, dtype=np.float32) - 0.5, 0, 1))

    def add_constant(self, values: Any, dtype: type = np.float32) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def add_node(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op_type}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def add_split(self, name: str, axis: int, sizes: Sequence[int]) -> list[str]:
        node_name = self.add_node("Split", name, self.add_constant(sizes, np.int64), axis=axis)
        self.nodes[-1].output.extend(f"{node_name}_{index}" for index in range(1, len(sizes)))
        return list(self.nodes[-1].output)

    def add_reshape(self, name: str, *shape: int) -> str:
        return self.add_node("Reshape", name, self.add_constant(shape, np.int64))

    def add_convolution(
        self, x: Features, channels: int, size: int = 1, stride: int = 1, silu: bool = True
    ) -> Features:
        padding = (size - 1) // 2
        weights = self.generator.standard_normal((channels, len(x.sample), size, size), np.float32)
        padded = np.pad(x.sample, [(0, 0), (padding, padding), (padding, padding)])
        windows = sliding_window_view(padded, (size, size), (1, 2))[:, ::stride, ::stride]
        sample = np.tensordot(weights, windows, ([1, 2, 3], [0, 3, 4]))
        scale, bias = _ACTIVATION_RMS / np.sqrt(np.mean(sample**2)), self.generator.normal(0, 0.5, channels)
        operands = self.add_constant(weights * scale), self.add_constant(bias)
        attributes = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [padding] * 4}
        name, sample = self.add_node("Conv", x.name, *operands, **attributes), sample * scale + bias[:, None, None]
        if not silu:
            return Features(name, sample)
        return Features(self.add_node("Mul", name, self.add_node("Sigmoid", name)), sample / (1 + np.exp(-sample)))

    def add_concatenation(self, *parts: Features) -> Features:
        names, samples = zip(*parts, strict=True)
        return Features(self.add_node("Concat", *names, axis=1), np.concatenate(samples))

    def add_upsampling(self, x: Features) -> Features:
        attributes = {"mode": "nearest", "nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
        name = self.add_node("Resize", x.name, "", self.add_constant([1, 1, 2, 2]), **attributes)
        return Features(name, x.sample.repeat(2, 1).repeat(2, 2))

    def add_bottleneck(self, x: Features, first_size: int, has_shortcut: bool) -> Features:
        y = self.add_convolution(self.add_convolution(x, len(x.sample), first_size), len(x.sample), 3)
        return Features(self.add_node("Add", x.name, y.name), x.sample + y.sample) if has_shortcut else y

    def add_c2f(self, x: Features, channels: int, depth: int, has_shortcut: bool) -> Features:
        x = self.add_convolution(x, channels)
        parts = [*map(Features, self.add_split(x.name, 1, [channels // 2] * 2), np.split(x.sample, 2))]
        for _ in range(depth):
            parts.append(self.add_bottleneck(parts[-1], 3, has_shortcut))
        return self.add_convolution(self.add_concatenation(*parts), channels)

    def add_c3(self, x: Features, channels: int, depth: int, has_shortcut: bool) -> Features:
        y = self.add_convolution(x, channels // 2)
        for _ in range(depth):
            y = self.add_bottleneck(y, 1, has_shortcut)
        return self.add_convolution(self.add_concatenation(y, self.add_convolution(x, channels // 2)), channels)

    def add_backbone(self, add_block: Block, stem_size: int, depths: Sequence[int]) -> list[Features]:
        """Returns the feature maps at `STRIDES`. The last has passed through spatial pyramid pooling (SPPF)."""
        levels = [self.add_convolution(self.image, 16, stem_size, 2)]
        for channels, depth in zip((32, 64, 128, 256), depths, strict=True):
            levels.append(add_block(self, self.add_convolution(levels[-1], channels, 3, 2), channels, depth, True))
        pooled = [self.add_convolution(levels.pop(), 128)]
        for _ in range(3):
            padded = np.pad(pooled[-1].sample, [(0, 0), (2, 2), (2, 2)], constant_values=-np.inf)
            name = self.add_node("MaxPool", pooled[-1].name, kernel_shape=[5, 5], strides=[1, 1], pads=[2] * 4)
            pooled.append(Features(name, sliding_window_view(padded, (5, 5), (1, 2)).max((3, 4))))
        return [*levels[2:], self.add_convolution(self.add_concatenation(*pooled), 256)]

    def add_neck(self, levels: list[Features], add_block: Block, has_reductions: bool) -> list[Features]:
        """Merges the feature maps from coarse to fine, and then from fine to coarse."""
        x, laterals = levels[-1], []
        for level in reversed(levels[:-1]):
            laterals.append(self.add_convolution(x, len(level.sample)) if has_reductions else x)
            merged = self.add_concatenation(self.add_upsampling(laterals[-1]), level)
            x = add_block(self, merged, len(level.sample), 1, False)
        outputs = [x]
        for lateral in reversed(laterals):
            merged = self.add_concatenation(self.add_convolution(x, len(x.sample), 3, 2), lateral)
            outputs.append(x := add_block(self, merged, 2 * len(x.sample), 1, False))
        return outputs

    def build_model(self, output: str) -> onnx.ModelProto:
        image = helper.make_tensor_value_info(self.image.name, onnx.TensorProto.FLOAT, [1, 3, IMAGE_SIZE, IMAGE_SIZE])
        result = helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "detector", [image], [result], self.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        return onnx.shape_inference.infer_shapes(model, strict_mode=True)


def make_grid(stride: int) -> np.ndarray:
    """Returns the x and y indices of each cell, with the shape (2, cell count)."""
    return np.indices([IMAGE_SIZE // stride] * 2)[::-1].reshape(2, -1)


def build_yolov8n() -> onnx.ModelProto:
    """The head has no anchors, and predicts a distribution of the distance to each side of a box (DFL)."""
    builder, predictions = DetectorBuilder(), []
    add, convolve = builder.add_node, builder.add_convolution
    sizes = (4 * DISTANCE_BIN_COUNT, CLASS_COUNT)
    backbone = builder.add_backbone(DetectorBuilder.add_c2f, 3, (1, 2, 2, 1))
    for level in builder.add_neck(backbone, DetectorBuilder.add_c2f, has_reductions=False):
        branches = [convolve(convolve(convolve(level, size, 3), size, 3), size, silu=False) for size in sizes]
        predictions.append(builder.add_reshape(builder.add_concatenation(*branches).name, 1, sum(sizes), -1))
    bins, classes = builder.add_split(add("Concat", *predictions, axis=2), 1, sizes)
    bins = add("Transpose", builder.add_reshape(bins, 1, 4, DISTANCE_BIN_COUNT, -1), perm=[0, 2, 1, 3])
    bin_values = builder.add_constant(np.arange(DISTANCE_BIN_COUNT).reshape(1, -1, 1, 1))
    distances = builder.add_reshape(
        add("Conv", add("Softmax", bins, axis=1), bin_values, kernel_shape=[1, 1]), 1, 4, -1
    )
    before, after = builder.add_split(distances, 1, [2, 2])
    centers = np.hstack([*map(make_grid, STRIDES)])[None] + 0.5
    start, end = add("Sub", builder.add_constant(centers), before), add("Add", builder.add_constant(centers), after)
    boxes = add("Concat", add("Div", add("Add", start, end), builder.add_constant(2)), add("Sub", end, start), axis=1)
    strides = builder.add_constant(np.repeat(STRIDES, [(IMAGE_SIZE // stride) ** 2 for stride in STRIDES])[None, None])
    return builder.build_model(add("Concat", add("Mul", boxes, strides), add("Sigmoid", classes), axis=1))


def build_yolov5n() -> onnx.ModelProto:
    """The head predicts a box relative to each of three anchors in a cell."""
    builder, predictions = DetectorBuilder(), []
    add, size = builder.add_node, 5 + CLASS_COUNT
    backbone = builder.add_backbone(DetectorBuilder.add_c3, 6, (1, 2, 3, 1))
    for level, stride in zip(builder.add_neck(backbone, DetectorBuilder.add_c3, True), STRIDES, strict=True):
        logits = builder.add_reshape(builder.add_convolution(level, 3 * size, silu=False).name, 1, 3, size, -1)
        values = add("Sigmoid", add("Transpose", logits, perm=[0, 1, 3, 2]))
        centers, extents, scores = builder.add_split(values, 3, [2, 2, size - 4])
        grid = np.tile(make_grid(stride).T - 0.5, (1, 3, 1, 1))
        anchors = np.broadcast_to(stride * np.array([[1.5, 1.5], [2, 4], [4, 3]])[:, None], grid.shape)
        centers = add("Add", add("Mul", centers, builder.add_constant(2)), builder.add_constant(grid))
        centers = add("Mul", centers, builder.add_constant(stride))
        extents = add("Pow", add("Mul", extents, builder.add_constant(2)), builder.add_constant(2))
        extents = add("Mul", extents, builder.add_constant(anchors))
        predictions.append(builder.add_reshape(add("Concat", centers, extents, scores, axis=3), 1, -1, size))
    return builder.build_model(add("Concat", *predictions, axis=1))


@click.command(help=__doc__)
@click.argument("output_directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(output_directory: Path) -> None:
    for name, build_model in {"yolov8n": build_yolov8n, "yolov5n": build_yolov5n}.items():
        onnx.save(build_model(), output_directory / f"{name}_{IMAGE_SIZE}_f32.onnx")


if __name__ == "__main__":
    main()
