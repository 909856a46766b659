"""How many images go through a GPU at once: as many as its memory holds, whatever their size."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from skl2emg._compute import get_device
from skl2emg._engine._blocks import Node
from skl2emg._engine._chunks import Reduction, chunk_regions
from skl2emg._engine._grids import shape_of
from skl2emg._engine._items import Item, is_opaque
from skl2emg._engine._pieces import reads_in_pieces
from skl2emg._engine._readable import Readable
from skl2emg._engine._stages import Chain
from skl2emg._engine._workers import Workers

# A chunk's widest numbers exist in float64, in float32 and in a contiguous copy, beside its input.
_BYTES_PER_CHUNK_NUMBER = 20
# The stored pixels, their intensities, and the resized versions that several stages share.
_BYTES_PER_PIXEL_NUMBER = 32
# What follows a user's function cannot be measured beforehand. This covers the largest chunks.
_OPAQUE_BYTES = 2**29
# The card does one thing at a time. Further stacks only let the host work meanwhile.
_MAX_STACKS_AT_ONCE = 8
# On a small card, fewer stacks run at once so that each can have this many images.
_WANTED_STACK_IMAGES = 24
_MIN_STACKS_AT_ONCE = 2
# A larger stack saves no noticeable time.
_MAX_STACK_IMAGES = 256
# The host holds a stack's pixels, and with some reductions all the numbers that they turn into.
_MAX_STACK_NUMBERS = 2**29
# A cluster's client cannot ask its workers' cards, each of which may serve several threads.
_REMOTE_STACK_BYTES = 2**30


class DeviceStack(NamedTuple):
    """The size of a stack on a GPU."""

    n_images: int
    bytes_per_image: int
    """An estimate, from above, of the most that one image takes at any time."""


def _chunk_bytes(levels: Sequence[Node], reduction: Reduction) -> int:
    """Estimate what one image's largest chunk takes, on its way through a reduction."""
    n_cells = max(math.prod(shape_of(chunk_regions(one.description)[0])) for one in levels)
    # An earlier stage may be wider than the last. A chunk then holds its share of that one.
    share = n_cells / max(one.description.grid.size for one in levels)
    n_numbers = share * levels[0].root.most_numbers
    return math.ceil(_BYTES_PER_CHUNK_NUMBER * n_numbers + 4 * reduction.footprint * n_cells)


def size_stack(
    source: Readable,
    operations: Sequence[tuple[Chain, Reduction]],
    n_images: int,
    workers: Workers,
    device: str,
) -> DeviceStack:
    """Size the stacks for ``n_images`` images like this one, which have the same operations."""
    if any(is_opaque(stage) for stages, _ in operations for stage in stages):
        # A user's function gets one image at a time.
        return DeviceStack(1, _OPAQUE_BYTES)
    opened = [(Item(source, stages).describe(), reduction) for stages, reduction in operations]
    n_bytes = max(_chunk_bytes(levels, reduction) for levels, reduction in opened)
    widest = max(levels[0].root.most_numbers for levels, _ in opened)
    if reads_in_pieces(source):
        return DeviceStack(1, n_bytes)
    n_bytes += _BYTES_PER_PIXEL_NUMBER * math.prod(source.header.shape) * source.header.n_bands
    n_at_once = workers.number
    allowed = _REMOTE_STACK_BYTES
    if workers.are_threads:
        share_of_memory = get_device(device).share_of_memory
        n_fitting = share_of_memory(1) // (_WANTED_STACK_IMAGES * n_bytes)
        n_at_once = min(n_at_once, max(n_fitting, _MIN_STACKS_AT_ONCE), _MAX_STACKS_AT_ONCE)
        allowed = share_of_memory(n_at_once)
    most = max(min(allowed // n_bytes, _MAX_STACK_NUMBERS // widest, _MAX_STACK_IMAGES), 1)
    # Stacks of equal size, and enough of them for all that can run at once.
    n_stacks = max(math.ceil(n_images / most), n_at_once)
    return DeviceStack(math.ceil(n_images / n_stacks), n_bytes)
