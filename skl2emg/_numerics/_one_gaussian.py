"""The mixture of one component, which needs no EM.

Its sums are the inner products of the rows of [x - origin, 1], with one column for each point. They
are taken three rows by two at a time, with WIDTH points in the lanes, so that each load serves
several products. For such few and long rows, that is up to three times as fast as BLAS.
"""

import math

import numpy as np

from skl2emg._compute import WIDTH, FloatArray, aligned, jit, loop_helper, padded, scratch, stretch
from skl2emg._numerics._em import Parameters, to_gaussian

# `_tile_products` is written out for this shape, whose sums just fit into AVX2's registers.
_TILE_HEIGHT = 3
_TILE_WIDTH = 2
_TILE_SIZE = _TILE_HEIGHT * _TILE_WIDTH
# So many points of a few rows stay in the fastest cache, and their float32 sums stay exact enough.
_POINTS_AT_ONCE = 1024


@loop_helper
def _sum(values: FloatArray) -> np.float32:
    total = np.float32(0)
    for k in range(len(values)):
        total += values[k]
    return total


@loop_helper
def _tile_products(
    rows: FloatArray, corner: tuple[int, int], first: int, n_points: int, out: FloatArray
) -> None:
    """Write a tile's inner products over some points, each still spread over the lanes."""
    length = rows.shape[1]
    i, j = corner
    a0 = stretch(rows, i * length + first)
    a1 = stretch(rows, (i + 1) * length + first)
    a2 = stretch(rows, (i + 2) * length + first)
    b0 = stretch(rows, j * length + first)
    b1 = stretch(rows, (j + 1) * length + first)
    sum00 = sum01 = sum10 = sum11 = sum20 = sum21 = 0.0
    for k in range(n_points // WIDTH):
        sum00 += a0[k] * b0[k]
        sum01 += a0[k] * b1[k]
        sum10 += a1[k] * b0[k]
        sum11 += a1[k] * b1[k]
        sum20 += a2[k] * b0[k]
        sum21 += a2[k] * b1[k]
    sums = scratch(out)
    sums[0] = sum00
    sums[1] = sum01
    sums[2] = sum10
    sums[3] = sum11
    sums[4] = sum20
    sums[5] = sum21


@jit
def _add_products(
    rows: FloatArray, count: int, mean: FloatArray, lanes: FloatArray, sums: FloatArray
) -> None:
    """Centre the rows of ``count`` points, move the mean alike, and add ``rows @ rows.T`` to sums.

    Only the lower triangle is sure to be added. The rows beyond the mean's are left as they are.
    """
    for i in range(len(mean)):
        values = rows[i, :count]
        shift = np.float32(_sum(values) / count)
        for k in range(count):
            values[k] -= shift
        mean[i] += shift
    n = len(mean) + 1
    for first in range(0, count, _POINTS_AT_ONCE):
        n_points = min(_POINTS_AT_ONCE, rows.shape[1] - first)
        for i in range(0, n, _TILE_HEIGHT):
            for j in range(0, i + _TILE_HEIGHT, _TILE_WIDTH):
                _tile_products(rows, (i, j), first, n_points, lanes)
                for k in range(_TILE_SIZE):
                    sums[i + k // _TILE_WIDTH, j + k % _TILE_WIDTH] += _sum(lanes[k, :WIDTH])


def one_gaussian(points: FloatArray, diagonal: bool, reg_covar: float) -> Parameters:
    """Return the maximum-likelihood Gaussian of (N, n) points, as a mixture."""
    count, n = points.shape
    # Zeros fill the last tiles and the last lanes.
    n_rows = math.ceil((n + 1) / _TILE_SIZE) * _TILE_SIZE
    rows = aligned((n_rows, padded(count)), np.float32)
    rows[:, count:] = 0
    rows[n + 1 :] = 0
    rows[n, :count] = 1
    # Raw second moments cancel. A large offset must go while the points have all their digits.
    np.subtract(points.T, points[0, :, None], out=rows[:n, :count])
    mean = points[0].astype(float)
    sums = np.zeros((n_rows, n_rows))
    _add_products(rows, count, mean, aligned((_TILE_SIZE, WIDTH), np.float32), sums)
    covariance = np.empty((n, n))
    to_gaussian(sums, bool(diagonal), float(reg_covar), mean, covariance)
    return Parameters(np.ones(1), mean[None], covariance[None])
