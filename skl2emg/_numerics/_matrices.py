"""Functions of batches of symmetric and of triangular matrices, in float64."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from skl2emg._compute import FloatArray, IntArray

# Eight Gauss-Legendre nodes give log(I + X) to rounding error while the norm of X is below this.
_PADE_RADIUS = 0.25
_PADE_NODES = 8
# Twenty terms of Taylor's series give exp(X) to rounding error while X's radius is below this.
_TAYLOR_RADIUS = 1.25
# Row r holds the coefficients of I, X, X^2 and X^3 in the factor of X^(4 r).
_TAYLOR_TERMS = np.reshape([1 / math.factorial(k) for k in range(20)], (5, 4))
# The powers of matrices with this many numbers in all stay in the processor's cache.
_NUMBERS_PER_CHUNK = 16_000


@cache
def triangle(n: int) -> tuple[IntArray, IntArray, FloatArray]:
    """Return the rows, columns and weights that vectorise a symmetric matrix isometrically."""
    rows, columns = np.triu_indices(n)
    return rows, columns, np.where(rows == columns, 1.0, np.sqrt(2))


def side_of(n_entries: int) -> int:
    """Return the side of a triangle with this many entries."""
    n = math.isqrt(2 * n_entries)
    if n * (n + 1) // 2 != n_entries:
        raise ValueError(
            f"The vectors' length fits no matrix: {n_entries} is not n (n + 1) / 2 for any n."
        )
    return n


def vectorize(matrices: ArrayLike) -> FloatArray:
    """Flatten symmetric matrices so that Euclidean distance equals Frobenius distance.

    Parameters
    ----------
    matrices : array of shape (..., n, n)
        Symmetric matrices.

    Returns
    -------
    array of shape (..., n (n + 1) / 2)
        The upper triangle, row by row, with the off-diagonal entries times sqrt(2).

    See Also
    --------
    unvectorize : The inverse.

    Examples
    --------
    >>> from skl2emg.geometry import vectorize
    >>> vectorize([[1, 2], [2, 3]]).round(2)
    array([1.  , 2.83, 3.  ])
    """
    matrices = np.asarray(matrices, float)
    n = matrices.shape[-1]
    rows, columns, weights = triangle(n)
    flat = matrices.reshape(*matrices.shape[:-2], n * n)
    # Unlike indexing, take gives C order, in which each vector is contiguous.
    return flat.take(rows * n + columns, axis=-1) * weights


def unvectorize(vectors: ArrayLike) -> FloatArray:
    """Restore the symmetric matrices that `vectorize` flattened.

    Parameters
    ----------
    vectors : array of shape (..., n (n + 1) / 2)
        Upper triangles, row by row, with the off-diagonal entries times sqrt(2).

    Returns
    -------
    array of shape (..., n, n)
        The matrices.

    See Also
    --------
    vectorize : The inverse.

    Examples
    --------
    >>> from skl2emg.geometry import unvectorize, vectorize
    >>> unvectorize(vectorize([[1, 2], [2, 3]]))
    array([[1., 2.],
           [2., 3.]])
    """
    vectors = np.asarray(vectors, float)
    n = side_of(vectors.shape[-1])
    rows, columns, weights = triangle(n)
    places = np.empty((n, n), int)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return (vectors / weights).take(places, axis=-1)


def diagonal_of(matrices: FloatArray) -> FloatArray:
    """Return the diagonals of (..., n, n) matrices."""
    return np.diagonal(matrices, axis1=-2, axis2=-1)


def outer(vectors: FloatArray) -> FloatArray:
    """Return v v^T for (..., n) vectors."""
    return vectors[..., :, None] * vectors[..., None, :]


def spectral(function: Callable[[FloatArray], FloatArray], matrices: FloatArray) -> FloatArray:
    """Apply a function to the ascending eigenvalues of symmetric matrices."""
    values, vectors = np.linalg.eigh(matrices)
    return (vectors * function(values)[..., None, :]) @ vectors.mT


def _exponential(matrices: FloatArray, triangular: bool) -> FloatArray:
    """Halve (K, n, n) matrices until Taylor's series converges, and then square as often."""
    count, n, _ = matrices.shape
    powers = np.empty((count, 5, n, n))
    powers[:, 0] = np.eye(n)
    powers[:, 1] = matrices
    for k in range(2, 5):
        np.matmul(powers[:, k - 1], matrices, out=powers[:, k])
    flat = powers.reshape(count, 5, n * n)
    # The norms of powers bound the series too, and exaggerate less (Al-Mohy and Higham, 2009).
    radii = (np.vecdot(flat[:, 3:], flat[:, 3:]) ** [1 / 6, 1 / 8]).max(axis=1)
    n_halvings = np.frexp(radii / _TAYLOR_RADIUS)[1].clip(0)
    scales = 0.5 ** np.outer(n_halvings, range(5))  # Of each power.

    # Horner's rule in X^4 takes few products (Paterson and Stockmeyer, 1973).
    factors = ((_TAYLOR_TERMS * scales[:, None, :4]) @ flat[:, :4]).reshape(count, -1, n, n)
    fourth = powers[:, 4] * scales[:, 4, None, None]
    result = factors[:, -1]
    for k in range(len(_TAYLOR_TERMS) - 2, -1, -1):
        result = result @ fourth
        result += factors[:, k]
    for n_left in range(n_halvings.max(), -1, -1):
        if triangular:  # The diagonal is known, and squaring would double its error each time.
            shares = 0.5 ** np.minimum(n_halvings, n_left)[:, None]
            result.reshape(count, -1)[:, :: n + 1] = np.exp(shares * diagonal_of(matrices))
        if n_left:
            np.copyto(result, result @ result, where=(n_halvings >= n_left)[:, None, None])
    return result


def exponential(matrices: FloatArray, triangular: bool = False) -> FloatArray:
    """Return the exponentials of (..., n, n) matrices, which are symmetric or else triangular."""
    if not np.isfinite(matrices).all():
        raise ValueError("The logarithms must be finite.")
    batch = matrices.reshape(-1, *matrices.shape[-2:])
    result = np.empty(batch.shape)
    length = math.ceil(_NUMBERS_PER_CHUNK / matrices.shape[-1] ** 2)
    for first in range(0, len(batch), length):
        result[first : first + length] = _exponential(batch[first : first + length], triangular)
    return result.reshape(matrices.shape)


def lower_factor(covariances: FloatArray) -> FloatArray:
    """Return the lower triangular L with covariance = L L^T."""
    try:
        return np.linalg.cholesky(covariances)
    except np.linalg.LinAlgError:
        raise ValueError("Covariances must be positive definite.") from None


def upper_factor(covariances: FloatArray) -> FloatArray:
    """Return the upper triangular Z with covariance = Z Z^T: the paper's L^-T."""
    # Reversing the rows and the columns turns one kind of triangle into the other.
    return lower_factor(covariances[..., ::-1, ::-1])[..., ::-1, ::-1]


def _triangular_sqrt(matrices: FloatArray) -> FloatArray:
    """Solve R R = matrix for the upper triangular R, column by column, from the diagonal up."""
    roots = np.zeros_like(matrices)
    diagonal = np.sqrt(diagonal_of(matrices))
    for j in range(matrices.shape[-1]):
        roots[..., j, j] = diagonal[..., j]
        for i in range(j - 1, -1, -1):
            known = np.vecdot(roots[..., i, i + 1 : j], roots[..., i + 1 : j, j])
            roots[..., i, j] = (matrices[..., i, j] - known) / (diagonal[..., i] + diagonal[..., j])
    return roots


def triangular_log(matrices: FloatArray) -> FloatArray:
    """Return logarithms of upper triangular matrices, by square roots and a Pade approximant."""
    identity = np.eye(matrices.shape[-1])
    excess: FloatArray = matrices - identity
    n_roots = 0
    while np.abs(excess).sum(axis=-1).max(initial=0) > _PADE_RADIUS:
        matrices = _triangular_sqrt(matrices)
        # R - I = (R + I)^-1 (R^2 - I) has no cancellation, unlike the subtraction.
        excess = np.linalg.solve(matrices + identity, excess)
        n_roots += 1
    # log(I + X) is the integral of (I + t X)^-1 X over t from 0 to 1. The nodes lie in -1 to 1.
    logs = np.zeros_like(excess)
    for node, weight in zip(*np.polynomial.legendre.leggauss(_PADE_NODES)):
        logs += weight / 2 * np.linalg.solve(identity + (node + 1) / 2 * excess, excess)
    return 2.0**n_roots * logs
