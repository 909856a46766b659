"""Gaussian mixtures, and the clustering and EM that fit them."""

from skl2emg.mixture._diagonal import DiagonalModel
from skl2emg.mixture._kmeans import Words, kmeans
from skl2emg.mixture._mixture import Mixture, as_mixtures, stack
from skl2emg.mixture._pca import principal_axes
from skl2emg.mixture._vocabulary import fit_vocabulary

__all__ = [
    "DiagonalModel",
    "Mixture",
    "Words",
    "as_mixtures",
    "fit_vocabulary",
    "kmeans",
    "principal_axes",
    "stack",
]
