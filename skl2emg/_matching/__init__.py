"""Distances, kernels, metric learning and search, on mixtures."""

from skl2emg._matching._distance import DEFAULT_LAM, MixtureDistance, MixtureStep
from skl2emg._matching._fused import NEAR_SHARE, Queries
from skl2emg._matching._index import MEASURES
from skl2emg._matching._kernels import ExponentialKernel, SREMDKernel, SREMDNystroem
from skl2emg._matching._learner import SREMDMetricLearner

__all__ = [
    "DEFAULT_LAM",
    "MEASURES",
    "NEAR_SHARE",
    "ExponentialKernel",
    "MixtureDistance",
    "MixtureStep",
    "Queries",
    "SREMDKernel",
    "SREMDMetricLearner",
    "SREMDNystroem",
]
