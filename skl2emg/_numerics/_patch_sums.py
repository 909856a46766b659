"""The sums over a patch that its Gaussian follows from (Eq. 20), as parts of lane kernels.

Append to each cell's centred features its validity, 0 or 1, and multiply them by it. One sum of
outer products over a patch then holds the second moments, the sums and the count. Everything is
centred first and summed in float64, because raw second moments cancel.

The result is a packed Gaussian, followed by the patch's number of cells with data.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from skl2emg._compute import Column, IntArray, Lanes, halves, helper
from skl2emg._numerics._matrices import side_of
from skl2emg._numerics._packing import mean_start, row

# Each pass over the sums adds this many cells, to spread the cost of loading and storing them.
_CELLS_AT_ONCE = 4
_Group = tuple[Lanes, Lanes, Lanes, Lanes]
"""One feature of those cells."""
_Signs = tuple[int, int, int, int]


@dataclass(frozen=True)
class Patches:
    """A grid of patches, and the Gaussian to estimate from each."""

    size: int
    step: int
    diagonal: bool
    reg_covar: float

    def count(self, length: int) -> int:
        """Return how many patches fit along a side of the map."""
        return (length - self.size) // self.step + 1

    def n_entries(self, n: int) -> int:
        """Return the length of a packed Gaussian of n features, with its count."""
        return mean_start(n, self.diagonal) + n + 1

    def n_features(self, n_entries: int) -> int:
        """Invert `n_entries`."""
        return (n_entries - 1) // 2 if self.diagonal else side_of(n_entries) - 1


def work_size(n: int) -> int:
    """Return the scratch that `add_cells` needs: the centre, and a few cells."""
    return n + _CELLS_AT_ONCE * (n + 1)


def list_cells(
    width: int, columns: IntArray, added: Collection[int], removed: Collection[int] = ()
) -> IntArray:
    """List the cells in some columns of rows to add and to remove, for `add_cells`.

    The first row of the result holds their offsets in a map of this width, and the second their
    signs. Cells with a sign of 0 fill up the last group.
    """
    offsets = np.add.outer(np.array([*added, *removed]) * width, columns).ravel()
    n_added = len(added) * len(columns)
    cells = np.zeros((2, len(offsets) + -len(offsets) % _CELLS_AT_ONCE), np.int64)
    cells[0, : len(offsets)] = offsets
    cells[1, :n_added] = 1
    cells[1, n_added : len(offsets)] = -1
    return cells


@helper
def _signed(x: Column, signs: _Signs) -> _Group:
    return signs[0] * x[0], signs[1] * x[1], signs[2] * x[2], signs[3] * x[3]


@helper
def _group(x: Column) -> _Group:
    return x[0], x[1], x[2], x[3]


@helper
def _plus_dot(total: Lanes, a: _Group, b: _Group) -> Lanes:
    return total + a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3]


@helper
def _add_products(sums: Column, x: Column, signs: _Signs, n: int) -> None:
    """Add a group's signed outer products to a packed matrix. Two rows share their loads."""
    first_pair = n & 1
    if first_pair:
        sums[0] = _plus_dot(sums[0], _signed(x, signs), _group(x))
    for i in range(first_pair, n, 2):
        upper = sums[row(i) :]
        lower = upper[i + 1 :]
        of_upper = _signed(x[4 * i :], signs)
        of_lower = _signed(x[4 * i + 4 :], signs)
        for j in range(i + 1):
            of_column = _group(x[4 * j :])
            upper[j] = _plus_dot(upper[j], of_upper, of_column)
            lower[j] = _plus_dot(lower[j], of_lower, of_column)
        lower[i + 1] = _plus_dot(lower[i + 1], of_lower, _group(x[4 * i + 4 :]))


@helper
def _add_squares(sums: Column, x: Column, signs: _Signs, n: int) -> None:
    """Add only the diagonal of the products of n features, and then the row of the validity."""
    weights = _signed(x[4 * n :], signs)
    for i in range(n):
        feature = _group(x[4 * i :])
        sums[i] = _plus_dot(sums[i], _signed(x[4 * i :], signs), feature)
        sums[n + i] = _plus_dot(sums[n + i], weights, feature)
    sums[2 * n] = _plus_dot(sums[2 * n], weights, _group(x[4 * n :]))


@helper
def add_cells(
    sums: Column,
    work: Column,
    features: Column,
    valid: Column,
    cells: IntArray,
    layout: tuple[int, int, bool],
) -> None:
    """Add the signed outer products of some cells. ``work`` starts with the centre.

    ``layout`` is the number of features, the distance from one feature's plane to the next, and
    whether only the diagonal is wanted.
    """
    n, plane_size, diagonal = layout
    centre = work
    x = work[n:]  # Feature i of the group's cell c is at 4 i + c. Feature n is the validity.
    for first in range(0, cells.shape[1], _CELLS_AT_ONCE):
        for c in range(_CELLS_AT_ONCE):
            cell = features[cells[0, first + c] :]
            validity = valid[cells[0, first + c]]
            x[4 * n + c] = validity
            for i in range(n):
                x[4 * i + c] = (cell[i * plane_size] - centre[i]) * validity
        signs = (cells[1, first], cells[1, first + 1], cells[1, first + 2], cells[1, first + 3])
        if diagonal:
            _add_squares(sums, x, signs, n)
        else:
            for some_sums, some_x in zip(halves(sums), halves(x)):
                _add_products(some_sums, some_x, signs, n + 1)


@helper
def to_gaussian(
    sums: Column, centre: Column, out: Column, n: int, diagonal: bool, reg_covar: float
) -> None:
    """Turn a patch's sums around a centre into its unbiased Gaussian."""
    first = mean_start(n, diagonal)
    count = sums[first + n]
    per_cell = 1.0 / max(count, 1.0)
    per_degree = 1.0 / max(count - 1.0, 1.0)
    k = 0
    for i in range(n):
        mean = sums[first + i] * per_cell
        for j in range(i if diagonal else 0, i):
            out[k] = (sums[k] - mean * sums[first + j]) * per_degree
            k += 1
        # Rounding can make the variance of a flat patch slightly negative.
        out[k] = max((sums[k] - mean * sums[first + i]) * per_degree, 0.0) + reg_covar
        k += 1
        out[first + i] = mean + centre[i]
    out[first + n] = count
