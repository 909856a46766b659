"""DefectDetector, as users call it."""

import pickle
import pickletools
import tracemalloc

import numpy as np
import pytest
import tiny_networks
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import binary_dilation, gaussian_filter
from sklearn.base import clone, is_outlier_detector
from sklearn.exceptions import NotFittedError

import skl2emg as s
from skl2emg._models._defects import _inspection, _learning, _references

SHAPE = (66, 83)


def surfaces(seed, count, shape=SHAPE):
    """Brushed metal in 8 bits, under a light that varies a little."""
    rng = np.random.default_rng(seed)
    grain = gaussian_filter(rng.standard_normal((count, *shape), np.float32), (0, 0.6, 1.5))
    light = rng.uniform(0.97, 1.03, (count, 1, 1))
    return list(((120 + 20 * grain) * light).astype(np.uint8))


def cracked(image, top=20, left=30, length=24):
    """Return a copy with a slanted dark line one pixel wide, and the line's mask."""
    mask = np.zeros(image.shape[:2], bool)
    steps = np.arange(length)
    mask[top + steps, left + steps // 2] = True
    image = image.copy()
    image[mask] -= 40
    return image, mask


def tinted(images, tint=(1.2, 1.0, 0.7)):
    return [(image[..., None] * tint).astype(np.uint8) for image in images]


GOOD = surfaces(0, 20)
NEW = surfaces(21, 6)
BAD, CRACKS = zip(*map(cracked, NEW))


@pytest.fixture(scope="module", autouse=True)
def small_pools():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_references, "_N_REFERENCES", 500)
        patch.setattr(_references, "_N_TRIED", 500)
        patch.setattr(_references, "POOL_SIZE", 2000)
        patch.setattr(_inspection, "POOL_SIZE", 2000)
        yield


@pytest.fixture(scope="module")
def detector():
    return s.DefectDetector().fit(GOOD)


def test_cracks_are_flagged_with_the_signs_of_scikit_learn(detector):
    images = [*NEW, *BAD]
    assert is_outlier_detector(detector)
    assert_array_equal(detector.predict(images), [1] * 6 + [-1] * 6)
    scores = detector.score_samples(images)
    assert scores[6:].max() < scores[:6].min()
    assert_allclose(detector.decision_function(images), scores - detector.offset_)


def test_maps_and_masks_locate_the_cracks(detector):
    maps = detector.anomaly_maps(BAD)
    assert all(one.shape == SHAPE and one.dtype == np.float32 for one in maps)
    assert s.metrics.pixel_auroc(CRACKS, maps) > 0.97
    for mask, crack in zip(detector.defect_masks(BAD), CRACKS):
        assert mask.dtype == bool
        assert mask[crack].mean() > 0.8
        assert not mask[~binary_dilation(crack, iterations=16)].any()
    assert not np.any(detector.defect_masks(NEW))


def test_masks_follow_thresholds_that_were_moved(detector):
    moved = pickle.loads(pickle.dumps(detector))
    moved.offset_ = np.median(moved.score_samples(NEW))
    flagged = moved.predict(NEW) == -1
    assert flagged.sum() == 3
    assert_array_equal([mask.any() for mask in moved.defect_masks(NEW)], flagged)
    moved.offset_ = moved.score_samples(BAD[:1])[0] + 0.5
    moved.pixel_threshold_ = -moved.offset_
    assert 0 < moved.defect_masks(BAD[:1])[0].sum() < detector.defect_masks(BAD[:1])[0].sum()


@pytest.mark.parametrize("edge", [np.s_[0, 30:40], np.s_[-1, 30:40], np.s_[30:40, -1]])
def test_a_defect_in_the_outermost_pixels_is_found(detector, edge):
    image = NEW[0].copy()
    image[edge] = 20
    assert detector.defect_masks([image])[0][edge].any()


@pytest.mark.parametrize("rate", [0.05, 0.25])
def test_the_false_alarm_rate_holds(rate):
    model = s.DefectDetector(rate).fit(surfaces(2, 150, (40, 48)))
    flagged = np.mean(model.predict(surfaces(3, 300, (40, 48))) == -1)
    assert 0.4 * rate < flagged < 1.7 * rate


def test_groups_are_held_out_together():
    shots = np.repeat(surfaces(4, 20, (32, 32)), 3, axis=0)
    new = surfaces(5, 40, (32, 32))
    # Without groups each shot finds its twins, and anything new looks strange.
    assert np.mean(s.DefectDetector().fit(shots).predict(new) == -1) > 0.5
    model = s.DefectDetector().fit(shots, groups=np.repeat(list("abcdefghijklmnopqrst"), 3))
    assert np.mean(model.predict(new) == -1) <= 0.15


def test_one_group_is_held_out_image_by_image(detector):
    model = s.DefectDetector().fit(GOOD, groups=["reel"] * 20)
    assert_allclose(model.held_out_scores_, detector.held_out_scores_)
    assert model.offset_ < detector.offset_


@pytest.mark.parametrize("count", [1, 2, 4])
def test_a_few_images_are_enough(count):
    model = s.DefectDetector().fit(surfaces(6, count, (128, 160)))
    new = surfaces(1, 8, (128, 160))
    assert np.sum(model.predict(new) == -1) <= 2
    assert_array_equal(model.predict([cracked(image)[0] for image in new]), -1)


def test_a_few_bad_training_images_are_left_out():
    spoiled = [cracked(image, 5 * k, 15 * k)[0] for k, image in enumerate(surfaces(7, 3), 1)]
    model = s.DefectDetector()
    assert_array_equal(np.flatnonzero(model.fit_predict(GOOD + spoiled) == -1), [20, 21, 22])
    assert_array_equal(model.outliers_, [20, 21, 22])
    assert_array_equal(model.predict(BAD), -1)
    trusting = s.DefectDetector(drop_outliers=False).fit(GOOD + spoiled)
    assert not len(trusting.outliers_)
    assert trusting.decision_function(BAD).mean() > model.decision_function(BAD).mean() + 2


def test_position_counts_on_aligned_parts_alone(detector):
    def boards(seed, count, corners=((8, 8), (8, 104), (56, 56), (104, 8))):
        images = np.array(surfaces(seed, count, (128, 128)))
        for top, left in corners:
            images[:, top : top + 16, left : left + 16] += 80
        return images

    good = boards(8, 16)
    one_missing = boards(9, 2, ((8, 8), (8, 104), (104, 8)))
    model = s.DefectDetector().fit(good)
    assert model.uses_position_
    assert not detector.uses_position_
    assert all(mask[64, 64] for mask in model.defect_masks(one_missing))
    anywhere = s.DefectDetector(position=False).fit(good)
    assert anywhere.score_samples(one_missing).min() > model.score_samples(one_missing).max()


def test_scales_follow_the_training_images_or_the_setting(detector):
    assert detector.scales_ == (1, 0.5)
    assert s.DefectDetector().fit(surfaces(0, 2, (130, 400))).scales_ == (1, 0.5, 0.25)
    assert s.DefectDetector(scales=(1 / 3, 0.5, 1 / 64)).fit(GOOD[:2]).scales_ == (0.5, 1 / 3)


def test_a_long_scan_is_neither_flagged_for_its_size_nor_drowns_a_small_crack(detector, tmp_path):
    [scan] = surfaces(10, 1, (300, 6000))
    flawed, crack = cracked(scan, 150, 4321)
    np.save(tmp_path / "scan.npy", flawed)
    assert_array_equal(detector.predict([scan, tmp_path / "scan.npy"]), [1, -1])
    out = np.lib.format.open_memmap(tmp_path / "mask.npy", "w+", bool, scan.shape)
    assert detector.defect_masks([tmp_path / "scan.npy"], out=[out])[0] is out
    assert out[crack].any()
    assert out.sum() < 2000


def test_a_large_image_takes_a_few_bytes_a_pixel(detector):
    scan = np.tile(NEW[0], (16, 110))
    alone = pickle.loads(pickle.dumps(detector)).set_params(n_jobs=1)
    tracemalloc.start()
    alone.score_samples([scan])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 3 * scan.size


def test_images_of_any_size_from_one_patch_up(detector):
    shapes = [(8, 8), (9, 200), (15, 11), (131, 70)]
    images = [surfaces(11, 1, shape)[0] for shape in shapes]
    maps = detector.anomaly_maps(images)
    assert [one.shape for one in maps] == shapes
    assert all(np.isfinite(one).all() for one in maps)
    assert np.isfinite(s.DefectDetector().fit(images).score_samples(images)).all()
    with pytest.raises(ValueError, match=r"Image 1 is 7x83; DefectDetector needs at least 8x8"):
        detector.predict([NEW[0], NEW[0][:7]])


def test_max_side_keeps_the_size_of_maps():
    def doubled(images):
        return [np.kron(image, np.ones((2, 2), np.uint8)) for image in images]

    model = s.DefectDetector(max_side=83).fit(doubled(GOOD))
    assert s.metrics.pixel_auroc(doubled(CRACKS), model.anomaly_maps(doubled(BAD))) > 0.97


def test_masked_pixels_count_for_nothing(detector):
    keep = ~binary_dilation(CRACKS[0], iterations=6)
    hidden = [s.MaskedImage(BAD[0], keep), s.MaskedImage(NEW[0], keep)]
    first, second = detector.anomaly_maps(hidden)
    assert_array_equal(first, second)
    assert_array_equal(np.isnan(first), ~keep)
    assert_array_equal(detector.predict(hidden), 1)
    half = np.indices(SHAPE)[0] < 34
    [mask] = detector.defect_masks([s.MaskedImage(BAD[0], half)])
    assert mask[half].any()
    assert not mask[~half].any()
    with pytest.raises(ValueError, match="Image 0 has too little data"):
        detector.predict([s.MaskedImage(NEW[0], np.zeros(SHAPE, bool))])


def test_the_edge_of_a_mask_is_no_defect(detector):
    rows, columns = np.indices(SHAPE)
    disc = np.hypot(rows - 33, columns - 40) < 27
    images = [s.MaskedImage(image, disc) for image in surfaces(12, 20)]
    assert np.sum(detector.predict(images) == -1) <= 2


def test_training_images_may_be_masked():
    flawed = [cracked(image, 2 * k, 3 * k) for k, image in enumerate(GOOD)]
    hidden = [
        s.MaskedImage(image, ~binary_dilation(crack, iterations=2)) for image, crack in flawed
    ]
    model = s.DefectDetector().fit(hidden)
    assert_array_equal(model.predict(BAD), -1)
    assert np.sum(model.predict(NEW) == -1) <= 1


def test_colour_counts_and_grey_images_still_work(detector):
    model = s.DefectDetector().fit(tinted(GOOD))
    stained = tinted(NEW)[1]
    # Redder and less green, at the same grey level.
    stained[20:36, 30:46] = stained[20:36, 30:46] + np.array([20, -10, 0])
    assert_array_equal(model.predict([stained, tinted(NEW)[1]]), [-1, 1])
    grey = [
        (image @ [0.299, 0.587, 0.114]).round().astype(np.uint8) for image in tinted([*NEW, *BAD])
    ]
    assert_array_equal(model.predict(grey), [1] * 6 + [-1] * 6)
    assert_allclose(model.score_samples([np.dstack([grey[0]] * 3)]), model.score_samples(grey[:1]))
    mixed = s.DefectDetector().fit(tinted(GOOD[:15]) + GOOD[15:])
    assert np.isfinite(mixed.held_out_scores_).all()
    assert_array_equal(mixed.predict([stained, BAD[0]]), -1)


@pytest.mark.parametrize("n_bands", [2, 5, 30])
def test_a_defect_in_one_of_many_bands(n_bands):
    cubes = [np.stack(surfaces(seed, n_bands, (64, 72))) for seed in range(9)]
    model = s.DefectDetector(channel_axis=0).fit(cubes[:7])
    cubes[8][1, 20:36, 30:46] += 25
    assert_array_equal(model.predict(cubes[7:]), [1, -1])


def test_other_units(detector):
    counts = [image.astype(np.uint16) * 257 for image in BAD]
    assert_allclose(detector.score_samples(counts), detector.score_samples(BAD), atol=0.05)
    model = s.DefectDetector().fit([60000.0 + image for image in GOOD])
    assert_array_equal(model.predict([60000.0 + NEW[0], 60000.0 + BAD[0]]), [1, -1])
    with pytest.raises(ValueError, match="units"):
        model.predict([NEW[0] / 255])


def test_flat_and_identical_training_images():
    flat = np.full(SHAPE, 120, np.uint8)
    model = s.DefectDetector().fit([flat] * 3)
    assert_array_equal(model.predict([flat, cracked(flat)[0]]), [1, -1])


def test_a_result_depends_on_neither_the_batch_nor_the_threads(detector, monkeypatch):
    images = [*BAD[:3], surfaces(13, 1, (400, 1100))[0]]
    together = detector.anomaly_maps(images)
    for n_jobs in (1, 2):
        model = s.DefectDetector(n_jobs=n_jobs).fit(GOOD)
        assert model.offset_ == detector.offset_
        assert_array_equal(model.anomaly_maps(images[1:2])[0], together[1])
        assert_array_equal(model.anomaly_maps(images[3:])[0], together[3])
    monkeypatch.setattr(_inspection, "_MAX_BATCH_IMAGES", 2)
    for found, expected in zip(detector.anomaly_maps(iter(images)), together, strict=True):
        assert_array_equal(found, expected)


def test_training_in_several_batches(monkeypatch):
    monkeypatch.setattr(_inspection, "_MAX_BATCH_IMAGES", 8)
    model = s.DefectDetector().fit(GOOD)
    assert_array_equal(model.predict([*NEW, *BAD]), [1] * 6 + [-1] * 6)


@pytest.mark.parametrize("size", [1, 10])
def test_partial_fit_in_steps_is_as_good_as_fit(size):
    model = s.DefectDetector()
    for first in range(0, 20, size):
        model.partial_fit(GOOD[first : first + size])
    assert model.held_out_scores_.shape == (20,)
    assert np.mean(model.predict(surfaces(16, 40)) == -1) <= 0.15
    assert_array_equal(model.predict(BAD), -1)


def test_partial_fit_teaches_a_new_look_in_bounded_memory(detector):
    turned = [image.T for image in surfaces(14, 12, SHAPE[::-1])]
    model = pickle.loads(pickle.dumps(detector))
    assert_array_equal(model.predict(turned[6:]), -1)
    model.partial_fit(turned[:6])
    assert np.sum(model.predict(turned[6:]) == -1) <= 1
    assert_array_equal(model.predict(BAD), -1)
    size = len(pickle.dumps(model))
    assert len(pickle.dumps(model.partial_fit(surfaces(15, 60)))) < 1.1 * size


def test_an_interrupted_partial_fit_changes_nothing(detector, monkeypatch):
    model = pickle.loads(pickle.dumps(detector))
    before = pickle.dumps(model)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(_learning, "learn_thresholds", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.partial_fit(NEW, groups=list("aabbcc"))
    assert pickle.dumps(model) == before


def test_a_saved_detector_names_only_public_classes(detector):
    saved = pickle.dumps(detector)
    names = [text for _, text, _ in pickletools.genops(saved) if isinstance(text, str)]
    assert not [name for name in names if name.startswith("skl2emg.")]
    assert_array_equal(pickle.loads(saved).score_samples(BAD), detector.score_samples(BAD))
    with pytest.raises(NotFittedError):
        clone(detector).anomaly_maps(BAD)


def test_the_cache_tells_detectors_apart(detector, tmp_path):
    other = s.DefectDetector(memory=tmp_path).fit(GOOD[:3])
    model = s.DefectDetector(memory=tmp_path).fit(GOOD)
    assert not np.allclose(other.score_samples(BAD), detector.score_samples(BAD))
    assert_array_equal(model.score_samples(BAD), detector.score_samples(BAD))


@pytest.mark.parametrize("make", [tiny_networks.convolutional, tiny_networks.transformer])
def test_a_network_is_used_and_saved(detector, make, tmp_path):
    path = make(tmp_path / "network.onnx")
    model = s.DefectDetector(network=path).fit(GOOD)
    saved = pickle.dumps(model)
    (tmp_path / "network.onnx").unlink()
    model = pickle.loads(saved)
    scores = model.score_samples([*NEW, *BAD])
    assert scores[6:].max() < scores[:6].min()
    assert np.abs(scores[6:] - detector.score_samples(BAD)).max() > 0.1
    assert s.metrics.pixel_auroc(CRACKS, model.anomaly_maps(BAD)) > 0.95


@pytest.mark.parametrize(
    "setting",
    [{"false_alarm_rate": 0}, {"false_alarm_rate": 5}, {"scales": 0.3}, {"position": "yes"}],
)
def test_wrong_settings_are_named(setting):
    with pytest.raises(ValueError, match=f"{next(iter(setting))} of DefectDetector must be"):
        s.DefectDetector(**setting).fit(GOOD)


def test_groups_of_the_wrong_length():
    with pytest.raises(ValueError, match="one label for each of the 20 images"):
        s.DefectDetector().fit(GOOD, groups=[0, 1])


def test_the_plot_outlines_defects_alone(detector):
    plt = pytest.importorskip("matplotlib.pyplot")
    axes = s.plotting.plot_defects(detector, [NEW[0], BAD[0]])
    assert [ax.get_title().split()[0] for ax in axes[0]] == ["good", "defect"]
    assert [len(ax.collections) for ax in axes[0]] == [0, 1]
    assert_array_equal(axes[1, 1].images[0].get_array(), detector.anomaly_maps(BAD[:1])[0])
    assert axes[1, 0].images[0].get_clim() == axes[1, 1].images[0].get_clim()
    plt.close("all")
