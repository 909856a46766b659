"""A region of some images, and the filtered planes that several cues share."""

import math

import numpy as np

from skl2emg._compute import FloatArray
from skl2emg._engine import Block
from skl2emg._features._filter_masks import gaussian_filter
from skl2emg._features._frames import framed
from skl2emg._features._orientations import write_orientations
from skl2emg._features._preparing import to_grey


class Planes:
    """A block of intensities. Every plane has the shape (n_images, height, width)."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.device = block.device
        self.xp = self.device.xp
        self.bands = block.values
        self.grey = self.xp.ascontiguousarray(to_grey(self.bands))

    def smooth(self, sigma: float, down: int = 0, across: int = 0) -> FloatArray:
        """Return a Gaussian derivative of the grey level, scaled by sigma to its order."""
        return self.device.correlate(self.grey, gaussian_filter(sigma, down, across))

    def orientations(
        self, plane: FloatArray, n_bins: int, period: float = 2 * math.pi
    ) -> FloatArray:
        """Share each pixel's gradient magnitude linearly between its two nearest orientations."""
        votes = self.xp.empty((n_bins, *plane.shape), np.float32)
        write_orientations(framed(plane, 1), votes, period)
        return votes
