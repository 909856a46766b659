"""How matrices and Gaussians are laid out for compiled loops.

A *packed matrix* is the lower triangle of a symmetric or triangular matrix, row by row. Entry
(i, j), for j <= i, is at ``row(i) + j``, and an n x n matrix takes ``row(n)`` numbers.

A *packed Gaussian* is its covariance, as a packed matrix or only as its diagonal, and then its
mean. The mean thus lies where row n of a larger matrix would, which lets one Cholesky
factorisation whiten it too. Whatever follows the mean is not part of the Gaussian: local Gaussians
keep their number of cells there.
"""

from functools import cache
from typing import TypeVar

import numpy as np

from skl2emg._compute import FloatArray, IntArray, helper
from skl2emg._numerics._gaussians import Gaussians

Index = TypeVar("Index", int, IntArray)


@helper
def row(i: Index) -> Index:
    """Return where row i of a packed matrix starts."""
    return (i * (i + 1)) >> 1


@helper
def mean_start(n: int, diagonal: bool) -> int:
    """Return where the mean of a packed Gaussian of n features starts."""
    return n if diagonal else row(n)


@cache
def packed_places(n: int) -> IntArray:
    """Return, as (n, n), where each entry of a symmetric matrix is packed."""
    rows, columns = np.indices((n, n))
    return row(np.maximum(rows, columns)) + np.minimum(rows, columns)


@cache
def _lower_triangle(n: int) -> tuple[IntArray, IntArray]:
    return np.tril_indices(n)


def pack_matrices(matrices: FloatArray) -> FloatArray:
    """Pack (..., n, n) matrices as (..., row(n))."""
    return matrices[..., *_lower_triangle(matrices.shape[-1])]


def pack(means: FloatArray, covariances: FloatArray) -> FloatArray:
    """Pack K Gaussians, one in each row. Covariances have shape (K, n, n) or (K, n)."""
    if covariances.ndim > means.ndim:
        covariances = pack_matrices(covariances)
    return np.concatenate([covariances, means], axis=1)


def unpack(columns: FloatArray, n: int, diagonal: bool) -> Gaussians:
    """Return the (K, n) means and the covariances of K packed Gaussians, one in each column."""
    start = mean_start(n, diagonal)
    means = columns[start : start + n].T
    if diagonal:
        return means, columns[:n].T
    return means, columns.T.take(packed_places(n), axis=1)
