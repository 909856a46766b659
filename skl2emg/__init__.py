"""Classify and retrieve images with Gaussians: L2EMG and SR-EMD for scikit-learn."""

from importlib import import_module
from typing import Any

from skl2emg import datasets, geometry, metrics, model_selection
from skl2emg.descriptors import (
    DenseDescriptorExtractor,
    DescriptorPCA,
    KeypointDescriptorExtractor,
    LocalGaussianExtractor,
    LogEuclideanEmbedder,
    RawFeatureBank,
)
from skl2emg.encoding import FisherVectorEncoder, LLCEncoder, SpatialPyramidPooler, VQEncoder
from skl2emg.explain import class_evidence
from skl2emg.fusion import ScoreFusionClassifier
from skl2emg.geometry import GroundDistance
from skl2emg.images import MaskedImage
from skl2emg.items import Codes, Descriptors, FeatureMap, LocalGaussians
from skl2emg.matching import (
    ExponentialKernel,
    MixtureDistance,
    MixtureExtractor,
    SREMDKernel,
    SREMDMetricLearner,
    SREMDNystroem,
)
from skl2emg.mixture import Mixture
from skl2emg.model_selection import PerClassSplit
from skl2emg.multilabel import MultiLabelClassifier
from skl2emg.presets import L2EMGClassifier, SREMDClassifier
from skl2emg.retrieval import ImageRetriever
from skl2emg.transport import sr_emd, sr_emd_plan

__version__ = "0.2.0"

__all__ = [
    "Codes",
    "DenseDescriptorExtractor",
    "DescriptorPCA",
    "Descriptors",
    "ExponentialKernel",
    "FeatureMap",
    "FisherVectorEncoder",
    "GroundDistance",
    "ImageRetriever",
    "KeypointDescriptorExtractor",
    "L2EMGClassifier",
    "LLCEncoder",
    "LocalGaussianExtractor",
    "LocalGaussians",
    "LogEuclideanEmbedder",
    "MaskedImage",
    "Mixture",
    "MixtureDistance",
    "MixtureExtractor",
    "MultiLabelClassifier",
    "PerClassSplit",
    "RawFeatureBank",
    "SREMDClassifier",
    "SREMDKernel",
    "SREMDMetricLearner",
    "SREMDNystroem",
    "ScoreFusionClassifier",
    "SpatialPyramidPooler",
    "VQEncoder",
    "class_evidence",
    "datasets",
    "geometry",
    "metrics",
    "model_selection",
    "sr_emd",
    "sr_emd_plan",
]

# Saved models name their classes by this module, so private modules are free to move.
for _name in __all__:
    if isinstance(_public := globals()[_name], type):
        _public.__module__ = __name__


def __getattr__(name: str) -> Any:
    """Import ``plotting``, and with it Matplotlib, only when it is used."""
    if name == "plotting":
        return import_module("skl2emg.plotting")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
