"""What a fitted preset holds, and how that turns images into numbers.

Every prediction is ``intercept + sum(basis @ coefs.T)``, over a few feature sets. A set's basis is
either its features themselves, or their similarities to some training images, the landmarks.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike
from sklearn.pipeline import Pipeline

from skl2emg._compute import FloatArray, IntArray
from skl2emg._engine import Executor, transform_pipelines
from skl2emg._mixtures import Mixture
from skl2emg._models._framing import Frame
from skl2emg.geometry import GroundDistance

# Similarity is exp(-d^_POWER), for distances d whose mean is 1. A power of 1 does best with
# one label a class, and 2 with five or more. Any up to 2 gives a positive definite kernel.
_POWER = 1.5
# So many Gaussians make one task for a thread.
_GAUSSIANS_AT_ONCE = 64

Features = Mapping[str, FloatArray]
"""For each feature set, an array of shape (n_views, n_images, n_features)."""


def distances(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the Euclidean distances between two sets of rows that lie near the origin."""
    squares = first @ second.T
    squares *= -2
    squares += np.vecdot(first, first)[:, None]
    squares += np.vecdot(second, second)
    return np.sqrt(np.maximum(squares, 0, out=squares), out=squares)


def similarities(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the (views, images, views, images) kernel of two stacks of standardised points."""
    n_features = first.shape[-1]
    kernel = distances(first.reshape(-1, n_features), second.reshape(-1, n_features))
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

    def similarities(self, features: FloatArray, n_views: int) -> FloatArray:
        """Return the (views, images, n_views, landmarks) kernel to the landmarks' first views."""
        landmarks = np.asarray(self.landmarks)[:n_views].astype(np.float64)
        return similarities(self.standardised(features), landmarks)

    def basis(self, features: FloatArray, width: int) -> FloatArray:
        """Return the (views, images, width) values that coefficients multiply.

        They are float64, in which sums do not depend on the size of the batch.
        """
        if self.landmarks is None:
            return features.astype(np.float64)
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
            total = total + (basis @ coefs.mT).sum(axis=0)
        return total


def _embed(gaussians: Sequence[Mixture]) -> FloatArray:
    """Return vectors whose Euclidean distance is d(M), to which SR-EMD reduces for one Gaussian."""
    means = np.concatenate([gaussian.means for gaussian in gaussians])
    covariances = np.concatenate([gaussian.covariances for gaussian in gaussians])
    return GroundDistance().prepare(means, covariances).points.astype(np.float32)


def _as_rows(output: Sequence[Mixture] | FloatArray, executor: Executor) -> FloatArray:
    if not isinstance(output, list):
        return np.asarray(output)
    firsts = range(0, len(output), _GAUSSIANS_AT_ONCE)
    parts = [output[first : first + _GAUSSIANS_AT_ONCE] for first in firsts]
    return np.concatenate(executor.apply(_embed, parts))


def _describe_alike(
    sets: Mapping[str, FittedSet], frames: Sequence[Frame], executor: Executor
) -> dict[str, FloatArray]:
    """Describe images that have the same ``least_scale``."""
    windows = [window for frame in frames for window in frame.windows]
    pipelines = [
        one.view(index, frames[0].least_scale)
        for one in sets.values()
        for index in range(len(one.scales))
    ]
    # One call lets the engine decode, resize and filter each image once.
    outputs = iter(transform_pipelines(pipelines, windows))
    counts = np.array([len(frame.windows) for frame in frames])
    features = {}
    for name, one in sets.items():
        rows = np.stack([_as_rows(next(outputs), executor) for _ in one.scales])
        if len(windows) > len(frames):
            rows = np.add.reduceat(rows, counts.cumsum() - counts, axis=1)
            rows /= counts[:, None]
        features[name] = rows
    return features


def describe(
    sets: Mapping[str, FittedSet], frames: Sequence[Frame], executor: Executor
) -> dict[str, FloatArray]:
    """Return the `Features` of some images. Those of an image's windows are averaged."""
    members = partition([frame.least_scale for frame in frames])
    parts = [_describe_alike(sets, [frames[index] for index in some], executor) for some in members]
    if len(parts) == 1:
        return parts[0]
    as_given = np.argsort(np.concatenate(members))
    return {name: np.hstack([part[name] for part in parts])[:, as_given] for name in sets}


def partition(keys: ArrayLike) -> list[IntArray]:
    """Return the indices of each distinct key."""
    return [np.flatnonzero(np.equal(keys, key)) for key in np.unique(keys)]
