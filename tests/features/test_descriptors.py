import pickle

import cv2
import joblib
import numpy as np
import oracles
import pipelines
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skimage import data
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline

import skl2emg as s
from skl2emg._engine import OpenItem
from skl2emg._engine._executor import Executor
from skl2emg.geometry import EMBEDDINGS, embed

pytestmark = pytest.mark.filterwarnings("ignore:logm result may be inaccurate")


def embedded(features, embedding="auto", size=16, step=2, normalize=False, **settings):
    gaussians = s.LocalGaussianExtractor(size, step, **settings).transform([features])
    return np.asarray(
        s.LogEuclideanEmbedder(embedding, normalize=normalize).transform(gaussians)[0]
    )


@pytest.mark.parametrize(
    ("size", "step"),
    [
        *[(16, 2), (16, 1), (20, 1), (2, 1)],  # Rows are subtracted.
        *[(16, 3), (7, 5), (15, 6), (16, 7)],  # Bands have two parts.
        *[(4, 2), (16, 4), (12, 6), (16, 8), (20, 10)],  # Layers are replaced.
        *[(8, 8), (5, 9)],  # Patches do not overlap.
    ],
)
@pytest.mark.parametrize("covariance_type", ["full", "diag"])
def test_moments_match_numpy(rng, size, step, covariance_type):
    features = rng.normal(3, [1, 2, 0.1], (37, 53, 3))
    features[5:17, 20:33, 1] = features[30, 2, 0] = np.nan
    item = s.LocalGaussianExtractor(size, step, covariance_type=covariance_type).transform(
        [features]
    )[0]
    means, covariances, centres = map(np.array, zip(*oracles.patch_gaussians(features, size, step)))
    assert_allclose(item.means, means, atol=1e-12)
    assert_allclose(
        item.covariances,
        covariances if covariance_type == "full" else covariances.diagonal(0, 1, 2),
        atol=1e-11,
    )
    assert_array_equal(item.positions, centres)
    assert_array_equal(item.scales, np.full(len(means), size))


def test_patches_are_listed_row_by_row_across_windows(rng):
    features = rng.random((400, 600, 1))
    item = s.LocalGaussianExtractor(4, 2).transform([features])[0]
    assert len(OpenItem(item.describe()).regions) > 3
    windows = np.lib.stride_tricks.sliding_window_view(features[..., 0], (4, 4))[::2, ::2]
    assert_allclose(item.means.ravel(), windows.mean(axis=(2, 3)).ravel())


def hard_image(photograph):
    """A photograph with flat, saturated, black and rank-deficient parts."""
    image = photograph.copy()
    image[:22, :22], image[:22, 22:44], image[38:, :22] = 255, 0, 90
    image[38:, 22:44] = np.arange(22) * 11
    image[38:, 55:] = np.indices((22, 22)).sum(axis=0) % 2 * 255
    return image


@pytest.mark.parametrize("embedding", EMBEDDINGS)
def test_descriptors_match_the_oracle(photograph, embedding):
    features = np.asarray(s.RawFeatureBank().fit_transform([hard_image(photograph)])[0])
    expected = [
        oracles.embed(m, c, embedding) for m, c, _ in oracles.patch_gaussians(features, 16, 6)
    ]
    assert_allclose(embedded(features, embedding, step=6), expected, atol=1e-3, rtol=1e-6)


@pytest.mark.parametrize("embedding", ["ie-left", "ie-right", "de", "covariance", "lovric-loge"])
@pytest.mark.parametrize(
    ("gain", "reg_covar"), [(1, 1e-6), (255, 1e-6), (1, 1e-11), (1e-4, 1e-6), (30, 1e-6)]
)
def test_descriptors_are_right_outside_the_fast_range(photograph, embedding, gain, reg_covar):
    features = gain * np.asarray(
        s.RawFeatureBank().fit_transform([hard_image(photograph)])[0], float
    )
    means, covariances, _ = map(np.array, zip(*oracles.patch_gaussians(features, 16, 4, reg_covar)))
    found = embedded(features, embedding, step=4, reg_covar=reg_covar)
    # At a gain of 255, DE-LogE has entries of 1,000, which the oracle itself holds only to 1e-5.
    atol = 0.03 if (embedding, gain) == ("de", 255) else 1e-3
    assert_allclose(found, embed(means, covariances, embedding), atol=atol)


@pytest.mark.parametrize("n", [1, 2, 3, 30])
@pytest.mark.parametrize("embedding", ["ie-left", "ie-right", "de", "covariance"])
def test_any_number_of_features_even_more_than_pixels(rng, n, embedding):
    features = rng.random((9, 12, n))
    expected = [
        oracles.embed(m, c, embedding) for m, c, _ in oracles.patch_gaussians(features, 4, 4)
    ]
    assert_allclose(embedded(features, embedding, 4, 4), expected, atol=1e-3, rtol=1e-6)


def test_diagonal_embedding_and_normalisation(rng):
    features = rng.normal(0.5, 1, (20, 24, 5))
    features[:16, :16, 0] = (
        np.indices((16, 16))[0] % 2 * 2 * np.sqrt((1 - 1e-6) * 255 / 256)
    )  # sigma = 1
    expected = np.array(
        [embed(m, np.diag(c)) for m, c, _ in oracles.patch_gaussians(features, 16, 2)]
    )
    assert_allclose(embedded(features, covariance_type="diag"), expected, atol=1e-5)
    roots = np.sign(expected) * np.sqrt(np.abs(expected))
    normalised = embedded(features, normalize=True, covariance_type="diag")
    assert_allclose(normalised, roots / np.linalg.norm(roots, axis=1, keepdims=True), atol=1e-3)
    with pytest.raises(ValueError, match='embedding="de"'):
        embedded(features, "ie-left", covariance_type="diag")


def test_several_patch_sizes_are_listed_in_turn(rng):
    features = rng.random((30, 34, 2))
    assert_allclose(
        embedded(features, size=(8, 12)),
        np.r_[embedded(features, size=8), embedded(features, size=12)],
    )


def test_l2emg_diag(photograph):
    steps = (
        s.RawFeatureBank("sift"),
        s.DescriptorPCA(64),
        s.LocalGaussianExtractor(covariance_type="diag"),
    )
    pipeline = make_pipeline(*steps, s.LogEuclideanEmbedder())
    descriptors = pipeline.fit_transform([photograph])[0]
    levels = pipeline[:2].transform([photograph])[0].levels
    assert [level.shape for level in levels] == [(60 - 3 * n, 77 - 3 * n, 64) for n in (2, 3, 4, 6)]
    expected = [
        embed(m, np.diag(c))
        for level in levels
        for m, c, _ in oracles.patch_gaussians(level, 16, 2)
    ]
    assert_allclose(np.asarray(descriptors), expected, atol=1e-4)
    assert_array_equal(descriptors.positions[0], [10.5, 10.5])


@pytest.mark.parametrize("whiten", [False, True])
def test_pca_scale_multiplies_the_output(rng, whiten):
    points = [rng.random((50, 6))]
    plain = s.DescriptorPCA(3, whiten=whiten).fit_transform(points)[0]
    scaled = s.DescriptorPCA(3, whiten=whiten, scale=20).fit_transform(points)[0]
    assert_allclose(np.asarray(scaled), 20 * np.asarray(plain), atol=1e-4)


@pytest.mark.parametrize("whiten", [False, True])
def test_pca_matches_scikit_learn(rng, whiten):
    points = rng.normal(size=(400, 6)) @ rng.normal(size=(6, 6)) + 60000
    found = np.asarray(s.DescriptorPCA(3, whiten=whiten).fit_transform([points])[0])
    assert_allclose(
        found, PCA(3, whiten=whiten, svd_solver="full").fit_transform(points), atol=1e-4
    )


@pytest.mark.parametrize("size", [5, 600, None])
def test_a_sample_holds_distinct_descriptors_of_the_image(photograph, size):
    item = make_pipeline(*pipelines.descriptor_steps(step=2)).fit_transform([photograph])[0]
    everything, sample = np.asarray(item), Executor().sample([item], size, 0)[0]
    gaps = np.abs(sample[:, None, :24] - everything[:, :24]).max(axis=2)
    assert gaps.min(axis=1).max() < 1e-4
    assert len(set(gaps.argmin(axis=1))) == (size or len(item))


def test_items_are_snapshots_that_pickle_and_hash(photograph):
    pipeline = make_pipeline(*pipelines.descriptor_steps(), s.DescriptorPCA(5))
    item = pipeline.fit_transform([photograph])[0]
    before, digest = np.asarray(item), joblib.hash(item)
    pipeline[-1].components_[:] = 0
    pipeline.set_params(localgaussianextractor__patch_size=8).fit([photograph.T])
    assert_array_equal(np.asarray(item), before)
    assert_array_equal(np.asarray(pickle.loads(pickle.dumps(item))), before)
    assert joblib.hash(item) == digest
    assert item in {item}


def test_a_missing_step_is_named(photograph):
    maps = s.RawFeatureBank().fit_transform([photograph])
    with pytest.raises(TypeError, match="LocalGaussianExtractor"):
        np.asarray(maps)
    with pytest.raises(TypeError, match="LocalGaussianExtractor"):
        s.LogEuclideanEmbedder().transform(maps)
    with pytest.raises(TypeError, match="LogEuclideanEmbedder"):
        s.FisherVectorEncoder().fit(s.LocalGaussianExtractor().transform(maps))
    with pytest.raises(TypeError, match="FisherVectorEncoder"):
        s.SpatialPyramidPooler().transform(maps)
    with pytest.raises(TypeError, match="MixtureExtractor"):
        s.SREMDKernel().fit(maps)


def test_keypoints_on_the_grid_give_the_dense_descriptors(colour):
    dense = make_pipeline(*pipelines.descriptor_steps()).fit_transform([colour])[0]
    chosen = [20, 37, 90]
    keypoints = [cv2.KeyPoint(column, row, 1) for row, column in dense.positions[chosen].tolist()]
    extractor = s.KeypointDescriptorExtractor(
        "l2emg", patch_size=16, magnification=None, normalize=False, reg_covar=1e-6
    )
    kept, found = extractor.compute(colour[..., ::-1], keypoints)
    assert list(kept) == keypoints
    assert_allclose(found, np.asarray(dense)[chosen], atol=1e-3)
    assert extractor.compute(colour, [])[1].shape == (0, 171)


def test_keypoints_match_across_rotation_and_scale():
    image = data.camera()[60:316, 140:396]
    warp = cv2.getRotationMatrix2D((128, 128), 35, 0.8)
    (k1, d1), (k2, d2) = (
        s.KeypointDescriptorExtractor().compute(view, cv2.SIFT_create(200).detect(view))
        for view in (image, cv2.warpAffine(image, warp, (256, 256)))
    )
    matches = sorted(
        cv2.BFMatcher(cv2.NORM_L2, True).match(d1, d2), key=lambda match: match.distance
    )[:40]
    errors = [np.linalg.norm(warp @ [*k1[m.queryIdx].pt, 1] - k2[m.trainIdx].pt) for m in matches]
    assert np.mean(np.array(errors) < 3) > 0.9
