"""Two lower bounds on SR-EMD, from queries to all the mixtures of an index.

Any u with u_i + u_j <= c_ij bounds SR-EMD from below by y.u - lam |u|^2 / 2, and stays feasible if
the costs are underestimated. Shifting u up on one side and down on the other, or shrinking it,
keeps it feasible too, and the best shift and factor have closed forms.

**From the components.** Reducing the rows and then the columns of the costs gives such a u; so does
the other order. In many dimensions this bound is within a few percent, but it reads every point.

**From the centroids.** Let two mixtures' weighted mean points be g apart. Each point's position
along that line, measured from the middle towards its own centroid, is such a u, and y.u = g. If a
mixture's n points have the *spread* s, the root of their summed squared distances to the centroid,
then its part of |u|^2 is at most (s + sqrt(n) g / 2)^2. This holds in any projection, so it reads
a few numbers for each mixture. It is loose, but it rules out most of a varied collection.

Distances come from one float32 product, less an allowance for its rounding.
"""

import math
from typing import NamedTuple

import numpy as np

from skl2emg._compute import CPU, Column, FloatArray, IntArray, Lanes, column, helper, jit, padded
from skl2emg._matching._measures import Transport
from skl2emg._matching._sets import MixtureSet
from skl2emg._transport import Weights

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
# Centroids are projected on this many principal axes, which are found from this many of them.
_N_AXES = 48
_N_FOR_AXES = 256


@helper
def _shrunk(linear: Lanes, penalty: Lanes) -> Lanes:
    """Return y.u - lam |u|^2 / 2 for the best multiple of u up to 1, given y.u and lam |u|^2."""
    factor = min(linear / max(penalty, _MIN_PENALTY), 1.0)
    return factor * (linear - 0.5 * factor * penalty)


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
    return _shrunk(linear, penalty)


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


def _norms(points: FloatArray) -> FloatArray:
    """Return the squared norms, less the allowance for rounding."""
    allowance = _ROUNDING_PER_TERM * (points.shape[1] + _EXTRA_TERMS)
    return np.vecdot(points, points) * (1 - allowance)


# (q, |q|^2, 1) . (-2 x, 1, |x|^2) is the squared distance of a query q and an indexed point x.


def _lift_queries(points: FloatArray) -> FloatArray:
    return np.column_stack([points, _norms(points), np.ones(len(points))]).astype(np.float32)


def _lift_indexed(points: FloatArray) -> FloatArray:
    return np.column_stack([-2 * points, np.ones(len(points)), _norms(points)]).astype(np.float32)


class _Chunk(NamedTuple):
    """Indexed mixtures in float32, padded to one number of components and to whole lanes."""

    points: FloatArray
    """(n_dimensions + 2, n_components * n_padded), lifted."""
    weights: FloatArray
    """(n_components, n_padded)."""
    n_mixtures: int


class ComponentBounds:
    """A set of mixtures, laid out for the tight bound."""

    def __init__(self, mixtures: MixtureSet, measure: Transport, scale: float) -> None:
        # Costs are taken relative to the scale, to stay within the range of float32.
        self._scale = scale
        self._lam = measure.lam * scale
        self._factor = measure.ground.weight / scale  # d(theta) is at least its Euclidean term.
        self._chunks = [
            self._chunk(mixtures.run(slice(first, first + _MIXTURES_PER_CHUNK)))
            for first in range(0, mixtures.size, _MIXTURES_PER_CHUNK)
        ]

    def _chunk(self, mixtures: MixtureSet) -> _Chunk:
        starts = mixtures.weights.starts
        # Spare lanes repeat the last mixture, and spare slots a last component, with no weight.
        lanes = np.minimum(np.arange(padded(mixtures.size)), mixtures.size - 1)
        slots = starts[lanes] + np.arange(mixtures.weights.sizes.max())[:, None]
        members = np.minimum(slots, starts[lanes + 1] - 1)  # (n_components, n_padded)
        weights = mixtures.weights.values[members] * (slots == members)

        lifted = _lift_indexed(mixtures.components.points * self._factor)
        columns = np.ascontiguousarray(lifted[members.ravel()].T)
        return _Chunk(columns, weights.astype(np.float32), mixtures.size)

    def __call__(self, queries: MixtureSet) -> FloatArray:
        """Return (n_queries, n_mixtures) lower bounds."""
        lifted = _lift_queries(queries.components.points * self._factor)
        weights = queries.weights.values.astype(np.float32)
        starts = queries.weights.starts
        n = queries.weights.sizes.max()
        parts = []
        for chunk in self._chunks:
            m, n_padded = chunk.weights.shape
            out = np.empty((queries.size, n_padded), np.float32)
            scratch = (0, n * m + n + m)  # No doubles, and this many singles.
            arguments = (lifted @ chunk.points, weights, starts, chunk.weights, self._lam, out)
            CPU.launch(_bound_queries, chunk.n_mixtures, scratch, *arguments)
            parts.append(out[:, : chunk.n_mixtures])
        return np.concatenate(parts, axis=1, dtype=float) * (self._scale * _SAFETY)


class _Spreads(NamedTuple):
    """For each of some mixtures, the two numbers that bound its part of |u|, in float32."""

    spreads: FloatArray
    slopes: FloatArray
    """sqrt(n) / 2."""


@jit
def _bound_by_gaps(
    squared_gaps: FloatArray,
    queries: _Spreads,
    indexed: _Spreads,
    lam: float,
    scale: float,
    out: FloatArray,
) -> None:
    for q in range(len(out)):
        spread = queries.spreads[q]
        slope = queries.slopes[q]
        for k in range(out.shape[1]):
            gap = math.sqrt(max(squared_gaps[q, k], np.float32(0)))
            own = spread + slope * gap
            other = indexed.spreads[k] + indexed.slopes[k] * gap
            out[q, k] = scale * _shrunk(gap, lam * (own * own + other * other))


def _centroids(weights: Weights, points: FloatArray) -> FloatArray:
    return np.add.reduceat(weights.values[:, None] * points, weights.starts[:-1])


class CentroidBounds:
    """A set of mixtures, summarised for the quick bound."""

    def __init__(self, mixtures: MixtureSet, measure: Transport, scale: float) -> None:
        self._scale = scale
        self._lam = measure.lam * scale
        sample = mixtures.take(np.arange(0, mixtures.size, math.ceil(mixtures.size / _N_FOR_AXES)))
        # The points are centred already.
        centroids = _centroids(sample.weights, sample.components.points)
        axes = np.linalg.svd(centroids, full_matrices=False).Vh[:_N_AXES]
        self._projection = axes.T * (measure.ground.weight / scale)
        centroids, self._spreads = self._summarise(mixtures)
        self._centroids = np.ascontiguousarray(_lift_indexed(centroids).T)

    def _summarise(self, mixtures: MixtureSet) -> tuple[FloatArray, _Spreads]:
        weights = mixtures.weights
        points = mixtures.components.points @ self._projection
        centroids = _centroids(weights, points)
        points -= centroids.repeat(weights.sizes, axis=0)
        spreads = np.sqrt(np.add.reduceat(np.vecdot(points, points), weights.starts[:-1]))
        slopes = np.sqrt(weights.sizes) / 2
        return centroids, _Spreads(spreads.astype(np.float32), slopes.astype(np.float32))

    def __call__(self, queries: MixtureSet) -> FloatArray:
        """Return (n_queries, n_mixtures) lower bounds."""
        centroids, spreads = self._summarise(queries)
        squared_gaps = _lift_queries(centroids) @ self._centroids
        out = np.empty(squared_gaps.shape)
        _bound_by_gaps(squared_gaps, spreads, self._spreads, self._lam, self._scale * _SAFETY, out)
        return out
