"""Readers that transform what another reader yields."""

from collections.abc import Iterator, Sequence

import numpy as np

from skl2emg._compute import Array
from skl2emg._engine import Reader, Window, check_width
from skl2emg._features._embedding_kernels import descriptor_length, embed_packed
from skl2emg._features._maps import covered, mostly_valid, subgrid, too_small
from skl2emg._numerics import Patches, centred, local_gaussians, signed_root, unit_rows


class GaussianReader(Reader):
    """Packed Gaussians, with one level for each patch size and each map level that it fits in."""

    def __init__(self, source: Reader, grids: Sequence[Patches]) -> None:
        super().__init__(source.name, source.image_shape, source.device)
        self._source, self.n_cues, self.patches = source, source.n_features, grids[0]
        largest = max(source.levels, key=lambda level: min(level.shape))
        if (size := max(patches.size for patches in grids)) > min(largest.shape):
            raise too_small(self, largest, size, f"patch_size={size}")
        self._parts = [
            (index, patches)
            for patches in grids
            for index, level in enumerate(source.levels)
            if min(level.shape) >= patches.size
        ]
        self.levels = [subgrid(source.levels[k], p.size, p.step, p.size) for k, p in self._parts]
        self.n_features = self.patches.n_entries(self.n_cues)
        self.footprint = max(self.n_cues * self.patches.step**2, self.n_features)

    def _cells(self, window: Window) -> tuple[Window, Patches]:
        index, patches = self._parts[window.level]
        return covered(window, index, patches.size, patches.step), patches

    def valid(self, window: Window) -> Array | None:
        cells, patches = self._cells(window)
        return mostly_valid(self._source.valid(cells), patches.size, patches.step)

    def packed(self, window: Window) -> Iterator[tuple[Array, int]]:
        """Yield padded batches, each with its count. Every batch overwrites the one before."""
        cells, patches = self._cells(window)
        features, valid = self._source.block(cells), self._source.valid(cells)
        return local_gaussians(features, valid, patches, window.picks)

    def read(self, window: Window) -> Iterator[Array]:
        return (packed[:, :count].copy() for packed, count in self.packed(window))


class _Mapped(Reader):
    """A reader with the cells of its source."""

    def __init__(self, source: Reader, n_features: int) -> None:
        super().__init__(source.name, source.image_shape, source.device)
        self._source, self.n_features = source, n_features
        self.levels, self.footprint = source.levels, source.footprint

    def valid(self, window: Window) -> Array | None:
        return self._source.valid(window)


class EmbeddingReader(_Mapped):
    """Embedded Gaussians."""

    _source: GaussianReader

    def __init__(self, source: GaussianReader, embedding: str, normalize: bool) -> None:
        super().__init__(
            source, descriptor_length(embedding, source.n_cues, source.patches.diagonal)
        )
        self._embedding, self._normalize = embedding, normalize

    def read(self, window: Window) -> Iterator[Array]:
        n, patches = self._source.n_cues, self._source.patches
        for packed, count in self._source.packed(window):
            batch = embed_packed(
                packed, count, n, self._embedding, patches.diagonal, patches.reg_covar
            )
            yield unit_rows(signed_root(batch).T).T if self._normalize else batch


class ProjectionReader(_Mapped):
    """``axes @ (x - mean)`` for every cell."""

    def __init__(self, source: Reader, mean: Array, axes: Array) -> None:
        super().__init__(source, len(axes))
        check_width(source, len(mean))
        self._mean, self._axes = mean[:, None], axes

    def read(self, window: Window) -> Iterator[Array]:
        axes = self.device.xp.asarray(self._axes, np.float32)
        return (axes @ centred(batch, self._mean) for batch in self._source.read(window))
