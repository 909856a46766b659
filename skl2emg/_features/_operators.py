"""The absolute responses of many masks, each applied once or more.

Loading pixels takes longer than multiplying them. So the 3 x 3 masks that read the image itself
share one load of a pixel's neighbours, and every other mask loads only where it is not zero. Each
application repeats the border of the one before, so signed responses get a frame of their own.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from skl2emg._compute import Column, Filter, FloatArray, IntArray, device_of, pixel_kernel
from skl2emg._features._frames import Frame


@pixel_kernel
def square_kernel(
    near: Column,
    strides: tuple[int, int],
    out: Column,
    masks: FloatArray,
    channels: IntArray,
    absolute: bool,
) -> None:
    """Apply (n, 9) masks to 3 x 3 pixels."""
    middle = near[strides[1] :]
    bottom = middle[strides[1] :]
    a, b, c = near[0], near[1], near[2]
    d, e, f = middle[0], middle[1], middle[2]
    g, h, i = bottom[0], bottom[1], bottom[2]
    for k in range(len(masks)):
        total = masks[k, 0] * a + masks[k, 1] * b + masks[k, 2] * c
        total = total + masks[k, 3] * d + masks[k, 4] * e + masks[k, 5] * f
        total = total + masks[k, 6] * g + masks[k, 7] * h + masks[k, 8] * i
        out[channels[k]] = math.copysign(total, 1.0) if absolute else total


@pixel_kernel
def tap_kernel(
    near: Column,
    strides: tuple[int, int],
    out: Column,
    offsets: IntArray,
    weights: FloatArray,
    bounds: IntArray,
    channels: IntArray,
    absolute: bool,
) -> None:
    """Apply masks that are lists of pairs of taps. Mask k has the pairs from ``bounds[k]`` on."""
    for k in range(len(channels)):
        total = 0.0
        for pair in range(np.uintp(bounds[k]), np.uintp(bounds[k + 1])):
            first = weights[pair, 0] * near[offsets[pair, 0]]
            total = total + (first + weights[pair, 1] * near[offsets[pair, 1]])
        out[channels[k]] = math.copysign(total, 1.0) if absolute else total


class _Application(NamedTuple):
    """One filter, from a plane of a frame to a channel of the output."""

    filter: Filter
    plane: int
    channel: int


class _SquarePass:
    """Masks of at most 3 x 3, on a frame's first plane."""

    def __init__(self, applications: list[_Application]) -> None:
        filters = [one.filter for one in applications]
        masks = [np.pad(one.masks[0], 1 - np.array(one.before)[:, None]) for one in filters]
        self._masks = np.reshape(masks, (-1, 9))
        self._channels = np.array([one.channel for one in applications])

    def run(self, source: FloatArray, inset: int, out: FloatArray, absolute: bool) -> None:
        """Filter the pixels that lie ``inset`` or more from the edges of the source."""
        tables = (self._masks, self._channels)
        device_of(out).sweep(square_kernel, source, inset - 1, out, *tables, absolute)


class _TapPass:
    """Any masks, on any planes."""

    def __init__(self, applications: list[_Application]) -> None:
        places = []
        weights = []
        bounds = [0]
        for filter_, plane, _ in applications:
            top, left = filter_.before
            taps = filter_.taps
            for row, column, weight in zip(taps.rows, taps.columns, taps.weights):
                places.append((plane, row - top, column - left))
                weights.append(weight)
            if len(weights) % 2:  # A tap without weight completes the last pair.
                places.append(places[-1])
                weights.append(0)
            bounds.append(len(weights) // 2)
        self._places = np.reshape(places, (-1, 2, 3))
        self._weights = np.array(weights, np.float32).reshape(-1, 2)
        self._bounds = np.array(bounds)
        self._channels = np.array([one.channel for one in applications])

    def run(self, source: FloatArray, inset: int, out: FloatArray, absolute: bool) -> None:
        """Filter the pixels that lie ``inset`` or more from the edges of the source."""
        width = source.shape[-1]
        offsets = self._places @ (source.size // len(source), width, 1) + inset * (width + 1)
        tables = (offsets, self._weights, self._bounds, self._channels)
        device_of(out).sweep(tap_kernel, source, 0, out, *tables, absolute)


_Passes = list[_SquarePass | _TapPass]


def _plan_passes(applications: list[_Application], order: int) -> _Passes:
    squares = [one for one in applications if order == 1 and max(one.filter.before) == 1]
    others = [one for one in applications if one not in squares]
    passes: _Passes = []
    if squares:
        passes.append(_SquarePass(squares))
    if others:
        passes.append(_TapPass(others))
    return passes


class _Round(NamedTuple):
    """The work of one order."""

    final: _Passes
    """These write the order's channels."""
    onward: _Passes
    """These write the signed responses that the next order reads."""
    n_planes: int
    """The number of those responses."""
    margin: int
    """How far the later orders read them."""


class OperatorBank:
    """Filters of one odd mask each. ``channels[filter][k]`` takes the filter applied k times."""

    def __init__(self, channels: Mapping[Filter, Mapping[int, int]]) -> None:
        self._rounds: list[_Round] = []
        self.margin = 0
        """The margin that the image's frame needs."""
        # The last order goes first, because each one's margin serves all the later ones.
        for order in range(max(map(max, channels.values())), 0, -1):
            applied = [one for one, own in channels.items() if max(own) >= order]
            wanted = [one for one in applied if order in channels[one]]
            going_on = [one for one in applied if max(channels[one]) > order]
            planes = {one: k if order > 1 else 0 for k, one in enumerate(applied)}
            final = [_Application(one, planes[one], channels[one][order]) for one in wanted]
            onward = [_Application(one, planes[one], k) for k, one in enumerate(going_on)]
            passes = (_plan_passes(final, order), _plan_passes(onward, order))
            self._rounds.insert(0, _Round(*passes, len(onward), self.margin))
            reaches = [max(one.before) + (self.margin if one in going_on else 0) for one in applied]
            self.margin = max(reaches)

    def write(self, frame: Frame, out: FloatArray) -> None:
        """Fill the bank's channels of (n_channels, n_images, rows, columns)."""
        for final, onward, n_planes, margin in self._rounds:
            for one in final:
                one.run(frame.values, frame.margin, out, absolute=True)
            if onward:
                signed = frame.empty_like(n_planes, margin)
                for one in onward:
                    one.run(frame.values, frame.margin - margin, signed.values, absolute=False)
                signed.repeat_border()
                frame = signed
