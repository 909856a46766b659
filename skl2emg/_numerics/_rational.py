"""The logarithm as a short sum of poles: log x = constant - sum_j weight_j / (x + shift_j).

With t = log x, each pole is a logistic step in t, and evenly spaced steps already add up to a
straight line. A few Gauss-Newton iterations move them to where the ends of the range need them,
which halves the number of poles that Zolotarev's closed form would take.
"""

from functools import cache

import numpy as np

from skl2emg._compute import Array


@cache
def logarithm_rule(condition: float, n_poles: int = 12) -> Array:
    """Fit the rule on [1 / condition, 1].

    Returns the shifts, the weights, the constant and 1 / condition in one array. The error is
    4e-4 at most for a condition of 1e9, and 1e-6 for 1e5.
    """
    half = np.log(condition) / 2
    t = half * np.sin(np.linspace(0, np.pi / 2, 200))[:, None]

    def residuals(centres: Array) -> tuple[Array, Array]:
        # The line is odd in t, so the steps come in mirrored pairs of equal height.
        steps = np.tanh((t - centres) / 2) + np.tanh((t + centres) / 2)
        heights = np.linalg.lstsq(steps, t[:, 0], rcond=None)[0]
        return steps @ heights - t[:, 0], heights

    centres = (np.arange(n_poles // 2) + 0.5) * (half + 2) / (n_poles / 2 - 0.5)
    for _ in range(12):
        errors, heights = residuals(centres)
        moved = [residuals(centres + 1e-6 * unit)[0] for unit in np.eye(len(centres))]
        jacobian = (np.transpose(moved) - errors[:, None]) / 1e-6
        centres -= np.clip(np.linalg.lstsq(jacobian, errors, rcond=None)[0], -0.5, 0.5)
    heights = np.tile(residuals(centres)[1], 2)
    shifts = np.exp(np.r_[centres, -centres] - half)
    return np.r_[shifts, 2 * heights * shifts, heights.sum() - half, 1 / condition]
