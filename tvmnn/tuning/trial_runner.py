"""Checks and times one task's programs on one board."""

import math
import statistics
import time
from collections.abc import Sequence

from tvmnn.remote.device import RemoteDevice, RemoteExecutable
from tvmnn.runtime.device import Buffer, Rotation
from tvmnn.runtime.program import Program
from tvmnn.support.errors import DeviceError
from tvmnn.tuning.task_state import SearchSetup
from tvmnn.tuning.tasks import Task

#: A candidate that takes this long for a run, and 100 times as long as the default, counts as hung.
HANG_TIMEOUT_SECONDS = 5.0
#: How long to wait for other programs to finish.
BUSY_TIMEOUT_SECONDS = 10.0

_BATCH_SECONDS, _MAX_BATCH_SECONDS = 1e-3, 0.03
_MAX_WAIT_FRACTION = 0.2  # The fraction is about 0 on an idle machine, and about 1 if a thread shares its core.
_POISON_BYTE = 0x7B  # Very large as a float of any width, and rarely a zero point.
_SELECTION_ITERATIONS, _CONFIRMATION_ITERATIONS, _MIN_FASTER_COUNT = 5, 11, 9
_MAX_ACCEPTED_RATIO = 0.97


class WrongResultError(DeviceError):
    """A program's output differs from the reference."""


class BusyBoardError(DeviceError):
    """Other programs keep the board's cores busy."""


class Timer:
    """Rejects times under CPU contention, where the caller runs the workers' tasks and single-threaded knobs win."""

    def __init__(self) -> None:
        self._busy_since: float | None = None

    def measure_seconds(
        self,
        executable: RemoteExecutable,
        buffers: Sequence[Buffer],
        timeout: float | None,
        rotation: Rotation | None = None,
    ) -> float:
        """Returns the duration of one run."""
        batch_seconds = _BATCH_SECONDS
        timing = executable.measure_timing(buffers, 2, batch_seconds, timeout, rotation)
        if any(kernel.threaded for kernel in executable.program.kernels):
            while timing.waiting > _MAX_WAIT_FRACTION:
                self._busy_since = self._busy_since or time.monotonic()
                if batch_seconds == _MAX_BATCH_SECONDS and time.monotonic() > self._busy_since + BUSY_TIMEOUT_SECONDS:
                    raise BusyBoardError(
                        f"other programs kept the cores busy for over {BUSY_TIMEOUT_SECONDS:g} s: "
                        "tune when the machine is idle, or with threads=1"
                    )
                # A longer batch lets the scheduler migrate one of two threads that share a core.
                batch_seconds = min(2 * batch_seconds, _MAX_BATCH_SECONDS)
                timing = executable.measure_timing(buffers, 2, batch_seconds, timeout, rotation)
            self._busy_since = None
        return max(min(timing.seconds), 1e-9)


class TrialRunner:
    """Times each candidate alternately with the default, so ratios hold across boards and thermal throttling."""

    def __init__(self, device: RemoteDevice, timer: Timer, task: Task, setup: SearchSetup) -> None:
        self._device, self._timer, self._task, self._expected = device, timer, task, setup.reference.outputs
        inputs = [device.allocate(info) for info in setup.default.inputs]
        for buffer, values in zip(inputs, setup.reference.inputs, strict=True):
            buffer.write(values)
        self._outputs = [device.allocate(info) for info in setup.default.outputs]
        self._buffers = [*inputs, *self._outputs]
        self._verified_checksums: set[tuple[int, bytes]] = set()
        self._timeout_seconds: float | None = None
        self._default = self._load_and_verify(setup.default)
        self.default_seconds = self._measure_seconds(self._default)
        self._timeout_seconds = max(HANG_TIMEOUT_SECONDS, 100 * self.default_seconds)

    def run_trial(self, program: Program, best_ratio: float) -> float:
        """Returns the program's time divided by the default's. Ratios near `best_ratio` get more measurements."""
        executable = self._load_and_verify(program)
        candidate_seconds = default_seconds = math.inf
        for margin in (1.5, 1.15, 1.0, 0):
            candidate_seconds = min(candidate_seconds, self._measure_seconds(executable))
            default_seconds = min(default_seconds, self._measure_seconds(self._default))
            if candidate_seconds / default_seconds > margin * best_ratio:
                break
        self.default_seconds = default_seconds
        return candidate_seconds / default_seconds

    def confirm_best(self, programs: Sequence[Program]) -> tuple[int, float] | None:
        """Returns the fastest program's index and ratio, or None unless it is significantly faster than the default.

        The minimum of many noisy times is biased low, so the fastest program is confirmed with new measurements.
        """
        executables = [self._load_and_verify(program) for program in programs]
        iterations = _SELECTION_ITERATIONS if len(programs) > 1 else 1
        samples = [list(map(self._measure_seconds, executables)) for _ in range(iterations)]
        medians = [statistics.median(times) for times in zip(*samples, strict=True)]
        best_index = medians.index(min(medians))
        best, measure = executables[best_index], self._measure_seconds
        pairs = [(measure(best), measure(self._default)) for _ in range(_CONFIRMATION_ITERATIONS)]
        self.default_seconds = statistics.median(default for _, default in pairs)
        ratio = statistics.median(candidate / default for candidate, default in pairs)
        faster_count = sum(candidate < default for candidate, default in pairs)
        return (best_index, ratio) if ratio < _MAX_ACCEPTED_RATIO and faster_count >= _MIN_FASTER_COUNT else None

    def _load_and_verify(self, program: Program) -> RemoteExecutable:
        executable = self._device.load(program)
        for buffer in self._outputs:
            buffer.fill(_POISON_BYTE)
        executable.profile(self._buffers, self._timeout_seconds)
        self._expected = self._expected or [buffer.read() for buffer in self._outputs]
        for slot, (buffer, expected) in enumerate(zip(self._outputs, self._expected, strict=True)):
            # Most candidates produce identical bytes, so a known checksum skips the download.
            if (key := (slot, buffer.compute_checksum())) not in self._verified_checksums:
                if reason := self._task.describe_mismatch(buffer.read(), expected, slot):
                    raise WrongResultError(reason)
                self._verified_checksums.add(key)
        return executable

    def _measure_seconds(self, executable: RemoteExecutable) -> float:
        timeout = self._timeout_seconds and 4 * self._timeout_seconds
        return self._timer.measure_seconds(executable, self._buffers, timeout, self._task.rotation)


def estimate_confirmation_seconds(default_seconds: float, candidate_count: int) -> float:
    """Estimates the duration of `TrialRunner.confirm_best`."""
    measurement_count = _SELECTION_ITERATIONS * candidate_count + 2 * _CONFIRMATION_ITERATIONS
    return measurement_count * (3 * default_seconds + 5 * _BATCH_SECONDS)
