"""The stage that runs a network on a whole image, or on a fixed lattice of overlapping tiles."""

import math
from dataclasses import dataclass, replace
from itertools import product
from typing import ClassVar, NamedTuple

import numpy as np

from skl2emg._compute import BoolArray, FloatArray
from skl2emg._engine import Block, Description, Grid, Stage, shape_of, within
from skl2emg._features._networks._network import Network
from skl2emg._io import Region

# Cells at a tile's edge see nothing beyond it. So many pixels there serve only as context.
_MARGIN = 28


class _Tile(NamedTuple):
    """A tile's place along one axis, in pixels."""

    core: slice
    """The pixels whose cells come from this tile."""
    window: slice
    """The pixels that the network sees. It may run past the image's end."""


class _Lattice(NamedTuple):
    """The tiles along one axis. Lengths are in pixels. Tiles start where the largest cells do."""

    core: int
    window: int
    margin: int
    last_start: int
    """At the image's edges a window moves inwards, so that all have one size."""

    def tiles(self, pixels: slice) -> list[_Tile]:
        """Return the tiles whose cores hold some pixels."""
        tiles = []
        for first in range(pixels.start - pixels.start % self.core, pixels.stop, self.core):
            start = max(min(first - self.margin, self.last_start), 0)
            tiles.append(_Tile(slice(first, first + self.core), slice(start, start + self.window)))
        return tiles


def _lattice(length: int, longest: int, unit: int, is_fixed: bool) -> _Lattice:
    """Cut a length into the fewest equal cores whose windows are no longer than a limit."""
    if length <= longest:
        return _Lattice(length, longest if is_fixed else length, 0, 0)
    n_units = max(longest // unit, 1)
    margin = unit * min(math.ceil(_MARGIN / unit), n_units // 4)
    n_tiles = math.ceil(length / (n_units * unit - 2 * margin))
    core = unit * math.ceil(length / unit / n_tiles)
    window = longest if is_fixed else core + 2 * margin
    return _Lattice(core, window, margin, length - window // unit * unit)


def _overlap(first: slice, second: slice) -> slice:
    return slice(max(first.start, second.start), min(first.stop, second.stop))


@dataclass(frozen=True)
class NetworkMap(Stage):
    """Some layers of a network, side by side on the grid of the finest. Larger cells are repeated.

    The input has the network's bands or one band, from 0 to 1. Each cell always comes from the same
    tile, so it does not depend on the region that is asked for.
    """

    network: Network
    layers: tuple[int, ...]
    tile_size: int | None
    """The longest side that a network without a fixed shape sees at once, or None for any."""
    summary: bool = False
    """Whether every cell ends with its tile's class token or, without one, its mean last layer."""
    device: str = "cpu"

    def key(self) -> tuple[object, ...]:
        settings = (self.layers, self.tile_size, self.summary, self.device)
        return "NetworkMap", self.network.digest, *settings

    @property
    def stride(self) -> int:
        """The side of a cell, in pixels of the input."""
        return min(self.network.layers[index].stride for index in self.layers)

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of features of each layer, and then of the summary."""
        sizes = tuple(self.network.layers[index].n_features for index in self.layers)
        return (*sizes, sizes[-1]) if self.summary else sizes

    def _shape(self, source: Description) -> tuple[int, ...]:
        # The last cell counts if most of it lies on the image, so that its centre does.
        return tuple(max(round(side / self.stride), 1) for side in source.grid.shape)

    def _lattices(self, source: Description) -> list[_Lattice]:
        unit = self.network.stride
        fixed_shape = self.network.fixed_shape
        lattices = []
        for axis, n_cells in enumerate(self._shape(source)):
            length = unit * math.ceil(n_cells * self.stride / unit)
            longest = fixed_shape[axis] if fixed_shape else self.tile_size or length
            lattices.append(_lattice(length, longest, unit, fixed_shape is not None))
        return lattices

    def _pixels(self, region: Region) -> Region:
        return tuple(slice(cells.start * self.stride, cells.stop * self.stride) for cells in region)

    def _cells(self, pixels: Region) -> Region:
        return tuple(slice(run.start // self.stride, run.stop // self.stride) for run in pixels)

    def describe(self, source: Description) -> Description:
        first = source.grid.patches(self.stride, self.stride, self.stride)
        grid: Grid = first._replace(shape=self._shape(source))
        cores = tuple(lattice.core // self.stride for lattice in self._lattices(source))
        return replace(source.on(grid, sum(self.sizes)), chunk_shape=cores)

    def needs(self, region: Region, source: Description) -> Region:
        # Blocks are lazy, and each tile reads only its own window of this.
        return source.grid.whole

    def valid(self, source: Block, region: Region) -> BoolArray | None:
        pixels = tuple(map(_overlap, self._pixels(region), source.region))
        valid = source.part(pixels).valid
        if valid is None:
            return None
        # A cell holds data if more than half of its pixels on the image do.
        votes = np.where(valid, np.int8(1), np.int8(-1))
        for axis, length in enumerate(valid.shape):
            votes = np.add.reduceat(votes, range(0, length, self.stride), axis, np.int32)
        return votes > 0

    def compute(self, source: Block, region: Region) -> FloatArray:
        # Features go last in memory, as a network gives them.
        out = np.empty((len(source.sources), *shape_of(region), sum(self.sizes)), np.float32)
        by_axis = map(_Lattice.tiles, self._lattices(source.description), self._pixels(region))
        for tiles in product(*by_axis):
            window = tuple(tile.window for tile in tiles)
            core = self._cells(tuple(tile.core for tile in tiles))
            wanted = tuple(map(_overlap, core, region))
            places = within(wanted, self._cells(window))
            for image, cells in zip(self._read(source, window), out):
                self._fill(cells[within(wanted, region)], image, places)
        if not np.isfinite(out).all():
            raise ValueError(f"The network's features of {source.sources[0].name} are not finite.")
        return source.device.xp.asarray(np.moveaxis(out, -1, 0))

    def _read(self, source: Block, window: Region) -> FloatArray:
        """Return (n_images, n_bands, *shape) pixels, reflected where the image ends too soon."""
        inside = tuple(map(_overlap, window, source.region))
        images = source.device.download(source.part(inside).values).swapaxes(0, 1)
        lacking = [(0, asked.stop - found.stop) for asked, found in zip(window, inside)]
        return np.pad(images, [(0, 0), (0, 0), *lacking], "symmetric")

    def _fill(self, out: FloatArray, image: FloatArray, places: Region) -> None:
        """Write the (*shape, n_features) cells at some places of one window."""
        outputs = self.network.run(image, self.layers, self.device)
        parts = np.split(out, np.cumsum(self.sizes[:-1]), axis=-1)
        for index, output, part in zip(self.layers, outputs, parts):
            stride = self.network.layers[index].stride
            if stride == self.stride:
                part[:] = output.cells[places]
                continue
            # Each fine cell takes the coarse one that holds its first pixel.
            coarse = [
                np.minimum(np.arange(run.start, run.stop) * self.stride // stride, length - 1)
                for run, length in zip(places, output.cells.shape)
            ]
            part[:] = output.cells[np.ix_(*coarse)]
        if self.summary:
            last = outputs[-1]
            has_token = last.class_token is not None
            parts[-1][:] = last.class_token if has_token else last.cells.mean(axis=(0, 1))


@dataclass(frozen=True)
class HeldNetworkMap(NetworkMap):
    """The same, computed once and kept, however later stages cut it into regions."""

    held: ClassVar = True
