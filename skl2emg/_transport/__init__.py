"""The SR-EMD solver."""

from skl2emg._transport._sr_emd import Weights, sr_emd, sr_emd_plan, transport

__all__ = ["Weights", "sr_emd", "sr_emd_plan", "transport"]
