from functools import partial

import numpy as np
import oracles
import ot
import pipelines
import pytest
from interrupts import interrupted
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import skl2emg as s
from skl2emg._matching import MEASURES


def clusters(rng, sizes, n=4):
    means, covariances = oracles.gaussians(rng, len(sizes), n)
    return np.concatenate(
        [rng.multivariate_normal(6 * m + 50, c, k) for m, c, k in zip(means, covariances, sizes)]
    )


def reference(measure, a, b, step):
    if measure in ("sr-emd", "emd"):
        ground = (
            oracles.spd_distance
            if step.theta is None
            else partial(oracles.product_distance, theta=step.theta)
        )
        cost, scale = oracles.between(ground, a, b), step.cost_scale_
        return (
            ot.emd2(a.weights, b.weights, cost)
            if measure == "emd"
            else scale * s.sr_emd(a.weights, b.weights, cost / scale, step.lam)
        )
    if measure == "emd-kl":
        return ot.emd2(
            a.weights,
            b.weights,
            oracles.between(lambda f, g: oracles.kl(f, g) + oracles.kl(g, f), a, b),
        )
    if measure == "match-kl":
        ways = [
            x.weights
            @ (oracles.between(oracles.kl, x, y) + np.log(x.weights[:, None] / y.weights)).min(
                axis=1
            )
            for x, y in [(a, b), (b, a)]
        ]
        return max(np.mean(ways), 0)

    def similarity(f, g, gamma=1 / step.cost_scale_):
        widened, gap = np.eye(3) + 2 * gamma * (f[1] + g[1]), f[0] - g[0]
        return np.exp(-gamma * gap @ np.linalg.solve(widened, gap)) / np.sqrt(
            np.linalg.det(widened)
        )

    blocks = [[oracles.between(similarity, x, y) for y in (a, b)] for x in (a, b)]
    signed = np.r_[a.weights, -b.weights]
    return np.sqrt(signed @ np.block(blocks) @ signed)


@pytest.mark.parametrize(
    ("measure", "theta"), [*((m, None) for m in MEASURES), ("sr-emd", 0.3), ("emd", 0.7)]
)
@pytest.mark.parametrize(
    ("diagonal_train", "diagonal_test"),
    [(False, False), (True, True), (True, False), (False, True)],
)
def test_measures_match_their_formulas(rng, measure, theta, diagonal_train, diagonal_test):
    train = oracles.mixtures(rng, 3, diagonal=diagonal_train)
    test = oracles.mixtures(rng, 2, diagonal=diagonal_test)
    step = s.MixtureDistance(measure, theta=theta).fit(train)
    assert_allclose(
        step.transform(test),
        [[reference(measure, a, b, step) for b in train] for a in test],
        rtol=1e-8,
    )


@pytest.mark.parametrize("measure", MEASURES)
def test_every_measure_serves_neighbours_and_svc(textures, measure):
    mixtures = make_pipeline(
        *pipelines.descriptor_steps(), s.MixtureExtractor(2, pca_components=6)
    ).fit_transform(textures[0])
    step = s.MixtureDistance(measure)
    for last in (
        [KNeighborsClassifier(1, metric="precomputed")],
        [s.ExponentialKernel(), SVC(C=100, kernel="precomputed")],
    ):
        assert cross_val_score(make_pipeline(step, *last), mixtures, textures[1], cv=2).mean() > 0.8


@pytest.mark.parametrize("theta", [None, 0.4])
def test_a_copy_or_a_permutation_is_at_distance_zero(rng, theta):
    train = [
        s.Mixture(m.weights, m.means + 300, m.covariances) for m in oracles.mixtures(rng, 150, 6)
    ]
    step = s.MixtureDistance(theta=theta)
    distances = step.fit_transform(train)
    assert_array_equal(distances, distances.T)
    permuted = step.transform(
        [s.Mixture(m.weights[::-1].astype("f4"), m.means[::-1], m.covariances[::-1]) for m in train]
    )
    assert permuted.min() >= 0
    assert permuted.diagonal().max() < 1e-7 * distances.mean()
    assert_allclose(permuted, distances, atol=1e-6)


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
def test_scikit_learn_mixtures_are_accepted(rng, covariance_type):
    model = GaussianMixture(2, covariance_type=covariance_type, random_state=0).fit(
        clusters(rng, [50, 80], 2)
    )
    full = {"full": model.covariances_, "tied": [model.covariances_] * 2}.get(covariance_type)
    ours = s.Mixture(
        model.weights_,
        model.means_,
        [c * np.eye(2) for c in model.covariances_] if full is None else full,
    )
    assert s.MixtureDistance().fit([ours]).transform([model]).item() < 1e-9


@pytest.mark.parametrize(
    "bad",
    [
        s.Mixture([-0.5, 1.5], np.zeros((2, 3)), np.ones((2, 3))),
        s.Mixture([np.nan], np.zeros((1, 3)), np.ones((1, 3))),
        s.Mixture([0], np.zeros((1, 3)), np.ones((1, 3))),
        s.Mixture([1], np.zeros((1, 3)), [np.ones((3, 3)) - np.eye(3)]),
        s.Mixture([1], np.zeros((1, 3)), [[1, 0, 1]]),
        s.Mixture([1], [[0, np.nan, 0]], np.ones((1, 3))),
        s.Mixture([1], np.zeros((1, 4)), np.ones((1, 4))),
        s.Mixture([1, 1], np.zeros((1, 3)), np.ones((1, 3))),
    ],
)
def test_a_bad_mixture_is_named(rng, bad):
    with pytest.raises(ValueError, match="Mixture 2 is not valid"):
        s.SREMDKernel().fit([*oracles.mixtures(rng, 2), bad])


def test_plan_gives_the_flows_of_the_fitted_problem(rng):
    a, b = mixtures = oracles.mixtures(rng, 2)
    step = s.MixtureDistance(lam=0.1).fit(mixtures)
    cost = oracles.between(oracles.spd_distance, a, b) / step.cost_scale_
    assert_allclose(step.plan(a, b), s.sr_emd_plan(a.weights, b.weights, cost, 0.1), atol=1e-9)


def test_adding_mixtures_keeps_the_scale_and_changes_no_earlier_index(rng):
    first, more = oracles.mixtures(rng, 5, diagonal=True), oracles.mixtures(rng, 4)
    step = s.MixtureDistance().fit(first)
    before = step.transform(more)
    held_by_a_query = step._index
    after = step.partial_fit(more).transform(more)
    assert_allclose(after[:, :5], before, atol=1e-9)
    assert_allclose(after[:, 5:].diagonal(), 0, atol=1e-7)
    assert len(held_by_a_query.mixtures) == held_by_a_query.prepared.size == 5
    assert len(step.get_feature_names_out()) == 9


@pytest.mark.parametrize(
    ("step", "method"),
    [
        (s.MixtureDistance(), "partial_fit"),
        (s.MixtureDistance(), "fit_transform"),
        (s.SREMDKernel(), "fit"),
        (s.SREMDNystroem(), "fit"),
    ],
)
def test_an_interrupt_leaves_the_old_model_or_the_new(rng, step, method):
    first, more, queries = (oracles.mixtures(rng, count) for count in (4, 3, 2))
    old = clone(step).fit(first).transform(queries)
    getattr(new := clone(step).fit(first), method)(more)
    outcomes = set()
    for fitted in interrupted(clone(step).fit(first), lambda one: getattr(one, method)(more)):
        result = fitted.transform(queries)
        is_old = result.shape == old.shape
        assert_allclose(result, old if is_old else new.transform(queries), atol=1e-9)
        assert len(fitted.get_feature_names_out()) == result.shape[1]
        outcomes.add(is_old)
    assert outcomes == {False, True}
