"""Loads and stores, in registers and in global memory. Those of one basic block are merged into vectors."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from tvm import tirx

from tvmnn.codegen.affine import INT_MAX, AffineIndex, Terms
from tvmnn.codegen.nodes import make_pointer, make_sequence
from tvmnn.codegen.opencl.builder import Lane, OpenClBuilder, call_builtin, list_lanes
from tvmnn.codegen.opencl.indices import Guard, Indexer
from tvmnn.codegen.opencl.words import WORD, WORD_BITS, WordPacker, count_per_word, shift_word
from tvmnn.codegen.vectors import convert_lanes, get_item_size, get_vector_type
from tvmnn.hardware.opencl_target import OpenClTarget
from tvmnn.runtime.opencl.launch import VECTOR_BYTES
from tvmnn.support.integers import ceil_div

LaneStore = tuple[Lane, Guard]


@dataclass(frozen=True, eq=False)
class Memory:
    """`size` elements in global memory, `offset` bytes into one of the launch's arguments."""

    argument: int
    offset: int
    element: str
    size: int
    bounds: tuple[int, int] | None = None  # Of the values, for a table of integers.

    @property
    def max_lanes(self) -> int:
        return VECTOR_BYTES // get_item_size(self.element)

    @property
    def bits(self) -> int:
        return 8 * get_item_size(self.element)

    @functools.cached_property
    def word_view(self) -> "Memory":
        return Memory(self.argument, self.offset, WORD, ceil_div(self.size, count_per_word(self.element)))

    def get_aligned_width(self, index: AffineIndex) -> int:
        """The lanes of the widest aligned vector in which the element has a known lane."""
        return math.gcd(index.step, self.max_lanes)


class RegisterBuffer:
    """A buffer of one work item. Its loops are unrolled, so each element is a lane of a variable."""

    def __init__(self, builder: OpenClBuilder, element: str) -> None:
        self.builder, self.element = builder, element
        self._locations: dict[AffineIndex, tuple[tirx.Var, int]] = {}

    def load_lanes(self, indices: Sequence[AffineIndex]) -> tirx.Expr:
        locations = [self._locations[index] for index in indices]
        variables = {id(variable): variable for variable, _ in locations}
        values = {key: self.builder.bind_value(tirx.BufferLoad(variable, [0])) for key, variable in variables.items()}
        return self.builder.pack_lanes([(values[id(variable)], lane) for variable, lane in locations])

    def get_scalar(self) -> tirx.Expr:
        """An expression that reads the only element each time that it is evaluated."""
        return tirx.BufferLoad(self._locations[AffineIndex(0)][0], [0])

    def store_lanes(self, indices: Sequence[AffineIndex], value: tirx.Expr) -> None:
        """Every store to an element has the same lanes as the first."""
        if indices[0] not in self._locations:
            variable = self.builder.create_variable(get_vector_type(self.element, len(indices)))
            self._locations |= {index: (variable, lane) for lane, index in enumerate(indices)}
        value = self.builder.broadcast_value(value, len(indices))
        self.builder.add_statements(tirx.BufferStore(self._locations[indices[0]][0], value, [0]))


class GlobalMemory:
    """A load happens whether or not its guard holds, from an address that is clamped to the tensor.

    A divergent warp executes both sides of a branch, and this way a border needs none. It also means that no index in
    a user's data can reach outside its tensor. Stores are deferred until `flush_accesses`.
    """

    def __init__(self, builder: OpenClBuilder, indexer: Indexer, words: WordPacker, target: OpenClTarget) -> None:
        self.builder, self.indexer, self._words = builder, indexer, words
        # A Mali accesses a vector at any address. Other GPUs would scalarize it, and lose the sharing of loads.
        self._any_alignment = target.is_mali
        self._coalescer = UnalignedLoadCoalescer(indexer, words, self._load_aligned)
        self.parameters: dict[int, tuple[tirx.Var, tirx.Var]] = {}
        # Both read and written, so accesses must stay in order.
        self.updated_buffers: set[Memory | RegisterBuffer] = set()
        self.scalar_fallbacks: set[str] = set()
        self._views: dict[tuple[Memory, int], tirx.Var] = {}
        self._pending: dict[tuple[Memory, Terms], dict[int, LaneStore]] = {}

    def load_lanes(self, memory: Memory, indices: Sequence[AffineIndex]) -> tirx.Expr:
        if memory in self.updated_buffers:
            if len(indices) > 1:
                self.scalar_fallbacks.add("a buffer that is also written is loaded lane by lane")
            return self.builder.pack_scalars(self._load_aligned(memory, index) for index in indices)
        first, count = indices[0], len(indices)
        is_unaligned = self._any_alignment and memory.get_aligned_width(first) < min(count, memory.max_lanes)
        if is_unaligned and all(index == first + lane for lane, index in enumerate(indices)):
            key = memory, first, "unaligned", count
            return self.builder.memoize_value(key, lambda: self._load_unaligned(memory, first, count))
        return self.builder.pack_lanes([self._load_lane(memory, index) for index in indices])

    def load_masked(self, memory: Memory, indices: list[AffineIndex], guards: list[Guard], default: int) -> tirx.Expr:
        """Each element where its guard holds, and `default` elsewhere. Requires `uses_words(memory)`."""
        lanes = [self.builder.extract_lane(self._load_lane(memory, index)) for index in indices]
        for lane, guard in enumerate(guards):
            if guard != Guard():
                lanes[lane] = self._words.select_field(lanes[lane], self.indexer.emit_condition(guard), default)
        return self.builder.pack_scalars(lanes)

    def uses_words(self, memory: Memory) -> bool:
        return self._words.is_packed_type(memory.element) and memory not in self.updated_buffers

    def store_lanes(self, memory: Memory, indices: list[AffineIndex], value: tirx.Expr, guards: list[Guard]) -> None:
        for index, lane, guard in zip(indices, list_lanes(value, len(indices)), guards, strict=True):
            if guard.possible:
                self._pending.setdefault((memory, index.terms), {})[index.constant] = lane, guard
        if memory in self.updated_buffers:
            self.flush_accesses()

    def flush_accesses(self) -> None:
        self._coalescer.flush_loads()
        for (memory, terms), stores in self._pending.items():
            while stores:
                first = AffineIndex(min(stores), terms)
                aligned = math.gcd(memory.get_aligned_width(first), first.constant)
                count = memory.max_lanes if self._any_alignment else aligned
                while any(first.constant + lane not in stores for lane in range(count)):
                    count //= 2
                contiguous = [stores.pop(first.constant + lane) for lane in range(count)]
                self.builder.add_statements(self._emit_store(memory, first, contiguous, count <= aligned))
        self._pending.clear()

    def _load_lane(self, memory: Memory, index: AffineIndex) -> Lane:
        width, per_word = memory.get_aligned_width(index), count_per_word(memory.element)
        if not self.uses_words(memory):
            vector = index.floor_divide(width)
            key = memory, vector, width
            loaded = self.builder.memoize_value(key, lambda: self._load_aligned(*key))
            return loaded, index.constant % width
        if width < per_word:
            return self._coalescer.load_element(memory, index), 0
        word = self.builder.extract_lane(self._load_lane(memory.word_view, index.floor_divide(per_word)))
        return self._words.extract_field(word, index.constant % per_word * memory.bits, memory.element), 0

    def _load_aligned(self, memory: Memory, vector: AffineIndex, width: int = 1) -> tirx.Expr:
        safe = self.indexer.clamp_index(vector, max(ceil_div(memory.size, width), 1))
        return self.builder.bind_value(tirx.BufferLoad(self._get_view(memory, width), [safe]))

    def _load_unaligned(self, memory: Memory, first: AffineIndex, count: int) -> tirx.Expr:
        """A vector at any address. One that crosses an end of the tensor is read lane by lane."""
        dtype = get_vector_type(memory.element, count)
        vector = call_builtin(f"vload{count}", dtype, tirx.const(0), self._get_address(memory, first))
        fits = Guard.from_negative(first * -1 + -1) & Guard.from_negative(first + (count - 1 - memory.size))
        if fits == Guard():
            return self.builder.bind_value(vector)
        result = self.builder.create_variable(dtype)
        with self.builder.emit_if(self.indexer.emit_condition(fits)):
            self.builder.add_statements(tirx.BufferStore(result, vector, [0]))
        with self.builder.emit_else():
            lanes = self.builder.pack_scalars(self._load_aligned(memory, first + lane) for lane in range(count))
            self.builder.add_statements(tirx.BufferStore(result, self.builder.broadcast_value(lanes, count), [0]))
        return self.builder.bind_value(tirx.BufferLoad(result, [0]))

    def _emit_store(self, memory: Memory, first: AffineIndex, stores: list[LaneStore], aligned: bool) -> tirx.Stmt:
        count, guard = len(stores), functools.reduce(operator.and_, (guard for _, guard in stores))
        lanes, destination, per_word = [lane for lane, _ in stores], memory, count_per_word(memory.element)
        if self.uses_words(memory) and count >= per_word:
            scalars, destination = list(map(self.builder.extract_lane, lanes)), memory.word_view
            lanes = [(self._words.pack_word(scalars[i : i + per_word]), 0) for i in range(0, count, per_word)]
        value = self.builder.broadcast_value(self.builder.pack_lanes(lanes), len(lanes))
        if aligned:
            view = self._get_view(destination, len(lanes))
            vector_store = tirx.BufferStore(view, value, [self.indexer.emit_index(first.floor_divide(count))])
        else:
            address = self._get_address(memory, first)
            vector_store = tirx.Evaluate(tirx.call_extern("int32", f"vstore{count}", value, tirx.const(0), address))
        if guard == Guard():
            return vector_store
        with self.builder.open_scope() as tail_stores:
            for lane, store in enumerate(stores):
                if store[1] != guard:
                    tail_stores.append(self._emit_store(memory, first + lane, [store], True))
        tail = make_sequence(tail_stores) if tail_stores else None
        return tirx.IfThenElse(self.indexer.emit_condition(guard), vector_store, tail)

    def _get_address(self, memory: Memory, index: AffineIndex) -> tirx.Expr:
        return tirx.address_of(tirx.BufferLoad(self._get_view(memory, 1), [self.indexer.emit_index(index)]))

    def _get_view(self, memory: Memory, width: int) -> tirx.Var:
        if (memory, width) not in self._views:
            argument = memory.argument
            if argument not in self.parameters:
                self.parameters[argument] = make_pointer(f"memory{argument}"), tirx.Var(f"offset{argument}", "int64")
            base, offset = self.parameters[argument]
            raw = tirx.decl_buffer((1,), "uint8", "bytes", layout=None)
            dtype = get_vector_type(memory.element, width)
            view = tirx.decl_buffer((1,), dtype, self.builder.create_name("tensor"), layout=None)
            start = tirx.address_of(tirx.BufferLoad(raw, [offset + memory.offset]))
            self.builder.declarations += [tirx.DeclBuffer(raw, data=base), tirx.DeclBuffer(view, data=start)]
            self._views[memory, width] = view
        return self._views[memory, width]


class UnalignedLoadCoalescer:
    """Loads narrow elements whose offset in their word is only known at run time, such as an RGB pixel's.

    Loads are deferred until `flush_loads`, when it is known which neighboring elements are read too.
    """

    def __init__(self, indexer: Indexer, words: WordPacker, read: Callable[[Memory, AffineIndex], tirx.Expr]) -> None:
        self.builder, self._indexer, self._words, self._read = indexer.builder, indexer, words, read
        # For each address: the index of a placeholder statement for its loads, and a variable for each distance.
        self._deferred: dict[tuple[Memory, Terms], tuple[int, dict[int, tirx.Var]]] = {}

    def load_element(self, memory: Memory, index: AffineIndex) -> tirx.Expr:
        word = self.builder.memoize_value((memory, index), lambda: self._defer_load(memory, index))
        return self._words.extract_field(word, WORD_BITS - memory.bits, memory.element)

    def flush_loads(self) -> None:
        for (memory, terms), (statement, variables) in self._deferred.items():
            distances = np.sort(list(variables))
            gaps = np.flatnonzero(np.diff(distances) > count_per_word(memory.element))
            with self.builder.open_scope(is_earlier=True) as loads:
                for cluster in np.split(distances, gaps + 1):
                    first = AffineIndex(int(cluster[0]), terms)
                    words = self._load_cluster(memory, first, (cluster - cluster[0]).tolist())
                    loads += map(tirx.Bind, (variables[distance] for distance in cluster.tolist()), words)
            self.builder.statements[statement] = make_sequence(loads)
        self._deferred.clear()

    def _defer_load(self, memory: Memory, index: AffineIndex) -> tirx.Expr:
        """A word that will have the element in its top bits."""
        if (memory, index.terms) not in self._deferred:
            self._deferred[memory, index.terms] = len(self.builder.statements), {}
            self.builder.add_statements(tirx.Evaluate(0))
        _, variables = self._deferred[memory, index.terms]
        return variables.setdefault(index.constant, tirx.Var(self.builder.create_name("v"), WORD))

    def _load_cluster(self, memory: Memory, first: AffineIndex, distances: list[int]) -> list[tirx.Expr]:
        """Nearby elements are extracted from the aligned words that contain them, if that halves the loads."""
        per_word = count_per_word(memory.element)
        skipped = self._indexer.floor_mod(first, per_word)
        count = (skipped.high + distances[-1]) // per_word + 1
        # An index from a user's data has no known range, which dividing it needs.
        if 2 * count > len(distances) or first.high - first.low > INT_MAX:
            elements = [convert_lanes(self._read(memory, first + distance), WORD) for distance in distances]
            return [shift_word(element, WORD_BITS - memory.bits) for element in elements]
        # The last words may lie in the padding vector after the tensor, which saves clamping their addresses.
        padded = replace(memory.word_view, size=memory.word_view.size + memory.word_view.max_lanes)
        start, bits = self._indexer.floor_divide(first, per_word), self._indexer.emit_index(skipped * memory.bits)
        words = [self._read(padded, start + offset) for offset in range(count)]
        words = [self._words.funnel_shift(*pair, bits) for pair in itertools.pairwise([*words, words[-1]])]
        locations = (divmod(distance, per_word) for distance in distances)
        return [shift_word(words[word], (per_word - 1 - field) * memory.bits) for word, field in locations]
