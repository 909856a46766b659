"""The helpers of lane kernels are plain Python, and are called here on one column."""

import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg

from skl2emg._numerics import (
    cholesky,
    logarithm_rule,
    lower_triangular_log,
    pack,
    pack_matrices,
    pooled_mahalanobis,
    row,
    scratch_size,
    symmetric_log,
    unpack,
)


def logarithm(function, matrix, rule):
    n = len(matrix)
    work, result = np.full((2, scratch_size(n)), np.nan)
    work[: row(n)] = pack_matrices(matrix)
    function(work, result, n, rule)
    return result[: row(n)]


def test_a_packed_gaussian_is_its_triangle_by_rows_and_then_its_mean():
    means, covariances = np.array([[7.0, 8, 9]]), np.array([[[1.0, 2, 4], [2, 3, 5], [4, 5, 6]]])
    packed = pack(means, covariances)
    assert_array_equal(packed, [np.arange(1, 10)])
    for columns in (packed.T, np.r_[packed.T, [[256]]]):  # A count may follow.
        assert_array_equal(unpack(columns, 3, False)[0], means)
        assert_array_equal(unpack(columns, 3, False)[1], covariances)
    assert_array_equal(unpack(pack(means, 2 * means).T, 3, True), (means, 2 * means))


def test_cholesky_factors_the_covariance_and_whitens_the_mean(rng):
    means, covariances = oracles.gaussians(rng, 1, 5)
    [packed] = pack(means, covariances)
    cholesky(packed, 5, 6)
    factor = linalg.cholesky(covariances[0], lower=True)
    assert_allclose(packed, np.r_[pack_matrices(factor), linalg.solve(factor, means[0])])


@pytest.mark.parametrize(
    ("condition", "n", "error"), [(1e9, 12, 4e-4), (1e5, 12, 1e-6), (1e8, 32, 1e-9)]
)
def test_the_rational_rule_has_its_stated_error(condition, n, error):
    rule, x = logarithm_rule(condition, n), np.geomspace(1 / condition, 1, 5000)
    poles = rule[n : 2 * n] / (x[:, None] + rule[:n])
    assert np.abs(rule[-2] - poles.sum(axis=1) - np.log(x)).max() < error


@pytest.mark.parametrize("n", [1, 2, 5, 8])
def test_logarithms_match_scipy(rng, n):
    rule = logarithm_rule(1e8, 32)
    covariance = oracles.gaussians(rng, 1, n, decades=3)[1][0]
    for matrix in (covariance, 3 * np.eye(n)):  # The second has rows of zeros, and repeats.
        factor = linalg.cholesky(matrix, lower=True)
        expected = pack_matrices(linalg.logm(matrix))
        assert_allclose(logarithm(symmetric_log, matrix, rule), expected, atol=1e-8)
        expected = pack_matrices(linalg.logm(factor))
        assert_allclose(logarithm(lower_triangular_log, factor, rule), expected, atol=1e-7)


@pytest.mark.parametrize("function", [symmetric_log, lower_triangular_log])
def test_logarithms_give_nan_outside_the_rules_range(function):
    assert np.isnan(logarithm(function, np.diag([1, 1e-7, 2]), logarithm_rule(1e5))[0])


@pytest.mark.parametrize("sizes", [(3, 21), (21, 3)])
def test_pooled_mahalanobis_matches_its_formula(rng, sizes):
    a, b = (oracles.gaussians(rng, size, 4) for size in sizes)
    squares, volumes = pooled_mahalanobis(pack(*a), pack(*b), 4, determinants=True)
    gaps, pooled = a[0][:, None] - b[0], a[1][:, None] + b[1]
    assert_allclose(squares, np.einsum("abi,abij,abj->ab", gaps, np.linalg.inv(pooled), gaps))
    assert_allclose(volumes**2, np.linalg.det(pooled))
