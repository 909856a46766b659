"""From the distances of each aspect to one map of an image.

Good patches are further from their references in some places than in others, above all along
edges. So each distance is measured against a *baseline*: what held-out good images have there.
Everything here works on grids with one cell for every 16 pixels or more.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from skl2emg._compute import Array, BoolArray, FloatArray
from skl2emg._engine import Block, Description, Grid, MappedCells, Stage, shape_of
from skl2emg._features import BlockAverage, block_average, interpolate, smooth
from skl2emg._io import Region
from skl2emg._models._defects._references import compressed

N_KNOTS = 16
"""The places along each axis at which a baseline is known."""

# In cells. Neighbouring patches overlap by half, so this averages noise and keeps small defects.
_SMOOTHING = 0.8
# A knot's baseline starts from the whole image's, which counts as this many images.
_PRIOR_IMAGES = 2
# The share of a knot's variance that always comes from the whole image.
_SHARED_VARIANCE = 0.2
# Even where good images are identical, a change of 2% in a distance means nothing.
_MIN_DEVIATION = 0.02
# Where an image lacks data is measured in blocks of this many pixels.
_COVERAGE_BLOCK = 4
# With its filters, a patch reads this many times its own side.
_REACH_OF_A_PATCH = 1.5
# A gap that takes a quarter of a patch can break a regular pattern. It leaves a third of the trust.
_TRUST_POWER = 4


class CellMap(NamedTuple):
    """One number for each cell of a grid."""

    values: Array
    valid: BoolArray
    grid: Grid
    trust: FloatArray | None = None
    """From 0 where there is no data to 1 away from it. None stands for 1 everywhere."""

    def at(self, positions: Sequence[Array]) -> FloatArray:
        """Interpolate onto the grid that has the given positions along each axis, in pixels."""
        by_axis = zip(positions, self.grid.origin, self.grid.stride)
        places = [(pixels - origin) / stride for pixels, origin, stride in by_axis]
        # Only the cells around the places are touched, so a region costs its own size.
        around = tuple(
            slice(int(np.clip(on_axis[0], 0, length - 1)), max(int(on_axis[-1]), 0) + 2)
            for on_axis, length in zip(places, self.grid.shape)
        )
        places = [on_axis - cells.start for on_axis, cells in zip(places, around)]
        return interpolate(self.values[around].astype(np.float32, copy=False), places)


@dataclass(frozen=True)
class Coverage(BlockAverage):
    """The share of the pixels in each block that hold data."""

    factor: int = _COVERAGE_BLOCK

    def describe(self, source: Description) -> Description:
        return super().describe(source).with_features(1)

    def valid(self, source: Block, region: Region) -> None:
        return None

    def compute(self, source: Block, region: Region) -> FloatArray:
        xp = source.device.xp
        if source.valid is None:
            return xp.ones((1, len(source.sources), *shape_of(region)), np.float32)
        return block_average(xp.asarray(source.valid), self.factor)[None, None]


def _cell_map(cells: MappedCells) -> CellMap:
    [grid] = cells.grids
    return CellMap(cells.values.reshape(grid.shape), cells.valid.reshape(grid.shape), grid)


def _trust(coverage: CellMap, grid: Grid) -> FloatArray:
    """Return how far to trust each cell of a grid, by how much of what it reads holds data.

    A patch at the edge of a mask has fewer pixels to go by, and its filters read what was filled
    in. If it were trusted, the edge of every mask would be a defect.
    """
    side = 2 * round(grid.extent * _REACH_OF_A_PATCH / _COVERAGE_BLOCK / 2) + 1
    shares = ndimage.uniform_filter(coverage.values, side, mode="nearest")
    at_cells = coverage._replace(values=shares).at([grid.centres(axis) for axis in range(2)])
    return at_cells**_TRUST_POWER


def smoothed_distances(cells: MappedCells, coverage: MappedCells | None) -> CellMap:
    """Compress and smooth an aspect's distances. Cells without data must hold a finite number."""
    distances = _cell_map(cells)
    trust = None
    if coverage is not None and coverage.values.min() < 1:
        trust = distances.valid * _trust(_cell_map(coverage), distances.grid)
    [values] = smooth(compressed(distances.values)[None], _SMOOTHING, trust)
    return distances._replace(values=values, trust=trust)


def _knot_places(n_cells: int) -> FloatArray:
    """Return where the cells of an axis lie, counted in knots.

    Half of a place is the cell's share of the length, for parts that fill the frame. The other
    half is the logarithm of its distance from the nearer edge. That crowds the knots towards the
    edges, and keeps an edge's effect near it in an image that is far longer than the others.
    """
    cells = np.arange(n_cells)
    to_edge = np.minimum(cells, cells[::-1])
    to_middle = max((n_cells - 1) / 2, 0.5)
    inwards = (to_edge / to_middle + np.log1p(to_edge) / np.log1p(to_middle)) / 4
    return (N_KNOTS - 1) * np.where(cells < n_cells / 2, inwards, 1 - inwards)


def _knot_shares(n_cells: int) -> FloatArray:
    """Return the (n_cells, N_KNOTS) weights that interpolate linearly between knots."""
    gaps = np.abs(_knot_places(n_cells)[:, None] - np.arange(N_KNOTS))
    return np.maximum(1 - gaps, 0).astype(np.float32)


def baseline_sums(distances: CellMap) -> FloatArray:
    """Return what one image adds to a baseline, of shape (3, N_KNOTS, N_KNOTS).

    These are each knot's weight, and its weighted mean distance and mean squared distance. The
    weight is at most 1, so that all images count alike.
    """
    down, across = map(_knot_shares, distances.grid.shape)
    trust = 1 if distances.trust is None else distances.trust
    planes = (trust * distances.values**power for power in range(3))
    sums = np.array([down.T @ plane @ across for plane in planes], float)
    return sums / np.maximum(sums[0], 1)


def standardized(distances: CellMap, sums: FloatArray) -> CellMap:
    """Measure distances in standard deviations from the baseline that has the given sums."""
    weights, totals, squares = sums
    # Rounding may leave a trace of an image that was subtracted, or less than nothing.
    total_weight = max(weights.sum(), 1e-6)
    means = (totals + _PRIOR_IMAGES * totals.sum() / total_weight) / (weights + _PRIOR_IMAGES)
    scatters = squares - 2 * means * totals + means**2 * weights
    shared = scatters.sum() / total_weight
    variances = (scatters + _PRIOR_IMAGES * shared) / (weights + _PRIOR_IMAGES)
    variances += _SHARED_VARIANCE * (shared - variances)
    deviations = np.sqrt(np.maximum(variances, _MIN_DEVIATION**2))

    places = [_knot_places(length) for length in distances.grid.shape]
    values = distances.values - interpolate(means.astype(np.float32), places)
    values /= interpolate(deviations.astype(np.float32), places)
    if distances.trust is not None:
        values *= distances.trust
    return distances._replace(values=values)


def fuse(maps: Sequence[CellMap | None], weights: Sequence[float]) -> CellMap:
    """Combine standardized maps on the first one's grid, by a weighted root mean square.

    That lies between a mean, which would drown a defect that only one scale shows, and a maximum,
    which would be as noisy as the noisiest. Each map is counted from one deviation below its
    baseline, so that an ordinary place has a value near 1. None counts as ordinary everywhere.
    """
    finest = maps[0]
    assert finest is not None
    positions = [finest.grid.centres(axis) for axis in range(finest.values.ndim)]
    total = np.zeros_like(finest.values)
    for one, weight in zip(maps, weights):
        if one is None:
            total += weight / sum(weights)
            continue
        excess = (one.values if one is finest else one.at(positions)) + 1
        np.maximum(excess, 0, out=excess)
        excess *= excess
        excess *= weight / sum(weights)
        total += excess
    return finest._replace(values=np.sqrt(total, out=total))


@dataclass(frozen=True, eq=False)
class Paint(Stage):
    """A map's value at each pixel of its image. For booleans, whether it is mostly true."""

    cells: CellMap

    def describe(self, source: Description) -> Description:
        return source.on(source.grid, 1)

    def compute(self, source: Block, region: Region) -> FloatArray | BoolArray:
        values = self.cells.at([np.arange(pixels.start, pixels.stop) for pixels in region])
        return (values > 0.5 if self.cells.values.dtype == bool else values)[None, None]
