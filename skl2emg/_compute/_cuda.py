"""An NVIDIA GPU. This module is imported only when one is asked for."""

import math
from functools import cache
from typing import Any

import numpy as np
from numba import cuda

from skl2emg._compute._arrays import Array, FloatArray
from skl2emg._compute._cpu import Device, Kernel
from skl2emg._compute._filters import Filter, FilterBank

# Each thread has its own scratch, so this limits the threads of one launch.
_MAX_SCRATCH_BYTES = 2**28
_THREADS_PER_BLOCK = 128


class CudaDevice(Device):
    """A GPU: CuPy, its filters, and one problem per thread."""

    batch_bytes = 2**28

    def __init__(self) -> None:
        import cupy
        from cupyx.scipy import ndimage

        if not cuda.is_available():
            raise RuntimeError("no GPU was found")
        self.xp = cupy
        self._ndimage = ndimage

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return self.xp.empty(shape, dtype)

    def download(self, array: Array) -> Array:
        return self.xp.asnumpy(array)

    def correlate(
        self, planes: FloatArray, filter_: Filter, out: FloatArray | None = None
    ) -> FloatArray:
        for mask in filter_.masks:
            planes = self._ndimage.correlate(planes, self.xp.asarray(mask[None]), mode="nearest")
        if out is not None:
            out[...] = planes
        return planes

    def write_responses(
        self, planes: FloatArray, bank: FilterBank, corner: tuple[int, int], out: FloatArray
    ) -> None:
        top, left = corner
        inner = np.s_[:, top : top + out.shape[2], left : left + out.shape[3]]
        for filter_, channels in zip(bank.filters, bank.channels):
            response = planes
            for channel in channels[: np.flatnonzero(channels >= 0)[-1] + 1].tolist():
                response = self.correlate(response, filter_)
                if channel >= 0:
                    self.xp.abs(response[inner], out=out[channel])

    def launch(self, kernel: Kernel, n_problems: int, sizes: tuple[int, int], *args: Any) -> None:
        # One spare row keeps the scratch of a kernel that needs none from being empty.
        n_doubles = sizes[0] + 1
        n_singles = sizes[1] + 1
        most_threads = _MAX_SCRATCH_BYTES // (8 * n_doubles + 4 * n_singles)
        per_block = min(n_problems, _THREADS_PER_BLOCK)
        n_blocks = math.ceil(min(n_problems, most_threads) / per_block)
        doubles = self._for_numba(self.empty((n_doubles, n_blocks * per_block), np.float64))
        singles = self._for_numba(self.empty((n_singles, n_blocks * per_block), np.float32))
        arguments = tuple(self._for_numba(argument) for argument in args)
        over_threads(kernel)[n_blocks, per_block](n_problems, doubles, singles, arguments)

    def _for_numba(self, value: Any) -> Any:
        return cuda.as_cuda_array(value) if isinstance(value, self.xp.ndarray) else value


@cache
def over_threads(kernel: Kernel) -> Any:
    """Compile a lane kernel for CUDA. Each thread takes problems in turn, with its own scratch."""

    def run(n_problems: int, doubles: FloatArray, singles: FloatArray, args: tuple) -> None:
        thread = cuda.grid(1)
        for problem in range(thread, n_problems, doubles.shape[1]):
            kernel(problem, doubles[:, thread], singles[:, thread], *args)

    return cuda.jit(run)
