import numpy as np
import pytest
from materials import grains, materials, tinted
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.decomposition import KernelPCA
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestCentroid

import skl2emg as s
from skl2emg._models import _training


def test_it_is_a_kernel_pca_of_the_distances_between_gaussians(rng):
    images, _ = materials(rng, [5, 5, 5])
    model = s.ImageVectorizer(4, blend="fixed-scale").fit(images[:12])
    kernel = 0
    for name, weight in zip(model.pipelines_, model.weights_.values()):
        mixtures = model.pipelines_[name].transform(images)
        gaussians = [m.means[0] for m in mixtures], [m.covariances[0] for m in mixtures]
        distances = s.geometry.spd_distance(gaussians, gaussians)[:, :12]
        mean = distances[:12].sum() / (12 * 11)
        kernel += weight * np.exp(-((distances / mean) ** 1.5))
    expected = KernelPCA(4, kernel="precomputed").fit(kernel[:12]).transform(kernel)
    vectors = model.transform(images)
    assert_allclose(cdist(vectors, vectors), cdist(expected, expected), atol=2e-3)
    assert_allclose(model.explained_variance_, vectors[:12].var(axis=0), rtol=1e-2)


@pytest.mark.parametrize("blend", ["auto", "texture"])
def test_clusters_are_grain_sizes(rng, blend):
    y = np.arange(30) % 3
    vectors = s.ImageVectorizer(blend=blend).fit_transform(grains(rng, 1.6**y))
    assert adjusted_rand_score(y, KMeans(3, n_init=5, random_state=0).fit_predict(vectors)) == 1


@pytest.mark.parametrize("n_images", [1, 3])
def test_axes_that_few_images_do_not_span_are_zero(rng, n_images):
    images = grains(rng, [1, 2, 3, 4], (24, 24))
    vectors = s.ImageVectorizer(5).fit(images[:n_images]).transform(images)
    assert list(vectors.any(axis=0)) == [True] * (n_images - 1) + [False] * (6 - n_images)


@pytest.mark.parametrize("n_grey", [0, 2, 12])
def test_grey_images_land_among_their_own_class(rng, n_grey):
    y = np.arange(24) % 3
    images = grains(rng, 1.5**y, (48, 48))
    grey = [np.uint8(255 * image) for image in images]
    mixed = [*grey[:n_grey], *tinted(rng, grey, y)[n_grey:]]
    model = s.ImageVectorizer(4)
    vectors = model.fit_transform(mixed)
    assert_allclose(vectors, model.transform(mixed), atol=1e-9)
    assert any("spectral" in name for name in model.weights_) == (n_grey < 12)
    assert adjusted_rand_score(y, KMeans(3, n_init=5, random_state=0).fit_predict(vectors)) == 1
    new = [np.uint8(255 * image) for image in grains(rng, 1.5**y, (48, 48))]
    assert NearestCentroid().fit(vectors, y).score(model.transform(new), y) > 0.9


def test_a_large_set_is_learned_from_a_sample(rng, monkeypatch):
    monkeypatch.setattr(_training, "MAX_ROWS", 10)
    images = grains(rng, np.linspace(1, 3, 25), (24, 24))
    model = s.ImageVectorizer(3).set_output(transform="pandas")
    frame = model.fit_transform(iter(images))
    assert list(frame.columns) == ["imagevectorizer0", "imagevectorizer1", "imagevectorizer2"]
    assert model._heads[0].dual.shape == (1, 10, 3)
    assert_allclose(frame, model.transform(images))
