"""Mean average precision, as retrieval and as PASCAL VOC 2007 define it."""

from typing import Any

import numpy as np
from sklearn.metrics import precision_recall_curve
from sklearn.utils import check_array

from skl2emg._compute import Array

__all__ = ["mean_average_precision", "voc_mean_average_precision"]


def mean_average_precision(distances: Array, labels: Any, query_labels: Any = None) -> float:
    """Return the mean, over queries, of the precision at each relevant image of the full ranking.

    Tied images all take the last of their ranks. Queries with no relevant image are left out.

    Parameters
    ----------
    distances : array of shape (n_queries, n_images)
        Smaller is closer.
    labels : array of shape (n_images,)
        An image is relevant to a query with the same label.
    query_labels : array of shape (n_queries,), optional
        Without them the matrix is square, and each image queries all the others.

    Returns
    -------
    float
        From 0 to 1.

    Examples
    --------
    >>> from skl2emg.metrics import mean_average_precision
    >>> mean_average_precision([[1, 2, 3, 4]], ["a", "b", "b", "a"], query_labels=["a"])
    0.75
    """
    distances, labels = check_array(distances), np.asarray(labels)
    queries = labels if query_labels is None else np.asarray(query_labels)
    if distances.shape != (len(queries), len(labels)):
        raise ValueError(
            f"Expected {len(queries)} x {len(labels)} distances; got {distances.shape}."
        )
    precisions = []
    for index, (row, label) in enumerate(zip(distances, queries)):
        others = np.arange(len(labels)) != (index if query_labels is None else -1)
        ranked, relevant = np.sort(row[others]), np.sort(row[others & (labels == label)])
        if len(relevant):
            hits, ranks = (
                np.searchsorted(among, relevant, "right") for among in (relevant, ranked)
            )
            precisions.append(np.mean(hits / ranks))
    if not precisions:
        raise ValueError("No query has a relevant image.")
    return float(np.mean(precisions))


def signed_labels(labels: Any) -> Array:
    """Return multi-label targets as 1, -1 and 0 for difficult. Without any -1, 0 means absent."""
    labels = np.asarray(labels)
    if not np.isin(labels, (-1, 0, 1)).all():
        raise ValueError("Labels must be 1 (present), -1 (absent) or 0 (difficult), or 1 and 0.")
    labels = labels.astype(int).reshape(len(labels), -1)
    return labels if (labels < 0).any() else 2 * labels - 1


def voc_mean_average_precision(y_true: Array, y_score: Array) -> float:
    """Return PASCAL VOC 2007's 11-point average precision, averaged over the classes.

    Parameters
    ----------
    y_true : array of shape (n_images, n_classes) or (n_images,)
        1 for present, -1 for absent, and 0 for "difficult", which counts neither way. In an array
        without any -1, 0 is absent.
    y_score : array of the same shape
        Higher is more likely present.

    Returns
    -------
    float
        From 0 to 1. Classes that are never present are left out.

    Examples
    --------
    >>> from skl2emg.metrics import voc_mean_average_precision
    >>> voc_mean_average_precision([0, 1, -1], [0.9, 0.8, 0.1])
    1.0
    """
    labels, scores = signed_labels(y_true), np.reshape(y_score, (len(y_score), -1))
    if labels.shape != scores.shape or labels.max() < 1:
        raise ValueError("y_true and y_score need the same shape, and something must be present.")
    averages = []
    for truth, score in zip(labels.T, scores.T):
        if truth.max() == 1:
            curve = precision_recall_curve(truth[truth != 0], score[truth != 0])
            precision, recall = curve[0][:-1], curve[1][:-1]
            averages.append(np.mean([precision[recall >= k / 10].max() for k in range(11)]))
    return float(np.mean(averages))
