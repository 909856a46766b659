"""Regions of a TIFF page, from only the tiles or strips that they touch."""

import math
import threading
from collections import OrderedDict
from collections.abc import Hashable
from itertools import product
from typing import Any

import numpy as np

from skl2emg._compute import Array
from skl2emg._io._arrays import MappedFile
from skl2emg._io._pixels import Region, blocks

# Decoding a larger tile or strip for one region would cost as much as a whole ordinary image.
_MAX_SEGMENT_PIXELS = 2**24
# Regions side by side share strips. This holds 2,000 rows of a colour image 20,000 pixels wide.
_CACHE_BYTES = 2**27


class _RecentSegments:
    """The segments that any thread decoded last, up to a number of bytes."""

    def __init__(self) -> None:
        self._segments: OrderedDict[Hashable, Array] = OrderedDict()
        self._n_bytes = 0
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Array | None:
        with self._lock:
            if key in self._segments:
                self._segments.move_to_end(key)
            return self._segments.get(key)

    def add(self, key: Hashable, segment: Array) -> None:
        with self._lock:
            if key not in self._segments:
                self._segments[key] = segment
                self._n_bytes += segment.nbytes
            while self._n_bytes > _CACHE_BYTES:
                self._n_bytes -= self._segments.popitem(last=False)[1].nbytes


_RECENT = _RecentSegments()


def _segment_shape(keyframe: Any) -> tuple[int, int]:
    if keyframe.is_tiled:
        return keyframe.tilelength, keyframe.tilewidth
    return keyframe.rowsperstrip, keyframe.imagewidth


def _is_plain(page: Any) -> bool:
    """Tell whether a page lies in its file as one uncompressed array."""
    keyframe = page.keyframe
    if not keyframe.is_final or sum(page.databytecounts) < keyframe.nbytes:
        return False
    ends = np.add(page.dataoffsets, page.databytecounts)
    return np.array_equal(ends[:-1], page.dataoffsets[1:])


def has_regions(page: Any) -> bool:
    """Tell whether a region of a tifffile page costs about its own size."""
    keyframe = page.keyframe
    if keyframe.imagedepth > 1 or len(page.dataoffsets) < math.prod(keyframe.chunked):
        return False
    return math.prod(_segment_shape(keyframe)) <= _MAX_SEGMENT_PIXELS or _is_plain(page)


class PageReader:
    """Reads regions of one tifffile page, from any thread, after its file has been closed."""

    def __init__(self, page: Any) -> None:
        keyframe = page.keyframe
        self._path = page.parent.filehandle.path
        self._offsets = page.dataoffsets
        self._byte_counts = page.databytecounts
        self._decode = keyframe.decode
        self._options = {"jpegtables": page.jpegtables, "jpegheader": keyframe.jpegheader}
        self._segment_shape = _segment_shape(keyframe)
        self._dtype = keyframe.dtype
        self._fill = keyframe.nodata
        # Samples lie either in separate planes or side by side, so one of these counts is 1.
        self._n_planes, _, height, width, self._n_interleaved = keyframe.shaped
        self._grid = (
            self._n_planes,
            math.ceil(height / self._segment_shape[0]),
            math.ceil(width / self._segment_shape[1]),
        )
        self._mapped = None
        if _is_plain(page):
            dtype = keyframe.dtype.newbyteorder(page.parent.byteorder)
            shape = (self._n_planes, height, width, self._n_interleaved)
            self._mapped = MappedFile(self._path, self._offsets[0], shape, dtype)
        # Stands for this reader in the cache, without keeping it alive.
        self._token = object()

    def _segment(self, file: Any, index: int) -> Array | None:
        """Return a (rows, columns, samples) tile or strip, or None if the file leaves it out."""
        segment = _RECENT.get((self._token, index))
        if segment is None and self._offsets[index] and self._byte_counts[index]:
            file.seek(self._offsets[index])
            data = file.read(self._byte_counts[index])
            segment = self._decode(data, index, **self._options)[0][0]
            _RECENT.add((self._token, index), segment)
        return segment

    def _assemble(self, region: Region) -> Array:
        rows, columns = region
        shape = (rows.stop - rows.start, columns.stop - columns.start)
        planes = np.full((self._n_planes, *shape, self._n_interleaved), self._fill, self._dtype)
        places = product(range(self._n_planes), blocks(region, self._segment_shape))
        with open(self._path, "rb") as file:
            for plane, block in places:
                row = block[0].start // self._segment_shape[0]
                column = block[1].start // self._segment_shape[1]
                segment = self._segment(
                    file, (plane * self._grid[1] + row) * self._grid[2] + column
                )
                if segment is not None:
                    planes[plane][_overlap(region, block)] = segment[_overlap(block, region)]
        return planes

    def read(self, region: Region) -> Array:
        """Return the (height, width, samples) of a bounded region."""
        if self._mapped is None:
            planes = self._assemble(region)
        else:
            planes = self._mapped.cut((slice(None), *region))
        return planes[0] if self._n_planes == 1 else planes[..., 0].transpose(1, 2, 0)


def _overlap(region: Region, other: Region) -> Region:
    """Return the part of a region that lies in another, counted from its own corner."""
    return tuple(
        slice(max(theirs.start - own.start, 0), min(own.stop, theirs.stop) - own.start)
        for own, theirs in zip(region, other)
    )
