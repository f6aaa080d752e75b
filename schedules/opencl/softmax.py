"""Softmax in two or three kernels. Each partition of a row subtracts its own maximum, and is rescaled later."""

from typing import Any

import numpy as np
from tvm import te, tirx

from tvmnn.compute import reducers
from tvmnn.compute.base import Expression, guard_value
from tvmnn.compute.quantization import to_float32
from tvmnn.compute.softmax import apply_unary_op
from tvmnn.ir.ops.base import ReduceOp
from tvmnn.ir.ops.softmax import Softmax
from tvmnn.ir.scalar_expr import Op
from tvmnn.schedules.base import KnobSpecs, Scheduled
from tvmnn.schedules.opencl.base import GpuSchedule
from tvmnn.schedules.opencl.grid import GridBuilder, Loader
from tvmnn.schedules.opencl.reducer import MAX_FLOAT_TERMS
from tvmnn.support.integers import ceil_div

LANES = 4
#: Up to this many terms are unrolled.
UNROLLED_TERMS = 32

#: The maxima and the sums of exponentials, indexed by (row, partition).
Statistics = tuple[te.Tensor, te.Tensor]


class SoftmaxSchedule(GpuSchedule[Softmax]):
    def define_knobs(self) -> KnobSpecs:
        rows, size = self.op.row_count, self.op.size
        options = [partitions for partitions in (1, 2, 4, 8, 16, 32, 64, 128) if size <= partitions * MAX_FLOAT_TERMS]
        # A large GPU needs adjacent work items to read full cache lines.
        minimum = 1 if self.target.is_mali else 8
        enough = (n for n in options if (n >= minimum and self.is_saturated(rows * n)) or 2 * n * n > size)
        partitions = next(enough, options[-1])
        # Without a kernel that combines the partitions, every work item of the result repeats that work.
        combines = partitions > 1 and self.is_saturated(rows * size // LANES * partitions / 8)
        return {"parts": (partitions, options), "joins": (combines, [False, True])}

    def apply_knobs(self, knobs: dict[str, Any]) -> Scheduled:
        op, expression, partitions = self.op, Expression(), knobs["parts"]
        source = expression.add_input((op.row_count, op.size), "float32")
        statistics = [self._define_statistics("part", op.size, partitions, source, lambda *_: to_float32(1))]
        stages = [_store_statistics(statistics[0])]
        load_maximum, load_sum = (lambda row, column, n=n: stages[0](row, n, column) for n in range(2))
        statistics.append(self._define_statistics("row", partitions, 1, load_maximum, load_sum))
        stages += [_store_statistics(statistics[1])] * knobs["joins"]

        def compute_element(row: tirx.Expr, column: tirx.Expr) -> tirx.Expr:
            maximum, row_sum = (stages[1](row, n, 0) if knobs["joins"] else statistics[1][n](row, 0) for n in range(2))
            exponent = (source(row, column) - maximum) * to_float32(op.beta)
            if op.is_log:
                return exponent - apply_unary_op(Op.LOG, row_sum)
            return apply_unary_op(Op.EXP, exponent) * (1 / row_sum)

        result = te.compute(source.shape, compute_element, "result")
        grid = GridBuilder(expression.set_outputs(result), knobs["group"])
        items = [*(grid.add_kernel(stage, [1, 2, 1]) for stage in stages), grid.add_kernel(result, [1, LANES])]
        for item, stats, terms in zip(items, statistics, (op.size / partitions, partitions), strict=False):
            for stage in reversed(stats):
                grid.add_reduction(stage, item, unrolled=1 + (terms <= UNROLLED_TERMS))
        return grid.build_schedule()

    def _define_statistics(self, name: str, count: int, partitions: int, value: Loader, weight: Loader) -> Statistics:
        """The partitions interleave vectors of a row's `count` values. Both loaders take (row, column)."""
        shape, lanes = (self.op.row_count, partitions), min(LANES, count)
        steps = ceil_div(count, partitions * lanes)

        def reduce_terms(reduce_op: ReduceOp, term: Loader) -> te.Tensor:
            step, lane = te.reduce_axis((0, steps), "step"), te.reduce_axis((0, lanes), "lane")
            identity = reducers.get_init(reduce_op, "float32")

            def reduce_element(row: tirx.Expr, partition: tirx.Expr) -> tirx.Expr:
                column = (step * partitions + partition) * lanes + lane
                masked = guard_value([column < count], term(row, partition, column), identity)
                return reducers.accumulate_terms(reduce_op, masked, [step, lane])

            return te.compute(shape, reduce_element, f"{name}_{reduce_op.name.lower()}")

        def compute_exp(row: tirx.Expr, partition: tirx.Expr, column: tirx.Expr) -> tirx.Expr:
            # A fully masked partition has no finite maximum, and must still sum to 0.
            maximum = tirx.max(maxima(row, partition), to_float32(float(np.finfo(np.float32).min)))
            exponent = (value(row, column) - maximum) * to_float32(self.op.beta)
            return apply_unary_op(Op.EXP, exponent) * weight(row, column)

        maxima = reduce_terms(ReduceOp.MAXIMUM, lambda row, _, column: value(row, column))
        return maxima, reduce_terms(ReduceOp.MEAN, compute_exp)


def _store_statistics(stats: Statistics) -> te.Tensor:
    maxima, sums = stats

    def select_statistic(row: tirx.Expr, index: tirx.Expr, partition: tirx.Expr) -> tirx.Expr:
        return tirx.Select(index < 1, maxima(row, partition), sums(row, partition))

    return te.compute((maxima.shape[0], 2, maxima.shape[1]), select_statistic, f"stored_{maxima.name}")
