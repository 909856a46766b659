"""The CPU."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from skl2emg._compute._arrays import Array, FloatArray
from skl2emg._compute._filters import Filter, FilterBank, correlate, write_responses
from skl2emg._compute._jit import jit
from skl2emg._compute._simd import WIDTH, aligned, lanes_from, scratch

Kernel = Callable[..., None]

MAX_WHOLE_BATCH_NUMBERS = 2**18
"""An image's cells come in one batch if they hold no more numbers than this."""

# Fewer cells than this make matrix products inefficient.
_MIN_BATCH_CELLS = 256


class Device:
    """The CPU: NumPy, compiled filters, and WIDTH problems per instruction."""

    xp: Any = np
    batch_bytes = 2**20
    """The size of the arrays that pass between stages. This stays in a core's own cache."""

    def batch_length(self, n_cells: int, n_features: int) -> int:
        """Return how many of one image's cells to handle at once."""
        if n_cells * n_features <= MAX_WHOLE_BATCH_NUMBERS:
            return max(n_cells, 1)
        return max(self.batch_bytes // (8 * n_features), _MIN_BATCH_CELLS)

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        """Return an uninitialised array."""
        return aligned(shape, dtype)

    def download(self, array: Array) -> Array:
        """Return an array of this device as a NumPy array."""
        return array

    def correlate(
        self, planes: FloatArray, filter_: Filter, out: FloatArray | None = None
    ) -> FloatArray:
        """Filter float32 planes of shape (n_planes, height, width), repeating their borders."""
        out = np.empty(planes.shape, np.float32) if out is None else out
        correlate(planes, filter_, out)
        return out

    def write_responses(
        self, planes: FloatArray, bank: FilterBank, corner: tuple[int, int], out: FloatArray
    ) -> None:
        """Fill a bank's channels of ``out``, for the part of the planes that starts at a corner."""
        write_responses(planes, bank, corner, out)

    def launch(self, kernel: Kernel, n_problems: int, sizes: tuple[int, int], *args: Any) -> None:
        """Run a lane kernel on every problem, with scratch of the given float64, float32 sizes."""
        doubles = aligned((sizes[0], WIDTH), np.float64)
        singles = aligned((sizes[1], WIDTH), np.float32)
        _over_lanes(kernel)(n_problems, doubles, singles, args)


@cache
def _over_lanes(kernel: Kernel) -> Kernel:
    """Compile a lane kernel for the CPU, to take WIDTH problems at a time."""

    def run(n_problems: int, doubles: FloatArray, singles: FloatArray, args: tuple) -> None:
        for first in range(0, n_problems, WIDTH):
            kernel(lanes_from(first), scratch(doubles), scratch(singles), *args)

    # The name tells the kernels' files apart in Numba's cache.
    run.__qualname__ = kernel.__name__
    return jit(run)
