import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

from skl2emg import geometry as g


def same(first, second):
    for a, b in zip(first, second):
        assert_allclose(a, np.broadcast_to(b, np.shape(a)), atol=1e-9, rtol=1e-9)


@pytest.fixture
def abc(rng):
    return [oracles.gaussians(rng, 6, 4) for _ in range(3)]


def test_product_and_inverse_follow_equations_3_and_4(abc):
    (m1, c1), (m2, c2), _ = abc
    l1, l2 = np.linalg.cholesky(np.linalg.inv(c1)), np.linalg.cholesky(np.linalg.inv(c2))
    both = np.linalg.inv(l1 @ l2)
    mean = np.linalg.solve(l1.mT, m2[..., None])[..., 0] + m1
    same(g.product(abc[0], abc[1]), (mean, both.mT @ both))
    same(g.inverse(abc[0]), (-(l1.mT @ m1[..., None])[..., 0], l1.mT @ l1))


def test_theorem_1_gaussians_form_a_group(abc):
    a, b, c = abc
    same(g.product(g.product(a, b), c), g.product(a, g.product(b, c)))
    same(g.product(a, g.identity(4)), a)
    same(g.product(g.identity(4), a), a)
    same(g.product(a, g.inverse(a)), g.identity(4))
    assert not np.allclose(g.product(a, b)[0], g.product(b, a)[0])


def test_theorem_2_the_matrix_group_is_isomorphic(abc):
    a, b, _ = abc
    same([g.to_affine(*a)], [[oracles.affine(*pair) for pair in zip(*a)]])
    same([g.to_affine(*g.product(a, b))], [g.to_affine(*a) @ g.to_affine(*b)])
    same(g.from_affine(g.to_affine(*a)), a)


def test_theorem_3_exp_is_a_bijection(abc, rng):
    matrices = g.to_affine(*abc[0])
    same([g.affine_log(matrices)], [[linalg.logm(m) for m in matrices]])
    algebra = np.triu(rng.normal(size=(5, 4, 4)))
    algebra[:, -1] = 0
    same([g.affine_log(g.affine_exp(algebra))], [algebra])


def test_theorem_4_log_euclidean_operations_make_a_linear_space(abc):
    a, b, c = abc
    add, times = g.log_euclidean_sum, g.log_euclidean_multiple
    same(add(a, b), add(b, a))
    same(add(add(a, b), c), add(a, add(b, c)))
    same(times(0.7, add(a, b)), add(times(0.7, a), times(0.7, b)))
    same(times(2, a), g.product(a, a))
    same(times(-1, a), g.inverse(a))
    first, second = ((a[0][k], a[1][k]) for k in (0, 1))
    same(
        g.log_euclidean_mean((a[0][:2], a[1][:2]), [1, 3]),
        add(times(0.25, first), times(0.75, second)),
    )


def test_theorem_5_the_logarithm_turns_spd_products_into_sums(abc):
    roots = [linalg.sqrtm(oracles.second_moments(x[0][0], x[1][0])) for x in abc[:2]]
    vectors = [g.embed(x[0][0], x[1][0], "ie-left") for x in abc[:2]]
    expected = linalg.expm(linalg.logm(roots[0]) + linalg.logm(roots[1]))
    same([linalg.expm(g.unvectorize(sum(vectors)))], [expected])


@pytest.mark.parametrize("embedding", g.EMBEDDINGS)
def test_embeddings_match_the_oracle_and_invert(rng, embedding):
    means, covariances = oracles.gaussians(rng, 6, 5, decades=4)
    vectors = g.embed(means.reshape(2, 3, 5), covariances.reshape(2, 3, 5, 5), embedding).reshape(
        6, -1
    )
    same([vectors], [[oracles.embed(*pair, embedding) for pair in zip(means, covariances)]])
    same(g.unembed(vectors, embedding), (means * (embedding != "covariance"), covariances))
    same([g.embed(means[0], covariances[0], embedding)], [vectors[0]])


@pytest.mark.parametrize("embedding", ["ie-left", "ie-right", "lovric-loge"])
def test_a_mean_of_vectors_projects_to_a_gaussian(abc, embedding):
    _, covariance = g.unembed(g.embed(*abc[0], embedding).mean(axis=0), embedding)
    assert np.linalg.eigvalsh(covariance).min() > 0


def test_direct_embedding_at_repeated_and_unit_deviations():
    mean, variances = np.array([2.0, -1.0, 0.5, 3.0]), np.array([1.0, 4.0, 4.0, 1 + 1e-13])
    log = linalg.logm(oracles.affine(mean, np.diag(variances)))
    vector = g.embed(mean, variances)
    same([vector], [np.r_[np.diag(log)[:-1], log[:-1, -1]]])
    same([g.embed(mean, np.diag(variances), "de")], [log[np.triu_indices(5)][:-1]])
    same(g.unembed(vector, covariance_type="diag"), (mean, variances))


def test_vectorize_is_an_isometry(abc):
    covariances = abc[0][1]
    assert_allclose(
        np.linalg.norm(g.vectorize(covariances), axis=1), np.linalg.norm(covariances, axis=(1, 2))
    )


@pytest.mark.parametrize("diagonal", [False, True])
def test_ground_distances_match_their_formulas(rng, diagonal):
    a = oracles.mixtures(rng, 1, 4, [3], diagonal)[0]
    b = oracles.mixtures(rng, 1, 4, [5], diagonal)[0]
    sets, matrix = [(m.means, m.covariances) for m in (a, b)], oracles.gaussians(rng, 1, 5)[1][0]
    same([g.spd_distance(*sets)], [oracles.between(oracles.spd_distance, a, b)])
    same(
        [g.spd_distance(*sets, matrix)],
        [oracles.between(lambda x, y: oracles.spd_distance(x, y, matrix), a, b)],
    )
    same(
        [g.product_distance(*sets, 0.3)],
        [oracles.between(lambda x, y: oracles.product_distance(x, y, 0.3), a, b)],
    )
    assert not g.spd_distance(sets[0], sets[0]).diagonal().any()
    assert not g.product_distance(sets[0], sets[0]).diagonal().any()


def test_distances_are_right_beyond_the_rules_range(rng):
    means, covariances = oracles.gaussians(rng, 5, 3, decades=12)
    vectors = g.embed(100 * means, covariances, "lovric-loge")
    found = g.spd_distance(*[(100 * means, covariances)] * 2)
    assert_allclose(found, np.linalg.norm(vectors[:, None] - vectors, axis=2), atol=1e-7)


@pytest.mark.parametrize(
    ("covariance", "message"),
    [
        ([[1, 2], [2, 1]], "definite"),
        ([[1, 0.5], [0, 1]], "symmetric"),
        ([1, np.nan], "finite"),
        ([1], "shape"),
    ],
)
def test_bad_gaussians_raise(covariance, message):
    with pytest.raises(ValueError, match=message):
        g.embed([0.0, 0.0], covariance)


@pytest.mark.parametrize("embedding", ["ie-left", "ie-right", "covariance", "lovric-loge"])
def test_a_large_batch_embeds_as_its_parts_do(rng, embedding):
    means, covariances = oracles.gaussians(rng, 300, 5, decades=7)
    covariances[::7] *= 1e-4
    means, covariances = means.reshape(3, 100, 5), covariances.reshape(3, 100, 5, 5)
    parts = [g.embed(*part, embedding) for part in zip(means, covariances)]
    assert_allclose(g.embed(means, covariances, embedding), parts, atol=1e-8, rtol=0)


def test_sets_of_diagonals_must_be_positive_and_of_one_dimension():
    good = np.zeros((2, 3)), np.ones((2, 3))
    with pytest.raises(ValueError, match="positive definite"):
        g.product_distance(good, (np.zeros((1, 3)), [[1, 0, 1]]))
    with pytest.raises(ValueError, match="the same n"):
        g.product_distance(good, (np.zeros((1, 2)), np.ones((1, 2))))


def test_an_unknown_form_of_covariances_raises():
    with pytest.raises(ValueError, match="covariance_type"):
        g.unembed(np.zeros(6), covariance_type="diagonal")


def test_ground_distances_are_equal_by_value():
    learned = g.GroundDistance(matrix=2 * np.eye(3))
    assert learned == g.GroundDistance(matrix=np.diag([2, 2, 2]))
    assert learned != g.GroundDistance() == g.GroundDistance("spd")
    assert g.GroundDistance("product") == g.GroundDistance("product", 0.4)
    assert g.GroundDistance("product", 1) != g.GroundDistance()


@pytest.mark.parametrize("size", [1e-9, 1, 8])
def test_affine_exp_is_scipys_in_any_batch(rng, size):
    logs = np.triu(rng.normal(size=(700, 5, 5))) * size * rng.random((700, 1, 1))
    logs[:, -1] = 0
    found = g.affine_exp(logs)
    largest = np.abs(found).max(axis=(1, 2), keepdims=True)
    assert_allclose(found / largest, linalg.expm(logs) / largest, atol=1e-12)
    assert np.array_equal(g.affine_exp(logs[-1]), found[-1])


def test_affine_exp_keeps_small_deviations_beside_a_far_mean():
    mean, variances = np.array([1e9, -3.0]), np.array([1e-12, 1e4])
    vector = g.embed(mean, np.diag(variances), "de")
    found_mean, found_covariance = g.unembed(vector, "de")
    assert_allclose(found_mean, mean, rtol=1e-12)
    assert_allclose(found_covariance.diagonal(), variances, rtol=1e-12)


def test_exponentials_refuse_bad_input():
    with pytest.raises(ValueError, match="finite"):
        g.unembed([0.0, np.nan, 0.0])
    with pytest.raises(ValueError, match="square"):
        g.affine_exp(np.zeros((2, 3)))
