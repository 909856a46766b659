"""Compilation, SIMD and devices: the only code that knows Numba's or llvmlite's internals."""

# Importing these registers the lanes, and a listener, with Numba.
from skl2emg._compute import _garbage, _lowering, _shuffles_lowering  # noqa: F401
from skl2emg._compute._arrays import Array, BoolArray, FloatArray, IntArray
from skl2emg._compute._cpu import MAX_WHOLE_BATCH_NUMBERS, Device, Kernel
from skl2emg._compute._devices import CPU, device_of, get_device
from skl2emg._compute._filters import Filter
from skl2emg._compute._jit import finite_helper, helper, jit, loop_helper, pixel_kernel, product
from skl2emg._compute._shuffles import (
    INTEGER_PRODUCTS,
    MAX_RUN,
    deal,
    integer_products,
    round_pair,
    run_sum,
    transpose_square,
)
from skl2emg._compute._simd import (
    WIDTH,
    Column,
    Lanes,
    aligned,
    column,
    lanes_at_least,
    lanes_from,
    lowest_bit,
    padded,
    scratch,
    sqrt,
    starting_at,
    stretch,
)

__all__ = [
    "CPU",
    "INTEGER_PRODUCTS",
    "MAX_RUN",
    "MAX_WHOLE_BATCH_NUMBERS",
    "WIDTH",
    "Array",
    "BoolArray",
    "Column",
    "Device",
    "Filter",
    "FloatArray",
    "IntArray",
    "Kernel",
    "Lanes",
    "aligned",
    "column",
    "deal",
    "device_of",
    "finite_helper",
    "get_device",
    "helper",
    "integer_products",
    "jit",
    "lanes_at_least",
    "lanes_from",
    "loop_helper",
    "lowest_bit",
    "padded",
    "pixel_kernel",
    "product",
    "round_pair",
    "run_sum",
    "scratch",
    "sqrt",
    "starting_at",
    "stretch",
    "transpose_square",
]
