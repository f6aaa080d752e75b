"""Lowers what all lanes share: scalar values, guards and base addresses."""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from tvm import ir, tirx

from tvmnn.codegen import vectors
from tvmnn.codegen.affine import AffineIndex
from tvmnn.codegen.cpu.builder import ConstantPool, CpuBuilder, Memory, RegisterBuffer
from tvmnn.codegen.cpu.indices import DynamicLoop, Evaluator, Grid, Scope
from tvmnn.codegen.cpu.intrinsics import DOT, LOOK_UP, PACKED_LOAD, PREFETCH, PREFIX, SEQUENTIAL, Intrinsics
from tvmnn.codegen.cpu.streams import Streams
from tvmnn.codegen.nodes import get_operands, is_call, is_guarded, split_conjuncts
from tvmnn.codegen.vectors import RUN_TIME_INDEX, get_dtype, get_item_size, get_vector_type


class NotVectorizableError(Exception):
    """The message is the reason, which `tvmnn inspect` shows."""


@dataclass
class Context:
    """What a kernel's tiles share."""

    intrinsics: Intrinsics
    evaluator: Evaluator
    get_memory: Callable[[tirx.Var], Memory]
    constants: ConstantPool
    streams: Streams
    registers: dict[tirx.Var, RegisterBuffer] = field(default_factory=dict)
    #: Whether unused lanes may hold scratch memory that was never written.
    reads_stale_scratch: bool = False


@dataclass
class Address:
    """An index for each lane: the sum of `terms`, which all lanes share, `offsets`, and `varying` if there is one."""

    offsets: np.ndarray
    terms: list[tuple[int, tirx.Expr]] = field(default_factory=list)
    shift: tirx.Expr | None = None
    varying: Grid | None = None
    low: float = 0
    high: float = 0


def get_packed_layout(node: ir.Call) -> tuple[int, int]:
    """The element counts of a packed load's window, and of one packed lane."""
    first, last = (AffineIndex.from_node(load.indices[0]) for load in node.args[1:3])
    return (last - first).constant + 1, get_item_size(get_dtype(node)) // get_item_size(get_dtype(node.args[1]))


class ScalarLowering:
    def __init__(self, context: Context, scope: Scope, builder: CpuBuilder) -> None:
        self.context, self.evaluator, self.scope, self.builder = context, context.evaluator, scope, builder

    @property
    def lanes(self) -> int:
        return max((len(values) for values in self.scope.values() if isinstance(values, np.ndarray)), default=1)

    def lower_expr(self, node: tirx.Expr) -> tirx.Expr:
        if isinstance(node, tirx.Let):
            self.evaluator.find_variables(node)
            return self.lower_expr(node.body)
        if node in self.evaluator.definitions:
            return self.builder.bind_once((node, "named"), lambda: self.lower_expr(self.evaluator.definitions[node]))
        if isinstance(node, tirx.Var):
            bound = self.scope[node]
            return bound.var if isinstance(bound, DynamicLoop) else tirx.const(int(np.ravel(bound)[0]), get_dtype(node))
        if is_call(node, PREFETCH):
            return self.lower_expr(self.lower_prefetch(node))
        if is_call(node, SEQUENTIAL):
            return self.lower_expr(node.args[1])
        if is_call(node, LOOK_UP):
            return self.lower_lookup(node, self.lower_expr(node.args[3]))
        if is_call(node, PACKED_LOAD):
            address = self.analyze_address(node.args[1].indices[0], np.ones(self.lanes, bool))
            return self.lower_packed_load(node, address, int(address.offsets[0]))
        if isinstance(node, ir.TensorLoad) and node.source in self.context.registers:
            return self.context.registers[node.source].read_lanes(np.array([self.evaluate_constant(node.indices[0])]))
        if isinstance(node, ir.TensorLoad):
            grid = self.evaluate_table(node) if node.source in self.evaluator.tables else None
            if grid and (grid.rows == grid.rows[0, 0]).all():
                return vectors.make_vector(grid.rows[0, :1])
            return tirx.BufferLoad(self.context.get_memory(node.source).buffer, [self.lower_expr(node.indices[0])])
        if is_guarded(node):
            holds, checks = self.resolve_guards([node.args[0]])
            if not holds.any() or not checks:
                return self.lower_expr(node.args[1 if holds.any() else 2])
            branches = (functools.partial(self.lower_expr, branch) for branch in node.args[1:])
            return self.builder.emit_conditional(tirx.all(*checks), *branches)
        return self.rebuild_node(node, [self.lower_expr(operand) for operand in get_operands(node)], 1)

    def evaluate_constant(self, index: tirx.Expr) -> int:
        low, high = self.evaluator.compute_bounds(AffineIndex.from_node(index), self.scope)
        assert np.min(low) == np.max(high), f"index {index} is not a compile-time constant"
        return int(np.min(low))

    def lower_packed_load(self, node: ir.Call, address: Address, offset: int) -> tirx.Expr:
        """See `intrinsics.load_packed_lane`."""
        memory, base = self.context.get_memory(node.args[1].source), self.lower_base(address)
        span, _ = get_packed_layout(node)
        emit_load = functools.partial(vectors.load_vector, memory.buffer, base + offset, span)
        window = self.builder.bind_once((memory, base, (offset, span)), emit_load)
        packed_lanes = vectors.bitcast_vector(window, get_dtype(node))
        return vectors.shuffle_lanes([packed_lanes], [self.evaluate_constant(node.args[3])])

    def lower_lookup(self, node: ir.Call, indices: tirx.Expr) -> tirx.Expr:
        """See `intrinsics.look_up_byte`."""
        memory = self.context.get_memory(node.args[1].source)
        indices = self.builder.bind_value(vectors.bitcast_vector(indices, "uint8"))
        if vectors.count_lanes(indices) == 1:
            return tirx.BufferLoad(memory.buffer, [indices.astype("int32")])

        def load_entries(first: int, count: int) -> tirx.Expr:
            entries = vectors.bitcast_vector(vectors.load_vector(memory.buffer, tirx.const(first), count), "uint8")
            return self.builder.bind_once((memory, LOOK_UP, first), lambda: entries)

        return vectors.bitcast_vector(self.context.intrinsics.look_up_bytes(load_entries, indices), get_dtype(node))

    def lower_prefetch(self, node: ir.Call) -> tirx.Expr:
        """Emits the prefetches of `intrinsics.attach_prefetch`, and returns its value."""
        for load in node.args[2:]:
            address = self.analyze_address(load.indices[0], np.ones(self.lanes, bool))
            buffer = self.context.get_memory(load.source).buffer
            element = tirx.BufferLoad(buffer, [self.lower_base(address) + int(address.offsets[0])])
            reading, into_l2, data = map(tirx.const, (0, 2, 1))
            call = tirx.call_llvm_intrin("void", "llvm.prefetch", tirx.address_of(element), reading, into_l2, data)
            self.builder.add_statements(tirx.Evaluate(call))
        return node.args[1]

    def rebuild_node(self, node: tirx.Expr, arguments: list[tirx.Expr], lanes: int) -> tirx.Expr:
        """The same operation on other arguments."""
        if not arguments:
            return node
        element = get_dtype(node)
        if isinstance(node, tirx.Add) and isinstance(arguments[1], functools.partial):
            return arguments[1](self.builder.bind_value(arguments[0]))
        if isinstance(node, tirx.Cast):
            return vectors.convert_lanes(arguments[0], element)
        if not isinstance(node, ir.Call):
            return type(node)(*arguments)
        if isinstance(arguments[0], ir.StringImm) and arguments[0].value.startswith(PREFIX):
            method = getattr(self.context.intrinsics, arguments[0].value.removeprefix(PREFIX))
            if method.__name__.startswith(DOT):  # The enclosing addition supplies the accumulator.
                return functools.partial(method, *map(self.builder.bind_value, arguments[1:]))
            return method(element, *map(self.builder.bind_value, arguments[1:]))
        return ir.Call(node.op, arguments, ret_ty=ir.PrimType(get_vector_type(element, lanes)))

    def resolve_guards(self, conditions: Sequence[tirx.Expr]) -> tuple[np.ndarray, list[tirx.Expr]]:
        """The lanes where the conditions may hold, and what is left to check at run time for all of them."""
        holds, undecided = np.array(True), []
        for condition in (conjunct for guard in conditions for conjunct in split_conjuncts(guard)):
            affine = AffineIndex.from_condition(condition)
            low, high = self.evaluator.compute_bounds(affine, self.scope) if affine else (-1, 0)
            holds = holds & (low < 0)
            undecided.append((condition, high >= 0))
        checks = [condition for condition, may_fail in undecided if (holds & may_fail).any()]
        if any(self.evaluator.varies_by_lane(condition, self.scope) for condition in checks):
            raise NotVectorizableError("a condition differs between lanes at run time")
        return holds, [self.lower_expr(condition) for condition in checks]

    def evaluate_table(self, node: ir.TensorLoad) -> Grid | None:
        """The values that `node` loads from a table, over the loops that it depends on."""
        affine, terms, constant = AffineIndex.from_node(node.indices[0]), [], 0
        for term in affine.terms:
            low, high = self.evaluator.compute_bounds(AffineIndex(0, (term,)), self.scope)
            if np.min(low) == np.max(high):
                constant += int(np.min(low))
            else:
                terms.append(term)
        indices = self.evaluator.evaluate_grid(AffineIndex(affine.constant + constant, tuple(terms)), self.scope)
        return indices and Grid(indices.loops, self.evaluator.tables[node.source].take(indices.values, mode="clip"))

    def analyze_address(self, index: tirx.Expr, active: np.ndarray) -> Address:
        affine, address, mixed = AffineIndex.from_node(index), Address(np.zeros(len(active), np.int64)), []
        address.offsets += affine.constant
        for factor, atom in affine.terms:
            low, high = self.evaluator.compute_bounds(AffineIndex(0, ((factor, atom),)), self.scope)
            if np.all(low == high):
                address.offsets += low
            elif self.evaluator.varies_by_lane(atom, self.scope):
                mixed.append((factor, atom))
            else:
                address.terms.append((factor, atom))
                address.low, address.high = address.low + np.min(low), address.high + np.max(high)
        if mixed:
            if (grid := self.evaluator.evaluate_grid(AffineIndex(0, tuple(mixed)), self.scope)) is None:
                raise NotVectorizableError(RUN_TIME_INDEX)
            first = Grid(grid.loops, grid.values[..., active][..., :1])
            relative = grid.rows - first.rows
            if (relative == relative[0])[:, active].all() and (shift := first.to_affine()) is not None:
                address.offsets += relative[0]
                address.shift = shift
                address.low, address.high = address.low + first.rows.min(), address.high + first.rows.max()
            else:
                address.varying = grid
        return address

    def lower_base(self, address: Address) -> tirx.Expr:
        return self.builder.bind_once((frozenset(address.terms), address.shift), lambda: self.sum_terms(address))

    def sum_terms(self, address: Address) -> tirx.Expr:
        # In 64 bits LLVM can fold constant offsets into its addressing modes.
        addends = [self.lower_expr(atom).astype("int64") * factor for factor, atom in address.terms]
        addends += [] if address.shift is None else [address.shift.astype("int64")]
        return functools.reduce(operator.add, addends, tirx.const(0, "int64"))
