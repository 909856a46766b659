"""From local descriptors to one vector for each image."""

from skl2emg._encoding._evidence import fisher_evidence, spread_over_image
from skl2emg._encoding._fisher import FisherVectorEncoder
from skl2emg._encoding._gaussian_pooler import GaussianPooler
from skl2emg._encoding._llc import LLCEncoder
from skl2emg._encoding._pooler import SpatialPyramidPooler
from skl2emg._encoding._pooling import Codes
from skl2emg._encoding._pyramid import Pyramid
from skl2emg._encoding._words import VQEncoder

__all__ = [
    "Codes",
    "FisherVectorEncoder",
    "GaussianPooler",
    "LLCEncoder",
    "Pyramid",
    "SpatialPyramidPooler",
    "VQEncoder",
    "fisher_evidence",
    "spread_over_image",
]
