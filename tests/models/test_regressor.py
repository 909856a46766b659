import numpy as np
import pytest
from materials import grains
from numpy.testing import assert_allclose
from sklearn.metrics import r2_score

import skl2emg as s


def test_several_targets_in_any_units(rng):
    sizes = rng.uniform(1, 3, 50)
    images = grains(rng, sizes)
    targets = np.c_[1e6 + 1e3 * sizes, 1e-6 / sizes]
    model = s.SREMDRegressor().fit(images[:30], targets[:30])
    assert r2_score(targets[30:], model.predict(images[30:]), multioutput="raw_values").min() > 0.9
    assert model.held_out_prediction_.shape == (30, 2)
    assert 0.85 < r2_score(targets[:30], model.held_out_prediction_) < 0.999

    plain = s.SREMDRegressor().fit(images[:30], np.c_[sizes, 1 / sizes][:30]).predict(images[30:])
    assert_allclose((model.predict(images[30:]) - [1e6, 0]) / [1e3, 1e-6], plain, atol=1e-4)


@pytest.mark.parametrize("shape", [(4,), (4, 1)])
def test_predictions_have_the_shape_of_y(rng, shape):
    images = grains(rng, [1, 2, 3, 4], (24, 24))
    model = s.SREMDRegressor().fit(images, np.full(shape, 7))
    assert model.predict(images).shape == model.held_out_prediction_.shape == shape
    assert_allclose(model.predict(images), 7)


def test_noisy_targets_get_a_larger_ridge(rng):
    levels = rng.uniform(0, 2, 80)
    images = grains(rng, 1 + levels, (48, 48))
    clean = s.SREMDRegressor().fit(images, levels)
    noisy = s.SREMDRegressor().fit(images, levels + rng.normal(0, 1, 80))
    assert noisy.alpha_ > 3 * clean.alpha_
    assert s.SREMDRegressor(alpha=0.3).fit(images[:5], levels[:5]).alpha_ == 0.3


def test_groups_are_held_out_whole(rng):
    groups = np.repeat(np.arange(10), 3)
    parts = grains(rng, [1.5] * 10, (50, 50))
    images = [parts[group][k % 3 :, k % 3 :][:48, :48] for k, group in enumerate(groups)]
    y = rng.normal(size=10)[groups]
    assert r2_score(y, s.SREMDRegressor().fit(images, y).held_out_prediction_) > 0.8
    assert r2_score(y, s.SREMDRegressor().fit(images, y, groups=groups).held_out_prediction_) < 0.3


def test_an_image_of_no_weight_is_absent(rng):
    images = grains(rng, [1, 1.5, 2, 2.5, 3], (32, 32))
    model = s.SREMDRegressor().fit(images, [1, 1.5, 99, 2.5, 3], [1, 1, 0, 1, 1])
    assert 1.5 < model.held_out_prediction_[2] < 2.5
    assert model.held_out_prediction_[2] == pytest.approx(model.predict(images[2:3])[0])


@pytest.mark.parametrize(
    ("y", "message"), [(None, "requires y"), ([1, np.nan], "NaN"), ([1, 2, 3], "inconsistent")]
)
def test_wrong_targets(rng, y, message):
    with pytest.raises(ValueError, match=message):
        s.SREMDRegressor().fit(grains(rng, [1, 2]), y)
