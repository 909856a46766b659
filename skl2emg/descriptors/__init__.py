"""The steps from images to local descriptors."""

from skl2emg.descriptors._banks import DenseDescriptorExtractor, RawFeatureBank
from skl2emg.descriptors._gaussians import LocalGaussianExtractor, LogEuclideanEmbedder
from skl2emg.descriptors._keypoints import KeypointDescriptorExtractor
from skl2emg.descriptors._pca import DescriptorPCA

__all__ = [
    "DenseDescriptorExtractor",
    "DescriptorPCA",
    "KeypointDescriptorExtractor",
    "LocalGaussianExtractor",
    "LogEuclideanEmbedder",
    "RawFeatureBank",
]
