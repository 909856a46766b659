"""Scores for retrieval, for multi-label classification, and for maps of defects."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage
from sklearn.metrics import precision_recall_curve
from sklearn.utils import check_array

from skl2emg._compute import Array, BoolArray, FloatArray
from skl2emg._engine import signed_labels
from skl2emg._io import read_mask

__all__ = [
    "mean_average_precision",
    "per_region_overlap",
    "pixel_auroc",
    "voc_mean_average_precision",
]

# PASCAL VOC 2007 reads the precision at these recalls.
_VOC_RECALLS = np.arange(11) / 10
# Good pixels are sorted this many at a time, which bounds the memory.
_PIXELS_PER_SORT = 2**22
# Pixels that touch at a corner belong to one defect, as in MVTec AD's evaluation.
_EIGHT_NEIGHBOURS = np.ones((3, 3), bool)


def mean_average_precision(
    distances: ArrayLike, labels: ArrayLike, query_labels: ArrayLike | None = None
) -> float:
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

    See Also
    --------
    skl2emg.ImageRetriever.pairwise_distances : Gives the distances.

    Examples
    --------
    >>> from skl2emg.metrics import mean_average_precision
    >>> mean_average_precision([[1, 2, 3, 4]], ["a", "b", "b", "a"], query_labels=["a"])
    0.75
    """
    matrix = check_array(distances)
    indexed = np.asarray(labels)
    queries = indexed if query_labels is None else np.asarray(query_labels)
    if matrix.shape != (len(queries), len(indexed)):
        raise ValueError(f"Expected {len(queries)} x {len(indexed)} distances; got {matrix.shape}.")
    if query_labels is None and _peaks_on_diagonal(matrix):
        raise ValueError(
            "Every image is farthest from itself, so these are similarities, not distances. "
            "Negate them."
        )

    precisions = []
    for query, (row, label) in enumerate(zip(matrix, queries)):
        candidates = np.ones(len(indexed), bool)
        if query_labels is None:
            candidates[query] = False
        relevant = np.sort(row[candidates & (indexed == label)])
        if len(relevant):
            n_hits = np.searchsorted(relevant, relevant, "right")
            ranks = np.searchsorted(np.sort(row[candidates]), relevant, "right")
            precisions.append(np.mean(n_hits / ranks))
    if not precisions:
        raise ValueError("No query has a relevant image.")
    return float(np.mean(precisions))


def _peaks_on_diagonal(matrix: Array) -> bool:
    """Tell whether a square matrix looks like a kernel with a unit diagonal.

    Callers often fill the diagonal of true distances with a large number, so only 1 counts.
    """
    unit_diagonal = np.allclose(matrix.diagonal(), 1)
    return bool(unit_diagonal and matrix.min() < 1 and np.isclose(matrix.max(), 1))


def voc_mean_average_precision(y_true: ArrayLike, y_score: ArrayLike) -> float:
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

    See Also
    --------
    skl2emg.MultiLabelClassifier : Trains on the same labels.

    Examples
    --------
    >>> from skl2emg.metrics import voc_mean_average_precision
    >>> voc_mean_average_precision([0, 1, -1], [0.9, 0.8, 0.1])
    1.0
    """
    labels = signed_labels(y_true)
    scores = np.asarray(y_score)
    scores = scores.reshape(len(scores), -1)
    if labels.shape != scores.shape or labels.max() < 1:
        raise ValueError("y_true and y_score need the same shape, and something must be present.")

    averages = []
    for truth, score in zip(labels.T, scores.T):
        if truth.max() < 1:
            continue
        counted = truth != 0
        precision, recall, _ = precision_recall_curve(truth[counted], score[counted])
        # scikit-learn ends the curve with a precision of 1 that no threshold reaches.
        precision = precision[:-1]
        recall = recall[:-1]
        averages.append(np.mean([precision[recall >= level].max() for level in _VOC_RECALLS]))
    return float(np.mean(averages))


def pixel_auroc(masks: Iterable[Any], maps: Iterable[ArrayLike]) -> float:
    """Return the area under the ROC curve of all the pixels of all the images.

    It is the chance that a defective pixel scores higher than a good one, with ties counting half.
    The value is exact, and the memory grows with the defective pixels only.

    Parameters
    ----------
    masks : list of arrays, paths or None
        For each image, a mask that is not zero on its defects, or None if it has none.
    maps : list of arrays of shape (height, width)
        For each image, scores of its mask's size, higher where stranger. Pixels that are NaN or
        masked hold no data, and are left out.

    Returns
    -------
    float
        From 0 to 1; guessing gives 0.5.

    See Also
    --------
    per_region_overlap : Counts a small defect as much as a large one.

    Examples
    --------
    >>> from skl2emg.metrics import pixel_auroc
    >>> pixel_auroc([[[0, 1], [0, 0]], None], [[[0.1, 0.7], [0.2, 0.3]], [[0.9]]])
    0.75
    """
    images = _paired(masks, maps)
    scores = [image.scores[image.defective] for image in _annotated(images)]
    return float(_detected_shares(np.concatenate(scores), images, 1.0).mean())


def per_region_overlap(
    masks: Iterable[Any], maps: Iterable[ArrayLike], max_false_positive_rate: float = 0.3
) -> float:
    """Return the area under the per-region overlap curve (AUPRO), scaled to at most 1.

    A region is a connected defect, in which corners touch. At each threshold the overlap is the
    share of a region's pixels that are flagged, averaged over all the regions of all the images.
    It is integrated over the share of good pixels that are flagged, at every threshold.

    Parameters
    ----------
    masks, maps
        As in `pixel_auroc`.
    max_false_positive_rate : float, default=0.3
        Where the integral ends: above 0, and at most 1.

    Returns
    -------
    float
        From 0 to 1; guessing gives half of ``max_false_positive_rate``.

    See Also
    --------
    pixel_auroc : Counts every pixel alike, so that large defects dominate.

    References
    ----------
    Bergmann, Batzner, Fauser, Sattlegger and Steger, "The MVTec Anomaly Detection Dataset",
    IJCV, 2021.

    Examples
    --------
    The large defect is found, and the small one is missed:

    >>> from skl2emg.metrics import per_region_overlap
    >>> per_region_overlap([[[1, 1, 1, 0, 1]]], [[[9, 9, 9, 5, 0]]])
    0.5
    """
    if not 0 < max_false_positive_rate <= 1:
        raise ValueError(
            f"max_false_positive_rate must be above 0 and at most 1; got {max_false_positive_rate}."
        )
    images = _paired(masks, maps)
    scores = []
    weights = []
    for image in _annotated(images):
        regions = ndimage.label(image.mask, _EIGHT_NEIGHBOURS)[0][image.defective]
        scores.append(image.scores[image.defective])
        weights.append(1 / np.bincount(regions)[regions])  # Each region weighs 1 in all.
    shares = _detected_shares(np.concatenate(scores), images, max_false_positive_rate)
    return float(np.average(shares, weights=np.concatenate(weights)))


class _Annotated(NamedTuple):
    """One image's (height, width) scores, its mask, and which pixels hold data."""

    scores: Array
    mask: BoolArray
    has_data: BoolArray

    @property
    def defective(self) -> BoolArray:
        return self.mask & self.has_data

    @property
    def good(self) -> BoolArray:
        return ~self.mask & self.has_data


def _paired(masks: Iterable[Any], maps: Iterable[ArrayLike]) -> list[tuple[Any, ArrayLike]]:
    masks = list(masks)
    maps = list(maps)
    if len(masks) != len(maps) or not masks:
        raise ValueError(
            f"Expected one mask for each map, and at least one; got {len(masks)} and {len(maps)}."
        )
    return list(zip(masks, maps))


def _annotated(images: list[tuple[Any, ArrayLike]]) -> Iterator[_Annotated]:
    """Read the images one at a time."""
    for index, (mask, anomaly_map) in enumerate(images):
        scores = np.ma.getdata(anomaly_map)
        if scores.ndim != 2:
            raise ValueError(
                f"Map {index} has shape {scores.shape}, not (height, width). If this is one "
                "image, wrap its mask and its map in lists."
            )
        has_data = ~(np.isnan(scores) | np.ma.getmask(anomaly_map))
        yield _Annotated(scores, _read_mask(mask, f"Mask {index}", scores.shape), has_data)


def _read_mask(mask: Any, name: str, shape: tuple[int, ...]) -> BoolArray:
    if mask is None:
        return np.zeros(shape, bool)
    inside = read_mask(mask, name)
    if inside.shape != shape:
        raise ValueError(f"{name} has shape {inside.shape}, but its map has shape {shape}.")
    return inside


def _sorted_good_scores(images: list[tuple[Any, ArrayLike]], size: int) -> Iterator[Array]:
    """Yield the scores of the good pixels, in sorted batches of about ``size``."""
    waiting = []
    n_waiting = 0
    for count, image in enumerate(_annotated(images), start=1):
        waiting.append(image.scores[image.good])
        n_waiting += len(waiting[-1])
        if n_waiting >= size or count == len(images):
            batch = np.concatenate(waiting)
            waiting = []
            n_waiting = 0
            batch.sort()
            yield batch


def _detected_shares(
    scores: Array, images: list[tuple[Any, ArrayLike]], max_rate: float
) -> FloatArray:
    """Return over what share of the false positive rates, up to ``max_rate``, a score is flagged.

    Both curves are weighted means of one curve for each defective pixel. That curve is 0 until all
    higher good pixels are flagged, rises in a line across the tied ones, and is 1 from then on.
    """
    if not len(scores):
        raise ValueError("The masks mark no defective pixel that holds data.")
    levels, level_of_score = np.unique(scores, return_inverse=True)
    n_good = 0
    n_higher = np.zeros(len(levels), np.int64)
    n_higher_or_tied = np.zeros(len(levels), np.int64)
    # Each batch costs a search for every level, so it should not be smaller than they are.
    for good in _sorted_good_scores(images, max(_PIXELS_PER_SORT, len(levels))):
        n_good += len(good)
        n_higher += len(good) - np.searchsorted(good, levels, "right")
        n_higher_or_tied += len(good) - np.searchsorted(good, levels, "left")
    if not n_good:
        raise ValueError("The masks leave no good pixel that holds data.")

    rise_start = np.minimum(n_higher / n_good, max_rate)
    rise_end = np.minimum(n_higher_or_tied / n_good, max_rate)
    slope = n_good / np.maximum(n_higher_or_tied - n_higher, 1)
    areas = slope * (rise_end - rise_start) ** 2 / 2 + (max_rate - rise_end)
    return areas[level_of_score] / max_rate
