import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA

from skl2emg import MixtureExtractor
from skl2emg._mixtures import DeferredPCA, can_defer_pca


def test_the_pca_of_some_gaussians_is_that_of_their_descriptors():
    rng = np.random.default_rng(0)
    sizes = np.array([300, 500, 900])
    images = [rng.normal(size=(n, 7)) @ rng.normal(size=(7, 7)) + rng.normal(size=7) for n in sizes]
    extractor = MixtureExtractor(1, pca_components=4, pca_scale=0.25, max_descriptors=None)
    step = DeferredPCA(extractor)
    gaussians = step._reduce(images)
    step.fit_extractor(gaussians, sizes)

    pca = PCA(4).fit(np.concatenate(images))
    expected = 0.25 * pca.components_ / np.sqrt(pca.explained_variance_)[:, None]
    assert_allclose(extractor.pca_mean_, pca.mean_, atol=1e-6)
    assert_allclose(extractor.pca_axes_, expected, rtol=1e-3, atol=1e-5)
    for projected, direct in zip(step.project(gaussians), extractor.transform(images)):
        assert_array_equal(projected.means, direct.means)
        assert_array_equal(projected.covariances, direct.covariances)


@pytest.mark.parametrize(
    "change",
    [
        {"n_components": 2},
        {"covariance_type": "diag"},
        {"pca_components": None},
        {"max_descriptors": "auto"},
    ],
)
def test_only_one_full_gaussian_of_a_known_sample_can_wait_for_its_pca(change):
    extractor = MixtureExtractor(1, pca_components=4, max_descriptors=100)
    assert can_defer_pca(extractor)
    assert not can_defer_pca(extractor.set_params(**change))
