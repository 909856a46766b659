"""The aspects of an image that are inspected: texture and colour at each scale, and a network's."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from skl2emg._compute import Array, BoolArray, Filter, FloatArray, IntArray, device_of
from skl2emg._engine import Block, Chain, Description, PatchStage, Stage
from skl2emg._features import BlockAverage, EmbeddedGaussians, Grey, smooth, to_grey
from skl2emg._io import Region
from skl2emg._numerics import Patches

PATCH_SIZE = 8
"""The side of a patch, in pixels of its own scale."""

_STEP = PATCH_SIZE // 2
# About twice the variance that rounding to 8 bits adds, so that flat areas do not differ by it.
_REG_COVAR = 3e-6
# Larger patches than a quarter of the shorter side no longer say where a defect is.
_MIN_PATCHES_ACROSS = 4
_SHRINK_FACTORS = (1, 2, 4, 8, 16, 32)
# Shrinking by blocks aliases regular patterns. A slight blur takes most of that away.
_BLUR_AFTER_SHRINKING = 0.7
# A patch has 64 pixels, which cannot tell the covariances of many more bands.
_MAX_COLOUR_BANDS = 8

_FIRST = np.array([[-0.5, 0.0, 0.5]])
_SECOND = np.array([[1.0, -2.0, 1.0]])
_DERIVATIVES = [Filter(mask) for mask in (_FIRST, _FIRST.T, _SECOND, _SECOND.T, _FIRST.T @ _FIRST)]


@dataclass(frozen=True)
class _Derivatives(PatchStage):
    """The bands, and the first and second derivatives of the grey level.

    They keep their signs, so that their covariances tell a dark line from a bright one.
    """

    blur: float
    span: ClassVar = 1
    step: ClassVar = 1

    @property
    def margin(self) -> int:
        return 1 + math.ceil(3 * self.blur)

    def describe(self, source: Description) -> Description:
        return source.on(source.grid, source.n_features + len(_DERIVATIVES))

    def compute(self, source: Block, region: Region) -> FloatArray:
        xp = source.device.xp
        grey = xp.ascontiguousarray(to_grey(source.values))
        if self.blur:
            # Shrinking leaves blocks without data black. The blur fills in those that are read.
            weights = None if source.valid is None else xp.asarray(source.valid, np.float32)
            grey = smooth(grey, self.blur, weights)
        derivatives = [source.device.correlate(grey, mask) for mask in _DERIVATIVES]
        inner = self.inner(source, region)
        return xp.stack([plane[:, *inner] for plane in (*source.values, *derivatives)])


@dataclass(frozen=True)
class Gain(Stage):
    """The image in a stronger or a weaker light."""

    gain: float

    def compute(self, source: Block, region: Region) -> FloatArray:
        return source.values * self.gain


@dataclass(frozen=True)
class _Chroma(Stage):
    """How far each band lies from the mean of all bands."""

    def compute(self, source: Block, region: Region) -> FloatArray:
        return source.values - source.values.mean(axis=0)


@dataclass(frozen=True)
class _Flush(Stage):
    """Extend a map so that the last patch along each axis ends at the image's edge.

    A Gaussian ignores the order of its cells. So a patch that juts out gets, in place of what it
    lacks, the cells one patch further back, and becomes the patch that lies flush with the edge.
    """

    def describe(self, source: Description) -> Description:
        shape = tuple(
            length + -length % _STEP if length > PATCH_SIZE else length
            for length in source.grid.shape
        )
        return source.on(source.grid._replace(shape=shape), source.n_features)

    def _cells(self, region: Region, source: Description) -> list[IntArray]:
        """Return the input cells that a region is made of, along each axis."""
        by_axis = [np.arange(cells.start, cells.stop) for cells in region]
        return [
            np.where(cells < length, cells, cells - PATCH_SIZE)
            for cells, length in zip(by_axis, source.grid.shape)
        ]

    def needs(self, region: Region, source: Description) -> Region:
        by_axis = self._cells(region, source)
        return tuple(slice(int(cells.min()), int(cells.max()) + 1) for cells in by_axis)

    def _arranged(self, values: Array, source: Block, region: Region) -> Array:
        for axis, cells in enumerate(self._cells(region, source.description)):
            if region[axis].stop > source.description.grid.shape[axis]:
                places = device_of(values).xp.asarray(cells - source.region[axis].start)
                values = values.take(places, axis - len(region))
        return values

    def valid(self, source: Block, region: Region) -> BoolArray | None:
        return None if source.valid is None else self._arranged(source.valid, source, region)

    def compute(self, source: Block, region: Region) -> FloatArray:
        return self._arranged(source.values, source, region)


@dataclass(frozen=True)
class Located(Stage):
    """Each cell's features, followed by its place along each axis of the image, from 0 to 1."""

    n_bands: int
    """A coarse cell is made of many pixels with this many bands, and chunks must allow for them."""

    def describe(self, source: Description) -> Description:
        n_features = source.n_features + len(source.grid.shape)
        n_pixels = math.ceil(math.prod(source.grid.stride))
        footprint = max(source.footprint, n_features, n_pixels * (self.n_bands + 1))
        return replace(source, n_features=n_features, footprint=footprint)

    def stream(self, source: Block, region: Region, picks: IntArray | None) -> Iterator[FloatArray]:
        xp = source.device.xp
        grid = source.description.grid
        numbers = grid.numbers(region) if picks is None else grid.numbers(region)[picks]
        indices = np.array(np.unravel_index(numbers, grid.shape))
        places = xp.asarray((indices + 0.5) / np.array(grid.shape)[:, None], np.float32)
        first = 0
        for batch in source.batches(picks):
            _, n_images, n_cells = batch.shape
            of_batch = places[:, None, first : first + n_cells].repeat(n_images, axis=1)
            yield xp.concatenate([batch, of_batch], dtype=np.float32)
            first += n_cells


class Aspect(NamedTuple):
    """One way to describe the patches of an image."""

    kind: str
    """What a patch's Gaussian is made of, or ``"network"`` for a network's cells.

    ``"texture"`` is the grey level and its derivatives, and ``"colour"`` is the bands and the same
    derivatives. ``"spectrum"`` is the bands alone, with a diagonal covariance.
    """
    factor: int
    """The image is first shrunk by this."""
    standby: bool = False
    """Whether it only stands in for colour, in images that lack it."""

    def stages(self, n_bands: int) -> Chain:
        """Return the stages from an image's bands, or a network's map, to located descriptors."""
        if self.kind == "network":
            return (Located(n_bands),)
        shrink = (BlockAverage(self.factor),) if self.factor > 1 else ()
        grey = (Grey(),) if self.kind == "texture" and n_bands > 1 else ()
        is_spectrum = self.kind == "spectrum"
        cues = _Chroma() if is_spectrum else _Derivatives(_BLUR_AFTER_SHRINKING if shrink else 0.0)
        gaussians = EmbeddedGaussians(Patches(PATCH_SIZE, _STEP, is_spectrum, _REG_COVAR))
        return (*shrink, *grey, cues, _Flush(), gaussians, Located(n_bands))

    def fits(self, shape: tuple[int, ...]) -> bool:
        """Tell whether an image of this shape holds a patch."""
        return min(shape) >= PATCH_SIZE * self.factor

    def counts(self, lacks_colour: bool) -> bool:
        """Tell whether this aspect is part of an image's map."""
        return self.kind == "texture" if lacks_colour else not self.standby


def choose_factors(shapes: Sequence[tuple[int, ...]]) -> list[int]:
    """Return what to shrink images by: from 1 up to where a typical image has few patches left."""
    side = np.median([min(shape) for shape in shapes])
    largest = max(side / (PATCH_SIZE * _MIN_PATCHES_ACROSS), 1)
    return [factor for factor in _SHRINK_FACTORS if factor <= largest]


def list_aspects(factors: Sequence[int], n_bands: int, has_network: bool) -> list[Aspect]:
    """Return the aspects to inspect. The first has the finest grid, and the network comes last."""
    finest, *coarser = factors
    # Cameras and JPEG files keep colour at half the resolution of the grey level.
    of_bands = coarser or factors
    aspects = [Aspect("texture", finest)]
    if 1 < n_bands <= _MAX_COLOUR_BANDS:
        aspects += [Aspect("colour", factor) for factor in of_bands]
        if n_bands == 3:
            aspects += [Aspect("texture", factor, standby=True) for factor in coarser]
    else:
        aspects += [Aspect("texture", factor) for factor in coarser]
        if n_bands > 1:
            aspects += [Aspect("spectrum", factor) for factor in of_bands]
    if has_network:
        aspects.append(Aspect("network", 1))
    return aspects
