"""Lanes that each make their own choices, for CPU loops only.

Comparing lanes gives *flags*, and `where` chooses by them. Lanes may also hold integers, and an
integer may stand for a *set*, with one bit for each member. A *table* has one array for each lane,
which each lane may index for itself.

As in `_simd`, these functions are written for one problem, and are the definition.
"""

from typing import Any, TypeAlias

import numpy as np

from skl2emg._compute._arrays import Array
from skl2emg._compute._simd import Lanes

# These exist only inside the compiler, so Python has no types for them.
Flags: TypeAlias = Any
"""One truth value for each problem. They have ``&``, ``|`` and ``^``."""

Integers: TypeAlias = Any
"""One integer for each problem. They index tables, and 1-D arrays that all problems share."""

Sets: TypeAlias = Any
"""Integers that stand for sets. They have ``&``, ``|`` and ``^``, and 0 is empty."""

Table: TypeAlias = Any
"""One 1-D array for each problem. It has no length and no slices."""


def table(array: Array) -> Table:
    """Return a (size, WIDTH) array of floats or of int64 as a table."""
    return array[:, 0]


def in_every_lane(number: float) -> Lanes:
    """Return a truth value, an integer or a float64 as lanes.

    A variable that starts so has one type throughout, and what takes it is compiled only once.
    """
    return number


def where(flags: Flags, if_true: Any, if_false: Any) -> Any:
    """Choose between two values."""
    return if_true if flags else if_false


def in_any_lane(flags: Flags) -> bool:
    """Return whether the flag of any problem is set."""
    return bool(flags)


def largest_lane(lanes: Lanes) -> float:
    """Return the largest of all the lanes, none of which is NaN."""
    return lanes


def sum_of_lanes(lanes: Lanes) -> float:
    """Return the sum of all the lanes."""
    return lanes


def only(member: Integers) -> Sets:
    """Return the set with one member, which is below 64."""
    return np.int64(1) << np.int64(member)


def size_of(members: Sets) -> Lanes:
    """Return the number of members, as a float64."""
    return np.float64((int(members) % 2**64).bit_count())
