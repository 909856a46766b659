"""What stored samples mean: as a picture, as a label map and as a mask.

Every format is decoded to the samples that it stores, with a `Layout` that describes them. Only
this module interprets them, so the same samples mean the same in every format.
"""

from collections.abc import Hashable
from enum import Enum, auto
from functools import cache
from typing import Literal, NamedTuple, Protocol

import numpy as np

from skl2emg._compute import Array, BoolArray
from skl2emg._io._pixels import Header, Pixels, Region, both, in_any_band, whole, windows

_UINT8 = np.dtype(np.uint8)
# A band with a smaller share of opaque pixels may hold sparse measurements.
_MIN_OPAQUE_SHARE = 0.1
# GDAL takes floats for its no-data value if they differ from it by less than this share.
_NO_DATA_TOLERANCE = 4 * float(np.finfo(np.float32).eps)
# The limit of float32 is often written with too few digits, so all beyond this count as it.
_NEAR_FLOAT32_LIMIT = 3.4e38


class Evidence(Enum):
    """Why a band may be alpha."""

    FORMAT = auto()
    """The format has no other use for it."""
    TAG = auto()
    """A TIFF says so, as programs do of any fourth band, such as near infrared."""
    PLACE = auto()
    """It is the last of two or four bands, and nothing is said of it."""
    PADDING = auto()
    """It follows red, green and blue, and is said to be something else. It may be mere filler."""


class Alpha(NamedTuple):
    """A band that holds opacity, or may."""

    band: int
    evidence: Evidence = Evidence.FORMAT
    premultiplied: bool = False


class Layout(NamedTuple):
    """How an image's samples are stored."""

    shape: tuple[int, ...]
    n_samples: int
    dtype: np.dtype
    colours: Literal["bands", "bgr", "min-is-white", "cmyk"] = "bands"
    white: int | None = None
    """The largest sample, where it is less than the type allows."""
    stretch: bool = False
    """Whether a picture's samples are stretched, so that ``white`` fills their type."""
    palette: Array | None = None
    """(n_indices, 4) uint8: red, green, blue and alpha for every possible sample."""
    alpha: Alpha | None = None
    no_data: tuple[tuple[int, float], ...] = ()
    """Pairs of a band and a value. A pixel that matches them all holds no data."""
    masked: bool = False
    """Whether the decoder itself may leave pixels out, for a mask or for NaN."""
    lossy: bool = False

    @property
    def is_plain(self) -> bool:
        """Whether the samples are the picture as they are."""
        coded = self.colours != "bands" or self.stretch or self.palette is not None
        return not (coded or self.alpha or self.no_data)


class Raster(Protocol):
    """Stored samples, wherever they are kept. A raster pickles."""

    layout: Layout
    reads_regions: bool

    @property
    def identity(self) -> Hashable:
        """A cheap value that is equal for the same unchanged samples."""

    def key(self) -> str:
        """Return a digest of the content."""

    def read(self, region: Region | None) -> Pixels:
        """Return the upright samples, not filled. A region must be bounded."""


class ChangedError(RuntimeError):
    """An image is no longer what it was when a step took it."""

    @classmethod
    def of(cls, name: str) -> "ChangedError":
        """Return the error for an image."""
        return cls(
            f"{name} has changed since it was transformed. Steps read images lazily: pass a copy "
            "of a buffer that is reused, or transform the image again."
        )


@cache
def full_scale(dtype: np.dtype) -> float:
    """Return white for a type. Wider integers are counts, and have no white."""
    return float(np.iinfo(dtype).max) if dtype.kind in "iu" and dtype.itemsize <= 2 else 1.0


def upright(samples: Array, orientation: int) -> Array:
    """Apply an EXIF orientation to the first two axes."""
    if orientation not in range(2, 9):
        return samples
    # Stages read rows, so the result is a copy. Moving whole pixels takes half the time.
    rows = np.ascontiguousarray(samples).reshape(len(samples), -1)
    pixels = rows.view(f"V{samples[0, 0].nbytes}")
    if orientation in (5, 6, 7, 8):
        pixels = pixels.T
    down = -1 if orientation in (3, 4, 7, 8) else 1
    across = -1 if orientation in (2, 3, 6, 7) else 1
    turned = pixels[::down, ::across].copy()
    return turned.view(samples.dtype).reshape(*turned.shape, *samples.shape[2:])


def upright_shape(height: int, width: int, orientation: int) -> tuple[int, int]:
    """Return the shape that `upright` gives."""
    return (width, height) if orientation in (5, 6, 7, 8) else (height, width)


def _is_one_object(mask: BoolArray) -> bool:
    """Tell whether a mask fills most of its bounding box, unlike scattered spots."""
    rows = np.flatnonzero(mask.any(axis=1))
    columns = np.flatnonzero(mask.any(axis=0))
    return bool(2 * mask.sum() >= (np.ptp(rows) + 1) * (np.ptp(columns) + 1))


def _looks_like_alpha(band: Array, evidence: Evidence, white: float) -> bool:
    """Tell opacity, which is mostly clear or opaque, from a measurement."""
    brightest = np.fmax.reduce(band, axis=None).item()
    # Converting an 8- or 16-bit picture to a wider type leaves its alpha as it was.
    reaches_opaque = brightest in (white, 255, 65535)
    opaque = (band == brightest) & reaches_opaque
    if opaque.all() or evidence is Evidence.PADDING:
        return bool(opaque.all())
    if (band < 0).any():
        return False
    partial = band[(band > 0) & ~opaque]
    # A measurement would not have the same value throughout, as an even veil has.
    is_even = not partial.size or bool(partial.min() == partial.max())
    mostly_partial = 2 * partial.size > band.size
    n_opaque = int(np.count_nonzero(opaque))
    if evidence is Evidence.TAG:
        is_solid = n_opaque >= _MIN_OPAQUE_SHARE * (n_opaque + partial.size)
        return not mostly_partial and (is_even or is_solid)
    # Ones in 8 bits are flags, not a veil.
    if is_even and (reaches_opaque or (band.dtype == _UINT8 and brightest > 1)):
        opaque = band > 0
    elif mostly_partial or not reaches_opaque:
        return False
    # Saturated spots on black, as in fluorescence, are clear or opaque too.
    if opaque.mean() >= _MIN_OPAQUE_SHARE:
        return True
    return (is_even or n_opaque > partial.size) and _is_one_object(opaque)


def judge_alpha(raster: Raster) -> bool:
    """Decide from its values whether the band that a raster's layout names is alpha."""
    layout = raster.layout
    if layout.alpha is None:
        return False
    regions = windows(layout.shape) if raster.reads_regions else [whole(layout.shape)]
    parts = [raster.read(region).values[..., layout.alpha.band] for region in regions]
    white = layout.white or full_scale(layout.dtype)
    return _looks_like_alpha(np.concatenate(parts), layout.alpha.evidence, white)


def _matches(band: Array, value: float) -> BoolArray:
    """Return where a band has a no-data value, as GDAL compares them."""
    if band.dtype.kind != "f":
        limits = np.iinfo(band.dtype)
        if not limits.min <= value <= limits.max:
            return np.zeros(band.shape, bool)
        return band == int(value)
    if band.dtype == np.float32 and abs(value) >= _NEAR_FLOAT32_LIMIT:
        return band * np.sign(value) >= _NEAR_FLOAT32_LIMIT
    # NaN and infinity never match here, but hold no data anyway.
    with np.errstate(over="ignore", invalid="ignore"):
        return np.abs(band - value) <= _NO_DATA_TOLERANCE * abs(value)


def _without_alpha(stored: Pixels, layout: Layout) -> Pixels:
    """Drop the alpha band, and leave out what is fully transparent or marked as no data."""
    samples, valid = stored
    if layout.palette is not None and not layout.palette[:, 3].all():
        valid = both(valid, layout.palette[:, 3].take(samples[..., 0]) > 0)
    if layout.alpha is not None:
        valid = both(valid, samples[..., layout.alpha.band] > 0)
        # This copies. A view would be copied later, and again for each scale.
        return Pixels(np.delete(samples, layout.alpha.band, axis=2), valid)
    if layout.no_data:
        matches = [_matches(samples[..., band], value) for band, value in layout.no_data]
        valid = both(valid, ~np.logical_and.reduce(matches))
    return Pixels(samples, valid)


def scaled(samples: Array, factor: Array | float) -> Array:
    """Multiply samples, and keep their type."""
    values = samples * np.asarray(factor, np.float64)
    if samples.dtype.kind != "f":
        values = np.rint(values).clip(None, np.iinfo(samples.dtype).max)
    return values.astype(samples.dtype)


def picture_header(layout: Layout) -> Header:
    """Return the header of what `as_picture` gives."""
    if layout.is_plain:
        return Header(layout.shape, layout.n_samples, layout.dtype, layout.masked)
    may_lack_data = layout.masked or layout.alpha is not None or bool(layout.no_data)
    if layout.palette is not None:
        return Header(layout.shape, 3, _UINT8, may_lack_data or not layout.palette[:, 3].all())
    n_bands = layout.n_samples - (layout.alpha is not None) - (layout.colours == "cmyk")
    return Header(layout.shape, n_bands, layout.dtype, may_lack_data)


def as_picture(stored: Pixels, layout: Layout) -> Pixels:
    """Return what a viewer shows, except that transparent pixels hold no data."""
    if layout.is_plain:
        return stored
    values, valid = _without_alpha(stored, layout)
    if layout.palette is not None:
        return Pixels(layout.palette[:, :3].take(values[..., 0], axis=0), valid)
    white = layout.white or full_scale(layout.dtype)
    if layout.alpha is not None and layout.alpha.premultiplied:
        opacity = stored.values[..., layout.alpha.band, None]
        values = scaled(values, white / np.where(opacity > 0, opacity, white))
    if layout.colours == "bgr":
        values = values[..., ::-1] if values.shape[2] == 3 else values[..., [2, 1, 0, 3]]
    elif layout.colours == "min-is-white":
        values = layout.dtype.type(white) - values
    elif layout.colours == "cmyk":
        unprinted = layout.dtype.type(white) - values
        values = scaled(unprinted[..., :3], unprinted[..., 3:] / white)
    if layout.stretch:
        # Every possible sample, as a picture's.
        table = np.arange(full_scale(layout.dtype) + 1).astype(layout.dtype)
        values = scaled(table, full_scale(layout.dtype) / white).take(values)
    return Pixels(values, valid)


def as_labels(stored: Pixels, layout: Layout) -> Pixels:
    """Return the stored values or palette indices, with grey that is stored as RGB in one band."""
    values, valid = _without_alpha(stored, layout)
    if values.shape[2] == 3:
        coloured = in_any_band(values != values[..., :1])
        if not (coloured if valid is None else coloured & valid).any():
            values = values[..., :1]
    return Pixels(values, valid)


def as_mask(stored: Pixels, layout: Layout) -> BoolArray:
    """Return where a label map has a value other than zero."""
    values, valid = _without_alpha(stored, layout)
    if layout.lossy:
        # Compression leaves faint ripples around a mask's edges, which are not part of it.
        level = values.max(axis=2)
        keep = level > level.max() / 2
    else:
        keep = in_any_band(values)
    return keep if valid is None else keep & valid
