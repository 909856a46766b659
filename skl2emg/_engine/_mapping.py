"""The reductions that put cells into arrays."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from skl2emg._compute import WIDTH, Array, BoolArray, IntArray, jit, loop_helper, transpose_square
from skl2emg._engine._chunks import OpenItem, Reduction
from skl2emg._engine._grids import Grid, shape_of
from skl2emg._engine._memory import check_fits
from skl2emg._io import Region

# Fewer features are copied faster one by one than in squares that they leave mostly empty.
_MIN_SQUARE_FEATURES = 3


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


@loop_helper
def _latest_start(rows: IntArray, cell: int, length: int) -> int:
    """Return the last start, up to a cell, of so many neighbouring rows; or one too far back."""
    for first in range(min(cell, len(rows) - length), max(cell - WIDTH, -1), -1):
        # The rows ascend, so the two ends tell whether all between are neighbours.
        if rows[first + length - 1] - rows[first] == length - 1:
            return first
    return cell - WIDTH


@jit
def _place_columns(columns: Array, origin: int, rows: IntArray, out: Array) -> None:
    """Do `_place` for (at least WIDTH features, n_images, n_cells), one square at a time."""
    n_rows, n_images, n_cells = columns.shape
    n_features = out.shape[2]
    n_squared = n_rows if n_rows % WIDTH >= _MIN_SQUARE_FEATURES else n_rows - n_rows % WIDTH
    # With fewer features than WIDTH, each cell spills into the next ones, which overwrite that.
    n_touched = WIDTH + (WIDTH - 1) // n_features
    for image in range(n_images):
        target = out[image, origin:]
        cell = 0
        while cell < n_cells:
            # Near the end of a run of neighbours, the square starts earlier and repeats some.
            first = _latest_start(rows, cell, n_touched)
            if first + WIDTH <= cell:
                for k in range(n_features):
                    target[rows[cell], k] = columns[k, image, cell]
                cell += 1
                continue
            square = target[rows[first] :]
            for start in range(0, n_squared, WIDTH):
                k = min(start, n_squared - WIDTH)  # The last square overlaps.
                transpose_square(columns[k:, image, first:], square[:, k:])
            for k in range(n_squared, n_features):
                leftover = columns[k, image, first:]
                for i in range(WIDTH):
                    square[i, k] = leftover[i]
            cell = first + WIDTH


def _place(batch: Array, origin: int, rows: IntArray, out: Array) -> None:
    """Do ``out[:, origin + rows] = batch`` for (n_images, n_cells, n_features) in any layout."""
    columns = batch.transpose(2, 0, 1)
    if columns.strides[2] != batch.itemsize or len(columns) < _MIN_SQUARE_FEATURES:
        out[:, origin:][:, rows] = batch
    elif len(columns) >= WIDTH:
        _place_columns(columns, origin, rows, out)
    else:
        filled_up = np.empty((WIDTH, *columns.shape[1:]), batch.dtype)
        filled_up[: len(columns)] = columns
        _place_columns(filled_up, origin, rows, out)


# A grid's chunks have few shapes, and listing their cells takes as long as a cheap stage does.
@lru_cache(16)
def _from_the_corner(grid: Grid, shape: tuple[int, ...]) -> IntArray:
    """Return how far after the first cell of a region of some shape each of its cells comes."""
    return grid.numbers(tuple(slice(0, length) for length in shape))


class _Placement(NamedTuple):
    """Some cells of a chunk, and where they belong."""

    origin: int
    rows: IntArray
    """Counted from the origin."""
    cells: Array | None
    """Of shape (n_images, n_cells, n_features), or None where they hold no data."""


@dataclass(frozen=True)
class Collect(Reduction):
    """Every cell of every level, in a new array."""

    dtype: Any
    fill: float

    def visit(self, item: OpenItem, index: int) -> Iterator[_Placement]:
        chunk = item.chunk(index)
        block = chunk.block
        grid = block.description.grid
        origin = 0
        for cells, length in zip(block.region, grid.shape):
            origin = origin * length + cells.start
        origin += item.level_starts[chunk.level]
        all_rows = _from_the_corner(grid, shape_of(block.region))
        if block.valid is not None:
            yield _Placement(origin, all_rows[~block.valid.ravel()], None)
        rows = chunk.picked(all_rows)
        for run, batch in chunk.batches():
            values = block.device.download(batch).transpose(1, 2, 0)
            yield _Placement(origin, rows[run], values.astype(self.dtype, copy=False))

    def finish(self, item: OpenItem, values: Iterator[_Placement]) -> list[MappedCells]:
        shape = (len(item.sources), item.level_starts[-1], item.n_features)
        n_bytes = np.prod(shape, dtype=float) * np.dtype(self.dtype).itemsize
        what = f"{item.sources[0].name}, as an array,"
        check_fits(n_bytes, what, "Raise step, let an encoder reduce it, or pass out=.")
        out = np.empty(shape, self.dtype)
        valid = np.ones(shape[1], bool)
        for origin, rows, cells in values:
            if cells is None:
                valid[origin + rows] = False
                out[:, origin + rows] = self.fill
            else:
                _place(cells, origin, rows, out)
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
