"""The logarithm of a small lower triangular matrix, for lane kernels.

It is the sum of poles of `_rational`, with each inverse found by substitution. Unlike Parlett's
recurrence this never divides by a difference of eigenvalues, so they may repeat.

A rule holds on a range of eigenvalues only. Outside it, the result has NaN on its diagonal.
"""

import math

from skl2emg._compute import Column, FloatArray, helper, sqrt
from skl2emg._numerics._lane_algebra import dot
from skl2emg._numerics._packing import row
from skl2emg._numerics._rational import CONSTANT, LEAST, POLES_AT_ONCE, count_poles


@helper
def _subtract_inverses(
    result: Column, matrix: Column, n: int, rule: FloatArray, first_pole: int, work: Column
) -> None:
    """Subtract weight (matrix + shift I)^-1 for four poles, column by column."""
    # Both have shape (n, POLES_AT_ONCE), flattened.
    inverse_diagonals = work
    solutions = work[POLES_AT_ONCE * n :]
    first_weight = count_poles(rule) + first_pole
    weight0 = rule[first_weight]
    weight1 = rule[first_weight + 1]
    weight2 = rule[first_weight + 2]
    weight3 = rule[first_weight + 3]
    for i in range(n):
        for pole in range(POLES_AT_ONCE):
            shifted = matrix[row(i) + i] + rule[first_pole + pole]
            inverse_diagonals[POLES_AT_ONCE * i + pole] = -1.0 / shifted
    for j in range(n):
        for i in range(j, n):
            source = matrix[row(i) :]
            # The right-hand side is column j of weight I.
            unit = 1.0 if i == j else 0.0
            x0 = unit * weight0
            x1 = unit * weight1
            x2 = unit * weight2
            x3 = unit * weight3
            for k in range(j, i):
                known = solutions[POLES_AT_ONCE * k :]
                x0 += source[k] * known[0]
                x1 += source[k] * known[1]
                x2 += source[k] * known[2]
                x3 += source[k] * known[3]
            inverses = inverse_diagonals[POLES_AT_ONCE * i :]
            x0 *= inverses[0]
            x1 *= inverses[1]
            x2 *= inverses[2]
            x3 *= inverses[3]
            found = solutions[POLES_AT_ONCE * i :]
            found[0] = x0
            found[1] = x1
            found[2] = x2
            found[3] = x3
            result[row(i) + j] += (x0 + x1) + (x2 + x3)


@helper
def lower_triangular_log(matrix: Column, result: Column, n: int, rule: FloatArray) -> None:
    """Write the logarithm of a packed matrix, which is overwritten.

    The matrix's column needs `scratch_size` entries.
    """
    # Divided by its Frobenius norm, the matrix has eigenvalues up to 1.
    norm = sqrt(dot(matrix, matrix, row(n)))
    scale = 1.0 / norm
    for k in range(row(n)):
        matrix[k] *= scale
        result[k] = 0.0
    lowest = matrix[0]
    for i in range(1, n):
        lowest = min(lowest, matrix[row(i) + i])
    # The last term is 0, or NaN below the rule's range.
    constant = rule[CONSTANT] + math.log(norm) + 0.0 * sqrt(lowest - rule[LEAST])
    for i in range(n):
        result[row(i) + i] = constant
    for first_pole in range(0, count_poles(rule), POLES_AT_ONCE):
        _subtract_inverses(result, matrix, n, rule, first_pole, matrix[row(n) :])
