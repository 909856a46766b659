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
    BoolArray,
    FloatArray,
    IntArray,
    Lanes,
    column,
    device_of,
    finite_helper,
    jit,
    lanes_at_least,
    lanes_from,
    loop_helper,
    lowest_bit,
)
from skl2emg._numerics import Mapper, highest

MIN_MASS = 1e-6
"""A component with less mass than this keeps its place, instead of dividing by nothing."""

# Posteriors this far below the largest, in nats, are lost in float32 sums anyway.
_NEGLIGIBLE = 16.0
# A floor at this many nats keeps denormal numbers, which are slow, out of the products.
_LOWEST_SCORE = -3 * _NEGLIGIBLE
# The loop beats the matrix product while fewer than this share of the posteriors matter.
_MAX_SPARSE_SHARE = 0.2
# So many points are enough to tell.
_N_TRIAL_POINTS = 16
_BITS = 64
# Fewer points than this make the products inefficient.
_MIN_EM_BATCH = 256

# One number. It stays on its device, because reading it would make the host wait.
_Total = float | FloatArray


@finite_helper
def _list_at_least(values: FloatArray, least: Lanes, out: IntArray) -> int:
    """List the places of the values that reach a bound, and return their number."""
    count = 0
    n_whole = len(values) - len(values) % _BITS
    lanes = values.reshape(len(values), 1)
    for first in range(0, n_whole, _BITS):
        some = column(lanes, lanes_from(first), 0)
        bits = np.uint64(0)
        for k in range(0, _BITS, WIDTH):
            bits |= lanes_at_least(some[k], least) << np.uint64(k)
        while bits:
            out[np.uintp(count)] = first + lowest_bit(bits)
            count += 1
            bits &= bits - np.uint64(1)  # This clears the lowest bit.
    for k in range(n_whole, len(values)):
        # Writing every place, and keeping only some, avoids a branch.
        out[np.uintp(count)] = k
        count += values[k] >= least
    return count


@loop_helper
def _is_sparse(scores: FloatArray, kept: IntArray) -> bool:
    """Tell, from a few of the points, whether few posteriors matter."""
    points = range(0, len(scores), len(scores) // _N_TRIAL_POINTS + 1)
    count = 0
    for i in points:
        count += _list_at_least(scores[i], highest(scores[i]) - np.float32(_NEGLIGIBLE), kept)
    return count < _MAX_SPARSE_SHARE * len(points) * scores.shape[1]


@loop_helper
def _add_point(
    x: FloatArray, scores: FloatArray, means: FloatArray, out: FloatArray, kept: IntArray
) -> float:
    """Add one point to the components that matter for it, and return its log-likelihood."""
    n = means.shape[1]
    top = highest(scores)
    count = _list_at_least(scores, top - np.float32(_NEGLIGIBLE), kept)
    total = np.float32(0)
    for k in kept[:count]:
        scores[k] = math.exp(scores[k] - top)
        total += scores[k]
    for k in kept[:count]:
        posterior = scores[k] / total
        mean = means[k]
        first = out[k]
        second = out[k, n:]
        for d in range(n):
            difference = x[d] - mean[d]
            first[d] += posterior * difference
            second[d] += posterior * difference * difference
        second[n] += posterior
    return top + math.log(total)


@jit
def _add_where_sparse(
    design: FloatArray,
    scores: FloatArray,
    means: FloatArray,
    parts: IntArray,
    out: FloatArray,
    kept: IntArray,
    done: BoolArray,
) -> float:
    """Add the points of each image whose posteriors are sparse, and return their log-likelihood."""
    log_likelihood = 0.0
    for image in range(len(design)):
        done[image] = _is_sparse(scores[image], kept)
        if done[image]:
            for i in range(len(parts)):
                target = out[image, parts[i]]
                log_likelihood += _add_point(
                    design[image, i], scores[image, i], means, target, kept
                )
    return log_likelihood


@jit
def _add_centred(
    means: FloatArray, images: IntArray, part: int, out: FloatArray, sums: FloatArray
) -> None:
    """Add the sums of [d, d^2, 1] to ``out[images, part]``, given those of [x, x^2, 1]."""
    n_components, n = means.shape
    for i in range(len(images)):
        for k in range(n_components):
            raw = sums[i, k]
            raw_squares = raw[n:]
            mean = means[k]
            first = out[images[i], part, k]
            second = first[n:]
            mass = raw_squares[n]
            for d in range(n):
                centred = raw[d] - mass * mean[d]
                first[d] += centred
                second[d] += raw_squares[d] - mean[d] * (raw[d] + centred)
            second[n] += mass


def _softmax(scores: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Turn scores into posteriors in place. Also return the log-likelihood, on their device."""
    xp = device_of(scores).xp
    top = scores.max(axis=-1, keepdims=True)
    scores -= top
    xp.exp(xp.maximum(scores, _LOWEST_SCORE, out=scores), out=scores)
    totals = scores.sum(axis=-1, keepdims=True)
    scores /= totals
    return scores, (top + xp.log(totals)).sum(dtype=np.float64)


class DiagonalModel:
    """A diagonal mixture, prepared for scoring points that are roughly centred.

    Its log-densities are divided by the ``temperature``, which spreads the posteriors.
    """

    def __init__(
        self, weights: FloatArray, means: FloatArray, variances: FloatArray, temperature: float = 1
    ) -> None:
        self.weights = weights
        self.means = np.ascontiguousarray(means)
        self.variances = variances
        normalisers = (means**2 / variances + np.log(2 * np.pi * variances)).sum(axis=1)
        constants = np.log(weights) - normalisers / 2
        # Of shape (2 n + 1, n_components): the coefficients of [x, x^2, 1].
        scorers = np.c_[means / variances, -0.5 / variances, constants].T
        self._scorers = (scorers / temperature).astype(np.float32)
        self._single_means = self.means.astype(np.float32)

    def empty_statistics(self, n_images: int, n_parts: int) -> FloatArray:
        """Return zeros of shape (n_images, n_parts, n_components, 2 n + 1)."""
        return np.zeros((n_images, n_parts, *self._scorers.shape[::-1]), np.float32)

    def _score(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return [x, x^2, 1] for each point, and its weighted log-densities."""
        xp = device_of(points).xp
        n = points.shape[-1]
        design = xp.empty((*points.shape[:-1], 2 * n + 1), np.float32)
        design[..., :n] = points
        xp.multiply(points, points, out=design[..., n:-1])
        design[..., -1] = 1
        return design, design @ xp.asarray(self._scorers)

    def posteriors(self, points: FloatArray) -> FloatArray:
        """Return the (..., n_components) posteriors of (..., n) points."""
        _, scores = self._score(points)
        return _softmax(scores)[0]

    def accumulate(self, points: FloatArray, parts: IntArray, out: FloatArray) -> _Total:
        """Add (n_images, n_points, n) points to their parts' statistics, which are on the CPU.

        A GPU delivers its sums later: see `Device.deliver`. Returns the total log-likelihood.
        """
        device = device_of(points)
        design, scores = self._score(points)
        done = np.zeros(len(points), bool)
        log_likelihood = 0.0
        if device is CPU:
            kept = np.empty(len(self.weights) + 1, np.uint32)
            means = self._single_means
            log_likelihood = _add_where_sparse(design, scores, means, parts, out, kept, done)
            if done.all():
                return log_likelihood
            if done.any():
                design = design[~done]
                scores = scores[~done]
        return log_likelihood + self._add_dense(design, scores, parts, np.flatnonzero(~done), out)

    def _add_dense(
        self,
        design: FloatArray,
        scores: FloatArray,
        parts: IntArray,
        images: IntArray,
        out: FloatArray,
    ) -> _Total:
        device = device_of(design)
        n = self.means.shape[1]
        posteriors, log_likelihood = _softmax(scores)
        present = np.flatnonzero(np.bincount(parts)).tolist()
        for part in present:
            rows = slice(None)
            if len(present) > 1:
                rows = device.xp.asarray(np.flatnonzero(parts == part))
            weights = posteriors[:, rows].transpose(0, 2, 1)
            terms = design[:, rows]
            if device is not CPU:  # Sharp components come this way too, and raw moments cancel.
                weights = weights.astype(float, order="C")
                terms = terms.astype(float)
                device.xp.square(terms[..., :n], out=terms[..., n:-1])
            device.deliver(weights @ terms, partial(_add_centred, self.means, images, part, out))
        return log_likelihood


def _expect(model: DiagonalModel, points: FloatArray) -> tuple[FloatArray, float]:
    """Return the statistics of (n_points, n) points, and their total log-likelihood."""
    statistics = model.empty_statistics(1, 1)
    log_likelihood = 0.0
    length = max(device_of(points).batch_bytes // (4 * len(model.weights)), _MIN_EM_BATCH)
    for first in range(0, len(points), length):
        some = points[first : first + length]
        parts = np.zeros(len(some), np.int64)
        log_likelihood += float(model.accumulate(some[None], parts, statistics))
    return statistics[0, 0].astype(float), log_likelihood


def em_step(
    model: DiagonalModel, chunks: list[FloatArray], floor: FloatArray, mapper: Mapper = map
) -> tuple[DiagonalModel, float]:
    """Return the next model, with ``floor`` added to its variances, and this one's mean score."""
    by_chunk, log_likelihoods = zip(*mapper(partial(_expect, model), chunks))
    statistics = np.sum(by_chunk, axis=0)
    n = model.means.shape[1]
    masses = np.maximum(statistics[:, -1:], MIN_MASS)
    shifts = statistics[:, :n] / masses
    variances = np.maximum(statistics[:, n:-1] / masses - shifts**2, 0) + floor
    updated = DiagonalModel(masses[:, 0] / masses.sum(), model.means + shifts, variances)
    return updated, sum(log_likelihoods) / sum(len(chunk) for chunk in chunks)
