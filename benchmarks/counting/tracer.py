"""Runs models with an engine on the emulated board, and returns the executed instructions."""

import io
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from benchmarks.counting.boards import NO_CACHES, CacheGeometry
from tvmnn.emulation import EmulatedBoard
from tvmnn.emulation.software import DEBIAN_13, ensure_cached_directory, find_tool
from tvmnn.support.files import write_atomically
from tvmnn.support.serialization import compute_digest
from tvmnn.support.settings import get_board_directory

_SOURCE_DIRECTORY = Path(__file__).parent
_BATCH_SIZE = 24  # Starting an engine takes seconds, and an interruption loses one batch.
_GUEST_VARIABLES = {
    "GOMP_SPINCOUNT": "0",  # A waiting thread sleeps at once, so that no spinning is counted.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "PYTHONHASHSEED": "0",
}

#: What each engine's board holds. Debian 13 has Arm NN 23.08.
ENGINES = {
    "tvmnn": {},
    "ncnn": {"release": DEBIAN_13, "requirements": ["ncnn==1.0.20261020"]},
    "xnnpack": {"release": DEBIAN_13, "requirements": ["ai-edge-litert==2.5.1"]},
    "onnxruntime": {"release": DEBIAN_13, "requirements": ["onnxruntime==1.32.0"]},
    "armnn": {
        "cores": 1,  # It starts a thread for each core.
        "release": DEBIAN_13,
        "packages": ["python3-pyarmnn", "libarmnn-cpuacc-backend33"],
        "requirements": ["numpy"],
    },
}


@dataclass(frozen=True)
class Job:
    model: bytes  # In the engine's own format.
    samples: Sequence[Sequence[np.ndarray]]  # The inputs of each run. The last run is traced.
    precision: str = "float32"
    threads: int = 1
    caches: CacheGeometry = NO_CACHES


class Segment(msgspec.Struct, array_like=True):
    """One core's work between two barriers."""

    launch: int
    phase: int
    run_counts: dict[int, int]  # By block index.
    l2_bytes: int = 0
    l3_bytes: int = 0
    dram_bytes: int = 0


class Trace(msgspec.Struct):
    blocks: list[tuple[int, str]] = []  # An address, and the code there in hexadecimal.
    segments: list[Segment] = []
    outputs: list[bytes] = []  # An .npz file for each run.
    refusal: str = ""

    def sum_run_counts(self) -> Counter[int]:
        run_counts = Counter[int]()
        for segment in self.segments:
            run_counts.update(segment.run_counts)
        return run_counts

    def read_outputs(self) -> list[list[np.ndarray]]:
        return [list(np.load(io.BytesIO(content)).values()) for content in self.outputs]

    @property
    def count(self) -> int:
        return sum(len(self.blocks[index][1]) // 8 * run_count for index, run_count in self.sum_run_counts().items())


def trace_jobs(engine: str, cpu: str, jobs: Sequence[Job]) -> list[Trace]:
    traces: list[Trace] = []
    while len(traces) < len(jobs):  # A job that crashes the engine does not fail the others.
        traces += _trace_until_crash(engine, cpu, jobs[len(traces) :])
    return traces


def get_cached_traces(engine: str, cpu: str, jobs: Sequence[Job]) -> list[Trace]:
    """Traces are cached on disk, keyed by all that affects them. One that was refused is traced again."""
    tracer_sources = [(_SOURCE_DIRECTORY / name).read_bytes() for name in ("guest.py", "plugin.c")]
    paths = [
        get_board_directory() / "traces" / compute_digest(tracer_sources, engine, ENGINES[engine], cpu, _get_key(job))
        for job in jobs
    ]
    traces = {path: msgspec.msgpack.decode(path.read_bytes(), type=Trace) for path in paths if path.exists()}
    missing = [(path, job) for path, job in zip(paths, jobs, strict=True) if path not in traces]
    for start in range(0, len(missing), _BATCH_SIZE):
        batch = dict(missing[start : start + _BATCH_SIZE])
        for path, trace in zip(batch, trace_jobs(engine, cpu, list(batch.values())), strict=True):
            traces[path] = trace
            if not trace.refusal:
                path.parent.mkdir(exist_ok=True)
                write_atomically(path, msgspec.msgpack.encode(trace))
    return [traces[path] for path in paths]


def _get_key(job: Job) -> object:
    inputs = [array.tobytes() for sample in job.samples for array in sample]
    return job.model, inputs, job.precision, job.threads, job.caches


def _trace_until_crash(engine: str, cpu: str, jobs: Sequence[Job]) -> list[Trace]:
    board = EmulatedBoard(cpu, **ENGINES[engine])
    with tempfile.TemporaryDirectory() as name:
        directories = [Path(name, str(index)) for index in range(len(jobs))]
        for directory, job in zip(directories, jobs, strict=True):
            _write_job(directory, job)
        variables = _GUEST_VARIABLES | {"QEMU_PLUGIN": str(_build_plugin())}
        environment = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"} | variables
        command = [board.python, "-P", _SOURCE_DIRECTORY / "guest.py", engine, *directories]
        process = subprocess.run(command, env=environment, capture_output=True, text=True, cwd=name)
        sys.stderr.writelines(line for line in process.stdout.splitlines(True) if "is deprecated" not in line)
        traces = [_read_trace(directory) for directory in directories if (directory / "done").exists()]
    if process.returncode > 0 or (process.returncode and engine == "tvmnn"):
        raise RuntimeError(f"{engine} ended with status {process.returncode} on the board:\n{process.stderr}")
    return traces if len(traces) == len(jobs) else [*traces, Trace(refusal=f"killed by signal {-process.returncode}")]


def _write_job(directory: Path, job: Job) -> None:
    directory.mkdir()
    (directory / "model").write_bytes(job.model)
    settings = {"precision": job.precision, "threads": job.threads, "caches": job.caches, "run_count": len(job.samples)}
    (directory / "settings.json").write_bytes(msgspec.json.encode(settings))
    for index, sample in enumerate(job.samples):
        np.savez(directory / f"inputs{index}.npz", *sample)


def _read_trace(directory: Path) -> Trace:
    trace = msgspec.json.decode((directory / "trace.json").read_bytes(), type=Trace)
    paths = sorted(directory.glob("outputs*.npz"), key=lambda path: int(path.stem.removeprefix("outputs")))
    trace.outputs = [path.read_bytes() for path in paths]
    return trace


def _build_plugin() -> Path:
    source = _SOURCE_DIRECTORY / "plugin.c"

    def compile_plugin(directory: Path) -> None:
        subprocess.run(
            [find_tool("cc", "gcc"), "-O2", "-shared", "-fPIC", "-o", directory / "count.so", source], check=True
        )

    return ensure_cached_directory("plugin", source.read_text(), compile_plugin) / "count.so"
