"""From what users pass as images to checked sources of pixels."""

from skl2emg._io._files import SUFFIXES
from skl2emg._io._intensities import Intensities, full_scale, learn_intensities
from skl2emg._io._picture import Picture, strips
from skl2emg._io._sources import ArraySource, MaskedImage, Source, as_sources, listed

__all__ = [
    "SUFFIXES",
    "ArraySource",
    "Intensities",
    "MaskedImage",
    "Picture",
    "Source",
    "as_sources",
    "full_scale",
    "learn_intensities",
    "listed",
    "strips",
]
