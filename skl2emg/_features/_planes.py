"""A region of some images, and the filtered planes that several cues share."""

import math

from skl2emg._compute import FloatArray
from skl2emg._engine import Block
from skl2emg._features._filter_masks import CENTRAL_DIFFERENCES, gaussian_filter
from skl2emg._features._images import to_grey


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
    ) -> list[FloatArray]:
        """Share each pixel's gradient magnitude linearly between its two nearest orientations."""
        xp = self.xp
        down = self.device.correlate(plane, CENTRAL_DIFFERENCES[0])
        across = self.device.correlate(plane, CENTRAL_DIFFERENCES[1])
        magnitude = xp.sqrt(down * down + across * across)
        # The orientation, in bins from 0 to n_bins.
        position = xp.arctan2(down, across) * (n_bins / period)
        position += (position < 0) * xp.float32(n_bins)
        distances = [xp.abs(position - k) for k in range(n_bins)]
        # The first bin also lies at the end of the circle.
        distances[0] = xp.minimum(position, n_bins - position)
        return [xp.maximum(1 - distance, 0) * magnitude for distance in distances]
