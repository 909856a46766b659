"""Presets that release 0.2.0 saved, with every blend and every kind of image.

Running this module as a script on that release makes the file.
"""

import pickle
from pathlib import Path

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose

import skl2emg as s

PATH = Path(__file__).parent / "presets-0.2.0.joblib"
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


@pytest.fixture(scope="module")
def stored():
    return joblib.load(PATH)


def test_every_blend_predicts_as_it_did(stored):
    assert {model.blend_ for model, _, _ in stored} == {
        *("texture", "invariant", "colourless", "scene", "spectral", "fixed-scale", "balanced")
    }
    for model, images, scores in stored:
        assert_allclose(model.decision_function(images), scores, atol=2e-3)
        assert list(model.predict(images)) == list(model.classes_[scores.argmax(axis=1)])


def test_they_can_be_saved_again(stored):
    for model, images, scores in stored[::4]:
        again = pickle.loads(pickle.dumps(model))
        assert_allclose(again.decision_function(images), scores, atol=2e-3)


def test_their_attributes_remain(stored):
    for model, images, scores in stored:
        assert sum(model.weights_.values()) == pytest.approx(1)
        if isinstance(model, s.SREMDClassifier):
            assert model.dual_coef_.shape == (5 * 3, 3)
            assert len(model.scales_) == 5
            assert model.pipelines_.keys() == model.weights_.keys()
        else:
            pipelines = model.pipelines_.items()
            parts = [one.transform(images) @ model.coefs_[name].T for name, one in pipelines]
            assert_allclose(sum(parts), scores, atol=2e-3)


@pytest.mark.parametrize("index", [0, -1])
def test_what_they_never_learned_asks_for_a_refit(stored, index):
    model, images, _ = stored[index]
    for method in (model.predict_proba, model.score_samples):
        with pytest.raises(ValueError, match="Refit"):
            method(images)
    with pytest.raises(AttributeError, match="Refit"):
        _ = model.held_out_proba_
    refitted = pickle.loads(pickle.dumps(model)).fit(images[:3], list("abc"))
    assert refitted.predict_proba(images).shape == (len(images), 3)


def _images(n_bands, rng):
    """Return three images to train on, one more to shrink, and one with a mask."""
    tiles = np.array(s.datasets.load_textures()[0])[[0, 64, 128, 65, 129]]
    tints = rng.uniform(0.5, 1, (5, n_bands))
    sides = [26, 26, 26, 40, 26]
    images = [np.uint8(t[:n, :n, None] * tint) for t, n, tint in zip(tiles, sides, tints)]
    images[-1] = np.ma.masked_array(images[-1])
    images[-1][:4] = np.ma.masked
    return [image[..., 0] if n_bands == 1 else image for image in images]


if __name__ == "__main__":
    from skl2emg.presets import _l2emg, _sremd

    from skl2emg import recipes

    def narrow(n_components, **settings):
        return s.MixtureExtractor(n_components, **{**settings, "pca_components": 3})

    # Few axes keep the file small, and change nothing else about it.
    _l2emg._PCA_COMPONENTS = 2
    _l2emg.DescriptorPCA = lambda _: s.DescriptorPCA(3)
    _sremd.MixtureExtractor = recipes.MixtureExtractor = narrow
    cases = []
    for preset, module in ((s.L2EMGClassifier, _l2emg), (s.SREMDClassifier, _sremd)):
        blends = list(module._BLENDS.items())
        others = [(1, blends[0]), (1, blends[3]), (1, blends[-1]), (5, blends[0]), (12, blends[4])]
        for n_bands, (name, blend) in [*((3, blend) for blend in blends), *others]:
            module._BLENDS = {name: blend}
            images = _images(n_bands, np.random.default_rng(n_bands))
            model = preset(max_side=32).fit(images[:3], list("abc"))
            cases.append((model, images, model.decision_function(images)))
    joblib.dump(cases, PATH, compress=("xz", 9))
