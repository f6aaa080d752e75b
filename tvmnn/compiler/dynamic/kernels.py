"""Compiles the kernels that read their sizes at run time."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, cast

import tvm_ffi
from msgspec.structs import replace

from tvmnn.codegen.cpu.intrinsics import get_intrinsics
from tvmnn.codegen.cpu.overflow import add_overflow_check
from tvmnn.codegen.dynamic.nests import build_loop_nest
from tvmnn.codegen.dynamic.tiles import TileCall, build_tile_loops
from tvmnn.compiler.cpu import compile_object_code
from tvmnn.compiler.debug import print_debug
from tvmnn.compiler.kernel import count_compile_workers
from tvmnn.compiler.process_pool import ProcessPool
from tvmnn.hardware.target import CpuTarget, Platform
from tvmnn.ir.loop_nests import LoopNest, Tiling
from tvmnn.runtime.program import Kernel
from tvmnn.support.serialization import compute_digest
from tvmnn.support.settings import Debug


class NestSpec(NamedTuple):
    nest: LoopNest
    checks_overflow: bool


class TileSpec(NamedTuple):
    tiling: Tiling
    call: TileCall


@dataclass(frozen=True)
class DynamicKernel:
    kernel: Kernel
    sizes: list[int]  # See `DynamicBuilder`.


def build_dynamic_kernels(
    specs: Iterable[NestSpec | TileSpec], platform: Platform
) -> dict[NestSpec | TileSpec, DynamicKernel]:
    """Specs that differ only in their symbolic sizes get the same code."""
    target, functions, kernels = cast(CpuTarget, platform.target), {}, {}
    for spec in dict.fromkeys(specs):
        if isinstance(spec, NestSpec):
            builder, scratch_size = build_loop_nest(spec.nest, target, platform.threads), 0
        else:
            builder, scratch_size = build_tile_loops(*spec, target, platform.threads)
        function, is_checked = builder.build_kernel(), isinstance(spec, NestSpec) and spec.checks_overflow
        function = add_overflow_check(function, get_intrinsics(target)) if is_checked else function
        prefix = "loops" if isinstance(spec, NestSpec) else "tiles"
        name = f"{prefix}_{compute_digest(str(tvm_ffi.structural_hash(function)))[:16]}"
        functions[name] = function
        kernels[spec] = Kernel(name, b"", builder.threads > 1, scratch_size, checks_overflow=is_checked), builder.sizes

    def compile_function(name: str) -> bytes:
        print_debug(Debug.SOURCE, f"source of {name}", functions[name].script)
        return compile_object_code(name, functions[name], target, platform.backend)

    if (worker_count := count_compile_workers(len(functions))) > 1:
        with contextlib.closing(ProcessPool(compile_function, worker_count)) as pool:
            objects = dict(zip(functions, pool.map(functions), strict=True))
    else:
        objects = {name: compile_function(name) for name in functions}
    return {spec: DynamicKernel(replace(x, code=objects[x.name]), sizes) for spec, (x, sizes) in kernels.items()}
