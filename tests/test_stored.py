"""Models that each release saved must open in every later one.

To add a release's files, run this module as a script on that release.
"""

import tempfile
from pathlib import Path

import joblib
import numpy as np
import pytest
import tiny_networks
from numpy.testing import assert_allclose
from skimage import data
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC

import skl2emg as s

FOLDER = Path(__file__).parent / "stored"
# Releases up to 0.2.0 stored only the result of the first of these that a model has.
METHODS = (
    *("kneighbors", "decision_function", "transform"),
    *("predict_proba", "score_samples", "anomaly_maps"),
)
SIDE = 40

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
each_file = pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("*.joblib")), ids=lambda path: path.stem
)


def methods_of(model):
    if isinstance(model, s.SREMDRegressor):
        return ["predict"]
    return [name for name in METHODS if hasattr(model, name)]


def output(model, method, images):
    if method == "kneighbors":
        return model.kneighbors(images, 2)[0]
    return np.array(getattr(model, method)(images))


def check(model, images, expected):
    by_method = expected if isinstance(expected, dict) else {methods_of(model)[0]: expected}
    for method, values in by_method.items():
        found = output(model, method, images)
        assert_allclose(found, values, atol=2e-3, err_msg=f"{method} of {model}")


@each_file
def test_a_releases_models_give_the_same_results(path):
    images, models, expected = joblib.load(path)
    for model, values in zip(models, expected, strict=True):
        check(model, images, values)


@each_file
def test_a_stored_index_can_grow_and_be_saved_again(path, tmp_path):
    images, models, _ = joblib.load(path)
    [retriever] = [model for model in models if isinstance(model, s.ImageRetriever)]
    size = retriever.pairwise_distances().shape[1]
    added = images[0][::-1]
    joblib.dump(retriever.partial_fit([added]), tmp_path / "grown")
    _, indices = joblib.load(tmp_path / "grown").kneighbors([added], 1)
    assert indices.tolist() == [[size]]


def pipelines(network):
    """Return pipelines that hold the steps that learn something."""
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
        (s.SREMDMetricLearner(), s.SREMDKernel(), SVC(kernel="precomputed")),
        (s.SREMDNystroem(),),
        (s.MixtureDistance(), s.ExponentialKernel()),
    ]
    ends = coded + [(s.MixtureExtractor(2), *end) for end in matched]
    sift = make_pipeline(s.DenseDescriptorExtractor(), s.GaussianPooler(4), LinearSVC())
    maps = make_pipeline(s.NetworkFeatures(network, size=64), s.GaussianPooler(4), LinearSVC())
    fusion = s.ScoreFusionClassifier([("sift", sift), ("maps", maps)], cv=2)
    return [*(make_pipeline(*start, *end) for end in ends), fusion]


def fitted_presets(tiles, y, network):
    """Return a model for each job."""
    few = [tile[:24, :24] for tile in tiles]
    halves = np.repeat([[1, 2]], SIDE // 2, axis=1).repeat(SIDE, axis=0)
    mosaic = np.hstack([tiles[0][:, : SIDE // 2], tiles[-1][:, : SIDE // 2]])
    models = [
        s.SREMDClassifier(network=network).fit(tiles, y),
        s.SREMDRegressor(network=network).fit(tiles, np.arange(len(tiles))),
        s.ImageVectorizer(2, network=network).fit(tiles),
        s.ImageRetriever(network=network).fit(tiles),
        s.TextureSegmenter(unlabeled=0, network=network).fit([mosaic], [halves]),
        s.DefectDetector(network=network).fit(tiles[:3]),
    ]
    # Its vocabularies are large, and it treats a network as the other classifier does.
    if network is None:
        models.append(s.L2EMGClassifier().fit(few[1:3], y[1:3]))
    return models


def store(name, images, models):
    expected = [
        {method: np.float32(output(model, method, images)) for method in methods_of(model)}
        for model in models
    ]
    joblib.dump((images, models, expected), FOLDER / f"{name}.joblib", compress=("xz", 9))


def store_this_release(network):
    y = np.arange(6) // 2
    textures = (data.brick(), data.grass(), data.gravel())
    grey = [one[top : top + SIDE, :SIDE].copy() for one in textures for top in (0, 100)]
    steps = [clone(model).fit(grey, y) for model in pipelines(network)]
    tagger = make_pipeline(clone(steps[0]), s.MultiLabelClassifier(LinearSVC()))
    steps.append(tagger.fit(grey, np.eye(3, dtype=int)[y]))
    # None of the images that are stored was trained on, so no result is trivial.
    queries = [one[300 : 300 + SIDE, 200 : 200 + SIDE].copy() for one in textures]
    store(s.__version__, queries, steps + fitted_presets(grey, y, None))

    def tinted(tile):
        return np.dstack([tile, tile[::-1], tile // 2])

    # A model of colour images has a second part, for grey ones.
    mixed = [*map(tinted, queries[:2]), queries[2]]
    store(f"{s.__version__}-network", mixed, fitted_presets(list(map(tinted, grey)), y, network))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        store_this_release(str(tiny_networks.convolutional(Path(folder, "network.onnx"))))
