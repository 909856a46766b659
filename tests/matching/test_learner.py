import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from sklearn.metrics import average_precision_score
from synthetic import two_classes

import skl2emg as s
from skl2emg._matching._index import Comparison, MixtureIndex
from skl2emg._matching._learning import PairObjective
from skl2emg._matching._ranking import (
    average_precisions,
    lists_of_labels,
    lists_of_pairs,
    ranking_loss,
)
from skl2emg.geometry import GroundDistance
from skl2emg.metrics import mean_average_precision


@pytest.mark.parametrize("ground", [GroundDistance("spd"), GroundDistance("product")])
def test_learning_gradients_match_finite_differences(rng, ground):
    index = MixtureIndex(oracles.mixtures(rng, 7), Comparison("sr-emd", ground, 0.05))
    objective = PairObjective(index, lists_of_labels(np.arange(7) % 3, np.arange(7), 4, rng), 0.01)
    point = objective.start + rng.uniform(-0.3, 0.3, len(objective.start))

    def solved(parameters):
        return objective.loss(parameters, objective.solve(parameters), parameters)

    expected = approx_fprime(point, lambda p: solved(p)[0], 1e-7)
    assert np.abs(expected).max() > 1e-2
    assert_allclose(solved(point)[1], expected, atol=1e-5)


@pytest.mark.parametrize("odds", [1, 3])
def test_lists_score_as_the_rankings_that_they_stand_for(rng, odds):
    distances = rng.random((5, 12))
    alike = np.arange(12) < 6
    weights = np.where(alike, 1, odds)
    expected = [average_precision_score(alike, -row, sample_weight=weights) for row in distances]
    assert_allclose(average_precisions(distances, np.full(5, odds)), expected)


def test_the_loss_follows_the_ranking_and_not_the_spread(rng):
    odds = np.full(50, 4.0)
    noise = rng.normal(size=(50, 40))
    for gap in (0, 1, 3):
        logs = noise + gap * (np.arange(40) >= 20)
        loss = ranking_loss(logs, odds)[0]
        assert 1 - loss == pytest.approx(average_precisions(logs, odds).mean(), abs=0.05)
        assert ranking_loss(0.1 * logs + 7, odds)[0] == pytest.approx(loss)


def test_lists_hold_alike_pairs_of_members_and_then_unlike_ones(rng):
    labels = np.array([2, 0, 1, 0, 2, 0, 1, 3, 0])
    members = np.arange(1, 9)  # Without the first, classes 2 and 3 have one image each.
    pairs, odds = lists_of_labels(labels, members, 30, rng)
    queries = pairs[:, 0, 0]
    assert sorted(queries) == [1, 2, 3, 5, 6, 8]
    assert set(pairs.ravel()) == set(members)
    assert (pairs[..., 0] != pairs[..., 1]).all()
    assert ((labels[pairs[..., 0]] == labels[pairs[..., 1]]) == (np.arange(60) < 30)).all()
    assert_allclose(odds, np.where(labels[queries] == 0, 4 / 3, 6))


def test_lists_use_every_given_pair(rng):
    given = np.argwhere(np.tri(9, k=-1))
    similar = given.sum(axis=1) % 3 == 0
    pairs, odds = lists_of_pairs(given, similar, 3, rng)
    for half, kind in zip(np.split(pairs, 2, axis=1), (similar, ~similar)):
        assert_allclose(np.unique(half.reshape(-1, 2), axis=0), given[kind])
    assert_allclose(odds, 2)


def test_the_start_is_mostly_kept_when_labels_mean_nothing(rng):
    mixtures = oracles.mixtures(rng, 30)
    learners = [
        s.SREMDMetricLearner(max_iter=2).fit(mixtures, rng.permutation(30) % 3) for _ in range(8)
    ]
    kept = [learner for learner in learners if len(learner.loss_curve_) == 1]
    assert len(kept) >= 6
    assert_allclose(kept[0].metric_.matrix, np.eye(len(kept[0].metric_.matrix)))


def test_a_step_that_overshoots_leaves_a_usable_metric(rng):
    index = MixtureIndex(oracles.mixtures(rng, 6), Comparison("sr-emd", GroundDistance(), 0.05))
    objective = PairObjective(index, lists_of_labels(np.arange(6) % 2, np.arange(6), 2, rng), 0)
    far = 1000 * rng.normal(size=len(objective.start))
    loss, gradient = objective.loss(far, objective.solve(objective.start), objective.start)
    assert np.isfinite([loss, *gradient]).all()


def test_learning_helps_on_unseen_mixtures(rng):
    (train, y), (test, truth) = two_classes(rng), two_classes(rng)
    learner = s.SREMDMetricLearner().fit(train, y)
    before, after = (
        mean_average_precision(s.MixtureDistance().fit_transform(m), truth)
        for m in (test, learner.transform(test))
    )
    assert after > before + 0.15
    assert len(learner.loss_curve_) > 1
    assert (np.diff(learner.loss_curve_) < 0).all()
    assert np.trace(learner.metric_.matrix) == pytest.approx(4)


def test_learning_from_given_pairs_and_conflicts(rng):
    mixtures, y = two_classes(rng, 30)
    pairs = np.argwhere(np.tri(30, k=-1))
    learner = s.SREMDMetricLearner("product").fit(
        mixtures, pairs=pairs, similar=y[pairs[:, 0]] == y[pairs[:, 1]]
    )
    assert learner.metric_.theta < 0.4
    carrying = learner.transform(mixtures)
    assert_allclose(s.SREMDKernel()(carrying), s.SREMDKernel(theta=learner.metric_.theta)(mixtures))
    for step in (s.SREMDKernel(ground="spd"), s.SREMDKernel(theta=0.9), s.MixtureDistance("gqfd")):
        with pytest.raises(ValueError, match="learned"):
            step.fit(carrying)
    with pytest.raises(ValueError, match="Mixture 0 carries"):
        s.SREMDKernel().fit(mixtures).transform(carrying)


def test_learning_with_nothing_to_learn():
    mixtures = [s.Mixture([1], [[x]], [[1]]) for x in (0, 0.1, 9, 9.1)]
    assert_allclose(s.SREMDMetricLearner().fit(mixtures, [0, 0, 1, 1]).metric_.matrix, np.eye(2))
    few_pairs = s.SREMDMetricLearner("product").fit(
        mixtures, pairs=[[0, 2], [0, 1]], similar=[1, 0]
    )
    assert few_pairs.metric_.theta == 0.4
    assert s.SREMDMetricLearner("product").fit(mixtures[:1] * 12, [0, 1] * 6).metric_.theta == 0.4
    for y in ([0, 1, 2, 3], [0, 0, 0, 0]):
        with pytest.raises(ValueError, match="two classes"):
            s.SREMDMetricLearner().fit(mixtures, y)
