import numpy as np
import oracles
import pipelines
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline

import skl2emg as s


def clusters(rng, sizes, n=4):
    means, covariances = oracles.gaussians(rng, len(sizes), n)
    return np.concatenate(
        [rng.multivariate_normal(6 * m + 50, c, k) for m, c, k in zip(means, covariances, sizes)]
    )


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
