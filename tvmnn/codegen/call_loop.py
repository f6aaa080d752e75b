"""Generates a loop that makes the calls listed in a table, so that its code does not grow with their number."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from tvm import tirx

from tvmnn.codegen.cpu.builder import declare_buffer
from tvmnn.codegen.nodes import make_pointer, make_sequence

#: The function of the C library that a `Call` may name in place of a kernel.
MEMMOVE = "memmove"


class Call(NamedTuple):
    function: str
    locations: list[tuple[int, int]]  # For each pointer argument, a buffer slot and a byte offset.
    size: int = 0  # The last argument of `MEMMOVE`.


def emit_kernel_call(name: str, arguments: Sequence[tirx.Expr], declared: set[str]) -> tirx.Stmt:
    """`declared` holds the kernels that the function has called before."""
    # TVM declares a callee under the name given, and looks for an earlier declaration with the prefix added.
    call = tirx.call_cpacked("__tvm_ffi_" * (name not in declared) + name, *arguments)
    declared.add(name)
    return tirx.Evaluate(call)


def build_call_loop(tasks: Sequence[Sequence[Call]], slot_count: int) -> tuple[tirx.PrimFunc, np.ndarray]:
    """Returns a function of the buffers and the table, which runs `tasks` in parallel, and that table.

    A row of the table holds a case, which is a function with its arguments' slots, and then the offsets.
    """
    cases: dict[tuple[str, tuple[int, ...]], int] = {}
    width = 1 + max(len(call.locations) + bool(call.size) for calls in tasks for call in calls)
    table = np.full((len(tasks), max(map(len, tasks)), width), -1, np.int64)
    for rows, calls in zip(table, tasks, strict=True):
        for row, call in zip(rows, calls, strict=False):
            slots, offsets = zip(*call.locations, strict=True)
            values = [cases.setdefault((call.function, slots), len(cases)), *offsets, *[call.size] * bool(call.size)]
            row[: len(values)] = values
    buffers, table_pointer = [make_pointer(f"memory{slot}") for slot in range(slot_count)], make_pointer("table")
    entries, declaration = declare_buffer("entries", "int64", table.size, table_pointer)
    task, index = tirx.Var("task", "int32"), tirx.Var("index", "int32")
    case, *fields = (tirx.BufferLoad(entries, [(task * table.shape[1] + index) * width + i]) for i in range(width))
    declared, branches = set[str](), []
    for function, slots in cases:
        pointers = [tirx.handle_add_byte_offset(buffers[slot], x) for slot, x in zip(slots, fields, strict=False)]
        if function == MEMMOVE:
            branches.append(tirx.Evaluate(tirx.call_extern("int64", MEMMOVE, *pointers, fields[2])))
        else:
            branches.append(emit_kernel_call(function, pointers, declared))
    body = None
    for case_index, branch in reversed(list(enumerate(branches))):
        body = tirx.IfThenElse(case == case_index, branch, body)
    loop = make_sequence([declaration, tirx.For(index, 0, table.shape[1], tirx.ForKind.SERIAL, body)])
    task_loop = tirx.For(task, 0, len(tasks), tirx.ForKind.PARALLEL if len(tasks) > 1 else tirx.ForKind.SERIAL, loop)
    return tirx.PrimFunc([*buffers, table_pointer], task_loop), table
