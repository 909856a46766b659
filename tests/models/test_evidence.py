import numpy as np
import pytest
from materials import tinted
from numpy.testing import assert_allclose
from scipy.linalg import logm

import skl2emg as s
from skl2emg._models._evidence import _moment_gradient
from skl2emg._models._fitted import similarities, similarity_gradient

PRESETS = [s.L2EMGClassifier, s.SREMDClassifier]


@pytest.fixture(scope="module", params=PRESETS)
def model(request, textures):
    return request.param(max_side=128).fit(textures[0][::2], textures[1][::2])


def test_it_sums_to_the_score_and_lies_on_the_class(model, textures):
    tiles, _ = textures
    image = np.hstack([tiles[1][:, :32], tiles[9][:, :32]])
    scores = model.decision_function([image])[0]
    brick, grass = (s.class_evidence(model, image, label) for label in ("brick", "grass"))
    assert_allclose([brick.sum(), grass.sum()], scores[:2], atol=1e-6)
    assert np.mean(brick[:, :28] > grass[:, :28]) > 0.7
    assert np.mean(brick[:, 36:] < grass[:, 36:]) > 0.7


def test_a_masked_region_is_explained_in_its_place(model, textures):
    tile = textures[0][1]
    frame = np.ma.masked_array(np.zeros((300, 200), np.uint8), True)
    frame[200:264, 50:114] = tile
    evidence = s.class_evidence(model, frame)
    assert_allclose(evidence[200:264, 50:114], s.class_evidence(model, tile), atol=1e-9)
    assert not evidence[frame.mask].any()


def test_a_huge_field_is_explained_by_its_windows(model, textures):
    field = np.tile(textures[0][9], (8, 7))
    evidence = s.plotting.plot_evidence(model, field, "grass").images[-1].get_array()
    assert evidence.shape == field.shape
    assert evidence.sum() == pytest.approx(model.decision_function([field])[0, 1])


@pytest.mark.parametrize("preset", PRESETS)
def test_colour_and_grey_images_of_two_classes(preset, textures, rng):
    tiles = textures[0][:16:2]
    y = np.arange(8) // 4
    colour = tinted(rng, tiles, y)
    model = preset().fit(colour, y)
    for image in (colour[0], tiles[0]):
        score = model.decision_function([image])[0]
        assert s.class_evidence(model, image, 1).sum() == pytest.approx(score / 2)


def test_the_gradient_equals_finite_differences(rng):
    descriptors = rng.normal(0.3, [0.2, 0.5, 1], (50, 3))
    landmarks = rng.normal(0, 0.5, (4, 10))
    coefs = rng.normal(size=4)
    extended = np.c_[descriptors, np.ones(50)]

    def point(weights):
        logarithm = logm(extended.T * weights @ extended / weights.sum())
        return s.geometry.vectorize(logarithm - np.eye(4) * logarithm.trace() / 4)

    def score(weights):
        return similarities(point(weights)[None, None], landmarks[None]).ravel() @ coefs

    even = np.ones(50)
    gaussian = s.Mixture([1], [descriptors.mean(axis=0)], [np.cov(descriptors.T, bias=True)])
    gradient = _moment_gradient(gaussian, similarity_gradient(point(even), landmarks, coefs))
    influences = np.vecdot(extended @ gradient, extended)
    changes = [(score(even + step) - score(even - step)) / 2e-4 for step in 1e-4 * np.eye(50)[:6]]
    assert_allclose((influences - influences.mean())[:6] / 50, changes, rtol=1e-4)
