"""An NVIDIA GPU. This module is imported only when one is asked for.

All work goes onto CuPy's current stream, in order, so the host waits only when it reads a value.
Within `CudaDevice.run_ahead` it does so about once for each stack of images.
"""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from skl2emg._compute._arrays import Array, FloatArray
from skl2emg._compute._cpu import Device, Kernel, Value
from skl2emg._compute._filters import Filter
from skl2emg._compute._simd import column

# The rest of the free memory is for other libraries, and for the gaps in CuPy's pool.
_MEMORY_SHARE = 0.75
# Each thread has its own scratch, so this limits the threads of one launch.
_MAX_SCRATCH_BYTES = 2**28
# Deliveries wait on the device until they take this much.
_MAX_WAITING_BYTES = 2**28
_THREADS_PER_BLOCK = 128


class _WrongAssumptionError(Exception):
    """A condition that was assumed to hold does not."""


class _Delivery(NamedTuple):
    """An array that the host has yet to get."""

    array: Array
    receiver: Callable[[Array], None]


class _ThreadState(threading.local):
    """What one thread's task has left for later."""

    def __init__(self) -> None:
        self.has_reserved = False
        self.is_ahead = False
        self.assumed: list[Array] = []
        self.deliveries: list[_Delivery] = []


class CudaDevice(Device):
    """A GPU: CuPy, its filters, and one problem per thread."""

    batch_bytes = 2**28
    # Multiplying by a banded matrix's zeros costs less than further launches.
    cells_per_product = 1024

    def __init__(self) -> None:
        import cupy
        from cupyx.scipy import ndimage

        if not cuda.is_available():
            raise RuntimeError("no GPU was found")
        self.xp = cupy
        self._ndimage = ndimage
        free_bytes, _ = cupy.cuda.runtime.memGetInfo()
        # The limit is 0 unless the user has set one, as with CUPY_GPU_MEMORY_LIMIT.
        limit = cupy.get_default_memory_pool().get_limit() or free_bytes
        # All the threads of this process reserve from this together.
        self._memory = int(_MEMORY_SHARE * min(free_bytes, limit))
        self._unreserved = self._memory
        self._released = threading.Condition()
        self._thread = _ThreadState()
        self._upload_once = lru_cache(256)(self._upload)

    def batch_length(self, n_cells: int, n_features: int) -> int:
        # Chunks are bounded already, and a card needs all of one's cells to be kept busy.
        return max(n_cells, 1)

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return self.xp.empty(shape, dtype)

    # Filters and kernels

    def correlate(
        self, planes: FloatArray, filter_: Filter, out: FloatArray | None = None
    ) -> FloatArray:
        for mask in filter_.masks:
            target = out if mask is filter_.masks[-1] else None
            weights = self._table(mask[None])
            planes = self._ndimage.correlate(planes, weights, target, mode="nearest")
        return planes

    def launch(self, kernel: Kernel, n_problems: int, sizes: tuple[int, int], *args: Any) -> None:
        # One spare row keeps the scratch of a kernel that needs none from being empty.
        n_doubles = sizes[0] + 1
        n_singles = sizes[1] + 1
        most_threads = _MAX_SCRATCH_BYTES // (8 * n_doubles + 4 * n_singles)
        n_blocks, per_block = _blocks_for(min(n_problems, most_threads))
        doubles = self.empty((n_doubles, n_blocks * per_block), np.float64)
        singles = self.empty((n_singles, n_blocks * per_block), np.float32)
        configured = over_threads(kernel)[n_blocks, per_block, self._stream()]
        configured(*self._for_numba((n_problems, doubles, singles, args)))

    def sweep(
        self, kernel: Kernel, source: FloatArray, corner: int, out: FloatArray, *args: Any
    ) -> None:
        tables = tuple(self._table(one) if isinstance(one, np.ndarray) else one for one in args)
        n_blocks, per_block = _blocks_for(math.prod(out.shape[1:]))
        configured = over_pixels(kernel)[n_blocks, per_block, self._stream()]
        flat = source.reshape(-1, 1)
        planes = out.reshape(len(out), -1)
        shapes = (source.shape[1:], out.shape[1:])
        configured(*self._for_numba((flat, corner, planes, shapes, tables)))

    def _stream(self) -> Any:
        return _numba_stream(self.xp.cuda.get_current_stream().ptr)

    def _for_numba(self, value: Any) -> Any:
        if type(value) is tuple:  # A named tuple holds settings, and must keep its names.
            return tuple(map(self._for_numba, value))
        if isinstance(value, self.xp.ndarray):
            # The kernel goes onto the stream that makes the array, so there is nothing to wait for.
            return cuda.as_cuda_array(value, sync=False)
        return value

    def _table(self, table: Array) -> Array:
        """Return a small constant array on the device."""
        return self._upload_once(table.tobytes(), table.dtype.str, table.shape)

    def _upload(self, content: bytes, dtype: str, shape: tuple[int, ...]) -> Array:
        return self.xp.asarray(np.frombuffer(content, dtype).reshape(shape))

    # Reading values on the host

    def _fetch(self, arrays: Sequence[Array]) -> list[Array]:
        """Download arrays, and check every assumed condition, in one copy."""
        conditions = self._thread.assumed
        self._thread.assumed = []
        if len(arrays) == 1 and not conditions:
            return [self.xp.asnumpy(arrays[0])]
        # Concatenating promotes to a type that holds every value.
        joined = self.xp.concatenate([array.ravel() for array in [*arrays, *conditions]])
        stops = list(accumulate(array.size for array in arrays))
        *parts, verdicts = np.split(self.xp.asnumpy(joined), stops)
        if not verdicts.all():
            raise _WrongAssumptionError
        return [
            part.reshape(array.shape).astype(array.dtype, copy=False)
            for part, array in zip(parts, arrays)
        ]

    def download(self, array: Array) -> Array:
        return self._fetch([array])[0]

    def holds(self, condition: Any) -> bool:
        if not self._thread.is_ahead:
            return bool(condition)
        self._thread.assumed.append(condition)
        return True

    def deliver(self, array: Array, receiver: Callable[[Array], None]) -> None:
        if self._thread.is_ahead:
            self._thread.deliveries.append(_Delivery(array, receiver))
        else:
            receiver(self.download(array))

    def _catch_up(self) -> None:
        """Make the waiting deliveries, and check every assumed condition."""
        deliveries = self._thread.deliveries
        self._thread.deliveries = []
        if deliveries or self._thread.assumed:
            for delivery, array in zip(deliveries, self._fetch([one.array for one in deliveries])):
                delivery.receiver(array)

    def settled(self, values: Iterator[Value]) -> Iterator[Value]:
        waiting = []
        for value in values:
            waiting.append(value)
            if sum(one.array.nbytes for one in self._thread.deliveries) > _MAX_WAITING_BYTES:
                self._catch_up()
            if not self._thread.deliveries:
                yield from waiting
                waiting.clear()
        self._catch_up()
        yield from waiting

    def run_ahead(self, task: Callable[[], Value]) -> Value:
        thread = self._thread
        if thread.is_ahead:  # A user's function is evaluating other items.
            return task()
        thread.is_ahead = True
        try:
            with suppress(_WrongAssumptionError):
                result = task()
                self._catch_up()
                return result
        finally:
            thread.is_ahead = False
            thread.assumed = []
            thread.deliveries = []
        # This time the host reads each condition at once.
        return task()

    # Memory

    def share_of_memory(self, n_tasks: int) -> int:
        return self._memory // n_tasks - _MAX_SCRATCH_BYTES

    @contextmanager
    def reserving(self, n_bytes: int) -> Iterator[None]:
        thread = self._thread
        if thread.has_reserved:  # Waiting for more could be waiting for oneself.
            yield
            return
        # What needs more than there is runs alone.
        n_bytes = min(n_bytes + _MAX_SCRATCH_BYTES, self._memory)
        with self._released:
            self._released.wait_for(lambda: self._unreserved >= n_bytes)
            self._unreserved -= n_bytes
        thread.has_reserved = True
        try:
            yield
        finally:
            thread.has_reserved = False
            with self._released:
                self._unreserved += n_bytes
                self._released.notify_all()


def _blocks_for(n_threads: int) -> tuple[int, int]:
    """Return the number of blocks, and the threads of each, that give at least so many threads."""
    per_block = min(n_threads, _THREADS_PER_BLOCK)
    return math.ceil(n_threads / per_block), per_block


# Numba keeps a launch's configuration for each stream object, so the same one must come again.
@lru_cache(64)
def _numba_stream(pointer: int) -> Any:
    return cuda.external_stream(pointer)


@cache
def over_threads(kernel: Kernel) -> Any:
    """Compile a lane kernel for CUDA. Each thread takes problems in turn, with its own scratch."""

    def run(n_problems: int, doubles: FloatArray, singles: FloatArray, args: tuple) -> None:
        thread = cuda.grid(1)
        for problem in range(thread, n_problems, doubles.shape[1]):
            kernel(problem, doubles[:, thread], singles[:, thread], *args)

    return cuda.jit(run)


@cache
def over_pixels(kernel: Kernel) -> Any:
    """Compile a pixel kernel for CUDA, with one thread for each pixel."""

    def run(flat: FloatArray, corner: int, planes: FloatArray, shapes: tuple, args: tuple) -> None:
        n_images, source_height, source_width = shapes[0]
        _, height, width = shapes[1]
        pixel = cuda.grid(1)
        if pixel < planes.shape[1]:
            image = pixel // (height * width)
            row = pixel // width % height
            source_start = (image * source_height + corner + row) * source_width + corner
            near = column(flat, pixel % width, source_start)
            strides = (n_images * source_height * source_width, source_width)
            kernel(near, strides, column(planes, pixel, 0), *args)

    return cuda.jit(run)
