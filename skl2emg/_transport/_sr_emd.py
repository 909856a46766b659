"""SR-EMD between weight vectors, for one problem or for all pairs of two sets."""

import math

import numpy as np
from numpy.typing import ArrayLike

from skl2emg._compute import BoolArray, FloatArray, IntArray
from skl2emg._transport._cuts import MAX_SMALL
from skl2emg._transport._guess import guess_forests
from skl2emg._transport._small import solve_small
from skl2emg._transport._solver import Weights, solve_pairs, workspace

# Weights that were normalised in float32 miss 1 by up to about this.
_FLOAT32_ROUNDING = 1e-5
# Between unequal totals the solver compares lam x cost to 1e-15 of a weight. Below this share of a
# weight that leaves too few digits to choose between routes.
_MIN_RESOLVED_COST = 1e-6
# POT's default of 100,000 is too few for large problems.
_MAX_POT_PIVOTS = 10**7


def _pot_emd(a: FloatArray, b: FloatArray, costs: FloatArray) -> float:
    """Return POT's exact EMD, for a pair on which our simplex reached its limit of pivots."""
    import ot  # It takes a second to import.

    value, log = ot.emd2(a, b, np.ascontiguousarray(costs), numItermax=_MAX_POT_PIVOTS, log=True)
    if log["warning"] is not None:
        raise RuntimeError(f"The EMD solver failed: {log['warning']}")
    return value


def _check_finite(costs: FloatArray, lam: float) -> None:
    # One sum finds NaN, infinity, and a product with lam that would overflow.
    if not math.isfinite((lam or 1) * costs.sum()):
        raise ValueError("Costs must be finite.")


def _solve_one_by_one(
    a: Weights,
    b: Weights,
    costs: FloatArray,
    lam: float,
    pairs: IntArray,
    values: FloatArray,
    plan: FloatArray,
) -> None:
    """Fill in the values and the flows of (n_pairs, 2) pairs, of any sizes and totals."""
    sizes = (int(a.sizes.max()), int(b.sizes.max()))
    guessed, guesses = guess_forests(a, b, costs, lam, pairs, sizes)
    solve_pairs(a, b, costs, lam, pairs, guessed, guesses, workspace(*sizes), values, plan)
    stalled = np.isnan(values)
    if stalled.any():
        if lam:
            raise RuntimeError("The SR-EMD solver reached its limit of pivots without converging.")
        for p, q in np.argwhere(stalled):
            rows = a.of(p)
            columns = b.of(q)
            values[p, q] = _pot_emd(a.values[rows], b.values[columns], costs[rows, columns])


def transport(
    a: Weights,
    b: Weights,
    costs: FloatArray,
    lam: float,
    wanted: BoolArray | None = None,
    flows: bool = False,
) -> tuple[FloatArray, FloatArray]:
    """Solve the SR-EMD between every mixture of one set and every mixture of another.

    Parameters
    ----------
    a, b : Weights
        The two sets. Each mixture's weights sum to 1.
    costs : array of shape (len(a.values), len(b.values))
        The costs between all their components.
    lam : float
        As in `sr_emd`, or 0 for the exact EMD.
    wanted : array of bool, of the shape of the values, optional
        The pairs to solve; all by default.
    flows : bool, default=False
        Whether to return the flows.

    Returns
    -------
    values : array of shape (mixtures in a, mixtures in b)
        The distances, and 0 where they are not wanted.
    plan : array of the shape of the costs
        The flows. It is empty unless they are asked for.
    """
    _check_finite(costs, lam)
    costs = np.ascontiguousarray(costs)
    small = np.logical_and.outer(a.sizes <= MAX_SMALL, b.sizes <= MAX_SMALL)
    values = np.zeros(small.shape)
    plan = np.zeros(costs.shape if flows else (0, 0))
    large = ~small
    if wanted is not None:
        small &= wanted
        large &= wanted
    if small.any():
        solve_small(a, b, costs, float(lam), small, values, plan)
    # Only the general solver has a rule against cycling, so it takes any pair that stalled.
    left = large | np.isnan(values)
    if left.any():
        pairs = np.ascontiguousarray(np.argwhere(left))
        _solve_one_by_one(a, b, costs, float(lam), pairs, values, plan)
    return values, plan


def _alone(weights: FloatArray) -> Weights:
    return Weights(weights, np.array([0, len(weights)]))


def _solve_alone(
    a: FloatArray, b: FloatArray, cost: FloatArray, lam: float
) -> tuple[float, FloatArray]:
    value = np.zeros((1, 1))
    plan = np.zeros(cost.shape)
    _solve_one_by_one(_alone(a), _alone(b), cost, lam, np.zeros((1, 2), np.intp), value, plan)
    return value.item(), plan


def _solve_one(a: ArrayLike, b: ArrayLike, cost: ArrayLike, lam: float) -> tuple[float, FloatArray]:
    """Check one problem, and return its value and its flows."""
    # Copies are writable and in C order, so the solver is compiled only once.
    a = np.array(a, float)
    b = np.array(b, float)
    cost = np.array(cost, float, order="C")
    if a.ndim != 1 or b.ndim != 1 or cost.shape != (len(a), len(b)) or not cost.size:
        raise ValueError(
            f"Weights of shapes (n,) and (m,) need costs of shape (n, m); got {a.shape}, {b.shape} "
            f"and {cost.shape}."
        )
    if not 0 < lam < np.inf:
        raise ValueError(f"lam must be positive and finite; got {lam!r}.")
    for name, array in [("a", a), ("b", b), ("cost", cost)]:
        if not 0 <= array.min() <= array.max() < np.inf:
            raise ValueError(f"{name} must be finite and not negative, and have no NaN.")
    # Unequal totals add a term that grows as 1 / lam, which rounding should not cause.
    total_a = a.sum()
    total_b = b.sum()
    normalised = max(abs(total_a - 1), abs(total_b - 1)) < _FLOAT32_ROUNDING
    if normalised:
        a = a / total_a
        b = b / total_b
    _check_finite(cost, lam)
    value, plan = _solve_alone(a, b, cost, float(lam))
    if not normalised and lam * cost.max() < _MIN_RESOLVED_COST * max(a.max(), b.max()):
        # The marginals are right, and the optimal flows are the EMD's between those.
        rough_plan = plan
        _, plan = _solve_alone(rough_plan.sum(axis=1), rough_plan.sum(axis=0), cost, 0.0)
        value += float(np.vdot(cost, plan - rough_plan))
    return value, plan


def sr_emd(a: ArrayLike, b: ArrayLike, cost: ArrayLike, lam: float) -> float:
    """Compute the sparse-representation Earth Mover's Distance (SR-EMD).

    Think of ``a`` as heaps of earth, and of ``b`` as holes. The ordinary Earth Mover's Distance
    (EMD) is the least cost of moving all the earth into the holes. SR-EMD may leave earth where it
    is, and pays a penalty for that instead. So a heap that is very costly to move, such as an
    outlier, has a limited effect on the distance.

    Parameters
    ----------
    a : array of shape (n,)
        The first set of weights, none of them negative. If both sets sum to 1 up to float32
        rounding, they are scaled to sum to exactly 1.
    b : array of shape (m,)
        The second set of weights, none of them negative.
    cost : array of shape (n, m)
        The cost of moving one unit of weight from each entry of ``a`` to each entry of ``b``. No
        cost may be negative.
    lam : float
        How readily weight is left unmatched. It must be positive. Nothing moves from i to j once
        ``lam * cost[i, j] >= a[i] + b[j]``.

    Returns
    -------
    float
        The distance, in the units of the costs.

    See Also
    --------
    sr_emd_plan : The optimal flows.
    MixtureDistance : SR-EMD between all pairs of two lists of mixtures.

    Notes
    -----
    The value is the exact minimum, over all (n, m) flows ``Z >= 0``, of::

        <cost, Z> + (|a - Z 1|^2 + |b - Z^T 1|^2) / (2 lam)

    This is the objective of the reference, divided by ``lam``. If ``a`` and ``b`` have the same
    total, it tends to the EMD as ``lam`` goes to 0. It equals the EMD once ``lam * cost`` is
    smaller than the rounding error of the weights.

    References
    ----------
    P. Li, Q. Wang and L. Zhang, "A Novel Earth Mover's Distance Methodology for Image Matching
    with Gaussian Mixture Models", ICCV 2013.

    Examples
    --------
    With a tiny ``lam``, half of the weight moves at a cost of 1, and half at a cost of 3.

    >>> from skl2emg import sr_emd
    >>> round(sr_emd([0.5, 0.5], [1.0], [[1.0], [3.0]], lam=1e-6), 4)
    2.0
    """
    return _solve_one(a, b, cost, lam)[0]


def sr_emd_plan(a: ArrayLike, b: ArrayLike, cost: ArrayLike, lam: float) -> FloatArray:
    """Find the flows of weight at which `sr_emd` reaches its minimum.

    The flows say which entries are matched with which. They are also the gradient of `sr_emd` with
    respect to the costs.

    Parameters
    ----------
    a : array of shape (n,)
        The first set of weights, none of them negative.
    b : array of shape (m,)
        The second set of weights, none of them negative.
    cost : array of shape (n, m)
        The cost of moving one unit of weight from each entry of ``a`` to each entry of ``b``.
    lam : float
        How readily weight is left unmatched, as in `sr_emd`.

    Returns
    -------
    array of shape (n, m)
        The weight that moves from each entry of ``a`` to each entry of ``b``. At most n + m - 1 of
        the flows are not zero.

    See Also
    --------
    sr_emd : The distance that these flows give.

    References
    ----------
    P. Li, Q. Wang and L. Zhang, "A Novel Earth Mover's Distance Methodology for Image Matching with
    Gaussian Mixture Models", ICCV 2013.

    Examples
    --------
    The second weight is too costly to move, so it stays where it is. The first sends more than its
    0.5, which makes up for part of the shortfall.

    >>> from skl2emg import sr_emd_plan
    >>> sr_emd_plan([0.5, 0.5], [1.0], [[1.0], [30.0]], lam=0.1).round(2)
    array([[0.7],
           [0. ]])
    """
    return _solve_one(a, b, cost, lam)[1]
