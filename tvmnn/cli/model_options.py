"""Options that the commands on models share."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from tvmnn.hardware import Backend, CpuTarget
from tvmnn.importers.parsed_model import Shapes
from tvmnn.ir.values import Node
from tvmnn.models import Model
from tvmnn.passes.context import PRECISIONS

F = TypeVar("F", bound=Callable[..., Any])


def parse_shapes(text: str) -> Shapes:
    """`1x3x48x192`, or with names, `ids=1x16,mask=1x16`. Commas and × may stand for x."""
    sizes = r"\d+(?:\s*[xX×,]\s*\d+)*"
    if re.fullmatch(sizes, text.strip()):
        return _parse_dimensions(text)
    if not re.fullmatch(rf"[^=]+=\s*{sizes}(?:[,;\s][^=]+=\s*{sizes})*", text.strip()):
        raise click.BadParameter(f"write 1x3x48x192, or NAME=1x16,OTHER=1x16; got {text!r}", param_hint="--shape")
    pairs = re.findall(rf"([^=]+)=\s*({sizes})[,;\s]?", text.strip())
    return {name.strip(): _parse_dimensions(shape) for name, shape in pairs}


def _parse_dimensions(text: str) -> Sequence[int]:
    return tuple(map(int, re.findall(r"\d+", text)))


PATH = click.Path(path_type=Path)
SHAPE_HELP = "The shape of dynamic inputs: 1x3x48x192, or NAME=1x16,OTHER=1x16."

shape_option = click.option(
    "--shape", "shapes", metavar="SHAPE", callback=lambda _, __, text: text and parse_shapes(text), help=SHAPE_HELP
)
backend_option = click.option("--backend", help="CpuAcc (the default), CpuRef or GpuAcc.")
device_option = click.option("--device", help="ssh://user@board, rpc://host:port or tracker://host:port/key.")
precision_option = click.option(
    "--precision", type=click.Choice(PRECISIONS), help="With float16, float32 layers may store and compute in it."
)
signature_option = click.option("--signature-key", help="A TFLite file's signature.  [default: serving_default]")
thread_counts_option = click.option(
    "--threads", type=click.IntRange(1), multiple=True, help="May be repeated.  [default: 1, and the big cores]"
)


def add_device_options(command: F) -> F:
    """Adds --backend, --device, --threads and --precision to `command`."""
    threads_option = click.option("--threads", type=click.IntRange(min=1), help="By default, the big cores.")
    return backend_option(device_option(threads_option(precision_option(command))))


def _has_float_weights(node: Node[Any]) -> bool:
    return any(x.is_fixed and x.info.data_type.is_float and len(x.shape) > 1 for x in node.inputs[1:])


def suggest_float16(model: Model, requested_precision: str | None) -> None:
    """Mentions --precision on stderr, unless it was given or the target would not gain."""
    platform = model.device.platform
    target, is_optimized = platform.target, platform.backend is Backend.CPU_ACC
    is_default = requested_precision is None and model.precision == "float32"
    is_native = is_optimized and isinstance(target, CpuTarget) and target.computes_float16
    # A quantized model may have float inputs and outputs too, so its layers decide.
    if is_default and is_native and any(map(_has_float_weights, model.graph().nodes)):
        hint = "--precision float16 about halves this model's instructions and memory traffic, with less accuracy"
        click.echo(f"{target.name} has float16 arithmetic: {hint}", err=True)
