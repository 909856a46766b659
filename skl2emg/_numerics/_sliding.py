"""The Gaussians of a dense grid of patches, by sliding sums.

Cut the map into vertical *bands*, one step wide. Moving down one row of patches adds a few cells
to each band's sum and removes a few. A patch is then the sum of neighbouring bands. Where the step
does not divide the patch, each band is cut in two kinds, a left one and a right one.

Each row of the map is dealt out by column modulo step, so that neighbouring bands lie in
neighbouring lanes. It goes into a *ring* of rows, and stays in cache until it is removed again.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from skl2emg._compute import (
    WIDTH,
    Column,
    FloatArray,
    IntArray,
    aligned,
    column,
    helper,
    jit,
    lanes_from,
    loop_helper,
    padded,
    scratch,
)
from skl2emg._numerics._patch_sums import Patches, add_cells, list_cells, to_gaussian, work_size


class _Bands(NamedTuple):
    """One kind of band."""

    opening: IntArray
    """For each turn of the ring, the cells to add while the first row of patches fills."""
    moving: IntArray
    """For each turn, the cells to add and those to remove."""
    per_patch: int
    sums: FloatArray
    """One column for each band."""


class _Settings(NamedTuple):
    """`Patches`, in a form that compiled code takes."""

    size: int
    n_columns: int
    diagonal: bool
    reg_covar: float


@lru_cache(64)
def _schedule(
    size: int, step: int, n_planes: int, run: int
) -> list[tuple[IntArray, IntArray, int]]:
    """Return, for each kind of band, all of `_Bands` but the sums."""
    whole_steps, extra_cells = divmod(size, step)
    # One more turn than a patch covers, so that the rows that leave can still be subtracted.
    n_turns = math.ceil(size / step) + 1
    n_slots = n_turns * step
    leaving = np.arange(-step, n_slots - step).reshape(n_turns, step)
    entering = (leaving + size) % n_slots
    leaving %= n_slots
    slot_size = n_planes * step * run
    phases = np.arange(step) * run
    schedule = []
    for columns, per_patch in [
        (phases[:extra_cells], whole_steps + 1),
        (phases[extra_cells:], whole_steps),
    ]:
        if len(columns):
            opening = [list_cells(slot_size, columns, rows) for rows in entering]
            moving = [list_cells(slot_size, columns, *rows) for rows in zip(entering, leaving)]
            schedule.append((np.array(opening), np.array(moving), per_patch))
    return schedule


@loop_helper
def _deal(planes: FloatArray, image: int, y: int, out: FloatArray) -> None:
    """Write ``planes[i, image, y, phase::step]`` to ``out[i, phase]``, for every plane."""
    n_planes, _, _, width = planes.shape
    step = out.shape[1]
    for i in range(n_planes):
        row = planes[i, image, y]
        if step == 2 and width % 2 == 0:  # With a constant stride, this usual case is vectorised.
            even = out[i, 0]
            odd = out[i, 1]
            for k in range(width // 2):
                even[k] = row[2 * k]
                odd[k] = row[2 * k + 1]
            continue
        for phase in range(step):
            target = out[i, phase]
            for k in range((width - phase + step - 1) // step):
                target[k] = row[np.uintp(phase + k * step)]


@loop_helper
def _clear(array: FloatArray) -> None:
    flat = array.reshape(array.size)
    for k in range(len(flat)):
        flat[k] = 0


@helper
def _add_across(total: Column, sums: FloatArray, first: int, n_terms: int, fresh: bool) -> None:
    """Add neighbouring bands up. One entry at a time, each cache line is fetched only once."""
    for k in range(len(sums)):
        entry = column(sums, lanes_from(first), 0)[k]
        for term in range(1, n_terms):
            entry += column(sums, lanes_from(first), term)[k]
        total[k] = entry if fresh else total[k] + entry


@jit
def _slide(
    features: FloatArray,
    valid: FloatArray,
    centres: FloatArray,
    ring: FloatArray,
    kinds: tuple[_Bands, ...],
    settings: _Settings,
    rows: tuple[int, int],
    doubles: FloatArray,
    out: FloatArray,
) -> None:
    """Write the Gaussians of some rows of patches, image after image.

    The ring and the sums are cleared at row 0. Otherwise they continue from the call before.
    """
    n, n_images = features.shape[:2]
    n_slots, _, step, run = ring.shape
    first_row, last_row = rows
    size = settings.size
    n_columns = settings.n_columns
    flat_ring = ring.reshape(ring.size, 1)
    layout = (n, step * run, settings.diagonal)
    total = scratch(doubles)
    work = total[len(out) :]
    # Rows with negative numbers only fill the sums.
    start = first_row if first_row else 2 - n_slots // step
    n_written = 0
    for image in range(n_images):
        if first_row == 0:
            _clear(ring)
            for bands in kinds:
                _clear(bands.sums)
        for i in range(n):
            work[i] = centres[image, i]
        for row in range(start, last_row):
            for y in range(max(row * step + size - step, 0), row * step + size):
                slot = ring[y % n_slots]
                _deal(features, image, y, slot)
                _deal(valid, 0, y, slot[n:])
            for bands in kinds:
                cells = (bands.moving if row > 0 else bands.opening)[row % len(bands.moving)]
                for first in range(0, n_columns + bands.per_patch - 1, WIDTH):
                    values = column(flat_ring, lanes_from(first), 0)
                    sums = column(bands.sums, lanes_from(first), 0)
                    add_cells(sums, work, values, values[n * step * run :], cells, layout)
            if row < 0:
                continue
            # The last lanes spill into the next row's columns, which are written later.
            for first in range(0, n_columns, WIDTH):
                for kind, bands in enumerate(kinds):
                    _add_across(total, bands.sums, first, bands.per_patch, kind == 0)
                target = column(out, lanes_from(first), n_written)
                to_gaussian(total, work, target, n, settings.diagonal, settings.reg_covar)
            n_written += n_columns


def sliding_gaussians(
    features: FloatArray, valid: FloatArray, centres: FloatArray, patches: Patches, n_rows: int
) -> Iterator[tuple[FloatArray, int]]:
    """Yield packed Gaussians, ``n_rows`` rows of patches at a time, as `local_gaussians` does.

    Several images must have all their rows in one batch. ``centres`` has shape (n_images, n).
    """
    n, n_images, height, width = features.shape
    n_entries = patches.n_entries(n)
    n_columns = patches.count(width)
    # The length of one phase of a row, in whole groups of lanes.
    run = math.ceil(width / (patches.step * WIDTH)) * WIDTH
    kinds = tuple(
        _Bands(*schedule, sums=aligned((n_entries, padded(run + WIDTH)), np.float64))
        for schedule in _schedule(patches.size, patches.step, n + 1, run)
    )
    n_slots = len(kinds[0].moving) * patches.step
    ring = aligned((n_slots, n + 1, patches.step, run), features.dtype)
    doubles = aligned((n_entries + work_size(n), WIDTH), np.float64)
    out = aligned((n_entries, padded(n_images * n_rows * n_columns + WIDTH)), np.float64)
    settings = _Settings(patches.size, n_columns, patches.diagonal, patches.reg_covar)
    valid_plane = valid[None, None]
    for first in range(0, patches.count(height), n_rows):
        last = min(first + n_rows, patches.count(height))
        _slide(features, valid_plane, centres, ring, kinds, settings, (first, last), doubles, out)
        yield out, (last - first) * n_columns
