"""The weights and the groups of training images."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sklearn.utils import check_array, column_or_1d

from skl2emg._compute import FloatArray, IntArray
from skl2emg._io import Source
from skl2emg._models._ridge import Problem


def check_weights(sample_weight: Any, n_images: int) -> FloatArray:
    """Return a weight for each image."""
    if sample_weight is None:
        return np.ones(n_images)
    weights = np.asarray(sample_weight, float)
    if weights.shape not in ((), (n_images,)):
        raise ValueError(
            f"sample_weight must have one number for each of {n_images} images; got the shape "
            f"{weights.shape}."
        )
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
        raise ValueError("sample_weight must be finite, not negative, and not all zero.")
    return np.broadcast_to(weights, n_images)


def check_groups(groups: Any, weights: FloatArray) -> IntArray:
    """Return the number of each image's group. Without groups, each image is its own."""
    if groups is None:
        numbers = np.arange(len(weights))
    else:
        groups = column_or_1d(check_array(groups, ensure_2d=False, dtype=None, input_name="groups"))
        if len(groups) != len(weights):
            raise ValueError(f"groups has {len(groups)} entries, for {len(weights)} images.")
        numbers = np.unique(groups, return_inverse=True)[1]
    if len(np.unique(numbers[weights > 0])) < 2:
        what = "images" if groups is None else "different groups"
        raise ValueError(f"Fitting needs at least two {what}, so that one can be held out.")
    return numbers


def fit_where_weighted(
    fit: Callable[[list[Source], Problem], FloatArray],
    predict: Callable[[list[Source]], FloatArray],
    sources: Sequence[Source],
    problem: Problem,
) -> FloatArray:
    """Fit as if the images of weight 0 were absent, and return a held-out row for every image.

    ``fit`` returns the rows of the images that it gets. The others were never seen, so their rows
    are plain predictions.
    """
    used = np.flatnonzero(problem.weights)
    unused = np.flatnonzero(problem.weights == 0)
    held_out = np.empty(problem.targets.shape)
    held_out[used] = fit([sources[index] for index in used.tolist()], problem.take(used))
    if len(unused) > 0:
        held_out[unused] = predict([sources[index] for index in unused.tolist()])
    return held_out
