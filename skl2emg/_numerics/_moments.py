"""Means and covariances of the square patches of a feature map (Eq. 20).

Append to each cell's centred features its validity, 0 or 1, and multiply them by it. One sum of
outer products over a patch then holds the second moments, the sums and the count. Everything is
centred first and summed in float64, because raw second moments cancel.

**Sliding**, for a dense grid. Cut the map into vertical bands, one step wide. Moving down one row
of patches adds a few cells to each band's sum and removes a few. A patch is then the sum of
neighbouring bands. Where the step does not divide the patch, each band is cut in two. Each row is
dealt out by column modulo step, so that neighbouring bands lie in neighbouring lanes, into a ring
of rows that stays in cache until the row is removed again.

**Direct**, for scattered patches, for values so wide that sliding would lose ``reg_covar`` in
rounding, and for GPUs: each patch sums its own cells around its own centre.

Both give *packed Gaussians*: columns that hold the covariance (its lower triangle, or only its
diagonal), the mean and the count.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from skl2emg._compute import (
    CPU,
    WIDTH,
    Array,
    Column,
    aligned,
    column,
    device_of,
    helper,
    jit,
    lanes_from,
    loop_helper,
    padded,
    scratch,
    starting_at,
)

# Sliding sums err by about 1e-15 times the squared range. Features within this many roots of
# reg_covar of their centre keep that to 3e-4 of reg_covar. By default that admits 0 to 255.
_MAX_REACH = 2.6e5
_CENTRE_CELLS = 17
# What one patch of a sliding grid costs beside its step^2 cells, in cells summed directly.
_SLIDING_OVERHEAD = 10


@dataclass(frozen=True)
class Patches:
    """A grid of patches, and the Gaussian to estimate from each."""

    size: int
    step: int
    diagonal: bool
    reg_covar: float

    def count(self, length: int) -> int:
        """Return how many patches fit along a side of the map."""
        return (length - self.size) // self.step + 1

    def n_entries(self, n: int) -> int:
        """Return the length of a packed Gaussian of n features."""
        return (n if self.diagonal else n * (n + 1) // 2) + n + 1


@helper
def _add_cells(
    sums: Column,
    work: Column,
    features: Column,
    valid: Column,
    cells: Array,
    shape: tuple[int, int, bool],
) -> None:
    """Add signed outer products, four cells at a time. ``cells`` holds offsets, then signs."""
    n, area, diagonal = shape
    centre, x = work, work[n:]
    for first in range(0, cells.shape[1], 4):
        for c in range(4):
            offset = cells[0, first + c]
            x[4 * n + c] = valid[offset]
            for i in range(n):
                x[4 * i + c] = (features[i * area + offset] - centre[i]) * x[4 * n + c]
        s0, s1 = cells[1, first], cells[1, first + 1]
        s2, s3 = cells[1, first + 2], cells[1, first + 3]
        k = 0
        for i in range(n + 1):
            a, b, c_, d = s0 * x[4 * i], s1 * x[4 * i + 1], s2 * x[4 * i + 2], s3 * x[4 * i + 3]
            for j in range(i if diagonal and i < n else 0, i + 1):
                y = x[4 * j :]
                sums[k] = sums[k] + a * y[0] + b * y[1] + c_ * y[2] + d * y[3]
                k += 1


@helper
def _to_gaussian(
    sums: Column, centre: Column, out: Column, n: int, diagonal: bool, reg_covar: float
) -> None:
    first = n if diagonal else (n * (n + 1)) >> 1
    count = sums[first + n]
    per_cell, per_degree = 1.0 / max(count, 1.0), 1.0 / max(count - 1.0, 1.0)
    k = 0
    for i in range(n):
        mean = sums[first + i] * per_cell
        for j in range(i if diagonal else 0, i):
            out[k] = (sums[k] - mean * sums[first + j]) * per_degree
            k += 1
        out[k] = max((sums[k] - mean * sums[first + i]) * per_degree, 0.0) + reg_covar
        k += 1
        out[first + i] = mean + centre[i]
    out[first + n] = count


@helper
def direct_kernel(
    problem: int,
    doubles: Column,
    singles: Column,
    features: Array,
    valid: Array,
    starts: Array,
    cells: Array,
    shape: tuple[int, int, bool],
    reg_covar: float,
    out: Array,
) -> None:
    """Estimate the Gaussian of the patch at ``starts[problem]``."""
    n, area, diagonal = shape
    patch, sums, work = starting_at(features, starts, problem), doubles, doubles[len(out) :]
    for k in range(len(out)):
        sums[k] = 0.0
    for i in range(n):
        work[i] = patch[i * area]
    _add_cells(sums, work, patch, starting_at(valid, starts, problem), cells, shape)
    _to_gaussian(sums, work, column(out, problem, 0), n, diagonal, reg_covar)


class _Bands(NamedTuple):
    """Equally wide bands, one step apart."""

    sums: Array
    opening: Array
    moving: Array
    """For each turn of the ring, the cells to add; and with them, those to remove."""
    per_patch: int


@loop_helper
def _deal(row: Array, out: Array) -> None:
    step = len(out)
    for phase in range(step):
        source, target = row[phase:], out[phase]
        for k in range((len(source) + step - 1) // step):
            target[k] = source[np.uintp(k * step)]


@helper
def _add_across(total: Column, sums: Array, first: int, n_terms: int, fresh: bool) -> None:
    """Add neighbouring bands up. One entry at a time, each cache line is fetched only once."""
    for k in range(len(sums)):
        entry = column(sums, lanes_from(first), 0)[k]
        for t in range(1, n_terms):
            entry += column(sums, lanes_from(first), t)[k]
        total[k] = entry if fresh else total[k] + entry


@jit
def _slide(
    features: Array,
    valid: Array,
    centre: Array,
    ring: Array,
    bands: tuple[_Bands, ...],
    rows: tuple[int, int, int, int],
    diagonal: bool,
    reg_covar: float,
    doubles: Array,
    out: Array,
) -> None:
    """Advance the bands' sums over some rows of patches, and write those patches' Gaussians.

    Rows before the first, with negative numbers, only fill the sums.
    """
    (first_row, last_row, n_columns, size), (n_slots, _, step, run) = rows, ring.shape
    n, flat = len(features), ring.reshape(ring.size, 1)
    total, work, shape = scratch(doubles), scratch(doubles)[len(out) :], (n, step * run, diagonal)
    for i in range(n):
        work[i] = centre[i]
    for r in range(first_row, last_row):
        for y in range(max(r * step + size - step, 0), r * step + size):
            _deal(valid[y], ring[y % n_slots, n])
            for i in range(n):
                _deal(features[i, y], ring[y % n_slots, i])
        for sums, opening, moving, per_patch in bands:
            cells = (moving if r > 0 else opening)[r % len(moving)]
            for first in range(0, n_columns + per_patch - 1, WIDTH):
                values = column(flat, lanes_from(first), 0)
                flags = values[n * step * run :]
                _add_cells(column(sums, lanes_from(first), 0), work, values, flags, cells, shape)
        for first in range(0, n_columns if r >= 0 else 0, WIDTH):
            for b, some in enumerate(bands):
                _add_across(total, some.sums, first, some.per_patch, b == 0)
            target = column(out, lanes_from(first), (r - max(first_row, 0)) * n_columns)
            _to_gaussian(total, work, target, n, diagonal, reg_covar)


def _cells(width: int, columns: Array, added: Array, removed: Array = ()) -> Array:
    """List the offsets and signs of the cells in some rows and columns, in groups of four."""
    offsets = np.add.outer(np.array([*added, *removed]) * width, columns).ravel()
    cells = np.zeros((2, -(-len(offsets) // 4) * 4), np.int64)
    cells[0, : len(offsets)] = offsets
    cells[1, : len(offsets)] = np.where(np.arange(len(offsets)) < len(added) * len(columns), 1, -1)
    return cells


@lru_cache(64)
def _schedule(size: int, step: int, n_planes: int, run: int) -> list[tuple[Array, Array, int]]:
    """Return, for each kind of band, all but the sums of its `_Bands`."""
    (n_whole, remainder), n_turns = divmod(size, step), -(-size // step) + 1
    phases, width = np.arange(step) * run, n_planes * step * run
    removed = np.arange(-step, (n_turns - 1) * step).reshape(n_turns, step)
    added, removed = (removed + size) % removed.size, removed % removed.size
    return [
        (
            np.array([_cells(width, columns, rows) for rows in added]),
            np.array([_cells(width, columns, *rows) for rows in zip(added, removed)]),
            per_patch,
        )
        for columns, per_patch in [(phases[:remainder], n_whole + 1), (phases[remainder:], n_whole)]
        if len(columns)
    ]


def _sliding(
    features: Array, valid: Array, centre: Array, patches: Patches, batch: int
) -> Iterator[tuple[Array, int]]:
    n, height, width = features.shape
    size, step, n_entries = patches.size, patches.step, patches.n_entries(n)
    n_rows, n_columns = patches.count(height), patches.count(width)
    run = -(-width // (step * WIDTH)) * WIDTH
    bands = tuple(
        _Bands(aligned((n_entries, padded(run + WIDTH)), np.float64), *schedule)
        for schedule in _schedule(size, step, n + 1, run)
    )
    n_turns = len(bands[0].moving)
    ring = aligned((n_turns * step, n + 1, step, run), features.dtype)
    for empty in (ring, *(some.sums for some in bands)):
        empty.fill(0)
    per_batch = min(max(1, batch // n_columns), n_rows)
    out = aligned((n_entries, padded(per_batch * n_columns + WIDTH)), np.float64)
    doubles = aligned((n_entries + 5 * (n + 1), WIDTH), np.float64)
    settings = patches.diagonal, patches.reg_covar
    for first in range(0, n_rows, per_batch):
        last = min(first + per_batch, n_rows)
        rows = (first or 2 - n_turns, last, n_columns, size)
        _slide(features, valid, centre, ring, bands, rows, *settings, doubles, out)
        yield out, (last - first) * n_columns


def _picked(batches: Iterator[tuple[Array, int]], picks: Array) -> Iterator[tuple[Array, int]]:
    """Keep some columns of a stream of batches, and regroup them into full batches."""
    out, seen, count = None, 0, 0
    for packed, n_columns in batches:
        out = aligned(packed.shape, np.float64) if out is None else out
        wanted = picks[slice(*np.searchsorted(picks, [seen, seen + n_columns]))] - seen
        if count + len(wanted) > out.shape[1]:
            yield out, count
            count = 0
        _copy_columns(packed, wanted, out, count)
        seen, count = seen + n_columns, count + len(wanted)
    yield out, count


@jit
def _copy_columns(source: Array, columns: Array, target: Array, first: int) -> None:
    for k in range(len(source)):
        source_row, target_row = source[k], target[k, first:]
        for c in range(len(columns)):
            target_row[c] = source_row[np.uintp(columns[c])]


@lru_cache(64)
def _patch_cells(width: int, size: int) -> Array:
    return _cells(width, np.arange(size), range(size))


def _direct(
    features: Array, valid: Array, patches: Patches, picks: Array, batch: int
) -> Iterator[tuple[Array, int]]:
    device = device_of(features)
    n, height, width = features.shape
    rows, columns = np.divmod(picks, patches.count(width))
    starts = (rows * width + columns) * patches.step
    cells = device.xp.asarray(_patch_cells(width, patches.size))
    out = device.empty((patches.n_entries(n), padded(min(batch, len(picks)))), np.float64)
    shape, sizes = (n, height * width, patches.diagonal), (len(out) + 5 * (n + 1), 0)
    for first in range(0, len(picks), batch):
        count = min(batch, len(picks) - first)
        some = device.xp.asarray(np.resize(starts[first : first + count], out.shape[1]))
        source = features.ravel(), valid.ravel(), some, cells
        device.launch(direct_kernel, count, sizes, *source, shape, patches.reg_covar, out)
        yield out, count


@jit
def _centre_within(planes: Array, reach: float, centre: Array) -> bool:
    """Write the mean of a few cells, and tell whether all features lie within reach of it."""
    n_far = 0
    for i in range(len(planes)):
        values, total = planes[i], 0.0
        for k in range(_CENTRE_CELLS):
            total += values[k * len(values) // _CENTRE_CELLS]
        centre[i] = total / _CENTRE_CELLS
        middle = centre[i]
        for k in range(len(values)):
            n_far += abs(values[k] - middle) > reach
    return n_far == 0


def local_gaussians(
    features: Array, valid: Array | None, patches: Patches, picks: Array | None
) -> Iterator[tuple[Array, int]]:
    """Yield batches of packed Gaussians, row by row, each with its number of used columns.

    Parameters
    ----------
    features : C-ordered array of shape (n, height, width)
        A finite feature map.
    valid : boolean array of shape (height, width), or None
        The cells that count.
    patches : Patches
        The grid.
    picks : sorted array of int, or None
        The patches to estimate, or None for all. Every batch overwrites the one before.
    """
    device = device_of(features)
    n, height, width = features.shape
    n_patches = patches.count(height) * patches.count(width)
    n_picks = n_patches if picks is None else len(picks)
    flags = np.ones((height, width), np.float32) if valid is None else valid.astype(np.float32)
    batch = max(WIDTH, device.batch_bytes // (8 * patches.n_entries(n)))
    sliding_cost = n_patches * (patches.step**2 + _SLIDING_OVERHEAD)
    if device is CPU and patches.step < patches.size and sliding_cost < n_picks * patches.size**2:
        centre, reach = np.empty(n, features.dtype), _MAX_REACH * patches.reg_covar**0.5
        if _centre_within(features.reshape(n, -1), reach, centre):
            batches = _sliding(features, flags, centre, patches, batch)
            return batches if picks is None else _picked(batches, picks)
    picks = np.arange(n_patches) if picks is None else picks
    return _direct(features, device.xp.asarray(flags), patches, picks, batch)
