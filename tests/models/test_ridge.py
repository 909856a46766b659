"""Both solvers against scikit-learn's ridge regression, refitted without each group."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, optimize, special, stats
from sklearn.linear_model import Ridge

from skl2emg._models import _ridge
from skl2emg._models._calibration import HeldOutClasses
from skl2emg._models._confusions import fit_correction
from skl2emg._models._ridge import Problem, solve_exactly, solve_with_landmarks

GROUPS = {
    "single": np.arange(24),
    "uneven": np.array([0, 1, 1, 2, 3, 3, 3, 4] * 3) + np.repeat([0, 5, 0], 8),
    "halves": np.arange(24) % 2,
}


def make_problem(rng, groups):
    return Problem(rng.normal(3, 1, (24, 2)), rng.uniform(0.2, 5, 24), GROUPS[groups])


@pytest.mark.parametrize("groups", GROUPS)
def test_the_exact_solver_equals_refitting(rng, groups):
    problem = make_problem(rng, groups)
    points = rng.normal(1, 1, (3, 24, 30))

    def fitted(kept):
        targets = np.tile(problem.targets[kept], (3, 1))
        weights = np.tile(problem.weights[kept], 3)
        return Ridge(0.5).fit(points[:, kept].reshape(-1, 30), targets, weights)

    solution = solve_exactly(np.einsum("aik,bjk->aibj", points, points), problem, 0.5, 2)
    whole = fitted(slice(None))
    assert_allclose(np.einsum("aio,aik->ok", solution.dual, points), whole.coef_, atol=1e-9)
    assert_allclose(solution.intercept, whole.intercept_)
    for group in np.unique(problem.groups):
        out = problem.groups == group
        views = [fitted(~out).predict(view[out]) for view in points[:2]]
        assert_allclose(solution.held_out[out], np.mean(views, axis=0))


@pytest.mark.parametrize("groups", GROUPS)
def test_the_solver_on_landmarks_equals_refitting_on_their_span(rng, groups, monkeypatch):
    monkeypatch.setattr(_ridge, "_ROWS_AT_ONCE", 7)
    problem = make_problem(rng, groups)
    points = rng.normal(1, 1, (24, 30))
    points[3] = points[0]  # The landmarks' kernel is singular.
    rows = points @ points[:6].T

    def predictions(kept):
        landmarks = kept[:6].copy()
        landmarks[[0, 3]] = landmarks[[0, 3]].all()  # A landmark takes its copy with it.
        features = np.c_[points @ linalg.orth(points[:6][landmarks].T), np.zeros(24)]
        ridge = Ridge(0.5).fit(features[kept], problem.targets[kept], problem.weights[kept])
        return ridge.predict(features)

    solution = solve_with_landmarks(rows, problem, 0.5)
    assert_allclose(rows @ solution.dual[0] + solution.intercept, predictions(np.ones(24, bool)))
    for group in np.unique(problem.groups):
        out = problem.groups == group
        assert_allclose(solution.held_out[out], predictions(~out)[out], rtol=1e-5)


def test_features_that_sum_to_zero_do_not_give_labels_away(rng):
    noise = rng.normal(size=(40, 4000)) / 4000**0.5
    noise -= noise.mean(axis=0)
    problem = Problem(np.eye(2)[np.arange(40) % 2], np.ones(40), np.arange(40))
    held_out = solve_exactly((noise @ noise.T)[None, :, None], problem, 0.01).held_out
    logits = HeldOutClasses(problem, 0.01, 20).calibrate(held_out, noise @ noise.T).held_out_logits
    assert np.mean(logits.argmax(axis=1) == np.arange(40) % 2) < 0.65


def test_the_sharpness_is_that_of_the_scores(rng):
    scores = rng.normal(0, 0.2, (3000, 4))
    labels = (15 * scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    problem = Problem(np.eye(4)[labels], np.ones(3000), np.arange(3000))
    calibration = HeldOutClasses(problem, 0.01, 8).calibrate(scores, np.eye(8))
    assert calibration.sharpness == pytest.approx(15, rel=0.07)


def test_the_correction_is_a_penalised_logistic_regression(rng):
    logits = rng.normal(0, 2, (200, 4))
    labels = (logits + np.array([1, 0, 0, -1]) + rng.gumbel(size=logits.shape)).argmax(axis=1)
    weights = rng.uniform(0.5, 1.5, 200)
    centred = logits - logits.mean(axis=1, keepdims=True)

    def surprise(flat):
        slopes, shifts = flat[:16].reshape(4, 4), flat[16:]
        corrected = logits + centred @ slopes + shifts
        losses = special.logsumexp(corrected, axis=1) - corrected[np.arange(200), labels]
        prior = stats.norm(0, 0.1).logpdf(slopes).sum() + stats.norm(0, 0.5).logpdf(shifts).sum()
        return weights @ losses - prior

    best = optimize.minimize(surprise, np.zeros(20)).x
    slopes, shifts = fit_correction(logits, np.eye(4, dtype=bool)[labels], weights)
    expected = centred @ best[:16].reshape(4, 4) + best[16:]
    assert_allclose(logits @ slopes + shifts, expected, atol=0.01)


def test_a_class_that_takes_the_others_images_is_put_back(rng):
    labels = np.arange(2200) % 4
    scores = 0.25 * np.eye(4)[labels] + rng.normal(0, 0.1, (2200, 4)) + [0.15, 0, 0, 0]
    seen, new = slice(200), slice(200, None)
    problem = Problem(np.eye(4)[labels[seen]], np.ones(200), np.arange(200))
    mixing, offsets, _, held_out = HeldOutClasses(problem, 0.01, 15).calibrate(
        scores[seen], np.eye(8)
    )
    before = np.mean(scores[new].argmax(axis=1) == labels[new])
    after = np.mean((scores[new] @ mixing + offsets).argmax(axis=1) == labels[new])
    assert after > before + 0.05
    # The correction has seen these images' labels, so it must not reach their held-out logits.
    assert np.mean(held_out.argmax(axis=1) == scores[seen].argmax(axis=1)) > 0.97
