"""Resizing as OpenCV does, by products with a banded matrix for each axis.

A shrunk axis is averaged over areas, which keeps it free of aliasing, and an enlarged one is
interpolated by cubic convolution. The matrix is cut into dense *panels* along its band. Each plane
gets its own products, so it does not depend on the stack that it lies in.

A large photograph would take longer to convert to float planes than to describe. So a CPU shrinks
it by the same weights, straight from the rows that it is stored in.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from skl2emg._compute import Array, FloatArray, IntArray, device_of, jit

# The slope of the cubic at a distance of one pixel, as in ``cv2.INTER_CUBIC``.
_CUBIC_SLOPE = -0.75


class _Panel(NamedTuple):
    """The part of the matrix that gives a run of new cells."""

    old: slice
    new: slice
    weights: FloatArray
    """Of shape (old cells, new cells)."""


class Taps(NamedTuple):
    """The old cells that each new cell is made of. Both arrays are (n_new_cells, n_taps)."""

    cells: IntArray
    weights: FloatArray


def _area_taps(old_length: int, new_length: int) -> tuple[IntArray, FloatArray]:
    """Return, for each new cell, the old cells that it overlaps and their shares of it."""
    scale = old_length / new_length
    starts = np.arange(new_length)[:, None] * scale
    cells = starts.astype(np.intp) + np.arange(math.ceil(scale) + 1)
    overlaps = np.minimum(cells + 1, starts + scale) - np.maximum(cells, starts)
    return cells, np.maximum(overlaps, 0) / scale


def _cubic_taps(old_length: int, new_length: int) -> tuple[IntArray, FloatArray]:
    """Return, for each new cell, the four nearest old cells and their weights."""
    places = (np.arange(new_length)[:, None] + 0.5) * (old_length / new_length) - 0.5
    cells = np.floor(places).astype(np.intp) + np.arange(-1, 3)
    x = np.abs(cells - places)
    near = ((_CUBIC_SLOPE + 2) * x - (_CUBIC_SLOPE + 3)) * x**2 + 1
    far = _CUBIC_SLOPE * (x - 1) * (x - 2) ** 2
    return cells, np.where(x <= 1, near, far)


@lru_cache(256)
def find_taps(old_length: int, new_length: int) -> Taps:
    """Return the taps that resize one axis. They must not be changed."""
    method = _area_taps if new_length <= old_length else _cubic_taps
    cells, weights = method(old_length, new_length)
    return Taps(cells.clip(0, old_length - 1), weights)  # The border is repeated.


@lru_cache(256)
def _panels(old_length: int, new_length: int, panel_length: int) -> list[_Panel]:
    cells, weights = find_taps(old_length, new_length)
    firsts = range(0, new_length, panel_length)
    starts = cells[firsts, 0]
    stops = np.maximum.reduceat(cells[:, -1], firsts) + 1
    # All panels are filled at once, side by side, each from its own first old cell on.
    new_cells = np.arange(new_length)[:, None]
    entries = (cells - starts[new_cells // panel_length]) * new_length + new_cells
    size = (stops - starts).max() * new_length
    band = np.bincount(entries.ravel(), weights.ravel(), size).astype(np.float32)
    band = band.reshape(-1, new_length)
    panels = []
    for first, start, stop in zip(firsts, starts.tolist(), stops.tolist()):
        new = slice(first, first + panel_length)
        panels.append(_Panel(slice(start, stop), new, band[: stop - start, new]))
    return panels


def resize_across(planes: FloatArray, out: FloatArray) -> None:
    """Resize float32 (..., height, width) planes to the width of ``out``."""
    device = device_of(planes)
    for old, new, weights in _panels(planes.shape[-1], out.shape[-1], device.cells_per_product):
        device.xp.matmul(planes[..., old], device.xp.asarray(weights), out=out[..., new])


def resize_down(planes: FloatArray, out: FloatArray) -> None:
    """Resize float32 (..., height, width) planes to the height of ``out``."""
    device = device_of(planes)
    for old, new, weights in _panels(planes.shape[-2], out.shape[-2], device.cells_per_product):
        device.xp.matmul(device.xp.asarray(weights).T, planes[..., old, :], out=out[..., new, :])


@jit
def _mix_rows(
    rows: Array, zero: np.float32, down: Taps, across: Taps, line: FloatArray, out: FloatArray
) -> None:
    """Do `resize_stored` for (height, width * n_bands) rows. ``line`` is as long as one."""
    n_bands, n_rows, n_columns = out.shape
    for row in range(n_rows):
        for k in range(len(line)):
            line[k] = 0
        for tap in range(down.cells.shape[1]):
            stored = rows[down.cells[row, tap]]
            weight = np.float32(down.weights[row, tap])
            for k in range(len(line)):
                line[k] += weight * (np.float32(stored[k]) - zero)
        for column in range(n_columns):
            for band in range(n_bands):
                total = 0.0
                for tap in range(across.cells.shape[1]):
                    place = np.uintp(across.cells[column, tap] * n_bands + band)
                    total += across.weights[column, tap] * line[place]
                out[band, row, column] = total


def resize_stored(planes: Array, zero: float, down: Taps, across: Taps) -> FloatArray:
    """Resize ``planes - zero``, for NumPy planes of shape (n_bands, height, width).

    They are copied unless their bands are interleaved in memory.
    """
    if planes.strides[0] < 0:
        # These are BGR pixels. Reversing the result saves copying them.
        return resize_stored(planes[::-1], zero, down, across)[::-1]
    n_bands, height, width = planes.shape
    rows = np.ascontiguousarray(planes.transpose(1, 2, 0)).reshape(height, width * n_bands)
    line = np.empty(width * n_bands, np.float32)
    out = np.empty((n_bands, len(down.cells), len(across.cells)), np.float32)
    # The zero goes first, to keep the digits. What float32 loses of it goes last.
    rounded_zero = np.float32(zero)
    _mix_rows(rows, rounded_zero, down, across, line, out)
    out -= zero - float(rounded_zero)
    return out
