"""Finds the loops in a trace, and describes them."""

import re
import subprocess
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.counting.tracer import Trace
from tvmnn.emulation.software import find_tool

_LLVM = ["-triple=aarch64", "-mattr=+v8.6a,+fullfp16,+dotprod,+i8mm"]
_BRANCH = re.compile(r"(?:b|b\.\w+|cbn?z|tbn?z)\s.*#(-\d+)$")
# A full vector, or a half-vector load or store. Single-lane moves do not count as vector code.
_VECTOR = re.compile(r"\bv\d+\.\d+[bhsd]|\bq\d+|^(?:ld|st)\w+\s+d\d+")
_CALL = re.compile(r"^(?:blr?|svc)\s.*")
_STACK = re.compile(r"\[sp\b")
_MULTIPLY = re.compile(r"(?:[su]dot|smmla|fmla|smlal2?|smull2?)\s+v")
_MAX_LOOP_BYTES = 1 << 18


@dataclass(frozen=True)
class Instruction:
    text: str
    run_count: int

    @property
    def is_vector(self) -> bool:
        return bool(_VECTOR.search(self.text))


@dataclass(frozen=True)
class Loop:
    size: int  # In bytes, with the loops inside it.
    body: list[Instruction]  # What ran, without the loops inside it.

    @property
    def count(self) -> int:
        return sum(instruction.run_count for instruction in self.body)

    @property
    def vector_fraction(self) -> float:
        return sum(instruction.run_count for instruction in self.body if instruction.is_vector) / self.count

    @property
    def spills(self) -> int:
        """Loads and stores of the stack. A kernel's small local buffers are there too."""
        return sum(bool(_STACK.search(instruction.text)) for instruction in self.body)

    @property
    def vector_spills(self) -> int:
        return sum(instruction.is_vector and bool(_STACK.search(instruction.text)) for instruction in self.body)

    @property
    def multiplications(self) -> list[Instruction]:
        return [instruction for instruction in self.body if _MULTIPLY.match(instruction.text)]

    @property
    def has_stores(self) -> bool:
        return any(
            instruction.text.startswith("st") and not _STACK.search(instruction.text) for instruction in self.body
        )

    def estimate_iteration_cycles(self, cpu: str) -> float:
        return estimate_cycles([self], cpu)[0]


def estimate_cycles(loops: Sequence[Loop], cpu: str) -> list[float]:
    """llvm-mca's estimate for one pass through each body, with every load a cache hit."""
    regions, iteration_count = [[instruction.text for instruction in loop.body] for loop in loops], 100
    return [cycles / iteration_count for cycles in analyze_regions(regions, cpu, iteration_count, "Total Cycles")]


def analyze_regions(regions: Sequence[Sequence[str]], cpu: str, iteration_count: int, metric: str) -> list[float]:
    """Returns the `metric` of llvm-mca's summary for each list of instructions."""
    if not regions:
        return []
    lines = []
    for region in regions:  # llvm-mca gives a call a latency of 100 cycles.
        lines += ["# LLVM-MCA-BEGIN", *(_CALL.sub("nop", text) for text in region), "# LLVM-MCA-END"]
    options = [f"-mcpu={cpu}", f"-iterations={iteration_count}", "-all-views=false", "-summary-view"]
    return [*map(float, re.findall(rf"{metric}:\s+([\d.]+)", _run_llvm_tool("mca", options, "\n".join(lines))))]


def find_loops(trace: Trace) -> list[Loop]:
    """The hottest comes first. A loop is the code from a backward branch's destination to the branch."""
    encodings, run_counts = dict[int, bytes](), Counter[int]()
    for block_index, count in trace.sum_run_counts().items():
        address, text = trace.blocks[block_index]
        machine_code = bytes.fromhex(text)
        for offset in range(0, len(machine_code), 4):
            encodings[address + offset] = machine_code[offset : offset + 4]
            run_counts[address + offset] += count
    texts = dict(zip(encodings, disassemble(list(encodings.values())), strict=True))
    ends: dict[int, int] = {}
    for address in sorted(texts):
        if (branch := _BRANCH.match(texts[address])) and run_counts[address] > 1 and -int(branch[1]) < _MAX_LOOP_BYTES:
            ends[address + int(branch[1])] = address + 4
    loops = []
    for start, end in sorted(ends.items(), key=lambda span: span[1] - span[0]):
        addresses = [address for address in range(start, end, 4) if address in texts]
        loops.append(Loop(end - start, [Instruction(texts.pop(address), run_counts[address]) for address in addresses]))
    return sorted((loop for loop in loops if loop.body), key=lambda loop: -loop.count)


def disassemble(encodings: Sequence[bytes]) -> list[str]:
    listing = _run_llvm_tool("mc", ["--disassemble"], "\n".join(" ".join(map(hex, encoding)) for encoding in encodings))
    lines = (" ".join(line.partition("//")[0].split()) for line in listing.splitlines())
    return [line for line in lines if line and not line.startswith(".")]


def _run_llvm_tool(tool: str, options: list[str], text: str) -> str:
    machine = _LLVM if tool == "mc" else ["-mtriple=aarch64", _LLVM[1], "-skip-unsupported-instructions=any"]
    command = [find_tool(f"llvm-{tool}-19", "llvm-19"), *machine, *options]
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout
