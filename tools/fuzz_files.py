"""Reads and lowers mutated files under memory and time limits. Any exception but a tvmnn error is a failure.

With --run, each file that gives a new graph is also compiled and run, in a process of its own.
"""

import argparse
import faulthandler
import importlib
import multiprocessing
import os
import resource
import signal
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import tvmnn as nn
from tests.importers.mutation import SUFFIXES, TUNED_MODEL, generate_seeds, mutate_file
from tvmnn.compiler.driver import lower_graph
from tvmnn.compiler.tuning_log import find_record, get_user_log_directory
from tvmnn.layers.accuracy import make_random_values
from tvmnn.models.loading import open_source
from tvmnn.remote.open_device import open_device
from tvmnn.support.serialization import compute_digest

MEMORY_LIMIT, SECONDS_LIMIT = 3 << 30, 30


class CpuTimeExceeded(BaseException):
    """Derives from BaseException, so that `except Exception` does not catch it."""


def _raise_timeout(*_: object) -> None:
    raise CpuTimeExceeded


def get_outcome(function: Callable[[], str]) -> str:
    signal.setitimer(signal.ITIMER_PROF, SECONDS_LIMIT)
    try:
        return function()
    except nn.Error as error:
        return f"FAULT {error}"[:200] if isinstance(error, nn.CompileError) else "refused"
    except (Exception, CpuTimeExceeded) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "/tvmnn/" in frame.filename][-3:]
        locations = ", ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
        return f"FAULT {type(error).__name__} at {locations}"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def read_model(model: Path, backend: str, seen: set[str]) -> str:
    """Returns "new" if the digest of `model`'s kernels is not in `seen`."""
    source, programs = open_source(model)
    platform = open_device(backend, threads=1).platform
    graph = lower_graph(source.build_graph(source.interface.resolve_shapes(None)), platform)
    operations = [node.operation for node in graph.nodes]
    records = [find_record(operation, platform) for operation in operations]
    kernels = compute_digest(operations, [record.knobs if record else {} for record in records])
    if programs or kernels in seen:  # Mutated native code with a valid checksum is unsafe to run.
        return "read"
    seen.add(kernels)
    return "new"


def run_model(model: Path, backend: str) -> str:
    loaded, generator = nn.load(model, backend, threads=1), np.random.default_rng(0)
    loaded.specialize()
    try:
        arrays = [make_random_values(info, generator) for info in loaded.inputs.values()]
    except MemoryError:
        return "refused"
    loaded.run(*arrays)
    return "ran"


def run_in_subprocess(function: Callable[[], str]) -> str:
    def send_outcome() -> None:
        faulthandler.register(signal.SIGPROF, chain=True)
        sender.send(get_outcome(function))

    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=send_outcome)
    handler = signal.signal(signal.SIGPROF, signal.SIG_DFL)  # No Python handler could stop a kernel.
    process.start()
    signal.signal(signal.SIGPROF, handler)
    process.join()
    return str(receiver.recv()) if receiver.poll() else f"FAULT: the process ended with {process.exitcode}"


def fuzz_format(suffix: str, directory: Path, options: argparse.Namespace) -> int:
    """Returns the number of distinct failures."""
    seed_files, path = generate_seeds(suffix, directory), get_user_log_directory() / f"mutated.{suffix}"
    model, outcome_counts, seen = directory / TUNED_MODEL if suffix == "jsonl" else path, Counter[str](), set[str]()
    for content in seed_files if options.run else ():
        path.write_bytes(content)
        get_outcome(partial(read_model, model, options.backend, seen))
    for seed in range(options.first, options.first + options.count):
        path.write_bytes(mutate_file(suffix, seed_files[seed % len(seed_files)], np.random.default_rng(seed)))
        result = get_outcome(partial(read_model, model, options.backend, seen))
        if result == "new":
            result = run_in_subprocess(partial(run_model, model, options.backend)) if options.run else "read"
        if result.startswith("FAULT") and (result not in outcome_counts or "process" in result):
            print(f"{suffix}, seed {seed}: {result}", flush=True)
        outcome_counts[result] += 1
    path.unlink()
    counts = [outcome_counts.pop(name, 0) for name in ("refused", "read", "ran")]
    print("{}: {} refused, {} read, {} run and {} faults".format(suffix, *counts, outcome_counts.total()), flush=True)
    return len(outcome_counts)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suffixes", nargs="*", default=SUFFIXES, help=f"some of {', '.join(SUFFIXES)}")
    parser.add_argument("--count", type=int, default=20_000, help="how many files of each kind")
    parser.add_argument("--first", type=int, default=0, help="the first file's seed")
    parser.add_argument("--run", action="store_true", help="compile and run too")
    parser.add_argument("--backend", default="CpuAcc", choices=["CpuAcc", "CpuRef"])  # OpenCL does not survive a fork.
    options = parser.parse_args()
    faulthandler.enable()
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGPROF, _raise_timeout)
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT, MEMORY_LIMIT))
    importlib.import_module("tvmnn.compiler.link")  # Once, and not in each process.
    with tempfile.TemporaryDirectory() as directory:
        os.environ.update(TVMNN_CACHE_DIR=f"{directory}/cache", TVMNN_DATA_DIR=directory)
        get_user_log_directory().mkdir()
        return bool(sum(fuzz_format(suffix, Path(directory), options) for suffix in options.suffixes))


if __name__ == "__main__":
    sys.exit(main())
