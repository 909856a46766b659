"""Compilation, SIMD and devices: the only code that knows Numba's or llvmlite's internals."""

from skl2emg._compute._arrays import Array, BoolArray, FloatArray, IntArray
from skl2emg._compute._cpu import Device, Kernel
from skl2emg._compute._devices import CPU, device_of, get_device
from skl2emg._compute._jit import finite_stage, jit, loop_stage, product, source_digest, stage
from skl2emg._compute._simd import (
    WIDTH,
    Column,
    Lanes,
    aligned,
    block,
    column,
    lanes_at_least,
    lowest_bit,
    padded,
    scratch,
    starting_at,
)

__all__ = [
    "CPU",
    "WIDTH",
    "Array",
    "BoolArray",
    "Column",
    "Device",
    "FloatArray",
    "IntArray",
    "Kernel",
    "Lanes",
    "aligned",
    "block",
    "column",
    "device_of",
    "finite_stage",
    "get_device",
    "jit",
    "lanes_at_least",
    "loop_stage",
    "lowest_bit",
    "padded",
    "product",
    "scratch",
    "source_digest",
    "stage",
    "starting_at",
]
