"""Learning an extractor's PCA from Gaussians that are needed anyway.

One Gaussian can be projected after it is estimated, and the Gaussians of some images add up to the
covariance of all their descriptors. So a model that describes its training images needs no sample
for the PCA, which would take a pass of its own over them.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from skl2emg._compute import FloatArray
from skl2emg._engine import Executor, Plan, ReducingStep, as_items, draw_seed, single_threaded
from skl2emg._mixtures._extractor import MixtureExtractor, plan_gaussians
from skl2emg._mixtures._mixture import Mixture
from skl2emg._numerics import leading_axes


def can_defer_pca(step: object) -> bool:
    """Tell whether a step fits one full Gaussian after a PCA, and a sample of a stated size."""
    if not isinstance(step, MixtureExtractor) or not step._fits_one_gaussian():
        return False
    return isinstance(step.pca_components, int) and not isinstance(step.max_descriptors, str)


def _pooled(gaussians: Sequence[Mixture], weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the mean and the covariance of the mixture of some Gaussians."""
    shares = weights / weights.sum()
    means = np.concatenate([gaussian.means for gaussian in gaussians])
    mean = shares @ means
    covariance = (means - mean).T * shares @ (means - mean)
    for share, gaussian in zip(shares, gaussians):
        covariance += share * gaussian.covariances[0]
    return mean, covariance


class DeferredPCA(ReducingStep):
    """Stands in for an extractor that is not fitted yet, and gives Gaussians without its PCA."""

    def __init__(self, extractor: Any) -> None:
        self.extractor = extractor
        self._seed = draw_seed(extractor.random_state)

    def _executor(self) -> Executor:
        return self.extractor._executor()

    def _plan_transform(self, X: Any) -> Plan:
        items = as_items(X, self.extractor)
        size = self.extractor.max_descriptors
        return plan_gaussians(items, size, self._seed, items[0].count_features())

    def fit_extractor(self, gaussians: Sequence[Mixture], weights: FloatArray) -> None:
        """Fit the extractor on some of this step's Gaussians, each with a weight."""
        with single_threaded:
            mean, covariance = _pooled(gaussians, weights)
            axes, variances = leading_axes(covariance, self.extractor.pca_components)
        fitted = self.extractor._fitted_attributes(len(mean), self._seed, (mean, axes, variances))
        vars(self.extractor).update(fitted)

    def project(self, gaussians: Sequence[Mixture]) -> list[Mixture]:
        """Turn this step's Gaussians into those that the fitted extractor would give."""
        with single_threaded:
            return list(map(self.extractor._gaussian_projector(), gaussians))
