"""Reading a huge image in fixed pieces, so that memory stays flat and overlaps are read once."""

import math
from functools import lru_cache

import numpy as np

from skl2emg._engine._grids import shape_of, within
from skl2emg._engine._readable import Readable
from skl2emg._io import Pixels, Region, blocks, bounded

# A smaller image is decoded whole, which is faster.
_MAX_NUMBERS_READ_WHOLE = 2**25
_PIECE_SIDE = 1024
# Chunks go row by row. This holds two rows of pieces across 20,000 pixels of 8-bit colour.
_REMEMBERED_BYTES = 2**27
# One chunk and its margins may touch this many.
_MIN_REMEMBERED_PIECES = 4


def reads_in_pieces(source: Readable) -> bool:
    """Tell whether an image is too large to decode whole, and its format allows otherwise."""
    n_numbers = math.prod(source.header.shape) * source.header.n_bands
    return source.reads_regions and n_numbers > _MAX_NUMBERS_READ_WHOLE


class Pieces:
    """One image, of which the pieces that were read last are remembered."""

    def __init__(self, source: Readable) -> None:
        header = source.header
        piece_bytes = _PIECE_SIDE ** len(header.shape) * header.n_bands * header.dtype.itemsize

        self._shape = header.shape

        # Slices cannot be hashed, so a piece is known by its bounds.
        @lru_cache(max(_REMEMBERED_BYTES // piece_bytes, _MIN_REMEMBERED_PIECES))
        def read_piece(bounds: tuple[tuple[int, int], ...]) -> Pixels:
            return source.read(tuple(slice(start, stop) for start, stop in bounds))

        self._read_piece = read_piece

    def read(self, region: Region) -> Pixels:
        """Put a region together from the pieces that it touches."""
        pieces = []
        for square in blocks(region, (_PIECE_SIDE,) * len(region)):
            place = bounded(square, self._shape)
            bounds = tuple((cells.start, cells.stop) for cells in place)
            pieces.append((place, self._read_piece(bounds)))
        example = pieces[0][1].values
        values = np.empty((*shape_of(region), example.shape[-1]), example.dtype)
        valid = np.ones(shape_of(region), bool)
        for place, pixels in pieces:
            overlap = tuple(
                slice(max(cells.start, piece.start), min(cells.stop, piece.stop))
                for cells, piece in zip(region, place)
            )
            part = pixels.within(within(overlap, place))
            values[within(overlap, region)] = part.values
            if part.valid is not None:
                valid[within(overlap, region)] = part.valid
        return Pixels(values, valid)
