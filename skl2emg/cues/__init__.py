"""Raw features: what is measured at each pixel before Gaussians summarise it."""

from skl2emg.cues._histograms import HISTOGRAMS, HistogramGrid
from skl2emg.cues._named import (
    CUES,
    FEATURE_SETS,
    channel_names,
    compute_cues,
    count_channels,
    cue_names,
)
from skl2emg.cues._tile import Tile

__all__ = [
    "CUES",
    "FEATURE_SETS",
    "HISTOGRAMS",
    "HistogramGrid",
    "Tile",
    "channel_names",
    "compute_cues",
    "count_channels",
    "cue_names",
]
