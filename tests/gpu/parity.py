"""What a GPU must agree with the CPU on."""

import numpy as np
from numpy.testing import assert_allclose
from skimage import data
from sklearn.pipeline import make_pipeline

import skl2emg as s
from skl2emg._engine._executor import Executor
from skl2emg._features._cues import CUES


def same_values(steps, image, atol):
    items = make_pipeline(*steps).fit_transform([image])
    found, expected = (Executor(1, device=name).map(items)[0].values for name in ("cuda", "cpu"))
    assert_allclose(found, expected, atol=atol, rtol=1e-5)


def check(side, patch_size):
    """Compare every stage. Return a pipeline fitted on the GPU, images, and its output for them."""
    images = [data.astronaut()[k : k + side, 170 : 173 + side] for k in (20, 110, 200)]
    masked = np.ma.masked_array(images[0], np.indices(images[0].shape).sum(axis=0) < side // 2)
    same_values([s.RawFeatureBank(list(CUES), scales=(1, 0.8), mirror=True)], masked, 1e-5)
    large = np.tile(data.astronaut(), (2, 2, 1))
    same_values([s.RawFeatureBank("rgb", max_side=side)], large, 1e-5)
    for descriptor in ("sift", "rootsift", "hog", "lbp", "hist"):
        same_values([s.DenseDescriptorExtractor(descriptor, patch_size=8, step=4)], images[1], 1e-3)
    bank = s.RawFeatureBank(["intensity", "kirsch"] if side < 32 else "l2emg")
    gaussians = s.LocalGaussianExtractor(patch_size, 3)
    for embedding in s.geometry.EMBEDDINGS:
        same_values([bank, gaussians, s.LogEuclideanEmbedder(embedding)], masked, 1e-3)
    diagonal = s.LocalGaussianExtractor(patch_size, 3, covariance_type="diag")
    same_values(
        [bank, s.DescriptorPCA(2), diagonal, s.LogEuclideanEmbedder(normalize=True)],
        images[1],
        1e-3,
    )
    out_of_range = 1e4 + np.random.default_rng(0).random((side, side, 2))
    same_values([gaussians, s.LogEuclideanEmbedder()], out_of_range, 1e-3)
    # A stack with one such image is found out after its sums, and is computed again.
    maps = [out_of_range - 1e4, out_of_range]
    items = s.LogEuclideanEmbedder().transform(gaussians.transform(maps))
    codes = s.FisherVectorEncoder(1, 2, softness=0).fit_transform(items)
    found, expected = (
        s.SpatialPyramidPooler(device=name, n_jobs=1).transform(codes) for name in ("cuda", "cpu")
    )
    assert_allclose(found, expected, atol=3e-3)

    descriptors = make_pipeline(bank, gaussians, s.LogEuclideanEmbedder())
    items, settings = descriptors.fit_transform(images), {"device": "cuda", "n_jobs": 1}
    encoder = s.FisherVectorEncoder(3, 4, max_iter=3, tol=0, **settings).fit(items)
    reference = s.FisherVectorEncoder(3, 4, max_iter=3, tol=0).fit(items)
    assert_allclose(encoder.means_, reference.means_, atol=1e-2)
    for step in (s.VQEncoder(4, **settings), s.LLCEncoder(6, **settings)):
        found = np.asarray(step.fit_transform(items))
        assert_allclose(
            found, np.asarray(step.set_params(device="cpu").transform(items)), atol=1e-2
        )
    extractor = s.MixtureExtractor(1, pca_components=2, **settings)
    found = extractor.fit_transform(items)[0]
    assert_allclose(
        found.covariances,
        extractor.set_params(device="cpu").transform(items)[0].covariances,
        atol=1e-4,
    )
    pipeline = make_pipeline(
        *(step for _, step in descriptors.steps), encoder, s.SpatialPyramidPooler()
    )
    vectors = pipeline.transform(images)
    # cuBLAS chooses its order of summation by the size of a stack.
    assert_allclose(pipeline.transform(images[1:2]), vectors[1:2], atol=1e-4)
    return pipeline, images, vectors
