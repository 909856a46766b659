import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter
from sklearn.neighbors import NearestCentroid

import skl2emg as s
from skl2emg._io import Units, as_sources, learn_units

# From 8-bit pictures to the ways in which they, or measurements like them, are held.
FORMS = {
    "uint8": lambda x: x,
    "uint16 x 257": lambda x: x.astype(np.uint16) * 257,
    "0 to 1": lambda x: x / 255,
    "uint8 numbers in uint16": lambda x: x.astype(np.uint16),
    "uint8 numbers in float32": lambda x: x.astype(np.float32),
    "uint8 numbers in int64": lambda x: x.astype(np.int64),
    "0 to 255, resampled": lambda x: x * 0.999,
    "counts in uint16": lambda x: x.astype(np.uint16) * 39,
    "counts in int16": lambda x: x.astype(np.int16) * 39,
    "counts in float32": lambda x: x.astype(np.float32) * 39,
    "x 257 in int32": lambda x: x.astype(np.int32) * 257,
    "standardised": lambda x: (x - 128.0) / 45,
}

# The second could as well be a dark or a flat image in the units of the first.
AMBIGUOUS = {("x 257 in int32", name) for name in FORMS if "counts" in name} | {
    ("uint16 x 257", "counts in uint16"),
    ("standardised", "0 to 1"),
}


def textures(n_images=6, side=48, seed=0):
    """Return 8-bit images of two classes that differ only a little, in their grain."""
    rng = np.random.default_rng(seed)
    labels = np.arange(n_images) % 2
    fields = [gaussian_filter(rng.normal(size=(side, side)), (2, 2 + k / 2)) for k in labels]
    return [np.uint8(np.clip(128 + 40 * x / x.std(), 0, 255)) for x in fields], labels


def intensities(units, image, region=None):
    return units.apply(units.read(as_sources([image])[0], region).values)[..., 0]


def with_hot_pixels(image, rng, share=0.002, low=65535):
    hot = rng.random(image.shape) < share
    return np.where(hot, rng.integers(low, 65536, image.shape), image).astype(image.dtype)


@pytest.mark.parametrize(
    ("trained", "given"), sorted(set(itertools.product(FORMS, FORMS)) - AMBIGUOUS)
)
def test_another_type_or_unit_gives_the_same_or_an_error_that_names_both(trained, given):
    images = textures()[0]
    units = learn_units(as_sources(map(FORMS[trained], images)))
    expected = intensities(units, FORMS[trained](images[0]))
    image = FORMS[given](images[0])
    try:
        found = intensities(units, image)
    except ValueError as error:
        assert f"Image 0 is {image.dtype} with values from {image.min():.6g}" in str(error)
        assert f"training images were {FORMS[trained](images[0]).dtype} in units" in str(error)
        assert not {trained, given} <= set(list(FORMS)[:3]) and trained != given
    else:
        assert_allclose(found, expected, atol=5e-3)


@pytest.mark.parametrize("form", [*FORMS.values(), lambda x: x + np.uint16(60000)])
def test_a_black_or_dark_frame_is_no_error(rng, form):
    images = textures()[0]
    units = learn_units(as_sources(map(form, images)))
    noise = rng.integers(0, 2, (48, 48), np.uint8)
    for frame in (0 * form(images[0]), form(noise), form(images[0] // 30)):
        assert np.isfinite(intensities(units, frame)).all()


def test_a_dark_region_of_a_large_image_is_no_error():
    image = textures(1, 200)[0][0] * 0.999
    image[:60] /= 255
    units = learn_units(as_sources([image]))
    assert_array_equal(intensities(units, image, np.s_[:50, :]), intensities(units, image)[:50])
    with pytest.raises(ValueError, match="training images"):
        intensities(units, image / 255, np.s_[:50, :])


def test_counts_that_were_divided_by_their_types_maximum_are_understood():
    counts = [image.astype(np.uint16) * 16 for image in textures()[0]]
    units = learn_units(as_sources(counts))
    converted = np.float32(counts[0] / 65535)
    assert_allclose(intensities(units, converted), intensities(units, counts[0]), atol=1e-6)


@pytest.mark.parametrize("dtype", ["u1", "u2", "i2", "f2", "f4", "f8", "i4", "?"])
@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (0, 1 / 16), (0.25, 0.5), (0, 3)])
def test_intensities_are_correctly_rounded(dtype, offset, scale):
    values = np.arange(65000).astype(dtype).reshape(-1, 2).T
    white = np.iinfo(dtype).max if dtype in ("u1", "u2", "i2") else 1
    expected = values / 255 if dtype == "u1" else (values.astype(float) / white - offset) / scale
    found = Units(float(offset), float(scale)).apply(values)
    assert found.flags.c_contiguous
    assert_allclose(
        found, expected.astype(np.float32), rtol=1e-9 if offset == 0 else 2e-7, atol=1e-12
    )


@pytest.mark.parametrize("where", ["training", "test", "both"])
def test_hot_pixels_cost_no_accuracy(rng, where):
    images, labels = textures(160, 32)
    clean = [image.astype(np.uint16) * 4 for image in images]
    hot = [with_hot_pixels(image, rng) for image in clean]

    def accuracy(training, test):
        bank = s.RawFeatureBank("difference").fit(training)
        seen, new = (
            [np.log(np.mean(np.square(item), axis=(0, 1))) for item in bank.transform(part)]
            for part in (training, test)
        )
        return NearestCentroid().fit(seen, labels[:40]).score(new, labels[40:])

    expected = accuracy(clean[:40], clean[40:])
    assert 0.7 < expected < 0.98
    training = clean if where == "test" else hot
    test = clean if where == "training" else hot
    assert accuracy(training[:40], test[40:]) >= expected - 0.02


@pytest.mark.parametrize("dtype", [np.uint16, np.float32, np.int32])
@pytest.mark.parametrize(("share", "low"), [(0.0005, 65535), (0.005, 65535), (0.002, 3000)])
def test_only_hot_pixels_change_and_regions_agree(rng, dtype, share, low):
    clean = [image.astype(dtype) * 4 for image in textures()[0]]
    hot = [with_hot_pixels(image, rng, share, low) for image in clean]
    hot[0][0, 0] = hot[0][20, 19:21] = 65535
    units = learn_units(as_sources(hot))
    assert units == learn_units(as_sources(clean))
    found = intensities(units, hot[0])
    expected = intensities(units, clean[0])
    assert_array_equal(found[hot[0] == clean[0]], expected[hot[0] == clean[0]])
    assert_allclose(found, expected, atol=0.15)
    assert_array_equal(intensities(units, hot[0], np.s_[20:, :20]), found[20:, :20])


def test_dead_pixels_below_a_large_offset_are_mended(rng):
    clean = [image + np.uint16(60000) for image in textures()[0]]
    dead = [image * (rng.random(image.shape) > 0.003) for image in clean]
    found = intensities(learn_units(as_sources(dead)), dead[0])
    assert_allclose(found, intensities(learn_units(as_sources(clean)), clean[0]), atol=0.15)


@pytest.mark.parametrize(
    "kind", ["stars", "precipitates", "glints", "glare", "filament", "photons"]
)
@pytest.mark.parametrize("in_training", [False, True])
def test_real_bright_features_stay(rng, kind, in_training):
    background = textures(1, 128)[0][0] * 2.0
    points = np.zeros(background.shape)
    points[10::23, 7::19] = rng.uniform(2000, 60000, (6, 7))
    image = background.copy()
    if kind == "stars":
        image += gaussian_filter(points, 0.6)
    elif kind == "precipitates":
        image += points.repeat(2, axis=0).repeat(2, axis=1)[:128, :128]
    elif kind == "glints":
        image[gaussian_filter(points, 0.5) > 0] = 65535
    elif kind == "glare":
        image[40:60, 50:80] = 65535
    elif kind == "filament":
        image[range(128), range(128)] = 30000
    else:
        background = rng.poisson(100, background.shape)
        image = background + points
    units = learn_units(as_sources([np.uint16(image if in_training else background)]))
    assert_array_equal(intensities(units, np.uint16(image)), units.apply(np.uint16(image)))


@pytest.mark.parametrize(
    ("dtype", "factor", "fill"),
    [
        *[("f4", 1 / 255, -9999), ("i2", 39, -9999), ("f8", 1, -999.9), ("i2", 8, -32768)],
        *[("f4", 1, -3.4e38), ("f4", 1, 9.96921e36), ("u2", 16, 65535), ("f4", 1 / 255, -1234)],
    ],
)
def test_a_fill_that_nothing_declares_is_named(dtype, factor, fill):
    images = [(image * float(factor)).astype(dtype) for image in textures()[0]]
    bank = s.RawFeatureBank().fit(images)
    images[3][:, :5] = fill
    message = f"Image 3 holds the value {fill:.6g}".replace("+", r"\+")
    with pytest.raises(ValueError, match=message):
        np.asarray(bank.transform(images)[3])
    with pytest.raises(ValueError, match=message):
        s.RawFeatureBank().fit(images)
    declared = np.ma.masked_equal(images[3], images[3][0, 0])
    assert np.isfinite(np.asarray(bank.transform([declared])[0])[:, 5:]).all()


def test_values_that_merely_reach_a_customary_fill_are_data():
    depths = [np.maximum(image * 60.0 - 14000, -9999) for image in textures()[0]]
    clipped = [np.uint16(np.minimum(image * 400.0, 65535)) for image in textures()[0]]
    for images in (depths, clipped, [np.uint16(65535) * (image > 128) for image in textures()[0]]):
        units = learn_units(as_sources(images))
        assert_array_equal(intensities(units, images[0]), units.apply(images[0]))


def test_a_long_tail_and_a_wide_spread_of_brightness_are_data(rng):
    images = textures(8, 128)[0]
    speckled = [image * rng.gamma(0.5, size=image.shape) for image in images]
    exposures = [np.uint16(image * 2.0**k) for k, image in enumerate(images)]
    for data in (speckled, exposures):
        units = learn_units(as_sources(data))
        for image in data:
            assert_array_equal(intensities(units, image), units.apply(image))


def test_pixels_that_are_stuck_at_a_sensors_limit_are_mended():
    clean = [np.uint16(image * 3.5) for image in textures()[0]]
    stuck = clean[0].copy()
    stuck[5::9, 3::11] = 1023
    units = learn_units(as_sources([stuck, *clean[1:]]))
    errors = np.abs(intensities(units, stuck) - intensities(units, clean[0]))[5::9, 3::11]
    assert np.mean(errors < 0.1) > 0.7  # Some lie on slopes that pass for their own glow.


@pytest.mark.parametrize("kind", ["flat", "sparse", "noise"])
def test_a_smaller_unit_is_noticed_in_unusual_pictures(rng, kind):
    images = textures()[0]
    image = {
        "flat": images[0] // 8 + 150,
        "sparse": images[0] * (rng.random((48, 48)) < 0.02),
        "noise": rng.integers(0, 256, (48, 48), np.uint8),
    }[kind]
    cases = [("uint8 numbers in float32", "0 to 1"), ("uint8", "uint8 numbers in uint16")]
    cases += [("uint16 x 257", "uint8 numbers in uint16")] * (kind == "flat")
    for trained, given in cases:
        units = learn_units(as_sources(map(FORMS[trained], images)))
        with pytest.raises(ValueError, match="training images"):
            intensities(units, FORMS[given](image))


def test_older_models_read_a_deep_pgm_as_they_did():
    samples = textures()[0][0].astype(">u2") * 4
    content = b"P5 48 48 1023\n" + samples.astype(">u2").tobytes()
    # Those releases stretched it to 65,535, held it in int32, and so learned this scale.
    assert_allclose(intensities(Units(0.0, 65536.0), content), samples / 1023, atol=1e-4)
