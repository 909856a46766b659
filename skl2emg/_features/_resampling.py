"""Moving values between grids: down by averaging blocks, and up by linear interpolation.

The array functions work on the last axes, so any features and images may come before them. Each
cell is computed from its own inputs alone, and so does not depend on the region that it lies in.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from types import EllipsisType

import numpy as np

from skl2emg._compute import Array, BoolArray, FloatArray, IntArray, device_of
from skl2emg._engine import Block, Description, Grid, Stage, batches_of, shape_of
from skl2emg._features._filter_masks import gaussian_filter
from skl2emg._io import Region


def _along(axis: int, cells: slice) -> tuple[EllipsisType | slice, ...]:
    """Return the index that takes some cells along an axis, which is counted from the end."""
    return (..., cells, *[slice(None)] * (-axis - 1))


def block_average(values: Array, factor: int, n_axes: int = 2) -> Array:
    """Average blocks of ``factor`` cells a side. Those at the far edges may be smaller."""
    xp = device_of(values).xp
    for axis in range(-n_axes, 0):
        length = values.shape[axis]
        sums = values[_along(axis, slice(0, None, factor))].astype(np.float32)
        for offset in range(1, min(factor, length)):
            cells = values[_along(axis, slice(offset, None, factor))]
            sums[_along(axis, slice(0, cells.shape[axis]))] += cells
        counts = np.minimum(length - np.arange(0, length, factor), factor)
        sums *= xp.asarray(1 / counts, np.float32).reshape(-1, *[1] * (-axis - 1))
        values = sums
    return values


def _neighbours(places: FloatArray, length: int) -> tuple[IntArray, IntArray, FloatArray]:
    """Return the cells before and after places on one axis, and the share of the second."""
    places = np.clip(places, 0, length - 1)
    before = places.astype(np.intp)
    return before, np.minimum(before + 1, length - 1), (places - before).astype(np.float32)


def interpolate(values: Array, places: Sequence[FloatArray]) -> Array:
    """Interpolate float values onto the grid that has the given places along each axis.

    Places are counted in cells. Beyond the outermost cells, their values are repeated.
    """
    xp = device_of(values).xp
    # The last axis is the slowest to index, so it goes first, while there are few rows.
    for axis in range(-1, -len(places) - 1, -1):
        before, _, share = _neighbours(places[axis], values.shape[axis])
        last = values[_along(axis, slice(-1, None))]
        slopes = xp.diff(values, axis=axis, append=last)
        rises = slopes.take(xp.asarray(before), axis)
        rises *= xp.asarray(share).reshape(-1, *[1] * (-axis - 1))
        values = values.take(xp.asarray(before), axis)
        values += rises
    return values


def interpolate_at(values: Array, places: Sequence[FloatArray] | FloatArray) -> Array:
    """Interpolate float values at scattered points, which replace the last axes by one.

    ``places`` has, for each axis, the place of every point, as in `interpolate`.
    """
    xp = device_of(values).xp
    shape = values.shape[-len(places) :]
    cells = values.reshape(*values.shape[: -len(places)], -1)
    sides = []
    for on_axis, length in zip(places, shape):
        before, after, share = _neighbours(on_axis, length)
        sides.append([(before, 1 - share), (after, share)])
    total = xp.zeros((*cells.shape[:-1], len(places[0])), values.dtype)
    for corner in product(*sides):
        indices, shares = zip(*corner)
        neighbours = cells.take(xp.asarray(np.ravel_multi_index(indices, shape)), -1)
        neighbours *= xp.asarray(math.prod(shares))
        total += neighbours
    return total


def _of_blocks(grid: Grid, factor: int) -> Grid:
    """Return the grid of the blocks of ``factor`` cells a side that cover a grid."""
    shape = tuple(math.ceil(length / factor) for length in grid.shape)
    extent = factor - 1 + grid.extent / grid.stride[0]
    return grid.patches(factor, factor, extent)._replace(shape=shape)


def _ratio(sums: Array, weights: Array) -> Array:
    """Divide weighted sums by their weights. Cells without any weight become 0."""
    return sums / device_of(sums).xp.maximum(weights, np.finfo(np.float32).tiny)


def smooth(planes: Array, sigma: float, weights: Array | None = None) -> Array:
    """Blur (n_planes, height, width) values with a Gaussian that ends at three times ``sigma``.

    Each cell counts by its entry in the (height, width) ``weights``.
    """
    if weights is not None:
        return _ratio(smooth(planes * weights, sigma), smooth(weights[None], sigma))
    return device_of(planes).correlate(planes, gaussian_filter(sigma))


@dataclass(frozen=True)
class BlockAverage(Stage):
    """Average the cells with data in each block. A block holds data if most of its cells do."""

    factor: int
    """The side of a block. Those at the far edges may be smaller."""

    def describe(self, source: Description) -> Description:
        footprint = source.footprint * self.factor ** len(source.grid.shape)
        return source.on(_of_blocks(source.grid, self.factor), source.n_features, footprint)

    def needs(self, region: Region, source: Description) -> Region:
        return tuple(
            slice(cells.start * self.factor, min(cells.stop * self.factor, length))
            for cells, length in zip(region, source.grid.shape)
        )

    def valid(self, source: Block, region: Region) -> BoolArray | None:
        if source.valid is None:
            return None
        return block_average(source.valid, self.factor, len(region)) > 0.5

    def compute(self, source: Block, region: Region) -> Array:
        if source.valid is None:
            return block_average(source.values, self.factor, len(region))
        valid = source.device.xp.asarray(source.valid)
        sums = block_average(source.values * valid, self.factor, len(region))
        return _ratio(sums, block_average(valid, self.factor, len(region)))


@dataclass(frozen=True)
class Interpolate(Stage):
    """Interpolate any grid onto the image's pixels, or onto blocks of them, up to the border.

    Only cells with data count, and an output cell holds data if one of its neighbours does. To get
    the image's own no-data back, put this in a `Join` after a branch that has it.
    """

    factor: int = 1
    """The output has the grid that ``BlockAverage(factor)`` makes of the image."""

    def _grid(self, source: Description) -> Grid:
        assert source.image_shape is not None
        return _of_blocks(Grid.covering(source.image_shape, source.image_shape), self.factor)

    def describe(self, source: Description) -> Description:
        return source.on(self._grid(source), source.n_features)

    def _places(self, region: Region, source: Description) -> list[FloatArray]:
        """Return where a region's cells lie along each axis, counted in the input's cells."""
        assert source.image_shape is not None
        grid = self._grid(source)
        centres = [grid.centres(axis, cells) for axis, cells in enumerate(region)]
        if source.grid.mirrored:
            centres[-1] = source.image_shape[-1] - 1 - centres[-1]
        return [
            np.clip((on_axis - origin) / stride, 0, length - 1)
            for on_axis, origin, stride, length in zip(
                centres, source.grid.origin, source.grid.stride, source.grid.shape
            )
        ]

    def needs(self, region: Region, source: Description) -> Region:
        return tuple(
            slice(math.floor(places.min()), math.ceil(places.max()) + 1)
            for places in self._places(region, source)
        )

    def _places_in(self, source: Block, region: Region) -> list[FloatArray]:
        places = self._places(region, source.description)
        return [on_axis - cells.start for on_axis, cells in zip(places, source.region)]

    def valid(self, source: Block, region: Region) -> BoolArray | None:
        if source.valid is None:
            return None
        return interpolate(source.valid.astype(np.float32), self._places_in(source, region)) > 0

    def _blend(self, source: Block, places: list[FloatArray], scattered: bool) -> Array:
        blend = interpolate_at if scattered else interpolate
        values = source.values.astype(np.float32, copy=False)
        if source.valid is None:
            return blend(values, places)
        valid = source.device.xp.asarray(source.valid, np.float32)
        return _ratio(blend(values * valid, places), blend(valid, places))

    def compute(self, source: Block, region: Region) -> Array:
        return self._blend(source, self._places_in(source, region), scattered=False)

    def stream(self, source: Block, region: Region, picks: IntArray | None) -> Iterator[Array]:
        if picks is None:
            return super().stream(source, region, None)
        indices = np.unravel_index(picks, shape_of(region))
        places = [on_axis[at] for on_axis, at in zip(self._places_in(source, region), indices)]
        return batches_of(self._blend(source, places, scattered=True), None)
