"""From what users pass as images to checked sources of pixels."""

from skl2emg._io._files import SUFFIXES
from skl2emg._io._pixels import Header, Pixels, Region, as_pixels, strips
from skl2emg._io._sources import (
    MaskedImage,
    Source,
    array_source,
    as_sources,
    listed,
    read_label_map,
)
from skl2emg._io._units import Units, full_scale, learn_units

__all__ = [
    "SUFFIXES",
    "Header",
    "MaskedImage",
    "Pixels",
    "Region",
    "Source",
    "Units",
    "array_source",
    "as_pixels",
    "as_sources",
    "full_scale",
    "learn_units",
    "listed",
    "read_label_map",
    "strips",
]
