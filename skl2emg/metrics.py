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
    """Score how well distances rank the images of a query's own class first.

    For each query, all the images are ranked by distance. An image is relevant if it has the
    query's label. The precision at a rank is the share of the images up to that rank that are
    relevant. It is averaged over the ranks of the relevant images, and then over the queries, which
    gives the mean average precision (mAP).

    Images at the same distance all take the last of their ranks. A query without any relevant image
    is left out.

    Parameters
    ----------
    distances : array of shape (n_queries, n_images)
        The distance from each query to each image. Smaller means more alike.
    labels : array of shape (n_images,)
        The class of each image.
    query_labels : array of shape (n_queries,), optional
        The class of each query. By default the queries are the images themselves, so ``distances``
        must be square. An image is then left out of its own ranking.

    Returns
    -------
    float
        The mAP, from 0 to 1. It is 1 if the relevant images always come first.

    See Also
    --------
    skl2emg.ImageRetriever.pairwise_distances : Gives the distances.

    Examples
    --------
    The relevant images come first and fourth, so the precisions are 1/1 and 2/4.

    >>> from skl2emg.metrics import mean_average_precision
    >>> mean_average_precision([[1, 2, 3, 4]], ["a", "b", "b", "a"], query_labels=["a"])
    0.75
    """
    matrix = check_array(distances)
    indexed = np.asarray(labels)
    queries = indexed if query_labels is None else np.asarray(query_labels)
    if matrix.shape != (len(queries), len(indexed)):
        raise ValueError(
            f"distances has shape {matrix.shape}, but the labels are of {len(queries)} queries and "
            f"{len(indexed)} images. If the queries are other images, pass their query_labels."
        )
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
        raise ValueError(
            "No query has the same label as another image, so there is no ranking to score."
        )
    return float(np.mean(precisions))


def _peaks_on_diagonal(matrix: Array) -> bool:
    """Tell whether a square matrix looks like a kernel with a unit diagonal.

    Callers often fill the diagonal of true distances with a large number, so only 1 counts.
    """
    unit_diagonal = np.allclose(matrix.diagonal(), 1)
    return bool(unit_diagonal and matrix.min() < 1 and np.isclose(matrix.max(), 1))


def voc_mean_average_precision(y_true: ArrayLike, y_score: ArrayLike) -> float:
    """Score multi-label predictions by mean average precision, as PASCAL VOC 2007 defines it.

    For each class, the images are ranked by their scores. The best precision that reaches each of
    the 11 recalls 0, 0.1, ..., 1 is averaged. The result is the mean of that over the classes.

    Parameters
    ----------
    y_true : array of shape (n_images, n_classes) or (n_images,)
        1 where a class is present, and -1 where it is absent. 0 marks it as "difficult", which
        counts neither way. If the array holds no -1, then 0 means absent.
    y_score : array of shape (n_images, n_classes) or (n_images,)
        The predicted scores. Higher means that the class is more likely to be present.

    Returns
    -------
    float
        The mean average precision, from 0 to 1. A class that is never present is left out.

    See Also
    --------
    skl2emg.MultiLabelClassifier : Trains on the same labels.

    Examples
    --------
    The first image is difficult, so its high score is no mistake.

    >>> from skl2emg.metrics import voc_mean_average_precision
    >>> voc_mean_average_precision([0, 1, -1], [0.9, 0.8, 0.1])
    1.0
    """
    labels = signed_labels(y_true)
    scores = np.asarray(y_score)
    scores = scores.reshape(len(scores), -1)
    if labels.shape != scores.shape:
        raise ValueError(f"y_true has shape {labels.shape}, but y_score has shape {scores.shape}.")
    if labels.max() < 1:
        raise ValueError("y_true holds no 1, so no class is present and there is nothing to score.")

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
    """Score anomaly maps by the area under the ROC curve of all their pixels.

    The area is the chance that a defective pixel scores higher than a good one, with ties counting
    half. It is computed exactly, over all the images together. The memory that it needs grows only
    with the number of defective pixels.

    Parameters
    ----------
    masks : list of arrays, paths or None
        The true defects of each image, as a mask that is not zero on them. None stands for an image
        without defects.
    maps : list of arrays of shape (height, width)
        The anomaly map of each image, of the same size as its mask. Higher values mean stranger
        pixels. Pixels that are NaN or masked are left out.

    Returns
    -------
    float
        The area, from 0 to 1. A perfect map gives 1, and guessing gives 0.5.

    See Also
    --------
    per_region_overlap : Counts a small defect as much as a large one.
    skl2emg.DefectDetector.anomaly_maps : Gives the maps.

    Examples
    --------
    The one defective pixel scores 0.7, which is higher than three of the four good pixels.

    >>> from skl2emg.metrics import pixel_auroc
    >>> masks = [[[0, 1], [0, 0]], None]
    >>> maps = [[[0.1, 0.7], [0.2, 0.3]], [[0.9]]]
    >>> pixel_auroc(masks, maps)
    0.75
    """
    images = _paired(masks, maps)
    scores = [image.scores[image.defective] for image in _annotated(images)]
    return float(_detected_shares(np.concatenate(scores), images, 1.0).mean())


def per_region_overlap(
    masks: Iterable[Any], maps: Iterable[ArrayLike], max_false_positive_rate: float = 0.3
) -> float:
    """Score anomaly maps by how much of each defect they find, whatever its size.

    A region is one connected defect, where pixels that touch at a corner count as connected. At a
    given threshold, the overlap of a region is the share of its pixels that are flagged. That is
    averaged over all the regions of all the images, and plotted against the share of the good
    pixels that are flagged. The result is the area under this curve (AUPRO), computed at every
    threshold and scaled so that a perfect map gives 1.

    Parameters
    ----------
    masks : list of arrays, paths or None
        The true defects of each image, as a mask that is not zero on them. None stands for an image
        without defects.
    maps : list of arrays of shape (height, width)
        The anomaly map of each image, of the same size as its mask. Higher values mean stranger
        pixels. Pixels that are NaN or masked are left out.
    max_false_positive_rate : float, default=0.3
        The share of flagged good pixels at which the curve ends. It must be above 0, and at most 1.

    Returns
    -------
    float
        The scaled area, from 0 to 1. Guessing gives half of ``max_false_positive_rate``.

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
