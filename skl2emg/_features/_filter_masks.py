"""Filter masks, as data that every device shares. Each operator is a pair of 2-D masks."""

from functools import cache

import numpy as np

from skl2emg._compute import Array


@cache
def gaussian(sigma: float, order: int = 0) -> Array:
    """Return a sampled Gaussian or its derivative, exact on polynomials of that order."""
    radius = int(np.ceil(3 * sigma))
    x = np.arange(-radius, radius + 1.0)
    mask = np.exp(-0.5 * (x / sigma) ** 2)
    mask /= mask.sum()
    if order:
        mask *= x if order == 1 else x**2 - mask @ x**2
        mask *= order / (mask @ x**order)
    return mask


def _both_ways(mask: Array, divisor: float) -> tuple[Array, Array]:
    mask = np.atleast_2d(mask) / divisor
    return mask, np.ascontiguousarray(mask.T)


_ROOT = np.sqrt(2)
_BOX, _SLOPE, _PEAK = [1, 1, 1, 0, -1, -1, -1], [1, 2, 2, 0, -2, -2, -1], [1, 2, 3, 0, -3, -2, -1]

OPERATORS = {
    "difference": _both_ways([1, 0, -1], 1),
    "frei-chen": _both_ways([[1, 0, -1], [_ROOT, 0, -_ROOT], [1, 0, -1]], 2 + _ROOT),
    "prewitt": _both_ways([[1, 1, -1], [1, -2, -1], [1, 1, -1]], 5),
    "kirsch": _both_ways([[5, -3, -3], [5, 0, -3], [5, -3, -3]], 15),
    "nevatia-babu": _both_ways([[1, 1, 0, -1, -1]] * 5, 10),
    "gaussian": _both_ways(np.outer(gaussian(1), gaussian(1, 1)), 0.5),
    "boxcar": _both_ways([_BOX] * 7, 21),
    "pyramid": _both_ways([_BOX, _SLOPE, _PEAK, _PEAK, _PEAK, _SLOPE, _BOX], 34),
    "laplacian": (
        np.array([[0, -1, 0], [-1, 4, -1], [0, -1, 0]]) / 4,
        np.array([[-2, 1, -2], [1, 4, 1], [-2, 1, -2]]) / 8,
    ),
    "chebyshev": _both_ways([[1, -2, 1]] * 3, 6),
}

GABOR_WAVELENGTHS = 3 * np.sqrt(2) ** np.arange(4)
GABOR_RADIUS = 15


@cache
def gabor(wavelength: float, angle: float) -> tuple[Array, Array]:
    """Return the even and odd masks of a round Gabor filter, one octave wide and without DC."""
    sigma = 0.56 * wavelength
    profile = gaussian(sigma)
    rows, columns = np.indices((len(profile),) * 2) - len(profile) // 2
    envelope = np.outer(profile, profile)
    wave = np.exp(2j * np.pi * (columns * np.cos(angle) + rows * np.sin(angle)) / wavelength)
    mask = envelope * (wave - (envelope * wave).sum())
    return mask.real.copy(), mask.imag.copy()
