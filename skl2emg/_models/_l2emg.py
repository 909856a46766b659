"""The Fisher vector preset."""

from typing import Any, ClassVar

import numpy as np
from sklearn.pipeline import Pipeline

from skl2emg._compute import Array
from skl2emg._encoding import FisherVectorEncoder, Pyramid, SpatialPyramidPooler
from skl2emg._engine import POSITIVE
from skl2emg._features import (
    DescriptorPCA,
    LocalGaussianExtractor,
    LogEuclideanEmbedder,
    RawFeatureBank,
)
from skl2emg._io import as_sources, listed
from skl2emg._models._preset import Preset
from skl2emg._models._recipes import Recipes

_EDGES = ("intensity", "location", "orientations", "difference-2", "laplacian")
_BANDS = (1, (3, 1))
_N_COMPONENTS, _PCA_COMPONENTS = 64, 80
# Patches overlap, and with fewer than this each training image gets components of its own.
_DESCRIPTORS_PER_COMPONENT = 1500
# Sets of smaller images than this are enlarged, so that every scale has patches.
_MIN_TYPICAL_SIDE = 96
_IMAGES_AT_ONCE = 256

# A name stands for the whole image's Fisher vector, and its "layout" for the other regions'.
_GREY = {"edges": 2, "sift": 2, "full": 1, "diag": 1, "invariant": 1}
_GREY |= {"edges layout": 4, "sift layout": 4, "full layout": 2, "diag layout": 2}
_BLENDS = {
    "balanced": {**_GREY, "spectral": 3, "spectral layout": 3},
    "texture": {"sift": 1, "full": 1, "diag": 1, "spectral": 1, "invariant": 2},
    "invariant": {"invariant": 1},
    "colourless": _GREY,
    "spectral": {"spectral": 4, "invariant": 1},
}


def _descriptors(recipes: Recipes, zoom: float) -> dict[str, tuple[list[Any], Any]]:
    """Return the steps of each kind of descriptor, and its pyramid."""
    scales = {"scales": (zoom, 0.7 * zoom, 0.5 * zoom), "min_side": 16}
    sift_scales = tuple(zoom / shrink for shrink in (1, 1.5, 2.2, 3.2))
    diagonal = [
        RawFeatureBank("rootsift", sift_step=2, scales=zoom),
        DescriptorPCA(64),
        LocalGaussianExtractor(8, 4, covariance_type="diag"),
        LogEuclideanEmbedder(),
    ]
    kinds = {
        "edges": (recipes.l2emg(_EDGES, 16, 6, mirror=True, **scales), _BANDS),
        "sift": (recipes.sift(16, 6, scales=sift_scales, min_side=16, mirror=True), _BANDS),
        "full": (recipes.l2emg("l2emg", 12, 4, **scales), (1, 2)),
        "diag": (diagonal, _BANDS),
        "invariant": (recipes.l2emg("rotation-invariant", 8, 4, **scales), (1,)),
    }
    if recipes.n_bands > 1:
        kinds["spectral"] = recipes.spectral(12, 4, **scales), _BANDS
    return kinds


def _parts(name: str, pipeline: Pipeline, features: Array) -> dict[str, tuple[Array, float]]:
    """Split pooled features into the whole image and the rest, each with its squared length."""
    length = 2 * pipeline[-2].means_.size
    share = length / features.shape[1]
    parts = {
        name: (features[:, :length], share),
        f"{name} layout": (features[:, length:], 1 - share),
    }
    return {part: value for part, value in parts.items() if value[1]}


class L2EMGClassifier(Preset):
    """Classify images by Fisher vectors of several descriptors. Best for scenes and objects.

    It codes L2EMG on edge, derivative and rotation-invariant cues, L2EMG (Diag.), RootSIFT and,
    for colour or multi-band images, L2EMG on the bands. Ridge regression on a blend of their
    linear kernels gives the scores. The blend is one of a few, chosen by leave-one-out accuracy on
    the training images. The fitted model is linear, and holds no training features.

    Parameters
    ----------
    alpha : float, default=0.01
        The ridge, for a kernel with a unit diagonal.
    max_side : int or None, default=512
        Larger images are shrunk to this longest side.
    channel_order, intensity_range
        As in `RawFeatureBank`.
    random_state : int, RandomState or None, default=0
        Seeds the samples.
    n_jobs, memory, verbose, device
        See :ref:`running`.

    Attributes
    ----------
    classes_ : array
        The labels.
    blend_ : str
        ``"balanced"``, ``"texture"``, ``"invariant"``, ``"colourless"`` or ``"spectral"``.
    weights_ : dict
        The weight of each kernel in it.
    pipelines_ : dict of Pipeline
        The fitted pipelines that it uses, from images to pooled Fisher vectors.
    coefs_ : dict of arrays of shape (n_classes, n_features)
        The linear model on each.

    Examples
    --------
    >>> from skl2emg import L2EMGClassifier
    >>> from skl2emg.datasets import load_textures
    >>> tiles, labels = load_textures(128)
    >>> L2EMGClassifier().fit(tiles[::8], labels[::8]).predict(tiles[-1:]).tolist()
    ['gravel']
    """

    _rules: ClassVar = {"alpha": POSITIVE}

    def _fit(self, images: list[Any], labels: Array, recipes: Recipes) -> None:
        sources = as_sources(images)
        zoom = max(
            1.0, _MIN_TYPICAL_SIDE / float(np.median([min(s.header.shape) for s in sources]))
        )
        kinds = _descriptors(recipes, zoom)
        n_regions = sum(Pyramid(levels).n_regions for _, levels in kinds.values())
        n_features = 2 * _N_COMPONENTS * _PCA_COMPONENTS * n_regions
        self._check_size(len(images), len(images), n_features)
        pipelines, parts = {}, {}
        for name, (steps, levels) in kinds.items():
            encoder = FisherVectorEncoder(pca_components=_PCA_COMPONENTS, max_iter=10)
            pooler = SpatialPyramidPooler(levels)
            pipelines[name] = recipes.pipeline(*steps, encoder, pooler)
            items = pipelines[name][:-2].fit_transform(images)
            count = sum(
                level.description.grid.size
                for item in items[:_IMAGES_AT_ONCE]
                for level in item.describe()
            )
            encoder.n_components = int(
                np.clip(count // _DESCRIPTORS_PER_COMPONENT, 1, _N_COMPONENTS)
            )
            parts[name] = _parts(name, pipelines[name], pipelines[name][-2:].fit_transform(items))
        kernels = {
            part: x @ x.T / share for some in parts.values() for part, (x, share) in some.items()
        }
        dual = self._solve(kernels, _BLENDS, labels).T.astype(np.float32)
        self.coefs_ = {}
        for name in (name for name in parts if name in self.weights_):
            pieces = parts[name].items()
            coefs = [self.weights_.get(part, 0) / share * (dual @ x) for part, (x, share) in pieces]
            self.coefs_[name] = np.hstack(coefs)
        self.pipelines_ = {name: pipelines[name] for name in self.coefs_}

    def _scores(self, X: Any) -> Array:
        images = listed(X)
        scores = np.zeros((len(images), len(self.classes_)))
        for name, pipeline in zip(self.pipelines_, map(self._running, self.pipelines_.values())):
            codes = pipeline[:-1].transform(images)
            for first in range(0, len(codes), _IMAGES_AT_ONCE):
                some = slice(first, first + _IMAGES_AT_ONCE)
                features = pipeline[-1].transform(codes[some]).astype(float)
                scores[some] += features @ self.coefs_[name].T
        return scores
