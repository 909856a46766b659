from functools import partial

import numpy as np
import oracles
import ot
import pipelines
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime
from sklearn.base import clone
from sklearn.decomposition import KernelPCA
from sklearn.kernel_ridge import KernelRidge
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, SVR, OneClassSVM

import skl2emg as s
from skl2emg._matching._index import MEASURES, MixtureIndex
from skl2emg._matching._learning import PairObjective
from skl2emg.geometry import GroundDistance
from skl2emg.metrics import mean_average_precision


def clusters(rng, sizes, n=4):
    means, covariances = oracles.gaussians(rng, len(sizes), n)
    return np.concatenate(
        [rng.multivariate_normal(6 * m + 50, c, k) for m, c, k in zip(means, covariances, sizes)]
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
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


def two_classes(rng, count=40):
    """The first feature tells the classes apart, and the others are loud noise."""
    labels = np.arange(count) % 2
    shift = [np.r_[0.4 * label, rng.normal(0, 0.7, 2)] for label in labels]
    return [
        s.Mixture(
            [0.4, 0.6],
            x + rng.normal(0, 0.05, (2, 3)),
            np.exp(rng.normal(0, 0.05, (2, 3)) + x * [0, 1, 1]),
        )
        for x in shift
    ], labels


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


def indefinite(rng):
    corners = [[1, 1], [1, -1], [-1, 1], [-1, -1]]
    return [s.Mixture(rng.dirichlet(np.ones(4)), corners, np.ones((4, 2))) for _ in range(90)]


def test_the_repair_is_symmetric_and_the_same_for_test_rows(rng):
    mixtures = indefinite(rng)
    raw, kernel = s.SREMDKernel(0.3, psd=False).fit_transform(mixtures), s.SREMDKernel(0.3)
    values, vectors = np.linalg.eigh(raw)
    assert values[0] < -1e-3
    repaired = kernel.fit_transform(mixtures)
    assert_allclose(repaired, (vectors * np.maximum(values, 0)) @ vectors.T, atol=1e-9)
    assert_array_equal(repaired, repaired.T)
    assert_array_equal(clone(kernel).fit(mixtures).transform(mixtures), repaired)
    assert_allclose(kernel.transform(mixtures[:7]), repaired[:7], atol=1e-9)


def test_the_kernel_is_the_two_steps_in_one(rng):
    train, test = oracles.mixtures(rng, 20), oracles.mixtures(rng, 4)
    two = make_pipeline(s.MixtureDistance(), s.ExponentialKernel(0.7)).fit(train)
    assert_allclose(s.SREMDKernel(0.7).fit(train).transform(test), two.transform(test), atol=1e-9)


def test_scales_ignore_the_order_and_the_size_of_costs(rng):
    train, test, order = oracles.mixtures(rng, 100), oracles.mixtures(rng, 3), rng.permutation(100)
    kernel = s.SREMDKernel()(test, train)
    assert_allclose(s.SREMDKernel()(test, [train[k] for k in order]), kernel[:, order], atol=1e-12)
    larger = [
        s.Mixture(m.weights, m.means, m.covariances, GroundDistance(matrix=1e6 * np.eye(4)))
        for m in train
    ]
    assert_allclose(s.SREMDKernel()(test, larger), kernel, atol=1e-9)


def test_the_callable_is_the_transformer_without_repair(rng):
    mixtures, labels = two_classes(rng)
    kernel = s.SREMDKernel(3.0, theta=0.6)
    assert_array_equal(
        kernel(mixtures[:5], mixtures),
        clone(kernel).set_params(psd=False).fit(mixtures).transform(mixtures[:5]),
    )
    assert not hasattr(kernel, "scale_")
    search = GridSearchCV(
        SVC(C=100, kernel=s.SREMDKernel()), {"kernel__gamma": [1e-9, 1]}, cv=2
    ).fit(mixtures, labels)
    assert search.best_params_ == {"kernel__gamma": 1}


def test_the_callable_ends_a_pipeline(textures):
    pipeline = make_pipeline(*pipelines.matching()[:-1], SVC(kernel=s.SREMDKernel()))
    assert cross_val_score(pipeline, *textures, cv=2).mean() > 0.9


def test_one_training_mixture_has_a_scale(rng):
    single = s.Mixture([1], [[0, 0, 0]], [[1, 1, 1]])
    for train in ([single], oracles.mixtures(rng, 1) * 3):
        row = s.SREMDKernel().fit(train).transform([train[0], *oracles.mixtures(rng, 1)])[:, 0]
        assert row[0] == pytest.approx(1)
        assert 0 < row[1] < 1


@pytest.mark.parametrize("last", [SVC, SVR, KernelRidge, KernelPCA, OneClassSVM])
def test_kernel_methods_work_on_indefinite_data(rng, last):
    mixtures = indefinite(rng)
    y = np.array([m.weights @ m.means[:, 0] > 0 for m in mixtures], int)
    pipeline = make_pipeline(s.SREMDKernel(0.3), last(kernel="precomputed")).fit(mixtures, y)
    if last is KernelPCA:
        assert_allclose(
            pipeline.transform(mixtures[:9]), pipeline.transform(mixtures)[:9], atol=1e-6
        )
    elif last is OneClassSVM:
        assert pipeline.predict([s.Mixture([1], [[30, 0]], [[1, 1]])]) == -1
    else:
        assert ((pipeline.predict(mixtures) > 0.5) == y).mean() > 0.85


def test_landmark_features_approximate_the_kernel(rng):
    mixtures = oracles.mixtures(rng, 30, sizes=[1])
    features = s.SREMDNystroem(30).fit_transform(mixtures)
    assert_allclose(features @ features.T, s.SREMDKernel().fit_transform(mixtures), atol=1e-6)


def test_plan_gives_the_flows_of_the_fitted_problem(rng):
    a, b = mixtures = oracles.mixtures(rng, 2)
    step = s.MixtureDistance(lam=0.1).fit(mixtures)
    cost = oracles.between(oracles.spd_distance, a, b) / step.cost_scale_
    assert_allclose(step.plan(a, b), s.sr_emd_plan(a.weights, b.weights, cost, 0.1), atol=1e-9)


@pytest.mark.parametrize("ground", [GroundDistance("spd"), GroundDistance("product")])
def test_learning_gradients_match_finite_differences(rng, ground):
    pairs = np.array([(i, j) for i in range(7) for j in range(i)])
    index = MixtureIndex(oracles.mixtures(rng, 7), "sr-emd", ground, 0.05)
    objective = PairObjective(index, ground, 0.05, pairs, rng.random(len(pairs)) < 0.4, 0.01)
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
