"""Lists one thread's calls in a chain, and lays out its line buffers."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tvmnn.compiler.chains.planner import Chain
from tvmnn.compiler.chains.stages import Access, merge_ranges
from tvmnn.ir.values import Value, make_constant
from tvmnn.runtime.program import ALIGNMENT
from tvmnn.support.integers import round_up

_PADDING_BYTES = 512


class Address(NamedTuple):
    root: Value | None  # None is the thread's own memory.
    offset: int

    def add_offset(self, offset: int) -> "Address":
        return Address(self.root, self.offset + offset)


class BandCall(NamedTuple):
    stage_index: int
    inputs: dict[int, Address]
    output: Address


class Copy(NamedTuple):
    """The two ranges may overlap."""

    destination: Address
    source: Address
    size: int


@dataclass
class _LineBuffer:
    """A sliding range of a tensor's bytes. Kernels need contiguous rows, so live rows move back when it is full."""

    offset: int
    capacity: int
    live_starts: Iterator[int]  # Before each access, the first byte that this or a later access touches.
    start: int = 0  # The tensor's byte at `offset`.
    stop: int = 0  # The end of the bytes accessed so far.

    def access_span(self, span: range, calls: list[BandCall | Copy]) -> None:
        live_start = next(self.live_starts)
        if span.stop > self.start + self.capacity:
            if self.stop > live_start:
                calls.append(Copy(Address(None, self.offset), self.get_address(live_start), self.stop - live_start))
            self.start = live_start
        self.stop = max(self.stop, span.stop)

    def get_address(self, position: int) -> Address:
        return Address(None, self.offset + position - self.start)


@functools.cache
def _get_padding_constant(pattern: bytes) -> Value:
    return make_constant(np.resize(np.frombuffer(pattern, np.uint8), _PADDING_BYTES))


class CallSequence:
    """`calls` compute the strip of `thread`, in `memory_size` bytes of its own."""

    def __init__(self, chain: Chain, thread: int) -> None:
        self._chain, self._thread = chain, thread
        self.calls, self.memory_size = list[BandCall | Copy](), 0
        bands = self._order_bands()
        spans = defaultdict[Value, list[range]](list)
        for index, rows in bands:
            for root, span in self._get_buffered_spans(index, rows).items():
                spans[root].append(span)
        self._buffers = {root: self._create_buffer(root_spans) for root, root_spans in spans.items()}
        self._border = Address(None, self.memory_size)
        for index, rows in bands:
            self._append_band(index, rows)

    def _order_bands(self) -> list[tuple[int, range]]:
        """Each band runs as late as possible, so that its rows are read soon after they are written."""
        chain, order = self._chain, list[tuple[int, range]]()
        pending = [rows[self._thread] for rows in chain.rows]
        writers = defaultdict[Value, list[int]](list)
        for index, stage in enumerate(chain.stages):
            writers[stage.output.root].append(index)

        def run_band(index: int) -> None:
            height, remaining = chain.heights[index], pending[index]
            stop = min(remaining.start + height, remaining.stop)
            rows, pending[index] = range(stop - height, stop), range(stop, remaining.stop)
            for access in chain.stages[index].inputs.values():
                for writer in (writer for writer in writers[access.root] if writer < index):
                    producer = chain.stages[writer]
                    needed = producer.output.find_rows(access.get_span(rows), producer.row_count)
                    while needed and pending[writer] and pending[writer].start < needed.stop:
                        run_band(writer)
            order.append((index, rows))

        results = [index for index, stage in enumerate(chain.stages) if stage.output.root not in chain.local_roots]
        while unfinished := [index for index in reversed(results) if pending[index]]:
            run_band(min(unfinished, key=lambda index: pending[index].start / chain.stages[index].row_count))
        return order

    def _get_buffered_spans(self, index: int, rows: range) -> dict[Value, range]:
        """The bytes that a band accesses in each line buffer."""
        chain, spans = self._chain, dict[Value, range]()
        for access in (*chain.stages[index].inputs.values(), chain.stages[index].output):
            root, span = access.root, access.get_span(rows)
            if span and (root in chain.local_roots or root in chain.exported_roots):
                spans[root] = merge_ranges([span, spans.get(root, span)])
        return spans

    def _create_buffer(self, spans: list[range]) -> _LineBuffer:
        live_starts = np.minimum.accumulate([span.start for span in spans[::-1]])[::-1] // ALIGNMENT * ALIGNMENT
        stops = np.maximum.accumulate([span.stop for span in spans])
        moved_sizes = (stops[:-1] - live_starts[1:])[stops[1:] > stops[:-1]]
        slack_size = max(int(np.median(moved_sizes)), 0) * self._chain.slack_factor if moved_sizes.size else 0
        capacity = min(int((stops - live_starts).max()) + slack_size, int(stops[-1] - live_starts[0]))
        buffer = _LineBuffer(self.memory_size, capacity, iter(live_starts.tolist()), int(live_starts[0]))
        self.memory_size += round_up(capacity, ALIGNMENT)
        return buffer

    def _append_band(self, index: int, rows: range) -> None:
        stage = self._chain.stages[index]
        for root, span in self._get_buffered_spans(index, rows).items():
            self._buffers[root].access_span(span, self.calls)
        inputs = {slot: self._prepare_input(access, rows) for slot, access in stage.inputs.items()}
        root = stage.output.root
        self.calls.append(BandCall(index, inputs, self._get_address(root, stage.output.get_span(rows).start)))
        if root in self._chain.exported_roots:
            strip = self._chain.task_split.split_rows(stage.row_count)[self._thread]
            if span := stage.output.get_span(range(max(rows.start, strip.start), min(rows.stop, strip.stop))):
                self.calls.append(Copy(Address(root, span.start), self._get_address(root, span.start), len(span)))

    def _get_address(self, root: Value, position: int) -> Address:
        return self._buffers[root].get_address(position) if root in self._buffers else Address(root, position)

    def _prepare_input(self, access: Access, rows: range) -> Address:
        """A window that crosses the tensor's border is copied with its padding, so one kernel serves all bands."""
        (start, stop), bounds = access.window.get_span(rows.start, rows.stop), access.bounds
        if bounds.start <= start and stop <= bounds.stop:
            return self._get_address(access.root, start)
        self.memory_size = max(self.memory_size, self._border.offset + round_up(stop - start, ALIGNMENT))
        points = [start, *(min(max(point, start), stop) for point in (bounds.start, bounds.stop)), stop]
        for is_padding, (first, last) in zip((True, False, True), itertools.pairwise(points), strict=True):
            destination = self._border.add_offset(first - start)
            if is_padding:
                self._fill_bytes(destination, last - first, access.window.fill)
            elif first < last:
                self.calls.append(Copy(destination, self._get_address(access.root, first), last - first))
        return self._border

    def _fill_bytes(self, destination: Address, size: int, pattern: bytes) -> None:
        """Copies a short constant, and then repeatedly doubles it, so that padding adds no memory traffic."""
        if filled_size := min(size, _PADDING_BYTES):
            self.calls.append(Copy(destination, Address(_get_padding_constant(pattern), 0), filled_size))
        while filled_size < size:
            self.calls.append(
                Copy(destination.add_offset(filled_size), destination, min(filled_size, size - filled_size))
            )
            filled_size *= 2
