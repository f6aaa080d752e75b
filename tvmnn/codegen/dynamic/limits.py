"""Lets a static kernel skip the end of its result, so that a partial tile costs little more than its valid pixels."""

import tvm_ffi
from tvm import tirx

from tvmnn.codegen.affine import AffineIndex
from tvmnn.codegen.cpu.loops import iterate_statements


def add_result_limit(function: tirx.PrimFunc, result_index: int) -> tirx.PrimFunc:
    """Adds an int32 parameter after the result. Elements from that offset on may then be left undefined.

    `function` has flat buffers. The limit is ignored unless one statement stores the result, at a monotonic index.
    """
    limit, parameters = tirx.decl_buffer((1,), "int32", "limit", layout=None), list(function.params)
    statements, result = list(iterate_statements(function.body)), parameters[result_index]
    aliases = {
        result,
        *(x.buffer for x in statements if isinstance(x, tirx.DeclBuffer) and x.data.args[0].same_as(result)),
    }
    stores = [x for x in statements if isinstance(x, tirx.BufferStore) and x.buffer in aliases]
    loops = [x for x in statements if isinstance(x, tirx.For) and stores[0] in set(iterate_statements(x))]
    outer_loops = [loop for loop in loops if loop.kind in (tirx.ForKind.SERIAL, tirx.ForKind.PARALLEL)]
    index, body = AffineIndex.from_node(stores[0].indices[0]), function.body
    if len(stores) == 1 and outer_loops and all(isinstance(x, tirx.Var) and factor > 0 for factor, x in index.terms):
        outer_variables, innermost = {loop.loop_var for loop in outer_loops}, outer_loops[-1]
        first = sum((x * factor for factor, x in index.terms if x in outer_variables), tirx.const(index.constant))

        def guard_loop(loop: tirx.For) -> tirx.For:
            if not loop.loop_var.same_as(innermost.loop_var):
                return loop
            guarded = tirx.IfThenElse(first < tirx.BufferLoad(limit, [0]), loop.body, None)
            return tirx.For(loop.loop_var, loop.min, loop.extent, loop.kind, guarded, annotations=loop.annotations)

        body = tvm_ffi.structural_map(body, (tirx.For, guard_loop), order="post")
    parameters.insert(result_index + 1, limit)
    return tirx.PrimFunc(parameters, body)
