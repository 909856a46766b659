"""Decoded pixels, with the places that hold no data."""

from collections.abc import Iterator

import cv2
import numpy as np

from skl2emg._compute import Array

_STRIP_PIXELS = 2**22
# No filter reads farther than this from a pixel that counts, even at a reduced scale.
_FILL_REACH = 256
_N_PROBES = 2**14


def strips(shape: tuple[int, ...]) -> Iterator[slice]:
    """Yield runs of rows that are small enough to copy."""
    n_rows = max(1, _STRIP_PIXELS // shape[1])
    return (slice(first, min(first + n_rows, shape[0])) for first in range(0, shape[0], n_rows))


class Picture:
    """A (height, width, bands) array in its stored type, and which pixels are ``valid``.

    A pixel that is masked or not finite in any band holds no data. It takes the value of the
    nearest valid pixel, so filters treat the edge of a mask as they treat the edge of the image.
    """

    def __init__(self, pixels: Array, keep: Array | None = None) -> None:
        data = np.ma.getdata(pixels)
        self.pixels = data.astype(data.dtype.newbyteorder("="), copy=False)
        self.valid = keep
        if np.ma.is_masked(pixels):
            self._exclude(pixels.mask.any(axis=2))
        if data.dtype.kind == "f" and not np.isfinite([data.min(), data.max()]).all():
            self._exclude(~np.isfinite(data).all(axis=2))
        if self.valid is not None:
            self.pixels = _filled(self.pixels, self.valid)

    def _exclude(self, missing: Array) -> None:
        self.valid = ~missing if self.valid is None else self.valid & ~missing

    def probe(self) -> Array:
        """Return an even sample of the valid values."""
        step = int((self.pixels[..., 0].size / _N_PROBES) ** 0.5) | 1
        some = self.pixels[::step, ::step]
        return (some if self.valid is None else some[self.valid[::step, ::step]]).ravel()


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
