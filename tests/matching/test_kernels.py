import numpy as np
import oracles
import pipelines
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.cluster import DBSCAN, SpectralClustering
from sklearn.decomposition import KernelPCA
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import recall_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, SVR, LinearSVC, OneClassSVM
from synthetic import textures_of, two_classes

import skl2emg as s
from skl2emg.geometry import GroundDistance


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
    kernel = s.SREMDKernel(2)(test, train)
    assert_allclose(s.SREMDKernel(2)(test, [train[k] for k in order]), kernel[:, order], atol=1e-12)
    larger = [
        s.Mixture(m.weights, m.means, m.covariances, GroundDistance(matrix=1e6 * np.eye(4)))
        for m in train
    ]
    assert_allclose(s.SREMDKernel(2)(test, larger), kernel, atol=1e-9)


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
    features = s.SREMDNystroem(30, gamma=2).fit_transform(mixtures)
    assert_allclose(features @ features.T, s.SREMDKernel(2).fit_transform(mixtures), atol=1e-6)


ONE_CLASS = {
    "transformer": [s.SREMDKernel(), OneClassSVM(kernel="precomputed")],
    "two steps": [s.MixtureDistance(), s.ExponentialKernel(), OneClassSVM(kernel="precomputed")],
    "callable": [OneClassSVM(kernel=s.SREMDKernel())],
    "landmarks": [s.SREMDNystroem(), OneClassSVM(kernel="linear")],
    "few landmarks": [s.SREMDNystroem(30), OneClassSVM(kernel="linear")],
}


@pytest.mark.parametrize("nu", [0.1, 0.4])
@pytest.mark.parametrize("name", ONE_CLASS)
def test_a_one_class_svm_flags_about_nu_of_new_good_images(rng, name, nu):
    model = make_pipeline(*clone(ONE_CLASS[name]))
    model[-1].set_params(nu=nu)
    model.fit(textures_of(rng, [0] * 100))
    flagged = np.mean(model.predict(textures_of(rng, [0] * 300)) == -1)
    assert nu / 3 < flagged < nu + 0.12
    assert np.mean(model.predict(textures_of(rng, [1] * 30)) == -1) > 0.95


def test_a_defect_between_two_kinds_of_good_image_is_flagged(rng):
    model = make_pipeline(s.SREMDKernel(), OneClassSVM(kernel="precomputed", nu=0.1))
    model.fit(textures_of(rng, [0, 1] * 40, separation=1.5), np.ones(80))
    assert np.mean(model.predict(textures_of(rng, [0, 1] * 50, separation=1.5)) == -1) < 0.25
    assert (model.predict(textures_of(rng, [0] * 10, separation=0)) == -1).all()


def test_a_pipeline_with_a_memory_also_gets_the_kernel_for_one_class(rng, tmp_path):
    model = make_pipeline(*clone(ONE_CLASS["transformer"]), memory=str(tmp_path))
    model.set_params(oneclasssvm__nu=0.1).fit(textures_of(rng, [0] * 100))
    assert np.mean(model.predict(textures_of(rng, [0] * 100)) == -1) < 0.25


def test_the_kernel_for_one_class_is_valid_and_costs_svc_nothing(rng):
    y = np.arange(24) % 3
    train, test = textures_of(rng, y, 0.2), textures_of(rng, np.arange(150) % 3, 0.2)
    kernel = s.SREMDKernel("one-class")
    gram = kernel.fit_transform(train)
    assert_array_equal(gram, gram.T)
    assert np.linalg.eigvalsh(gram)[0] > -1e-8
    assert_allclose(kernel.transform(train[:5]), gram[:5], atol=1e-6)
    plain = make_pipeline(s.SREMDKernel(2), SVC(kernel="precomputed")).fit(train, y)
    predicted = SVC(kernel="precomputed").fit(gram, y).predict(kernel.transform(test))
    assert np.mean(predicted == plain.predict(test)) > 0.93


@pytest.mark.parametrize("y", [None, np.arange(12) % 3, np.arange(12) < 2, np.linspace(0, 1, 12)])
def test_a_matrix_computed_by_hand_is_the_plain_formula(rng, y):
    mixtures = oracles.mixtures(rng, 12)
    expected = s.SREMDKernel(2).fit_transform(mixtures)
    assert_array_equal(s.SREMDKernel().fit_transform(mixtures, y), expected)


@pytest.mark.parametrize(("model", "gamma", "height"), [(SVC, 0.2, 100), (SVR, 2, 1)])
def test_only_a_classifier_gets_the_wider_and_higher_kernel(rng, model, gamma, height):
    mixtures = oracles.mixtures(rng, 12)
    pipeline = make_pipeline(s.SREMDKernel(), model(kernel="precomputed"))
    kernel = pipeline.fit(mixtures, np.arange(12) % 3)[0].transform(mixtures)
    assert_allclose(kernel, height * s.SREMDKernel(gamma).fit_transform(mixtures), atol=1e-4)


def test_a_classifiers_callable_is_the_plain_formula(rng):
    mixtures = oracles.mixtures(rng, 12)
    y = np.arange(12) % 3
    ours = make_pipeline(SVC(kernel=s.SREMDKernel())).fit(mixtures, y)
    plain = SVC(kernel=s.SREMDKernel(2)).fit(mixtures, y)
    assert_array_equal(ours.decision_function(mixtures), plain.decision_function(mixtures))


@pytest.mark.parametrize(
    "steps",
    [
        [s.SREMDKernel(), SVC(kernel="precomputed")],
        [s.MixtureDistance(), s.ExponentialKernel(), SVC(kernel="precomputed")],
        [s.SREMDNystroem(), LinearSVC()],
    ],
)
def test_svc_at_its_defaults_predicts_a_rare_class(rng, steps):
    y, truth = np.repeat([0, 1], [50, 5]), np.arange(100) % 2
    model = make_pipeline(*clone(steps)).fit(textures_of(rng, y, 0.4), y)
    assert (
        recall_score(truth, model.predict(textures_of(rng, truth, 0.4)), average=None).min() > 0.8
    )


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([s.SREMDKernel(), KNeighborsClassifier(1, metric="precomputed")], "expects distances"),
        ([s.SREMDKernel(), "passthrough", DBSCAN(metric="precomputed")], "expects distances"),
        ([s.SREMDKernel(), s.ExponentialKernel(), SVC(kernel="precomputed")], "expects distances"),
        (
            [
                make_pipeline(s.MixtureDistance(), s.ExponentialKernel()),
                GridSearchCV(KNeighborsClassifier(metric="precomputed"), {"n_neighbors": [1]}),
            ],
            "expects distances",
        ),
        ([s.MixtureDistance(), SVC(kernel="precomputed")], "expects a kernel"),
        ([s.MixtureDistance(), SpectralClustering(affinity="precomputed")], "expects a kernel"),
    ],
)
def test_kernels_and_distances_are_not_mistaken_for_each_other(rng, steps, message):
    with pytest.raises(ValueError, match=message):
        make_pipeline(*steps).fit(*two_classes(rng, 10))


def test_a_kernel_is_refused_as_distances_and_the_old_model_stays(rng):
    mixtures = oracles.mixtures(rng, 6)
    distances = s.MixtureDistance().fit_transform(mixtures)
    step = s.ExponentialKernel().fit(distances)
    before = step.transform(distances)
    with pytest.raises(ValueError, match="a kernel already"):
        step.fit(s.SREMDKernel(2).fit_transform(mixtures[:4]))
    assert_array_equal(step.transform(distances), before)
