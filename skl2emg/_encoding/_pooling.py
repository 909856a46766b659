"""Coding descriptors, and pooling their codes over the regions of a pyramid."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import groupby
from typing import Any

import numpy as np

from skl2emg._compute import Array, FloatArray, IntArray
from skl2emg._encoding._pyramid import Pyramid
from skl2emg._engine import (
    Executor,
    Item,
    ItemList,
    OpenItem,
    Plan,
    Reduction,
    Request,
    check_fits,
    check_width,
    naming,
    no_data_error,
)


class Coder:
    """How descriptors become one vector for each region: a snapshot of a fitted encoder."""

    n_features: int
    """The length of a descriptor."""
    length: int
    """The length of one region's vector."""
    footprint = 0
    """As in `Reduction`."""
    merge: np.ufunc = np.add
    """Combines the statistics of two sets of descriptors."""

    def start(self, n_images: int, n_parts: int) -> FloatArray:
        """Return the statistics of parts that hold nothing yet, as (n_images, n_parts, ...)."""
        return np.zeros((n_images, n_parts, self.length))

    def add(self, descriptors: Array, parts: IntArray, statistics: FloatArray) -> None:
        """Add (n_images, n_cells, n_features) descriptors to the statistics of their parts."""
        raise NotImplementedError

    def finish(self, regions: Sequence[FloatArray]) -> FloatArray:
        """Turn each region's (n_images, ...) statistics into one normalised row for each image."""
        raise NotImplementedError


@dataclass(frozen=True)
class RegionStatistics(Reduction):
    """The statistics of each region of a pyramid, as (n_regions, ...)."""

    coder: Coder
    pyramid: Pyramid

    @property
    def footprint(self) -> int:
        return self.coder.footprint

    def visit(self, item: OpenItem, index: int) -> Iterator[tuple[IntArray, FloatArray]]:
        chunk = item.chunk(index)
        with naming(item.sources[0]):
            check_width(chunk.block.description, self.coder.n_features)
            parts = chunk.picked(self.pyramid.parts_of(chunk.block.description, chunk.block.region))
        # A chunk touches few of the parts, and keeps statistics for those alone.
        is_present = np.bincount(parts) > 0
        renumbered = (np.cumsum(is_present) - 1)[parts]
        present = np.flatnonzero(is_present)
        statistics = self.coder.start(len(item.sources), len(present))
        for run, batch in chunk.batches():
            self.coder.add(batch.transpose(1, 2, 0), renumbered[run], statistics)
        yield present, statistics

    def _regions(self, item: OpenItem, values: Iterator[Any]) -> list[FloatArray]:
        """Merge the chunks' values into each region's (n_images, ...) statistics."""
        merge = partial(self.coder.merge, dtype=np.float64)
        totals: dict[int, FloatArray] = {}
        for parts, statistics in values:
            for k, part in enumerate(parts.tolist()):
                new = statistics[:, k]
                totals[part] = merge(totals[part], new) if part in totals else new
        if not totals:
            raise no_data_error(item.sources[0])
        regions = []
        for parts in self.pyramid.regions():
            filled = [totals[part] for part in parts if part in totals]
            regions.append(reduce(merge, filled or [self.coder.start(len(item.sources), 1)[:, 0]]))
        return regions

    def finish(self, item: OpenItem, values: Iterator[Any]) -> FloatArray:
        return np.stack(self._regions(item, values), axis=1)


class Pool(RegionStatistics):
    """One normalised float32 vector of codes for the regions of a pyramid."""

    def finish(self, item: OpenItem, values: Iterator[Any]) -> FloatArray:
        return self.coder.finish(self._regions(item, values)).astype(np.float32, copy=False)


class Codes:
    """The coded descriptors of one image, computed when they are needed.

    Encoders return these objects; you do not create them yourself. ``np.asarray(codes)`` pools the
    codes over the whole image into one float32 vector, and ``len(codes)`` is the length of that
    vector.

    See Also
    --------
    FisherVectorEncoder, VQEncoder, LLCEncoder : Make codes from descriptors.
    SpatialPyramidPooler : Pools codes over regions of the image.

    Examples
    --------
    >>> import numpy as np
    >>> from skl2emg import VQEncoder
    >>> descriptors = np.random.default_rng(0).random((200, 10))
    >>> [codes] = VQEncoder(n_words=8).fit_transform([descriptors])
    >>> np.asarray(codes).shape
    (8,)
    """

    def __init__(self, descriptors: Item, coder: Coder, run_settings: dict[str, Any]) -> None:
        self.descriptors = descriptors
        self.coder = coder
        self.run_settings = run_settings

    def __repr__(self) -> str:
        return f"<Codes of {self.descriptors!r}>"

    def __len__(self) -> int:
        return self.coder.length

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> FloatArray:
        return np.asarray(CodesList([self]), dtype)[0]


class CodesList(ItemList):
    """What an encoder returns. As an array, it is pooled over whole images."""

    def _as_rows(self) -> FloatArray:
        executor = Executor(**self[0].run_settings, label="Pooling")
        return executor.carry_out([plan_pooling(self, Pyramid([1]))])[0]


def plan_pooling(codes: Sequence[Codes], pyramid: Pyramid) -> Plan:
    """Plan one pooled float32 row for each item."""
    lengths = {item.coder.length for item in codes}
    if len(lengths) > 1:
        raise ValueError(f"These codes come from encoders of different lengths: {lengths}.")
    n_columns = lengths.pop() * pyramid.n_regions
    check_fits(
        4.0 * len(codes) * n_columns,
        f"{len(codes):,} x {n_columns:,} pooled codes",
        "Use fewer components or words, fewer levels, or fewer images at a time.",
    )
    out = np.empty((len(codes), n_columns), np.float32)
    requests = []
    first = 0
    for coder, run in groupby(codes, key=lambda item: item.coder):
        items = [item.descriptors for item in run]
        requests.append(Request(items, Pool(coder, pyramid), out[first : first + len(items)]))
        first += len(items)
    return Plan(requests, lambda: out)
