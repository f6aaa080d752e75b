"""What is counted: a single layer or a .tflite model, in the form that each engine takes."""

import functools
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np

from benchmarks.counting.tracer import Job
from tvmnn.benchmark.cases import build_layer_cases
from tvmnn.benchmark.peers import create_litert_runner, create_onnx_runtime_runner
from tvmnn.benchmark.tflite_writer import build_tflite_model
from tvmnn.compiler import compile_graph
from tvmnn.hardware import Backend, find_target
from tvmnn.hardware.target import Platform
from tvmnn.ir.graph import Graph
from tvmnn.layers.accuracy import make_random_values
from tvmnn.layers.examples import Case
from tvmnn.models.images import read_image
from tvmnn.models.loading import open_source
from tvmnn.passes.context import DEFAULT_OPTIONS, CompileOptions
from tvmnn.runtime.program import Program
from tvmnn.support.errors import UnimplementedError
from tvmnn.tensors import DataLayout, TensorInfo

PixelRange = tuple[float, float]

CPUS = ("cortex-a76", "cortex-a53")
# A first call executes thousands of extra instructions in Python and the dynamic linker. Only small programs show them.
_MAX_WARM_UP_BYTES = 1 << 20


@dataclass(frozen=True)
class CountedCase:
    name: str
    compile: Callable[[Platform, CompileOptions], Program]
    samples: list[list[np.ndarray]]  # The inputs of each run.
    content: bytes = b""  # The model that the peers take or convert.
    format: str = ""
    armnn_layer: bytes = b""  # Replaces `content` for Arm NN.

    @property
    def is_float(self) -> bool:
        return all(array.dtype == np.float32 for array in self.samples[0])

    def compile_program(self, target: str, precision: str = "float32", threads: int = 1) -> Program:
        options = DEFAULT_OPTIONS if precision == "float32" else CompileOptions(precision=precision)
        return self.compile(Platform(Backend.CPU_ACC, find_target(target), threads), options)

    def create_program_job(self, program: Program) -> Job:
        needs_warm_up = len(self.samples) == 1 and len(program.constants) + program.arena_size < _MAX_WARM_UP_BYTES
        return Job(program.to_bytes(), self.samples * (1 + needs_warm_up))

    def create_job(self, engine: str, target: str) -> Job:
        """Raises UnimplementedError if the model cannot be converted for `engine`."""
        if engine == "tvmnn":
            return self.create_program_job(self.compile_program(target))
        samples = self.samples * 2 if len(self.samples) == 1 else self.samples  # A peer allocates in its first run.
        if engine in ("xnnpack", "armnn") and self.format == "tflite":
            return Job((engine == "armnn" and self.armnn_layer) or self.content, samples)
        if engine in ("ncnn", "onnxruntime") and self.format in ("tflite", "onnx"):
            from benchmarks.counting.conversion import CHANNELS_FIRST, TfliteConverter, convert_to_ncnn

            model = self.content
            if self.format == "tflite":
                model = TfliteConverter(model).build_model()
                samples = [[x.transpose(CHANNELS_FIRST).copy() if x.ndim == 4 else x for x in row] for row in samples]
            return Job(convert_to_ncnn(model) if engine == "ncnn" else model, samples)
        raise UnimplementedError(f"it cannot read a .{self.format} file")

    def compute_expected_outputs(self) -> list[list[np.ndarray]]:
        """Runs each sample in float32 on this machine, with LiteRT or ONNX Runtime."""
        create_runner = create_litert_runner if self.format == "tflite" else create_onnx_runtime_runner
        return [create_runner(self.content, sample, 1).run_and_copy() for sample in self.samples]


def make_random_sample(infos: Sequence[TensorInfo]) -> list[np.ndarray]:
    generator = np.random.default_rng(0)
    return [make_random_values(info, generator) for info in infos]


def create_layer_case(case: Case) -> CountedCase:
    operation = case.operation
    armnn_layer = b""
    if getattr(operation.parameters, "data_layout", None) is DataLayout.NCHW:
        # A .tflite file has no NCHW, and Arm NN does.
        armnn_layer = json.dumps({**operation.get_details(), "name": operation.layer.name}).encode()
    compile_layer, samples = (
        functools.partial(compile_graph, Graph.of(operation)),
        [make_random_sample(operation.inputs)],
    )
    return CountedCase(case.name, compile_layer, samples, build_tflite_model(operation), "tflite", armnn_layer)


def create_model_case(path: Path, images: Sequence[Path] = (), pixel_range: PixelRange = (-1, 1)) -> CountedCase:
    """Without `images`, the inputs are random."""
    source, saved_programs = open_source(path)
    shapes = source.get_input_shapes(saved_programs[0]) if saved_programs else source.interface.resolve_shapes(None)

    def compile_model(platform: Platform, options: CompileOptions) -> Program:
        if not saved_programs:
            return source.get_program(shapes, platform, options)
        saved = saved_programs[0].platform
        if (saved.target.name, saved.threads) != (platform.target.name, platform.threads):
            raise click.UsageError(f"{path} was compiled for --board {saved.target.name} --threads {saved.threads}")
        return saved_programs[0]

    infos = [value.info for value in source.build_graph(shapes).inputs[: len(shapes)]]
    low, high = pixel_range
    normalization = () if infos[0].is_quantized() else (-255 * low / (high - low), (high - low) / 255)
    samples = [[read_image(image, infos[0], *normalization), *make_random_sample(infos[1:])] for image in images]
    model_format = path.suffix[1:].lower()
    return CountedCase(
        path.name, compile_model, samples or [make_random_sample(infos)], path.read_bytes(), model_format
    )


def select_cases(
    only: str, models: Sequence[Path], images: Sequence[Path] = (), pixel_range: PixelRange = (-1, 1)
) -> list[CountedCase]:
    """Returns the `models`, or else the layers of `tvmnn bench`, whose name contains every word of `only`."""
    cases = [create_model_case(path, images, pixel_range) for path in models]
    cases = cases or [*map(create_layer_case, build_layer_cases())]
    if matches := [case for case in cases if all(word in case.name.lower() for word in only.lower().split())]:
        return matches
    raise click.UsageError(f"no case name contains {only!r}")


models_argument = click.argument("models", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
only_option = click.option("--only", default="", help="Only the cases whose name holds all of these words.")
