"""Builds sequential kernels whose trip counts depend on the data."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeAlias

from tvm import te, tirx

from tvmnn.compute.base import Expression
from tvmnn.ir.ops.base import PrimitiveOp
from tvmnn.ir.scalar_expr import get_storage_dtype

Scalar: TypeAlias = tirx.Expr | int


class Array:
    """A flat buffer. Assigning to an element appends a statement to its builder."""

    def __init__(self, builder: "LoopBuilder", buffer: tirx.Var) -> None:
        self.builder, self.buffer = builder, buffer

    def __getitem__(self, index: Scalar) -> tirx.Expr:
        return tirx.BufferLoad(self.buffer, [index])

    def __setitem__(self, index: Scalar, value: Scalar) -> None:
        value = tirx.const(value, str(self.buffer.ty.dtype)) if isinstance(value, int) else value
        self.builder.statements.append(tirx.BufferStore(self.buffer, value, [index]))


class Variable(Array):
    """A mutable scalar. An expression that contains `value` reads it when the enclosing statement runs."""

    @property
    def value(self) -> tirx.Expr:
        return self[0]

    @value.setter
    def value(self, value: Scalar) -> None:
        self[0] = value


class LoopBuilder:
    """Appends statements to the current scope."""

    def __init__(self) -> None:
        self.statements: list[tirx.Stmt] = []
        self._allocations: list[tirx.Stmt] = []

    def allocate_array(self, size: int, dtype: str = "int32") -> Array:
        """Allocates uninitialized scratch memory."""
        array = Array(self, self._allocate_buffer(size, dtype, "global"))
        # TVM shrinks a buffer to the region that it finds accessed, and takes a loaded index for a constant one.
        array[0], array[size - 1] = 0, 0
        return array

    def create_variable(self, value: Scalar) -> Variable:
        dtype = "int32" if isinstance(value, int) else str(value.ty.dtype)
        variable = Variable(self, self._allocate_buffer(1, dtype, "local"))
        variable.value = value
        return variable

    def bind_value(self, value: Scalar) -> tirx.Expr:
        """Evaluates `value` here, so that later assignments do not change it."""
        return self.create_variable(value).value

    def emit_if(self, condition: tirx.Expr) -> contextlib.AbstractContextManager[None]:
        return self._wrap_scope(lambda body: tirx.IfThenElse(condition, body, None))

    def emit_while(self, condition: tirx.Expr) -> contextlib.AbstractContextManager[None]:
        return self._wrap_scope(lambda body: tirx.While(condition, body))

    @contextlib.contextmanager
    def emit_loop(self, extent: Scalar) -> Iterator[tirx.Expr]:
        """Yields an index from 0 up to `extent`, which is evaluated once."""
        if isinstance(extent, int):
            index = tirx.Var("index", "int32")
            with self._wrap_scope(lambda body: tirx.For(index, 0, extent, tirx.ForKind.SERIAL, body)):
                yield index
            return
        counter = self.create_variable(0)
        with self.emit_while(counter.value < self.bind_value(extent)):
            yield counter.value
            counter.value += 1

    def define_result(self, op: PrimitiveOp, emit_body: Callable[..., None]) -> Expression:
        """Returns the kernel of `op`. `emit_body` takes an `Array` for each input, and then one for the output."""
        expression, size, dtype = Expression(), op.result.get_num_elements(), get_storage_dtype(op.result)
        inputs = [expression.add_input((info.get_num_elements(),), get_storage_dtype(info)) for info in op.inputs]
        # The buffers that `extern` would declare have an offset that is only known at run time.
        buffers = [*(tirx.decl_buffer(x.shape, x.dtype) for x in inputs), tirx.decl_buffer((size,), dtype)]
        emit_body(*(Array(self, buffer) for buffer in buffers))
        body = tirx.stmt_seq(*self._allocations, *self.statements)
        stage = te.extern((size,), inputs, lambda *_: body, "loops", dtype, buffers[:-1], buffers[-1:])
        # As the only stage it would be the root block, each statement of which is a separate OpenCL kernel.
        return expression.set_outputs(te.compute((size,), lambda index: stage(index), "result"))

    def _allocate_buffer(self, size: int, dtype: str, scope: str) -> tirx.Var:
        buffer = tirx.decl_buffer((size,), dtype, f"buffer{len(self._allocations)}", scope=scope)
        self._allocations.append(tirx.AllocBuffer(buffer))
        return buffer

    @contextlib.contextmanager
    def _wrap_scope(self, wrap: Callable[[tirx.Stmt], tirx.Stmt]) -> Iterator[None]:
        outer, self.statements = self.statements, []
        yield
        outer.append(wrap(tirx.stmt_seq(*self.statements)))
        self.statements = outer
