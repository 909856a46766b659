"""The embeddings as lane kernels: from packed Gaussians to float32 descriptors.

A packed Gaussian is one column, holding the lower triangle of [Sigma, mu; mu^T, count]. Each
kernel forms one packed matrix, and a *layout* says which of its entries the descriptor lists,
and with which weights. The paper's upper triangular A becomes lower triangular when its rows
and columns are reversed, so the kernels work on that, and their layouts reverse it back.
"""

import math
from functools import cache

import numpy as np

from skl2emg._compute import Array, Column, Kernel, column, device_of, helper
from skl2emg._numerics import (
    cholesky,
    embed_diagonal,
    logarithm_rule,
    row,
    scratch_size,
    spectral,
    symmetric_log,
    triangle,
    triangular_log,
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
    for i in range(n):
        for j in range(i + 1):
            matrix[row(i) + j] = gaussian[row(n - 1 - j) + n - 1 - i]
    cholesky(matrix, n, n)
    for i in range(n - 1, -1, -1):
        for j in range(i + 1):
            matrix[row(i + 1) + j + 1] = matrix[row(i) + j]
        matrix[row(i + 1)] = gaussian[row(n) + n - 1 - i]
    matrix[0] = 1.0


# Each of these takes (gaussian, doubles, singles, n, rule), and leaves its matrix in singles.


@helper
def _ie_left(gaussian: Column, doubles: Column, singles: Column, n: int, rule: Array) -> None:
    _second_moments(gaussian, doubles, n)
    symmetric_log(doubles, singles, n + 1, rule)


@helper
def _ie_right(gaussian: Column, doubles: Column, singles: Column, n: int, rule: Array) -> None:
    _reversed_affine(gaussian, doubles, n)
    for i in range(n + 1):  # A^T A, in place: entry (i, j) reads only rows from i on.
        for j in range(i + 1):
            total = doubles[row(i) + i] * doubles[row(i) + j]
            for k in range(i + 1, n + 1):
                total += doubles[row(k) + i] * doubles[row(k) + j]
            doubles[row(i) + j] = total
    symmetric_log(doubles, singles, n + 1, rule)


@helper
def _de(gaussian: Column, doubles: Column, singles: Column, n: int, rule: Array) -> None:
    _reversed_affine(gaussian, doubles, n)
    triangular_log(doubles, singles, n + 1, rule)


@helper
def _covariance(gaussian: Column, doubles: Column, singles: Column, n: int, rule: Array) -> None:
    for k in range(row(n)):
        doubles[k] = gaussian[k]
    symmetric_log(doubles, singles, n, rule)


@helper
def _skovgaard(gaussian: Column, doubles: Column, singles: Column, n: int, rule: Array) -> None:
    for k in range(row(n + 1)):
        singles[k] = gaussian[k]


@helper
def _gong(gaussian: Column, doubles: Column, singles: Column, n: int, rule: Array) -> None:
    for k in range(row(n + 1)):
        doubles[k] = gaussian[k]
    cholesky(doubles, n, n)
    for k in range(row(n + 1)):
        singles[k] = doubles[k]


@helper
def _calvo(gaussian: Column, doubles: Column, singles: Column, n: int, rule: Array) -> None:
    _second_moments(gaussian, doubles, n)
    for k in range(row(n + 1)):
        singles[k] = doubles[k]


@helper
def _lovric(gaussian: Column, doubles: Column, singles: Column, n: int, rule: Array) -> None:
    _gong(gaussian, doubles, singles, n, rule)
    root_determinant = doubles[0]
    for i in range(1, n):
        root_determinant *= doubles[row(i) + i]
    scale = math.exp(-2.0 * math.log(root_determinant) / (n + 1))
    _second_moments(gaussian, doubles, n)
    for k in range(row(n + 1)):
        singles[k] = scale * doubles[k]


@helper
def _lovric_loge(gaussian: Column, doubles: Column, singles: Column, n: int, rule: Array) -> None:
    _ie_left(gaussian, doubles, singles, n, rule)
    log_determinant = singles[0]
    for i in range(1, n + 1):
        log_determinant += singles[row(i) + i]
    for i in range(n + 1):
        singles[row(i) + i] -= log_determinant / (n + 1)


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
def _list_entries(
    matrix: Column, descriptor: Column, entries: Array, weights: Array, check: Column
) -> None:
    total = 0.0
    for k in range(len(entries)):
        value = matrix[entries[k]] * weights[k]
        descriptor[k] = value
        total += value * value
    check[0] = total


def _kernel_for(form: Kernel) -> Kernel:
    def kernel(
        problem: int,
        doubles: Column,
        singles: Column,
        gaussians: Array,
        n: int,
        rule: Array,
        entries: Array,
        weights: Array,
        out: Array,
    ) -> None:
        form(column(gaussians, problem, 0), doubles, singles, n, rule)
        descriptor = column(out, problem, 0)
        _list_entries(singles, descriptor, entries, weights, descriptor[len(entries) :])

    kernel.__name__ = f"embed{form.__name__}"
    return helper(kernel)


KERNELS = {form: _kernel_for(form) for form in set(_FORMS.values())}


@cache
def _layout(embedding: str, n: int) -> tuple[Array, Array]:
    """Return the packed entries that a descriptor lists, and their weights."""
    if embedding == "gong":
        return np.r_[row(n) + np.arange(n), : row(n)], np.ones(row(n) + n, np.float32)
    without_border = embedding in ("covariance", "skovgaard", "amari")
    i, j, weights = triangle(n if without_border else n + 1)
    entries = row(n - i) + n - j if embedding in ("de", "ie-right") else row(j) + i
    if embedding == "de":
        entries, weights = entries[:-1], np.ones(len(entries) - 1)
    elif embedding in ("skovgaard", "amari"):
        entries, weights = np.r_[row(n) + np.arange(n), entries], np.r_[np.ones(n), weights]
    halved = embedding in ("auto", "ie-left", "ie-right")
    return entries, (weights / (2 if halved else 1)).astype(np.float32)


def descriptor_length(embedding: str, n: int, diagonal: bool) -> int:
    """Return the length of the descriptor of an n-dimensional Gaussian."""
    return 2 * n if diagonal else len(_layout(embedding, n)[0])


def embed_packed(
    packed: Array, count: int, n: int, embedding: str, diagonal: bool, least_variance: float
) -> Array:
    """Embed the first ``count`` columns of a padded array, as (length, count) float32."""
    device = device_of(packed)
    xp = device.xp
    if diagonal:
        single = packed[:, :count].astype(xp.float32)
        return embed_diagonal(single[n:-1], single[:n], 0)
    entries, weights = _layout(embedding, n)
    rule = logarithm_rule(_TRIANGULAR_RANGE if embedding == "de" else _SYMMETRIC_RANGE)
    out = device.empty((len(entries) + 1, packed.shape[1]), np.float32)
    constants = map(xp.asarray, (rule, entries, weights))
    sizes = (scratch_size(n + 1, rule),) * 2
    device.launch(KERNELS[_FORMS[embedding]], count, sizes, packed, n, *constants, out)
    # The last row holds squared lengths, or NaN out of the rule's range. Those take the definition.
    longest = _MAX_TRIANGULAR_LENGTH if embedding == "de" else np.inf
    if not out[-1, :count].max() < longest**2:
        failed = xp.flatnonzero(~(out[-1, :count] < longest**2))
        means, covariances = unpack(device.download(packed[:, failed]), n, False)
        covariances = spectral(lambda values: _floored(values, least_variance), covariances)
        out[:-1, failed] = xp.asarray(embed(means, covariances, embedding).T)
    return out[:-1, :count]


def _floored(values: Array, least: float) -> Array:
    """Lift the eigenvalues that rounding has pushed below what a Cholesky factor needs."""
    return np.maximum(values, np.maximum(least, 8 * np.finfo(float).eps * values[..., -1:]))
