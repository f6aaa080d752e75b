"""ONNX's contractions: Gemm, MatMul and Einsum."""

import math
import re
import string

from tvmnn import layers
from tvmnn.importers.onnx import operands
from tvmnn.importers.onnx.operands import is_float, require_types, reshape_value, transpose_value
from tvmnn.importers.onnx.reader import OnnxOperator
from tvmnn.importers.onnx.reductions import REDUCTIONS
from tvmnn.importers.operator import Converter, apply_layer
from tvmnn.ir import array_builder, builder
from tvmnn.ir.ops.base import ReduceOp
from tvmnn.ir.ops.strided_copy import IndexMap
from tvmnn.ir.shapes import broadcast_shapes, check_argument, get_dense_strides
from tvmnn.ir.values import Value
from tvmnn.layers import ActivationFunction, BinaryOperation, LayerType
from tvmnn.support.errors import InvalidArgumentError
from tvmnn.tensors import DataType


def build_gemm(op: OnnxOperator, x: Value, y: Value, addend: Value | None) -> Value:
    alpha, beta, transpose_y = op.get_attribute("alpha", 1), op.get_attribute("beta", 1), op.get_flag("transB")
    rank = len(require_types("fiu", x, y)[0].shape)
    x = transpose_value(x, [*range(rank - 2), rank - 1, rank - 2]) if op.get_flag("transA") and rank > 1 else x
    if not rank or len(y.shape) != 2 or x.shape[-1] != y.shape[transpose_y]:
        raise InvalidArgumentError(f"shapes {x.shape} and {y.shape} are incompatible for matrix multiplication")
    if rank != 2 or not is_float(x) or x.shape[-1] == 0:
        product = build_matmul(x, transpose_value(y, [1, 0]) if transpose_y else y)
    elif addend and alpha == beta == 1 and addend.shape == (y.shape[not transpose_y],):
        return apply_layer(LayerType.FULLY_CONNECTED, layers.FullyConnectedDescriptor(True, transpose_y), x, y, addend)
    else:
        product = apply_layer(LayerType.FULLY_CONNECTED, layers.FullyConnectedDescriptor(False, transpose_y), x, y)
    terms = [(product, alpha), (addend, beta)] if addend and beta else [(product, alpha)]
    if not x.info.data_type.is_float and any(factor != 1 for _, factor in terms):
        terms = [(array_builder.cast_value(term, DataType.FLOAT64), factor) for term, factor in terms]
    result = operands.apply_binary(BinaryOperation.ADD, *(scale_value(term, factor) for term, factor in terms))
    return array_builder.cast_value(result, x.info.data_type)


def scale_value(x: Value, factor: float) -> Value:
    return x if factor == 1 else operands.apply_activation(ActivationFunction.LINEAR, x, factor)


def build_matmul(x: Value, y: Value) -> Value:
    """A vector is a matrix of one row on the left, and of one column on the right."""
    left = reshape_value(x, [1, *x.shape]) if len(x.shape) == 1 else x
    right = reshape_value(y, [*y.shape, 1]) if len(y.shape) == 1 else y
    if is_float(require_types("fiu", x, y)[0]) and left.shape[-1] != 0:
        product = apply_layer(LayerType.BATCH_MAT_MUL, None, left, right)
    else:
        if left.shape[-1] != right.shape[-2]:
            raise InvalidArgumentError(f"the inner dimensions of {x.shape} and {y.shape} do not match")
        factors = reshape_value(left, [*left.shape, 1]), reshape_value(right, [*right.shape[:-2], 1, *right.shape[-2:]])
        depth_axis = max(len(left.shape), len(right.shape)) - 1
        sums = array_builder.reduce_elements(ReduceOp.SUM, [depth_axis], lambda a, b: a * b, *factors)
        product = reshape_value(sums, [*sums.shape[:-2], sums.shape[-1]])
    *batch, rows, columns = product.shape
    shape = [*batch, *[rows] * (left is x), *[columns] * (right is y)]
    return product if left is x and right is y else reshape_value(product, shape)


def _convert_einsum(op: OnnxOperator) -> Value:
    """Contracts the operands from left to right, with one matmul per pair."""
    terms, result = _parse_einsum_labels(op.get_attribute("equation", "").replace(" ", ""), op.present_inputs)
    pending = list(map(_extract_diagonal, require_types("fiu", *op.present_inputs), terms))
    x, labels = pending.pop(0)
    while pending:
        y, y_labels = pending.pop(0)
        required_labels = result + "".join(later_labels for _, later_labels in pending)
        x, x_labels = _sum_unused_axes(x, labels, required_labels + y_labels)
        y, y_labels = _sum_unused_axes(y, y_labels, required_labels + labels)
        x, labels = _contract_pair(x, x_labels, y, y_labels, required_labels)
    x, labels = _sum_unused_axes(x, labels, result)
    return transpose_value(x, list(map(labels.index, result)))


def _parse_einsum_labels(equation: str, inputs: list[Value]) -> tuple[list[str], str]:
    """Returns the axis labels of each input and of the result. An ellipsis is replaced by digits."""
    left, arrow, right = equation.partition("->")
    terms = left.split(",")
    is_valid = all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", term) for term in (*terms, right))
    if not is_valid or len(terms) != len(inputs):
        raise InvalidArgumentError(f"equation {equation!r} is invalid for {len(inputs)} input(s)")
    ranks = [len(x.shape) for x in inputs]
    ellipsis_ranks = [rank - len(term.replace("...", "")) for rank, term in zip(ranks, terms, strict=True)]
    digits = string.digits[: max(ellipsis_ranks)]
    pairs = zip(terms, ellipsis_ranks, strict=True)
    terms = [term.replace("...", digits[len(digits) - rank :]) for term, rank in pairs]
    check_argument(ranks == list(map(len, terms)), f"equation {equation!r} does not match the input ranks {ranks}")
    unique_labels = sorted(label for label in left if label.isalpha() and left.count(label) == 1)
    return terms, right.replace("...", digits) if arrow else digits + "".join(unique_labels)


def _extract_diagonal(x: Value, labels: str) -> tuple[Value, str]:
    distinct = "".join(dict.fromkeys(labels))
    if distinct == labels:
        return x, labels
    axes = list(zip(labels, x.shape, get_dense_strides(x.shape), strict=True))
    sizes = dict(zip(labels, x.shape, strict=True))
    if any(sizes[label] != size for label, size, _ in axes):
        raise InvalidArgumentError(f"labels {labels!r} do not match shape {x.shape}")
    strides = {label: sum(stride for other, _, stride in axes if other == label) for label in distinct}
    index_maps = [IndexMap(sizes[label], 0, strides[label]) for label in distinct]
    return builder.strided_copy(operands.flatten_value(x), index_maps, [0]), distinct


def _sum_unused_axes(x: Value, labels: str, required_labels: str) -> tuple[Value, str]:
    axes = [axis for axis, label in enumerate(labels) if label not in required_labels]
    kept_axes = [axis for axis in range(len(labels)) if axis not in axes]
    summed = reshape_value(REDUCTIONS["Sum"](x, axes), [x.shape[axis] for axis in kept_axes]) if axes else x
    return summed, "".join(labels[axis] for axis in kept_axes)


def _contract_pair(x: Value, left: str, y: Value, right: str, required_labels: str) -> tuple[Value, str]:
    batch = [label for label in left if label in right and label in required_labels]
    depth = [label for label in left if label in right and label not in required_labels]
    rows, columns = [label for label in left if label not in right], [label for label in right if label not in left]
    sizes = dict(zip(left, x.shape, strict=True))
    for label, size in zip(right, y.shape, strict=True):
        sizes[label] = broadcast_shapes([(size,), (sizes.get(label, 1),)])[0]

    def reshape_to_matrices(value: Value, labels: str, *groups: list[str]) -> Value:
        broadcast = builder.broadcast_to(value, tuple(map(sizes.__getitem__, labels)))
        ordered = transpose_value(broadcast, [labels.index(label) for group in groups for label in group])
        return reshape_value(ordered, [math.prod(map(sizes.__getitem__, group)) for group in groups])

    x, y = reshape_to_matrices(x, left, batch, rows, depth), reshape_to_matrices(y, right, batch, depth, columns)
    labels = "".join([*batch, *rows, *columns])
    return reshape_value(build_matmul(x, y), list(map(sizes.__getitem__, labels))), labels


CONVERTERS: dict[str, Converter[OnnxOperator]] = {
    "Einsum": _convert_einsum,
    "Gemm": lambda op: build_gemm(op, op[0], op[1], op.get_optional_input(2)),
    "MatMul": lambda op: build_matmul(op[0], op[1]),
}
