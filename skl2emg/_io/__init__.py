"""From what users pass as images to checked sources of pixels."""

from skl2emg._io._calibration import learn_units
from skl2emg._io._folders import (
    File,
    check_no_masks,
    check_not_split,
    find_images,
    inner_folders,
    visible_entries,
)
from skl2emg._io._inputs import (
    MaskedImage,
    array_source,
    as_sources,
    listed,
    read_label_map,
    read_mask,
)
from skl2emg._io._pixels import (
    Header,
    Pixels,
    Region,
    as_pixels,
    blocks,
    both,
    bounded,
    strips,
    whole,
    widened,
)
from skl2emg._io._sources import Source
from skl2emg._io._units import Units

__all__ = [
    "File",
    "Header",
    "MaskedImage",
    "Pixels",
    "Region",
    "Source",
    "Units",
    "array_source",
    "as_pixels",
    "as_sources",
    "blocks",
    "both",
    "bounded",
    "check_no_masks",
    "check_not_split",
    "find_images",
    "inner_folders",
    "learn_units",
    "listed",
    "read_label_map",
    "read_mask",
    "strips",
    "visible_entries",
    "whole",
    "widened",
]
