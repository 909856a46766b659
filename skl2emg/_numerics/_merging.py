"""Merging two components of a mixture into the one Gaussian that has their moments.

A component of weight w has a log-likelihood of -w log|Sigma| / 2 for each point, up to a constant.
Merging therefore loses the growth of the weighted log-determinants.
"""

import numpy as np

from skl2emg._compute import FloatArray, jit, loop_helper
from skl2emg._numerics._em import Parameters, factorise
from skl2emg._numerics._packing import row


@loop_helper
def _pool(mixture: Parameters, a: int, b: int, out: FloatArray) -> None:
    """Write the covariance of two components together. It may replace the first one's."""
    weights, means, covariances = mixture
    share = weights[a] / (weights[a] + weights[b])
    for i in range(len(out)):
        gap = share * (1 - share) * (means[a, i] - means[b, i])
        for j in range(len(out)):
            within = share * covariances[a, i, j] + (1 - share) * covariances[b, i, j]
            out[i, j] = within + gap * (means[a, j] - means[b, j])


@jit
def _merge_closest(
    mixture: Parameters, pooled: FloatArray, factor: FloatArray, volumes: FloatArray
) -> tuple[int, int]:
    """Merge the pair that loses the least into its first member, and return the pair."""
    weights, means, covariances = mixture
    least_loss = np.inf
    pair = (0, 1)
    for b in range(len(weights)):
        volumes[b] = weights[b] * factorise(covariances[b], factor)
        for a in range(b):
            _pool(mixture, a, b, pooled)
            loss = (weights[a] + weights[b]) * factorise(pooled, factor) - volumes[a] - volumes[b]
            if loss < least_loss:
                least_loss = loss
                pair = (a, b)
    a, b = pair
    _pool(mixture, a, b, covariances[a])
    weights[a] += weights[b]
    for i in range(means.shape[1]):
        means[a, i] += (means[b, i] - means[a, i]) * weights[b] / weights[a]
    return pair


def merge_closest(mixture: Parameters) -> Parameters:
    """Return a copy with the two closest components merged. The merged one comes last."""
    size, n = mixture.means.shape
    copy = mixture.take(np.arange(size))
    pair = _merge_closest(copy, np.empty((n, n)), np.empty(row(n)), np.empty(size))
    others = [k for k in range(size) if k not in pair]
    return copy.take(np.array([*others, pair[0]]))
