"""Tunes how each graph is partitioned into chains, by timing the whole graph."""

import dataclasses
from dataclasses import dataclass
from functools import partial

from tvmnn.compiler.chains.planner import DEFAULT_CHAIN_KNOBS
from tvmnn.compiler.plan_records import CHAIN_KNOB_VALUES
from tvmnn.hardware.target import Platform
from tvmnn.layers.accuracy import generate_sample_inputs
from tvmnn.runtime.program import Program
from tvmnn.schedules import Knobs
from tvmnn.tuning import builder
from tvmnn.tuning.budget import Budget
from tvmnn.tuning.search import Search
from tvmnn.tuning.task_state import SearchSetup, TaskState, Trial
from tvmnn.tuning.tasks import CACHE_PERCENT_SWEEP, SelectedPlans
from tvmnn.tuning.tuner import Job, Tuner, Update

#: Of the job's `seconds`. The kernels get the remainder.
_TIME_FRACTION = 0.5
#: With less time for each of a graph's nodes, compiling the graph would leave none for trials.
_MIN_SECONDS_PER_NODE = 0.3
#: The search ends after this many consecutive candidates whose plans were already measured.
_MAX_DUPLICATE_COUNT = 24
#: Of log(time / default time). Plans differ less than a kernel's schedules do.
_PRIOR_STDDEV = 0.12


@dataclass(frozen=True)
class _PlanBudget(Budget):
    def needs_trial(self, state: TaskState) -> bool:
        """Trials are sequential, so that each sees the plans and kernels of the earlier ones."""
        return not state.pending_steps and state.duplicate_count < _MAX_DUPLICATE_COUNT and super().needs_trial(state)


class PlanTuner(Tuner):
    """Every candidate has default kernel knobs, since records would favor the plan that they were tuned for."""

    def __init__(self, job: Job, platform: Platform) -> None:
        seconds = job.budget.seconds and job.budget.seconds * _TIME_FRACTION
        budget = _PlanBudget(job.budget.trials, seconds, job.budget.start_time)
        super().__init__(dataclasses.replace(job, budget=budget), platform, None)
        self._generated = {state: builder.GeneratedKernels() for state in self.task_states}
        self._default_digests: dict[TaskState, str] = {}
        for state in self.task_states:
            if not state.result and seconds and seconds < _MIN_SECONDS_PER_NODE * state.task.node_count:
                state.set_result("not reached")

    def select_plans(self) -> SelectedPlans:
        records = {index: state.record for state in self.task_states if state.record for index in state.task.uses}
        return self._job.tasks.select_plans(self._platform, records)

    def _create_setup(self, state: TaskState) -> SearchSetup:
        default: Knobs = dataclasses.asdict(DEFAULT_CHAIN_KNOBS)
        space = CHAIN_KNOB_VALUES | ({"barrier_percent": ()} if self._platform.threads == 1 else {})
        sweep: list[Knobs] = [{"cache_percent": percent} for percent in CACHE_PERCENT_SWEEP]
        reference = builder.Reference(generate_sample_inputs(value.info for value in state.task.graph.inputs), None)
        self._default_digests[state] = self._call_in_worker(builder.compute_plan_digest, state, {})
        return SearchSetup(Search(space, default, sweep, _PRIOR_STDDEV), reference, self._build_program(state, {}))

    def _run_trial(self, state: TaskState, setup: SearchSetup, trial: Trial) -> Update:
        digest = self._call_in_worker(builder.compute_plan_digest, state, trial.knobs)
        ratios = {earlier.plan: earlier.ratio for earlier in state.trials} | {self._default_digests[state]: 1.0}
        if digest in ratios:
            return partial(state.add_duplicate, trial.knobs, ratios[digest])
        return super()._run_trial(state, setup, Trial(knobs=trial.knobs, plan=digest))

    def _finish_search(self, state: TaskState, setup: SearchSetup) -> Update:
        if setup.search.has_initial_points and len(state.trials) < self._job.budget.trials and not state.top_candidates:
            return partial(state.set_result, "not reached")  # A record would prevent the sweep from resuming.
        return super()._finish_search(state, setup)

    def _build_program(self, state: TaskState, knobs: Knobs) -> Program:
        program, self._generated[state] = self._call_in_worker(builder.build_plan, state, knobs, self._generated[state])
        return program
