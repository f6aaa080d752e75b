"""The entry points: load a model onto a device, or compile it ahead of time for a target."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from tvmnn.compiler.debug import print_debug
from tvmnn.hardware import Backend, CpuTarget, Target, find_target, host_target
from tvmnn.hardware.target import Platform
from tvmnn.importers.jobs import read_job
from tvmnn.importers.parsed_model import GraphParsedModel, ParsedModel, Shapes
from tvmnn.ir.graph import Graph
from tvmnn.ir.values import Value
from tvmnn.layers.base import LayerOp
from tvmnn.models import model_file
from tvmnn.models.model import Model
from tvmnn.models.source import ModelSource
from tvmnn.remote.open_device import open_device
from tvmnn.runtime.program import Program
from tvmnn.support.errors import DataTypeError, InvalidArgumentError
from tvmnn.support.settings import Debug

THREAD_LIMIT = 1024


@runtime_checkable
class HasParsedModel(Protocol):
    """A `Network`."""

    def to_parsed_model(self) -> ParsedModel: ...


class HasOperation(Protocol):
    """A workload."""

    operation: LayerOp

    def build_graph(self) -> Graph: ...


#: A .tflite, .onnx or .tvmnn file, a .toml job, a network, or workloads.
Loadable = str | os.PathLike[str] | HasParsedModel | HasOperation | LayerOp | Sequence[HasOperation | LayerOp]


def load(
    model: Loadable,
    backend: str | Backend | None = None,
    device: str | None = None,
    threads: int | None = None,
    shapes: Shapes | None = None,
    precision: str | None = None,
    signature_key: str | None = None,
) -> Model:
    """The back end is CpuAcc by default. `shapes` compiles static kernels for dynamic inputs, or resizes TFLite ones.

    `precision="float16"` lets float32 layers store and compute in float16. The default is "float32", or a .tvmnn
    file's own. That file's native code is run unless another back end, thread count or precision is asked for.
    `signature_key` selects one of a TFLite file's signatures. The default is "serving_default", or a .tvmnn file's own.
    """
    source, programs = open_source(model, signature_key)
    is_same_precision = _set_precision(source, precision)
    saved = programs[0].platform if programs else None
    opened_device = open_device(backend or (saved.backend if saved else Backend.CPU_ACC), device, threads)
    platform = opened_device.platform
    has_other_threads = saved and threads and saved.threads not in (threads, platform.threads)
    is_reusable = saved and saved.backend is platform.backend and is_same_precision and not has_other_threads
    return Model(source, opened_device, programs if is_reusable else [], shapes)


def compile_model(
    model: Loadable,
    output: str | os.PathLike[str],
    target: str | os.PathLike[str] | Target | None = None,
    backend: str | Backend | None = None,
    threads: int | None = None,
    shapes: Shapes | Sequence[Shapes] | None = None,
    precision: str | None = None,
    signature_key: str | None = None,
    *,
    on_fallback: Callable[[str], None] | None = None,
) -> list[Program]:
    """Writes a .tvmnn file for a target, by default this machine's, and returns its programs.

    `threads` defaults to the target's big cores. `shapes` may be a list, for a program for each. Without it, a model
    with dynamic axes gets one program for all shapes. If that is not possible, `on_fallback` receives a message with
    the compiled shapes and the reason. `precision` and `signature_key` are as for `load`.
    """
    destination, (source, programs) = model_file.check_destination(Path(output)), open_source(model, signature_key)
    platform = _create_platform(host_target() if target is None else find_target(target), backend, threads)
    _set_precision(source, precision)
    static_programs = [program for program in programs if not program.takes_all_shapes]
    takes_all_shapes = shapes is None and source.interface.is_dynamic and (not programs or static_programs != programs)
    dynamic = source.get_dynamic_program(platform) if takes_all_shapes else None
    if isinstance(dynamic, str):
        print_debug(Debug.PROGRAMS, f"{source.origin} needs a program for each shape: {dynamic}")
    if isinstance(dynamic, Program) or (shapes is None and static_programs):
        shape_sets = list(map(source.get_input_shapes, static_programs))
    else:
        is_list = isinstance(shapes, Sequence) and any(not hasattr(item, "__index__") for item in shapes)
        shape_list: Any = shapes if is_list else [shapes]
        shape_sets = list(dict.fromkeys(map(source.interface.resolve_shapes, shape_list)))
    programs = [source.get_program(input_shapes, platform) for input_shapes in shape_sets]
    programs += [dynamic] if isinstance(dynamic, Program) else []
    model_file.write_model_file(destination, source, programs)
    if isinstance(dynamic, str) and on_fallback:
        shape_text = " and ".join(", ".join(str(list(shape)) for shape in shape_set) for shape_set in shape_sets)
        on_fallback(f"{destination} has code only for the input shapes {shape_text}: {' '.join(dynamic.split())}")
    return programs


def read_graph(model: Loadable, shapes: Shapes | None = None) -> Graph:
    """Returns a model's layer graph without compiling it."""
    source, _ = open_source(model)
    return source.build_graph(source.interface.resolve_shapes(shapes))


def open_source(model: Loadable, signature_key: str | None = None) -> tuple[ModelSource, list[Program]]:
    """Returns the model's source, and its precompiled programs if it is a .tvmnn file for that signature."""
    if not isinstance(signature_key, str | None):
        raise DataTypeError(f"signature_key must be a string, got {signature_key!r}")
    source, programs = _read_source(model, signature_key)
    return source, programs if source.select_signature(signature_key) else []


def _read_source(model: Loadable, signature_key: str | None) -> tuple[ModelSource, list[Program]]:
    if isinstance(model, HasParsedModel):
        return ModelSource.from_parsed_model(model.to_parsed_model(), "the network"), []
    if not isinstance(model, str | os.PathLike):
        return _create_workload_source(model if isinstance(model, list | tuple) else [model], "the workloads"), []
    path = Path(model)
    suffix = path.suffix.lower()
    if suffix == model_file.SUFFIX:
        return model_file.read_model_file(path)
    if suffix == ".toml":
        return _create_workload_source(read_job(path), str(path)), []
    if suffix not in (".tflite", ".onnx"):
        raise InvalidArgumentError(f"unknown format of {path}: the name must end in .tflite, .onnx, .tvmnn or .toml")
    return ModelSource.from_file(path, suffix[1:], signature_key), []


def _set_precision(source: ModelSource, precision: str | None) -> bool:
    """Returns whether the source had that precision already. None keeps it."""
    previous = source.options
    source.options = previous if precision is None else replace(previous, precision=precision)
    return source.options == previous


def _create_workload_source(workloads: Sequence[Any], origin: str) -> ModelSource:
    """Combines independent workloads. The model has all their outputs, and the inputs that they do not pack."""
    inputs, outputs = list[Value](), list[Value]()
    for workload in workloads or [None]:
        operation = getattr(workload, "operation", workload)
        if not isinstance(operation, LayerOp):
            raise DataTypeError(f"expected a model's path, a network or workloads, not {type(workload).__name__}")
        graph = Graph.of(operation) if workload is operation else workload.build_graph()
        inputs += graph.inputs
        outputs += graph.outputs
    names = ([f"{role}{n}" for n in range(len(values))] for role, values in (("input", inputs), ("output", outputs)))
    source = ModelSource.from_parsed_model(GraphParsedModel.from_graph(Graph.trace(inputs, outputs), *names), origin)
    if all(getattr(workload, "precision", None) == "float16" for workload in workloads):
        _set_precision(source, "float16")
    return source


def _create_platform(target: Target, backend: str | Backend | None, threads: int | None) -> Platform:
    if threads is not None and (not isinstance(threads, int) or not 1 <= threads <= THREAD_LIMIT):
        raise InvalidArgumentError(f"threads must be an integer from 1 to {THREAD_LIMIT}, got {threads!r}")
    if not isinstance(target, CpuTarget):
        return Platform(Backend.parse(backend or Backend.GPU_ACC), target)
    selected_backend = Backend.parse(backend or Backend.CPU_ACC)
    return Platform(selected_backend, target, threads or target.cores if selected_backend is Backend.CPU_ACC else 1)
