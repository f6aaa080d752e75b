"""tvmnn compile"""

from pathlib import Path

import click

from tvmnn.cli.model_options import PATH, SHAPE_HELP, add_device_options, parse_shapes, signature_option
from tvmnn.cli.output import json_option, print_json, show_activity
from tvmnn.hardware import Backend, Target
from tvmnn.models import compile_model
from tvmnn.remote.open_device import open_device


@click.command("compile", short_help="Compile a model ahead of time, for any target.")
@click.argument("model", type=PATH)
@click.option("-o", "--output", type=PATH, help="By default, MODEL's name with .tvmnn, here.")
@click.option("--target", help="A name from `tvmnn targets`, or a .toml record. By default, this machine.")
@add_device_options
@click.option("--shape", "shapes", metavar="SHAPE", multiple=True, help=f"{SHAPE_HELP} Repeat it for several.")
@signature_option
@json_option
def command(
    model: Path,
    output: Path | None,
    target: str | Target | None,
    backend: str | None,
    device: str | None,
    threads: int | None,
    precision: str | None,
    shapes: tuple[str, ...],
    signature_key: str | None,
    as_json: bool,
) -> None:
    """Compile MODEL (.tflite, .onnx, .tvmnn, or a .toml job) to one .tvmnn file, which holds native code."""
    if target and device:
        raise click.UsageError(f"give --target or --device, not both; got {target!r} and {device!r}")
    if output is None:
        output = Path(f"{model.stem}.tvmnn")
        if output.resolve() == model.resolve():
            raise click.UsageError(f"that would replace {model}: give --output")
    if not target:
        platform = open_device(backend or Backend.CPU_ACC, device, threads).platform
        target, threads = platform.target, platform.threads
    messages = list[str]()
    with show_activity(f"Compiling {model.name}"):
        shape_list = list(map(parse_shapes, shapes)) or None
        programs = compile_model(
            model, output, target, backend, threads, shape_list, precision, signature_key, on_fallback=messages.append
        )
    for message in messages:
        click.echo(f"Warning: {message}", err=True)
    platform, size = programs[0].platform, output.stat().st_size
    kernel_count = sum(len({launch.kernel for launch in program.launches}) for program in programs)
    if as_json:
        platform_fields = {"backend": platform.backend, "target": platform.target.name, "threads": platform.threads}
        print_json({"output": str(output), **platform_fields, "kernels": kernel_count, "bytes": size})
    else:
        platform_description = f"{platform.backend.value} on {platform.target.name}, {platform.threads} thread(s)"
        click.echo(f"Wrote {output} for {platform_description}: {kernel_count} kernel(s), {size:,} bytes")
