import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score

from skl2emg._numerics import Words, kmeans, principal_axes


@pytest.mark.parametrize(("n_words", "n_neighbors"), [(3, 1), (700, 5)])
def test_nearest_words_are_exact_far_from_the_origin(rng, n_words, n_neighbors):
    points = np.float32(1000 + rng.normal(size=(1100, 6)))
    centres = np.float32(1000 + rng.normal(size=(n_words, 6)))
    distances = cdist(points, centres)
    found = np.take_along_axis(distances, Words(centres).nearest(points, n_neighbors), axis=1)
    assert_allclose(found, np.sort(distances)[:, :n_neighbors], atol=1e-4)


def test_kmeans_finds_unequal_clusters(rng):
    truth = rng.choice(5, 9000, p=[0.5, 0.3, 0.1, 0.07, 0.03])
    points = np.float32(30 * rng.normal(size=(5, 7))[truth] + rng.normal(size=(9000, 7)))
    centres, labels = kmeans(points, 5, rng, 10, 1e-4)
    assert adjusted_rand_score(truth, labels) == 1
    assert_allclose(centres, [points[labels == k].mean(axis=0) for k in range(5)], atol=1e-2)


def test_kmeans_takes_more_words_than_distinct_points(rng):
    points = np.float32(np.eye(3)[rng.integers(0, 3, 50)])
    centres, labels = kmeans(points, 8, rng, 5, 1e-4)
    assert_array_equal(centres[labels], points)


def test_principal_axes_are_scikit_learns(rng):
    sample = 50 + rng.normal(size=(9000, 6)) @ rng.normal(size=(6, 6))
    mean, axes, variances = principal_axes(sample, 4)
    theirs = PCA(4, svd_solver="full").fit(sample)
    assert_allclose(mean, theirs.mean_)
    assert_allclose(axes, theirs.components_, atol=1e-9)
    assert_allclose(variances, theirs.explained_variance_)
