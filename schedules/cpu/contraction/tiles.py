"""The cycle model of a contraction, which selects the register tile of its accumulators."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from tvmnn.codegen.cpu.intrinsics import DotInstruction, Intrinsics
from tvmnn.codegen.vectors import ceil_power_of_two, get_item_size
from tvmnn.support.integers import ceil_div

#: LLVM unrolls a reduction of up to about this many steps, and then holds weights and sources in registers too.
SHORT_REDUCTION = 12


@dataclass(frozen=True)
class Tile:
    """`k_split` reduction steps occupy adjacent lanes, which fills the vectors when there are few channels."""

    k_split: int
    vectors: int
    pixels: int


@dataclass(frozen=True)
class TileModel:
    """A contraction of `ks` × `kc` terms for each of `height` × `width` × `channels` results."""

    intrinsics: Intrinsics
    instruction: DotInstruction
    height: int
    width: int
    channels: int
    ks: int
    kc: int
    may_split: bool = True

    @property
    def lanes(self) -> int:
        return self.intrinsics.target.vector_bytes // get_item_size(self.instruction.accumulator_dtype)

    @property
    def words_per_load(self) -> int:
        """Above 1 only if the target multiplies by lane."""
        is_by_lane = self.intrinsics.multiplies_by_lane and self.instruction.lanes_per_channel == 1
        return 16 // get_item_size(self.instruction.packed_dtype) if is_by_lane else 1

    @property
    def k_splits(self) -> list[int]:
        if self.instruction.lanes_per_channel > 1 or not self.may_split:
            return [self.instruction.lanes_per_channel]
        splits = (1, 2, 4, 8, 16)
        return [split for split in splits if split <= self.lanes and (split - 1) * self.channels < 8 * self.lanes]

    @property
    def min_cycles(self) -> float:
        return self.estimate_cycles(self.select_tile())

    def select_tile(self, divides_channels: bool = False) -> Tile:
        tiles = (
            x for x in self._generate_tiles() if not (divides_channels and self.channels % (x.vectors * self.lanes))
        )
        return min(tiles, key=self.estimate_cycles)

    def get_max_pixels(self, vectors: int) -> int:
        registers = self.intrinsics.target.registers - self.instruction.temporary_registers
        words = self.ks * ceil_div(self.kc, self.instruction.packed_length)
        if self.intrinsics.multiplies_by_lane:
            registers -= 9 if words <= self.words_per_load else 6 if words <= SHORT_REDUCTION else 0
            is_integer = self.instruction.accumulator_dtype == "int32"
            registers -= 2 * (is_integer and SHORT_REDUCTION < words <= 3 * SHORT_REDUCTION)  # Measured: LLVM spills.
            registers -= self.words_per_load > 4  # A multiplication by a 16-bit lane can only read half of them.
            return (
                min(
                    (registers - min(vectors, 4) - 1) // (vectors + 1),
                    12 if self.words_per_load < 8 else 7 + 2 * (vectors > 1),
                )
                * self.instruction.mr
            )
        # A short reduction is dominated by stores, which are faster in smaller bursts.
        max_pixels = min(max(12 // vectors, 4), 8) if words <= 2 * SHORT_REDUCTION else 14
        return min((registers - vectors - 1) // vectors, max_pixels)

    def has_group_loads(self, vectors: int, pixels: int) -> bool:
        """Whether a tile loads its weights in register groups. Then all of one step's are in registers at once."""
        fits = (vectors + 1) * pixels + vectors < self.intrinsics.target.registers
        is_widened = self.instruction.packed_weight_dtype != self.instruction.accumulator_dtype
        return fits and not is_widened and self.words_per_load > 1 and self.intrinsics.select_group_size(vectors) > 0

    def get_pixel_tile(self, pixels: int) -> tuple[int, int]:
        """Rows and columns."""
        pixels += -pixels % self.instruction.mr
        return min(max(pixels // self.width, 1), self.height), min(pixels, self.width)

    def estimate_cycles(self, tile: Tile) -> float:
        rows, columns = self.get_pixel_tile(tile.pixels)
        shapes = [
            (count_y * count_x * count_c, height * ceil_div(width, self.instruction.mr), vectors)
            for count_y, height in _count_tiles(self.height, rows)
            for count_x, width in _count_tiles(self.width, columns)
            for count_c, vectors in _count_tiles(ceil_div(self.channels * tile.k_split, self.lanes), tile.vectors)
        ]
        cycles = sum(count * self._estimate_tile(tile.k_split, *shape) for count, *shape in shapes)
        return cycles * (1 + 0.005 * len(shapes))  # Each tile shape is compiled separately.

    def _estimate_tile(self, k_split: int, height: int, vectors: int) -> float:
        steps = self.ks * ceil_div(self.kc, k_split * self.instruction.packed_length)
        loads = vectors + height * (1 / self.words_per_load if k_split == 1 else self.instruction.mr)
        target = self.intrinsics.target
        multiply_cycles = height * vectors * max(self.instruction.cycles, 1 / target.multiplies_per_cycle)
        bottleneck = max(multiply_cycles, loads / target.loads_per_cycle, target.multiply_latency)
        if (words := self.words_per_load if k_split == 1 else 1) > 1:
            # The issue slots of the other instructions: weights are loaded in pairs, and the loop is unrolled.
            step = bottleneck + 0.25 * (ceil_div(vectors * words, 2) + height + 5) / words
        else:
            step = bottleneck + 0.1 * (loads + vectors) + 0.3
        return steps * step + height * self._estimate_epilogue(k_split, vectors) * 2 / target.multiplies_per_cycle + 10

    def _estimate_epilogue(self, k_split: int, vectors: int) -> float:
        """The epilogue cycles of one pixel, with two vector pipes. Bytes are stored four vectors at a time."""
        is_integer = self.instruction.accumulator_dtype == "int32"
        if self.intrinsics.has_fixed_point:
            results = ceil_div(vectors, k_split)
            full, tail = divmod(ceil_div(vectors * self.lanes, k_split), 4 * self.lanes)
            stores = full + tail.bit_count()
            return (vectors - results) * 0.75 + (results * 1.5 + stores * 2 if is_integer else results)
        has_tail = is_integer and vectors * self.lanes < self.channels * k_split
        return (ceil_power_of_two(vectors) * 1.5 if has_tail else vectors * 0.5) + vectors * math.log2(k_split)

    def _generate_tiles(self) -> Iterator[Tile]:
        for k_split in self.k_splits:
            for vectors in range(1, 9):
                yield from (Tile(k_split, vectors, pixels) for pixels in range(1, self.get_max_pixels(vectors) + 1))


def _count_tiles(extent: int, size: int) -> list[tuple[int, int]]:
    """(count, length) of the full tiles and of the tail."""
    return [(count, length) for count, length in ((extent // size, size), (1, extent % size)) if count and length]
