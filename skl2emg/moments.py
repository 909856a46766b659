"""Means and covariances of the square patches of a feature map (Eq. 20).

Append to each cell's centred features its validity, 0 or 1, and multiply them by it. One sum of
outer products over a patch then holds the second moments, the sums and the count. Everything is
centred first and summed in float64, because raw second moments cancel.

**Sliding**, for a dense grid. Cut the map into vertical bands, one step wide. Moving down one row
of patches adds a few cells to each band's sum and removes a few. A patch is then the sum of
neighbouring bands. Where the step does not divide the patch, each band is cut in two. Each row is
first dealt out by column modulo step, so that neighbouring bands lie in neighbouring lanes.

**Direct**, for scattered patches, for values so wide that sliding would lose ``reg_covar`` in
rounding, and for GPUs: each patch sums its own cells around its own centre.

Both give *packed Gaussians*: columns that hold the covariance (its lower triangle, or only its
diagonal), the mean and the count.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from skl2emg._device import CPU, device_of
from skl2emg._jit import Array, jit, stage
from skl2emg._simd import WIDTH, Column, aligned, block, column, padded, scratch, starting_at

# Sliding sums err by about 1e-15 times the squared range. This keeps that 1e-4 of reg_covar.
_MAX_SQUARED_RANGE = 1e11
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


@stage
def _add_cells(
    sums: Column,
    work: Column,
    features: Column,
    valid: Column,
    cells: Array,
    shift: int,
    shape: tuple[int, int, bool],
) -> None:
    """Add signed outer products, four cells at a time. ``cells`` holds offsets, then signs."""
    n, area, diagonal = shape
    centre, x = work, work[n:]
    for first in range(0, cells.shape[1], 4):
        for c in range(4):
            offset = shift + cells[0, first + c]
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


@stage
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


@stage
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
    _add_cells(sums, work, patch, starting_at(valid, starts, problem), cells, 0, shape)
    _to_gaussian(sums, work, column(out, problem, 0), n, diagonal, reg_covar)


@jit
def _slide(
    features: Array,
    valid: Array,
    centre: Array,
    bands: tuple[tuple[Array, Array, Array, int], ...],
    rows: tuple[int, int, int, int],
    shape: tuple[int, int, bool],
    reg_covar: float,
    doubles: Array,
    out: Array,
) -> None:
    """Advance the bands' sums over some rows of patches, and write those patches' Gaussians."""
    first_row, last_row, n_columns, row_shift = rows
    total, work = scratch(doubles), scratch(doubles)[len(out) :]
    for i in range(shape[0]):
        work[i] = centre[i]
    for r in range(first_row, last_row):
        for sums, opening, moving, n_terms in bands:
            for first in range(0, n_columns + n_terms - 1, WIDTH):
                band = block(first)
                values, flags = column(features, band, 0), column(valid, band, 0)
                cells = moving if r else opening
                _add_cells(column(sums, band, 0), work, values, flags, cells, r * row_shift, shape)
        for first in range(0, n_columns, WIDTH):
            for k in range(len(out)):
                total[k] = 0.0
            for sums, _, _, n_terms in bands:
                for t in range(0, n_terms - 1, 2):
                    a, b = column(sums, block(first), t), column(sums, block(first), t + 1)
                    for k in range(len(out)):
                        total[k] += a[k] + b[k]
                if n_terms & 1:
                    a = column(sums, block(first), n_terms - 1)
                    for k in range(len(out)):
                        total[k] += a[k]
            target = column(out, block(first), (r - first_row) * n_columns)
            _to_gaussian(total, work, target, shape[0], shape[2], reg_covar)


def _cells(width: int, columns: Array, added: range, removed: range = range(0)) -> Array:
    """List the offsets and signs of the cells in some rows and columns, in groups of four."""
    offsets = np.add.outer(np.array([*added, *removed]) * width, columns).ravel()
    cells = np.zeros((2, -(-len(offsets) // 4) * 4), np.int64)
    cells[0, : len(offsets)] = offsets
    cells[1, : len(offsets)] = np.where(np.arange(len(offsets)) < len(added) * len(columns), 1, -1)
    return cells


@jit
def _deal(rows: Array, out: Array) -> None:
    step = out.shape[1]
    for r in range(len(rows)):
        for phase in range(step):
            source, target = rows[r, phase:], out[r, phase]
            count = (len(source) + step - 1) // step
            for k in range(count):
                target[k] = source[np.uintp(k * step)]
            for k in range(count, len(target)):
                target[np.uintp(k)] = 0


def _dealt(planes: Array, step: int) -> Array:
    """Lay each row out as ``step`` runs of its columns. The result is one long column."""
    rows = planes.reshape(-1, planes.shape[-1])
    shape = len(rows), step, -(-rows.shape[1] // step)
    out = np.empty((math.prod(shape) + WIDTH, 1), planes.dtype)
    out[-WIDTH:] = 0  # The last block of lanes reads this far.
    _deal(rows, out[:-WIDTH].reshape(shape))
    return out


def _sliding(
    features: Array, valid: Array, centre: Array, patches: Patches, batch: int
) -> Iterator[tuple[Array, int]]:
    n, height, width = features.shape
    size, step, n_entries = patches.size, patches.step, patches.n_entries(n)
    n_rows, n_columns, run = patches.count(height), patches.count(width), -(-width // step)
    n_whole, remainder = divmod(size, step)
    bands, phases, stride = [], np.arange(step) * run, run * step
    for columns, n_terms in [(phases[:remainder], n_whole + 1), (phases[remainder:], n_whole)]:
        if len(columns):
            sums = aligned((n_entries, padded(n_columns + n_terms + WIDTH)), np.float64)
            sums[:] = 0
            moving = _cells(stride, columns, range(size - step, size), range(-step, 0))
            bands.append((sums, _cells(stride, columns, range(size)), moving, n_terms))
    per_batch = min(max(1, batch // n_columns), n_rows)
    out = aligned((n_entries, padded(per_batch * n_columns + WIDTH)), np.float64)
    doubles = aligned((n_entries + 5 * (n + 1), WIDTH), np.float64)
    source = _dealt(features, step), _dealt(valid, step), centre, tuple(bands)
    for first in range(0, n_rows, per_batch):
        last = min(first + per_batch, n_rows)
        rows = (first, last, n_columns, step * stride)
        shape = (n, height * stride, patches.diagonal)
        _slide(*source, rows, shape, patches.reg_covar, doubles, out)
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


def _direct(
    features: Array, valid: Array, patches: Patches, picks: Array, batch: int
) -> Iterator[tuple[Array, int]]:
    device = device_of(features)
    n, height, width = features.shape
    rows, columns = np.divmod(picks, patches.count(width))
    starts = (rows * width + columns) * patches.step
    cells = device.xp.asarray(_cells(width, np.arange(patches.size), range(patches.size)))
    out = device.empty((patches.n_entries(n), padded(min(batch, len(picks)))), np.float64)
    shape, sizes = (n, height * width, patches.diagonal), (len(out) + 5 * (n + 1), 0)
    for first in range(0, len(picks), batch):
        count = min(batch, len(picks) - first)
        some = device.xp.asarray(np.resize(starts[first : first + count], out.shape[1]))
        source = features.ravel(), valid.ravel(), some, cells
        device.launch(direct_kernel, count, sizes, *source, shape, patches.reg_covar, out)
        yield out, count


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
        low, high = (f(features, axis=(1, 2)).astype(float) for f in (np.min, np.max))
        if (high - low).max() ** 2 < _MAX_SQUARED_RANGE * patches.reg_covar:
            batches = _sliding(features, flags, (low + high) / 2, patches, batch)
            return batches if picks is None else _picked(batches, picks)
    picks = np.arange(n_patches) if picks is None else picks
    return _direct(features, device.xp.asarray(flags), patches, picks, batch)
