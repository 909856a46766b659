"""One Gaussian mixture for each image."""

from skl2emg._mixtures._deferred import DeferredPCA, can_defer_pca
from skl2emg._mixtures._extractor import MixtureExtractor
from skl2emg._mixtures._mixture import Mixture, as_mixtures, stack

__all__ = ["DeferredPCA", "Mixture", "MixtureExtractor", "as_mixtures", "can_defer_pca", "stack"]
