"""Dense SIFT, HOG, LBP and colour histograms: grids of local histograms, computed in one way.

Each pixel votes into a few planes. Smoothing a plane gives, at every pixel, one entry of the
histogram of a spatial bin centred there. A descriptor then only reads a grid of bin centres,
weights them and normalises. LBP has too many planes for that, and first counts its votes in the
largest square cells that all its patches are made of.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from skl2emg._compute import Column, FloatArray, IntArray, column, helper, padded, starting_at
from skl2emg._engine import Block, Description, PatchStage, TooSmallError, shape_of
from skl2emg._features._filter_masks import box_filter, gaussian_radius, triangle_filter
from skl2emg._features._planes import Planes
from skl2emg._io import Region

# SIFT and HOG clip a unit vector's entries here, so that one strong edge cannot dominate it.
_CLIP = 0.2
# A descriptor weaker than this is rounding noise on a flat area, and is not scaled up.
_MIN_NORM = 1e-5
# Neighbours closer than this count as equal, so that rounding never decides a pattern.
_LBP_TIE = 1e-6
_RING = ((0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1))
_N_UNIFORM_PATTERNS = 58
_COLOUR_LEVELS = 4

VLFEAT_SMOOTHING = 1 / 6
"""The sigma, in bins, of VLFeat's multi-scale SIFT. Releases up to 0.2.0 always used it."""


class Kind(NamedTuple):
    """One kind of descriptor."""

    n_bins: int
    """The spatial bins along a side."""
    n_planes: int
    """The entries of one spatial bin's histogram."""
    clip: float
    hellinger: bool
    """Whether entries are replaced by their square roots."""
    is_sift: bool = False


HISTOGRAMS = {
    "sift": Kind(4, 8, _CLIP, hellinger=False, is_sift=True),
    "rootsift": Kind(4, 8, _CLIP, hellinger=True, is_sift=True),
    "hog": Kind(2, 9, _CLIP, hellinger=False),
    "lbp": Kind(1, _N_UNIFORM_PATTERNS + 1, clip=1.0, hellinger=True),
    "hist": Kind(1, _COLOUR_LEVELS**3, clip=1.0, hellinger=True),
}


@cache
def _uniform_labels() -> IntArray:
    """Number the patterns with at most two changes around the ring. The rest share one number."""
    codes = np.arange(256)
    turned = (codes >> 1) | (codes & 1) << 7
    uniform = np.bitwise_count(codes ^ turned) <= 2
    return np.where(uniform, np.cumsum(uniform) - 1, _N_UNIFORM_PATTERNS)


def _pattern_shares(planes: Planes, inner: Region, cell: int) -> FloatArray:
    """Return each pattern's share of each square cell, as (59, n_images, rows, columns)."""
    xp = planes.xp
    n_images, height, width = planes.grey.shape
    framed = xp.pad(planes.grey, [(0, 0), (1, 1), (1, 1)], mode="edge")
    threshold = planes.grey + _LBP_TIE
    codes = xp.zeros(planes.grey.shape, xp.uint8)
    for bit, (down, across) in enumerate(_RING):
        neighbour = framed[:, 1 + down : 1 + down + height, 1 + across : 1 + across + width]
        codes += (neighbour > threshold) * xp.uint8(1 << bit)
    codes = codes[:, *inner]
    n_rows = codes.shape[1] // cell
    n_columns = codes.shape[2] // cell
    shape = (_N_UNIFORM_PATTERNS + 1, n_images, n_rows, n_columns)
    # Each pixel's place in the flattened result. Rows of cells run on from one image to the next.
    cell_rows = xp.arange(n_images * codes.shape[1]).reshape(n_images, -1, 1) // cell
    places = xp.asarray(_uniform_labels() * math.prod(shape[1:])).take(codes)
    places += cell_rows * n_columns + xp.arange(codes.shape[2]) // cell
    counts = xp.bincount(places.ravel(), minlength=math.prod(shape))
    return counts.astype(xp.float32).reshape(shape) / cell**2


def _colour_shares(planes: Planes) -> Iterator[FloatArray]:
    """Share each pixel trilinearly between 4 x 4 x 4 colours."""
    xp = planes.xp
    positions = (_COLOUR_LEVELS - 1) * planes.bands.clip(0, 1)
    shares = [
        [xp.maximum(1 - xp.abs(band - level), 0) for level in range(_COLOUR_LEVELS)]
        for band in positions
    ]
    return (red * green * blue for red, green, blue in product(*shares))


@cache
def _bins(kind: Kind, size: int, cell: int) -> tuple[IntArray, FloatArray]:
    """Return the centres of the spatial bins along a side, in cells, and their weights."""
    bins = np.arange(kind.n_bins)
    if not kind.is_sift:
        return (bins * size + size // 2) // cell, np.ones(len(bins))
    # VLFeat's flat window: each bin takes the mean, over itself, of a Gaussian of two bins.
    distances = np.add.outer((bins - bins.mean()) * size, np.arange(1 - size, size))
    return bins * size, np.exp(-0.5 * (distances / (2 * size)) ** 2).mean(axis=1)


@lru_cache(256)
def _entries(
    kind: Kind, bin_size: int, cell: int, shape: tuple[int, ...]
) -> tuple[IntArray, FloatArray]:
    """Return where in votes of this shape a descriptor's entries lie, and their weights."""
    centres, weights = _bins(kind, bin_size, cell)
    bins = np.add.outer(centres * shape[-1], centres)
    offsets = np.add.outer(bins, np.arange(shape[0]) * math.prod(shape[1:]))
    return offsets.ravel(), np.outer(weights, weights).repeat(shape[0]).astype(np.float32)


@helper
def histogram_kernel(
    problem: int,
    doubles: Column,
    singles: Column,
    votes: FloatArray,
    starts: IntArray,
    offsets: IntArray,
    weights: FloatArray,
    clip: float,
    hellinger: bool,
    out: FloatArray,
) -> None:
    """Read one descriptor; normalise and clip it; perhaps take roots; and normalise it again."""
    source = starting_at(votes, starts, problem)
    squares = 0.0
    for k in range(len(offsets)):
        value = source[offsets[k]] * weights[k]
        singles[k] = value
        squares += value * value
    scale = 1.0 / max(math.sqrt(squares), _MIN_NORM)
    total = 0.0
    for k in range(len(offsets)):
        value = min(singles[k] * scale, clip)
        singles[k] = math.sqrt(max(value, 0.0)) if hellinger else value
        total += singles[k] * singles[k]
    # A clipped unit vector is at least this long, so only noise is kept from being scaled up.
    scale = 1.0 / max(math.sqrt(total), _CLIP)
    descriptor = column(out, problem, 0)
    for k in range(len(offsets)):
        descriptor[k] = singles[k] * scale


@dataclass(frozen=True)
class Histograms(PatchStage):
    """One kind of descriptor, at one size."""

    name: str
    bin_size: int
    step: int
    smoothing: float
    """The sigma, in bins, of a Gaussian that blurs the image before SIFT."""

    @property
    def kind(self) -> Kind:
        return HISTOGRAMS[self.name]

    @property
    def patch_size(self) -> int:
        return self.kind.n_bins * self.bin_size

    @property
    def sigma(self) -> float:
        """The smoothing in pixels."""
        return self.smoothing * self.bin_size

    @property
    def span(self) -> int:
        # As in VLFeat, SIFT needs only its bins' centres to lie in the image.
        return self.patch_size - self.bin_size + 1 if self.kind.is_sift else self.patch_size

    @property
    def margin(self) -> int:
        # The reach of a bin's weights, of the smoothing, and of the gradient.
        return self.bin_size + gaussian_radius(self.sigma) + 1

    @property
    def cell(self) -> int:
        """The side, in pixels, of one entry of the votes."""
        return math.gcd(self.bin_size, self.step) if self.name == "lbp" else 1

    def describe(self, source: Description) -> Description:
        if min(source.grid.shape) < self.span:
            raise TooSmallError(source, self.span, f"{self.name} on {self.patch_size} pixels")
        n_features = self.kind.n_bins**2 * self.kind.n_planes
        footprint = max(n_features, 2 * self.kind.n_planes * self.step**2)
        grid = source.grid.patches(self.span, self.step, self.patch_size)
        return source.on(grid, n_features, footprint)

    def _votes(self, planes: Planes, inner: Region) -> FloatArray:
        """Return the (n_planes, n_images, rows, columns) votes, for any kind but colours."""
        if self.name == "lbp":
            return _pattern_shares(planes, inner, self.cell)
        if self.name == "hog":
            return planes.orientations(planes.grey, self.kind.n_planes, period=math.pi)
        grey = planes.smooth(self.sigma) if self.sigma else planes.grey
        return planes.orientations(grey, self.kind.n_planes)

    def _binned_votes(self, planes: Planes, inner: Region) -> FloatArray:
        """Return, as (n_planes, n_images, rows, columns), the bin that is centred on each entry."""
        size = self.bin_size // self.cell
        weights = triangle_filter(size) if self.kind.is_sift else box_filter(size)
        if self.name == "hist":
            # Its planes are many, so each is made only when it is needed.
            out = planes.xp.empty((self.kind.n_planes, *planes.grey.shape), np.float32)
            for k, shares in enumerate(_colour_shares(planes)):
                planes.device.correlate(shares, weights, out[k])
            return out
        votes = self._votes(planes, inner)
        all_planes = votes.reshape(-1, *votes.shape[2:])
        return planes.device.correlate(all_planes, weights).reshape(votes.shape)

    def stream(self, source: Block, region: Region, picks: IntArray | None) -> Iterator[FloatArray]:
        device = source.device
        inner = self.inner(source, region)
        votes = self._binned_votes(Planes(source), inner)
        _, n_images, height, width = votes.shape
        offsets, weights = map(
            device.xp.asarray, _entries(self.kind, self.bin_size, self.cell, votes.shape)
        )
        n_rows, n_columns = shape_of(region)
        rows, columns = np.divmod(
            np.arange(n_rows * n_columns) if picks is None else picks, n_columns
        )
        corners = (rows * width + columns) * (self.step // self.cell)
        if self.name != "lbp":  # Its votes leave the margin out.
            corners += inner[0].start * width + inner[1].start
        images = np.arange(n_images) * height * width
        length = device.batch_length(len(corners), len(offsets))
        for first in range(0, len(corners), length):
            starts = np.add.outer(images, corners[first : first + length])
            out = device.empty((len(offsets), padded(starts.size)), np.float32)
            # Spare lanes start at 0, so that they too read inside the votes.
            all_starts = np.zeros(out.shape[1], np.int64)
            all_starts[: starts.size] = starts.ravel()
            device.launch(
                histogram_kernel,
                starts.size,
                (0, len(offsets)),
                votes.ravel(),
                device.xp.asarray(all_starts),
                offsets,
                weights,
                self.kind.clip,
                self.kind.hellinger,
                out,
            )
            yield out[:, : starts.size].reshape(-1, *starts.shape)
