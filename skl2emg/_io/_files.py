"""Image files, on disk or in memory: choosing a decoder, noticing changes, and saying why not."""

import hashlib
import io
import os
import stat
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError

from skl2emg._io._arrays import MappedFile, array_layout, band_axis, check_real, cut_region
from skl2emg._io._gdal import MASK_SUFFIX, METADATA_SUFFIX, no_data_of
from skl2emg._io._pillow import PillowFile
from skl2emg._io._pixels import Pixels, Region, both, unmasked, whole
from skl2emg._io._samples import ChangedError, Layout, as_mask, judge_alpha
from skl2emg._io._tiff import SIGNATURES, TiffImage, needs_pillow, open_tiff

# What is remembered of unchanged files, so that a search does not read them again and again.
_REMEMBERED_FILES = 2**17
# A region reader holds the places of all of its file's tiles.
_REMEMBERED_READERS = 16
_HEAD_BYTES = 352  # As far as NIfTI's signature.

_DICOM = "DICOM. Pass pydicom.dcmread(path).pixel_array"
_NIFTI = "NIfTI. Pass slices of nibabel.load(path).get_fdata()"
_HEIC = "HEIC. Call pillow_heif.register_heif_opener(), and pass PIL.Image.open(path)"
_DAMAGED = "{} that is damaged, or in a rare encoding that Pillow lacks"
# Why a file that no decoder takes is refused: where a signature lies, what it is, and the reason.
_REFUSALS = (
    (128, (b"DICM",), _DICOM),
    (344, (b"n+1\0", b"ni1\0"), _NIFTI),
    (4, (b"n+2\0",), _NIFTI),
    (8, (b"heic", b"heix", b"heim", b"heis", b"hevc", b"mif1", b"msf1"), _HEIC),
    (0, (b"\x1f\x8b",), f"compressed with gzip. Unpack it, unless it is {_NIFTI}"),
    (0, (b"PK\3\4",), "a zip or .npz archive. Pass the images or arrays in it"),
    (0, (b"\x89HDF",), "HDF5. Pass a dataset of h5py.File(path)"),
    (0, (b"\xff\x0a", b"\0\0\0\x0cJXL "), "JPEG XL. Pass imagecodecs.imread(path)"),
    (0, (b"P7\n",), "PAM. Pass cv2.imread(path, cv2.IMREAD_UNCHANGED)"),
    (0, (b"PF\n",), "a colour PFM. Pass cv2.imread(path, cv2.IMREAD_UNCHANGED)"),
    (0, (b"version https://git-lfs",), "a Git LFS pointer. Run git lfs pull"),
    (0, (b"\xff\xd8\xff",), _DAMAGED.format("a JPEG") + ", such as 12 bits"),
    (0, (b"\x89PNG",), _DAMAGED.format("a PNG")),
    (0, (b"BM",), _DAMAGED.format("a BMP")),
    (0, (b"GIF8",), _DAMAGED.format("a GIF")),
    (8, (b"WEBP",), _DAMAGED.format("a WebP")),
    (8, (b"avif",), _DAMAGED.format("an AVIF")),
    (
        0,
        (b"\0\0\0\x0cjP  ", b"\xff\x4f\xff\x51"),
        _DAMAGED.format("a JPEG 2000") + ", such as 5 bands",
    ),
)


class _File(NamedTuple):
    """A file, and all that decides how it is read."""

    origin: str | bytes
    """An absolute path, or the content."""
    channel_axis: int | None
    bgr: bool
    sidecar: str | None
    """The path of GDAL's ``.aux.xml``, if there is one."""


class _NumpyFile:
    """A ``.npy`` file, which means what its array would."""

    companions: tuple[str, ...] = ()

    def __init__(self, file: _File, stream: BinaryIO) -> None:
        self.reads_regions = isinstance(file.origin, str)
        self._array: Any
        if isinstance(file.origin, str):
            self._array = MappedFile.of(np.load(file.origin, mmap_mode="r"))
        else:
            self._array = np.load(stream)
        dtype = self._array.dtype
        check_real(dtype, "it")
        self._axis = band_axis(self._array.shape, file.channel_axis, "it")
        self.layout = array_layout(
            self._array.shape, dtype, self._axis, file.bgr, dtype.kind == "f"
        )

    def read(self, region: Region | None = None) -> Pixels:
        return unmasked(cut_region(self._array, self._axis, region or whole(self.layout.shape)))

    def region_reader(self) -> Callable[[Region], Pixels]:
        return self.read


def _pillow_file(file: _File, stream: BinaryIO, head: bytes) -> PillowFile:
    try:
        image = PillowFile(stream)
    except UnidentifiedImageError:
        for offset, signatures, reason in _REFUSALS:
            if head.startswith(signatures, offset):
                raise ValueError(f"it is {reason}") from None
        raise ValueError(
            "it is none of JPEG, PNG, TIFF, BMP, WebP, GIF, AVIF, JPEG 2000, Netpbm and .npy"
        ) from None
    if file.sidecar is not None:
        no_data = no_data_of(image.layout.n_samples, True, None, None, file.sidecar)
        if no_data is not None:
            image.layout = image.layout._replace(no_data=no_data)
    return image


@contextmanager
def _opened(file: _File) -> Iterator[Any]:
    """Yield the decoder that the file's first bytes call for, whatever its suffix."""
    origin = file.origin
    with open(origin, "rb") if isinstance(origin, str) else io.BytesIO(origin) as stream:
        head = stream.read(_HEAD_BYTES)
        stream.seek(0)
        if not head:
            raise ValueError("the file is empty")
        if head.startswith(np.lib.format.MAGIC_PREFIX):
            yield _NumpyFile(file, stream)
        elif head.startswith(SIGNATURES) and not head.startswith(b"DICM", 128):
            with open_tiff(stream) as tiff:
                image = TiffImage(tiff, file.channel_axis, file.sidecar)
                if not needs_pillow(image.page):
                    yield image
                elif image.layout.masked:
                    raise ValueError("a mask page is not supported with its encoding")
                else:
                    rendered = _pillow_file(file, stream, head)
                    rendered.layout = rendered.layout._replace(no_data=image.layout.no_data)
                    yield rendered
        else:
            yield _pillow_file(file, stream, head)


def _check_size(shape: tuple[int, ...]) -> None:
    # Pillow only warns up to twice its setting, and refuses beyond. TIFF gets the same limit.
    n_pixels = shape[0] * shape[1]
    if Image.MAX_IMAGE_PIXELS and n_pixels > 2 * Image.MAX_IMAGE_PIXELS:
        raise Image.DecompressionBombError(f"{shape[0]}x{shape[1]} is {n_pixels:,} pixels")


def _named(error: Exception, name: str) -> ValueError:
    """Return a decoder's error with the image's name. Each has its own kinds for damage."""
    if isinstance(error, Image.DecompressionBombError):
        return ValueError(
            f"{name} is too large to decode at once: {str(error).rstrip('.')}. The limit is twice "
            "PIL.Image.MAX_IMAGE_PIXELS; raise that setting if you trust the file."
        )
    if str(error).startswith(name):
        return ValueError(error)
    return ValueError(f"{name} cannot be read: {str(error).rstrip('.')}.")


class _Description(NamedTuple):
    layout: Layout
    reads_regions: bool
    companions: tuple[str, ...]
    """Other files that hold some of the channels."""


def _describe(file: _File) -> _Description:
    with _opened(file) as image:
        reads_regions = image.reads_regions and isinstance(file.origin, str)
        if not reads_regions:
            _check_size(image.layout.shape)
        return _Description(image.layout, reads_regions, image.companions)


def _stamp(path: str, name: str) -> tuple[int, int, int]:
    """Return the size and the two times. The last also shows a copy that kept its date."""
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        status = None
    if status is None or not stat.S_ISREG(status.st_mode):
        raise FileNotFoundError(f"{name} does not exist, or is not a file.")
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@lru_cache(_REMEMBERED_FILES)
def _remembered(file: _File, stamps: Hashable, limit: int | None) -> dict[str, Any]:
    """Return the place for facts about one state of a file, under one limit on pixels."""
    return {}


@lru_cache(_REMEMBERED_READERS)
def _region_reader(file: _File, stamps: Hashable) -> Callable[[Region], Pixels]:
    with _opened(file) as image:
        return image.region_reader()


def _beside(origin: str | bytes, suffix: str) -> str | None:
    """Return the path of a file that GDAL keeps beside an image, if it is there."""
    if isinstance(origin, str) and os.access(origin + suffix, os.F_OK):
        return origin + suffix
    return None


class FileRaster:
    """An image file, which whoever evaluates it reads. ``origin`` is a path, or the content."""

    def __init__(self, origin: str | bytes, name: str, channel_axis: int | None, bgr: bool) -> None:
        if isinstance(origin, str):
            origin = os.path.abspath(origin)
        self._name = name
        self._file = _File(origin, channel_axis, bgr, _beside(origin, METADATA_SUFFIX))
        self._paths = [path for path in (origin, self._file.sidecar) if isinstance(path, str)]
        self._stamps = tuple(_stamp(path, name) for path in self._paths)
        description = self._fact("description", lambda: _describe(self._file), self._stamps)
        self.layout = description.layout
        self.reads_regions = description.reads_regions
        for path in description.companions:
            if not os.path.isfile(path):
                raise ValueError(f"{name} cannot be read: its companion file {path} is missing.")
            self._paths.append(path)
            self._stamps += (_stamp(path, name),)

        self._mask = None
        mask_path = _beside(origin, MASK_SUFFIX)
        if mask_path is not None:
            self._mask = FileRaster(mask_path, f"The mask {mask_path}", None, False)
            if self._mask.layout.shape != self.layout.shape:
                raise ValueError(f"{name} has another size than its mask, {mask_path}.")
            self.layout = self.layout._replace(masked=True, no_data=())
            self.reads_regions &= self._mask.reads_regions

    def _current_stamps(self) -> Hashable:
        """Return the files' stamps, and raise if their sizes or dates have changed."""
        stamps = tuple(_stamp(path, self._name) for path in self._paths)
        if any(now[:2] != then[:2] for now, then in zip(stamps, self._stamps)):
            raise ChangedError.of(self._name)
        return stamps

    def _fact(self, name: str, find: Callable[[], Any], stamps: Hashable) -> Any:
        """Return something about the file, which is found once for as long as it is unchanged."""
        # Remembering a file that is in memory would keep it there.
        facts = _remembered(self._file, stamps, Image.MAX_IMAGE_PIXELS) if stamps else {}
        if name not in facts:
            try:
                facts[name] = find()
            except Exception as error:
                raise _named(error, self._name) from error
        return facts[name]

    @property
    def identity(self) -> Hashable:
        return self._file, self._stamps, self._mask and self._mask.identity

    def _digest(self) -> str:
        # The settings matter to few formats, but cost other files nothing more than a new key.
        digest = hashlib.sha256(repr((self._file.channel_axis, self._file.bgr)).encode())
        if isinstance(self._file.origin, bytes):
            digest.update(self._file.origin)
        for path in self._paths:
            with open(path, "rb") as stream:
                digest.update(hashlib.file_digest(stream, "sha256").digest())
        return digest.hexdigest()

    def key(self) -> str:
        key = self._fact("key", self._digest, self._current_stamps())
        return key if self._mask is None else f"{key} {self._mask.key()}"

    def has_alpha(self) -> bool:
        """Decide whether the layout's doubtful band is alpha."""
        return self._fact("has_alpha", lambda: judge_alpha(self), self._stamps)

    def _decode(self, region: Region | None, stamps: Hashable) -> Pixels:
        if self.reads_regions and region is not None and region != whole(self.layout.shape):
            _check_size(tuple(part.stop - part.start for part in region))
            return _region_reader(self._file, stamps)(region)
        with _opened(self._file) as image:
            if not isinstance(image, _NumpyFile):  # An array on disk is as large as it looks.
                _check_size(self.layout.shape)
            stored = image.read()
        if stored.values.shape != (*self.layout.shape, self.layout.n_samples):
            raise ValueError(f"its pixels have shape {stored.values.shape}, unlike its header")
        return stored if region is None else stored.within(region)

    def read(self, region: Region | None) -> Pixels:
        stamps = self._current_stamps()
        try:
            values, valid = self._decode(region, stamps)
        except Exception as error:
            raise _named(error, self._name) from error
        self._current_stamps()
        if self._mask is not None:
            mask_layout = self._mask.layout._replace(alpha=None)
            valid = both(valid, as_mask(self._mask.read(region), mask_layout))
        return Pixels(values, valid)
