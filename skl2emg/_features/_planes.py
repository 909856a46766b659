"""A region of some images, and the filtered planes that several cues share."""

import math
from collections.abc import Sequence

import numpy as np

from skl2emg._compute import Column, FloatArray, Lanes, column, device_of, helper, padded
from skl2emg._engine import Block
from skl2emg._features._filter_masks import CENTRAL_DIFFERENCES, gaussian_filter
from skl2emg._features._images import to_grey


@helper
def _tent(offset: Lanes) -> Lanes:
    """Return 1 - |offset|."""
    return 1.0 - max(offset, -offset)


@helper
def orientation_kernel(
    problem: int,
    doubles: Column,
    singles: Column,
    gradients: FloatArray,
    bins_per_radian: float,
    out: FloatArray,
) -> None:
    """Write one pixel's vote for each orientation."""
    gradient = column(gradients, problem, 0)
    votes = column(out, problem, 0)
    n_bins = len(out)
    magnitude = math.sqrt(gradient[0] * gradient[0] + gradient[1] * gradient[1])
    # This lies within n_bins of 0, because the period is at least half a turn.
    position = gradient[2] * bins_per_radian
    for k in range(n_bins):
        # Bin k lies at k and, a period earlier, at k - n_bins. The first also ends the period.
        share = max(_tent(position - k), _tent(position - (k - n_bins)))
        if k == 0:
            share = max(share, _tent(position - n_bins))
        votes[k] = max(share, 0.0) * magnitude


def write_invariants(derivatives: Sequence[FloatArray], out: FloatArray) -> None:
    """Write the gradient's magnitude and the Hessian's eigenvalues into three planes."""
    xp = device_of(out).xp
    down, across, twice_down, mixed, twice_across = derivatives
    magnitude, larger, smaller = out
    # The eigenvalues of a symmetric 2 x 2 matrix lie equally far from half its trace.
    middle = twice_down + twice_across
    middle /= 2
    # The outputs serve as scratch, because fresh memory costs more than the arithmetic.
    spread = xp.subtract(twice_down, middle, out=smaller)
    spread *= spread
    spread += xp.multiply(mixed, mixed, out=larger)
    xp.sqrt(spread, out=spread)
    xp.multiply(down, down, out=magnitude)
    magnitude += xp.multiply(across, across, out=larger)
    xp.sqrt(magnitude, out=magnitude)
    xp.add(middle, spread, out=larger)
    xp.subtract(middle, spread, out=smaller)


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
        # The rows are the gradient down, the gradient across, and its angle.
        gradient = self.device.empty((3, padded(plane.size)), np.float32)
        gradient[:, plane.size :] = 0
        down, across, angle = gradient[:, : plane.size].reshape(3, *plane.shape)
        self.device.correlate(plane, CENTRAL_DIFFERENCES[0], down)
        self.device.correlate(plane, CENTRAL_DIFFERENCES[1], across)
        self.xp.arctan2(down, across, out=angle)
        votes = self.device.empty((n_bins, gradient.shape[1]), np.float32)
        self.device.launch(orientation_kernel, plane.size, (0, 0), gradient, n_bins / period, votes)
        return votes[:, : plane.size].reshape(n_bins, *plane.shape)

    def invariants(self, sigma: float) -> FloatArray:
        """Return the gradient's magnitude and the Hessian's eigenvalues, which rotation keeps."""
        orders = ((1, 0), (0, 1), (2, 0), (1, 1), (0, 2))
        out = self.xp.empty((3, *self.grey.shape), np.float32)
        write_invariants([self.smooth(sigma, *order) for order in orders], out)
        return out
