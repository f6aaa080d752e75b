"""A model on a device."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tvmnn.compiler.debug import print_debug
from tvmnn.importers.parsed_model import Interface, Port, Shapes
from tvmnn.ir.graph import Graph
from tvmnn.models.dynamic import DynamicProgram
from tvmnn.models.images import annotate_info
from tvmnn.models.model_file import write_model_file
from tvmnn.models.runner import Runner
from tvmnn.models.source import ModelSource
from tvmnn.models.tuned_shapes import is_tuned
from tvmnn.runtime.arrays import as_array, validate_array
from tvmnn.runtime.device import Device
from tvmnn.runtime.program import Program
from tvmnn.support import forks
from tvmnn.support.errors import InvalidArgumentError
from tvmnn.support.settings import Debug
from tvmnn.tensors import Shape, TensorInfo

#: The maximum number of input shapes that stay loaded. Evicted programs are reloaded from the cache.
MAX_LOADED_SHAPES = 8


class Model:
    """Created by `load`. Thread-safe. With dynamic inputs, it compiles at the first run, once for all shapes."""

    def __init__(
        self, source: ModelSource, device: Device, programs: Sequence[Program] = (), shapes: Shapes | None = None
    ) -> None:
        self._source, self._interface, self.device = source, source.interface, device
        self._saved_programs = {source.get_input_shapes(x): x for x in programs if not x.shape_program}
        #: The program for all shapes, or the reason why there is none. It is compiled and loaded on first use.
        self._dynamic: Program | DynamicProgram | str | None = next((x for x in programs if x.takes_all_shapes), None)
        self._has_saved_dynamic = self._dynamic is not None
        self._runners: dict[tuple[Shape, ...], Runner] = {}
        self._latest_runner: Runner | None = None
        self._compile_lock = forks.create_lock()
        if shapes is not None or not (programs or self._interface.is_dynamic):
            self.specialize(shapes)
        elif self._saved_programs:
            self._get_runner(next(iter(self._saved_programs)))
        elif programs:
            self._load_dynamic_program()

    @property
    def inputs(self) -> dict[str, TensorInfo]:
        """By name, in order. Dynamic axes have the sizes that were last used."""
        return _map_infos_by_name(self._interface.inputs, self._latest_runner.inputs if self._latest_runner else None)

    @property
    def outputs(self) -> dict[str, TensorInfo]:
        return _map_infos_by_name(self._interface.outputs, self._latest_runner.outputs if self._latest_runner else None)

    @property
    def signatures(self) -> dict[str, tuple[int | None, ...]]:
        """Each input's shape, with None for a dynamic axis."""
        return {port.name: port.signature for port in self._interface.inputs}

    @property
    def signature_keys(self) -> list[str]:
        """The names of a TFLite file's signatures, of which `load` selects one."""
        return list(self._interface.signature_keys)

    @property
    def precision(self) -> str:
        """The narrowest type that its float32 layers may use."""
        return self._source.options.precision

    @property
    def is_specialized(self) -> bool:
        """Whether it is compiled for some input shapes, which `inputs` then gives."""
        return self._latest_runner is not None

    def resolve_aliases(self, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Replaces a signature's input names by the tensor names in `inputs`."""
        return self._interface.resolve_aliases(arrays)

    def run(self, /, *arrays: Any, **named: Any) -> list[np.ndarray]:
        """Takes the inputs by position, by name, or as one dict. Returns arrays that the caller owns."""
        runner = self._latest_runner
        if named or runner is None or not runner.matches_inputs(arrays):
            runner, arrays = self._prepare_inputs(arrays, named)
        return runner.run_program(arrays)

    def profile(self, /, *arrays: Any, **named: Any) -> list[tuple[str, float]]:
        """Runs once. Returns each kernel's layers, and the seconds that it took on the device."""
        (runner, arrays), seconds = self._prepare_inputs(arrays, named), list[float]()
        runner.run_program(arrays, seconds)
        return [(launch.label, elapsed) for launch, elapsed in zip(runner.program.launches, seconds, strict=True)]

    def specialize(self, shapes: Shapes | None = None) -> Program:
        """Compiles static kernels for these input shapes, which later runs with them use."""
        return self._get_runner(self._resolve_shapes(shapes)).program

    def find_fallback_reason(self, shapes: Shapes | None = None) -> str | None:
        """Why these shapes of a dynamic model need a compilation of their own, or None if they do not."""
        with self._compile_lock:
            runner = self._bind_shapes(self._resolve_shapes(shapes)) if self._interface.is_dynamic else None
        return runner if isinstance(runner, str) else None

    def graph(self, shapes: Shapes | None = None) -> Graph:
        """The layers, before any pass."""
        return self._source.build_graph(self._resolve_shapes(shapes))

    def reset_state(self) -> None:
        """Resets recurrent layers to their initial state."""
        if self._latest_runner:
            self._latest_runner.state.reset_buffers()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a .tvmnn file, with native code for this device and the input shapes in use. State is not saved."""
        with self._compile_lock:
            dynamic = self._load_dynamic_program() if self._dynamic or not self.is_specialized else None
        if not (isinstance(dynamic, DynamicProgram) or self.is_specialized):
            self.specialize()
        static = self._saved_programs | {shapes: runner.program for shapes, runner in self._runners.copy().items()}
        programs = [*static.values(), dynamic.program] if isinstance(dynamic, DynamicProgram) else [*static.values()]
        write_model_file(Path(path), self._source, programs)

    def _resolve_shapes(self, shapes: Shapes | None) -> tuple[Shape, ...]:
        if shapes is None and self._latest_runner:
            return tuple(info.shape for info in self._latest_runner.inputs)
        return self._interface.resolve_shapes(shapes)

    def _get_runner(self, shapes: tuple[Shape, ...]) -> Runner:
        with self._compile_lock:
            runner = self._runners.pop(shapes, None)
            if runner is None:
                program = self._saved_programs.get(shapes) or self._source.get_program(shapes, self.device.platform)
                state = self._latest_runner.state if self._latest_runner else None
                runner = Runner(self.device, program, len(shapes), state, len(self._interface.outputs))
            self._runners[shapes] = self._latest_runner = runner
            if len(self._runners) > MAX_LOADED_SHAPES:
                del self._runners[next(iter(self._runners))]
            return runner

    def _select_runner(self, shapes: tuple[Shape, ...]) -> Runner:
        """Prefers a program for exactly these shapes if one is loaded or tuned, and then the program for all shapes."""
        with self._compile_lock:
            is_static = shapes in self._runners or shapes in self._saved_programs or not self._interface.is_dynamic
            # A .tvmnn file's own code takes precedence over this machine's records.
            if not is_static and (self._has_saved_dynamic or not is_tuned(self._interface, shapes)):
                if not isinstance(runner := self._bind_shapes(shapes), str):
                    self._latest_runner = runner
                    return runner
                print_debug(Debug.PROGRAMS, f"{self._source.origin} needs a program for {shapes}: {runner}")
        return self._get_runner(shapes)

    def _bind_shapes(self, shapes: tuple[Shape, ...]) -> Runner | str:
        dynamic, state = self._load_dynamic_program(), self._latest_runner.state if self._latest_runner else None
        return dynamic if isinstance(dynamic, str) else dynamic.bind_shapes(shapes, state)

    def _load_dynamic_program(self) -> DynamicProgram | str:
        dynamic = self._dynamic or self._source.get_dynamic_program(self.device.platform)
        self._dynamic = (
            DynamicProgram(self.device, dynamic, self._interface) if isinstance(dynamic, Program) else dynamic
        )
        return self._dynamic

    def _prepare_inputs(self, arrays: Sequence[Any], named: Mapping[str, Any]) -> tuple[Runner, tuple[np.ndarray, ...]]:
        ports, checked_arrays = self._interface.inputs, []
        arguments = list(map(as_array, _order_inputs(self._interface, arrays, named)))
        shapes = tuple(array.shape for array in arguments)
        is_specialized = shapes in self._runners or shapes in self._saved_programs  # It may have been resized.
        for port, array in zip(ports, arguments, strict=True):
            info = port.resolve_info(array.shape, is_specialized) if port.is_dynamic or is_specialized else port.info
            array = validate_array(array, info, f"the input {port.name!r}")
            checked_arrays.append(array.astype(info.dtype, copy=False))
        return self._select_runner(shapes), tuple(checked_arrays)


def _map_infos_by_name(ports: Sequence[Port], infos: Sequence[TensorInfo] | None) -> dict[str, TensorInfo]:
    pairs = zip(ports, infos or [port.info for port in ports], strict=True)
    return {
        port.name: annotate_info(replace(info, constant=False), port.normalization, () if infos else port.dynamic_axes)
        for port, info in pairs
    }


def _order_inputs(interface: Interface, arrays: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
    if len(arrays) == 1 and isinstance(arrays[0], Mapping):
        return _order_inputs(interface, (), {**arrays[0], **named})
    names, named = [port.name for port in interface.inputs], interface.resolve_aliases(named)
    listing = ", ".join(map(repr, names))
    if duplicates := [name for name in names[: len(arrays)] if name in named]:
        raise InvalidArgumentError(f"the input {duplicates[0]!r} was given twice")
    if len(arrays) + len(named) != len(names):
        raise InvalidArgumentError(f"the model takes {len(names)} input(s), {listing}; got {len(arrays) + len(named)}")
    return [*arrays, *(named[name] for name in names[len(arrays) :])]
