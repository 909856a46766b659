"""Moving numbers between lanes, and products of 16-bit integers, for CPU loops only.

As in `_simd`, these functions are written for one problem, and are the definition.
"""

import numpy as np

from skl2emg._compute._arrays import Array, FloatArray
from skl2emg._compute._simd import WIDTH, Column, Lanes

MAX_RUN = 8
"""The longest run of neighbouring lanes that `deal` and `run_sum` take."""

INTEGER_PRODUCTS = 6
"""How many sums `integer_products` forms at once. More would not fit in AVX2's registers."""


def deal(source: Column, n: int, n_rounds: int, target: Column) -> None:
    """Deal the numbers of n <= MAX_RUN entries, lane after lane, to n entries in turn.

    So lane l of ``target[i]`` is number ``l n + i``. Each further round takes the next n entries.
    """
    target[: n * n_rounds] = source[: n * n_rounds]


def transpose_square(source: Array, target: Array) -> None:
    """Transpose the first WIDTH rows and columns into an array of one type.

    In both arrays, the numbers of a row must be contiguous.
    """
    target[:WIDTH, :WIDTH] = source[:WIDTH, :WIDTH].T


def run_sum(array: FloatArray, problem: int, i: int, n: int) -> Lanes:
    """Return the sum of entry i in n <= MAX_RUN columns, from the problem's.

    The array must have WIDTH more columns after the block.
    """
    return array[i, problem : problem + n].sum()


def round_pair(first: Lanes, second: Lanes, out: Array) -> None:
    """Round two numbers of each problem into a C-ordered int16 array of shape (WIDTH, 2)."""
    out[0] = np.rint([first, second])


def integer_products(points: Array, others: Array, out: Column) -> None:
    """Write each problem's inner products with a few int16 vectors.

    The vectors are cut into pairs, and the C-ordered arrays have the shapes (n_pairs, WIDTH, 2) and
    (n_pairs, INTEGER_PRODUCTS, 2). The products must fit in 32 bits.
    """
    out[:INTEGER_PRODUCTS] = np.einsum("ik,ijk->j", points[:, 0], others, dtype=np.int32)
