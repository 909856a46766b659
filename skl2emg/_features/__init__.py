"""From images to local descriptors."""

from skl2emg._features._banks import DenseDescriptorExtractor, RawFeatureBank
from skl2emg._features._cues import channel_names
from skl2emg._features._gaussians import (
    LocalGaussianExtractor,
    LocalGaussians,
    LogEuclideanEmbedder,
)
from skl2emg._features._keypoints import KeypointDescriptorExtractor
from skl2emg._features._networks import Network, load_network
from skl2emg._features._pca import DescriptorPCA

__all__ = [
    "DenseDescriptorExtractor",
    "DescriptorPCA",
    "KeypointDescriptorExtractor",
    "LocalGaussianExtractor",
    "LocalGaussians",
    "LogEuclideanEmbedder",
    "Network",
    "RawFeatureBank",
    "channel_names",
    "load_network",
]
