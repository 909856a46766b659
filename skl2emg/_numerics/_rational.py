"""The logarithm as a short sum of poles: log x = constant - sum_j weight_j / (x + shift_j).

With t = log x, each pole is a logistic step in t, and evenly spaced steps already add up to a
straight line. A few Gauss-Newton iterations move them to where the ends of the range need them,
which halves the number of poles that Zolotarev's closed form would take.

A *rule* is one array, so that a GPU takes it whole: the shifts, the weights, the constant, and the
least x that it covers. The greatest is 1.
"""

from functools import cache

import numpy as np

from skl2emg._compute import FloatArray, helper
from skl2emg._numerics._packing import row

# The places in a rule of its last two numbers.
CONSTANT = -2
LEAST = -1

POLES_AT_ONCE = 4
"""The kernels interleave this many poles to hide latency, so a rule has a multiple of them."""

_N_FITTED_POINTS = 200
_N_ITERATIONS = 12
_DIFFERENCE_STEP = 1e-6
# Longer moves let neighbouring steps swap places, in the first iterations.
_MAX_MOVE = 0.5
# A step is about this wide in t, so the outermost ones start this far beyond the range.
_OVERHANG = 2


@helper
def count_poles(rule: FloatArray) -> int:
    """Return a rule's number of poles, which is also where its weights start."""
    return len(rule) // 2 - 1


def scratch_size(n: int) -> int:
    """Return a size of scratch that is enough for either logarithm of an n x n matrix."""
    return row(n) + 3 * POLES_AT_ONCE * (n + 1)


def _fit_heights(t: FloatArray, centres: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Fit steps at these centres to the line y = t. Return their heights, and the errors."""
    # The line is odd in t, so the steps come in mirrored pairs of equal height.
    steps = np.tanh((t[:, None] - centres) / 2) + np.tanh((t[:, None] + centres) / 2)
    heights = np.linalg.lstsq(steps, t, rcond=None)[0]
    return heights, steps @ heights - t


@cache
def logarithm_rule(condition: float, n_poles: int = 12) -> FloatArray:
    """Fit a rule on [1 / condition, 1].

    With 12 poles the error is 4e-4 at most for a condition of 1e9, and 1e-6 for 1e5.
    """
    # Centred on the range, t runs from -reach to reach. Errors peak at the ends, so points crowd.
    reach = np.log(condition) / 2
    t = reach * np.sin(np.linspace(0, np.pi / 2, _N_FITTED_POINTS))
    n_pairs = n_poles // 2
    centres = (np.arange(n_pairs) + 0.5) * (reach + _OVERHANG) / (n_pairs - 0.5)
    for _ in range(_N_ITERATIONS):
        _, errors = _fit_heights(t, centres)
        nudged = [_fit_heights(t, centres + _DIFFERENCE_STEP * unit)[1] for unit in np.eye(n_pairs)]
        jacobian = (np.transpose(nudged) - errors[:, None]) / _DIFFERENCE_STEP
        move = np.linalg.lstsq(jacobian, errors, rcond=None)[0]
        centres -= np.clip(move, -_MAX_MOVE, _MAX_MOVE)
    heights = np.tile(_fit_heights(t, centres)[0], 2)
    # tanh((t - centre) / 2) = 1 - 2 shift / (x + shift), with x = exp(t - reach).
    shifts = np.exp(np.r_[centres, -centres] - reach)
    weights = 2 * heights * shifts
    constant = heights.sum() - reach
    return np.r_[shifts, weights, constant, 1 / condition]
