"""Stacking images, and sharing their work, never shows in a result."""

import numpy as np
import pipelines
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skimage import data
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import skl2emg as s
from skl2emg._engine import Root, fit_pipelines, transform_pipelines
from skl2emg._features import Cues, Resize, _images
from skl2emg._io import as_sources

SCALES = {"scales": (1, 0.7), "mirror": True}
CHAINS = {
    "fisher": [*pipelines.descriptor_steps(step=2), s.FisherVectorEncoder(8, 12)],
    "soft": [*pipelines.descriptor_steps(), s.FisherVectorEncoder(8, 12, softness=3)],
    "views": [*pipelines.descriptor_steps(["lab", "l2ecm"], **SCALES), s.LLCEncoder(8)],
    "diagonal": [
        s.RawFeatureBank("sift"),
        s.DescriptorPCA(6),
        s.LocalGaussianExtractor(4, 3, covariance_type="diag"),
        s.LogEuclideanEmbedder(normalize=True),
        s.FisherVectorEncoder(3, None),
    ],
    "lbp": [s.DenseDescriptorExtractor("lbp", step=4), s.VQEncoder(8)],
    "scattered": [*pipelines.descriptor_steps(step=2), s.MixtureExtractor(1, max_descriptors=3)],
    "sampled": [*pipelines.descriptor_steps(step=2), s.MixtureExtractor(2, max_descriptors=60)],
}


@pytest.fixture(scope="module")
def thumbnails():
    """Tiles of two sizes, among them a masked one, a grey one and one of another type."""
    image = data.astronaut()
    tiles = [image[30 * k :][: 33 + 4 * (k % 2), 150:185] for k in range(12)]
    tiles[2] = np.ma.masked_greater(tiles[2], 200)
    tiles[4] = tiles[4][..., 0]
    tiles[6] = tiles[6] / 255
    return tiles


def rows(output):
    return [x.covariances if isinstance(x, s.Mixture) else x for x in output]


def build(steps):
    pooler = [] if isinstance(steps[-1], s.MixtureExtractor) else [s.SpatialPyramidPooler()]
    return make_pipeline(*clone(steps), *pooler)


@pytest.fixture
def calls(monkeypatch):
    """Count the calls of some methods."""
    counts = {}

    def count(kind, name):
        original = getattr(kind, name)
        counts[kind.__name__] = 0

        def counted(*arguments, **options):
            counts[kind.__name__] += 1
            return original(*arguments, **options)

        monkeypatch.setattr(kind, name, counted)

    count(_images.CheckedSource, "read")
    count(Resize, "compute")
    count(Cues, "compute")
    return counts


@pytest.mark.parametrize("name", CHAINS)
def test_an_image_gives_the_same_bits_alone_and_stacked(thumbnails, name):
    pipeline = build(CHAINS[name]).fit(thumbnails)
    for image, stacked in zip(thumbnails, rows(pipeline.transform(thumbnails))):
        assert_array_equal(rows(pipeline.transform([image]))[0], stacked)


def test_one_wide_map_does_not_change_the_others_in_its_stack(rng):
    maps = list(rng.random((4, 20, 22, 3)))
    maps[1] *= 1e4  # Too wide for sliding sums.
    pipeline = make_pipeline(
        s.LocalGaussianExtractor(8), s.LogEuclideanEmbedder(), s.MixtureExtractor(1)
    )
    for features, stacked in zip(maps, pipeline.fit_transform(maps)):
        assert_array_equal(pipeline.transform([features])[0].means, stacked.means)


def test_small_images_are_filtered_in_stacks(rng, calls):
    images = list(rng.integers(0, 256, (60, 32, 32), np.uint8))
    pipeline = pipelines.fisher(n_jobs=1).fit(images)
    calls["Cues"] = 0
    pipeline.transform(images)
    assert calls["Cues"] < len(images) / 5


def test_pipelines_share_decoding_resizing_and_cues(calls):
    sources = as_sources([data.camera(), data.brick()])
    several = [
        make_pipeline(
            s.RawFeatureBank(scales=(0.5, 0.25)),
            s.LocalGaussianExtractor(size, 4),
            s.LogEuclideanEmbedder(),
            s.MixtureExtractor(1),
        )
        for size in (8, 12, 16)
    ]
    once = {"CheckedSource": 2, "Resize": 4, "Cues": 4}
    fit_pipelines(several, sources)
    assert calls == once
    calls.update(dict.fromkeys(calls, 0))
    outputs = transform_pipelines(several, sources)
    assert calls == once
    for pipeline, output in zip(several, outputs):
        assert_allclose(rows(output), rows(clone(pipeline).fit_transform(sources)), atol=1e-7)


def test_pipelines_that_learn_twice_are_fitted_as_they_would_be_alone(thumbnails):
    several = [build(CHAINS[name]) for name in ("diagonal", "fisher")]
    several.append(make_pipeline(*clone(CHAINS["sampled"]), s.SREMDKernel()))
    fit_pipelines(several, thumbnails)
    for pipeline, output in zip(several, transform_pipelines(several, thumbnails)):
        # Descriptors that two pipelines share are computed densely, which rounds differently.
        assert_allclose(output, clone(pipeline).fit(thumbnails).transform(thumbnails), atol=1e-5)


def test_a_model_s_own_steps_still_refuse_a_small_image_and_a_user_s_are_checked_again(thumbnails):
    pipeline = build(CHAINS["sampled"]).fit(thumbnails)
    tiny = [np.zeros((3, 3), np.uint8)]
    with pytest.raises(ValueError, match="Image 0 is 3x3"):
        transform_pipelines([pipeline], tiny)
    with pytest.raises(ValueError, match="Image 0 is 3x3"):
        pipeline[:-1].transform(tiny)


def test_describing_decodes_nothing(texture_files, monkeypatch):
    pipeline = make_pipeline(*pipelines.descriptor_steps(**SCALES)).fit(texture_files[0])
    monkeypatch.setattr(Root, "_read", None)
    item = pipeline.transform(texture_files[0])[0]
    assert len(item) == len(item.positions) == len(item.scales) == 2 * (13 * 13 + 8 * 8)
