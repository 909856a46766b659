import matplotlib.pyplot as plt
import numpy as np
import pipelines
import pytest
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC

import skl2emg as s

plt.switch_backend("agg")


@pytest.fixture(autouse=True)
def draw_and_close():
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


@pytest.mark.parametrize("n_tiles", [16, 24])
@pytest.mark.parametrize("pooled", [False, True])
def test_evidence_sums_to_the_score_and_lies_on_the_class(textures, n_tiles, pooled):
    tiles, y = textures
    model = pipelines.fisher(LinearSVC()).set_params(
        **({} if pooled else {"spatialpyramidpooler": "passthrough"})
    )
    model = make_pipeline(*(step for _, step in model.steps if step != "passthrough")).fit(
        tiles[:n_tiles], y[:n_tiles]
    )
    image = np.hstack([tiles[1][:, :32], tiles[9][:, :32]])
    evidence = s.class_evidence(model, image, "grass")
    column = min(1, len(model[-1].coef_) - 1)
    score = (
        np.atleast_1d(model.decision_function([image])[0])[column] - model[-1].intercept_[column]
    )
    assert evidence.sum() == pytest.approx(score, abs=1e-3)
    assert evidence[:, 32:].sum() > evidence[:, :32].sum()


def test_evidence_of_the_preset_and_of_other_models(textures):
    tiles, y = textures
    model, image = s.L2EMGClassifier().fit(tiles, y), np.hstack([tiles[1], tiles[9]])
    evidence = s.plotting.plot_evidence(model, image, "brick").images[-1].get_array()
    assert evidence.sum() == pytest.approx(model.decision_function([image])[0, 0], abs=1e-3)
    assert evidence[:, :64].sum() > evidence[:, 64:].sum()
    with pytest.raises(TypeError, match="FisherVectorEncoder"):
        s.class_evidence(pipelines.matching(SVC(kernel="precomputed")).fit(tiles, y), image)


def test_cues_and_descriptors(colour):
    axes = s.plotting.plot_cues(s.RawFeatureBank(["intensity", "bands"]).fit_transform([colour])[0])
    assert [ax.get_title() for ax in axes] == ["intensity", "bands 0", "bands 1", "bands 2"]
    masked = np.ma.masked_array(colour, np.indices(colour.shape)[1] > 60)
    ax = plt.gca()
    assert (
        s.plotting.plot_descriptors(
            make_pipeline(*pipelines.descriptor_steps()).fit_transform([masked])[0], ax
        )
        is ax
    )
    assert_allclose(ax.images[-1].get_extent(), [5.5, 69.5, 53.5, 5.5])
    assert list(ax.images[-1].get_array()[0, [0, -1], 3]) == [1, 0]


def test_components_and_flows(colour, photograph):
    items = make_pipeline(*pipelines.descriptor_steps()).fit_transform([colour, photograph])
    extractor = s.MixtureExtractor(3).fit(items)
    distance = s.MixtureDistance().fit(mixtures := extractor.transform(items))
    tints = s.plotting.plot_components(extractor, items[0]).images[-1].get_array()
    assert len(np.unique(tints.reshape(-1, 4), axis=0)) == 3
    lines = s.plotting.plot_flow(extractor, distance, *items)[0].figure.artists
    flows = distance.plan(*mixtures)
    assert_allclose([line.get_linewidth() for line in lines], 20 * flows[flows > 0])


def test_neighbours(texture_files, textures):
    axes = s.plotting.plot_neighbors(
        s.ImageRetriever().fit(texture_files[0][:5]), textures[0][0], n_neighbors=2
    )
    assert [ax.get_title() for ax in axes[:2]] == ["query", "0"]
    with pytest.raises(ValueError, match="images="):
        s.plotting.plot_neighbors(
            s.ImageRetriever().fit(textures[0][:5]), textures[0][0], n_neighbors=2
        )
