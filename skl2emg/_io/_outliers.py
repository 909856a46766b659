"""Values that are no part of the scene: hot and dead pixels, and fills that nothing declares."""

import re

import cv2
import numpy as np

from skl2emg._compute import Array, BoolArray, FloatArray
from skl2emg._io._pixels import Pixels, filled, in_any_band

# Faulty pixels touch by chance, in twos and threes. Four may be a small object.
_MAX_SPECK_PIXELS = 3
# How far from a pixel the values lie that decide whether and how it is mended.
SPECK_REACH = _MAX_SPECK_PIXELS + 1
# Optics spill at least this share of a point's light on the pixels beside it: a blur of half a
# pixel spills 0.14. A faulty pixel spills nothing.
_MIN_SPILL = 0.1
# The 5x5 pixels around one, and which of them lie beside it, touch it, or form the outer ring.
_DOWN, _ACROSS = np.mgrid[-2:3, -2:3].reshape(2, -1)
_BESIDE = np.abs(_DOWN) + np.abs(_ACROSS) == 1
_TOUCHING = np.maximum(np.abs(_DOWN), np.abs(_ACROSS)) == 1
_RING = np.maximum(np.abs(_DOWN), np.abs(_ACROSS)) == 2

# In pure noise, neighbouring pixels correlate less than this.
_MIN_CORRELATION = 0.2
_N_LINES = 16
_OUTLIER_SHARE = 0.05

# Customary fills are runs of nines, the limits of integer types, and huge floats.
_LEAST_FILL = 99
_HUGE = 1e20
_LIMITS = (2**15 - 1, 2**15, 2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1)
# The least gap between a fill and the data, in ranges of the data. The more natural a value is,
# the wider it must be.
_UNNATURAL_GAP = 0.25
_CUSTOMARY_GAP = 1
_ODD_GAP = 8
# A fill that could be a measurement covers at least this much in one piece.
_MIN_FILL_SHARE = 0.01
_MIN_FILL_PIXELS = 64


def _correlation(lines: Array) -> float:
    """Return how much neighbours correlate along (n_lines, length, bands), outliers apart."""
    grey = lines.mean(axis=2, dtype=float)
    ordered = np.sort(grey, axis=None)
    n_outliers = int(_OUTLIER_SHARE * len(ordered))
    grey = grey.clip(ordered[n_outliers], ordered[-1 - n_outliers])
    grey -= grey.mean()
    return abs(np.sum(grey[:, 1:] * grey[:, :-1])) / (np.sum(grey * grey) or 1)


def is_noise(pixels: Pixels) -> bool:
    """Tell whether an image is flat or pure noise, apart from a few outliers."""
    height, width = pixels.values.shape[:2]
    # Rows and columns from all over the image, for a subject need not lie in its middle.
    rows = pixels.values[:: max(1, height // _N_LINES)]
    columns = pixels.values[:, :: max(1, width // _N_LINES)].swapaxes(0, 1)
    return max(_correlation(rows), _correlation(columns)) <= _MIN_CORRELATION


def _piece_sizes(mask: BoolArray) -> Array:
    """Return, for each pixel of a mask in reading order, the size of its connected piece."""
    _, labels = cv2.connectedComponents(np.ascontiguousarray(mask, np.uint8), connectivity=8)
    pieces = labels[mask].astype(int)
    return np.bincount(pieces)[pieces]


def _median_of(values: FloatArray, usable: BoolArray) -> FloatArray:
    """Return the median of the usable values in each row, or infinity if there are none."""
    ordered = np.sort(np.where(usable, values, np.inf), axis=1)
    middle = np.maximum(usable.sum(axis=1) - 1, 0) // 2
    return ordered[np.arange(len(values)), middle]


def _mend_band(band: Array, suspects: BoolArray, valid: BoolArray | None, jump: float) -> None:
    """Replace, in place, those of the suspects that are specks."""
    rows, columns = np.nonzero(suspects)
    small = _piece_sizes(suspects) <= _MAX_SPECK_PIXELS
    rows = rows[small]
    columns = columns[small]
    # (n_candidates, 25) places around each, of which those beyond the border are not used.
    down = rows[:, None] + _DOWN
    across = columns[:, None] + _ACROSS
    around = down.clip(0, band.shape[0] - 1), across.clip(0, band.shape[1] - 1)
    usable = (around[0] == down) & (around[1] == across) & ~suspects[around]
    if valid is not None:
        usable &= valid[around]
    values = band[around].astype(float)

    background = _median_of(values, usable & _RING)
    replacement = _median_of(values, usable & _TOUCHING)
    beside = usable & _BESIDE
    with np.errstate(invalid="ignore", divide="ignore"):  # NaN where all around is unusable.
        excess = band[rows, columns] - background
        spill = (values * beside).sum(axis=1) / beside.sum(axis=1) - background
        is_speck = (np.abs(excess) > jump) & (spill / excess < _MIN_SPILL)
    band[rows[is_speck], columns[is_speck]] = replacement[is_speck]


def without_specks(pixels: Pixels, suspects: BoolArray, jump: float) -> Pixels:
    """Give hot and dead pixels the median of their neighbours.

    They are those (height, width, bands) ``suspects`` that differ from their background by more
    than ``jump``, stand alone or nearly so, and leave their neighbours as they were.
    """
    values, valid = pixels
    if valid is not None:
        suspects = suspects & valid[..., None]
    if not suspects.any():
        return pixels
    mended = values.copy()
    for band in np.flatnonzero(suspects.any(axis=(0, 1))):
        _mend_band(mended[..., band], suspects[..., band], valid, jump)
    # The places without data may have been filled from a speck.
    return filled(Pixels(mended, valid))


def _is_customary(value: float) -> bool:
    size = abs(value)
    nines = re.fullmatch(r"9999+" if value > 0 else r"99+(\.9+)?", f"{size:.7g}")
    return bool(nines) or size in _LIMITS or size >= _HUGE


def _reaches_in_from_the_border(mask: BoolArray) -> bool:
    """Tell whether a large piece of a mask touches the border, as the margin of a scene does."""
    border = np.ones(mask.shape, bool)
    border[1:-1, 1:-1] = False
    largest = _piece_sizes(mask)[border[mask]].max(initial=0)
    return bool(largest >= max(_MIN_FILL_PIXELS, _MIN_FILL_SHARE * mask.size))


def _is_fill(pixels: Pixels, value: float) -> bool:
    """Tell whether an image's lowest or highest value marks missing data."""
    customary = _is_customary(value)
    if value > 0 and not customary:
        return False
    # Nothing measures -9999 or 1e36, but 65535 may be a saturated glint or a hot pixel.
    unnatural = customary and not 0 < value < _HUGE
    is_value = pixels.values == value
    others = pixels.values[~is_value]
    if not others.size:
        return unnatural
    low = float(others.min())
    high = float(others.max())
    gap = low - value if value < 0 else value - high
    if unnatural:
        return gap > _UNNATURAL_GAP * min(high - low, abs(value))
    # A drawing of two levels has no range to compare the gap with.
    if high == low or gap <= (_CUSTOMARY_GAP if customary else _ODD_GAP) * (high - low):
        return False
    return _reaches_in_from_the_border(in_any_band(is_value))


def find_fill(pixels: Pixels, low: float, high: float) -> float | None:
    """Return the value that stands for missing data in an image with these extremes, if any."""
    if low <= -_LEAST_FILL and _is_fill(pixels, low):
        return low
    if high >= _LEAST_FILL and _is_fill(pixels, high):
        return high
    return None
