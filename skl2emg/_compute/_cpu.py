"""The CPU."""

from collections.abc import Callable
from functools import cache
from typing import Any

import cv2
import numpy as np

from skl2emg._compute._arrays import Array
from skl2emg._compute._jit import jit
from skl2emg._compute._simd import WIDTH, aligned, lanes_from, scratch

Kernel = Callable[..., None]


class Device:
    """The CPU: NumPy, OpenCV's filters, and WIDTH problems per instruction."""

    xp: Any = np
    batch_bytes = 2**20
    """The size of the arrays that pass between stages. This stays in a core's own cache."""
    window_side = 256
    """The most grid cells along a side of one chunk of an image."""

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        """Return an uninitialised array."""
        return aligned(shape, dtype)

    def download(self, array: Array) -> Array:
        """Return an array of this device as a NumPy array."""
        return array

    def correlate(self, plane: Array, mask: Array) -> Array:
        """Correlate a float32 plane with a 2-D mask, repeating the border."""
        return cv2.filter2D(plane, cv2.CV_32F, mask, borderType=cv2.BORDER_REPLICATE)

    def correlate_separable(self, plane: Array, down: Array, across: Array) -> Array:
        """Correlate a float32 plane with the outer product of two 1-D masks."""
        return cv2.sepFilter2D(plane, cv2.CV_32F, across, down, borderType=cv2.BORDER_REPLICATE)

    def box(self, plane: Array, size: int) -> Array:
        """Average a float32 plane over squares that start size // 2 before each pixel."""
        return cv2.blur(plane, (size, size), borderType=cv2.BORDER_REPLICATE)

    def launch(self, kernel: Kernel, n_problems: int, sizes: tuple[int, int], *args: Any) -> None:
        """Run a lane kernel on every problem, with scratch of the given float64, float32 sizes."""
        doubles = aligned((sizes[0], WIDTH), np.float64)
        singles = aligned((sizes[1], WIDTH), np.float32)
        _over_blocks(kernel)(n_problems, doubles, singles, args)


@cache
def _over_blocks(kernel: Kernel) -> Kernel:
    def run(n_problems: int, doubles: Array, singles: Array, args: tuple[Any, ...]) -> None:
        for first in range(0, n_problems, WIDTH):
            kernel(lanes_from(first), scratch(doubles), scratch(singles), *args)

    run.__qualname__ = kernel.__name__
    return jit(run)
