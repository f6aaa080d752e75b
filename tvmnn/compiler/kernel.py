"""Schedules and compiles a graph's kernels, in parallel."""

import contextlib
import importlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import tvm_ffi

from tvmnn.compiler.debug import print_debug
from tvmnn.compiler.plan import KernelSpec
from tvmnn.compiler.process_pool import ProcessPool
from tvmnn.hardware.host import count_usable_cpus
from tvmnn.ir.ops.strided_copy import View
from tvmnn.runtime.program import Kernel
from tvmnn.schedules import Knobs
from tvmnn.schedules.select import select_schedule
from tvmnn.support.errors import CompileError, Error
from tvmnn.support.serialization import compute_digest
from tvmnn.support.settings import Debug, get_debug_level

#: With fewer kernels per process, the start-up time exceeds the time saved.
_KERNELS_PER_PROCESS = 4

#: The kernels generated for one platform, by name.
KernelCache = dict[str, tuple[Kernel, list[np.ndarray]]]


@dataclass(frozen=True)
class BuiltKernel:
    kernel: Kernel
    sources: list[int | np.ndarray]  # The arguments before the outputs: one of the operation's inputs, or an array.
    tables: list[np.ndarray]  # The arguments after the outputs.


def build_kernels(specs: Sequence[KernelSpec], knobs: Sequence[Knobs], generated: KernelCache) -> list[BuiltKernel]:
    """Returns a kernel for each of `specs`. Those that may have identical code are compiled in one process."""
    groups = defaultdict[object, list[int]](list)
    for index, operation in enumerate(spec.node.operation for spec in specs):
        shapes = tuple(info.shape for info in (*operation.inputs, *operation.outputs))
        groups[type(operation), shapes].append(index)

    def build_group(indices: list[int]) -> dict[int, BuiltKernel]:
        kernels, kernels_by_key = {}, dict[str, BuiltKernel]()
        for index in indices:
            node, platform, rows, has_limit = specs[index]
            constant_ids = [(slot, id(node.inputs[slot])) for slot in node.constants]
            key = compute_digest(node.operation, knobs[index], platform.threads, rows, has_limit, constant_ids)
            if key not in kernels_by_key:
                kernels_by_key[key] = _build_kernel(specs[index], knobs[index], generated)
            kernels[index] = kernels_by_key[key]
        return kernels

    if (worker_count := count_compile_workers(len(groups))) < 2:
        results = list(map(build_group, groups.values()))
    else:
        with contextlib.closing(ProcessPool(build_group, worker_count)) as pool:
            results = pool.map(groups.values())
    kernels = {index: kernel for result in results for index, kernel in result.items()}
    generated |= {built.kernel.name: (built.kernel, built.tables) for built in kernels.values()}  # From the workers.
    return [kernels[index] for index in range(len(specs))]


def count_compile_workers(kernel_count: int) -> int:
    """The listings of the higher debug levels are printed in order, by one process."""
    return 1 if get_debug_level() >= Debug.SCHEDULE else min(count_usable_cpus(), kernel_count // _KERNELS_PER_PROCESS)


def _build_kernel(spec: KernelSpec, knobs: Knobs, generated: KernelCache) -> BuiltKernel:
    """Knobs that are not given take the schedule's default values."""
    node, platform, rows, has_limit = spec
    operation = node.operation
    try:
        op = operation.to_copy() if isinstance(operation, View) else operation.bind_constants(node.constants)
        schedule = select_schedule(op, platform)
        knobs = schedule.complete_knobs(knobs)
        scheduled = schedule.apply_knobs(knobs)
        scheduled = scheduled.with_row_stride(rows) if rows else scheduled
        scheduled = replace(scheduled, checks_overflow=(is_checked := bool(op.allows_float16)), has_limit=has_limit)
        title = f"schedule of {operation}: {type(schedule).__name__} {knobs}"
        print_debug(Debug.SCHEDULE, title, scheduled.format_module)
        # The name depends only on the code, so layers that differ only in their weights share a kernel.
        tables = [values.tobytes() for _, values in scheduled.expression.tables]
        content_hash = compute_digest(str(tvm_ffi.structural_hash(scheduled.module)), tables, knobs, is_checked)
        name = f"{op.name.lower()}_{content_hash[:16]}" + "_limited" * has_limit
        if name not in generated:
            generator = importlib.import_module(f"tvmnn.compiler.{platform.target_type}")
            generated[name] = generator.generate_kernel(name, scheduled, platform)
        return BuiltKernel(generated[name][0], scheduled.expression.sources, generated[name][1])
    except (Error, MemoryError):
        raise
    except Exception as error:
        raise CompileError(f"cannot compile {operation} for {platform.target.name}: {error}") from error
