"""Estimators for whole jobs."""

from skl2emg._models._classifiers import L2EMGClassifier, SREMDClassifier
from skl2emg._models._defects import DefectDetector
from skl2emg._models._evidence import class_evidence
from skl2emg._models._fusion import ScoreFusionClassifier
from skl2emg._models._multilabel import MultiLabelClassifier
from skl2emg._models._regressor import SREMDRegressor
from skl2emg._models._retrieval import ImageRetriever
from skl2emg._models._segmentation import TextureSegmenter
from skl2emg._models._splitter import PerClassSplit
from skl2emg._models._vectorizer import ImageVectorizer

__all__ = [
    "DefectDetector",
    "ImageRetriever",
    "ImageVectorizer",
    "L2EMGClassifier",
    "MultiLabelClassifier",
    "PerClassSplit",
    "SREMDClassifier",
    "SREMDRegressor",
    "ScoreFusionClassifier",
    "TextureSegmenter",
    "class_evidence",
]
