"""The absolute responses of many 3 x 3 masks, each applied once or more.

A pixel's nine neighbours are loaded once, and serve all the masks that read them. Each application
repeats the border of the one before, so the signed responses go into a frame of their own.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from skl2emg._compute import Column, Filter, FloatArray, IntArray, device_of, helper
from skl2emg._features._frames import Frame

_SIDE = 3


def is_small(filter_: Filter) -> bool:
    """Tell whether a filter of one mask fits into 3 x 3."""
    return max(filter_.extra) < _SIDE


@helper
def operator_kernel(
    near: Column,
    strides: tuple[int, int],
    out: Column,
    masks: FloatArray,
    channels: IntArray,
    counts: IntArray,
    absolute: bool,
) -> None:
    """Apply the first ``counts[0]`` masks to the first plane, the next ones to the second, etc."""
    plane_size, width = strides
    k = 0
    for plane in range(len(counts)):
        top = near[plane * plane_size :]
        middle = top[width:]
        bottom = middle[width:]
        a, b, c = top[0], top[1], top[2]
        d, e, f = middle[0], middle[1], middle[2]
        g, h, i = bottom[0], bottom[1], bottom[2]
        for _ in range(counts[plane]):
            w = masks[np.uintp(k)]
            total = w[0] * a + w[1] * b + w[2] * c
            total = total + w[3] * d + w[4] * e + w[5] * f
            total = total + w[6] * g + w[7] * h + w[8] * i
            out[channels[np.uintp(k)]] = math.copysign(total, 1.0) if absolute else total
            k += 1


class _Pass(NamedTuple):
    """The tables of one run of `operator_kernel`."""

    masks: FloatArray
    channels: IntArray
    counts: IntArray


def _plan_pass(channels: Mapping[Filter, int], planes: Sequence[Filter] | None) -> _Pass:
    """Plan filters that read the image, or else each its own one among ``planes``."""
    masks = [np.pad(one.masks[0], 1 - np.array(one.before)[:, None]) for one in channels]
    counts = [len(channels)] if planes is None else [one in channels for one in planes]
    return _Pass(
        masks=np.array(masks, np.float32).reshape(-1, _SIDE**2),
        channels=np.array(list(channels.values()), np.int64),
        counts=np.array(counts, np.int64),
    )


class OperatorBank:
    """Small filters. ``channels[filter][k]`` is the channel for the filter, applied k times."""

    def __init__(self, channels: Mapping[Filter, Mapping[int, int]]) -> None:
        self._n_orders = max(max(by_order) for by_order in channels.values())
        # For each order, the pass that writes its channels, and the one that feeds the next order.
        self._passes: list[tuple[_Pass, _Pass]] = []
        planes = None
        for order in range(1, self._n_orders + 1):
            wanted = {one: own[order] for one, own in channels.items() if order in own}
            going_on = [one for one, own in channels.items() if max(own) > order]
            places = {one: place for place, one in enumerate(going_on)}
            self._passes.append((_plan_pass(wanted, planes), _plan_pass(places, planes)))
            planes = going_on

    def write(self, frame: Frame, out: FloatArray) -> None:
        """Fill the bank's channels of (n_channels, n_images, rows, columns)."""
        device = device_of(out)
        for order, (final, onward) in enumerate(self._passes, start=1):
            if len(final.masks):
                device.sweep(operator_kernel, frame.values, frame.margin - 1, out, *final, True)
            if len(onward.masks):
                signed = frame.empty_like(len(onward.masks), self._n_orders - order)
                corner = frame.margin - signed.margin - 1
                device.sweep(operator_kernel, frame.values, corner, signed.values, *onward, False)
                signed.repeat_border()
                frame = signed
