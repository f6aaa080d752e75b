"""Compares the estimated time of `benchmarks.arm_cost` with ncnn's published times on real boards.

GRAPH_DIRECTORY is benchmark/models in a checkout of Tencent/ncnn. As in ncnn's benchmark, the weights are zeros.
"""

import statistics
from pathlib import Path

import click
import numpy as np

from benchmarks.counting.boards import BOARDS
from benchmarks.counting.conversion import pack_ncnn_model
from benchmarks.counting.cost import CostModel
from benchmarks.counting.tracer import Job, get_cached_traces
from tvmnn.cli.output import print_table

IMAGE_SIZES = {"squeezenet": 227, "mobilenet": 224, "mobilenet_v2": 224, "resnet18": 224}
#: For a board and a thread count, the minimum times in ncnn's benchmark/README.md, in the order of `IMAGE_SIZES`.
PUBLISHED_MILLISECONDS = {
    ("raspberry-pi-5", 1): (11.77, 20.24, 16.21, 29.54),
    ("raspberry-pi-5", 4): (6.74, 9.00, 10.46, 19.84),
    ("raspberry-pi-4", 1): (73.35, 123.76, 92.98, 190.80),
    ("raspberry-pi-4", 4): (46.28, 60.74, 61.63, 122.27),
}
_MAX_WEIGHT_BYTES = 48 << 20


@click.command(help=__doc__)
@click.argument("graph_directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(graph_directory: Path) -> None:
    rows, errors = [], []
    for (board_name, threads), published_times in PUBLISHED_MILLISECONDS.items():
        board, jobs = BOARDS[board_name], []
        for name, size in IMAGE_SIZES.items():
            model = pack_ncnn_model((graph_directory / f"{name}.param").read_text(), bytes(_MAX_WEIGHT_BYTES))
            samples = [[np.full((1, 3, size, size), 0.01, np.float32)]] * 2
            jobs.append(Job(model, samples, "float16", threads, board.get_cache_geometry()))
        traces = get_cached_traces("ncnn", board.cpu, jobs)
        for name, trace, published in zip(IMAGE_SIZES, traces, published_times, strict=True):
            if trace.refusal:
                raise click.ClickException(f"ncnn rejects {name}: {trace.refusal}")
            cost = CostModel(trace, board.timing).compute_cost(trace.segments)
            errors.append(cost.estimated_seconds * 1e3 / published - 1)
            times = [
                f"{value * 1e3:.1f}" for value in (cost.compute_seconds, cost.dram_seconds, cost.estimated_seconds)
            ]
            rows.append([board_name, name, threads, *times, published, f"{errors[-1]:+.0%}"])
    headings = ["Board", "Model", "Threads", "Compute, ms", "DRAM, ms", "Estimate, ms", "Published, ms", "Error"]
    print_table(headings, rows, left=2)
    click.echo(f"Mean absolute error {statistics.mean(map(abs, errors)):.0%}, largest {max(errors, key=abs):+.0%}")


if __name__ == "__main__":
    main()
