"""The Lie group of Gaussians, and its Log-Euclidean structure (Section 4 of the L2EMG paper)."""

import numpy as np
from scipy.linalg import expm

from skl2emg._compute import Array
from skl2emg._numerics import Gaussians, check_gaussians, diagonal_of, triangular_log, upper_factor


def bordered(block: Array, right: Array, bottom: Array | float) -> Array:
    """Return the (..., n + 1, n + 1) matrices [block, right; bottom, 1]."""
    n = right.shape[-1]
    matrices = np.ones((*right.shape[:-1], n + 1, n + 1))
    matrices[..., :n, :n], matrices[..., :n, n], matrices[..., n, :n] = block, right, bottom
    return matrices


def to_affine(means: Array, covariances: Array) -> Array:
    """Map Gaussians to the matrix group A+(n + 1): the inverse of Eq. 5.

    Parameters
    ----------
    means : array of shape (..., n)
        The means.
    covariances : array of shape (..., n, n)
        Positive definite covariances.

    Returns
    -------
    array of shape (..., n + 1, n + 1)
        ``[Z, mean; 0, 1]``, with Z upper triangular and ``covariance = Z Z^T``.
    """
    means, covariances = check_gaussians(means, covariances)
    return bordered(upper_factor(covariances), means, 0.0)


def from_affine(matrices: Array) -> Gaussians:
    """Map (..., n + 1, n + 1) matrices of A+(n + 1) to means and covariances (Eq. 5)."""
    matrices = np.asarray(matrices, float)
    factors = matrices[..., :-1, :-1]
    return matrices[..., :-1, -1], factors @ factors.mT


def affine_log(matrices: Array) -> Array:
    """Map (..., n + 1, n + 1) matrices of A+(n + 1) to its Lie algebra (Theorem 3)."""
    matrices = np.asarray(matrices, float)
    valid = np.isfinite(matrices).all() and (diagonal_of(matrices) > 0).all()
    if not valid or np.tril(matrices, -1).any():
        raise ValueError("Matrices must be finite and upper triangular, with a positive diagonal.")
    return triangular_log(matrices)


def affine_exp(matrices: Array) -> Array:
    """Map (..., n + 1, n + 1) matrices of the Lie algebra to A+(n + 1) (Theorem 3)."""
    return np.triu(expm(np.asarray(matrices, float)))


def identity(n: int) -> Gaussians:
    """Return the mean and covariance of the group's identity, the standard normal."""
    return np.zeros(n), np.eye(n)


def product(first: Gaussians, second: Gaussians) -> Gaussians:
    """Multiply Gaussians, each a pair ``(means, covariances)`` (Eq. 3). Batches broadcast."""
    return from_affine(to_affine(*first) @ to_affine(*second))


def inverse(gaussians: Gaussians) -> Gaussians:
    """Invert Gaussians, given as a pair ``(means, covariances)`` (Eq. 4)."""
    return from_affine(np.linalg.inv(to_affine(*gaussians)))


def _log(gaussians: Gaussians) -> Array:
    return triangular_log(to_affine(*gaussians))


def log_euclidean_sum(first: Gaussians, second: Gaussians) -> Gaussians:
    """Return exp(log A1 + log A2), the commutative operation of Eq. 7. Batches broadcast."""
    return from_affine(affine_exp(_log(first) + _log(second)))


def log_euclidean_multiple(factor: Array, gaussians: Gaussians) -> Gaussians:
    """Return exp(factor log A) (Eq. 7). The factor is a number, or one for each Gaussian."""
    return from_affine(affine_exp(np.asarray(factor)[..., None, None] * _log(gaussians)))


def log_euclidean_mean(gaussians: Gaussians, weights: Array | None = None) -> Gaussians:
    """Return exp(sum_k w_k log A_k / sum_k w_k), over the first axis of the batch."""
    return from_affine(affine_exp(np.average(_log(gaussians), axis=0, weights=weights)))
