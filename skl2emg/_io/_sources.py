"""References to images. A source is small, pickles, and notices when its image changes."""

import hashlib
import os
from collections.abc import Hashable, Iterator, Mapping, Set
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import imagecodecs
import numpy as np
from PIL import Image

from skl2emg._compute import Array
from skl2emg._io._files import from_pillow, read_file
from skl2emg._io._pixels import Header, Pixels, Region, as_pixels, strips

# What is remembered of unchanged files, so that a search does not read them again and again.
_REMEMBERED_FILES = 2**17
_MAX_COLOR_BANDS = 4


@dataclass(frozen=True, eq=False)
class MaskedImage:
    """An image with a mask, either of which may be a file.

    Parameters
    ----------
    image : array, path or PIL image
        The image.
    mask : array, path or PIL image
        Of the same height and width. Pixels where it is zero hold no data. This is OpenCV's
        convention, and the opposite of a NumPy masked array's.

    Examples
    --------
    >>> from skl2emg import MaskedImage
    >>> sample = MaskedImage("image/fabric/1.jpg", mask="mask/fabric/1.jpg")
    """

    image: Any
    mask: Any


class Source:
    """One image, not yet decoded."""

    name: str
    header: Header
    identity: Hashable
    reads_regions = False
    path: str | None = None
    lossy = False

    def pixels(self) -> Array:
        """Return the (height, width, bands) values, perhaps as a masked array."""
        raise NotImplementedError

    def key(self) -> str:
        """Return a digest of the content."""
        raise NotImplementedError

    def _load(self) -> Pixels:
        return as_pixels(self.pixels())

    def read(self, region: Region | None = None) -> Pixels:
        """Decode the image, or a region of it."""
        values, valid = self._load()
        if region is None:
            return Pixels(values, valid)
        return Pixels(values[region], None if valid is None else valid[region])

    def cropped(self) -> "Source":
        """Return the source cut to the bounding box of its valid pixels."""
        return self

    def for_bands(self, n_bands: int | None) -> "Source":
        """Return the source as a model that was fitted on this many bands should see it."""
        return self

    def _changed(self) -> RuntimeError:
        return RuntimeError(
            f"{self.name} has changed since it was transformed. Steps read images lazily: pass a "
            "copy of a buffer that is reused, or transform the image again."
        )


class ArraySource(Source):
    """An image in memory, which is never copied or written to."""

    def __init__(self, array: Any, name: str, bgr: bool = False) -> None:
        array = array if np.ma.isMaskedArray(array) else np.asarray(array)
        if array.dtype.kind not in "biuf":
            raise TypeError(f"{name} must be a path, a PIL image or an array of real numbers.")
        if array.ndim not in (2, 3) or not array.size:
            raise ValueError(
                f"{name} has shape {array.shape}, not (height, width) or (height, width, bands). "
                "If the input is one image, wrap it in a list."
            )
        self.name, self._bgr = name, bgr
        self._array = array if array.ndim == 3 else array[..., None]
        height, width, n_bands = self._array.shape
        self.header = Header(
            (height, width),
            n_bands,
            array.dtype.newbyteorder("="),
            array.dtype.kind == "f" or np.ma.is_masked(array),
        )
        self._fingerprint = self._checksum()
        self.identity = array.ctypes.data, array.strides, self.header, bgr, *self._fingerprint

    def _buffers(self) -> Iterator[Array]:
        for rows in strips(self._array.shape):
            part = self._array[rows]
            yield np.ascontiguousarray(np.ma.getdata(part), part.dtype.newbyteorder("="))
            if np.ma.is_masked(part):
                yield np.ascontiguousarray(part.mask)

    def _checksum(self) -> list[int]:
        # This is several times as fast as zlib's, which would cost as much as a PCA.
        return [imagecodecs.deflate_crc32(buffer) for buffer in self._buffers()]

    def pixels(self) -> Array:
        if self._checksum() != self._fingerprint:
            raise self._changed()
        order = {3: slice(None, None, -1), 4: [2, 1, 0, 3]}.get(self.header.n_bands)
        return self._array[..., order] if self._bgr and order else self._array

    def key(self) -> str:
        digest = hashlib.sha256(repr((self.header, self.pixels().dtype.name, self._bgr)).encode())
        for buffer in self._buffers():
            digest.update(buffer)
        return digest.hexdigest()


def _stamp(path: str) -> tuple[int, int, int]:
    """Return the size and the two times. The last also shows a copy that kept its date."""
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@lru_cache(_REMEMBERED_FILES)
def _remembered(path: str, stamp: tuple[int, int, int], limit: int | None) -> dict[str, Any]:
    """Return the place for facts about one state of a file, under one limit on pixels."""
    return {}


class FileSource(Source):
    """An image file, which whoever evaluates it reads."""

    def __init__(self, path: Any, name: str) -> None:
        self.name, self._path = f"{name} ({os.fsdecode(path)})", os.path.abspath(os.fsdecode(path))
        if not os.path.isfile(self._path):
            raise FileNotFoundError(f"{self.name} does not exist, or is not a file.")
        self.path = os.fsdecode(path)
        self.lossy = self._path.lower().endswith((".jpg", ".jpeg", ".webp"))
        self._fingerprint = _stamp(self._path)[:2]
        if "header" not in (facts := self._facts()):
            facts["header"] = read_file(self._path, self.name, decode=False)[0]
        height, width, n_bands, eight_bit = facts["header"]
        dtype = np.dtype(np.uint8) if eight_bit else self.pixels().dtype
        self.header = Header((height, width), n_bands, dtype, True)
        self.identity = self._path, self._fingerprint

    def _facts(self) -> dict[str, Any]:
        stamp = _stamp(self._path)
        if stamp[:2] != self._fingerprint:
            raise self._changed()
        return _remembered(self._path, stamp, Image.MAX_IMAGE_PIXELS)

    def pixels(self) -> Array:
        self._facts()
        pixels = read_file(self._path, self.name, decode=True)[1]
        self._facts()
        return pixels

    def key(self) -> str:
        if "key" not in (facts := self._facts()):
            with open(self._path, "rb") as file:
                facts["key"] = hashlib.file_digest(file, "sha256").hexdigest()
        return facts["key"]


class _MaskedSource(Source):
    def __init__(self, image: Source, mask: Source) -> None:
        self.name, self.header, self._image, self._mask = (
            image.name,
            image.header._replace(may_lack_data=True),
            image,
            mask,
        )
        self.identity = image.identity, mask.identity
        if mask.header.shape != image.header.shape:
            raise ValueError(
                f"{image.name} is {image.header.shape} pixels, but its mask is {mask.header.shape}."
            )

    def _load(self) -> Pixels:
        mask = np.ma.getdata(self._mask.pixels())[..., :3].max(axis=2)
        # JPEG leaves faint ripples around a mask's edges, which are not part of it.
        keep = mask > mask.max() / 2 if self._mask.lossy else mask != 0
        return as_pixels(self._image.pixels(), keep)

    def key(self) -> str:
        return f"{self._image.key()} {self._mask.key()} {self._mask.lossy}"


def listed(X: Any, what: str = "image") -> list[Any]:
    """Return the entries of any container with one entry for each image."""
    single = isinstance(X, str | bytes | os.PathLike | Image.Image | MaskedImage)
    if hasattr(X, "iloc"):
        X = X.to_numpy()
    if isinstance(X, np.ndarray):
        if X.dtype.kind not in "OSUT":
            colour = what == "image" and X.ndim == 3 and X.shape[2] <= _MAX_COLOR_BANDS
            single = X.ndim < 3 or colour
        elif X.ndim == 2 and X.shape[1] == 1:
            X = X[:, 0]
        elif X.ndim != 1:
            raise ValueError(f"Expected one column of images, but the input has shape {X.shape}.")
    if single or not hasattr(X, "__iter__") or isinstance(X, Mapping | Set):
        shape = f" of shape {X.shape}" if hasattr(X, "shape") else ""
        raise ValueError(
            f"Expected a list with one {what} per entry, but got a single {type(X).__name__}"
            f"{shape}. Wrap one image in a list; for a folder, see datasets.load_image_folder."
        )
    if not (entries := list(X)):
        raise ValueError(f"Expected at least one {what}, but the input is empty.")
    return entries


def _as_source(image: Any, name: str, bgr: bool, axis: int | None = None) -> Source:
    if isinstance(image, Source):
        return image
    if isinstance(image, MaskedImage):
        mask = _as_source(image.mask, f"The mask of {name.lower()}", False)
        return _MaskedSource(_as_source(image.image, name, bgr, axis), mask)
    if isinstance(image, str | bytes | os.PathLike):
        return FileSource(image, name)
    if isinstance(image, Image.Image):
        return ArraySource(from_pillow(image), name)
    if axis is not None and np.ndim(image) == 3:
        image = np.moveaxis(np.asanyarray(image), axis, 2)
    return ArraySource(image, name, bgr)


def as_sources(X: Any, channel_order: str = "rgb", channel_axis: int | None = None) -> list[Source]:
    """Return a source for each image, named by its number."""
    bgr = channel_order == "bgr"
    return [_as_source(x, f"Image {k}", bgr, channel_axis) for k, x in enumerate(listed(X))]


def array_source(array: Any, name: str) -> Source:
    """Return a source for a feature map or descriptors."""
    return ArraySource(array, name)


def read_label_map(label_map: Any, name: str) -> Pixels:
    """Return the stored values of a label map."""
    return _as_source(label_map, name, False).read()


def read_mask(mask: Any, name: str) -> Array:
    """Return where a mask is set."""
    return read_label_map(mask, name).values.any(axis=2)
