"""The definitions of the primitives that move or select elements."""

import itertools
from collections.abc import Callable, Sequence

from tvm import te, tirx

from tvmnn.compute.base import Expression, build_linear_index, express_primitive, guard_value, is_in_bounds
from tvmnn.compute.quantization import Requantizer
from tvmnn.compute.scalar_expr import to_tir
from tvmnn.ir.ops.indexing import ArgExtreme, Concatenation, Gather, Scatter
from tvmnn.ir.ops.strided_copy import StridedCopy
from tvmnn.ir.scalar_expr import ScalarExpr, get_storage_dtype

Body = Callable[[tirx.Var], tirx.Stmt]


@express_primitive.register
def express_gather(op: Gather) -> Expression:
    expression, requantizer, count = Expression(), Requantizer(op.source, op.result), op.indices.get_num_elements()
    source = expression.add_input((op.outer, op.size, op.inner), requantizer.dtype)
    indices = expression.add_input((count,), get_storage_dtype(op.indices))

    def compute_element(outer: tirx.Expr, position: tirx.Expr, inner: tirx.Expr) -> tirx.Expr:
        index = tirx.max(tirx.min(indices(position), op.size - 1), -op.size).astype("int32")
        return requantizer.requantize_value(source(outer, tirx.Select(index < 0, index + op.size, index), inner))

    return expression.set_outputs(te.compute((op.outer, count, op.inner), compute_element, "result"))


def rank_index(op: ArgExtreme, value: tirx.Expr, extreme: tirx.Expr, index: tirx.Expr) -> tirx.Expr:
    """The minimum rank is selected. It is `op.size` for a non-extreme value, and negative for a propagated NaN."""
    rank = tirx.Select(tirx.EQ(value, extreme), index, size := tirx.const(op.size, index.ty.dtype))
    is_nan = ScalarExpr.operand(0, "float32").is_nan()
    return tirx.Select(to_tir(is_nan, [value]), index - size, rank) if op.selects_nan else rank


def unrank_index(op: ArgExtreme, rank: tirx.Expr) -> tirx.Expr:
    return tirx.Select(rank < 0, rank + op.size, rank) if op.selects_nan else rank


@express_primitive.register
def express_arg_extreme(op: ArgExtreme) -> Expression:
    expression, shape, is_float = Expression(), (op.outer, op.inner), op.source.data_type.is_float
    source = expression.add_input((op.outer, op.size, op.inner), get_storage_dtype(op.source))
    dtype = "float32" if is_float else get_storage_dtype(op.source)
    infinities = [tirx.const(sign * float("inf"), dtype) for sign in (-1, 1)] if is_float else None
    lowest, highest = infinities or (tirx.min_value(dtype), tirx.max_value(dtype))

    def select_extreme(best: tirx.Expr, candidate: tirx.Expr) -> tirx.Expr:
        return tirx.Select(candidate > best if op.largest else candidate < best, candidate, best)

    extreme = te.comm_reducer(select_extreme, lambda _: lowest if op.largest else highest, "extreme")
    scan_axis, rank_axis = (te.reduce_axis((0, op.size), name) for name in ("along", "again"))
    best = te.compute(
        shape, lambda outer, inner: extreme(source(outer, scan_axis, inner).astype(dtype), scan_axis), "best"
    )

    def find_first(outer: tirx.Expr, inner: tirx.Expr) -> tirx.Expr:
        value = source(outer, rank_axis, inner).astype(dtype)
        return te.min(rank_index(op, value, best(outer, inner), rank_axis.var), rank_axis)

    ranks = te.compute(shape, find_first, "firsts")

    def compute_element(outer: tirx.Expr, inner: tirx.Expr) -> tirx.Expr:
        index = unrank_index(op, ranks(outer, inner))
        return tirx.Select(index < op.size, index, tirx.const(0, "int32")).astype(get_storage_dtype(op.result))

    return expression.set_outputs(te.compute(shape, compute_element, "result"))


@express_primitive.register
def express_concatenation(op: Concatenation) -> Expression:
    expression, dtype = Expression(), Requantizer(op.result, op.result).dtype
    sources = [expression.add_input((op.outer, width), dtype) for width in op.widths]
    starts = [0, *itertools.accumulate(op.widths)]

    def compute_element(row: tirx.Expr, column: tirx.Expr) -> tirx.Expr:
        def select_input(first: int, stop: int) -> tirx.Expr:
            if stop == first + 1:
                return sources[first](row, column - starts[first])
            middle = (first + stop) // 2
            return tirx.if_then_else(column < starts[middle], select_input(first, middle), select_input(middle, stop))

        return select_input(0, len(sources))

    return expression.set_outputs(te.compute((op.outer, starts[-1]), compute_element, "result"))


@express_primitive.register
def express_scatter(op: Scatter, by_columns: dict[str, int] | None = None) -> Expression:
    """Updates row by row, or with one parallel iteration per column if `by_columns` gives loop annotations."""
    expression, (size, width), dtype = Expression(), op.result.shape, get_storage_dtype(op.result)
    expression.add_input((op.source.get_num_elements(),), dtype)
    expression.add_input((op.update_count,), "int32")
    expression.add_input((op.update_count * width,), dtype)

    def build_loops(inputs: Sequence[tirx.Var], outputs: Sequence[tirx.Var]) -> tirx.Stmt:
        (source, rows, updates), (result,) = inputs, outputs

        def update_row(index: tirx.Var, loop_columns: Callable[[Body], tirx.Stmt]) -> tirx.Stmt:
            row = tirx.BufferLoad(rows, [index])

            def update_element(column: tirx.Var) -> tirx.Stmt:
                offset = [row * width + column]
                operands = [tirx.BufferLoad(result, offset), tirx.BufferLoad(updates, [index * width + column])]
                return tirx.BufferStore(result, to_tir(op.expr, operands), offset)

            return tirx.IfThenElse(row >= 0, loop_columns(update_element), None)

        def copy_element(offset: tirx.Var) -> tirx.Stmt:
            value = tirx.BufferLoad(source, [offset * int(op.source.get_num_elements() > 1)])
            return tirx.BufferStore(result, value, [offset])

        def update_column(column: tirx.Var) -> tirx.Stmt:
            return _build_loop(op.update_count, lambda index: update_row(index, lambda body: body(column)))

        if by_columns:
            loop = _build_loop(width, update_column, by_columns)
        else:
            loop = _build_loop(op.update_count, lambda index: update_row(index, lambda body: _build_loop(width, body)))
        return tirx.SeqStmt([_build_loop(size * width, copy_element, by_columns), loop])

    # The buffers that `extern` would declare have an offset that is only known at run time.
    input_buffers = [tirx.decl_buffer(tensor.shape, tensor.dtype) for tensor in expression.inputs]
    output_buffers = [tirx.decl_buffer((size * width,), dtype)]
    output = te.extern((size * width,), expression.inputs, build_loops, "result", dtype, input_buffers, output_buffers)
    return expression.set_outputs(output)


def _build_loop(extent: int, body: Body, parallel: dict[str, int] | None = None) -> tirx.Stmt:
    index, kind = tirx.Var("index", "int32"), tirx.ForKind.PARALLEL if parallel else tirx.ForKind.SERIAL
    return tirx.For(index, 0, extent, kind, body(index), annotations=parallel)


@express_primitive.register
def express_strided_copy(op: StridedCopy) -> Expression:
    expression, requantizer = Expression(), Requantizer(op.source, op.result)
    sizes, maps = op.source.shape, op.index_maps
    steps = [[index_map.step * (index_map.source_axis == axis) for index_map in maps] for axis in range(len(op.origin))]
    source = expression.add_input(sizes, requantizer.dtype)

    def compute_element(*indices: tirx.Expr) -> tirx.Expr:
        coordinates = [build_linear_index(indices, steps[axis], start) for axis, start in enumerate(op.origin)]
        guards = [is_in_bounds(coordinates[axis], size) for axis, size in enumerate(sizes) if op.is_axis_padded(axis)]
        value = requantizer.requantize_value(source(*coordinates))
        return guard_value(guards, value, requantizer.make_constant(op.fill))

    return expression.set_outputs(te.compute([index_map.extent for index_map in maps], compute_element, "result"))
