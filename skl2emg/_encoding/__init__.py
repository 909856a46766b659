"""From local descriptors to one vector for each image."""

from skl2emg._encoding._coders import Pyramid
from skl2emg._encoding._codes import Codes, Pool
from skl2emg._encoding._fisher import FisherVectorEncoder
from skl2emg._encoding._pooler import SpatialPyramidPooler
from skl2emg._encoding._words import LLCEncoder, VQEncoder

__all__ = [
    "Codes",
    "FisherVectorEncoder",
    "LLCEncoder",
    "Pool",
    "Pyramid",
    "SpatialPyramidPooler",
    "VQEncoder",
]
