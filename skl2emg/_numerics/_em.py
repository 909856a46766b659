"""EM for one image's mixture, compiled whole, so that threads never wait for the interpreter.

Points are centred float32. The E-step takes WIDTH of them at a time, and whitens them around each
component's own mean, so that nothing cancels. The M-step sums outer products, of only those
points that the component is responsible for.

A mixture is (weights, means, full covariances). Steps change it in place, and return how many of
its leading components are still in use.
"""

import math
from typing import NamedTuple

import numpy as np

from skl2emg._compute import (
    WIDTH,
    Array,
    Column,
    Lanes,
    aligned,
    column,
    helper,
    jit,
    lanes_from,
    loop_helper,
    padded,
    product,
    scratch,
)

_MIN_POSTERIOR = 1e-5
# Variances grow by this share, so that float32 sums still give positive definite matrices.
_ROUNDING_RIDGE = 1e-5
# Fewer points than this say nothing about a component, and it is dropped.
_MIN_MASS = 0.5
_GROUP = 4 * WIDTH
# A float32 sum over many more points than this can err by more than the ridge.
_POINTS_PER_PRODUCT = 128

Parameters = tuple[Array, Array, Array]


class Workspace(NamedTuple):
    """Centred points in both layouts, the form of the covariances, and the steps' buffers."""

    rows: Array
    columns: Array
    diagonal: bool
    reg_covar: float
    scores: Array
    """For each component and point, the weighted log-density and then the posterior."""
    offsets: Array
    products: Array
    sums: Array
    factor: Array
    whitener: Array
    lanes: Array


def workspace(rows: Array, n_components: int, diagonal: bool, reg_covar: float) -> Workspace:
    """Prepare C-ordered float32 points for mixtures of up to some size."""
    count, n = rows.shape
    columns = aligned((n, padded(count + _GROUP)), np.float32)
    columns[:, :count], columns[:, count:] = rows.T, 0
    return Workspace(
        rows,
        columns,
        bool(diagonal),
        float(reg_covar),
        scores=aligned((n_components + 2, columns.shape[1]), np.float32),
        offsets=np.empty((count, n + 1), np.float32),
        products=np.empty((n + 1, n + 1), np.float32),
        sums=np.empty((n + 1, n + 1)),
        factor=np.empty((n, n)),
        whitener=np.empty((n, n), np.float32),
        lanes=aligned((4 * n, WIDTH), np.float32),
    )


@loop_helper
def _factorise(covariance: Array, factor: Array) -> float:
    """Write the Cholesky factor, which may replace its matrix. Return half the log-determinant."""
    half_log_determinant = 0.0
    for i in range(len(covariance)):
        for j in range(i + 1):
            entry = covariance[i, j]
            for k in range(j):
                entry -= factor[i, k] * factor[j, k]
            factor[i, j] = math.sqrt(entry) if i == j else entry / factor[j, j]
        half_log_determinant += math.log(factor[i, i])
    return half_log_determinant


@loop_helper
def _invert(factor: Array, out: Array) -> None:
    """Invert a lower triangular matrix in place, and copy the result."""
    for i in range(len(factor)):
        for j in range(i):
            entry = 0.0
            for k in range(j, i):
                entry -= factor[i, k] * factor[k, j]
            out[i, j] = factor[i, j] = entry / factor[i, i]
        out[i, i] = factor[i, i] = 1 / factor[i, i]


@helper
def _squared_lengths(work: Column, whitener: Array, diagonal: bool) -> tuple[Array, ...]:
    """Whiten four blocks of centred points, and return their squared lengths."""
    t0 = t1 = t2 = t3 = 0.0
    for i in range(len(whitener)):
        y0 = y1 = y2 = y3 = 0.0
        for j in range(i if diagonal else 0, i + 1):
            entry, x = whitener[i, j], work[4 * j :]
            y0 = y0 + entry * x[0]
            y1 = y1 + entry * x[1]
            y2 = y2 + entry * x[2]
            y3 = y3 + entry * x[3]
        t0, t1, t2, t3 = t0 + y0 * y0, t1 + y1 * y1, t2 + y2 * y2, t3 + y3 * y3
    return t0, t1, t2, t3


@jit
def score(space: Workspace, mixture: Parameters, size: int) -> None:
    """Set the scores to log(weight x density)."""
    (weights, means, covariances), (count, n) = mixture, space.rows.shape
    work = scratch(space.lanes)
    for k in range(size):
        constant = math.log(weights[k]) - _factorise(covariances[k], space.factor)
        constant -= n * math.log(2 * math.pi) / 2
        _invert(space.factor, space.whitener)
        for first in range(0, count, _GROUP):
            for b in range(4):
                x = column(space.columns, lanes_from(first), b * WIDTH)
                for i in range(n):
                    work[4 * i + b] = x[i] - means[k, i]
            lengths = _squared_lengths(work, space.whitener, space.diagonal)
            for b in range(4):
                column(space.scores, lanes_from(first), b * WIDTH)[k] = constant - 0.5 * lengths[b]


@helper
def _exp(x: Lanes) -> Lanes:
    """Return exp(x / 64)^64 for x <= 0, by Taylor's series. LLVM's own goes lane by lane."""
    t = max(x, -32.0) * (1 / 64)
    y = 1.0 + t * (1.0 + t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t * (1 / 120 + t * (1 / 720))))))
    for _ in range(6):
        y *= y
    return y


@loop_helper
def _to_posteriors(space: Workspace, size: int) -> float:
    """Turn the scores into posteriors, and return the mean log-likelihood."""
    count, log_likelihood = len(space.rows), 0.0
    for first in range(0, count, WIDTH):
        scores = column(space.scores, lanes_from(first), 0)
        top, total = scores[0], 0.0
        for k in range(1, size):
            top = max(top, scores[k])
        for k in range(size):
            scores[k] = _exp(scores[k] - top)
            total += scores[k]
        for k in range(size):
            scores[k] /= total
        scores[size], scores[size + 1] = top, total
    tops, totals = space.scores[size], space.scores[size + 1]
    for first in range(0, count, 32):  # Totals lie in 1 to size, so a product of 32 is finite.
        product = 1.0
        for p in range(first, min(first + 32, count)):
            log_likelihood, product = log_likelihood + tops[p], product * totals[p]
        log_likelihood += math.log(product)
    return log_likelihood / count


@loop_helper
def _weighted_offsets(points: Array, posteriors: Array, mean: Array, out: Array) -> int:
    """Write sqrt(q) [x - mean, 1] for the points that matter, and return their number."""
    count = 0
    for p in range(len(points)):
        if posteriors[p] > _MIN_POSTERIOR:
            root, point, target = np.sqrt(posteriors[p]), points[p], out[count]
            for i in range(len(mean)):
                target[i] = root * (point[i] - mean[i])
            target[len(mean)] = root
            count += 1
    return count


@loop_helper
def _sum_products(rows: Array, some_sums: Array, sums: Array) -> None:
    """Write ``rows.T @ rows`` in float64, from float32 products of a few rows at a time."""
    part, total = some_sums.reshape(sums.size), sums.reshape(sums.size)
    for k in range(len(total)):
        total[k] = 0.0
    for first in range(0, len(rows), _POINTS_PER_PRODUCT):
        some = rows[first : first + _POINTS_PER_PRODUCT]
        product(some.T, some, some_sums)
        for k in range(len(total)):
            total[k] += part[k]


@jit
def to_gaussian(
    sums: Array, diagonal: bool, reg_covar: float, mean: Array, covariance: Array
) -> None:
    """Move a mean, and write the covariance, given the sums of [x - mean, 1] [x - mean, 1]^T."""
    n = len(mean)
    per_point = 1.0 / sums[n, n]
    for i in range(n):
        shift = sums[n, i] * per_point
        for j in range(n):
            entry = (sums[i, j] - shift * sums[n, j]) * per_point
            covariance[i, j] = entry if i == j or not diagonal else 0.0
        for j in range(i):
            covariance[j, i] = covariance[i, j]
        covariance[i, i] += _ROUNDING_RIDGE * sums[i, i] * per_point + reg_covar
        mean[i] += shift


@jit
def maximise(space: Workspace, mixture: Parameters, size: int) -> int:
    """Fit each component to its posteriors, summing around its previous mean."""
    (weights, means, covariances), n = mixture, space.rows.shape[1]
    centre, kept, mass = space.whitener[0], 0, 0.0
    for k in range(size):
        for i in range(n):
            centre[i] = means[k, i]
            means[kept, i] = centre[i]
        count = _weighted_offsets(space.rows, space.scores[k], centre, space.offsets)
        _sum_products(space.offsets[:count], space.products, space.sums)
        if space.sums[n, n] >= _MIN_MASS:
            weights[kept] = space.sums[n, n]
            to_gaussian(space.sums, space.diagonal, space.reg_covar, means[kept], covariances[kept])
            kept, mass = kept + 1, mass + weights[kept]
    for k in range(kept):
        weights[k] /= mass
    return kept


@jit
def converge(space: Workspace, mixture: Parameters, max_iter: int, tol: float) -> tuple[int, float]:
    """Run EM until a step gains less than ``tol`` nats a point. Also return the last score."""
    size, previous, current = len(mixture[0]), -np.inf, -np.inf
    for _ in range(max_iter):
        score(space, mixture, size)
        previous, current = current, _to_posteriors(space, size)
        size = maximise(space, mixture, size)
        if size == 1 or abs(current - previous) < tol:
            break
    return size, current


@loop_helper
def _pool(mixture: Parameters, a: int, b: int, out: Array) -> None:
    """Write the covariance of two components together. It may replace the first one's."""
    weights, means, covariances = mixture
    share = weights[a] / (weights[a] + weights[b])
    for i in range(len(out)):
        gap = share * (1 - share) * (means[a, i] - means[b, i])
        for j in range(len(out)):
            within = share * covariances[a, i, j] + (1 - share) * covariances[b, i, j]
            out[i, j] = within + gap * (means[a, j] - means[b, j])


@jit
def merge_closest(mixture: Parameters, factor: Array, volumes: Array) -> tuple[int, int]:
    """Find the two components whose merger loses the least likelihood, and merge into the first."""
    weights, means, covariances = mixture
    least, pair = np.inf, (0, 1)
    for b in range(len(weights)):
        volumes[b] = weights[b] * _factorise(covariances[b], factor)
        for a in range(b):
            _pool(mixture, a, b, factor)
            loss = (weights[a] + weights[b]) * _factorise(factor, factor) - volumes[a] - volumes[b]
            if loss < least:
                least, pair = loss, (a, b)
    a, b = pair
    _pool(mixture, a, b, covariances[a])
    weights[a] += weights[b]
    for i in range(len(factor)):
        means[a, i] += (means[b, i] - means[a, i]) * weights[b] / weights[a]
    return pair
