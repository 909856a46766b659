"""Scalar-looking code that solves ``WIDTH`` problems at once.

A *lane kernel* is a function ``kernel(problem, doubles, singles, *arguments)`` that solves one
problem. Its data are columns of 2-D arrays, reached by `column`, and ``doubles`` and ``singles``
are its float64 and float32 scratch. It may loop, but it never branches on data.

On a GPU, or in plain Python, ``problem`` is an integer and values are scalars. The functions below
are written for that case, and are the definition. Compiled for a CPU, ``problem`` stands for
``WIDTH`` neighbouring columns, and `_lowering` turns every value into a vector with one *lane* for
each of them.
"""

import ctypes
import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from skl2emg._compute._arrays import Array, FloatArray, IntArray
from skl2emg._compute._jit import COMPILING

# Sixteen float32 lanes fill the widest registers. Narrower ones take several instructions, which
# hides their latency. Plain Python solves one problem at a time.
WIDTH = 16 if COMPILING else 1

_CACHE_LINE_BYTES = 64

# These two exist only inside the compiler, so Python has no type for them.
Lanes: TypeAlias = Any
"""One number for each problem."""

Column: TypeAlias = Any
"""One 1-D array for each problem. It has no length, and slices only as ``column[start:]``."""


def lanes_from(first: int) -> int:
    """Return the ``problem`` that stands for WIDTH columns, from ``first`` on."""
    return first


def column(array: FloatArray, problem: int, shift: int) -> Column:
    """Return the column of a C-ordered 2-D array that lies ``shift`` after the problem's own.

    Columns past the last run on into the next row. So in an array of shape (size, 1), entry i of
    a problem's column is simply element ``problem + shift + i``.
    """
    return array.reshape(-1)[problem + shift :: array.shape[1]]


def starting_at(flat: FloatArray, starts: IntArray, problem: int) -> Column:
    """Return a read-only view of a 1-D array that begins at the problem's own int64 start."""
    return flat[starts[problem] :]


def scratch(array: FloatArray) -> Column:
    """Return a (size, WIDTH) array as a column. For CPU loops only."""
    return array[:, 0]


def stretch(array: FloatArray, start: int) -> Column:
    """Return a C-ordered array from one element on, WIDTH to an entry. For CPU loops only."""
    return array.reshape(-1)[start:]


def halves(entries: Column) -> tuple[Column, ...]:
    """Return a column for each half of the lanes, or the column if an entry fits one register.

    AVX2's registers hold only four float64 entries of all lanes. A loop that keeps more of them is
    up to twice as fast on one half after the other.
    """
    return (entries,)


def lanes_at_least(lanes: Lanes, least: Lanes) -> np.uint64:
    """Return an integer with one bit for each lane that reaches a bound. For CPU loops only."""
    return np.uint64(lanes >= least)


def lowest_bit(bits: np.uint64) -> int:
    """Return the place of the lowest bit that is set. For CPU loops only."""
    return (int(bits) & -int(bits)).bit_length() - 1


def sqrt(value: Lanes) -> Lanes:
    """Return the square root, or NaN below zero, where `math.sqrt` would raise in plain Python."""
    return math.sqrt(value) if value >= 0 else math.nan


def padded(n_problems: int) -> int:
    """Return the number of columns that an array needs to hold whole blocks of problems."""
    n_blocks = (n_problems + WIDTH - 1) // WIDTH
    # An odd number of blocks keeps the entries of one column in different cache sets.
    return (n_blocks | 1) * WIDTH


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return an uninitialised array that starts on a cache line."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.empty(n_bytes + _CACHE_LINE_BYTES, np.uint8)
    # This takes half the time of ``buffer.ctypes.data``.
    address = ctypes.addressof(ctypes.c_char.from_buffer(buffer.data))
    offset = -address % _CACHE_LINE_BYTES
    return np.ndarray(shape, dtype, buffer, offset)
