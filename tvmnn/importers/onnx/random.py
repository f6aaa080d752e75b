"""ONNX's random operators. An element is a hash of the seed, its own index and the run's index, which is state."""

import math
import zlib
from collections.abc import Callable, Sequence
from functools import partial

import onnx

from tvmnn.importers.onnx.operands import require_types, reshape_value
from tvmnn.importers.onnx.reader import DOMAINS, OnnxOperator, read_data_type
from tvmnn.importers.operator import Converter
from tvmnn.ir import builder, scalar_functions
from tvmnn.ir.array_builder import cast_value, compute_elementwise, make_axis_indices
from tvmnn.ir.scalar_expr import Op, ScalarExpr
from tvmnn.ir.shapes import check_argument, check_size, get_dense_strides
from tvmnn.ir.values import Value
from tvmnn.support.errors import UnimplementedError
from tvmnn.tensors import DataType, TensorInfo

#: The name of the state tensor that counts the runs.
RUN_INDEX = "\0run index"


def add_run_index_inputs(graph: onnx.GraphProto) -> bool:
    """Gives each random operator `RUN_INDEX` as its last input. Returns whether there is one."""
    nodes = [node for node in graph.node if node.op_type in CONVERTERS and node.domain in DOMAINS]
    for node in nodes:
        node.input.append(RUN_INDEX)
    return bool(nodes)


def create_run_index() -> tuple[Value, Value]:
    """Returns the state, and its value for the next run."""
    run_index = Value(builder.INDEX)
    return run_index, compute_elementwise(lambda x: scalar_functions.add(x, ScalarExpr.constant(1, "int32")), run_index)


def _mix_bits(bits: ScalarExpr) -> ScalarExpr:
    """A bijection of uint32, in which each input bit affects every output bit: MurmurHash3's finalizer."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = scalar_functions.multiply(bits ^ (bits >> shift), ScalarExpr.constant(factor, "uint32"))
    return bits ^ (bits >> 16)


def _draw_uniform(op: OnnxOperator, shape: Sequence[int], stream: int = 0) -> Value:
    """Returns float32 values in (0, 1), with 23 random bits. Different `stream` values are independent."""
    if op.input_keys[-1:] != [RUN_INDEX]:
        raise UnimplementedError("inside a subgraph or a function")
    check_size(shape)
    seed, strides = op.get_attribute("seed"), get_dense_strides(shape)
    seed_bits = zlib.crc32(repr((op.output_keys if seed is None else float(seed), stream)).encode())

    def compute_key(run_index: ScalarExpr) -> ScalarExpr:
        return _mix_bits(_mix_bits(run_index.apply_op(Op.REINTERPRET, dtype="uint32")) ^ seed_bits)

    def compute_element(key: ScalarExpr, *coordinates: ScalarExpr) -> ScalarExpr:
        terms = (coordinate * stride for coordinate, stride in zip(coordinates, strides, strict=True))
        index = sum(terms, ScalarExpr.constant(0, "int32")).cast("uint32")
        bits = _mix_bits(scalar_functions.add(_mix_bits(index ^ key), key))
        return ((bits >> 9).cast("int32").cast("float32") + 0.5) * 2.0**-23

    key = compute_elementwise(compute_key, op.present_inputs[-1], data_type=DataType.UNSIGNED32)
    axis_indices = (make_axis_indices(tuple(shape), axis) for axis in range(len(shape)))
    return compute_elementwise(compute_element, key, *axis_indices, data_type=DataType.FLOAT32)


def _read_output_type(op: OnnxOperator, default: DataType) -> DataType:
    return read_data_type(dtype) if (dtype := op.get_attribute("dtype")) else default


def _build_uniform(op: OnnxOperator, shape: Sequence[int]) -> Value:
    low, high = op.get_attribute("low", 0.0), op.get_attribute("high", 1.0)
    return compute_elementwise(lambda uniform: uniform * (high - low) + low, _draw_uniform(op, shape))


def _build_normal(op: OnnxOperator, shape: Sequence[int]) -> Value:
    """Uses the Box-Muller transform."""
    mean, scale = op.get_attribute("mean", 0.0), op.get_attribute("scale", 1.0)

    def compute_element(first: ScalarExpr, second: ScalarExpr) -> ScalarExpr:
        radius = abs(first.apply_op(Op.LOG) * 2).apply_op(Op.SQRT)
        return radius * (second * math.tau).apply_op(Op.COS) * scale + mean

    return compute_elementwise(compute_element, _draw_uniform(op, shape), _draw_uniform(op, shape, 1))


def _convert_random(build_values: Callable[[OnnxOperator, Sequence[int]], Value], op: OnnxOperator) -> Value:
    like = op[0].info if op.op_type.endswith("Like") else TensorInfo(op.get_attribute("shape"), DataType.FLOAT32)
    data_type = _read_output_type(op, like.data_type)
    check_argument(data_type.is_float, f"the output type must be a float, got {data_type.numpy}")
    return cast_value(build_values(op, like.shape), data_type)


def _convert_bernoulli(op: OnnxOperator) -> Value:
    uniform, data_type = _draw_uniform(op, op[0].shape), _read_output_type(op, op[0].info.data_type)
    return compute_elementwise(
        lambda p, u: u.cast(p.dtype) < p, *require_types("f", op[0]), uniform, data_type=data_type
    )


def _convert_multinomial(op: OnnxOperator) -> Value:
    """Selects the class whose log-probability is the largest after adding Gumbel noise."""
    (batch_size, class_count), sample_count = op[0].shape, op.get_attribute("sample_size", 1)
    check_argument(class_count, f"the input of shape {op[0].shape} has no classes")
    uniform = _draw_uniform(op, [batch_size, sample_count, class_count])
    logits = reshape_value(cast_value(op[0], DataType.FLOAT32), [batch_size, 1, class_count])
    scores = compute_elementwise(lambda x, u: x - abs(u.apply_op(Op.LOG)).apply_op(Op.LOG), logits, uniform)
    classes = builder.reshape(builder.arg_extreme(scores, 2, True), (batch_size, sample_count))
    return cast_value(classes, _read_output_type(op, DataType.SIGNED32))


CONVERTERS: dict[str, Converter[OnnxOperator]] = {
    "Bernoulli": _convert_bernoulli,
    "Multinomial": _convert_multinomial,
    **dict.fromkeys(["RandomNormal", "RandomNormalLike"], partial(_convert_random, _build_normal)),
    **dict.fromkeys(["RandomUniform", "RandomUniformLike"], partial(_convert_random, _build_uniform)),
}
