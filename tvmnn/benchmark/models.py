"""Times a model through `model.run`, against the engine for its file format."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from tvmnn.benchmark import peers
from tvmnn.benchmark.timing import Comparison, disable_tuning, get_device_notes, measure_best_times, time_on_device
from tvmnn.hardware.target import Backend
from tvmnn.importers.parsed_model import Shapes
from tvmnn.layers.accuracy import generate_sample_inputs
from tvmnn.models import load

#: For each file suffix, each engine's name and the function that creates its runner.
Engines = Mapping[str, Mapping[str, Callable[[Path, Sequence[np.ndarray], int], peers.Runner]]]
PEERS: Engines = {
    ".tflite": {"LiteRT": peers.create_litert_runner},
    ".onnx": {"ONNX Runtime": peers.create_onnx_runtime_runner},
}


def compare_model(
    path: Path,
    shapes: Shapes | None,
    backend: str | Backend | None,
    device: str | None,
    threads: int | None,
    seconds: float,
    precision: str | None = None,
    signature_key: str | None = None,
    engines: Engines = PEERS,
) -> Comparison:
    """A remote device is timed by its own clock, and has no peer."""
    with disable_tuning():
        models = {"untuned": load(path, backend, device, threads, shapes, precision, signature_key)}
        program = models["untuned"].specialize()
    tuned = load(path, backend, device, threads, shapes, precision, signature_key)
    if tuned.specialize().kernels != program.kernels:
        models["tuned"] = tuned
    inputs = generate_sample_inputs(tuned.inputs.values())
    threads, notes = program.platform.threads, get_device_notes(tuned.device)
    if device is not None:
        times = {name: time_on_device(m.device, m.specialize(), inputs, seconds) for name, m in models.items()}
    else:
        calls: dict[str, Callable[[], object]] = {name: partial(model.run, *inputs) for name, model in models.items()}
        if signature_key:
            create_runner = partial(peers.create_litert_signature_runner, signature_key, list(tuned.inputs))
            engines = {".tflite": {"LiteRT": create_runner}}
        for name, engine in engines.get(path.suffix.lower(), {}).items():
            with peers.skip_on_error(name, notes):
                calls[name] = engine(path, inputs, threads).run_and_copy
        times = measure_best_times(calls, seconds, threads)
    return Comparison(path.name, threads, times.pop("untuned"), times.pop("tuned", None), times, notes=notes)
