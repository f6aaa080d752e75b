"""The definitions of `TopK` and `NonMaxSuppression`. LLVM vectorizes the loops that visit every key."""

import functools
from collections.abc import Callable, Sequence

from tvm import tirx

from tvmnn.compute.base import Expression, express_primitive
from tvmnn.compute.loops import Array, LoopBuilder, Scalar
from tvmnn.ir.ops.indexing import NonMaxSuppression, TopK
from tvmnn.ir.scalar_expr import get_storage_dtype
from tvmnn.support.integers import ceil_div

KeyLoader = Callable[[Scalar], tirx.Expr]

#: The keys that one test against the threshold can skip.
_BLOCK_SIZE = 16
#: The number of groups whose maxima give the threshold is a multiple of this.
_GROUP_MULTIPLE = 64
#: Up to this many candidates are sorted by counting, which is quadratic and has no fixed cost.
_COUNTING_LIMIT = 64
#: A row of up to this many keys is sorted without a threshold.
_SHORT_ROW_LIMIT = 32
_RADIX = 256


class _Ranker:
    """Sorts the largest keys of a row, in a time that is linear in `size` for any order of the keys.

    It finds a threshold that slightly more than the requested count of keys reach, and sorts only those candidates.
    """

    def __init__(self, builder: LoopBuilder, size: int, dtype: str) -> None:
        self.builder, self.size, self.dtype = builder, size, dtype
        self.maxima, self.offsets = builder.allocate_array(size, dtype), builder.allocate_array(_RADIX)
        # Each sorting pass copies the candidates from the half at `start` to the other half.
        self.keys, self.indices = builder.allocate_array(2 * size, dtype), builder.allocate_array(2 * size)
        self.start, self.candidate_count = builder.create_variable(0), builder.create_variable(0)

    def get_index(self, rank: tirx.Expr) -> tirx.Expr:
        """The index in the row of the key at `rank`, after `rank_keys`."""
        return self.indices[self.start.value + rank]

    def rank_keys(self, load_key: KeyLoader, count: tirx.Expr, min_key: tirx.Expr) -> tirx.Expr:
        """Ranks the `count` largest keys that are at least `min_key`, or all such keys if fewer. Returns how many."""
        builder, candidate_count = self.builder, self.candidate_count.value
        if self.size <= _SHORT_ROW_LIMIT:
            self._sort_by_counting(self.size, load_key, lambda index: index)
            return builder.bind_value(tirx.min(self._count_keys(self.size, load_key, min_key), count))
        self._collect_candidates(load_key, count, *self._find_threshold(load_key, count, min_key))
        with builder.emit_if(candidate_count <= _COUNTING_LIMIT):
            self._sort_by_counting(candidate_count, self.keys.__getitem__, self.indices.__getitem__)
        if self.size > _COUNTING_LIMIT:
            with builder.emit_if(candidate_count > _COUNTING_LIMIT):
                self._sort_by_digits()
        return builder.bind_value(tirx.min(candidate_count, count))

    def _count_keys(self, size: Scalar, load_key: KeyLoader, threshold: tirx.Expr) -> tirx.Expr:
        """Counts the first `size` keys that are at least `threshold`."""
        key_count = self.builder.create_variable(0)
        with self.builder.emit_loop(size) as index:
            key_count.value += (load_key(index) >= threshold).astype("int32")
        return key_count.value

    def _find_threshold(self, load_key: KeyLoader, count: tirx.Expr, min_key: tirx.Expr) -> tuple[tirx.Expr, tirx.Expr]:
        """Returns `min_key` or a larger value that at least `count` keys reach, and the largest key.

        The keys form about 4 * `count` interleaved groups. Bisection finds a value that `count` of their maxima reach.
        """
        builder, maxima, size = self.builder, self.maxima, self.size
        multiples = (tirx.min(count, ceil_div(size, 4)) * 4 + (_GROUP_MULTIPLE - 1)) // _GROUP_MULTIPLE
        group_count = builder.bind_value(tirx.min(multiples * _GROUP_MULTIPLE, size))
        with builder.emit_loop(group_count) as group:
            maxima[group] = load_key(group)
        start = builder.create_variable(group_count)
        with builder.emit_while(start.value < size):
            with builder.emit_loop(tirx.min(group_count, size - start.value)) as group:
                maxima[group] = tirx.max(maxima[group], load_key(start.value + group))
            start.value += group_count
        low, high = builder.create_variable(maxima[0]), builder.create_variable(maxima[0])
        with builder.emit_loop(group_count) as group:
            low.value, high.value = tirx.min(low.value, maxima[group]), tirx.max(high.value, maxima[group])
        low.value, max_key = tirx.max(low.value, min_key), builder.bind_value(high.value)
        count_groups = functools.partial(self._count_keys, group_count, maxima.__getitem__)
        surplus, one = builder.create_variable(count_groups(low.value) - count), tirx.const(1, self.dtype)
        with builder.emit_while(tirx.all(low.value < high.value, surplus.value > count // 8 + 4)):
            middle = builder.bind_value((low.value >> one) + (high.value >> one) + ((low.value | high.value) & one))
            middle_surplus = count_groups(middle) - count
            surplus.value = tirx.Select(middle_surplus >= 0, middle_surplus, surplus.value)
            low.value = tirx.Select(middle_surplus >= 0, middle, low.value)
            high.value = tirx.Select(middle_surplus >= 0, high.value, middle - one)
        return low.value, max_key

    def _collect_candidates(self, load_key: KeyLoader, count: tirx.Expr, low: tirx.Expr, max_key: tirx.Expr) -> None:
        """Copies the keys that are at least `low`, in order. After `count` of them, a tie with `low` cannot rank."""
        builder, candidate_count = self.builder, self.candidate_count
        candidate_count.value, threshold, start = 0, builder.create_variable(low), builder.create_variable(0)
        stop = builder.create_variable(tirx.Select(low <= max_key, tirx.const(self.size), tirx.const(0)))
        with builder.emit_while(start.value < stop.value):
            first = builder.bind_value(tirx.min(start.value, self.size - _BLOCK_SIZE))
            block_max = builder.create_variable(load_key(first))
            with builder.emit_loop(_BLOCK_SIZE) as lane:
                block_max.value = tirx.max(block_max.value, load_key(first + lane))
            with builder.emit_if(block_max.value >= threshold.value):
                with builder.emit_loop(tirx.min(_BLOCK_SIZE, self.size - start.value)) as lane:
                    key = builder.bind_value(load_key(start.value + lane))
                    self.keys[candidate_count.value], self.indices[candidate_count.value] = key, start.value + lane
                    candidate_count.value += (key >= threshold.value).astype("int32")
                with builder.emit_if(candidate_count.value >= count):
                    stop.value = tirx.Select(low < max_key, stop.value, tirx.const(0))
                    threshold.value = low + (low < max_key).astype(self.dtype)
            start.value += _BLOCK_SIZE

    def _sort_by_counting(self, size: Scalar, load_key: KeyLoader, load_index: KeyLoader) -> None:
        builder, self.start.value = self.builder, self.size
        with builder.emit_loop(size) as candidate:
            key, rank = builder.bind_value(load_key(candidate)), builder.create_variable(0)
            with builder.emit_loop(size) as other:
                is_earlier_tie = tirx.EQ(load_key(other), key).astype("int32") & (other < candidate).astype("int32")
                rank.value += (load_key(other) > key).astype("int32") | is_earlier_tie
            self.indices[self.size + rank.value] = load_index(candidate)

    def _sort_by_digits(self) -> None:
        """A radix sort from the least significant byte, which is stable. It skips a byte that all candidates share."""
        builder, keys, offsets, start = self.builder, self.keys, self.offsets, self.start
        start.value, byte_count = 0, int(self.dtype.removeprefix("u").removeprefix("int")) // 8
        differing_bits = builder.create_variable(tirx.const(0, self.dtype))
        with builder.emit_loop(self.candidate_count.value) as candidate:
            differing_bits.value |= keys[candidate] ^ keys[0]
        with builder.emit_loop(byte_count) as byte:
            # Inverting a byte, except for a sign bit, makes the order descending.
            has_sign = tirx.EQ(byte, tirx.const(byte_count - self.dtype.startswith("int")))
            inversion = builder.bind_value(tirx.Select(has_sign, tirx.const(0x7F), tirx.const(0xFF)))

            def get_digit(key: tirx.Expr) -> tirx.Expr:
                return (key >> (byte * 8).astype(self.dtype)).astype("int32") & 0xFF

            with builder.emit_if(get_digit(differing_bits.value) > 0):
                with builder.emit_loop(_RADIX) as digit:
                    offsets[digit] = 0
                with builder.emit_loop(self.candidate_count.value) as candidate:
                    offsets[builder.bind_value(get_digit(keys[start.value + candidate]))] += 1
                offset = builder.create_variable(self.size - start.value)
                with builder.emit_loop(_RADIX) as digit:
                    digit_count = builder.bind_value(offsets[digit ^ inversion])
                    offsets[digit ^ inversion] = offset.value
                    offset.value += digit_count
                with builder.emit_loop(self.candidate_count.value) as candidate:
                    digit = builder.bind_value(get_digit(key := builder.bind_value(keys[start.value + candidate])))
                    slot = builder.bind_value(offsets[digit])
                    keys[slot], self.indices[slot], offsets[digit] = key, self.get_index(candidate), slot + 1
                start.value = self.size - start.value


@express_primitive.register
def express_top_k(op: TopK) -> Expression:
    builder, dtype = LoopBuilder(), get_storage_dtype(op.source)

    def emit_body(keys: Array, result: Array) -> None:
        ranker, count, min_key = _Ranker(builder, op.size, dtype), tirx.const(op.count), tirx.min_value(dtype)
        with builder.emit_loop(op.outer) as outer, builder.emit_loop(op.inner) as inner:
            ranker.rank_keys(lambda index: keys[(outer * op.size + index) * op.inner + inner], count, min_key)
            with builder.emit_loop(op.count) as rank:
                result[(outer * op.count + rank) * op.inner + inner] = ranker.get_index(rank)

    return builder.define_result(op, emit_body)


@express_primitive.register
def express_non_max_suppression(op: NonMaxSuppression) -> Expression:
    """Ranks the best candidates of a row, and four times as many whenever it runs out of them."""
    builder, (batch_size, row_count, class_count, box_count) = LoopBuilder(), op.source.shape
    row_size = class_count * box_count

    def emit_body(keys: Array, corners: Array, iou_threshold: Array, row_limit: Array, result: Array) -> None:
        ranker, selection = _Ranker(builder, row_size, "int32"), _Selection(builder, op, iou_threshold[0])
        limit, result_count = builder.bind_value(tirx.min(row_limit[0], op.count)), builder.create_variable(0)
        with builder.emit_loop(op.result.shape[0]) as slot:
            result[slot] = -1
        with builder.emit_loop(batch_size * row_count) as row:
            selection.count.value, rank, min_key = 0, builder.create_variable(0), tirx.const(op.EXCLUDED_KEY + 1)
            requested_count = builder.create_variable(tirx.max(limit, _BLOCK_SIZE))
            has_candidates, has_space = builder.create_variable(1), selection.count.value < limit
            with builder.emit_while(tirx.all(has_candidates.value > 0, has_space)):
                requested_count.value = tirx.min(tirx.min(requested_count.value, ceil_div(row_size, 4)) * 4, row_size)
                ranked = ranker.rank_keys(lambda index: keys[row * row_size + index], requested_count.value, min_key)
                with builder.emit_while(tirx.all(rank.value < ranked, has_space)):
                    index = builder.bind_value(ranker.get_index(rank.value))
                    first_corner = builder.bind_value(row // row_count * 4 * box_count + index % box_count)
                    box = [builder.bind_value(corners[first_corner + side * box_count]) for side in range(4)]
                    with builder.emit_if(selection.accepts_box(box, index // box_count)):
                        selection.append_box(box, index // box_count)
                        result[result_count.value] = row * row_size + index
                        result_count.value += 1
                    rank.value += 1
                has_candidates.value = tirx.all(ranked >= requested_count.value, ranked < row_size).astype("int32")

    return builder.define_result(op, emit_body)


class _Selection:
    """The boxes that are selected so far in one row."""

    def __init__(self, builder: LoopBuilder, op: NonMaxSuppression, iou_threshold: tirx.Expr) -> None:
        self.builder, self.class_limit, self.iou_threshold = builder, op.class_limit, builder.bind_value(iou_threshold)
        self.sides = [builder.allocate_array(op.count, "float32") for _ in range(4)]
        self.classes, self.count = builder.allocate_array(op.count), builder.create_variable(0)

    def accepts_box(self, box: Sequence[tirx.Expr], class_index: tirx.Expr) -> tirx.Expr:
        """Whether the class is below its limit, and none of its selected boxes suppresses `box`."""
        builder, class_index = self.builder, self.builder.bind_value(class_index)
        class_size, overlap_count = builder.create_variable(0), builder.create_variable(0)
        with builder.emit_loop(self.count.value) as slot:
            is_same_class = builder.bind_value(tirx.EQ(self.classes[slot], class_index).astype("int32"))
            iou = self._compute_iou(box, [builder.bind_value(side[slot]) for side in self.sides])
            class_size.value += is_same_class
            overlap_count.value += is_same_class & (iou > self.iou_threshold).astype("int32")
        return tirx.all(overlap_count.value < 1, class_size.value < self.class_limit)

    def append_box(self, box: Sequence[tirx.Expr], class_index: tirx.Expr) -> None:
        for array, value in zip([*self.sides, self.classes], [*box, class_index], strict=True):
            array[self.count.value] = value
        self.count.value += 1

    def _compute_iou(self, first: Sequence[tirx.Expr], second: Sequence[tirx.Expr]) -> tirx.Expr:
        """Intersection over union. It is NaN for two empty boxes, which exceeds no threshold."""

        def compute_overlap(axis: int) -> tirx.Expr:
            length = tirx.min(first[axis + 2], second[axis + 2]) - tirx.max(first[axis], second[axis])
            return tirx.max(self.builder.bind_value(length), tirx.const(0, "float32"))

        areas = [self.builder.bind_value((box[2] - box[0]) * (box[3] - box[1])) for box in (first, second)]
        intersection = self.builder.bind_value(compute_overlap(0) * compute_overlap(1))
        return self.builder.bind_value(intersection / (areas[0] + areas[1] - intersection))
