"""Principal components of a sample."""

from functools import partial

import numpy as np

from skl2emg._compute import Array
from skl2emg._numerics._kmeans import Mapper, row_chunks

# Whitening treats an axis with less than this share of the largest variance as rounding noise.
_MIN_VARIANCE_SHARE = 1e-6


def _scatter(mean: Array, points: Array) -> Array:
    centred = points - mean
    return centred.T @ centred


def principal_axes(
    sample: Array, n_components: int, mapper: Mapper = map
) -> tuple[Array, Array, Array]:
    """Return the mean (D,), the leading axes (n_components, D) and their positive variances."""
    mean = sample.mean(axis=0, dtype=np.float64)
    scatter = sum(mapper(partial(_scatter, mean), row_chunks(sample)))
    [(variances, axes)] = mapper(np.linalg.eigh, [scatter / max(len(sample) - 1, 1)])
    variances, axes = variances[::-1][:n_components], axes.T[::-1][:n_components]
    signs = np.sign(axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)])
    floor = _MIN_VARIANCE_SHARE * variances[0] if variances[0] > 0 else 1.0
    return mean, axes * signs[:, None], np.maximum(variances, floor)
