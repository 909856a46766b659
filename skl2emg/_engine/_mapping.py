"""The reductions that put cells into arrays."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from skl2emg._compute import Array, BoolArray, IntArray, jit
from skl2emg._engine._chunks import OpenItem, Reduction
from skl2emg._engine._grids import Grid, shape_of
from skl2emg._engine._memory import check_fits
from skl2emg._io import Region

# A batch is transposed this many features at a time, so that each cache line is fetched once.
_FEATURES_AT_ONCE = 16


class MappedCells(NamedTuple):
    """All the cells of one image."""

    values: Array
    """Of shape (n_cells, n_features): level by level, then row by row."""
    valid: BoolArray
    """Of shape (n_cells,). Cells without data hold the fill value."""
    grids: list[Grid]

    def levels(self) -> list[Array]:
        """Return a (*shape, n_features) view of each level."""
        stops = np.cumsum([grid.size for grid in self.grids])
        return [
            self.values[stop - grid.size : stop].reshape(*grid.shape, -1)
            for grid, stop in zip(self.grids, stops)
        ]


@jit
def _place(batch: Array, rows: IntArray, out: Array) -> None:
    """Do ``out[:, rows] = batch`` for an (n_images, n_cells, n_features) batch in any layout."""
    n_images, n_cells, n_features = batch.shape
    for image in range(n_images):
        for first in range(0, n_features, _FEATURES_AT_ONCE):
            count = min(_FEATURES_AT_ONCE, n_features - first)
            for cell in range(n_cells):
                source = batch[image, cell, first:]
                target = out[image, rows[cell], first:]
                for k in range(count):
                    target[k] = source[k]


@dataclass(frozen=True)
class Collect(Reduction):
    """Every cell of every level, in a new array."""

    dtype: Any
    fill: float

    def visit(self, item: OpenItem, index: int) -> Iterator[tuple[IntArray, Array]]:
        chunk = item.chunk(index)
        numbers = item.numbers(chunk)
        for run, batch in chunk.batches():
            cells = chunk.block.device.download(batch).transpose(1, 2, 0)
            # Each further type would be compiled anew, and Numba has no float16.
            is_common = cells.dtype in (np.float32, np.float64)
            yield numbers[run], cells if is_common else cells.astype(self.dtype)

    def finish(self, item: OpenItem, values: Iterator[Any]) -> list[MappedCells]:
        shape = (len(item.sources), item.level_starts[-1], item.n_features)
        n_bytes = np.prod(shape, dtype=float) * np.dtype(self.dtype).itemsize
        what = f"{item.sources[0].name}, as an array,"
        check_fits(n_bytes, what, "Raise step, let an encoder reduce it, or pass out=.")
        out = np.empty(shape, self.dtype)
        valid = np.zeros(shape[1], bool)
        for numbers, cells in values:
            _place(cells, numbers, out)
            valid[numbers] = True
        if not valid.all():
            out[:, ~valid] = self.fill
        grids = [level.description.grid for level in item.levels]
        return [MappedCells(cells, valid, grids) for cells in out]


@dataclass(frozen=True)
class Regions(Reduction):
    """The finished regions of one level, for the caller to write wherever it likes."""

    fill: float

    def visit(self, item: OpenItem, index: int) -> Iterator[tuple[Region, Array]]:
        block = item.chunk(index).block
        if block.valid is not None and not block.valid.any():
            yield block.region, np.full((*shape_of(block.region), item.n_features), self.fill)
            return
        cells = np.moveaxis(block.device.download(block.values)[:, 0], 0, -1)
        if block.valid is not None:
            cells = np.where(block.valid[..., None], cells, self.fill)
        yield block.region, cells
