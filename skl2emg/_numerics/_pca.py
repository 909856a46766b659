"""Principal components of a sample."""

from functools import partial

import numpy as np

from skl2emg._compute import FloatArray
from skl2emg._numerics._kmeans import Mapper, row_chunks

# Whitening treats an axis with less than this share of the largest variance as rounding noise.
_MIN_VARIANCE_SHARE = 1e-6


def _scatter(mean: FloatArray, points: FloatArray) -> FloatArray:
    centred = points - mean
    return centred.T @ centred


def leading_axes(covariance: FloatArray, n_components: int) -> tuple[FloatArray, FloatArray]:
    """Return a covariance's leading axes (n_components, D), and their positive variances."""
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    variances = eigenvalues[::-1][:n_components]
    axes = eigenvectors.T[::-1][:n_components]
    # An axis has no sign of its own. Make its largest entry positive.
    largest = np.abs(axes).argmax(axis=1)
    signs = np.sign(axes[np.arange(len(axes)), largest])
    floor = _MIN_VARIANCE_SHARE * variances[0] if variances[0] > 0 else 1.0
    return axes * signs[:, None], np.maximum(variances, floor)


def principal_axes(
    sample: FloatArray, n_components: int, mapper: Mapper = map
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the mean (D,), the leading axes (n_components, D) and their positive variances."""
    mean = sample.mean(axis=0, dtype=np.float64)
    scatter = sum(mapper(partial(_scatter, mean), row_chunks(sample)))
    covariance = scatter / max(len(sample) - 1, 1)
    # Through the mapper BLAS runs on one thread, so the axes do not depend on the machine's cores.
    [(axes, variances)] = mapper(partial(leading_axes, n_components=n_components), [covariance])
    return mean, axes, variances
