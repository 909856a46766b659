"""Nearest words by one matrix product, and k-means on top of that."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from skl2emg._jit import Array, finite_stage, jit

Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
"""An ordered ``map``, which may be parallel."""

# A block of scores of this size is still in cache when it is searched.
_ROWS_PER_BLOCK, _WORDS_PER_BLOCK = 1024, 512
_SKIM = 64
_ROWS_PER_TASK = 8192
_SEEDING_POINTS_PER_WORD = 24


def row_chunks(points: Array) -> list[Array]:
    """Split points into tasks whose bounds do not depend on the number of workers."""
    return [points[k : k + _ROWS_PER_TASK] for k in range(0, len(points), _ROWS_PER_TASK)]


@finite_stage
def highest(values: Array) -> float:
    """Return the largest of some finite values."""
    top = values[0]
    for k in range(len(values)):
        top = max(top, values[k])
    return top


@jit
def _keep_best(scores: Array, first_word: int, best: Array, words: Array) -> None:
    """Merge a block of scores into each row's descending list of the best."""
    last = best.shape[1] - 1
    for i in range(len(scores)):
        for start in range(0, scores.shape[1], _SKIM):
            some = scores[i, start : start + _SKIM]
            if highest(some) <= best[i, last]:
                continue
            for k in range(len(some)):
                if some[k] > best[i, last]:
                    place = last
                    while place and some[k] > best[i, place - 1]:
                        best[i, place], words[i, place] = best[i, place - 1], words[i, place - 1]
                        place -= 1
                    best[i, place], words[i, place] = some[k], first_word + start + k


class Words:
    """Centres, prepared so that the nearest has the highest x.w - |w|^2 / 2."""

    def __init__(self, centres: Array) -> None:
        self.centres = np.ascontiguousarray(centres, np.float32)
        self._origin = self.centres.mean(axis=0)  # Centred, the products do not cancel.
        centred = self.centres - self._origin
        self._scorers = np.c_[centred, -0.5 * np.vecdot(centred, centred)]

    def nearest(self, points: Array, n_neighbors: int = 1) -> Array:
        """Return the indices of each point's nearest centres, as (n_points, n_neighbors)."""
        words = np.zeros((len(points), n_neighbors), np.int64)
        best = np.full(words.shape, -np.inf, np.float32)
        for first in range(0, len(points), _ROWS_PER_BLOCK):
            rows = slice(first, first + _ROWS_PER_BLOCK)
            design = np.ones((len(words[rows]), len(self._origin) + 1), np.float32)
            np.subtract(points[rows], self._origin, out=design[:, :-1])
            for word in range(0, len(self.centres), _WORDS_PER_BLOCK):
                scores = design @ self._scorers[word : word + _WORDS_PER_BLOCK].T
                _keep_best(scores, word, best[rows], words[rows])
        return words


def _seeds(points: Array, n_words: int, rng: np.random.Generator) -> Array:
    """Run greedy k-means++ on a subsample: of a few far points, take the one that helps most."""
    size = min(len(points), max(_SEEDING_POINTS_PER_WORD * n_words, 512))
    pool = points[rng.choice(len(points), size, replace=False)]
    centred = pool - pool.mean(axis=0)
    norms = np.vecdot(centred, centred)
    chosen, nearest = [], np.full(size, 4 * norms.max() + 1, np.float32)
    for draws in rng.random((n_words, 3)):
        cumulative = np.cumsum(nearest, dtype=np.float64)
        trials = np.searchsorted(cumulative, draws * cumulative[-1])
        distances = norms - 2 * (centred[trials] @ centred.T) + norms[trials, None]
        distances = np.minimum(np.maximum(distances, 0), nearest)
        winner = distances.sum(axis=1).argmin()
        chosen.append(trials[winner])
        nearest = distances[winner]
    return pool[chosen]


@jit
def _add_points(points: Array, labels: Array, centres: Array, sums: Array, counts: Array) -> float:
    inertia = 0.0
    for i in range(len(points)):
        point, centre, total = points[i], centres[labels[i]], sums[labels[i]]
        counts[labels[i]] += 1
        for d in range(len(point)):
            total[d] += point[d]
            inertia += (point[d] - centre[d]) ** 2
    return inertia


def _labels(words: Words, points: Array) -> Array:
    return words.nearest(points)[:, 0]


def kmeans(
    points: Array,
    n_words: int,
    rng: np.random.Generator,
    max_iter: int,
    tol: float,
    mapper: Mapper = map,
) -> tuple[Array, Array]:
    """Cluster C-ordered float32 points, and return the centres and the last labels.

    Lloyd's iterations stop when one lowers the inertia by less than the share ``tol``.
    """
    centres, previous = _seeds(points, n_words, rng), np.inf
    for _ in range(max_iter):
        labels = np.concatenate([*mapper(partial(_labels, Words(centres)), row_chunks(points))])
        sums, counts = np.zeros(centres.shape), np.zeros(n_words, np.int64)
        inertia = _add_points(points, labels, centres, sums, counts)
        used = counts > 0
        centres[used] = sums[used] / counts[used, None]
        if inertia >= (1 - tol) * previous:
            break
        previous = inertia
    return centres, labels
