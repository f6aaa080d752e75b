"""The model of memory traffic that schedules and chains share. It does not need TVM."""

from tvmnn.hardware.target import CpuTarget

#: Prefetchers hide the remainder of the time to fill the L2 cache.
_EXPOSED_L2_FILL = 0.5
#: When computation and a DRAM transfer overlap, this part of the shorter one still adds to the time.
_EXPOSED_OVERLAP = 0.3


def estimate_miss_rate(footprint: float, capacity: float) -> float:
    """Conflicts and other data evict lines well before a cache is full."""
    return min(footprint / capacity, 1) ** 3


def estimate_l2_fill(size: float, footprint: float, target: CpuTarget) -> float:
    """The cycles that one core waits for `size` bytes, while it works on `footprint` bytes."""
    return size * estimate_miss_rate(footprint, target.l2_cache) * _EXPOSED_L2_FILL / target.l2_fill_bytes_per_cycle


def estimate_memory_transfer(size: float, footprint: float, target: CpuTarget) -> float:
    """The cycles that all cores wait for `size` bytes, while together they work on `footprint` bytes."""
    return size * estimate_miss_rate(footprint, target.shared_cache) / target.memory_bytes_per_cycle


def add_weight_fetch(cycles: float, weight_bytes: int, target: CpuTarget) -> float:
    """The time of a kernel that computes for `cycles`, and meanwhile prefetches its weights from DRAM.

    The larger a layer's weights are, the less likely it is that its model stays in the cache.
    """
    fetch_cycles = weight_bytes * min(2 * weight_bytes / target.shared_cache, 1) / target.memory_bytes_per_cycle
    return max(cycles, fetch_cycles) + _EXPOSED_OVERLAP * min(cycles, fetch_cycles)
