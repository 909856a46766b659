"""The float64 logarithm of A A^T for a batch of square matrices."""

import numpy as np

from skl2emg._compute import CPU, Array, Column, aligned, column, helper, padded
from skl2emg._numerics._lane_algebra import scratch_size, symmetric_log
from skl2emg._numerics._packing import packed_places, row
from skl2emg._numerics._rational import logarithm_rule

# The rule errs by 1e-10, and forming A A^T by 1e-16 times its condition number.
_RANGE, _N_POLES = 1e8, 32
# Beyond this side, a block of lanes no longer fits in cache.
_MAX_LANE_SIDE = 64
# Fewer matrices than this are not worth a wait for the compiler.
_MIN_LANE_BATCH = 256


def _by_svd(matrices: Array) -> Array:
    """Return log(A A^T), from A's singular values, which keep the digits that A A^T loses."""
    vectors, values, _ = np.linalg.svd(matrices)
    return (vectors * 2 * np.log(values)[..., None, :]) @ vectors.mT


@helper
def _log_kernel(
    problem: int, doubles: Column, singles: Column, packed: Array, n: int, rule: Array, half: int
) -> None:
    matrix, result = column(packed, problem, 0), doubles[half:]
    for k in range(row(n)):
        doubles[k] = matrix[k]
    symmetric_log(doubles, result, n, rule)
    for k in range(row(n)):
        matrix[k] = result[k]


def fast_gram_log(matrices: Array) -> Array:
    """Return `_by_svd` of (K, n, n) matrices many times faster, and right to 1e-8 at worst."""
    count, n, _ = matrices.shape
    if n > _MAX_LANE_SIDE:
        return _by_svd(matrices)
    rows, columns = np.tril_indices(n)
    packed, rule = aligned((row(n), padded(count)), float), logarithm_rule(_RANGE, _N_POLES)
    packed[:, :count], packed[:, count:] = (matrices @ matrices.mT)[:, rows, columns].T, 1
    half = scratch_size(n, rule)
    CPU.launch(_log_kernel, count, (2 * half, 0), packed, n, rule, half)
    logs = packed.T[:count, packed_places(n)]
    if (failed := ~np.isfinite(logs[:, 0, 0])).any():
        logs[failed] = _by_svd(matrices[failed])
    return logs


def gram_log(matrices: Array) -> Array:
    """Return log(A A^T) of (..., n, n) matrices."""
    batch = matrices.reshape(-1, *matrices.shape[-2:])
    logs = _by_svd(batch) if len(batch) < _MIN_LANE_BATCH else fast_gram_log(batch)
    return logs.reshape(matrices.shape)
