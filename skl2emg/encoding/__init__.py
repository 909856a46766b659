"""The steps from local descriptors to one vector for each image."""

from skl2emg.encoding._fisher import FisherVectorEncoder
from skl2emg.encoding._pooler import SpatialPyramidPooler
from skl2emg.encoding._words import LLCEncoder, VQEncoder

__all__ = ["FisherVectorEncoder", "LLCEncoder", "SpatialPyramidPooler", "VQEncoder"]
