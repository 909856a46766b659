"""Optimal transport between mixtures, and the measures that it is compared with."""

from skl2emg.transport._sr_emd import sr_emd, sr_emd_plan

__all__ = ["sr_emd", "sr_emd_plan"]
