import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage
from sklearn import config_context
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge

import skl2emg as s
from skl2emg._models._preset import _ridge

PRESETS = [s.L2EMGClassifier, s.SREMDClassifier]


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("side", [64, 20])
def test_one_image_per_class(textures, preset, side):
    tiles, y = [tile[:side, :side] for tile in textures[0]], textures[1]
    with config_context(transform_output="pandas"):
        assert preset().fit(tiles[::8], y[::8]).score(tiles, y) > (0.85 if side == 64 else 0.5)


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("n_bands", [3, 5, 40])
def test_classes_that_differ_only_between_bands(rng, preset, n_bands):
    y, tint = np.arange(32) % 2, np.r_[0.04, -0.04, np.zeros(n_bands - 2)]
    images = [
        tile[:40, :40, None] / 300 + label * tint + rng.normal(0.05, 0.01, (40, 40, n_bands))
        for tile, label in zip(s.datasets.load_textures()[0][64:96], y)
    ]
    model = preset().fit(images[:16], y[:16])
    assert list(model.decision_function(images[16:]) > 0) == list(y[16:])


@pytest.mark.parametrize("preset", PRESETS)
def test_classes_that_differ_only_in_grain_size(rng, preset):
    y = np.arange(36) % 3
    fields = [ndimage.gaussian_filter(rng.normal(size=(96, 96)), 1.26**label) for label in y]
    images = [0.5 + 0.2 * np.tanh(2 * field / field.std()) for field in fields]
    assert preset().fit(images[:9], y[:9]).score(images[9:], y[9:]) > 0.95


@pytest.mark.parametrize("preset", PRESETS)
def test_a_failed_fit_names_the_image_and_keeps_the_model(textures, preset):
    tiles, y = textures[0][::4], textures[1][::4]
    model = preset().fit(tiles, y)
    with pytest.raises(ValueError, match="Image 2 is 3x64"):
        model.fit([*tiles[:2], tiles[2][:3]], [0, 1, 1])
    with pytest.raises(ValueError, match="two classes"):
        model.fit(tiles[:2], [0, 0])
    assert list(model.predict(tiles)) == list(y)


def test_the_held_out_score_equals_refitting(rng):
    labels, points = np.arange(9) % 3, rng.normal(size=(18, 30))
    kernel, targets, margins = points @ points.T, np.tile(np.eye(3)[labels] - 1 / 3, (2, 1)), []
    for k, label in enumerate(labels):
        out = np.arange(18) % 9 == k
        scores = Ridge(0.5).fit(points[~out], targets[~out]).predict(points[out]).mean(axis=0)
        margins.append(scores[label] - np.delete(scores, label).max())
    coefficients, score = _ridge(kernel, labels, 0.5)
    assert_allclose(coefficients, KernelRidge(0.5).fit(points, targets).dual_coef_)
    assert score == pytest.approx(np.mean(1 / (1 + np.exp(-np.array(margins) / 0.05))))


def test_features_that_sum_to_zero_do_not_give_labels_away(rng):
    noise = rng.normal(size=(16, 2000)) / 2000**0.5
    noise -= noise.mean(axis=0)
    assert _ridge(noise @ noise.T, np.arange(16) % 2, 0.01)[1] < 0.5
