"""The reductions that compute only some of an image's cells."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from skl2emg._compute import Array, FloatArray, IntArray
from skl2emg._engine._chunks import Chunk, OpenItem, Reduction, no_data_error
from skl2emg._engine._stages import check_width, naming


def draw_seed(random_state: Any) -> int:
    """Return the one seed that serves every image."""
    return int(check_random_state(random_state).randint(2**31))


# Images of one size have one sample, and drawing it costs as much as describing a thumbnail.
@lru_cache(256)
def _draw_ranks(counts: tuple[int, ...], size: int, seed: int) -> list[IntArray]:
    """Return, for each chunk, which of its ``count`` cells are in a sample of ``size``."""
    starts = np.cumsum([0, *counts])
    ranks = np.sort(np.random.default_rng(seed).choice(starts[-1], size, replace=False))
    by_chunk = np.split(ranks, np.searchsorted(ranks, starts[1:-1]))
    return [some - start for some, start in zip(by_chunk, starts)]


def _cells_of(chunk: Chunk) -> Iterator[Array]:
    """Yield the picked cells as (n_images, n_cells, n_features) arrays on the CPU."""
    for _, batch in chunk.batches():
        yield chunk.block.device.download(batch).transpose(1, 2, 0)


def _joined(parts: Sequence[Array]) -> FloatArray:
    cells = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
    return cells.astype(np.result_type(cells, np.float32), copy=False)


@dataclass(frozen=True)
class Sample(Reduction):
    """A random sample of each image's cells with data, as (n_cells, n_features)."""

    size: int | None
    """The most cells to take, or None for all."""
    seed: int
    n_features: int | None
    """The length that cells must have, or None for any."""

    def visit(self, item: OpenItem, index: int) -> Iterator[Array]:
        with naming(item.sources[0]):
            check_width(item.levels[0].description, self.n_features or item.n_features)
        counts = item.counts()
        chunk = item.chunk(index)
        if self.size is not None and self.size < sum(counts):
            chunk = chunk.keeping(_draw_ranks(counts, self.size, self.seed)[index])
        return _cells_of(chunk)

    def finish(self, item: OpenItem, values: Iterator[Array]) -> Any:
        parts = list(values)
        if not parts:
            raise no_data_error(item.sources[0])
        return _joined(parts)


@dataclass(frozen=True, eq=False)
class Pick(Reduction):
    """Given cells of one image, as (n_cells, n_features), with NaN where they hold no data."""

    numbers: IntArray
    """Distinct cells in ascending order, counted level by level and then row by row."""

    def visit(self, item: OpenItem, index: int) -> Iterator[tuple[IntArray, Array]]:
        level, region = item.regions[index]
        grid = item.levels[level].description.grid
        in_region = item.level_starts[level] + grid.numbers(region)
        # A chunk without a wanted cell is not even read.
        first, last = np.searchsorted(self.numbers, [in_region[0], in_region[-1] + 1])
        if not np.isin(self.numbers[first:last], in_region).any():
            return
        chunk = item.chunk(index)
        with_data = chunk.picked(in_region)
        ranks = np.flatnonzero(np.isin(with_data, self.numbers[first:last]))
        if len(ranks):
            rows = np.searchsorted(self.numbers, with_data[ranks])
            yield rows, _joined(list(_cells_of(chunk.keeping(ranks))))

    def finish(self, item: OpenItem, values: Iterator[Any]) -> FloatArray:
        out = np.full((len(item.sources), len(self.numbers), item.n_features), np.nan, np.float32)
        for rows, cells in values:
            out[:, rows] = cells
        return out
