"""SR-EMD between weight vectors, for one problem or for all pairs of two sets."""

from typing import NamedTuple

import numpy as np

from skl2emg._compute import Array
from skl2emg._transport._solver import solve_pairs, workspace

# Weights that were normalised in float32 miss 1 by up to about this.
_FLOAT32_ROUNDING = 1e-5
_MAX_POT_PIVOTS = 10**7


class Weights(NamedTuple):
    """The weights of several mixtures in one array, and where each starts and the last ends."""

    values: Array
    starts: Array

    def of(self, index: int) -> slice:
        """Return the components of one mixture."""
        return slice(self.starts[index], self.starts[index + 1])


def _pot_emd(a: Array, b: Array, costs: Array) -> float:
    """Return POT's exact EMD, for a pair on which our simplex reached its limit of pivots."""
    import ot  # It takes a second to import.

    value, log = ot.emd2(a, b, np.ascontiguousarray(costs), numItermax=_MAX_POT_PIVOTS, log=True)
    if log["warning"] is not None:
        raise RuntimeError(f"The EMD solver failed: {log['warning']}")
    return value


def transport(
    a: Weights,
    b: Weights,
    costs: Array,
    lam: float,
    wanted: Array | None = None,
    flows: bool = False,
) -> tuple[Array, Array]:
    """Return the values of all pairs, or 0 where not wanted, and perhaps the flows.

    With ``lam=0`` the values are the exact EMD's.
    """
    if not np.isfinite((lam or 1) * costs.sum()):
        raise ValueError("Costs must be finite.")
    values = np.zeros((len(a.starts) - 1, len(b.starts) - 1))
    plan = np.zeros(costs.shape if flows else (0, 0))
    work = workspace(np.diff(a.starts).max(), np.diff(b.starts).max())
    wanted = np.ones(values.shape, bool) if wanted is None else wanted
    solve_pairs(
        tuple(a), tuple(b), np.ascontiguousarray(costs), float(lam), wanted, work, values, plan
    )
    if (stalled := np.isnan(values)).any():
        if lam:
            raise RuntimeError("The SR-EMD solver reached its limit of pivots without converging.")
        for p, q in np.argwhere(stalled):
            values[p, q] = _pot_emd(a.values[a.of(p)], b.values[b.of(q)], costs[a.of(p), b.of(q)])
    return values, plan


def _one_problem(a: Array, b: Array, cost: Array, lam: float, flows: bool) -> tuple[Array, Array]:
    a, b, cost = (np.array(array, float, order="C") for array in (a, b, cost))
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
    totals = a.sum(), b.sum()
    if all(abs(total - 1) < _FLOAT32_ROUNDING for total in totals):
        a, b = a / totals[0], b / totals[1]
    sides = (Weights(side, np.array([0, len(side)])) for side in (a, b))
    return transport(next(sides), next(sides), cost, lam, flows=flows)


def sr_emd(a: Array, b: Array, cost: Array, lam: float) -> float:
    """Return the sparse-representation Earth Mover's Distance, exactly.

    The value is the minimum over flows ``Z >= 0`` of::

        <cost, Z> + (|a - Z 1|^2 + |b - Z^T 1|^2) / (2 lam)

    which is the poster's objective divided by ``lam``. It tends to the EMD as ``lam`` goes to 0.
    Mass that is too costly to move is left where it is, which is what makes it robust.

    Parameters
    ----------
    a : array of shape (n,)
        Non-negative weights. Totals that are both 1 up to float32 rounding are made exactly 1.
    b : array of shape (m,)
        Non-negative weights.
    cost : array of shape (n, m)
        Non-negative costs.
    lam : float
        How freely the marginals may be missed. A route is unused once
        ``lam * cost[i, j] >= a[i] + b[j]``.

    Returns
    -------
    float
        The distance.

    Examples
    --------
    >>> from skl2emg import sr_emd
    >>> round(sr_emd([0.5, 0.5], [1.0], [[1.0], [3.0]], lam=1e-6), 4)
    2.0
    """
    return float(_one_problem(a, b, cost, lam, False)[0][0, 0])


def sr_emd_plan(a: Array, b: Array, cost: Array, lam: float) -> Array:
    """Return the optimal flows of `sr_emd`, which are also its gradient by the costs.

    Parameters
    ----------
    a, b, cost, lam
        As in `sr_emd`.

    Returns
    -------
    array of shape (n, m)
        The flows, of which at most n + m - 1 are not zero.

    Examples
    --------
    >>> from skl2emg import sr_emd_plan
    >>> sr_emd_plan([0.5, 0.5], [1.0], [[1.0], [30.0]], lam=0.1).round(2)
    array([[0.7],
           [0. ]])
    """
    return _one_problem(a, b, cost, lam, True)[1]
