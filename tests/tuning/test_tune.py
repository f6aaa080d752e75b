import contextlib
import json
import os
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest

import tvmnn as nn
from tests.graphs import get_kernel, get_platform, list_kernel_operations
from tests.remote.support import MEAN, TVMNN, assert_processes_exit, wait_until
from tests.support import ROOT, assert_outputs_match, make_operation, make_workload, run_workload
from tests.tuning.support import (
    POOL,
    find_knobs,
    get_tuning_platform,
    make_record,
    mock_knob_space,
    read_journaled_trials,
)
from tvmnn.compiler.driver import lower_graph
from tvmnn.compiler.tuning_log import Record, append_line, find_record, get_user_log_directory, read_lines
from tvmnn.layers.accuracy import make_random_values
from tvmnn.models.loading import read_graph
from tvmnn.tuning import trial_runner

pytestmark = pytest.mark.usefixtures("fresh_directories")

JOB = """
[[workload]]
layer = "Transpose"
input = { shape = [1, 20, 20, 3], data_type = "FLOAT32" }
parameters = { dim_mappings = [0, 3, 1, 2] }
"""


def test_each_failure_costs_one_trial(monkeypatch):
    mock_knob_space(monkeypatch, "slow", "crash", "hang", "nothing", "compiler crash", "refused", "fast")
    monkeypatch.setattr(trial_runner, "HANG_TIMEOUT_SECONDS", 2)
    existing_processes = psutil.Process().children(recursive=True)
    report = nn.tune(POOL, threads=1)
    (result,) = report.results
    assert (result.outcome, result.knobs, result.trials) == ("tuned", {"kind": "fast"}, 6)
    assert len(result.faults) == 5 and not any("open the device again" in error for error in result.faults)
    for reason in ("crashed with SIGSEGV", "timed out after", "differs from CpuRef", "exit status 3", "not like this"):
        assert sum(reason in error for error in result.faults) == 1
    assert "Pool QASYMM_S8" in str(report) and f"{result.speedup:.2f}×" in str(report)
    assert find_knobs(get_kernel(POOL), get_tuning_platform()) == {"kind": "fast"} and not read_journaled_trials()
    assert_processes_exit(set(psutil.Process().children(recursive=True)) - set(existing_processes))

    (second,) = nn.tune(POOL, threads=1).results
    assert (second.outcome, second.trials, second.knobs) == ("already tuned", 0, result.knobs)


def test_unconfirmed_speedup_is_discarded(monkeypatch):
    mock_knob_space(monkeypatch, "fast", "slow")
    monkeypatch.setattr(trial_runner.TrialRunner, "run_trial", lambda *_: 0.5)
    (result,) = nn.tune(POOL, threads=1, workers=1).results
    assert (result.outcome, result.speedup) == ("default kept", 1)
    assert find_record(get_kernel(POOL), get_tuning_platform()).knobs == {}


def test_incorrect_default_fails_without_record(monkeypatch):
    mock_knob_space(monkeypatch, "nothing", "fast")
    (result,) = nn.tune(POOL, threads=1, workers=1).results
    assert result.outcome == "failed" and "differs from CpuRef" in result.faults[0]
    assert find_record(get_kernel(POOL), get_tuning_platform()) is None


def test_estimated_record_seeds_search_and_is_replaced(monkeypatch):
    mock_knob_space(monkeypatch, "slow", *(f"slow {index}" for index in range(50)), "fast")
    append_line(get_user_log_directory() / "old.jsonl", make_record(POOL, {"kind": "fast"}, origin="estimated"))
    (result,) = nn.tune(POOL, threads=1, trials=1, workers=1).results
    assert (result.outcome, result.knobs) == ("tuned", {"kind": "fast"})
    assert find_record(get_kernel(POOL), get_tuning_platform()).origin == "measured"


def test_workload_threads_and_explicit_log(tmp_path):
    append_line(get_user_log_directory() / "old.jsonl", old := make_record(POOL, {}))
    workload = make_workload(nn.NeonWorkloadFactory(threads=1), POOL)
    (result,) = nn.tune([workload, workload], trials=4, log=tmp_path / "new" / "log.jsonl").results
    assert (result.trials, result.faults) == (4, [])
    (record,) = read_lines(tmp_path / "new" / "log.jsonl", Record)
    assert (record.key, record.knobs) == (old.key, result.knobs)
    assert find_record(get_kernel(POOL), get_tuning_platform()).seconds == old.seconds

    append_line(get_user_log_directory() / "old.jsonl", record)
    values = make_random_values(POOL.inputs[0], np.random.default_rng(0))
    tuned, expected = (
        run_workload(factory_type(threads=1), POOL, values)
        for factory_type in (nn.NeonWorkloadFactory, nn.RefWorkloadFactory)
    )
    assert_outputs_match(POOL, tuned, expected)


def test_cpu_contention_writes_no_record(monkeypatch):
    large = make_operation(POOL.parameters, POOL.inputs[0].with_shape((1, 128, 128, 64)))
    monkeypatch.setattr(trial_runner, "BUSY_TIMEOUT_SECONDS", 0)
    with contextlib.ExitStack() as stack:
        for cpu in psutil.Process().cpu_affinity() * 2:
            busy_process = stack.enter_context(
                psutil.Popen([sys.executable, "-c", "import signal\nsignal.alarm(120)\nwhile True: pass"])
            )
            stack.callback(busy_process.kill)
            busy_process.cpu_affinity([cpu])
        (result,) = nn.tune(large, threads=2, workers=1).results
    assert result.outcome == "too busy" and not list(get_user_log_directory().glob("*"))


def test_every_model_kernel_gets_record(monkeypatch, test_data):
    mock_knob_space(monkeypatch, "slow", "fast")
    path = test_data / "models" / "tiny_ad01_int8.tflite"
    report = nn.tune(path, threads=1, seconds=600)
    assert {result.outcome for result in report.results} <= {"tuned", "default kept"}
    kernels = list_kernel_operations(lower_graph(read_graph(path), get_platform()))
    assert sum(result.uses for result in report.results) == len(kernels)
    assert all(find_record(kernel, get_tuning_platform()) for kernel in kernels)


def test_expired_budget_writes_no_record():
    (result,) = nn.tune(POOL, threads=1, seconds=1e-3).results
    assert result.outcome == "not reached" and find_record(get_kernel(POOL), get_tuning_platform()) is None


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_interrupted_job_cleans_up_and_resumes(tmp_path, signal_number):
    (tmp_path / "job.toml").write_text(JOB)
    command = [*TVMNN, "tune", tmp_path / "job.toml", "--threads", "1", "--workers", "1", "--json"]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        wait_until(lambda: len(read_journaled_trials()) >= 2)
        descendants = psutil.Process(process.pid).children(recursive=True)
        # A terminal sends Ctrl-C to the whole group.
        (os.killpg if signal_number is signal.SIGINT else os.kill)(process.pid, signal_number)
        assert process.stderr.read().strip() == ("tvmnn: interrupted" if signal_number is signal.SIGINT else "")
    assert_processes_exit(descendants)
    finished_trials = read_journaled_trials()
    assert not any(trial.fault for trial in finished_trials)
    if signal_number is signal.SIGINT:
        output = subprocess.run(
            [*command, "--trials", str(len(finished_trials) + 1)], cwd=ROOT, capture_output=True, check=True
        )
        assert [result["trials"] for result in json.loads(output.stdout)["results"]] == [1]
        assert read_lines(get_user_log_directory() / "records.jsonl", Record)[0].trials == len(finished_trials) + 1


SCRIPT = """
import tvmnn as nn
from tests.remote.support import MEAN
from tvmnn.ir.ops.map_reduce import MapReduce
from tvmnn.schedules.cpu.reduction import ReductionSchedule
from tvmnn.schedules.cpu.rules import SCHEDULES

print("started")


class CustomSchedule(ReductionSchedule):
    def define_knobs(self):
        return {name: (value, [value]) for name, (value, _) in super().define_knobs().items()} | {"own": (0, [0, 1, 2])}


SCHEDULES[MapReduce].insert(0, CustomSchedule)
print(nn.tune(MEAN, threads=1, workers=1).trials)
"""


def test_custom_schedule_in_script_without_main_guard(tmp_path):
    (tmp_path / "script.py").write_text(f"import sys; sys.path.insert(0, {str(ROOT)!r})\n{SCRIPT}")
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    process = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert process.stdout.split() == ["started", "2"], process.stderr


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"trials": 0}, "trials must be"),
        ({"trials": 1.5}, "trials must be"),
        ({"seconds": float("nan")}, "seconds must be"),
        ({"wait": None}, "wait must be"),
        ({"threads": -1}, "threads must be"),
        ({"backend": "CpuRef"}, "no knobs"),
        ({"device": []}, "empty"),
        ({"device": "board"}, "not of the form"),
        ({"log": "job.toml"}, "jsonl"),
        ({"log": "/dev/null/log.jsonl"}, "cannot write"),
    ],
)
def test_invalid_options(options, reason):
    with pytest.raises(nn.Error, match=reason):
        nn.tune(MEAN, **options)


def test_mixed_backends_require_backend_option():
    workloads = [
        make_workload(factory_type(), MEAN) for factory_type in (nn.RefWorkloadFactory, nn.NeonWorkloadFactory)
    ]
    with pytest.raises(nn.InvalidArgumentError, match="pass backend="):
        nn.tune(workloads)
