"""The Gaussians of a dense grid of patches, by sliding sums.

Cut the map into vertical *bands*, one step wide, and deal each row out by column modulo step, so
that neighbouring bands lie in neighbouring lanes. A *layer* holds one sum of cells for each band.
A patch is the sum, over all layers, of a run of neighbouring bands. Each new row of patches
changes the layers in one of two ways.

* Where a patch is a few whole steps wide, each layer holds one step of rows. The rows that enter
  replace the oldest layer, so each cell is multiplied once.
* Otherwise a layer is as tall as a patch. The rows that enter are added, and those that leave are
  subtracted. If the step does not divide the patch, each band is cut into a left and a right part,
  and each part has a layer.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from skl2emg._compute import (
    MAX_RUN,
    WIDTH,
    Column,
    FloatArray,
    IntArray,
    aligned,
    column,
    deal,
    jit,
    lanes_from,
    loop_helper,
    outer_helper,
    padded,
    run_sum,
    scratch,
    stretch,
)
from skl2emg._numerics._lane_algebra import clear_entries
from skl2emg._numerics._patch_sums import Patches, add_cells, list_cells, to_gaussian, work_size


class _Schedule(NamedTuple):
    """`Patches`, and how their layers are kept, in a form that compiled code takes."""

    size: int
    step: int
    diagonal: bool
    reg_covar: float
    subtracts: bool
    """Whether the rows that leave are subtracted. Else layers are replaced."""
    run_lengths: IntArray
    """For each layer, the bands in one patch."""
    entering: tuple[IntArray, IntArray]
    """The dealt cells to add, for the first and the second part of a band."""
    moving: tuple[IntArray, IntArray]
    """The same, and the cells to subtract."""


@lru_cache(64)
def _schedule(patches: Patches, row_length: int) -> _Schedule:
    """Plan the layers, for dealt rows that lie so many entries apart."""
    size = patches.size
    step = patches.step
    whole_steps, extra_cells = divmod(size, step)
    # Summing many layers for each patch would cost more than multiplying a few cells again.
    subtracts = extra_cells > 0 or whole_steps > step
    if extra_cells:
        run_lengths = [whole_steps + 1, whole_steps]
    else:
        run_lengths = [whole_steps] * (1 if subtracts else whole_steps)
    left, right = np.split(np.arange(step), [extra_cells or step])
    new = range(step)
    old = range(step, 2 * step)
    return _Schedule(
        size,
        step,
        patches.diagonal,
        patches.reg_covar,
        subtracts,
        np.array(run_lengths),
        entering=(list_cells(row_length, left, new), list_cells(row_length, right, new)),
        moving=(list_cells(row_length, left, new, old), list_cells(row_length, right, new, old)),
    )


@loop_helper
def _deal_rows(planes: FloatArray, image: int, top: int, dealt: FloatArray, first: int) -> None:
    """Deal one step of rows to ``dealt[:, first:]``. Rows above the map are zeros.

    ``dealt`` has the shape (n_planes, n_rows, n_blocks, step, WIDTH). The last lanes read on into
    the next row, for bands that no patch has.
    """
    n_planes, n_images, height, width = planes.shape
    _, n_rows, n_blocks, step, _ = dealt.shape
    n_entries = n_blocks * step
    for i in range(n_planes):
        for k in range(step):
            y = top + k
            start = ((i * n_images + image) * height + y) * width
            target = stretch(dealt, (i * n_rows + first + k) * n_entries * WIDTH)
            if y < 0:
                clear_entries(target, n_entries)
            elif step <= MAX_RUN and start + n_entries * WIDTH <= planes.size:
                deal(stretch(planes, start), step, n_blocks, target)
            else:
                for block in range(n_blocks):
                    for phase in range(step):
                        for lane in range(WIDTH):
                            x = min((block * WIDTH + lane) * step + phase, width - 1)
                            dealt[i, first + k, block, phase, lane] = planes[i, image, y, x]


@outer_helper
def _move_down(
    row: int, schedule: _Schedule, dealt: FloatArray, work: Column, layers: FloatArray
) -> None:
    """Change the layers to those of the next row of patches, whose new cells have been dealt."""
    n_planes, n_rows, n_blocks, step, _ = dealt.shape
    plane_size = n_rows * n_blocks * step
    layout = (n_planes - 1, plane_size, schedule.diagonal)
    is_first = (row - 1) * step + schedule.size <= 0
    cells = schedule.moving if schedule.subtracts and row > 0 else schedule.entering
    for block in range(n_blocks):
        values = stretch(dealt, block * step * WIDTH)
        valid = values[(n_planes - 1) * plane_size :]
        for part in range(len(layers) if schedule.subtracts else 1):
            layer = part if schedule.subtracts else row % len(layers)
            sums = column(layers[layer], lanes_from(block * WIDTH), 0)
            if is_first or not schedule.subtracts:
                clear_entries(sums, layers.shape[1])
            add_cells(sums, work, values, valid, cells[part], layout)


@loop_helper
def _add_across(layers: FloatArray, run_lengths: IntArray, first: int, total: Column) -> None:
    """Write the sums of WIDTH patches."""
    for layer in range(len(layers)):
        sums = layers[layer]
        for band in range(0, run_lengths[layer], MAX_RUN):
            length = min(run_lengths[layer] - band, MAX_RUN)
            is_first = layer == 0 and band == 0
            for k in range(len(sums)):
                run = run_sum(sums, lanes_from(first + band), k, length)
                total[k] = run if is_first else total[k] + run


@jit
def _slide(
    features: FloatArray,
    valid: FloatArray,
    centres: FloatArray,
    schedule: _Schedule,
    rows: tuple[int, int],
    dealt: FloatArray,
    layers: FloatArray,
    doubles: FloatArray,
    out: FloatArray,
) -> None:
    """Write the Gaussians of some rows of patches, image after image.

    Except at row 0, the layers continue from the call before.
    """
    n, n_images, _, width = features.shape
    first_row, last_row = rows
    size = schedule.size
    step = schedule.step
    n_columns = (width - size) // step + 1
    total = scratch(doubles)
    work = total[len(out) :]
    # Rows with negative numbers only fill the layers.
    start = first_row if first_row else -((size - 1) // step)
    n_written = 0
    for image in range(n_images):
        for i in range(n):
            work[i] = centres[image, i]
        for row in range(start, last_row):
            # First the rows that enter, and then any that leave.
            for first in range(0, 2 * step if schedule.subtracts and row > 0 else step, step):
                top = (row - 1) * step + (0 if first else size)
                _deal_rows(features, image, top, dealt, first)
                _deal_rows(valid, 0, top, dealt[n:], first)
            _move_down(row, schedule, dealt, work, layers)
            if row < 0:
                continue
            # The last lanes spill into the next row's columns, which are written later.
            for first in range(0, n_columns, WIDTH):
                _add_across(layers, schedule.run_lengths, first, total)
                target = column(out, lanes_from(first), n_written)
                to_gaussian(total, work, target, n, schedule.diagonal, schedule.reg_covar)
            n_written += n_columns


def sliding_gaussians(
    features: FloatArray, valid: FloatArray, centres: FloatArray, patches: Patches, n_rows: int
) -> Iterator[tuple[FloatArray, int]]:
    """Yield packed Gaussians, ``n_rows`` rows of patches at a time, as `local_gaussians` does.

    Several images must have all their rows in one batch. ``centres`` has shape (n_images, n).
    """
    n, n_images, height, width = features.shape
    step = patches.step
    n_entries = patches.n_entries(n)
    n_columns = patches.count(width)
    n_blocks = math.ceil(width / (step * WIDTH))
    schedule = _schedule(patches, n_blocks * step)
    n_dealt = 2 * step if schedule.subtracts else step
    # An odd number of rows keeps the planes of one cell in different cache sets.
    dealt = aligned((n + 1, n_dealt | 1, n_blocks, step, WIDTH), features.dtype)
    layers = aligned((len(schedule.run_lengths), n_entries, padded((n_blocks + 2) * WIDTH)), float)
    # Idle lanes read the spare bands, and denormal numbers there would be slow.
    layers[..., n_blocks * WIDTH :] = 0
    doubles = aligned((n_entries + work_size(n), WIDTH), np.float64)
    out = aligned((n_entries, padded(n_images * n_rows * n_columns + WIDTH)), np.float64)
    valid_plane = valid[None, None]
    for first in range(0, patches.count(height), n_rows):
        last = min(first + n_rows, patches.count(height))
        _slide(features, valid_plane, centres, schedule, (first, last), dealt, layers, doubles, out)
        yield out, (last - first) * n_columns
