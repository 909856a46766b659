"""Keeping decoded files, for a model that reads each image several times.

A preset first looks for an image's colour and margins, and may then measure several windows of it.
Decoding a camera's JPEG takes as long as measuring it, so that should happen only once.
"""

import math
from collections.abc import Iterator, Sequence

from skl2emg._engine._workers import find_workers
from skl2emg._io import Source

# This holds three photographs of 12 megapixels, so that threads seldom wait for the last one.
_BYTES_PER_THREAD = 2**27
_MAX_BYTES = 2**30


def _held_bytes(source: Source) -> int:
    header = source.header
    n_numbers = 0 if source.reads_regions else math.prod(header.shape) * header.n_bands
    return n_numbers * header.dtype.itemsize


def _hold_first(sources: Sequence[Source], n_jobs: int | None) -> list[Source]:
    """Return as many of the first sources as can be kept decoded together."""
    workers = find_workers(n_jobs)
    if not workers.are_threads:  # Other processes decode for themselves.
        return list(sources)
    bytes_left = min(_BYTES_PER_THREAD * workers.number, _MAX_BYTES)
    held: list[Source] = []
    for source in sources:
        bytes_left -= _held_bytes(source)
        # Every thread decodes one image anyway.
        if bytes_left < 0 and len(held) >= workers.number:
            break
        held.append(source.held())
    return held


def partly_held(sources: Sequence[Source], n_jobs: int | None) -> list[Source]:
    """Return all the sources, of which the first are kept decoded."""
    held = _hold_first(sources, n_jobs)
    return [*held, *sources[len(held) :]]


def held_batches(
    sources: Sequence[Source], n_jobs: int | None, max_images: int
) -> Iterator[list[Source]]:
    """Yield runs of the sources, each of which is kept decoded until it is dropped."""
    first = 0
    while first < len(sources):
        batch = _hold_first(sources[first : first + max_images], n_jobs)
        first += len(batch)
        yield batch
