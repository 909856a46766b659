"""Ways to reduce an opened item to a value."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from skl2emg._device import device_of
from skl2emg._jit import Array, jit
from skl2emg.coding import Coder, Pyramid
from skl2emg.items._derived import check_width
from skl2emg.items._reader import Reader, Window


class Reduction:
    """Windows are visited anywhere and in any order; their values are finished in order."""

    def visit(self, reader: Reader, index: int) -> Iterator[Any]:
        """Yield values, as NumPy arrays, for one of the reader's windows."""
        raise NotImplementedError

    def finish(self, reader: Reader, values: Iterator[Any]) -> Any:
        """Combine the values of all windows."""
        raise NotImplementedError


def labelled(reader: Reader, window: Window, labels: Array) -> Iterator[tuple[Array, Array]]:
    """Yield a window's batches as (count, n_features), each with its part of the labels."""
    first = 0
    for batch in reader.read(window) if window.size else ():
        yield batch.T, labels[first : first + batch.shape[1]]
        first += batch.shape[1]


@jit
def _place(batch: Array, places: Array, out: Array) -> None:
    """Do ``out[places] = batch`` in tiles, which is faster when the batch is transposed."""
    for first in range(0, batch.shape[1], 16):
        n = min(16, batch.shape[1] - first)
        for i in range(len(places)):
            source, target = batch[i, first:], out[places[i], first:]
            for d in range(n):
                target[d] = source[d]


@dataclass(frozen=True)
class Collect(Reduction):
    """Every cell, as (n_cells, n_features); those without data are left out, or NaN."""

    dtype: type
    keep_invalid: bool = False

    def visit(self, reader: Reader, index: int) -> Iterator[Any]:
        window = reader.restrict(reader.windows()[index])
        for batch, places in labelled(reader, window, reader.numbers(window)):
            yield reader.device.download(batch), places

    def finish(self, reader: Reader, values: Iterator[Any]) -> Array:
        out: Array = np.empty((reader.starts()[-1], reader.n_features), self.dtype)
        for batch, places in values:
            _place(batch, places, out)
        if reader.counts().sum() == len(out):
            return out
        out[~reader.listed()] = np.nan
        return out if self.keep_invalid else out[reader.listed()]


@dataclass(frozen=True)
class Pool(Reduction):
    """One normalised vector of codes for the regions of a pyramid."""

    coder: Coder
    pyramid: Pyramid

    def cells(self, reader: Reader, window: Window) -> Array:
        """Return the finest cell of the pyramid that each picked descriptor lies in."""
        if self.pyramid.shape == (1, 1):
            return np.zeros(window.size, np.int64)
        if reader.image_shape is None:
            raise ValueError(
                f"{reader.name} is a plain array of descriptors, without positions. Use "
                "levels=(1,), or pass (height, width, n) arrays."
            )
        level = reader.levels[window.level]
        rows, columns = (
            self.pyramid.finest(level.centres(indices, axis), reader.image_shape[axis], axis)
            for axis, indices in enumerate(window.indices())
        )
        return window.picked(np.add.outer(rows * self.pyramid.shape[1], columns))

    def visit(self, reader: Reader, index: int) -> Iterator[Any]:
        check_width(reader, self.coder.n_features)
        window = reader.restrict(reader.windows()[index])
        if window.size:
            cells = self.cells(reader, window)
            present = np.bincount(cells) > 0
            statistics = self.coder.start(present.sum(), reader.device.xp)
            for batch, some in labelled(reader, window, (np.cumsum(present) - 1)[cells]):
                self.coder.add(batch, some, statistics)
            yield np.flatnonzero(present), device_of(statistics).download(statistics)

    def statistics(self, reader: Reader, values: Iterator[Any]) -> Array:
        """Merge the values of all windows into the statistics of each region."""
        merge = self.coder.merge
        finest = self.coder.start(math.prod(self.pyramid.shape), np).astype(float)
        for cells, statistics in values:
            for cell, some in zip(cells, statistics):
                merge(finest[cell], some, out=finest[cell])
        reader.counts()  # This raises for an image without data.
        finest = finest.reshape(*self.pyramid.shape, *finest.shape[1:])
        out = np.empty((self.pyramid.n_regions, *finest.shape[2:]))
        for region, some in zip(self.pyramid.regions(), out):
            merge.reduce(finest[region], axis=(0, 1), out=some)
        return out

    def finish(self, reader: Reader, values: Iterator[Any]) -> Array:
        return self.coder.finish(self.statistics(reader, values)).astype(np.float32, copy=False)
