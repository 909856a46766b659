"""Plain, slow formulas that share no code with the package."""

import numpy as np
from scipy import linalg, special, stats

from skl2emg import Mixture


def vech(matrix):
    n = len(matrix)
    return np.array(
        [matrix[i, j] * (1 if i == j else 2**0.5) for i in range(n) for j in range(i, n)]
    )


def gaussians(rng, count, n, decades=2):
    rotations = np.linalg.qr(rng.normal(size=(count, n, n)))[0]
    variances = 10 ** rng.uniform(-decades + 0.5, 0.5, (count, 1, n))
    covariances = (rotations * variances) @ rotations.mT
    return rng.normal(size=(count, n)), (covariances + covariances.mT) / 2


def mixtures(rng, count, n=3, sizes=(2, 3, 4), diagonal=False):
    result = []
    for size in rng.choice(sizes, count):
        means, covariances = gaussians(rng, size, n)
        covariances = covariances.diagonal(axis1=1, axis2=2) if diagonal else covariances
        result.append(Mixture(rng.dirichlet(np.ones(size)), means, covariances))
    return result


def affine(mean, covariance):
    factor = np.linalg.inv(np.linalg.cholesky(np.linalg.inv(covariance))).T
    return np.block([[factor, mean[:, None]], [np.zeros(len(mean)), 1]])


def second_moments(mean, covariance):
    return np.block([[covariance + np.outer(mean, mean), mean[:, None]], [mean, 1]])


def embed(mean, covariance, embedding):
    n, moments, a = len(mean), second_moments(mean, covariance), affine(mean, covariance)
    unit = moments * np.exp(-np.linalg.slogdet(covariance)[1] / (n + 1))
    return {
        "ie-left": lambda: vech(linalg.logm(moments).real) / 2,
        "ie-right": lambda: vech(linalg.logm(a.T @ a).real) / 2,
        "de": lambda: linalg.logm(np.triu(a)).real[np.triu_indices(n + 1)][:-1],
        "covariance": lambda: vech(linalg.logm(covariance).real),
        "skovgaard": lambda: np.r_[mean, vech(covariance)],
        "amari": lambda: np.r_[mean, vech(moments[:n, :n])],
        "gong": lambda: np.r_[mean, linalg.cholesky(covariance, lower=True)[np.tril_indices(n)]],
        "calvo": lambda: vech(moments),
        "lovric": lambda: vech(unit),
        "lovric-loge": lambda: vech(linalg.logm(unit).real),
    }[embedding]()


def patch_gaussians(features, size, step, reg_covar=1e-6):
    """Yield the mean, covariance and centre of each patch that is mostly free of NaN."""
    height, width, n = features.shape
    for row in range(0, height - size + 1, step):
        for column in range(0, width - size + 1, step):
            cells = features[row : row + size, column : column + size].reshape(-1, n).astype(float)
            cells = cells[np.isfinite(cells).all(axis=1)]
            if len(cells) > size * size / 2:
                centre = row + (size - 1) / 2, column + (size - 1) / 2
                yield cells.mean(axis=0), np.cov(cells.T) + reg_covar * np.eye(n), centre


def fisher_vector(points, weights, means, variances, temperature=1, equalize=False):
    if not len(points):
        return np.zeros(2 * means.size)
    deviations = np.sqrt(variances)
    logs = stats.norm.logpdf(points[:, None], means, deviations).sum(axis=2) + np.log(weights)
    q = special.softmax(logs / temperature, axis=1)[..., None]
    z = (points[:, None] - means) / deviations
    u = (q * z).mean(axis=0) / np.sqrt(weights)[:, None]
    v = (q * (z**2 - 1)).mean(axis=0) / np.sqrt(2 * weights)[:, None]
    roots = np.sign([u, v]) * np.sqrt(np.abs([u, v]))
    if equalize:
        square_lengths = (roots**2).sum(axis=(0, 2))
        roots /= np.sqrt(square_lengths + square_lengths.mean() / 10)[:, None]
    vector = roots.ravel()
    return vector / np.linalg.norm(vector)


def spd_distance(first, second, matrix=None):
    n = len(first[0])
    logs = [
        linalg.logm(second_moments(m, c) / np.linalg.det(c) ** (1 / (n + 1)))
        for m, c in (first, second)
    ]
    gap = logs[0] - logs[1]
    return np.sqrt(np.trace(gap.T @ (np.eye(n + 1) if matrix is None else matrix) @ gap))


def product_distance(first, second, theta):
    gap = first[0] - second[0]
    mahalanobis = np.sqrt(gap @ np.linalg.solve((first[1] + second[1]) / 2, gap))
    return (1 - theta) * mahalanobis + theta * np.linalg.norm(
        linalg.logm(first[1]) - linalg.logm(second[1])
    )


def kl(first, second):
    gap, precision = first[0] - second[0], np.linalg.inv(second[1])
    volume = np.log(np.linalg.det(second[1]) / np.linalg.det(first[1]))
    return (np.trace(precision @ first[1]) + gap @ precision @ gap - len(gap) + volume) / 2


def components(mixture):
    return [
        (m, np.diag(c) if c.ndim == 1 else c) for m, c in zip(mixture.means, mixture.covariances)
    ]


def between(function, a, b):
    return np.array([[function(f, g) for g in components(b)] for f in components(a)])
