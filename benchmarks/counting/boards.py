"""The boards whose costs are simulated. Cache sizes and DRAM bandwidths come from the target records."""

from dataclasses import dataclass

from tvmnn.hardware import find_target

#: The size in bytes and the way count of a core's L1 cache, of its L2 cache, and of the cache that all cores share.
CacheGeometry = tuple[int, int, int, int, int, int]
NO_CACHES = (0, 0, 0, 0, 0, 0)


@dataclass(frozen=True)
class Timing:
    """Published figures. None is fitted."""

    pipeline: str  # llvm-mca's name for the core. Its own cortex-a76 is the model of the A57.
    decode_width: int
    clock_hertz: float
    dram_bytes_per_cycle: float


@dataclass(frozen=True)
class Board:
    target: str
    cpu: str  # qemu's name for the core.
    l1_way_count: int
    has_l3_cache: bool = False  # Without an L3 cache, the cores share their L2 cache.
    timing: Timing | None = None

    def get_cache_geometry(self) -> CacheGeometry:
        target = find_target(self.target)
        return target.l1_cache, self.l1_way_count, target.l2_cache * self.has_l3_cache, 8, target.shared_cache, 16


def _create_timing(target: str, pipeline: str, decode_width: int, clock_hertz: float) -> Timing:
    return Timing(pipeline, decode_width, clock_hertz, find_target(target).memory_bytes_per_cycle)


BOARDS = {
    board.target: board
    for board in (
        Board("raspberry-pi-5", "cortex-a76", 4, True, _create_timing("raspberry-pi-5", "neoverse-n1", 4, 2.4e9)),
        Board("raspberry-pi-4", "cortex-a72", 2, False, _create_timing("raspberry-pi-4", "cortex-a72", 3, 1.8e9)),
        Board("cortex-a53", "cortex-a53", 4),
    )
}
