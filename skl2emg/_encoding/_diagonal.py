"""Diagonal mixtures: the statistics that EM and the Fisher vector share.

A log-density is linear in [x, x^2, 1], so one float32 matrix product gives them all. The
statistics of component k are the posterior-weighted sums of [d, d^2, 1], with d = x - mean_k.
Posteriors are usually sparse, and then a loop visits only those that matter. Where they are not,
and on a GPU, a second matrix product is faster.
"""

import math
from functools import partial

import numpy as np

from skl2emg._compute import (
    CPU,
    WIDTH,
    Array,
    Lanes,
    column,
    device_of,
    finite_helper,
    jit,
    lanes_at_least,
    lanes_from,
    lowest_bit,
)
from skl2emg._numerics import Mapper, highest

# Posteriors this far below the largest, in nats, are lost in float32 sums anyway.
_NEGLIGIBLE = 16.0
# The loop beats the matrix product while fewer than this share of the posteriors matter.
_MAX_SPARSE_SHARE = 0.2
# A component with less mass than this keeps its place, instead of dividing by nothing.
_MIN_MASS = 1e-6


@finite_helper
def _list_at_least(values: Array, least: Lanes, out: Array) -> int:
    """List the places of the values that reach a bound, 64 at a time, and return their number."""
    count, n_whole, lanes = 0, len(values) - len(values) % 64, values.reshape(len(values), 1)
    for first in range(0, n_whole, 64):
        bits, some = np.uint64(0), column(lanes, lanes_from(first), 0)
        for k in range(0, 64, WIDTH):
            bits |= lanes_at_least(some[k], least) << np.uint64(k)
        while bits:
            out[np.uintp(count)] = first + lowest_bit(bits)
            count, bits = count + 1, bits & (bits - np.uint64(1))
    for k in range(n_whole, len(values)):
        out[np.uintp(count)] = k
        count += values[k] >= least
    return count


@jit
def _is_sparse(scores: Array, kept: Array) -> bool:
    """Tell, from a few of the points, whether few posteriors matter."""
    rows, count = range(0, len(scores), len(scores) // 16 + 1), 0
    for i in rows:
        count += _list_at_least(scores[i], highest(scores[i]) - np.float32(_NEGLIGIBLE), kept)
    return count < _MAX_SPARSE_SHARE * len(rows) * scores.shape[1]


@jit
def _add_sparse(
    design: Array, scores: Array, means: Array, cells: Array, out: Array, kept: Array
) -> float:
    n, log_likelihood = means.shape[1], 0.0
    for i in range(len(design)):
        x, row = design[i], scores[i]
        top = highest(row)
        count = _list_at_least(row, top - np.float32(_NEGLIGIBLE), kept)
        total = np.float32(0)
        for k in kept[:count]:
            row[k] = math.exp(row[k] - top)
            total += row[k]
        log_likelihood += top + math.log(total)
        for k in kept[:count]:
            posterior, mean = row[k] / total, means[k]
            first, second = out[cells[i], k], out[cells[i], k, n:]
            for d in range(n):
                difference = x[d] - mean[d]
                first[d] += posterior * difference
                second[d] += posterior * difference * difference
            second[n] += posterior
    return log_likelihood


class DiagonalModel:
    """A diagonal mixture, prepared for scoring points that are roughly centred."""

    def __init__(self, weights: Array, means: Array, variances: Array) -> None:
        self.weights, self.means, self.variances = weights, means, variances
        normaliser = (means**2 / variances + np.log(2 * np.pi * variances)).sum(axis=1)
        constant = np.log(weights) - normaliser / 2
        self._scorers = np.c_[means / variances, -0.5 / variances, constant].T.astype(np.float32)
        self._means = means.astype(np.float32)

    def empty_statistics(self, n_cells: int, xp: Array = np) -> Array:
        """Return zeros of shape (n_cells, n_components, 2 n + 1)."""
        return xp.zeros((n_cells, *self._scorers.shape[::-1]), np.float32)

    def _score(self, points: Array) -> tuple[Array, Array]:
        xp, n = device_of(points).xp, points.shape[1]
        design = xp.empty((len(points), 2 * n + 1), np.float32)
        design[:, :n], design[:, -1] = points, 1
        xp.multiply(points, points, out=design[:, n:-1])
        return design, design @ xp.asarray(self._scorers)

    def contributions(self, points: Array, cells: Array, coefficients: Array) -> Array:
        """Return what each point adds to the sum of coefficients times its cell's statistics."""
        posteriors, n = _softmax(self._score(points)[1])[0], points.shape[1]
        total, x = np.empty(len(points)), points.astype(float)
        for cell in np.unique(cells):
            rows, (first, second, third) = cells == cell, np.split(coefficients[cell], [n, -1], 1)
            # Expand first d + second d^2 + third, for d = x - mean, in powers of x.
            constant = third[:, 0] + np.vecdot(second * self.means - first, self.means)
            terms = x[rows] @ (first - 2 * second * self.means).T + x[rows] ** 2 @ second.T
            total[rows] = np.vecdot(posteriors[rows], terms + constant)
        return total

    def accumulate(self, points: Array, cells: Array, out: Array) -> float:
        """Add each point to the statistics of its cell, and return the log-likelihood."""
        device = device_of(points)
        design, scores = self._score(points)
        kept = np.empty(len(self.weights) + 1, np.uint32)
        if device is CPU and _is_sparse(scores, kept):
            return _add_sparse(design, scores, self._means, cells, out, kept)
        xp, n = device.xp, points.shape[1]
        posteriors, log_likelihood = _softmax(scores)
        if device is not CPU:  # Sharp components come this way too, and raw moments cancel.
            posteriors, design = posteriors.astype(float), design.astype(float)
            design[:, n:-1] = design[:, :n] ** 2
        means, present = xp.asarray(self.means), np.flatnonzero(np.bincount(cells))
        for cell in present:
            rows = slice(None) if len(present) == 1 else xp.asarray(np.flatnonzero(cells == cell))
            sums = (posteriors[rows].T @ design[rows]).astype(float)
            first = sums[:, :n] - sums[:, -1:] * means
            sums[:, n:-1] -= means * (sums[:, :n] + first)
            sums[:, :n] = first
            out[cell] += sums
        return log_likelihood


def _softmax(scores: Array) -> tuple[Array, float]:
    xp = device_of(scores).xp
    top = scores.max(axis=1, keepdims=True)
    scores -= top
    # The floor keeps denormal numbers, which are slow, out of the products that follow.
    xp.exp(xp.maximum(scores, -3 * _NEGLIGIBLE, out=scores), out=scores)
    totals = scores.sum(axis=1, keepdims=True)
    scores /= totals
    return scores, (top + xp.log(totals)).sum(dtype=np.float64)


def _expect(model: DiagonalModel, points: Array) -> tuple[Array, float]:
    device = device_of(points)
    statistics, log_likelihood = model.empty_statistics(1, device.xp), 0.0
    batch = max(256, device.batch_bytes // (4 * len(model.weights)))
    for first in range(0, len(points), batch):
        some = points[first : first + batch]
        log_likelihood += model.accumulate(some, np.zeros(len(some), np.int64), statistics)
    return device.download(statistics[0]).astype(float), float(log_likelihood)


def em_step(
    model: DiagonalModel, chunks: list[Array], floor: Array, mapper: Mapper = map
) -> tuple[DiagonalModel, float]:
    """Return the next model, with ``floor`` added to its variances, and this one's mean score."""
    parts, log_likelihoods = zip(*mapper(partial(_expect, model), chunks))
    statistics: Array = sum(parts)
    mass, n = np.maximum(statistics[:, -1:], _MIN_MASS), model.means.shape[1]
    shifts = statistics[:, :n] / mass
    variances = np.maximum(statistics[:, n:-1] / mass - shifts**2, 0) + floor
    updated = DiagonalModel(mass[:, 0] / mass.sum(), model.means + shifts, variances)
    return updated, sum(log_likelihoods) / sum(map(len, chunks))
