"""Chooses the knobs to try next, from similar workloads' best knobs and a Gaussian process over the trials so far."""

import math
import random
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tvmnn.compiler.tuning_log import Record, get_target_key
from tvmnn.hardware.target import Platform
from tvmnn.schedules import Knob, Knobs
from tvmnn.support.serialization import iterate_leaves, to_builtins

Point = tuple[int, ...]  # For each knob, the index of its value in the space.

_PARENT_COUNT, _CANDIDATE_COUNT = 4, 192
# Below 100 rows BLAS starts no threads, which would spin during the next measurement.
_MAX_MODEL_ROWS = 96
# The model predicts log(time / default time). These are its prior and noise deviations, and the cap on a cost.
_PRIOR_STDDEV, _NOISE_STDDEV, _MAX_COST = 0.6, 0.04, math.log(2)
_MISMATCH_DISTANCE, _TARGET_MISMATCH_DISTANCE = 3.0, 4.0


class Search:
    """Starts from the default and from hints, and then mutates one or two knobs of the best points so far."""

    def __init__(
        self,
        space: Mapping[str, Sequence[Knob]],
        default: Knobs,
        initial: Sequence[Knobs] = (),
        prior_stddev: float = _PRIOR_STDDEV,
    ) -> None:
        """`initial` configurations are proposed in order, after the hints."""
        self._space = {name: list(dict.fromkeys([*values, default[name]])) for name, values in space.items()}
        self._default = default
        self._default_point = tuple(values.index(default[name]) for name, values in self._space.items())
        self._costs: dict[Point, float] = {self._default_point: 0.0}
        self._proposed = {self._default_point}
        self._hints = deque[Point](maxlen=3)
        self._free_axes = [axis for axis, values in enumerate(self._space.values()) if len(values) > 1]
        self._value_distances = [_compute_value_distances(values) for values in self._space.values()]
        self._random, self._prior_stddev = random.Random(0), prior_stddev
        self._initial_points = list(map(self._encode_knobs, initial))

    @property
    def size(self) -> int:
        """The number of configurations, excluding the default."""
        return math.prod(map(len, self._space.values())) - 1

    @property
    def is_exhausted(self) -> bool:
        return len(self._proposed) > self.size

    @property
    def has_initial_points(self) -> bool:
        """Whether any initial configuration is untried."""
        return not self._proposed.issuperset(self._initial_points)

    def add_hint(self, knobs: Knobs) -> None:
        """Adds another task's best knobs. The latest hint is tried first; values outside the space become defaults."""
        self._hints.append(self._encode_knobs(knobs))

    def propose_knobs(self) -> Knobs:
        """Returns an untried configuration. The search must not be exhausted."""
        untried = (point for point in (*reversed(self._hints), *self._initial_points) if point not in self._proposed)
        point = next(untried, None) or self._select_candidate(self._generate_candidates())
        self._hints = deque((hint for hint in self._hints if hint != point), self._hints.maxlen)
        self._proposed.add(point)
        return self._decode_point(point)

    def contains_knobs(self, knobs: Knobs) -> bool:
        return self._decode_point(self._encode_knobs(knobs)) == knobs

    def record_result(self, knobs: Knobs, ratio: float | None) -> None:
        """`ratio` is the trial's time divided by the default's, or None if the trial failed."""
        self._proposed.add(point := self._encode_knobs(knobs))
        self._costs[point] = math.log(ratio) if ratio else math.inf

    def _generate_candidates(self) -> list[Point]:
        parents = sorted(self._costs, key=self._costs.__getitem__)[:_PARENT_COUNT]
        max_changes, candidates = 2, set[Point]()
        while not candidates:
            candidates = {self._mutate_point(parents, max_changes) for _ in range(_CANDIDATE_COUNT)} - self._proposed
            max_changes += 1
        return sorted(candidates)

    def _mutate_point(self, parents: list[Point], max_changes: int) -> Point:
        changed, change_count = list(self._random.choice(parents)), self._random.randint(1, max_changes)
        for axis in self._random.sample(self._free_axes, min(change_count, len(self._free_axes))):
            changed[axis] = self._random.randrange(len(self._value_distances[axis]))
        return tuple(changed)

    def _select_candidate(self, candidates: list[Point]) -> Point:
        """Returns the candidate with the lowest confidence bound."""
        ranked, best_count = sorted(self._costs, key=self._costs.__getitem__), _MAX_MODEL_ROWS // 2
        observed = ranked[:best_count] + ranked[best_count :: 1 + len(ranked) // best_count]
        costs = np.minimum([self._costs[point] for point in observed], _MAX_COST)
        noise = (_NOISE_STDDEV / self._prior_stddev) ** 2 * np.eye(len(observed))
        inverse = np.linalg.inv(self._compute_covariance(observed, observed) + noise)
        covariance = self._compute_covariance(candidates, observed)
        weights = np.einsum("ck,kj->cj", covariance, inverse)
        mean = costs.mean() + (weights * (costs - costs.mean())).sum(axis=1)
        stddev = self._prior_stddev * np.sqrt(np.maximum(1 - (weights * covariance).sum(axis=1), 0))
        return candidates[int(np.argmin(mean - stddev))]

    def _compute_covariance(self, rows: list[Point], columns: list[Point]) -> np.ndarray:
        left, right = np.array(rows), np.array(columns)
        distances = (self._value_distances[axis][left[:, axis, None], right[None, :, axis]] for axis in self._free_axes)
        distance = np.asarray(sum(distances)) / max(len(self._free_axes), 3)
        # The exponential term models interactions between knobs. The linear term models their independent effects.
        return (np.exp(-2 * distance) + 1 - distance) / 2

    def _encode_knobs(self, knobs: Knobs) -> Point:
        return tuple(
            values.index(knobs[name]) if knobs.get(name) in values else default_index
            for (name, values), default_index in zip(self._space.items(), self._default_point, strict=True)
        )

    def _decode_point(self, point: Point) -> Knobs:
        return self._default | {name: self._space[name][index] for name, index in zip(self._space, point, strict=True)}


def _compute_value_distances(values: list[Knob]) -> np.ndarray:
    """Returns pairwise distances in [0, 1]. Numbers are compared by rank, and distinct strings are at distance 1."""
    off_diagonal = 1 - np.eye(len(values))
    if len(values) < 3 or any(isinstance(value, str) for value in values):
        return off_diagonal
    rank = np.argsort(np.argsort(np.array(values)))
    return 0.25 * off_diagonal + 0.75 * np.abs(rank[:, None] - rank) / (len(values) - 1)


def compute_distance(first: dict[str, Any], second: dict[str, Any]) -> float:
    """Compares two serialized operations. Sizes are compared by their ratio, and quantization is ignored."""
    if first.get("layer_type") != second.get("layer_type"):
        return math.inf
    left, right = dict(iterate_leaves(first)), dict(iterate_leaves(second))
    paths = (path for path in left | right if {"scale", "scales", "offset"}.isdisjoint(path))
    return sum(_compute_leaf_distance(left.get(path), right.get(path)) for path in paths)


def rank_records(records: list[Record], workload: dict[str, Any], platform: Platform) -> list[Record]:
    """Returns the records of this primitive and target kind that have non-default knobs, nearest first."""
    target = get_target_key(to_builtins(platform.target))

    def compute_record_distance(record: Record) -> float:
        distance = _TARGET_MISMATCH_DISTANCE * (get_target_key(record.target) != target)
        distance += _compute_leaf_distance(record.threads, platform.threads)
        return distance + compute_distance(record.workload, workload)

    candidates = (x for x in reversed(records) if x.knobs and x.workload.get("primitive") == workload["primitive"])
    return sorted((x for x in candidates if x.target.get("kind") == target["kind"]), key=compute_record_distance)


def _compute_leaf_distance(first: object, second: object) -> float:
    if type(first) is int and type(second) is int:
        return abs(math.log(1 + abs(first)) - math.log(1 + abs(second)))
    return _MISMATCH_DISTANCE * (first != second)
