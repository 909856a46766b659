"""Each pixel's gradient magnitude, shared linearly between its two nearest orientations.

The angle needs no branch. Its arctangent is a polynomial within the first eighth of a turn, and
three reflections, each by the sign of one number, take it from there. Counted in eighths of a
turn, it is exact along the axes and the diagonals, where many gradients of 8-bit images point.
"""

import math

from skl2emg._compute import Column, FloatArray, Lanes, device_of, helper, pixel_kernel
from skl2emg._features._frames import Frame

# With s = t^2, 4 atan(t) / pi is t + t (1 - s) P(s) to within 1e-8 on [0, 1]. These are the
# coefficients of P, from the highest power down.
_ARCTANGENT = (
    -0.003008314,
    0.014830651,
    -0.034969576,
    0.056375718,
    -0.076902516,
    0.103287197,
    -0.151163172,
    0.273239375,
)
# It keeps 0 / 0 out of flat areas, where the angle counts for nothing.
_TINY = 1e-30


@helper
def _absolute(value: Lanes) -> Lanes:
    return math.copysign(value, 1.0)


@helper
def _reflected(value: Lanes, centre: float, sign: Lanes) -> Lanes:
    """Return a value that is at most ``centre``, mirrored about it where ``sign`` is negative."""
    return centre - math.copysign(centre - value, sign)


@helper
def _eighths_from_the_right(down: Lanes, across: Lanes) -> Lanes:
    """Return the absolute angle of a vector, from 0 to 4 eighths of a turn."""
    rise = _absolute(down)
    run = _absolute(across)
    tangent = min(rise, run) / max(max(rise, run), _TINY)
    square = tangent * tangent
    polynomial = 0.0
    for coefficient in _ARCTANGENT:
        polynomial = polynomial * square + coefficient
    angle = tangent + tangent * (1.0 - square) * polynomial
    return _reflected(_reflected(angle, 1.0, run - rise), 2.0, across)


@pixel_kernel
def orientation_kernel(
    near: Column, strides: tuple[int, int], votes: Column, n_bins: int, period: float
) -> None:
    """Write the votes of the middle of 3 x 3 pixels. The period is 4 or 8 eighths of a turn."""
    width = strides[1]
    down = near[2 * width + 1] - near[1]
    across = near[width + 2] - near[width]
    magnitude = 0.5 * math.sqrt(down * down + across * across)
    # Upwards, the angle is counted back from the end of the period.
    from_middle = period / 2 - _eighths_from_the_right(down, across)
    angle = period / 2 - from_middle * math.copysign(1.0, down)
    position = angle * (n_bins / period)
    # The first bin lies at both ends of the period.
    votes[0] = magnitude * max(1.0 - min(position, n_bins - position), 0.0)
    for k in range(1, n_bins):
        votes[k] = magnitude * max(1.0 - _absolute(position - k), 0.0)


def write_orientations(frame: Frame, out: FloatArray, period: float = 2 * math.pi) -> None:
    """Fill (n_bins, n_images, rows, columns) with votes. The period is a turn, or half of one."""
    eighths = 4 * period / math.pi
    device = device_of(out)
    device.sweep(orientation_kernel, frame.values, frame.margin - 1, out, len(out), eighths)
