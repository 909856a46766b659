"""The statistics of `_diagonal` on a CPU, which visits only the posteriors that matter.

The points of one part go together, WIDTH at a time.

1. A `Screen` lists the components that may matter to any of them.
2. Those are scored, with one point in each lane, and their posteriors follow.
3. Each component adds the points that it matters to, with one dimension in each lane.

Each step works with x - mean, so nothing cancels.
"""

import math
from typing import NamedTuple

import numpy as np

from skl2emg._compute import (
    WIDTH,
    Column,
    FloatArray,
    IntArray,
    Lanes,
    aligned,
    jit,
    lanes_at_least,
    loop_helper,
    lowest_bit,
    outer_helper,
    scratch,
    stretch,
)
from skl2emg._numerics import (
    Screen,
    ScreenWork,
    bound_scores,
    clear_entries,
    make_screen,
    rows_to_columns,
    screen_work,
    whole_lanes,
)

# A posterior this far below the largest, in nats, is lost in float32 sums. It fades out over the
# last nat, so that rounding cannot make a result jump.
_NEGLIGIBLE = 17.0
# Screening costs about half as much as scoring, so it pays below this share of the components.
_MAX_SCREENED_SHARE = 0.5
# So many components are scored together, and so many points are added together.
_AT_ONCE = 4
# exp(x) is a Taylor polynomial of x / 2^5, squared five times. Down to -_NEGLIGIBLE it errs by
# 1e-5 of its value at most.
_N_SQUARINGS = 5
_TAYLOR = tuple(1 / math.factorial(k) for k in range(7, -1, -1))
# Any posterior that has not faded to zero is above this.
_LEAST_POSTERIOR = 1e-30


class Components(NamedTuple):
    """A diagonal mixture, in the form that compiled code takes.

    The score of component k is ``peaks[k] - |slopes[k] * x + offsets[k]|^2``.
    """

    peaks: FloatArray
    slopes: FloatArray
    offsets: FloatArray
    means: FloatArray
    """Each row is filled up with zeros to whole lanes."""
    scorers: FloatArray
    """For each component, the coefficients of [x, x^2, 1] in its score."""
    screen: Screen
    """The same scores, of the terms [z, z^2] with ``z = x * units``."""
    units: FloatArray


class _Work(NamedTuple):
    """The arrays that one call needs."""

    screen: ScreenWork
    rows: FloatArray
    """WIDTH points, each filled up with zeros to whole lanes."""
    columns: FloatArray
    """The same, transposed."""
    listed: IntArray
    """The components that may matter to those points."""
    scores: FloatArray
    """A row for each of them, which becomes its posteriors."""
    present: FloatArray
    """One row, with 1 for each point and 0 for each repeat."""
    sums: FloatArray
    """For each component, the part's sums of d, of d^2, and of the mass in each lane."""


def prepare(peaks: FloatArray, means: FloatArray, precisions: FloatArray) -> Components:
    """Prepare the scores ``peaks - sum(precisions * (x - means)^2)``."""
    n_components, n = means.shape
    slopes = np.sqrt(precisions)
    wide_means = aligned((n_components, whole_lanes(n)), np.float32)
    wide_means[:, :n] = means
    wide_means[:, n:] = 0
    linear = 2 * precisions * means
    constants = peaks - np.vecdot(linear, means) / 2
    scorers = np.empty((n_components, 2 * n + 1), np.float32)
    np.concatenate([linear, -precisions, constants[:, None]], axis=1, out=scorers)
    # With terms of about one size, no axis is lost in the rounding of another.
    sizes = np.sqrt(np.mean(means**2 + 0.5 / precisions, axis=0)).astype(np.float32)
    return Components(
        peaks=peaks.astype(np.float32),
        slopes=slopes.astype(np.float32, order="C"),
        offsets=(-slopes * means).astype(np.float32, order="C"),
        means=wide_means,
        scorers=scorers,
        screen=make_screen(scorers[:, :-1] * np.concatenate([sizes, sizes**2]), constants),
        units=1 / sizes,
    )


@outer_helper
def _list_components(model: Components, work: _Work) -> int:
    """List the components that the screen cannot rule out, and return their number."""
    n = len(model.units)
    terms = scratch(work.screen.terms)
    for d in range(n):
        z = scratch(work.columns)[d] * model.units[d]
        terms[d] = z
        terms[n + d] = z * z
    needed = bound_scores(model.screen, work.screen) - _NEGLIGIBLE
    count = 0
    for k in range(len(model.peaks)):
        # Writing every component, and keeping only some, avoids a branch.
        work.listed[np.uintp(count)] = k
        count += lanes_at_least(scratch(work.screen.upper_bounds)[k], needed) != 0
    return count


@loop_helper
def _score(model: Components, listed: IntArray, points: Column, scores: Column) -> Lanes:
    """Write the scores of the listed components, and return the highest."""
    last = len(listed) - 1
    top = -np.inf
    for first in range(0, len(listed), _AT_ONCE):
        # The last component is repeated to fill its group.
        a = listed[first]
        b = listed[min(first + 1, last)]
        c = listed[min(first + 2, last)]
        e = listed[min(first + 3, last)]
        of_a = of_b = of_c = of_e = 0.0
        for d in range(model.slopes.shape[1]):
            x = points[d]
            z_a = x * model.slopes[a, d] + model.offsets[a, d]
            z_b = x * model.slopes[b, d] + model.offsets[b, d]
            z_c = x * model.slopes[c, d] + model.offsets[c, d]
            z_e = x * model.slopes[e, d] + model.offsets[e, d]
            of_a += z_a * z_a
            of_b += z_b * z_b
            of_c += z_c * z_c
            of_e += z_e * z_e
        scores[first] = model.peaks[a] - of_a
        scores[first + 1] = model.peaks[b] - of_b
        scores[first + 2] = model.peaks[c] - of_c
        scores[first + 3] = model.peaks[e] - of_e
        for k in range(first, first + _AT_ONCE):
            top = max(top, scores[k])
    return top


@loop_helper
def _faded_exp(x: Lanes) -> Lanes:
    """Return exp(x) for x <= 0, faded to zero at -_NEGLIGIBLE. LLVM's exp takes lanes singly."""
    x = max(x, -_NEGLIGIBLE)
    small = x * 0.5**_N_SQUARINGS
    value = 0.0
    for coefficient in _TAYLOR:
        value = value * small + coefficient
    for _ in range(_N_SQUARINGS):
        value *= value
    return value * min(x + _NEGLIGIBLE, 1.0)


@loop_helper
def _next_point(bits: np.uint64, posteriors: FloatArray) -> tuple[np.uint64, np.uintp, float]:
    """Take the lowest point out of a set. Return the rest, that point and its posterior, or 0."""
    # An empty set gives the last point.
    lane = np.uintp(lowest_bit(bits | np.uint64(1 << (WIDTH - 1))))
    return bits & (bits - np.uint64(bits != 0)), lane, posteriors[lane] * np.float32(bits != 0)


@loop_helper
def _add_points(
    bits: np.uint64, posteriors: FloatArray, rows: FloatArray, mean: Column, sums: Column
) -> None:
    """Add a set of points to one component's sums of d and of d^2."""
    length = rows.shape[1]
    n_entries = length // WIDTH
    while bits:
        bits, a, q_a = _next_point(bits, posteriors)
        bits, b, q_b = _next_point(bits, posteriors)
        bits, c, q_c = _next_point(bits, posteriors)
        bits, e, q_e = _next_point(bits, posteriors)
        for k in range(n_entries):
            d_a = stretch(rows[a], 0)[k] - mean[k]
            d_b = stretch(rows[b], 0)[k] - mean[k]
            d_c = stretch(rows[c], 0)[k] - mean[k]
            d_e = stretch(rows[e], 0)[k] - mean[k]
            of_a = q_a * d_a
            of_b = q_b * d_b
            of_c = q_c * d_c
            of_e = q_e * d_e
            sums[k] += (of_a + of_b) + (of_c + of_e)
            second = sums[n_entries + k]
            sums[n_entries + k] = second + of_a * d_a + of_b * d_b + of_c * d_c + of_e * d_e


@outer_helper
def _add_block(model: Components, work: _Work, n_listed: int) -> tuple[float, int]:
    """Add the points of ``work.rows``. Return their log-likelihood, and the components used."""
    listed = work.listed[:n_listed]
    scores = scratch(work.scores)
    top = _score(model, listed, scratch(work.columns), scores)
    total = 0.0
    for k in range(n_listed):
        scores[k] = _faded_exp(scores[k] - top)
        total += scores[k]
    per_total = scratch(work.present)[0] / total
    n_used = 0
    for k in range(n_listed):
        scores[k] *= per_total
        bits = lanes_at_least(scores[k], _LEAST_POSTERIOR)
        if bits:
            n_used += 1
            sums = stretch(work.sums[listed[k]], 0)
            sums[2 * work.rows.shape[1] // WIDTH] += scores[k]
            _add_points(bits, work.scores[k], work.rows, stretch(model.means[listed[k]], 0), sums)
    scores[0] = (top + math.log(total)) * scratch(work.present)[0]
    log_likelihood = 0.0
    for lane in range(WIDTH):
        log_likelihood += work.scores[0, lane]
    return log_likelihood, n_used


@loop_helper
def _move_sums(sums: FloatArray, out: FloatArray) -> None:
    """Add a part's sums to its statistics, and clear them."""
    n = out.shape[1] // 2
    length = (sums.shape[1] - WIDTH) // 2
    for k in range(len(sums)):
        own = sums[k]
        mass = np.float32(0)
        for lane in range(WIDTH):
            mass += own[np.uintp(2 * length + lane)]
        if mass:
            for power in range(2):
                source = own[power * length :]
                target = out[k, power * n :]
                for d in range(n):
                    target[d] += source[d]
            out[k, 2 * n] += mass
            clear_entries(stretch(own, 0), len(own) // WIDTH)


@jit
def _add_parts(
    points: FloatArray,
    order: IntArray,
    sizes: IntArray,
    model: Components,
    work: _Work,
    out: FloatArray,
) -> float:
    """Add each image's points, which ``order`` lists part by part."""
    n_components = len(model.peaks)
    log_likelihood = 0.0
    for image in range(len(points)):
        n_used = 0
        stop = 0
        for part in range(len(sizes)):
            start = stop
            stop += sizes[part]
            for first in range(start, stop, WIDTH):
                # The last point is repeated to fill its block.
                for lane in range(WIDTH):
                    point = points[image, order[min(first + lane, stop - 1)]]
                    for d in range(len(point)):
                        work.rows[lane, d] = point[d]
                    work.present[0, lane] = first + lane < stop
                rows_to_columns(work.rows, work.columns)
                if n_used < _MAX_SCREENED_SHARE * n_components:
                    n_listed = _list_components(model, work)
                else:
                    n_listed = n_components
                    for k in range(n_components):
                        work.listed[k] = k
                of_block, n_used = _add_block(model, work, n_listed)
                log_likelihood += of_block
            if start < stop:
                _move_sums(work.sums, out[image, part])
    return log_likelihood


def add_sparse(model: Components, points: FloatArray, parts: IntArray, out: FloatArray) -> float:
    """Do `DiagonalModel.accumulate` on a CPU."""
    n_components, length = model.means.shape
    work = _Work(
        screen=screen_work(model.screen, rank=1),
        rows=aligned((WIDTH, length), np.float32),
        columns=aligned((length, WIDTH), np.float32),
        listed=np.empty(n_components, np.uint32),
        scores=aligned((n_components + _AT_ONCE, WIDTH), np.float32),
        present=np.empty((1, WIDTH), np.float32),
        sums=aligned((n_components, 2 * length + WIDTH), np.float32),
    )
    work.rows[:] = 0
    work.sums[:] = 0
    order = np.argsort(parts, kind="stable")
    return _add_parts(np.ascontiguousarray(points), order, np.bincount(parts), model, work, out)
