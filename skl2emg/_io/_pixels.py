"""Decoded pixels, and how the places without data are filled."""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from skl2emg._compute import Array, BoolArray

Region = tuple[slice, ...]

# No filter reads farther than this from a pixel that counts, even at a reduced scale.
FILL_REACH = 256
# A copy of this many pixels is small next to what the features of a chunk take.
_STRIP_PIXELS = 2**22
# An image too large to look at is judged by a grid of this many windows a side, of this size.
_N_WINDOWS = 8
_WINDOW_SIDE = 128
_FEW_BANDS = 8


class Header(NamedTuple):
    """What is known of an image without decoding it."""

    shape: tuple[int, ...]
    n_bands: int
    dtype: np.dtype
    may_lack_data: bool
    """False when every pixel surely holds data."""


class Pixels(NamedTuple):
    """An image, or a region of one."""

    values: Array
    """(height, width, bands), in the stored type."""
    valid: BoolArray | None = None
    """(height, width): which pixels hold data. None if all do."""

    def within(self, region: Region) -> "Pixels":
        """Return a view of a region."""
        return Pixels(self.values[region], None if self.valid is None else self.valid[region])


def whole(shape: tuple[int, ...]) -> Region:
    """Return the region that covers a shape."""
    return tuple(slice(0, length) for length in shape)


def bounded(region: Region, shape: tuple[int, ...]) -> Region:
    """Return a region with a start and a stop on every axis, all inside a shape."""
    parts = (*region, *whole(shape)[len(region) :])
    return tuple(slice(*part.indices(length)[:2]) for part, length in zip(parts, shape))


def widened(region: Region, margin: int, shape: tuple[int, ...]) -> tuple[Region, Region]:
    """Return a region with a margin as far as the shape allows, and where it lies in that."""
    outer = []
    inner = []
    for part, length in zip(bounded(region, shape), shape):
        start = max(part.start - margin, 0)
        outer.append(slice(start, min(part.stop + margin, length)))
        inner.append(slice(part.start - start, part.stop - start))
    return tuple(outer), tuple(inner)


def blocks(region: Region, block_shape: tuple[int, ...]) -> Iterator[Region]:
    """Yield, row by row, the blocks of a regular grid that touch a region. They are not cut."""
    axes = []
    for part, side in zip(region, block_shape):
        starts = range(part.start - part.start % side, part.stop, side)
        axes.append([slice(start, start + side) for start in starts])
    return product(*axes)


def strips(shape: tuple[int, ...]) -> Iterator[slice]:
    """Yield runs of rows that are small enough to copy."""
    n_rows = max(1, _STRIP_PIXELS // shape[1])
    return (slice(first, min(first + n_rows, shape[0])) for first in range(0, shape[0], n_rows))


def windows(shape: tuple[int, ...]) -> list[Region]:
    """Return a few regions that are spread over a large image, or all of a smaller one."""
    if shape[0] * shape[1] <= _STRIP_PIXELS:
        return [whole(shape)]
    axes = []
    for length in shape:
        count = min(_N_WINDOWS, max(1, length // _WINDOW_SIDE))
        # Each window begins in the middle of its share of the axis, or as near as fits.
        starts = [
            max(0, (2 * k + 1) * length // (2 * count) - _WINDOW_SIDE // 2) for k in range(count)
        ]
        axes.append([slice(start, min(start + _WINDOW_SIDE, length)) for start in starts])
    return list(product(*axes))


def both(first: BoolArray | None, second: BoolArray | None) -> BoolArray | None:
    """Return the pixels that are in two masks, of which None holds every pixel."""
    if first is None:
        return second
    return first if second is None else first & second


def in_any_band(flags: Array) -> BoolArray:
    """Return the pixels of a (height, width, bands) array at which some band is not zero."""
    if flags.shape[2] > _FEW_BANDS:
        return np.asarray(flags.any(axis=2))
    # NumPy is several times slower at reducing a short last axis.
    found = flags[..., 0] != 0
    for band in range(1, flags.shape[2]):
        found |= flags[..., band] != 0
    return found


def all_finite(values: Array) -> bool:
    """Tell whether an array is free of NaN and infinity, without a copy of its size."""
    if values.dtype.kind != "f" or not values.size:
        return True
    return math.isfinite(values.min()) and math.isfinite(values.max())


def unmasked(array: Array) -> Pixels:
    """Return a (height, width, bands) array without what is masked or not finite in any band."""
    values = np.asarray(np.ma.getdata(array), array.dtype.newbyteorder("="))
    valid = None
    if np.ma.is_masked(array):
        valid = ~in_any_band(np.ma.getmaskarray(array))
    if not all_finite(values):
        valid = both(valid, ~in_any_band(~np.isfinite(values)))
    return Pixels(values, valid)


def filled(pixels: Pixels) -> Pixels:
    """Give each pixel without data the value of the nearest valid one.

    Filters then treat the edge of a mask as they treat the edge of the image.
    """
    values, valid = pixels
    if valid is None or valid.all():
        return Pixels(values)
    if not valid.any():
        return Pixels(np.zeros(values.shape, values.dtype), valid)
    out = np.empty(values.shape, values.dtype)
    for rows in strips(values.shape):
        around, inner = widened((rows,), FILL_REACH, valid.shape)
        known = valid[around]
        if not known.any():
            out[rows] = values[np.unravel_index(valid.argmax(), valid.shape)]
            continue
        # Labels count the valid pixels in reading order, from 1.
        _, labels = cv2.distanceTransformWithLabels(
            np.ascontiguousarray(~known, np.uint8), cv2.DIST_L1, 3, labelType=cv2.DIST_LABEL_PIXEL
        )
        nearest: Array = labels[inner] - 1
        out[rows] = np.take(values[around][known], nearest, axis=0)
    return Pixels(out, valid)


def as_pixels(array: Array, keep: BoolArray | None = None) -> Pixels:
    """Return a (height, width, bands) array, filled where it is masked, not finite or not kept."""
    values, valid = unmasked(array)
    return filled(Pixels(values, both(keep, valid)))
