"""Diagonal mixtures: the statistics that EM and the Fisher vector share.

The statistics of component k are the posterior-weighted sums of [d, d^2, 1], with d = x - mean_k.
A log-density is linear in [x, x^2, 1], so one matrix product gives them all, and a second gives the
sums. A GPU does that. A CPU is faster with `_sparse_sums`, because most posteriors are negligible.
"""

from functools import partial

import numpy as np

from skl2emg._compute import CPU, FloatArray, IntArray, device_of, jit
from skl2emg._encoding._sparse_sums import add_sparse, prepare
from skl2emg._numerics import Mapper

MIN_MASS = 1e-6
"""A component with less mass than this keeps its place, instead of dividing by nothing."""

# A floor at this many nats keeps denormal numbers, which are slow, out of the products.
_LOWEST_SCORE = -48.0

# One number. It stays on its device, because reading it would make the host wait.
_Total = float | FloatArray


@jit
def _add_centred(means: FloatArray, part: int, out: FloatArray, sums: FloatArray) -> None:
    """Add the sums of [d, d^2, 1] to ``out[:, part]``, given those of [x, x^2, 1]."""
    n_components, n = means.shape
    for image in range(len(sums)):
        for k in range(n_components):
            raw = sums[image, k]
            raw_squares = raw[n:]
            mean = means[k]
            first = out[image, part, k]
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
        peaks = (np.log(weights) - np.log(2 * np.pi * variances).sum(axis=1) / 2) / temperature
        self._components = prepare(peaks, self.means, 0.5 / (temperature * variances))

    def empty_statistics(self, n_images: int, n_parts: int) -> FloatArray:
        """Return zeros of shape (n_images, n_parts, n_components, 2 n + 1)."""
        return np.zeros((n_images, n_parts, *self._components.scorers.shape), np.float32)

    def _score(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return [x, x^2, 1] for each point, and its weighted log-densities."""
        xp = device_of(points).xp
        n = points.shape[-1]
        design = xp.empty((*points.shape[:-1], 2 * n + 1), np.float32)
        design[..., :n] = points
        xp.multiply(points, points, out=design[..., n:-1])
        design[..., -1] = 1
        return design, design @ xp.asarray(self._components.scorers).T

    def posteriors(self, points: FloatArray) -> FloatArray:
        """Return the (..., n_components) posteriors of (..., n) points."""
        _, scores = self._score(points)
        return _softmax(scores)[0]

    def accumulate(self, points: FloatArray, parts: IntArray, out: FloatArray) -> _Total:
        """Add (n_images, n_points, n) points to their parts' statistics, which are on the CPU.

        A GPU delivers its sums later: see `Device.deliver`. Returns the total log-likelihood.
        """
        device = device_of(points)
        if device is CPU:
            return add_sparse(self._components, points, parts, out)
        design, scores = self._score(points)
        n = self.means.shape[1]
        posteriors, log_likelihood = _softmax(scores)
        present = np.flatnonzero(np.bincount(parts)).tolist()
        for part in present:
            rows = slice(None)
            if len(present) > 1:
                rows = device.xp.asarray(np.flatnonzero(parts == part))
            # Raw moments cancel, so they are summed in float64.
            weights = posteriors[:, rows].transpose(0, 2, 1).astype(float, order="C")
            terms = design[:, rows].astype(float)
            device.xp.square(terms[..., :n], out=terms[..., n:-1])
            device.deliver(weights @ terms, partial(_add_centred, self.means, part, out))
        return log_likelihood


def _expect(model: DiagonalModel, points: FloatArray) -> tuple[FloatArray, float]:
    """Return the statistics of (n_points, n) points, and their total log-likelihood."""
    statistics = model.empty_statistics(1, 1)
    log_likelihood = model.accumulate(points[None], np.zeros(len(points), np.int64), statistics)
    return statistics[0, 0].astype(float), float(log_likelihood)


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
