import numpy as np
import pytest
from PIL import Image
from skimage.measure import label
from sklearn.metrics import average_precision_score, roc_auc_score

from skl2emg import metrics


def test_retrieval_precision_matches_scikit_learn(rng):
    labels, distances = rng.integers(0, 3, 30), rng.integers(0, 9, (30, 30))
    expected = [
        average_precision_score(np.delete(labels, k) == labels[k], -np.delete(distances[k], k))
        for k in range(30)
    ]
    assert metrics.mean_average_precision(distances, labels) == pytest.approx(np.mean(expected))


def test_voc_precision_uses_eleven_points_and_skips_the_difficult():
    truth, scores = np.array([1, 0, -1, 1, -1, -1, 1]), -np.arange(7.0)
    assert metrics.voc_mean_average_precision(truth, scores) == pytest.approx(
        (4 * 1 + 3 * 2 / 3 + 4 * 0.5) / 11
    )


def test_a_kernel_is_not_taken_for_distances():
    distances = np.abs(np.subtract.outer([0, 1, 5, 6], [0, 1, 5, 6]))
    with pytest.raises(ValueError, match="similarities"):
        metrics.mean_average_precision(np.exp(-distances), list("aabb"))
    assert metrics.mean_average_precision(distances + 99 * np.eye(4), list("aabb")) == 1


@pytest.fixture(params=[0, 3], ids=["ties", "few ties"])
def annotated(request, rng, monkeypatch):
    """Masks and maps of mixed sizes, with holes in the maps, that take several batches."""
    monkeypatch.setattr(metrics, "_PIXELS_PER_SORT", 100)
    masks = [rng.random((9, 14)) < 0.25, np.zeros((5, 6), bool), rng.random((17, 8)) < 0.1]
    maps = [(mask + rng.normal(size=mask.shape)).round(request.param) for mask in masks]
    for scores in maps:
        scores[rng.random(scores.shape) < 0.1] = np.nan
    return masks, maps


def test_pixel_auroc_matches_scikit_learn(annotated):
    truth, scores = (np.concatenate([part.ravel() for part in parts]) for parts in annotated)
    known = ~np.isnan(scores)
    expected = roc_auc_score(truth[known], scores[known])
    assert metrics.pixel_auroc(*annotated) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("limit", [0.01, 0.3, 1])
def test_region_overlap_matches_a_sweep_of_thresholds(annotated, limit):
    regions = []
    good = []
    for mask, scores in zip(*annotated):
        known = ~np.isnan(scores)
        numbers = label(mask, connectivity=2)
        regions += [scores[known & (numbers == k)] for k in np.unique(numbers[mask & known])]
        good.extend(scores[known & ~mask])
    thresholds = [np.inf, *np.unique(np.concatenate([good, *regions]))[::-1]]
    rates = [np.mean(np.array(good) >= t) for t in thresholds]
    overlaps = [np.mean([np.mean(region >= t) for region in regions]) for t in thresholds]
    grid = (np.arange(200_000) + 0.5) / 200_000 * limit
    expected = np.interp(grid, rates, overlaps).mean()
    assert metrics.per_region_overlap(*annotated, limit) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("metric", [metrics.pixel_auroc, metrics.per_region_overlap])
def test_masks_may_be_files_or_none_and_maps_may_be_masked(annotated, metric, tmp_path):
    masks, maps = annotated
    Image.fromarray(masks[0]).save(tmp_path / "mask.png")
    others = [tmp_path / "mask.png", None, 255 * masks[2].astype(np.uint8)]
    masked = (np.ma.array(np.nan_to_num(scores, nan=9), mask=np.isnan(scores)) for scores in maps)
    assert metric(others, masked) == metric(masks, maps)


@pytest.mark.parametrize(
    ("masks", "maps", "message"),
    [
        ([None], [np.ones((2, 3))], "no defective pixel"),
        ([np.ones((2, 3))], [np.ones((2, 3))], "no good pixel"),
        ([np.eye(2)], [np.ones((2, 3))], r"Mask 0 has shape \(2, 2\)"),
        ([None, None], [np.ones((2, 3))], "one mask for each map"),
        (np.eye(2), np.eye(2), "wrap"),
    ],
)
def test_maps_that_cannot_be_scored_are_refused(masks, maps, message):
    with pytest.raises(ValueError, match=message):
        metrics.pixel_auroc(masks, maps)
