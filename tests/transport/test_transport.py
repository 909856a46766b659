import numpy as np
import oracles
import ot
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq

from skl2emg import MixtureDistance, sr_emd, sr_emd_plan
from skl2emg._transport import _sr_emd


def problem(rng, kind):
    n, m = rng.integers(1, 40 if kind == "large" else 9, 2)
    a, b = rng.dirichlet(np.ones(n)), rng.dirichlet(np.ones(m))
    cost = np.linalg.norm(rng.normal(size=(n, 1, 3)) - rng.normal(size=(m, 3)), axis=2)
    if kind == "ties":
        a, b, cost = np.full(n, 1 / n), np.full(m, 1 / m), rng.integers(0, 3, (n, m)).astype(float)
    elif kind == "zeros":
        a, b = a * (rng.random(n) < 0.6), b * (rng.random(m) < 0.6)
    elif kind == "unequal":
        a *= 3
    return a, b, cost


@pytest.mark.parametrize("kind", ["plain", "large", "ties", "zeros", "unequal"])
@pytest.mark.parametrize("lam", [1e-7, 1e-3, 0.03, 0.3, 10])
def test_flows_meet_the_optimality_conditions(rng, kind, lam):
    for _ in range(100):
        a, b, cost = problem(rng, kind)
        flows = sr_emd_plan(a, b, cost, lam)
        rows, columns = a - flows.sum(axis=1), b - flows.sum(axis=0)
        slack = lam * cost - rows[:, None] - columns
        assert flows.min() >= 0
        assert slack.min() > -1e-12
        assert np.abs(slack[flows > 0]).max(initial=0) < 1e-12
        assert np.count_nonzero(flows) < len(a) + len(b)
        value = (flows * cost).sum() + (rows @ rows + columns @ columns) / (2 * lam)
        assert sr_emd(a, b, cost, lam) == pytest.approx(value, rel=1e-9, abs=1e-12)


def test_it_agrees_with_pots_unbalanced_solver(rng):
    for lam in (0.02, 0.1, 0.5):
        a, b, cost = problem(rng, "plain")
        theirs = ot.unbalanced.mm_unbalanced(a, b, cost, 1 / lam, div="l2", numItermax=50000)
        assert_allclose(sr_emd_plan(a, b, cost, lam), theirs, atol=1e-4)


@pytest.mark.parametrize("kind", ["plain", "large", "ties"])
def test_it_rises_to_the_emd_as_lam_falls(rng, kind):
    for _ in range(10):
        a, b, cost = problem(rng, kind)
        values = [sr_emd(a, b, cost, lam) for lam in (1, 0.1, 1e-3, 1e-9)]
        assert (np.diff(values) > -1e-12).all()
        assert values[-1] == pytest.approx(ot.emd2(a, b, cost), abs=1e-6)


@pytest.mark.parametrize("kind", ["plain", "large", "ties"])
@pytest.mark.parametrize(
    ("lam", "scale"),
    [
        *((lam, 1) for lam in (1e-12, 1e-14, 1e-15, 1e-16, 1e-17, 1e-20, 1e-40, 5e-324)),
        (0.1, 1e-15),
        (0.1, 1e-30),
        (1e-200, 1e-200),
        (1e-30, 1e10),
    ],
)
def test_a_tiny_lam_times_cost_gives_the_emd(rng, kind, lam, scale):
    for _ in range(20):
        a, b, cost = problem(rng, kind)
        expected = pytest.approx(ot.emd2(a, b, cost), rel=1e-8, abs=1e-12)
        assert sr_emd(a, b, scale * cost, lam) / scale == expected
        assert sr_emd(7 * a, 7 * b, scale * cost, lam) / scale / 7 == expected
        flows = sr_emd_plan(a, b, scale * cost, lam)
        assert np.vdot(flows, cost) == expected
        assert_allclose(np.r_[flows.sum(axis=1), flows.sum(axis=0)], np.r_[a, b], atol=1e-9)


@pytest.mark.parametrize("lam", [1e-13, 1e-16, 1e-40])
def test_unequal_totals_at_a_tiny_lam_still_take_the_cheapest_routes(rng, lam):
    for _ in range(30):
        a, b, cost = problem(rng, "large")
        # Every column gains the same amount, and every row loses it, or all that it has.
        gain = brentq(
            lambda t, a=a, b=b: (3 * a - t).clip(0).sum() - (b + t).sum(), 0, 3, xtol=1e-16
        )
        sent, received = (3 * a - gain).clip(0), b + gain
        flows = sr_emd_plan(3 * a, b, cost, lam)
        assert_allclose(flows.sum(axis=1), sent, atol=1e-10)
        assert np.vdot(flows, cost) == pytest.approx(ot.emd2(sent, received, cost), rel=1e-8)
        missed = np.r_[3 * a - sent, b - received]
        assert sr_emd(3 * a, b, cost, lam) == pytest.approx(missed @ missed / (2 * lam))


def test_each_pair_of_a_batch_has_its_own_scale(rng):
    a, b, cost = problem(rng, "large")
    twice = _sr_emd.Weights(np.r_[b, b], np.array([0, len(b), 2 * len(b)]))
    values, _ = _sr_emd.transport(_sr_emd._alone(a), twice, np.c_[cost, 1e-25 * cost], 0.1)
    assert_allclose(values[0], [sr_emd(a, b, cost, 0.1), 1e-25 * ot.emd2(a, b, cost)])


def test_mixtures_at_a_tiny_lam_are_at_their_emd(rng):
    mixtures = oracles.mixtures(rng, 4, 3, [3, 5, 4, 6], False)
    exact = MixtureDistance(lam=1e-10).fit_transform(mixtures)
    assert_allclose(MixtureDistance(lam=1e-30).fit_transform(mixtures), exact, rtol=1e-7)


def test_float32_weights_count_as_normalised(rng):
    a, b, cost = problem(rng, "large")
    assert sr_emd(a.astype("f4"), b.astype("f4"), cost, 1e-12) == pytest.approx(
        ot.emd2(a, b, cost), rel=1e-5
    )


@pytest.mark.parametrize(
    "arguments",
    [
        ([1], [1], [[np.nan]], 1),
        ([1], [1], [[np.inf]], 1),
        ([1], [1], [[-1]], 1),
        ([-1], [1], [[1]], 1),
        ([1], [np.nan], [[1]], 1),
        ([1], [1], [[1]], 0),
        ([1, 0], [1], [[1, 1]], 1),
        ([], [], np.zeros((0, 0)), 1),
    ],
)
def test_bad_input_raises(arguments):
    with pytest.raises(ValueError, match=r"must be|need costs"):
        sr_emd(*arguments)


def test_reaching_the_limit_raises(monkeypatch):
    monkeypatch.setattr(_sr_emd, "solve_pairs", lambda *arguments: arguments[6].fill(np.nan))
    with pytest.raises(RuntimeError, match="limit"):
        sr_emd([1], [1], [[1]], 1)


def exact_emd(a, b, cost):
    sides = [_sr_emd.Weights(side, np.array([0, len(side)])) for side in (a, b)]
    return _sr_emd.transport(*sides, cost, 0.0)[0].item()


@pytest.mark.parametrize("kind", ["plain", "large", "ties", "zeros"])
@pytest.mark.parametrize(("scale", "power"), [(1, 1), (1e-20, 1), (1e12, 1), (1, 8)])
def test_without_lam_it_is_pots_emd(rng, monkeypatch, kind, scale, power):
    monkeypatch.delattr(_sr_emd, "_pot_emd")
    for _ in range(50):
        a, b, cost = problem(rng, kind)
        if a.any() and b.any():
            a, b, cost = a / a.sum(), b / b.sum(), cost**power
            expected = pytest.approx(ot.emd2(a, b, cost), rel=1e-9, abs=1e-12)
            assert exact_emd(a, b, scale * cost) / scale == expected


def test_pot_finishes_an_exact_emd_that_reaches_the_limit(monkeypatch):
    monkeypatch.setattr(_sr_emd, "solve_pairs", lambda *arguments: arguments[6].fill(np.nan))
    assert exact_emd(np.array([0.25, 0.75]), np.ones(1), np.array([[4.0], [8.0]])) == 7
