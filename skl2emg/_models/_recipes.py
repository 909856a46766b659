"""The pipelines that the presets and the retriever are made of."""

from collections.abc import Sequence
from typing import Any

from sklearn.pipeline import Pipeline, make_pipeline

from skl2emg._engine import Estimator, configured, draw_seed
from skl2emg._features import (
    DenseDescriptorExtractor,
    DescriptorPCA,
    LocalGaussianExtractor,
    LogEuclideanEmbedder,
    RawFeatureBank,
)
from skl2emg._mixtures import MixtureExtractor

# More bands than this are reduced by a PCA before full covariances are taken.
_MAX_BANDS = 10
_SHARED = ("channel_order", "intensity_range", "max_side", "n_jobs", "memory", "verbose", "device")


class Recipes:
    """Builds pipelines with the settings of the estimator that owns them."""

    def __init__(self, owner: Estimator, images: Sequence[Any]) -> None:
        params = owner.get_params(deep=False)
        self._settings = {name: params[name] for name in _SHARED}
        self._settings["random_state"] = draw_seed(params["random_state"])
        self.n_bands = self.pipeline(RawFeatureBank()).fit(images)[0].n_bands_

    def pipeline(self, *steps: Any) -> Pipeline:
        """Chain steps, and give each the settings that it has a parameter for."""
        pipeline = make_pipeline(*(configured(step, self._settings) for step in steps))
        return pipeline.set_output(transform="default")

    @staticmethod
    def l2emg(features: Any, patch_size: int, step: int, **bank: Any) -> list[Any]:
        """Return the steps of L2EMG (Full) on some cues."""
        return [
            RawFeatureBank(features, **bank),
            LocalGaussianExtractor(patch_size, step),
            LogEuclideanEmbedder(),
        ]

    @staticmethod
    def sift(patch_size: Any, step: int, **bank: Any) -> list[Any]:
        """Return the step of dense RootSIFT."""
        return [DenseDescriptorExtractor("rootsift", patch_size=patch_size, step=step, **bank)]

    @staticmethod
    def regions(reg_covar: float | None = None) -> MixtureExtractor:
        """Return the step that summarises a photograph by a few components."""
        pca: dict[str, Any] = {"pca_components": 24, "pca_scale": 1}
        return MixtureExtractor(4, **pca, reg_covar=reg_covar, max_descriptors=3000, tol=1e-3)

    def spectral(self, patch_size: int, step: int, **bank: Any) -> list[Any]:
        """Return the steps of L2EMG on the colours or bands, and the grey level's derivatives."""
        base = {1: "intensity", 3: "rgb"}.get(self.n_bands, "bands")
        first, *rest = self.l2emg([base, "difference", "difference-2"], patch_size, step, **bank)
        return [first, *([DescriptorPCA(_MAX_BANDS)] if self.n_bands > _MAX_BANDS else []), *rest]
