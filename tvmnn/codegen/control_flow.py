"""Generates the functions that run an `If` or a `Loop` on a CPU, by calling the kernels of its subgraphs."""

import itertools
from collections.abc import Sequence

from tvm import tirx

from tvmnn.codegen.call_loop import MEMMOVE, Call, emit_kernel_call
from tvmnn.codegen.cpu.builder import CpuBuilder, Variable, declare_buffer
from tvmnn.codegen.nodes import make_pointer, make_sequence
from tvmnn.ir.ops.control_flow import ControlFlow, Loop
from tvmnn.runtime.program import ALIGNMENT
from tvmnn.support.integers import round_up
from tvmnn.tensors import TensorInfo


def get_state_size(op: ControlFlow) -> int:
    """The bytes for a loop's index and condition, and for two sets of carried values, which iterations alternate."""
    return ALIGNMENT + 2 * _get_carried_offsets(op)[-1] if isinstance(op, Loop) else 0


def build_control_function(op: ControlFlow, subgraph_calls: Sequence[Sequence[Call]]) -> tirx.PrimFunc:
    """It takes the inputs, the outputs, the state, and the program's constants and arena.

    The slots of a call are its subgraph's inputs and outputs, the constants and the arena.
    """
    builder = _ControlFlowBuilder(op, subgraph_calls)
    if isinstance(op, Loop):
        builder.emit_loop(op)
    else:
        builder.emit_branches()
    parameters = [*builder.inputs, *builder.outputs, builder.state, *builder.program_buffers]
    return tirx.PrimFunc(parameters, make_sequence(builder.statements))


class _ControlFlowBuilder(CpuBuilder):
    def __init__(self, op: ControlFlow, subgraph_calls: Sequence[Sequence[Call]]) -> None:
        super().__init__()
        self.inputs = [make_pointer(f"input{slot}") for slot in range(len(op.inputs))]
        self.outputs = [make_pointer(f"output{slot}") for slot in range(len(op.outputs))]
        self.state, self.program_buffers = make_pointer("state"), [make_pointer("constants"), make_pointer("arena")]
        self._subgraph_calls, self._declared = subgraph_calls, set[str]()

    def emit_branches(self) -> None:
        with self.emit_if(self._load_scalar(self.inputs[0], "uint8") != 0):
            self._call_subgraph(0, [*self.inputs[1:], *self.outputs])
        with self.emit_else():
            self._call_subgraph(1, [*self.inputs[1:], *self.outputs])

    def emit_loop(self, op: Loop) -> None:
        (initial, scanned, captured), (final, stacked) = op.split_inputs(self.inputs), op.split_outputs(self.outputs)
        scanned_infos, (carried_infos, stacked_infos) = op.split_inputs(op.inputs)[1], op.split_outputs(op.outputs)
        *offsets, set_size = _get_carried_offsets(op)
        index_pointer, condition_pointer = self.state, tirx.handle_add_byte_offset(self.state, _make_int64(8))
        trip_count = self._load_scalar(self.inputs[0], "int64")
        trip_count = trip_count if op.row_count is None else tirx.min(trip_count, _make_int64(op.row_count))
        count = self.create_variable(_make_int64(0))
        condition = self.create_variable(self._load_scalar(self.inputs[1], "uint8"))
        addresses = [self.create_variable(tirx.reinterpret("uint64", pointer)) for pointer in initial]
        carried = [tirx.reinterpret(self.state.ty, address.value) for address in addresses]
        # A scan always ends. Other loops poll for signals, which takes the GIL, once a second.
        polled_second = None if scanned else self.create_variable(_read_clock())
        with self.wrap_scope(lambda body: tirx.While(tirx.And(count.value < trip_count, condition.value != 0), body)):
            index = trip_count - 1 - count.value if op.is_reversed else count.value
            self._store_int64(index_pointer, index)
            set_start = (count.value & _make_int64(1)) * _make_int64(set_size) + _make_int64(ALIGNMENT)
            results = [tirx.handle_add_byte_offset(self.state, set_start + _make_int64(x)) for x in offsets]
            rows, row_slots = _locate_rows(stacked, stacked_infos, index), op.row_slots
            results = [rows[row_slots[slot]] if slot in row_slots else x for slot, x in enumerate(results)]
            outputs = [*[condition_pointer] * op.has_condition, *results]
            outputs += [row for slot, row in enumerate(rows) if slot not in row_slots.values()]
            inputs = [index_pointer, *carried, *_locate_rows(scanned, scanned_infos, index), *captured]
            self._call_subgraph(0, [*inputs, *outputs])
            for address, result in zip(addresses, results, strict=True):
                self.add_statements(address.assign_value(tirx.reinterpret("uint64", result)))
            self.add_statements(count.assign_value(count.value + 1))
            if op.has_condition:
                self.add_statements(condition.assign_value(self._load_scalar(condition_pointer, "uint8")))
            if polled_second:
                self._poll_signals(polled_second)
        self._store_int64(self.outputs[0], count.value)
        for destination, source, info in zip(final, carried, carried_infos, strict=True):
            self._call_extern("int64", MEMMOVE, destination, source, _make_int64(info.get_num_bytes()))
        if op.is_cropped:
            return
        for pointer, info in zip(_locate_rows(stacked, stacked_infos, count.value), stacked_infos, strict=True):
            size = (_make_int64(info.shape[0]) - count.value) * _get_row_size(info)
            self._call_extern("int64", "memset", pointer, tirx.const(0), size)

    def _poll_signals(self, polled_second: Variable) -> None:
        """Runs Python's signal handlers. If one raises, as that of Ctrl-C does, the run ends with its exception."""
        second = self.create_variable(_read_clock()).value
        with self.emit_if(second != polled_second.value):
            self.add_statements(polled_second.assign_value(second))
            with self.emit_if(tirx.call_extern("int32", "TVMFFIEnvCheckSignals") != 0):
                self._call_extern("int32", "TVMFFIErrorSetRaisedFromCStr", "EnvErrorAlreadySet", "")
                self.add_statements(tirx.Evaluate(tirx.tvm_throw_last_error()))

    def _call_subgraph(self, index: int, pointers: Sequence[tirx.Expr]) -> None:
        buffers = [*pointers, *self.program_buffers]
        for name, locations, _ in self._subgraph_calls[index]:
            arguments = [tirx.handle_add_byte_offset(buffers[slot], _make_int64(offset)) for slot, offset in locations]
            self.add_statements(emit_kernel_call(name, arguments, self._declared))

    def _call_extern(self, dtype: str, name: str, *arguments: object) -> None:
        self.add_statements(tirx.Evaluate(tirx.call_extern(dtype, name, *arguments)))

    def _declare_scalar(self, pointer: tirx.Expr, dtype: str) -> tirx.Var:
        buffer, declaration = declare_buffer(self.create_name("scalar"), dtype, 1, pointer)
        self.add_statements(declaration)
        return buffer

    def _load_scalar(self, pointer: tirx.Expr, dtype: str) -> tirx.Expr:
        return self.create_variable(tirx.BufferLoad(self._declare_scalar(pointer, dtype), [0])).value

    def _store_int64(self, pointer: tirx.Expr, value: tirx.Expr) -> None:
        self.add_statements(tirx.BufferStore(self._declare_scalar(pointer, "int64"), value, [0]))


def _get_carried_offsets(op: Loop) -> list[int]:
    """Each carried value's offset in one set, and then the size of the set."""
    sizes = (round_up(info.get_num_bytes(), ALIGNMENT) for info in op.split_inputs(op.inputs)[0])
    return list(itertools.accumulate(sizes, initial=0))


def _locate_rows(pointers: Sequence[tirx.Expr], infos: Sequence[TensorInfo], index: tirx.Expr) -> list[tirx.Expr]:
    pairs = zip(pointers, infos, strict=True)
    return [tirx.handle_add_byte_offset(pointer, index * _get_row_size(info)) for pointer, info in pairs]


def _get_row_size(info: TensorInfo) -> tirx.Expr:
    return _make_int64(info.with_shape(info.shape[1:]).get_num_bytes())


def _read_clock() -> tirx.Expr:
    return tirx.call_extern("int64", "time", _make_int64(0))


def _make_int64(value: int) -> tirx.Expr:
    return tirx.const(value, "int64")
