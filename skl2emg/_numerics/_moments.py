"""The Gaussians of the square patches of feature maps, by the faster of two methods.

**Sliding** sums suit a dense grid. **Direct** sums, of each patch's own cells around its own
centre, suit scattered patches, GPUs, and values so wide that sliding would lose ``reg_covar`` in
rounding.
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from skl2emg._compute import (
    CPU,
    BoolArray,
    Column,
    FloatArray,
    IntArray,
    aligned,
    column,
    device_of,
    helper,
    jit,
    padded,
    starting_at,
)
from skl2emg._numerics._patch_sums import Patches, add_cells, list_cells, to_gaussian, work_size
from skl2emg._numerics._sliding import sliding_gaussians

Batches = Iterator[tuple[FloatArray, int]]

# Sliding sums err by about 1e-15 times the squared range. Features within this many roots of
# reg_covar of their centre keep that to 3e-4 of reg_covar. By default that admits 0 to 255.
_MAX_REACH = 2.6e5
# The centre is the mean of this many cells. A prime does not fall in step with a pattern.
_CENTRE_CELLS = 17
# What one patch of a sliding grid costs beside its step^2 cells, in cells summed directly.
_SLIDING_OVERHEAD = 10


@helper
def direct_kernel(
    problem: int,
    doubles: Column,
    singles: Column,
    features: FloatArray,
    valid: FloatArray,
    starts: IntArray,
    valid_starts: IntArray,
    cells: IntArray,
    layout: tuple[int, int, bool],
    reg_covar: float,
    out: FloatArray,
) -> None:
    """Estimate the Gaussian of the patch whose first cell is at ``starts[problem]``."""
    n, plane_size, diagonal = layout
    patch = starting_at(features, starts, problem)
    sums = doubles
    work = doubles[len(out) :]
    for k in range(len(out)):
        sums[k] = 0.0
    for i in range(n):
        work[i] = patch[i * plane_size]
    add_cells(sums, work, patch, starting_at(valid, valid_starts, problem), cells, layout)
    to_gaussian(sums, work, column(out, problem, 0), n, diagonal, reg_covar)


@lru_cache(64)
def _patch_cells(width: int, size: int) -> IntArray:
    return list_cells(width, np.arange(size), range(size))


def _direct(
    features: FloatArray, valid: FloatArray, patches: Patches, picks: IntArray, length: int
) -> Batches:
    device = device_of(features)
    xp = device.xp
    n, n_images, height, width = features.shape
    rows, columns = np.divmod(picks, patches.count(width))
    corners = (rows * width + columns) * patches.step
    images = np.arange(n_images) * height * width
    cells = xp.asarray(_patch_cells(width, patches.size))
    n_entries = patches.n_entries(n)
    out = device.empty((n_entries, padded(n_images * min(length, len(picks)))), np.float64)
    layout = (n, n_images * height * width, patches.diagonal)
    for first in range(0, len(picks), length):
        some = corners[first : first + length]
        # Spare lanes repeat patches, so that they too read inside the map.
        starts = np.resize(np.add.outer(images, some), out.shape[1])
        device.launch(
            direct_kernel,
            n_images * len(some),
            (n_entries + work_size(n), 0),
            features.ravel(),
            valid.ravel(),
            xp.asarray(starts),
            xp.asarray(starts % (height * width)),
            cells,
            layout,
            patches.reg_covar,
            out,
        )
        yield out, len(some)


@jit
def _copy_columns(source: FloatArray, columns: IntArray, target: FloatArray, first: int) -> None:
    for k in range(len(source)):
        source_row = source[k]
        target_row = target[k, first:]
        for c in range(len(columns)):
            target_row[c] = source_row[np.uintp(columns[c])]


def _picked(batches: Batches, picks: IntArray, n_images: int) -> Batches:
    """Keep some patches of a stream of batches, and regroup them into fuller batches."""
    out = None
    n_seen = 0
    n_kept = 0
    for packed, n_patches in batches:
        if out is None:
            out = aligned(packed.shape, np.float64)
        first, last = np.searchsorted(picks, [n_seen, n_seen + n_patches])
        # Several images come in a single batch, so their columns are never interleaved.
        columns = np.add.outer(np.arange(n_images) * n_patches, picks[first:last] - n_seen).ravel()
        if n_kept + len(columns) > out.shape[1]:
            yield out, n_kept
            n_kept = 0
        _copy_columns(packed, columns, out, n_kept)
        n_seen += n_patches
        n_kept += last - first
    assert out is not None
    yield out, n_kept


@jit
def _find_centres(planes: FloatArray, reach: float, centres: FloatArray, near: BoolArray) -> None:
    """Write each image's mean of a few cells, and whether all its features lie within reach."""
    n, n_images, n_cells = planes.shape
    for image in range(n_images):
        n_far = 0
        for i in range(n):
            values = planes[i, image]
            total = 0.0
            for k in range(_CENTRE_CELLS):
                total += values[k * n_cells // _CENTRE_CELLS]
            centres[image, i] = total / _CENTRE_CELLS
            centre = centres[image, i]
            # In the features' own precision, twice as many fit in a register.
            bound = planes.dtype.type(reach)
            n_near = np.int32(0)
            for k in range(n_cells):
                n_near = np.int32(n_near + (abs(values[k] - centre) <= bound))
            n_far += n_cells - n_near
        near[image] = n_far == 0


def _one_by_one(
    features: FloatArray, valid: BoolArray | None, patches: Patches, picks: IntArray | None
) -> Batches:
    """Give each image of a stack the method that it would get alone."""
    n_images = features.shape[1]
    parts = []
    for image in range(n_images):
        alone = np.ascontiguousarray(features[:, image : image + 1])
        [(packed, count)] = local_gaussians(alone, valid, patches, picks)
        parts.append(packed[:, :count])
    out = np.ones((len(packed), padded(n_images * count)))
    out[:, : n_images * count] = np.hstack(parts)
    yield out, count


def local_gaussians(
    features: FloatArray, valid: BoolArray | None, patches: Patches, picks: IntArray | None
) -> Batches:
    """Estimate the Gaussians of patches, in batches.

    Parameters
    ----------
    features : C-ordered array of shape (n, n_images, height, width)
        Finite feature maps. Several must be small enough to come in one batch.
    valid : boolean array of shape (height, width), or None
        The cells that count.
    patches : Patches
        The grid.
    picks : ascending array of int, or None
        The patches to estimate, counted row by row, or None for all.

    Yields
    ------
    packed : array of shape (n_entries, at least n_images * count)
        One packed Gaussian in each column, image after image, and then padding for lane kernels.
        Each batch overwrites the one before.
    count : int
        The patches of each image in this batch.
    """
    device = device_of(features)
    n, n_images, height, width = features.shape
    n_columns = patches.count(width)
    n_patches = patches.count(height) * n_columns
    n_picks = n_patches if picks is None else len(picks)
    weights = np.ones((height, width), np.float32) if valid is None else valid.astype(np.float32)
    length = device.batch_length(n_patches, patches.n_entries(n))
    sliding_cost = n_patches * (patches.step**2 + _SLIDING_OVERHEAD)
    direct_cost = n_picks * patches.size**2
    if device is CPU and patches.step < patches.size and sliding_cost < direct_cost:
        centres = np.empty((n_images, n), features.dtype)
        near = np.empty(n_images, bool)
        reach = _MAX_REACH * patches.reg_covar**0.5
        _find_centres(features.reshape(n, n_images, -1), reach, centres, near)
        if near.all():
            n_rows = min(max(length // n_columns, 1), patches.count(height))
            batches = sliding_gaussians(features, weights, centres, patches, n_rows)
            return batches if picks is None else _picked(batches, picks, n_images)
        if near.any():
            return _one_by_one(features, valid, patches, picks)
    picks = np.arange(n_patches) if picks is None else picks
    return _direct(features, device.xp.asarray(weights), patches, picks, length)
