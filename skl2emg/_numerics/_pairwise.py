"""Quantities between every Gaussian of one set and every Gaussian of another."""

import math
from typing import NamedTuple

import numpy as np

from skl2emg._compute import CPU, Array, Column, aligned, column, helper, jit, padded
from skl2emg._numerics._lane_algebra import cholesky, dot
from skl2emg._numerics._packing import row

# A squared distance below this share of the squared norms has lost its digits to cancellation.
_CANCELLED = 1e-7


class Prepared(NamedTuple):
    """Gaussians, each reduced once to what its costs are computed from."""

    points: Array
    """Vectors whose Euclidean distance is d(M), or the covariance term of d(theta)."""
    packed: Array
    """For d(theta), the Gaussians themselves."""
    n_features: int

    def take(self, index: Array | slice) -> "Prepared":
        """Return some of the Gaussians."""
        return Prepared(self.points[index], self.packed[index], self.n_features)


@jit
def _to_distances(products: Array, a: Array, b: Array, norms_a: Array, norms_b: Array) -> None:
    for i in range(len(a)):
        out, n_cancelled = products[i], 0
        for j in range(len(b)):
            total = norms_a[i] + norms_b[j]
            squared = total - out[j]
            n_cancelled += squared < _CANCELLED * total
            out[j] = math.sqrt(squared) if squared >= _CANCELLED * total else -1.0
        for j in range(len(b) if n_cancelled else 0):
            if out[j] < 0:
                squared = 0.0
                for d in range(a.shape[1]):
                    squared += (a[i, d] - b[j, d]) ** 2
                out[j] = math.sqrt(squared)


def euclidean(a: Array, b: Array) -> Array:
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
    rows: Array,
    columns: Array,
    n: int,
    squares: Array,
    log_determinants: Array,
) -> None:
    size = len(columns) - n
    other, gap = doubles[len(columns) :], doubles[size:]
    for k in range(len(columns)):
        other[k] = column(columns, problem, 0)[k]
    for i in range(len(rows)):
        for k in range(size):
            doubles[k] = other[k] + rows[i, k]
        for k in range(n):
            gap[k] = other[size + k] - rows[i, size + k]
        if size == n:
            for k in range(n):
                doubles[k] = math.sqrt(doubles[k])
                gap[k] /= doubles[k]
        else:
            cholesky(doubles, n, n + 1)
        column(squares, problem, 0)[i] = dot(gap, gap, n)
        if len(log_determinants):
            total = 0.0
            for k in range(n):
                total += 2.0 * math.log(doubles[k if size == n else row(k) + k])
            column(log_determinants, problem, 0)[i] = total


def pooled_mahalanobis(
    a: Array, b: Array, n: int, determinants: bool = False
) -> tuple[Array, Array]:
    """Return u^T (Sigma_a + Sigma_b)^-1 u for packed Gaussians, and perhaps log-determinants."""
    if len(b) < min(len(a), 64):  # The longer side fills the lanes better.
        squares, logs = pooled_mahalanobis(b, a, n, determinants)
        return squares.T, logs.T
    columns = aligned((b.shape[1], padded(len(b))), float)
    columns[:, : len(b)], columns[:, len(b) :] = b.T, b[:1].T
    squares, logs = (aligned((m, columns.shape[1]), float) for m in (len(a), determinants * len(a)))
    arguments = np.ascontiguousarray(a), columns, n, squares, logs
    CPU.launch(_mahalanobis_kernel, len(b), (2 * len(columns), 0), *arguments)
    return squares[:, : len(b)], logs[:, : len(b)]
