"""Detects this machine's target record, without the compiler."""

import contextlib
import ctypes
import functools
import itertools
import os
import platform
import re
import sys
from pathlib import Path
from typing import cast

import msgspec
from numpy._core._multiarray_umath import __cpu_features__ as numpy_features  # type: ignore[import-not-found]

from tvmnn.hardware.records import find_target, list_targets
from tvmnn.hardware.target import FEATURES, CpuTarget
from tvmnn.support.errors import BackendUnavailableError
from tvmnn.support.integers import ceil_div

CPUS = Path("/sys/devices/system/cpu")
CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")

# NumPy queries the processor directly, so unlike /proc/cpuinfo it is correct under an emulator.
_NUMPY_NAMES = {"neon": "ASIMD", "fullfp16": "ASIMDHP", "dotprod": "ASIMDDP", "fma": "FMA3"}
_AT_HWCAP2, _HWCAP2_I8MM = 26, 1 << 13


@functools.cache
def get_host_features() -> tuple[str, ...]:
    def has_feature(feature: str) -> bool:
        if feature == "i8mm":
            return sys.platform == "linux" and bool(ctypes.CDLL(None).getauxval(_AT_HWCAP2) & _HWCAP2_I8MM)
        return bool(numpy_features.get(_NUMPY_NAMES.get(feature, feature.upper().replace(".", ""))))

    return tuple(filter(has_feature, FEATURES[_get_family()]))


@functools.cache
def host_target() -> CpuTarget:
    """The closest built-in record, updated with the attributes detected on this machine."""
    online = _list_online_cpus()
    big_cores, capacities = select_big_cpus(online), list(map(_read_capacity, online))
    base = _find_base_record(big_cores[0])
    caches, shared_cache = _read_cache_sizes(big_cores[0])
    return msgspec.structs.replace(
        base,
        name=_get_x86_name() or base.name,
        triple="arm64-apple-macosx11.0" if sys.platform == "darwin" else base.triple,
        features=get_host_features(),
        instruction_cache=caches.get(("1", "Instruction"), base.instruction_cache),
        l1_cache=caches.get(("1", "Data"), base.l1_cache),
        l2_cache=caches.get(("2", "Unified"), base.l2_cache),
        shared_cache=shared_cache or base.shared_cache,
        cores=min(len(big_cores), _read_cpu_quota()),
        little_cores=len(online) - len(big_cores),
        little_capacity=max(round(min(capacities) / max(capacities), 2), 0.01) if big_cores != online else 1.0,
    )


def get_target_for_threads(threads: int) -> CpuTarget:
    """The host's target. If `threads` may need little cores, its core counts are those of the affinity mask."""
    target = host_target()
    if not target.little_cores or threads <= min(big_count := len(get_big_cpus()), target.cores):
        return target
    return msgspec.structs.replace(target, cores=big_count, little_cores=len(get_allowed_cpus()) - big_count)


@functools.cache
def get_little_cpus() -> frozenset[int]:
    online = _list_online_cpus()
    return frozenset(online).difference(select_big_cpus(online))


@functools.cache
def is_emulated() -> bool:
    """Whether this process runs under qemu's user mode, where timings are meaningless."""
    # qemu resolves the first path to the emulated program, and passes the second to the kernel.
    emulated_path, kernel_path = Path("/proc/self/exe"), Path("/proc/thread-self/exe")
    return kernel_path.exists() and emulated_path.readlink() != kernel_path.readlink()


def get_allowed_cpus(thread: int = 0) -> list[int]:
    """The CPUs in the affinity mask of `thread`, which defaults to the calling thread."""
    if sys.platform == "linux":
        return sorted(os.sched_getaffinity(thread))
    return list(range(os.cpu_count() or 1))


def get_big_cpus() -> list[int]:
    return select_big_cpus(get_allowed_cpus())


def select_big_cpus(cpus: list[int]) -> list[int]:
    # Big clusters differ slightly in capacity (RK3588), and little ones are more than 25% lower.
    capacities = list(map(_read_capacity, cpus))
    threshold = 0.75 * max(capacities)
    return [cpu for cpu, capacity in zip(cpus, capacities, strict=True) if capacity >= threshold]


def default_threads() -> int:
    return count_usable_cpus(get_big_cpus())


def count_usable_cpus(cpus: list[int] | None = None) -> int:
    """How many of `cpus`, by default the affinity mask's, can run concurrently within the cgroup's quota."""
    return min(len(cpus or get_allowed_cpus()), _read_cpu_quota())


def read_kernel_file(path: Path) -> str:
    """The value in a file under /sys or /proc, or "" if this kernel does not provide it."""
    with contextlib.suppress(OSError):
        return path.read_text(errors="replace").strip("\0\n ")
    return ""


@functools.cache
def _read_cpu_quota() -> int:
    """The lowest quota of this process's cgroup and its ancestors, in CPUs, rounded up."""
    quotas = [sys.maxsize]
    for controllers, group in re.findall(r"^\d+:([^:]*):/(.*)", read_kernel_file(OWN_CGROUPS), re.M):
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Version 2 names no controllers, and has one hierarchy.
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        mounts = {controllers, controllers and "cpu"}
        # A container may have its own cgroup mounted as the root, which is the last ancestor.
        for mount, ancestor in itertools.product(mounts, (Path(group), *Path(group).parents)):
            limit = " ".join(read_kernel_file(CGROUPS / mount / ancestor / name) for name in names)
            if match := re.fullmatch(r"(\d+) (\d+)", limit):
                quotas.append(ceil_div(int(match[1]), int(match[2])))
    return min(quotas)


def _get_family() -> str:
    family = {"x86_64": "x86", "aarch64": "arm_cpu", "arm64": "arm_cpu"}.get(platform.machine())
    if family is None:
        raise BackendUnavailableError(f"tvmnn runs on 64-bit Arm and x86, and this machine is {platform.machine()}")
    return family


def _find_base_record(cpu: int) -> CpuTarget:
    if _get_family() == "x86":
        levels = (cast(CpuTarget, find_target(name)) for name in ("x86-avx512", "x86-avx2", "x86-sse2"))
        return next(level for level in levels if set(level.features) <= set(get_host_features()))
    midr = int(_read_cpu_file(cpu, "regs/identification/midr_el1") or "0", 16)
    part_id = (midr >> 24 & 0xFF) << 12 | midr >> 4 & 0xFFF
    cores = (record for record in list_targets() if isinstance(record, CpuTarget) and record.name == record.cpu)
    return next((core for core in cores if core.part == part_id), cast(CpuTarget, find_target("aarch64")))


def _get_x86_name() -> str:
    """For example, authenticamd-26-2. Cloud machines often have generic marketing names."""
    if _get_family() != "x86" or sys.platform != "linux":
        return ""
    with open("/proc/cpuinfo") as file:
        return "-".join(re.findall(r"^(?:vendor_id|cpu family|model)\s*: (\w+)", file.read(512), re.M)[:3]).lower()


def _list_online_cpus() -> list[int]:
    online = _parse_cpu_list(read_kernel_file(CPUS / "online"))
    return online or sorted(int(path.name[3:]) for path in CPUS.glob("cpu[0-9]*")) or get_allowed_cpus()


def _read_capacity(cpu: int) -> int:
    return int(_read_cpu_file(cpu, "cpu_capacity") or 0) or 1


def _read_cache_sizes(cpu: int) -> tuple[dict[tuple[str, str], int], int]:
    """The cache bytes per core, by level and type, and the size of the largest cache that several cores share.

    The hardware threads of a core count once.
    """
    sizes, threads_per_core = {}, len(_parse_cpu_list(_read_cpu_file(cpu, "topology/thread_siblings_list"))) or 1
    shared_size = 0
    for index in range(4):
        level, cache_type, size, shared_cpus = (
            _read_cpu_file(cpu, f"cache/index{index}/{name}") for name in ("level", "type", "size", "shared_cpu_list")
        )
        if re.fullmatch(r"[1-9]\d*K", size):
            core_count = ceil_div(len(_parse_cpu_list(shared_cpus)), threads_per_core) or 1
            sizes[level, cache_type] = (int(size[:-1]) << 10) // core_count
            if core_count > 1 or level == "3":
                shared_size = max(shared_size, int(size[:-1]) << 10)
    return sizes, shared_size


def _parse_cpu_list(text: str) -> list[int]:
    """Linux writes a set of CPU ids as, for example, 0,4-7."""
    ranges = re.findall(r"(\d+)(?:-(\d+))?", text)
    return [cpu for first, last in ranges for cpu in range(int(first), int(last or first) + 1)]


@functools.cache
def _read_cpu_file(cpu: int, name: str) -> str:
    return read_kernel_file(CPUS / f"cpu{cpu}" / name)
