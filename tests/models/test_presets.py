"""What the four presets share: kinds of images, sizes, and colour."""

import pickle

import cv2
import numpy as np
import pytest
from materials import grains, material, materials, tinted
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone, is_classifier, is_regressor

import skl2emg as s
from skl2emg._models import _training

CLASSIFIERS = [s.L2EMGClassifier, s.SREMDClassifier]
KEEP_MAGNIFICATION = [s.SREMDClassifier, s.SREMDRegressor, s.ImageVectorizer]
PRESETS = [s.L2EMGClassifier, *KEEP_MAGNIFICATION]


def output(model, images):
    if is_classifier(model):
        return model.decision_function(images)
    return model.predict(images) if is_regressor(model) else model.transform(images)


def in_frame(image, shape, corner):
    """Return a large frame of which only the image is valid."""
    frame = np.ma.masked_array(np.zeros(shape, image.dtype), True)
    frame[corner : corner + image.shape[0], corner : corner + image.shape[1]] = image
    return frame


def as_rgb(image):
    return np.dstack([image] * 3)


@pytest.fixture(scope="module")
def data():
    return materials(np.random.default_rng(1), [4, 4, 4])


@pytest.fixture(scope="module", params=PRESETS)
def model(request, data):
    with config_context(transform_output="pandas"):
        return request.param().fit(*data)


@pytest.mark.parametrize("preset", CLASSIFIERS)
@pytest.mark.parametrize("side", [64, 20])
def test_one_image_per_class(textures, preset, side):
    tiles = [tile[:side, :side] for tile in textures[0]]
    y = textures[1]
    assert preset().fit(tiles[::8], y[::8]).score(tiles, y) > (0.85 if side == 64 else 0.5)


@pytest.mark.parametrize("preset", CLASSIFIERS)
@pytest.mark.parametrize("n_bands", [3, 5, 40])
def test_classes_that_differ_only_between_bands(rng, preset, n_bands):
    y = np.arange(32) % 2
    tint = np.r_[0.04, -0.04, np.zeros(n_bands - 2)]
    images = [
        tile[:48, :48, None] / 300 + label * tint + rng.normal(0.05, 0.01, (48, 48, n_bands))
        for tile, label in zip(s.datasets.load_textures()[0][64:96], y)
    ]
    model = preset().fit(images[:16], y[:16])
    assert list(model.decision_function(images[16:]) > 0) == list(y[16:])


@pytest.mark.parametrize("preset", CLASSIFIERS)
@pytest.mark.parametrize(("n_labels", "ratio"), [(1, 1.26), (1, 1.6), (3, 1.26)])
def test_classes_that_differ_only_in_grain_size(rng, preset, n_labels, ratio):
    y = np.arange(30 + 3 * n_labels) % 3
    images = grains(rng, ratio**y, (96, 96))
    # One Fisher vector a class is too noisy for grains that are only a quarter apart.
    least = 0.75 if (preset, n_labels, ratio) == (s.L2EMGClassifier, 1, 1.26) else 0.95
    assert preset().fit(images[30:], y[30:]).score(images[:30], y[:30]) > least


def test_one_label_of_real_textures_is_known_at_another_magnification():
    tiles, y = s.datasets.load_textures(256)
    model = s.SREMDClassifier().fit([tile[:128, :128] for tile in tiles[::4]], y[::4])
    halved = [tile.reshape(128, 2, 128, 2).mean(axis=(1, 3)).astype(np.uint8) for tile in tiles]
    assert model.blend_ == "texture"
    assert model.score(halved, y) > 0.9


def test_a_small_region_in_a_large_frame_equals_the_region(model, data):
    images, y = data
    frames = [in_frame(image, (600, 700), 30 * k) for k, image in enumerate(images)]
    assert_allclose(output(model, frames), output(model, images), atol=1e-6)
    assert_allclose(output(clone(model).fit(frames, y), images), output(model, images), atol=1e-6)


@pytest.mark.parametrize("preset", KEEP_MAGNIFICATION)
@pytest.mark.parametrize("shape", [(90, 160), (700, 500), (60, 2000)])
def test_a_wider_field_keeps_its_magnification(rng, preset, shape):
    y = np.arange(12) % 3
    images = grains(rng, 2 * 1.5**y, (96, 96))
    model = preset(max_side=64).fit(images, y)
    assert model.zoom_ == pytest.approx(2 / 3)
    wide = output(model, grains(rng, 2 * 1.5 ** np.arange(3), shape)).reshape(3, 1, -1)
    nearest = np.linalg.norm(wide - output(model, images).reshape(12, -1), axis=2).argmin(axis=1)
    assert_array_equal(y[nearest], [0, 1, 2])


def test_a_huge_field_is_sampled_where_it_holds_data(rng, data):
    model = s.SREMDClassifier(max_side=64).fit(*data)
    field = np.ma.masked_array(
        material(rng, 2, (900, 900)), ~np.eye(3, dtype=bool).repeat(300, 0).repeat(300, 1)
    )
    [frame] = model._frames(model._sources([field]))
    assert sum(np.prod(window.header.shape) for window in frame.windows) <= 4 * 64**2
    assert min(field[region].count() for region in frame.regions) >= 42**2 / 2
    assert np.ptp([rows.start for rows, _ in frame.regions]) > 600
    assert model.predict([field]) == [2]


def test_a_thin_mask_is_not_shrunk_away(model, rng):
    rows, columns = np.indices((64, 64))
    images = [np.ma.masked_array(material(rng, 0, (64, 64)), abs(rows - columns) > 12)]
    images.append(material(rng, 1))
    together = output(model, images)
    assert np.isfinite(together).all()
    assert_allclose(together[::-1], output(model, images[::-1]), atol=1e-6)


def test_fisher_vectors_keep_the_field_of_view(rng):
    y = np.arange(24) % 3
    images = grains(rng, 1.5**y, (40, 40))
    model = s.L2EMGClassifier().fit(images[:12], y[:12])
    enlarged = [
        cv2.resize(image, (400, 400), interpolation=cv2.INTER_CUBIC) for image in images[12:]
    ]
    assert_allclose(output(model, enlarged), output(model, images[12:]), atol=0.15)
    assert model.score(enlarged, y[12:]) == 1


@pytest.mark.parametrize("shape", [(6, 6), (5, 48), (300, 9)])
def test_the_least_size_is_true_and_names_no_setting(model, data, rng, shape):
    images, y = data
    with pytest.raises(ValueError, match=r"Image 1 is \d+x\d+; this model needs") as caught:
        output(model, [images[0], material(rng, 0, shape)])
    least = int(str(caught.value).removesuffix(".").rpartition("x")[2])
    enough = material(rng, 0, np.maximum(shape, least))
    assert np.isfinite(output(model, [enough])).all()
    with pytest.raises(ValueError, match=f"at least {least}x{least}"):
        output(model, [material(rng, 0, np.maximum(shape, least - 1))])
    clone(model).fit([*images, enough], [*y, 0])


def test_a_failed_fit_names_the_image_and_keeps_the_model(model, data):
    images, _ = data
    model = pickle.loads(pickle.dumps(model))
    before = output(model, images)
    with pytest.raises(ValueError, match="Image 2 is 3x48"):
        model.fit([*images[:2], images[2][:3]], [0, 1, 1])
    assert_array_equal(output(model, images), before)


def test_bands_first(model, data, rng):
    images, y = data
    cubes = [image[..., None] * rng.uniform(0.5, 1, 5) for image in images]
    expected = output(clone(model).fit(cubes, y), cubes)
    moved = [np.moveaxis(cube, 2, 0) for cube in cubes]
    with pytest.raises(ValueError, match="channel_axis"):
        clone(model).fit(moved, y)
    first = clone(model).set_params(channel_axis=0).fit(iter(moved), y)
    assert_allclose(output(first, iter(moved)), expected, atol=1e-6)


def test_grey_stored_as_rgb_is_grey(model, data, rng):
    images, y = data
    expected = output(model, images)
    assert_allclose(output(model, list(map(as_rgb, images))), expected, atol=0.02)
    of_rgb = clone(model).fit(list(map(as_rgb, images)), y)
    assert not any("spectral" in name for name in of_rgb.weights_)
    assert_allclose(output(of_rgb, images), expected, atol=0.02)
    assert_allclose(output(model, tinted(rng, images, y)), expected, atol=0.2)


@pytest.mark.parametrize("preset", [*CLASSIFIERS, s.SREMDRegressor])
def test_a_model_of_colour_treats_grey_images_as_a_model_of_grey_does(preset, data, rng):
    images, y = data
    colour = tinted(rng, images, y)
    new, _ = materials(rng, [6, 6, 6])
    model = preset().fit(colour, y)
    assert any("spectral" in name for name in model.weights_)
    of_grey = preset().fit([np.uint8((c @ [0.299, 0.587, 0.114]).round()) for c in colour], y)
    assert_allclose(output(model, new), output(of_grey, new), atol=0.1)
    mixed_batch = [new[0], colour[0], as_rgb(new[1])]
    singly = [output(model, [image])[0] for image in mixed_batch]
    assert_allclose(output(model, mixed_batch), singly, atol=1e-6)


@pytest.mark.parametrize("preset", CLASSIFIERS)
def test_being_grey_is_no_sign_of_a_class(preset, rng):
    images, y = materials(rng, [6, 6], spacing=1)
    new, new_y = materials(rng, [8, 8], spacing=1)
    coloured = tinted(rng, images, 0 * y)
    for n_grey in (6, 4):  # All of the first class, or most of it.
        model = preset().fit([*images[:n_grey], *coloured[n_grey:]], y)
        assert model.score(new, new_y) > 0.9
        assert model.score(tinted(rng, new, 0 * new_y), new_y) > 0.9


@pytest.mark.parametrize("preset", CLASSIFIERS)
def test_a_few_grey_images_do_not_cost_the_colours(preset, rng):
    images, y = materials(rng, [8, 8], spacing=0)
    colour = tinted(rng, images, y)
    model = preset().fit([images[0], *colour[1:-1], images[-1]], y)
    new, new_y = materials(rng, [8, 8], spacing=0)
    assert model.score(tinted(rng, new, new_y), new_y) == 1


@pytest.mark.parametrize("preset", [*CLASSIFIERS, s.SREMDRegressor])
def test_many_images_are_fitted_through_a_few_landmarks(preset, rng, monkeypatch):
    images, y = materials(rng, [40, 40, 4], (32, 32), spacing=0.6)
    new, new_y = materials(rng, [20, 20, 20], (32, 32), spacing=0.6)
    images = tinted(rng, images, 0 * y)
    new = [*tinted(rng, new[::2], 0 * new_y), *new[1::2]]
    new_y = np.r_[new_y[::2], new_y[1::2]]
    monkeypatch.setattr(_training, "MAX_ROWS", 20)
    exact = preset().fit(images, y)
    monkeypatch.setattr(_training, "_MAX_LANDMARKS", 40)
    monkeypatch.setattr(_training, "_MIN_LANDMARKS", 10)
    monkeypatch.setattr(_training, "IMAGES_AT_ONCE", 25)
    model = preset().fit(images, y, groups=np.arange(84) // 2)
    assert model._heads[0].dual.shape[:2] == (1, 40)
    assert model.score(new, new_y) > exact.score(new, new_y) - 0.15 > 0.5
    if is_classifier(model):
        assert np.mean(model.held_out_proba_.argmax(axis=1) == y) > 0.7
    else:
        assert np.corrcoef(model.held_out_prediction_, y)[0, 1] > 0.6


def test_threads_change_nothing(model, data):
    threaded = clone(model).set_params(n_jobs=2).fit(*data)
    assert_allclose(output(threaded, data[0]), output(model, data[0]), atol=1e-5)
