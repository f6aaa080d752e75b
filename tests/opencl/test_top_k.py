"""The sequential kernels, TopK and NonMaxSuppression, on every back end."""

import numpy as np
import pytest

from tests.graphs import run_graph
from tvmnn.ir.array_builder import make_literal
from tvmnn.ir.graph import Graph
from tvmnn.ir.values import Value
from tvmnn.layers.ranking import compute_box_keys, compute_top_k, suppress_boxes

BACKENDS = ["CpuAcc", "GpuAcc"]  # CpuRef runs the same kernels as CpuAcc.


def run_function(function, arrays, backend):
    inputs = [Value(make_literal(array).info) for array in arrays]
    return run_graph(Graph.trace(inputs, [function(*inputs)]), arrays, backend)[0]


def make_rows(size, dtype):
    """Random values with and without ties, sorted and constant rows, outliers among ties, and a periodic row."""
    generator, limits = np.random.default_rng(0), np.iinfo("int16" if dtype == "float32" else dtype)
    uniform = generator.integers(limits.min, limits.max, size, limits.dtype, endpoint=True)
    rows = [uniform, uniform % 7, np.sort(uniform), np.sort(uniform)[::-1]]
    rows += [np.full_like(uniform, limit) for limit in (limits.min, limits.max)]
    rows += [uniform * (generator.random(size) < 0.01), uniform * (np.arange(size) % 64 == 3)]
    return np.stack(rows).astype(dtype)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("size", "count", "axis", "dtype", "largest"),
    [
        (70_001, 300, 1, "float32", True),
        (37, 37, 0, "float32", False),
        (9, 1, 1, "int64", False),
        (9, 4, 0, "int32", True),
        (1000, 2, 1, "int8", True),
        (501, 130, 1, "uint64", True),
    ],
)
def test_top_k_equals_stable_sort(size, count, axis, dtype, largest, backend):
    x = np.moveaxis(make_rows(size, dtype), 1, axis).copy()
    actual = run_function(lambda value: compute_top_k(value, count, axis, largest)[1], [x], backend)
    expected = np.argsort(x, axis, stable=True)
    if largest:
        expected = size - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=True), axis)
    np.testing.assert_array_equal(actual, expected.take(range(count), axis))


def select_boxes(scores, corners, count, class_limit):
    """Returns the flat indices into `scores`, of shape (classes, boxes), that greedy suppression selects."""
    selected, box_count = [], scores.shape[1]
    for index in np.argsort(-scores, None, stable=True)[: np.sum(scores > 0.2)]:
        box = corners[:, [index % box_count]]
        others = corners[:, [other % box_count for other in selected if other // box_count == index // box_count]]
        intersection = (np.minimum(box[2:], others[2:]) - np.maximum(box[:2], others[:2])).clip(0).prod(0)
        union = (box[2:] - box[:2]).prod(0) + (others[2:] - others[:2]).prod(0) - intersection
        if others.shape[1] < class_limit and not (intersection > union / 4).any():
            selected.append(index)
    return selected[:count]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("class_count", "box_count", "count", "class_limit"), [(3, 400, 12, 5), (1, 20, 20, 20)])
def test_suppression_equals_greedy_search(class_count, box_count, count, class_limit, backend):
    """In the first image most boxes overlap, so a row needs more candidates than are ranked at first."""
    generator = np.random.default_rng(0)
    scores = generator.random((2, 3, class_count, box_count), np.float32).round(2)
    scores *= np.float32([1, 0.21, 0]).reshape(3, 1, 1)
    origins = generator.integers(0, np.reshape([7, 60], (2, 1, 1)), (2, 2, box_count)).astype(np.float32)
    corners = np.concatenate([origins, origins + 10], 1)

    def build_suppression(scores, corners):
        keys = compute_box_keys(lambda score: score > 0.2, scores)
        return suppress_boxes(keys, corners, make_literal(np.array(0.25, np.float32)), count, None, class_limit)

    expected = [
        row * class_count * box_count + index
        for row, row_scores in enumerate(scores.reshape(6, class_count, box_count))
        for index in select_boxes(row_scores, corners[row // 3], count, class_limit)
    ]
    actual = run_function(build_suppression, [scores, corners], backend)
    assert actual.tolist() == expected + [-1] * (6 * count - len(expected))
