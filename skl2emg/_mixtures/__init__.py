"""One Gaussian mixture for each image."""

from skl2emg._mixtures._extractor import MixtureExtractor
from skl2emg._mixtures._mixture import Mixture, as_mixtures, stack

__all__ = ["Mixture", "MixtureExtractor", "as_mixtures", "stack"]
