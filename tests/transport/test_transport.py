import numpy as np
import oracles
import ot
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq

from skl2emg import MixtureDistance, sr_emd, sr_emd_plan
from skl2emg._transport import _sr_emd
from skl2emg._transport._cuts import MAX_SMALL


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


def stall(*arguments):
    arguments[-2].fill(np.nan)


def test_reaching_the_limit_raises(monkeypatch):
    monkeypatch.setattr(_sr_emd, "solve_pairs", stall)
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
    monkeypatch.setattr(_sr_emd, "solve_small", stall)
    monkeypatch.setattr(_sr_emd, "solve_pairs", stall)
    assert exact_emd(np.array([0.25, 0.75]), np.ones(1), np.array([[4.0], [8.0]])) == 7


def weight_sets(rng, kind, sizes_a, sizes_b):
    """Two sets of mixtures' weights, and the costs between all their components."""
    sides = []
    for sizes in (sizes_a, sizes_b):
        parts = [rng.dirichlet(np.ones(size)) for size in sizes]
        if kind == "ties":
            parts = [np.ones(size) for size in sizes]
        elif kind == "zeros":
            parts = [part * (part >= np.median(part)) for part in parts]
        values = np.concatenate([part / part.sum() for part in parts])
        sides.append(_sr_emd.Weights(values, np.cumsum([0, *sizes])))
    n, m = sum(sizes_a), sum(sizes_b)
    costs = np.linalg.norm(rng.normal(size=(n, 1, 3)) - rng.normal(size=(m, 3)), axis=2)
    if kind == "ties":
        costs = rng.integers(0, 3, (n, m)).astype(float)
    elif kind == "outliers":
        costs[rng.random(n) < 0.1] *= 1e6
    return *sides, costs


@pytest.mark.parametrize("kind", ["plain", "ties", "zeros", "outliers"])
@pytest.mark.parametrize("lam", [1e-7, 1e-3, 0.03, 0.3, 10, 1e9])
def test_small_pairs_meet_the_optimality_conditions_in_lanes(rng, monkeypatch, kind, lam):
    monkeypatch.delattr(_sr_emd, "solve_pairs")
    sizes = [1, 2, MAX_SMALL, *rng.integers(1, MAX_SMALL, 12)]
    a, b, costs = weight_sets(rng, kind, sizes, sizes[:-2])
    values, plan = _sr_emd.transport(a, b, costs, lam, flows=True)
    for p, q in np.ndindex(values.shape):
        flows, cost = plan[a.of(p), b.of(q)], costs[a.of(p), b.of(q)]
        rows = a.values[a.of(p)] - flows.sum(axis=1)
        columns = b.values[b.of(q)] - flows.sum(axis=0)
        slack = lam * cost - rows[:, None] - columns
        assert flows.min() >= 0
        assert slack.min() > -1e-12
        assert np.abs(slack[flows > 1e-15]).max(initial=0) < 1e-12
        assert np.count_nonzero(flows) < sum(cost.shape)
        value = (flows * cost).sum() + (rows @ rows + columns @ columns) / (2 * lam)
        assert values[p, q] == pytest.approx(value, rel=1e-9, abs=1e-12)


@pytest.mark.parametrize("kind", ["plain", "ties"])
@pytest.mark.parametrize("lam", [0, 5e-324, 1e-30, 1e-16, 1e-14, 1e-12])
def test_small_pairs_at_a_tiny_lam_are_at_pots_emd(rng, kind, lam):
    a, b, costs = weight_sets(rng, kind, [1, 4, 9, MAX_SMALL], [1, 3, 7, 12, 20])
    values, _ = _sr_emd.transport(a, b, costs, lam)
    for p, q in np.ndindex(values.shape):
        emd = ot.emd2(a.values[a.of(p)], b.values[b.of(q)], costs[a.of(p), b.of(q)].copy())
        assert values[p, q] == pytest.approx(emd, rel=1e-9, abs=1e-12)


@pytest.mark.parametrize("kind", ["plain", "ties"])
@pytest.mark.parametrize("lam", [0, 0.03, 0.5])
def test_a_pair_has_the_same_bits_in_any_batch(rng, kind, lam):
    sizes = [3, 40, 17, 1, 8, MAX_SMALL, MAX_SMALL + 1, 5, 70]
    a, b, costs = weight_sets(rng, kind, sizes, sizes)
    values, _ = _sr_emd.transport(a, b, costs, lam)
    for p, q in np.ndindex(values.shape):
        sides = _sr_emd._alone(a.values[a.of(p)]), _sr_emd._alone(b.values[b.of(q)])
        assert _sr_emd.transport(*sides, costs[a.of(p), b.of(q)], lam)[0].item() == values[p, q]


def test_a_small_pair_that_stalls_is_solved_alone(rng, monkeypatch):
    a, b, costs = weight_sets(rng, "plain", [3, 6], [4, 5])
    expected, _ = _sr_emd.transport(a, b, costs, 0.1)
    monkeypatch.setattr(_sr_emd, "solve_small", stall)
    assert_allclose(_sr_emd.transport(a, b, costs, 0.1)[0], expected, rtol=1e-12)


def test_the_guess_holds_most_of_the_optimal_flow(rng):
    a, b, costs = weight_sets(rng, "plain", [50], [45])
    pairs = np.zeros((1, 2), int)
    [guessed], [edges] = _sr_emd.guess_forests(a, b, costs, 0.01, pairs, costs.shape)
    assert guessed
    assert sorted(edges["node"]) == list(range(95))
    edges = edges[edges["parent"] < 95]
    rows, columns = np.sort([edges["node"], edges["parent"]], axis=0)
    flows = sr_emd_plan(a.values, b.values, costs, 0.01)
    assert flows[rows, columns - 50].sum() > 0.85 * flows.sum()


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_weights_beyond_float32_scale_the_value(rng, scale):
    a, b, costs = weight_sets(rng, "plain", [30], [25])
    scaled = sr_emd(scale * a.values, scale * b.values, costs, scale * 0.02)
    assert scaled / scale == pytest.approx(sr_emd(a.values, b.values, costs, 0.02), rel=1e-9)
