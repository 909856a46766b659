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
    extractor = s.MixtureExtractor(3, covariance_type=covariance_type, shrinkage=0)
    [mixture] = extractor.fit_transform([points])
    theirs = GaussianMixture(3, covariance_type=covariance_type, random_state=0).fit(points)
    ours, order = np.argsort(mixture.weights), np.argsort(theirs.weights_)
    assert_allclose(mixture.means[ours], theirs.means_[order], atol=1e-3)
    assert_allclose(mixture.covariances[ours], theirs.covariances_[order], atol=1e-3)


@pytest.mark.parametrize("covariance_type", ["full", "diag"])
def test_shrinkage_blends_in_the_covariance_of_all_descriptors(rng, covariance_type):
    points = clusters(rng, [200, 500, 300])
    extractor = s.MixtureExtractor(3, covariance_type=covariance_type, shrinkage=0)
    [plain] = extractor.fit_transform([points])
    [shrunk] = extractor.set_params(shrinkage=0.3).fit_transform([points])
    whole = np.cov(points.T, bias=True) if covariance_type == "full" else points.var(axis=0)
    assert_allclose(shrunk.covariances, 0.7 * plain.covariances + 0.3 * whole, atol=1e-3)
    assert_array_equal(shrunk.means, plain.means)
    assert_array_equal(shrunk.weights, plain.weights)


@pytest.mark.parametrize(("n", "n_axes"), [(20, None), (21, 21), (50, 32)])
def test_long_descriptors_are_whitened(rng, n, n_axes):
    points = rng.normal(size=(800, n)) * rng.uniform(1, 9, n)
    [mixture] = s.MixtureExtractor(1, reg_covar=1e-9).fit_transform([points])
    expected = np.cov(points.T, bias=True) if n_axes is None else 0.5**2 * np.eye(n_axes)
    assert_allclose(mixture.covariances[0], expected, atol=1e-3)


@pytest.mark.parametrize(("n", "n_axes"), [(28, None), (50, 20)])
def test_an_older_extractor_keeps_what_its_defaults_meant(rng, n, n_axes):
    images = [clusters(rng, [2000, 2000], n)]
    older = s.MixtureExtractor(shrinkage=0, pca_components=n_axes, pca_scale=0.25, max_components=5)
    [expected] = older.fit_transform(images)
    state = older.__getstate__() | {"pca_components": "auto"}
    del state["shrinkage"]
    loaded = s.MixtureExtractor()
    loaded.__setstate__(state)
    assert loaded.get_params() == older.get_params()
    assert_array_equal(loaded.transform(images)[0].covariances, expected.covariances)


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
    extractor = s.MixtureExtractor(n_components, pca_components=None, max_descriptors=None)
    [mixture] = extractor.fit_transform([points])
    assert_allclose(mixture.weights @ mixture.means, points.mean(axis=0), atol=1e-3)
    assert np.linalg.eigvalsh(mixture.covariances).min() > 0
