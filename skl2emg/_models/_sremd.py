"""The mixture-matching preset."""

from copy import copy
from typing import Any, ClassVar

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from skl2emg._compute import Array
from skl2emg._engine import POSITIVE
from skl2emg._io import listed
from skl2emg._matching import SREMDKernel
from skl2emg._mixtures import MixtureExtractor
from skl2emg._models._preset import Preset
from skl2emg._models._recipes import Recipes

# Large training sets show enough scales by themselves, and get only the first few views.
_VIEWS = tuple(2 ** (-2 * k / 3) for k in (0, 1, 2, 3, -1))
_MAX_ROWS = 3000
_IMAGES_AT_ONCE = 512
_REGIONS, _OWN_SCALE = "regions", " at its own scale"

_TEXTURE = {"invariant": 8, "sift": 4, "spectral": 3}
_BLENDS = {
    "texture": _TEXTURE,
    "invariant": {"invariant": 1},
    "colourless": {"invariant": 1, "sift": 1},
    "scene": {"invariant": 1, "sift": 2, "spectral": 3, _REGIONS: 4},
    "spectral": {"invariant": 1, "spectral": 4},
    # Where grain size tells the classes apart, a rescaled view belongs to another class.
    "fixed-scale": {name + _OWN_SCALE: weight for name, weight in _TEXTURE.items()},
}


def _pipelines(recipes: Recipes, scales: tuple[float, ...]) -> dict[str, Pipeline]:
    bank = {"scales": scales, "min_side": 16}
    kinds = {
        "invariant": recipes.l2emg("rotation-invariant", 8, 2, **bank),
        "sift": recipes.sift(8, 2, **bank),
    }
    kinds |= {"spectral": recipes.spectral(8, 2, **bank)} if recipes.n_bands > 1 else {}
    one: dict[str, Any] = {
        "pca_components": 40,
        "pca_scale": 0.25,
        "reg_covar": 0.01,
        "max_descriptors": 4000,
    }
    extractors = {name: [*steps, MixtureExtractor(1, **one)] for name, steps in kinds.items()}
    edges = recipes.l2emg(
        ["intensity", "location", "orientations"], 12, 4, scales=(1, 0.5), min_side=16
    )
    extractors[_REGIONS] = [*edges, recipes.regions()]
    return {
        name: recipes.pipeline(*steps, SREMDKernel(1.0, psd=False))
        for name, steps in extractors.items()
    }


class SREMDClassifier(Preset):
    """Classify images by SR-EMD between mixtures. Best for textures and materials, with few labels.

    Each image is seen at up to five scales. Each view gets one Gaussian of its rotation-invariant
    L2EMG descriptors, one of its RootSIFT descriptors and, for colour or multi-band images, one of
    L2EMG on the bands; the image also gets a four-component mixture of its edges. Ridge regression
    on a blend of their SR-EMD kernels, with every view as a training sample, gives the scores. The
    blend is one of a few, chosen by leave-one-out accuracy on the training images. One of them
    keeps to the images' own scale, for classes that differ by the size of their grain.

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
        ``"texture"``, ``"invariant"``, ``"colourless"``, ``"scene"``, ``"spectral"`` or
        ``"fixed-scale"``.
    weights_ : dict
        The weight of each kernel in it.
    pipelines_ : dict of Pipeline
        The fitted steps of those kernels.
    scales_ : tuple of float
        The views.
    dual_coef_ : array of shape (n_views * n_training, n_classes)
        The regression's coefficients.

    Examples
    --------
    >>> from skl2emg import SREMDClassifier
    >>> from skl2emg.datasets import load_textures
    >>> tiles, labels = load_textures(128)
    >>> SREMDClassifier().fit(tiles[::16], labels[::16]).predict(tiles[-1:]).tolist()
    ['gravel']
    """

    _rules: ClassVar = {"alpha": POSITIVE}

    def _views(self, name: str, pipeline: Pipeline, images: list[Any]) -> list[list[Any]]:
        """Return the lazy descriptors of each view of the images."""
        if name == _REGIONS:
            return [pipeline[:-2].transform(images)]
        scales = (1.0,) if name.endswith(_OWN_SCALE) else self.scales_
        banks = (copy(pipeline[0]).set_params(scales=scale) for scale in scales)
        return [
            Pipeline([("bank", bank), *pipeline.steps[1:-2]]).transform(images) for bank in banks
        ]

    def _fit(self, images: list[Any], labels: Array, recipes: Recipes) -> None:
        self.scales_ = _VIEWS[: max(_MAX_ROWS // len(images), 1)]
        n_rows = len(self.scales_) * len(images)
        self._check_size(len(images), n_rows)
        pipelines, mixtures = _pipelines(recipes, self.scales_), {}
        for name, pipeline in list(pipelines.items()):
            pipeline[:-1].fit(images)
            views = self._views(name, pipeline, images)
            mixtures[name] = pipeline[-2].transform([item for view in views for item in view])
            if len(views) > 1:
                mixtures[name + _OWN_SCALE] = mixtures[name][: len(images)]
                pipelines[name + _OWN_SCALE] = Pipeline(
                    [*pipeline.steps[:-1], ("sremdkernel", clone(pipeline[-1]))]
                )
        kernels = {
            name: np.tile(pipelines[name][-1].fit_transform(some), (n_rows // len(some),) * 2)
            for name, some in mixtures.items()
        }
        self.dual_coef_ = self._solve(kernels, _BLENDS, labels)
        self.pipelines_ = {name: pipelines[name] for name in self.weights_}

    def _scores(self, X: Any) -> Array:
        images = listed(X)
        scores = np.zeros((len(images), len(self.classes_)))
        for name, pipeline in zip(self.pipelines_, map(self._running, self.pipelines_.values())):
            views = self._views(name, pipeline, images)
            dual = self.dual_coef_.reshape(-1, len(pipeline[-1].mixtures_), len(self.classes_)).sum(
                axis=0
            )
            for view in views:
                for first in range(0, len(images), _IMAGES_AT_ONCE):
                    some = slice(first, first + _IMAGES_AT_ONCE)
                    kernel = pipeline[-2:].transform(view[some])
                    scores[some] += self.weights_[name] / len(views) * (kernel @ dual)
        return scores
