"""Runs a tuning job. For each platform that connects, it tunes the graphs' plans, and then their kernels."""

import dataclasses
import time

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from tvmnn.hardware.target import Platform
from tvmnn.support.errors import InvalidArgumentError
from tvmnn.tuning.plan_tuner import PlanTuner
from tvmnn.tuning.report import TuningReport
from tvmnn.tuning.tuner import POLL_SECONDS, Job, Tuner


def run_job(job: Job, show_progress: bool) -> TuningReport:
    tuners: dict[Platform, list[Tuner]] = {}
    try:
        job.device_pool.connect_devices()  # Before the progress bar, because ssh may prompt for a password.
        if missing := job.targets - {platform.target for platform in job.device_pool.count_devices()}:
            raise InvalidArgumentError(
                f"the workloads are for {missing.pop().name}, which is not the device that tuning opens: "
                "choose a GPU with TVMNN_OPENCL_DEVICE and TVMNN_OPENCL_TARGET"
            )
        _monitor_job(job, tuners, show_progress)
    finally:
        for tuner in _list_tuners(tuners):
            tuner.request_stop()
        job.process_pool.close()
        job.device_pool.close()
        for tuner in _list_tuners(tuners):
            tuner.join_threads()
    for tuner in _list_tuners(tuners):
        if tuner.failure:
            raise tuner.failure
    results = [state.result for tuner in _list_tuners(tuners) for state in tuner.task_states if state.result]
    return TuningReport(results, job.budget.elapsed)


def _monitor_job(job: Job, tuners: dict[Platform, list[Tuner]], show_progress: bool) -> None:
    console = Console(stderr=True)
    columns = (BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    hidden = not (show_progress and console.is_terminal)
    with Progress(*columns, console=console, transient=True, disable=hidden, refresh_per_second=2) as progress:
        bar = progress.add_task("Tuning", total=1)
        while True:
            device_counts = job.device_pool.count_devices()
            for platform, board_count in device_counts.items():
                _advance_phase(job, platform, phases := tuners.setdefault(platform, []))
                phases[-1].start_threads(board_count)
            if all(last.failure or (last.is_done and not isinstance(last, PlanTuner)) for *_, last in tuners.values()):
                return
            states = [state for tuner in _list_tuners(tuners) for state in tuner.task_states]
            done_count = sum(bool(state.result) for state in states)
            trial_count = sum(len(state.trials) for state in states)
            device_count = sum(device_counts.values())
            text = f"{trial_count} trials, {done_count} of {len(states)} workloads done, on {device_count} device(s)"
            progress.update(bar, completed=job.budget.compute_progress(states), description=text)
            time.sleep(POLL_SECONDS)


def _advance_phase(job: Job, platform: Platform, phases: list[Tuner]) -> None:
    """Appends the platform's next tuner to `phases` once the previous one is done."""
    if not phases:
        phases.append(PlanTuner(job, platform))
    if isinstance(last := phases[-1], PlanTuner) and last.is_done and not last.failure:
        plans = last.select_plans()
        phases.append(Tuner(dataclasses.replace(job, budget=job.budget.get_remainder()), platform, plans))


def _list_tuners(tuners: dict[Platform, list[Tuner]]) -> list[Tuner]:
    return [tuner for phases in tuners.values() for tuner in phases]
