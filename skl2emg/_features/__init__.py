"""From images to local descriptors."""

from skl2emg._features._cues import Cues, channel_names, cue_names
from skl2emg._features._dense import DenseDescriptorExtractor
from skl2emg._features._embedder import EmbeddedGaussians, LogEuclideanEmbedder
from skl2emg._features._gaussians import LocalGaussianExtractor, LocalGaussians, PatchGaussians
from skl2emg._features._histograms import Histograms
from skl2emg._features._images import ImageStep, ScaledImageStep
from skl2emg._features._keypoints import KeypointDescriptorExtractor
from skl2emg._features._networks import (
    NETWORK,
    USUAL_SIZE,
    Network,
    NetworkFeatures,
    NetworkMap,
    load_network,
)
from skl2emg._features._pca import DescriptorPCA, Project
from skl2emg._features._preparing import Grey, Mirror, Resize, resize_valid, to_grey
from skl2emg._features._pyramid import Group, Pyramid, places_on
from skl2emg._features._raw_features import RawFeatureBank
from skl2emg._features._resampling import (
    BlockAverage,
    Interpolate,
    block_average,
    interpolate,
    interpolate_at,
    smooth,
)

__all__ = [
    "NETWORK",
    "USUAL_SIZE",
    "BlockAverage",
    "Cues",
    "DenseDescriptorExtractor",
    "DescriptorPCA",
    "EmbeddedGaussians",
    "Grey",
    "Group",
    "Histograms",
    "ImageStep",
    "Interpolate",
    "KeypointDescriptorExtractor",
    "LocalGaussianExtractor",
    "LocalGaussians",
    "LogEuclideanEmbedder",
    "Mirror",
    "Network",
    "NetworkFeatures",
    "NetworkMap",
    "PatchGaussians",
    "Project",
    "Pyramid",
    "RawFeatureBank",
    "Resize",
    "ScaledImageStep",
    "block_average",
    "channel_names",
    "cue_names",
    "interpolate",
    "interpolate_at",
    "load_network",
    "places_on",
    "resize_valid",
    "smooth",
    "to_grey",
]
