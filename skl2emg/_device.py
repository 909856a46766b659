"""The few primitives that differ between a CPU and a GPU.

Algorithms are written once, over a device's array module ``xp``, its filters and its way of
launching the lane kernels that `skl2emg._simd` describes.
"""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import cv2
import numpy as np

from skl2emg._jit import Array, jit
from skl2emg._simd import WIDTH, aligned, block, scratch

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

    def launch(self, kernel: Kernel, n_problems: int, sizes: tuple[int, int], *args: Any) -> None:
        """Run a lane kernel on every problem, with scratch of the given float64, float32 sizes."""
        doubles = aligned((sizes[0], WIDTH), np.float64)
        singles = aligned((sizes[1], WIDTH), np.float32)
        _over_blocks(kernel)(n_problems, doubles, singles, args)


class CudaDevice(Device):
    """A GPU: CuPy, its filters, and one problem per thread."""

    batch_bytes = 2**28
    window_side = 1024
    _SCRATCH_BYTES = 2**28
    _THREADS_PER_BLOCK = 128

    def __init__(self) -> None:
        try:
            import cupy
            from cupyx.scipy import ndimage
            from numba import cuda
        except ImportError as error:
            raise RuntimeError(_NO_CUDA.format(error)) from error
        if not cuda.is_available():
            raise RuntimeError(_NO_CUDA.format("no GPU was found"))
        self.xp, self._ndimage = cupy, ndimage

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return self.xp.empty(shape, dtype)

    def download(self, array: Array) -> Array:
        return self.xp.asnumpy(array)

    def correlate(self, plane: Array, mask: Array) -> Array:
        return self._ndimage.correlate(plane, self.xp.asarray(mask), mode="nearest")

    def correlate_separable(self, plane: Array, down: Array, across: Array) -> Array:
        return self.correlate(self.correlate(plane, down[:, None]), across[None])

    def launch(self, kernel: Kernel, n_problems: int, sizes: tuple[int, int], *args: Any) -> None:
        per_block = min(n_problems, self._THREADS_PER_BLOCK)
        n_threads = min(n_problems, self._SCRATCH_BYTES // (8 * sum(sizes) + 8))
        n_blocks = -(-n_threads // per_block)
        doubles = self.empty((sizes[0] + 1, n_blocks * per_block), np.float64)
        singles = self.empty((sizes[1] + 1, n_blocks * per_block), np.float32)
        over_threads(kernel)[n_blocks, per_block](n_problems, doubles, singles, args)


_NO_CUDA = (
    'device="cuda" needs an NVIDIA GPU, its driver, and the "cuda" extra ({}). '
    'Run `pip install ".[cuda]"` in a clone of skl2emg, or set device="cpu".'
)
CPU = Device()


@cache
def get_device(name: str) -> Device:
    """Return the device called "cpu" or "cuda"."""
    return CPU if name == "cpu" else CudaDevice()


def device_of(array: Array) -> Device:
    """Return the device that holds an array."""
    cupy = sys.modules.get("cupy")
    return get_device("cuda") if cupy and isinstance(array, cupy.ndarray) else CPU


@cache
def _over_blocks(kernel: Kernel) -> Kernel:
    def run(n_problems: int, doubles: Array, singles: Array, args: tuple[Any, ...]) -> None:
        for first in range(0, n_problems, WIDTH):
            kernel(block(first), scratch(doubles), scratch(singles), *args)

    run.__qualname__ = kernel.__name__
    return jit(run)


@cache
def over_threads(kernel: Kernel) -> Any:
    """Compile a lane kernel for CUDA. Each thread takes problems in turn, with its own scratch."""
    from numba import cuda

    def run(n_problems: int, doubles: Array, singles: Array, args: tuple[Any, ...]) -> None:
        thread = cuda.grid(1)
        for problem in range(thread, n_problems, doubles.shape[1]):
            kernel(problem, doubles[:, thread], singles[:, thread], *args)

    return cuda.jit(run)
