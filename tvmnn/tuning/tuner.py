"""Searches the knobs of one platform's tasks, on several threads."""

import contextlib
import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from tvmnn.compiler.process_pool import PoolClosedError, ProcessPool
from tvmnn.compiler.tuning_log import Record, find_record
from tvmnn.hardware.target import Platform, Target
from tvmnn.remote.connection import ConnectionLostError
from tvmnn.runtime.program import Program
from tvmnn.schedules import Knobs
from tvmnn.support import forks
from tvmnn.support.errors import Error
from tvmnn.tuning import builder
from tvmnn.tuning.budget import Budget
from tvmnn.tuning.device_pool import Board, DevicePool, JobStopped, NoBoardsError
from tvmnn.tuning.read_write_lock import ReadWriteLock
from tvmnn.tuning.report import Outcome
from tvmnn.tuning.search import Search, compute_distance, rank_records
from tvmnn.tuning.task_state import SearchSetup, TaskState, Trial
from tvmnn.tuning.tasks import SelectedPlans, TaskSource
from tvmnn.tuning.trial_runner import BusyBoardError, TrialRunner, WrongResultError

T = TypeVar("T")
#: A step runs without the lock, and returns the update to apply to its task's state under the lock.
Update = Callable[[], None]

_BUILD_TIMEOUT_SECONDS, _NODE_TIMEOUT_SECONDS = 120, 20
_MAX_CACHED_BYTES = 128 << 20  # Of tensors cached on a board for later trials.
_MAX_ATTEMPTS = 4  # A step during which the board disconnects every time may be the cause.
_NEIGHBOR_COUNT = 2
_MAX_HINT_RATIO = 0.95
POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Job:
    tasks: TaskSource
    budget: Budget
    device_pool: DevicePool
    process_pool: ProcessPool[Any]  # Its handler calls a function on the graph of the task with a given index.
    log_path: Path  # New records are appended here.
    existing_logs: list[Path]  # A task with a measured record in one of these logs is skipped.
    hints: list[Record]
    targets: set[Target]  # The workloads' targets, if the job must run on their devices.
    cpu_lock: ReadWriteLock = field(default_factory=ReadWriteLock)


class Tuner:
    """Each thread selects a step, compiles for it, and then acquires a board."""

    def __init__(self, job: Job, platform: Platform, selected_plans: SelectedPlans | None) -> None:
        self._job, self._platform, self._selected_plans = job, platform, selected_plans
        self.task_states = [TaskState(task, platform) for task in job.tasks.get_tasks(platform, selected_plans)]
        self.failure: BaseException | None = None
        self._condition, self._threads = threading.Condition(), list[threading.Thread]()
        self._board_count, self._stopped = 0, False
        for state in self.task_states:
            record = find_record(state.task.workload, state.task.platform, job.existing_logs)
            if record and record.origin == "measured":
                state.set_result("already tuned", record)

    @property
    def is_done(self) -> bool:
        return self.failure is not None or all(state.result for state in self.task_states)

    def start_threads(self, board_count: int) -> None:
        """Starts enough threads to keep every compiler process and every board busy."""
        self._board_count = board_count
        thread_count = self._job.process_pool.worker_count + board_count - self._is_local
        while len(self._threads) < thread_count and not self.is_done:
            thread = threading.Thread(target=self._run_steps, daemon=True)
            thread.start()
            self._threads.append(thread)

    def request_stop(self) -> None:
        """Stops recording results, so that a step aborted by shutdown is not saved as a failed trial."""
        with self._condition:
            self._stopped = True
            self._condition.notify_all()

    def join_threads(self) -> None:
        for thread in self._threads:
            thread.join()

    @property
    def _is_local(self) -> bool:
        return self._platform == self._job.device_pool.local_platform

    def _run_steps(self) -> None:
        try:
            while True:
                self._run_step(*self._wait_for_step())
        except (JobStopped, PoolClosedError):
            pass
        except BaseException as error:
            self.failure = self.failure or error
            self.request_stop()

    def _run_step(self, state: TaskState, step: Callable[[], Update]) -> None:
        try:
            update = step()
        except NoBoardsError:
            raise
        except Error as error:
            outcome: Outcome = "too busy" if isinstance(error, BusyBoardError) else "failed"
            update = partial(state.set_result, outcome, error_message=str(error))
        with self._condition:
            if self._stopped:
                raise JobStopped
            if not state.result:
                update()
            state.pending_steps -= 1
            self._condition.notify_all()

    def _wait_for_step(self) -> tuple[TaskState, Callable[[], Update]]:
        budget = self._job.budget
        with self._condition:
            while not (self._stopped or self.is_done):
                is_exhausted = budget.is_exhausted(self.task_states, self._board_count)
                for state in self.task_states:
                    if state.result or state.pending_steps:
                        continue
                    if state.setup and (is_exhausted or not budget.needs_trial(state)):
                        state.pending_steps += 1
                        return state, partial(self._finish_search, state, state.setup)
                    if is_exhausted:
                        state.set_result("not reached")
                if not is_exhausted and (selected := budget.select_task(self.task_states)):
                    selected.pending_steps += 1
                    if not selected.setup:
                        return selected, partial(self._start_search, selected)
                    trial = Trial(knobs=selected.setup.search.propose_knobs())
                    return selected, partial(self._run_trial, selected, selected.setup, trial)
                self._condition.wait(POLL_SECONDS)
        raise JobStopped

    def _create_setup(self, state: TaskState) -> SearchSetup | None:
        """Returns None if the task has no knobs."""
        search = Search(*self._call_in_worker(builder.get_knob_space, state))
        if not search.size:
            return None
        return SearchSetup(search, self._call_in_worker(builder.run_reference, state), self._build_program(state, {}))

    def _start_search(self, state: TaskState) -> Update:
        if not (setup := self._create_setup(state)):
            return partial(state.set_result, "no knobs")
        seconds = self._measure_with_retries(state, setup, lambda runner: runner.default_seconds)
        nearest = rank_records(self._job.hints, state.workload, state.task.platform)[:_NEIGHBOR_COUNT]

        def start_search() -> None:
            state.hints += [record.knobs for record in reversed(nearest)]
            state.start_search(setup, seconds)

        return start_search

    def _run_trial(self, state: TaskState, setup: SearchSetup, trial: Trial) -> Update:
        try:
            program = self._build_program(state, trial.knobs)
            ratio = self._measure_with_retries(state, setup, lambda runner: runner.run_trial(program, state.best_ratio))
        except (NoBoardsError, BusyBoardError):
            raise
        except Error as error:
            return partial(state.add_trial, replace(trial, fault=error.reason[:300]), None)

        def add_trial() -> None:
            if ratio < min(state.best_ratio, _MAX_HINT_RATIO):
                self._send_hint_to_neighbors(state, trial.knobs)
            state.add_trial(replace(trial, ratio=ratio), program)

        return add_trial

    def _finish_search(self, state: TaskState, setup: SearchSetup) -> Update:
        if not state.trials:
            return partial(state.set_result, "not reached")
        knobs, ratio = Knobs(), 1.0
        if candidates := state.top_candidates:
            programs = [state.get_program(knobs) or self._build_program(state, knobs) for knobs in candidates]
            confirmed, state.default_seconds = self._measure_with_retries(
                state, setup, lambda runner: (runner.confirm_best(programs), runner.default_seconds)
            )
            if confirmed:
                knobs, ratio = candidates[confirmed[0]], confirmed[1]
        return partial(state.write_record, self._job.log_path, knobs, ratio)

    def _send_hint_to_neighbors(self, state: TaskState, knobs: Knobs) -> None:
        others = (other for other in self.task_states if other is not state and not other.result)
        distances = {other: compute_distance(other.workload, state.workload) for other in others}
        for rank, other in enumerate(sorted(distances, key=distances.__getitem__)):
            # A quantized model has many kernels that differ only in their scales.
            if distances[other] == 0 or (rank < _NEIGHBOR_COUNT and math.isfinite(distances[other])):
                other.add_hint(knobs)

    def _build_program(self, state: TaskState, knobs: Knobs) -> Program:
        return self._call_in_worker(builder.build_candidate, state, knobs)

    def _call_in_worker(self, function: Callable[..., T], state: TaskState, *arguments: object) -> T:
        with self._job.cpu_lock.lock_for_compiling():
            with forks.compiling:  # Workers inherit the compiler, so only this process spends time importing it.
                import tvmnn.compiler.link  # noqa: F401
            arguments = self._platform, self._selected_plans, self.task_states.index(state), *arguments
            timeout_seconds = max(_BUILD_TIMEOUT_SECONDS, _NODE_TIMEOUT_SECONDS * state.task.node_count)
            return self._job.process_pool.call(function, *arguments, timeout_seconds=timeout_seconds)

    def _measure_with_retries(self, state: TaskState, setup: SearchSetup, measure: Callable[[TrialRunner], T]) -> T:
        for _ in range(_MAX_ATTEMPTS - 1):
            with contextlib.suppress(ConnectionLostError):
                return self._measure_once(state, setup, measure)
        return self._measure_once(state, setup, measure)

    def _measure_once(self, state: TaskState, setup: SearchSetup, measure: Callable[[TrialRunner], T]) -> T:
        lock = self._job.cpu_lock.lock_for_timing() if self._is_local else contextlib.nullcontext()
        with lock, self._job.device_pool.acquire_device(self._platform) as board:
            try:
                return measure(_get_runner(board, state, setup))
            except WrongResultError:
                board.device.connection.close()  # The kernel may have corrupted the process's memory.
                raise


def _get_runner(board: Board, state: TaskState, setup: SearchSetup) -> TrialRunner:
    """Returns the board's runner for `state`. Evicts those of finished tasks, and then the least recently used."""
    runner = board.runners.pop(state, None)
    board.runners = {other: cached_runner for other, cached_runner in board.runners.items() if not other.result}
    while board.runners and sum(other.task.size_bytes for other in (state, *board.runners)) > _MAX_CACHED_BYTES:
        del board.runners[next(iter(board.runners))]
    board.runners[state] = runner or TrialRunner(board.device, board.timer, state.task, setup)
    return board.runners[state]
