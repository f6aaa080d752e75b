"""tvmnn inspect"""

import itertools
from pathlib import Path
from typing import Any

import click
import numpy as np

from tvmnn.cli.model_inputs import add_image_options, read_inputs
from tvmnn.cli.model_options import PATH, add_device_options, shape_option, signature_option, suggest_float16
from tvmnn.cli.output import format_seconds, json_option, print_json, print_table, show_activity
from tvmnn.compiler import driver
from tvmnn.ir.printing import format_dot, format_graph
from tvmnn.layers.accuracy import make_random_values
from tvmnn.models import Model, load
from tvmnn.models.comparison import compare_layers, compute_max_difference
from tvmnn.passes.context import CompileOptions
from tvmnn.support.files import translate_write_errors

#: Each kernel's time is the best of this many runs.
RUN_COUNT = 5

Report = dict[str, Any]


@click.command("inspect", short_help="Show a model's tensors, kernels and times.")
@click.argument("model_path", metavar="MODEL", type=PATH)
@click.argument("files", metavar="[INPUT]...", nargs=-1, type=PATH)
@add_image_options
@click.option("--passes", is_flag=True, help="Print the graph as parsed, and after each pass.")
@click.option("--dot", type=PATH, help="Draw the fused graph into this Graphviz file.")
@click.option("--compare", metavar="BACKEND", help="Check each layer against this back end; exits 1 if one differs.")
@add_device_options
@shape_option
@signature_option
@json_option
def command(
    model_path: Path,
    files: tuple[Path, ...],
    mean: list[float] | None,
    scale: list[float] | None,
    passes: bool,
    dot: Path | None,
    compare: str | None,
    as_json: bool,
    **load_options: Any,
) -> None:
    """Show MODEL's inputs, outputs and memory, and each kernel with its layers, its time and any scalar fallback.

    The inputs are read as by `tvmnn run`. Without any, they are random.
    """
    if dot and dot.suffix.lower() not in (".dot", ".gv"):
        raise click.BadParameter(f"the name must end in .dot or .gv; got {dot}", param_hint="--dot")
    with show_activity(f"Inspecting {model_path.name}"):
        model = load(model_path, **load_options)
        inputs = read_inputs(model, files, mean, scale) if files else _generate_random_inputs(model)
        outputs = model.run(inputs)
        graph, platform = model.graph(), model.device.platform
        options = CompileOptions(precision=model.precision)
        if compare:
            shapes = {name: array.shape for name, array in inputs.items()}
            other_options: dict[str, Any] = {"backend": compare, "shapes": shapes, "precision": "float32"}
            other = load(model_path, **load_options | other_options)
            report = _compare_models(model, other, inputs, outputs)
        elif passes:
            stages = itertools.chain([("parse", graph)], driver.iterate_passes(graph, platform, options))
            report = {"passes": {name: format_graph(stage) for name, stage in stages}}
        else:
            report = _build_overview(model, inputs)
    if dot:
        with translate_write_errors(dot):
            dot.write_text(format_dot(driver.lower_graph(graph, platform, options)), encoding="utf-8")
    (print_json if as_json else _print_comparison if compare else _print_passes if passes else _print_overview)(report)
    if not as_json:
        suggest_float16(model, load_options["precision"])
    if layer := report.get("first_difference"):
        raise click.ClickException(f"the first layer that differs is {layer.name!r} ({layer.operation}): {layer.fault}")


def _generate_random_inputs(model: Model) -> dict[str, np.ndarray]:
    """Unquantized integer inputs are usually indices or masks, for which 0 and 1 are valid."""
    model.specialize()
    generator = np.random.default_rng(0)
    arrays = {name: make_random_values(info, generator) for name, info in model.inputs.items()}
    return {name: array & 1 if array.dtype in (np.int32, np.int64) else array for name, array in arrays.items()}


def _build_overview(model: Model, inputs: dict[str, np.ndarray]) -> Report:
    program, graph = model.specialize(), model.graph()
    platform, is_emulated = program.platform, model.device.emulated
    profiles = [model.profile(inputs) for _ in range(1 if is_emulated else RUN_COUNT)]
    seconds = np.min([[elapsed for _, elapsed in profile] for profile in profiles], axis=0).tolist()
    lowered = driver.lower_graph(graph, platform, CompileOptions(precision=model.precision))
    steps = driver.plan_execution(lowered, platform)[0].steps
    # A file from another release may have been fused in another way.
    is_current = [step.label for step in steps] == [launch.label for launch in program.launches]
    kernels = [program.kernels[launch.kernel] for launch in program.launches]
    operations = list(map(str, steps)) if is_current else [kernel.name for kernel in kernels]
    return {
        "inputs": model.inputs,
        "outputs": model.outputs,
        "backend": platform.backend.value,
        "target": platform.target.name,
        "threads": platform.threads,
        "precision": model.precision,
        "is_dynamic": any(None in signature for signature in model.signatures.values()),
        "dynamic_fallback": model.find_fallback_reason(),
        "layers": [{"name": node.name, "operation": str(node.operation)} for node in graph.nodes],
        "distinct_kernels": len({launch.kernel for launch in program.launches}),
        "arena_bytes": program.arena_size,
        "constant_bytes": len(program.constants),
        "emulated": is_emulated,
        "kernels": [
            {
                "layers": launch.label.split(" + "),
                "operation": operation,
                "scalar_fallbacks": kernel.scalar_fallbacks,
                "seconds": None if is_emulated else elapsed,
            }
            for launch, kernel, operation, elapsed in zip(program.launches, kernels, operations, seconds, strict=True)
        ],
    }


def _print_overview(report: Report) -> None:
    tensors = [(role[:-1], name, info) for role in ("inputs", "outputs") for name, info in report[role].items()]
    rows = [(*row, f"scale {row[2].scale:.6g}, offset {row[2].offset}" * row[2].is_quantized()) for row in tensors]
    print_table(["Role", "Name", "Tensor", "Quantization"], rows, left=4)
    click.echo()
    kernels = report["kernels"]
    total_seconds = sum(kernel["seconds"] or 0 for kernel in kernels)
    kernel_rows = []
    for kernel in kernels:
        layers, fallbacks = " + ".join(kernel["layers"]), "; ".join(kernel["scalar_fallbacks"])
        share = f"{kernel['seconds'] / total_seconds:.1%}" if total_seconds else "–"
        kernel_rows.append((layers, kernel["operation"], fallbacks, format_seconds(kernel["seconds"]), share))
    print_table(["Layers", "Kernel", "Scalar fallback", "Time", "Share"], kernel_rows, left=3)
    click.echo(
        f"\n{report['backend']} on {report['target']}, {report['threads']} thread(s)"
        + ", float16 allowed" * (report["precision"] == "float16")
    )
    click.echo(f"{len(report['layers'])} layers in {len(kernels)} launches of {report['distinct_kernels']} kernels")
    click.echo(f"Arena {report['arena_bytes']:,} bytes, constants {report['constant_bytes']:,} bytes")
    if reason := report["dynamic_fallback"]:
        click.echo(f"These input shapes are compiled separately: {reason}")
    elif report["is_dynamic"]:
        click.echo("These kernels are for one shape. Without --shape, one program runs all shapes")
    total = f"Total {format_seconds(total_seconds)}"
    click.echo("The device is emulated, so there are no times" if report["emulated"] else total)


def _print_passes(report: Report) -> None:
    click.echo("\n\n".join(f"After {name}:\n{listing}" for name, listing in report["passes"].items()))


def _compare_models(model: Model, other: Model, inputs: dict[str, np.ndarray], outputs: list[np.ndarray]) -> Report:
    arrays = [inputs[name].astype(info.dtype) for name, info in model.inputs.items()]
    layers = list(
        compare_layers(model.graph(), arrays, model.device, other.device, CompileOptions(precision=model.precision))
    )
    return {
        "backends": [compared_model.device.platform.backend.value for compared_model in (model, other)],
        "layers": layers,
        "first_difference": next((layer for layer in layers if layer.fault), None),
        "outputs": dict(zip(model.outputs, map(compute_max_difference, outputs, other.run(inputs)), strict=True)),
    }


def _print_comparison(report: Report) -> None:
    layers = report["layers"]
    rows = [
        (
            x.name,
            x.operation,
            "differs" if x.fault else "agrees",
            f"{x.largest_difference:.3g}",
            f"{x.relative_error:.2g}",
        )
        for x in layers
    ]
    print_table(
        ["Layer", "Operation", " and ".join(report["backends"]), "Largest difference", "Relative"], rows, left=3
    )
    click.echo()
    output_rows = [(name, f"{difference:.3g}") for name, difference in report["outputs"].items()]
    print_table(["Output of the whole model", "Largest difference"], output_rows)
