"""The embeddings of Gaussians in a vector space, as float64 definitions."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import exprel

from skl2emg._compute import FloatArray, IntArray
from skl2emg._numerics import (
    Gaussians,
    check_gaussians,
    diagonal_of,
    embed_diagonal,
    exponential,
    gram_log,
    lower_factor,
    outer,
    pack_matrices,
    packed_places,
    side_of,
    triangular_log,
    unvectorize,
    vectorize,
)
from skl2emg.geometry._group import (
    affine_exp,
    bordered,
    from_affine,
    to_affine,
)

EMBEDDINGS = (
    "ie-left",
    "ie-right",
    "de",
    "covariance",
    "skovgaard",
    "amari",
    "gong",
    "calvo",
    "lovric",
    "lovric-loge",
)
"""The names that `embed` takes, besides ``"auto"``."""


def _unknown(embedding: str) -> ValueError:
    return ValueError(f"embedding must be one of {EMBEDDINGS}; got {embedding!r}.")


def traceless(logs: FloatArray) -> FloatArray:
    """Return the logarithms of the same matrices, scaled to a determinant of 1."""
    diagonal = np.arange(logs.shape[-1])
    scaled = logs.copy()
    scaled[..., diagonal, diagonal] -= diagonal_of(logs).mean(axis=-1, keepdims=True)
    return scaled


def _free_entries(n: int) -> tuple[IntArray, IntArray]:
    """Return the rows and columns of log A's upper triangle, less its corner, which is 0."""
    rows, columns = np.triu_indices(n + 1)
    return rows[:-1], columns[:-1]


def embed(means: ArrayLike, covariances: ArrayLike, embedding: str = "auto") -> FloatArray:
    """Turn Gaussians into vectors that can be averaged, and compared by Euclidean distance.

    A Gaussian with mean mu and covariance Sigma is first written as the matrix
    ``A = [Z, mu; 0, 1]`` of `to_affine`, where ``Sigma = Z Z^T``. Let ``P = A A^T``. The first
    three rows below are the L2EMG embeddings, and the others are the baselines that they are
    compared with.

    ================= ============================================= =====================
    embedding         vector                                        length
    ================= ============================================= =====================
    ``"ie-left"``     log(A A^T) / 2 (Eq. 22)                       (n + 1)(n + 2) / 2
    ``"ie-right"``    log(A^T A) / 2 (Eq. 23)                       (n + 1)(n + 2) / 2
    ``"de"``          log(A) (Eq. 21)                               n (n + 3) / 2
    ``"covariance"``  log(Sigma), as in L2ECM                       n (n + 1) / 2
    ``"skovgaard"``   mu, Sigma                                     n (n + 3) / 2
    ``"amari"``       mu, Sigma + mu mu^T                           n (n + 3) / 2
    ``"gong"``        mu, the lower Cholesky factor of Sigma        n (n + 3) / 2
    ``"calvo"``       P                                             (n + 1)(n + 2) / 2
    ``"lovric"``      P, scaled to determinant 1                    (n + 1)(n + 2) / 2
    ``"lovric-loge"`` the logarithm of ``"lovric"``                 (n + 1)(n + 2) / 2
    ================= ============================================= =====================

    For diagonal covariances, ``"de"`` has the length 2 n. A triangular matrix is listed row by row,
    and a symmetric matrix is flattened by `vectorize`.

    Parameters
    ----------
    means : array of shape (..., n)
        The means.
    covariances : array of shape (..., n, n) or (..., n)
        Positive definite covariances, or their diagonals.
    embedding : str, default="auto"
        A name from the table. ``"auto"`` is ``"ie-left"`` for full covariances, and ``"de"`` for
        diagonal ones.

    Returns
    -------
    array of shape (..., length)
        One float64 vector for each Gaussian. Batches of hundreds use a faster logarithm, which is
        accurate to 1e-8.

    See Also
    --------
    unembed : Turns the vectors back into Gaussians.
    skl2emg.LogEuclideanEmbedder : Does the same for the patches of images, in float32 and faster.

    References
    ----------
    P. Li, Q. Wang, H. Zeng and L. Zhang, "Local Log-Euclidean Multivariate Gaussian Descriptor
    and Its Application to Image Classification", IEEE TPAMI.

    Examples
    --------
    With a variance of 1, the direct embedding holds log(sigma) = 0 and the mean.

    >>> from skl2emg.geometry import embed
    >>> embed([3.0], [1.0], "de")
    array([0., 3.])
    """
    is_diagonal = np.shape(means) == np.shape(covariances)
    means, covariances = check_gaussians(means, covariances)
    n = means.shape[-1]
    # P is also the Gram matrix of [L, mu; 0, 1], for the lower factor L.
    factors = lower_factor(covariances)
    match embedding:
        case "auto" | "de" if is_diagonal:
            return embed_diagonal(means, diagonal_of(covariances), axis=-1)
        case "auto" | "ie-left":
            return vectorize(gram_log(bordered(factors, means, 0.0))) / 2
        case "ie-right":
            return vectorize(gram_log(to_affine(means, covariances).mT)) / 2
        case "de":
            return triangular_log(to_affine(means, covariances))[..., *_free_entries(n)]
        case "covariance":
            return vectorize(gram_log(factors))
        case "skovgaard":
            return np.concatenate([means, vectorize(covariances)], axis=-1)
        case "amari":
            return np.concatenate([means, vectorize(covariances + outer(means))], axis=-1)
        case "gong":
            return np.concatenate([means, pack_matrices(factors)], axis=-1)
        case "calvo":
            return vectorize(bordered(covariances + outer(means), means, means))
        case "lovric":
            log_determinants = 2 * np.log(diagonal_of(factors)).sum(axis=-1, keepdims=True)
            return np.exp(-log_determinants / (n + 1)) * embed(means, covariances, "calvo")
        case "lovric-loge":
            return vectorize(traceless(gram_log(bordered(factors, means, 0.0))))
    raise _unknown(embedding)


def _from_second_moments(matrices: FloatArray) -> Gaussians:
    """Return the Gaussians of multiples of [Sigma + mu mu^T, mu; mu^T, 1]."""
    matrices = matrices / matrices[..., -1:, -1:]
    means = matrices[..., :-1, -1]
    return means, matrices[..., :-1, :-1] - outer(means)


def unembed(
    vectors: ArrayLike, embedding: str = "auto", covariance_type: str = "full"
) -> Gaussians:
    """Turn vectors from `embed` back into Gaussians.

    The embeddings of length (n + 1)(n + 2) / 2 have one more number than a Gaussian has parameters.
    So most such vectors, including averages of embedded Gaussians, match no Gaussian exactly. Their
    matrix is then multiplied by the one factor that gives it the right entry in its last corner.

    ``"covariance"`` does not keep the means, so they are returned as zeros.

    Parameters
    ----------
    vectors : array of shape (..., length)
        Embedded Gaussians.
    embedding : str, default="auto"
        The name that was given to `embed`.
    covariance_type : {"full", "diag"}, default="full"
        The form of the covariances that were embedded, and of those returned.

    Returns
    -------
    means : array of shape (..., n)
        The means.
    covariances : array of shape (..., n, n) or (..., n)
        The covariances.

    See Also
    --------
    embed : Defines the embeddings.

    Examples
    --------
    >>> from skl2emg.geometry import embed, unembed
    >>> mean, covariance = unembed(embed([3.0], [[4.0]]))
    >>> mean.round(6), covariance.round(6)
    (array([3.]), array([[4.]]))
    """
    vectors = np.asarray(vectors, float)
    if covariance_type not in ("full", "diag"):
        raise ValueError(f'covariance_type must be "full" or "diag"; got {covariance_type!r}.')
    if covariance_type == "diag":
        if embedding in ("auto", "de"):
            log_deviations, shifts = np.split(vectors, 2, axis=-1)
            # exprel gives (sigma - 1) / log(sigma), also where sigma is 1.
            return shifts * exprel(log_deviations), np.exp(2 * log_deviations)
        means, covariances = unembed(vectors, embedding)
        return means, diagonal_of(covariances)
    match embedding:
        case "auto" | "ie-left":
            return _from_second_moments(exponential(2 * unvectorize(vectors)))
        case "ie-right":
            # The root of A^T A is Q A for an orthogonal Q, and QR finds A up to its rows' signs.
            affine = np.linalg.qr(exponential(unvectorize(vectors))).R
            affine *= np.sign(diagonal_of(affine))[..., None]
            return from_affine(affine / affine[..., -1:, -1:])
        case "covariance":
            covariances = exponential(unvectorize(vectors))
            return np.zeros(covariances.shape[:-1]), covariances
        case "calvo" | "lovric":
            return _from_second_moments(unvectorize(vectors))
        case "lovric-loge":
            return _from_second_moments(exponential(unvectorize(vectors)))
        case "de" | "gong" | "skovgaard" | "amari":
            return _unembed_parts(vectors, embedding)
    raise _unknown(embedding)


def _unembed_parts(vectors: FloatArray, embedding: str) -> Gaussians:
    """Invert the embeddings that have exactly as many numbers as a Gaussian."""
    *batch_shape, length = vectors.shape
    # With one more number, they would fill a triangle of side n + 1.
    n = side_of(length + 1) - 1
    if embedding == "de":
        logs = np.zeros((*batch_shape, n + 1, n + 1))
        logs[..., *_free_entries(n)] = vectors
        return from_affine(affine_exp(logs))
    means = vectors[..., :n]
    triangles = vectors[..., n:]
    if embedding == "gong":
        factors = np.tril(triangles[..., packed_places(n)])
        return means, factors @ factors.mT
    if embedding == "amari":
        return means, unvectorize(triangles) - outer(means)
    return means, unvectorize(triangles)
