"""Chunks, the units of work, and the interface of what reduces them to a value."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, product
from typing import Any, NamedTuple

import numpy as np

from skl2emg._compute import Array, IntArray
from skl2emg._engine._blocks import Block, Node
from skl2emg._engine._grids import aligned_runs, even_runs, shape_of
from skl2emg._engine._readable import Readable
from skl2emg._engine._stages import Description
from skl2emg._io import Region

# Samples count cells chunk by chunk, so changing these numbers changes saved models' results.
_MAX_CHUNK_WIDTH = 256
_MIN_CHUNK_CELLS = 64
_MAX_CHUNK_CELLS = 96 * _MAX_CHUNK_WIDTH
_MAX_CHUNK_NUMBERS = 2**22


def chunk_regions(description: Description) -> list[Region]:
    """Cut a grid into regions whose bounds depend only on the image and the settings."""
    shape = description.grid.shape
    if description.chunk_shape is not None:
        return list(product(*map(aligned_runs, shape, description.chunk_shape)))
    n_cells = min(_MAX_CHUNK_NUMBERS // description.footprint, _MAX_CHUNK_CELLS)
    n_cells = max(n_cells, _MIN_CHUNK_CELLS)
    # Chunks are wider than tall, because rows are contiguous in memory.
    widest = min(2 * math.isqrt(n_cells), _MAX_CHUNK_WIDTH)
    across = [even_runs(length, widest) for length in shape[1:]]
    tallest = n_cells * math.prod(map(len, across)) // math.prod(shape[1:])
    return list(product(even_runs(shape[0], max(tallest, 1)), *across))


class Chunk(NamedTuple):
    """A region of one level, and the cells in it that are to be computed."""

    level: int
    block: Block
    picks: IntArray | None
    """Counted row by row, in ascending order. None stands for all."""

    @property
    def size(self) -> int:
        """The number of picked cells in each image."""
        return math.prod(shape_of(self.block.region)) if self.picks is None else len(self.picks)

    def picked(self, values: Array) -> Array:
        """Return, of one value for each of the region's cells, those of the picked cells."""
        return values.ravel() if self.picks is None else values.ravel()[self.picks]

    def keeping(self, ranks: IntArray) -> "Chunk":
        """Return the chunk with only some of its picked cells, given by their ascending ranks."""
        if len(ranks) == self.size:
            return self
        return self._replace(picks=ranks if self.picks is None else self.picks[ranks])

    def batches(self) -> Iterator[tuple[slice, Array]]:
        """Yield (n_features, n_images, n_cells) batches, each after its run of the picked cells."""
        first = 0
        for batch in self.block.batches(self.picks) if self.size else ():
            yield slice(first, first + batch.shape[2]), batch
            first += batch.shape[2]


class OpenItem:
    """One chain of stages, opened on a stack of images."""

    def __init__(self, levels: Sequence[Node]) -> None:
        self.levels = levels
        self.sources = levels[0].root.sources
        self.n_features = levels[0].description.n_features
        self.image_shape = levels[0].description.image_shape
        self.regions = [
            (index, region)
            for index, level in enumerate(levels)
            for region in chunk_regions(level.description)
        ]
        """The level and the region of each chunk."""
        self.level_starts = [0, *accumulate(level.description.grid.size for level in levels)]
        """Where each level starts, and the last ends, when all cells are listed."""
        self._counts: tuple[int, ...] | None = None

    def chunk(self, index: int) -> Chunk:
        """Return a chunk, with the cells that hold data picked."""
        level, region = self.regions[index]
        block = Block(self.levels[level], region)
        return Chunk(level, block, None if block.valid is None else np.flatnonzero(block.valid))

    def numbers(self, chunk: Chunk) -> IntArray:
        """Return where a chunk's picked cells come: level by level, then row by row."""
        in_level = chunk.block.description.grid.numbers(chunk.block.region)
        return self.level_starts[chunk.level] + chunk.picked(in_level)

    def counts(self) -> tuple[int, ...]:
        """Return the number of cells with data in each chunk."""
        with self.levels[0].lock:
            if self._counts is None:
                self._counts = tuple(self.chunk(k).size for k in range(len(self.regions)))
        return self._counts


def no_data_error(source: Readable) -> ValueError:
    """Return the error for an image without a single cell that holds data."""
    return ValueError(
        f"{source.name} has too little data: no patch lies mostly on pixels that hold data. Check "
        "that its mask is not zero on the pixels to use, and that they are not NaN or transparent."
    )


class Reduction:
    """A way to reduce each image of a stack to one value.

    Chunks are visited anywhere and in any order, and their values are finished in order. An
    image's result must not depend on the others in its stack: use one matrix product for each
    image, as ``@`` does on stacks.
    """

    @property
    def footprint(self) -> int:
        """The float32 numbers that a visit holds for each cell. It limits a GPU's stacks."""
        return 0

    def visit(self, item: OpenItem, index: int) -> Iterator[Any]:
        """Yield values, with any arrays on the CPU, for ``item.chunk(index)``."""
        raise NotImplementedError

    def finish(self, item: OpenItem, values: Iterator[Any]) -> Sequence[Any] | Array:
        """Combine the values of all chunks into one result for each image."""
        raise NotImplementedError
