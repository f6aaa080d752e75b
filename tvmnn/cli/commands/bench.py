"""tvmnn bench"""

import itertools
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import click

from tvmnn.benchmark.cases import build_layer_cases, filter_cases
from tvmnn.benchmark.timing import Comparison, compute_mean_speedup
from tvmnn.cli.model_options import (
    PATH,
    backend_option,
    device_option,
    precision_option,
    shape_option,
    signature_option,
    thread_counts_option,
)
from tvmnn.cli.output import format_ratio, format_seconds, json_option, print_json, print_table, track_progress
from tvmnn.hardware import Backend
from tvmnn.importers.parsed_model import Shapes
from tvmnn.remote.open_device import open_device
from tvmnn.runtime.device import Device
from tvmnn.support.serialization import escape_unprintable, to_builtins


@click.command("bench", short_help="Time models or layers, beside LiteRT and ONNX Runtime.")
@click.argument("models", nargs=-1, type=PATH)
@shape_option
@signature_option
@backend_option
@device_option
@thread_counts_option
@precision_option
@click.option("--all", "every_layer", is_flag=True, help="Time every layer, small and large, not just five.")
@click.option("--only", default="", help="Time only the layers whose name holds all of these words.")
@click.option("--seconds", type=click.FloatRange(0, 60), help="Per engine and case. [default: 0.1, or 1 for a model]")
@json_option
def command(
    models: Sequence[Path],
    shapes: Shapes | None,
    signature_key: str | None,
    backend: str | None,
    device: str | None,
    threads: Sequence[int],
    precision: str | None,
    every_layer: bool,
    only: str,
    seconds: float | None,
    as_json: bool,
) -> None:
    """Time MODELS, or else single layers, beside LiteRT and ONNX Runtime."""
    devices = [open_device(backend or Backend.CPU_ACC, device, count) for count in threads or (1, None)]
    thread_counts = sorted({x.platform.threads for x in devices})
    if models:
        from tvmnn.benchmark.models import compare_model

        pairs = itertools.product(thread_counts, models)
        jobs = [
            partial(compare_model, path, shapes, backend, device, count, seconds or 1, precision, signature_key)
            for count, path in pairs
        ]
    elif precision == "float16":
        raise click.UsageError("--precision float16 is for models; got no model")
    elif shapes:
        raise click.UsageError(f"--shape is for models; got the shapes {shapes} and no model")
    elif signature_key:
        raise click.UsageError(f"--signature-key is for models; got {signature_key!r} and no model")
    else:
        from tvmnn.benchmark.layers import compare_layer
        from tvmnn.layers.examples import build_catalog_cases

        cases = filter_cases(build_catalog_cases() if every_layer else build_layer_cases(), only)
        layer_pairs = itertools.product(thread_counts, cases)
        jobs = [partial(compare_layer, case, count, seconds or 0.1, backend, device) for count, case in layer_pairs]
    _print_report([job() for job in track_progress(jobs, "Timing")], devices[0], as_json)


def _print_report(comparisons: list[Comparison], device: Device, as_json: bool) -> None:
    groups = {row.threads: [other for other in comparisons if other.threads == row.threads] for row in comparisons}
    means = [
        {"threads": count, "untuned": compute_mean_speedup(rows), "tuned": compute_mean_speedup(rows, tuned=True)}
        for count, rows in groups.items()
    ]
    if as_json:
        rows = [{**to_builtins(row), "speedup": row.compute_speedup()} for row in comparisons]
        target = device.platform.target.name
        print_json({"target": target, "emulated": device.emulated, "cases": rows, "geometric_mean_speedup": means})
        return
    engines = list(dict.fromkeys(name for row in comparisons for name in row.peers))
    headings = ["Case", "Threads", "Untuned", "Tuned", *engines, "Copy", "Speed-up, untuned"]
    cells = []
    for row in comparisons:
        times = map(format_seconds, (row.untuned, row.tuned, *map(row.peers.get, engines), row.copy))
        cells.append([row.name, row.threads, *times, format_ratio(row.compute_speedup())])
    columns = [column for column in zip(headings, *cells, strict=True) if set(column[1:]) != {"–"}]
    print_table([column[0] for column in columns], zip(*(column[1:] for column in columns), strict=True))
    for note in dict.fromkeys(f"{row.name}: {note}" for row in comparisons for note in row.notes):
        click.echo(escape_unprintable(note))
    if not engines and not device.has_own_clock:
        click.echo("No peer ran. The extra [bench] installs them")
    for mean in means if engines else ():
        speedups = f"{format_ratio(mean['untuned'])} untuned, {format_ratio(mean['tuned'])} with tuning records"
        click.echo(f"{mean['threads']} thread(s), geometric mean over the faster peer: {speedups}")
