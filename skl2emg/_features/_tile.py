"""A part of an image, and the quantities that several cues share."""

import numpy as np

from skl2emg._compute import Array, device_of
from skl2emg._features._filter_masks import OPERATORS, gaussian

_LUMA = (0.299, 0.587, 0.114)
_CENTRAL = np.array([[-0.5, 0.0, 0.5]])


class Tile:
    """Float32 bands, (n_bands, height, width), cut from an image at a top left corner."""

    def __init__(self, bands: Array, corner: tuple[int, int], image_shape: tuple[int, int]) -> None:
        self.bands, self.corner, self.image_shape = bands, corner, image_shape
        self.device = device_of(bands)
        self.xp = self.device.xp
        self.grey = to_grey(bands)
        self._responses: dict[tuple[str, int], list[Array]] = {}

    def responses(self, operator: str, order: int) -> list[Array]:
        """Return the grey level after each of an operator's masks is applied ``order`` times."""
        if (operator, order) not in self._responses:
            planes = self.responses(operator, order - 1) if order > 1 else [self.grey] * 2
            pairs = zip(planes, OPERATORS[operator])
            self._responses[operator, order] = [self.device.correlate(*pair) for pair in pairs]
        return self._responses[operator, order]

    def smooth(self, sigma: float, down: int = 0, across: int = 0) -> Array:
        """Return a Gaussian derivative of the grey level, scaled by sigma to its order."""
        masks = gaussian(sigma, down) * sigma ** (down + across), gaussian(sigma, across)
        return self.device.correlate_separable(self.grey, *masks)

    def gradient(self, plane: Array) -> tuple[Array, Array]:
        """Return central differences down and across."""
        return self.device.correlate(plane, _CENTRAL.T), self.device.correlate(plane, _CENTRAL)

    def orientations(self, plane: Array, n_bins: int, period: float = 2 * np.pi) -> list[Array]:
        """Share each pixel's gradient magnitude linearly between its two nearest orientations."""
        xp = self.xp
        down, across = self.gradient(plane)
        magnitude = xp.sqrt(down * down + across * across)
        position = xp.arctan2(down, across) * (n_bins / period)
        position += (position < 0) * xp.float32(n_bins)
        distances = [xp.abs(position - k) for k in range(n_bins)]
        distances[0] = xp.minimum(position, n_bins - position)
        return [xp.maximum(1 - distance, 0) * magnitude for distance in distances]


def to_grey(bands: Array) -> Array:
    """Return the luma of three bands, or the mean of any other number."""
    if len(bands) == 3:
        return _LUMA[0] * bands[0] + _LUMA[1] * bands[1] + _LUMA[2] * bands[2]
    return bands[0] if len(bands) == 1 else bands.mean(axis=0)
