"""The steps from local descriptors to distances and kernels between images."""

from skl2emg.matching._distance import MixtureDistance
from skl2emg.matching._extractor import MixtureExtractor
from skl2emg.matching._kernels import ExponentialKernel, SREMDKernel, SREMDNystroem
from skl2emg.matching._learner import SREMDMetricLearner

__all__ = [
    "ExponentialKernel",
    "MixtureDistance",
    "MixtureExtractor",
    "SREMDKernel",
    "SREMDMetricLearner",
    "SREMDNystroem",
]
