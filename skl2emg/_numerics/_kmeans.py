"""Nearest words by one matrix product, and k-means on top of that.

Each step is one compiled call, because every image's mixture starts with a small k-means, and
threads would otherwise take turns at the interpreter.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from skl2emg._compute import Array, finite_helper, jit, loop_helper, product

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


@finite_helper
def highest(values: Array) -> float:
    """Return the largest of some finite values."""
    top = values[0]
    for k in range(len(values)):
        top = max(top, values[k])
    return top


@loop_helper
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


@jit
def _to_scorers(centres: Array, origin: Array, scorers: Array) -> None:
    """Write the centres' mean, around which products do not cancel, and [w, -|w|^2 / 2]."""
    n_words, n = centres.shape
    for k in range(n_words):
        for d in range(n):
            origin[d] += centres[k, d] / n_words
    for k in range(n_words):
        for d in range(n):
            scorers[k, d] = centres[k, d] - origin[d]
            scorers[k, n] -= 0.5 * scorers[k, d] ** 2


@jit
def _search(
    points: Array, origin: Array, scorers: Array, buffers: tuple[Array, ...], words: Array
) -> None:
    n, (whole_design, whole_scores, best) = len(origin), buffers
    for first in range(0, len(points), _ROWS_PER_BLOCK):
        design = whole_design[: len(points) - first]
        for i in range(len(design)):
            for d in range(n):
                design[i, d] = points[first + i, d] - origin[d]
            design[i, n] = 1
            for place in range(best.shape[1]):
                best[i, place] = -np.inf
        for word in range(0, len(scorers), _WORDS_PER_BLOCK):
            some = scorers[word : word + _WORDS_PER_BLOCK]
            scores = whole_scores[: len(design) * len(some)].reshape(len(design), len(some))
            product(design, some.T, scores)
            _keep_best(scores, word, best, words[first:])


class Words:
    """Centres, prepared so that the nearest has the highest x.w - |w|^2 / 2."""

    def __init__(self, centres: Array) -> None:
        self.centres, (n_words, n) = np.ascontiguousarray(centres, np.float32), centres.shape
        self._origin = np.zeros(n, np.float32)
        self._scorers = np.zeros((n_words, n + 1), np.float32)
        _to_scorers(self.centres, self._origin, self._scorers)

    def nearest(self, points: Array, n_neighbors: int = 1) -> Array:
        """Return the indices of each point's nearest centres, as (n_points, n_neighbors)."""
        (n_words, width), rows = self._scorers.shape, min(len(points), _ROWS_PER_BLOCK)
        shapes = (rows, width), rows * min(n_words, _WORDS_PER_BLOCK), (rows, n_neighbors)
        buffers = tuple(np.empty(shape, np.float32) for shape in shapes)
        words = np.zeros((len(points), n_neighbors), np.int64)
        points = np.require(points, np.float32, ["C_CONTIGUOUS", "WRITEABLE"])
        _search(points, self._origin, self._scorers, buffers, words)
        return words


@loop_helper
def _draw(weights: Array, share: float) -> int:
    """Return the first index at which the running sum reaches a share of the total."""
    left = 0.0
    for weight in weights:
        left += share * weight
    for k in range(len(weights)):
        if (left := left - weights[k]) <= 0:
            break
    return k


@jit
def _spread(pool: Array, draws: Array, distances: Array, chosen: Array) -> None:
    """Run greedy k-means++: of three far points, take the one that helps most."""
    nearest = distances[3]
    for word in range(len(draws)):
        shares = draws[word]
        trials = _draw(nearest, shares[0]), _draw(nearest, shares[1]), _draw(nearest, shares[2])
        a, b, c = pool[trials[0]], pool[trials[1]], pool[trials[2]]
        for i in range(len(pool)):
            x, to_a, to_b, to_c = pool[i], np.float32(0), np.float32(0), np.float32(0)
            for d in range(len(x)):
                to_a += (x[d] - a[d]) ** 2
                to_b += (x[d] - b[d]) ** 2
                to_c += (x[d] - c[d]) ** 2
            distances[0, i], distances[1, i], distances[2, i] = to_a, to_b, to_c
        least, winner = np.inf, 0
        for trial in range(3):
            total = 0.0
            for i in range(len(pool)):
                total += min(distances[trial, i], nearest[i])
            if total < least:
                least, winner = total, trial
        chosen[word] = trials[winner]
        for i in range(len(pool)):
            nearest[i] = min(distances[winner, i], nearest[i])


def _seeds(points: Array, n_words: int, rng: np.random.Generator) -> Array:
    size = min(len(points), max(_SEEDING_POINTS_PER_WORD * n_words, 512))
    pool, chosen = points[rng.choice(len(points), size, replace=False)], np.empty(n_words, int)
    distances = np.full((4, size), np.finfo(np.float32).max, np.float32)
    _spread(pool, rng.random((n_words, 3)), distances, chosen)
    return pool[chosen]


@jit
def _move_centres(points: Array, labels: Array, centres: Array, sums: Array) -> float:
    """Move each centre that has points to their mean, and return the inertia before."""
    inertia, n = 0.0, points.shape[1]
    for i in range(len(points)):
        point, centre, total = points[i], centres[labels[i]], sums[labels[i]]
        for d in range(n):
            total[d] += point[d]
            inertia += (point[d] - centre[d]) ** 2
        total[n] += 1
    for k in range(len(centres)):
        for d in range(n if sums[k, n] else 0):
            centres[k, d] = sums[k, d] / sums[k, n]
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
        inertia = _move_centres(points, labels, centres, np.zeros((n_words, points.shape[1] + 1)))
        if inertia >= (1 - tol) * previous:
            break
        previous = inertia
    return centres, labels
