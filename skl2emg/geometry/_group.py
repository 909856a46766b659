"""The Lie group of Gaussians, and its Log-Euclidean structure (Section 4 of the L2EMG paper).

A Gaussian is the affine map ``x -> Z x + mean`` that produces it from the standard normal, where Z
is upper triangular. Composing those maps is the group's product.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from skl2emg._compute import FloatArray
from skl2emg._numerics import (
    Gaussians,
    check_gaussians,
    diagonal_of,
    exponential,
    triangular_log,
    upper_factor,
)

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
    """Write each Gaussian as the matrix of the affine map that produces it.

    The map ``x -> Z x + mean`` turns a standard normal into the Gaussian. Its matrices form the
    group that the L2EMG paper calls A+(n + 1). This function is the inverse of the paper's Eq. 5.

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
    from_affine : Turns the matrices back into Gaussians.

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
    """Turn the matrices of affine maps back into Gaussians (Eq. 5).

    Parameters
    ----------
    matrices : array of shape (..., n + 1, n + 1)
        Matrices of the form ``[Z, mean; 0, 1]``.

    Returns
    -------
    means : array of shape (..., n)
        The means.
    covariances : array of shape (..., n, n)
        The covariances, which are ``Z Z^T``.

    See Also
    --------
    to_affine : Makes such matrices from Gaussians.

    Examples
    --------
    >>> from skl2emg.geometry import from_affine
    >>> from_affine([[2.0, 3.0], [0.0, 1.0]])
    (array([3.]), array([[4.]]))
    """
    matrices = np.asarray(matrices, float)
    factors = matrices[..., :-1, :-1]
    return matrices[..., :-1, -1], factors @ factors.mT


def affine_log(matrices: ArrayLike) -> FloatArray:
    """Take the matrix logarithm of affine maps (Theorem 3).

    The logarithms form a vector space, which is the Lie algebra of the group A+(n + 1).

    Parameters
    ----------
    matrices : array of shape (..., n + 1, n + 1)
        Upper triangular matrices with a positive diagonal, as `to_affine` returns them.

    Returns
    -------
    array of shape (..., n + 1, n + 1)
        Their upper triangular logarithms.

    See Also
    --------
    affine_exp : The inverse.

    Examples
    --------
    >>> from skl2emg.geometry import affine_log
    >>> affine_log([[1.0, 3.0], [0.0, 1.0]]).round(6)
    array([[0., 3.],
           [0., 0.]])
    """
    matrices = np.asarray(matrices, float)
    positive = np.isfinite(matrices).all() and (diagonal_of(matrices) > 0).all()
    if not positive or np.tril(matrices, -1).any():
        raise ValueError("Matrices must be finite and upper triangular, with a positive diagonal.")
    return triangular_log(matrices)


def affine_exp(matrices: ArrayLike) -> FloatArray:
    """Take the matrix exponential, which turns logarithms back into affine maps (Theorem 3).

    Parameters
    ----------
    matrices : array of shape (..., n + 1, n + 1)
        Upper triangular matrices whose last row is zero, as `affine_log` returns them.

    Returns
    -------
    array of shape (..., n + 1, n + 1)
        Their exponentials, which have the form ``[Z, mean; 0, 1]``.

    See Also
    --------
    affine_log : The inverse.

    Examples
    --------
    >>> from skl2emg.geometry import affine_exp
    >>> affine_exp([[0.0, 3.0], [0.0, 0.0]]).round(6)
    array([[1., 3.],
           [0., 1.]])
    """
    matrices = np.asarray(matrices, float)
    if matrices.ndim < 2 or matrices.shape[-2] != matrices.shape[-1]:
        raise ValueError(f"The matrices must be square; got the shape {matrices.shape}.")
    # Rounding could leave something below the diagonal, which `affine_log` would refuse.
    return exponential(np.triu(matrices), triangular=True)


def identity(n: int) -> Gaussians:
    """Return the standard normal, which leaves any Gaussian unchanged under `product`.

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

    See Also
    --------
    product : Multiplies Gaussians.
    inverse : Finds the Gaussian that multiplies another to the identity.

    Examples
    --------
    >>> from skl2emg.geometry import identity, product
    >>> product(identity(1), ([3.0], [[4.0]]))
    (array([3.]), array([[4.]]))
    """
    return np.zeros(n), np.eye(n)


def product(first: GaussiansLike, second: GaussiansLike) -> Gaussians:
    """Multiply Gaussians by composing their affine maps (Eq. 3).

    This is the product of the matrices of `to_affine`, and not the product of the densities. The
    result depends on the order of the two.

    Parameters
    ----------
    first, second : tuple of (means, covariances)
        Means of shape (..., n), and covariances of shape (..., n, n) or (..., n). The two batches
        broadcast against each other.

    Returns
    -------
    means : array of shape (..., n)
        The means of the products.
    covariances : array of shape (..., n, n)
        Their covariances.

    See Also
    --------
    log_euclidean_sum : Combines Gaussians in a way that does not depend on their order.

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
    gaussians : tuple of (means, covariances)
        Means of shape (..., n), and covariances of shape (..., n, n) or (..., n).

    Returns
    -------
    means : array of shape (..., n)
        The means of the inverses.
    covariances : array of shape (..., n, n)
        Their covariances.

    See Also
    --------
    product : Multiplies Gaussians.

    Examples
    --------
    >>> from skl2emg.geometry import inverse
    >>> inverse(([3.0], [[4.0]]))
    (array([-1.5]), array([[0.25]]))
    """
    return from_affine(np.linalg.inv(to_affine(*gaussians)))


def _log(gaussians: GaussiansLike) -> FloatArray:
    return triangular_log(to_affine(*gaussians))


def _exp(logs: FloatArray) -> Gaussians:
    return from_affine(affine_exp(logs))


def log_euclidean_sum(first: GaussiansLike, second: GaussiansLike) -> Gaussians:
    """Add Gaussians by adding their logarithms (Eq. 7).

    With A1 and A2 from `to_affine`, the result is the Gaussian of ``exp(log A1 + log A2)``. It does
    not depend on the order of the two.

    Parameters
    ----------
    first, second : tuple of (means, covariances)
        Means of shape (..., n), and covariances of shape (..., n, n) or (..., n). The two batches
        broadcast against each other.

    Returns
    -------
    means : array of shape (..., n)
        The means of the sums.
    covariances : array of shape (..., n, n)
        Their covariances.

    See Also
    --------
    log_euclidean_multiple : With this sum, makes the Gaussians a vector space.

    Examples
    --------
    Means add if both variances are 1.

    >>> from skl2emg.geometry import log_euclidean_sum
    >>> mean, covariance = log_euclidean_sum(([1.0], [[1.0]]), ([2.0], [[1.0]]))
    >>> mean.round(6), covariance.round(6)
    (array([3.]), array([[1.]]))
    """
    return _exp(_log(first) + _log(second))


def log_euclidean_multiple(factor: ArrayLike, gaussians: GaussiansLike) -> Gaussians:
    """Multiply Gaussians by a number, by scaling their logarithms (Eq. 7).

    With A from `to_affine`, the result is the Gaussian of ``exp(factor * log A)``.

    Parameters
    ----------
    factor : float or array of shape (...)
        One number, or one for each Gaussian.
    gaussians : tuple of (means, covariances)
        Means of shape (..., n), and covariances of shape (..., n, n) or (..., n).

    Returns
    -------
    means : array of shape (..., n)
        The means of the multiples.
    covariances : array of shape (..., n, n)
        Their covariances.

    See Also
    --------
    log_euclidean_sum : With this multiplication, makes the Gaussians a vector space.

    Examples
    --------
    A factor of 2 squares the variance.

    >>> from skl2emg.geometry import log_euclidean_multiple
    >>> _, covariance = log_euclidean_multiple(2, ([0.0], [[3.0]]))
    >>> covariance.round(6)
    array([[9.]])
    """
    return _exp(np.asarray(factor)[..., None, None] * _log(gaussians))


def log_euclidean_mean(gaussians: GaussiansLike, weights: FloatArray | None = None) -> Gaussians:
    """Average Gaussians by averaging their logarithms, over the first axis of the batch.

    With A_k from `to_affine`, and weights w_k, the result is the Gaussian of
    ``exp(sum_k w_k log A_k / sum_k w_k)``.

    Parameters
    ----------
    gaussians : tuple of (means, covariances)
        Means of shape (K, ..., n), and covariances of shape (K, ..., n, n) or (K, ..., n).
    weights : array of shape (K,), optional
        The weight of each Gaussian. By default they are equal.

    Returns
    -------
    means : array of shape (..., n)
        The means of the averages.
    covariances : array of shape (..., n, n)
        Their covariances.

    See Also
    --------
    log_euclidean_sum, log_euclidean_multiple : The operations that this average is made of.

    Examples
    --------
    The average of the variances 1 and 16 is their geometric mean.

    >>> from skl2emg.geometry import log_euclidean_mean
    >>> _, covariance = log_euclidean_mean(([[0.0], [0.0]], [[1.0], [16.0]]))
    >>> covariance.round(6)
    array([[4.]])
    """
    return _exp(np.average(_log(gaussians), axis=0, weights=weights))
