"""Tuning a graph whose kernels run in chains."""

import msgspec
import numpy as np
import pytest

import tvmnn as nn
from benchmarks.tuning_recovery import override_tuning_target, scale_caches
from tests.compiler.test_chains import add_convolution
from tests.graphs import make_input, make_weights
from tests.tuning.support import mock_knob_space, read_journaled_trials
from tvmnn.compiler import cpu
from tvmnn.compiler.driver import compile_graph, is_tuned, lower_graph, plan_execution
from tvmnn.compiler.plan_records import describe_plan_workload
from tvmnn.compiler.tuning_log import Record, append_line, get_user_log_directory
from tvmnn.hardware.target import Platform
from tvmnn.ir import builder as ir_builder
from tvmnn.ir.graph import Graph
from tvmnn.remote.address import Address
from tvmnn.remote.open_device import open_device
from tvmnn.runtime.device import Rotation
from tvmnn.support.errors import IgnoredKnobWarning
from tvmnn.support.serialization import to_builtins
from tvmnn.tuning import builder, task_state
from tvmnn.tuning.budget import Budget
from tvmnn.tuning.task_state import TaskState
from tvmnn.tuning.tasks import extract_plan_tasks, extract_tasks
from tvmnn.tuning.trial_runner import TrialRunner

pytestmark = pytest.mark.usefixtures("fresh_directories")

#: The tensors of `build_graph` exceed these caches.
SMALL_CACHES = {"l2_cache": 1 << 18, "shared_cache": 1 << 20, "memory_bytes_per_cycle": 1}
PLATFORM = Platform(nn.Backend.CPU_ACC, msgspec.structs.replace(nn.host_target(), **SMALL_CACHES), 2)


def build_graph():
    x = make_input(1, 512, 32, 4)
    return Graph.trace([x], [add_convolution(add_convolution(x, 32), 4)])


def append_record(workload, knobs, platform=PLATFORM):
    fields = {"workload": to_builtins(workload), "target": to_builtins(platform.target), "threads": platform.threads}
    record = Record(knobs=knobs, seconds=1.0, default_seconds=2.0, trials=1, **fields)
    append_line(get_user_log_directory() / "records.jsonl", record)


def test_band_records_reach_compiler():
    lowered, tasks = lower_graph(build_graph(), PLATFORM), extract_tasks([build_graph()], PLATFORM)
    for index, task in enumerate(tasks):
        assert task.platform.threads == 1 and task.uses[0] == -(-256 // task.operation.result.shape[1]) > 1
        TaskState(task, PLATFORM).write_record(get_user_log_directory() / "records.jsonl", {"index": index}, 0.5)
    append_record(lowered.nodes[0].operation, {"index": "whole layer"})
    assert plan_execution(lowered, PLATFORM)[1] == [{"index": 0}, {"index": 1}]


def test_band_inherits_valid_knobs_of_whole_layer(monkeypatch, capsys):
    untuned, band = compile_graph(build_graph(), PLATFORM), extract_tasks([build_graph()], PLATFORM)[0]
    space, default = builder.get_knob_space(band.graph, band.platform)
    knobs = {name: value for name, values in space.items() for value in values if value != default[name]}
    append_record(lower_graph(build_graph(), PLATFORM).nodes[0].operation, knobs | {"threaded": True})
    monkeypatch.setenv("TVMNN_DEBUG", "1")
    tuned = compile_graph(build_graph(), PLATFORM)  # An IgnoredKnobWarning would be an error.
    assert ", tuned" in capsys.readouterr().err
    assert tuned.kernels[0].name == builder.build_candidate(band.graph, band.platform, knobs).kernels[0].name
    assert tuned.kernels[0].name != untuned.kernels[0].name


def count_chains(platform):
    return sum(bool(step.chain) for step in plan_execution(lower_graph(build_graph(), platform), platform)[0].steps)


def test_plan_tuning_recovers_from_wrong_cache_sizes(monkeypatch):
    """A program's time is its arena's size, which a chain reduces. Kernels have no knobs, to save time."""
    platforms = (Platform(nn.Backend.CPU_ACC, scale_caches(PLATFORM.target, 0.5**i)) for i in range(16))
    platform = next(platform for platform in platforms if not count_chains(platform))
    monkeypatch.setattr(TrialRunner, "_measure_seconds", lambda _, executable: executable.program.arena_size * 1e-9)
    mock_knob_space(monkeypatch, "fast")
    with override_tuning_target(platform.target):
        plan, *kernels = (report := nn.tune(build_graph(), threads=1, trials=1, workers=1)).results
        assert (plan.outcome, plan.trials, plan.faults, plan.is_plan) == ("tuned", 1, [], True)
        assert [result.workload.split()[0] for result in kernels] == ["Band", "Band"] and "Chains of 2" in str(report)
        assert nn.tune(build_graph(), threads=1).results[0].outcome == "already tuned"
    assert count_chains(platform) and is_tuned(*plan_execution(lower_graph(build_graph(), platform), platform))


def test_plan_search_resumes_and_measures_each_plan_once(monkeypatch):
    """The first run's budget expires after one trial. Every plan is equally fast, and has the default's code."""
    program = compile_graph(build_graph(), PLATFORM)
    monkeypatch.setattr(builder, "build_plan", lambda *_: (program, {}))
    monkeypatch.setattr(TrialRunner, "_measure_seconds", lambda *_: 1e-3)
    mock_knob_space(monkeypatch, "fast")
    with override_tuning_target(PLATFORM.target):
        with monkeypatch.context() as patch:
            patch.setattr(Budget, "is_exhausted", lambda _, states, __: any(state.trials for state in states))
            first = nn.tune(build_graph(), threads=2, workers=1).results[0]
        (journaled,), digests = read_journaled_trials(), []
        monkeypatch.setattr(task_state, "append_line", lambda _, line: digests.append(getattr(line, "plan", None)))
        second = nn.tune(build_graph(), threads=2, trials=3, workers=1).results[0]
    assert (first.outcome, first.trials, second.outcome, second.trials) == ("not reached", 1, "default kept", 2)
    default_digest = builder.compute_plan_digest(lower_graph(build_graph(), PLATFORM), PLATFORM, {})
    assert len({default_digest, journaled.plan, *digests[:2]}) == 4


def test_plan_record_matches_other_weights_and_costs():
    workload = describe_plan_workload(lowered := lower_graph(build_graph(), PLATFORM))
    lowered.nodes[0].inputs[1].array = lowered.nodes[0].inputs[1].array + 1
    assert describe_plan_workload(lowered) == workload
    other = Platform(nn.Backend.CPU_ACC, msgspec.structs.replace(PLATFORM.target, shared_cache=64), 2)
    assert not count_chains(other)
    append_record(workload, {})
    assert count_chains(other)
    append_record(workload, {"cache_percent": 0})
    assert not count_chains(PLATFORM)
    append_record(workload, {"band_percent": 0})
    with pytest.warns(IgnoredKnobWarning, match="band_percent=0"):
        assert count_chains(PLATFORM)


def test_plan_candidates_reuse_kernels_and_are_checked(monkeypatch):
    (task,) = extract_plan_tasks([lower_graph(build_graph(), PLATFORM)], PLATFORM)
    program, generated = builder.build_plan(task.graph, PLATFORM, {}, {})
    monkeypatch.setattr(cpu, "generate_kernel", None)
    assert builder.build_plan(task.graph, PLATFORM, {}, generated)[0].kernels == program.kernels
    expected = np.linspace(-1, 1, 100, dtype=np.float32)
    assert task.describe_mismatch(expected + 1e-5, expected, 0) is None
    assert "in 1 of 100 values" in task.describe_mismatch(np.append(expected[:-1], np.float32("nan")), expected, 0)


def test_large_weights_are_timed_in_rotation():
    x = make_input(1, 256)
    first = ir_builder.matmul([x, make_weights(256, 256)], True, x.info)
    second = ir_builder.matmul([first, make_weights(256, 256, seed=1)], True, x.info)
    small_cache = Platform(nn.Backend.CPU_ACC, scale_caches(PLATFORM.target, 1 / 8))
    assert extract_tasks([Graph.trace([x], [first])], small_cache)[0].rotation is None
    (task,) = extract_tasks([Graph.trace([x], [second])], small_cache)
    assert task.rotation == Rotation(2 * 256 * 256 * 4, 1)

    device = open_device("CpuAcc", Address(), 1)
    executable, buffers = (
        device.load(compile_graph(task.graph, device.platform)),
        [device.allocate(x.info) for _ in "xy"],
    )
    buffers[0].write(np.ones(x.shape, np.float32))
    for _ in range(3):
        buffers[1].fill(0)
        assert executable.measure_timing(buffers, 1, 0, None, Rotation(3 << 18, 2)).seconds[0] > 0
        np.testing.assert_allclose(buffers[1].read()[0], make_weights(256, 256).array.sum(1), atol=1e-4)
