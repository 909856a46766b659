"""An NVIDIA GPU. This module is imported only when one is asked for."""

from functools import cache
from typing import Any

import numpy as np
from numba import cuda

from skl2emg._compute._arrays import Array
from skl2emg._compute._cpu import Device, Kernel


class CudaDevice(Device):
    """A GPU: CuPy, its filters, and one problem per thread."""

    batch_bytes = 2**28
    window_side = 1024
    _SCRATCH_BYTES = 2**28
    _THREADS_PER_BLOCK = 128

    def __init__(self) -> None:
        import cupy
        from cupyx.scipy import ndimage

        if not cuda.is_available():
            raise RuntimeError("no GPU was found")
        self.xp, self._ndimage = cupy, ndimage

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return self.xp.empty(shape, dtype)

    def download(self, array: Array) -> Array:
        return self.xp.asnumpy(array)

    def correlate(self, plane: Array, mask: Array) -> Array:
        return self._ndimage.correlate(plane, self.xp.asarray(mask), mode="nearest")

    def correlate_separable(self, plane: Array, down: Array, across: Array) -> Array:
        return self.correlate(self.correlate(plane, down[:, None]), across[None])

    def box(self, plane: Array, size: int) -> Array:
        return self._ndimage.uniform_filter(plane, size, mode="nearest")

    def launch(self, kernel: Kernel, n_problems: int, sizes: tuple[int, int], *args: Any) -> None:
        per_block = min(n_problems, self._THREADS_PER_BLOCK)
        n_threads = min(n_problems, self._SCRATCH_BYTES // (8 * sum(sizes) + 8))
        n_blocks = -(-n_threads // per_block)
        doubles = self.empty((sizes[0] + 1, n_blocks * per_block), np.float64)
        singles = self.empty((sizes[1] + 1, n_blocks * per_block), np.float32)
        doubles, singles, *rest = (
            cuda.as_cuda_array(x) if isinstance(x, self.xp.ndarray) else x
            for x in (doubles, singles, *args)
        )
        over_threads(kernel)[n_blocks, per_block](n_problems, doubles, singles, tuple(rest))


@cache
def over_threads(kernel: Kernel) -> Any:
    """Compile a lane kernel for CUDA. Each thread takes problems in turn, with its own scratch."""

    def run(n_problems: int, doubles: Array, singles: Array, args: tuple[Any, ...]) -> None:
        thread = cuda.grid(1)
        for problem in range(thread, n_problems, doubles.shape[1]):
            kernel(problem, doubles[:, thread], singles[:, thread], *args)

    return cuda.jit(run)
