"""References to images. A source is small, pickles, and notices when its image changes."""

import threading
from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np

from skl2emg._compute import BoolArray
from skl2emg._io._pixels import (
    FILL_REACH,
    Header,
    Pixels,
    Region,
    blocks,
    both,
    bounded,
    filled,
    whole,
    widened,
    windows,
)
from skl2emg._io._samples import Layout, Raster, as_mask, as_picture, picture_header

# A large image is searched for data in squares of this side.
_SEARCH_SIDE = 2048
# A first look for colour takes one row of so many.
_ROWS_PER_GLANCE = 32


class Source:
    """One image, not yet decoded."""

    name: str
    header: Header
    layout: Layout
    """How the image's samples are stored."""
    reads_regions: bool
    """Whether a region costs about its own size, and not the whole image's."""
    path: str | None = None
    """The image's file, as it was given."""

    @property
    def identity(self) -> Hashable:
        """A cheap value that is equal for the same unchanged image, read in the same way."""
        raise NotImplementedError

    def key(self) -> str:
        """Return a digest of the content."""
        raise NotImplementedError

    def for_bands(self, n_bands: int | None) -> "Source":
        """Return the source with its alpha as a band, if that makes the bands that are needed."""
        raise NotImplementedError

    def unfilled(self, region: Region | None) -> Pixels:
        """Return a bounded region, with anything at all where it holds no data."""
        raise NotImplementedError

    def _valid(self, region: Region) -> BoolArray | None:
        return self.unfilled(region).valid if self.header.may_lack_data else None

    def read(self, region: Region | None = None) -> Pixels:
        """Decode the image or a region of it, filled where it holds no data."""
        if region is None:
            pixels = self.unfilled(None)
            return pixels if pixels.valid is None else filled(pixels)
        shape = self.header.shape
        if self.reads_regions:
            pixels = self.unfilled(bounded(region, shape))
            if pixels.valid is None or pixels.valid.all():
                return Pixels(pixels.values)
        # The nearest valid pixel may lie outside the region.
        around, inner = widened(region, FILL_REACH, shape)
        return filled(self.unfilled(around)).within(inner)

    def _search_regions(self) -> list[Region]:
        """Return regions that cover the image, and are as small as its format allows."""
        shape = self.header.shape
        block_shape = (_SEARCH_SIDE, _SEARCH_SIDE) if self.reads_regions else shape
        return [bounded(block, shape) for block in blocks(whole(shape), block_shape)]

    def excerpts(self) -> list[Pixels]:
        """Return enough of the image to judge its values by: all of it, unless it is large."""
        regions = windows(self.header.shape)
        if len(regions) == 1 or not self.reads_regions:
            return [self.read()]
        parts = [self.unfilled(region) for region in regions]
        if all(part.valid is not None and not part.valid.any() for part in parts):
            # The data is a small island, which the windows have missed.
            for region in self._search_regions():
                parts = [self.unfilled(region)]
                if parts[0].valid is None or parts[0].valid.any():
                    break
        return [filled(part) for part in parts]

    @cached_property
    def verdicts(self) -> dict[Hashable, float]:
        """What units have found out about the whole image, for when it is read by regions."""
        return {}

    @cached_property
    def bounding_box(self) -> Region:
        """The least region that has all the valid pixels; the whole image if there are none."""
        shape = self.header.shape
        if not self.header.may_lack_data:
            return whole(shape)
        in_row = np.zeros(shape[0], bool)
        in_column = np.zeros(shape[1], bool)
        for rows, columns in self._search_regions():
            valid = self._valid((rows, columns))
            in_row[rows] |= True if valid is None else valid.any(axis=1)
            in_column[columns] |= True if valid is None else valid.any(axis=0)
        if not in_row.any():
            return whole(shape)
        places = map(np.flatnonzero, (in_row, in_column))
        return tuple(slice(int(found[0]), int(found[-1]) + 1) for found in places)

    def cropped(self, region: Region | None = None) -> "Source":
        """Return the source of a region: by default `bounding_box`, which may take a decoding."""
        shape = self.header.shape
        box = self.bounding_box if region is None else bounded(region, shape)
        return self if box == whole(shape) else CroppedSource(self, box)

    def held(self) -> "Source":
        """Return a source that decodes its file only once, and keeps the pixels while it lives."""
        return self if self.reads_regions else _HeldSource(self)

    def is_grey(self) -> bool:
        """Tell whether the image has one band, or three that are equal in its `excerpts`."""
        if self.header.n_bands != 3:
            return self.header.n_bands == 1
        # A few rows mostly show colour, if there is any.
        return all(
            np.array_equal(values[::step, :, 0], values[::step, :, band])
            for values, _ in self.excerpts()
            for step in (_ROWS_PER_GLANCE, 1)
            for band in (1, 2)
        )


class RasterSource(Source):
    """Stored samples, seen as a picture. ``layout`` is the raster's, with its alpha settled."""

    def __init__(self, raster: Raster, layout: Layout, name: str, path: str | None = None) -> None:
        self.name = name
        self.path = path
        self.layout = layout
        self.header = picture_header(layout)
        self.reads_regions = raster.reads_regions
        self._raster = raster

    @property
    def identity(self) -> Hashable:
        return self._raster.identity, self.header

    def key(self) -> str:
        return f"{self._raster.key()} {self.header.n_bands}"

    def for_bands(self, n_bands: int | None) -> Source:
        layout = self.layout
        is_measured = layout.palette is None and layout.colours != "cmyk"
        if layout.alpha is None or n_bands != layout.n_samples or not is_measured:
            return self
        return RasterSource(self._raster, layout._replace(alpha=None), self.name, self.path)

    def unfilled(self, region: Region | None) -> Pixels:
        return as_picture(self._raster.read(region), self.layout)


class _Part(Source):
    """Some of the pixels of another source."""

    def __init__(self, image: Source, header: Header, reads_regions: bool) -> None:
        self.name = image.name
        self.path = image.path
        self.layout = image.layout
        self.header = header
        self.reads_regions = reads_regions
        self._image = image


class _HeldSource(_Part):
    """All the pixels of a source, which are kept once they have been read."""

    def __init__(self, image: Source) -> None:
        super().__init__(image, image.header, reads_regions=False)
        self._pixels: Pixels | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _HeldSource, (self._image,)

    @property
    def identity(self) -> Hashable:
        return self._image.identity

    def key(self) -> str:
        return self._image.key()

    def for_bands(self, n_bands: int | None) -> Source:
        image = self._image.for_bands(n_bands)
        return self if image is self._image else _HeldSource(image)

    def unfilled(self, region: Region | None) -> Pixels:
        with self._lock:
            if self._pixels is None:
                self._pixels = self._image.unfilled(None)
        return self._pixels if region is None else self._pixels.within(region)


class MaskedSource(_Part):
    """A source without the pixels at which a mask is zero."""

    def __init__(self, image: Source, mask: Raster) -> None:
        if mask.layout.shape != image.header.shape:
            raise ValueError(
                f"{image.name} is {image.header.shape} pixels, but its mask is {mask.layout.shape}."
            )
        # A lossy mask is cut at half of its brightest pixel, wherever that lies.
        self._mask_has_regions = mask.reads_regions and not mask.layout.lossy
        header = image.header._replace(may_lack_data=True)
        super().__init__(image, header, image.reads_regions and self._mask_has_regions)
        self._mask = mask

    @property
    def identity(self) -> Hashable:
        return self._image.identity, self._mask.identity

    def key(self) -> str:
        return f"{self._image.key()} {self._mask.key()}"

    def for_bands(self, n_bands: int | None) -> Source:
        image = self._image.for_bands(n_bands)
        return self if image is self._image else MaskedSource(image, self._mask)

    def _kept(self, region: Region | None) -> BoolArray:
        if self._mask_has_regions:
            return as_mask(self._mask.read(region), self._mask.layout)
        return as_mask(self._mask.read(None), self._mask.layout)[region or ...]

    def _valid(self, region: Region) -> BoolArray | None:
        return both(self._kept(region), self._image._valid(region))

    def unfilled(self, region: Region | None) -> Pixels:
        values, valid = self._image.unfilled(region)
        return Pixels(values, both(self._kept(region), valid))


class CroppedSource(_Part):
    """A bounded region of a source."""

    def __init__(self, image: Source, box: Region) -> None:
        shape = tuple(part.stop - part.start for part in box)
        super().__init__(image, image.header._replace(shape=shape), image.reads_regions)
        self._box = box

    @property
    def identity(self) -> Hashable:
        return self._image.identity, repr(self._box)

    def key(self) -> str:
        return f"{self._image.key()} {self._box}"

    def for_bands(self, n_bands: int | None) -> Source:
        image = self._image.for_bands(n_bands)
        return self if image is self._image else CroppedSource(image, self._box)

    def unfilled(self, region: Region | None) -> Pixels:
        shifted = tuple(
            slice(box.start + part.start, box.start + part.stop)
            for box, part in zip(self._box, region or whole(self.header.shape))
        )
        return self._image.unfilled(shifted)
