"""Images that are arrays: in memory, mapped from a file, or anything else that can be sliced."""

import hashlib
import mmap
import os
import zlib
from collections.abc import Hashable, Iterator
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import imagecodecs
import numpy as np
from scipy.sparse import issparse

from skl2emg._compute import Array
from skl2emg._io._pixels import Pixels, Region, all_finite, blocks, strips, unmasked, whole
from skl2emg._io._samples import Alpha, ChangedError, Evidence, Layout

MAX_COLOR_BANDS = 4
# Each block of an array in memory has its own checksum, so that a region costs about its size.
_BLOCK_BYTES = 2**20
# Whole rows are checksummed in place. Blocks that must be copied first are only this wide.
_COPIED_BLOCK_WIDTH = 2048
_MIN_LIBDEFLATE_BYTES = 2**12
# Smaller memory maps are checksummed like any array. joblib makes such maps of ordinary arrays.
_MIN_MAPPED_BYTES = 2**24


class MappedFile(NamedTuple):
    """An array in a file. It is mapped anew for each read, so no pages stay in memory."""

    path: str
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype
    order: Literal["C", "F"] = "C"

    @classmethod
    def of(cls, array: np.memmap) -> "MappedFile":
        """Return the place of a whole memory map."""
        order: Literal["C", "F"] = "C" if array.flags.c_contiguous else "F"
        return cls(str(array.filename), array.offset, array.shape, array.dtype, order)

    def cut(self, index: tuple[Any, ...]) -> Array:
        """Return a copy of a part."""
        mapped = np.memmap(self.path, self.dtype, "r", self.offset, self.shape, self.order)
        return np.array(mapped[index])


def band_axis(shape: tuple[int, ...], channel_axis: int | None, name: str) -> int | None:
    """Return the axis of an image's bands, or None if it has only two axes."""
    if len(shape) not in (2, 3) or 0 in shape:
        raise ValueError(
            f"{name} has shape {shape}, not (height, width) or (height, width, bands). "
            "If the input is one image, wrap it in a list."
        )
    if len(shape) == 2:
        return None
    if channel_axis is not None:
        if not -3 <= channel_axis < 3:
            raise ValueError(f"{name} has shape {shape}, so channel_axis cannot be {channel_axis}.")
        return channel_axis % 3
    if shape[0] < min(shape[1:]) and shape[2] > MAX_COLOR_BANDS:
        raise ValueError(
            f"{name} has shape {shape}, whose first axis is the shortest. Set channel_axis=0 if "
            f"it has {shape[0]} bands or slices, or channel_axis=-1 if it has {shape[2]}."
        )
    return 2


@lru_cache(1024)
def array_layout(
    shape: tuple[int, ...], dtype: np.dtype, axis: int | None, bgr: bool, masked: bool
) -> Layout:
    """Return the layout of an array whose bands lie along an axis."""
    n_bands = 1 if axis is None else shape[axis]
    may_be_alpha = n_bands in (2, 4) and dtype.kind != "b"
    return Layout(
        tuple(int(length) for k, length in enumerate(shape) if k != axis),
        int(n_bands),
        dtype.newbyteorder("="),
        colours="bgr" if bgr and n_bands in (3, 4) else "bands",
        alpha=Alpha(n_bands - 1, Evidence.PLACE) if may_be_alpha else None,
        masked=masked,
    )


def _bands_last(array: Array, axis: int | None) -> Array:
    if axis is None:
        return array[..., None]
    return array if axis == 2 else np.moveaxis(array, axis, 2)


def cut_region(array: Any, axis: int | None, region: Region) -> Array:
    """Return a region of anything that can be sliced, as (height, width, bands)."""
    index = region if axis is None else (*region[:axis], slice(None), *region[axis:])
    part = array.cut(index) if isinstance(array, MappedFile) else array[index]
    if hasattr(part, "compute"):  # Converting a Dask array would drop its mask.
        part = part.compute()
    return _bands_last(part if np.ma.isMaskedArray(part) else np.asarray(part), axis)


def _buffers(array: Array) -> Iterator[Any]:
    """Yield an array's content in a form that depends on neither its strides nor its byte order."""
    yield np.ascontiguousarray(np.ma.getdata(array), array.dtype.newbyteorder("="))
    if np.ma.is_masked(array):
        yield np.ascontiguousarray(np.ma.getmaskarray(array))


def _checksum(array: Array) -> int:
    # libdeflate is several times as fast as zlib, but slower to call. Both give the same CRC.
    crc32: Any = zlib.crc32 if array.nbytes < _MIN_LIBDEFLATE_BYTES else imagecodecs.deflate_crc32
    if type(array) is np.ndarray and array.flags.c_contiguous and array.dtype.isnative:
        return crc32(array)
    checksum = 0
    for buffer in _buffers(array):
        checksum = crc32(buffer, checksum)
    return checksum


def _digest(array: Any, axis: int | None, layout: Layout) -> str:
    """Return a digest of the content, for which only one strip at a time is in memory."""
    palette = None if layout.palette is None else layout.palette.tobytes()
    digest = hashlib.sha256(repr((layout._replace(palette=None), palette)).encode())
    for rows in strips(layout.shape):
        for buffer in _buffers(cut_region(array, axis, (rows, slice(None)))):
            digest.update(buffer)
    return digest.hexdigest()


class MemoryRaster:
    """A (height, width, bands) array in memory, which is never copied or written to."""

    reads_regions = True

    def __init__(self, array: Array, layout: Layout, name: str) -> None:
        self.layout = layout
        self._array = array
        self._name = name
        self._is_plain = type(array) is np.ndarray and array.dtype.isnative and not layout.masked
        # A small array is one block.
        self._block_shape = None
        if array.nbytes > _BLOCK_BYTES:
            width = array.shape[1] if array.flags.c_contiguous else _COPIED_BLOCK_WIDTH
            self._block_shape = (max(1, _BLOCK_BYTES // array[0, :width].nbytes), width)
        self._checksums = self._checksums_of(None)

    def _checksums_of(self, region: Region | None) -> dict[tuple[int, int], int]:
        """Return the checksum of each block that touches a region, by its first row and column."""
        if self._block_shape is None:
            return {(0, 0): _checksum(self._array)}
        return {
            (rows.start, columns.start): _checksum(self._array[rows, columns])
            for rows, columns in blocks(region or whole(self.layout.shape), self._block_shape)
        }

    def _check_unchanged(self, region: Region | None) -> None:
        if not self._checksums_of(region).items() <= self._checksums.items():
            raise ChangedError.of(self._name)

    @property
    def identity(self) -> Hashable:
        address = self._array.__array_interface__["data"][0]
        return address, self._array.strides, self.layout.colours, *self._checksums.values()

    def key(self) -> str:
        self._check_unchanged(None)
        return _digest(self._array, 2, self.layout)

    def read(self, region: Region | None) -> Pixels:
        self._check_unchanged(region)
        part = self._array if region is None else self._array[region]
        return Pixels(part) if self._is_plain else unmasked(part)


class SlicedRaster:
    """An array that is read a slice at a time: a large memory map, or Zarr, HDF5 or Dask.

    Noticing a change would take reading all of it, so none is noticed.
    """

    reads_regions = True

    def __init__(self, array: Any, axis: int | None, layout: Layout) -> None:
        self.layout = layout
        self._array = array
        self._axis = axis

    @property
    def identity(self) -> Hashable:
        place = self._array if isinstance(self._array, MappedFile) else id(self._array)
        return place, self._axis, self.layout.colours

    def key(self) -> str:
        return _digest(self._array, self._axis, self.layout)

    def read(self, region: Region | None) -> Pixels:
        return unmasked(cut_region(self._array, self._axis, region or whole(self.layout.shape)))


def _is_sliced(array: Any) -> bool:
    """Tell whether an array should be read by slices, because it may not fit in memory."""
    if isinstance(array, np.ndarray):
        return isinstance(array, np.memmap) and array.nbytes >= _MIN_MAPPED_BYTES
    has_numpy_type = isinstance(getattr(array, "dtype", None), np.dtype)
    can_be_sliced = hasattr(array, "shape") and hasattr(array, "__getitem__")
    return has_numpy_type and can_be_sliced and not issparse(array)


def _can_be_mapped_again(array: Any) -> bool:
    """Tell whether an array is a whole memory map, whose file has all that was written to it."""
    if not isinstance(array, np.memmap) or not isinstance(array.base, mmap.mmap):
        return False
    return array.mode != "c" and array.filename is not None and os.path.isfile(array.filename)


def check_real(dtype: np.dtype, name: str) -> None:
    """Refuse an array that holds anything but real numbers."""
    if dtype.kind not in "biuf":
        raise TypeError(
            f"{name} must be a path, a file, a PIL image or an array of real numbers, but it "
            f"holds {dtype}."
        )


def array_raster(
    array: Any, name: str, channel_axis: int | None, bgr: bool = False
) -> MemoryRaster | SlicedRaster:
    """Return the raster of an array, or of anything that NumPy converts to one."""
    if type(array) is np.ndarray and array.dtype.kind in "biu":
        # Small arrays of integers come by the thousand, and need none of the checks below.
        axis = band_axis(array.shape, channel_axis, name)
        layout = array_layout(array.shape, array.dtype, axis, bgr, False)
        return MemoryRaster(_bands_last(array, axis), layout, name)
    sliced = _is_sliced(array)
    if not sliced and not isinstance(array, np.ma.MaskedArray):
        try:
            array = np.asarray(array)
        except (ValueError, TypeError, RuntimeError) as error:
            kind = type(array).__name__
            raise TypeError(f"{name} is a {kind} that cannot become an array: {error}") from error
    check_real(array.dtype, name)
    shape = tuple(array.shape)
    axis = band_axis(shape, channel_axis, name)
    if sliced:
        # Only a slice shows whether another library's array has a mask.
        masked = array.dtype.kind == "f" or not isinstance(array, np.memmap)
    else:
        masked = np.ma.is_masked(array) or not all_finite(np.asarray(array))
    layout = array_layout(shape, array.dtype, axis, bgr, masked)
    if not sliced:
        return MemoryRaster(_bands_last(array, axis), layout, name)
    # A memory map would pickle with all its pixels.
    return SlicedRaster(
        MappedFile.of(array) if _can_be_mapped_again(array) else array, axis, layout
    )
