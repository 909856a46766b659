"""Ways to reduce an opened item to a value."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from skl2emg._compute import Array, jit
from skl2emg._engine._reader import Reader, Window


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
