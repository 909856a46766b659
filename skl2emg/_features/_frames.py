"""Planes with a margin around them, from which pixel kernels read without checking bounds."""

from typing import NamedTuple

import numpy as np

from skl2emg._compute import FloatArray, device_of
from skl2emg._io import Region

Overhangs = tuple[tuple[int, int], ...]
"""For each axis, how many cells of a frame lie before the image's first, and after its last."""


class Frame(NamedTuple):
    """A region of some images, and a margin. Beyond the images, their border is repeated."""

    values: FloatArray
    """C-ordered float32, of shape (n_channels, n_images, rows, columns)."""
    margin: int
    overhangs: Overhangs

    def empty_like(self, n_channels: int, margin: int) -> "Frame":
        """Return an uninitialised frame of the same region, with a margin that is no wider."""
        cut = self.margin - margin
        _, n_images, height, width = self.values.shape
        shape = (n_channels, n_images, height - 2 * cut, width - 2 * cut)
        overhangs = tuple(
            (max(before - cut, 0), max(after - cut, 0)) for before, after in self.overhangs
        )
        return Frame(device_of(self.values).xp.empty(shape, np.float32), margin, overhangs)

    def repeat_border(self) -> None:
        """Overwrite each cell beyond the images with the nearest one inside."""
        # The columns go first, so that the rows then bring their corners along.
        views = (self.values.swapaxes(2, 3), self.values)
        for view, (before, after) in zip(views, reversed(self.overhangs)):
            if before:
                view[:, :, :before] = view[:, :, before, None]
            if after:
                view[:, :, -after:] = view[:, :, -after - 1, None]


def framed(planes: FloatArray, margin: int, inner: Region | None = None) -> Frame:
    """Frame a region of C-ordered float32 (n_images, height, width) planes, or all of them.

    The planes end at the margin, or earlier where their images do.
    """
    n_images, height, width = planes.shape
    rows, columns = inner or (slice(0, height), slice(0, width))
    top = margin - rows.start
    bottom = rows.stop + margin - height
    left = margin - columns.start
    right = columns.stop + margin - width
    shape = (1, n_images, top + height + bottom, left + width + right)
    overhangs = ((top, bottom), (left, right))
    if shape[1:] == planes.shape:
        return Frame(planes[None], margin, overhangs)
    values = device_of(planes).xp.empty(shape, np.float32)
    values[0, :, top : top + height, left : left + width] = planes
    frame = Frame(values, margin, overhangs)
    frame.repeat_border()
    return frame
