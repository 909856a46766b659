import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal
from sklearn.mixture import GaussianMixture

from skl2emg._numerics import Parameters, converge, merge_closest, one_gaussian, score, workspace


@pytest.fixture
def points(rng):
    return rng.normal(size=(1000, 4)) * [1, 2, 3, 0.5] + rng.integers(0, 3, (1000, 1))


@pytest.fixture
def mixture(rng):
    return Parameters(np.array([0.2, 0.3, 0.5]), *oracles.gaussians(rng, 3, 4, decades=1))


def test_scores_are_weighted_log_densities(points, mixture):
    space = workspace(np.float32(points), 3, False, 0)
    score(space, mixture, 3)
    expected = [np.log(w) + multivariate_normal(m, c).logpdf(points) for w, m, c in zip(*mixture)]
    assert_allclose(space.scores[:3, :1000], expected, rtol=1e-5, atol=1e-5)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_full_em_matches_scikit_learn_from_the_same_start(points, mixture):
    theirs = GaussianMixture(
        3,
        reg_covar=1e-3,
        max_iter=4,
        tol=0,
        weights_init=mixture.weights,
        means_init=mixture.means,
        precisions_init=np.linalg.inv(mixture.covariances),
    ).fit(points)
    space = workspace(np.float32(points), 3, False, 1e-3)
    assert converge(space, mixture, 4, 0.0) == (3, pytest.approx(theirs.lower_bound_, rel=1e-4))
    for ours, expected in zip(mixture, (theirs.weights_, theirs.means_, theirs.covariances_)):
        assert_allclose(ours, expected, atol=1e-3)


def test_a_component_without_points_is_dropped(points, mixture):
    mixture.means[1] += 1000
    size, _ = converge(workspace(np.float32(points), 3, False, 1e-3), mixture, 1, 0.0)
    assert size == 2
    assert_allclose(mixture.weights[:2] @ mixture.means[:2], points.mean(axis=0), atol=1e-4)


def test_merging_keeps_the_moments_of_the_closest_pair(rng):
    groups = [rng.normal(at, [1, 2, 0.5], (n, 3)) for at, n in [(0, 40), (30, 25), (1, 35)]]
    means = np.array([group.mean(axis=0) for group in groups])
    covariances = np.array([np.cov(group.T, bias=True) for group in groups])
    mixture = Parameters(np.array([0.4, 0.25, 0.35]), means, covariances)
    merged = merge_closest(mixture)
    both = np.r_[groups[0], groups[2]]
    assert_allclose(merged.weights, [0.25, 0.75])
    assert_allclose(merged.means, [means[1], both.mean(axis=0)])
    assert_allclose(merged.covariances, [covariances[1], np.cov(both.T, bias=True)])
    assert_array_equal(mixture.weights, [0.4, 0.25, 0.35])


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize(("dtype", "offset"), [("f4", 0), ("f4", 1e3), ("f8", 1e8)])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("count", [1, 37, 1000])
def test_one_gaussian_has_the_points_moments(points, diagonal, dtype, offset, order, count):
    points = np.array(points[:count] + offset, dtype, order=order)
    [weight], [mean], [covariance] = one_gaussian(points, diagonal, 0.01)
    expected = np.cov(points.T.astype(float), bias=True) + 0.01 * np.eye(4)
    assert weight == 1
    assert_allclose(mean, points.mean(axis=0, dtype=float), rtol=0, atol=1e-5)
    assert_allclose(covariance, expected * (np.eye(4) if diagonal else 1), rtol=2e-5, atol=1e-5)
    assert_array_equal(covariance, covariance.T)


@pytest.mark.parametrize("n", [1, 5, 6, 8, 23])
def test_one_gaussian_covers_every_tile_and_every_run_of_points(rng, n):
    points = (rng.normal(size=(2500, n)) @ rng.normal(size=(n, n))).astype(np.float32)
    _, [mean], [covariance] = one_gaussian(points, diagonal=False, reg_covar=0.0)
    assert_allclose(mean, points.mean(axis=0, dtype=float), atol=1e-5)
    assert_allclose(covariance, np.cov(points.T, bias=True), rtol=2e-5, atol=1e-5)
