"""Builds the loops and vector expressions of eager kernels."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from tvm import ir, tirx

from tvmnn.codegen.cpu.arithmetic import FastPathArithmetic
from tvmnn.codegen.cpu.builder import STACK_ALLOCATION, ConstantPool, CpuBuilder, declare_buffer
from tvmnn.codegen.cpu.indices import Evaluator
from tvmnn.codegen.cpu.intrinsics import get_intrinsics
from tvmnn.codegen.cpu.scalars import Context, ScalarLowering
from tvmnn.codegen.cpu.streams import Streams
from tvmnn.codegen.nodes import get_operands, make_sequence
from tvmnn.codegen.vectors import broadcast_lanes, convert_lanes, count_lanes, get_item_size, get_lane_type, reduce_any
from tvmnn.compute.scalar_expr import to_tir
from tvmnn.hardware.target import CpuTarget
from tvmnn.ir.ops.map_reduce import Accuracy
from tvmnn.ir.scalar_expr import ScalarExpr

_ANY_SIZE = 2**31 - 1  # Nothing checks it.
#: In tvm_ffi's ABI an argument is two words: one of these, and the value.
INTEGER, POINTER = 1, 4

Index: TypeAlias = int | tirx.Expr


def make_index(value: Index) -> tirx.Expr:
    return tirx.const(int(value), "int64") if isinstance(value, int) else value


def as_pointer(address: tirx.Expr) -> tirx.Expr:
    return tirx.reinterpret(ir.PointerType(ir.PrimType("uint8"), "global"), address)


def get_address(buffer: tirx.Var, offset: Index = 0) -> tirx.Expr:
    return tirx.reinterpret("int64", tirx.address_of(tirx.BufferLoad(buffer, [offset])))


def is_equal(value: tirx.Expr, constant: int) -> tirx.Expr:
    return tirx.EQ(value, make_index(constant))


class EagerBuilder(CpuBuilder):
    def __init__(self, target: CpuTarget) -> None:
        super().__init__()
        self.target, self.accuracy = target, Accuracy.STRICT
        intrinsics, evaluator = get_intrinsics(target), Evaluator({})
        context = Context(intrinsics, evaluator, {}.__getitem__, ConstantPool(), Streams(intrinsics, evaluator))
        self._rebuild = ScalarLowering(context, {}, self).rebuild_node

    def build_function(self, parameters: Sequence[tirx.Var], returns: str | None = None) -> tirx.PrimFunc:
        return tirx.PrimFunc(parameters, make_sequence(self.statements), returns and ir.PrimType(returns))

    def declare_array(self, dtype: str, address: tirx.Expr) -> tirx.Var:
        """The address is a pointer or an integer."""
        buffer, declaration = declare_buffer("array", dtype, _ANY_SIZE, address)
        self.add_statements(declaration)
        return buffer

    def call_packed(self, symbol: str, handle: tirx.Expr, arguments: tirx.Var, count: tirx.Expr) -> None:
        """Calls a function of tvm_ffi's ABI. TVM's own packed call can only name a symbol once in a module."""
        inputs, result = map(get_address, (arguments, self.allocate_stack("int64", 2)))
        packed = as_pointer(handle), as_pointer(inputs), count.astype("int32"), as_pointer(result)
        self.add_statements(tirx.Evaluate(tirx.call_extern("int32", symbol, *packed)))

    def set_argument(self, arguments: tirx.Var, slot: tirx.Expr, value: tirx.Expr, type_index: int = INTEGER) -> None:
        self.add_statements(tirx.BufferStore(arguments, make_index(type_index), [2 * slot]))
        self.add_statements(tirx.BufferStore(arguments, value, [2 * slot + 1]))

    def allocate_stack(self, dtype: str, size: int) -> tirx.Var:
        buffer = tirx.decl_buffer((size,), dtype, "stack", scope="local", data_alignment=64, layout=None)
        self.add_statements(tirx.AllocBuffer(buffer, STACK_ALLOCATION))
        return buffer

    @contextlib.contextmanager
    def emit_loop(self, start: Index, stop: Index, step: int = 1) -> Iterator[tirx.Expr]:
        var, first = tirx.Var("iteration", "int64"), self.bind_value(make_index(start))
        trip_count = self.bind_value(tirx.Div(make_index(stop) - first + (step - 1), make_index(step)))
        with self.wrap_scope(lambda body: tirx.For(var, make_index(0), trip_count, tirx.ForKind.SERIAL, body)):
            yield first + var * step

    @contextlib.contextmanager
    def emit_parallel_loop(self, tasks: tirx.Expr) -> Iterator[tirx.Expr]:
        task = tirx.Var("task", "int64")
        with self.wrap_scope(lambda body: tirx.For(task, make_index(0), tasks, tirx.ForKind.PARALLEL, body)):
            yield task.astype("int64")

    def evaluate_expr(self, expr: ScalarExpr, operands: Sequence[tirx.Expr]) -> tirx.Expr:
        """Evaluates `expr` in every lane, with the same arithmetic as in a kernel of fixed size."""
        bindings = {tirx.Var("operand", get_lane_type(vector)): self.bind_value(vector) for vector in operands}
        lanes = count_lanes(operands[0])

        def vectorize_node(node: tirx.Expr) -> tirx.Expr:
            while isinstance(node, tirx.Let):
                bindings[node.var], node = self.bind_value(vectorize_node(node.value)), node.body
            if isinstance(node, tirx.Var | ir.StringImm):
                return bindings.get(node, node)
            if isinstance(node, tirx.IntImm | tirx.FloatImm):
                return broadcast_lanes(node, lanes)
            arguments = list(map(vectorize_node, get_operands(node)))
            if isinstance(node, tirx.Div) and "int" in get_lane_type(node):
                return self._divide_integers(*map(self.bind_value, arguments))
            return self._rebuild(node, arguments, lanes)

        return self.bind_value(vectorize_node(to_tir(expr, list(bindings), FastPathArithmetic(self.accuracy))))

    def evaluate_mask(self, expr: ScalarExpr, operands: Sequence[tirx.Expr]) -> tirx.Expr:
        return convert_lanes(self.evaluate_expr(expr.cast("int8"), operands), "bool")

    def _divide_integers(self, a: tirx.Expr, b: tirx.Expr) -> tirx.Expr:
        """Vector units only divide floats, which gives the exact quotient of any integer that a float can hold."""
        dtype = get_lane_type(a)
        float_type = "float32" if get_item_size(dtype) <= 2 else "float64"
        quotient = convert_lanes(tirx.Div(convert_lanes(a, float_type), convert_lanes(b, float_type)), dtype)
        if get_item_size(dtype) < 8:
            return quotient
        is_huge = self.evaluate_mask(abs(ScalarExpr.operand(0, dtype).cast(float_type)) >= 2.0**52, [a])
        return self.emit_conditional(reduce_any(is_huge), lambda: tirx.Div(a, b), lambda: quotient)
