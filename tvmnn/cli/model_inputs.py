"""Reads model inputs from files."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

from tvmnn.cli.model_options import F
from tvmnn.importers.file_access import open_file
from tvmnn.models import Model, images
from tvmnn.support.errors import InvalidArgumentError, ParseError

Numbers = list[float] | None


def _parse_numbers(context: click.Context, option: click.Parameter, text: str | None) -> Numbers:
    try:
        return None if text is None else [_compute_quotient(*map(float, x.split("/", 1))) for x in text.split(",")]
    except (ValueError, ArithmeticError):
        raise click.BadParameter(f"write a number such as 127.5 or 1/255, or one per channel; got {text!r}") from None


def _compute_quotient(numerator: float, denominator: float = 1) -> float:
    return numerator / denominator


def add_image_options(command: F) -> F:
    mean = click.option("--mean", callback=_parse_numbers, help="Taken from an image's pixels, 0 to 255: N, or R,G,B.")
    scale = click.option("--scale", callback=_parse_numbers, help="Multiplies them after that, such as 1/255.")
    return mean(scale(command))


def read_inputs(model: Model, paths: Sequence[Path], mean: Numbers, scale: Numbers) -> dict[str, np.ndarray]:
    """An .npz file supplies inputs by name. Every other file supplies the next remaining input."""
    inputs: dict[str, np.ndarray] = {}
    for path in (path for path in paths if path.suffix.lower() == ".npz"):
        arrays = _read_numpy(path)
        is_positional = list(arrays) == [f"arr_{index}" for index in range(len(model.inputs))]
        inputs |= (
            dict(zip(model.inputs, arrays.values(), strict=True)) if is_positional else model.resolve_aliases(arrays)
        )
    other_paths = [path for path in paths if path.suffix.lower() != ".npz"]
    remaining_names = [name for name in model.inputs if name not in inputs]
    if len(other_paths) != len(remaining_names):
        listing = ", ".join(f"{name!r} {info}" for name, info in model.inputs.items())
        by_name = f", and arrays named {', '.join(map(repr, inputs))}" * bool(inputs)
        actual = f"{len(other_paths)} file(s){by_name}"
        raise InvalidArgumentError(f"the model takes a file for each of {listing}; got {actual}")
    for name, path in zip(remaining_names, other_paths, strict=True):
        if path.suffix.lower() == ".npy":
            inputs[name] = next(iter(_read_numpy(path).values()))
        else:
            image, info = images.open_image(path), model.inputs[name]
            if not model.is_specialized:
                info.set_shape(images.infer_image_shape(image, model.signatures[name]))
            inputs[name] = images.convert_image(image, info, mean, scale)
    return inputs


def _read_numpy(path: Path) -> dict[str, np.ndarray]:
    with open_file(path) as file:
        try:
            loaded: Any = np.load(file, allow_pickle=False)
            arrays = {"arr_0": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
            raise ParseError(f"{path} is not a NumPy file of numbers: {error}") from None
    if not arrays:
        raise ParseError(f"{path} holds no array")
    return arrays
