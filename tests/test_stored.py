"""Models that each release saved must open in every later one.

To add a release's file, run this module as a script on that release.
"""

from pathlib import Path

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import skl2emg as s

FOLDER = Path(__file__).parent / "stored"


def output(model, images):
    if isinstance(model, s.ImageRetriever):
        return model.kneighbors(images, 2)[0]
    return (getattr(model, "decision_function", None) or model.transform)(images)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.joblib")), ids=lambda path: path.stem)
def test_a_releases_models_give_the_same_results(path):
    images, models, expected = joblib.load(path)
    for model, values in zip(models, expected, strict=True):
        assert_allclose(output(model, images), values, atol=2e-3)


if __name__ == "__main__":
    tiles, y = (part[::48] for part in s.datasets.load_textures())
    tiles = [np.array(tile[:40, :40]) for tile in tiles]
    start = (
        s.RawFeatureBank("table3-1"),
        s.LocalGaussianExtractor(8),
        s.LogEuclideanEmbedder(),
        s.DescriptorPCA(4),
    )
    coded = [
        (encoder, s.SpatialPyramidPooler())
        for encoder in (s.FisherVectorEncoder(2), s.VQEncoder(3), s.LLCEncoder(6))
    ]
    matched = [
        (s.SREMDMetricLearner(), s.SREMDKernel()),
        (s.SREMDNystroem(),),
        (s.MixtureDistance(), s.ExponentialKernel()),
    ]
    models = [
        make_pipeline(*start, *steps)
        for steps in coded + [(s.MixtureExtractor(2), *end) for end in matched]
    ]
    models = [clone(model).fit(tiles, y) for model in [*models, s.ImageRetriever()]]
    few = [tile[:20, :20] for tile in tiles[1:3]]
    models += [preset().fit(few, y[1:3]) for preset in (s.L2EMGClassifier, s.SREMDClassifier)]
    stored = tiles, models, [output(model, tiles) for model in models]
    joblib.dump(stored, FOLDER / f"{s.__version__}.joblib", compress=9)
