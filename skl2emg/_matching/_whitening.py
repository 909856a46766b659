"""Whitening mixtures anew, without their images.

An extractor whitens descriptors by the images that it was fitted on. If those were few or alike,
later images are far from white, and d(M) weighs their dimensions badly. But a mixture holds the
mean and covariance of its image's descriptors, so a set of mixtures gives the whitening that all
their images would have given, and a linear map carries each mixture over exactly.
"""

from typing import NamedTuple

import numpy as np

from skl2emg._compute import FloatArray
from skl2emg._mixtures import Mixture, stack

# An axis with less variance than this, in the extractor's own white units, is mostly rounding.
_MIN_VARIANCE = 1e-4


class Whitening(NamedTuple):
    """The map ``(x - mean) @ matrix``, for mixtures with full covariances."""

    mean: FloatArray
    matrix: FloatArray
    reg_covar: float
    """What was added to every variance. It is no part of the data, and is not mapped."""

    @classmethod
    def identity(cls, n_features: int, reg_covar: float) -> "Whitening":
        """Return the map that changes nothing."""
        return cls(np.zeros(n_features), np.eye(n_features), reg_covar)

    def inverse(self) -> "Whitening":
        """Return the map that undoes this one."""
        return Whitening(-self.mean @ self.matrix, np.linalg.inv(self.matrix), self.reg_covar)

    def __call__(self, mixtures: list[Mixture]) -> list[Mixture]:
        """Return the mapped mixtures."""
        ridge = self.reg_covar * np.eye(len(self.mean))
        mapped = []
        for mixture in mixtures:
            means = (mixture.means - self.mean) @ self.matrix
            covariances = self.matrix.T @ (mixture.covariances - ridge) @ self.matrix + ridge
            mapped.append(Mixture(mixture.weights, means, (covariances + covariances.mT) / 2))
        return mapped


def learn_whitening(mixtures: list[Mixture], reg_covar: float) -> Whitening:
    """Return the map that gives the descriptors behind all the mixtures a unit covariance."""
    weights, means, covariances, _ = stack(mixtures)
    weights = weights / weights.sum()
    mean = weights @ means
    centred = means - mean
    within = np.tensordot(weights, covariances, 1) - reg_covar * np.eye(len(mean))
    between = (centred.T * weights) @ centred
    variances, axes = np.linalg.eigh(within + between)
    return Whitening(mean, axes / np.sqrt(np.maximum(variances, _MIN_VARIANCE)), reg_covar)
