import numpy as np
import oracles
import pipelines
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.cluster import KMeans
from sklearn.kernel_approximation import AdditiveChi2Sampler
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import skl2emg as s
from skl2emg._encoding._diagonal import DiagonalModel, em_step


def blobs(rng, count, n_blobs=12, n=5, spread=4):
    centres, widths = rng.normal(7, spread, (n_blobs, n)), rng.uniform(0.3, 2, (n_blobs, n))
    which = rng.choice(n_blobs, count, p=rng.dirichlet(np.full(n_blobs, 5)))
    return centres[which] + widths[which] * rng.normal(size=(count, n))


def regions(positions, shape, levels):
    for rows, columns in levels:
        cells = np.floor((positions + 0.5) / shape * [rows, columns]) @ [columns, 1]
        yield from (cells == k for k in range(rows * columns))


@pytest.mark.parametrize("spread", [0.5, 12])  # Dense posteriors, then sparse ones.
@pytest.mark.parametrize("pca", [None, 4])
@pytest.mark.parametrize("variant", [{}, {"temperature": 3}, {"equalize": True}])
def test_fisher_vectors_match_the_formula(rng, spread, pca, variant):
    features = blobs(rng, 23 * 31, spread=spread).reshape(23, 31, 5)
    encoder = s.FisherVectorEncoder(12, pca, **variant).fit([features])
    features[:12, :16] = np.nan  # This empties a region.
    found = s.SpatialPyramidPooler([1, 2, (3, 1)]).transform(encoder.transform([features]))[0]
    valid = np.isfinite(features[..., 0])
    points = (
        features[valid]
        if pca is None
        else (features[valid] - encoder.pca_mean_) @ encoder.pca_axes_.T
    )
    vocabulary = encoder.weights_, encoder.means_, encoder.variances_
    parts = regions(np.argwhere(valid), (23, 31), [(1, 1), (2, 2), (3, 1)])
    expected = np.array(
        [oracles.fisher_vector(points[part], *vocabulary, **variant) for part in parts]
    )
    assert not expected[1].any()
    assert_allclose(found, expected.ravel() / np.linalg.norm(expected), atol=3e-4)


def test_a_large_sparse_vocabulary_matches_the_formula(rng):
    points = blobs(rng, 3000, n_blobs=150, n=8, spread=12)
    encoder = s.FisherVectorEncoder(150, None).fit([points])
    expected = oracles.fisher_vector(
        points[:500], encoder.weights_, encoder.means_, encoder.variances_
    )
    assert_allclose(np.asarray(encoder.transform([points[:500]])[0]), expected, atol=3e-4)


@pytest.mark.parametrize("temperature", [1, 30])  # Components are screened, and then they are not.
def test_statistics_keep_their_digits_with_sharp_components_and_mixed_parts(rng, temperature):
    means = rng.normal(size=(70, 37)) * np.geomspace(1, 1e-2, 37)
    variances = means.var(axis=0) * 10 ** rng.uniform(-3, 0, (70, 1))
    weights = rng.dirichlet(np.ones(70))
    labels = np.sort(rng.integers(0, 70, (2, 300)))
    points = np.float32(rng.normal(means[labels], np.sqrt(variances[labels])))
    parts = rng.choice([0, 1, 3], 300)
    model = DiagonalModel(weights, means, variances, temperature)
    found = model.empty_statistics(2, 4)
    model.accumulate(points, parts, found)
    d = points[:, :, None] - means
    scores = np.log(weights) - (d**2 / variances + np.log(variances)).sum(axis=-1) / 2
    posteriors = softmax(scores / temperature, axis=-1)
    terms = np.concatenate([d, d**2, np.ones_like(d[..., :1])], axis=-1)
    expected = np.einsum("np,ink,inkd->ipkd", np.eye(4)[parts], posteriors, terms)
    units = np.c_[np.sqrt(variances), variances, np.ones(70)]
    assert_allclose(found / units, expected / units, rtol=1e-4, atol=1e-3)


def test_a_descriptor_far_from_every_component_is_finite(rng):
    encoder = s.FisherVectorEncoder(3, None).fit([blobs(rng, 300)])
    far = np.full((1, 5), 1e6)
    expected = oracles.fisher_vector(far, encoder.weights_, encoder.means_, encoder.variances_)
    assert_allclose(np.asarray(encoder.transform([far])[0]), expected, atol=1e-5)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("spread", [0.5, 12])
def test_em_matches_scikit_learn_from_the_same_start(rng, spread):
    points = blobs(rng, 3000, spread=spread) - 7
    start = rng.dirichlet(np.full(12, 9)), points[:12], rng.uniform(1, 3, (12, 5))
    theirs = GaussianMixture(12, covariance_type="diag", reg_covar=1e-3, max_iter=5, tol=0)
    theirs.set_params(weights_init=start[0], means_init=start[1], precisions_init=1 / start[2]).fit(
        points
    )
    model = DiagonalModel(*start)
    for _ in range(5):
        model, score = em_step(model, np.split(points.astype(np.float32), 2), 1e-3)
    assert score == pytest.approx(theirs.lower_bound_, rel=1e-5)
    assert_allclose(model.weights, theirs.weights_, atol=1e-4)
    assert_allclose(model.means, theirs.means_, atol=2e-3)
    assert_allclose(model.variances, theirs.covariances_, rtol=2e-3)


def test_softness_follows_how_uniform_the_images_are(rng):
    centres = rng.normal(0, 5, (8, 1, 4))
    uniform = centres + rng.normal(size=(8, 200, 4))
    varied = rng.permutation(uniform.reshape(-1, 4)).reshape(8, 200, 4)
    assert not s.FisherVectorEncoder(8).fit(list(varied)).softness_.any()
    one_axis = varied + np.arange(8)[:, None, None] * [1, 0, 0, 0]
    one_axis[..., 0] -= varied[..., 0]
    assert list(s.FisherVectorEncoder(8, None).fit(list(one_axis)).softness_) == [0.8, 0, 0, 0]
    soft, sharp = (s.FisherVectorEncoder(8, softness=x).fit(list(uniform)) for x in ("auto", 0))
    assert soft.softness_.min() > 0
    assert (soft.variances_.mean(axis=0) > sharp.variances_.mean(axis=0)).all()


def test_vq_counts_nearest_words(rng):
    features = blobs(rng, 40 * 30).reshape(40, 30, 5)
    encoder = s.VQEncoder(600).fit([features])
    found = s.SpatialPyramidPooler([1, (1, 2)]).transform(encoder.transform([features]))[0]
    nearest = cdist(features.reshape(-1, 5), encoder.words_).argmin(axis=1)
    parts = regions(np.argwhere(np.ones((40, 30))), (40, 30), [(1, 1), (1, 2)])
    assert_allclose(
        found * 2400,
        np.concatenate([np.bincount(nearest[part], minlength=600) for part in parts]),
        atol=1e-3,
    )


def test_llc_matches_its_formula(rng):
    encoder = s.LLCEncoder(40).fit([blobs(rng, 900, n=8)])
    points, expected = blobs(rng, 50, n=8), np.zeros(40)
    for x in points:
        near = np.argsort(np.linalg.norm(encoder.words_ - x, axis=1))[:5]
        gram = (encoder.words_[near] - x) @ (encoder.words_[near] - x).T
        weights = np.linalg.solve(gram + 1e-4 * np.trace(gram) * np.eye(5), np.ones(5))
        expected[near] = np.maximum(expected[near], weights / weights.sum())
    assert_allclose(
        np.asarray(encoder.transform([points]))[0], expected / np.linalg.norm(expected), atol=1e-4
    )


def test_k_means_is_as_good_as_scikit_learns(rng):
    points = blobs(rng, 6000, n_blobs=40, n=10)
    inertia = cdist(points, s.VQEncoder(60).fit([points]).words_, "sqeuclidean").min(axis=1).sum()
    assert inertia < 1.03 * KMeans(60, random_state=0).fit(points).inertia_


@pytest.mark.parametrize("encoder", [s.FisherVectorEncoder(5), s.VQEncoder(5), s.LLCEncoder(5)])
def test_flat_images_and_too_few_descriptors(encoder):
    pipeline = make_pipeline(*pipelines.descriptor_steps(), encoder, s.SpatialPyramidPooler())
    assert np.isfinite(pipeline.fit_transform([np.zeros((40, 40)), np.zeros((32, 40))])).all()
    with pytest.raises(ValueError, match="at least as many"):
        pipeline.fit([np.zeros((16, 16))])


@pytest.mark.parametrize(
    "steps",
    [
        [*pipelines.descriptor_steps(), s.FisherVectorEncoder(4)],
        [
            s.DenseDescriptorExtractor(step=4),
            s.VQEncoder(32),
            s.SpatialPyramidPooler([1]),
            AdditiveChi2Sampler(),
        ],
        [s.DenseDescriptorExtractor("lbp", step=4), s.LLCEncoder(32), s.SpatialPyramidPooler([1])],
    ],
)
def test_encoders_classify_with_and_without_a_pooler(textures, steps):
    assert cross_val_score(make_pipeline(*steps, LinearSVC(C=10)), *textures, cv=2).mean() > 0.85


def test_codes_pool_the_same_in_any_container(rng):
    sets = [blobs(rng, 90), blobs(rng, 70)]
    codes = s.FisherVectorEncoder(3).fit_transform(sets)
    assert len(codes[0]) == 30
    assert_array_equal(np.asarray(list(codes)), np.asarray(codes))
    assert_array_equal(s.SpatialPyramidPooler([1]).transform(codes), np.asarray(codes))
    with pytest.raises(ValueError, match=r"levels=\(1,\)"):
        s.SpatialPyramidPooler().transform(codes)
    with pytest.raises(ValueError, match="Item 1 has 4 features"):
        s.FisherVectorEncoder(3).fit([sets[0], sets[1][:, :4]])


def test_one_wide_axis_does_not_blur_the_others(rng):
    points = rng.normal(0, [100, 0.1, 0.3], (4000, 3))
    encoder = s.FisherVectorEncoder(1, None, softness=0).fit([points])
    assert_allclose(encoder.variances_[0], points.var(axis=0), rtol=0.15)


@pytest.mark.parametrize("n_train", [1, 2])
def test_a_few_small_images_still_teach_the_classes(n_train):
    tiles, y = (np.array(part)[::8] for part in s.datasets.load_textures(32))
    train, test = next(s.PerClassSplit(n_train).split(tiles, y))
    coding = s.FisherVectorEncoder(), s.SpatialPyramidPooler(), LinearSVC()
    model = make_pipeline(*pipelines.descriptor_steps(step=2), *coding).fit(tiles[train], y[train])
    assert model.score(tiles[test], y[test]) > 0.75
