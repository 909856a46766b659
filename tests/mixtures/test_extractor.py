import numpy as np
import oracles
import pipelines
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline

import skl2emg as s
from skl2emg._numerics import _em


def clusters(rng, sizes, n=4):
    means, covariances = oracles.gaussians(rng, len(sizes), n)
    return np.concatenate(
        [rng.multivariate_normal(6 * m + 50, c, k) for m, c, k in zip(means, covariances, sizes)]
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_full_em_matches_scikit_learn_from_the_same_start(rng):
    points = rng.normal(size=(1000, 4)) * [1, 2, 3, 0.5] + rng.integers(0, 3, (1000, 1))
    weights = np.array([0.2, 0.3, 0.5])
    (means, covariances) = oracles.gaussians(rng, 3, 4, decades=1)
    theirs = GaussianMixture(
        3, reg_covar=1e-3, max_iter=4, tol=0, weights_init=weights, means_init=means
    )
    theirs.set_params(precisions_init=np.linalg.inv(covariances)).fit(points)
    space, mixture = (
        _em.workspace(np.float32(points), 3, False, 1e-3),
        (weights, means, covariances),
    )
    assert _em.converge(space, mixture, 4, 0.0) == (3, pytest.approx(theirs.lower_bound_, rel=1e-4))
    for ours, expected in zip(mixture, (theirs.weights_, theirs.means_, theirs.covariances_)):
        assert_allclose(ours, expected, atol=1e-3)


def test_merging_keeps_the_moments_of_the_closest_pair(rng):
    groups = [rng.normal(at, [1, 2, 0.5], (n, 3)) for at, n in [(0, 40), (30, 25), (1, 35)]]
    means, covariances = (
        np.array([moment(group) for group in groups])
        for moment in (lambda x: x.mean(axis=0), lambda x: np.cov(x.T, bias=True))
    )
    mixture = np.array([0.4, 0.25, 0.35]), means, covariances
    assert _em.merge_closest(mixture, np.empty((3, 3)), np.empty(3)) == (0, 2)
    both = np.r_[groups[0], groups[2]]
    for ours, expected in zip(mixture, (0.75, both.mean(axis=0), np.cov(both.T, bias=True))):
        assert_allclose(ours[0], expected)


@pytest.mark.parametrize("covariance_type", ["full", "diag"])
def test_mixtures_recover_clusters(rng, covariance_type):
    points = clusters(rng, [200, 500, 300])
    [mixture] = s.MixtureExtractor(3, covariance_type=covariance_type).fit_transform([points])
    theirs = GaussianMixture(3, covariance_type=covariance_type, random_state=0).fit(points)
    ours, order = np.argsort(mixture.weights), np.argsort(theirs.weights_)
    assert_allclose(mixture.means[ours], theirs.means_[order], atol=1e-3)
    assert_allclose(mixture.covariances[ours], theirs.covariances_[order], atol=1e-3)


@pytest.mark.parametrize("sizes", [[900], [400, 500], [200, 300, 200, 250]])
def test_mdl_finds_the_number_of_clusters(rng, sizes):
    assert len(s.MixtureExtractor().fit_transform([clusters(rng, sizes)])[0].weights) == len(sizes)


@pytest.mark.parametrize("image", [np.zeros((40, 40)), np.eye(16), np.eye(17, 20)])
@pytest.mark.parametrize("n_components", [5, "mdl"])
def test_degenerate_images_give_valid_mixtures(photograph, image, n_components):
    pipeline = make_pipeline(
        *pipelines.descriptor_steps(), s.MixtureExtractor(n_components), s.SREMDKernel()
    )
    assert np.isfinite(pipeline.fit_transform([image, photograph])).all()
    assert_array_equal(pipeline.fit_transform([image, image]), np.ones((2, 2)))


def test_segment_finds_the_halves(textures):
    image = np.hstack([textures[0][0] // 16, textures[0][-1]])
    [item] = make_pipeline(*pipelines.descriptor_steps(step=2)).fit_transform([image])
    labels = s.MixtureExtractor(2, pca_components=2).fit([item]).segment(item)
    assert labels.shape == image.shape
    assert (labels[:, :50] == labels[0, 0]).mean() > 0.9 < (labels[:, 78:] != labels[0, 0]).mean()


@pytest.mark.parametrize("n_components", [1, 5, "mdl"])
@pytest.mark.parametrize("n", [28, 40])
def test_many_repeated_descriptors_give_a_valid_mixture(rng, n_components, n):
    # Flat areas repeat descriptors, so the rounding errors of a float32 sum all point one way.
    points = rng.normal(0, 5, (12, n))[rng.integers(0, 12, 3000)]
    [mixture] = s.MixtureExtractor(n_components, max_descriptors=None).fit_transform([points])
    assert_allclose(mixture.weights @ mixture.means, points.mean(axis=0), atol=1e-3)
    assert np.linalg.eigvalsh(mixture.covariances).min() > 0
