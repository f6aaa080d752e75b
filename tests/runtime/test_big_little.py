"""Work splitting and thread placement on boards whose cores differ in capacity."""

import ctypes
import os
import threading
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest

import tvmnn as nn
from tests.compiler.test_chains import MEMORY_BOUND, add_convolution, run_between_guard_pages
from tests.graphs import make_input, make_random_inputs, run_graph
from tests.hardware.boards import clear_host_caches, mock_board
from tvmnn.compiler.chains.planner import ChainKnobs
from tvmnn.compiler.driver import lower_graph
from tvmnn.compiler.link import build_program
from tvmnn.compiler.plan import ExecutionPlan
from tvmnn.hardware.target import Platform
from tvmnn.hardware.task_split import TaskSplit
from tvmnn.ir.graph import Graph
from tvmnn.remote.service import Service
from tvmnn.runtime import affinity, workers
from tvmnn.runtime.local import open_local_device

LITTLE_CPUS, BIG_CPUS = [0, 1, 2, 3], [4, 5, 6, 7]


@pytest.fixture
def open_board(monkeypatch, tmp_path):
    """Returns a function that mocks a board. Its result holds the calling thread's CPU, and each mask that it had."""

    def open_mock_board(name="rk3588", mask=range(8), cpu=0):
        mock_board(monkeypatch, tmp_path, name)
        thread = SimpleNamespace(masks=[list(mask)], cpu=cpu)
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(thread.masks[-1]))
        monkeypatch.setattr(os, "sched_setaffinity", lambda _, cpus: thread.masks.append(list(cpus)))
        monkeypatch.setattr(affinity, "_libc", SimpleNamespace(sched_getcpu=lambda: thread.cpu))
        return thread

    yield open_mock_board
    clear_host_caches()


@pytest.mark.parametrize(
    ("board", "mask", "threads", "expected"),
    [
        ("rk3588", range(8), None, TaskSplit(4)),
        ("rk3588", range(8), 8, TaskSplit(4, 4, 0.4)),
        ("rk3588", [0, 1, 6], 3, TaskSplit(1, 2, 0.4)),
        ("rk3399", range(6), 5, TaskSplit(2, 3, 0.37)),
        ("rk3399", range(4), None, TaskSplit(4)),
        ("raspberry-pi-5", range(4), 4, TaskSplit(4)),
    ],
)
def test_task_split_follows_affinity_mask(open_board, board, mask, threads, expected):
    open_board(board, mask)
    platform = open_local_device(nn.Backend.CPU_ACC, threads).platform
    assert TaskSplit.from_target(platform.target, platform.threads) == expected
    assert Service().open("CpuAcc", threads).platform == platform


def test_work_is_proportional_to_capacity():
    split = TaskSplit.from_target(nn.find_target("rk3588"), 8)
    assert split.compute_chunk_sizes(56) == (10, 4) and list(map(len, split.split_rows(56))) == [10] * 4 + [4] * 4
    assert split.compute_chunk_sizes(split.block_count) == (3, 1) and split.compute_chunk_sizes(4) == (1, 0)
    assert all(4 * sum(split.compute_chunk_sizes(extent)) >= extent for extent in range(200))


def build_graph():
    x = make_input(1, 601, 9, 8)
    y = add_convolution(add_convolution(x, 16, 3), 16, 3, groups=16)
    return Graph.trace([x], [add_convolution(y, 8, 3, 2), y])


@pytest.mark.parametrize("cache_percent", [0, 100])
def test_unequal_tasks_give_reference_results(cache_percent):
    target = msgspec.structs.replace(MEMORY_BOUND, cores=2, little_cores=2, little_capacity=0.3, l2_cache=1 << 17)
    graph, platform = build_graph(), Platform(nn.Backend.CPU_ACC, target, 4)
    plan = ExecutionPlan(lower_graph(graph, platform), platform, ChainKnobs(cache_percent, band_percent=1))
    strips = [step.chain.rows[-1] for step in plan.steps if step.chain]
    assert bool(strips) == bool(cache_percent) and all(len(rows[0]) > 2 * len(rows[2]) for rows in strips)
    inputs = make_random_inputs(graph)
    for actual, expected in zip(run_between_guard_pages(plan, inputs, True), run_graph(graph, inputs), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=0, atol=3e-5 * np.abs(expected).max())


def test_little_cores_do_not_change_default_code():
    x, rk3588 = make_input(1, 45, 32, 16), nn.find_target("rk3588")
    graph, kernels = Graph.trace([x], [add_convolution(x, 32)]), []
    for target, threads in ((rk3588, 4), (msgspec.structs.replace(rk3588, little_cores=0), 4), (rk3588, 8)):
        plan = ExecutionPlan(lower_graph(graph, platform := Platform(nn.Backend.CPU_ACC, target, threads)), platform)
        kernels.append(build_program(plan, [{"threaded": True}]).kernels)
    assert kernels[0] == kernels[1] != kernels[2]


def test_each_task_reaches_worker_of_its_core_class(open_board, monkeypatch):
    """No thread starts: each worker's address serves as its thread handle."""
    open_board()
    masks = {}

    def create_thread(handle, attributes, loop, worker):
        handle._obj.value = ctypes.addressof(worker._obj)

    monkeypatch.setattr(workers._libc, "pthread_create", create_thread)
    monkeypatch.setattr(workers._libc, "pthread_setspecific", lambda *_: 0)
    monkeypatch.setattr(workers, "_pin_thread", lambda handle, cpus: masks.update({handle.value: cpus}))
    for name, value in {"_big_workers": [], "_little_workers": [], "_worker_loops": [1]}.items():
        monkeypatch.setattr(workers, name, value)
    monkeypatch.setattr(workers, "pool", workers._ThreadState())
    for threads, little_count in ((4, 0), (6, 2), (8, 4), (5, 1), (2, 0)):
        workers.set_thread_count(threads)
        address, listed_masks = workers.pool.context.first_worker, []
        while address:
            listed_masks.append(masks[address])
            address = workers.Worker.from_address(address).next
        assert listed_masks == [LITTLE_CPUS] * little_count + [BIG_CPUS] * 3


@pytest.mark.parametrize(
    ("mask", "cpu", "run_mask"), [(range(8), 0, BIG_CPUS), ([1, 6], 1, [6]), (range(8), 5, None), ([0, 1], 0, None)]
)
def test_caller_is_restricted_only_during_run(open_board, mask, cpu, run_mask):
    thread = open_board(mask=mask, cpu=cpu)
    run = affinity.prefer_big_cores(lambda: (thread.masks[-1], affinity.get_process_cpus()))
    is_main_thread = threading.get_native_id() == os.getpid()
    assert run() == (run_mask or list(mask), run_mask if run_mask and not is_main_thread else list(mask))
    assert thread.masks == [list(mask), *([run_mask, list(mask)] if run_mask else [])]


def test_mask_is_restored_after_error_unless_user_changed_it(open_board):
    thread = open_board()
    with pytest.raises(ZeroDivisionError):
        affinity.prefer_big_cores(lambda: 1 / 0)()
    assert thread.masks[-1] == LITTLE_CPUS + BIG_CPUS
    affinity.prefer_big_cores(lambda: os.sched_setaffinity(0, [2]))()
    assert thread.masks[-1] == [2]


def test_caller_stays_on_little_core_while_big_cores_are_busy(open_board, monkeypatch):
    thread = open_board()
    monkeypatch.setattr(affinity, "_running_threads", {1, 2, 3, 4})
    affinity.prefer_big_cores(lambda: None)()
    assert len(thread.masks) == 1
