"""The SR-EMD solver."""

from skl2emg._transport._solver import Weights
from skl2emg._transport._sr_emd import sr_emd, sr_emd_plan, transport

__all__ = ["Weights", "sr_emd", "sr_emd_plan", "transport"]
