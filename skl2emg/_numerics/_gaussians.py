"""Batches of Gaussians as pairs of arrays: their checks, and the two forms of their covariances."""

from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from skl2emg._compute import FloatArray, device_of

Gaussians: TypeAlias = tuple[FloatArray, FloatArray]
"""Means of shape (..., n), and covariances of shape (..., n, n), or (..., n) for diagonals."""

# Covariances that were accumulated in float32 are symmetric only to about this, relatively.
_SYMMETRY_TOLERANCE = 1e-5


def full_covariances(means: FloatArray, covariances: FloatArray) -> FloatArray:
    """Expand diagonals, which have the shape of the means, to (..., n, n) matrices."""
    if means.ndim and covariances.shape == means.shape:
        on_diagonal = np.eye(means.shape[-1], dtype=bool)
        return np.where(on_diagonal, covariances[..., None], 0.0)
    return covariances


def check_gaussians(means: ArrayLike, covariances: ArrayLike) -> Gaussians:
    """Return float64 means and full covariances, or raise a ValueError.

    Whether the covariances are positive definite is left to `lower_factor`.
    """
    means = np.asarray(means, float)
    covariances = full_covariances(means, np.asarray(covariances, float))
    if not means.ndim or covariances.shape != (*means.shape, means.shape[-1]):
        raise ValueError(
            f"Means of shape (..., n) need covariances of shape (..., n, n), or (..., n) for "
            f"diagonals; got {means.shape} and {covariances.shape}."
        )
    if not (np.isfinite(means).all() and np.isfinite(covariances).all()):
        raise ValueError("Means and covariances must be finite.")
    if np.array_equal(covariances, covariances.mT):  # The usual case, and quick to see.
        return means, covariances
    largest = np.abs(covariances).max(axis=(-2, -1), keepdims=True)
    if (np.abs(covariances - covariances.mT) > _SYMMETRY_TOLERANCE * largest).any():
        raise ValueError("Covariances must be symmetric.")
    return means, covariances


def embed_diagonal(means: FloatArray, variances: FloatArray, axis: int) -> FloatArray:
    """Return ``[log(sigma), mu log(sigma) / (sigma - 1)]`` (Eq. 21), on any device.

    The features run along ``axis``, which doubles in length.
    """
    xp = device_of(means).xp
    deviations = xp.sqrt(variances)
    logs = xp.log(deviations)
    excess = deviations - 1
    # log(sigma) / (sigma - 1) tends to 1 where both vanish.
    at_one = excess == 0
    return xp.concatenate([logs, means * (logs + at_one) / (excess + at_one)], axis=axis)
