"""One image's mixture, with full or diagonal covariances: its start, and its size by MDL."""

import math
from typing import NamedTuple

import numpy as np

from skl2emg._compute import Array
from skl2emg._mixtures._mixture import Mixture
from skl2emg._numerics import Parameters, Workspace, _em, full_covariances, kmeans, workspace

_N_TRIALS, _MIN_TRIAL_POINTS = 8, 1000
# Fits that are only compared with each other stop at this many times the tolerance.
_ROUGH = 10


class EMSettings(NamedTuple):
    """What to fit. With ``mdl``, ``n_components`` is the most."""

    n_components: int
    mdl: bool
    diagonal: bool
    reg_covar: float
    max_iter: int
    tol: float


def count_parameters(n: int, diagonal: bool) -> int:
    """Return the free numbers of one component: its weight, mean and covariance."""
    return 1 + n + (n if diagonal else n * (n + 1) // 2)


def _centred(points: Array) -> tuple[Array, Array]:
    origin = points.mean(axis=0)
    return origin, (points - origin).astype(np.float32, order="C", copy=False)


def _take(mixture: Parameters, components: Array) -> Parameters:
    return mixture[0][components], mixture[1][components], mixture[2][components]


def _converged(
    space: Workspace, mixture: Parameters, settings: EMSettings, rough: bool
) -> tuple[Parameters, float]:
    """Improve a mixture in place. Return what is left of it, and its mean log-likelihood."""
    tol = settings.tol * space.rows.shape[1] * (_ROUGH if rough else 1)
    size, score = _em.converge(space, mixture, int(settings.max_iter), float(tol))
    return _take(mixture, slice(size)), score


def _merged(space: Workspace, mixture: Parameters) -> Parameters:
    """Return a copy with one component fewer. The merged one comes last."""
    size = len(mixture[0])
    mixture = _take(mixture, np.arange(size))
    pair = _em.merge_closest(mixture, space.factor, np.empty(size))
    return _take(mixture, np.array([*(k for k in range(size) if k not in pair), pair[0]]))


def _from_kmeans(space: Workspace, size: int, rng: np.random.Generator) -> Parameters:
    centres, labels = kmeans(space.rows, size, rng, 8, 5e-3)
    space.scores[:size, : len(labels)] = labels == np.arange(size)[:, None]
    mixture = np.empty(size), centres.astype(float), np.empty((size, *space.factor.shape))
    return _take(mixture, slice(_em.maximise(space, mixture, size)))


def _start(space: Workspace, settings: EMSettings, rng: np.random.Generator) -> Parameters:
    """Start from k-means or, where points abound, from the best of a few fits to some of them."""
    (count, n), size = space.rows.shape, min(int(settings.n_components), len(space.rows))
    n_some = max(_MIN_TRIAL_POINTS, 3 * size * count_parameters(n, settings.diagonal))
    if count < 4 * n_some or settings.mdl:
        return _from_kmeans(space, size, rng)
    rows = space.rows[rng.choice(count, n_some, replace=False)]
    some = workspace(rows, size, settings.diagonal, settings.reg_covar)
    starts = (_from_kmeans(some, size, rng) for _ in range(_N_TRIALS))
    trials = (_converged(some, start, settings, rough=True) for start in starts)
    return max(trials, key=lambda trial: trial[1])[0]


def _one_gaussian(rows: Array, settings: EMSettings) -> Parameters:
    count, n = rows.shape
    bordered = np.ones((count, n + 1), np.float32)
    bordered[:, :n] = rows
    mean, covariance, sums = np.zeros(n), np.empty((n, n)), (bordered.T @ bordered).astype(float)
    _em.to_gaussian(sums, bool(settings.diagonal), float(settings.reg_covar), mean, covariance)
    return np.ones(1), mean[None], covariance[None]


def _several(rows: Array, settings: EMSettings, rng: np.random.Generator) -> Parameters:
    count, n = rows.shape
    space = workspace(
        rows, min(settings.n_components, count), settings.diagonal, settings.reg_covar
    )
    fits = [_converged(space, _start(space, settings, rng), settings, rough=settings.mdl)]
    while settings.mdl and len(fits[-1][0][0]) > 1:
        fits.append(_converged(space, _merged(space, fits[-1][0]), settings, rough=True))
    # Rissanen's description length, less what is the same for every size.
    price = count_parameters(n, settings.diagonal) * math.log(count * n) / 2
    return min(fits, key=lambda fit: len(fit[0][0]) * price - fit[1] * count)[0]


def fit_mixture(points: Array, settings: EMSettings, rng: np.random.Generator) -> Mixture:
    """Fit (N, n) points. With ``mdl``, merge down to one component and keep the best size."""
    origin, rows = _centred(points)
    weights, means, covariances = (
        _several(rows, settings, rng)
        if settings.n_components > 1
        else _one_gaussian(rows, settings)
    )
    covariances = covariances.diagonal(axis1=1, axis2=2) if settings.diagonal else covariances
    return Mixture(weights, means + origin, covariances)


def log_densities(mixture: Mixture, points: Array) -> Array:
    """Return log(weight x density), as (n_components, n_points)."""
    (origin, rows), size = _centred(points), len(mixture.weights)
    space = workspace(rows, size, mixture.covariances.ndim == 2, 0.0)
    covariances = full_covariances(mixture.means, mixture.covariances)
    _em.score(space, (mixture.weights, mixture.means - origin, covariances), size)
    return space.scores[:size, : len(rows)]
