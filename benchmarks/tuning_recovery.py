"""How much of the time that wrong cache sizes cost is recovered by tuning, on this machine.

python -m benchmarks.tuning_recovery MODEL... --seconds 300
"""

import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import click
import msgspec

import tvmnn as nn
from tvmnn.benchmark.timing import disable_tuning, measure_best_times
from tvmnn.cli.output import format_seconds
from tvmnn.compiler import compile_graph
from tvmnn.hardware.target import CpuTarget, Platform
from tvmnn.layers.accuracy import generate_sample_inputs
from tvmnn.models.loading import read_graph
from tvmnn.remote.device import RemoteDevice
from tvmnn.remote.open_device import open_device

#: A smaller loss is within the noise of the timings, so that its recovered fraction would mean nothing.
MIN_LOSS = 0.03


@contextlib.contextmanager
def override_tuning_target(target: CpuTarget) -> Iterator[None]:
    """Makes the tuner's devices report `target`, as if it had been detected."""
    open_remote_device = RemoteDevice.open

    def open_with_target(*arguments):
        device = open_remote_device(*arguments)
        device.platform = dataclasses.replace(device.platform, target=target)
        return device

    with mock.patch.object(RemoteDevice, "open", open_with_target):
        yield


def scale_caches(target: CpuTarget, factor: float) -> CpuTarget:
    sizes = {name: round(getattr(target, name) * factor) for name in ("l2_cache", "shared_cache")}
    return msgspec.structs.replace(target, **sizes)


def measure_recovery(path: Path, factor: float, threads: int | None, seconds: float) -> dict[str, float]:
    """Returns the model's time for the detected target, for the wrong one, and for the wrong one after tuning."""
    device, graph = open_device("CpuAcc", threads=threads), read_graph(path)
    wrong = Platform(device.platform.backend, scale_caches(nn.host_target(), factor), device.platform.threads)
    with disable_tuning():
        programs = {"detected": compile_graph(graph, device.platform), "wrong": compile_graph(graph, wrong)}
    with tempfile.TemporaryDirectory() as directory, mock.patch.dict(os.environ, TVMNN_DATA_DIR=directory):
        with override_tuning_target(wrong.target):
            report = nn.tune(graph, seconds=seconds, threads=wrong.threads)
        programs["tuned"] = compile_graph(graph, wrong)
    for result in report.results:
        if result.is_plan:
            click.echo(f"{path.name}: {result.outcome} {result.knobs} in {result.trials} trials", err=True)
    buffers = [device.allocate(value.info) for value in (*graph.inputs, *graph.outputs)]
    for buffer, values in zip(buffers, generate_sample_inputs(value.info for value in graph.inputs), strict=False):
        buffer.write(values)
    calls = {name: device.load(program).bind(buffers) for name, program in programs.items()}
    return measure_best_times(calls, min(seconds / 100, 3), wrong.threads)


@click.command()
@click.argument("models", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--seconds", default=300.0, show_default=True, help="The tuning time for each model and factor.")
@click.option("--factor", "factors", multiple=True, default=(0.125, 8.0), help="Scales the L2 and the shared cache.")
@click.option("--threads", type=int)
def main(models: tuple[Path, ...], seconds: float, factors: tuple[float, ...], threads: int | None) -> None:
    print("| Model | Cache sizes | Detected, untuned | Wrong, untuned | Wrong, tuned | Loss recovered |")
    print("|---|" + "--:|" * 5)
    for path in models:
        for factor in factors:
            times = measure_recovery(path, factor, threads, seconds)
            detected, wrong, tuned = (times[name] for name in ("detected", "wrong", "tuned"))
            has_loss = wrong > (1 + MIN_LOSS) * detected
            recovered = f"{(wrong - tuned) / (wrong - detected):.0%}" if has_loss else "no loss"
            cells = [path.name, f"{factor:g}×", *map(format_seconds, (detected, wrong, tuned)), recovered]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
