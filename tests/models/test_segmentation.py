import pickle
from pathlib import Path

import joblib
import matplotlib.pyplot as plt
import numpy as np
import pytest
import tifffile
import tiny_networks
import zarr
from PIL import Image
from scipy import ndimage, special
from skimage import data
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.metrics import jaccard_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, cross_val_score

from skl2emg import TextureSegmenter
from skl2emg._models._segmentation import (
    _experts,
    _labels,
    _segmenter,
    _stages,
    _training,
    _weighing,
)
from skl2emg.plotting import plot_segmentation

SHAPE = (150, 203)


def blobs(seed, shape=SHAPE):
    """Return a map of the classes 1 and 2."""
    noise = np.random.default_rng(seed).normal(size=shape)
    return (ndimage.gaussian_filter(noise, 14) > 0).astype(np.uint8) + 1


def paint(truth, means, deviation, seed=0):
    """Give each class, counted from 1, a mean and noise."""
    return np.random.default_rng(seed).normal(np.array(means)[truth - 1], deviation)


def strokes(truth):
    """Scribble on every 25th row, one pixel wide and well clear of the borders."""
    clear = ndimage.maximum_filter(truth, 13) == ndimage.minimum_filter(truth, 13)
    return truth * (clear & (np.arange(len(truth)) % 25 == 12)[:, None])


def sparse(truth, count=100):
    """Keep some random pixels of each class."""
    rng = np.random.default_rng(0)
    marks = np.zeros_like(truth)
    for label in np.unique(truth):
        marks.flat[rng.permutation(np.flatnonzero(truth == label))[:count]] = label
    return marks


def mosaic(part):
    """Return a mosaic of three textures from their upper (0) or lower (1) halves, and its map."""
    rows, columns = np.indices((200, 300))
    truth = [columns // 100, (columns + rows) // 167][part]
    textures = [
        texture[256 * part :][:200, :300] for texture in (data.brick(), data.grass(), data.gravel())
    ]
    return np.choose(truth, textures), truth.astype(np.uint8) + 1


@pytest.fixture(scope="module")
def truth():
    return blobs(0)


@pytest.fixture(scope="module")
def image(truth):
    return (255 * paint(truth, [0.35, 0.6], 0.05)).astype(np.uint8)


@pytest.fixture(scope="module")
def model(image, truth):
    return TextureSegmenter(0).fit([image], [strokes(truth)])


@pytest.fixture(scope="module")
def texture_model():
    image, truth = mosaic(0)
    return TextureSegmenter(0).fit([image], [strokes(truth)])


@pytest.fixture
def small_regions(monkeypatch):
    return lambda: monkeypatch.setattr(_stages, "_LARGE_SIDE", 64)


# What it learns


def test_scribbles_carry_over_to_new_parts_of_textures(texture_model):
    image, truth = mosaic(1)
    assert texture_model.score([image], [truth]) > 0.85


def test_a_few_clicks_tell_textures_apart():
    image, truth = mosaic(0)
    clicks = np.zeros_like(truth)
    clicks[30::70, 50::100] = [1, 2, 3]
    assert TextureSegmenter(0).fit([image], [clicks]).score([image], [truth]) > 0.75


def test_one_click_for_each_class_tells_shades_apart(image, truth):
    clicks = sparse(strokes(truth), 1)
    assert TextureSegmenter(0).fit([image], [clicks]).score([image], [truth]) > 0.95


def test_shapes_are_still_found_when_the_focus_changes():
    # Dots and discs are equally bright, and differ only in their size.
    def scene(seed, blur):
        rng = np.random.default_rng(seed)
        truth = np.ones((192, 192), np.uint8)
        for label, radius, count in [(2, 3, 40), (3, 9, 12)]:
            centres = np.ones(truth.shape, bool)
            centres[*rng.integers(192, size=(2, count))] = False
            truth[ndimage.distance_transform_edt(centres) <= radius] = label
        return ndimage.gaussian_filter(paint(truth, [0.4, 0.6, 0.6], 0.08, seed), blur), truth

    image, truth = scene(0, 0.4)
    model = TextureSegmenter(0).fit([image], [sparse(truth)])
    same, blurred = [model.score(*zip(scene(1, blur))) for blur in (0.4, 0.6)]
    assert same > 0.7
    assert blurred > same - 0.04


def test_borders_are_sharp_although_no_scribble_comes_near(model):
    truth = blobs(1)
    [labels] = model.predict([paint(truth, [0.35, 0.6], 0.05, 1)])
    on_border = ndimage.maximum_filter(truth, 3) != ndimage.minimum_filter(truth, 3)
    assert np.mean(labels[on_border] == truth[on_border]) > 0.97


def test_rare_lines_one_pixel_wide_survive():
    training, test = blobs(0), blobs(1)
    training[np.arange(20, 130), np.arange(20, 130)] = 3
    training[40, 60:190] = 3
    test[:, 77] = test[0] = 3
    marks = np.where(training == 3, 3, strokes(training))
    means = [0.5, 0.7, 0.25]
    model = TextureSegmenter(0).fit([paint(training, means, 0.04)], [marks])
    [labels] = model.predict([paint(test, means, 0.04, 1)])
    assert jaccard_score(test.ravel() == 3, labels.ravel() == 3) > 0.9


@pytest.mark.parametrize("n_bands", [1, 3, 6, 200])
def test_it_is_no_worse_than_a_forest_on_each_pixel(rng, n_bands):
    # Every pixel has its own class, and each class is two clusters, so no line parts them.
    means = rng.permuted(np.tile(np.linspace(0.2, 0.8, 8)[:, None], n_bands), axis=0)
    clusters = rng.integers(8, size=(2, 60, 70))
    images = rng.normal(means[clusters], 0.02 * n_bands**0.75).astype(np.float32)
    truths = clusters % 4 + 1
    marks = sparse(truths[0])
    forest = RandomForestClassifier(50, random_state=0).fit(images[0][marks > 0], marks[marks > 0])
    expected = forest.score(images[1].reshape(-1, n_bands), truths[1].ravel())
    model = TextureSegmenter(0, channel_axis=-1).fit([images[0]], [marks])
    assert np.mean(model.predict([images[1]])[0] == truths[1]) > expected - 0.005


def test_a_band_in_large_units_does_not_drown_the_others(rng):
    def scene(part):
        texture, truth = mosaic(part)
        heights = 900 + 3000 * ndimage.gaussian_filter(rng.normal(size=truth.shape), 12)
        return np.dstack(
            [texture / 2550, heights, np.ones(truth.shape)] + [texture / 999] * 2
        ), truth

    image, truth = scene(0)
    assert TextureSegmenter(0).fit([image], [strokes(truth)]).score(*zip(scene(1))) > 0.8


def test_how_much_of_a_class_is_labelled_does_not_set_its_area():
    truth = (ndimage.gaussian_filter(np.random.default_rng(0).normal(size=SHAPE), 2) > 0.2) + 1
    image = paint(truth, [0.45, 0.55], 0.1)
    only_rare_whole = np.where(truth == 2, 2, sparse(truth))
    for marks in (sparse(truth), only_rare_whole, truth):
        [labels] = TextureSegmenter(0).fit([image], [marks]).predict([image])
        assert 0.6 < np.mean(labels == 2) / np.mean(truth == 2) < 1.7


def test_a_model_of_colour_images_does_as_well_on_grey_ones(texture_model):
    image, truth = mosaic(0)
    tints = np.array([[1, 0.9, 0.8], [0.8, 1, 0.8], [0.9, 0.9, 1]])
    colour = (image[..., None] * tints[truth - 1]).astype(np.uint8)
    model = TextureSegmenter(0).fit([colour], [strokes(truth)])
    grey, truth = mosaic(1)
    assert model.score([grey], [truth]) > texture_model.score([grey], [truth]) - 0.05
    np.testing.assert_array_equal(model.predict([np.dstack([grey] * 3)]), model.predict([grey]))


def test_other_units_and_axes_give_the_same_map(image, truth, model):
    [expected] = model.predict([image])
    np.testing.assert_array_equal(model.predict([image / 255])[0], expected)
    counts = np.array([image * 13.0 + 20000] * 2)
    other = TextureSegmenter(0, channel_axis=0).fit([counts], [strokes(truth)])
    assert np.mean(other.predict([counts])[0] == expected) > 0.995


@pytest.mark.parametrize("shape", [(1, 2), (5, 3), (33, 1)])
def test_no_image_is_too_small(model, shape):
    assert model.predict([np.full(shape, 153, np.uint8)])[0].tolist() == np.full(shape, 2).tolist()
    truth = np.resize([1, 2], shape)
    fitted = TextureSegmenter().fit([np.zeros(shape)], [truth])
    np.testing.assert_allclose(fitted.predict_proba([np.zeros(shape)])[0].sum(axis=2), 1, 1e-5)


# Label maps


@pytest.mark.parametrize("value", [0, -1])
def test_a_value_that_could_mean_unlabelled_must_be_explained(image, truth, value):
    with pytest.raises(ValueError, match=f"Label map 0 .* unlabeled={value}.* unlabeled=None"):
        TextureSegmenter().fit([image], [np.where(truth == 1, value, 2)])


def test_a_mask_keeps_its_background_and_its_type(image, truth):
    mask = (truth - 1) * np.uint8(255)
    model = TextureSegmenter(None).fit([image], [mask])
    [labels] = model.predict([image])
    assert model.classes_.tolist() == [0, 255]
    assert model.nodata_label_ == 254
    assert labels.dtype == np.uint8
    assert np.mean(labels == mask) > 0.99
    assert TextureSegmenter(None).fit([image], [mask > 0]).classes_.tolist() == [0, 1]


def test_every_form_of_the_same_scribbles_gives_the_same_model(image, truth, model, tmp_path):
    marks = strokes(truth)
    indexed = Image.fromarray(marks, "P")
    indexed.putpalette([255, 255, 255, 200, 0, 0, 0, 90, 0])
    indexed.save(tmp_path / "palette.png")
    Image.fromarray(np.dstack([marks, (marks > 0) * np.uint8(255)])).save(tmp_path / "clear.png")
    forms = [
        (tmp_path / "palette.png", 0),
        (tmp_path / "clear.png", "auto"),
        (np.ma.masked_equal(marks, 0), "auto"),
        (np.where(marks, marks, np.nan), "auto"),
        (np.where(marks, marks, 255), 255),
    ]
    for form, unlabeled in forms:
        found = TextureSegmenter(unlabeled).fit([image], [form]).predict_proba([image])
        np.testing.assert_array_equal(found, model.predict_proba([image]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda truth: [truth.T], "is 203x150, but Image 0 is 150x203"),
        (lambda truth: [truth, truth], "1 images, but 2 label maps"),
        (lambda truth: truth, "one label map for each image"),
        (lambda truth: [truth - 1], "only one class, 1"),
        (lambda truth: [truth * 0], "no labelled pixel"),
        (lambda truth: [truth / 4], "fractions"),
        (lambda truth: [np.dstack([truth, 2 * truth, truth])], "in colour"),
        (lambda truth: [np.arange(truth.size).reshape(SHAPE)], "over 100 different values"),
    ],
)
def test_unusable_label_maps_are_refused_with_the_reason(image, truth, change, message):
    with pytest.raises(ValueError, match=message):
        TextureSegmenter(0).fit([image], change(truth))


def test_a_bounded_area_is_learned_from_and_holds_every_class(rng, monkeypatch):
    monkeypatch.setattr(_labels, "_MAX_TRAINING_AREA", 4 * 32 * 32)
    values = np.ones((30, 64, 64), int)
    values[17, 40:44, 50] = 2
    maps = [_labels.LabelMap(some, some > 0) for some in values]
    labels, marks = _labels.draw_marks(maps, 32, rng)
    assert labels.tolist() == [1, 2]
    assert len(marks) <= 4
    assert marks[17].pixels[:, marks[17].classes == 1].tolist() == [[40, 41, 42, 43], [50] * 4]


# No data


def test_pixels_without_data_stay_so_and_affect_nothing(image, truth):
    hole = np.zeros(SHAPE, bool)
    hole[30:90, :80] = True
    results = []
    for hidden in (0, 255):
        masked = np.ma.masked_array(np.where(hole, np.uint8(hidden), image), hole)
        empty = np.ma.masked_array(image, True)
        model = TextureSegmenter(0).fit([masked, empty], [strokes(truth)] * 2)
        results.append(model.predict_proba([masked])[0])
    np.testing.assert_array_equal(*results)
    np.testing.assert_array_equal(np.isnan(results[0]).all(axis=2), hole)
    nothing, labels = model.predict([empty, masked])
    assert not nothing.any()
    np.testing.assert_array_equal(labels == 0, hole)
    assert model.score([masked], [truth]) > 0.99


def test_a_class_that_lies_only_on_no_data_is_named(image, truth):
    marks = truth.copy()
    marks[:10] = 7
    with pytest.raises(ValueError, match=r"\[7\] lie only on pixels without data"):
        TextureSegmenter().fit([np.ma.masked_array(image, marks == 7)], [marks])


# Running


@pytest.mark.parametrize("smoothing", [0, 16, 26])
def test_regions_leave_no_seams(small_regions, smoothing):
    training, truth = mosaic(0)
    model = TextureSegmenter(0, smoothing=smoothing).fit([training], [strokes(truth)])
    image = mosaic(1)[0]
    [whole] = model.predict_proba([image])
    small_regions()
    np.testing.assert_allclose(model.predict_proba([image])[0], whole, atol=1e-4)


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_workers_and_batches_change_nothing(small_regions, image, truth, backend):
    small_regions()
    alone = TextureSegmenter(0, n_jobs=1).fit([image[:96]], [strokes(truth)[:96]])
    shared = clone(alone).set_params(n_jobs=2)
    with joblib.parallel_config(backend):
        shared.fit([image[:96]], [strokes(truth)[:96]])
        found = shared.predict_proba([image[:40], image[:100]])[1]
    np.testing.assert_array_equal(found, alone.predict_proba([image[:100]])[0])


def test_results_go_into_anything_that_takes_slices(small_regions, model, image, tmp_path):
    small_regions()
    tifffile.imwrite(tmp_path / "image.tif", image, tile=(32, 32))
    mapped = np.lib.format.open_memmap(tmp_path / "labels.npy", "w+", np.int16, SHAPE)
    assert model.predict([tmp_path / "image.tif"], out=[mapped])[0] is mapped
    chunked = zarr.create_array({}, shape=(*SHAPE, 2), dtype="float32", chunks=(50, 50, 2))
    model.predict_proba([image], out=chunked)
    np.testing.assert_array_equal(mapped, model.classes_[chunked[:].argmax(axis=2)])
    np.testing.assert_allclose(chunked[:].sum(axis=2), 1, atol=1e-6)


def test_an_out_that_would_spoil_the_result_is_refused(model, image):
    with pytest.raises(ValueError, match=r"needs an array of shape \(150, 203\)"):
        model.predict([image], out=[np.empty((200, 203))])
    with pytest.raises(ValueError, match="each of the 2 images"):
        model.predict([image, image], out=[np.empty(SHAPE)])
    with pytest.raises(ValueError, match="type bool cannot hold"):
        model.predict([image], out=[np.empty(SHAPE, bool)])
    with pytest.raises(ValueError, match="type uint8 cannot hold"):
        model.predict_proba([image], out=[np.empty((*SHAPE, 2), np.uint8)])


def test_other_bands_are_refused(model):
    with pytest.raises(ValueError, match="has 5 bands, but the training images have 1"):
        model.predict([np.zeros((20, 30, 5))])


# Networks


@pytest.fixture(params=[tiny_networks.convolutional, tiny_networks.transformer])
def network(request, tmp_path, monkeypatch):
    """An untrained network, which counts although it helps little."""

    def weigh(scores, targets):
        weighing = _weighing.weigh(scores, targets)
        weighing.weights[_weighing.NETWORK] = 0.5
        return weighing

    monkeypatch.setattr(_training, "weigh", weigh)
    return request.param(tmp_path / "network.onnx")


def test_a_network_scores_pixels_as_it_did_when_they_were_learned(
    network, monkeypatch, small_regions
):
    small_regions()
    seen = {}

    def only_network(by_image, features, *settings):
        panel = _training.fit_panel(by_image, features, *settings)
        expert = panel.network._replace(linear=np.eye(3, len(features), dtype=np.float32))
        seen["pixels"] = np.hstack([examples.pixels for examples in by_image[0]])
        seen["logits"] = expert.scores(features) + panel.biases[:, None]
        silent = {name: silenced(getattr(panel, name)) for name in ("pixel", "context")}
        return panel._replace(network=expert, vote_weight=0, **silent)

    def silenced(expert):
        return expert._replace(
            **{k: 0 * getattr(expert, k) for k in ("linear", "intercept", "radial")}
        )

    monkeypatch.setattr(_segmenter, "fit_panel", only_network)
    image, truth = mosaic(0)
    model = TextureSegmenter(0, network=network).fit([image], [strokes(truth)])
    found = model.predict_proba([image])[0][*seen["pixels"]]
    np.testing.assert_allclose(found, special.softmax(seen["logits"], axis=0).T, atol=1e-4)


def test_a_model_with_a_network_keeps_no_data_and_outlives_the_file(network, texture_model):
    image, truth = mosaic(0)
    hole = np.zeros(truth.shape, bool)
    hole[:60] = True
    hole[12] = False  # A sliver with a scribble on it.
    masked = np.ma.masked_array(image, hole)
    saved = pickle.dumps(TextureSegmenter(0, network=network).fit([masked], [strokes(truth)]))
    Path(network).unlink()
    model = pickle.loads(saved)
    assert b"skl2emg._" not in saved
    np.testing.assert_array_equal(model.predict([masked])[0] == 0, hole)
    assert model.score(*zip(mosaic(1))) > texture_model.score(*zip(mosaic(1))) - 0.1


def test_a_network_that_does_not_help_is_dropped(image, truth, model, tmp_path):
    network = tiny_networks.convolutional(tmp_path / "network.onnx")
    found = TextureSegmenter(0, network=network).fit([image], [strokes(truth)])
    np.testing.assert_allclose(
        found.predict_proba([image]), model.predict_proba([image]), atol=0.01
    )
    assert b"NetworkFeatures" not in pickle.dumps(found)


# scikit-learn


def test_the_score_is_the_mean_iou_of_all_labelled_pixels(texture_model):
    images, truths = zip(mosaic(0), mosaic(1))
    truths[1][:50] = 0
    truths[1][190:] = 9
    wanted = np.concatenate(truths, axis=None)
    found = np.concatenate(texture_model.predict(images), axis=None)
    expected = jaccard_score(wanted[wanted > 0], found[wanted > 0], average="macro")
    assert texture_model.score(images, truths) == pytest.approx(expected)


def test_it_cross_validates_over_images_of_several_sizes():
    truths = [blobs(seed, (90, 100 + seed)) for seed in range(3)]
    images = [paint(truth, [0.4, 0.6], 0.05) for truth in truths]
    assert cross_val_score(TextureSegmenter(), images, truths, cv=3).min() > 0.95
    search = GridSearchCV(TextureSegmenter(), {"alpha": [1, 1e7]}, cv=3).fit(images, truths)
    assert search.best_params_ == {"alpha": 1}


def test_a_saved_model_is_small_and_names_only_public_classes(model, image):
    saved = pickle.dumps(model)
    assert len(saved) < 100_000
    assert b"skl2emg._" not in saved
    np.testing.assert_array_equal(pickle.loads(saved).predict([image]), model.predict([image]))
    with pytest.raises(NotFittedError):
        clone(model).predict([image])


# Formulas


def test_experts_are_ridge_regressions_without_each_fold(rng):
    features = rng.normal(3, [[1], [2], [5]], (3, 60)).astype(np.float32)
    scales = np.array([1, 0.7, 0.1], np.float32)
    targets = _experts.make_targets(rng.choice(3, 60, p=[0.6, 0.3, 0.1]), rng.random((60, 2)))
    bumps = _experts.Bumps(rng.random((2, 3), np.float32) / 2, rng.normal(size=(5, 2)))
    found = _experts.fit_expert(features, scales, bumps, targets, 2.0).scores(features)

    points = (features.T - np.average(features, 1, targets.weights)) @ bumps.axes.T
    overlaps = rbf_kernel(bumps.landmarks, gamma=0.5) + _experts._JITTER * np.eye(5)
    whitening = np.linalg.inv(np.linalg.cholesky(overlaps)).T * _experts._BUMP_AMPLITUDE
    nystroem = rbf_kernel(points, bumps.landmarks, gamma=0.5) @ whitening
    design = np.hstack([features.T * scales, nystroem])
    wanted = np.eye(3)[targets.classes] - 1 / 3
    for fold, scores in enumerate(np.split(found, 5)):
        kept = targets.folds != fold
        ridge = Ridge(2.0).fit(design[kept], wanted[kept], targets.weights[kept])
        np.testing.assert_allclose(scores.T, ridge.predict(design), atol=1e-4)


def test_a_drift_costs_as_an_error_at_every_pixel(rng):
    features = rng.normal(size=(3, 40)).astype(np.float32)
    targets = _experts.make_targets(np.arange(40) % 2, rng.random((40, 2)))
    scales = np.array([2, 1, 0.5], np.float32)
    drift = rng.normal(size=(3, 1))
    found = _experts.fit_expert(features, scales, None, targets, 2.0, drift).final()
    rows = np.vstack([features.T - features.mean(axis=1), np.tile(drift.T, (40, 1))])
    wanted = np.concatenate([targets.classes - 0.5, np.zeros(40)])
    ridge = Ridge(2.0, fit_intercept=False).fit(rows * scales, wanted)
    np.testing.assert_allclose(found.linear[1], ridge.coef_ * scales, atol=1e-5)


def test_folds_are_runs_of_a_scribble_and_a_lone_pixel_is_never_held_out():
    positions = np.array([[0, column] for column in range(9)])
    targets = _experts.make_targets(np.array([0] * 8 + [1]), positions)
    assert targets.folds.tolist() == [0, 0, 1, 1, 2, 2, 3, 3, 4]


def test_the_shares_of_overlapping_classes_are_recovered(rng):
    means = np.array([0.0, 2.0, 4.0])
    values = rng.normal(rng.choice(means, 20_000, p=[0.7, 0.25, 0.05]))
    shares = _weighing._estimate_shares(-((values - means[:, None]) ** 2) / 2)
    np.testing.assert_allclose(shares, [0.7, 0.25, 0.05], atol=0.015)


# The plot


def test_the_plot_colours_each_label_the_same_way_and_leaves_the_rest_clear(image, truth):
    marks = strokes(truth)
    ax = plot_segmentation(image, marks, unlabeled=0, names={2: "grain"})
    overlay = ax.images[-1].get_array()
    np.testing.assert_array_equal(overlay[..., 3] > 0, marks > 0)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["1", "grain"]
    alone = plot_segmentation(image, np.full(SHAPE, 2)).images[-1].get_array()
    np.testing.assert_array_equal(overlay[marks == 2], alone[marks == 2])
    assert not np.array_equal(overlay[marks == 1][0], overlay[marks == 2][0])
    with pytest.raises(ValueError, match="150x203 pixels"):
        plot_segmentation(image, marks.T)
    with pytest.raises(ValueError, match="not a list of them"):
        plot_segmentation(image, [marks])
    plt.close("all")
