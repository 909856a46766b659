"""TIFF files, whose bands keep their exact values. OpenCV and Pillow drop or scramble some."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, BinaryIO

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from skl2emg._compute import Array
from skl2emg._io._gdal import no_data_of
from skl2emg._io._pixels import Pixels, Region, both, in_any_band, unmasked
from skl2emg._io._samples import Alpha, Evidence, Layout, upright, upright_shape
from skl2emg._io._segments import PageReader, has_regions

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_ORIENTATION_TAG = 274
_INK_SET_TAG = 332
_GDAL_METADATA_TAG = 42112
_GDAL_NO_DATA_TAG = 42113
_JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.JPEG_LOSSY, COMPRESSION.ALT_JPEG)
_FAX = (COMPRESSION.CCITTRLE, COMPRESSION.CCITT_T4, COMPRESSION.CCITT_T6)
_GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MASK)
_SUPPORTED = (*_GREY, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED)
# tifffile's letters for the axes of samples, channels and wavelengths.
_BAND_AXES = "SCE"


_OPENING = ContextVar("opening", default=False)


def _is_news(record: logging.LogRecord) -> bool:
    """Drop tifffile's complaints about no-data values that are parsed here, and only those."""
    return not (_OPENING.get() and "GDAL_NODATA" in record.getMessage())


logging.getLogger("tifffile").addFilter(_is_news)


@contextmanager
def open_tiff(stream: BinaryIO) -> Iterator[tifffile.TiffFile]:
    """Open a TIFF file."""
    token = _OPENING.set(True)
    try:
        with tifffile.TiffFile(stream) as tiff:
            yield tiff
    finally:
        _OPENING.reset(token)


def _main_series(tiff: tifffile.TiffFile) -> Any:
    """Return the file's one image, apart from its previews and its mask."""
    if not tiff.series:
        raise ValueError("the file is truncated or holds no image")
    full = [series for series in tiff.series if not series.keyframe.is_reduced] or tiff.series
    images = [series for series in full if not series.keyframe.is_mask] or full
    if len(images) > 1:
        raise ValueError(
            f"it is a stack of {len(tiff.pages)} pages that make {len(images)} images. Read it "
            "yourself, and pass a list of images or one (height, width, bands) array"
        )
    return images[0]


def _image_axes(series: Any, channel_axis: int | None) -> list[int]:
    """Return the axes of a series that run down and across. Any others hold bands."""
    long_axes = [k for k, letter in enumerate(series.axes) if letter in "YX" or series.shape[k] > 1]
    unknown = [k for k in long_axes if series.axes[k] not in "YX" + _BAND_AXES]
    if not unknown:
        return [series.axes.index("Y"), series.axes.index("X")]
    if channel_axis is not None and len(long_axes) == 3:
        chosen = long_axes[channel_axis % 3]
        # Q stands for an array that was saved without naming its axes, so Y and X are a guess.
        if chosen in unknown or "Q" in series.axes:
            return [k for k in long_axes if k != chosen]
    n_pages = math.prod(series.shape[k] for k in unknown)
    raise ValueError(
        f"it is a stack of {n_pages} pages, of shape {series.shape}, which could be separate "
        "images or the bands of one. If one of three axes holds bands, name it with channel_axis. "
        "Otherwise read it yourself, and pass a list of images"
    )


def _check_complete(page: Any) -> None:
    if page is None:
        raise ValueError("some of its channels are missing, or the companion file that holds them")
    if max(map(sum, zip(page.dataoffsets, page.databytecounts))) > page.parent.filehandle.size:
        raise ValueError("the file is truncated")


def _palette(page: Any) -> Array:
    """Return the colour table, with an entry for every sample that the type can hold."""
    colours = page.colormap.T
    # The standard has 16 bits for a colour, but some programs store 0 to 255.
    colours = colours >> 8 if colours.max() > 255 else colours
    palette = np.zeros((256**page.dtype.itemsize, 4), np.uint8)
    palette[: len(colours), :3] = colours
    palette[:, 3] = 255
    return palette


def _alpha(page: Any) -> Alpha | None:
    first_extra = page.samplesperpixel - len(page.extrasamples)
    for band, meaning in enumerate(page.extrasamples, first_extra):
        if meaning != EXTRASAMPLE.UNSPECIFIED and band > 0:
            # Beside inks or indices, a further band could not be kept.
            alone = page.photometric in (PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED)
            evidence = Evidence.FORMAT if alone else Evidence.TAG
            return Alpha(band, evidence, premultiplied=meaning == EXTRASAMPLE.ASSOCALPHA)
    if page.photometric == PHOTOMETRIC.RGB and page.samplesperpixel == 4:
        return Alpha(3, Evidence.PADDING if page.extrasamples else Evidence.PLACE)
    return None


def _layout(page: Any, shape: tuple[int, int], n_samples: int) -> Layout:
    """Describe the samples of a series whose pages are like this one."""
    if page.dtype is None or page.dtype.kind not in "biuf":
        kind = tifffile.SAMPLEFORMAT(page.sampleformat).name
        raise ValueError(f"{page.bitspersample}-bit samples of type {kind} are not supported")
    dtype = np.dtype(np.uint8) if page.dtype == bool else page.dtype
    layout = Layout(
        shape, n_samples, dtype, masked=dtype.kind == "f", lossy=page.compression in _JPEG
    )
    bits = page.bitspersample  # A tuple if the samples differ, which tifffile then stretches.
    if dtype.kind == "u" and isinstance(bits, int) and bits < 8 * dtype.itemsize:
        layout = layout._replace(white=2**bits - 1, stretch=bits < 8)
    if page.photometric == PHOTOMETRIC.MINISWHITE and dtype.kind == "u":
        layout = layout._replace(colours="min-is-white", white=2**bits - 1)
    # Channels on several pages are measurements, whatever colours they are shown in.
    if n_samples != page.samplesperpixel:
        return layout
    alpha = _alpha(page)
    n_colours = n_samples - (alpha is not None)
    if page.photometric == PHOTOMETRIC.PALETTE and n_colours == 1 and page.colormap is not None:
        return layout._replace(palette=_palette(page), alpha=alpha)
    if page.photometric == PHOTOMETRIC.SEPARATED:
        if n_colours != 4 or page.tags.valueof(_INK_SET_TAG, 1) != 1:
            raise ValueError("inks other than CMYK are not supported")
        return layout._replace(colours="cmyk", alpha=alpha)
    return layout._replace(alpha=alpha)


def needs_pillow(page: Any) -> bool:
    """Tell whether only Pillow decodes a page to colours, and refuse what nothing decodes."""
    if page.photometric in _SUPPORTED:
        return page.compression in _FAX
    if page.photometric == PHOTOMETRIC.YCBCR and page.compression in _JPEG:
        return page.planarconfig == tifffile.PLANARCONFIG.SEPARATE
    if page.photometric in (PHOTOMETRIC.YCBCR, PHOTOMETRIC.CIELAB) and page.bitspersample == 8:
        return True
    kind = getattr(page.photometric, "name", page.photometric)
    raise ValueError(f"{page.bitspersample}-bit TIFF in the colour space {kind} is not supported")


def _as_stored(samples: Array, mask: Array | None) -> Pixels:
    """Return (height, width, n) samples, without the pixels at which all of a mask is zero."""
    values, valid = unmasked(samples.astype(np.uint8) if samples.dtype == bool else samples)
    return Pixels(values, both(valid, None if mask is None else in_any_band(mask)))


class TiffImage:
    """The one image in an open TIFF file, with its mask.

    ``sidecar`` is the path of an ``.aux.xml`` file, if there is one.
    """

    def __init__(
        self, tiff: tifffile.TiffFile, channel_axis: int | None, sidecar: str | None
    ) -> None:
        self._series = series = _main_series(tiff)
        self.page = page = series.keyframe
        self._axes = _image_axes(series, channel_axis)
        self._pages = list(series.pages) if len(series) > 1 else [series[0]]
        for part in self._pages:
            _check_complete(part)
        self.companions = tuple(
            {part.parent.filehandle.path for part in self._pages if part.parent is not tiff}
        )
        height, width = (series.shape[axis] for axis in self._axes)
        self._orientation = page.tags.valueof(_ORIENTATION_TAG, 1)
        n_samples = math.prod(series.shape) // (height * width)
        layout = _layout(page, upright_shape(height, width, self._orientation), n_samples)

        self._mask = self._find_mask(tiff, (height, width))
        no_data = no_data_of(
            n_samples,
            page.photometric == PHOTOMETRIC.RGB,
            page.tags.valueof(_GDAL_NO_DATA_TAG),
            page.tags.valueof(_GDAL_METADATA_TAG),
            sidecar,
        )
        has_gaps = any(math.isnan(value) for _, value in no_data or ())
        if page.compression == COMPRESSION.LERC and has_gaps:
            # tifffile would return zeros in place of NaN.
            raise ValueError(
                "LERC compression with NaN as no-data is not supported. Compress it in another "
                "way, or pass rasterio's read(masked=True) with channel_axis=0"
            )
        if no_data:
            self._fill_gaps_with(no_data[0][1])
        # As in GDAL, a mask replaces the no-data value.
        if self._mask is None:
            self.layout = layout._replace(no_data=no_data or ())
        else:
            self.layout = layout._replace(masked=True)

        parts = self._pages if self._mask is None else [*self._pages, self._mask]
        self.reads_regions = self._pages_are_bands() and all(map(has_regions, parts))

    def _pages_are_bands(self) -> bool:
        """Tell whether each page, just as it is stored, has some bands of the whole image."""
        series = self._series
        if self._orientation != 1 or series.transform is not None:
            return False
        if [series.axes[axis] for axis in self._axes] != ["Y", "X"]:
            return False
        page_shape = (self.page.imagelength, self.page.imagewidth)
        n_samples = len(self._pages) * self.page.samplesperpixel
        same_size = (page_shape, n_samples) == (self.layout.shape, self.layout.n_samples)
        return same_size and series.axes.replace("S", "").endswith("YX")

    def _find_mask(self, tiff: tifffile.TiffFile, shape: tuple[int, int]) -> Any:
        """Return the page that masks the image at its full size, if there is one."""
        later = [tiff.pages[index] for index in range(len(self._pages), len(tiff.pages))]
        for entry in [*later, *(self.page.pages or ())]:
            page = entry.aspage()
            if page.is_mask and (page.imagelength, page.imagewidth) == shape:
                _check_complete(page)
                return page
        return None

    def _fill_gaps_with(self, value: float) -> None:
        """Have the tiles that a sparse file leaves out hold no data. tifffile may take 0."""
        dtype = self.page.dtype
        if dtype.kind == "f":
            self.page.nodata = np.nan
        elif dtype.kind != "b" and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
            self.page.nodata = int(value)

    def read(self) -> Pixels:
        """Decode all the upright samples."""
        # The engine's threads are the only ones.
        samples = np.moveaxis(self._series.asarray(maxworkers=1), self._axes, [0, 1])
        samples = upright(samples.reshape(*samples.shape[:2], -1), self._orientation)
        if self._mask is None:
            return _as_stored(samples, None)
        mask = np.atleast_3d(self._mask.asarray(maxworkers=1))
        return _as_stored(samples, upright(mask, self._orientation))

    def region_reader(self) -> Callable[[Region], Pixels]:
        """Return a function that reads bounded regions, even after the file has been closed."""
        readers = [PageReader(page) for page in self._pages]
        mask_reader = None if self._mask is None else PageReader(self._mask)

        def read(region: Region) -> Pixels:
            parts = [reader.read(region) for reader in readers]
            samples = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)
            return _as_stored(samples, None if mask_reader is None else mask_reader.read(region))

        return read
