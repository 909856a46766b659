"""Classify and retrieve images with Gaussians: L2EMG and SR-EMD for scikit-learn."""

import copyreg
import pickle
from importlib import import_module
from typing import Any

from skl2emg import datasets, geometry, metrics
from skl2emg._encoding import (
    Codes,
    FisherVectorEncoder,
    GaussianPooler,
    LLCEncoder,
    SpatialPyramidPooler,
    VQEncoder,
)
from skl2emg._engine import Descriptors, FeatureMap
from skl2emg._features import (
    DenseDescriptorExtractor,
    DescriptorPCA,
    KeypointDescriptorExtractor,
    LocalGaussianExtractor,
    LocalGaussians,
    LogEuclideanEmbedder,
    NetworkFeatures,
    RawFeatureBank,
)
from skl2emg._io import MaskedImage
from skl2emg._matching import (
    ExponentialKernel,
    MixtureDistance,
    SREMDKernel,
    SREMDMetricLearner,
    SREMDNystroem,
)
from skl2emg._mixtures import Mixture, MixtureExtractor
from skl2emg._models import (
    DefectDetector,
    ImageRetriever,
    ImageVectorizer,
    L2EMGClassifier,
    MultiLabelClassifier,
    PerClassSplit,
    ScoreFusionClassifier,
    SREMDClassifier,
    SREMDRegressor,
    TextureSegmenter,
    class_evidence,
)
from skl2emg._transport import sr_emd, sr_emd_plan
from skl2emg.geometry import GroundDistance

__version__ = "0.3.0"

__all__ = [
    "Codes",
    "DefectDetector",
    "DenseDescriptorExtractor",
    "DescriptorPCA",
    "Descriptors",
    "ExponentialKernel",
    "FeatureMap",
    "FisherVectorEncoder",
    "GaussianPooler",
    "GroundDistance",
    "ImageRetriever",
    "ImageVectorizer",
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
    "NetworkFeatures",
    "PerClassSplit",
    "RawFeatureBank",
    "SREMDClassifier",
    "SREMDKernel",
    "SREMDMetricLearner",
    "SREMDNystroem",
    "SREMDRegressor",
    "ScoreFusionClassifier",
    "SpatialPyramidPooler",
    "TextureSegmenter",
    "VQEncoder",
    "class_evidence",
    "datasets",
    "geometry",
    "metrics",
    "sr_emd",
    "sr_emd_plan",
]


def blank_instance(name: str) -> Any:
    """Return an empty instance of a public class, for a pickle to fill. Saved models call this."""
    return object.__new__(globals()[name])


def _reduce_by_public_name(instance: Any) -> tuple[Any, ...]:
    """Pickle an instance under its class's public name, so that private modules may move."""
    _, _, state, *_ = instance.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
    return blank_instance, (type(instance).__name__,), state


for _name in __all__:
    if isinstance(globals()[_name], type):
        copyreg.pickle(globals()[_name], _reduce_by_public_name)


def __getattr__(name: str) -> Any:
    """Import ``plotting``, and with it Matplotlib, only when it is used."""
    if name == "plotting":
        return import_module("skl2emg.plotting")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
