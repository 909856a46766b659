"""The two ground distances of SR-EMD."""

from dataclasses import dataclass

import numpy as np

from skl2emg._compute import Array
from skl2emg._numerics import (
    Gaussians,
    Prepared,
    check_gaussians,
    euclidean,
    fast_gram_log,
    full_covariances,
    lower_factor,
    pack,
    pooled_mahalanobis,
    vectorize,
)
from skl2emg.geometry._embeddings import traceless
from skl2emg.geometry._group import bordered

DEFAULT_THETA = 0.4
"""What callers of the authors' code use."""


@dataclass(frozen=True, eq=False)
class GroundDistance:
    """A distance between Gaussians: `spd_distance` or `product_distance`, with its parameter.

    Parameters
    ----------
    ground : {"spd", "product"}, default="spd"
        d(M) or d(theta).
    theta : float, optional
        For ``"product"``; 0.4 by default.
    matrix : array of shape (n + 1, n + 1), optional
        For ``"spd"``, the positive definite M; the identity by default.

    Examples
    --------
    >>> from skl2emg.geometry import GroundDistance
    >>> distance = GroundDistance("product", 0.5)
    >>> distance.pairwise(([[0.0]], [[1.0]]), ([[3.0], [0.0]], [[1.0], [1.0]]))
    array([[1.5, 0. ]])
    """

    ground: str = "spd"
    theta: float | None = None
    matrix: Array | None = None

    def __post_init__(self) -> None:
        if self.ground not in ("spd", "product"):
            raise ValueError(f'ground must be "spd" or "product"; got {self.ground!r}.')
        if (self.theta if self.ground == "spd" else self.matrix) is not None:
            raise ValueError('theta belongs to ground="product", and a matrix to ground="spd".')
        if not 0 <= self.weight <= 1:
            raise ValueError(f"theta must be from 0 to 1; got {self.theta!r}.")
        if self.matrix is not None:
            matrix = np.array(self.matrix, float)
            if not np.allclose(matrix, matrix.T) or np.linalg.eigvalsh(matrix)[0] <= 0:
                raise ValueError("M must be symmetric and positive definite.")
            object.__setattr__(self, "matrix", matrix)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, GroundDistance):
            return NotImplemented
        same_matrix = self.matrix is other.matrix or np.array_equal(self.matrix, other.matrix)  # type: ignore[arg-type]
        return (self.ground, self.weight) == (other.ground, other.weight) and same_matrix

    def __hash__(self) -> int:
        return hash((self.ground, self.weight))

    @property
    def weight(self) -> float:
        """The weight of the Euclidean term: theta, or 1 for d(M)."""
        return 1.0 if self.ground == "spd" else DEFAULT_THETA if self.theta is None else self.theta

    def from_logs(self, logs: Array) -> Array:
        """Map symmetric matrices to vectors whose squared length is tr(D^T M D)."""
        if self.matrix is None:
            return vectorize(logs)
        if self.matrix.shape != logs.shape[-2:]:
            raise ValueError(f"M must have shape {logs.shape[-2:]}; got {self.matrix.shape}.")
        # In M's eigenbasis, entry (i, j) of D counts (m_i + m_j) / 2 times.
        values, vectors = np.linalg.eigh(self.matrix)
        return vectorize(vectors.T @ logs @ vectors * np.sqrt(np.add.outer(values, values) / 2))

    def prepare(self, means: Array, covariances: Array) -> Prepared:
        """Reduce valid (K, n) Gaussians to what `costs` takes."""
        n = means.shape[1]
        if self.ground == "product" and covariances.ndim == 2:
            return Prepared(np.log(covariances), pack(means, covariances), n)
        factors = lower_factor(full_covariances(means, covariances))
        if self.ground == "product":
            return Prepared(vectorize(fast_gram_log(factors)), pack(means, covariances), n)
        logs = traceless(fast_gram_log(bordered(factors, means, 0.0)))
        return Prepared(self.from_logs(logs), means[:, :0], n)

    def terms(self, a: Prepared, b: Prepared) -> tuple[Array, Array]:
        """Return the Mahalanobis and the covariance term of d(theta), each as (len(a), len(b))."""
        squares = pooled_mahalanobis(a.packed, b.packed, a.n_features)[0]
        return np.sqrt(2 * squares), euclidean(a.points, b.points)

    def costs(self, a: Prepared, b: Prepared) -> Array:
        """Return the distances between two sets that have the same form of covariances."""
        if self.weight == 1:
            return euclidean(a.points, b.points)
        mahalanobis, frobenius = self.terms(a, b)
        return self.weight * frobenius + (1 - self.weight) * mahalanobis

    def pairwise(self, first: Gaussians, second: Gaussians) -> Array:
        """Return the (K1, K2) distances between two sets, each a pair ``(means, covariances)``."""
        checked = [check_gaussians(*side) for side in (first, second)]
        if {means.ndim for means, _ in checked} != {2} or len({m.shape[1] for m, _ in checked}) > 1:
            raise ValueError("Both sets need means of shape (K, n), with the same n.")
        if all(np.ndim(side[1]) == 2 for side in (first, second)):
            checked = [(means, full.diagonal(axis1=1, axis2=2)) for means, full in checked]
            lower_factor(np.concatenate([variances for _, variances in checked])[..., None, None])
        a, b = (self.prepare(*side) for side in checked)
        origin = b.points.mean(axis=0)
        return self.costs(*(side._replace(points=side.points - origin) for side in (a, b)))


def spd_distance(first: Gaussians, second: Gaussians, matrix: Array | None = None) -> Array:
    """Return d(M) between every Gaussian of one set and every Gaussian of another.

    ``d(M) = sqrt(tr(D^T M D))``, where ``D = log P1 - log P2`` and
    ``P = |Sigma|^(-1/(n+1)) [Sigma + mu mu^T, mu; mu^T, 1]``.

    Parameters
    ----------
    first, second : (means, covariances)
        Means of shape (K, n), and covariances of shape (K, n, n) or (K, n).
    matrix : array of shape (n + 1, n + 1), optional
        The positive definite M; the identity by default.

    Returns
    -------
    array of shape (K1, K2)
        The distances.
    """
    return GroundDistance("spd", matrix=matrix).pairwise(first, second)


def product_distance(first: Gaussians, second: Gaussians, theta: float = DEFAULT_THETA) -> Array:
    """Return d(theta) between every Gaussian of one set and every Gaussian of another.

    ``d(theta) = (1 - theta) sqrt(u^T ((S1 + S2) / 2)^-1 u) + theta |log S1 - log S2|_F``, where u
    is the difference of the means.

    Parameters
    ----------
    first, second : (means, covariances)
        Means of shape (K, n), and covariances of shape (K, n, n) or (K, n).
    theta : float, default=0.4
        The weight of the covariances' term, from 0 to 1.

    Returns
    -------
    array of shape (K1, K2)
        The distances.
    """
    return GroundDistance("product", theta).pairwise(first, second)
