"""Dense SIFT, HOG, LBP and colour histograms: grids of local histograms, computed in one way.

Each pixel votes into a few planes. Smoothing a plane gives, at every pixel, one entry of the
histogram of a spatial bin centred there. A descriptor then only reads a grid of bin centres,
weights them and normalises. LBP has too many planes for that, and first counts its votes in the
largest square cells that all its patches are made of.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np

from skl2emg._compute import Array, Column, column, helper, padded, starting_at
from skl2emg._features._tile import Tile

HISTOGRAMS = {"sift": (4, 8), "rootsift": (4, 8), "hog": (2, 9), "lbp": (1, 59), "hist": (1, 64)}
"""Spatial bins along a side, and planes."""

_CLIP = 0.2
# A descriptor weaker than this is rounding noise on a flat area, and is not scaled up.
_MIN_NORM = 1e-5
# Neighbours closer than this count as equal, so that rounding never decides a pattern.
_LBP_TIE = 1e-6
_RING = ((0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1))


@cache
def _uniform_labels() -> Array:
    """Number the 58 patterns with at most two changes around the ring; the rest are 58."""
    codes = np.arange(256)
    uniform = np.bitwise_count(codes ^ ((codes >> 1) | (codes & 1) << 7)) <= 2
    return np.where(uniform, np.cumsum(uniform) - 1, 58)


def _patterns(tile: Tile, inner: tuple[slice, slice], cell: int) -> Array:
    """Return the (59, rows, columns) share of each pattern, in the cells of a part of a tile."""
    xp, (height, width) = tile.xp, tile.grey.shape
    framed, threshold = xp.pad(tile.grey, 1, mode="edge"), tile.grey + _LBP_TIE
    codes = xp.zeros((height, width), xp.uint8)
    for bit, (r, c) in enumerate(_RING):
        brighter = framed[1 + r : 1 + r + height, 1 + c : 1 + c + width] > threshold
        codes += brighter * xp.uint8(1 << bit)
    rows, columns = (xp.arange(length) // cell for length in codes[inner].shape)
    shape = 59, len(rows) // cell, len(columns) // cell
    places = xp.asarray(_uniform_labels() * shape[1] * shape[2]).take(codes[inner])
    places += rows[:, None] * shape[2] + columns
    counts = xp.bincount(places.ravel(), minlength=math.prod(shape))
    return counts.astype(xp.float32).reshape(shape) / cell**2


def _colours(tile: Tile) -> Iterator[Array]:
    """Share each pixel trilinearly between 4 x 4 x 4 colours."""
    xp = tile.xp
    shares = [
        [xp.maximum(1 - xp.abs(3 * band - k), 0) for k in range(4)]
        for band in tile.bands.clip(0, 1)
    ]
    return (r * g * b for r, g, b in product(*shares))


@helper
def histogram_kernel(
    problem: int,
    doubles: Column,
    singles: Column,
    planes: Array,
    starts: Array,
    offsets: Array,
    weights: Array,
    clip: float,
    root: bool,
    out: Array,
) -> None:
    """Read one descriptor; normalise, clip, normalise; and perhaps take Hellinger's root."""
    source, descriptor = starting_at(planes, starts, problem), column(out, problem, 0)
    squares = 0.0
    for k in range(len(offsets)):
        value = source[offsets[k]] * weights[k]
        singles[k] = value
        squares += value * value
    scale = 1.0 / max(math.sqrt(squares), _MIN_NORM)
    total = 0.0
    for k in range(len(offsets)):
        value = min(singles[k] * scale, clip)
        singles[k] = math.sqrt(max(value, 0.0)) if root else value
        total += singles[k] * singles[k]
    scale = 1.0 / max(math.sqrt(total), _CLIP)
    for k in range(len(offsets)):
        descriptor[k] = singles[k] * scale


@dataclass(frozen=True)
class HistogramGrid:
    """One kind of descriptor at one scale, on a grid that starts at the top left corner."""

    kind: str
    bin_size: int
    step: int
    smooth: bool

    @property
    def n_planes(self) -> int:
        return HISTOGRAMS[self.kind][1]

    @property
    def n_features(self) -> int:
        return HISTOGRAMS[self.kind][0] ** 2 * self.n_planes

    @property
    def patch_size(self) -> int:
        return HISTOGRAMS[self.kind][0] * self.bin_size

    @property
    def span(self) -> int:
        """The pixels that must lie in the image. As in VLFeat, SIFT needs only its bin centres."""
        return 3 * self.bin_size + 1 if "sift" in self.kind else self.patch_size

    @property
    def radius(self) -> int:
        """How far beyond its span a descriptor reads."""
        return self.bin_size + math.ceil(self.bin_size / 2) + 1

    @property
    def cell(self) -> int:
        """The side, in pixels, of one entry of the planes."""
        return math.gcd(self.bin_size, self.step) if self.kind == "lbp" else 1

    def _planes(self, tile: Tile, inner: tuple[slice, slice]) -> tuple[Array, tuple[int, int]]:
        """Return the smoothed votes, and the entry where the tile's inner part starts."""
        size, device = self.bin_size, tile.device
        shape, corner = tile.grey.shape, (inner[0].start, inner[1].start)
        if self.kind == "lbp":
            votes = _patterns(tile, inner, self.cell)
            shape, corner = votes.shape[1:], (0, 0)
        elif self.kind == "hist":
            votes = _colours(tile)
        elif self.kind == "hog":
            votes = tile.orientations(tile.grey, 9, np.pi)
        else:
            votes = tile.orientations(tile.smooth(size / 6) if self.smooth else tile.grey, 8)
        out = tile.xp.empty((self.n_planes, *shape), np.float32)
        triangle = np.bartlett(2 * size + 1)[1:-1] / size
        for k, plane in enumerate(votes):
            if "sift" in self.kind:
                out[k] = device.correlate_separable(plane, triangle, triangle)
            else:
                out[k] = device.box(plane, size // self.cell)
        return out, corner

    def _bins(self) -> tuple[Array, Array]:
        """Return the centres of the spatial bins along a side of the span, and their weights."""
        size, bins = self.bin_size, np.arange(HISTOGRAMS[self.kind][0])
        if "sift" not in self.kind:
            return (bins * size + size // 2) // self.cell, np.ones(len(bins))
        # VLFeat's flat window: each bin takes the mean of a Gaussian of two bins over itself.
        distances = np.add.outer((bins - 1.5) * size, np.arange(1 - size, size))
        return bins * size, np.exp(-0.5 * (distances / (2 * size)) ** 2).mean(axis=1)

    def descriptors(
        self, tile: Tile, inner: tuple[slice, slice], rows: Array, columns: Array
    ) -> Iterator[Array]:
        """Yield (n_features, count) batches for some places of the grid on a tile's inner part."""
        (planes, corner), device = self._planes(tile, inner), tile.device
        n_planes, height, width = planes.shape
        centres, weights = self._bins()
        spatial = np.add.outer(centres * width, centres)
        offsets = np.add.outer(spatial, np.arange(n_planes) * height * width).ravel()
        weights = np.repeat(np.outer(weights, weights), n_planes).astype(np.float32)
        layout = device.xp.asarray(offsets), device.xp.asarray(weights)
        clip = 1.0 if self.kind in ("lbp", "hist") else _CLIP
        root = self.kind in ("lbp", "hist", "rootsift")
        starts = (rows * width + columns) * (self.step // self.cell) + corner[0] * width + corner[1]
        batch = device.batch_bytes // (8 * len(offsets))
        for first in range(0, len(starts), batch):
            count = min(batch, len(starts) - first)
            out = device.empty((len(offsets), padded(count)), np.float32)
            some = device.xp.asarray(np.resize(starts[first : first + count], out.shape[1]))
            arguments = planes.ravel(), some, *layout, clip, root, out
            device.launch(histogram_kernel, count, (0, len(offsets)), *arguments)
            yield out[:, :count]
