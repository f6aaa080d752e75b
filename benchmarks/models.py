"""Whole models beside their peers, as the table and the chart of docs/performance.md.

python -m benchmarks.models MODEL... --tune 300 --chart docs/speed.svg

OpenVINO is a second peer for .onnx files if it is installed. `pip install --no-deps openvino` omits its telemetry.
"""

from pathlib import Path

import click

import tvmnn as nn
from tests.peers import SHAPES
from tvmnn.benchmark.models import PEERS, compare_model
from tvmnn.benchmark.peers import Runner
from tvmnn.benchmark.timing import compute_mean_speedup
from tvmnn.cli.output import format_seconds
from tvmnn.hardware import host_target

THREADS = (1, 2)
#: A sentence of ordinary length.
BENCHMARK_SHAPES = SHAPES | {"minilm_l6_f32": dict.fromkeys(SHAPES["minilm_l6_f32"], (1, 128))}


def create_openvino_runner(path, inputs, threads):
    """Without the precision hint, OpenVINO would compute in bfloat16 on a CPU that has it."""
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({index: array.shape for index, array in enumerate(inputs)})
    options = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
    request = core.compile_model(model, "CPU", options).create_infer_request()
    return Runner(request.infer, lambda: list(request.infer(inputs, share_inputs=True).values()))


ENGINES = {**PEERS, ".onnx": {**PEERS[".onnx"], "OpenVINO": create_openvino_runner}}


def get_category(path):
    return "Quantized" if any(marker in path.stem for marker in ("int8", "qdq")) else "Float"


def print_table(results):
    print(
        "| Model | tvmnn | Peer | Speed-up | Tuned | tvmnn, 2 threads | Peer, 2 threads | Speed-up |\n|---|"
        + "--:|" * 7
    )
    for category, models in results.items():
        for name, rows in models.items():
            one, two = (
                f"{format_seconds(row.untuned)} | {format_seconds(min(row.peers.values()))} | "
                f"{row.compute_speedup():.2f}×"
                for row in rows
            )
            print(f"| {name} | {one} | {rows[0].compute_speedup(tuned=True):.2f}× | {two} |")
        single, double = zip(*models.values(), strict=True)
        one, tuned, two = (
            f"**{compute_mean_speedup(*arguments):.2f}×**" for arguments in ([single], [single, True], [double])
        )
        print(f"| **{category}, geometric mean** | | | {one} | {tuned} | | | {two} |")


def draw_chart(results, path):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure((10, 0.8 + 0.26 * max(map(len, results.values()))), layout="constrained")
    figure.suptitle(f"Speed-up over the fastest peer for the file format, untuned, on x86 ({host_target().name})")
    for axes, (category, models) in zip(
        figure.subplots(1, len(results), squeeze=False)[0], results.items(), strict=True
    ):
        names = sorted(models, key=lambda name: models[name][0].compute_speedup())
        for index, threads in enumerate(THREADS):
            positions = [position + 0.2 - 0.4 * index for position in range(len(names))]
            lengths = [models[name][index].compute_speedup() - 1 for name in names]
            axes.barh(positions, lengths, 0.4, left=1, label=f"{threads} thread{'s' * (threads > 1)}")
        axes.set(title=category, yticks=range(len(names)), yticklabels=names)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}×")
        axes.axvline(1, color="black", linewidth=0.8)
        axes.legend(loc="lower right")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "tvmnn"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


@click.command()
@click.argument("models", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--chart", type=click.Path(path_type=Path), help="Where to draw the chart. It needs matplotlib.")
@click.option("--seconds", default=1.0, help="For each engine, model and thread count.")
@click.option("--tune", "budget", type=float, help="First tune each model for so many seconds, on one thread.")
def main(models, chart, seconds, budget):
    results = {}
    for path in sorted(models, key=lambda path: (get_category(path) == "Float", path.name)):
        shapes = BENCHMARK_SHAPES.get(path.stem)
        if budget:
            nn.tune(path, seconds=budget, threads=1, shapes=shapes)
        rows = [compare_model(path, shapes, None, None, count, seconds, engines=ENGINES) for count in THREADS]
        results.setdefault(get_category(path), {})[path.name] = rows
    print_table(results)
    if chart:
        draw_chart(results, chart)


if __name__ == "__main__":
    main()
