"""Linear filters on stacks of planes, with each plane's border repeated.

A plane is copied into a *frame*, with its border around it. In the flattened frame every tap of a
mask is a fixed offset, so one long loop filters all rows, however short they are. No offset is
negative, so the result can overwrite the frame as the loop advances, and a second mask can follow.

Every pixel gets the same operations in the same order, wherever it lies. So a value never depends
on the chunk or the stack that it was computed in.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skl2emg._compute._arrays import FloatArray, IntArray
from skl2emg._compute._jit import jit, loop_helper
from skl2emg._compute._simd import WIDTH, column, lanes_from

# Four independent sums hide the latency of an addition.
_PIXELS_AT_ONCE = 4 * WIDTH
# A frame of this many rows stays in a core's own cache between the masks.
_ROWS_AT_ONCE = 64


class _Taps(NamedTuple):
    """The entries of some masks that are not zero, listed mask by mask."""

    rows: IntArray
    columns: IntArray
    weights: FloatArray
    bounds: IntArray
    """Where each mask's taps start, and the last one's end."""


def _list_taps(masks: Sequence[FloatArray]) -> _Taps:
    places = [np.nonzero(mask) for mask in masks]
    return _Taps(
        rows=np.concatenate([rows for rows, _ in places]),
        columns=np.concatenate([columns for _, columns in places]),
        weights=np.concatenate([mask[mask != 0] for mask in masks]),
        bounds=np.cumsum([0, *(len(rows) for rows, _ in places)]),
    )


class Filter:
    """2-D masks that are applied in turn. Two make a separable filter.

    A mask is centred on its entry at half its shape, rounded down.
    """

    def __init__(self, *masks: FloatArray) -> None:
        self.masks = [np.asarray(mask, np.float32) for mask in masks]
        self.taps = _list_taps(self.masks)
        shapes = np.array([mask.shape for mask in self.masks])
        self.before = tuple((shapes // 2).sum(axis=0).tolist())
        """The rows above a pixel, and the columns left of it, that the masks read together."""
        self.extra = tuple((shapes - 1).sum(axis=0).tolist())
        """The rows and the columns that they read on both sides."""


@loop_helper
def _frame(plane: FloatArray, corner: tuple[int, int], out: FloatArray) -> None:
    """Copy a plane into a frame, where it starts at a corner.

    The border is repeated around it. A corner above the frame leaves the first rows out.
    """
    height, width = plane.shape
    top, left = corner
    for row in range(len(out)):
        source = plane[min(max(row - top, 0), height - 1)]
        target = out[row]
        for k in range(left):
            target[k] = source[0]
        middle = target[left:]
        for k in range(width):
            middle[k] = source[k]
        for k in range(width, len(middle)):
            middle[k] = source[width - 1]


@loop_helper
def _apply_mask(frame: FloatArray, n_rows: int, taps: _Taps, mask: int) -> None:
    """Filter the first rows of a frame, in place."""
    width = frame.shape[1]
    flat = frame.reshape(frame.size, 1)
    for first in range(0, n_rows * width, _PIXELS_AT_ONCE):
        pixels = column(flat, lanes_from(first), 0)
        sum0 = sum1 = sum2 = sum3 = 0.0
        for tap in range(np.uintp(taps.bounds[mask]), np.uintp(taps.bounds[mask + 1])):
            near = pixels[taps.rows[tap] * width + taps.columns[tap] :]
            weight = taps.weights[tap]
            sum0 = sum0 + weight * near[0]
            sum1 = sum1 + weight * near[WIDTH]
            sum2 = sum2 + weight * near[2 * WIDTH]
            sum3 = sum3 + weight * near[3 * WIDTH]
        pixels[0] = sum0
        pixels[WIDTH] = sum1
        pixels[2 * WIDTH] = sum2
        pixels[3 * WIDTH] = sum3


def _empty_frame(n_rows: int, n_columns: int) -> FloatArray:
    """Return a frame with spare rows, because the last group of pixels reads beyond the end."""
    n_spare = 2 + _PIXELS_AT_ONCE // n_columns
    frame = np.empty((n_rows + n_spare, n_columns), np.float32)
    # Whatever lay there could be denormal, which is slow to compute with.
    frame[n_rows:] = 0
    return frame


@jit
def _correlate(
    planes: FloatArray,
    taps: _Taps,
    before: tuple[int, int],
    extra_rows: int,
    frame: FloatArray,
    out: FloatArray,
) -> None:
    n_planes, height, width = planes.shape
    top, left = before
    for plane in range(n_planes):
        for first in range(0, height, _ROWS_AT_ONCE):
            n_wanted = min(_ROWS_AT_ONCE, height - first)
            n_rows = n_wanted + extra_rows
            _frame(planes[plane], (top - first, left), frame[:n_rows])
            for mask in range(len(taps.bounds) - 1):
                n_rows -= taps.rows[taps.bounds[mask + 1] - 1]  # The last tap reads farthest down.
                _apply_mask(frame, n_rows, taps, mask)
            for row in range(n_wanted):
                source = frame[row]
                target = out[plane, first + row]
                for k in range(width):
                    target[k] = source[k]


def correlate(planes: FloatArray, filter_: Filter, out: FloatArray) -> None:
    """Filter float32 planes of shape (n_planes, height, width), into a C-ordered array."""
    _, height, width = planes.shape
    extra_rows, extra_columns = filter_.extra
    frame = _empty_frame(min(height, _ROWS_AT_ONCE) + extra_rows, width + extra_columns)
    _correlate(np.ascontiguousarray(planes), filter_.taps, filter_.before, extra_rows, frame, out)
