"""The kernels that a preset blends. The solver sees only their values."""

from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np

from skl2emg._compute import FloatArray
from skl2emg._models._fitted import FittedSet, distances, similarities

# The mean distance is taken among about so many points.
_N_POINTS_FOR_UNIT = 512
# Features that vary by less than this share of their length are the same, up to rounding.
_SAME = 1e-5


class Kernel:
    """A similarity to the landmarks, which is about 1 between an image and itself."""

    feature_set: str
    """The name of the features that it compares."""
    landmarks: FloatArray
    """Of shape (n_views, n_landmarks, n_features)."""

    @property
    def n_views(self) -> int:
        """The number of views of each image."""
        return len(self.landmarks)

    @property
    def columns(self) -> slice:
        """Its part of the feature set's basis."""
        raise NotImplementedError

    def width(self, n_views: int) -> int:
        """Return the length of that whole basis, if so many views are used."""
        raise NotImplementedError

    def first_view(self) -> Self:
        """Return the same similarity, between images at their own scale only."""
        kernel = copy(self)
        kernel.landmarks = self.landmarks[:1]
        return kernel

    def gram(self, n_landmarks: int) -> FloatArray:
        """Return the (n_views, n, n_views, n) kernel among the first n landmarks."""
        raise NotImplementedError

    def rows(self, features: FloatArray) -> FloatArray:
        """Return the (n_images, n_landmarks) kernel of other images, in the first view."""
        raise NotImplementedError

    def coefficients(self, dual: FloatArray) -> FloatArray:
        """Turn (n_views, n_landmarks, n_outputs) dual coefficients into those of the basis."""
        raise NotImplementedError


class LinearKernel(Kernel):
    """The inner product, over the landmarks' total variance. It folds into coefficients."""

    def __init__(self, feature_set: str, columns: slice, features: FloatArray) -> None:
        self.feature_set = feature_set
        self._columns = columns
        self._width = features.shape[2]
        self.landmarks = features[..., columns]
        square_length = np.vecdot(self.landmarks, self.landmarks).mean(dtype=np.float64)
        mean = self.landmarks.mean(axis=(0, 1), dtype=np.float64)
        self._variance = float(square_length - mean @ mean)
        if self._variance <= _SAME * square_length:
            self._variance = float(square_length) or 1.0

    @property
    def columns(self) -> slice:
        return self._columns

    def width(self, n_views: int) -> int:
        return self._width

    def gram(self, n_landmarks: int) -> FloatArray:
        landmarks = self.landmarks[:, :n_landmarks]
        flat = landmarks.reshape(-1, landmarks.shape[-1])
        return (flat @ flat.T / self._variance).reshape(landmarks.shape[:2] * 2)

    def rows(self, features: FloatArray) -> FloatArray:
        return features[0, :, self.columns] @ self.landmarks[0].T / self._variance

    def coefficients(self, dual: FloatArray) -> FloatArray:
        scaled = (dual / self._variance).astype(self.landmarks.dtype)
        return (scaled.mT @ self.landmarks).sum(axis=0)


class DistanceKernel(Kernel):
    """A function that falls with the Euclidean distance. The model keeps its landmarks."""

    def __init__(self, feature_set: str, fitted: FittedSet) -> None:
        self.feature_set = feature_set
        self._fitted = fitted
        self.landmarks = np.asarray(fitted.landmarks, np.float32)

    @property
    def columns(self) -> slice:
        return slice(self.width(self.n_views))

    def width(self, n_views: int) -> int:
        return n_views * self.landmarks.shape[1]

    def gram(self, n_landmarks: int) -> FloatArray:
        landmarks = np.ascontiguousarray(self.landmarks[:, :n_landmarks])
        return similarities(landmarks, landmarks)

    def rows(self, features: FloatArray) -> FloatArray:
        points = self._fitted.standardised(features[:1]).astype(np.float32)
        return similarities(points, self.landmarks[:1])[0, :, 0]

    def coefficients(self, dual: FloatArray) -> FloatArray:
        return dual.reshape(-1, dual.shape[-1]).T


def with_landmarks(fitted: FittedSet, features: FloatArray) -> FittedSet:
    """Return a feature set that keeps (n_views, n_images, n_features) features as landmarks."""
    points = features.reshape(-1, features.shape[-1])
    centre = points.mean(axis=0, dtype=np.float64)
    sample = points[:: max(1, len(points) // _N_POINTS_FOR_UNIT)] - centre
    unit = float(distances(sample, sample).sum() / max(1, len(sample) * (len(sample) - 1)))
    if unit <= _SAME * np.linalg.norm(centre):
        unit = 1.0
    standard = replace(fitted, centre=centre, unit=unit)
    # Three digits are far more than an image's sampling noise leaves, and halve a saved model.
    return replace(standard, landmarks=standard.standardised(features).astype(np.float16))
