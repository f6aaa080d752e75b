"""Runs one program on arrays, from any number of threads."""

from collections.abc import Sequence

import numpy as np

from tvmnn.runtime.cpu import CpuDevice, ZeroCopyBuffer
from tvmnn.runtime.device import Buffer, Device, Executable
from tvmnn.runtime.program import Program
from tvmnn.support import forks, profiling
from tvmnn.support.errors import InvalidArgumentError, OutOfMemoryError
from tvmnn.tensors import TensorInfo

Buffers = list[Buffer]


def crop_outputs(results: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The last of `results` holds the actual shapes of the others, concatenated."""
    sizes = iter(results[-1].tolist())
    return [np.array(array[tuple(slice(next(sizes)) for _ in array.shape)]) for array in results[:-1]]


class _Binding:
    """The buffers of one run. Concurrent runs use separate bindings."""

    def __init__(self, executable: Executable, inputs: Buffers, outputs: Buffers, state: list[Buffers]) -> None:
        self.inputs, self.outputs = inputs, outputs
        self.buffers = [*inputs, *state[0], *outputs, *state[1]]
        self.call = executable.bind(self.buffers)


class RecurrentState:
    """A model's recurrent state, which the programs for all its input shapes share."""

    def __init__(self, device: Device, infos: Sequence[TensorInfo]) -> None:
        self.infos, self.lock = infos, forks.create_lock()
        #: Two sets of buffers. A run reads the set at `current_index`, and writes the other.
        self.buffers, self.current_index = [list(map(device.allocate, infos)) for _ in range(2)], 0
        self.reset_buffers()

    def reset_buffers(self) -> None:
        with self.lock:
            for buffer, info in zip(self.buffers[self.current_index], self.infos, strict=True):
                buffer.write(info.zeros())


class Runner:
    """Program inputs after the first `input_count` are state, as are the same number of trailing outputs.

    If another output follows the first `output_count`, it holds the shapes to which they are cropped.
    """

    def __init__(
        self,
        device: Device,
        program: Program | Executable,
        input_count: int,
        state: RecurrentState | None = None,
        output_count: int | None = None,
    ) -> None:
        self._device, self._executable = device, device.load(program) if isinstance(program, Program) else program
        program = self._executable.program
        state_infos = program.inputs[input_count:]
        self.state = state or RecurrentState(device, state_infos)
        if list(self.state.infos) != state_infos:
            expected, actual = (", ".join(map(str, infos)) for infos in (self.state.infos, state_infos))
            raise InvalidArgumentError(f"the model's state is {expected}, and these input shapes need {actual}")
        self._has_state = bool(self.state.infos)
        self.inputs = program.inputs[:input_count]
        self._result_infos = program.outputs[: len(program.outputs) - len(self.state.infos)]
        self.outputs = self._result_infos[:output_count]
        self._has_output_shapes = len(self.outputs) < len(self._result_infos)
        self._input_signatures = [(np.ndarray, info.shape, info.dtype) for info in self.inputs]
        steps = (1, -1) if self._has_state else (1,)
        self._idle_bindings = [self._create_binding(self.state.buffers[::step]) for step in steps]

    @property
    def program(self) -> Program:
        return self._executable.program

    def matches_inputs(self, arrays: Sequence[object]) -> bool:
        """Whether the arrays need no conversion."""
        try:
            return [(type(array), array.shape, array.dtype) for array in arrays] == self._input_signatures  # type: ignore[attr-defined]
        except AttributeError:
            return False

    def run_program(self, arrays: Sequence[np.ndarray], seconds: list[float] | None = None) -> list[np.ndarray]:
        """If `seconds` is given, each launch's time is added to it."""
        if self._has_state:
            with self.state.lock:
                results = self._run_binding(self._idle_bindings[self.state.current_index], arrays, seconds)
                self.state.current_index ^= 1
                return results
        try:
            binding = self._idle_bindings.pop()
        except IndexError:
            binding = self._create_binding(self.state.buffers)
        results = self._run_binding(binding, arrays, seconds)
        self._idle_bindings.append(binding)
        return results

    def _create_binding(self, state: list[Buffers]) -> _Binding:
        inputs, outputs = (list(map(self._allocate_buffer, infos)) for infos in (self.inputs, self._result_infos))
        return _Binding(self._executable, inputs, outputs, state)

    def _allocate_buffer(self, info: TensorInfo) -> Buffer:
        buffer = self._device.allocate(info)
        return ZeroCopyBuffer(buffer.map()) if isinstance(self._device, CpuDevice) else buffer

    def _run_binding(
        self, binding: _Binding, arrays: Sequence[np.ndarray], seconds: list[float] | None
    ) -> list[np.ndarray]:
        for buffer, array in zip(binding.inputs, arrays):  # noqa: B905 (the lengths are checked, and this is hot)
            buffer.write(array)
        if seconds is None and not profiling.active_profilers:
            binding.call()
        else:
            self._profile_launches(binding, [] if seconds is None else seconds)
        try:
            results = [buffer.read() for buffer in binding.outputs]
            return crop_outputs(results) if self._has_output_shapes else results
        except MemoryError as error:
            raise OutOfMemoryError(f"out of memory while allocating an output: {error}") from None

    def _profile_launches(self, binding: _Binding, seconds: list[float]) -> None:
        """Records consecutive events, one per launch, with the durations that the device measured."""
        program = self.program
        backend = program.platform.backend.value
        with profiling.record_event(profiling.Event("Execute", backend=backend)) as parent_event:
            seconds += self._executable.profile(binding.buffers)
        start = parent_event.start
        for launch_id, (launch, elapsed) in enumerate(zip(program.launches, seconds, strict=True), 1):
            details = {"kernel": program.kernels[launch.kernel].name}
            event = profiling.Event(f"{launch.label}_Execute", launch_id, backend, details, start, elapsed * 1e6)
            parent_event.children.append(event)
            start += elapsed * 1e6
