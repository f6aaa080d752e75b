"""Softmax, a few rows at a time: the maxima, the buffered exponentials, their sums, and the results."""

import math
import operator
from typing import Any

from tvm import te, tirx

from tvmnn.codegen.cpu.arithmetic import emit_maximum
from tvmnn.compute import Expression
from tvmnn.compute.quantization import to_float32
from tvmnn.compute.scalar_expr import to_tir
from tvmnn.compute.softmax import apply_unary_op
from tvmnn.compute.vector_math.exponential import exp2
from tvmnn.ir.ops.softmax import Softmax
from tvmnn.ir.scalar_expr import Op, ScalarExpr
from tvmnn.schedules.base import KnobSpecs, Scheduled
from tvmnn.schedules.cpu.arithmetic import CPU
from tvmnn.schedules.cpu.base import CpuSchedule
from tvmnn.schedules.cpu.schedule_builder import ScheduleBuilder
from tvmnn.schedules.cpu.tree_reduction import Combine, build_lane_reduction


class SoftmaxSchedule(CpuSchedule[Softmax]):
    def estimate_work(self) -> float:
        return 20 * self.op.row_count * self.op.size * 4 / self.target.vector_bytes

    def define_knobs(self) -> KnobSpecs:
        # Several rows hide the latency of each reduction. They and their exponentials must fit in the L1 cache.
        fitting = [rows for rows in (2, 4, 8) if 12 * rows * self.op.size <= self.target.l1_cache]
        return {"rows": (max([2, *fitting]), [1, 2, 4, 8]), "vectors": (4, [1, 2, 4])}

    def apply_knobs(self, knobs: dict[str, Any]) -> Scheduled:
        op, expression, lanes = self.op, Expression(), self.target.vector_bytes // 4
        shape, rows = (op.row_count, op.size), min(knobs["rows"], op.row_count)
        source, width = expression.add_input(shape, "float32"), lanes * max(4 // rows, 1)

        def reduce_rows(name: str, terms: te.Tensor, combine: Combine, identity: float) -> list[te.Tensor]:
            def load_term(row: tirx.Expr, step: tirx.Expr, lane: tirx.Expr) -> tirx.Expr:
                return terms(row, step * width + lane)

            return build_lane_reduction(name, (op.row_count, width), op.size, combine, to_float32(identity), load_term)

        max_tree = reduce_rows("max_lanes", source, emit_maximum, float("-inf"))
        maxima = [*max_tree, te.compute(shape[:1], lambda row: max_tree[-1](row, 0), "maxima")]

        def get_exponent(row: tirx.Expr, column: tirx.Expr) -> tirx.Expr:
            return (source(row, column) - maxima[-1](row)) * to_float32(op.beta)

        def finish_sum(row_sum: tirx.Expr) -> tirx.Expr:
            return apply_unary_op(Op.LOG, row_sum) if op.is_log else to_float32(1) / row_sum

        # No exponent is positive, and a large one's rounding error only affects a negligible exponential.
        exp = exp2((ScalarExpr.operand(0, "float32") * math.log2(math.e)).clamp(-127))
        exps = te.compute(shape, lambda *indices: to_tir(exp, [get_exponent(*indices)], CPU), "exponentials")
        sum_tree = reduce_rows("sum_lanes", exps, operator.add, 0)
        sums = [*sum_tree, te.compute(shape[:1], lambda row: finish_sum(sum_tree[-1](row, 0)), "sums")]

        def compute_element(row: tirx.Expr, column: tirx.Expr) -> tirx.Expr:
            value = get_exponent(row, column) - sums[-1](row) if op.is_log else exps(row, column) * sums[-1](row)
            return value.astype(op.result.data_type.storage)

        result, tile = te.compute(shape, compute_element, "result"), [1, lanes * knobs["vectors"]]
        builder = ScheduleBuilder(expression.set_outputs(result))
        blocks, _ = builder.split_loop(builder.get_loops(result)[0], rows)
        for stages in (sums, [exps], maxima):
            builder.compute_in_buffer(stages[-1], blocks)
            loops = builder.tile_stage(stages[-1], tile if stages[-1] is exps else [rows], lanes)
            for stage in reversed(stages[:-1]):
                builder.compute_in_registers(stage, loops[-1], lanes)
        builder.tile_stage(result, tile)
        return builder.build_schedule([blocks], self.get_threads(knobs))
