"""Large images are shrunk straight from their stored values."""

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from skimage import data

import skl2emg as s
from skl2emg._features import _preparing
from skl2emg._io import _pixels


@pytest.fixture(scope="module")
def large():
    return np.tile(data.coffee(), (2, 2, 1))[:701, :1013].copy()


@pytest.fixture(autouse=True)
def never_converted_whole(monkeypatch):
    monkeypatch.setattr(_preparing, "resize_across", None)


def levels(image, features="rgb", **settings):
    return s.RawFeatureBank(features, **settings).fit_transform([image])[0].levels


def shrunk(image, like):
    return cv2.resize(np.float32(image / 255), like.shape[1::-1], interpolation=cv2.INTER_AREA)


@pytest.mark.parametrize(
    "stored",
    [lambda x: x, lambda x: x.astype(np.uint16) * 257, lambda x: x / np.float32(255)],
    ids=["uint8", "uint16", "float32"],
)
def test_every_scale_matches_opencv(large, stored):
    for found in levels(stored(large), scales=(1, 0.9, 0.37, 0.02), max_side=None):
        assert_allclose(found, shrunk(large, found), atol=1e-5)


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_a_narrow_range_far_from_zero_keeps_its_digits(large, dtype):
    low = 50_000.1
    [found] = levels(large.astype(dtype) + 50_000, max_side=200, intensity_range=(low, low + 255))
    assert_allclose(found, shrunk(large - 0.1, found), atol=1e-6)


def test_the_grey_level_and_the_mirror_follow(large):
    plain, mirrored = levels(large, "intensity", max_side=200, mirror=True)
    assert_allclose(plain[..., 0], shrunk(large, plain) @ [0.299, 0.587, 0.114], atol=1e-5)
    assert_array_equal(mirrored, plain[:, ::-1])


def test_neither_the_layout_nor_the_strips_change_a_bit(large, tmp_path, monkeypatch):
    expected = levels(large, max_side=200)
    bgr = large[..., ::-1].copy()
    assert_array_equal(levels(bgr, max_side=200, channel_order="bgr"), expected)
    planar = np.moveaxis(large, 2, 0).copy()
    assert_array_equal(levels(planar, max_side=200, channel_axis=0), expected)

    exif = Image.Exif()
    exif[274] = 6  # The camera was held upright.
    Image.fromarray(np.rot90(large)).save(tmp_path / "turned.png", exif=exif, compress_level=0)
    assert_array_equal(levels(tmp_path / "turned.png", max_side=200), expected)

    monkeypatch.setattr(_pixels, "_STRIP_PIXELS", 20_000)
    assert_array_equal(levels(large, max_side=200), expected)


def test_a_mask_is_shrunk_too(large):
    mask = np.ones(large.shape[:2], bool)
    mask[:, :500] = False
    [found] = levels(s.MaskedImage(large, mask), max_side=200)
    assert np.isnan(found[:, :98]).all()
    assert_allclose(found[:, 100:], shrunk(large, found)[:, 100:], atol=1e-5)
