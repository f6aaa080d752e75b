"""NEON instructions that LLVM does not select automatically."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
from tvm import tirx

from tvmnn.codegen import vectors
from tvmnn.codegen.cpu.builder import CpuBuilder
from tvmnn.codegen.cpu.intrinsics import TABLE_SIZE, DotInstruction, Intrinsics, PermuteInstruction
from tvmnn.codegen.vectors import apply_piecewise, bitcast_vector, call_intrinsic, get_dtype, get_lane_type
from tvmnn.hardware.target import CpuTarget
from tvmnn.schedules.arm_cpu.group_loads import define_group_load, define_opaque_address


def _call_neon(name: str, dtype: str, *arguments: tirx.Expr) -> tirx.Expr:
    return call_intrinsic(f"aarch64.neon.{name}", dtype, *arguments)


def _emit_per_register(name: str, element: str, lanes: int, *values: tirx.Expr) -> tirx.Expr:
    return apply_piecewise(lanes, functools.partial(_call_neon, name, f"{element}x{lanes}"), *values)


def _emit_tbl(registers: Sequence[tirx.Expr], indices: tirx.Expr) -> tirx.Expr:
    return _call_neon(f"tbl{len(registers)}", "uint8x16", *registers, indices)


def _emit_dot(name: str, inputs: tirx.Expr, weights: tirx.Expr, accumulator: tirx.Expr) -> tirx.Expr:
    def emit_register(previous: tirx.Expr, *words: tirx.Expr) -> tirx.Expr:
        return _call_neon(name, "int32x4", previous, *(bitcast_vector(word, "int8") for word in words))

    return apply_piecewise(4, emit_register, accumulator, weights, inputs)  # Only the last can be indexed by lane.


def _emit_paired_dot(inputs: tirx.Expr, weights: tirx.Expr, accumulator: tirx.Expr) -> tirx.Expr:
    """smull, smlal2 and sadalp: half the multiplier cycles of a 16-bit smlal."""

    def emit_register(previous: tirx.Expr, *words: tirx.Expr) -> tirx.Expr:
        factors = [bitcast_vector(word, "int8") for word in words]
        halves = ([vectors.shuffle_lanes([factor], half) for factor in factors] for half in (range(8), range(8, 16)))
        low, high = (_call_neon("smull", "int16x8", *half) for half in halves)
        return tirx.Add(previous, _call_neon("saddlp", "int32x4", tirx.Add(low, high)))

    return apply_piecewise(4, emit_register, accumulator, inputs, weights)


def _is_pair_sum_exact(weights: np.ndarray) -> bool:
    """The sum of two products only overflows if both weights are -128. Those that share an int16 are 8 apart."""
    is_lowest = weights == np.iinfo(weights.dtype).min
    return not (is_lowest[..., 8:] & is_lowest[..., :-8]).any()


#: (required feature, instruction), in order of preference.
_DOT_INSTRUCTIONS = [
    ("i8mm", DotInstruction("int8", "int8", mr=2, nr=2, kr=8, emit=functools.partial(_emit_dot, "smmla"))),
    ("i8mm", DotInstruction("uint8", "uint8", mr=2, nr=2, kr=8, emit=functools.partial(_emit_dot, "ummla"))),
    ("dotprod", DotInstruction("int8", "int8", kr=4, emit=functools.partial(_emit_dot, "sdot"))),
    ("dotprod", DotInstruction("uint8", "uint8", kr=4, emit=functools.partial(_emit_dot, "udot"))),
]
_PAIRED_DOT = DotInstruction(
    "int8", "int8", nr=1, kr=16, emit=_emit_paired_dot, is_exact_for=_is_pair_sum_exact, temporary_registers=4, cycles=2
)
_SMLAL = DotInstruction("int16", "int16", cycles=1)


class Neon(Intrinsics):
    has_structure_loads = multiplies_by_lane = has_fixed_point = prefers_loads = True
    pair_range = 2048
    overflow_mask = 1 << 2  # FPSR.OFC

    def __init__(self, target: CpuTarget) -> None:
        super().__init__(target)
        self.pairs_byte_products = "dotprod" not in target.features
        # An in-order core must load weights well before their use, which needs a second group of registers.
        self.load_group_sizes = () if target.in_order else (4, 3)

    def list_permute_instructions(self) -> list[PermuteInstruction]:
        return [PermuteInstruction(1, 16, registers, registers, _emit_tbl) for registers in (1, 2, 3, 4)]

    def get_lookup_cost(self) -> float:
        return 16 + 3

    def look_up_bytes(self, table: Callable[[int, int], tirx.Expr], indices: tirx.Expr) -> tirx.Expr:
        def emit_lookup(chunk: tirx.Expr) -> tirx.Expr:
            registers = [table(start, 16) for start in range(0, TABLE_SIZE, 16)]
            result = _emit_tbl(registers[:4], chunk)
            for first in range(4, len(registers), 4):  # tbx keeps the lanes whose index is out of range.
                offsets = tirx.Sub(chunk, vectors.constant_like(16 * first, chunk))
                result = _call_neon("tbx4", "uint8x16", result, *registers[first : first + 4], offsets)
            return result

        return apply_piecewise(16, emit_lookup, indices)

    def list_dot_instructions(self) -> list[DotInstruction]:
        supported = [instruction for feature, instruction in _DOT_INSTRUCTIONS if feature in self.target.features]
        # An in-order core cannot overlap the paired form's additions with its multiplications.
        return [*(supported or ([] if self.target.in_order else [_PAIRED_DOT])), _SMLAL]

    def read_float_status(self, builder: CpuBuilder) -> tirx.Expr:
        return builder.bind_value(tirx.call_llvm_intrin("uint64", "llvm.aarch64.get.fpsr"))

    def write_float_status(self, builder: CpuBuilder, value: tirx.Expr) -> None:
        builder.add_statements(tirx.Evaluate(tirx.call_llvm_intrin("void", "llvm.aarch64.set.fpsr", value)))

    def emit_load_barrier(self) -> list[tirx.Stmt]:
        # A nop, which LLVM must assume writes to memory.
        return [tirx.Evaluate(tirx.call_llvm_intrin("void", "llvm.aarch64.hint", tirx.const(0)))]

    def load_register_group(self, address: tirx.Expr, count: int) -> tirx.Expr:
        return self._call_imported(f"uint8x{16 * count}", *define_group_load(count), address)

    def hide_address(self, address: tirx.Expr, dependencies: Sequence[tirx.Expr]) -> tirx.Expr:
        registers = [bitcast_vector(value, "uint8") for value in dependencies]
        return self._call_imported("uint64", *define_opaque_address(len(registers)), address, *registers)

    def _call_imported(self, dtype: str, name: str, source: str, *arguments: tirx.Expr) -> tirx.Expr:
        self.llvm_functions[name] = source
        return tirx.call_extern(dtype, name, *arguments)

    def clamp_min(self, dtype: str, value: tirx.Expr, limit: tirx.Expr) -> tirx.Expr:
        return call_intrinsic("maximum", get_dtype(value), value, limit)

    def clamp_max(self, dtype: str, value: tirx.Expr, limit: tirx.Expr) -> tirx.Expr:
        return call_intrinsic("minimum", get_dtype(value), value, limit)

    def round_even(self, dtype: str, value: tirx.Expr) -> tirx.Expr:
        return _emit_per_register("fcvtns", "int32", 4, value)

    def multiply_q31(self, dtype: str, value: tirx.Expr, factor: tirx.Expr) -> tirx.Expr:
        return _emit_per_register("sqrdmulh", "int32", 4, value, factor)

    def shift_saturating(self, dtype: str, value: tirx.Expr, bits: tirx.Expr) -> tirx.Expr:
        return _emit_per_register("sqshl", "int32", 4, value, bits)

    def narrow_saturating(self, dtype: str, value: tirx.Expr) -> tirx.Expr:
        if dtype not in ("int16", "int8", "uint8") or get_lane_type(value) not in ("int16", "int32"):
            return super().narrow_saturating(dtype, value)
        if get_lane_type(value) == "int32":
            value = _emit_per_register("sqxtn", "int16", 4, value)
        name = "sqxtn" if dtype == "int8" else "sqxtun"
        return value if dtype == "int16" else _emit_per_register(name, dtype, 8, value)

    def max_float(self, dtype: str, best: tirx.Expr, candidate: tirx.Expr) -> tirx.Expr:
        lanes = 16 // vectors.get_item_size(dtype)
        return apply_piecewise(lanes, lambda a, b: _call_neon("fmaxnm", get_dtype(a), a, b), best, candidate)

    def round_away(self, dtype: str, value: tirx.Expr) -> tirx.Expr:
        return _emit_per_register("fcvtas", "int32", 4, value)

    def multiply_high(self, dtype: str, first: tirx.Expr, second: tirx.Expr) -> tirx.Expr:
        return _emit_per_register("sqrdmulh", "int16", 8, first, second)


FAMILY = Neon
