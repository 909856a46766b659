"""How much an image resembles the training images: its similarity to the nearest of them."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from skl2emg._compute import FloatArray, IntArray
from skl2emg._models._blending import list_choices
from skl2emg._models._feature_sets import Blend
from skl2emg._models._fitted import Features, FittedSet, Head
from skl2emg._models._training import TrainingSet


def with_typicalities(head: Head, training: TrainingSet, groups: IntArray) -> Head:
    """Return a head that knows how typical each training image is of those in other groups."""
    # Every set with landmarks counts, and equally: a fault can show where the classes do not.
    needs_colour = any(training.feature_sets[name].needs_colour for name in head.coefs)
    compared = tuple(
        name
        for name, one in training.feature_sets.items()
        if one.kernel == "distance" and not (one.stands_in if needs_colour else one.needs_colour)
    )
    # A head that keeps to one scale must find an image of another scale strange.
    keeps_scale = head.n_views == 1
    blend = Blend(dict.fromkeys(compared, 1), keeps_scale)
    [even] = list_choices(training, {"even": blend}, 0.0, with_colour=True)
    n_images = training.n_landmarks
    # Of shape (n_images, n_images): each image at its own scale, against the best view of another.
    nearness = training.gram(even, n_images)[0].max(axis=1)
    nearness[groups[:n_images, None] == groups[:n_images]] = 0
    typicalities = nearness.max(axis=1)
    if needs_colour:
        typicalities = typicalities[training.has_colour[:n_images]]
    return replace(head, compared=compared, typicalities=np.sort(typicalities))


def share_less_typical(head: Head, sets: Mapping[str, FittedSet], features: Features) -> FloatArray:
    """Return for each image the share of held-out training images that were less typical."""
    # Each of shape (n_images, n_own_views, n_landmarks).
    kernels = [sets[name].similarities(features[name], head.n_views)[0] for name in head.compared]
    views = np.arange(max(kernel.shape[1] for kernel in kernels))
    nearness = np.mean([kernel[:, views % kernel.shape[1]] for kernel in kernels], axis=0)
    return np.searchsorted(head.typicalities, nearness.max(axis=(1, 2))) / len(head.typicalities)
