"""One program for all the input shapes of a model with dynamic axes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import cast

import msgspec
import numpy as np

from tvmnn.compiler import driver
from tvmnn.compiler.dynamic.batches import is_per_image
from tvmnn.hardware.target import Platform
from tvmnn.importers.parsed_model import Interface
from tvmnn.ir.graph import Graph
from tvmnn.models.runner import RecurrentState, Runner
from tvmnn.passes.context import CompileOptions
from tvmnn.runtime.device import Buffer, Call, Device, Executable
from tvmnn.runtime.program import Program
from tvmnn.runtime.shape_program import ShapeProgram
from tvmnn.support import sizes
from tvmnn.support.errors import translate_memory_error
from tvmnn.tensors import DataType, Shape, TensorInfo

#: The workspace grows by at least this factor, so that a sequence that gets longer rarely reallocates it.
_GROWTH_FACTOR = 1.25


def compile_dynamic(
    build_graph: Callable[[], Graph],
    platform: Platform,
    options: CompileOptions,
    cache_key: str,
    description: str,
    allows_per_image: bool = True,
) -> Program | None:
    """Returns None if the program for a batch of 1 should run once for each image instead."""
    if program := driver.fetch_program(cache_key, description):
        return program
    options = replace(options, disabled_passes=(*options.disabled_passes, "split_batches"))
    with sizes.collect_constraints() as constraints:
        lowered = driver.lower_graph(build_graph(), platform, options)
        if allows_per_image and is_per_image(lowered, constraints):
            return None

        def compile_program() -> Program:
            from tvmnn.compiler.dynamic.link import build_dynamic_program

            return build_dynamic_program(lowered, platform, constraints)

        return driver.fetch_or_build_program(cache_key, description, compile_program)


def create_symbolic_shapes(interface: Interface) -> list[Shape]:
    """Axes of different inputs share a symbol if they have the same name, and no input uses that name twice."""
    repeated_names = {name for port in interface.inputs for name in port.axis_names if port.axis_names.count(name) > 1}
    shapes = []
    for index, port in enumerate(interface.inputs):
        shape, names = list(port.info.shape), dict(zip(port.dynamic_axes, port.axis_names, strict=False))
        for axis in port.dynamic_axes:
            is_shared = names.get(axis, "").isidentifier() and names[axis] not in repeated_names
            shape[axis] = sizes.create_symbol(names[axis] if is_shared else f"input{index}[{axis}]")
        shapes.append(tuple(shape))
    return shapes


class DynamicProgram:
    """A loaded program that `takes_all_shapes`. Concurrent runs use separate workspaces."""

    def __init__(self, device: Device, program: Program, interface: Interface) -> None:
        self._device, self._interface, self._executable = device, interface, device.load(program)
        self.program = self._executable.program
        self._image_runner = self._create_runner(self._executable, None) if program.is_per_image else None
        self._workspaces = _WorkspacePool(device)

    def bind_shapes(self, shapes: Sequence[Shape], state: RecurrentState | None) -> Runner | str:
        """Returns a runner for the model's input `shapes`, or else the reason why there is none."""
        program = self.program
        if self._image_runner:
            if len(batches := {shape[0] for shape in shapes}) > 1:
                return f"the program for all shapes requires one batch size, not {sorted(batches)}"
            return self._image_runner if batches == {1} else _BatchRunner(self._image_runner, *batches)
        shape_program = cast(ShapeProgram, program.shape_program)
        *inputs, register_info, _ = program.inputs
        inputs[: len(shapes)] = map(TensorInfo.with_shape, inputs, shapes)
        registers = shape_program.evaluate_registers([info.shape for info in inputs])
        if condition := shape_program.find_failed_guard(registers):
            return f"the program for all shapes requires that {condition}"
        output_shapes = ([registers[index] for index in shape] for shape in shape_program.output_shapes)
        outputs = list(map(TensorInfo.with_shape, program.outputs, output_shapes))
        register_buffer = self._device.allocate(register_info)
        register_buffer.write(np.array(registers, np.int64))
        shaped = msgspec.structs.replace(program, inputs=inputs, outputs=outputs)
        workspace = self._workspaces, registers[shape_program.workspace_size]
        return self._create_runner(_ShapedExecutable(shaped, self._executable, register_buffer, *workspace), state)

    def _create_runner(self, executable: Executable, state: RecurrentState | None) -> Runner:
        return Runner(self._device, executable, len(self._interface.inputs), state, len(self._interface.outputs))


class _WorkspacePool:
    """Each run takes a workspace, and then returns it to `idle` with its size."""

    def __init__(self, device: Device) -> None:
        self._device, self.idle = device, list[tuple[int, Buffer]]()

    def take_workspace(self, size: int) -> tuple[int, Buffer]:
        try:
            capacity, workspace = self.idle.pop()
        except IndexError:
            capacity, workspace = 0, None
        if workspace is None or capacity < size:
            capacity, workspace = max(size, int(capacity * _GROWTH_FACTOR)), None  # The old one is freed first.
            workspace = self._device.allocate(TensorInfo([capacity], DataType.QASYMM_U8))
        return capacity, workspace


class _ShapedExecutable(Executable):
    """Supplies the registers and a workspace, so that it runs like a program that was compiled for its shapes."""

    def __init__(
        self, program: Program, executable: Executable, registers: Buffer, pool: _WorkspacePool, workspace_size: int
    ) -> None:
        super().__init__(program)
        self._executable, self._registers, self._pool, self._size = executable, registers, pool, workspace_size

    def bind(self, buffers: Sequence[Buffer]) -> Call:
        calls = dict[Buffer, Call]()

        def run_program() -> None:
            _, workspace = entry = self._pool.take_workspace(self._size)
            try:
                if workspace not in calls:
                    calls[workspace] = self._executable.bind(self._list_buffers(buffers, workspace))
                calls[workspace]()
            finally:
                self._pool.idle.append(entry)

        return run_program

    def profile(self, buffers: Sequence[Buffer]) -> list[float]:
        _, workspace = entry = self._pool.take_workspace(self._size)
        try:
            return self._executable.profile(self._list_buffers(buffers, workspace))
        finally:
            self._pool.idle.append(entry)

    def _list_buffers(self, buffers: Sequence[Buffer], workspace: Buffer) -> list[Buffer]:
        input_count = len(self.program.inputs)
        return [*buffers[:input_count], self._registers, workspace, *buffers[input_count:]]


class _BatchRunner(Runner):
    """Runs the program for a batch of 1 once for each image."""

    def __init__(self, runner: Runner, batch: int) -> None:
        self._runner, self._batch, self._executable, self.state = runner, batch, runner._executable, runner.state
        self.inputs, self.outputs = (
            [info.with_shape((batch, *info.shape[1:])) for info in infos] for infos in (runner.inputs, runner.outputs)
        )
        self._input_signatures = [(np.ndarray, info.shape, info.dtype) for info in self.inputs]

    def run_program(self, arrays: Sequence[np.ndarray], seconds: list[float] | None = None) -> list[np.ndarray]:
        with translate_memory_error("allocating an output"):
            results = [np.empty(info.shape, info.dtype) for info in self.outputs]
        totals = np.zeros(len(self.program.launches))
        for index in range(self._batch):
            image_seconds = None if seconds is None else list[float]()
            outputs = self._runner.run_program([array[index : index + 1] for array in arrays], image_seconds)
            for result, output in zip(results, outputs, strict=True):
                result[index : index + 1] = output
            totals += image_seconds or 0
        if seconds is not None:
            seconds += totals.tolist()
        return results
