"""Generates object code for a CPU. A kernel is a packed function that takes one pointer for each argument."""

from collections.abc import Sequence
from typing import cast

import msgspec
import numpy as np
import tvm
import tvm_ffi
from tvm import ir, s_tir, tirx

from tvmnn.codegen.call_loop import Call, build_call_loop, emit_kernel_call
from tvmnn.codegen.cpu.intrinsics import PREFIX, Intrinsics, get_intrinsics
from tvmnn.codegen.cpu.loops import lower_loops
from tvmnn.codegen.cpu.overflow import add_overflow_check
from tvmnn.codegen.dynamic.limits import add_result_limit
from tvmnn.codegen.nodes import make_pointer
from tvmnn.codegen.object_file import extract_object_code
from tvmnn.compiler.debug import print_debug
from tvmnn.hardware.target import FEATURES, Backend, CpuTarget, Platform
from tvmnn.runtime.program import ENTRY, Kernel, Program
from tvmnn.schedules.base import Scheduled
from tvmnn.support.serialization import compute_digest
from tvmnn.support.settings import Debug

# LLVM enables these for some cores, but no target record declares them.
_DISABLED_FEATURES = {"arm_cpu": ("sve", "sve2", "sha3", "bf16", "fp16fml"), "x86": ()}
# LLVM 22 does not narrow a masked store that has one remaining lane, and so writes past the end of a tensor. Its loop
# vectorizer emits such stores for short loops and conditionals; tvmnn's own vector code never does.
_NO_MASKED_STORES = ["-vectorizer-min-trip-count:uint=0", "-enable-if-conversion:bool=false"]
# LLVM's compile time grows with a function's calls times its arguments, so above these limits calls are grouped.
_MAX_CALLS, _MAX_BUFFERS, _GROUP_SIZE = 256, 64, 64
# CpuRef's kernels usually run once, to fold a constant or to check a result, so their compile time matters more.
_OPT_LEVELS = {Backend.CPU_ACC: 3, Backend.CPU_REF: 2}


def generate_kernel(name: str, scheduled: Scheduled, platform: Platform) -> tuple[Kernel, list[np.ndarray]]:
    """Returns the kernel, and the constant arguments that follow its inputs and outputs."""
    target = cast(CpuTarget, platform.target)
    tables = [values for _, values in scheduled.expression.tables]
    flat = flatten_module(scheduled.module)
    flat = add_result_limit(flat, len(scheduled.expression.inputs)) if scheduled.has_limit else flat
    lowered = lower_loops(flat, tables, target, platform.threads)
    checks_overflow = scheduled.checks_overflow
    function, cleared_size = lowered.function, lowered.scratch_size * lowered.reads_stale_scratch
    function = add_overflow_check(function, get_intrinsics(target), cleared_size) if checks_overflow else function
    print_debug(Debug.SOURCE, f"source of {name}", function.script)
    code = compile_object_code(name, function, target, platform.backend)
    kernel = Kernel(name, code, lowered.threaded, lowered.scratch_size, {}, lowered.scalar_fallbacks, checks_overflow)
    return kernel, [lowered.constants] if lowered.constants.size else []


def generate_chain_kernel(
    tasks: Sequence[Sequence[Call]], slot_count: int, target: CpuTarget
) -> tuple[Kernel, np.ndarray]:
    """Returns the kernel that makes each thread's calls, and the table that follows its buffer arguments."""
    function, table = build_call_loop(tasks, slot_count)
    name = f"chain_{compute_digest(str(tvm_ffi.structural_hash(function)))[:16]}"
    print_debug(Debug.SOURCE, f"source of {name}", function.script)
    return Kernel(name, compile_object_code(name, function, target), len(tasks) > 1), table


def add_entry_function(program: Program, target: CpuTarget) -> Program:
    """The entry function launches the kernels. It takes the inputs, outputs, constants and arena."""
    buffer_count, kernels = len(program.inputs) + len(program.outputs) + 2, list(program.kernels)
    calls = [
        Call(kernels[launch.kernel].name, [(program.get_slot(region), region.offset) for region in launch.arguments])
        for launch in program.launches
    ]
    if len(calls) > _MAX_CALLS or buffer_count > _MAX_BUFFERS:
        groups, calls = [calls[start : start + _GROUP_SIZE] for start in range(0, len(calls), _GROUP_SIZE)], []
        for index, group in enumerate(groups):
            name, slots = f"launch_group_{index}", sorted({slot for call in group for slot, _ in call.locations})
            kernels.append(Kernel(name, _compile_caller(name, group, slots, target)))
            calls.append(Call(name, [(slot, 0) for slot in slots]))
    entry = _compile_caller(ENTRY, calls, range(buffer_count), target)
    return msgspec.structs.replace(program, kernels=kernels, entry=entry)


def _compile_caller(name: str, calls: Sequence[Call], slots: Sequence[int], target: CpuTarget) -> bytes:
    buffers, declared, body = {slot: make_pointer(f"memory{slot}") for slot in slots}, set[str](), []
    for callee, locations, _ in calls:
        args = [tirx.handle_add_byte_offset(buffers[slot], tirx.const(offset, "int64")) for slot, offset in locations]
        body.append(emit_kernel_call(callee, args, declared))
    function = tirx.PrimFunc([*buffers.values()], tirx.stmt_seq(*body or [tirx.Evaluate(0)]))
    return compile_object_code(name, function, target)


def flatten_module(module: tvm.IRModule) -> tirx.PrimFunc:
    """Lowers blocks to loops over flat buffers, each compacted to the region that its stage accesses."""
    passes = [
        s_tir.transform.LowerInitBlock(),
        s_tir.transform.PlanAndUpdateBufferAllocationLocation(),
        s_tir.transform.ConvertBlocksToOpaque(),
        s_tir.transform.CompactBufferAllocation(),
        s_tir.transform.StmtSimplify(),
        s_tir.transform.LowerOpaqueBlock(),
        tirx.transform.FlattenBuffer(),
    ]
    function = tvm_ffi.structural_map(module["main"], (tirx.Let, _make_let_opaque), order="post")
    return ir.transform.Sequential(passes)(tvm.IRModule({"main": function}))["main"]


def _make_let_opaque(binding: tirx.Let) -> tirx.Let:
    """Stops TVM's analyzer from inlining the side-effect-free `binding`, which takes exponential time."""
    value = tirx.call_extern(binding.value.ty.dtype, PREFIX + Intrinsics.make_opaque.__name__, binding.value)
    return tirx.Let(binding.var, value, binding.body)


def compile_object_code(
    name: str, function: tirx.PrimFunc, target: CpuTarget, backend: Backend = Backend.CPU_ACC
) -> bytes:
    unused = [feature for feature in FEATURES[target.family] if feature not in target.features]
    feature_flags = [f"-{feature}" for feature in (*_DISABLED_FEATURES[target.family], *unused)]
    feature_flags += [f"+{feature}" for feature in target.features] + ["+64bit"] * (target.family == "x86")
    if set(target.features) == {"neon"}:  # A Cortex-A53 accepts this code, whichever core it is scheduled for.
        feature_flags.append("+fix-cortex-a53-835769")
    config: dict[str, object] = {"kind": "llvm", "mtriple": target.triple, "mcpu": target.cpu, "mattr": feature_flags}
    config["opt-level"] = _OPT_LEVELS[backend]
    llvm_target = tvm.target.Target(config | {"cl-opt": _NO_MASKED_STORES} if "avx512f" in target.features else config)
    passes = [
        tirx.transform.BindTarget(llvm_target.with_host(llvm_target)),
        tirx.transform.MakePackedAPI(),
        tirx.transform.SkipAssert(),
        tirx.transform.LowerTVMBuiltin(),
        tirx.transform.LowerIntrin(),
    ]
    module = tvm.IRModule({name: function.with_attr({"global_symbol": name, "tirx.noalias": True})})
    llvm_module = tvm.get_global_func("target.build.llvm")(ir.transform.Sequential(passes)(module), llvm_target)
    print_debug(Debug.ASSEMBLY, f"assembly of {name}", lambda: _strip_directives(llvm_module.inspect_source("asm")))
    return extract_object_code(llvm_module)


def _strip_directives(assembly: str) -> str:
    lines = assembly.partition("\t.section\t.debug_")[0].splitlines()
    return "\n".join(line for line in lines if line and not line.startswith(("\t.", ".Ltmp", ".Lfunc", ".LCPI")))
