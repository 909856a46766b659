"""One image's mixture, with full or diagonal covariances: its start, and its size by MDL."""

import math
from typing import NamedTuple

import numpy as np

from skl2emg._compute import FloatArray
from skl2emg._mixtures._mixture import Mixture
from skl2emg._numerics import (
    Parameters,
    Workspace,
    converge,
    diagonal_of,
    full_covariances,
    kmeans,
    maximise,
    mean_start,
    merge_closest,
    one_gaussian,
    outer,
    score,
    workspace,
)

# k-means only has to give EM a start.
_KMEANS_ITERATIONS = 8
_KMEANS_TOLERANCE = 5e-3
# EM finds a local optimum, so several starts are tried, each on a sample of the points.
_N_TRIALS = 8
_MIN_TRIAL_POINTS = 1000
_TRIAL_POINTS_PER_PARAMETER = 3
# On a larger share of the points, the trials would cost more than the fit itself.
_MAX_TRIAL_SHARE = 0.25
# Fits that are only compared with each other stop at this many times the tolerance.
_ROUGH_FACTOR = 10


class EMSettings(NamedTuple):
    """What to fit. With ``mdl``, ``n_components`` is the most."""

    n_components: int
    mdl: bool
    diagonal: bool
    reg_covar: float
    max_iter: int
    tol: float
    """The least gain of a step, in nats for each point and feature."""
    shrinkage: float = 0.0
    """The share of each covariance that is, in the end, that of all the points."""


class _Fit(NamedTuple):
    mixture: Parameters
    log_likelihood: float
    """The mean over the points."""

    @property
    def size(self) -> int:
        return len(self.mixture.weights)


def count_parameters(n: int, diagonal: bool) -> int:
    """Return the free numbers of one component: its covariance, mean and weight."""
    return mean_start(n, diagonal) + n + 1


def _centred(points: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the points' mean, and C-ordered float32 rows around it."""
    origin = points.mean(axis=0)
    return origin, (points - origin).astype(np.float32, order="C", copy=False)


def _improve(space: Workspace, mixture: Parameters, settings: EMSettings, rough: bool) -> _Fit:
    """Run EM on a mixture, in place."""
    tol = settings.tol * space.rows.shape[1] * (_ROUGH_FACTOR if rough else 1)
    size, log_likelihood = converge(space, mixture, int(settings.max_iter), float(tol))
    return _Fit(mixture.take(slice(size)), log_likelihood)


def _from_kmeans(space: Workspace, size: int, rng: np.random.Generator) -> Parameters:
    """Return the Gaussians of k-means' clusters, less those that are empty."""
    count, n = space.rows.shape
    centres, labels = kmeans(space.rows, size, rng, _KMEANS_ITERATIONS, _KMEANS_TOLERANCE)
    space.scores[:size, :count] = labels == np.arange(size)[:, None]  # Posteriors of 0 or 1.
    mixture = Parameters(np.empty(size), centres.astype(float), np.empty((size, n, n)))
    n_kept = maximise(space, mixture, size)
    return mixture.take(slice(n_kept))


def _start(
    space: Workspace, size: int, settings: EMSettings, rng: np.random.Generator
) -> Parameters:
    """Start from k-means or, where points abound, from the best of a few fits to some of them."""
    count, n = space.rows.shape
    n_parameters = size * count_parameters(n, settings.diagonal)
    n_trial_points = max(_MIN_TRIAL_POINTS, _TRIAL_POINTS_PER_PARAMETER * n_parameters)
    # MDL starts with too many components and merges them, which escapes local optima too.
    if settings.mdl or n_trial_points > _MAX_TRIAL_SHARE * count:
        return _from_kmeans(space, size, rng)
    sample = space.rows[rng.choice(count, n_trial_points, replace=False)]
    trial_space = workspace(sample, size, settings.diagonal, settings.reg_covar)
    trials = []
    for _ in range(_N_TRIALS):
        start = _from_kmeans(trial_space, size, rng)
        trials.append(_improve(trial_space, start, settings, rough=True))
    return max(trials, key=lambda trial: trial.log_likelihood).mixture


def _fit_several(rows: FloatArray, settings: EMSettings, rng: np.random.Generator) -> Parameters:
    count, n = rows.shape
    size = min(int(settings.n_components), count)
    space = workspace(rows, size, settings.diagonal, settings.reg_covar)
    start = _start(space, size, settings, rng)
    fits = [_improve(space, start, settings, rough=settings.mdl)]
    while settings.mdl and fits[-1].size > 1:
        fits.append(_improve(space, merge_closest(fits[-1].mixture), settings, rough=True))
    # Rissanen's description length, less what is the same for every size.
    price = count_parameters(n, settings.diagonal) * math.log(count * n) / 2
    return min(fits, key=lambda fit: fit.size * price - fit.log_likelihood * count).mixture


def _shrunk_covariances(mixture: Parameters, shrinkage: float) -> FloatArray:
    """Blend each component's covariance with that of the whole mixture.

    Where EM cuts a cloud of descriptors is largely chance, and each cut leaves its components
    thin in some direction. Distances between logarithms magnify just those thin directions.
    """
    weights, means, covariances = mixture
    offsets = means - weights @ means
    whole = np.tensordot(weights, covariances + outer(offsets), 1)
    return covariances + shrinkage * (whole - covariances)


def fit_mixture(points: FloatArray, settings: EMSettings, rng: np.random.Generator) -> Mixture:
    """Fit (N, n) points. With ``mdl``, merge down to one component and keep the best size."""
    if settings.n_components == 1:
        weights, means, covariances = one_gaussian(points, settings.diagonal, settings.reg_covar)
    else:
        origin, rows = _centred(points)
        fitted = _fit_several(rows, settings, rng)
        weights = fitted.weights
        means = fitted.means + origin
        covariances = _shrunk_covariances(fitted, settings.shrinkage)
    return Mixture(weights, means, diagonal_of(covariances) if settings.diagonal else covariances)


def log_densities(mixture: Mixture, points: FloatArray) -> FloatArray:
    """Return log(weight x density), as (n_components, n_points)."""
    origin, rows = _centred(points)
    size = len(mixture.weights)
    space = workspace(rows, size, diagonal=mixture.covariances.ndim == 2, reg_covar=0.0)
    covariances = full_covariances(mixture.means, mixture.covariances)
    score(space, Parameters(mixture.weights, mixture.means - origin, covariances), size)
    return space.scores[:size, : len(rows)]
