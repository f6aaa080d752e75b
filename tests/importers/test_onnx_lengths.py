"""ONNX models in which a size depends on the input's values."""

import numpy as np
import pytest

import tvmnn as nn
from tests.importers.onnx_files import write_onnx
from tests.peers import run_onnxruntime

CONSTANTS = {
    **{name: [value] for name, value in {"zero": 0, "one": 1, "two": 2, "minus": -1, "last": 2**63 - 1}.items()},
    "half": np.float32(0.5),
    "ten": np.float32(10),
    "lowest": [-(2**63)],
}
#: `kept` is a bounded vector of indices, and `rows` holds those rows of `x`.
FILTER = """column = Gather<axis = 1>(x, zero) scores = Squeeze(column, one) mask = Greater(scores, half)
    found = NonZero(mask) pairs = Transpose(found) kept = Squeeze(pairs, one) rows = Gather(x, kept)"""


def write_model(tmp_path, inputs, outputs, body, **constants):
    """The outputs have only names."""
    return write_onnx(tmp_path / "m.onnx", f"({inputs}) => ({outputs}) {{ {body} }}", **CONSTANTS | constants)


def assert_matches_peer(path, input_sets):
    model = nn.load(path, threads=1)
    for arrays in input_sets:
        for name, actual, expected in zip(
            model.outputs, model.run(*arrays), run_onnxruntime(path, arrays, True), strict=True
        ):
            np.testing.assert_allclose(actual, expected, 1e-5, 1e-6, err_msg=name, strict=True)


def make_tables(*kept_counts):
    """Tables of 9 rows, of which `FILTER` keeps each of `kept_counts`."""
    generator = np.random.default_rng(0)
    for kept_count in kept_counts:
        table = generator.random((9, 4), np.float32)
        table[:, 0] = table[:, 0] / 2 + (generator.permutation(9) < kept_count)
        yield [table]


def test_lengths_through_data_movement(tmp_path):
    body = f"""{FILTER} same = Compress<axis = 0>(x, mask) sum = Add(rows, same) scaled = Mul(sum, ten)
        integers = Cast<to = 7>(scaled) wide = Concat<axis = 1>(rows, same) long = Concat<axis = 0>(rows, x, same)
        tail = Slice(rows, one, minus) reversed = Slice(long, minus, lowest, zero, minus) flat = Reshape(wide, minus)
        nested = Unsqueeze(tail, zero) picked = GatherND(x, pairs) shape = Shape(tail)
        columns = Gather<axis = 1>(rows, two)
        count = Slice(shape, zero, one) head = Slice(x, zero, count) cells = NonZero(integers)"""
    path = write_model(tmp_path, "float[9,4] x", "integers, reversed, flat, nested, picked, head, columns, cells", body)
    assert_matches_peer(path, make_tables(9, 4, 0, 1, 2))


def test_padding_never_selected(tmp_path):
    body = f"""{FILTER} final = Gather(rows, minus) values, indices = TopK<axis = 0, largest = 0>(rows, two)
        shape = Shape(kept) sorted, order = TopK<axis = 0>(rows, shape)"""
    path = write_model(tmp_path, "float[9,4] x", "final, values, indices, sorted, order", body)
    assert_matches_peer(path, make_tables(9, 2, 5))
    with pytest.raises(nn.IndexOutOfRangeError, match="K = 2 is out of range"):
        nn.load(path, threads=1).run(*next(make_tables(1)))


def test_detector_head(tmp_path):
    body = """selected = NonMaxSuppression(boxes, scores, limit, iou, half) columns = Gather<axis = 1>(selected, keys)
        corners = GatherND(boxes, columns) confidences = GatherND(scores, selected)
        images = Gather<axis = 1>(selected, zero) indices = Squeeze(images, one)
        crops = RoiAlign<output_height = 2, output_width = 3, spatial_scale = 0.2>(features, corners, indices)"""
    inputs, generator = "float[2,60,4] boxes, float[2,3,60] scores, int64[1] limit", np.random.default_rng(0)
    constants = {"iou": np.float32(0.3), "keys": [0, 2], "features": (2, 5, 6, 7)}
    path = write_model(tmp_path, inputs, "selected, corners, confidences, crops", body, **constants)
    origins = generator.uniform(-20, 30, (2, 60, 2))
    boxes = np.concatenate([origins, origins + generator.uniform(5, 40, origins.shape)], 2).astype(np.float32)
    scores = generator.random((2, 3, 60), np.float32)
    cases = [(1, 2**63 - 1), (1, 3), (0.52, 9), (0.1, 9), (1, 0)]
    assert_matches_peer(path, [[boxes, scores * factor, np.int64([limit])] for factor, limit in cases])


def test_range(tmp_path):
    body = """y = Range(start, limit, delta)
        a = Cast<to = 7>(start) b = Cast<to = 7>(limit) c = Cast<to = 7>(delta) z = Range(a, b, c)"""
    path = write_model(tmp_path, "float start, float limit, float delta", "y, z", body)
    cases = [(0, 5, 1), (3, -4.5, -2.5), (2, 2, 1), (5, 0, 1), (0, 65536, 1)]
    assert_matches_peer(path, [[np.array(value, np.float32) for value in case] for case in cases])
    model = nn.load(path, threads=1)
    with pytest.raises(nn.InvalidArgumentError, match="1099511627776 elements is over the limit of 65536"):
        model.run(*np.float32([0, 2**40, 1]))
    with pytest.raises(nn.InvalidArgumentError, match="delta is 0"):
        model.run(*np.float32([0, 0, 0]))


def test_unique(tmp_path):
    body = "a, b, c, d = Unique<sorted = 0>(x) e, f, g, h = Unique<axis = 0>(x)"
    path, generator = write_model(tmp_path, "int64[40,2] x", "a, b, c, d, e, f, g, h", body), np.random.default_rng(0)
    assert_matches_peer(path, [[generator.integers(-limit, limit + 1, (40, 2))] for limit in (2**40, 2, 0)])


def test_run_time_errors(tmp_path):
    body = f"{FILTER} first = Gather(rows, zero) others = Compress<axis = 0>(x, flags) y = Add(rows, others)"
    model = nn.load(write_model(tmp_path, "float[9,4] x, bool[9] flags", "first, y", body))
    with pytest.raises(nn.IndexOutOfRangeError, match="1 indices are out of range"):
        model.run(*next(make_tables(0)), np.zeros(9, bool))
    with pytest.raises(nn.InvalidArgumentError, match="sizes of two operands differ by 6"):
        model.run(*next(make_tables(3)), np.ones(9, bool))


def test_other_uses_rejected_at_load(tmp_path):
    path = write_model(
        tmp_path, "float[9,4] x", "a, b, c", f"{FILTER} a = ReduceSum(rows) b = Add(rows, x) c = Squeeze(rows)"
    )
    with pytest.raises(nn.UnimplementedError, match=r"ReduceSum \(input 0, whose axis 0 .*; Add \(.*; Squeeze \("):
        nn.load(path)
    with pytest.raises(nn.UnimplementedError, match="output shapes of"):
        nn.OnnxParser().create_network_from_binary_file(write_model(tmp_path, "float[9,4] x", "rows", FILTER))


def test_empty_inputs(tmp_path):
    body = "cells = NonZero(x) distinct = Unique(x) values, indices = TopK(x, two)"
    path = write_model(tmp_path, "float[0,3] x", "cells, distinct, values, indices", body)
    assert_matches_peer(path, [[np.zeros((0, 3), np.float32)]])


def test_dynamic_input_shape(tmp_path):
    body = """pooled = MaxPool<kernel_shape = [65], pads = [32, 32]>(x) top, indices = TopK(x, two)
        mask = Greater(x, half) cells = NonZero(mask)"""
    path, generator = write_model(tmp_path, "float[N,1,W] x", "pooled, top, cells", body), np.random.default_rng(0)
    assert_matches_peer(path, [[generator.random(shape, np.float32)] for shape in ((1, 1, 200), (2, 1, 7))])
