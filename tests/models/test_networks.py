"""``network=`` on the models, with a tiny random network."""

import io
import pickle

import joblib
import numpy as np
import pytest
import tiny_networks
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.preprocessing import normalize

import skl2emg as s
from skl2emg._features import Network


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    return tiny_networks.transformer(tmp_path_factory.mktemp("network") / "net.onnx")


@pytest.fixture(scope="module", autouse=True)
def small_usual_size():
    """Show the network 64x64 pixels, which is many times as quick."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("skl2emg._models._network_sets.USUAL_SIZE", 64)
        yield


@pytest.fixture
def passes(monkeypatch):
    """The shape of each image that a network is run on."""
    shapes = []
    run = Network.run

    def counted(network, image, *arguments):
        shapes.append(image.shape)
        return run(network, image, *arguments)

    monkeypatch.setattr(Network, "run", counted)
    return shapes


def tinted(tiles):
    return [np.dstack([tile, tile * 0.8, tile * 0.6]) / 255 for tile in tiles]


def share(model, kind):
    return sum(weight for name, weight in model.weights_.items() if kind in name)


@pytest.fixture(scope="module", params=[s.SREMDClassifier, s.L2EMGClassifier])
def classifier(request, network, textures):
    tiles, labels = textures
    return request.param(network=network).fit(tiles[::4], labels[::4])


def test_a_classifier_predicts_from_one_pass(classifier, textures, passes):
    tiles, labels = textures
    assert share(classifier, "network") > 0.1
    assert classifier.score(tiles[1::2], labels[1::2]) > 0.8
    assert len(passes) == len(tiles[1::2])


def test_a_saved_classifier_holds_its_network_once(classifier, textures):
    graph = classifier.pipelines_["grey network"][0].network_["graph"]
    joblib.dump(classifier, stream := io.BytesIO())
    assert stream.getvalue().count(graph) == 1
    assert b"skl2emg._" not in stream.getvalue()
    loaded = pickle.loads(pickle.dumps(classifier))
    tiles = textures[0][:3]
    assert_allclose(
        loaded.decision_function(tiles[2:]), classifier.decision_function(tiles)[2:], 1e-4
    )


def test_evidence_sums_to_the_score_and_finds_its_texture(classifier, textures):
    tiles, labels = textures
    image = np.hstack([tiles[1], tiles[-1]])
    evidence = s.class_evidence(classifier, image, labels[1])
    assert_allclose(evidence.sum(), classifier.decision_function([image])[0, 0], atol=1e-4)
    assert evidence[:, :64].sum() > evidence[:, 64:].sum()


def test_an_unknown_image_is_not_typical(classifier, rng):
    assert classifier.score_samples([rng.integers(0, 256, (64, 64), np.uint8)]) == [0]


def test_a_wider_field_keeps_its_magnification_and_a_small_one_is_enlarged(
    network, textures, passes
):
    tiles, labels = textures
    model = s.SREMDClassifier(network=network).fit(tiles[::8], labels[::8])
    passes.clear()
    model.predict([np.tile(tiles[1], (2, 3))])
    model.predict([tiles[1][:20, :20]])
    assert passes == [(1, 128, 192), (1, 64, 64)]


def test_a_model_of_colours_takes_grey_images_as_a_model_of_greys_does(network, textures, passes):
    tiles, labels = textures
    colours = tinted(tiles)
    greys = [image @ [0.299, 0.587, 0.114] for image in colours]
    # With one image a class, both keep the default blend.
    model = s.SREMDClassifier(network=network).fit(colours[::8], labels[::8])
    expected = clone(model).fit(greys[::8], labels[::8]).decision_function(greys[1::4])
    passes.clear()
    assert_allclose(model.decision_function(greys[1::4]), expected, atol=0.01)
    model.predict(colours[:1])
    assert [shape[0] for shape in passes] == [1] * len(expected) + [3]


def unseen_bands(rng, labels):
    """Return images whose classes differ only in what the mean of two bands hides."""
    images = rng.normal(0.5, 0.1, (len(labels), 48, 48, 6))
    shifts = 0.1 * labels[:, None, None]
    images[..., 4] += shifts
    images[..., 5] -= shifts
    return list(images)


def test_bands_that_the_network_cannot_see_still_count(network, rng):
    labels = np.arange(24) % 2
    images = unseen_bands(rng, labels)
    model = s.SREMDClassifier(network=network)
    assert model.fit(images[:8], labels[:8]).score(images[8:], labels[8:]) == 1
    # They count even where no image can be held out to show it.
    assert share(model.fit(images[:2], labels[:2]), "spectral") > 0.4
    nearest = s.ImageRetriever(network=network).fit(images).kneighbors(None, 1, False)
    assert np.mean(labels[nearest[:, 0]] == labels) > 0.9


def test_the_regressor(network, rng):
    contrasts = rng.uniform(0.02, 0.15, 30)
    images = [rng.normal(0.5, contrast, (48, 48)) for contrast in contrasts]
    model = s.SREMDRegressor(network=network).fit(images[:20], contrasts[:20])
    assert model.score(images[20:], contrasts[20:]) > 0.9


def test_the_vectorizer(network, textures):
    tiles, labels = textures
    model = s.ImageVectorizer(4, network=network)
    vectors = model.fit_transform(tinted(tiles))
    assert share(model, "network") > 0.5
    assert_allclose(model.transform(tinted(tiles[:2])), vectors[:2], atol=1e-4)
    distances = np.linalg.norm(vectors[:, None] - vectors, axis=2)
    assert np.mean(labels[np.argsort(distances)[:, 1]] == labels) > 0.8


@pytest.fixture(scope="module")
def many_tiles():
    tiles, labels = s.datasets.load_textures(64)
    return list(tiles[::4]), labels[::4]


@pytest.fixture(scope="module")
def quick_network(tmp_path_factory):
    return tiny_networks.convolutional(tmp_path_factory.mktemp("network") / "net.onnx")


def test_the_retriever_against_its_definition(quick_network, many_tiles):
    tiles, labels = many_tiles
    retriever = s.ImageRetriever(network=quick_network).fit(tiles)
    # Two layers give the last one's mean twice: as itself, and as the summary.
    maps = s.NetworkFeatures(quick_network).fit_transform(tiles)
    means = np.array([np.mean(one, axis=(0, 1), dtype=float) for one in map(np.asarray, maps)])
    points = normalize(means - means.mean(axis=0))
    plain = clone(retriever).set_params(local_scaling=False).fit(tiles).pairwise_distances()
    assert_allclose(plain, cdist(points, points), atol=1e-3)

    pulled = []
    for point in points:
        # 48 landmarks allow three neighbours.
        *near, first_out = np.argsort(-points @ point)[:4]
        weights = (points[near] - points[first_out]) @ point
        pulled.append(point + 4 * np.average(points[near], axis=0, weights=weights))
    distances = retriever.pairwise_distances()
    assert_allclose(distances, cdist(normalize(pulled), normalize(pulled)), atol=0.01)
    assert s.metrics.mean_average_precision(distances, labels) > 0.6

    found, indices = retriever.kneighbors(tiles[5:7], 4)
    assert indices.tolist() == np.argsort(distances[5:7])[:, :4].tolist()
    assert found[:, 0].tolist() == [0, 0]


def test_a_retriever_that_starts_with_one_grey_image_grows_and_is_saved(quick_network, many_tiles):
    images = [many_tiles[0][0] / 255, *tinted(many_tiles[0][1:])]
    whole = s.ImageRetriever(network=quick_network).fit(images[:-2])
    grown = clone(whole).fit(images[:1])
    assert grown.kneighbors(images[:2], 1)[1].tolist() == [[0], [0]]
    grown.partial_fit(images[1:-2])
    assert_allclose(grown.pairwise_distances(), whole.pairwise_distances(), atol=1e-3)

    # So few more images leave the others where they are.
    grown.partial_fit(images[-2:])
    assert_allclose(
        grown.pairwise_distances()[-2:, :-2], whole.pairwise_distances(images[-2:]), atol=1e-3
    )
    data = pickle.dumps(grown)
    assert b"skl2emg._" not in data
    assert_allclose(pickle.loads(data).pairwise_distances(), grown.pairwise_distances(), atol=1e-9)


def test_a_retriever_takes_a_network_or_extractors(quick_network, textures):
    with pytest.raises(ValueError, match="not both"):
        s.ImageRetriever(s.MixtureExtractor(), network=quick_network).fit(textures[0])
