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

import numpy as np

from skl2emg._compute import CPU, Array, Column, Lanes, column, helper, padded
from skl2emg._matching._measures import Side, Transport

_MIXTURES_PER_CHUNK = 496
# A float32 inner product errs by less than its length times this, times the squared norms.
_ROUNDING_PER_TERM = 2.0**-23
_SAFETY = 1 - 1e-4
_FIRST_BATCH = 24


@helper
def _dual_value(u: Column, v: Column, a: Array, b: Column, m: int, lam: float) -> Lanes:
    linear = squares = imbalance = 0.0
    for i in range(len(a)):
        linear, squares, imbalance = linear + a[i] * u[i], squares + u[i] * u[i], imbalance + u[i]
    for j in range(m):
        linear, squares, imbalance = linear + b[j] * v[j], squares + v[j] * v[j], imbalance - v[j]
    # The last term covers the rounding of the subtraction.
    penalty = lam * (squares - imbalance * imbalance / (len(a) + m) + 1e-5 * squares)
    factor = min(linear / max(penalty, 1e-30), 1.0)
    return factor * (linear - 0.5 * factor * penalty)


@helper
def _reduce(c: Column, u: Column, v: Column, n: int, m: int, down: int, across: int) -> None:
    """Set u to the rows' minima, and v to the minima of what is left in the columns."""
    for i in range(n):
        low = c[i * down]
        for j in range(1, m):
            low = min(low, c[i * down + j * across])
        u[i] = low
    for j in range(m):
        low = c[j * across] - u[0]
        for i in range(1, n):
            low = min(low, c[i * down + j * across] - u[i])
        v[j] = low


@helper
def _bound_kernel(
    problem: int,
    doubles: Column,
    singles: Column,
    squares: Array,
    weights: Array,
    starts: Array,
    others: Array,
    lam: float,
    out: Array,
) -> None:
    (m, width), b = others.shape, column(others, problem, 0)
    for query in range(len(starts) - 1):
        first, n = starts[query], starts[query + 1] - starts[query]
        a, u, v, c = weights[first : first + n], singles, singles[n:], singles[n + m :]
        for j in range(m):
            squared = column(squares, problem, j * width)
            for i in range(n):
                c[i * m + j] = math.sqrt(max(squared[first + i], 0.0))
        _reduce(c, u, v, n, m, m, 1)
        by_rows = _dual_value(u, v, a, b, m, lam)
        _reduce(c, v, u, m, n, 1, m)
        column(out, problem, 0)[query] = max(by_rows, _dual_value(u, v, a, b, m, lam))


class LowerBounds:
    """A set of mixtures in float32, laid out with one mixture in each lane."""

    def __init__(self, side: Side, measure: Transport, scale: float) -> None:
        self._scale, self._lam = scale, measure.lam * scale
        self._factor = measure.ground.weight / scale  # d(theta) is at least its Euclidean term.
        self._chunks = [
            self._chunk(side.run(first, min(first + _MIXTURES_PER_CHUNK, side.size)))
            for first in range(0, side.size, _MIXTURES_PER_CHUNK)
        ]

    def _lifted(self, side: Side) -> tuple[Array, Array]:
        points = side.components.points * self._factor
        allowance = _ROUNDING_PER_TERM * (points.shape[1] + 8)
        return points, np.vecdot(points, points) * (1 - allowance)

    def _chunk(self, side: Side) -> tuple[Array, Array, int]:
        """Pad every mixture to one size, by repeating its last component with no weight."""
        starts = side.weights.starts
        mixtures = np.minimum(np.arange(padded(side.size)), side.size - 1)
        slots = starts[mixtures] + np.arange(np.diff(starts).max())[:, None]
        members = np.minimum(slots, starts[mixtures + 1] - 1)
        points, norms = self._lifted(side)
        rows = np.c_[-2 * points, np.ones(len(points)), norms].astype(np.float32)[members.ravel()]
        weights = (side.weights.values[members] * (slots == members)).astype(np.float32)
        return np.ascontiguousarray(rows.T), weights, side.size

    def __call__(self, queries: Side) -> Array:
        """Return (n_queries, n_mixtures) lower bounds."""
        points, norms = self._lifted(queries)
        rows = np.c_[points, norms, np.ones(len(points))].astype(np.float32)
        weights, starts = queries.weights.values.astype(np.float32), queries.weights.starts
        n, parts = np.diff(starts).max(), []
        for columns, others, size in self._chunks:
            out, m = np.empty((queries.size, others.shape[1]), np.float32), len(others)
            arguments = rows @ columns, weights, starts, others, self._lam, out
            CPU.launch(_bound_kernel, size, (0, n * m + n + m), *arguments)
            parts.append(out[:, :size])
        return np.concatenate(parts, axis=1, dtype=float) * (self._scale * _SAFETY)


def nearest(bounds: Array, exact: Callable[[Array], Array], k: int) -> tuple[Array, Array]:
    """Return the k smallest exact values and their indices, solving in the order of the bounds."""
    batch = min(len(bounds), 2 * k + _FIRST_BATCH)
    indices = np.argpartition(bounds, batch - 1)[:batch]
    values, open_ = exact(indices), np.ones(len(bounds), bool)
    open_[indices] = False
    while len(rest := np.flatnonzero(open_ & (bounds <= np.partition(values, k - 1)[k - 1]))):
        batch *= 2
        rest = rest[np.argsort(bounds[rest])[:batch]]
        open_[rest] = False
        indices, values = np.r_[indices, rest], np.r_[values, exact(rest)]
    order = np.lexsort([indices, values])[:k]
    return values[order], indices[order]
