"""The embeddings as lane kernels: from packed Gaussians to float32 descriptors.

A packed Gaussian is one column, holding the lower triangle of [Sigma, mu; mu^T, count]. Each
embedding's *form* turns that into one packed matrix, and its *listing* says which of the entries
make the descriptor, and with which weights. `skl2emg.geometry.embed` is the definition.

The paper's upper triangular A becomes lower triangular when its rows and columns are reversed, so
the forms work on that, and their listings reverse it back.
"""

import math
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from skl2emg._compute import Column, Device, FloatArray, IntArray, Kernel, column, device_of, helper
from skl2emg._numerics import (
    cholesky,
    copy_entries,
    embed_diagonal,
    logarithm_rule,
    lower_triangular_log,
    row,
    scratch_size,
    spectral,
    symmetric_log,
    trace_of,
    triangle,
    unpack,
)
from skl2emg.geometry import embed

# The largest trace / eigenvalue that the rule covers. Photographs in 0 to 1 stay below 4e6.
_SYMMETRIC_RANGE = 1e9
# A triangular factor's range is the square root of that, and its off-diagonal entries
# amplify the error of the rule.
_TRIANGULAR_RANGE = 1e5
# Its error is about 1e-5 of the result's length, which is unbounded.
_MAX_TRIANGULAR_LENGTH = 80.0
# A Cholesky factor needs eigenvalues of at least this share of the largest.
_MIN_EIGENVALUE_SHARE = 8 * np.finfo(float).eps


@helper
def _second_moments(gaussian: Column, matrix: Column, n: int) -> None:
    """Form [Sigma + mu mu^T, mu; mu^T, 1]."""
    mean = matrix[row(n) :]
    for i in range(n):
        mean[i] = gaussian[row(n) + i]
        for j in range(i + 1):
            matrix[row(i) + j] = gaussian[row(i) + j] + mean[i] * mean[j]
    mean[n] = 1.0


@helper
def _reversed_affine(gaussian: Column, matrix: Column, n: int) -> None:
    """Form A = [Z, mu; 0, 1] with its rows and columns reversed."""
    # Reversed, Z is the lower Cholesky factor of the reversed Sigma.
    for i in range(n):
        for j in range(i + 1):
            matrix[row(i) + j] = gaussian[row(n - 1 - j) + n - 1 - i]
    cholesky(matrix, n, n)
    # Move it one row down and one column right, to make room for the first column, [1, mu].
    for i in range(n - 1, -1, -1):
        for j in range(i + 1):
            matrix[row(i + 1) + j + 1] = matrix[row(i) + j]
        matrix[row(i + 1)] = gaussian[row(n) + n - 1 - i]
    matrix[0] = 1.0


# The forms. Each works in ``doubles``, and leaves its matrix at the start of ``out``.


@helper
def _ie_left(gaussian: Column, doubles: Column, out: Column, n: int, rule: FloatArray) -> None:
    _second_moments(gaussian, doubles, n)
    symmetric_log(doubles, out, n + 1, rule)


@helper
def _ie_right(gaussian: Column, doubles: Column, out: Column, n: int, rule: FloatArray) -> None:
    _reversed_affine(gaussian, doubles, n)
    for i in range(n + 1):  # A^T A, in place: entry (i, j) reads only rows from i on.
        for j in range(i + 1):
            total = doubles[row(i) + i] * doubles[row(i) + j]
            for k in range(i + 1, n + 1):
                total += doubles[row(k) + i] * doubles[row(k) + j]
            doubles[row(i) + j] = total
    symmetric_log(doubles, out, n + 1, rule)


@helper
def _de(gaussian: Column, doubles: Column, out: Column, n: int, rule: FloatArray) -> None:
    _reversed_affine(gaussian, doubles, n)
    lower_triangular_log(doubles, out, n + 1, rule)


@helper
def _covariance(gaussian: Column, doubles: Column, out: Column, n: int, rule: FloatArray) -> None:
    copy_entries(gaussian, doubles, row(n))
    symmetric_log(doubles, out, n, rule)


@helper
def _skovgaard(gaussian: Column, doubles: Column, out: Column, n: int, rule: FloatArray) -> None:
    copy_entries(gaussian, out, row(n + 1))


@helper
def _gong(gaussian: Column, doubles: Column, out: Column, n: int, rule: FloatArray) -> None:
    copy_entries(gaussian, doubles, row(n + 1))
    cholesky(doubles, n, n)
    copy_entries(doubles, out, row(n + 1))


@helper
def _calvo(gaussian: Column, doubles: Column, out: Column, n: int, rule: FloatArray) -> None:
    _second_moments(gaussian, doubles, n)
    copy_entries(doubles, out, row(n + 1))


@helper
def _lovric(gaussian: Column, doubles: Column, out: Column, n: int, rule: FloatArray) -> None:
    # The matrix of second moments has Sigma's determinant.
    copy_entries(gaussian, doubles, row(n))
    cholesky(doubles, n, n)
    root_determinant = doubles[0]
    for i in range(1, n):
        root_determinant *= doubles[row(i) + i]
    scale = math.exp(-2.0 * math.log(root_determinant) / (n + 1))
    _second_moments(gaussian, doubles, n)
    for k in range(row(n + 1)):
        out[k] = scale * doubles[k]


@helper
def _lovric_loge(gaussian: Column, doubles: Column, out: Column, n: int, rule: FloatArray) -> None:
    _ie_left(gaussian, doubles, out, n, rule)
    log_determinant = trace_of(out, n + 1)
    for i in range(n + 1):
        out[row(i) + i] -= log_determinant / (n + 1)


_FORMS = {
    "auto": _ie_left,
    "ie-left": _ie_left,
    "ie-right": _ie_right,
    "de": _de,
    "covariance": _covariance,
    "skovgaard": _skovgaard,
    "amari": _calvo,
    "gong": _gong,
    "calvo": _calvo,
    "lovric": _lovric,
    "lovric-loge": _lovric_loge,
}


@helper
def _list_entries(matrix: Column, entries: IntArray, weights: FloatArray, out: Column) -> None:
    """Write the descriptor, and after it its squared length."""
    squared_length = 0.0
    for k in range(len(entries)):
        value = matrix[entries[k]] * weights[k]
        out[k] = value
        squared_length += value * value
    out[len(entries)] = squared_length


@cache
def _kernel_for(form: Kernel) -> Kernel:
    def kernel(
        problem: int,
        doubles: Column,
        singles: Column,
        gaussians: FloatArray,
        n: int,
        rule: FloatArray,
        entries: IntArray,
        weights: FloatArray,
        out: FloatArray,
    ) -> None:
        form(column(gaussians, problem, 0), doubles, singles, n, rule)
        _list_entries(singles, entries, weights, column(out, problem, 0))

    # Compiled code is cached under this name.
    kernel.__name__ = f"embed{form.__name__}"
    return helper(kernel)


KERNELS = {embedding: _kernel_for(form) for embedding, form in _FORMS.items()}


@cache
def _listing(embedding: str, n: int) -> tuple[IntArray, FloatArray]:
    """Return the entries of the form's packed matrix that a descriptor lists, and their weights."""
    mean_entries = row(n) + np.arange(n)
    if embedding == "gong":
        return np.r_[mean_entries, np.arange(row(n))], np.ones(n + row(n))
    # Descriptors list an upper triangle row by row, whose entry (i, j) is packed as (j, i).
    if embedding in ("covariance", "skovgaard", "amari"):
        i, j, weights = triangle(n)
        if embedding == "covariance":
            return row(j) + i, weights
        return np.r_[mean_entries, row(j) + i], np.r_[np.ones(n), weights]
    i, j, weights = triangle(n + 1)
    reversed_entries = row(n - i) + n - j
    if embedding == "de":  # The corner of log A is always 0.
        return reversed_entries[:-1], np.ones(len(weights) - 1)
    if embedding == "ie-right":
        return reversed_entries, weights / 2
    return row(j) + i, weights / 2 if embedding in ("auto", "ie-left") else weights


class _Launch(NamedTuple):
    """All that one embedding's kernel needs besides the Gaussians, with its arrays on a device."""

    rule: FloatArray
    entries: IntArray
    weights: FloatArray
    scratch_size: int
    max_squared_length: float
    """A descriptor that is not shorter than this, or is NaN, cannot be trusted."""


@cache
def _prepare_launch(device: Device, embedding: str, n: int) -> _Launch:
    triangular = embedding == "de"
    rule = logarithm_rule(_TRIANGULAR_RANGE if triangular else _SYMMETRIC_RANGE)
    entries, weights = _listing(embedding, n)
    return _Launch(
        rule=device.xp.asarray(rule),
        entries=device.xp.asarray(entries),
        weights=device.xp.asarray(weights, np.float32),
        scratch_size=scratch_size(n + 1),
        max_squared_length=_MAX_TRIANGULAR_LENGTH**2 if triangular else np.inf,
    )


def descriptor_length(embedding: str, n: int, diagonal: bool) -> int:
    """Return the length of the descriptor of an n-dimensional Gaussian."""
    if diagonal:
        return 2 * n
    entries, _ = _listing(embedding, n)
    return len(entries)


def _floored(least_variance: float, eigenvalues: FloatArray) -> FloatArray:
    """Lift the eigenvalues that rounding has pushed below what a Cholesky factor needs."""
    floors = np.maximum(least_variance, _MIN_EIGENVALUE_SHARE * eigenvalues[..., -1:])
    return np.maximum(eigenvalues, floors)


def embed_packed(
    packed: FloatArray, count: int, n: int, embedding: str, diagonal: bool, least_variance: float
) -> FloatArray:
    """Embed the first ``count`` columns of a padded array, as (length, count) float32."""
    device = device_of(packed)
    xp = device.xp
    if diagonal:
        means, variances = unpack(packed[:, :count].astype(xp.float32), n, diagonal)
        return embed_diagonal(means.T, variances.T, axis=0)
    rule, entries, weights, size, max_squared_length = _prepare_launch(device, embedding, n)
    out = device.empty((len(entries) + 1, packed.shape[1]), np.float32)
    device.launch(KERNELS[embedding], count, (size, size), packed, n, rule, entries, weights, out)
    descriptors = out[:-1, :count]
    squared_lengths = out[-1, :count]
    # The few Gaussians that lie out of the rule's range take the definition.
    if not device.holds(squared_lengths.max() < max_squared_length):
        failed = xp.flatnonzero(~(squared_lengths < max_squared_length))
        means, covariances = unpack(device.download(packed[:, failed]), n, diagonal)
        covariances = spectral(partial(_floored, least_variance), covariances)
        descriptors[:, failed] = xp.asarray(embed(means, covariances, embedding).T)
    return descriptors
