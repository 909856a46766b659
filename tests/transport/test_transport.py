import numpy as np
import ot
import pytest
from numpy.testing import assert_allclose

from skl2emg import sr_emd, sr_emd_plan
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
