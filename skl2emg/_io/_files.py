"""Image files, read as a viewer shows them, except that a TIFF's bands keep their exact values."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import cv2
import numpy as np
import tifffile
from PIL import Image, UnidentifiedImageError

from skl2emg._compute import Array

SUFFIXES = {".jfif", ".jpe", ".jpeg", ".jpg", ".png", ".tif", ".tiff"}
SUFFIXES |= {".bmp", ".gif", ".webp", ".pbm", ".pgm", ".ppm"}

_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "PPM")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_ORIENTATION, _NO_DATA = 274, 42113
_PNG_DEPTH_BYTE = 24
_WARNINGS_LOCK = threading.Lock()


class Header(NamedTuple):
    """What is known of an image without decoding it."""

    height: int
    width: int
    n_bands: int
    eight_bit: bool


def _upright(pixels: Array, orientation: int) -> Array:
    """Apply an EXIF orientation."""
    pixels = pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
    down = -1 if orientation in (3, 4, 7, 8) else 1
    across = -1 if orientation in (2, 3, 6, 7) else 1
    return pixels[::down, ::across]


def _header(height: int, width: int, n_bands: int, eight_bit: bool, orientation: int) -> Header:
    # Pillow only warns up to twice its setting, and refuses beyond. TIFF gets the same limit.
    if Image.MAX_IMAGE_PIXELS and height * width > 2 * Image.MAX_IMAGE_PIXELS:
        raise Image.DecompressionBombError(f"{height}x{width} is {height * width:,} pixels")
    if orientation in (5, 6, 7, 8):
        height, width = width, height
    return Header(height, width, n_bands, eight_bit)


def _on_white(pixels: Array) -> Array:
    """Composite unsigned pixels, whose last band is alpha, on white."""
    white, colour, alpha = np.iinfo(pixels.dtype).max, pixels[..., :-1], pixels[..., -1:]
    if alpha.min() == white:
        return colour
    return np.rint(white - (white - colour) * (alpha / np.float32(white))).astype(pixels.dtype)


def _ambiguous(what: str) -> ValueError:
    return ValueError(
        f"it is a stack of {what}, which could be separate images or the bands of one. Read it "
        "yourself, and pass a list of pages or one (height, width, bands) array"
    )


# Pillow's formats


@contextmanager
def _open(path: str) -> Iterator[Image.Image]:
    # Given a name, Pillow maps the file into memory, which scrambles a TIFF that is turned.
    with open(path, "rb") as file:
        with _WARNINGS_LOCK, warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            image = Image.open(file, formats=_FORMATS)
        yield image


def _orientation(image: Image.Image) -> int:
    # PNG's own getexif would decode the whole image.
    return Image.Image.getexif(image).get(_ORIENTATION, 1)


def _is_grey(image: Image.Image) -> bool:
    return image.mode in ("1", "L", "LA") or _is_deep(image)


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def from_pillow(image: Image.Image) -> Array:
    """Return a Pillow image as an upright (height, width, 1 or 3) array."""
    if image.format == "TIFF":
        image.load()  # This applies the orientation, and removes the tag.
    orientation, mode = _orientation(image), "L" if _is_grey(image) else "RGB"
    if _is_deep(image):
        pixels = np.asarray(image)
    elif image.has_transparency_data:
        pixels = _on_white(np.asarray(image.convert(mode + "A")))
    else:
        pixels = np.asarray(image if image.mode == mode else image.convert(mode))
    return _upright(np.atleast_3d(pixels), orientation)


def _deep_png(path: str, image: Image.Image) -> Array:
    """Read 16-bit colour or alpha, which Pillow would cut to 8 bits."""
    orientation = _orientation(image)
    image.verify()  # OpenCV would accept a truncated file.
    decoded: Array = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    pixels = _on_white(decoded) if decoded.shape[2] == 4 else decoded
    return _upright(pixels[..., :1] if _is_grey(image) else pixels[..., ::-1], orientation)


# TIFF


def _tiff_series(tiff: tifffile.TiffFile) -> tuple[Any, int]:
    """Return the file's one image, and its number of bands."""
    series = [one for one in tiff.series if not one.keyframe.is_reduced] or tiff.series
    extra = {a: n for a, n in zip(series[0].axes, series[0].shape) if a not in "YX" and n > 1}
    if len(series) > 1 or len(extra) > 1 or not set(extra) <= set("SC"):
        raise _ambiguous(f"{len(tiff.pages)} pages")
    return series[0], max(extra.values(), default=1)


def _needs_rendering(page: Any) -> bool:
    """Tell whether the stored samples are not what is seen: palettes, inks, fax, 8-bit alpha."""
    kind = page.photometric.name
    if kind == "YCBCR":
        return "JPEG" not in page.compression.name
    has_alpha = page.bitspersample == 8 and tuple(page.extrasamples) in [(1,), (2,)]
    return has_alpha or page.bitspersample == 1 or kind not in ("MINISBLACK", "MINISWHITE", "RGB")


def _read_tiff(series: Any) -> Array:
    page, pixels = series.keyframe, series.asarray()
    pixels = np.moveaxis(pixels, [series.axes.index(axis) for axis in "YX"], [0, 1])
    pixels = pixels.reshape(*pixels.shape[:2], -1)
    if page.photometric.name == "MINISWHITE" and pixels.dtype.kind == "u":
        pixels = pixels ^ pixels.dtype.type(2**page.bitspersample - 1)
    if page.bitspersample in (2, 4):
        pixels = pixels * np.uint8(255 // (2**page.bitspersample - 1))
    pixels = _upright(pixels, page.tags.valueof(_ORIENTATION, 1))
    return np.ma.masked_equal(pixels, page.nodata, copy=False) if _NO_DATA in page.tags else pixels


def _read(path: str, decode: bool) -> tuple[Header, Array]:
    with open(path, "rb") as file:
        start = file.read(32)
    if not start:
        raise ValueError("the file is empty")
    if start.startswith(_TIFF_SIGNATURES):
        with tifffile.TiffFile(path) as tiff:
            series, n_bands = _tiff_series(tiff)
            page = series.keyframe
            if rendered := _needs_rendering(page):
                n_bands = 1 if page.photometric.name.startswith("MINIS") else 3
            size, orientation = (page.imagelength, page.imagewidth), page.tags.valueof(_ORIENTATION)
            header = _header(*size, n_bands, rendered or page.dtype == np.uint8, orientation)
            if max(map(sum, zip(page.dataoffsets, page.databytecounts))) > tiff.filehandle.size:
                raise ValueError("the file is truncated")
            if not (decode and rendered):
                return header, _read_tiff(series) if decode else None
        with _open(path) as image:
            return header, from_pillow(image)
    with _open(path) as image:
        # A phone's JPEG may hold previews and depth maps after the photograph.
        if image.format != "MPO" and getattr(image, "is_animated", False):
            raise _ambiguous("frames")
        deep_png = image.format == "PNG" and start[_PNG_DEPTH_BYTE] == 16 and not _is_deep(image)
        n_bands, eight_bit = 1 if _is_grey(image) else 3, not (deep_png or _is_deep(image))
        header = _header(image.height, image.width, n_bands, eight_bit, _orientation(image))
        if not decode:
            return header, None
        return header, _deep_png(path, image) if deep_png else from_pillow(image)


def read_file(path: str, name: str, decode: bool) -> tuple[Header, Array]:
    """Return a file's header and, if asked, its (height, width, bands) pixels."""
    try:
        return _read(path, decode)
    except Image.DecompressionBombError as error:
        raise ValueError(
            f"{name} is too large: {error}. The limit is twice PIL.Image.MAX_IMAGE_PIXELS; "
            "raise that setting if you trust the file."
        ) from None
    except UnidentifiedImageError:
        raise ValueError(f"{name} cannot be read: it is none of {', '.join(_FORMATS)}.") from None
    except Exception as error:  # Each decoder has its own errors for a damaged file.
        raise ValueError(f"{name} cannot be read: {error}.") from error
