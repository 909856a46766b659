"""Each point's nearest words.

The nearest word w has the highest score x.w - |w|^2 / 2. A `Screen` rules out most words by that
score, and the distances to the others are measured.
"""

import numpy as np

from skl2emg._compute import (
    WIDTH,
    FloatArray,
    IntArray,
    jit,
    lanes_at_least,
    loop_helper,
    lowest_bit,
    scratch,
)
from skl2emg._numerics._screening import (
    Screen,
    ScreenWork,
    bound_scores,
    make_screen,
    rows_to_columns,
    screen_work,
    whole_lanes,
)


@loop_helper
def _keep_if_near(distance: np.float32, word: int, distances: FloatArray, words: IntArray) -> None:
    """Merge a word into a list that ascends by distance."""
    place = len(words) - 1
    if distance < distances[place]:
        while place and distance < distances[place - 1]:
            distances[place] = distances[place - 1]
            words[place] = words[place - 1]
            place -= 1
        distances[place] = distance
        words[place] = word


@jit
def _search(
    points: FloatArray,
    centres: FloatArray,
    origin: FloatArray,
    screen: Screen,
    work: ScreenWork,
    rows: FloatArray,
    distances: FloatArray,
    words: IntArray,
) -> None:
    """Write each point's nearest words, for WIDTH points at a time."""
    n = len(origin)
    for first in range(0, len(points), WIDTH):
        some = points[first : first + WIDTH]
        for lane in range(len(some)):
            for d in range(n):
                rows[lane, d] = some[lane, d] - origin[d]
            for place in range(words.shape[1]):
                distances[lane, place] = np.inf
        rows_to_columns(rows, work.terms)
        needed = bound_scores(screen, work)
        in_use = np.uint64((1 << len(some)) - 1)
        for word in range(len(centres)):
            bits = lanes_at_least(scratch(work.upper_bounds)[word], needed) & in_use
            while bits:
                lane = lowest_bit(bits)
                bits &= bits - np.uint64(1)  # This clears the lowest bit.
                distance = np.float32(0)
                for d in range(n):
                    distance += (some[lane, d] - centres[word, d]) ** 2
                _keep_if_near(distance, word, distances[lane], words[first + lane])


class Words:
    """Centres of shape (n_words, n), prepared for finding the nearest."""

    def __init__(self, centres: FloatArray) -> None:
        self.centres = np.array(centres, np.float32, order="C")
        # Far from the words, both terms of a score would be large, and its bounds loose.
        self._origin = self.centres.sum(axis=0) / np.float32(len(centres))
        scorers = self.centres - self._origin
        self._screen = make_screen(scorers, -0.5 * np.vecdot(scorers, scorers))

    def nearest(self, points: FloatArray, n_neighbors: int = 1) -> IntArray:
        """Return the indices of each point's nearest centres, as (n_points, n_neighbors)."""
        work = screen_work(self._screen, n_neighbors)
        rows = np.zeros((WIDTH, whole_lanes(len(self._origin))), np.float32)
        distances = np.empty((WIDTH, n_neighbors), np.float32)
        words = np.zeros((len(points), n_neighbors), np.int64)
        # Numba would compile once more for a read-only array.
        points = np.require(points, np.float32, ["C_CONTIGUOUS", "WRITEABLE"])
        _search(points, self.centres, self._origin, self._screen, work, rows, distances, words)
        return words
