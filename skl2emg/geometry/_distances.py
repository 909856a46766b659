"""The two ground distances of SR-EMD."""

from dataclasses import dataclass

import numpy as np

from skl2emg._compute import FloatArray
from skl2emg._numerics import (
    Prepared,
    check_gaussians,
    diagonal_of,
    euclidean,
    fast_gram_log,
    full_covariances,
    lower_factor,
    pack,
    pooled_mahalanobis,
    vectorize,
)
from skl2emg.geometry._embeddings import traceless
from skl2emg.geometry._group import GaussiansLike, bordered

DEFAULT_THETA = 0.4
"""What callers of the authors' code use."""


@dataclass(frozen=True, eq=False)
class GroundDistance:
    """A distance between Gaussians, together with its parameter.

    SR-EMD compares two mixtures by moving weight between their components. The cost of a move is
    this distance, called the ground distance. Fitted steps such as `skl2emg.MixtureDistance` hold
    one in ``metric_``.

    To measure distances yourself, call `pairwise`. The other methods are its stages, for code that
    compares the same Gaussians many times.

    Parameters
    ----------
    ground : {"spd", "product"}, default="spd"
        Which distance to use: `~skl2emg.geometry.spd_distance`, also written d(M), or
        `~skl2emg.geometry.product_distance`, also written d(theta).
    theta : float, optional
        For ``"product"``, the weight of the covariances against the means, from 0 to 1. By default
        it is 0.4.
    matrix : array of shape (n + 1, n + 1), optional
        For ``"spd"``, the symmetric positive definite matrix M. By default it is the identity.

    See Also
    --------
    skl2emg.geometry.spd_distance : The formula of d(M).
    skl2emg.geometry.product_distance : The formula of d(theta).
    skl2emg.SREMDMetricLearner : Learns M or theta from labels.

    References
    ----------
    P. Li, Q. Wang and L. Zhang, "A Novel Earth Mover's Distance Methodology for Image Matching with
    Gaussian Mixture Models", ICCV 2013.

    Examples
    --------
    Compare a standard normal with two Gaussians of the same variance, whose means are 3 and 0.

    >>> from skl2emg.geometry import GroundDistance
    >>> distance = GroundDistance("product", theta=0.5)
    >>> distance.pairwise(([[0.0]], [[1.0]]), ([[3.0], [0.0]], [[1.0], [1.0]]))
    array([[1.5, 0. ]])
    """

    ground: str = "spd"
    theta: float | None = None
    matrix: FloatArray | None = None

    def __post_init__(self) -> None:
        if self.ground not in ("spd", "product"):
            raise ValueError(f'ground must be "spd" or "product"; got {self.ground!r}.')
        foreign_parameter = self.theta if self.ground == "spd" else self.matrix
        if foreign_parameter is not None:
            raise ValueError('theta belongs to ground="product", and a matrix to ground="spd".')
        if not 0 <= self.weight <= 1:
            raise ValueError(f"theta must be from 0 to 1; got {self.theta!r}.")
        if self.matrix is not None:
            matrix = np.array(self.matrix, float)
            if not np.allclose(matrix, matrix.T) or np.linalg.eigvalsh(matrix)[0] <= 0:
                raise ValueError("M must be symmetric and positive definite.")
            object.__setattr__(self, "matrix", matrix)  # The class is frozen.

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, GroundDistance):
            return NotImplemented
        if (self.ground, self.weight) != (other.ground, other.weight):
            return False
        if self.matrix is None or other.matrix is None:
            return self.matrix is other.matrix
        return np.array_equal(self.matrix, other.matrix)

    def __hash__(self) -> int:
        return hash((self.ground, self.weight))

    @property
    def weight(self) -> float:
        """The weight of the term that compares matrix logarithms: theta, or 1 for ``"spd"``."""
        if self.ground == "spd":
            return 1.0
        return DEFAULT_THETA if self.theta is None else self.theta

    def from_logs(self, logs: FloatArray) -> FloatArray:
        """Map symmetric matrices D to vectors whose squared length is tr(D^T M D).

        Parameters
        ----------
        logs : array of shape (..., n + 1, n + 1)
            Symmetric matrices.

        Returns
        -------
        array of shape (..., (n + 1)(n + 2) / 2)
            The vectors. They are linear in the matrices.
        """
        if self.matrix is None:
            return vectorize(logs)
        if self.matrix.shape != logs.shape[-2:]:
            raise ValueError(f"M must have shape {logs.shape[-2:]}; got {self.matrix.shape}.")
        # In M's eigenbasis, entry (i, j) of D counts (m_i + m_j) / 2 times.
        eigenvalues, basis = np.linalg.eigh(self.matrix)
        scales = np.sqrt(np.add.outer(eigenvalues, eigenvalues) / 2)
        return vectorize(basis.T @ logs @ basis * scales)

    def prepare(self, means: FloatArray, covariances: FloatArray) -> Prepared:
        """Do the part of the work that depends on one Gaussian only, such as its logarithm.

        Parameters
        ----------
        means : array of shape (K, n)
            Finite float64 means. They are not checked.
        covariances : array of shape (K, n, n) or (K, n)
            Positive definite covariances, or their diagonals.

        Returns
        -------
        object
            The prepared set of Gaussians, to pass to `costs` or `terms`.
        """
        n = means.shape[1]
        if self.ground == "product" and covariances.ndim == 2:
            return Prepared(np.log(covariances), pack(means, covariances), n)
        factors = lower_factor(full_covariances(means, covariances))
        if self.ground == "product":
            return Prepared(vectorize(fast_gram_log(factors)), pack(means, covariances), n)
        # [Sigma + mu mu^T, mu; mu^T, 1] is the Gram matrix of [L, mu; 0, 1].
        logs = traceless(fast_gram_log(bordered(factors, means, 0.0)))
        return Prepared(self.from_logs(logs), packed=means[:, :0], n_features=n)

    def terms(self, a: Prepared, b: Prepared) -> tuple[FloatArray, FloatArray]:
        """Compute the two terms of the ``"product"`` distance, before theta weighs them.

        Parameters
        ----------
        a, b : object
            Sets of K1 and K2 Gaussians from `prepare`, with the same form of covariances.

        Returns
        -------
        mahalanobis : array of shape (K1, K2)
            The distance between the means, in units of the two Gaussians' average covariance.
        frobenius : array of shape (K1, K2)
            The distance between the logarithms of the covariances.
        """
        squares, _ = pooled_mahalanobis(a.packed, b.packed, a.n_features)
        # The squares are for the sum of the covariances, which is twice their mean.
        return np.sqrt(2 * squares), euclidean(a.points, b.points)

    def costs(self, a: Prepared, b: Prepared) -> FloatArray:
        """Measure the distances between two prepared sets of Gaussians.

        Parameters
        ----------
        a, b : object
            Sets of K1 and K2 Gaussians from `prepare`, with the same form of covariances.

        Returns
        -------
        array of shape (K1, K2)
            The distance from each Gaussian of the first set to each Gaussian of the second.
        """
        if self.weight == 1:
            return euclidean(a.points, b.points)
        mahalanobis, frobenius = self.terms(a, b)
        return self.weight * frobenius + (1 - self.weight) * mahalanobis

    def pairwise(self, first: GaussiansLike, second: GaussiansLike) -> FloatArray:
        """Measure the distance from each Gaussian of one set to each Gaussian of another.

        Parameters
        ----------
        first, second : tuple of (means, covariances)
            Two sets, of K1 and K2 Gaussians. The means of a set have the shape (K, n). Its
            covariances have the shape (K, n, n), or (K, n) for their diagonals.

        Returns
        -------
        array of shape (K1, K2)
            The distance from each Gaussian of the first set to each Gaussian of the second.
        """
        means_a, covariances_a = check_gaussians(*first)
        means_b, covariances_b = check_gaussians(*second)
        if means_a.ndim != 2 or means_a.shape[1:] != means_b.shape[1:]:
            raise ValueError("Both sets need means of shape (K, n), with the same n.")
        if np.ndim(first[1]) == np.ndim(second[1]) == 2:  # Diagonals have shorter formulas.
            covariances_a = _positive_diagonals(covariances_a)
            covariances_b = _positive_diagonals(covariances_b)
        a = self.prepare(means_a, covariances_a)
        b = self.prepare(means_b, covariances_b)
        # Centre first: distances come from inner products, which cancel far from the origin.
        origin = b.points.mean(axis=0)
        a = a._replace(points=a.points - origin)
        b = b._replace(points=b.points - origin)
        return self.costs(a, b)


def _positive_diagonals(covariances: FloatArray) -> FloatArray:
    variances = diagonal_of(covariances)
    if (variances <= 0).any():
        raise ValueError("Covariances must be positive definite.")
    return variances


def spd_distance(
    first: GaussiansLike, second: GaussiansLike, matrix: FloatArray | None = None
) -> FloatArray:
    """Measure distances between Gaussians by the logarithms of their moment matrices.

    Each Gaussian becomes one symmetric positive definite (SPD) matrix, which holds both its mean mu
    and its covariance Sigma::

        P = |Sigma|^(-1/(n+1)) [Sigma + mu mu^T, mu; mu^T, 1]

    With ``D = log P1 - log P2``, the distance is ``d(M) = sqrt(tr(D^T M D))``. This is the default
    ground distance of SR-EMD.

    Parameters
    ----------
    first, second : tuple of (means, covariances)
        Two sets, of K1 and K2 Gaussians. The means of a set have the shape (K, n). Its covariances
        have the shape (K, n, n), or (K, n) for their diagonals.
    matrix : array of shape (n + 1, n + 1), optional
        The symmetric positive definite matrix M, which weighs the features. By default it is the
        identity.

    Returns
    -------
    array of shape (K1, K2)
        The distance from each Gaussian of the first set to each Gaussian of the second.

    See Also
    --------
    product_distance : A distance with separate terms for the means and the covariances.
    skl2emg.GroundDistance : Holds either distance and its parameter, as one object.

    References
    ----------
    P. Li, Q. Wang and L. Zhang, "A Novel Earth Mover's Distance Methodology for Image Matching with
    Gaussian Mixture Models", ICCV 2013.

    Examples
    --------
    Compare a standard normal with itself, and with a copy that is shifted by 1.

    >>> from skl2emg.geometry import spd_distance
    >>> spd_distance(([[0.0]], [[1.0]]), ([[0.0], [1.0]], [[1.0], [1.0]])).round(2)
    array([[0.  , 1.36]])
    """
    return GroundDistance("spd", matrix=matrix).pairwise(first, second)


def product_distance(
    first: GaussiansLike, second: GaussiansLike, theta: float = DEFAULT_THETA
) -> FloatArray:
    """Measure distances between Gaussians as a weighted sum over means and covariances.

    Let u be the difference of the means, and let S1 and S2 be the covariances. The distance is::

        d(theta) = (1 - theta) sqrt(u^T ((S1 + S2) / 2)^-1 u) + theta |log S1 - log S2|_F

    The first term is a Mahalanobis distance, and the second is a Frobenius norm.

    Parameters
    ----------
    first, second : tuple of (means, covariances)
        Two sets, of K1 and K2 Gaussians. The means of a set have the shape (K, n). Its covariances
        have the shape (K, n, n), or (K, n) for their diagonals.
    theta : float, default=0.4
        The weight of the covariances: from 0 for the means alone to 1 for the covariances alone.

    Returns
    -------
    array of shape (K1, K2)
        The distance from each Gaussian of the first set to each Gaussian of the second.

    See Also
    --------
    spd_distance : A distance that puts the mean and the covariance into one matrix.
    skl2emg.GroundDistance : Holds either distance and its parameter, as one object.

    References
    ----------
    P. Li, Q. Wang and L. Zhang, "A Novel Earth Mover's Distance Methodology for Image Matching with
    Gaussian Mixture Models", ICCV 2013.

    Examples
    --------
    The means are 5 standard deviations apart, and their term has the weight 0.8.

    >>> from skl2emg.geometry import product_distance
    >>> product_distance(([[0.0]], [[1.0]]), ([[5.0]], [[1.0]]), theta=0.2)
    array([[4.]])
    """
    return GroundDistance("product", theta).pairwise(first, second)
