"""Classifiers of images that need no tuning."""

from skl2emg.presets._l2emg import L2EMGClassifier
from skl2emg.presets._sremd import SREMDClassifier

__all__ = ["L2EMGClassifier", "SREMDClassifier"]
