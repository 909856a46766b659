"""The CPU."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any, TypeVar

import numpy as np

from skl2emg._compute._arrays import Array, FloatArray
from skl2emg._compute._filters import Filter, correlate
from skl2emg._compute._jit import jit
from skl2emg._compute._simd import WIDTH, aligned, column, lanes_from, scratch

Kernel = Callable[..., None]
Value = TypeVar("Value")

MAX_WHOLE_BATCH_NUMBERS = 2**18
"""An image's cells come in one batch if they hold no more numbers than this."""

# Fewer cells than this make matrix products inefficient.
_MIN_BATCH_CELLS = 256


class Device:
    """The CPU: NumPy, compiled filters, and WIDTH problems per instruction."""

    xp: Any = np
    batch_bytes = 2**20
    """The size of the arrays that pass between stages. This stays in a core's own cache."""
    cells_per_product = 16
    """How many cells along an axis one product with a banded matrix should give."""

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

    def launch(self, kernel: Kernel, n_problems: int, sizes: tuple[int, int], *args: Any) -> None:
        """Run a lane kernel on every problem, with scratch of the given float64, float32 sizes."""
        doubles = aligned((sizes[0], WIDTH), np.float64)
        singles = aligned((sizes[1], WIDTH), np.float32)
        _over_lanes(kernel)(n_problems, doubles, singles, args)

    def sweep(
        self, kernel: Kernel, source: FloatArray, corner: int, out: FloatArray, *args: Any
    ) -> None:
        """Run a *pixel kernel*, ``kernel(near, strides, target, *args)``, at every pixel of out.

        Both arrays are C-ordered float32, of shape (n_channels, n_images, rows, columns). For the
        pixel (y, x), ``near[c * strides[0] + i * strides[1] + j]`` is channel c of the source at
        (corner + y + i, corner + x + j), and ``target[c]`` is channel c of ``out``. Arrays among
        the other arguments are small NumPy tables, on any device.
        """
        width = out.shape[-1]
        if width >= WIDTH:
            _over_pixels(kernel)(source, corner, out, args)
            return
        # Lanes lie side by side, so the spare ones need columns to write and numbers to read.
        wide_out = np.empty((*out.shape[:-1], WIDTH), np.float32)
        wide_out[..., :width] = out
        lengthened = np.concatenate([source.ravel(), np.zeros(WIDTH, np.float32)])
        _over_pixels(kernel)(lengthened[:-WIDTH].reshape(source.shape), corner, wide_out, args)
        out[...] = wide_out[..., :width]

    # The methods below let a GPU work ahead of the host. A CPU has nothing to wait for.

    def holds(self, condition: Array | np.bool_) -> bool:
        """Tell whether a condition holds that nearly always does.

        Within `run_ahead`, a GPU assumes so, and checks before any value reaches the host.
        """
        return bool(condition)

    def deliver(self, array: Array, receiver: Callable[[Array], None]) -> None:
        """Have a function called with a NumPy copy of an array, which must not change any more.

        Within `run_ahead`, a GPU collects such arrays until `settled` fetches them all at once.
        """
        receiver(array)

    def settled(self, values: Iterator[Value]) -> Iterator[Value]:
        """Yield each value only after the deliveries that were asked for while it was made."""
        return values

    def run_ahead(self, task: Callable[[], Value]) -> Value:
        """Return what a task returns. A GPU runs it again if it wrongly assumed a condition."""
        return task()

    def share_of_memory(self, n_tasks: int) -> int:
        """Return the bytes that each of so many tasks can reserve at once. Only a GPU counts."""
        raise NotImplementedError

    def reserving(self, n_bytes: int) -> AbstractContextManager[None]:
        """Return a context that waits until the device has so much memory to spare."""
        return nullcontext()


@cache
def _over_lanes(kernel: Kernel) -> Kernel:
    """Compile a lane kernel for the CPU, to take WIDTH problems at a time."""

    def run(n_problems: int, doubles: FloatArray, singles: FloatArray, args: tuple) -> None:
        for first in range(0, n_problems, WIDTH):
            kernel(lanes_from(first), scratch(doubles), scratch(singles), *args)

    # The name tells the kernels' files apart in Numba's cache.
    run.__qualname__ = kernel.__name__
    return jit(run)


@cache
def _over_pixels(kernel: Kernel) -> Kernel:
    """Compile a pixel kernel for the CPU, to take WIDTH pixels of a row at a time."""

    def run(source: FloatArray, corner: int, out: FloatArray, args: tuple) -> None:
        _, n_images, source_height, source_width = source.shape
        n_channels, _, height, width = out.shape
        flat = source.reshape(source.size, 1)
        planes = out.reshape(n_channels, n_images * height * width)
        strides = (n_images * source_height * source_width, source_width)
        for image in range(n_images):
            for row in range(height):
                source_start = (image * source_height + corner + row) * source_width + corner
                start = (image * height + row) * width
                for first in range(0, width, WIDTH):
                    # The last group overlaps the one before, so that it ends with the row.
                    pixels = lanes_from(min(first, width - WIDTH))
                    near = column(flat, pixels, source_start)
                    kernel(near, strides, column(planes, pixels, start), *args)

    run.__qualname__ = kernel.__name__
    return jit(run)
