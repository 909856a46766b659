"""Pillow's images, and the file formats whose headers Pillow reads.

Pillow cuts deep colour to 8 bits, so other decoders read those samples.
"""

import struct
import threading
import warnings
from collections.abc import Callable
from typing import BinaryIO, NamedTuple

import cv2
import imagecodecs
import numpy as np
from PIL import Image, ImageMode

from skl2emg._compute import Array
from skl2emg._io._arrays import MemoryRaster
from skl2emg._io._pixels import Pixels, all_finite, unmasked
from skl2emg._io._samples import Alpha, Evidence, Layout, full_scale, scaled, upright, upright_shape

FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "PPM", "JPEG2000", "AVIF")

_ORIENTATION_TAG = 274
_PHOTOMETRIC_TAG = 262
_PNG_DEPTH_BYTE = 24
_PNG_COLOUR_TYPE_BYTE = 25
_PNG_GREY_WITH_ALPHA = 4
# The boxes that describe a JPEG 2000, AVIF or WebP image lie within this many bytes.
_HEAD_BYTES = 2**16
# Modes whose samples are taken as they are. Pillow converts any other to RGB.
_PLAIN_MODES = ("1", "L", "LA", "La", "P", "PA", "RGB", "RGBA", "RGBa", "F")
_WARNINGS_LOCK = threading.Lock()


def _orientation(image: Image.Image) -> int:
    try:
        # PNG's own getexif would decode the whole image.
        return Image.Image.getexif(image).get(_ORIENTATION_TAG, 1)
    except (SyntaxError, ValueError, TypeError, OSError, struct.error):
        return 1  # Viewers ignore damaged EXIF.


def _stored_mode(image: Image.Image) -> str:
    return image.mode if image.mode in _PLAIN_MODES or image.mode.startswith("I") else "RGB"


def _is_min_is_white(image: Image.Image) -> bool:
    """Tell whether Pillow inverts the image's samples as it decodes them."""
    tags = getattr(image, "tag_v2", {})
    return image.mode in ("1", "L") and tags.get(_PHOTOMETRIC_TAG) == 0


def _palette(image: Image.Image) -> Array:
    """Return the (256, 4) colours of a palette image, without decoding it."""
    swatch = Image.frombytes("P", (256, 1), bytes(range(256)))
    if image.palette is not None:
        raw_mode, colours = image.palette.getdata()
        swatch.putpalette(colours, raw_mode)
    if "transparency" in image.info:
        swatch.info["transparency"] = image.info["transparency"]
    return np.asarray(swatch.convert("RGBA"))[0]


def _layout(image: Image.Image, orientation: int) -> Layout:
    """Return the layout of what `_samples` gives."""
    mode = ImageMode.getmode(_stored_mode(image))
    n_samples = len(mode.bands)
    layout = Layout(
        upright_shape(image.height, image.width, orientation),
        n_samples,
        np.dtype(np.uint8 if image.mode == "1" else mode.typestr).newbyteorder("="),
        colours="min-is-white" if _is_min_is_white(image) else "bands",
        masked=image.mode == "F",
        lossy=image.format in ("JPEG", "MPO", "AVIF"),
    )
    if image.mode == "1":
        layout = layout._replace(white=1, stretch=True)
    if mode.bands[-1] in "Aa":
        layout = layout._replace(alpha=Alpha(n_samples - 1, premultiplied=mode.bands[-1] == "a"))
    if mode.bands[0] == "P":
        return layout._replace(palette=_palette(image))
    if "transparency" in image.info:
        # One colour stands for transparency.
        key = np.ravel(image.info["transparency"]).tolist()
        key = [min(key[0], 1)] if image.mode == "1" else key
        return layout._replace(no_data=tuple(enumerate(key[:n_samples])))
    return layout


def _samples(image: Image.Image) -> Array:
    """Decode an image to (height, width, samples), not yet upright."""
    mode = _stored_mode(image)
    samples = np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))
    if _is_min_is_white(image):
        samples = ~samples
    # Pillow's True is the byte 255.
    return samples.view(np.uint8).clip(0, 1) if mode == "1" else samples


def pillow_raster(image: Image.Image, name: str) -> MemoryRaster:
    """Return the raster of an image that the user has opened."""
    try:
        image.load()  # For a TIFF, this applies the orientation and removes the tag.
    except Exception as error:  # Each decoder has its own errors for a damaged file.
        raise ValueError(f"{name} cannot be read: {error}.") from error
    orientation = _orientation(image)
    samples = upright(_samples(image), orientation)
    layout = _layout(image, orientation)._replace(masked=not all_finite(samples))
    return MemoryRaster(samples, layout, name)


def _decode_netpbm(data: bytes) -> Array:
    samples = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if samples is None:
        raise ValueError("the file is truncated or damaged")
    return np.atleast_3d(samples)[..., ::-1]


class _Depth(NamedTuple):
    """The samples of a file that does not store plain bytes."""

    white: int
    decode_deep: Callable[[bytes], Array]
    signed: bool = False


_PLAIN_JPEG2000 = _Depth(255, imagecodecs.jpeg2k_decode)


def _depth(image: Image.Image, head: bytes) -> _Depth | None:
    """Return the true depth of a file's samples, which Pillow does not tell."""
    if image.mode in ("1", "P", "PA", "F"):
        return None
    if image.format == "PNG":
        return _Depth(2 ** head[_PNG_DEPTH_BYTE] - 1, imagecodecs.png_decode)
    if image.format == "PPM":
        # The decoder's arguments end with the file's maximum, unless that fills the type.
        arguments = image.tile[0][3]  # type: ignore[attr-defined]
        full = 65535 if image.mode.startswith("I") else 255
        return _Depth(arguments[-1] if isinstance(arguments, tuple) else full, _decode_netpbm)
    if image.format == "JPEG2000":
        # In the SIZ marker, the first component has a sign bit, and then its depth less one.
        size = head[head.index(b"\xff\x4f\xff\x51") + 42]
        return _Depth(2 ** (size % 128 + 1) - 1, imagecodecs.jpeg2k_decode, signed=size >= 128)
    if image.format == "AVIF":
        # The AV1 configuration has one flag for more than 8 bits, and one for 12.
        flags = head[head.index(b"av1C") + 6]
        bits = 12 if flags & 0x20 else 10 if flags & 0x40 else 8
        return _Depth(2**bits - 1, imagecodecs.avif_decode)
    return None


class PillowFile:
    """An open file in one of Pillow's formats."""

    reads_regions = False
    companions: tuple[str, ...] = ()

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        file.seek(0)
        head = file.read(32)
        # Given a name, Pillow would map the file into memory, which scrambles a turned TIFF.
        with _WARNINGS_LOCK, warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            self._image = image = Image.open(file, formats=FORMATS)
        # A phone's JPEG may hold previews and depth maps after the photograph.
        if image.format not in ("MPO", "TIFF") and getattr(image, "is_animated", False):
            raise ValueError(
                "it is a stack of frames, which could be separate images or the bands of one. "
                "Read it yourself, and pass a list of frames or one (height, width, bands) array"
            )
        if image.format in ("JPEG2000", "AVIF", "WEBP"):
            file.seek(0)
            head = file.read(_HEAD_BYTES)
        # Pillow turns a TIFF itself.
        self._orientation = 1 if image.format == "TIFF" else _orientation(image)
        self._depth = _depth(image, head)
        self.layout = self._corrected(_layout(image, self._orientation), head)

    def _corrected(self, layout: Layout, head: bytes) -> Layout:
        """Put right what Pillow's mode hides of the file."""
        kind = self._image.format
        if kind == "WEBP":
            return layout._replace(lossy=b"VP8 " in head or b"VP8L" not in head)
        if kind == "PNG" and head[_PNG_COLOUR_TYPE_BYTE] == _PNG_GREY_WITH_ALPHA:
            layout = layout._replace(n_samples=2, alpha=Alpha(1))
        if kind == "JPEG2000" and layout.alpha is not None and b"cdef" not in head:
            # No box defines the channels, and Pillow calls any second or fourth one alpha.
            layout = layout._replace(alpha=layout.alpha._replace(evidence=Evidence.PLACE))
        if self._depth is None:
            return layout
        white, _, signed = self._depth
        if white > 65535:
            raise ValueError(f"{kind} with more than 16 bits for a sample is not supported")
        dtype = np.dtype(("i" if signed else "u") + ("1" if white <= 255 else "2"))
        if signed or white == full_scale(dtype):
            return layout._replace(dtype=dtype)
        # Only newer releases of Pillow stretch a shallow PNG's colour key to 8 bits.
        keys = [(band, key if key <= white else key * white // 255) for band, key in layout.no_data]
        layout = layout._replace(no_data=tuple(keys))
        # Deep JPEG 2000 holds measurements, as TIFF does, and keeps their values.
        stretch = kind != "JPEG2000" or white < 255
        return layout._replace(dtype=dtype, white=white, stretch=stretch)

    def read(self) -> Pixels:
        """Decode the upright samples."""
        depth = self._depth
        # Pillow shifts JPEG 2000 samples of any other depth, and offsets signed ones.
        is_shifted = self._image.format == "JPEG2000" and depth != _PLAIN_JPEG2000
        if depth is not None and (depth.white > 255 or is_shifted):
            self._file.seek(0)
            samples = np.atleast_3d(depth.decode_deep(self._file.read()))
            if samples.shape[2] == 1:  # Pillow may have taken grey for RGB.
                samples = samples.repeat(self.layout.n_samples, axis=2)
            # A colour key may have become alpha, but the layout has it already.
            samples = samples[..., : self.layout.n_samples]
        else:
            samples = _samples(self._image)
            if depth is not None and depth.white < 255:
                samples = scaled(samples, depth.white / 255)  # Pillow has stretched them.
        return unmasked(upright(samples, self._orientation))
