"""Exact nearest neighbours under SR-EMD, with few pairs solved.

Any u with u_i + u_j <= c_ij bounds SR-EMD from below by y.u - lam |u|^2 / 2, and stays feasible if
the costs are underestimated. Reducing the rows and then the columns of the costs gives such a u;
so does the other order. Shifting u up on one side and down on the other, or shrinking it, keeps it
feasible too, and the best shift and factor have closed forms.

The costs come from one float32 product, less an allowance for its rounding. In many dimensions
the bound is within a few percent, so nearly every candidate is ruled out unsolved. Truncating the
vectors would be cheaper, but loses most of that.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from skl2emg._compute import CPU, Column, FloatArray, IntArray, Lanes, column, helper, padded
from skl2emg._matching._measures import Transport
from skl2emg._matching._sets import MixtureSet

# A whole number of lanes, but no power of two, whose rows would collide in the processor's cache.
_MIXTURES_PER_CHUNK = 496
# A float32 inner product errs by less than its length times this, times the squared norms.
_ROUNDING_PER_TERM = 2.0**-23
# The two terms of the norms, and the casts to float32, count as this many more terms.
_EXTRA_TERMS = 8
# Covers the rounding of the difference between the two sums of squares in a penalty.
_PENALTY_ALLOWANCE = 1e-5
# Keeps the division finite for the exact EMD, which has no penalty.
_MIN_PENALTY = 1e-30
# Covers the rounding of the bound's own float32 sums.
_SAFETY = 1 - 1e-4
# Solving this many candidates more than twice the neighbours mostly ends a search in one round.
_FIRST_BATCH = 24


@helper
def _dual_value(
    u: Column, v: Column, row_weights: FloatArray, column_weights: Column, m: int, lam: float
) -> Lanes:
    """Return the bound from the potentials u and v, after the best shift and factor."""
    n = len(row_weights)
    linear = 0.0
    squares = 0.0
    imbalance = 0.0
    for i in range(n):
        linear = linear + row_weights[i] * u[i]
        squares = squares + u[i] * u[i]
        imbalance = imbalance + u[i]
    for j in range(m):
        linear = linear + column_weights[j] * v[j]
        squares = squares + v[j] * v[j]
        imbalance = imbalance - v[j]
    # Both sides weigh 1, so a shift changes only the squares. The best one cancels the imbalance.
    penalty = lam * (squares - imbalance * imbalance / (n + m) + _PENALTY_ALLOWANCE * squares)
    factor = min(linear / max(penalty, _MIN_PENALTY), 1.0)
    return factor * (linear - 0.5 * factor * penalty)


@helper
def _reduce(costs: Column, u: Column, v: Column, n: int, m: int, down: int, across: int) -> None:
    """Set u to the rows' minima, and v to the minima of what is left in the columns.

    ``down`` and ``across`` are the strides of the (n, m) costs; swapping them transposes.
    """
    for i in range(n):
        low = costs[i * down]
        for j in range(1, m):
            low = min(low, costs[i * down + j * across])
        u[i] = low
    for j in range(m):
        low = costs[j * across] - u[0]
        for i in range(1, n):
            low = min(low, costs[i * down + j * across] - u[i])
        v[j] = low


@helper
def _bound_queries(
    problem: int,
    doubles: Column,
    singles: Column,
    squared_costs: FloatArray,
    query_weights: FloatArray,
    query_starts: IntArray,
    indexed_weights: FloatArray,
    lam: float,
    out: FloatArray,
) -> None:
    """Bound the distance from every query to the indexed mixture in each lane."""
    m, n_indexed = indexed_weights.shape
    column_weights = column(indexed_weights, problem, 0)
    for query in range(len(query_starts) - 1):
        first = query_starts[query]
        n = query_starts[query + 1] - first
        row_weights = query_weights[first : first + n]
        # The scratch holds n + m potentials, and then the (n, m) costs.
        u = singles
        v = singles[n:]
        costs = singles[n + m :]
        for j in range(m):
            squared = column(squared_costs, problem, j * n_indexed)
            for i in range(n):
                costs[i * m + j] = math.sqrt(max(squared[first + i], 0.0))
        _reduce(costs, u, v, n, m, m, 1)
        rows_first = _dual_value(u, v, row_weights, column_weights, m, lam)
        _reduce(costs, v, u, m, n, 1, m)
        columns_first = _dual_value(u, v, row_weights, column_weights, m, lam)
        column(out, problem, 0)[query] = max(rows_first, columns_first)


class _Chunk(NamedTuple):
    """Indexed mixtures in float32, padded to one number of components and to whole lanes."""

    points: FloatArray
    """(n_dimensions + 2, n_components * n_padded): each column is (-2 x, 1, |x|^2)."""
    weights: FloatArray
    """(n_components, n_padded)."""
    n_mixtures: int


class LowerBounds:
    """A set of mixtures, laid out for bounding the distances to it."""

    def __init__(self, mixtures: MixtureSet, measure: Transport, scale: float) -> None:
        # Costs are taken relative to the scale, to stay within the range of float32.
        self._scale = scale
        self._lam = measure.lam * scale
        self._factor = measure.ground.weight / scale  # d(theta) is at least its Euclidean term.
        self._chunks = [
            self._chunk(mixtures.run(slice(first, first + _MIXTURES_PER_CHUNK)))
            for first in range(0, mixtures.size, _MIXTURES_PER_CHUNK)
        ]

    def _points_and_norms(self, mixtures: MixtureSet) -> tuple[FloatArray, FloatArray]:
        """Return the scaled points, and their squared norms less the allowance for rounding."""
        points = mixtures.components.points * self._factor
        allowance = _ROUNDING_PER_TERM * (points.shape[1] + _EXTRA_TERMS)
        return points, np.vecdot(points, points) * (1 - allowance)

    def _chunk(self, mixtures: MixtureSet) -> _Chunk:
        starts = mixtures.weights.starts
        # Spare lanes repeat the last mixture, and spare slots a last component, with no weight.
        lanes = np.minimum(np.arange(padded(mixtures.size)), mixtures.size - 1)
        slots = starts[lanes] + np.arange(np.diff(starts).max())[:, None]
        members = np.minimum(slots, starts[lanes + 1] - 1)  # (n_components, n_padded)
        weights = mixtures.weights.values[members] * (slots == members)

        points, norms = self._points_and_norms(mixtures)
        lifted = np.column_stack([-2 * points, np.ones(len(points)), norms]).astype(np.float32)
        columns = np.ascontiguousarray(lifted[members.ravel()].T)
        return _Chunk(columns, weights.astype(np.float32), mixtures.size)

    def __call__(self, queries: MixtureSet) -> FloatArray:
        """Return (n_queries, n_mixtures) lower bounds."""
        points, norms = self._points_and_norms(queries)
        # (q, |q|^2, 1) . (-2 x, 1, |x|^2) is the squared distance.
        lifted = np.column_stack([points, norms, np.ones(len(points))]).astype(np.float32)
        weights = queries.weights.values.astype(np.float32)
        starts = queries.weights.starts
        n = np.diff(starts).max()
        parts = []
        for chunk in self._chunks:
            m, n_padded = chunk.weights.shape
            out = np.empty((queries.size, n_padded), np.float32)
            scratch = (0, n * m + n + m)  # No doubles, and this many singles.
            arguments = (lifted @ chunk.points, weights, starts, chunk.weights, self._lam, out)
            CPU.launch(_bound_queries, chunk.n_mixtures, scratch, *arguments)
            parts.append(out[:, : chunk.n_mixtures])
        return np.concatenate(parts, axis=1, dtype=float) * (self._scale * _SAFETY)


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


def search(bounds: FloatArray, exact: Callable[[IntArray], FloatArray], count: int) -> Neighbours:
    """Return the items with the least exact values, solving in the order of their bounds."""
    batch_size = min(len(bounds), 2 * count + _FIRST_BATCH)
    indices = np.argpartition(bounds, batch_size - 1)[:batch_size]
    values = exact(indices)
    unsolved = np.ones(len(bounds), bool)
    unsolved[indices] = False
    while True:
        to_beat = np.partition(values, count - 1)[count - 1]
        candidates = np.flatnonzero(unsolved & (bounds <= to_beat))
        if not len(candidates):
            return Neighbours(values, indices).nearest(count)
        batch_size *= 2  # So that a loose bound still takes few rounds.
        batch = candidates[np.argsort(bounds[candidates])[:batch_size]]
        unsolved[batch] = False
        indices = np.concatenate([indices, batch])
        values = np.concatenate([values, exact(batch)])
