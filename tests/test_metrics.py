import numpy as np
import pytest
from sklearn.metrics import average_precision_score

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
