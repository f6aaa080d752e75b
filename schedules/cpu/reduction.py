"""Reductions over entire axes, with the accumulators in registers."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from tvm import te, tirx

from tvmnn.codegen.vectors import ceil_power_of_two, get_item_size
from tvmnn.compute import map_reduce, reducers
from tvmnn.compute.base import Expression, guard_value
from tvmnn.hardware.target import CpuTarget
from tvmnn.ir.ops.base import ReduceOp
from tvmnn.ir.ops.map_reduce import Accuracy, MapReduce
from tvmnn.schedules.base import KnobSpecs, Scheduled
from tvmnn.schedules.cpu.arithmetic import Accumulator, Reducer
from tvmnn.schedules.cpu.base import CpuSchedule
from tvmnn.schedules.cpu.elementwise import select_arithmetic
from tvmnn.schedules.cpu.schedule_builder import ScheduleBuilder, fit_tile
from tvmnn.schedules.cpu.tree_reduction import build_tree_reduction
from tvmnn.support.integers import ceil_div

#: Longer sums have few enough partial results to add in float64 at negligible cost.
_MAX_FLOAT32_TERMS = 4096


@dataclass(frozen=True)
class _Pass:
    """A stage that is stored in tiles, and the stages that each tile keeps in registers, first to last."""

    stage: te.Tensor
    tile: list[int]
    in_registers: list[te.Tensor]
    width: int
    vectors_read: int
    is_last: bool


class Terms(NamedTuple):
    """The input of a pass, with shape (kept, reduced, …, kept)."""

    name: str
    shape: Sequence[int]
    dtype: str
    load: Callable[..., tirx.Expr]

    @classmethod
    def from_tensor(cls, tensor: te.Tensor) -> "Terms":
        return cls(tensor.name, [int(size) for size in tensor.shape], str(tensor.dtype), tensor)


class TreeSchedule(CpuSchedule[MapReduce]):
    """Vectorizes the innermost kept axis. If that is short, the lanes also hold several reduction steps.

    A long reduction takes several passes, each with one partial result per block of steps. So bytes accumulate
    in 16 bits, float rounding error stays small, and even a single output is parallelized.
    """

    #: The steps in a block of the passes after the first.
    later_block = Accumulator.MAX_FLOAT_TERMS

    @abstractmethod
    def _define_terms(self, expression: Expression) -> Terms: ...

    @abstractmethod
    def _make_reducer(self, count: int) -> Reducer: ...

    @abstractmethod
    def _finish_reduction(self, accumulator: tirx.Expr) -> tirx.Expr: ...

    def apply_knobs(self, knobs: dict[str, Any]) -> Scheduled:
        expression = Expression()
        passes = [self._define_pass(self._define_terms(expression), True, knobs)]
        while not passes[-1].is_last:
            passes.append(self._define_pass(Terms.from_tensor(passes[-1].stage), False, knobs))
        builder = ScheduleBuilder(expression.set_outputs(passes[-1].stage))
        for current in passes:
            loops = builder.tile_stage(current.stage, current.tile, current.width)
            for stage in reversed(current.in_registers):
                builder.compute_in_registers(stage, loops[-1], current.width, knobs["unroll"])
            if current is passes[0] or current.vectors_read > self.target.threading_cost:
                builder.parallelize_loop(loops, self.get_threads(knobs))
        return builder.build_schedule()

    def _define_pass(self, source: Terms, is_first: bool, knobs: dict[str, Any]) -> _Pass:
        """The partial results have the rank of `source`."""
        shape, name = source.shape, f"{source.name}_partials"
        lanes, vectors = self.target.vector_bytes // get_item_size(source.dtype), knobs["vectors"]
        *others, main = [axis for axis in range(1, len(shape), 2) if shape[axis] > 1] or [len(shape) - 2]
        inner, other_steps = math.prod(shape[main + 1 :]), math.prod(shape[axis] for axis in others)
        group = _select_group_size(shape[main], inner, lanes, vectors)
        block = knobs["block"] if is_first else self.later_block
        blocks, steps = _split_blocks(ceil_div(shape[main], group), block, self.get_threads(knobs))
        is_last = blocks == 1 and steps * other_steps <= block
        looped = {axis: te.reduce_axis((0, shape[axis]), f"axis{axis}") for axis in others if is_last}
        kept = [1 if axis in looped else size for axis, size in enumerate(shape)]
        reducer = self._make_reducer(self.op.term_count)

        def get_dtype(size: int) -> str:
            """A type that is wide enough for each of the group's `size` remaining partial results."""
            terms = steps * (other_steps if is_last else 1) * group // size if is_first else self.op.term_count
            return self._make_reducer(min(terms, self.op.term_count)).dtype

        def reduce_lane(*indices: tirx.Expr) -> tirx.Expr:
            step, dtype = te.reduce_axis((0, steps), "step"), get_dtype(group)
            index = (indices[main] * steps + step) * group + indices[main + 1]
            term = source.load(*(looped.get(axis, indices[axis]) for axis in range(main)), index, *indices[main + 2 :])
            term = self._make_reducer(1).convert_term(term) if is_first else term
            in_bounds = [index < shape[main]] * (blocks * steps * group > shape[main])
            term = guard_value(in_bounds, term.astype(dtype), reducer.get_identity(dtype))
            return reducer.reduce_axes(term, [*looped.values(), step])

        def is_pairwise(size: int, dtype: str) -> bool:
            # Within one register, the neighbors of several outputs are added at once.
            return inner == 1 and size * get_item_size(dtype) < self.target.vector_bytes

        stages = [te.compute([*kept[:main], blocks, group, *kept[main + 1 :]], reduce_lane, f"{name}_lanes")]
        stages += build_tree_reduction(stages[0], main + 1, reducer.combine_terms, get_dtype, is_pairwise)

        def compute_element(*indices: tirx.Expr) -> tirx.Expr:
            value = stages[-1](*indices[: main + 1], 0, *indices[main + 1 :])
            return self._finish_reduction(value) if is_last else value

        sizes = [*kept[:main], blocks, *kept[main + 1 :]]
        if group == 1 and blocks == 1:
            tile = fit_tile(sizes, lanes, vectors)
        else:
            tile = [1] * (main + 1) + fit_tile(sizes[main + 1 :], lanes, vectors)
            if inner == 1 and blocks == 1 and group <= lanes and steps <= 4:
                tile[main - 1] = min(lanes * vectors // group, lanes, 16)
        return _Pass(te.compute(sizes, compute_element, name), tile, stages, lanes, math.prod(shape) // lanes, is_last)


class ReductionSchedule(TreeSchedule):
    """Reduces one stored tensor, in the narrowest type that is exact."""

    @classmethod
    def is_applicable(cls, op: MapReduce, target: CpuTarget) -> bool:
        return op.is_pooling_reduction

    def estimate_work(self) -> float:
        steps = 1.5 if self.op.source.dtype.itemsize >= 4 else 2  # Narrow values are widened first.
        return steps * self.op.source.get_num_bytes() / self.target.vector_bytes

    def define_knobs(self) -> KnobSpecs:
        is_narrow = self._make_reducer(1).dtype == "int16" and self.op.reduce_op is ReduceOp.MEAN
        widening = max(get_item_size(self._make_reducer(1).dtype) // self.op.source.dtype.itemsize, 1)
        return {
            "vectors": (self.target.registers // 2 // widening, [1, 2, 4, 8, 16 // widening]),
            "block": (128, [32, 64, 128]) if is_narrow else (512, [32, 128, 512]),
            "unroll": (2, [1, 2, 4]),
        }

    def _define_terms(self, expression: Expression) -> Terms:
        shape = [axis.size for axis in self.op.get_alternating_axes()]
        return Terms.from_tensor(expression.add_input(shape, self.op.source.data_type.storage))

    def _make_reducer(self, count: int) -> Accumulator:
        return Accumulator(self.op, count, self.target)

    def _finish_reduction(self, accumulator: tirx.Expr) -> tirx.Expr:
        count = self.op.term_count
        reducer = self._make_reducer(count)
        factor = reducer.compute_factors(np.array(count), count)
        return reducer.finish_reduction(accumulator, tirx.const(factor.item(), factor.dtype.name), count)


def _select_group_size(length: int, inner: int, lanes: int, vectors: int) -> int:
    """The number of reduction steps in adjacent lanes: a power of two."""
    if length <= 4:
        return 1
    group = 1 << fit_tile([ceil_power_of_two(length), inner], lanes, min(vectors, 8))[0].bit_length() - 1
    # The final reduction across the group is overhead, so a short reduction uses a small group.
    while group > 1 and group * inner > lanes and length < 16 * group:
        group //= 2
    return group


def _split_blocks(steps: int, max_length: int, threads: int) -> tuple[int, int]:
    """The count and length of equal blocks that divide evenly among `threads`."""
    blocks = ceil_div(steps, max_length)
    length = ceil_div(steps, blocks + -blocks % threads if blocks > 1 else 1)
    return ceil_div(steps, length), length


class MapReduceSchedule(TreeSchedule):
    """Reduces any expression, which is evaluated as it is accumulated."""

    later_block = 16

    @classmethod
    def is_applicable(cls, op: MapReduce, target: CpuTarget) -> bool:
        return bool(op.reduce_axes)

    def estimate_work(self) -> float:
        return math.prod(self.op.shape) * len(self.op.expr.nodes) * 4 / self.target.vector_bytes

    def define_knobs(self) -> KnobSpecs:
        # Short blocks make a float sum as accurate as a pairwise one. With many outputs they would cost memory.
        is_pairwise = self._is_float_sum() and self.op.accuracy is Accuracy.STRICT
        is_pairwise &= self.op.get_merged_axes()[-1].is_reduced
        cost = self.op.expr.cost
        return {
            "vectors": (self.target.registers // (4 if cost < 8 else 8 if cost < 40 else 16), [1, 2, 4, 8]),
            "block": (16, [8, 16]) if is_pairwise else (1024, [64, 256, 1024]),
            "unroll": (1, [1, 2, 4]),
        }

    def _define_terms(self, expression: Expression) -> Terms:
        axes = self.op.get_alternating_axes()
        element = map_reduce.build_terms(expression, self.op, axes, select_arithmetic(self.op, self.target))
        return Terms("terms", [axis.size for axis in axes], self.op.expr.dtype, element)

    def _make_reducer(self, count: int) -> Reducer:
        is_long_sum = self._is_float_sum() and self.op.expr.dtype == "float32" and count > _MAX_FLOAT32_TERMS
        return Reducer(self.op.reduce_op, self.op.nan_policy, "float64" if is_long_sum else self.op.expr.dtype)

    def _finish_reduction(self, partial: tirx.Expr) -> tirx.Expr:
        return map_reduce.finish_reduction(self.op, partial)

    def _is_float_sum(self) -> bool:
        reduce_op = self.op.reduce_op
        return "float" in self.op.expr.dtype and reduce_op is not ReduceOp.PRODUCT and not reduce_op.is_extremum


class OuterProductSchedule(CpuSchedule[MapReduce]):
    """A tile of rows × columns stays in registers, so each vector that is loaded serves several rows.

    It applies if no operand varies along both rows and columns, as in matrix products and distance tables.
    """

    #: Limits the rounding error of a sequential sum. Float64 and integers need no limit.
    MAX_FLOAT32_TERMS = 1024
    MAX_EXPR_COST = 12

    @classmethod
    def is_applicable(cls, op: MapReduce, target: CpuTarget) -> bool:
        axes, dtype = op.get_merged_axes(), op.expr.dtype
        if [axis.is_reduced for axis in axes] != [False] * (len(axes) - 2) + [True, False] or len(axes) < 3:
            return False
        rows, depth, columns = axes[-3:]
        strides = zip(rows.strides, columns.strides, strict=True)
        is_outer_product = all(x_stride == 0 or (x_stride == 1 and not y_stride) for y_stride, x_stride in strides)
        is_supported_dtype = get_item_size(dtype) >= 4 and (dtype != "float32" or depth.size <= cls.MAX_FLOAT32_TERMS)
        return is_outer_product and is_supported_dtype and op.expr.cost <= cls.MAX_EXPR_COST and columns.size >= 4

    def __init__(self, op: MapReduce, target: CpuTarget, threads: int) -> None:
        super().__init__(op, target, threads)
        self.lanes = target.vector_bytes // get_item_size(op.expr.dtype)

    def estimate_work(self) -> float:
        return math.prod(self.op.shape) / self.lanes

    def define_knobs(self) -> KnobSpecs:
        vectors = min(self.target.registers // 8, ceil_div(self.op.get_merged_axes()[-1].size, self.lanes))
        return {"rows": (6 if vectors > 1 else 8, [2, 4, 6, 8]), "vectors": (vectors, [1, 2, 3, 4])}

    def apply_knobs(self, knobs: dict[str, Any]) -> Scheduled:
        expression, op, width = Expression(), self.op, knobs["vectors"] * self.lanes
        *outer, depth, columns = axes = op.get_merged_axes()
        load_term = map_reduce.build_terms(expression, op, axes, select_arithmetic(op, self.target))
        step = te.reduce_axis((0, depth.size), "step")
        shape = [axis.size for axis in (*outer, columns)]

        def reduce_element(*indices: tirx.Expr) -> tirx.Expr:
            term = load_term(*indices[:-1], step.var, indices[-1])
            return reducers.accumulate_terms(op.reduce_op, term, [step], op.nan_policy)

        accumulators = te.compute(shape, reduce_element, "accumulators")
        result = te.compute(shape, lambda *indices: map_reduce.finish_reduction(op, accumulators(*indices)), "result")
        builder, row = ScheduleBuilder(expression.set_outputs(result)), min(width, columns.size)
        tile = [1] * (len(shape) - 2) + [knobs["rows"], row]
        *batch, y_loop, x_loop = builder.tile_stage(result, tile, self.lanes, row)
        builder.reorder_loops([x_loop, y_loop])  # A panel of columns stays in the cache across all rows.
        builder.compute_in_registers(accumulators, y_loop, self.lanes, row=row)
        return builder.build_schedule([*batch, x_loop, y_loop], self.get_threads(knobs))
