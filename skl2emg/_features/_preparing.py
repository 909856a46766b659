"""The stages before any feature is measured: an image's units, its bands and its size."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import cv2
import numpy as np

from skl2emg._compute import CPU, BoolArray, FloatArray
from skl2emg._engine import (
    Block,
    Chain,
    Description,
    Grid,
    Levels,
    Stage,
)
from skl2emg._features._resizing import Taps, find_taps, resize_across, resize_down, resize_stored
from skl2emg._io import Header, Region, Units, strips

# The weights of red, green and blue in the grey level, from ITU-R BT.601.
_LUMA = (0.299, 0.587, 0.114)
# A smaller image stays in the processor's cache as float planes, which all its scales then share.
_MIN_LARGE_PIXELS = 2**19
# With more bands, it is better to reduce them to the wanted ones before resizing.
_MAX_RESIZED_BANDS = 4
# The types of cameras and scanners. Each further one would be compiled for.
_USUAL_TYPES = (np.uint8, np.uint16, np.float32)


def to_grey(bands: FloatArray) -> FloatArray:
    """Return the luma of three bands, or the mean of any other number. Bands are the first axis."""
    if len(bands) == 3:
        return _LUMA[0] * bands[0] + _LUMA[1] * bands[1] + _LUMA[2] * bands[2]
    return bands[0] if len(bands) == 1 else bands.mean(axis=0)


@dataclass(frozen=True)
class Intensities(Stage):
    """Stored values as float32 intensities, near 0 to 1."""

    units: Units

    def compute(self, source: Block, region: Region) -> FloatArray:
        return self.units.apply(source.device.xp.ascontiguousarray(source.values))


@dataclass(frozen=True)
class Grey(Stage):
    """The grey level of several bands."""

    def describe(self, source: Description) -> Description:
        return source.on(source.grid, 1)

    def compute(self, source: Block, region: Region) -> FloatArray:
        return to_grey(source.values)[None]


@dataclass(frozen=True)
class Colour(Stage):
    """One band as three equal ones."""

    def describe(self, source: Description) -> Description:
        return source.on(source.grid, 3)

    def compute(self, source: Block, region: Region) -> FloatArray:
        return source.values.repeat(3, axis=0)


def resize_valid(valid: BoolArray | None, shape: tuple[int, ...]) -> BoolArray | None:
    """Return which cells of another grid on the same image lie mostly on pixels with data."""
    if valid is None or valid.shape == shape:
        return valid
    method = cv2.INTER_AREA if math.prod(shape) <= valid.size else cv2.INTER_CUBIC
    plane = np.ascontiguousarray(valid) * np.uint8(255)
    return cv2.resize(plane, shape[::-1], interpolation=method) > 127


@dataclass(frozen=True)
class Resize(Stage):
    """The whole image at another size."""

    shape: tuple[int, ...]
    held: ClassVar = True

    def describe(self, source: Description) -> Description:
        grid = Grid.covering(source.image_shape or source.grid.shape, self.shape)
        return source.on(grid, source.n_features)

    def needs(self, region: Region, source: Description) -> Region:
        return source.grid.whole

    def valid(self, source: Block, region: Region) -> BoolArray | None:
        return resize_valid(source.valid, self.shape)

    def compute(self, source: Block, region: Region) -> FloatArray:
        height, width = source.description.grid.shape
        xp = source.device.xp
        n_planes = (source.description.n_features, len(source.sources))
        # Across first, a strip at a time, so that a large image never exists in float32.
        narrow = xp.empty((*n_planes, height, self.shape[1]), np.float32)
        for rows in strips((height, width)):
            resize_across(source.part((rows, slice(0, width))).values, narrow[:, :, rows])
        out = xp.empty((*n_planes, *self.shape), np.float32)
        resize_down(narrow, out)
        return out


@dataclass(frozen=True)
class ShrunkIntensities(Resize):
    """`Intensities` and then `Resize`, in one pass over the stored values."""

    units: Units

    def compute(self, source: Block, region: Region) -> FloatArray:
        if source.device is not CPU:
            return source.after((Intensities(self.units), Resize(self.shape)), region).values
        height, width = source.description.grid.shape
        down = find_taps(height, self.shape[0])
        across = find_taps(width, self.shape[1])
        n_planes = (source.description.n_features, len(source.sources))
        out = np.empty((*n_planes, *self.shape), np.float32)
        # A run of new rows at a time, so that a huge image is never read whole.
        pixels_per_row = math.ceil(height / self.shape[0]) * width
        for new in strips((self.shape[0], pixels_per_row)):
            cells = down.cells[new]
            old = slice(int(cells.min()), int(cells.max()) + 1)
            stored = source.part((old, slice(0, width))).values
            zero, span = self.units.line(stored.dtype)
            own = Taps(cells - old.start, down.weights[new])
            for image in range(len(source.sources)):
                out[:, image, new] = resize_stored(stored[:, image], zero, own, across) / span
        return out


@dataclass(frozen=True)
class Mirror(Stage):
    """The image flipped left to right."""

    def describe(self, source: Description) -> Description:
        return replace(source, grid=source.grid._replace(mirrored=not source.grid.mirrored))

    def needs(self, region: Region, source: Description) -> Region:
        width = source.grid.shape[-1]
        return (*region[:-1], slice(width - region[-1].stop, width - region[-1].start))

    def valid(self, source: Block, region: Region) -> BoolArray | None:
        return None if source.valid is None else source.valid[..., ::-1]

    def compute(self, source: Block, region: Region) -> FloatArray:
        return source.values[..., ::-1]


def from_stored(header: Header, units: Units, stages: Chain) -> Chain:
    """Return the stages from an image's stored values, given those from its intensities.

    Those are linear maps of each pixel's bands, and then `Levels`. So a large image can be shrunk
    before all of them.
    """
    *band_maps, levels = stages
    assert isinstance(levels, Levels)
    intensities = Intensities(units)
    n_pixels = math.prod(header.shape)

    def shrinks(stage: Stage) -> bool:
        return isinstance(stage, Resize) and math.prod(stage.shape) < n_pixels

    is_large = n_pixels >= _MIN_LARGE_PIXELS and header.n_bands <= _MAX_RESIZED_BANDS
    is_usual = header.dtype in _USUAL_TYPES
    if not (is_large and is_usual and any(shrinks(chain[0]) for chain in levels.chains)):
        return (intensities, *stages)
    chains: list[Chain] = []
    for first, *others in levels.chains:
        if isinstance(first, Resize) and shrinks(first):
            chains.append((ShrunkIntensities(first.shape, units), *band_maps, *others))
        else:
            chains.append((intensities, *band_maps, first, *others))
    return (Levels(tuple(chains)),)
