"""Balance, probabilities, typicality, weights, groups and blends of the two classifiers."""

import numpy as np
import pytest
from materials import material, materials, tinted
from numpy.testing import assert_allclose, assert_array_equal
from skimage import data
from sklearn import config_context
from sklearn.metrics import recall_score
from sklearn.model_selection import GroupKFold, cross_validate

import skl2emg as s

pytestmark = pytest.mark.parametrize("preset", [s.L2EMGClassifier, s.SREMDClassifier])


@pytest.fixture(scope="module")
def new():
    return materials(np.random.default_rng(2), [30, 30, 30])


@pytest.fixture(scope="module")
def new_of_two(new):
    return new[0][:60], new[1][:60]


@pytest.mark.parametrize("n_rare", [1, 3])
def test_more_labels_for_one_class_do_not_bury_the_other(preset, rng, new_of_two, n_rare):
    images, y = materials(rng, [n_rare, 30])
    few = preset().fit(images[: 2 * n_rare], y[: 2 * n_rare]).score(*new_of_two)
    predicted = preset().fit(images, y).predict(new_of_two[0])
    recalls = recall_score(new_of_two[1], predicted, average=None)
    assert recalls.min() > 0.3
    assert recalls.mean() > few - 0.05


def test_class_weights_set_the_priors(preset, rng):
    images, y = materials(rng, [3, 9])
    y = np.array(["rare", "common"])[y]

    def odds_of_rare(class_weight):
        model = preset(class_weight=class_weight).fit(images, y)
        probabilities = np.r_[model.predict_proba(images[2:4]), model.held_out_proba_]
        return probabilities[:, 1] / probabilities[:, 0]

    balanced = odds_of_rare("balanced")
    assert_allclose(odds_of_rare(None), balanced / 3, rtol=1e-4)
    assert_allclose(odds_of_rare({"rare": 6}), balanced * 2, rtol=1e-4)
    with pytest.raises(ValueError, match=r"class_weight names \['Rare'\]"):
        odds_of_rare({"Rare": 6})


@pytest.mark.parametrize("n_labels", [1, 2, 10])
def test_confidence_is_near_the_accuracy(preset, rng, new, n_labels):
    images, y = new
    gaps = []
    # One lucky or unlucky training set can be ten points off.
    for _ in range(3):
        model = preset().fit(*materials(rng, [n_labels] * 3))
        probabilities = model.predict_proba(images)
        gaps.append(probabilities.max(axis=1).mean() - np.mean(probabilities.argmax(axis=1) == y))
    assert abs(np.mean(gaps)) < 0.3 / n_labels**0.5
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_array_equal(probabilities.argmax(axis=1), model.predict(images))
    assert np.isfinite(model.held_out_proba_).all()


def test_labels_that_mean_nothing_give_little_confidence(preset, rng, new):
    model = preset().fit(*materials(rng, [12, 12, 12], spacing=0))
    assert model.predict_proba(new[0][:30]).max(axis=1).mean() < 0.6


def test_held_out_probabilities_find_a_wrong_label(preset, rng):
    images, y = materials(rng, [8, 8, 8], spacing=0.7)
    y[3] = 2
    model = preset().fit(images, y)
    assert model.held_out_proba_[np.arange(24), y].argmin() == 3
    # A small weight makes the model doubt it too.
    assert model.predict(images[3:4]) == [2]
    weights = np.where(np.arange(24) == 3, 1e-3, 1)
    assert preset().fit(images, y, weights).predict(images[3:4]) != [2]


def test_images_of_no_weight_are_absent(preset, rng):
    images, y = materials(rng, [3, 3, 3])
    weights = np.array([0, 1, 2, 1, 0, 1, 1, 1, 3])
    model = preset().fit(images, y, weights)
    kept = np.flatnonzero(weights)
    without = preset().fit([images[k] for k in kept], y[kept], weights[kept])
    assert_allclose(model.predict_proba(images), without.predict_proba(images))
    assert_allclose(model.held_out_proba_[kept], without.held_out_proba_)
    assert_allclose(model.held_out_proba_[0], without.predict_proba(images[:1])[0], atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": [0, 0, 0, 0]}, "two classes"),
        ({"y": [0, 1, 0]}, "inconsistent"),
        ({"y": [0.5, 1.2, 0.1, 3]}, "label type"),
        ({"sample_weight": [1, 1]}, "sample_weight must have"),
        ({"sample_weight": [1, 1, -1, 1]}, "not negative"),
        ({"sample_weight": [1, 1, 0, 0]}, r"every image of the classes \[1\]"),
        ({"groups": list("aaaa")}, "two different groups"),
        ({"groups": [1, 2]}, "groups has 2 entries"),
        ({"groups": [1, 2, np.nan, 2]}, "groups contains NaN"),
    ],
)
def test_wrong_arguments(preset, rng, arguments, message):
    images, y = materials(rng, [2, 2])
    with pytest.raises(ValueError, match=message):
        preset().fit(images, **{"y": y, **arguments})


def tiles_of_parts(rng):
    """Return near copies of twelve images, whose labels mean nothing."""
    groups = np.repeat(np.arange(12), 3)
    parts = [material(rng, 0, (50, 50)) for _ in range(12)]
    images = [parts[group][k % 3 :, k % 3 :][:48, :48] for k, group in enumerate(groups)]
    return images, groups % 2, groups


def test_groups_are_held_out_whole(preset, rng, new):
    images, y, groups = tiles_of_parts(rng)
    leaky = preset().fit(images, y)
    honest = preset().fit(images, y, groups=[f"part {group}" for group in groups])
    assert leaky.held_out_proba_[np.arange(36), y].mean() > 0.9
    assert honest.held_out_proba_[np.arange(36), y].mean() < 0.65
    assert np.mean(leaky.score_samples(new[0][:30]) < 0.1) > 0.7
    assert np.mean(honest.score_samples(new[0][:30]) < 0.1) < 0.35


def test_groups_are_routed(preset, rng):
    images, y, groups = tiles_of_parts(rng)
    with config_context(enable_metadata_routing=True):
        model = preset().set_fit_request(groups=True)
        found = cross_validate(
            model,
            images,
            y,
            cv=GroupKFold(3),
            params={"groups": groups},
            return_estimator=True,
            return_indices=True,
        )
    train = found["indices"]["train"][0]
    direct = preset().fit([images[k] for k in train], y[train], groups=groups[train])
    assert_allclose(found["estimator"][0].held_out_proba_, direct.held_out_proba_)


def test_one_group_for_each_class_is_like_one_label(preset, rng, new):
    images, y = materials(rng, [3, 3, 3])
    model = preset().fit(images, y, groups=y)
    assert model.score(*new) > 0.5
    assert model.predict_proba(new[0]).max(axis=1).mean() > 0.5


def test_strange_images_are_rejected_and_known_ones_are_not(preset, rng, new):
    model = preset().fit(*materials(rng, [20, 20, 20]))
    scores = model.score_samples(new[0])
    assert 0.02 < np.mean(scores < 0.1) < 0.28
    assert scores.mean() == pytest.approx(0.5, abs=0.12)
    strange = [
        np.zeros((48, 48), np.uint8),
        rng.integers(0, 256, (48, 48), np.uint8),
        data.camera()[::8, ::8],
        data.astronaut()[::8, ::8],
    ]
    assert model.score_samples(strange).max() < 0.05


def test_a_named_blend_is_kept(preset, rng):
    images, y = materials(rng, [3, 3])
    colour = tinted(rng, images, y)
    model = preset(blend="spectral").fit(colour, y)
    assert model.blend_ == "spectral"
    assert model.weights_ == pytest.approx({"spectral": 0.8, "invariant": 0.2})
    assert list(model.predict(images)) == list(y)
    assert preset(blend="spectral").fit(images, y).weights_ == {"invariant": 1}
    with pytest.raises(ValueError, match=r"blend of .* 'texture'"):
        preset(blend="best").fit(images, y)


def test_learned_weights_move_to_what_tells_the_classes_apart(preset, rng):
    images, y = materials(rng, [10, 10], spacing=0)

    def spectral_weight(colour):
        weights = preset().fit(colour, y).weights_
        assert sum(weights.values()) == pytest.approx(1)
        return sum(weight for name, weight in weights.items() if "spectral" in name)

    telling = spectral_weight(tinted(rng, images, y))
    images, y = materials(rng, [10, 10], spacing=0.6)
    assert telling > spectral_weight(tinted(rng, images, rng.integers(0, 3, 20))) + 0.1


def test_noise_is_not_taken_for_a_fine_texture(preset, rng):
    tiles, y = s.datasets.load_textures(64)
    model = preset().fit(tiles[::4], y[::4])
    assert model.score_samples(rng.integers(0, 256, (3, 64, 64), np.uint8)).max() < 0.05
