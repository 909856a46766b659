import pickle
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import oracles
import pipelines
import pytest
from interrupts import interrupted
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.pipeline import make_pipeline
from synthetic import grains

import skl2emg as s
from skl2emg._matching import _index, _measures, _whitening
from skl2emg.metrics import mean_average_precision


@pytest.mark.parametrize(
    "settings", [{}, {"lam": 1.0}, {"lam": 1e-6}, {"theta": 0.5}, {"measure": "emd"}]
)
@pytest.mark.parametrize("tight", [True, False])
def test_the_bound_is_below_the_distance(rng, settings, tight):
    mixtures = oracles.mixtures(rng, 60, sizes=(1, 2, 5, 7))
    step = s.MixtureDistance(**settings)
    distances, bounds = (
        step.fit_transform(mixtures),
        step._index.lower_bounds(step._index.prepared, tight),
    )
    assert (bounds <= distances).all()
    assert bounds.mean() > 0.1 * distances.mean()


@pytest.mark.parametrize(
    "settings", [{}, {"theta": 0.5}, {"measure": "match-kl"}, {"local_scaling": True}]
)
def test_neighbours_are_those_of_an_exhaustive_search(rng, settings):
    mixtures, queries = oracles.mixtures(rng, 600), oracles.mixtures(rng, 40, diagonal=True)
    retriever = s.ImageRetriever(**settings).fit(mixtures[:400])
    retriever.partial_fit(mixtures[400:580]).partial_fit(mixtures[580:])
    for X in (queries, None):
        distances = retriever.pairwise_distances(X)
        if X is None:
            np.fill_diagonal(distances, np.inf)
        found, indices = retriever.kneighbors(X, 7)
        assert_allclose(found, np.sort(distances, axis=1)[:, :7], atol=1e-9)
        assert_allclose(np.take_along_axis(distances, indices, axis=1), found, atol=1e-9)


def test_a_varied_collection_needs_no_tight_bounds(rng, monkeypatch):
    # A hundred kinds of mixture, whose points have more dimensions than the centroids keep.
    mixtures = [
        s.Mixture(kind.weights, rng.normal(kind.means, 0.01), kind.covariances)
        for kind in oracles.mixtures(rng, 100, 12) * 6
    ]
    monkeypatch.delattr(_index, "ComponentBounds")
    retriever = s.ImageRetriever().fit(mixtures[20:])
    distances = retriever.pairwise_distances(mixtures[:20])
    assert_allclose(retriever.kneighbors(mixtures[:20], 3)[0], np.sort(distances)[:, :3])


def test_most_pairs_are_never_solved(rng, monkeypatch):
    retriever = s.ImageRetriever().fit(oracles.mixtures(rng, 1000, 6))
    solved = []
    transport = _measures.transport
    monkeypatch.setattr(
        _measures,
        "transport",
        lambda a, b, *rest: solved.append(len(b.starts) - 1) or transport(a, b, *rest),
    )
    retriever.kneighbors(oracles.mixtures(rng, 5, 6))
    assert 0 < sum(solved) < 1000


def test_added_files_are_found_by_name(texture_files):
    paths, labels = texture_files
    retriever = s.ImageRetriever().fit(paths[::2])
    retriever.partial_fit(paths[1::2])
    distances, indices = retriever.kneighbors(paths, 2)
    assert [retriever.names_[k] for k in indices[:, 0]] == paths
    assert not distances[:, 0].any()
    assert_array_equal(np.r_[labels[::2], labels[1::2]][indices[:, 1]], labels)
    with pytest.raises(ValueError, match="from 1 to 23"):
        retriever.kneighbors(n_neighbors=24)


def test_an_extractor_may_learn_a_metric(textures):
    extractor = make_pipeline(
        *pipelines.descriptor_steps(), s.MixtureExtractor(2), s.SREMDMetricLearner()
    )
    retriever = s.ImageRetriever(extractor).fit(*textures)
    assert retriever.distances_[0].metric_.matrix.shape == (33, 33)
    assert_allclose(
        retriever.pairwise_distances(),
        s.MixtureDistance().fit_transform(extractor.fit_transform(*textures)),
    )


def grey(image):
    return np.asarray(Image.fromarray(image).convert("L"))


@pytest.fixture(scope="module")
def indexed():
    """Colour textures, class by class, and a retriever of them all."""
    rng = np.random.default_rng(0)
    labels = np.arange(8).repeat(8)
    images = [grains(rng, label) for label in labels]
    return images, labels, s.ImageRetriever().fit(images)


def test_whitening_anew_equals_whitening_the_descriptors(rng):
    clouds = [rng.normal(size=(50, 3)) @ rng.normal(size=(3, 3)) + k for k in range(4)]

    def summary(points):
        return s.Mixture([1], [points.mean(axis=0)], [np.cov(points.T, bias=True) + np.eye(3) / 10])

    mixtures = list(map(summary, clouds))
    whitening = _whitening.learn_whitening(mixtures, 0.1)
    white = [(points - whitening.mean) @ whitening.matrix for points in clouds]
    assert_allclose(np.cov(np.concatenate(white).T, bias=True), np.eye(3), atol=1e-9)
    for ours, expected in zip(whitening(mixtures), map(summary, white)):
        assert_allclose(ours.means, expected.means)
        assert_allclose(ours.covariances, expected.covariances, atol=1e-9)
    assert_allclose(whitening.inverse()(whitening(mixtures))[2].means, mixtures[2].means)


@pytest.mark.parametrize("start", ["one class", "one grey image", "one blank image"])
def test_the_first_batch_does_not_decide_the_quality(indexed, start):
    images, labels, at_once = indexed
    first = {
        "one class": [],
        "one grey image": [grey(grains(np.random.default_rng(1), 6))],
        "one blank image": [np.full((40, 40), 128, np.uint8)],
    }[start]
    retriever = s.ImageRetriever().fit(first) if first else s.ImageRetriever()
    for batch in np.split(np.array(images), [8, 9, 24, 26, 50, 62]):
        retriever = pickle.loads(pickle.dumps(retriever.partial_fit(batch)))
    distances = retriever.pairwise_distances()[len(first) :, len(first) :]
    expected = mean_average_precision(at_once.pairwise_distances(), labels)
    assert 0.5 < expected < 0.97
    assert mean_average_precision(distances, labels) > expected - 0.02


def test_grey_queries_do_as_well_as_in_a_grey_index(indexed, rng):
    images, labels, retriever = indexed
    truth = np.arange(16) % 8
    queries = [grey(grains(rng, label)) for label in truth]
    in_grey = s.ImageRetriever().fit(list(map(grey, images))).pairwise_distances(queries)
    expected = mean_average_precision(in_grey, labels // 2, truth // 2)
    for stored in (queries, [np.dstack([query] * 3) for query in queries]):
        distances = retriever.pairwise_distances(stored)
        assert mean_average_precision(distances, labels // 2, truth // 2) > expected - 0.02


def test_an_index_of_grey_and_colour_is_searched_exactly(indexed):
    images, _, retriever = indexed
    retriever = deepcopy(retriever).partial_fit([grey(images[3]), images[5][::-1], grey(images[9])])
    for X in ([images[3], grey(images[9]), images[40]], None):
        distances = retriever.pairwise_distances(X)
        if X is None:
            assert_allclose(distances, distances.T, atol=1e-6)
            np.fill_diagonal(distances, np.inf)
        found, indices = retriever.kneighbors(X, 5)
        assert_allclose(found, np.sort(distances, axis=1)[:, :5], atol=1e-6)
        assert_allclose(np.take_along_axis(distances, indices, axis=1), found, atol=1e-6)
    assert list(indices[[3, 64, 66], 0]) == [64, 3, 9]


def test_a_small_region_of_a_large_frame_is_not_shrunk(indexed):
    images, _, retriever = indexed
    frame = np.ma.masked_all((1500, 1100, 3), np.uint8)
    frame[700:748, 20:68] = images[20]
    distances, indices = retriever.kneighbors([frame], 1)
    assert indices.item() == 20
    assert distances.item() < 1e-6


@pytest.mark.parametrize(("indexed_side", "query_side"), [(96, 400), (256, 128)])
def test_another_field_at_the_same_magnification_is_found(rng, indexed_side, query_side):
    labels = np.repeat([0, 2, 6], 5)
    images = [grey(grains(rng, label, indexed_side)) for label in labels]
    queries = [grey(grains(rng, label, query_side)) for label in (0, 2, 6)]
    nearest = s.ImageRetriever(max_side=128).fit(images).kneighbors(queries, 1)[1]
    assert list(labels[nearest[:, 0]]) == [0, 2, 6]


def test_the_same_view_at_a_higher_resolution_is_found(rng):
    labels = np.repeat([0, 2, 6], 5)
    images = [grey(grains(rng, label, 64)) for label in labels]
    queries = [Image.fromarray(image).resize((192, 192)) for image in images[::5]]
    nearest = s.ImageRetriever(max_side=64).fit(images).kneighbors(queries, 1)[1]
    assert list(nearest[:, 0]) == [0, 5, 10]


def test_there_is_one_least_size(indexed, rng):
    retriever = indexed[2]
    fitting = [rng.integers(256, size=(*shape, 3), dtype="u1") for shape in [(16, 16), (16, 900)]]
    assert np.isfinite(retriever.pairwise_distances(fitting)).all()
    for side in (3, 11, 15):
        with pytest.raises(ValueError, match=f"Image 1 is {side}x16 pixels;.* at least 16x16.$"):
            retriever.kneighbors([fitting[0], fitting[0][:side]])


def test_bands_may_come_first(indexed):
    images = np.array(indexed[0][::22])
    bands_first = s.ImageRetriever(channel_axis=0).fit(images.transpose(0, 3, 1, 2))
    expected = s.ImageRetriever().fit(images).pairwise_distances()
    assert_allclose(bands_first.pairwise_distances(), expected, atol=1e-6)


def test_many_bands_may_follow_a_grey_image(rng):
    images = [rng.random((24, 24, 12)) * rng.random(12) for _ in range(4)]
    retriever = s.ImageRetriever().fit([rng.random((24, 24))]).partial_fit(images)
    assert list(retriever.kneighbors(images, 1)[1][:, 0]) == [1, 2, 3, 4]
    with pytest.raises(ValueError, match="Image 0 has 3 bands, but other images have 12"):
        retriever.partial_fit([rng.random((24, 24, 3))])


def test_a_failed_fit_leaves_the_old_index(indexed):
    images, _, retriever = indexed
    retriever = deepcopy(retriever)
    for method in (retriever.fit, retriever.partial_fit):
        with pytest.raises(ValueError, match="at least 16x16"):
            method([images[0], images[1][:9]])
    assert_allclose(retriever.pairwise_distances(), indexed[2].pairwise_distances(), atol=1e-6)


@pytest.mark.parametrize("n_added", [1, 20])
def test_an_interrupt_leaves_the_old_index_or_the_new(rng, n_added):
    old = s.ImageRetriever(local_scaling=True).fit(oracles.mixtures(rng, 30))
    added = oracles.mixtures(rng, n_added)
    expected = {30: old, 30 + n_added: deepcopy(old).partial_fit(added)}
    sizes = set()
    for retriever in interrupted(old, lambda one: one.partial_fit(added)):
        sizes.add(retriever.n_samples_fit_)
        assert_allclose(retriever.kneighbors(), expected[retriever.n_samples_fit_].kneighbors())
    assert sizes == set(expected)


def test_queries_from_another_thread_see_a_whole_index(rng):
    batches = [oracles.mixtures(rng, 3) for _ in range(25)]
    queries = oracles.mixtures(rng, 2)
    serial = s.ImageRetriever(local_scaling=True)
    expected = [serial.partial_fit(batch).pairwise_distances(queries) for batch in batches]
    shared = s.ImageRetriever(local_scaling=True).fit(batches[0])
    with ThreadPoolExecutor(1) as pool:
        adding = pool.submit(lambda: [shared.partial_fit(batch) for batch in batches[1:]])
        seen = [shared.pairwise_distances(queries)]
        while not adding.done():
            seen.append(shared.pairwise_distances(queries))
    assert len(adding.result()) == 24
    for distances in seen:
        assert_allclose(distances, expected[distances.shape[1] // 3 - 1])
