"""With precision="float16", stores tensors in float16 and lets contractions compute in it.

Float16 is used only upstream of a contraction, so whatever follows the last one, such as box decoding, stays float32.
No node is added: each kernel converts its own operands and result.
"""

from collections import defaultdict
from dataclasses import replace
from typing import Any, cast

import numpy as np

from tvmnn.hardware.target import CpuTarget
from tvmnn.ir.graph import Graph
from tvmnn.ir.ops.base import PrimitiveOp
from tvmnn.ir.ops.contraction import Contraction, Convolution
from tvmnn.ir.ops.control_flow import Assert
from tvmnn.ir.ops.indexing import Concatenation, Gather
from tvmnn.ir.ops.map_reduce import MapReduce
from tvmnn.ir.ops.pool import Pool
from tvmnn.ir.ops.resize import Resize
from tvmnn.ir.ops.softmax import Softmax
from tvmnn.ir.ops.strided_copy import StridedCopy, View
from tvmnn.ir.scalar_expr import Op, ScalarExpr
from tvmnn.ir.values import Node, Value, make_constant
from tvmnn.passes import float16_exprs
from tvmnn.passes.context import PassContext
from tvmnn.passes.float16_exprs import MAX_FLOAT16
from tvmnn.support.sizes import estimate_size
from tvmnn.tensors import DataType, TensorInfo

#: Their result has the type of their float inputs.
_SAME_TYPE_OPS = View | Concatenation | Gather | Assert
#: Their result is within the range of their input.
_RANGE_PRESERVING_OPS = Pool | Resize | StridedCopy
#: The vector operations that store an element in float16 and load it again.
_CONVERSION_OPS = 4
#: With fewer channels, converting a float32 source costs more than float16 arithmetic saves.
_MIN_CHANNELS = 8
#: The norm of a first layer's filter is about 1 for normalized pixels, and 0.01 for pixels from 0 to 255.
_MAX_RAW_FILTER_NORM = 0.1


def reduce_precision(context: PassContext) -> bool:
    target, graph = cast(CpuTarget, context.platform.target), context.graph
    if context.options.precision != "float16" or not target.converts_float16:
        return False
    plan, narrowed = _Plan(graph, target), dict[Value, Value]()
    nodes, copies = [], dict[Value, Value]()

    def get_operand(value: Value, is_float16: bool, is_filter: bool) -> Value:
        if not (is_float16 and value.array is not None and _is_float32(value)):
            return copies.get(value, value)
        if value not in narrowed:
            narrowed[value] = make_constant(
                _round_filters(value.array) if is_filter else value.array.astype(np.float16)
            )
        return narrowed[value]

    for node in graph.nodes:
        op, constant_slots = plan.convert_op(node)
        is_convolution = isinstance(op, Convolution)
        operands = [
            get_operand(value, slot in constant_slots, is_convolution and slot == 1)
            for slot, value in enumerate(node.inputs)
        ]
        outputs = list(map(plan.get_info, node.outputs))
        nodes.append(Node(op.bind_types([value.info for value in operands], outputs), operands, node.name))
        copies.update(zip(node.outputs, nodes[-1].outputs, strict=True))
    context.graph = Graph(graph.inputs, [copies.get(value, value) for value in graph.outputs], nodes)
    return True


def _round_filters(weights: np.ndarray) -> np.ndarray:
    """Rounds a convolution's weights, and carries each error to the next smaller tap of the same channel.

    Neighbouring pixels are similar, so errors that sum to zero over the window mostly cancel.
    """
    taps = weights.reshape(len(weights), -1, weights.shape[3])
    order = np.argsort(-np.abs(taps), 1)
    ordered, rounded = np.take_along_axis(taps, order, 1), np.empty(taps.shape, np.float16)
    error = np.zeros_like(ordered[:, :1])
    for index in range(taps.shape[1]):
        exact = ordered[:, index : index + 1]
        # A zero stays zero, and no weight changes its sign: an infinite input would show either.
        adjusted = np.where(np.abs(error) < np.abs(exact), exact + error, exact).astype(np.float16)
        np.put_along_axis(rounded, order[:, index : index + 1], adjusted, 1)
        error += exact - adjusted
    return rounded.reshape(weights.shape)


def _is_float32(value: Value) -> bool:
    return value.info.data_type is DataType.FLOAT32


def _is_representable(array: np.ndarray) -> bool:
    """Whether rounding to float16 neither overflows, nor loses the largest values' precision to underflow."""
    largest = float(max(array.max(initial=0), -array.min(initial=0)))
    return not largest or 2.0**-10 <= largest <= MAX_FLOAT16


def _reads_raw_pixels(node: Node[Contraction]) -> bool:
    """Such pixels have a large mean, which the sum cancels. The rounding errors of its float16 terms would remain."""
    weights = node.inputs[1].array
    if not isinstance(node.operation, Convolution) or weights is None or node.operation.groups * weights.shape[3] > 4:
        return False
    return bool(
        np.linalg.norm(weights.reshape(len(weights), -1).astype(np.float32), axis=1).max() < _MAX_RAW_FILTER_NORM
    )


def _get_expr(node: Node[Any]) -> tuple[ScalarExpr | None, tuple[Value, ...]]:
    """The node's scalar expression, and the inputs that it reads. An epilogue's operand 0 is not one of them."""
    op = node.operation
    if isinstance(op, Contraction):
        return op.epilogue.post_ops, node.inputs[2 + op.has_bias :]
    return (op.expr, node.inputs) if isinstance(op, MapReduce) else (None, ())


class _Plan:
    """Selects the contractions that compute in float16, and the float32 tensors that are stored in it."""

    def __init__(self, graph: Graph, target: CpuTarget) -> None:
        self.graph, self.target = graph, target
        self.out_of_range = self._find_out_of_range()
        contractions = [node for node in graph.nodes if self._may_narrow_factors(node)]
        self.factors = {value for node in contractions for value in node.inputs[:2]}
        self.float16_values = self._select_values(contractions)
        self.float16_sums = set(filter(self._gains_from_arithmetic, contractions))

    def get_info(self, value: Value) -> TensorInfo:
        return replace(value.info, data_type=DataType.FLOAT16) if value in self.float16_values else value.info

    def _is_float16(self, value: Value) -> bool:
        return self.get_info(value).data_type is DataType.FLOAT16

    def _find_out_of_range(self) -> set[Value]:
        """The constants that exceed float16's range, such as attention masks, and the values that may inherit them."""
        values = set[Value]()
        for node in self.graph.nodes:
            op, (expr, inputs) = node.operation, _get_expr(node)
            inputs = inputs if isinstance(op, Contraction) else node.inputs
            constants = (value for value in inputs if value.array is not None and _is_float32(value))
            values.update(value for value in constants if float16_exprs.exceeds_range(value.array))
            literals = op.fill_value if isinstance(op, StridedCopy) else expr
            is_inherited = not values.isdisjoint(inputs) or (literals and float16_exprs.has_large_constant(literals))
            is_bounded = isinstance(op, Softmax) or (expr and any(x.op is Op.EXP for x in expr.nodes))
            if is_inherited and not is_bounded:
                values.update(node.outputs)
        return values

    def _may_narrow_factors(self, node: Node[Any]) -> bool:
        op = node.operation
        if not isinstance(op, Contraction) or op.source.info.data_type not in (DataType.FLOAT32, DataType.FLOAT16):
            return False
        weights, bias = node.inputs[1].array, node.constants.get(2) if op.has_bias else None
        is_in_range = self.out_of_range.isdisjoint(node.inputs[:2]) and not float16_exprs.exceeds_range(bias)
        return is_in_range and (weights is None or _is_representable(weights))

    def _gains_from_arithmetic(self, node: Node[Contraction]) -> bool:
        is_convertible = self._is_float16(node.inputs[0]) or estimate_size(node.operation.channels) >= _MIN_CHANNELS
        return self.target.computes_float16 and is_convertible and not _reads_raw_pixels(node)

    def _gains_from_storage(self, value: Value) -> bool:
        """Without float16 arithmetic, only a tensor that leaves the cache does, if its traffic costs enough."""
        target = self.target
        conversion_cycles = _CONVERSION_OPS * 4 / target.vector_bytes / target.multiplies_per_cycle
        saved_cycles = 2 * 2 / target.memory_bytes_per_cycle  # Two bytes less are written, and then read.
        leaves_cache = 2 * estimate_size(value.info.get_num_bytes()) > target.shared_cache  # A neighbour shares it.
        return target.computes_float16 or (leaves_cache and conversion_cycles < saved_cycles)

    def _select_values(self, contractions: list[Node[Any]]) -> set[Value]:
        upstream, aliases = self.factors.copy(), defaultdict[Value, list[Value]](list)
        for node in reversed(self.graph.nodes):
            op, inputs = node.operation, list(filter(_is_float32, node.inputs))
            if isinstance(op, _SAME_TYPE_OPS):
                for value in inputs:
                    aliases[value].append(node.outputs[0])
                    aliases[node.outputs[0]].append(value)
                if node.outputs[0] in self.factors:
                    self.factors.update(inputs)
            if not upstream.isdisjoint(node.outputs):
                upstream.update(inputs)
        for node in self.graph.nodes:  # Another slice of such a tensor may lead only to an output.
            if isinstance(node.operation, _SAME_TYPE_OPS) and node.inputs[0] in upstream:
                upstream.update(node.outputs)
        selected = {value for value in upstream - self.out_of_range if self._is_eligible(value)}
        values = [value for value in self.graph.values if value in selected]
        while True:
            count = len(selected)
            for value in values:
                if not selected.issuperset(aliases[value]) or not self._is_narrow_enough(value, selected):
                    selected.discard(value)
            if len(selected) == count:
                return selected

    def _is_eligible(self, value: Value) -> bool:
        """Whether its producer can store float16, and none of its users needs float32."""
        if not _is_float32(value):
            return False
        if value.array is not None:
            return _is_representable(value.array)
        op = value.producer.operation if value.producer else None
        if isinstance(op, MapReduce):
            can_store = not op.reduce_axes
        elif isinstance(op, _SAME_TYPE_OPS | _RANGE_PRESERVING_OPS):
            can_store = op.inputs[0].data_type is DataType.FLOAT32
        elif isinstance(op, Contraction):  # With variable weights, `allows_float16` implies float16 arithmetic.
            can_store = op.weights.info.constant or self._may_narrow_factors(cast(Node[Any], value.producer))
        else:
            can_store = isinstance(op, Softmax) and not op.is_log
        users = self.graph.get_users(value)
        return can_store and self._gains_from_storage(value) and all(self._accepts_float16(x, value) for x in users)

    @staticmethod
    def _accepts_float16(user: Node[Any] | None, value: Value) -> bool:
        if user is None:
            return False
        expr, inputs = _get_expr(user)
        if expr and value in inputs:
            return not float16_exprs.amplifies_rounding(expr)
        if isinstance(user.operation, _SAME_TYPE_OPS | _RANGE_PRESERVING_OPS):
            return _is_float32(user.outputs[0])
        return isinstance(user.operation, Contraction)

    def _is_narrow_enough(self, value: Value, selected: set[Value]) -> bool:
        """A factor is rounded in any case. Another result must come from float16 values, and keep their range."""
        node = value.producer
        if node is None or isinstance(node.operation, _SAME_TYPE_OPS):
            return True
        if value in self.factors and any(map(self._is_wide_layer, self.graph.get_users(value))):
            return True
        expr, inputs = _get_expr(node)
        is_contraction = isinstance(node.operation, Contraction)
        if not is_contraction and expr is None:
            return node.inputs[0] in selected
        variables = [x for x in inputs if x.array is None and _is_float32(x)]
        size = value.info.get_num_elements()
        is_from_float16 = is_contraction or not selected.isdisjoint(variables)
        is_from_float16 &= selected.issuperset(
            x for x in variables if estimate_size(x.info.get_num_elements() - size) >= 0
        )
        return is_from_float16 and not (expr and float16_exprs.expands_range(expr))

    @staticmethod
    def _is_wide_layer(node: Node[Any] | None) -> bool:
        """False for a matrix product with few results in each row, such as an affine map of coordinates."""
        op = node.operation if node else None
        return not isinstance(op, Contraction) or estimate_size(op.channels) >= _MIN_CHANNELS or _has_window(op)

    def convert_op(self, node: Node[Any]) -> tuple[PrimitiveOp, set[int]]:
        """The operator for the new types, and the slots at which a constant is converted to float16."""
        op, result = node.operation, node.outputs[0]
        if isinstance(op, _SAME_TYPE_OPS):
            return op, set(range(len(node.inputs))) if result in self.float16_values else set()
        may_overflow = result in self.float16_values or node in self.float16_sums
        slots = set[int]()
        if isinstance(op, Contraction):
            op, slots = self._convert_contraction(node, may_overflow)
        elif isinstance(op, MapReduce):
            expr, is_float16 = self._convert_expr(node, may_overflow)
            op, slots = replace(op, expr=expr), set(range(len(node.inputs) * is_float16))
        elif isinstance(op, Softmax) or (self._is_float16(node.inputs[0]) and not isinstance(op, Resize)):
            may_overflow = False
        return replace(op, allows_float16=True) if may_overflow else op, slots

    def _convert_contraction(self, node: Node[Contraction], may_overflow: bool) -> tuple[Contraction, set[int]]:
        op, epilogue = node.operation, node.operation.epilogue
        is_weight_bound = op.is_weight_bound(self.target) and self._may_narrow_factors(node)
        slots = {1} if node in self.float16_sums or is_weight_bound else set()
        if epilogue.post_ops is None:
            is_float16 = node.outputs[0] in self.float16_values
        else:
            post_ops, is_float16 = self._convert_expr(node, may_overflow)
            epilogue = replace(epilogue, post_ops=post_ops)
            slots.update(range(2 + op.has_bias, len(node.inputs) * is_float16))
        if is_float16:
            epilogue = replace(epilogue, output_info=replace(epilogue.output_info, data_type=DataType.FLOAT16))
        return replace(op, epilogue=epilogue), slots

    def _convert_expr(self, node: Node[Any], may_overflow: bool) -> tuple[ScalarExpr, bool]:
        """The expression for the new types, and whether it computes in float16."""
        (expr, inputs), result = _get_expr(node), node.outputs[0]
        assert expr is not None
        first_slot = int(isinstance(node.operation, Contraction))
        is_native = node in self.float16_sums if first_slot else self.target.computes_float16
        is_native &= all(
            self._is_float16(x) if x.array is None else float16_exprs.is_moderate(x.array) for x in (result, *inputs)
        )
        if is_native and may_overflow and (narrowed := float16_exprs.narrow_expr(expr)):
            return narrowed, True
        widened = ScalarExpr.operand
        slots = (slot for slot, x in enumerate(inputs, first_slot) if x in self.float16_values and x.array is None)
        expr = expr.substitute_operands({slot: widened(slot, "float16").cast("float32") for slot in slots})
        expr = float16_exprs.guard_exponentials(expr) if may_overflow else expr
        return expr.cast("float16") if result in self.float16_values else expr, False


def _has_window(op: Contraction) -> bool:
    return isinstance(op, Convolution) and op.window != (1, 1)
