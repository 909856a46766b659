"""Finding defects by their distance from patches of good images."""

from skl2emg._models._defects._detector import DefectDetector

__all__ = ["DefectDetector"]
