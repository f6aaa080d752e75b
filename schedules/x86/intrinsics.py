"""AVX2 and AVX-512 instructions that LLVM does not select automatically."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
from tvm import tirx
from tvm.tirx import Expr

from tvmnn.codegen import vectors
from tvmnn.codegen.cpu.builder import CpuBuilder
from tvmnn.codegen.cpu.intrinsics import TABLE_SIZE, DotInstruction, Intrinsics, PermuteInstruction
from tvmnn.codegen.vectors import apply_piecewise, bitcast_vector, call_intrinsic, constant_like, count_lanes

_CURRENT_ROUNDING = 4
#: LLVM's name for an instruction on registers of 16, 32 and 64 bytes.
_NAMES = {
    "max": ("sse.max.ps", "avx.max.ps.256", "avx512.max.ps.512"),
    "min": ("sse.min.ps", "avx.min.ps.256", "avx512.min.ps.512"),
    "cvtps2dq": ("sse2.cvtps2dq", "avx.cvt.ps2dq.256", "avx512.mask.cvtps2dq.512"),
    "pshufb": ("ssse3.pshuf.b.128", "avx2.pshuf.b", "avx512.pshuf.b.512"),
    "pmulhrsw": ("ssse3.pmul.hr.sw.128", "avx2.pmul.hr.sw", "avx512.pmul.hr.sw.512"),
    "pmaddwd": ("sse2.pmadd.wd", "avx2.pmadd.wd", "avx512.pmaddw.d.512"),
    "packssdw": ("sse2.packssdw.128", "avx2.packssdw", "avx512.packssdw.512"),
    "packsswb": ("sse2.packsswb.128", "avx2.packsswb", "avx512.packsswb.512"),
    "packuswb": ("sse2.packuswb.128", "avx2.packuswb", "avx512.packuswb.512"),
    "vpdpbusd": ("avx512.vpdpbusd.128", "avx512.vpdpbusd.256", "avx512.vpdpbusd.512"),
    "vpdpwssd": ("avx512.vpdpwssd.128", "avx512.vpdpwssd.256", "avx512.vpdpwssd.512"),
}


def _emit_instruction(name: str, element: str, *registers: Expr) -> Expr:
    size = count_lanes(registers[0]) * vectors.get_item_size(vectors.get_lane_type(registers[0]))
    dtype, extra = vectors.get_vector_type(element, size // vectors.get_item_size(element)), []
    if size == 64 and name in ("max", "min", "cvtps2dq"):
        unmasked = [vectors.broadcast_lanes(tirx.const(0), 16), tirx.const(0xFFFF, "uint16")]
        extra = [*unmasked * (name == "cvtps2dq"), tirx.const(_CURRENT_ROUNDING)]
    return call_intrinsic(f"x86.{_NAMES[name][size // 32]}", dtype, *registers, *extra)


def _permute_single(name: str, registers: Sequence[Expr], indices: Expr) -> Expr:
    """These instructions ignore an index's high bits, so a blend can choose between registers."""
    permuted = [call_intrinsic(f"x86.{name}", vectors.get_dtype(indices), register, indices) for register in registers]
    return _blend_vectors(permuted, indices, count_lanes(indices))


def _permute_pairs(name: str, registers: Sequence[Expr], indices: Expr) -> Expr:
    pairs = zip(registers[::2], registers[1::2], strict=True)
    permuted = [call_intrinsic(f"x86.{name}", vectors.get_dtype(indices), low, indices, high) for low, high in pairs]
    return _blend_vectors(permuted, indices, 2 * count_lanes(indices))


def _blend_vectors(permuted: Sequence[Expr], indices: Expr, span: int) -> Expr:
    result = permuted[0]
    for index, vector in enumerate(permuted[1:], 1):
        result = tirx.Select(tirx.GE(indices, constant_like(index * span, indices)), vector, result)
    return result


#: For each feature: (element bytes, register bytes, cost by table register count, emitter, LLVM's name).
_PERMUTES = {
    "ssse3": [(1, 16, {1: 1, 2: 4}, _permute_single, "ssse3.pshuf.b.128")],
    "avx2": [(4, 32, {1: 1, 2: 4}, _permute_single, "avx2.permd")],
    "avx512f": [
        (4, 64, {1: 1}, _permute_single, "avx512.permvar.si.512"),
        (4, 64, {2: 1, 4: 4}, _permute_pairs, "avx512.vpermi2var.d.512"),
    ],
    "avx512vbmi": [
        (1, 64, {1: 1}, _permute_single, "avx512.permvar.qi.512"),
        (1, 64, {2: 1, 4: 4}, _permute_pairs, "avx512.vpermi2var.qi.512"),
        (1, 32, {2: 1}, _permute_pairs, "avx512.vpermi2var.qi.256"),
    ],
}


def _transfer_mxcsr(builder: CpuBuilder, instruction: str, value: Expr) -> Expr:
    """The register is only accessible through memory, which first holds `value`."""
    memory = builder.create_variable(value).value
    builder.add_statements(
        tirx.Evaluate(tirx.call_llvm_intrin("void", f"llvm.x86.sse.{instruction}", tirx.address_of(memory)))
    )
    return memory


class X86(Intrinsics):
    overflow_mask = 1 << 3  # MXCSR.OE

    def read_float_status(self, builder: CpuBuilder) -> Expr:
        return _transfer_mxcsr(builder, "stmxcsr", tirx.const(0, "uint32"))

    def write_float_status(self, builder: CpuBuilder, value: Expr) -> None:
        _transfer_mxcsr(builder, "ldmxcsr", value)

    def list_permute_instructions(self) -> list[PermuteInstruction]:
        instructions = []
        for feature in self.target.features:
            for item_bytes, vector_bytes, costs, emit, name in _PERMUTES.get(feature, []):
                permute = functools.partial(emit, name)
                instructions += [PermuteInstruction(item_bytes, vector_bytes, *cost, permute) for cost in costs.items()]
        return instructions

    def get_lookup_cost(self) -> float:
        return 4 if "avx512vbmi" in self.target.features else 64 if "ssse3" in self.target.features else float("inf")

    def look_up_bytes(self, table: Callable[[int, int], Expr], indices: Expr) -> Expr:
        if "avx512vbmi" in self.target.features:
            registers = [table(first, 64) for first in range(0, TABLE_SIZE, 64)]
            return apply_piecewise(64, lambda x: _permute_pairs("avx512.vpermi2var.qi.512", registers, x), indices)

        def lookup_slice(first: int, chunk: Expr) -> Expr:
            # An index from 16 on gets its top bit set, for which pshufb gives 0.
            offsets = tirx.Sub(chunk, constant_like(first, chunk))
            offsets = call_intrinsic("uadd.sat", vectors.get_dtype(chunk), offsets, constant_like(112, chunk))
            entries = vectors.shuffle_lanes([table(first, 16)], np.arange(count_lanes(chunk)) % 16)
            return _emit_instruction("pshufb", "uint8", entries, offsets)

        def emit_lookup(chunk: Expr) -> Expr:
            return functools.reduce(tirx.BitwiseOr, (lookup_slice(first, chunk) for first in range(0, TABLE_SIZE, 16)))

        return apply_piecewise(self._get_register_lanes(indices), emit_lookup, indices)

    def list_dot_instructions(self) -> list[DotInstruction]:
        if "avx512vnni" not in self.target.features:
            return [DotInstruction("int16", "int16", kr=2, emit=self._emit_pmaddwd, temporary_registers=1)]
        return [
            DotInstruction("uint8", "int8", kr=4, emit=functools.partial(self._emit_dot, "vpdpbusd", "int8")),
            DotInstruction("int16", "int16", kr=2, emit=functools.partial(self._emit_dot, "vpdpwssd", "int16")),
        ]

    def _emit_pmaddwd(self, inputs: Expr, weights: Expr, accumulator: Expr) -> Expr:
        def emit_register(*words: Expr) -> Expr:
            return _emit_instruction("pmaddwd", "int32", *(bitcast_vector(word, "int16") for word in words))

        lanes = self._get_register_lanes(accumulator)
        return tirx.Add(accumulator, apply_piecewise(lanes, emit_register, inputs, weights))

    # Where either operand is NaN, max and min give the second.
    def max_float(self, dtype: str, best: Expr, candidate: Expr) -> Expr:
        return self._emit_per_register("max", dtype, candidate, best)

    def clamp_min(self, dtype: str, value: Expr, limit: Expr) -> Expr:
        return self._emit_per_register("max", dtype, limit, value)

    def clamp_max(self, dtype: str, value: Expr, limit: Expr) -> Expr:
        return self._emit_per_register("min", dtype, limit, value)

    def round_even(self, dtype: str, value: Expr) -> Expr:
        return self._emit_per_register("cvtps2dq", dtype, value)

    def multiply_high(self, dtype: str, first: Expr, second: Expr) -> Expr:
        if "ssse3" not in self.target.features:
            return super().multiply_high(dtype, first, second)
        return self._emit_per_register("pmulhrsw", dtype, first, second)

    def narrow_saturating(self, dtype: str, value: Expr) -> Expr:
        """Packs four registers into one. LLVM would narrow each separately, at twice the cost."""
        lanes = self.target.vector_bytes // 4
        if vectors.get_lane_type(value) != "int32" or vectors.get_item_size(dtype) != 1 or count_lanes(value) <= lanes:
            return super().narrow_saturating(dtype, value)

        def pack_registers(vector: Expr) -> Expr:
            starts = range(0, count_lanes(vector), lanes)
            registers = [vectors.shuffle_lanes([vector], range(start, start + lanes)) for start in starts]
            halves = [_emit_instruction("packssdw", "int16", *registers[i : i + 2]) for i in range(0, len(starts), 2)]
            packed = _emit_instruction("packsswb" if dtype == "int8" else "packuswb", dtype, halves[0], halves[-1])
            order = np.arange(lanes).reshape(-1, 4).T[: len(registers)].ravel()  # Packing works within each 16 bytes.
            return bitcast_vector(vectors.shuffle_lanes([bitcast_vector(packed, "int32")], order), dtype)

        return apply_piecewise(min(count_lanes(value), 4 * lanes), pack_registers, value)

    def _emit_dot(self, name: str, element: str, source: Expr, weights: Expr, accumulator: Expr) -> Expr:
        def emit_register(previous: Expr, *words: Expr) -> Expr:
            return _emit_instruction(name, "int32", previous, *(bitcast_vector(word, element) for word in words))

        return apply_piecewise(self._get_register_lanes(accumulator), emit_register, accumulator, source, weights)

    def _emit_per_register(self, name: str, element: str, *values: Expr) -> Expr:
        emit_register = functools.partial(_emit_instruction, name, element)
        return apply_piecewise(self._get_register_lanes(values[0]), emit_register, *values)

    def _get_register_lanes(self, value: Expr) -> int:
        size = vectors.get_item_size(vectors.get_lane_type(value))
        return min(max(vectors.ceil_power_of_two(count_lanes(value)), 16 // size), self.target.vector_bytes // size)


FAMILY = X86
