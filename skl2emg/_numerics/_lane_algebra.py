"""Factors and logarithms of small matrices, as stages of lane kernels.

A matrix is its lower triangle, packed row by row.

**Symmetric logarithm**, free of branches and iterations:

1. Householder reflections reduce A / trace(A) to a tridiagonal T.
2. log T = constant - sum_j weight_j (T + shift_j I)^-1. With T + shift I = L D L^T, the diagonal
   of each inverse follows from a recurrence, and each entry of a row is its right neighbour
   times a ratio from L. So a pole costs O(n^2).
3. The reflections are applied back.

Small eigenvalues are differences of large entries until the pivots D are known, so the work up
to there is float64. What follows is of the size of the logarithm, and float32.

**Triangular logarithm.** The same sum of poles, with each inverse by substitution. Unlike
Parlett's recurrence it never divides by a difference of eigenvalues, so they may repeat.

A rule holds on a range of eigenvalues only. Outside it, both logarithms put NaN on the diagonal.
"""

import math

from skl2emg._compute import Array, Column, Lanes, helper
from skl2emg._numerics._packing import row

# Keeps long products of ratios from becoming denormal, which some processors handle slowly.
_TINY = 1e-20


@helper
def n_poles(rule: Array) -> int:
    """Return a rule's number of poles, which the stages take four at a time."""
    return len(rule) // 2 - 1


@helper
def dot(a: Column, b: Column, n: int) -> Lanes:
    """Return the inner product of the first n >= 1 entries."""
    total = a[0] * b[0]
    for j in range(1, n):
        total += a[j] * b[j]
    return total


@helper
def cholesky(matrix: Column, n: int, n_rows: int) -> None:
    """Overwrite the first n rows with L, where matrix = L L^T, and each later row b with L^-1 b."""
    for j in range(n):
        pivot_row = matrix[row(j) :]
        pivot = pivot_row[j]
        for k in range(j):
            pivot -= pivot_row[k] * pivot_row[k]
        pivot_row[j] = math.sqrt(pivot)
        inverse = 1.0 / pivot_row[j]
        for i in range(j + 1, n_rows):
            target = matrix[row(i) :]
            entry = target[j]
            for k in range(j):
                entry -= target[k] * pivot_row[k]
            target[j] = entry * inverse


@helper
def _reflect(matrix: Column, v: Column, p: Column, n: int) -> None:
    """Apply I - v v^T to both sides of the leading n x n block. Two rows share their loads."""
    odd = n & 1
    if odd:
        p[0] = matrix[0] * v[0]
    for i in range(odd, n, 2):
        a, b = matrix[row(i) :], matrix[row(i + 1) :]
        va, vb = v[i], v[i + 1]
        pa, pb = a[i] * va + b[i] * vb, b[i] * va + b[i + 1] * vb
        for j in range(i):
            aj, bj, vj = a[j], b[j], v[j]
            pa += aj * vj
            pb += bj * vj
            p[j] = p[j] + aj * va + bj * vb
        p[i], p[i + 1] = pa, pb
    half = 0.5 * dot(p, v, n)
    for i in range(n):
        p[i] -= half * v[i]
    if odd:
        matrix[0] -= 2.0 * v[0] * p[0]
    for i in range(odd, n, 2):
        a, b = matrix[row(i) :], matrix[row(i + 1) :]
        va, vb, pa, pb = v[i], v[i + 1], p[i], p[i + 1]
        for j in range(i + 1):
            vj, pj = v[j], p[j]
            a[j] = a[j] - va * pj - pa * vj
            b[j] = b[j] - vb * pj - pb * vj
        b[i + 1] -= 2.0 * vb * pb


@helper
def _tridiagonalise(
    matrix: Column, n: int, trace: Lanes, diagonal: Column, off: Column, p: Column
) -> None:
    """Reduce matrix / trace, where off[i] joins i - 1 and i. Row i keeps its reflector."""
    scale = 1.0 / trace
    for i in range(n - 1, 0, -1):
        v = matrix[row(i) :]
        # The nudge gives a row of zeros a reflector too.
        v[i - 1] += math.copysign(_TINY * trace, v[i - 1])
        squared, last = dot(v, v, i), v[i - 1]
        length = math.copysign(math.sqrt(squared), last)
        diagonal[i], off[i] = v[i] * scale, -length * scale
        v[i - 1] = last + length
        unit = 1.0 / math.sqrt(squared + length * last)
        for j in range(i):
            v[j] *= unit
        _reflect(matrix, v, p, i)
    diagonal[0] = matrix[0] * scale


@helper
def _nan_below(diagonal: Column, off: Column, n: int, bound: float) -> Lanes:
    """Return 0, or NaN if an eigenvalue is below the bound, as a negative pivot then shows."""
    pivot = lowest = diagonal[0] - bound
    for i in range(1, n):
        pivot = diagonal[i] - bound - off[i] * off[i] / pivot
        lowest = min(lowest, pivot)
    return 0.0 * math.sqrt(lowest)


@helper
def _factor_poles(
    diagonal: Column, off: Column, n: int, rule: Array, pivots: Column, g: Column, ratios: Column
) -> None:
    """Find, for every pole, the diagonal g of -weight (T + shift I)^-1, and its rows' ratios."""
    m = n_poles(rule)
    for q in range(m):
        pivots[q] = 1.0 / (diagonal[0] + rule[q])
        g[q] = pivots[q] * -rule[m + q]
    for i in range(1, n):
        entry, link = diagonal[i], off[i]
        for q in range(m):
            ratio = _TINY - link * pivots[q]
            inverse = 1.0 / (entry + rule[q] + link * ratio)
            pivots[q] = inverse
            ratios[(i - 1) * m + q] = ratio
            g[i * m + q] = inverse * -rule[m + q]
    for k in range((n - 1) * m - 1, -1, -1):
        g[k] += ratios[k] * g[k + m] * ratios[k]


@helper
def _sum_poles(result: Column, n: int, m: int, offset: Lanes, g: Column, ratios: Column) -> None:
    """Add the inverses up, four at a time to hide the latency of the products."""
    for i in range(n):
        target = result[row(i) :]
        for j in range(i):
            target[j] = 0.0
        target[i] = offset
        for q in range(0, m, 4):
            k = i * m + q
            g0, g1, g2, g3 = g[k], g[k + 1], g[k + 2], g[k + 3]
            target[i] += (g0 + g1) + (g2 + g3)
            for j in range(i - 1, -1, -1):
                k -= m
                g0, g1 = g0 * ratios[k] + _TINY, g1 * ratios[k + 1] - _TINY
                g2, g3 = g2 * ratios[k + 2] + _TINY, g3 * ratios[k + 3] - _TINY
                target[j] += (g0 + g1) + (g2 + g3)


@helper
def _reflect_back(result: Column, reflectors: Column, n: int, v: Column, p: Column) -> None:
    for k in range(1, n):
        for j in range(k):
            v[j] = reflectors[row(k) + j]
        _reflect(result, v, p, k)
        for i in range(k, n):
            target = result[row(i) :]
            along = dot(target, v, k)
            for j in range(k):
                target[j] -= along * v[j]


@helper
def symmetric_log(doubles: Column, singles: Column, n: int, rule: Array) -> None:
    """Put the logarithm of the matrix at the start of ``doubles`` at the start of ``singles``."""
    diagonal, off, p = doubles[row(n) :], doubles[row(n) + n :], doubles[row(n) + 2 * n :]
    g, ratios = singles[row(n) :], singles[row(n) + n * n_poles(rule) :]
    trace = doubles[0]
    for i in range(1, n):
        trace += doubles[row(i) + i]
    _tridiagonalise(doubles, n, trace, diagonal, off, p)
    offset = rule[-2] + math.log(trace)
    offset += _nan_below(diagonal, off, n, rule[-1])
    _factor_poles(diagonal, off, n, rule, p, g, ratios)
    _sum_poles(singles, n, n_poles(rule), offset, g, ratios)
    _reflect_back(singles, doubles, n, g, ratios)


@helper
def _subtract_inverses(
    result: Column, matrix: Column, n: int, rule: Array, first: int, work: Column
) -> None:
    """Subtract weight (matrix + shift I)^-1 for four poles, column by column."""
    inverses, x, w = work, work[4 * n :], n_poles(rule) + first
    w0, w1, w2, w3 = rule[w], rule[w + 1], rule[w + 2], rule[w + 3]
    for i in range(n):
        for q in range(4):
            inverses[4 * i + q] = -1.0 / (matrix[row(i) + i] + rule[first + q])
    for j in range(n):
        for i in range(j, n):
            source = matrix[row(i) :]
            unit = 1.0 if i == j else 0.0
            x0, x1, x2, x3 = unit * w0, unit * w1, unit * w2, unit * w3
            for k in range(j, i):
                entry = source[k]
                x0, x1 = x0 + entry * x[4 * k], x1 + entry * x[4 * k + 1]
                x2, x3 = x2 + entry * x[4 * k + 2], x3 + entry * x[4 * k + 3]
            x0, x1 = x0 * inverses[4 * i], x1 * inverses[4 * i + 1]
            x2, x3 = x2 * inverses[4 * i + 2], x3 * inverses[4 * i + 3]
            x[4 * i], x[4 * i + 1], x[4 * i + 2], x[4 * i + 3] = x0, x1, x2, x3
            result[row(i) + j] += (x0 + x1) + (x2 + x3)


@helper
def triangular_log(matrix: Column, result: Column, n: int, rule: Array) -> None:
    """Write the logarithm of a lower triangular matrix. What follows the matrix is scratch."""
    norm = math.sqrt(dot(matrix, matrix, row(n)))
    scale = 1.0 / norm
    for k in range(row(n)):
        matrix[k] *= scale
        result[k] = 0.0
    lowest = matrix[0]
    for i in range(1, n):
        lowest = min(lowest, matrix[row(i) + i])
    offset = rule[-2] + math.log(norm) + 0.0 * math.sqrt(lowest - rule[-1])
    for i in range(n):
        result[row(i) + i] = offset
    for first in range(0, n_poles(rule), 4):
        _subtract_inverses(result, matrix, n, rule, first, matrix[row(n) :])


def scratch_size(n: int, rule: Array) -> int:
    """Return a size of scratch that is enough for either logarithm of an n x n matrix."""
    return row(n) + 2 * n_poles(rule) * (n + 1)
