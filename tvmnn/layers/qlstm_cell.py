"""QLstm with layer normalization, which rounds its gates to 16 bits wherever Arm NN's reference back end does.

One LSB of the forget gate, times a cell state of up to 16, is 16 LSB of the new cell state. So a result is within one
LSB of the reference only if every earlier rounding is the same, including the one after each product of a sum.
"""

import operator
from functools import partial

import numpy as np

from tvmnn.ir import builder
from tvmnn.ir.ops.map_reduce import Accuracy
from tvmnn.ir.scalar_expr import Op, ScalarExpr, decode_value, encode_value
from tvmnn.ir.values import Value, make_constant
from tvmnn.layers.base import Values
from tvmnn.layers.lstm_cell import GATE_SCALE, NORMALIZATION_EPS, NORMALIZED_UNIT, Cell, clip_magnitude
from tvmnn.layers.normalization import standardize_value
from tvmnn.tensors import DataType, TensorInfo

# Approximations would change a rounding.
_map_strictly = partial(builder.map_elementwise, like=builder.FLOAT, accuracy=Accuracy.STRICT)


class RoundingCell(Cell):
    def project_inputs(self, source: Value) -> list[Value]:
        zero = make_constant(np.zeros((), np.float32))
        gates = zip(self.weights.input_weights, self.options.intermediate_scales, strict=True)
        return [_accumulate_products(zero, source, weights, scale) for weights, scale in gates]

    def _update_cell(self, cell: Value, gates: Values, result: TensorInfo) -> Value:
        def compute_cell(old: ScalarExpr, *sums: ScalarExpr) -> ScalarExpr:
            forget = _round(sums[-2].apply_op(Op.SIGMOID), result.scale)
            candidate = _round(sums[-1].apply_op(Op.TANH), result.scale)
            update = _round(1 - forget if self.options.cifg_enabled else sums[0].apply_op(Op.SIGMOID), result.scale)
            new = _round(forget * old, result.scale) + update * candidate
            return clip_magnitude(new, self.options.clipping_thres_cell)

        return _map_strictly(compute_cell, cell, *gates, like=result)

    def _compute_gate(self, gate_index: int, input_projection: Value, hidden: Value, cell: Value) -> Value:
        weights, cell_gate = self.weights, self.options.gates - 2
        scale = self.options.intermediate_scales[gate_index]
        sums = _accumulate_products(input_projection, hidden, weights.recurrent[gate_index], scale)
        if weights.peepholes and gate_index != cell_gate:
            peephole = weights.peepholes[min(gate_index, cell_gate)]
            sums = _map_strictly(lambda x, p, c: _round(x + p * c, scale), sums, peephole, cell)
        norm = weights.norms[gate_index]
        bias_scale = norm.info.scale * NORMALIZED_UNIT
        normalized_scale = self.source.scale * norm.info.scale / NORMALIZED_UNIT

        def scale_and_shift(x: ScalarExpr, gain: ScalarExpr, bias: ScalarExpr) -> ScalarExpr:
            scaled = _round(_round(x, normalized_scale) * gain, normalized_scale)
            return _round(scaled + bias.cast("float32") * bias_scale, GATE_SCALE)

        standardized = standardize_value(sums, [1], NORMALIZATION_EPS)
        return _map_strictly(scale_and_shift, standardized, norm, weights.biases[gate_index])


def _round(x: ScalarExpr, scale: float) -> ScalarExpr:
    """The nearest value of a 16-bit tensor with this scale."""
    info = TensorInfo((), DataType.QSYMM_S16, scale)
    return decode_value(encode_value(x, info), info)


def _accumulate_products(initial: Value, source: Value, weights: Value, scale: float) -> Value:
    """`initial + source @ weights.T`, rounded after each term. A scatter to one row adds the terms in order."""
    (batch, depth), units = source.shape, weights.shape[0]
    columns = builder.reshape(builder.transpose(source, (1, 0)), (depth, batch, 1))
    rows = builder.reshape(builder.transpose(weights, (1, 0)), (depth, 1, units))
    terms = builder.reshape(_map_strictly(operator.mul, columns, rows), (depth, batch * units))
    shape, indices = (1, batch * units), make_constant(np.zeros(depth, np.int32))
    initial = builder.reshape(initial, shape) if initial.shape else initial
    sums = builder.scatter(initial, indices, terms, lambda old, term: _round(old + term, scale), shape)
    return builder.reshape(sums, (batch, units))
