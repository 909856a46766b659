"""Each point's nearest words, by one matrix product.

The nearest word w has the highest score x.w - |w|^2 / 2, which is the product of [x, 1] with the
word's *scorer* [w, -|w|^2 / 2].
"""

import numpy as np

from skl2emg._compute import FloatArray, IntArray, finite_helper, jit, loop_helper, product

# A block of scores of this size is still in cache when it is searched.
_ROWS_PER_BLOCK = 1024
_WORDS_PER_BLOCK = 512
# A run of this many scores is skipped whole unless its maximum, which vectorises, is good enough.
_SCORES_PER_RUN = 64


@finite_helper
def highest(values: FloatArray) -> float:
    """Return the largest of some finite values."""
    top = values[0]
    for k in range(len(values)):
        top = max(top, values[k])
    return top


@loop_helper
def _keep_best(scores: FloatArray, first_word: int, best: FloatArray, words: IntArray) -> None:
    """Merge a block of scores into each row's descending list of the best, and of their words."""
    last = best.shape[1] - 1
    for i in range(len(scores)):
        for start in range(0, scores.shape[1], _SCORES_PER_RUN):
            run = scores[i, start : start + _SCORES_PER_RUN]
            if highest(run) <= best[i, last]:
                continue
            for k in range(len(run)):
                if run[k] > best[i, last]:
                    place = last
                    while place and run[k] > best[i, place - 1]:
                        best[i, place] = best[i, place - 1]
                        words[i, place] = words[i, place - 1]
                        place -= 1
                    best[i, place] = run[k]
                    words[i, place] = first_word + start + k


@jit
def _to_scorers(centres: FloatArray, origin: FloatArray, scorers: FloatArray) -> None:
    """Fill two arrays of zeros with the centres' mean, and with the scorers around that mean."""
    n_words, n = centres.shape
    # Far from the words, both terms of a score would be large, and would cancel.
    for k in range(n_words):
        for d in range(n):
            origin[d] += centres[k, d] / n_words
    for k in range(n_words):
        for d in range(n):
            scorers[k, d] = centres[k, d] - origin[d]
            scorers[k, n] -= 0.5 * scorers[k, d] ** 2


@jit
def _search(
    points: FloatArray,
    origin: FloatArray,
    scorers: FloatArray,
    design_buffer: FloatArray,
    score_buffer: FloatArray,
    best: FloatArray,
    words: IntArray,
) -> None:
    """Write each point's nearest words, for one block of points and of words at a time."""
    n = len(origin)
    for first in range(0, len(points), _ROWS_PER_BLOCK):
        design = design_buffer[: len(points) - first]  # Rows of [x - origin, 1].
        for i in range(len(design)):
            for d in range(n):
                design[i, d] = points[first + i, d] - origin[d]
            design[i, n] = 1
            for place in range(best.shape[1]):
                best[i, place] = -np.inf
        for first_word in range(0, len(scorers), _WORDS_PER_BLOCK):
            some = scorers[first_word : first_word + _WORDS_PER_BLOCK]
            scores = score_buffer[: len(design) * len(some)].reshape(len(design), len(some))
            product(design, some.T, scores)
            _keep_best(scores, first_word, best, words[first:])


class Words:
    """Centres of shape (n_words, n), prepared for finding the nearest."""

    def __init__(self, centres: FloatArray) -> None:
        n_words, n = centres.shape
        self.centres = np.ascontiguousarray(centres, np.float32)
        self._origin = np.zeros(n, np.float32)
        self._scorers = np.zeros((n_words, n + 1), np.float32)
        _to_scorers(self.centres, self._origin, self._scorers)

    def nearest(self, points: FloatArray, n_neighbors: int = 1) -> IntArray:
        """Return the indices of each point's nearest centres, as (n_points, n_neighbors)."""
        n_words, width = self._scorers.shape
        n_rows = min(len(points), _ROWS_PER_BLOCK)
        design = np.empty((n_rows, width), np.float32)
        scores = np.empty(n_rows * min(n_words, _WORDS_PER_BLOCK), np.float32)
        best = np.empty((n_rows, n_neighbors), np.float32)
        words = np.zeros((len(points), n_neighbors), np.int64)
        # Numba would compile once more for a read-only array.
        points = np.require(points, np.float32, ["C_CONTIGUOUS", "WRITEABLE"])
        _search(points, self._origin, self._scorers, design, scores, best, words)
        return words
