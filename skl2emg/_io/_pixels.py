"""Decoded pixels, with the places that hold no data."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from skl2emg._compute import Array, BoolArray

_STRIP_PIXELS = 2**22
# No filter reads farther than this from a pixel that counts, even at a reduced scale.
_FILL_REACH = 256
_N_PROBES = 2**14


def strips(shape: tuple[int, ...]) -> Iterator[slice]:
    """Yield runs of rows that are small enough to copy."""
    n_rows = max(1, _STRIP_PIXELS // shape[1])
    return (slice(first, min(first + n_rows, shape[0])) for first in range(0, shape[0], n_rows))


Region = tuple[slice, ...]


class Header(NamedTuple):
    """What is known of an image without decoding it."""

    shape: tuple[int, ...]
    n_bands: int
    dtype: np.dtype
    may_lack_data: bool


class Pixels(NamedTuple):
    """Finite (height, width, bands) values in their stored type, and which of them are data."""

    values: Array
    valid: BoolArray | None = None


def as_pixels(array: Array, keep: BoolArray | None = None) -> Pixels:
    """Fill what is masked, not finite or not kept from the nearest valid pixel."""
    values = np.ma.getdata(array)
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    masks = [] if keep is None else [keep]
    if np.ma.is_masked(array):
        masks.append(~np.ma.getmaskarray(array).any(axis=2))
    if values.dtype.kind == "f" and not np.isfinite([values.min(), values.max()]).all():
        masks.append(np.isfinite(values).all(axis=2))
    if not masks:
        return Pixels(values)
    valid = np.logical_and.reduce(masks)
    return Pixels(_filled(values, valid), valid)


def probe(pixels: Pixels) -> Array:
    """Return an even sample of the valid values."""
    step = int((pixels.values[..., 0].size / _N_PROBES) ** 0.5) | 1
    some = pixels.values[::step, ::step]
    return (some if pixels.valid is None else some[pixels.valid[::step, ::step]]).ravel()


def _filled(pixels: Array, valid: Array) -> Array:
    out = np.empty(pixels.shape, pixels.dtype)
    for rows in strips(pixels.shape):
        around = slice(max(rows.start - _FILL_REACH, 0), rows.stop + _FILL_REACH)
        known = valid[around]
        if not known.any():
            out[rows] = pixels[np.unravel_index(valid.argmax(), valid.shape)] if valid.any() else 0
            continue
        # Labels count the valid pixels in reading order, from 1.
        _, labels = cv2.distanceTransformWithLabels(
            np.ascontiguousarray(~known, np.uint8), cv2.DIST_L1, 3, labelType=cv2.DIST_LABEL_PIXEL
        )
        inner = labels[rows.start - around.start : rows.stop - around.start]
        out[rows] = pixels[around][known][inner - 1]
    return out
