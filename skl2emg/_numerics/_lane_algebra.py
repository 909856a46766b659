"""Inner products and the Cholesky factor, for lane kernels and for plain compiled loops.

Matrices are packed as `_packing` describes. A column may as well be a 1-D array.
"""

from skl2emg._compute import Column, Lanes, helper, sqrt
from skl2emg._numerics._packing import row


@helper
def dot(a: Column, b: Column, n: int) -> Lanes:
    """Return the inner product of the first n >= 1 entries."""
    total = a[0] * b[0]
    for j in range(1, n):
        total += a[j] * b[j]
    return total


@helper
def copy_entries(source: Column, target: Column, n: int) -> None:
    """Copy the first n entries, in the target's precision."""
    for k in range(n):
        target[k] = source[k]


@helper
def clear_entries(entries: Column, n: int) -> None:
    """Set the first n entries to zero."""
    for k in range(n):
        entries[k] = 0.0


@helper
def trace_of(matrix: Column, n: int) -> Lanes:
    """Return the trace of a packed n x n matrix."""
    total = matrix[0]
    for i in range(1, n):
        total += matrix[row(i) + i]
    return total


@helper
def cholesky(matrix: Column, n: int, n_rows: int) -> None:
    """Overwrite the first n rows with L, where matrix = L L^T, and each later row b with L^-1 b.

    A matrix that is not positive definite gives NaN.
    """
    for j in range(n):
        pivot_row = matrix[row(j) :]
        pivot = pivot_row[j]
        for k in range(j):
            pivot -= pivot_row[k] * pivot_row[k]
        pivot_row[j] = sqrt(pivot)
        inverse = 1.0 / pivot_row[j]
        for i in range(j + 1, n_rows):
            target = matrix[row(i) :]
            entry = target[j]
            for k in range(j):
                entry -= target[k] * pivot_row[k]
            target[j] = entry * inverse
