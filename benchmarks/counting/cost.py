"""Sums a trace into instruction counts, simulated traffic and an estimated time."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from benchmarks.counting.boards import Timing
from benchmarks.counting.loops import analyze_regions, disassemble
from benchmarks.counting.tracer import Segment, Trace
from tvmnn.support.files import write_atomically
from tvmnn.support.serialization import compute_digest
from tvmnn.support.settings import get_board_directory

# A block with a smaller fraction of the executed instructions is not analyzed, and takes one cycle for two of them.
_MIN_BLOCK_FRACTION, _COLD_CYCLES_PER_INSTRUCTION = 2e-6, 0.5
_LOOP_ITERATION_COUNT = 50


@dataclass(frozen=True)
class Cost:
    """Sums over all cores. The traffic at a level is that between it and the level nearer to the core."""

    instructions: int
    loads: int
    stores: int
    l2_bytes: int
    l3_bytes: int
    dram_bytes: int
    compute_seconds: float | None = None
    dram_seconds: float | None = None
    estimated_seconds: float | None = None


class CostModel:
    def __init__(self, trace: Trace, timing: Timing | None) -> None:
        self._timing = timing
        self._block_counts = np.array([count_instruction_types(code) for _, code in trace.blocks])
        self._block_cycles = estimate_block_cycles(trace, timing) if timing else []

    def compute_cost(self, segments: Sequence[Segment], ideal_core_count: int = 1) -> Cost:
        """A phase takes the cycles of its slowest core, and DRAM transfers do not overlap computation.

        `ideal_core_count` divides the cycles, for an engine that was traced on one thread.
        """
        counts = sum(np.dot([*item.run_counts.values()], self._block_counts[[*item.run_counts]]) for item in segments)
        traffic = np.sum([(item.l2_bytes, item.l3_bytes, item.dram_bytes) for item in segments], axis=0).tolist()
        if not self._timing:
            return Cost(*counts.tolist(), *traffic)
        phase_cycles = defaultdict[int, float](float)
        for segment in segments:
            cycles = sum(self._block_cycles[index] * count for index, count in segment.run_counts.items())
            phase_cycles[segment.phase] = max(phase_cycles[segment.phase], cycles)
        compute_seconds = sum(phase_cycles.values()) / ideal_core_count / self._timing.clock_hertz
        dram_seconds = traffic[-1] / self._timing.dram_bytes_per_cycle / self._timing.clock_hertz
        return Cost(*counts.tolist(), *traffic, compute_seconds, dram_seconds, compute_seconds + dram_seconds)


def count_instruction_types(hex_code: str) -> tuple[int, int, int]:
    """Returns the number of instructions, of loads (prefetches included) and of stores."""
    load_count = store_count = 0
    for word in np.frombuffer(bytes.fromhex(hex_code), "<u4").tolist():
        if word & 0x0A000000 == 0x08000000:
            is_literal = word & 0x3B000000 == 0x18000000
            is_sign_extending = word & 0x3C800000 == 0x38800000
            is_load = bool(word & 1 << 22) or is_literal or is_sign_extending
            load_count, store_count = load_count + is_load, store_count + (not is_load)
    return len(hex_code) // 8, load_count, store_count


def estimate_block_cycles(trace: Trace, timing: Timing) -> list[float]:
    """Returns the cycles of one execution of each block. llvm-mca's results are cached on disk."""
    directory = get_board_directory() / "cycles"
    path = directory / compute_digest(timing.pipeline, _LOOP_ITERATION_COUNT)
    cycles = msgspec.json.decode(path.read_bytes()) if path.exists() else {}
    executed_counts = Counter[str]()
    for index, run_count in trace.sum_run_counts().items():
        code = trace.blocks[index][1]
        executed_counts[code] += len(code) // 8 * run_count
    min_count = _MIN_BLOCK_FRACTION * executed_counts.total()
    keys = {code: compute_digest(code)[:16] for code, count in executed_counts.items() if count >= min_count}
    if missing := [code for code, key in keys.items() if key not in cycles]:
        cycles |= {keys[code]: value for code, value in _analyze_blocks(missing, timing.pipeline).items()}
        directory.mkdir(parents=True, exist_ok=True)
        write_atomically(path, msgspec.json.encode(cycles))
    return [
        max(cycles[keys[code]], len(code) / 8 / timing.decode_width)
        if code in keys
        else len(code) / 8 * _COLD_CYCLES_PER_INSTRUCTION
        for _, code in trace.blocks
    ]


def _analyze_blocks(hex_codes: Sequence[str], pipeline: str) -> dict[str, float]:
    """A block that branches to its own start is simulated as a loop. Any other is bound by its busiest unit."""
    texts = iter(disassemble([word.tobytes() for word in np.frombuffer(bytes.fromhex("".join(hex_codes)), "<u4")]))
    listings = {code: [next(texts) for _ in range(len(code) // 8)] for code in hex_codes}
    loops = {code: lines for code, lines in listings.items() if lines[-1].endswith(f"#-{4 * len(lines) - 4}")}
    others = {code: lines for code, lines in listings.items() if code not in loops}
    total_cycles = analyze_regions([*loops.values()], pipeline, _LOOP_ITERATION_COUNT, "Total Cycles")
    cycles = {code: total / _LOOP_ITERATION_COUNT for code, total in zip(loops, total_cycles, strict=True)}
    return cycles | dict(
        zip(others, analyze_regions([*others.values()], pipeline, 1, "Block RThroughput"), strict=True)
    )
