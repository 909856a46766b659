"""Spatial pyramids.

The boundaries of all a pyramid's levels cut an image into *parts*. Each descriptor is counted once,
in its part, and every region of the pyramid then merges a rectangle of parts.
"""

import math
from collections.abc import Sequence
from itertools import pairwise, product

import numpy as np

from skl2emg._compute import IntArray
from skl2emg._engine import Description, UnsuitableError, shape_of
from skl2emg._io import Region


class Pyramid:
    """Regions that tile an image at levels of k x k or (rows, columns), listed row by row."""

    def __init__(self, levels: Sequence[int | tuple[int, int]]) -> None:
        self.levels = [tuple(np.broadcast_to(level, 2).tolist()) for level in levels]
        self.n_regions = sum(math.prod(level) for level in self.levels)
        self._units = []
        self._edges = []
        for counts in zip(*self.levels):
            # In units of 1 / lcm of the image's side, every boundary is an integer.
            unit = math.lcm(*counts)
            self._units.append(unit)
            self._edges.append(np.unique([k * unit // n for n in counts for k in range(n)]))
        self.shape = tuple(len(edges) for edges in self._edges)
        """The number of parts along each axis."""
        self.n_parts = math.prod(self.shape)

    def _runs(self, axis: int, count: int) -> list[range]:
        """Return the parts that each of ``count`` equal runs along an axis is made of."""
        edges = np.arange(count + 1) * self._units[axis] // count
        bounds = np.searchsorted(self._edges[axis], edges).tolist()
        return [range(start, stop) for start, stop in pairwise(bounds)]

    def regions(self) -> list[list[int]]:
        """Return the numbers of each region's parts. Parts are counted row by row."""
        return [
            [row * self.shape[1] + column for row, column in product(rows, columns)]
            for n_rows, n_columns in self.levels
            for rows, columns in product(self._runs(0, n_rows), self._runs(1, n_columns))
        ]

    def parts_of(self, description: Description, region: Region) -> IntArray:
        """Return the part that holds the centre of each cell of a region."""
        if self.n_parts == 1:
            return np.zeros(shape_of(region), np.int64)
        if description.image_shape is None:
            raise UnsuitableError(
                "is a plain array of descriptors, without positions. Use levels=(1,), or pass "
                "(height, width, n) arrays."
            )
        parts = np.zeros((), np.int64)
        for axis, cells in enumerate(region):
            # The image's edge lies half a pixel before the first pixel's centre.
            from_edge = description.grid.centres(axis, cells) + 0.5
            scaled = from_edge * self._units[axis] / description.image_shape[axis]
            along = np.searchsorted(self._edges[axis], scaled, side="right") - 1
            parts = parts[..., None] * self.shape[axis] + along
        return parts
