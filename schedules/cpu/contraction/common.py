"""Code common to dense and depthwise contractions: instruction selection, accumulator setup and the epilogue."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from tvm import te, tirx
from tvm.tirx import Expr

from tvmnn.codegen.cpu.arithmetic import emit_clamp
from tvmnn.codegen.cpu.intrinsics import (
    FLOAT16_MULTIPLY_ADD,
    FLOAT32_MULTIPLY_ADD,
    DotInstruction,
    Intrinsics,
    attach_prefetch,
    call_method,
)
from tvmnn.codegen.vectors import get_item_size
from tvmnn.compute.base import Expression, broadcast_load
from tvmnn.compute.quantization import to_float32
from tvmnn.compute.scalar_expr import to_tir
from tvmnn.hardware.target import CpuTarget
from tvmnn.ir.ops.base import Operand
from tvmnn.ir.ops.contraction import Contraction
from tvmnn.ir.scalar_expr import Op, ScalarExpr, get_storage_dtype
from tvmnn.schedules.cpu.arithmetic import CPU
from tvmnn.schedules.cpu.base import CACHE_LINE
from tvmnn.schedules.cpu.byte_pairs import VectorArithmetic, clamp_integer
from tvmnn.schedules.cpu.contraction.geometry import Geometry
from tvmnn.schedules.cpu.elementwise import ByteTable, split_at_table
from tvmnn.schedules.cpu.fixed_point import encode_q31, narrow_with_offset, scale_to_int16
from tvmnn.schedules.cpu.schedule_builder import ScheduleBuilder
from tvmnn.support.integers import ceil_div
from tvmnn.tensors import Shape, TensorInfo

#: Loads the element at its index arguments.
Loader = Callable[..., Expr]
#: Maps an accumulator and its channel to a value of the epilogue's `output_info`.
OutputStage = Callable[[Expr, Sequence[Expr]], Expr]
_MAX_SHORT_SUM = 32
#: The first set marks an activation. With the second, a 1-ULP error can change the result.
_ACTIVATION_OPS = {Op.CLAMP, Op.ERF, Op.TANH, Op.SIGMOID, Op.EXP}
_DISCONTINUOUS_OPS = {Op.FLOOR, Op.CEIL, Op.TRUNCATE, Op.ROUND, Op.LESS, Op.LESS_EQUAL, Op.EQUAL}


@dataclass(frozen=True)
class Recoding:
    """An operand converted to an instruction's `dtype`. Its values are offset by `shift`, to zero point `zero`."""

    info: TensorInfo
    dtype: str

    @property
    def is_needed(self) -> bool:
        return self.dtype != get_storage_dtype(self.info)

    @property
    def shift(self) -> int:
        if self.dtype == "int16":
            return -self.info.offset
        return {"int8": -128, "uint8": 128}.get(self.dtype, 0) * self.is_needed

    @property
    def zero(self) -> int:
        return self.info.offset + self.shift

    def recode_value(self, stored: Expr) -> Expr:
        # Between int8 and uint8, the addition wraps around to the correct value.
        shift = np.array(self.shift).astype(self.dtype).item()
        return stored.astype(self.dtype) + tirx.const(shift, self.dtype) if shift else stored.astype(self.dtype)


def select_float_instruction(op: Contraction, target: CpuTarget) -> DotInstruction:
    may_round = op.weights.values is None or op.weights.info.dtype == np.float16
    return FLOAT16_MULTIPLY_ADD if op.allows_float16 and may_round and target.computes_float16 else FLOAT32_MULTIPLY_ADD


def select_instruction(op: Contraction, target: CpuTarget, instructions: Sequence[DotInstruction]) -> DotInstruction:
    """A nonzero weight zero point costs a sum of each source row, and recoding the source costs a copy."""
    if not op.is_integer:
        return select_float_instruction(op, target)
    *candidates, fallback = instructions
    if op.weights.values is None:
        return fallback
    matrix = Geometry.from_op(op).to_matrix(op.weights.values)

    def get_cost(candidate: DotInstruction) -> tuple[int, bool, bool]:
        weights = Recoding(op.weights.info, candidate.weight_dtype)
        return -candidate.mr, weights.zero != 0, Recoding(op.source.info, candidate.input_dtype).is_needed

    return min((option for option in candidates if option.is_exact_for(matrix)), key=get_cost, default=fallback)


def is_bias_last(op: Contraction, instruction: DotInstruction) -> bool:
    """Whether the bias is added after the sum. In float16, a large bias would absorb small terms.

    Only a short pointwise sum, where the extra addition is costly, still starts from the bias.
    """
    geometry = Geometry.from_op(op)
    return instruction is FLOAT16_MULTIPLY_ADD and (geometry.window != (1, 1) or geometry.kc > _MAX_SHORT_SUM)


def make_identity(dtype: str) -> Expr:
    """The identity of addition. LLVM removes the addition of a float zero only if it is negative."""
    return tirx.const(-0.0 if "float" in dtype else 0, dtype)


def make_init_loader(
    expression: Expression, init: np.ndarray, dtype: str, lanes: int, pixels: int, result: TensorInfo
) -> Loader:
    """Loads `init`, which is channels-last, at (leading axes, pixel in the tile, channel).

    Each of a tile's `pixels` loads its own copy unless the copies are too large. Otherwise LLVM would copy registers.
    """
    copies = pixels if get_item_size(dtype) * init.size * pixels <= result.get_num_bytes() // 2 else 1
    # Accumulators wrap around in int32, so their initial values may wrap too.
    padded = np.pad(init.astype(dtype), [*[(0, 0)] * (init.ndim - 1), (0, -init.shape[-1] % lanes)])
    table = expression.add_constant(padded.reshape(*init.shape[:-1], -1, 1, lanes).repeat(copies, -2))
    return lambda *indices: table(*indices[:-2], indices[-1] // lanes, indices[-2] % copies, indices[-1] % lanes)


def sum_from(init: Expr, term: Expr, axes: Sequence[tirx.IterVar]) -> Expr:
    return tirx.comm_reducer(lambda left, right: tirx.Add(left, right), lambda dtype: init)(term, list(axes))


def _remove_divisions(expr: ScalarExpr) -> ScalarExpr:
    """Replaces division by a constant with multiplication, in an activation such as GELU or hard-swish."""
    ops, exprs = {node.op for node in expr.nodes}, list[ScalarExpr]()
    if Op.DIVIDE not in ops or not ops & _ACTIVATION_OPS or ops & _DISCONTINUOUS_OPS:
        return expr
    if any(node.op is Op.CAST and "float" not in node.dtype for node in expr.nodes):
        return expr
    for node in expr.nodes:
        first, *others = [exprs[index] for index in node.arguments] or [ScalarExpr((node,))]
        is_by_constant = node.op is Op.DIVIDE and node.dtype == "float32" and others[0].op is Op.CONSTANT
        if is_by_constant and 1e-30 < abs(others[0].literal_value) < 1e30:
            exprs.append(first * (1 / others[0].literal_value))
        else:
            exprs.append(first.apply_op(node.op, *others, dtype=node.dtype) if node.arguments else first)
    return exprs[-1]


class EpilogueEmitter:
    """Converts accumulators, to a result of shape (*pixels, *channels).

    They include any constant bias, unless `adds_bias` is set.
    """

    def __init__(
        self,
        op: Contraction,
        expression: Expression,
        intrinsics: Intrinsics,
        pixels: Shape,
        channels: Shape,
        adds_bias: bool = False,
    ) -> None:
        self.op, self.expression, self.channels = op, expression, channels
        self.intrinsics, self.post_ops = intrinsics, op.epilogue.post_ops
        #: The lookup table of a subexpression of `post_ops`, and the expression of its index.
        self.table: tuple[ByteTable, ScalarExpr] | None = None
        if self.post_ops and (split := split_at_table(self.post_ops, 1 + len(op.epilogue_inputs))):
            table_input, subexpr, remainder = split
            if ByteTable.is_profitable(subexpr, table_input.dtype, op.result.get_num_elements(), intrinsics.target):
                self.table, self.post_ops = (ByteTable(subexpr, table_input.dtype), table_input), remainder
        self.has_dynamic_bias = op.bias is not None and op.bias.values is None
        self.bias = expression.add_operand(op.bias, channels) if op.bias and self.has_dynamic_bias else None
        if adds_bias and not self.has_dynamic_bias:  # Even a zero bias, which makes a sum of negative zeros positive.
            self.bias = expression.add_constant(self.get_constant_bias(op).reshape(channels), "float16")
        self.inputs = [expression.add_operand(x, self._get_input_shape(x, pixels)) for x in op.epilogue_inputs]
        is_quantized = op.is_integer and op.epilogue.output_info.is_quantized()
        self.output_stage = self._make_quantized_stage() if is_quantized else self._make_float_stage()

    @staticmethod
    def get_constant_bias(op: Contraction) -> np.ndarray:
        values = op.bias.values if op.bias else None
        dtype = np.int64 if op.is_integer else np.float32
        return np.zeros(op.channels, dtype) if values is None else values.astype(dtype).ravel()

    def emit_result(self, value: Expr, indices: Sequence[Expr]) -> Expr:
        channel = indices[-len(self.channels) :]
        if self.bias is not None:
            value = value + self.bias(*channel).astype(value.ty.dtype)
        output = self.output_stage(value, channel)
        if self.post_ops is None:
            return output
        operands = [output, *(broadcast_load(operand, indices) for operand in self.inputs)]
        if self.table:
            look_up, table_input = self.table
            operands.append(look_up(to_tir(table_input, operands, VectorArithmetic(self.intrinsics))))
        return to_tir(_remove_divisions(self.post_ops), operands, VectorArithmetic(self.intrinsics))

    def create_builder(self, result: te.Tensor) -> ScheduleBuilder:
        """A builder for the kernel that returns `result`, with the lookup table already scheduled."""
        builder = ScheduleBuilder(self.expression.set_outputs(result))
        if self.table:
            self.table[0].schedule_stage(builder, self.intrinsics.target)
        return builder

    def _get_input_shape(self, operand: Operand, pixels: Shape) -> Shape:
        *sizes, channels = operand.info.shape
        count = math.prod(sizes)
        if count == 1:
            pixels = (1,) * len(pixels)
        elif count != math.prod(pixels):  # Such an input prevents the schedule from merging the pixel axes.
            pixels = (sizes[0], *[1] * (3 - len(sizes)), *sizes[1:])
        return (*pixels, *(self.channels if channels > 1 else (1,) * len(self.channels)))

    def _make_channel_loader(self, values: np.ndarray, dtype: str) -> Loader:
        if (values == values[0]).all():
            scalar = self.expression.add_constant(values[:1], dtype)
            return lambda *channel: scalar(0)
        return self.expression.add_constant(values.reshape(self.channels), dtype)

    def _make_float_stage(self) -> OutputStage:
        epilogue, info = self.op.epilogue, self.op.epilogue.output_info
        scales = self._make_channel_loader(self.op.scales, "float32") if self.op.is_integer else None

        def emit_output(accumulator: Expr, channel: Sequence[Expr]) -> Expr:
            value = accumulator if scales is None else accumulator.astype("float32") * scales(*channel)
            value = emit_clamp(value if info.dtype == np.float16 else value.astype("float32"), *epilogue.bounds)
            if info.is_quantized():
                return CPU.quantize(value, info.scale, info.offset, get_storage_dtype(info))
            return value.astype(get_storage_dtype(info))

        return emit_output

    def _make_quantized_stage(self) -> OutputStage:
        info, (low, high) = self.op.epilogue.output_info, self.op.epilogue.get_quantized_range()
        factors, dtype = self.op.scales / float(np.float32(info.scale)), get_storage_dtype(info)
        if self.intrinsics.has_fixed_point and info.dtype.itemsize == 1 and factors.max() < 2**8:
            requantize_value = self._make_fixed_requantizer(factors, dtype)
        else:
            requantize_value = self._make_float_requantizer(factors, dtype, high)
        return lambda value, channel: clamp_integer(requantize_value(value, channel), low, high)

    def _make_float_requantizer(self, factors: np.ndarray, dtype: str, high: int) -> OutputStage:
        factor, offset = self._make_channel_loader(factors, "float32"), to_float32(self.op.epilogue.output_info.offset)

        def requantize_value(value: Expr, channel: Sequence[Expr]) -> Expr:
            value = call_method(Intrinsics.multiply_add, "float32", value.astype("float32"), factor(*channel), offset)
            # Only a factor near 1 or above can overflow the conversion, and only positive overflow gives a wrong value.
            bounds = (-np.inf, high) if factors.max() > 0.9 else None
            return CPU.round_to_storage(value, 0, dtype, bounds, to_even=True)

        return requantize_value

    def _make_fixed_requantizer(self, factors: np.ndarray, dtype: str) -> OutputStage:
        # The multiplier must be under 1. Larger factors shift the sum up first.
        shifts = np.maximum(np.floor(np.log2(factors)) + 1, 0)
        multiplier = self._make_channel_loader(encode_q31(factors / 2.0**shifts), "int32")
        shift = self._make_channel_loader(shifts, "int32") if shifts.any() else None
        offset, fits = self.op.epilogue.output_info.offset, (self._compute_sum_bounds() * factors).max() < 2**15 - 2

        def requantize_value(value: Expr, channel: Sequence[Expr]) -> Expr:
            if shift is not None:
                value = call_method(Intrinsics.shift_saturating, "int32", value, shift(*channel))
            scaled = scale_to_int16(value, multiplier(*channel), may_overflow=not fits)
            return narrow_with_offset(scaled, offset, dtype, may_overflow=True)

        return requantize_value

    def _compute_sum_bounds(self) -> np.ndarray:
        """For each channel, a bound on the accumulator's magnitude for any source."""
        op, dtype_info = self.op, np.iinfo(self.op.source.info.dtype)
        if op.weights.values is None or self.has_dynamic_bias:
            return np.full(op.channels, 2.0**31)
        centered = Geometry.from_op(op).to_matrix(op.weights.values).astype(np.int16) - op.weights.info.offset
        max_input = max(dtype_info.max - op.source.info.offset, op.source.info.offset - dtype_info.min)
        return np.abs(centered).sum((3, 4), np.int64).max(0).ravel() * max_input + np.abs(self.get_constant_bias(op))


def prefetch_panel(
    value: Expr, weights: te.Tensor, panel: Expr, size: int, iteration: Expr, iterations: int, lane: Expr
) -> Expr:
    """`value`, with a prefetch of a part of the next panel. Each panel of `size` elements is used for `iterations`.

    `lane` is the index of the loop that is unrolled within an iteration.
    """
    line = CACHE_LINE // get_item_size(str(weights.dtype))
    chunk = ceil_div(size, iterations)
    zeros = [0] * (len(weights.shape) - 1)
    start = (panel + 1) * size + iteration * chunk
    elements = [weights(*zeros, start + offset) for offset in range(0, chunk, line)]
    return tirx.if_then_else(lane < 1, attach_prefetch(value, elements), value)
