"""Detects float overflow with the CPU's sticky status flag, at no cost in a kernel's loops.

Each thread has its own flag, and float32 kernels overflow legitimately. So each kernel and each task tests its own.
"""

from tvm import tirx

from tvmnn.codegen.cpu.builder import CpuBuilder, declare_buffer
from tvmnn.codegen.cpu.intrinsics import Intrinsics
from tvmnn.codegen.nodes import make_pointer, make_sequence


def _clear_scratch(function: tirx.PrimFunc, size: int) -> list[tirx.Stmt]:
    """Stale data in an unused lane could overflow. LLVM turns the loop into a call of memset."""
    if not size:
        return []
    scratch, declaration = declare_buffer("cleared", "uint8", size, function.params[-1])
    index, bounds = tirx.Var("index", "int64"), (tirx.const(bound, "int64") for bound in (0, size))
    store = tirx.BufferStore(scratch, tirx.const(0, "uint8"), [index])
    return [declaration, tirx.For(index, *bounds, tirx.ForKind.SERIAL, store)]


def add_overflow_check(function: tirx.PrimFunc, intrinsics: Intrinsics, cleared_size: int = 0) -> tirx.PrimFunc:
    """Adds a last parameter: the address of a byte that is set to 1 if the function overflows.

    `cleared_size` bytes of scratch memory, which is the last parameter so far, are first set to zero.
    """
    pointer = make_pointer("overflow")

    def build_test(is_reported: bool) -> list[tirx.Stmt]:
        """Clears the flag if it is set. Writing the register is slow, and rare."""
        builder = CpuBuilder()
        register = intrinsics.read_float_status(builder)
        flag = register & tirx.const(intrinsics.overflow_mask, register.ty.dtype)
        with builder.emit_if(flag != 0):
            intrinsics.write_float_status(builder, register ^ flag)
            if is_reported:
                status, declaration = declare_buffer("overflow", "uint8", 1, pointer)
                builder.add_statements(declaration, tirx.BufferStore(status, tirx.const(1, "uint8"), [0]))
        return builder.statements

    def check_body(body: tirx.Stmt) -> tirx.Stmt:
        return make_sequence([*build_test(False), body, *build_test(True)])

    def check_tasks(loop: tirx.For) -> tirx.Stmt:
        if loop.kind != tirx.ForKind.PARALLEL:
            return loop
        # The calling thread runs a task too, which would clear the flag of the stages before it.
        return make_sequence(
            [*build_test(True), tirx.For(loop.loop_var, 0, loop.extent, loop.kind, check_body(loop.body))]
        )

    body = make_sequence([check_tasks(x) if isinstance(x, tirx.For) else x for x in tirx.stmt_list(function.body)])
    return tirx.PrimFunc(
        [*function.params, pointer], make_sequence([*_clear_scratch(function, cleared_size), check_body(body)])
    )
