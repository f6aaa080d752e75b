"""Moves the calling thread from a little core to a big one, for the duration of a run."""

import contextlib
import ctypes
import os
import threading
from collections.abc import Callable

from tvmnn.hardware.host import get_allowed_cpus, get_little_cpus

_libc = ctypes.PyDLL(None)  # Keeps the GIL, which takes longer to release than `sched_getcpu` takes to run.
#: The threads that are running a program.
_running_threads: set[int] = set()
#: The original masks of the threads that are restricted to big cores, by native thread id.
_original_masks: dict[int, list[int]] = {}


def prefer_big_cores(call: Callable[[], object]) -> Callable[[], object]:
    """Returns `call` itself on a homogeneous machine. A run that starts on a big core does not change the mask."""
    if not (little_cpus := get_little_cpus()):
        return call
    get_current_cpu, get_thread_id = _libc.sched_getcpu, threading.get_ident

    def run_on_big_core() -> object:
        _running_threads.add(thread_id := get_thread_id())
        try:
            return _run_restricted(call, little_cpus) if get_current_cpu() in little_cpus else call()
        finally:
            _running_threads.discard(thread_id)

    return run_on_big_core


def get_process_cpus() -> list[int]:
    """Returns the main thread's affinity mask, without the restriction of a run in progress."""
    pid = os.getpid()
    # The second lookup covers a run that starts between the first and the system call.
    original, current = _original_masks.get(pid), get_allowed_cpus(pid)
    return original or _original_masks.get(pid) or current


def _run_restricted(call: Callable[[], object], little_cpus: frozenset[int]) -> object:
    """The thread stays on its core if its mask has no big core, or if other runs occupy all of those."""
    allowed, thread_id = get_allowed_cpus(), threading.get_native_id()
    big_cpus = [cpu for cpu in allowed if cpu not in little_cpus]
    if len(big_cpus) < len(_running_threads):
        return call()
    try:
        _original_masks[thread_id] = allowed
        with contextlib.suppress(OSError):  # A sandbox may forbid it.
            os.sched_setaffinity(0, big_cpus)
        return call()
    finally:
        if get_allowed_cpus() == big_cpus:  # Otherwise the user has set another mask meanwhile.
            os.sched_setaffinity(0, allowed)
        _original_masks.pop(thread_id, None)


os.register_at_fork(after_in_child=_running_threads.clear)
os.register_at_fork(after_in_child=_original_masks.clear)
