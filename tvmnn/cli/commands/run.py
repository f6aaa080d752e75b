"""tvmnn run"""

import io
import re
import zipfile
from pathlib import Path
from typing import Any

import click
import numpy as np

from tvmnn.cli.model_inputs import add_image_options, read_inputs
from tvmnn.cli.model_options import PATH, add_device_options, shape_option, signature_option, suggest_float16
from tvmnn.cli.output import json_option, print_json, print_table, show_activity
from tvmnn.models import load, model_file
from tvmnn.support.errors import InvalidArgumentError, ParseError
from tvmnn.support.files import translate_write_errors, write_atomically
from tvmnn.support.serialization import read_text
from tvmnn.tensors import TensorInfo

#: A larger output is summarised.
MAX_PRINTED_VALUES = 12
_BACKGROUND_LABELS = ("background", "dummy", "???", "unlabeled")


@click.command("run", short_help="Run a model once, on images or NumPy files.")
@click.argument("model_path", metavar="MODEL", type=PATH)
@click.argument("files", metavar="INPUT...", nargs=-1, type=PATH)
@add_image_options
@click.option("--labels", type=PATH, help="Class names, one a line: prints the best.")
@click.option("--top", type=click.IntRange(min=1), default=5, show_default=True, help="How many labels to print.")
@click.option("-o", "--output", type=PATH, help="Write the outputs to this .npz or .npy file.")
@add_device_options
@shape_option
@signature_option
@json_option
def command(
    model_path: Path,
    files: tuple[Path, ...],
    mean: list[float] | None,
    scale: list[float] | None,
    labels: Path | None,
    top: int,
    output: Path | None,
    as_json: bool,
    **load_options: Any,
) -> None:
    """Run MODEL (.tflite, .onnx or .tvmnn) once on images, .npy files or an .npz file.

    Without --mean and --scale, an image fills an 8-bit input's range, and a float input needs the model's metadata.
    """
    names = _read_labels(labels) if labels else None
    if output and output.suffix.lower() not in (".npy", ".npz"):
        raise click.BadParameter(f"the name must end in .npz or .npy; got {output}", param_hint="--output")
    if output and output.resolve() in [path.resolve() for path in files]:
        raise click.BadParameter(f"{output} is also an input", param_hint="--output")
    with show_activity(f"Running {model_path.name}"):
        model = load(model_path, **load_options)
        arrays = model.run(read_inputs(model, files, mean, scale))
    results = dict(zip(model.outputs, arrays, strict=True))
    if output:
        _write_outputs(output, results)
    dequantized = [(name, info, _dequantize_output(results[name], info)) for name, info in model.outputs.items()]
    top_classes = _find_top_classes([values for _, _, values in dequantized], names, top) if names else None
    if as_json:
        outputs = [{"name": name, "info": info, **_summarize_values(values)} for name, info, values in dequantized]
        print_json({"outputs": outputs, **({"top": top_classes} if top_classes else {})})
    elif top_classes:
        print_table(["Label", "Class", "Score"], [(x["label"], x["class"], f"{x['score']:.4g}") for x in top_classes])
    else:
        rows = [(name, info, _format_values(values)) for name, info, values in dequantized]
        print_table(["Output", "Tensor", "Values"], rows, left=3)
    if not as_json and model_path.suffix.lower() != model_file.SUFFIX:  # The hint needs the model's parser.
        suggest_float16(model, load_options["precision"])


def _dequantize_output(array: np.ndarray, info: TensorInfo) -> np.ndarray:
    """Unscaled integers stay integers: float64 would round large ones."""
    if array.dtype.kind in "iu" and (info.scale, info.offset) == (1, 0):
        return array
    return (array.astype(np.float64) - info.offset) * info.scale


def _summarize_values(values: np.ndarray) -> dict[str, Any]:
    """Non-finite numbers become None, because JSON cannot represent them."""

    def to_json_number(value: np.number) -> float | None:
        return value.item() if np.isfinite(value) else None

    if values.size <= MAX_PRINTED_VALUES:
        return {"values": list(map(to_json_number, values.flat))}
    statistics = {"min": values.min(), "mean": values.mean(), "max": values.max()}
    return {name: to_json_number(value) for name, value in statistics.items()}


def _format_values(values: np.ndarray) -> str:
    format_spec = ".4g" if values.dtype.kind == "f" else "d"
    if values.size <= MAX_PRINTED_VALUES:
        return " ".join(f"{value:{format_spec}}" for value in values.flat)
    return f"{values.min():{format_spec}} to {values.max():{format_spec}}, mean {values.mean():.4g}"


def _read_labels(path: Path) -> dict[int, str]:
    """Each line is a name, or every line is a class index and a name."""
    lines = [line.strip() for line in read_text(path).rstrip().split("\n")]
    if not any(lines):
        raise ParseError(f"{path} holds no labels")
    matches = [re.fullmatch(r"([0-9]{1,9})[\s:]+(.*)", line) for line in lines if line]
    if not all(matches):
        return dict(enumerate(lines))
    labels: dict[int, str] = {}
    for match in filter(None, matches):
        if (index := int(match[1])) in labels:
            raise ParseError(f"{path} has two labels for class {index}: {labels[index]!r} and {match[2]!r}")
        labels[index] = match[2]
    return labels


def _find_top_classes(outputs: list[np.ndarray], labels: dict[int, str], count: int) -> list[dict[str, Any]]:
    """A label file may start with a background class that the model does not have."""
    class_count = max(labels) + 1
    has_background = labels.get(0, "background").strip("_").lower() in _BACKGROUND_LABELS
    vectors = [output.ravel().astype(np.float64) for output in outputs if output.squeeze().ndim <= 1]
    for skipped in range(1 + has_background):
        for scores in (vector for vector in vectors if vector.size == class_count - skipped):
            order = np.argsort(-scores, kind="stable")[:count].tolist()
            return [{"label": labels.get(i + skipped, ""), "class": i, "score": float(scores[i])} for i in order]
    shapes = ", ".join(str(output.shape) for output in outputs)
    raise InvalidArgumentError(f"there are {class_count} labels, and no output is a vector of that size: {shapes}")


def _write_outputs(path: Path, results: dict[str, np.ndarray]) -> None:
    content = io.BytesIO()
    if path.suffix.lower() == ".npz":
        # numpy.savez cannot take every name.
        with zipfile.ZipFile(content, "w") as archive:
            for name, array in results.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
    elif len(results) == 1:
        np.save(content, next(iter(results.values())))
    else:
        raise InvalidArgumentError(f"the model has {len(results)} outputs, so write them to an .npz file")
    with translate_write_errors(path):
        write_atomically(path, content.getvalue())
