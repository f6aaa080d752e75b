"""TFLite's LSTM, of one step and of a sequence, and its SVDF."""

import operator

import numpy as np

from tvmnn import layers
from tvmnn.importers.operator import Converter, apply_layer
from tvmnn.importers.tflite.neural import apply_fused_activation, get_activation_name
from tvmnn.importers.tflite.reader import TfLiteOperator
from tvmnn.ir import array_builder, builder
from tvmnn.ir.ops.base import ReduceOp
from tvmnn.ir.shapes import check_argument
from tvmnn.ir.values import Value, make_constant
from tvmnn.layers import LayerType
from tvmnn.layers.base import REAL_TYPES, check_same_type, find_layer, lower_layer
from tvmnn.support.errors import UnimplementedError
from tvmnn.tensors import DataType

_ACTIVATIONS = {"NONE": 0, "RELU": 1, "RELU6": 3, "TANH": 4}
_WEIGHTS, _PEEPHOLES, _BIASES, _PROJECTION = range(1, 9), range(9, 12), range(12, 16), range(16, 18)
_STATE, _NORMS = range(18, 20), range(20, 24)


def _convert_sequence_lstm(op: TfLiteOperator, input_sequence: Value, time_major: bool) -> Value:
    def get_present_inputs(*groups: range) -> list[Value]:
        return [op[slot] for slots in groups for slot in slots if op.get_optional_input(slot)]

    op.reinterpret_hybrid_weights()
    peepholes, projection, norms = map(get_present_inputs, (_PEEPHOLES, _PROJECTION, _NORMS))
    if input_sequence.info.is_quantized() and (peepholes or projection or norms):
        feature = "peepholes" if peepholes else "a projection" if projection else "layer normalization"
        raise UnimplementedError(f"an integer LSTM ({input_sequence.info.dtype}) with {feature}")
    parameters = layers.LstmDescriptor(
        _ACTIVATIONS[get_activation_name(op, list(_ACTIVATIONS))],
        op.get_attribute("CellClip", 0),
        op.get_attribute("ProjClip", 0),
        cifg_enabled=not op.get_optional_input(1),
        peephole_enabled=bool(peepholes),
        projection_enabled=bool(projection),
        layer_norm_enabled=bool(norms),
        time_major=time_major,
    )
    units, width = op[_WEIGHTS[-1]].shape
    projection += [make_constant(np.zeros(width, input_sequence.info.dtype))] * (len(projection) == 1)
    state = [
        apply_layer(LayerType.RESHAPE, layers.ReshapeDescriptor([x.info.get_num_elements() // size, size]), x)
        for x, size in zip(get_present_inputs(_STATE), (width, units), strict=True)
    ]
    inputs = [input_sequence, *state, *get_present_inputs(_WEIGHTS, _BIASES), *peepholes, *projection, *norms]
    outputs = [*(x.info for x in state), op.output_info.with_shape((*input_sequence.shape[:2], width))]
    *new_state, sequence = lower_layer(LayerType.UNIDIRECTIONAL_SEQUENCE_LSTM, parameters, inputs, outputs)
    op.updates = {slot: builder.reshape(x, op[slot].shape) for slot, x in zip(_STATE, new_state, strict=True)}
    return sequence


def _convert_lstm(op: TfLiteOperator) -> Value:
    sequence = _convert_sequence_lstm(op, builder.reshape(op[0], (1, *op[0].shape)), True)
    return builder.reshape(sequence, sequence.shape[1:])


def _convert_svdf(op: TfLiteOperator) -> Value:
    """The state holds each filter's latest responses. A unit is the weighted sum of those of `Rank` filters."""
    op.reinterpret_hybrid_weights()
    x, time_weights, bias, rank = op[0], op[2], op.get_optional_input(3), op.get_attribute("Rank", 0)
    (batch_size, depth), (filter_count, memory_size) = x.shape, time_weights.shape
    check_argument(rank > 0 and filter_count % rank == 0, f"rank {rank} does not divide {filter_count} filters")
    check_same_type([x.info, op.output_info], frozenset([DataType.FLOAT32, DataType.QASYMM_S8]))
    for info in (x.info, op[1].info, time_weights.info, op[4].info, op.output_info):
        check_same_type([info], REAL_TYPES)
        info.check_quantization()
    unit_count, parameters = filter_count // rank, layers.FullyConnectedDescriptor(False, transpose_weight_matrix=True)
    find_layer(LayerType.FULLY_CONNECTED).check_types(parameters, [x.info, op[1].info], [x.info])
    check_argument(op[1].shape == (filter_count, depth), f"input 1 must be {filter_count}×{depth}, got {op[1].shape}")
    responses = builder.matmul([x, op[1]], True, builder.FLOAT)
    state = apply_layer(LayerType.RESHAPE, layers.ReshapeDescriptor([batch_size, filter_count, memory_size]), op[4])
    newest = builder.stack([responses], 2)
    state = builder.concatenate([builder.slice_axis(state, 2, range(1, memory_size)), newest], 2)
    op.updates = {4: builder.reshape(state, op[4].shape)}
    factors = [builder.convert_value(value, builder.FLOAT) for value in (state, time_weights)]
    factors = [builder.reshape(value, (*value.shape[:-2], unit_count, rank * memory_size)) for value in factors]
    sums = builder.reshape(
        array_builder.reduce_elements(ReduceOp.SUM, [2], operator.mul, *factors), (batch_size, unit_count)
    )
    if bias:
        check_argument(bias.shape == (unit_count,), f"the bias must have shape {(unit_count,)}, got {bias.shape}")
        scale = state.info.scale * time_weights.info.scale if x.info.is_quantized() else 1
        sums = array_builder.compute_elementwise(lambda a, b: a + b.cast("float32") * scale, sums, bias)
    if x.info.is_quantized():  # LiteRT requires RELU, and leaves it to the output's range.
        get_activation_name(op, ["RELU"])
        return builder.convert_value(sums, op.output_info)
    return apply_fused_activation(op, sums)


CONVERTERS: dict[str, Converter[TfLiteOperator]] = {
    "LSTM": _convert_lstm,
    "SVDF": _convert_svdf,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": lambda op: _convert_sequence_lstm(op, op[0], op.get_flag("TimeMajor")),
}
