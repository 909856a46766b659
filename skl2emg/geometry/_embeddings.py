"""The embeddings of Gaussians in a vector space, as float64 definitions."""

import numpy as np
from scipy.special import exprel

from skl2emg._compute import Array
from skl2emg._numerics import (
    Gaussians,
    check_gaussians,
    diagonal_of,
    embed_diagonal,
    gram_log,
    lower_factor,
    outer,
    side_of,
    spectral,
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
    *("ie-left", "ie-right", "de", "covariance"),
    *("skovgaard", "amari", "gong", "calvo", "lovric", "lovric-loge"),
)


def _unknown(embedding: str) -> ValueError:
    return ValueError(f"embedding must be one of {EMBEDDINGS}; got {embedding!r}.")


def traceless(logs: Array) -> Array:
    """Return the logarithms of the same matrices, scaled to a determinant of 1."""
    return logs - diagonal_of(logs).mean(axis=-1)[..., None, None] * np.eye(logs.shape[-1])


def embed(means: Array, covariances: Array, embedding: str = "auto") -> Array:
    """Embed Gaussians in a vector space.

    With ``A = [Z, mu; 0, 1]`` from `to_affine`, and ``P = A A^T``:

    ================= ============================================= =====================
    embedding         vector                                        length
    ================= ============================================= =====================
    ``"ie-left"``     log(A A^T) / 2 (Eq. 22)                       (n + 1)(n + 2) / 2
    ``"ie-right"``    log(A^T A) / 2 (Eq. 23)                       (n + 1)(n + 2) / 2
    ``"de"``          log(A) (Eq. 21)                               n (n + 3) / 2, or 2 n
    ``"covariance"``  log(Sigma), as in L2ECM                       n (n + 1) / 2
    ``"skovgaard"``   mu, Sigma                                     n (n + 3) / 2
    ``"amari"``       mu, Sigma + mu mu^T                           n (n + 3) / 2
    ``"gong"``        mu, the lower Cholesky factor of Sigma        n (n + 3) / 2
    ``"calvo"``       P                                             (n + 1)(n + 2) / 2
    ``"lovric"``      P, scaled to determinant 1                    (n + 1)(n + 2) / 2
    ``"lovric-loge"`` the logarithm of ``"lovric"``                 (n + 1)(n + 2) / 2
    ================= ============================================= =====================

    Triangles are listed row by row, and symmetric matrices go through `vectorize`.

    Parameters
    ----------
    means : array of shape (..., n)
        The means.
    covariances : array of shape (..., n, n) or (..., n)
        Positive definite covariances, or their diagonals.
    embedding : str, default="auto"
        ``"auto"`` is ``"ie-left"`` for full covariances and ``"de"`` for diagonals.

    Returns
    -------
    array of shape (..., length)
        Float64 vectors. Batches of hundreds take a faster logarithm, which is right to 1e-8.

    Examples
    --------
    >>> from skl2emg.geometry import embed
    >>> embed([3.0], [1.0], "de")
    array([0., 3.])
    """
    is_diagonal = np.shape(means) == np.shape(covariances)
    means, covariances = check_gaussians(means, covariances)
    n, factors = means.shape[-1], lower_factor(covariances)
    match embedding:
        case "auto" | "de" if is_diagonal:
            return embed_diagonal(means, diagonal_of(covariances), -1)
        case "auto" | "ie-left":
            return vectorize(gram_log(bordered(factors, means, 0.0))) / 2
        case "ie-right":
            return vectorize(gram_log(to_affine(means, covariances).mT)) / 2
        case "de":
            rows, columns = np.triu_indices(n + 1)
            return triangular_log(to_affine(means, covariances))[..., rows[:-1], columns[:-1]]
        case "covariance":
            return vectorize(gram_log(factors))
        case "skovgaard":
            return np.concatenate([means, vectorize(covariances)], axis=-1)
        case "amari":
            return np.concatenate([means, vectorize(covariances + outer(means))], axis=-1)
        case "gong":
            return np.concatenate([means, factors[..., *np.tril_indices(n)]], axis=-1)
        case "calvo":
            return vectorize(bordered(covariances + outer(means), means, means))
        case "lovric":
            scale = np.exp(-2 * np.log(diagonal_of(factors)).sum(-1, keepdims=True) / (n + 1))
            return scale * embed(means, covariances, "calvo")
        case "lovric-loge":
            return vectorize(traceless(gram_log(bordered(factors, means, 0.0))))
    raise _unknown(embedding)


def _from_second_moments(matrices: Array) -> Gaussians:
    matrices = matrices / matrices[..., -1:, -1:]
    means = matrices[..., :-1, -1]
    return means, matrices[..., :-1, :-1] - outer(means)


def unembed(vectors: Array, embedding: str = "auto", covariance_type: str = "full") -> Gaussians:
    """Invert `embed`.

    Vectors of length (n + 1)(n + 2) / 2 have one number to spare, so most of them, averages
    included, embed no Gaussian. They are projected along the scale: the matrix is multiplied by
    the one number that gives it the right corner. ``"covariance"`` keeps no mean, and gives zeros.

    Parameters
    ----------
    vectors : array of shape (..., length)
        Embedded Gaussians.
    embedding : str, default="auto"
        As in `embed`.
    covariance_type : {"full", "diag"}, default="full"
        The form of the covariances that were embedded, and of those returned.

    Returns
    -------
    means : array of shape (..., n)
        The means.
    covariances : array of shape (..., n, n) or (..., n)
        The covariances.
    """
    vectors = np.asarray(vectors, float)
    if covariance_type == "diag":
        if embedding in ("auto", "de"):
            logs, shifts = np.split(vectors, 2, axis=-1)
            return shifts * exprel(logs), np.exp(2 * logs)
        means, covariances = unembed(vectors, embedding)
        return means, diagonal_of(covariances)
    match embedding:
        case "auto" | "ie-left":
            return _from_second_moments(spectral(np.exp, 2 * unvectorize(vectors)))
        case "ie-right":
            affine = np.linalg.qr(spectral(np.exp, unvectorize(vectors)), mode="r")
            affine *= np.sign(diagonal_of(affine))[..., None]
            return from_affine(affine / affine[..., -1:, -1:])
        case "covariance":
            covariances = spectral(np.exp, unvectorize(vectors))
            return np.zeros(covariances.shape[:-1]), covariances
        case "calvo" | "lovric":
            return _from_second_moments(unvectorize(vectors))
        case "lovric-loge":
            return _from_second_moments(spectral(np.exp, unvectorize(vectors)))
        case "de" | "gong" | "skovgaard" | "amari":
            return _unembed_parts(vectors, embedding, side_of(vectors.shape[-1] + 1) - 1)
    raise _unknown(embedding)


def _unembed_parts(vectors: Array, embedding: str, n: int) -> Gaussians:
    """Invert the embeddings that have exactly as many numbers as a Gaussian."""
    means, rest = vectors[..., :n], vectors[..., n:]
    matrices = np.zeros((*vectors.shape[:-1], n + 1, n + 1))
    if embedding == "de":
        rows, columns = np.triu_indices(n + 1)
        matrices[..., rows[:-1], columns[:-1]] = vectors
        return from_affine(affine_exp(matrices))
    if embedding == "gong":
        matrices[..., *np.tril_indices(n)] = rest
        return means, from_affine(matrices)[1]
    return means, unvectorize(rest) - (outer(means) if embedding == "amari" else 0)
