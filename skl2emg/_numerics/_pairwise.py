"""Quantities between every Gaussian of one set and every Gaussian of another."""

import math
from typing import NamedTuple

import numpy as np

from skl2emg._compute import (
    CPU,
    Column,
    FloatArray,
    IntArray,
    aligned,
    column,
    helper,
    jit,
    padded,
    sqrt,
)
from skl2emg._numerics._lane_algebra import cholesky, copy_entries, dot
from skl2emg._numerics._packing import row

# A squared distance below this share of the squared norms has lost its digits to cancellation.
_CANCELLED = 1e-7
# A set of this many Gaussians leaves few lanes idle.
_ENOUGH_FOR_LANES = 64


class Prepared(NamedTuple):
    """Gaussians, each reduced once to what its costs are computed from."""

    points: FloatArray
    """Vectors whose Euclidean distance is d(M), or the covariance term of d(theta)."""
    packed: FloatArray
    """For d(theta), the Gaussians themselves, one in each row."""
    n_features: int

    def take(self, index: IntArray | slice) -> "Prepared":
        """Return some of the Gaussians."""
        return Prepared(self.points[index], self.packed[index], self.n_features)


@jit
def _to_distances(
    products: FloatArray, a: FloatArray, b: FloatArray, norms_a: FloatArray, norms_b: FloatArray
) -> None:
    """Turn 2 a b^T into distances, in place, given the rows' squared norms."""
    for i in range(len(a)):
        out = products[i]
        # This loop only marks what has cancelled, with -1, so that it can be vectorised.
        n_cancelled = 0
        for j in range(len(b)):
            norms = norms_a[i] + norms_b[j]
            squared = norms - out[j]
            n_cancelled += squared < _CANCELLED * norms
            out[j] = math.sqrt(squared) if squared >= _CANCELLED * norms else -1.0
        if not n_cancelled:
            continue
        for j in range(len(b)):
            if out[j] < 0:
                squared = 0.0
                for d in range(a.shape[1]):
                    squared += (a[i, d] - b[j, d]) ** 2
                out[j] = math.sqrt(squared)


def euclidean(a: FloatArray, b: FloatArray) -> FloatArray:
    """Return distances between centred rows: by one product, and near zero by subtraction."""
    # With one array on both sides NumPy would take another routine, which rounds differently.
    distances = (2 * a) @ b.T
    _to_distances(distances, a, b, np.vecdot(a, a), np.vecdot(b, b))
    return distances


@helper
def _mahalanobis_kernel(
    problem: int,
    doubles: Column,
    singles: Column,
    rows: FloatArray,
    columns: FloatArray,
    n: int,
    squares: FloatArray,
    volumes: FloatArray,
) -> None:
    """Compare the packed Gaussian in one of ``columns`` with those in all ``rows``."""
    n_covariances = len(columns) - n
    diagonal = n_covariances == n
    # The sum of the covariances, then the gap between the means, form one packed Gaussian.
    pooled = doubles
    gap = doubles[n_covariances:]
    own = doubles[len(columns) :]
    copy_entries(column(columns, problem, 0), own, len(columns))
    for i in range(len(rows)):
        for k in range(n_covariances):
            pooled[k] = own[k] + rows[i, k]
        for k in range(n):
            gap[k] = own[n_covariances + k] - rows[i, n_covariances + k]
        # Either way, the covariance becomes its factor and the gap is whitened.
        if diagonal:
            for k in range(n):
                pooled[k] = sqrt(pooled[k])
                gap[k] /= pooled[k]
        else:
            cholesky(pooled, n, n + 1)
        column(squares, problem, 0)[i] = dot(gap, gap, n)
        if len(volumes):
            volume = pooled[0]
            for k in range(1, n):
                volume *= pooled[k if diagonal else row(k) + k]
            column(volumes, problem, 0)[i] = volume


def pooled_mahalanobis(
    a: FloatArray, b: FloatArray, n: int, determinants: bool = False
) -> tuple[FloatArray, FloatArray]:
    """Compare packed Gaussians of n features, one in each row, through S = Sigma_a + Sigma_b.

    Returns
    -------
    squares : array of shape (len(a), len(b))
        ``u^T S^-1 u``, where u is the difference of the means.
    volumes : array of the same shape
        ``sqrt |S|``, which may overflow to infinity. It is empty unless ``determinants`` is set.
    """
    if len(b) < min(len(a), _ENOUGH_FOR_LANES):  # The longer side fills the lanes better.
        squares, volumes = pooled_mahalanobis(b, a, n, determinants)
        return squares.T, volumes.T
    count, n_entries = b.shape
    width = padded(count)
    columns = aligned((n_entries, width), float)
    columns[:, :count] = b.T
    columns[:, count:] = b[:1].T  # Idle lanes repeat a valid Gaussian.
    squares = aligned((len(a), width), float)
    volumes = aligned((len(a) if determinants else 0, width), float)
    rows = np.ascontiguousarray(a)
    sizes = (2 * n_entries, 0)
    CPU.launch(_mahalanobis_kernel, count, sizes, rows, columns, n, squares, volumes)
    return squares[:, :count], volumes[:, :count]
