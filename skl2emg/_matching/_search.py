"""Exact nearest neighbours, with few pairs solved.

An item whose lower bound exceeds the distance of the last neighbour so far cannot be a neighbour.
So items are solved in the order of their bounds, in growing batches, until none is left *open*.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from skl2emg._compute import FloatArray, IntArray

# This many candidates more than twice the neighbours mostly hold some of the nearest.
_FIRST_BATCH = 28
# Batches grow by this factor, so that a loose bound still takes few rounds.
_GROWTH = 4


class Neighbours(NamedTuple):
    """The nearest indexed items of one query or of several, along the last axis."""

    distances: FloatArray
    indices: IntArray

    def nearest(self, count: int) -> "Neighbours":
        """Return the nearest few, in order. Ties go to the earlier item."""
        order = np.lexsort([self.indices, self.distances])[..., :count]
        return Neighbours(
            np.take_along_axis(self.distances, order, axis=-1),
            np.take_along_axis(self.indices, order, axis=-1),
        )


class Search:
    """One query's search for the items with the least exact values. It begins with one batch."""

    def __init__(
        self, bounds: FloatArray, exact: Callable[[IntArray], FloatArray], count: int
    ) -> None:
        self._exact = exact
        self._count = count
        self._batch_size = min(len(bounds), 2 * count + _FIRST_BATCH)
        last = np.partition(bounds, self._batch_size - 1)[self._batch_size - 1]
        indices = np.flatnonzero(bounds <= last)[: self._batch_size]
        self._best = Neighbours(exact(indices), indices).nearest(count)
        is_open = bounds <= self._best.distances[-1]
        is_open[indices] = False
        self.open = np.flatnonzero(is_open)

    def finish(self, bounds: FloatArray) -> Neighbours:
        """Return the neighbours, given the same bounds of all the items, or tighter ones."""
        waiting = self.open[bounds[self.open] <= self._best.distances[-1]]
        waiting = waiting[np.argsort(bounds[waiting])]
        while len(waiting):
            batch = waiting[: self._batch_size]
            distances = np.concatenate([self._best.distances, self._exact(batch)])
            indices = np.concatenate([self._best.indices, batch])
            self._best = Neighbours(distances, indices).nearest(self._count)
            waiting = waiting[self._batch_size :]
            self._batch_size *= _GROWTH
            waiting = waiting[bounds[waiting] <= self._best.distances[-1]]
        return self._best
