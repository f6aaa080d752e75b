"""The tuning state of one task on one platform. Trials are journaled until the task's record is written."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec

from tvmnn.compiler.tuning_log import FORMAT_VERSION, Record, append_line, compute_record_key, read_lines
from tvmnn.hardware.target import Platform
from tvmnn.runtime.program import Program
from tvmnn.schedules import Knobs
from tvmnn.support import settings
from tvmnn.support.serialization import compute_digest, to_builtins
from tvmnn.tuning.builder import Reference
from tvmnn.tuning.report import Outcome, TuningResult
from tvmnn.tuning.search import Search
from tvmnn.tuning.tasks import PlanTask, Task

TOP_CANDIDATE_COUNT = 3

_MAX_CANDIDATE_RATIO = 0.985


class Trial(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT_VERSION
    knobs: Knobs
    ratio: Annotated[float, msgspec.Meta(gt=0)] | None = None  # Its time divided by the default's.
    fault: str = ""
    plan: str = ""  # For a whole graph, the digest of the plan that the knobs give.


@dataclass(frozen=True)
class SearchSetup:
    search: Search
    reference: Reference
    default: Program


class TaskState:
    def __init__(self, task: Task, platform: Platform) -> None:
        self.task, self.platform, self.workload = task, platform, to_builtins(task.workload)
        key = compute_record_key(task.workload, task.platform)
        self.journal_path = settings.get_data_directory() / "trials" / f"{key}.jsonl"
        self.setup: SearchSetup | None = None
        self.default_seconds = 0.0
        self.trials: list[Trial] = []
        self.hints: list[Knobs] = []  # Buffered until the search starts.
        self.pending_steps = 0  # Steps that threads have started and not finished.
        self.duplicate_count = 0  # Candidates since the last trial whose programs had already been measured.
        self.result: TuningResult | None = None
        self.record: Record | None = None
        self._programs: dict[str, Program] = {}
        self._resumed_count = 0

    @property
    def best_ratio(self) -> float:
        return min([1.0, *(trial.ratio for trial in self.trials if trial.ratio)])

    @property
    def top_candidates(self) -> list[Knobs]:
        fast_trials = [trial for trial in self.trials if trial.ratio and trial.ratio < _MAX_CANDIDATE_RATIO]
        return [trial.knobs for trial in sorted(fast_trials, key=lambda trial: trial.ratio or 1)[:TOP_CANDIDATE_COUNT]]

    @property
    def weighted_trial_count(self) -> int:
        """The number of trials, with those after the best one counted twice."""
        ratios = [1.0, *(trial.ratio or 1.0 for trial in self.trials)]
        return len(self.trials) + self.pending_steps + len(self.trials) - ratios.index(min(ratios))

    def get_program(self, knobs: Knobs) -> Program | None:
        """Returns a top candidate's program, or None if it was built by an earlier run."""
        return self._programs.get(compute_digest(knobs))

    def start_search(self, setup: SearchSetup, default_seconds: float) -> None:
        self.setup, self.default_seconds = setup, default_seconds
        saved = read_lines(self.journal_path, Trial) if self.journal_path.exists() else []
        self.trials = list({compute_digest(x.knobs): x for x in saved if setup.search.contains_knobs(x.knobs)}.values())
        self._resumed_count = len(self.trials)
        for trial in self.trials:
            setup.search.record_result(trial.knobs, trial.ratio)
        for knobs in self.hints:
            setup.search.add_hint(knobs)

    def add_hint(self, knobs: Knobs) -> None:
        (self.setup.search.add_hint if self.setup else self.hints.append)(knobs)

    def add_trial(self, trial: Trial, program: Program | None) -> None:
        assert self.setup
        append_line(self.journal_path, trial)
        self.trials.append(trial)
        self.duplicate_count = 0
        self.setup.search.record_result(trial.knobs, trial.ratio)
        programs = self._programs | ({compute_digest(trial.knobs): program} if program else {})
        self._programs = {key: programs[key] for key in map(compute_digest, self.top_candidates) if key in programs}

    def add_duplicate(self, knobs: Knobs, ratio: float | None) -> None:
        assert self.setup
        self.setup.search.record_result(knobs, ratio)
        self.duplicate_count += 1

    def write_record(self, log_path: Path, knobs: Knobs, ratio: float) -> None:
        record = Record(
            workload=self.workload,
            knobs=knobs,
            seconds=float(f"{self.default_seconds * ratio:.4g}"),
            default_seconds=float(f"{self.default_seconds:.4g}"),
            trials=len(self.trials),
            threads=self.task.platform.threads,
            target=to_builtins(self.platform.target),
        )
        append_line(log_path, record)
        self.journal_path.unlink(missing_ok=True)
        self.set_result("tuned" if knobs else "default kept", record)

    def set_result(self, outcome: Outcome, record: Record | None = None, error_message: str = "") -> None:
        new_trials = self.trials[self._resumed_count :]
        self.result = TuningResult(
            str(self.task),
            self.platform.target.name,
            self.platform.threads,
            self.task.uses.total(),
            outcome,
            record.default_seconds if record else self.default_seconds or None,
            record.seconds if record else None,
            dict(record.knobs) if record else {},
            len(new_trials),
            [*(f"{trial.knobs}: {trial.fault}" for trial in new_trials if trial.fault), *filter(None, [error_message])],
            isinstance(self.task, PlanTask),
        )
        self.record, self.setup, self._programs = record, None, {}
