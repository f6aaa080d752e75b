"""Mock /sys and /proc trees with the values of real boards."""

import os
import platform
from dataclasses import dataclass

from tvmnn.hardware import host

NEON = ("neon",)
ARMV8_2 = (*NEON, "fullfp16", "dotprod")
I8MM = (*ARMV8_2, "i8mm")


@dataclass
class Cluster:
    midr: int
    core_count: int
    cache_kib: tuple[int, ...]  # L1 data, L1 instruction and L2.
    cpus_per_l2: int = 1
    capacity: int = 1024
    threads_per_core: int = 1


BOARDS = {
    "raspberry-pi-3": (NEON, [Cluster(0x410FD034, 4, (32, 32, 512), 4)]),
    "raspberry-pi-4": (NEON, [Cluster(0x410FD083, 4, (32, 48, 1024), 4)]),
    "raspberry-pi-5": (ARMV8_2, [Cluster(0x414FD0B1, 4, (64, 64, 512))]),
    "rk3308": (NEON, [Cluster(0x410FD042, 4, (32, 32, 256), 4)]),
    "rk3399": (NEON, [Cluster(0x410FD034, 4, (32, 32, 512), 4, 381), Cluster(0x410FD082, 2, (32, 48, 1024), 2)]),
    "rk3588": (
        ARMV8_2,
        [
            Cluster(0x412FD050, 4, (32, 32, 128), capacity=414),
            Cluster(0x414FD0B0, 2, (64, 64, 512), capacity=1002),
            Cluster(0x414FD0B0, 2, (64, 64, 512)),
        ],
    ),
    "graviton2": (ARMV8_2, [Cluster(0x413FD0C1, 64, (64, 64, 1024))]),
    "graviton3": (I8MM, [Cluster(0x411FD401, 64, (64, 64, 1024))]),
    "graviton4": (I8MM, [Cluster(0x410FD4F1, 96, (64, 64, 2048))]),
    "cortex-a510": (I8MM, [Cluster(0x411FD461, 4, (32, 32, 256), 2)]),
    "cortex-a520": (I8MM, [Cluster(0x410FD801, 4, (32, 32, 256), 2)]),
    "smt": (NEON, [Cluster(0x431F0AF1, 8, (32, 32, 256), 4, threads_per_core=4)]),
}


def clear_host_caches():
    for function in (host.host_target, host.get_little_cpus, host._read_cpu_file, host._read_cpu_quota):
        function.cache_clear()


def _describe_cpu(cpu, cluster):
    def format_group(size):
        first = cpu - cpu % size
        return f"{first}-{first + size - 1}" if size > 1 else cpu

    files = {
        "regs/identification/midr_el1": f"{cluster.midr:#018x}",
        "cpu_capacity": cluster.capacity,
        "topology/thread_siblings_list": format_group(cluster.threads_per_core),
    }
    for index, (cache_type, kib) in enumerate(zip(("Data", "Instruction", "Unified"), cluster.cache_kib, strict=True)):
        level, shared_count = (2, cluster.cpus_per_l2) if index == 2 else (1, cluster.threads_per_core)
        fields = {"level": level, "type": cache_type, "size": f"{kib}K", "shared_cpu_list": format_group(shared_count)}
        files |= {f"cache/index{index}/{name}": value for name, value in fields.items()}
    return files


def mock_board(monkeypatch, root, name, online=None, affinity=None, files=None):
    """Makes `host` detect the board `name`. `files` maps additional paths under `root` to their content."""
    features, clusters = BOARDS[name]
    cpus = dict(enumerate(cluster for cluster in clusters for _ in range(cluster.core_count)))
    online = online or list(cpus)
    files = {"cpu/online": ",".join(map(str, online)) if online != list(cpus) else f"0-{len(cpus) - 1}"} | (files or {})
    for cpu in online:
        files |= {f"cpu/cpu{cpu}/{path}": value for path, value in _describe_cpu(cpu, cpus[cpu]).items()}
    for path, value in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(f"{value}\n")
    for attribute, path in (("CPUS", "cpu"), ("CGROUPS", "cgroup"), ("OWN_CGROUPS", "own_cgroups")):
        monkeypatch.setattr(host, attribute, root / path)
    monkeypatch.setattr(host, "get_host_features", lambda: features)
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    monkeypatch.setattr(os, "cpu_count", lambda: len(online))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(affinity or online))
    clear_host_caches()
