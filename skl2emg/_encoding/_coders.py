"""Codes of descriptors, and their pooling over a spatial pyramid.

The boundaries of all the pyramid's levels cut an image into *finest cells*. A coder accumulates
each descriptor once, into its finest cell, and every region of the pyramid merges a rectangle
of those.
"""

import math
from collections.abc import Sequence
from itertools import pairwise, product, starmap
from typing import Any

import numpy as np

from skl2emg._compute import Array, device_of, jit
from skl2emg._encoding._diagonal import DiagonalModel
from skl2emg._numerics import Words, centred, signed_root, unit_rows

# LLC adds this share of the trace to its local covariance, as its authors do.
_LLC_RIDGE = 1e-4


class Pyramid:
    """Regions that tile an image at levels of k x k or (rows, columns), listed row by row."""

    def __init__(self, levels: Sequence[Any]) -> None:
        self.levels = levels = [tuple(np.broadcast_to(level, 2).tolist()) for level in levels]
        self.n_regions = sum(rows * columns for rows, columns in levels)
        # In units of 1 / lcm of the image's side, every boundary is an integer.
        self._units = [math.lcm(*counts) for counts in zip(*levels)]
        self._edges = [
            np.unique([k * unit // count for count in counts for k in range(count)])
            for unit, counts in zip(self._units, zip(*levels))
        ]
        self.shape = len(self._edges[0]), len(self._edges[1])

    def _spans(self, axis: int, count: int) -> list[slice]:
        edges = np.arange(count + 1) * self._units[axis] // count
        return list(starmap(slice, pairwise(np.searchsorted(self._edges[axis], edges))))

    def finest(self, positions: Array, length: int, axis: int) -> Array:
        """Return the finest row (axis 0) or column (axis 1) of positions along a side."""
        scaled = (positions + 0.5) * self._units[axis] / length
        return np.searchsorted(self._edges[axis], scaled, side="right") - 1

    def regions(self) -> list[tuple[slice, slice]]:
        """Return each region's rectangle of finest cells."""
        grids = (product(self._spans(0, n), self._spans(1, m)) for n, m in self.levels)
        return [region for grid in grids for region in grid]


class Coder:
    """How descriptors become one vector for each region."""

    n_features: int
    """The length of a descriptor."""
    length: int
    """The length of one region's vector."""
    merge: Any = np.add

    def start(self, n_cells: int, xp: Any) -> Array:
        """Return the statistics of cells that hold nothing yet."""
        return np.zeros((n_cells, self.length))

    def add(self, descriptors: Array, cells: Array, statistics: Array) -> None:
        """Accumulate (n, n_features) descriptors into their cells' statistics."""
        raise NotImplementedError

    def finish(self, statistics: Array) -> Array:
        """Turn the statistics of the regions into one normalised vector."""
        raise NotImplementedError


class FisherCoder(Coder):
    """The improved Fisher vector, after an optional projection ``(x - mean) @ axes.T``."""

    def __init__(self, mean: Array, axes: Array | None, model: DiagonalModel) -> None:
        self.model, self.n_features, self.length = model, len(mean), 2 * model.means.size
        self._mean, self._axes = np.array(mean), None if axes is None else axes.T.astype(np.float32)
        weights, self._precisions = model.weights[:, None], 1 / model.variances
        self._scales = np.sqrt(self._precisions / weights), 1 / np.sqrt(2 * weights)

    def project(self, descriptors: Array) -> Array:
        """Return float32 descriptors in the space of the mixture."""
        points = centred(descriptors, self._mean)
        return points if self._axes is None else points @ device_of(points).xp.asarray(self._axes)

    def start(self, n_cells: int, xp: Any) -> Array:
        return self.model.empty_statistics(n_cells, xp)

    def add(self, descriptors: Array, cells: Array, statistics: Array) -> None:
        self.model.accumulate(self.project(descriptors), cells, statistics)

    def gradients(self, statistics: Array) -> Array:
        """Return N u, then N v, for each region. The normalisations make dividing by N moot."""
        n_components, n = self._precisions.shape
        out = np.empty((len(statistics), 2, n_components, n), np.float32)
        first, second, mass = statistics[..., :n], statistics[..., n:-1], statistics[..., -1:]
        out[:, 0] = first * self._scales[0]
        out[:, 1] = (second * self._precisions - mass) * self._scales[1]
        return out.reshape(len(statistics), -1)

    def pull_back(self, slopes: Array) -> Array:
        """Apply the transpose of `gradients`: from weights on them to weights on the statistics."""
        parts = slopes.reshape(-1, 2, *self._precisions.shape).swapaxes(0, 1)
        first, second = (part * scale for part, scale in zip(parts, self._scales))
        return np.dstack([first, second * self._precisions, -second.sum(axis=2)])

    def finish(self, statistics: Array) -> Array:
        return unit_rows(unit_rows(signed_root(self.gradients(statistics))).ravel())


class VQCoder(Coder):
    """A histogram of nearest words, with the whole vector summing to 1."""

    def __init__(self, words: Array) -> None:
        self._words, (self.length, self.n_features) = Words(words), words.shape

    def add(self, descriptors: Array, cells: Array, statistics: Array) -> None:
        words = self._words.nearest(device_of(descriptors).download(descriptors))
        np.add.at(statistics, (cells, words[:, 0]), 1)

    def finish(self, statistics: Array) -> Array:
        return statistics.ravel() / statistics.sum()


@jit
def _llc_weights(points: Array, words: Array, neighbours: Array, gram: Array, out: Array) -> None:
    """Solve (C + ridge tr(C) I) w = 1 for each point, and scale w to sum to 1."""
    n = neighbours.shape[1]
    for p in range(len(points)):
        x, weights, trace = points[p], out[p], 0.0
        for i in range(n):
            for j in range(i, n):
                a, b, total = words[neighbours[p, i]], words[neighbours[p, j]], np.float32(0)
                for d in range(len(x)):
                    total += (a[d] - x[d]) * (b[d] - x[d])
                gram[i, j] = total
            trace += gram[i, i]
        for i in range(n):
            gram[i, i] += _LLC_RIDGE * trace if trace > 0 else 1.0
            weights[i] = 1.0
        for i in range(n):
            for j in range(i + 1, n):
                ratio = gram[i, j] / gram[i, i]
                weights[j] -= ratio * weights[i]
                for k in range(j, n):
                    gram[j, k] -= ratio * gram[i, k]
        total_weight = 0.0
        for i in range(n - 1, -1, -1):
            for j in range(i + 1, n):
                weights[i] -= gram[i, j] * weights[j]
            weights[i] /= gram[i, i]
            total_weight += weights[i]
        for i in range(n):
            weights[i] /= total_weight


class LLCCoder(Coder):
    """Locality-constrained linear codes, max-pooled."""

    merge = np.maximum

    def __init__(self, words: Array, n_neighbors: int) -> None:
        self._words, (self.length, self.n_features) = Words(words), words.shape
        self._n_neighbors = n_neighbors

    def add(self, descriptors: Array, cells: Array, statistics: Array) -> None:
        points = np.ascontiguousarray(device_of(descriptors).download(descriptors), np.float32)
        neighbours = self._words.nearest(points, self._n_neighbors)
        weights, gram = np.empty(neighbours.shape), np.empty((self._n_neighbors,) * 2)
        _llc_weights(points, self._words.centres, neighbours, gram, weights)
        entries = cells[:, None] * self.length + neighbours
        np.maximum.at(statistics.reshape(-1), entries.ravel(), weights.ravel())

    def finish(self, statistics: Array) -> Array:
        return unit_rows(statistics.ravel())
