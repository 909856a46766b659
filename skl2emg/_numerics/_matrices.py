"""Functions of batches of symmetric and of triangular matrices, in float64."""

from collections.abc import Callable
from functools import cache

import numpy as np

from skl2emg._compute import Array

# Eight Gauss-Legendre nodes give log(I + X) to rounding error while the norm of X is below this.
_PADE_RADIUS = 0.25
_PADE_NODES = 8


@cache
def triangle(n: int) -> tuple[Array, Array, Array]:
    """Return the rows, columns and weights that vectorise a symmetric matrix isometrically."""
    rows, columns = np.triu_indices(n)
    return rows, columns, np.where(rows == columns, 1.0, np.sqrt(2))


def side_of(n_entries: int) -> int:
    """Return the side of a triangle with this many entries."""
    n = int((2 * n_entries) ** 0.5)
    if n * (n + 1) // 2 != n_entries:
        raise ValueError(f"The vectors' length fits no matrix: {n_entries} is not triangular.")
    return n


def vectorize(matrices: Array) -> Array:
    """Flatten symmetric matrices so that Euclidean distance equals Frobenius distance.

    Parameters
    ----------
    matrices : array of shape (..., n, n)
        Symmetric matrices.

    Returns
    -------
    array of shape (..., n (n + 1) / 2)
        The upper triangle, row by row, with the off-diagonal entries times sqrt(2).
    """
    matrices = np.asarray(matrices, float)
    rows, columns, weights = triangle(matrices.shape[-1])
    flat = matrices.reshape(*matrices.shape[:-2], matrices.shape[-1] ** 2)
    # Unlike indexing, take gives C order, in which each vector is contiguous.
    return flat.take(rows * matrices.shape[-1] + columns, axis=-1) * weights


def unvectorize(vectors: Array) -> Array:
    """Invert `vectorize`: from shape (..., n (n + 1) / 2) to (..., n, n)."""
    vectors = np.asarray(vectors, float)
    n = side_of(vectors.shape[-1])
    rows, columns, weights = triangle(n)
    matrices = np.empty((*vectors.shape[:-1], n, n))
    matrices[..., rows, columns] = matrices[..., columns, rows] = vectors / weights
    return matrices


def diagonal_of(matrices: Array) -> Array:
    """Return the diagonals of (..., n, n) matrices."""
    return np.diagonal(matrices, axis1=-2, axis2=-1)


def outer(vectors: Array) -> Array:
    """Return v v^T for (..., n) vectors."""
    return vectors[..., :, None] * vectors[..., None, :]


def spectral(function: Callable[[Array], Array], matrices: Array) -> Array:
    """Apply a function to the eigenvalues of symmetric matrices."""
    values, vectors = np.linalg.eigh(matrices)
    return (vectors * function(values)[..., None, :]) @ vectors.mT


def lower_factor(covariances: Array) -> Array:
    """Return the lower triangular L with covariance = L L^T."""
    try:
        return np.linalg.cholesky(covariances)
    except np.linalg.LinAlgError:
        raise ValueError("Covariances must be positive definite.") from None


def upper_factor(covariances: Array) -> Array:
    """Return the upper triangular Z with covariance = Z Z^T: the paper's L^-T."""
    return lower_factor(covariances[..., ::-1, ::-1])[..., ::-1, ::-1]


def _triangular_sqrt(matrices: Array) -> Array:
    roots = np.zeros_like(matrices)
    diagonal = np.sqrt(diagonal_of(matrices))
    for j in range(matrices.shape[-1]):
        roots[..., j, j] = diagonal[..., j]
        for i in range(j - 1, -1, -1):
            known = np.vecdot(roots[..., i, i + 1 : j], roots[..., i + 1 : j, j])
            roots[..., i, j] = (matrices[..., i, j] - known) / (diagonal[..., i] + diagonal[..., j])
    return roots


def triangular_log(matrices: Array) -> Array:
    """Return logarithms of upper triangular matrices, by square roots and a Pade approximant."""
    identity = np.eye(matrices.shape[-1])
    excess, n_roots = matrices - identity, 0
    while np.abs(excess).sum(axis=-1).max(initial=0) > _PADE_RADIUS:
        matrices = _triangular_sqrt(matrices)
        # R - I = (R + I)^-1 (R^2 - I) has no cancellation, unlike the subtraction.
        excess = np.linalg.solve(matrices + identity, excess)
        n_roots += 1
    nodes, weights = np.polynomial.legendre.leggauss(_PADE_NODES)
    terms = (np.linalg.solve(identity + (node + 1) / 2 * excess, excess) for node in nodes)
    return 2.0 ** (n_roots - 1) * sum(weight * term for weight, term in zip(weights, terms))
