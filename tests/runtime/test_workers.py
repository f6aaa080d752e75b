"""Threaded kernels under application threads and forks. Each test runs in a subprocess, because failures hang."""

import pytest

from tests.support import run_python

PRELUDE = """
import ctypes, multiprocessing, os, signal, sys, threading, time
from concurrent.futures import ThreadPoolExecutor
import numpy as np
import tvmnn as nn
from tests.support import make_operation, make_workload

info = nn.TensorInfo((1024, 1024), nn.DataType.FLOAT32)
operation = make_operation(nn.TransposeDescriptor([1, 0]), info)

def check(seed, workload=None):
    workload = workload or make_workload(nn.NeonWorkloadFactory(threads=1 + seed % 2), operation)
    (x,), (y,) = workload.get_data().inputs, workload.get_data().outputs
    x.copy_in_from(values := np.random.default_rng(seed).random(info.shape, np.float32))
    for _ in range(5):
        workload.execute()
    return bool((y.numpy() == values.T).all())
"""


def test_concurrent_construction_and_execution():
    assert run_python(PRELUDE + "print(all(ThreadPoolExecutor(4).map(check, range(12))))") == "True\n"


def test_worker_contention_loses_no_task():
    """Four tasks per loop, so that some find no idle worker. Each run uses new values, to expose stale output."""
    code = """
from tvmnn.compiler import compile_graph
from tvmnn.ir.graph import Graph
from tvmnn.runtime.cpu import CpuDevice

device, info = CpuDevice(nn.Backend.CPU_ACC, 4), info.with_shape((256, 256))
program = compile_graph(Graph.of(make_operation(operation.parameters, info)), device.platform)
assert program.kernels[0].threaded

def run_repeatedly(seed):
    x, y = device.allocate(info), device.allocate(info)
    call = device.load(program).bind([x, y])
    for value in range(2000):
        x.array.fill(value)
        call()
        assert (y.array == value).all()

list(ThreadPoolExecutor(3).map(run_repeatedly, range(3)))
print(len(os.listdir("/proc/self/task")) > 3)
"""
    assert run_python(PRELUDE + code) == "True\n"


@pytest.mark.parametrize("forking", ["fork()", "ThreadPoolExecutor().submit(fork).result()"])
def test_forked_child_runs_inherited_workload(forking):
    code = f"""
workload = make_workload(nn.NeonWorkloadFactory(threads=2), operation)

def fork():
    assert check(1, workload)
    time.sleep(0.1)  # The workers go to sleep.
    if not os.fork():
        right = check(2, workload) and check(3)
        print(right, len(os.listdir("/proc/self/task")) > 1 or nn.default_threads() == 1, flush=True)
        ctypes.CDLL(None).exit(0) if threading.current_thread() is not main else sys.exit(0)

main = threading.current_thread()
{forking}
print(os.wait()[1], check(4, workload))
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(all(pool.map(check, range(4))))
"""
    assert run_python(PRELUDE + code) == "True True\n0 True\nTrue\n"


def test_fork_during_compilation(fresh_directories):
    """Another thread imports the compiler, compiles, links and runs during the fork. The child does the same."""
    code = """
def keep_busy():
    while not stop.is_set():
        check(1)

stop = threading.Event()
(thread := threading.Thread(target=keep_busy)).start()
for seed in (0, *[1] * 5):
    time.sleep(0.1)
    if not (child := os.fork()):
        signal.alarm(60)
        sys.exit(not check(seed))
    print(os.waitpid(child, 0)[1], end=" ", flush=True)  # The other thread starts processes too.
stop.set()
"""
    assert run_python(PRELUDE + code) == "0 " * 6


def test_fork_during_model_run(test_data):
    """Stateful models serialize their runs, and named inputs look up the program under a lock."""
    code = f"""
model = nn.load({str(test_data / "models" / "mnist_lstm_f32.tflite")!r})
inputs = {{name: np.ones(info.shape, info.dtype) for name, info in model.inputs.items()}}
(expected,) = model.run(inputs)

def keep_busy():
    while True:
        model.run(inputs)

threading.Thread(target=keep_busy, daemon=True).start()
for _ in range(10):
    time.sleep(0.01)
    if not os.fork():
        signal.alarm(60)
        model.reset_state()
        sys.exit(not (model.run(inputs)[0] == expected).all())
    print(os.wait()[1], end=" ", flush=True)
os._exit(0)
"""
    assert run_python(PRELUDE + code) == "0 " * 10


def test_fork_resets_locks_of_other_threads():
    code = """
from tvmnn.support import forks
other_lock, own_lock = forks.create_lock(), forks.create_lock()
ThreadPoolExecutor().submit(other_lock.acquire).result()
with own_lock:
    child = os.fork()
if not child:
    sys.exit(not other_lock.acquire(blocking=False))
print(os.wait()[1], other_lock.acquire(blocking=False))
"""
    assert run_python(PRELUDE + code) == "0 False\n"


def test_fork_timeout_disables_compilation_in_child(fresh_directories):
    """Cached programs still load and run there, and the parent is unaffected."""
    code = """
from tvmnn.support import forks
assert check(1)
forks.FORK_TIMEOUT_SECONDS = 0.1
(compiler_thread := ThreadPoolExecutor(1)).submit(forks.compiling.__enter__).result()
if not os.fork():
    signal.alarm(60)
    try:
        print(check(1), flush=True)
        make_workload(nn.RefWorkloadFactory(), operation)
    except nn.CompileError as error:
        print("forked while another thread was compiling" in str(error), flush=True)
    os._exit(0)
compiler_thread.submit(forks.compiling.__exit__).result()
print(os.wait()[1], check(0))
"""
    assert run_python(PRELUDE + code) == "True\nTrue\n0 True\n"


def test_idle_workers_sleep_and_outlive_program():
    code = """
import gc, pathlib
before = set(os.listdir("/proc/self/task"))
assert check(1)
gc.collect()
workers = [pathlib.Path("/proc/self/task", tid, "status") for tid in set(os.listdir("/proc/self/task")) - before]
signal.alarm(60)
while not all("(sleeping)" in status.read_text() for status in workers):
    time.sleep(0.01)
print(len(workers) >= nn.default_threads() - 1, check(3))
"""
    assert run_python(PRELUDE + code) == "True True\n"


def test_pinned_caller_does_not_pin_workers():
    code = """
workload, before = make_workload(nn.NeonWorkloadFactory(threads=2), operation), set(os.listdir("/proc/self/task"))
with ThreadPoolExecutor(1, initializer=os.sched_setaffinity, initargs=(0, {min(os.sched_getaffinity(0))})) as pinned:
    assert pinned.submit(check, 1, workload).result()
    workers = set(os.listdir("/proc/self/task")) - before - {str(pinned.submit(threading.get_native_id).result())}
print(all(len(os.sched_getaffinity(int(tid))) == nn.default_threads() for tid in workers))
"""
    assert run_python(PRELUDE + code) == "True\n"


def test_process_affinity_is_preserved():
    code = """
os.sched_setaffinity(0, cpus := {max(os.sched_getaffinity(0))})
print(nn.default_threads(), check(1), os.sched_getaffinity(0) == cpus)
"""
    assert run_python(PRELUDE + code) == "1 True True\n"


def test_caller_migrates_from_little_core():
    """Every CPU except the last counts as little, and the thread is on the first when each run starts."""
    code = """
from tvmnn.hardware import host
cpus, set_mask, masks = host.get_allowed_cpus(), os.sched_setaffinity, []
host._read_capacity = lambda cpu: 1024 if cpu == cpus[-1] else 400
host.host_target.cache_clear()
from tvmnn.runtime import affinity
affinity._libc.sched_getcpu = lambda: cpus[0]
os.sched_setaffinity = lambda pid, mask: (masks.append(mask), set_mask(pid, mask))
print(check(1), masks == [cpus[-1:], cpus] * 5 * (len(cpus) > 1), host.get_allowed_cpus() == cpus, nn.default_threads())
"""
    assert run_python(PRELUDE + code) == "True True True 1\n"
