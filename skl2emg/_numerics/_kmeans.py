"""k-means: greedy k-means++ on a sample, then Lloyd's iterations.

Each step is one compiled call, because every image's mixture starts with a small k-means, and
threads would otherwise take turns at the interpreter.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from skl2emg._compute import FloatArray, IntArray, jit, loop_helper
from skl2emg._numerics._nearest import Words

Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
"""An ordered ``map``, which may be parallel."""

# Enough work to be worth handing to another thread.
_ROWS_PER_TASK = 8192
# Seeding passes over its points once for each word, so it takes only a sample.
_SEEDING_POINTS_PER_WORD = 24
_MIN_SEEDING_POINTS = 512
# The candidates for each seed. `_measure_candidates` is written out for this many.
_N_CANDIDATES = 3


def row_chunks(points: FloatArray) -> list[FloatArray]:
    """Split points into tasks whose bounds do not depend on the number of workers."""
    return [points[k : k + _ROWS_PER_TASK] for k in range(0, len(points), _ROWS_PER_TASK)]


@loop_helper
def _draw(weights: FloatArray, share: float) -> int:
    """Return the first index at which the running sum reaches a share of the total."""
    left = np.float64(0)
    for weight in weights:
        left += share * weight
    for k in range(len(weights)):
        left -= weights[k]
        if left <= 0:
            break
    return k


@loop_helper
def _measure_candidates(pool: FloatArray, candidates: tuple[int, ...], out: FloatArray) -> None:
    """Write the squared distances from three of the points to all, in one pass over them."""
    a = pool[candidates[0]]
    b = pool[candidates[1]]
    c = pool[candidates[2]]
    for i in range(len(pool)):
        point = pool[i]
        to_a = to_b = to_c = np.float32(0)
        for d in range(len(point)):
            to_a += (point[d] - a[d]) ** 2
            to_b += (point[d] - b[d]) ** 2
            to_c += (point[d] - c[d]) ** 2
        out[0, i] = to_a
        out[1, i] = to_b
        out[2, i] = to_c


@jit
def _choose_seeds(
    pool: FloatArray, draws: FloatArray, distances: FloatArray, nearest: FloatArray, out: IntArray
) -> None:
    """Run greedy k-means++: of three far points, take the one that lowers the inertia most.

    ``draws`` holds uniform numbers, and ``nearest`` each point's squared distance from the seeds.
    """
    for word in range(len(draws)):
        candidates = (
            _draw(nearest, draws[word, 0]),
            _draw(nearest, draws[word, 1]),
            _draw(nearest, draws[word, 2]),
        )
        _measure_candidates(pool, candidates, distances)
        least_inertia = np.inf
        winner = 0
        for candidate in range(_N_CANDIDATES):
            inertia = np.float64(0)
            for i in range(len(pool)):
                inertia += min(distances[candidate, i], nearest[i])
            if inertia < least_inertia:
                least_inertia = inertia
                winner = candidate
        out[word] = candidates[winner]
        for i in range(len(pool)):
            nearest[i] = min(distances[winner, i], nearest[i])


def _seeds(points: FloatArray, n_words: int, rng: np.random.Generator) -> FloatArray:
    size = min(len(points), max(_SEEDING_POINTS_PER_WORD * n_words, _MIN_SEEDING_POINTS))
    pool = points[rng.choice(len(points), size, replace=False)]
    distances = np.empty((_N_CANDIDATES, size), np.float32)
    # All points start equally far, so the first seed is drawn uniformly.
    nearest = np.full(size, np.finfo(np.float32).max, np.float32)
    chosen = np.empty(n_words, int)
    _choose_seeds(pool, rng.random((n_words, _N_CANDIDATES)), distances, nearest, chosen)
    return pool[chosen]


@jit
def _move_centres(
    points: FloatArray, labels: IntArray, centres: FloatArray, sums: FloatArray
) -> float:
    """Move each centre that has points to their mean, and return the inertia before.

    ``sums`` holds zeros, and gets each centre's sum of [x, 1].
    """
    n = points.shape[1]
    inertia = 0.0
    for i in range(len(points)):
        point = points[i]
        centre = centres[labels[i]]
        total = sums[labels[i]]
        for d in range(n):
            total[d] += point[d]
            inertia += (point[d] - centre[d]) ** 2
        total[n] += 1
    for k in range(len(centres)):
        if sums[k, n]:
            for d in range(n):
                centres[k, d] = sums[k, d] / sums[k, n]
    return inertia


def _labels(words: Words, points: FloatArray) -> IntArray:
    return words.nearest(points)[:, 0]


def kmeans(
    points: FloatArray,
    n_words: int,
    rng: np.random.Generator,
    max_iter: int,
    tol: float,
    mapper: Mapper = map,
) -> tuple[FloatArray, IntArray]:
    """Cluster C-ordered float32 points, and return the centres and the last labels.

    Lloyd's iterations stop when one lowers the inertia by less than the share ``tol``.
    """
    centres = _seeds(points, n_words, rng)
    previous_inertia = np.inf
    for _ in range(max_iter):
        label = partial(_labels, Words(centres))
        labels = np.concatenate(list(mapper(label, row_chunks(points))))
        sums = np.zeros((n_words, points.shape[1] + 1))
        inertia = _move_centres(points, labels, centres, sums)
        if inertia >= (1 - tol) * previous_inertia:
            break
        previous_inertia = inertia
    return centres, labels
