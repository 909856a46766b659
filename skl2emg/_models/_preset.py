"""What the presets share: kernel ridge regression on the best of a few blends of kernels."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from scipy import linalg, special
from sklearn.utils import check_consistent_length

from skl2emg._compute import Array
from skl2emg._engine import check_fits
from skl2emg._io import listed
from skl2emg._models._fusion import ScoreClassifier
from skl2emg._models._recipes import Recipes

Blend = Mapping[str, float]

# Held-out margins count as right or wrong over about this width, with targets of 0 and 1.
_MARGIN_WIDTH = 0.05
# For all the kernels, their blend and its inverse.
_BYTES_PER_KERNEL_ENTRY = 80


def _ridge(kernel: Array, labels: Array, alpha: float) -> tuple[Array, float]:
    """Return the dual coefficients, and a smooth leave-one-image-out accuracy.

    Rows are views of the images, view by view. Holding out a group g of rows changes its
    residuals to (G_gg)^-1 coefficients_g, where G is the inverse of the regularised kernel.

    The held-out fits get a free intercept, which is a rank-one change of G. A vocabulary makes its
    training images' Fisher vectors sum to about zero, so without one the others would give the
    held-out image's label away, whatever the features.
    """
    n, truth = len(labels), np.eye(labels.max() + 1)[labels]
    n_views, targets = len(kernel) // n, truth - 1 / truth.shape[1]
    kernel[np.diag_indices_from(kernel)] += alpha
    inverse = linalg.inv(kernel, overwrite_a=True, check_finite=False)
    tiled, sums = np.tile(targets, (n_views, 1)), inverse.sum(axis=1)
    coefficients = inverse @ tiled
    inverse -= np.outer(sums, sums / sums.sum())
    own = inverse.reshape(n_views, n, n_views, n).diagonal(axis1=1, axis2=3).transpose(2, 0, 1)
    centred = (inverse @ tiled).reshape(n_views, n, -1)
    residuals = np.linalg.solve(own, centred.swapaxes(0, 1))
    held_out = targets - residuals.mean(axis=1)
    margins = held_out[truth == 1] - np.where(truth, -np.inf, held_out).max(axis=1)
    return coefficients, special.expit(margins / _MARGIN_WIDTH).mean()


class Preset(ScoreClassifier):
    """The base of the presets."""

    def __init__(
        self,
        *,
        alpha: float = 0.01,
        max_side: int | None = 512,
        channel_order: str = "rgb",
        intensity_range: tuple[float, float] | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        memory: Any = None,
        verbose: int = 0,
        device: str = "cpu",
    ) -> None:
        self.alpha = alpha
        self.max_side = max_side
        self.channel_order = channel_order
        self.intensity_range = intensity_range
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.memory = memory
        self.verbose = verbose
        self.device = device

    def fit(self, X: Any, y: Any) -> Self:
        """Learn to classify images.

        Parameters
        ----------
        X : list of images
            Arrays, paths, PIL images or `MaskedImage` objects: grey, colour or multi-band.
        y : array of shape (n_images,)
            Class labels.

        Returns
        -------
        self
            The fitted classifier.
        """
        self._validate()
        images = listed(X)
        check_consistent_length(images, y)
        fitted = type(self)(**self.get_params())  # An error or Ctrl-C leaves this one as it was.
        fitted._fit(images, fitted._encode(y), Recipes(self, images))
        self.__dict__.update(vars(fitted))
        return self

    def _fit(self, images: list[Any], labels: Array, recipes: Recipes) -> None:
        raise NotImplementedError

    @staticmethod
    def _check_size(n_images: int, n_rows: int, n_features: int = 0) -> None:
        """Refuse a training set whose kernels and float32 features cannot fit."""
        size = _BYTES_PER_KERNEL_ENTRY * n_rows**2 + 4 * n_images * n_features
        remedy = "Fit fewer, or use a Pipeline with SREMDNystroem."
        check_fits(size, f"Fitting {n_images:,} images", remedy)

    def _solve(
        self, kernels: Mapping[str, Array], blends: Mapping[str, Blend], labels: Array
    ) -> Array:
        """Set ``blend_`` and ``weights_``, and return the dual coefficients.

        The first blend is the default. Another must beat it by more than one image's worth.
        """
        choices: list[Blend] = []
        best = -np.inf
        for name, blend in list(blends.items())[: 1 if np.bincount(labels).max() == 1 else None]:
            total = sum(weight for part, weight in blend.items() if part in kernels)
            weights = {part: weight / total for part, weight in blend.items() if part in kernels}
            if weights and weights not in choices:
                kernel = sum(weight * kernels[part] for part, weight in weights.items())
                coefficients, score = _ridge(np.asarray(kernel, float), labels, self.alpha)
                score += 0 if choices else 1 / len(labels)
                choices.append(weights)
                if score > best:
                    best, chosen, self.blend_, self.weights_ = score, coefficients, name, weights
        return chosen
