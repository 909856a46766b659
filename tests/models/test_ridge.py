"""Both solvers against scikit-learn's ridge regression, refitted without each group."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

from skl2emg._models import _ridge
from skl2emg._models._calibration import HeldOutClasses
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
    axes = np.linalg.svd(points[:6], full_matrices=False)[2][:5]
    features = points @ axes.T
    rows = points @ points[:6].T

    def fitted(kept):
        return Ridge(0.5).fit(features[kept], problem.targets[kept], problem.weights[kept])

    solution = solve_with_landmarks(rows, problem, 0.5)
    expected = fitted(slice(None)).predict(features)
    assert_allclose(rows @ solution.dual[0] + solution.intercept, expected)
    for group in np.unique(problem.groups):
        out = problem.groups == group
        assert_allclose(solution.held_out[out], fitted(~out).predict(features[out]))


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
