"""From what users pass as images to checked sources of pixels."""

from skl2emg.images._files import SUFFIXES
from skl2emg.images._intensities import Intensities, learn_intensities
from skl2emg.images._picture import Picture
from skl2emg.images._sources import ArraySource, MaskedImage, Source, as_sources, listed

__all__ = [
    "SUFFIXES",
    "ArraySource",
    "Intensities",
    "MaskedImage",
    "Picture",
    "Source",
    "as_sources",
    "learn_intensities",
    "listed",
]
