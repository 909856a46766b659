"""Resizing as OpenCV does, by products with a banded matrix for each axis.

A shrunk axis is averaged over areas, which keeps it free of aliasing, and an enlarged one is
interpolated by cubic convolution. The matrix is cut into dense *panels* along its band. Each plane
gets its own products, so it does not depend on the stack that it lies in.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from skl2emg._compute import FloatArray, IntArray, device_of

# The slope of the cubic at a distance of one pixel, as in ``cv2.INTER_CUBIC``.
_CUBIC_SLOPE = -0.75


class _Panel(NamedTuple):
    """The part of the matrix that gives a run of new cells."""

    old: slice
    new: slice
    weights: FloatArray
    """Of shape (old cells, new cells)."""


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
def _panels(old_length: int, new_length: int, panel_length: int) -> list[_Panel]:
    taps = _area_taps if new_length <= old_length else _cubic_taps
    cells, weights = taps(old_length, new_length)
    cells = cells.clip(0, old_length - 1)  # The border is repeated.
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
