"""Queries against several indexes of the same images, whose distances are added up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from skl2emg._compute import Array
from skl2emg._matching._index import MixtureIndex
from skl2emg._matching._measures import Side
from skl2emg._matching._search import nearest
from skl2emg._numerics import Mapper

NEAR_SHARE = 10
"""An image's isolation is its mean distance to the nearest one in this many landmarks."""

_QUERIES_PER_TASK = 32
_MIXTURES_PER_SOLVE = 256
# Keeps an image with many duplicates from being far from everything else.
_MIN_ISOLATION = 0.01


@dataclass(frozen=True)
class Queries:
    """The same queries, prepared for each index."""

    indexes: Sequence[MixtureIndex]
    weights: Array
    sides: Sequence[Side]
    mapper: Mapper

    def _run(self, first: int, count: int) -> "Queries":
        last = min(first + count, self.sides[0].size)
        return replace(self, sides=[side.run(first, last) for side in self.sides])

    def _in_runs(self, function: Callable[["Queries"], Any]) -> list[Any]:
        firsts = range(0, self.sides[0].size, _QUERIES_PER_TASK)
        return list(self.mapper(function, [self._run(k, _QUERIES_PER_TASK) for k in firsts]))

    def distances(self, chosen: Array) -> Array:
        """Return the distances to some of the indexed images."""
        out = np.zeros((self.sides[0].size, len(chosen)))
        for weight, index, side in zip(self.weights, self.indexes, self.sides):
            for first in range(0, len(chosen), _MIXTURES_PER_SOLVE):
                some = slice(first, first + _MIXTURES_PER_SOLVE)
                out[:, some] += weight * index.measure.block(side, index.side.take(chosen[some]))
        return out

    def isolation(self, landmarks: Array) -> Array:
        """Return each query's mean distance to its nearest landmarks, or 1 if there are none."""
        if not len(landmarks):
            return np.ones(self.sides[0].size)
        distances = np.sort(np.concatenate(self._in_runs(lambda run: run.distances(landmarks))))
        near = distances[:, 1 : 1 + len(landmarks) // NEAR_SHARE]  # The first may be itself.
        least = _MIN_ISOLATION * distances.mean(axis=1) + np.finfo(float).eps
        return np.maximum(near.mean(axis=1), least)

    def nearest(self, k: int, factors: Array) -> tuple[Array, Array]:
        """Return the k least distances, each times its image's factor, and whose they are."""
        bounders = [index.lower_bounds() for index in self.indexes]

        def exact(query: Queries, chosen: Array) -> Array:
            return query.distances(chosen)[0] * factors[chosen]

        def search(run: Queries) -> list[tuple[Array, Array]]:
            bounds = sum(
                w * bound(side) for w, bound, side in zip(run.weights, bounders, run.sides)
            )
            rows = enumerate(bounds * factors)
            return [nearest(row, partial(exact, run._run(q, 1)), k) for q, row in rows]

        values, indices = zip(*(found for run in self._in_runs(search) for found in run))
        return np.array(values), np.array(indices)
