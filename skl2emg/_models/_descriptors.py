"""The descriptors that whole models are made of, as data, and the builder of their pipelines."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline, make_pipeline

from skl2emg._engine import Estimator, configured, draw_seed
from skl2emg._features import (
    DenseDescriptorExtractor,
    DescriptorPCA,
    LocalGaussianExtractor,
    LogEuclideanEmbedder,
    RawFeatureBank,
)

# A full covariance grows with the square of the bands, so a PCA reduces more than this.
_MAX_BANDS = 10
# The patch of L2EMG (Diag.) adds its own extent, so the SIFT below it is best small and sharp.
_FINE_SIFT_SIZE = 12
_FINE_SIFT_STEP = 4
_FINE_SIFT_AXES = 50
_SHARED_SETTINGS = (
    "channel_order",
    "channel_axis",
    "intensity_range",
    "max_side",
    "n_jobs",
    "memory",
    "verbose",
    "device",
)


@dataclass(frozen=True, kw_only=True)
class Descriptor:
    """A kind of local descriptor, and where in an image it is measured.

    The fields are the parameters of the same names of the public steps.
    """

    patch_size: int
    step: int
    scales: tuple[float, ...] = (1.0,)
    min_side: int | None = None
    mirror: bool = False

    def steps(self, n_bands: int) -> list[BaseEstimator]:
        """Return new steps that lead from images of so many bands to these descriptors."""
        raise NotImplementedError

    def count(self, shape: tuple[float, ...]) -> int:
        """Return about how many descriptors an image of this shape has."""
        sides = np.outer(self.scales, shape)
        per_axis = np.maximum((sides - self.patch_size) // self.step + 1, 1)
        return int(per_axis.prod(axis=1).sum()) * (2 if self.mirror else 1)

    def _resizing(self) -> dict[str, Any]:
        return {"scales": self.scales, "min_side": self.min_side, "mirror": self.mirror}


@dataclass(frozen=True, kw_only=True)
class RootSIFT(Descriptor):
    """Dense RootSIFT of the grey level."""

    def steps(self, n_bands: int) -> list[BaseEstimator]:
        grid: dict[str, Any] = {"patch_size": self.patch_size, "step": self.step}
        return [DenseDescriptorExtractor("rootsift", **grid, **self._resizing())]


@dataclass(frozen=True, kw_only=True)
class L2EMG(Descriptor):
    """L2EMG (Full) on some cues, or on a named set of them."""

    cues: str | tuple[str, ...]

    def steps(self, n_bands: int) -> list[BaseEstimator]:
        return [
            RawFeatureBank(self.cues, **self._resizing()),
            LocalGaussianExtractor(self.patch_size, self.step),
            LogEuclideanEmbedder(),
        ]


@dataclass(frozen=True, kw_only=True)
class SpectralL2EMG(Descriptor):
    """L2EMG (Full) on the colours or bands, and on the derivatives of the grey level."""

    def steps(self, n_bands: int) -> list[BaseEstimator]:
        values = {1: "intensity", 3: "rgb"}.get(n_bands, "bands")
        reduction = [DescriptorPCA(_MAX_BANDS)] if n_bands > _MAX_BANDS else []
        return [
            RawFeatureBank((values, "difference", "difference-2"), **self._resizing()),
            *reduction,
            LocalGaussianExtractor(self.patch_size, self.step),
            LogEuclideanEmbedder(),
        ]


@dataclass(frozen=True, kw_only=True)
class DiagonalL2EMG(Descriptor):
    """L2EMG (Diag.) on fine RootSIFT. The patch and the step are in pixels, as for the others."""

    def steps(self, n_bands: int) -> list[BaseEstimator]:
        sift = RootSIFT(patch_size=_FINE_SIFT_SIZE, step=_FINE_SIFT_STEP, **self._resizing())
        n_cells = (self.patch_size - _FINE_SIFT_SIZE) // _FINE_SIFT_STEP + 1
        return [
            *sift.steps(n_bands),
            # Unwhitened, the means would be tiny beside the logarithms of the variances.
            DescriptorPCA(_FINE_SIFT_AXES, whiten=True, max_descriptors=10_000),
            # So few cells give noisy variances, whose logarithms need a higher floor.
            LocalGaussianExtractor(
                n_cells, self.step // _FINE_SIFT_STEP, covariance_type="diag", reg_covar=0.01
            ),
            LogEuclideanEmbedder(),
        ]


class PipelineBuilder:
    """Chains steps, and gives them the settings of the model that will own them.

    Keyword arguments replace the model's own settings, or add to them.
    """

    def __init__(self, owner: Estimator, **replaced: Any) -> None:
        params = owner.get_params(deep=False)
        self.settings = {name: params[name] for name in _SHARED_SETTINGS if name in params}
        # One seed for every step, even where the model's random_state is a generator or None.
        self.settings["random_state"] = draw_seed(params["random_state"])
        self.settings.update(replaced)

    def chain(self, *steps: BaseEstimator) -> Pipeline:
        """Return a pipeline of the steps, each with the settings that it has a parameter for."""
        pipeline = make_pipeline(*(configured(step, self.settings) for step in steps))
        # A global transform_output="pandas" must not reach a model's inner steps.
        return pipeline.set_output(transform="default")
