"""The cost of one warm run on an emulated Arm board: instructions, simulated cache traffic and an estimated time.

MODELS are .tflite, .onnx or .tvmnn files. Without them, the cases are the single layers of `tvmnn bench`.
Traces are cached, so only a changed program runs again. docs/arm-cost.md describes the method and its error.
"""

import dataclasses
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

import click
import numpy as np

from benchmarks.counting.boards import BOARDS, Board
from benchmarks.counting.cases import CountedCase, PixelRange, models_argument, only_option, select_cases
from benchmarks.counting.cost import Cost, CostModel
from benchmarks.counting.markers import insert_markers
from benchmarks.counting.tracer import ENGINES, Trace, get_cached_traces
from tvmnn.cli.output import json_option, print_json, print_table
from tvmnn.support.errors import Error, UnimplementedError

HEADINGS = ["Instructions, M", "Loads, M", "Stores, M", "L2, MB", "L3, MB", "DRAM, MB"]
HEADINGS += ["Compute, ms", "DRAM, ms", "Estimate, ms"]
RATIO_FIELDS = ("instructions", "dram_bytes", "estimated_seconds")
FLOAT16_PEERS = ("ncnn", "xnnpack")
# The other peers' threads spin and take work dynamically, so their traces would depend on the host's scheduler.
THREADED_ENGINES = ("tvmnn", "ncnn")


@dataclasses.dataclass(frozen=True)
class Settings:
    board: Board
    precision: str
    threads: int
    reports_error: bool = False


@dataclasses.dataclass(frozen=True)
class Result:
    case: str
    engine: str
    precision: str
    cost: Cost
    error: float | None = None
    is_derived: bool = False  # From a trace of one thread, whose cycles are divided evenly.
    launches: dict[str, Cost] = dataclasses.field(default_factory=dict)


def measure_tvmnn(cases: Sequence[CountedCase], settings: Settings, reports_launches: bool) -> Iterator[Result]:
    board = settings.board
    programs = [case.compile_program(board.target, settings.precision, settings.threads) for case in cases]
    jobs = [
        dataclasses.replace(case.create_program_job(insert_markers(program)), caches=board.get_cache_geometry())
        for case, program in zip(cases, programs, strict=True)
    ]
    for case, program, trace in zip(cases, programs, get_cached_traces("tvmnn", board.cpu, jobs), strict=True):
        model, launches = CostModel(trace, board.timing), {}
        for index, launch in enumerate(program.launches if reports_launches else []):
            name = f"{index} {program.kernels[launch.kernel].name} {launch.label[-40:]}"
            launches[name] = model.compute_cost([segment for segment in trace.segments if segment.launch == index + 1])
        cost, error = model.compute_cost(trace.segments), _measure_error(case, trace, settings)
        yield Result(case.name, "tvmnn", settings.precision, cost, error, launches=launches)


def measure_peer(engine: str, cases: Sequence[CountedCase], settings: Settings) -> Iterator[Result]:
    """A peer without float16 kernels runs in float32."""
    board, selected_cases, jobs = settings.board, [], []
    threads = settings.threads if engine in THREADED_ENGINES else 1
    for case in cases:
        precision = settings.precision if engine in FLOAT16_PEERS and case.is_float else "float32"
        try:
            job = case.create_job(engine, board.target)
        except UnimplementedError as error:
            click.echo(f"{engine} skips {case.name}: {error}", err=True)
            continue
        selected_cases.append(case)
        jobs.append(dataclasses.replace(job, precision=precision, threads=threads, caches=board.get_cache_geometry()))
    for case, job, trace in zip(selected_cases, jobs, get_cached_traces(engine, board.cpu, jobs), strict=True):
        if trace.refusal:
            click.echo(f"{engine} rejects {case.name}: {trace.refusal}", err=True)
            continue
        cost = CostModel(trace, board.timing).compute_cost(trace.segments, settings.threads // threads)
        error = _measure_error(case, trace, settings)
        yield Result(case.name, engine, job.precision, cost, error, is_derived=threads != settings.threads)


def compute_relative_error(actual: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> float:
    """Returns the largest difference in any output, relative to that output's largest expected magnitude."""
    pairs = zip(actual[: len(expected)], expected, strict=True)  # A model's state follows its outputs.
    return float(np.max([np.abs(a.ravel() - e.ravel().astype(float)).max() / np.abs(e).max() for a, e in pairs]))


def _measure_error(case: CountedCase, trace: Trace, settings: Settings) -> float | None:
    if not (settings.reports_error and case.is_float and case.format != "tvmnn"):
        return None
    return float(np.max([*map(compute_relative_error, trace.read_outputs(), case.compute_expected_outputs())]))


def compute_mean_ratio(results: Sequence[Result], field: str) -> float | None:
    """Returns the geometric mean, over the cases that a peer ran, of tvmnn's `field` divided by the lowest peer's."""
    ratios = []
    for result in results:
        peer_values = [getattr(peer.cost, field) for peer in results if peer.case == result.case and peer is not result]
        if result.engine == "tvmnn" and peer_values and all([value := getattr(result.cost, field), *peer_values]):
            ratios.append(value / min(peer_values))
    return statistics.geometric_mean(ratios) if ratios else None


def format_cost(cost: Cost) -> list[str]:
    values = dataclasses.astuple(cost)
    seconds = ["–" if value is None else f"{value * 1e3:,.3f}" for value in values[6:]]
    return [*(f"{value / 1e6:,.3f}" for value in values[:6]), *seconds]


def print_results(results: Sequence[Result], title: str) -> None:
    rows = []
    for result in results:
        if result.launches:
            print_table(
                [result.case, *HEADINGS], [[name, *format_cost(cost)] for name, cost in result.launches.items()]
            )
        engine = result.engine + " (derived from one thread)" * result.is_derived
        error = "–" if result.error is None else f"{result.error:.2e}"
        rows.append([result.case, engine, result.precision, *format_cost(result.cost), error])
    print_table([title, "Engine", "Precision", *HEADINGS, "Error"], rows, left=3)
    for field in RATIO_FIELDS:
        if ratio := compute_mean_ratio(results, field):
            click.echo(f"tvmnn / lowest peer, geometric mean of {field}: {ratio:.3f}")


@click.command(help=__doc__)
@models_argument
@only_option
@click.option("--board", "board_name", type=click.Choice(list(BOARDS)), default="raspberry-pi-5", show_default=True)
@click.option("--precision", type=click.Choice(["float32", "float16"]), default="float32", show_default=True)
@click.option("--threads", type=click.IntRange(1, 4), default=1, show_default=True)
@click.option("--engine", "engines", type=click.Choice(list(ENGINES)), multiple=True, help="[default: all]")
@click.option("--only-tvmnn", is_flag=True, help="Skip the peers.")
@click.option("--kernels", is_flag=True, help="Also report each of tvmnn's launches.")
@click.option("--no-time", is_flag=True, help="Skip llvm-mca, and estimate no time.")
@click.option(
    "--image",
    "images",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    multiple=True,
    help="Run on this image, and report the error against float32. [default: random inputs]",
)
@click.option("--pixel-range", type=(float, float), default=(-1, 1), show_default=True, help="Of a float input.")
@json_option
def main(
    models: Sequence[Path],
    only: str,
    board_name: str,
    precision: str,
    threads: int,
    engines: Sequence[str],
    only_tvmnn: bool,
    kernels: bool,
    no_time: bool,
    images: Sequence[Path],
    pixel_range: PixelRange,
    as_json: bool,
) -> None:
    if pixel_range[0] >= pixel_range[1]:
        raise click.UsageError(f"--pixel-range must increase, got {pixel_range}")
    board = dataclasses.replace(BOARDS[board_name], timing=None) if no_time else BOARDS[board_name]
    settings, results = Settings(board, precision, threads, bool(images)), []
    try:
        cases = select_cases(only, models, images, pixel_range)
        for engine in ["tvmnn"] if only_tvmnn else engines or ENGINES:
            is_peer = engine != "tvmnn"
            results += measure_peer(engine, cases, settings) if is_peer else measure_tvmnn(cases, settings, kernels)
    except Error as error:
        raise click.ClickException(str(error)) from None
    results.sort(key=lambda result: [case.name for case in cases].index(result.case))
    if as_json:
        ratios = {field: compute_mean_ratio(results, field) for field in RATIO_FIELDS}
        rows = [*map(dataclasses.asdict, results)]
        print_json({"board": board_name, "threads": threads, "results": rows, "mean_ratios": ratios})
    else:
        print_results(results, f"{board_name}, threads: {threads}")


if __name__ == "__main__":
    main()
