import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from synthetic import two_classes

import skl2emg as s
from skl2emg._matching._index import Comparison, MixtureIndex
from skl2emg._matching._learning import PairObjective
from skl2emg.geometry import GroundDistance
from skl2emg.metrics import mean_average_precision


@pytest.mark.parametrize("ground", [GroundDistance("spd"), GroundDistance("product")])
def test_learning_gradients_match_finite_differences(rng, ground):
    pairs = np.array([(i, j) for i in range(7) for j in range(i)])
    index = MixtureIndex(oracles.mixtures(rng, 7), Comparison("sr-emd", ground, 0.05))
    objective = PairObjective(index, pairs, rng.random(len(pairs)) < 0.4, 0.01)
    point = np.r_[
        objective.start + rng.uniform(-0.3, 0.3, len(objective.start)), np.log(index.scale)
    ]

    def solved(parameters):
        return objective.loss(parameters, objective.solve(parameters), parameters)

    assert_allclose(solved(point)[1], approx_fprime(point, lambda p: solved(p)[0], 1e-7), atol=1e-5)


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
    mixtures, y = two_classes(rng, 16)
    pairs = np.argwhere(np.tri(16, k=-1))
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
    for y in ([0, 1, 2, 3], [0, 0, 0, 0]):
        with pytest.raises(ValueError, match="two classes"):
            s.SREMDMetricLearner().fit(mixtures, y)
