"""The logarithm of a small symmetric matrix, for lane kernels: free of branches and iterations.

1. Householder reflections reduce A / trace(A) to a tridiagonal T, with eigenvalues up to 1.
2. log T = constant - sum_j weight_j (T + shift_j I)^-1, by a rule of `_rational`. With
   T + shift I = L D L^T, the diagonal of each inverse follows from a recurrence, and each entry
   of a row is its right neighbour times a ratio from L. So a pole costs O(n^2).
3. The reflections are applied back.

Small eigenvalues are differences of large entries until the pivots D are known, so the work up
to there is float64. What follows is of the size of the logarithm, and may be float32.

A rule holds on a range of eigenvalues only. Outside it, the result has NaN on its diagonal.
"""

import math

from skl2emg._compute import Column, FloatArray, Lanes, helper, sqrt
from skl2emg._numerics._lane_algebra import copy_entries, dot, trace_of
from skl2emg._numerics._packing import row
from skl2emg._numerics._rational import CONSTANT, LEAST, POLES_AT_ONCE, count_poles

# Keeps long products of ratios from becoming denormal, which some processors handle slowly.
_TINY = 1e-20


@helper
def _multiply(matrix: Column, v: Column, out: Column, n: int) -> None:
    """Write matrix @ v for the leading n x n block. Two rows share their loads of v and out."""
    first_pair = n & 1
    if first_pair:
        out[0] = matrix[0] * v[0]
    for i in range(first_pair, n, 2):
        upper = matrix[row(i) :]
        lower = matrix[row(i + 1) :]
        v_upper = v[i]
        v_lower = v[i + 1]
        upper_sum = upper[i] * v_upper + lower[i] * v_lower
        lower_sum = lower[i] * v_upper + lower[i + 1] * v_lower
        for j in range(i):
            upper_sum += upper[j] * v[j]
            lower_sum += lower[j] * v[j]
            # The same entries stand for their mirror images above the diagonal.
            out[j] = out[j] + upper[j] * v_upper + lower[j] * v_lower
        out[i] = upper_sum
        out[i + 1] = lower_sum


@helper
def _subtract_outer(matrix: Column, v: Column, p: Column, n: int) -> None:
    """Subtract v p^T + p v^T from the leading n x n block, two rows at a time."""
    first_pair = n & 1
    if first_pair:
        matrix[0] -= 2.0 * v[0] * p[0]
    for i in range(first_pair, n, 2):
        upper = matrix[row(i) :]
        lower = matrix[row(i + 1) :]
        v_upper = v[i]
        v_lower = v[i + 1]
        p_upper = p[i]
        p_lower = p[i + 1]
        for j in range(i + 1):
            # Read once: the compiler cannot know that writing the matrix leaves them alone.
            v_j = v[j]
            p_j = p[j]
            upper[j] = upper[j] - v_upper * p_j - p_upper * v_j
            lower[j] = lower[j] - v_lower * p_j - p_lower * v_j
        lower[i + 1] -= 2.0 * v_lower * p_lower


@helper
def _reflect(matrix: Column, v: Column, p: Column, n: int) -> None:
    """Apply I - v v^T, where |v|^2 = 2, to both sides of the leading n x n block.

    That subtracts v p^T + p v^T, with p = A v - (v^T A v / 2) v. ``p`` is scratch.
    """
    _multiply(matrix, v, p, n)
    along = 0.5 * dot(p, v, n)
    for i in range(n):
        p[i] -= along * v[i]
    _subtract_outer(matrix, v, p, n)


@helper
def _tridiagonalise(
    matrix: Column, n: int, trace: Lanes, diagonal: Column, links: Column, work: Column
) -> None:
    """Reduce matrix / trace, so that links[i] joins i - 1 and i. Row i keeps its reflector."""
    scale = 1.0 / trace
    for i in range(n - 1, 0, -1):
        v = matrix[row(i) :]
        # The nudge gives a row of zeros a reflector too.
        v[i - 1] += math.copysign(_TINY * trace, v[i - 1])
        last = v[i - 1]
        squared_length = dot(v, v, i)
        # With the sign of the last entry, adding the two cannot cancel.
        length = math.copysign(sqrt(squared_length), last)
        diagonal[i] = v[i] * scale
        links[i] = -length * scale
        v[i - 1] = last + length
        normaliser = 1.0 / sqrt(squared_length + length * last)
        for j in range(i):
            v[j] *= normaliser
        _reflect(matrix, v, work, i)
    diagonal[0] = matrix[0] * scale


@helper
def _nan_if_below(diagonal: Column, links: Column, n: int, bound: float) -> Lanes:
    """Return 0, or NaN if an eigenvalue is below the bound, as a negative pivot then shows."""
    pivot = diagonal[0] - bound
    lowest = pivot
    for i in range(1, n):
        pivot = diagonal[i] - bound - links[i] * links[i] / pivot
        lowest = min(lowest, pivot)
    return 0.0 * sqrt(lowest)


@helper
def _factor_poles(
    diagonal: Column,
    links: Column,
    n: int,
    rule: FloatArray,
    inverse_pivots: Column,
    peaks: Column,
    ratios: Column,
) -> None:
    """Write the diagonal of each -weight (T + shift I)^-1, its peaks, and its rows' ratios.

    Both have shape (n, n_poles), flattened. ``inverse_pivots`` is scratch, one for each pole.
    """
    n_poles = count_poles(rule)
    for pole in range(n_poles):
        inverse_pivots[pole] = 1.0 / (diagonal[0] + rule[pole])
        peaks[pole] = inverse_pivots[pole] * -rule[n_poles + pole]
    for i in range(1, n):
        entry = diagonal[i]
        link = links[i]
        for pole in range(n_poles):
            ratio = _TINY - link * inverse_pivots[pole]
            inverse_pivot = 1.0 / (entry + rule[pole] + link * ratio)
            inverse_pivots[pole] = inverse_pivot
            ratios[(i - 1) * n_poles + pole] = ratio
            peaks[i * n_poles + pole] = inverse_pivot * -rule[n_poles + pole]
    # The diagonal of L^-T D^-1 L^-1, from the last row up.
    for k in range((n - 1) * n_poles - 1, -1, -1):
        peaks[k] += ratios[k] * peaks[k + n_poles] * ratios[k]


@helper
def _sum_poles(
    result: Column, n: int, n_poles: int, constant: Lanes, peaks: Column, ratios: Column
) -> None:
    """Write constant I plus the inverses, walking along each row from its diagonal."""
    for i in range(n):
        target = result[row(i) :]
        for j in range(i):
            target[j] = 0.0
        target[i] = constant
        for first_pole in range(0, n_poles, POLES_AT_ONCE):
            k = i * n_poles + first_pole
            entry0 = peaks[k]
            entry1 = peaks[k + 1]
            entry2 = peaks[k + 2]
            entry3 = peaks[k + 3]
            target[i] += (entry0 + entry1) + (entry2 + entry3)
            for j in range(i - 1, -1, -1):
                k -= n_poles
                # The nudges alternate, so that they cancel in the sum.
                entry0 = entry0 * ratios[k] + _TINY
                entry1 = entry1 * ratios[k + 1] - _TINY
                entry2 = entry2 * ratios[k + 2] + _TINY
                entry3 = entry3 * ratios[k + 3] - _TINY
                target[j] += (entry0 + entry1) + (entry2 + entry3)


@helper
def _reflect_back(result: Column, reflectors: Column, n: int, v: Column, work: Column) -> None:
    """Undo the reflections. Each acts on the first k coordinates only."""
    for k in range(1, n):
        copy_entries(reflectors[row(k) :], v, k)
        _reflect(result, v, work, k)
        # The rows below that block are reflected from one side.
        for i in range(k, n):
            target = result[row(i) :]
            along = dot(target, v, k)
            for j in range(k):
                target[j] -= along * v[j]


@helper
def symmetric_log(matrix: Column, result: Column, n: int, rule: FloatArray) -> None:
    """Write the logarithm of a packed float64 matrix, which is overwritten.

    Each of the two columns needs `scratch_size` entries.
    """
    n_poles = count_poles(rule)
    diagonal = matrix[row(n) :]
    links = diagonal[n:]
    work = links[n:]
    peaks = result[row(n) :]
    ratios = peaks[n * n_poles :]
    trace = trace_of(matrix, n)
    _tridiagonalise(matrix, n, trace, diagonal, links, work)
    constant = rule[CONSTANT] + math.log(trace)
    constant += _nan_if_below(diagonal, links, n, rule[LEAST])
    _factor_poles(diagonal, links, n, rule, work, peaks, ratios)
    _sum_poles(result, n, n_poles, constant, peaks, ratios)
    # The peaks and ratios have been used, and serve as scratch.
    _reflect_back(result, matrix, n, peaks, ratios)
