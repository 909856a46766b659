import numpy as np
import pytest
from scipy import linalg, ndimage
from skimage import data

from skl2emg import RawFeatureBank
from skl2emg._features import Pyramid

INVARIANTS = ["intensity", "invariants-0.7", "invariants-1.4"]


@pytest.fixture(scope="module")
def image():
    return data.camera()[:320, :352] / np.float32(255)


def cues_of(image):
    return np.asarray(RawFeatureBank(INVARIANTS).fit_transform([image])[0]).transpose(2, 0, 1)


def test_each_fine_level_has_the_cues_of_the_halved_image(image):
    pyramid = Pyramid(image[None])
    for level in pyramid.levels[:3]:
        np.testing.assert_allclose(level, cues_of(image), atol=1e-6)
        image = image.reshape(len(image) // 2, 2, -1, 2).mean(axis=(1, 3))


def test_a_texture_cell_embeds_the_gaussian_around_it(image):
    halved = image.reshape(160, 2, 176, 2).mean(axis=(1, 3))
    # Cell (17, 21) is a block of 4 x 4 halved pixels, and its patch adds two on each side.
    patch = cues_of(halved)[:, 66:74, 82:90].reshape(7, -1).astype(float)
    extended = np.vstack([patch, np.ones(64)])
    mean = extended.mean(axis=1)
    moments = np.cov(extended) + np.outer(mean, mean) + np.diag([1e-5] * 7 + [0])
    expected = np.linalg.norm(linalg.logm(moments)) / 2
    found = np.linalg.norm(Pyramid(image[None]).texture[36:72, 17, 21])
    assert found == pytest.approx(expected, rel=1e-3)


def test_pixels_get_their_features_from_each_level(image, rng):
    pyramid = Pyramid(image[None, :70, :90])
    pixels = rng.integers(70, size=(2, 20))
    expected = [
        ndimage.zoom(plane, stride, order=1, mode="nearest", grid_mode=True)[*pixels]
        for stride, level in zip(pyramid.STRIDES, pyramid.levels)
        for plane in level
    ]
    assert len(expected) == sum(group.size for group in pyramid.groups)
    np.testing.assert_allclose(pyramid.at(pixels), expected, atol=1e-5)


def test_nothing_beyond_the_reach_counts(image):
    pixels = np.indices((32, 32)).reshape(2, -1)
    whole = Pyramid(image[None])
    around = slice(128 - Pyramid.REACH, 160 + Pyramid.REACH)
    part = Pyramid(image[None, around, around])
    np.testing.assert_allclose(part.at(pixels + Pyramid.REACH), whole.at(pixels + 128), atol=1e-4)

    cleared = np.zeros_like(image)
    around = slice(128 - Pyramid.TEXTURE_REACH, 136 + Pyramid.TEXTURE_REACH)
    cleared[around, around] = image[around, around]
    found = Pyramid(cleared[None]).texture[:, 16, 16]
    np.testing.assert_allclose(found, whole.texture[:, 16, 16], atol=1e-4)
