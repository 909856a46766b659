"""Linear filters on stacks of planes, with each plane's border repeated.

A plane is copied into a buffer with its border around it. In the flattened buffer every tap of a
mask is a fixed offset, so one long loop filters all rows, however short they are. No offset is
negative, so the result can overwrite the buffer as the loop advances, and a second mask can follow.

Every pixel gets the same operations in the same order, wherever it lies. So a value never depends
on the chunk or the stack that it was computed in.
"""

from typing import NamedTuple

import numpy as np

from skl2emg._compute._arrays import FloatArray, IntArray
from skl2emg._compute._jit import jit, loop_helper
from skl2emg._compute._simd import WIDTH, column, lanes_from

# Four independent sums hide the latency of an addition.
_PIXELS_AT_ONCE = 4 * WIDTH


class Taps(NamedTuple):
    """The entries of some masks that are not zero, listed mask by mask."""

    rows: IntArray
    columns: IntArray
    weights: FloatArray
    bounds: IntArray
    """Where each mask's taps start, and the last one's end."""
    before: tuple[int, int]
    """The rows above a pixel, and the columns left of it, that the masks read together."""
    extra: tuple[int, int]
    """The rows and the columns that they read on both sides."""


class Filter:
    """2-D masks that are applied in turn. Two make a separable filter.

    A mask is centred on its entry at half its shape, rounded down.
    """

    def __init__(self, *masks: FloatArray) -> None:
        self.masks = [np.asarray(mask, np.float32) for mask in masks]
        places = [np.nonzero(mask) for mask in self.masks]
        shapes = np.array([mask.shape for mask in self.masks])
        top, left = (shapes // 2).sum(axis=0).tolist()
        extra_rows, extra_columns = (shapes - 1).sum(axis=0).tolist()
        self.taps = Taps(
            rows=np.concatenate([rows for rows, _ in places]),
            columns=np.concatenate([columns for _, columns in places]),
            weights=np.concatenate([mask[mask != 0] for mask in self.masks]),
            bounds=np.cumsum([0, *(len(rows) for rows, _ in places)]),
            before=(top, left),
            extra=(extra_rows, extra_columns),
        )


@loop_helper
def _pad(plane: FloatArray, top: int, left: int, framed: FloatArray) -> None:
    height, width = plane.shape
    for row in range(len(framed)):
        source = plane[min(max(row - top, 0), height - 1)]
        target = framed[row]
        for k in range(left):
            target[k] = source[0]
        middle = target[left:]
        for k in range(width):
            middle[k] = source[k]
        for k in range(width, len(middle)):
            middle[k] = source[width - 1]


@loop_helper
def _apply_mask(buffer: FloatArray, count: int, offsets: IntArray, weights: FloatArray) -> None:
    """Replace the first entries of a (length, 1) buffer by weighted sums of later ones."""
    for first in range(0, count, _PIXELS_AT_ONCE):
        pixels = column(buffer, lanes_from(first), 0)
        sum0 = sum1 = sum2 = sum3 = 0.0
        for tap in range(len(offsets)):
            near = pixels[offsets[tap] :]
            sum0 = sum0 + weights[tap] * near[0]
            sum1 = sum1 + weights[tap] * near[WIDTH]
            sum2 = sum2 + weights[tap] * near[2 * WIDTH]
            sum3 = sum3 + weights[tap] * near[3 * WIDTH]
        pixels[0] = sum0
        pixels[WIDTH] = sum1
        pixels[2 * WIDTH] = sum2
        pixels[3 * WIDTH] = sum3


@jit
def _correlate(
    planes: FloatArray,
    offsets: IntArray,
    weights: FloatArray,
    bounds: IntArray,
    before: tuple[int, int],
    framed_shape: tuple[int, int],
    buffer: FloatArray,
    out: FloatArray,
) -> None:
    n_planes, height, width = planes.shape
    size = framed_shape[0] * framed_shape[1]
    framed = buffer[:size].reshape(framed_shape)
    for plane in range(n_planes):
        _pad(planes[plane], before[0], before[1], framed)
        count = size
        for mask in range(len(bounds) - 1):
            taps = slice(bounds[mask], bounds[mask + 1])
            count -= offsets[bounds[mask + 1] - 1]  # The last tap reads farthest.
            _apply_mask(buffer, count, offsets[taps], weights[taps])
        for row in range(height):
            source = framed[row]
            target = out[plane, row]
            for k in range(width):
                target[k] = source[k]


def correlate(planes: FloatArray, filter_: Filter) -> FloatArray:
    """Filter float32 planes of shape (n_planes, height, width) on the CPU."""
    taps = filter_.taps
    framed_shape = (planes.shape[1] + taps.extra[0], planes.shape[2] + taps.extra[1])
    offsets = taps.rows * framed_shape[1] + taps.columns
    # The last group of pixels reads a little beyond the frame.
    buffer = np.empty((framed_shape[0] * framed_shape[1] + _PIXELS_AT_ONCE, 1), np.float32)
    buffer[-_PIXELS_AT_ONCE:] = 0
    out = np.empty(planes.shape, np.float32)
    planes = np.ascontiguousarray(planes)
    _correlate(planes, offsets, taps.weights, taps.bounds, taps.before, framed_shape, buffer, out)
    return out
