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


class FilterBank:
    """Filters of one odd mask each, which are applied repeatedly for their absolute responses.

    ``channels[f, k]`` is the channel for filter f after k + 1 applications, or -1 for none.
    """

    def __init__(self, filters: Sequence[Filter], channels: IntArray) -> None:
        self.filters = filters
        self.channels = channels
        self.radius = max(max(one.before) for one in filters)
        # Padded to one size, all the masks read one frame.
        self.taps = _list_taps(
            [np.pad(one.masks[0], self.radius - np.array(one.before)[:, None]) for one in filters]
        )


@loop_helper
def _frame(
    plane: FloatArray, shape: tuple[int, int], corner: tuple[int, int], out: FloatArray
) -> None:
    """Copy a plane's first rows and columns into a frame, where they start at a corner.

    The border is repeated around them. A corner above the frame leaves the first rows out.
    """
    height, width = shape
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
def _apply_mask(
    source: FloatArray, target: FloatArray, n_rows: int, taps: _Taps, mask: int
) -> None:
    """Filter the first rows of a frame into a frame, which may be the same one."""
    width = source.shape[1]
    flat_source = source.reshape(source.size, 1)
    flat_target = target.reshape(target.size, 1)
    for first in range(0, n_rows * width, _PIXELS_AT_ONCE):
        pixels = column(flat_source, lanes_from(first), 0)
        sum0 = sum1 = sum2 = sum3 = 0.0
        for tap in range(np.uintp(taps.bounds[mask]), np.uintp(taps.bounds[mask + 1])):
            near = pixels[taps.rows[tap] * width + taps.columns[tap] :]
            weight = taps.weights[tap]
            sum0 = sum0 + weight * near[0]
            sum1 = sum1 + weight * near[WIDTH]
            sum2 = sum2 + weight * near[2 * WIDTH]
            sum3 = sum3 + weight * near[3 * WIDTH]
        sums = column(flat_target, lanes_from(first), 0)
        sums[0] = sum0
        sums[WIDTH] = sum1
        sums[2 * WIDTH] = sum2
        sums[3 * WIDTH] = sum3


def _empty_frames(count: int, n_rows: int, n_columns: int) -> FloatArray:
    """Return frames with spare rows, because the last group of pixels reads beyond the end."""
    n_spare = 2 + _PIXELS_AT_ONCE // n_columns
    frames = np.empty((count, n_rows + n_spare, n_columns), np.float32)
    # Whatever lay there could be denormal, which is slow to compute with.
    frames[:, n_rows:] = 0
    return frames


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
            _frame(planes[plane], (height, width), (top - first, left), frame[:n_rows])
            for mask in range(len(taps.bounds) - 1):
                n_rows -= taps.rows[taps.bounds[mask + 1] - 1]  # The last tap reads farthest down.
                _apply_mask(frame, frame, n_rows, taps, mask)
            for row in range(n_wanted):
                source = frame[row]
                target = out[plane, first + row]
                for k in range(width):
                    target[k] = source[k]


def correlate(planes: FloatArray, filter_: Filter, out: FloatArray) -> None:
    """Filter float32 planes of shape (n_planes, height, width), into a C-ordered array."""
    _, height, width = planes.shape
    extra_rows, extra_columns = filter_.extra
    [frame] = _empty_frames(1, min(height, _ROWS_AT_ONCE) + extra_rows, width + extra_columns)
    _correlate(np.ascontiguousarray(planes), filter_.taps, filter_.before, extra_rows, frame, out)


@loop_helper
def _copy_absolute(frame: FloatArray, corner: tuple[int, int], out: FloatArray) -> None:
    for row in range(len(out)):
        source = frame[corner[0] + row, corner[1] :]
        target = out[row]
        for k in range(len(target)):
            target[k] = abs(source[k])


@jit
def _respond(
    planes: FloatArray,
    taps: _Taps,
    radius: int,
    channels: IntArray,
    corner: tuple[int, int],
    frames: FloatArray,
    out: FloatArray,
) -> None:
    n_planes, height, width = planes.shape
    original = frames[0]
    response = frames[1]
    repeated = frames[2]
    n_rows = height + 2 * radius
    for plane in range(n_planes):
        _frame(planes[plane], (height, width), (radius, radius), original[:n_rows])
        for mask, wanted in enumerate(channels):
            n_orders = 0
            for order in range(len(wanted)):
                n_orders = order + 1 if wanted[order] >= 0 else n_orders
            for order in range(n_orders):
                if order:  # Each application repeats the border of the one before.
                    _frame(response, (height, width), (radius, radius), repeated[:n_rows])
                _apply_mask(repeated if order else original, response, height, taps, mask)
                if wanted[order] >= 0:
                    _copy_absolute(response, corner, out[wanted[order], plane])


def write_responses(
    planes: FloatArray, bank: FilterBank, corner: tuple[int, int], out: FloatArray
) -> None:
    """Fill a bank's channels of (n_channels, n_planes, rows, columns), from a corner of planes."""
    _, height, width = planes.shape
    frames = _empty_frames(3, height + 2 * bank.radius, width + 2 * bank.radius)
    _respond(planes, bank.taps, bank.radius, bank.channels, corner, frames, out)
