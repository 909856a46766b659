"""The reductions that put cells into arrays."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from skl2emg._compute import WIDTH, Array, BoolArray, IntArray, jit, transpose_square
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


@jit
def _place_columns(columns: Array, rows: IntArray, out: Array) -> None:
    """Do `_place` for (at least WIDTH features, n_images, n_cells), one square at a time."""
    n_rows, n_images, n_cells = columns.shape
    n_features = out.shape[2]
    # With fewer features than WIDTH, each cell spills into the next ones, which overwrite that.
    n_touched = WIDTH + (WIDTH - 1) // n_features
    for image in range(n_images):
        cell = 0
        while cell < n_cells:
            row = rows[cell]
            # The rows ascend, so this tells whether the next ones are neighbours.
            if cell + n_touched <= n_cells and rows[cell + n_touched - 1] == row + n_touched - 1:
                for start in range(0, n_rows, WIDTH):
                    first = min(start, n_rows - WIDTH)  # The last square overlaps.
                    transpose_square(columns[first:, image, cell:], out[image, row:, first:])
                cell += WIDTH
            else:
                for k in range(n_features):
                    out[image, row, k] = columns[k, image, cell]
                cell += 1


def _place(batch: Array, rows: IntArray, out: Array) -> None:
    """Do ``out[:, rows] = batch`` for an (n_images, n_cells, n_features) batch in any layout."""
    columns = batch.transpose(2, 0, 1)
    if columns.strides[2] != batch.itemsize or len(columns) < _MIN_SQUARE_FEATURES:
        out[:, rows] = batch
    elif len(columns) >= WIDTH:
        _place_columns(columns, rows, out)
    else:
        filled_up = np.empty((WIDTH, *columns.shape[1:]), batch.dtype)
        filled_up[: len(columns)] = columns
        _place_columns(filled_up, rows, out)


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
            yield numbers[run], cells.astype(self.dtype, copy=False)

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
