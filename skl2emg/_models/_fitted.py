"""What a fitted preset holds, and how that turns images into numbers.

Every prediction is ``intercept + sum(basis @ coefs.T)``, over a few feature sets. A set's basis is
either its features themselves, or their similarities to some training images, the landmarks.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.pipeline import Pipeline

from skl2emg._compute import FloatArray, IntArray
from skl2emg._engine import Executor, transform_pipelines
from skl2emg._io import Source
from skl2emg._mixtures import Mixture
from skl2emg._models._framing import Frame
from skl2emg.geometry import GroundDistance, embed

# Similarity is exp(-d^_POWER), for distances d whose mean is 1. A power of 1 does best with
# one label a class, and 2 with five or more. Any up to 2 gives a positive definite kernel.
_POWER = 1.5
# So many Gaussians make one task for a thread.
_GAUSSIANS_AT_ONCE = 32
# So many stay in cache as float64. A copy of all would take longer than an image does.
_COEFS_AT_ONCE = 2**16

Features = Mapping[str, FloatArray]
"""For each feature set, an array of shape (n_views, n_images, n_features)."""

Outputs = dict[str, list[Any]]
"""For each feature set and view, a row of features or a Gaussian for each window."""


def distances(
    first: FloatArray, second: FloatArray, second_squares: FloatArray | None = None
) -> FloatArray:
    """Return the Euclidean distances between two sets of rows that lie near the origin.

    ``second_squares`` are the squared lengths of the second set, if they are known.
    """
    squares = first @ second.T
    squares *= -2
    squares += np.vecdot(first, first)[:, None]
    squares += np.vecdot(second, second) if second_squares is None else second_squares
    return np.sqrt(np.maximum(squares, 0, out=squares), out=squares)


def similarities(
    first: FloatArray, second: FloatArray, second_squares: FloatArray | None = None
) -> FloatArray:
    """Return the (views, images, views, images) kernel of two stacks of standardised points."""
    n_features = first.shape[-1]
    kernel = distances(
        first.reshape(-1, n_features), second.reshape(-1, n_features), second_squares
    )
    kernel **= _POWER
    kernel *= -1
    return np.exp(kernel, out=kernel).reshape(*first.shape[:2], *second.shape[:2])


def similarity_gradient(point: FloatArray, landmarks: FloatArray, coefs: FloatArray) -> FloatArray:
    """Return the gradient at a point of its similarities to (m, n_features) landmarks @ coefs."""
    offsets = point - landmarks
    lengths = np.linalg.norm(offsets, axis=1)
    # The kernel is flat where a point meets a landmark.
    lengths = np.maximum(lengths, np.finfo(np.float32).eps)
    slopes = -_POWER * lengths ** (_POWER - 2) * np.exp(-(lengths**_POWER))
    return (coefs * slopes) @ offsets


@dataclass(frozen=True)
class FittedSet:
    """One feature set, fitted."""

    pipeline: Pipeline
    """From images to either rows of features, or mixtures of one Gaussian."""
    scales: tuple[float | None, ...]
    """For each view, the ``scales`` of the first step. None leaves them as they are."""
    landmarks: FloatArray | None = None
    """Standardised, of shape (n_views, n_landmarks, n_features). None for a linear kernel."""
    centre: FloatArray | float = 0.0
    unit: float = 1.0

    @property
    def has_views(self) -> bool:
        """Whether it sets the first step's ``scales``."""
        return self.scales != (None,)

    def view(self, index: int, least_scale: float = 0.0) -> Pipeline:
        """Return the pipeline of one view, which shrinks by no less than a factor."""
        scale = self.scales[index]
        if scale is None:
            return self.pipeline
        (name, step), *others = self.pipeline.steps
        first = copy(step)
        first.scales = max(scale, least_scale)
        return Pipeline([(name, first), *others])

    def first_views(self, n_views: int) -> "FittedSet":
        """Return this set with at most so many views."""
        landmarks = None if self.landmarks is None else self.landmarks[:n_views]
        return replace(self, scales=self.scales[:n_views], landmarks=landmarks)

    def standardised(self, features: FloatArray) -> FloatArray:
        """Move features to where the landmarks have a mean of 0 and a mean distance of 1."""
        return (features.astype(np.float64) - self.centre) / self.unit

    @cached_property
    def _wide_landmarks(self) -> tuple[FloatArray, FloatArray]:
        """The landmarks in float64, and their squared lengths. These take longer than an image."""
        landmarks = np.asarray(self.landmarks, np.float64)
        return landmarks, np.vecdot(landmarks, landmarks)

    def state(self) -> dict[str, Any]:
        """Return the fields, for a saved model."""
        return {one.name: getattr(self, one.name) for one in fields(self)}

    def similarities(self, features: FloatArray, n_views: int) -> FloatArray:
        """Return the (views, images, n_views, landmarks) kernel to the landmarks' first views."""
        landmarks, squares = self._wide_landmarks
        points = self.standardised(features)
        return similarities(points, landmarks[:n_views], squares[:n_views].ravel())

    def basis(self, features: FloatArray, width: int) -> FloatArray:
        """Return the (views, images, width) values that coefficients multiply."""
        if self.landmarks is None:
            return features
        kernel = self.similarities(features, width // self.landmarks.shape[1])
        return kernel.reshape(*features.shape[:2], width)


@dataclass(frozen=True)
class Head:
    """The regression on one blend of kernels. A model of colour images has another for grey."""

    blend: str
    weights: dict[str, float]
    """Of each kernel."""
    n_views: int
    """Of each training image."""
    coefs: dict[str, FloatArray]
    """For each feature set, of shape (n_scored_views, n_outputs, length of its basis)."""
    intercept: FloatArray
    dual: FloatArray
    """Of shape (n_views, n_landmarks, n_outputs)."""
    sharpness: float | None = None
    """For a classifier, the factor that turns scores into logits."""
    compared: tuple[str, ...] = ()
    """For a classifier, the feature sets by which an image is typical or not."""
    quantiles: FloatArray = field(default_factory=lambda: np.empty(0))
    """Of the held-out training images' distances to their nearest, which give those a unit."""
    strangeness: FloatArray = field(default_factory=lambda: np.empty(0))
    """Of each of those images, in ascending order."""

    def predict(self, sets: Mapping[str, FittedSet], features: Features) -> FloatArray:
        """Return the (n_images, n_outputs) values of the regression."""
        total = self.intercept
        for name, coefs in self.coefs.items():
            basis = sets[name].basis(features[name][: len(coefs)], coefs.shape[2])
            total = total + _wide_product(basis, coefs).sum(axis=0)
        return total


def _wide_product(basis: FloatArray, coefs: FloatArray) -> FloatArray:
    """Return ``basis @ coefs.mT`` in float64, whose sums do not depend on the size of the batch."""
    n_views, n_outputs, width = coefs.shape
    product = np.zeros((n_views, basis.shape[1], n_outputs))
    n_columns = max(_COEFS_AT_ONCE // n_outputs, 1)
    for first in range(0, width, n_columns):
        columns = slice(first, first + n_columns)
        product += basis[..., columns].astype(float) @ coefs[..., columns].astype(float).mT
    return product


def _embed(gaussians: Sequence[Mixture], *, has_views: bool) -> FloatArray:
    """Return vectors whose Euclidean distance is d(M), to which SR-EMD reduces for one Gaussian."""
    means = np.concatenate([gaussian.means for gaussian in gaussians])
    covariances = np.concatenate([gaussian.covariances for gaussian in gaussians])
    if has_views:
        return GroundDistance().prepare(means, covariances).points.astype(np.float32)
    # The same vectors. One for each image is not worth compiling the faster logarithm for.
    return embed(means, covariances, "lovric-loge").astype(np.float32)


def _as_rows(
    sets: Mapping[str, FittedSet], outputs: Outputs, executor: Executor
) -> dict[str, FloatArray]:
    """Return an (n_views, n_windows, n_features) array for each feature set."""
    rows = {}
    # Sixteen logarithms cost as much as one, so all the Gaussians of one size go together.
    alike: dict[tuple[int, bool], list[str]] = defaultdict(list)
    for name, views in outputs.items():
        if isinstance(views[0][0], Mixture):
            alike[views[0][0].means.size, sets[name].has_views].append(name)
        else:
            rows[name] = np.asarray(views[0])[None] if len(views) == 1 else np.array(views)
    for (_, has_views), names in alike.items():
        gaussians = [gaussian for name in names for view in outputs[name] for gaussian in view]
        firsts = range(0, len(gaussians), _GAUSSIANS_AT_ONCE)
        parts = [gaussians[first : first + _GAUSSIANS_AT_ONCE] for first in firsts]
        points = np.concatenate(executor.apply(partial(_embed, has_views=has_views), parts))
        for name in names:
            n_views = len(outputs[name])
            own, points = np.split(points, [n_views * len(outputs[name][0])])
            rows[name] = own.reshape(n_views, -1, own.shape[1])
    return {name: rows[name] for name in outputs}


def _transform_alike(
    sets: Mapping[str, FittedSet], windows: Sequence[Source], least_scale: float
) -> Outputs:
    pipelines = [
        one.view(index, least_scale) for one in sets.values() for index in range(len(one.scales))
    ]
    # One call lets the engine decode, resize and filter each image once.
    outputs = iter(transform_pipelines(pipelines, windows))
    return {name: [next(outputs) for _ in one.scales] for name, one in sets.items()}


def transform_views(sets: Mapping[str, FittedSet], frames: Sequence[Frame]) -> Outputs:
    """Take the windows of some images through the pipeline of every view."""
    windows = [window for frame in frames for window in frame.windows]
    least_scales = [frame.least_scale for frame in frames for _ in frame.windows]
    if len(set(least_scales)) == 1:
        return _transform_alike(sets, windows, least_scales[0])
    outputs: Outputs = {
        name: [[None] * len(windows) for _ in one.scales] for name, one in sets.items()
    }
    for some in partition(least_scales):
        alike = _transform_alike(sets, [windows[index] for index in some], least_scales[some[0]])
        for view, values in zip(chain(*outputs.values()), chain(*alike.values())):
            for index, value in zip(some, values):
                view[index] = value
    return outputs


def as_features(
    sets: Mapping[str, FittedSet], outputs: Outputs, frames: Sequence[Frame], executor: Executor
) -> dict[str, FloatArray]:
    """Turn the pipelines' outputs into `Features`. Those of an image's windows are averaged."""
    features = _as_rows(sets, outputs, executor)
    counts = np.array([len(frame.windows) for frame in frames])
    if counts.max() > 1:
        for name, rows in features.items():
            features[name] = np.add.reduceat(rows, counts.cumsum() - counts, axis=1)
            features[name] /= counts[:, None]
    return features


def describe(
    sets: Mapping[str, FittedSet], frames: Sequence[Frame], executor: Executor
) -> dict[str, FloatArray]:
    """Return the `Features` of some images."""
    return as_features(sets, transform_views(sets, frames), frames, executor)


def partition(keys: ArrayLike) -> list[IntArray]:
    """Return the indices of each distinct key."""
    return [np.flatnonzero(np.equal(keys, key)) for key in np.unique(keys)]
