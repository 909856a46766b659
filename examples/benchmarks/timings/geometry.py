"""The functions on batches of Gaussians, beside their textbook forms in NumPy and SciPy."""

from functools import partial

import numpy as np
from scipy.linalg import expm, logm
from sklearn.metrics.pairwise import euclidean_distances
from timing import compare, mixtures

from skl2emg import geometry as g


def _spectral(function, matrices):
    values, vectors = np.linalg.eigh(matrices)
    return (vectors * function(values)[:, None]) @ vectors.mT


def _second_moments(means, covariances):
    lifted = np.c_[means, np.ones(len(means))]
    return np.pad(covariances, [(0, 0), (0, 1), (0, 1)]) + lifted[:, :, None] * lifted[:, None]


def _spd_costs(means, covariances):
    logs = _spectral(np.log, _second_moments(means, covariances))
    logs -= logs.trace(axis1=1, axis2=2)[:, None, None] * np.eye(len(logs[0])) / len(logs[0])
    return euclidean_distances(logs.reshape(len(logs), -1))


def _product_costs(means, covariances):
    logs, gaps = _spectral(np.log, covariances).reshape(len(means), -1), means[:, None] - means
    solved = np.linalg.solve((covariances[:, None] + covariances) / 2, gaps[..., None])[..., 0]
    return 0.6 * np.sqrt(np.vecdot(gaps, solved)) + 0.4 * euclidean_distances(logs)


def geometry(_):
    """The geometry, on 500 Gaussians of 17 dimensions from real images."""
    some = mixtures(100, 5)
    x = tuple(np.concatenate([getattr(m, n) for m in some]) for n in ("means", "covariances"))
    affine, vectors = g.to_affine(*x), g.embed(*x)
    logs, symmetric = g.affine_log(affine), g.unvectorize(vectors)
    cholesky = {"floor: Cholesky factors": partial(np.linalg.cholesky, x[1])}
    scipy_log = {"SciPy's logm, once each": lambda: [*map(logm, affine)]}
    copy = {"floor: a copy": symmetric.copy}
    for function, arguments, peer in [
        (g.embed, x, {"NumPy, eigh": lambda: _spectral(np.log, _second_moments(*x))}),
        (g.unembed, [vectors], {"NumPy, eigh": partial(_spectral, np.exp, symmetric)}),
        (g.spd_distance, [x, x], {"NumPy, eigh": partial(_spd_costs, *x)}),
        (g.GroundDistance().pairwise, [x, x], {"NumPy, eigh": partial(_spd_costs, *x)}),
        (g.product_distance, [x, x], {"NumPy": partial(_product_costs, *x)}),
        (g.affine_log, [affine], scipy_log),
        (g.affine_exp, [logs], {"SciPy's expm": partial(expm, logs)}),
        (g.log_euclidean_sum, [x, x], scipy_log),
        (g.log_euclidean_multiple, [0.5, x], scipy_log),
        (g.log_euclidean_mean, [x], scipy_log),
        (g.to_affine, x, cholesky),
        (g.from_affine, [affine], cholesky),
        (g.product, [x, x], cholesky),
        (g.inverse, [x], cholesky),
        (g.identity, [17], {"floor: np.eye": partial(np.eye, 17)}),
        (g.vectorize, [symmetric], copy),
        (g.unvectorize, [vectors], copy),
    ]:
        compare(function.__qualname__, partial(function, *arguments), **peer)
