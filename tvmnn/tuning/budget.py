"""Decides which task gets the next step, and when the search must stop."""

import statistics
import time
from collections import defaultdict
from dataclasses import dataclass, field

from tvmnn.tuning.task_state import TaskState
from tvmnn.tuning.trial_runner import estimate_confirmation_seconds

DEFAULT_TRIALS, MAX_TRIALS = 64, 512

# A task keeps its priority for this many weighted trials, which avoids uploading its tensors again.
_TRIAL_BATCH_SIZE = 6
# After this fraction of the time, a new task starts only when no other needs a trial.
_START_PHASE_FRACTION = 0.4


@dataclass(frozen=True)
class Budget:
    trials: int  # For each task, including those of interrupted runs.
    seconds: float | None  # For the whole job, in this run.
    start_time: float = field(default_factory=time.monotonic)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.start_time

    def get_remainder(self) -> "Budget":
        """Returns a budget that starts now, and ends when this one does."""
        return Budget(self.trials, self.seconds and self.seconds - self.elapsed)

    def is_exhausted(self, states: list[TaskState], board_count: int) -> bool:
        """Whether the remaining time is needed to confirm the best candidates."""
        if self.seconds is None:
            return False
        unconfirmed = (state for state in states if not state.result and state.top_candidates)
        seconds = sum(estimate_confirmation_seconds(x.default_seconds, len(x.top_candidates)) for x in unconfirmed)
        return self.elapsed + min(seconds / max(board_count, 1), self.seconds / 2) >= self.seconds

    def needs_trial(self, state: TaskState) -> bool:
        has_choices = state.setup is not None and not state.setup.search.is_exhausted
        return has_choices and len(state.trials) + state.pending_steps < self.trials

    def select_task(self, states: list[TaskState]) -> TaskState | None:
        """Returns the task to start or to run the next trial for, if any."""
        unstarted = [state for state in states if not (state.setup or state.result or state.pending_steps)]
        searching = [state for state in states if self.needs_trial(state)]
        if self.seconds is None:
            return next(iter(searching + unstarted), None)
        if unstarted and (self.elapsed < _START_PHASE_FRACTION * self.seconds or not searching):
            return max(unstarted, key=lambda state: state.task.uses.total() * state.task.size_bytes)
        if not searching:
            return None
        fractions = _compute_time_fractions(states)
        # Even the cheapest kernel eventually gets a first trial, so that a long enough job records every task.
        min_priority = statistics.fmean(fractions.values()) / 2

        def compute_priority(state: TaskState) -> float:
            count = state.weighted_trial_count
            return fractions[state] / (1 + count // _TRIAL_BATCH_SIZE) if count else max(fractions[state], min_priority)

        return max(searching, key=compute_priority)

    def compute_progress(self, states: list[TaskState]) -> float:
        trials = sum(self.trials if state.result else min(len(state.trials), self.trials) for state in states)
        time_fraction = self.elapsed / self.seconds if self.seconds else 0
        return min(max(trials / max(self.trials * len(states), 1), time_fraction), 1)


def _compute_time_fractions(states: list[TaskState]) -> dict[TaskState, float]:
    """Returns each task's fraction of the time of the graphs that use it. Separate workloads have equal weight."""
    seconds = {state: state.default_seconds * state.best_ratio for state in states}
    graph_seconds = defaultdict[int, float](float)
    for state in states:
        for graph_index, count in state.task.uses.items():
            graph_seconds[graph_index] += count * seconds[state]
    return {
        state: sum(count * seconds[state] / (graph_seconds[index] or 1) for index, count in state.task.uses.items())
        for state in states
    }
