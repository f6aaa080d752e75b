"""The definition of a softmax."""

from tvm import te, tirx

from tvmnn.compute import reducers
from tvmnn.compute.base import Expression, express_primitive
from tvmnn.compute.quantization import to_float32
from tvmnn.compute.scalar_expr import to_tir
from tvmnn.ir.ops.base import NanPolicy, ReduceOp
from tvmnn.ir.ops.softmax import Softmax
from tvmnn.ir.scalar_expr import Op, ScalarExpr


def apply_unary_op(op: Op, value: tirx.Expr) -> tirx.Expr:
    return to_tir(ScalarExpr.operand(0, "float32").apply_op(op), [value])


@express_primitive.register
def express_softmax(op: Softmax) -> Expression:
    expression, shape, beta = Expression(), (op.row_count, op.size), to_float32(op.beta)
    source, (i, j) = expression.add_input(shape, "float32"), (te.reduce_axis((0, shape[1]), n) for n in "ij")
    maxima = te.compute(
        shape[:1],
        lambda row: reducers.accumulate_terms(ReduceOp.MAXIMUM, source(row, i), [i], NanPolicy.IGNORE),
        "tops",
    )
    exponents = te.compute(shape, lambda row, index: (source(row, index) - maxima(row)) * beta, "exponents")
    powers = te.compute(shape, lambda *indices: apply_unary_op(Op.EXP, exponents(*indices)), "powers")
    sums = te.compute(shape[:1], lambda row: te.sum(powers(row, j).astype(reducers.ACCUMULATOR), j), "totals")

    def compute_element(row: tirx.Expr, index: tirx.Expr) -> tirx.Expr:
        row_sum = sums(row).astype("float32")
        value = exponents(row, index) - apply_unary_op(Op.LOG, row_sum) if op.is_log else powers(row, index) / row_sum
        return value.astype(op.result.data_type.storage)

    return expression.set_outputs(te.compute(shape, compute_element, "result"))
