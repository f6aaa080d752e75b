"""The process's worker threads. Their code, from `tvmnn.codegen.thread_pool`, comes with every threaded program.

TVM's own pool hangs in a forked child, and waits for a worker whose core is busy. Here the calling thread publishes
its tasks to idle workers, and itself runs every task that they have not started.

Stored programs rely on the layouts here, so a change to them needs a new format version.
"""

import ctypes
import functools
import os
import threading
from typing import Any

from tvmnn.hardware.host import count_usable_cpus, get_allowed_cpus, select_big_cpus
from tvmnn.runtime.affinity import get_process_cpus
from tvmnn.support import forks

#: Takes the pthread key of each thread's ThreadPoolContext, and returns the address of the worker loop.
INIT_THREAD_POOL = "join_workers"

_CacheLine = ctypes.c_char * 128  # Prevents false sharing, and is large enough for any pthread object.


class Worker(ctypes.Structure):
    _fields_ = (
        ("padding", _CacheLine),
        ("pending_task", _CacheLine),
        ("next", ctypes.c_void_p),
        ("wake", _CacheLine),
        ("mutex", _CacheLine),
    )


class ThreadPoolContext(ctypes.Structure):
    """The workers and the task count with which one thread parallelizes its kernels."""

    _fields_ = (("first_worker", ctypes.c_void_p), ("tasks", ctypes.c_int32))


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.threads, self.context = 0, ThreadPoolContext()


pool = _ThreadState()

_libc = ctypes.CDLL(None)
_libc.calloc.restype = ctypes.c_void_p
# One linked list runs backward through the little workers, and then through the big ones. Tasks are published from the
# last to the first along that list, so the tasks after those of the big cores reach the little workers.
_big_workers: list[int] = []
_little_workers: list[int] = []
_worker_loops: list[int] = []


def attach_module(module: Any) -> None:
    """Makes a loaded module's parallel loops use the workers."""
    if module.implements_function(INIT_THREAD_POOL):
        loop = module.get_function(INIT_THREAD_POOL)(_get_thread_key().value)
        if not _worker_loops:
            # Workers run this module's code until the process ends, so not even Python's shutdown may unload it.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(module))
            _worker_loops.append(loop)


def set_thread_count(threads: int) -> None:
    """Sets the thread count for the calling thread's kernels. Call it when `pool.threads` differs from `threads`."""
    with forks.linking:
        if _worker_loops and len(_big_workers) + len(_little_workers) < threads - 1:
            _start_workers(threads)
        little_workers = _little_workers[: max(threads - 1 - len(_big_workers), 0)]
        pool.context.first_worker, pool.context.tasks = _get_list_head(little_workers), threads
        _libc.pthread_setspecific(_get_thread_key(), ctypes.byref(pool.context))
        pool.threads = threads


@functools.cache
def _get_thread_key() -> ctypes.c_ulong:
    _libc.pthread_key_create(ctypes.byref(key := ctypes.c_ulong()), None)
    return key


def _start_workers(threads: int) -> None:
    """Workers are shared, so they use the main thread's cores. If one fails to start, callers run its tasks."""
    allowed = get_process_cpus()
    big_cpus = select_big_cpus(allowed)
    little_cpus, thread = [cpu for cpu in allowed if cpu not in big_cpus], ctypes.c_void_p()
    for task in range(1 + len(_big_workers) + len(_little_workers), max(threads, count_usable_cpus(big_cpus))):
        is_little = little_cpus and task >= len(big_cpus)
        workers, cpus = (_little_workers, little_cpus) if is_little else (_big_workers, big_cpus)
        worker = Worker.from_address(_libc.calloc(1, ctypes.sizeof(Worker)))  # Never freed, as a worker never ends.
        worker.next = _get_list_head(workers)
        _libc.pthread_cond_init(ctypes.byref(worker, Worker.wake.offset), None)
        _libc.pthread_mutex_init(ctypes.byref(worker, Worker.mutex.offset), None)
        if _libc.pthread_create(ctypes.byref(thread), None, ctypes.c_void_p(_worker_loops[0]), ctypes.byref(worker)):
            return
        if cpus != get_allowed_cpus():
            _pin_thread(thread, cpus)
        workers.append(ctypes.addressof(worker))


def _get_list_head(workers: list[int]) -> int | None:
    """Returns the last of `workers`, or else the last big worker."""
    return next(reversed(workers or _big_workers), None)


def _pin_thread(thread: ctypes.c_void_p, cpus: list[int]) -> None:
    mask = sum(1 << cpu for cpu in cpus).to_bytes(8 * (max(cpus) // 64 + 1), "little")
    _libc.pthread_setaffinity_np(thread, ctypes.c_size_t(len(mask)), mask)


def _reset_workers() -> None:
    """A forked child has no workers, and starts its own on demand."""
    _big_workers.clear()
    _little_workers.clear()
    pool.threads = 0


os.register_at_fork(after_in_child=_reset_workers)
