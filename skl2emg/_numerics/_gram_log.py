"""The float64 logarithm of A A^T for a batch of square matrices."""

import numpy as np

from skl2emg._compute import CPU, Column, FloatArray, aligned, column, helper, padded
from skl2emg._numerics._lane_algebra import copy_entries
from skl2emg._numerics._packing import pack_matrices, packed_places, row
from skl2emg._numerics._rational import logarithm_rule, scratch_size
from skl2emg._numerics._symmetric_log import symmetric_log

# This rule errs by 1e-10, and forming A A^T by 1e-16 times its condition number.
_MAX_CONDITION = 1e8
_N_POLES = 32
# Beyond this side, a block of lanes no longer fits in cache.
_MAX_LANE_SIDE = 64
# Fewer matrices than this are not worth a wait for the compiler.
_MIN_LANE_BATCH = 256


def _by_svd(matrices: FloatArray) -> FloatArray:
    """Return log(A A^T), from A's singular values, which keep the digits that A A^T loses."""
    vectors, values, _ = np.linalg.svd(matrices)
    return (vectors * 2 * np.log(values)[..., None, :]) @ vectors.mT


@helper
def _log_kernel(
    problem: int,
    doubles: Column,
    singles: Column,
    packed: FloatArray,
    n: int,
    rule: FloatArray,
    result_start: int,
) -> None:
    """Replace a packed matrix by its logarithm, all in float64."""
    matrix = column(packed, problem, 0)
    result = doubles[result_start:]
    copy_entries(matrix, doubles, row(n))
    symmetric_log(doubles, result, n, rule)
    copy_entries(result, matrix, row(n))


def fast_gram_log(matrices: FloatArray) -> FloatArray:
    """Return log(A A^T) of (K, n, n) matrices, many times faster than the SVD, to 1e-8 at worst."""
    count, n, _ = matrices.shape
    if n > _MAX_LANE_SIDE:
        return _by_svd(matrices)
    packed = aligned((row(n), padded(count)), float)
    packed[:, :count] = pack_matrices(matrices @ matrices.mT).T
    # Idle lanes could otherwise hold denormal numbers, which are slow.
    packed[:, count:] = 1
    rule = logarithm_rule(_MAX_CONDITION, _N_POLES)
    size = scratch_size(n)
    CPU.launch(_log_kernel, count, (2 * size, 0), packed, n, rule, size)
    logs = packed.T[:count, packed_places(n)]
    out_of_range = ~np.isfinite(logs[:, 0, 0])
    if out_of_range.any():
        logs[out_of_range] = _by_svd(matrices[out_of_range])
    return logs


def gram_log(matrices: FloatArray) -> FloatArray:
    """Return log(A A^T) of (..., n, n) matrices."""
    batch = matrices.reshape(-1, *matrices.shape[-2:])
    logs = _by_svd(batch) if len(batch) < _MIN_LANE_BATCH else fast_gram_log(batch)
    return logs.reshape(matrices.shape)
