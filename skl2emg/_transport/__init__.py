"""The exact SR-EMD solvers.

`_solver` states the problem, and solves one of any size, on the trees of `_forest` and with the
steps of `_simplex`. It starts a large one from `_guess`. `_small` solves many small ones at once,
on the sets of `_cuts`. `_sr_emd` chooses between the two, by each pair's own size.
"""

from skl2emg._transport._solver import Weights
from skl2emg._transport._sr_emd import sr_emd, sr_emd_plan, transport

__all__ = ["Weights", "sr_emd", "sr_emd_plan", "transport"]
