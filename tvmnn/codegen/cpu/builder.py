"""Builds the statements of a CPU kernel, and the storage of its values."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from tvm import ir, tirx

from tvmnn.codegen import vectors
from tvmnn.codegen.ir_builder import IRBuilder
from tvmnn.codegen.nodes import make_pointer, make_sequence
from tvmnn.runtime.program import ALIGNMENT

STACK_ALLOCATION = {"disable_lower_builtin": tirx.const(1)}
_VOLATILE_ALLOCATION = STACK_ALLOCATION | {"tirx.volatile": tirx.const(1)}


@dataclass(frozen=True, eq=False)
class Memory:
    """A flat buffer. A load may include unused lanes, but only within `size` elements."""

    buffer: tirx.Var
    size: int
    is_scratch: bool = False  # If so, elements that the kernel has not written hold stale data.

    @property
    def dtype(self) -> str:
        return str(self.buffer.ty.dtype)

    @property
    def item_size(self) -> int:
        return vectors.get_item_size(self.dtype)


def declare_buffer(name: str, dtype: str, size: int, address: tirx.Expr) -> tuple[tirx.Var, tirx.Stmt]:
    """Returns a buffer at `address`, with the alignment of one element, and its declaration."""
    buffer = tirx.decl_buffer((size,), dtype, name, data_alignment=vectors.get_item_size(dtype), layout=None)
    pointer_type = ir.PointerType(ir.PrimType(dtype), "global")
    pointer = address if address.ty == pointer_type else tirx.reinterpret(pointer_type, address)
    return buffer, tirx.DeclBuffer(buffer, data=pointer)


class Variable:
    """One vector, always written and read in full, which LLVM keeps in registers.

    TVM's own bindings are unsuitable: its analyzer inlines them, which takes time exponential in their depth.
    """

    def __init__(self, template: tirx.Expr, is_volatile: bool = False) -> None:
        self.lanes = vectors.count_lanes(template)
        self.buffer = tirx.decl_buffer(
            (self.lanes,), vectors.get_lane_type(template), "value", scope="local", layout=None
        )
        self.allocation = tirx.AllocBuffer(self.buffer, _VOLATILE_ALLOCATION if is_volatile else STACK_ALLOCATION)
        self.value = tirx.BufferLoad(self.buffer, _index_all_lanes(self.lanes))

    def assign_value(self, value: tirx.Expr) -> tirx.Stmt:
        return tirx.BufferStore(self.buffer, value, _index_all_lanes(self.lanes))


@functools.cache
def _index_all_lanes(lanes: int) -> list[tirx.Expr]:
    return [vectors.make_ramp(tirx.const(0), lanes)]


class CpuBuilder(IRBuilder):
    """Binds values to a `Variable`."""

    def __init__(self) -> None:
        super().__init__()
        self._bound_values: set[tirx.Expr] = set()

    def create_variable(self, value: tirx.Expr, is_volatile: bool = False) -> Variable:
        variable = Variable(value, is_volatile)
        self.add_statements(variable.allocation, variable.assign_value(value))
        return variable

    def assign_variables(self, variables: Sequence[Variable], values: Sequence[tirx.Expr]) -> None:
        self.statements += [variable.assign_value(value) for variable, value in zip(variables, values, strict=True)]

    def bind_value(self, value: tirx.Expr) -> tirx.Expr:
        scalar = value.value if isinstance(value, tirx.Broadcast) else value
        if isinstance(scalar, tirx.Var | tirx.IntImm | tirx.FloatImm) or scalar in self._bound_values:
            return value
        variable = self.create_variable(value)
        self._bound_values.add(variable.value)
        return variable.value

    def emit_conditional(self, condition: tirx.Expr, *emitters: Callable[[], tirx.Expr]) -> tirx.Expr:
        """The value of `emitters[0]` if `condition` holds, or else of `emitters[1]`. Only that one is computed."""
        branches = []
        for emit in emitters:
            with self.open_scope() as statements:
                branches.append((emit(), statements))
        result = Variable(branches[0][0])
        cases = (make_sequence([*statements, result.assign_value(value)]) for value, statements in branches)
        self.add_statements(result.allocation, tirx.IfThenElse(condition, *cases))
        return result.value


class ConstantPool:
    """All of a kernel's tables in one argument."""

    def __init__(self) -> None:
        self.pointer = make_pointer("tables")
        self.content = bytearray()
        self._offsets: dict[bytes, int] = {}

    def add_array(self, array: np.ndarray, row: tirx.Expr | None = None) -> tirx.Expr:
        """Returns the address of `array`, or of its row `row`."""
        content = array.tobytes()
        if content not in self._offsets:
            self.content.extend(bytes(-len(self.content) % ALIGNMENT))
            self._offsets[content] = len(self.content)
            self.content.extend(content)
        offset = tirx.const(self._offsets[content], "int64")
        if row is not None:
            offset = offset + row.astype("int64") * array[0].nbytes
        return tirx.handle_add_byte_offset(self.pointer, offset)


class IterationTable:
    """Constants that differ between iterations. Those of one iteration are contiguous, and share one pointer."""

    def __init__(self, row_index: tirx.Expr) -> None:
        self.row_index = row_index
        self._columns: dict[tuple[str, bytes], tuple[tirx.Var, np.ndarray]] = {}

    def add_column(self, rows: np.ndarray) -> tirx.Expr:
        """The vector that holds the current iteration's row."""
        rows = np.ascontiguousarray(rows.reshape(len(rows), -1))
        key, dtype = (rows.dtype.name, rows.tobytes()), rows.dtype.name
        if key not in self._columns:
            buffer = tirx.decl_buffer(rows.shape[1:], dtype, "column", data_alignment=rows.itemsize, layout=None)
            self._columns[key] = buffer, rows.view(np.uint8)
        return vectors.load_vector(self._columns[key][0], tirx.const(0), rows.shape[1])

    def declare_columns(self, constants: ConstantPool) -> list[tirx.Stmt]:
        # With the widest first and the row padded, no vector straddles a cache line.
        columns = sorted(self._columns.values(), key=lambda column: -column[1].shape[1])
        if not columns:
            return []
        table = np.hstack([content for _, content in columns])
        table = np.pad(table, [(0, 0), (0, -table.shape[1] % min(max(columns[0][1].shape[1], 4), ALIGNMENT))])
        address, statements = constants.add_array(table, self.row_index), []
        for buffer, content in columns:
            pointer_type = ir.PointerType(buffer.ty.dtype, "global")
            statements.append(tirx.DeclBuffer(buffer, data=tirx.reinterpret(pointer_type, address)))
            address = tirx.handle_add_byte_offset(address, content.shape[1])
        return statements


class RegisterBuffer:
    """A stage that is stored in registers. Each stored vector gets a variable of its own."""

    def __init__(self, dtype: str, allocations: list[tirx.Stmt]) -> None:
        self.dtype, self.allocations = dtype, allocations
        self._variables: dict[tuple[int, int], Variable] = {}
        self._locations: dict[int, tuple[Variable, int]] = {}

    def write_lanes(self, first: int, count: int, value: tirx.Expr) -> tirx.Stmt:
        """The first `count` lanes of the value are the stage's elements from `first` on."""
        if (first, count) not in self._variables:
            self._variables[first, count] = Variable(value)
            self.allocations.append(self._variables[first, count].allocation)
        variable = self._variables[first, count]
        self._locations.update((first + lane, (variable, lane)) for lane in range(count))
        return variable.assign_value(value)

    def update_lanes(self, first: int, count: int, value: tirx.Expr) -> tirx.Stmt:
        """Writes into the variables that now hold these elements, where the loop's next iteration reads them."""
        locations = [self._locations[first + lane] for lane in range(count)]
        if locations == [(self._variables.get((first, count)), lane) for lane in range(count)]:
            return locations[0][0].assign_value(value)
        new, statements = Variable(value), []
        for variable in dict.fromkeys(variable for variable, _ in locations):
            changed = {lane: variable.lanes + i for i, (owner, lane) in enumerate(locations) if owner is variable}
            lanes = [changed.get(lane, lane) for lane in range(variable.lanes)]
            statements.append(variable.assign_value(vectors.shuffle_lanes([variable.value, new.value], lanes)))
        return make_sequence([new.allocation, new.assign_value(value), *statements])

    def read_lanes(self, offsets: np.ndarray) -> tirx.Expr:
        """A lane whose offset was never written is undefined."""
        starts: dict[Variable, int] = {}
        mask, lane_count = {}, 0
        for index, offset in enumerate(offsets.tolist()):
            if offset in self._locations:
                variable, lane = self._locations[offset]
                if variable not in starts:
                    starts[variable], lane_count = lane_count, lane_count + variable.lanes
                mask[index] = starts[variable] + lane
        if not starts:
            return vectors.broadcast_lanes(tirx.const(0, self.dtype), len(offsets))
        lanes = [mask.get(index, index % lane_count) for index in range(len(offsets))]
        return vectors.shuffle_lanes([variable.value for variable in starts], lanes)
