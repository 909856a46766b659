"""Estimators for whole jobs."""

from skl2emg._models._evidence import class_evidence
from skl2emg._models._fusion import ScoreFusionClassifier
from skl2emg._models._l2emg import L2EMGClassifier
from skl2emg._models._multilabel import MultiLabelClassifier
from skl2emg._models._retrieval import ImageRetriever
from skl2emg._models._splitter import PerClassSplit
from skl2emg._models._sremd import SREMDClassifier

__all__ = [
    "ImageRetriever",
    "L2EMGClassifier",
    "MultiLabelClassifier",
    "PerClassSplit",
    "SREMDClassifier",
    "ScoreFusionClassifier",
    "class_evidence",
]
