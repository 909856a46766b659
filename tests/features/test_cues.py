import pickle
from copy import copy

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from skimage.color import rgb2lab

from skl2emg import DenseDescriptorExtractor, RawFeatureBank
from skl2emg._features._cues import CUES
from skl2emg._features._filter_masks import OPERATORS, gaussian_filter


def cues(image, features="l2emg", **settings):
    return np.asarray(RawFeatureBank(features, **settings).fit_transform([image])[0])


@pytest.mark.parametrize(
    ("row", "size"), list(enumerate([7, 8, 9, 11, 16, 16, 17, 17, 17, 23, 25, 25, 19, 24], 1))
)
def test_table_3_has_the_printed_sizes(colour, row, size):
    features = cues(colour, f"table3-{row}")
    assert features.shape == (*colour.shape[:2], size)
    assert np.linalg.matrix_rank(features.reshape(-1, size)) == size


def test_row_8_is_the_stated_masks(photograph):
    grey, r = photograph / 255, 2**0.5

    def both(mask, order=1):
        for oriented in (np.array(mask), np.transpose(mask)):
            plane = grey
            for _ in range(order):
                plane = ndimage.correlate(plane, oriented, mode="nearest")
            yield np.abs(plane)

    small = [
        np.divide([[1, 0, -1], [r, 0, -r], [1, 0, -1]], 2 + r),
        np.divide([[1, 1, -1], [1, -2, -1], [1, 1, -1]], 5),
        np.divide([[5, -3, -3], [5, 0, -3], [5, -3, -3]], 15),
    ]
    laplacians = (
        np.divide([[0, -1, 0], [-1, 4, -1], [0, -1, 0]], 4),
        np.divide([[-2, 1, -2], [1, 4, 1], [-2, 1, -2]], 8),
    )
    expected = [grey, *(plane for order in (1, 2) for mask in small for plane in both(mask, order))]
    expected += [*(next(both(mask)) for mask in laplacians), *both(np.divide([[1, -2, 1]] * 3, 6))]
    assert_allclose(cues(photograph), np.dstack(expected), atol=1e-6)


def filtered(plane, filter_, order=1):
    for mask in filter_.masks * order:
        plane = ndimage.correlate(plane, mask.astype(float), mode="nearest")
    return plane


# The last is cut into several chunks, of which some touch no border.
SHAPES = [(1, 1), (2, 40), (23, 5), (290, 520)]


@pytest.mark.parametrize("shape", SHAPES)
def test_operators_of_any_order_repeat_each_border(rng, shape):
    grey = rng.random(shape)
    wanted = [("kirsch", 4), ("boxcar", 2), ("difference", 3), ("kirsch", 2), ("laplacian", 1)]
    wanted += [("pyramid", 1), ("nevatia-babu", 3)]
    names = [name if order == 1 else f"{name}-{order}" for name, order in wanted]
    expected = [filtered(grey, one, order) for name, order in wanted for one in OPERATORS[name]]
    found = cues(grey, names, intensity_range=(0, 1))
    assert_allclose(found, np.abs(np.dstack(expected)), atol=1e-6)


@pytest.mark.parametrize("shape", SHAPES)
def test_invariants_are_the_eigenvalues_of_separate_derivatives(rng, shape):
    grey = rng.random(shape)
    found = cues(grey, ["invariants-0.7", "invariants-2.8"], intensity_range=(0, 1))
    for sigma, planes in zip((0.7, 2.8), np.dsplit(found, 2)):
        orders = [(1, 0), (0, 1), (2, 0), (1, 1), (1, 1), (0, 2)]
        down, across, *hessian = [filtered(grey, gaussian_filter(sigma, *one)) for one in orders]
        eigenvalues = np.linalg.eigvalsh(np.dstack(hessian).reshape(*shape, 2, 2))
        assert_allclose(planes[..., 0], np.hypot(down, across), atol=1e-6)
        assert_allclose(planes[..., :0:-1], eigenvalues, atol=1e-6)


@pytest.mark.parametrize("n_levels", [2, 256])
def test_orientations_match_the_arctangent(rng, n_levels):
    grey = rng.integers(n_levels, size=(40, 50)) / (n_levels - 1)
    found = cues(grey, "orientations")
    assert_allclose(found, votes(grey, 8, 2 * np.pi), atol=1e-6)
    if n_levels == 2:  # Every gradient lies on an axis or a diagonal, and votes only once.
        assert np.count_nonzero(found, axis=2).max() == 1


@pytest.mark.parametrize("scale", [0.02, 0.25, 0.4, 0.63, 0.99, 1.02, 1.587, 3])
def test_resizing_matches_opencv(colour, scale):
    image = colour / np.float32(255)
    found = cues(image, "rgb", scales=scale)
    method = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    assert_allclose(found, cv2.resize(image, found.shape[1::-1], interpolation=method), atol=1e-5)


def test_colour_cues(colour):
    assert_allclose(cues(colour, "color")[..., :3], colour / 255, atol=1e-7)
    assert_allclose(cues(colour, "lab"), rgb2lab(colour) / 100, atol=5e-4)
    assert_array_equal(cues(colour[..., ::-1], "color", channel_order="bgr"), cues(colour, "color"))


def test_orientations_share_the_gradient_linearly():
    rows, columns = np.indices((9, 11))
    angle = np.radians(-11.25)
    ramp = 0.3 + 0.05 * (np.cos(angle) * columns + np.sin(angle) * rows)
    assert_allclose(cues(ramp, "orientations")[4, 5], [0.0375, 0, 0, 0, 0, 0, 0, 0.0125], atol=1e-6)


def test_gabor_answers_to_its_own_wavelength_and_angle():
    stripes = 0.5 + 0.4 * np.sin(2 * np.pi * np.indices((48, 48))[0] / 6)
    responses = cues(stripes, "gabor")[24, 24].reshape(4, 6)
    assert np.unravel_index(responses.argmax(), (4, 6)) == (2, 3)
    assert responses.max() == pytest.approx(0.2, rel=0.03)


def test_invariant_cues_turn_with_the_image(photograph):
    turned = cues(np.rot90(photograph), "rotation-invariant")
    assert_allclose(turned, np.rot90(cues(photograph, "rotation-invariant")), atol=1e-6)
    rows, columns = np.indices((21, 21)) - 10.0
    bowl = 0.002 * (rows + columns) ** 2 / 2
    assert_allclose(
        cues(bowl, "invariants-1.4", intensity_range=(0, 1))[10, 10],
        [0, 0.004 * 1.96, 0],
        atol=1e-6,
    )


@pytest.mark.parametrize("name", sorted(set(CUES) - {"location"}))
def test_windows_leave_no_seams(rng, name):
    image = rng.random((30, 300, 3), np.float32)  # This is cut at column 150.
    assert_allclose(
        cues(image, name)[:, 140:160],
        cues(image[:, 100:200], name, intensity_range=(0, 1))[:, 40:60],
        atol=2e-6,
    )


def test_location_is_relative_to_the_whole_image():
    assert_allclose(cues(np.zeros((20, 600)), "location")[15, 450], [0.75, 0.75])


def test_a_coarse_callable_is_placed_on_the_image(photograph):
    item = RawFeatureBank(
        lambda image: cv2.resize(image, (11, 15))[..., None] * [1, 2]
    ).fit_transform([photograph])[0]
    assert np.asarray(item).shape == (15, 11, 2)
    assert_allclose(item.positions[[0, -1]], [[1.5, 3], [57.5, 73]])


def test_image_scales_are_levels(photograph):
    item = RawFeatureBank("intensity", scales=(1, 0.5)).fit_transform([photograph[:, :76]])[0]
    assert_allclose(
        item.levels[1][..., 0],
        photograph[:, :76].reshape(30, 2, 38, 2).mean(axis=(1, 3)) / 255,
        atol=1e-6,
    )
    with pytest.raises(ValueError, match="levels"):
        np.asarray(item)
    assert cues(photograph, "intensity", max_side=38).shape == (30, 38, 1)


def test_a_mirrored_level_is_the_flipped_image(photograph):
    masked = np.ma.masked_greater(photograph, 220)
    levels = (
        RawFeatureBank(scales=(1, 0.1), min_side=30, mirror=True).fit_transform([masked])[0].levels
    )
    assert [len(level) for level in levels] == [60, 30, 60, 30]
    assert_array_equal(np.isnan(levels[2]), np.isnan(levels[0][:, ::-1]))
    flipped = RawFeatureBank(mirror=True).fit_transform([photograph])[0].levels[1]
    assert_array_equal(flipped, cues(photograph[:, ::-1]))


def dense(image, descriptor, **settings):
    return np.asarray(DenseDescriptorExtractor(descriptor, **settings).fit_transform([image])[0])


def votes(grey, n_bins, period):
    padded = np.pad(grey, 1, mode="edge")
    down = (padded[2:, 1:-1] - padded[:-2, 1:-1]) / 2
    across = (padded[1:-1, 2:] - padded[1:-1, :-2]) / 2
    position = np.arctan2(down, across) % period / period * n_bins
    gaps = np.abs((position[..., None] - np.arange(n_bins) + n_bins / 2) % n_bins - n_bins / 2)
    return np.hypot(down, across)[..., None] * np.maximum(1 - gaps, 0)


def hysteresis(vector):
    vector = np.minimum(vector.ravel() / np.linalg.norm(vector), 0.2)
    return vector / np.linalg.norm(vector)


def test_sift_matches_a_direct_sum(photograph):
    planes, near = votes(photograph / 255, 8, 2 * np.pi), np.arange(-3, 4)
    triangle = np.outer(1 - np.abs(near) / 4, 1 - np.abs(near) / 4)
    window = [np.exp(-0.5 * ((near + (k - 1.5) * 4) / 8) ** 2).mean() for k in range(4)]
    bins = [
        window[i]
        * window[j]
        * np.tensordot(triangle, planes[np.ix_(21 + 4 * i + near, 30 + 4 * j + near)])
        for i in range(4)
        for j in range(4)
    ]
    expected = hysteresis(np.array(bins))
    assert_allclose(
        dense(photograph, "sift", step=3).reshape(16, 22, 128)[7, 10], expected, atol=1e-5
    )
    root = dense(photograph, "rootsift", step=3).reshape(16, 22, 128)[7, 10]
    assert_allclose(root, np.sqrt(expected / expected.sum()), atol=1e-4)


@pytest.mark.parametrize(("bin_size", "smoothing"), [(3, 0.0), (4, 0.25), (2, 1.0)])
def test_sift_smoothing_blurs_the_image_by_a_share_of_the_bin(photograph, bin_size, smoothing):
    blurred = ndimage.gaussian_filter(
        photograph / 255, smoothing * bin_size, mode="nearest", truncate=3
    )
    expected = dense(blurred, "sift", patch_size=4 * bin_size, step=1)
    found = dense(photograph, "sift", patch_size=4 * bin_size, step=1, sift_smoothing=smoothing)
    assert_allclose(found, expected, atol=1e-4)
    as_map = cues(photograph, "sift", sift_bin_size=bin_size, sift_smoothing=smoothing)
    assert_array_equal(as_map.reshape(found.shape), found)


@pytest.mark.parametrize("descriptor", ["sift", "hog"])
def test_a_size_gives_the_same_descriptors_alone_and_among_others(photograph, descriptor):
    alone = [dense(photograph, descriptor, patch_size=size) for size in (8, 16)]
    assert_array_equal(dense(photograph, descriptor, patch_size=(8, 16)), np.concatenate(alone))


@pytest.mark.parametrize(
    ("step", "older_settings"),
    [
        (RawFeatureBank("sift"), {"sift_bin_size": (4, 6, 8, 10), "sift_smoothing": 1 / 6}),
        (DenseDescriptorExtractor(patch_size=(16, 24)), {"sift_smoothing": 1 / 6}),
        (DenseDescriptorExtractor(patch_size=16), {"sift_smoothing": 0}),
    ],
)
def test_steps_saved_without_sift_settings_get_those_of_their_release(step, older_settings):
    saved = copy(step)
    for name in older_settings:
        delattr(saved, name)
    loaded = pickle.loads(pickle.dumps(saved))
    assert loaded.get_params() == step.get_params() | older_settings
    assert pickle.loads(pickle.dumps(step)).get_params() == step.get_params()


def test_hog_matches_a_direct_sum(photograph):
    cells = votes(photograph / 255, 9, np.pi)[8:24, 24:40].reshape(2, 8, 2, 8, 9).sum(axis=(1, 3))
    assert_allclose(
        dense(photograph, "hog", step=8).reshape(6, 8, 36)[1, 3], hysteresis(cells), atol=1e-5
    )


@pytest.mark.parametrize("step", [1, 2, 3, 6, 8, 12, 24])
def test_lbp_counts_uniform_patterns(photograph, step):
    ring = [(0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1)]
    codes = sum(
        (photograph[24 + r : 40 + r, 48 + c : 64 + c] > photograph[24:40, 48:64]) << k
        for k, (r, c) in enumerate(ring)
    )
    uniform = [
        c for c in range(256) if sum((c >> k & 1) != (c >> (k + 1) % 8 & 1) for k in range(8)) <= 2
    ]
    counts = [(codes == code).sum() for code in uniform]
    expected = np.sqrt(np.r_[counts, 256 - sum(counts)] / 256)
    found = dense(photograph, "lbp", step=step).reshape((len(photograph) - 16) // step + 1, -1, 59)
    assert_allclose(found[24 // step, 48 // step], expected, atol=1e-4)


def test_hist_shares_colours_trilinearly():
    image = np.zeros((16, 16, 3))
    image[:4], image[4:] = [1, 0, 0.5], [0, 1, 0]
    expected = np.zeros((4, 4, 4))
    expected[3, 0, 1:3], expected[0, 3, 0] = 0.125, 0.75
    assert_allclose(dense(image, "hist")[0], np.sqrt(expected).ravel(), atol=1e-6)


@pytest.mark.parametrize("descriptor", ["sift", "rootsift", "hog", "lbp", "hist"])
def test_histograms_of_a_flat_image_are_finite(descriptor):
    assert np.isfinite(dense(np.full((40, 50), 0.3), descriptor, patch_size=(16, 24))).all()


def test_nonsense_names_a_setting_that_works(photograph):
    with pytest.raises(ValueError, match="l2emg"):
        cues(photograph, ["sift", "intensity"])
    with pytest.raises(ValueError, match="such as 16"):
        dense(photograph, "sift", patch_size=18)
