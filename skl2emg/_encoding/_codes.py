"""Lazy codes, and their pooling."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from skl2emg._compute import Array, device_of
from skl2emg._encoding._coders import Coder, Pyramid
from skl2emg._engine import (
    Item,
    Reader,
    Reduction,
    Runner,
    Window,
    check_fits,
    check_width,
    labelled,
)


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


class Codes:
    """The coded descriptors of one image, computed on demand.

    ``np.asarray(item)`` pools them over the whole image, and ``len(item)`` is that vector's length.
    """

    def __init__(self, descriptors: Item, coder: Coder, runner: Runner) -> None:
        self.descriptors, self.coder, self.runner = descriptors, coder, runner

    def __repr__(self) -> str:
        return f"<Codes of {self.descriptors!r}>"

    @staticmethod
    def as_rows(codes: Sequence["Codes"]) -> Array:
        return pool(codes, Pyramid([1]), codes[0].runner)

    def __len__(self) -> int:
        return self.coder.length

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(pool([self], Pyramid([1]), self.runner)[0], dtype)


def pool(codes: Sequence[Codes], pyramid: Pyramid, runner: Runner) -> Array:
    """Return one pooled float32 row for each item."""
    if len(lengths := set(map(len, codes))) > 1:
        raise ValueError(f"These codes come from encoders of different lengths: {lengths}.")
    shape = len(codes), len(codes[0]) * pyramid.n_regions
    remedy = "Use fewer components or words, fewer levels, or fewer images at a time."
    check_fits(4 * np.prod(shape, dtype=float), "{:,} x {:,} pooled codes".format(*shape), remedy)
    out, first = np.empty(shape, np.float32), 0
    for last in range(1, len(codes) + 1):
        if last == len(codes) or codes[last].coder is not codes[first].coder:
            items = [item.descriptors for item in codes[first:last]]
            runner.reduce(items, Pool(codes[first].coder, pyramid), out[first:last])
            first = last
    return out
