"""The few primitives that differ between a CPU and a GPU.

Algorithms are written once, over a device's array module ``xp``, its filters and its way of
launching the lane kernels that `_simd` describes.
"""

import sys
from functools import cache

from skl2emg._compute._arrays import Array
from skl2emg._compute._cpu import Device, Kernel

__all__ = ["CPU", "Device", "Kernel", "device_of", "get_device"]

CPU = Device()


@cache
def get_device(name: str) -> Device:
    """Return the device called "cpu" or "cuda"."""
    if name == "cpu":
        return CPU
    try:
        from skl2emg._compute._cuda import CudaDevice

        return CudaDevice()
    except (ImportError, RuntimeError) as error:
        raise RuntimeError(
            f'device="cuda" needs an NVIDIA GPU, its driver, and the "cuda" extra ({error}). Run '
            '`pip install ".[cuda]"` in a clone of skl2emg, or set device="cpu".'
        ) from error


def device_of(array: Array) -> Device:
    """Return the device that holds an array."""
    cupy = sys.modules.get("cupy")
    return get_device("cuda") if cupy and isinstance(array, cupy.ndarray) else CPU
