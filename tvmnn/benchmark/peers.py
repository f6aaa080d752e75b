"""Runners for the peer engines, LiteRT and ONNX Runtime."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tvmnn.support.errors import UnimplementedError


@dataclass(frozen=True)
class Runner:
    #: The engine's fastest Python call. Like a workload, it copies neither inputs nor outputs.
    run: Callable[[], object]
    #: Takes the inputs from arrays and returns new ones, as `model.run` does.
    run_and_copy: Callable[[], list[np.ndarray]]


@contextlib.contextmanager
def skip_on_error(name: str, notes: list[str]) -> Iterator[None]:
    """Skips a peer that is not installed or lacks the layer. Any other error is appended to `notes`."""
    try:
        yield
    except (ImportError, UnimplementedError):
        pass
    except Exception as error:  # Each peer has error types of its own.
        notes.append(f"{name} is skipped: {' '.join(str(error).split())[:120]}")


def create_litert_runner(
    model: bytes | Path, inputs: Sequence[np.ndarray], threads: int, reference: bool = False
) -> Runner:
    """Uses XNNPACK, LiteRT's default, or the reference kernels if `reference` is set."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    interpreter = Interpreter(
        model_content=model.read_bytes() if isinstance(model, Path) else model,
        num_threads=threads,
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF if reference else OpResolverType.AUTO,
    )
    feed = {}
    for details, array in zip(interpreter.get_input_details(), inputs, strict=True):
        feed[details["index"]] = array if isinstance(model, Path) else array.reshape(details["shape"])
        interpreter.resize_tensor_input(details["index"], feed[details["index"]].shape)
    interpreter.allocate_tensors()
    results = [details["index"] for details in interpreter.get_output_details()]

    def run_and_copy() -> list[np.ndarray]:
        for index, array in feed.items():
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in results]

    run_and_copy()
    return Runner(interpreter.invoke, run_and_copy)


def create_litert_signature_runner(
    signature_key: str, tensor_names: Sequence[str], model: Path, inputs: Sequence[np.ndarray], threads: int
) -> Runner:
    """`tensor_names` identifies each of `inputs`. LiteRT has no call for a signature that does not copy."""
    from ai_edge_litert.interpreter import Interpreter

    signature = Interpreter(model_content=model.read_bytes(), num_threads=threads).get_signature_runner(signature_key)
    arrays = dict(zip(tensor_names, inputs, strict=True))
    feed = {name: arrays[details["name"]] for name, details in signature.get_input_details().items()}

    def run_and_copy() -> list[np.ndarray]:
        return list(signature(**feed).values())

    run_and_copy()
    return Runner(run_and_copy, run_and_copy)


def create_onnx_runtime_runner(model: bytes | Path, inputs: Sequence[np.ndarray], threads: int) -> Runner:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It uploads usage events by default.
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads, options.log_severity_level = threads, 1, 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    feed = {details.name: array for details, array in zip(session.get_inputs(), inputs, strict=True)}
    binding = session.io_binding()
    for name, array in feed.items():
        binding.bind_cpu_input(name, array)
    for details, array in zip(session.get_outputs(), session.run(None, feed), strict=True):
        output = onnxruntime.OrtValue.ortvalue_from_shape_and_type(array.shape, array.dtype)
        binding.bind_ortvalue_output(details.name, output)
    return Runner(functools.partial(session.run_with_iobinding, binding), lambda: session.run(None, feed))
