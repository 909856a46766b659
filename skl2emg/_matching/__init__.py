"""Distances, kernels, metric learning and search, on mixtures."""

from skl2emg._matching._distance import DEFAULT_LAM, TRANSPORT_RULES, MixtureDistance, MixtureStep
from skl2emg._matching._fused import MAX_GROWTH, NEAR_SHARE, FusedIndex, Queries
from skl2emg._matching._kernels import ExponentialKernel, SREMDKernel
from skl2emg._matching._learner import SREMDMetricLearner
from skl2emg._matching._measures import MEASURES
from skl2emg._matching._nystroem import SREMDNystroem
from skl2emg._matching._search import Neighbours
from skl2emg._matching._whitening import Whitening

__all__ = [
    "DEFAULT_LAM",
    "MAX_GROWTH",
    "MEASURES",
    "NEAR_SHARE",
    "TRANSPORT_RULES",
    "ExponentialKernel",
    "FusedIndex",
    "MixtureDistance",
    "MixtureStep",
    "Neighbours",
    "Queries",
    "SREMDKernel",
    "SREMDMetricLearner",
    "SREMDNystroem",
    "Whitening",
]
