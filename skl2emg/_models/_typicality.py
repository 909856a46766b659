"""How much an image resembles the training images, by its distance to the nearest of them.

That distance is taken twice, and the stranger result counts. The feature sets that tell classes
apart are nearly blind to contrast, so to them, noise is sandpaper and a black frame is a calm sea.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from sklearn.base import BaseEstimator

from skl2emg._compute import FloatArray, IntArray
from skl2emg._features import RawFeatureBank
from skl2emg._mixtures import MixtureExtractor
from skl2emg._models._blending import list_choices
from skl2emg._models._feature_sets import Blend, FeatureSet, Plan, Survey
from skl2emg._models._fitted import Features, FittedSet, Head
from skl2emg._models._training import TrainingSet

_EXPOSURE = "exposure"
# Each distance is measured from its median, in units that bring this quantile to 1.
_UPPER_QUANTILE = 0.9
# With few images, or with copies among them, those two can meet.
_MIN_SPREAD = 1e-3


@dataclass(frozen=True, kw_only=True)
class _Exposure(FeatureSet):
    """One Gaussian of the pixels' own brightness and roughness. No blend weighs it."""

    kernel: Literal["linear", "distance"] = "distance"
    sharpness: float = 8.0

    def steps(self, survey: Survey) -> list[BaseEstimator]:
        cues = ("intensity", "difference", "laplacian")
        return [
            RawFeatureBank(cues, scales=min(survey.zoom, 1.0), min_side=16),
            MixtureExtractor(1, pca_components=None, reg_covar=1e-6, max_descriptors=2000),
        ]


def with_exposure(plan: Plan) -> Plan:
    """Return a plan that also measures what only typicality needs."""
    return plan._replace(feature_sets={**plan.feature_sets, _EXPOSURE: _Exposure()})


def _criteria(compared: Sequence[str]) -> list[list[str]]:
    """Return the feature sets of each of the two distances."""
    return [[name for name in compared if name != _EXPOSURE], [_EXPOSURE]]


def _remoteness(nearness: Sequence[FloatArray]) -> FloatArray:
    """Turn each criterion's similarities into (n_images, n_criteria) distances."""
    return -np.log(np.maximum(np.transpose(nearness), np.finfo(np.float32).tiny))


def _strangeness(remoteness: FloatArray, quantiles: FloatArray) -> FloatArray:
    median, upper = quantiles
    return ((remoteness - median) / np.maximum(upper - median, _MIN_SPREAD)).max(axis=1)


def with_typicalities(head: Head, training: TrainingSet, groups: IntArray) -> Head:
    """Return a head that knows how strange each training image is among those of other groups."""
    # Every set with landmarks counts, and equally: a fault can show where the classes do not.
    needs_colour = any(training.feature_sets[name].needs_colour for name in head.coefs)
    compared = tuple(
        name
        for name, one in training.feature_sets.items()
        if one.kernel == "distance" and not (one.stands_in if needs_colour else one.needs_colour)
    )
    n_images = training.n_landmarks
    is_own_group = groups[:n_images, None] == groups[:n_images]
    nearness = []
    for names in _criteria(compared):
        # A head that keeps to one scale must find an image of another scale strange.
        blend = Blend(dict.fromkeys(names, 1), keeps_scale=head.n_views == 1)
        [even] = list_choices(training, {"even": blend}, 0.0, with_colour=True)
        # Of shape (n_images, n_images): each at its own scale, against the best view of another.
        kernel = training.gram(even, n_images)[0].max(axis=1)
        nearness.append(np.where(is_own_group, 0, kernel).max(axis=1))

    remoteness = _remoteness(nearness)
    if needs_colour:
        remoteness = remoteness[training.has_colour[:n_images]]
    quantiles = np.quantile(remoteness, [0.5, _UPPER_QUANTILE], axis=0)
    strangeness = np.sort(_strangeness(remoteness, quantiles))
    return replace(head, compared=compared, quantiles=quantiles, strangeness=strangeness)


def share_less_typical(head: Head, sets: Mapping[str, FittedSet], features: Features) -> FloatArray:
    """Return for each image the share of held-out training images that were less typical."""
    nearness = []
    for names in _criteria(head.compared):
        # Each of shape (n_images, n_own_views, n_landmarks).
        kernels = [sets[name].similarities(features[name], head.n_views)[0] for name in names]
        views = np.arange(max(kernel.shape[1] for kernel in kernels))
        blended = np.mean([kernel[:, views % kernel.shape[1]] for kernel in kernels], axis=0)
        nearness.append(blended.max(axis=(1, 2)))
    strangeness = _strangeness(_remoteness(nearness), head.quantiles)
    n_training = len(head.strangeness)
    return (n_training - np.searchsorted(head.strangeness, strangeness, "right")) / n_training
