import numpy as np
import oracles
import pipelines
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline

import skl2emg as s
from skl2emg._matching import _measures


@pytest.mark.parametrize(
    "settings", [{}, {"lam": 1.0}, {"lam": 1e-6}, {"theta": 0.5}, {"measure": "emd"}]
)
def test_the_bound_is_below_the_distance(rng, settings):
    mixtures = oracles.mixtures(rng, 60, sizes=(1, 2, 5, 7))
    step = s.MixtureDistance(**settings)
    distances, bounds = step.fit_transform(mixtures), step._index.lower_bounds()(step._index.side)
    assert (bounds <= distances).all()
    assert bounds.mean() > 0.1 * distances.mean()


@pytest.mark.parametrize(
    "settings", [{}, {"theta": 0.5}, {"measure": "match-kl"}, {"local_scaling": True}]
)
def test_neighbours_are_those_of_an_exhaustive_search(rng, settings):
    mixtures, queries = oracles.mixtures(rng, 600), oracles.mixtures(rng, 40, diagonal=True)
    retriever = s.ImageRetriever(**settings).fit(mixtures[:400]).partial_fit(mixtures[400:])
    for X in (queries, None):
        distances = retriever.pairwise_distances(X)
        if X is None:
            np.fill_diagonal(distances, np.inf)
        found, indices = retriever.kneighbors(X, 7)
        assert_allclose(found, np.sort(distances, axis=1)[:, :7], atol=1e-9)
        assert_allclose(np.take_along_axis(distances, indices, axis=1), found, atol=1e-9)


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


def test_adding_images_changes_no_earlier_distance(texture_files):
    paths, labels = texture_files
    retriever = s.ImageRetriever().fit(paths[::2])
    before = retriever.pairwise_distances(paths[:3])
    retriever.partial_fit(paths[1::2])
    assert_allclose(retriever.pairwise_distances(paths[:3])[:, :12], before, atol=1e-9)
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
    assert retriever.distances_[0].metric_.matrix.shape == (21, 21)
    assert_allclose(
        retriever.pairwise_distances(),
        s.MixtureDistance().fit_transform(extractor.fit_transform(*textures)),
    )
