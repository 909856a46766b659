"""Grids, which say where cells lie on an image, and regions of them.

Shapes, origins and strides are tuples with one entry for each axis. A region is a tuple of slices
with explicit starts and stops.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from skl2emg._compute import FloatArray, IntArray
from skl2emg._io import Region, whole


class Grid(NamedTuple):
    """Evenly spaced cells. Lengths and positions are in pixels of the image."""

    shape: tuple[int, ...]
    origin: tuple[float, ...]
    """The centre of the first cell."""
    stride: tuple[float, ...]
    extent: float
    """The side of what one cell describes."""
    mirrored: bool = False
    """Whether the cells lie on the image flipped along its last axis."""

    @staticmethod
    def covering(
        image_shape: tuple[int, ...], shape: tuple[int, ...], mirrored: bool = False
    ) -> "Grid":
        """Return the grid of a given shape whose cells tile an image."""
        stride = tuple(side / length for side, length in zip(image_shape, shape))
        # The first pixel's centre is 0, so the image's edge lies at -0.5.
        origin = tuple(step / 2 - 0.5 for step in stride)
        return Grid(shape, origin, stride, stride[0], mirrored)

    @property
    def size(self) -> int:
        """The number of cells."""
        return math.prod(self.shape)

    @property
    def whole(self) -> Region:
        """The region of all cells."""
        return whole(self.shape)

    def patches(self, span: int, step: int, extent: float) -> "Grid":
        """Return the grid of the patches of ``span`` cells, ``step`` apart, that fit in this one.

        Each patch describes ``extent`` cells along a side, which may be more than its span.
        """
        shape = tuple((length - span) // step + 1 for length in self.shape)
        middle = (span - 1) / 2
        origin = tuple(first + middle * stride for first, stride in zip(self.origin, self.stride))
        stride = tuple(step * stride for stride in self.stride)
        return Grid(shape, origin, stride, extent * self.stride[0], self.mirrored)

    def centres(self, axis: int, cells: slice | None = None) -> FloatArray:
        """Return the positions along an axis of some cells, or of all."""
        cells = cells or slice(0, self.shape[axis])
        return self.origin[axis] + np.arange(cells.start, cells.stop) * self.stride[axis]

    def positions(self) -> FloatArray:
        """Return the (size, n_axes) centres of all cells, row by row."""
        centres = [self.centres(axis) for axis in range(len(self.shape))]
        return np.stack(np.meshgrid(*centres, indexing="ij"), axis=-1).reshape(self.size, -1)

    def nearest_pixels(self, image_shape: tuple[int, ...]) -> list[IntArray]:
        """Return, for each axis, the pixels of the unflipped image that the cells lie on."""
        pixels = [np.rint(self.centres(axis)).astype(int) for axis in range(len(self.shape))]
        if self.mirrored:
            pixels[-1] = image_shape[-1] - 1 - pixels[-1]
        return pixels

    def numbers(self, region: Region) -> IntArray:
        """Return where a region's cells come when the whole grid is listed row by row."""
        numbers = np.zeros((), np.int64)
        for cells, length in zip(region, self.shape):
            numbers = numbers[..., None] * length + np.arange(cells.start, cells.stop)
        return numbers.ravel()


def shape_of(region: Region) -> tuple[int, ...]:
    """Return the number of cells along each axis of a region."""
    return tuple(cells.stop - cells.start for cells in region)


def within(inner: Region, outer: Region) -> Region:
    """Return the slices that cut one region out of an array that holds a larger one."""
    return tuple(
        slice(cells.start - around.start, cells.stop - around.start)
        for cells, around in zip(inner, outer)
    )


def even_runs(length: int, longest: int) -> list[slice]:
    """Cut a length into as few runs as stay within a limit, all about equally long."""
    n_runs = math.ceil(length / longest)
    bounds = [length * k // n_runs for k in range(n_runs + 1)]
    return [slice(start, stop) for start, stop in pairwise(bounds)]


def aligned_runs(length: int, longest: int) -> list[slice]:
    """Cut a length into runs that start at the multiples of ``longest``."""
    return [slice(start, min(start + longest, length)) for start in range(0, length, longest)]
