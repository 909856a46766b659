"""The filters that cues are measured with."""

import math
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from skl2emg._compute import Filter, FloatArray

# Beyond three sigmas a Gaussian has 0.3% of its weight.
_SIGMAS_IN_A_RADIUS = 3
# This gives a Gabor filter a bandwidth of one octave.
_GABOR_SIGMA_PER_WAVELENGTH = 0.56


def gaussian_radius(sigma: float) -> int:
    """Return how far a Gaussian filter reads."""
    return math.ceil(_SIGMAS_IN_A_RADIUS * sigma)


def _gaussian(sigma: float, order: int = 0) -> FloatArray:
    """Return a sampled Gaussian or its derivative, exact on polynomials of that order."""
    radius = gaussian_radius(sigma)
    x = np.arange(-radius, radius + 1.0)
    mask = np.exp(-0.5 * (x / sigma) ** 2)
    mask /= mask.sum()
    if order:
        # The second derivative is made to sum to 0, so that it does not answer to a constant.
        mask *= x if order == 1 else x**2 - mask @ x**2
        mask *= order / (mask @ x**order)
    return mask


def _separable(down: FloatArray, across: FloatArray) -> Filter:
    return Filter(down[:, None], across[None])


@cache
def gaussian_filter(sigma: float, down: int = 0, across: int = 0) -> Filter:
    """Return a Gaussian derivative of the given orders, scaled by sigma to its total order."""
    return _separable(_gaussian(sigma, down) * sigma ** (down + across), _gaussian(sigma, across))


@cache
def half_gaussians(sigma: float) -> FloatArray:
    """Return a Gaussian and two derivatives from their centres on, as (radius + 1, 3) weights.

    Each is scaled by sigma to its order.
    """
    masks = np.column_stack([_gaussian(sigma, order) * sigma**order for order in range(3)])
    return masks[gaussian_radius(sigma) :].astype(np.float32)


@cache
def box_filter(size: int) -> Filter:
    """Return the mean over squares that start ``size // 2`` before each pixel."""
    box = np.full(size, 1 / size)
    return _separable(box, box)


@cache
def triangle_filter(size: int) -> Filter:
    """Return bilinear weights that fall to 0 at ``size`` pixels."""
    triangle = np.bartlett(2 * size + 1)[1:-1] / size
    return _separable(triangle, triangle)


def _both_ways(mask: ArrayLike, divisor: float) -> tuple[Filter, Filter]:
    scaled = np.atleast_2d(mask) / divisor
    return Filter(scaled), Filter(scaled.T)


_ROOT = np.sqrt(2)
_BOX = [1, 1, 1, 0, -1, -1, -1]
_SLOPE = [1, 2, 2, 0, -2, -2, -1]
_PEAK = [1, 2, 3, 0, -3, -2, -1]

OPERATORS = {
    "difference": _both_ways([1, 0, -1], 1),
    "frei-chen": _both_ways([[1, 0, -1], [_ROOT, 0, -_ROOT], [1, 0, -1]], 2 + _ROOT),
    "prewitt": _both_ways([[1, 1, -1], [1, -2, -1], [1, 1, -1]], 5),
    "kirsch": _both_ways([[5, -3, -3], [5, 0, -3], [5, -3, -3]], 15),
    "nevatia-babu": _both_ways([[1, 1, 0, -1, -1]] * 5, 10),
    "gaussian": _both_ways(np.outer(_gaussian(1), _gaussian(1, 1)), 0.5),
    "boxcar": _both_ways([_BOX] * 7, 21),
    "pyramid": _both_ways([_BOX, _SLOPE, _PEAK, _PEAK, _PEAK, _SLOPE, _BOX], 34),
    "laplacian": (
        Filter(np.array([[0, -1, 0], [-1, 4, -1], [0, -1, 0]]) / 4),
        Filter(np.array([[-2, 1, -2], [1, 4, 1], [-2, 1, -2]]) / 8),
    ),
    "chebyshev": _both_ways([[1, -2, 1]] * 3, 6),
}
"""The operators of the paper's Table 3, each a pair of filters."""

GABOR_WAVELENGTHS = 3 * np.sqrt(2) ** np.arange(4)
GABOR_ANGLES = np.arange(6) * np.pi / 6
GABOR_RADIUS = gaussian_radius(_GABOR_SIGMA_PER_WAVELENGTH * GABOR_WAVELENGTHS[-1])


@cache
def gabor_filters(wavelength: float, angle: float) -> tuple[Filter, Filter]:
    """Return the even and the odd filter of a round Gabor wavelet that ignores a constant."""
    profile = _gaussian(_GABOR_SIGMA_PER_WAVELENGTH * wavelength)
    envelope = np.outer(profile, profile)
    rows, columns = np.indices(envelope.shape) - len(profile) // 2
    wave = np.exp(2j * np.pi * (columns * np.cos(angle) + rows * np.sin(angle)) / wavelength)
    mask = envelope * (wave - (envelope * wave).sum())
    return Filter(mask.real), Filter(mask.imag)
