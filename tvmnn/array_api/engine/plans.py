"""Runs a list of kernels on arrays in host memory, in one native call."""

import ctypes
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tvmnn.array_api.data_types import DType, uint8
from tvmnn.array_api.engine.memory import Allocator, make_allocator
from tvmnn.compiler.strided import load_runner
from tvmnn.ir.eager_kernel import ABSOLUTE, ARRAY_DATA, POINTER_LIMIT, STACK, STACK_BYTES
from tvmnn.runtime import native, workers
from tvmnn.runtime.cpu import allocate_aligned_zeros
from tvmnn.runtime.program import STATUS_STRIDE, Program, Region
from tvmnn.support.errors import IndexOutOfRangeError
from tvmnn.tensors import Shape

#: The slot of a plan's memory for intermediate results.
SCRATCH = STACK

#: A slot and a byte offset. Slots index a plan's arguments, followed by its results.
Pointer = tuple[int, int]
#: Takes a list of arguments with the planned shapes, strides and dtypes, and appends the results to it.
Plan = Callable[[list[np.ndarray]], None]


@dataclass(frozen=True, slots=True)
class Call:
    """A kernel call. With no `kernel`, it raises `error_message` if a 64-bit status is not 0."""

    kernel: Any
    pointers: Sequence[Pointer]
    tasks: int = 1
    error_message: str = ""


def get_address(data: np.ndarray) -> int:
    """Several times faster than `data.ctypes.data`."""
    return ctypes.c_size_t.from_address(id(data) + ARRAY_DATA).value


def get_absolute_pointer(data: np.ndarray) -> Pointer:
    """For an array that is the same in every run. The plan must retain `data`."""
    return ABSOLUTE, get_address(data)


def make_plan(
    calls: Sequence[Call],
    threads: int,
    retained: Sequence[np.ndarray],
    input_count: int = 0,
    results: Sequence[Allocator] = (),
    scratch: int = 0,
) -> Plan:
    allocators, scratch_slot = list(results), STACK
    # A status must outlive the run.
    if scratch > STACK_BYTES or (scratch and any(call.error_message for call in calls)):
        allocators, scratch_slot = [*results, make_allocator((scratch,), uint8)], input_count + len(results)
    steps = []
    for call in calls:
        pointers = [(scratch_slot if slot == SCRATCH else slot, offset) for slot, offset in call.pointers]
        for byte in range(1 if call.kernel else 8):  # The runner tests one byte of a status at a time.
            steps.append((call, byte, pointers))
    entries = [len(steps)]
    for call, byte, pointers in steps:
        entries += call.kernel.__chandle__() if call.kernel else 0, call.tasks, len(pointers)
        entries += (entry for slot, offset in pointers for entry in (slot, offset + byte))
    table, run, pool = np.array(entries, np.int64), load_runner(), workers.pool
    address = get_address(table)

    def run_plan(arrays: list[np.ndarray], _retained: object = (table, retained)) -> None:
        for allocate in allocators:
            arrays.append(allocate())
        if threads and pool.threads != threads:
            workers.set_thread_count(threads)
        if remaining := run(address, id(arrays)):
            call, _, [(slot, offset)] = steps[-remaining]
            status = ctypes.c_int64.from_address(offset + (get_address(arrays[slot]) if slot >= 0 else 0))
            raise IndexOutOfRangeError(call.error_message.replace("{}", str(status.value)))

    return run_plan


def plan_program(program: Program, results: Sequence[tuple[Shape, DType]]) -> Plan | None:
    """Plans `program` on dense host arrays, without copies.

    None if a kernel exceeds `POINTER_LIMIT`, or has an overflow flag, which needs an arena of zeros.
    """
    if program.overflow_labels or any(len(launch.arguments) > POINTER_LIMIT for launch in program.launches):
        return None
    module = native.load_objects([kernel.code for kernel in program.kernels])
    constants = allocate_aligned_zeros(len(program.constants))
    constants[:] = np.frombuffer(program.constants, np.uint8)

    def get_pointer(region: Region) -> Pointer:
        if region.space == "constants":
            return ABSOLUTE, get_address(constants) + region.offset
        return SCRATCH if region.space == "arena" else program.get_slot(region), region.offset

    names = [kernel.name for kernel in program.kernels]
    calls = [Call(module.get_function(names[x.kernel]), list(map(get_pointer, x.arguments))) for x in program.launches]
    for index, message in enumerate(program.assertions):
        calls.append(Call(None, [(SCRATCH, index * STATUS_STRIDE)], error_message=message))
    threads = program.platform.threads if any(kernel.threaded for kernel in program.kernels) else 0
    allocators = list(itertools.starmap(make_allocator, results))
    return make_plan(calls, threads, [constants], len(program.inputs), allocators, program.arena_size)
