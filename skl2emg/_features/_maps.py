"""Readers at the start of a chain: of an image's cues or histograms, or of given arrays."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import cv2
import numpy as np

from skl2emg._compute import Array, Device
from skl2emg._engine import Level, Reader, Window, _as_block, _level, once
from skl2emg._features._cues import CUES, compute_cues, count_channels
from skl2emg._features._histograms import HistogramGrid
from skl2emg._features._tile import Tile, to_grey
from skl2emg._io import Pixels, Source, Units, as_pixels, strips


class View(NamedTuple):
    """An image, resized and perhaps flipped left to right."""

    shape: tuple[int, int]
    mirrored: bool

    def orient(self, array: Array, axis: int) -> Array:
        """Flip an array, whose columns run along the axis, if this view is flipped."""
        return np.flip(array, axis) if self.mirrored and array is not None else array


@dataclass(frozen=True)
class Preparation:
    """What happens to an image before any feature is measured."""

    intensities: Units
    n_bands: int | None
    """The number of bands that features need, or None if they take any image."""
    scales: tuple[float, ...]
    max_side: int | None
    min_side: int | None = None
    mirror: bool = False

    def views(self, height: int, width: int) -> list[View]:
        """Return the versions of an image that are measured."""
        shrink = min(1.0, (self.max_side or np.inf) / max(height, width))
        least = min(1.0, (self.min_side or 0) / min(height, width))
        factors = [max(shrink * scale, least) for scale in self.scales]
        shapes = [(max(1, round(height * f)), max(1, round(width * f))) for f in factors]
        return [
            View(shape, mirrored)
            for mirrored in [False, True][: 1 + self.mirror]
            for shape in shapes
        ]


def _resized(plane: Array, shape: tuple[int, int]) -> Array:
    method = cv2.INTER_AREA if math.prod(shape) <= plane.size else cv2.INTER_CUBIC
    return cv2.resize(plane, shape[::-1], interpolation=method)


@lru_cache
def subgrid(level: Level, span: int, step: int, size: float) -> Level:
    """Return the grid of squares of ``span`` cells, ``step`` apart, that fit inside a level."""
    n_rows, n_columns = ((length - span) // step + 1 for length in level.shape)
    origin = level.centres((span - 1) / 2, 0), level.centres((span - 1) / 2, 1)
    stride = level.stride[0] * step, level.stride[1] * step
    return Level((n_rows, n_columns), origin, stride, size * level.stride[0])


def covered(window: Window, level: int, span: int, step: int) -> Window:
    """Return the cells that the squares of a window cover, in the level that they come from."""
    rows, columns = (slice(s.start * step, (s.stop - 1) * step + span) for s in window[1:3])
    return Window(level, rows, columns)


def mostly_valid(valid: Array | None, span: int, step: int) -> Array | None:
    """Return which squares have data in more than half of their cells."""
    if valid is None or valid.all():
        return None
    sums: Array = cv2.integral(np.ascontiguousarray(valid, np.uint8))
    rows = sums[span::step] - sums[:-span:step]
    return 2 * (rows[:, span::step] - rows[:, :-span:step]) > span * span


def too_small(reader: Reader, level: Level, span: int, setting: str) -> ValueError:
    """Return the error for an image whose largest level is shorter than a span."""
    height, width = reader.image_shape or level.shape
    least = max(
        int(np.ceil(side + (span - length) * stride - 1e-9))
        for side, length, stride in zip((height, width), level.shape, level.stride)
        if length < span
    )
    return ValueError(
        f"{reader.name} is {height}x{width}; {setting} needs at least {least}x{least}."
    )


class _ImageReader(Reader):
    """The base of readers that measure an image, perhaps at several scales."""

    image_shape: tuple[int, int]

    def __init__(self, source: Source, device: Device, preparation: Preparation) -> None:
        super().__init__(source.name, source.header.shape, device)
        source = source.for_bands(preparation.n_bands)
        self._source, self._preparation = source, preparation
        self._views = preparation.views(*self.image_shape)
        found, wanted = source.header.n_bands, preparation.n_bands
        if wanted not in (None, found) and not (wanted in (1, 3) and found in (1, 3)):
            raise self._wrong_bands()

    def _wrong_bands(self) -> ValueError:
        return ValueError(
            f"{self.name} has {self._source.header.n_bands} bands, but these features need "
            f'{self._preparation.n_bands}. features="bands" takes any number, the same in every '
            'image, and features="l2emg" takes any mix.'
        )

    @once
    def _picture(self) -> Pixels:
        return self._preparation.intensities.read(self._source)

    def _bands(self, pixels: Array) -> Array:
        """Return (n_bands, height, width) intensities."""
        bands = self._preparation.intensities.apply(pixels.transpose(2, 0, 1))
        wanted = self._preparation.n_bands
        if wanted == len(bands):
            return bands
        return bands.repeat(3, axis=0) if wanted == 3 else to_grey(bands)[None]

    @once
    def _rescaled(self, shape: tuple[int, int]) -> Array:
        pixels = self._picture().values
        # Across first, a strip at a time, so that the full image never exists in float32.
        narrow = [
            [_resized(band, (len(band), shape[1])) for band in self._bands(pixels[rows])]
            for rows in strips(pixels.shape)
        ]
        return np.stack([_resized(np.concatenate(band), shape) for band in zip(*narrow)])

    @once
    def _valid_pixels(self, shape: tuple[int, int]) -> Array | None:
        valid = self._picture().valid
        if valid is None or valid.shape == shape:
            return valid
        return _resized(np.ascontiguousarray(valid) * np.uint8(255), shape) > 127

    def _valid_in(self, view: View, window: Window) -> Array | None:
        return window.crop(view.orient(self._valid_pixels(view.shape), 1))

    def _crop(self, view: View, rows: slice, columns: slice, upload: Any = np.asarray) -> Array:
        """Return a part of a view, as (n_bands, height, width) intensities."""
        if view.shape == self.image_shape:
            return self._bands(upload(view.orient(self._picture().values, 1)[rows, columns]))
        return upload(view.orient(self._rescaled(view.shape), 2)[:, rows, columns].copy())

    def _tile(self, view: View, window: Window, radius: int) -> tuple[Tile, tuple[slice, slice]]:
        """Return some pixels with a margin around them, and where they lie in that."""
        rows, columns = (slice(max(s.start - radius, 0), s.stop + radius) for s in window[1:3])
        bands = self._crop(view, rows, columns, self.device.xp.asarray)
        down = slice(window.rows.start - rows.start, window.rows.stop - rows.start)
        across = slice(window.columns.start - columns.start, window.columns.stop - columns.start)
        return Tile(bands, (rows.start, columns.start), view.shape), (down, across)


class CueReader(_ImageReader):
    """Named cues at every pixel, with one level for each scale of the image."""

    def __init__(
        self, source: Source, device: Device, preparation: Preparation, names: tuple[str, ...]
    ) -> None:
        super().__init__(source, device, preparation)
        self._names = names
        self.levels = [_level(self.image_shape, view.shape) for view in self._views]
        self.n_features = self.footprint = count_channels(names, preparation.n_bands or 1)

    def valid(self, window: Window) -> Array | None:
        return self._valid_in(self._views[window.level], window)

    def block(self, window: Window) -> Array:
        radius = max(CUES[name].radius for name in self._names)
        return compute_cues(self._names, *self._tile(self._views[window.level], window, radius))


class HistogramReader(_ImageReader):
    """SIFT, HOG or LBP, with one level for each size and scale that fits in the image."""

    def __init__(
        self,
        source: Source,
        device: Device,
        preparation: Preparation,
        grids: Sequence[HistogramGrid],
    ) -> None:
        super().__init__(source, device, preparation)
        self._parts = [
            (v, grid) for v in self._views for grid in grids if min(v.shape) >= grid.span
        ]
        if not self._parts:
            grid = min(grids, key=lambda g: g.span)
            level = _level(self.image_shape, max(self._views).shape)
            raise too_small(self, level, grid.span, f"{grid.kind} on {grid.patch_size} pixels")
        self.levels = [
            subgrid(_level(self.image_shape, view.shape), grid.span, grid.step, grid.patch_size)
            for view, grid in self._parts
        ]
        self.n_features = grids[0].n_features
        self.footprint = max(self.n_features, 2 * grids[0].n_planes * grids[0].step ** 2)

    def valid(self, window: Window) -> Array | None:
        view, grid = self._parts[window.level]
        pixels = covered(window, 0, grid.span, grid.step)
        return mostly_valid(self._valid_in(view, pixels), grid.span, grid.step)

    def read(self, window: Window) -> Iterator[Array]:
        view, grid = self._parts[window.level]
        tile, inner = self._tile(view, covered(window, 0, grid.span, grid.step), grid.radius)
        rows, columns = map(window.picked, np.indices(window.shape))
        return grid.descriptors(tile, inner, rows, columns)


class CallableReader(_ImageReader):
    """The map that a user's function makes of the whole image, at each scale."""

    def __init__(
        self, source: Source, device: Device, preparation: Preparation, function: Callable[..., Any]
    ) -> None:
        super().__init__(source, device, preparation)
        self._maps = [self._call(function, view) for view in self._views]
        self.levels = [_level(self.image_shape, map_.values.shape[:2]) for map_ in self._maps]
        self.n_features = self.footprint = self._maps[0].values.shape[2]

    def _call(self, function: Callable[..., Any], view: View) -> Pixels:
        bands = self._crop(view, slice(None), slice(None))
        values = np.asanyarray(function(bands[0] if len(bands) == 1 else np.dstack(bands)))
        if values.ndim not in (2, 3) or not values.size or values.dtype.kind not in "biuf":
            raise ValueError(
                f"features must return a real (height, width, n) array, but for {self.name} it "
                f"returned {values.dtype} of shape {values.shape}."
            )
        return as_pixels(
            np.atleast_3d(values), view.orient(self._valid_pixels(values.shape[:2]), 1)
        )

    def valid(self, window: Window) -> Array | None:
        return window.crop(self._maps[window.level].valid)

    def block(self, window: Window) -> Array:
        return _as_block(self._maps[window.level], window, self.device)
