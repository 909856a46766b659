"""The Lie group of Gaussians, and its Log-Euclidean structure (Section 4 of the L2EMG paper).

A Gaussian is the affine map ``x -> Z x + mean`` that produces it from the standard normal, where Z
is upper triangular. Composing those maps is the group's product.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import expm

from skl2emg._compute import FloatArray
from skl2emg._numerics import Gaussians, check_gaussians, diagonal_of, triangular_log, upper_factor

GaussiansLike: TypeAlias = tuple[ArrayLike, ArrayLike]
"""Means and covariances that have not been checked yet."""


def bordered(block: FloatArray, right: FloatArray, bottom: FloatArray | float) -> FloatArray:
    """Return the (..., n + 1, n + 1) matrices [block, right; bottom, 1]."""
    n = right.shape[-1]
    matrices = np.ones((*right.shape[:-1], n + 1, n + 1))
    matrices[..., :n, :n] = block
    matrices[..., :n, n] = right
    matrices[..., n, :n] = bottom
    return matrices


def to_affine(means: ArrayLike, covariances: ArrayLike) -> FloatArray:
    """Map Gaussians to the matrix group A+(n + 1): the inverse of Eq. 5.

    Parameters
    ----------
    means : array of shape (..., n)
        The means.
    covariances : array of shape (..., n, n) or (..., n)
        Positive definite covariances, or their diagonals.

    Returns
    -------
    array of shape (..., n + 1, n + 1)
        ``[Z, mean; 0, 1]``, with Z upper triangular and ``covariance = Z Z^T``.

    See Also
    --------
    from_affine : The inverse.

    Examples
    --------
    >>> from skl2emg.geometry import to_affine
    >>> to_affine([3.0], [[4.0]])
    array([[2., 3.],
           [0., 1.]])
    """
    means, covariances = check_gaussians(means, covariances)
    return bordered(upper_factor(covariances), means, 0.0)


def from_affine(matrices: ArrayLike) -> Gaussians:
    """Map matrices of the group A+(n + 1) to Gaussians (Eq. 5).

    Parameters
    ----------
    matrices : array of shape (..., n + 1, n + 1)
        ``[Z, mean; 0, 1]``.

    Returns
    -------
    means : array of shape (..., n)
        The means.
    covariances : array of shape (..., n, n)
        ``Z Z^T``.

    See Also
    --------
    to_affine : The inverse.
    """
    matrices = np.asarray(matrices, float)
    factors = matrices[..., :-1, :-1]
    return matrices[..., :-1, -1], factors @ factors.mT


def affine_log(matrices: ArrayLike) -> FloatArray:
    """Map matrices of the group A+(n + 1) to its Lie algebra (Theorem 3).

    Parameters
    ----------
    matrices : array of shape (..., n + 1, n + 1)
        Upper triangular matrices with a positive diagonal.

    Returns
    -------
    array of shape (..., n + 1, n + 1)
        Their upper triangular logarithms.

    See Also
    --------
    affine_exp : The inverse.
    """
    matrices = np.asarray(matrices, float)
    positive = np.isfinite(matrices).all() and (diagonal_of(matrices) > 0).all()
    if not positive or np.tril(matrices, -1).any():
        raise ValueError("Matrices must be finite and upper triangular, with a positive diagonal.")
    return triangular_log(matrices)


def affine_exp(matrices: ArrayLike) -> FloatArray:
    """Map matrices of the Lie algebra to the group A+(n + 1) (Theorem 3).

    Parameters
    ----------
    matrices : array of shape (..., n + 1, n + 1)
        Upper triangular matrices whose last row is zero.

    Returns
    -------
    array of shape (..., n + 1, n + 1)
        Their exponentials.

    See Also
    --------
    affine_log : The inverse.
    """
    # Rounding could leave something below the diagonal, which `affine_log` would refuse.
    return np.triu(expm(np.asarray(matrices, float)))


def identity(n: int) -> Gaussians:
    """Return the group's identity, the standard normal.

    Parameters
    ----------
    n : int
        The number of dimensions.

    Returns
    -------
    mean : array of shape (n,)
        Zeros.
    covariance : array of shape (n, n)
        The identity matrix.
    """
    return np.zeros(n), np.eye(n)


def product(first: GaussiansLike, second: GaussiansLike) -> Gaussians:
    """Multiply Gaussians (Eq. 3). The product is not commutative.

    Parameters
    ----------
    first, second : (means, covariances)
        Means of shape (..., n), and covariances of shape (..., n, n) or (..., n).
        Batches broadcast.

    Returns
    -------
    means : array of shape (..., n)
        The means of the products.
    covariances : array of shape (..., n, n)
        Their covariances.

    See Also
    --------
    log_euclidean_sum : A commutative operation on the same Gaussians.

    Examples
    --------
    >>> from skl2emg.geometry import product
    >>> product(([1.0], [[4.0]]), ([3.0], [[9.0]]))
    (array([7.]), array([[36.]]))
    """
    return from_affine(to_affine(*first) @ to_affine(*second))


def inverse(gaussians: GaussiansLike) -> Gaussians:
    """Return the Gaussians whose `product` with these is the `identity` (Eq. 4).

    Parameters
    ----------
    gaussians : (means, covariances)
        Means of shape (..., n), and covariances of shape (..., n, n) or (..., n).

    Returns
    -------
    means : array of shape (..., n)
        The means of the inverses.
    covariances : array of shape (..., n, n)
        Their covariances.
    """
    return from_affine(np.linalg.inv(to_affine(*gaussians)))


def _log(gaussians: GaussiansLike) -> FloatArray:
    return triangular_log(to_affine(*gaussians))


def _exp(logs: FloatArray) -> Gaussians:
    return from_affine(affine_exp(logs))


def log_euclidean_sum(first: GaussiansLike, second: GaussiansLike) -> Gaussians:
    """Return exp(log A1 + log A2), the commutative operation of Eq. 7.

    Parameters
    ----------
    first, second : (means, covariances)
        Means of shape (..., n), and covariances of shape (..., n, n) or (..., n).
        Batches broadcast.

    Returns
    -------
    means : array of shape (..., n)
        The means of the sums.
    covariances : array of shape (..., n, n)
        Their covariances.

    See Also
    --------
    log_euclidean_multiple : The multiplication that makes this a linear space.
    """
    return _exp(_log(first) + _log(second))


def log_euclidean_multiple(factor: ArrayLike, gaussians: GaussiansLike) -> Gaussians:
    """Return exp(factor log A), the multiplication by a number of Eq. 7.

    Parameters
    ----------
    factor : float or array of shape (...)
        One number, or one for each Gaussian.
    gaussians : (means, covariances)
        Means of shape (..., n), and covariances of shape (..., n, n) or (..., n).

    Returns
    -------
    means : array of shape (..., n)
        The means of the multiples.
    covariances : array of shape (..., n, n)
        Their covariances.

    See Also
    --------
    log_euclidean_sum : The addition that makes this a linear space.
    """
    return _exp(np.asarray(factor)[..., None, None] * _log(gaussians))


def log_euclidean_mean(gaussians: GaussiansLike, weights: FloatArray | None = None) -> Gaussians:
    """Return exp(sum_k w_k log A_k / sum_k w_k), over the first axis of the batch.

    Parameters
    ----------
    gaussians : (means, covariances)
        Means of shape (K, ..., n), and covariances of shape (K, ..., n, n) or (K, ..., n).
    weights : array of shape (K,), optional
        Equal by default.

    Returns
    -------
    means : array of shape (..., n)
        The means of the averages.
    covariances : array of shape (..., n, n)
        Their covariances.

    Examples
    --------
    >>> from skl2emg.geometry import log_euclidean_mean
    >>> _, covariance = log_euclidean_mean(([[0.0], [0.0]], [[1.0], [16.0]]))
    >>> covariance.round(6)
    array([[4.]])
    """
    return _exp(np.average(_log(gaussians), axis=0, weights=weights))
