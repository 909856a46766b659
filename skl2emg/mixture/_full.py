"""One image's mixture: EM with full or diagonal covariances, and a choice of size by MDL.

Both halves of a step take WIDTH points at a time in float32, around each component's own mean so
that nothing cancels. The E-step whitens by the inverse Cholesky factor. The M-step sums outer
products, of only those points that the component is responsible for.
"""

import math
from typing import NamedTuple

import numpy as np

from skl2emg._jit import Array, jit, loop_stage, stage
from skl2emg._simd import WIDTH, Column, aligned, block, column, padded, scratch
from skl2emg.geometry._group import full_covariances
from skl2emg.mixture._kmeans import kmeans
from skl2emg.mixture._mixture import Mixture

_MIN_POSTERIOR = 1e-5
# Variances grow by this share, so that float32 sums still give positive definite matrices.
_ROUNDING_RIDGE = 1e-5
# Fewer points than this say nothing about a component, and it is dropped.
_MIN_MASS = 0.5
_GROUP = 4 * WIDTH
_N_TRIALS, _MIN_TRIAL_POINTS = 8, 1000
# Fits that are only compared with each other stop at this many times the tolerance.
_ROUGH = 10

Parameters = tuple[Array, Array, Array]
"""Weights, means and full covariances."""


class EMSettings(NamedTuple):
    """What to fit. With ``mdl``, ``n_components`` is the most."""

    n_components: int
    mdl: bool
    diagonal: bool
    reg_covar: float
    max_iter: int
    tol: float


@loop_stage
def _whitener(covariance: Array, factor: Array) -> float:
    """Write the inverse Cholesky factor, and return half the log-determinant."""
    n, half_log_determinant = len(covariance), 0.0
    for i in range(n):
        for j in range(i + 1):
            entry = covariance[i, j]
            for k in range(j):
                entry -= factor[i, k] * factor[j, k]
            factor[i, j] = math.sqrt(entry) if i == j else entry / factor[j, j]
        half_log_determinant += math.log(factor[i, i])
    for i in range(n):
        for j in range(i):
            entry = 0.0
            for k in range(j, i):
                entry -= factor[i, k] * factor[k, j]
            factor[i, j] = entry / factor[i, i]
        factor[i, i] = 1 / factor[i, i]
    return half_log_determinant


@stage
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
def _score(
    points: Array,
    count: int,
    mixture: Parameters,
    diagonal: bool,
    buffers: tuple[Array, Array, Array],
    out: Array,
) -> None:
    """Write the (n_components, count) weighted log-densities of feature-major points."""
    weights, means, covariances = mixture
    factor, whitener, singles = buffers
    n, work = len(points), scratch(singles)
    for k in range(len(weights)):
        constant = math.log(weights[k]) - _whitener(covariances[k], factor)
        constant -= n * math.log(2 * math.pi) / 2
        for i in range(n):
            for j in range(i + 1):
                whitener[i, j] = factor[i, j]
        for first in range(0, count, _GROUP):
            for b in range(4):
                x = column(points, block(first), b * WIDTH)
                for i in range(n):
                    work[4 * i + b] = x[i] - means[k, i]
            lengths = _squared_lengths(work, whitener, diagonal)
            for b in range(4):
                column(out, block(first), b * WIDTH)[k] = constant - 0.5 * lengths[b]


@jit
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


class _Points:
    """Centred float32 points in both layouts, with the buffers that EM reuses."""

    def __init__(self, points: Array, diagonal: bool, reg_covar: float) -> None:
        self.origin = points.mean(axis=0)
        self.rows = (points - self.origin).astype(np.float32, order="C", copy=False)
        self.diagonal, self.reg_covar = diagonal, reg_covar
        count, n = points.shape
        self._columns: Array = None
        self._offsets = np.empty((count, n + 1), np.float32)
        work = aligned((4 * n, WIDTH), np.float32)
        self._buffers = np.empty((n, n)), np.empty((n, n), np.float32), work

    def log_densities(self, mixture: Parameters) -> Array:
        if self._columns is None:
            count, n = self.rows.shape
            self._columns = aligned((n, padded(count + _GROUP)), np.float32)
            self._columns[:, :count], self._columns[:, count:] = self.rows.T, 0
        out = aligned((len(mixture[0]), self._columns.shape[1]), np.float32)
        _score(self._columns, len(self.rows), mixture, self.diagonal, self._buffers, out)
        return out[:, : len(self.rows)]

    def expect(self, mixture: Parameters) -> tuple[Array, float]:
        """Return the (n_components, n_points) posteriors, and the mean log-likelihood."""
        scores = self.log_densities(mixture)
        top = scores.max(axis=0)
        posteriors = np.exp(np.maximum(scores - top, 3 * np.float32(np.log(_MIN_POSTERIOR))))
        totals = posteriors.sum(axis=0)
        return posteriors / totals, (top + np.log(totals)).mean(dtype=np.float64)

    def maximise(self, posteriors: Array, means: Array) -> Parameters:
        """Return the weights, means and covariances, summed around the previous means."""
        means, n = means.astype(np.float32), means.shape[1]
        sums = np.empty((len(means), n + 1, n + 1))
        for k, mean in enumerate(means):
            offsets = self._offsets[
                : _weighted_offsets(self.rows, posteriors[k], mean, self._offsets)
            ]
            sums[k] = offsets.T @ offsets
        kept = sums[:, n, n] >= _MIN_MASS
        mass = sums[kept, n, n]
        moments = sums[kept] / mass[:, None, None]
        shifts = moments[:, n, :n]
        covariances = moments[:, :n, :n] - shifts[:, :, None] * shifts[:, None]
        if self.diagonal:
            covariances *= np.eye(n)
        covariances += (_ROUNDING_RIDGE * moments[:, :n, :n] + self.reg_covar) * np.eye(n)
        return mass / mass.sum(), means[kept] + shifts, covariances

    def converge(self, mixture: Parameters, max_iter: int, tol: float) -> tuple[Parameters, float]:
        """Run EM until a step gains less than ``tol`` nats a point and dimension."""
        previous = -np.inf
        for _ in range(max_iter):
            posteriors, score = self.expect(mixture)
            mixture = self.maximise(posteriors, mixture[1])
            if len(mixture[0]) == 1 or abs(score - previous) < tol * len(self.origin):
                break
            previous = score
        return mixture, score


def _merge_closest(mixture: Parameters) -> Parameters:
    """Replace the two components whose merger loses the least likelihood by their moments."""
    weights, means, covariances = mixture
    i, j = np.triu_indices(len(weights), 1)
    totals = weights[i] + weights[j]
    share, gaps = (weights[i] / totals)[:, None, None], means[i] - means[j]
    merged = share * covariances[i] + (1 - share) * covariances[j]
    merged += share * (1 - share) * gaps[:, :, None] * gaps[:, None]
    volumes = weights * np.linalg.slogdet(covariances)[1]
    pair = (totals * np.linalg.slogdet(merged)[1] - volumes[i] - volumes[j]).argmin()
    parts = totals[pair], means[j[pair]] + share[pair, 0] * gaps[pair], merged[pair]
    rest = np.setdiff1d(np.arange(len(weights)), [i[pair], j[pair]])
    weights, means, covariances = (np.r_[old[rest], [new]] for old, new in zip(mixture, parts))
    return weights, means, covariances


def count_parameters(n: int, diagonal: bool) -> int:
    """Return the free numbers of one component: its weight, mean and covariance."""
    return 1 + n + (n if diagonal else n * (n + 1) // 2)


def _from_kmeans(data: _Points, n_components: int, rng: np.random.Generator) -> Parameters:
    centres, labels = kmeans(data.rows, n_components, rng, 8, 5e-3)
    return data.maximise(np.eye(n_components, dtype=np.float32)[:, labels].copy(), centres)


def _start(data: _Points, settings: EMSettings, rng: np.random.Generator) -> Parameters:
    """Start from k-means or, where points abound, from the best of a few fits to some of them."""
    (count, n), n_components = data.rows.shape, min(settings.n_components, len(data.rows))
    size = max(_MIN_TRIAL_POINTS, 3 * n_components * count_parameters(n, settings.diagonal))
    if count < 4 * size or settings.mdl:
        return _from_kmeans(data, n_components, rng)
    some = _Points(data.rows[rng.choice(count, size, replace=False)], data.diagonal, data.reg_covar)
    starts = (_from_kmeans(some, n_components, rng) for _ in range(_N_TRIALS))
    trials = (some.converge(start, settings.max_iter, _ROUGH * settings.tol) for start in starts)
    weights, means, covariances = max(trials, key=lambda trial: trial[1])[0]
    return weights, means + some.origin, covariances


def fit_mixture(points: Array, settings: EMSettings, rng: np.random.Generator) -> Mixture:
    """Fit (N, n) points. With ``mdl``, merge down to one component and keep the best size."""
    data, (count, n) = _Points(points, settings.diagonal, settings.reg_covar), points.shape
    if settings.n_components == 1:
        best = data.maximise(np.ones((1, count), np.float32), np.zeros((1, n)))
    else:
        limits = settings.max_iter, settings.tol * (_ROUGH if settings.mdl else 1)
        fits = [data.converge(_start(data, settings, rng), *limits)]
        while settings.mdl and len(fits[-1][0][0]) > 1:
            fits.append(data.converge(_merge_closest(fits[-1][0]), *limits))
        # Rissanen's description length, less what is the same for every size.
        price = count_parameters(n, settings.diagonal) * math.log(count * n) / 2
        best = min(fits, key=lambda fit: len(fit[0][0]) * price - fit[1] * count)[0]
    weights, means, covariances = best
    covariances = covariances.diagonal(axis1=1, axis2=2) if settings.diagonal else covariances
    return Mixture(weights, means + data.origin, covariances)


def log_densities(mixture: Mixture, points: Array) -> Array:
    """Return log(weight x density), as (n_components, n_points)."""
    diagonal = mixture.covariances.ndim == 2
    data = _Points(points, diagonal, 0.0)
    covariances = full_covariances(mixture.means, mixture.covariances)
    return data.log_densities((mixture.weights, mixture.means - data.origin, covariances))
