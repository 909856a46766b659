"""NetworkFeatures, as a step of pipelines."""

import io
import pickle
import pickletools
import subprocess
import sys

import cv2
import joblib
import numpy as np
import pytest
import tiny_networks
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline

import skl2emg as s
from skl2emg._features import Network, load_network


@pytest.fixture(scope="module")
def convolutional(tmp_path_factory):
    return tiny_networks.convolutional(tmp_path_factory.mktemp("network") / "net.onnx")


@pytest.fixture(scope="module")
def transformer(tmp_path_factory):
    return tiny_networks.transformer(tmp_path_factory.mktemp("network") / "net.onnx")


@pytest.fixture
def passes(monkeypatch):
    """The shape of each image that a network is run on."""
    shapes = []
    run = Network.run

    def counted(network, image, *arguments):
        shapes.append(image.shape[1:])
        return run(network, image, *arguments)

    monkeypatch.setattr(Network, "run", counted)
    return shapes


def features(model, image, **settings):
    settings = {"size": None, "intensity_range": (0, 1)} | settings
    return np.asarray(s.NetworkFeatures(model, **settings).fit_transform([image])[0])


def run(model, image, layer=-1):
    return load_network(model).run(np.moveaxis(np.atleast_3d(image), -1, 0), [layer])[0]


def test_layers_lie_side_by_side_and_come_from_one_pass(convolutional, rng, passes):
    image = rng.random((40, 56, 3), np.float32)
    found = features(convolutional, image, layers=(0, 1), summary=True)
    assert passes == [(40, 56)]
    coarse = run(convolutional, image).cells
    assert_array_equal(found[..., :12], run(convolutional, image, 0).cells)
    assert_array_equal(found[..., 12:32], coarse.repeat(2, axis=0).repeat(2, axis=1))
    assert_allclose(found[3, 5, 32:], coarse.mean(axis=(0, 1)), rtol=1e-5)


def test_a_transformers_summary_is_its_class_token(transformer, rng):
    image = rng.random((40, 56, 3), np.float32)
    found = features(transformer, image, summary=True)
    assert_array_equal(found[2, 4, 64:], run(transformer, image).class_token)


def test_size_keeps_proportions_and_positions(convolutional, rng, passes):
    image = rng.random((60, 240, 3), np.float32)
    [item] = s.NetworkFeatures(convolutional, size=48).fit_transform([image])
    assert_allclose(item.positions[[0, -1]], [(9.5, 9.5), (49.5, 229.5)])
    assert not passes
    expected = run(convolutional, cv2.resize(image, (96, 24), interpolation=cv2.INTER_AREA))
    assert_allclose(item, expected.cells, atol=1e-4)


@pytest.mark.parametrize("shape", [(1, 1), (3, 5000), (9, 13)])
@pytest.mark.parametrize("size", [None, 32])
def test_any_shape_has_a_cell(convolutional, rng, shape, size):
    found = features(convolutional, rng.random(shape), size=size, layers=(0, 1))
    assert found.size and np.isfinite(found).all()


@pytest.mark.parametrize("fixed", [False, True])
def test_tiles_join_without_seams(tmp_path, convolutional, rng, passes, fixed):
    image = rng.random((152, 200, 3), np.float32)
    whole = features(convolutional, image, layers=(0, 1))
    model = (
        tiny_networks.convolutional(tmp_path / "n.onnx", shape=(64, 72)) if fixed else convolutional
    )
    # This network sees less far than a tile's margin, so tiles change nothing.
    assert_allclose(features(model, image, layers=(0, 1), tile_size=72), whole, atol=1e-5)
    assert len(passes) > 10
    assert len(set(passes[1:])) == 1
    assert max(passes[1]) <= 72


def test_a_cell_does_not_depend_on_the_region_that_is_asked_for(
    transformer, rng, monkeypatch, passes
):
    image = rng.random((150, 203), np.float32)
    whole = features(transformer, image, tile_size=64)
    n_tiles = len(passes)
    monkeypatch.setattr("skl2emg._features._networks._features._MAX_HELD_NUMBERS", 0)
    assert_array_equal(features(transformer, image, tile_size=64, n_jobs=2), whole)
    assert len(passes) == 2 * n_tiles
    # Patches cut the map into other regions than the tiles.
    monkeypatch.setattr("skl2emg._engine._chunks._MAX_CHUNK_CELLS", 64)
    after = s.LocalGaussianExtractor(3, 1, covariance_type="diag"), s.LogEuclideanEmbedder()
    first = s.NetworkFeatures(transformer, size=None, tile_size=64, intensity_range=(0, 1))
    [found] = make_pipeline(first, *after).fit_transform([image])
    assert_allclose(found, make_pipeline(*after).fit_transform([whole])[0], atol=1e-4)


def test_a_network_of_one_shape_gets_that_shape(tmp_path, rng, passes):
    model = tiny_networks.transformer(tmp_path / "net.onnx", (32, 48))
    assert features(model, rng.random((100, 70)), size=224).shape == (4, 6, 64)
    assert features(model, rng.random((17, 23))).shape == (2, 3, 64)
    assert passes == [(32, 48)] * 2


def test_a_fixed_shape_need_not_be_a_whole_number_of_cells(tmp_path, convolutional, rng):
    model = tiny_networks.convolutional(tmp_path / "net.onnx", shape=(67, 67))
    image = rng.random((160, 120, 3), np.float32)
    assert_allclose(features(model, image), features(convolutional, image), atol=1e-5)


def test_grey_and_deep_images_are_the_same_picture(convolutional, photograph):
    expected = features(convolutional, np.dstack([photograph] * 3) / 255)
    for image in [photograph, photograph.astype(np.uint16) * 257]:
        assert_allclose(features(convolutional, image, intensity_range=None), expected, atol=1e-4)


def test_many_bands_are_shown_by_thirds_or_by_choice(convolutional, rng):
    image = rng.random((24, 32, 6), np.float32)
    thirds = image.reshape(24, 32, 3, 2).mean(axis=-1)
    assert_allclose(features(convolutional, image), features(convolutional, thirds), atol=1e-5)
    chosen = features(convolutional, image, bands=(5, 0, 2))
    assert_allclose(chosen, features(convolutional, image[..., [5, 0, 2]]), atol=1e-5)
    with pytest.raises(ValueError, match="bands must be 3 of the images' 6"):
        features(convolutional, image, bands=(0, 1, 6))
    with pytest.raises(ValueError, match="has 5 bands"):
        s.NetworkFeatures(convolutional).fit([image]).transform([image[..., :5]])


@pytest.mark.parametrize("size", [None, 64])
def test_pixels_outside_a_mask_never_count(transformer, rng, size):
    image = rng.random((64, 64))
    keep = np.zeros((64, 64), bool)
    keep[:, :37] = True
    found = features(transformer, s.MaskedImage(image, keep), size=size)
    assert np.isfinite(found[:, :5]).all()
    assert np.isnan(found[:, 5:]).all()
    other = s.MaskedImage(np.where(keep, image, 1 - image), keep)
    assert_array_equal(features(transformer, other, size=size), found)


def test_a_result_does_not_depend_on_its_batch_or_threads(transformer, rng):
    images = list(rng.random((6, 32, 32)) ** np.arange(1, 7)[:, None, None])
    pipeline = make_pipeline(s.NetworkFeatures(transformer, size=32), s.GaussianPooler(8, n_jobs=1))
    alone = [pipeline.fit(images).transform([image])[0] for image in images]
    assert_array_equal(pipeline.transform(images), alone)
    assert_array_equal(pipeline.set_params(gaussianpooler__n_jobs=2).transform(images), alone)


@pytest.mark.parametrize(
    "steps",
    [
        [s.GaussianPooler(8)],
        [s.FisherVectorEncoder(2, 8), s.SpatialPyramidPooler((1,))],
        [s.MixtureExtractor(1, pca_components=8), s.SREMDKernel(1.0)],
    ],
    ids=["pooler", "encoder", "mixtures"],
)
def test_pipelines_tell_textures_apart(convolutional, textures, steps):
    tiles, labels = textures
    first = s.NetworkFeatures(convolutional, layers=0, size=None)
    model = make_pipeline(first, *clone(steps), RidgeClassifier(0.1)).fit(tiles[::2], labels[::2])
    assert model.score(tiles[1::2], labels[1::2]) > 0.7


def test_the_cache_knows_a_network_by_its_weights(tmp_path, rng, passes):
    image = rng.random((24, 32))
    memory = tmp_path / "cache"
    first = features(tiny_networks.convolutional(tmp_path / "a.onnx"), image, memory=memory)
    same = features(tiny_networks.convolutional(tmp_path / "b.onnx"), image, memory=memory)
    assert_array_equal(same, first)
    assert len(passes) == 1
    other = features(tiny_networks.convolutional(tmp_path / "c.onnx", seed=1), image, memory=memory)
    assert not np.allclose(other, first)


def test_a_saved_model_holds_its_network_once_and_needs_nothing_else(tmp_path, photograph):
    path = tiny_networks.transformer(tmp_path / "net.onnx")
    steps = [s.NetworkFeatures(path, layers=layer, size=32).fit([photograph]) for layer in (0, 1)]
    joblib.dump(steps, stream := io.BytesIO())
    assert stream.getvalue().count(steps[0].network_["graph"]) == 1
    texts = [
        text for _, text, _ in pickletools.genops(pickle.dumps(steps)) if isinstance(text, str)
    ]
    assert not [text for text in texts if text.startswith("skl2emg.")]

    expected = np.asarray(steps[1].transform([photograph])[0])
    joblib.dump((steps[1], photograph, expected), tmp_path / "saved")
    (tmp_path / "net.onnx").unlink()
    script = """
import sys
sys.modules.update(transformers=None, huggingface_hub=None)
import joblib, numpy as np
step, image, expected = joblib.load(sys.argv[1])
np.testing.assert_array_equal(step.transform([image])[0], expected)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "saved"], check=True)


def test_bad_parameters_are_named(convolutional, photograph):
    step = s.NetworkFeatures(convolutional)
    for parameter in step.get_params():
        with pytest.raises(ValueError, match=parameter):
            clone(step).set_params(**{parameter: -1.5}).fit([photograph])
    with pytest.raises(ValueError, match="layers must be from -2 to 1"):
        step.set_params(layers=2).fit([photograph])
