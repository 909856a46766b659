"""The gradient's magnitude and the Hessian's eigenvalues at one scale, which rotation keeps.

They take five separable Gaussian derivatives, which share their work. One pass down the columns
gives the orders 0, 1 and 2, and one pass along the rows then gives all five. Each mask is even or
odd, so the two pixels at one distance from its centre are added or subtracted before any product.
"""

import math

import numpy as np

from skl2emg._compute import Column, FloatArray, device_of, pixel_kernel
from skl2emg._features._filter_masks import half_gaussians
from skl2emg._features._frames import Frame


@pixel_kernel
def downward_kernel(
    near: Column, strides: tuple[int, int], out: Column, weights: FloatArray
) -> None:
    """Write the three orders for the middle of a column of pixels."""
    width = strides[1]
    radius = len(weights) - 1
    middle = radius * width
    smooth = weights[0, 0] * near[middle]
    once = 0.0
    twice = weights[0, 2] * near[middle]
    for k in range(1, radius + 1):
        above = near[middle - k * width]
        below = near[middle + k * width]
        smooth = smooth + weights[k, 0] * (below + above)
        once = once + weights[k, 1] * (below - above)
        twice = twice + weights[k, 2] * (below + above)
    out[0] = smooth
    out[1] = once
    out[2] = twice


@pixel_kernel
def invariant_kernel(
    near: Column, strides: tuple[int, int], out: Column, weights: FloatArray
) -> None:
    """Write the invariants for the middle of a row of what `downward_kernel` gives."""
    radius = len(weights) - 1
    smooth = near
    once = near[strides[0] :]
    twice = near[2 * strides[0] :]
    across = 0.0
    twice_across = weights[0, 2] * smooth[radius]
    down = weights[0, 0] * once[radius]
    mixed = 0.0
    twice_down = weights[0, 0] * twice[radius]
    for k in range(1, radius + 1):
        left = radius - k
        right = radius + k
        across = across + weights[k, 1] * (smooth[right] - smooth[left])
        twice_across = twice_across + weights[k, 2] * (smooth[right] + smooth[left])
        down = down + weights[k, 0] * (once[right] + once[left])
        mixed = mixed + weights[k, 1] * (once[right] - once[left])
        twice_down = twice_down + weights[k, 0] * (twice[right] + twice[left])
    # The eigenvalues of a symmetric 2 x 2 matrix lie equally far from half its trace.
    middle = 0.5 * (twice_down + twice_across)
    half_gap = 0.5 * (twice_down - twice_across)
    spread = math.sqrt(half_gap * half_gap + mixed * mixed)
    out[0] = math.sqrt(down * down + across * across)
    out[1] = middle + spread
    out[2] = middle - spread


def write_invariants(frame: Frame, out: FloatArray, sigma: float) -> None:
    """Fill (3, n_images, rows, columns) with the magnitude and the eigenvalues, larger first."""
    device = device_of(out)
    weights = half_gaussians(sigma)
    radius = len(weights) - 1
    orders = device.xp.empty((*out.shape[:-1], out.shape[-1] + 2 * radius), np.float32)
    device.sweep(downward_kernel, frame.values, frame.margin - radius, orders, weights)
    device.sweep(invariant_kernel, orders, 0, out, weights)
