"""The logarithm of a small symmetric matrix, for lane kernels: free of branches and iterations.

1. Householder reflections reduce A / trace(A) to a tridiagonal T, with eigenvalues up to 1. The
   reflection I - tau w w^T of both sides subtracts w p^T + p w^T, where
   p = tau A w - (tau^2 w^T A w / 2) w. One *sweep* over the matrix subtracts that, and already
   multiplies by the next w.
2. T - least I = L D L^T, where ``least`` is the lower end of the range of a rule of `_rational`.
3. log T = constant - sum_j weight_j (T + shift_j I)^-1, by that rule. If a shift raises pivot i by
   e_i, it raises the next by shift + drop_i e_i / (pivot_i + e_i), where drop_i is
   link_i^2 / pivot_i. From those pivots a recurrence gives the diagonal of the inverse, and each
   other entry is its right neighbour times a ratio. So a pole costs O(n^2).
4. The reflections are applied back.

Small eigenvalues are differences of large entries until D is known, so steps 1 and 2 are float64.
Nothing cancels in the pivots of step 3, and the rest is of the size of the logarithm, so steps 3
and 4 may be float32.

A rule holds on a range of eigenvalues only. Outside it, the result has NaN on its diagonal.
"""

import math

from skl2emg._compute import Column, FloatArray, Lanes, halves, helper, sqrt
from skl2emg._numerics._lane_algebra import clear_entries, dot, trace_of
from skl2emg._numerics._packing import row
from skl2emg._numerics._rational import CONSTANT, LEAST, POLES_AT_ONCE, count_poles

# Keeps long products of ratios from becoming denormal, which some processors handle slowly.
_TINY = 1e-20

_Four = tuple[Lanes, Lanes, Lanes, Lanes]
"""One number for each of POLES_AT_ONCE poles."""


@helper
def _sweep(matrix: Column, v: Column, p: Column, w: Column, out: Column, n: int) -> None:
    """Subtract v p^T + p v^T from the leading n x n block, and write that block times w.

    Two rows go together, to share their loads of the vectors.
    """
    first_pair = n & 1
    if first_pair:
        matrix[0] -= 2.0 * v[0] * p[0]
        out[0] = matrix[0] * w[0]
    for i in range(first_pair, n, 2):
        upper = matrix[row(i) :]
        lower = upper[i + 1 :]
        # Read once: the compiler cannot know that writing the matrix leaves them alone.
        v_upper = v[i]
        v_lower = v[i + 1]
        p_upper = p[i]
        p_lower = p[i + 1]
        w_upper = w[i]
        w_lower = w[i + 1]
        upper_corner = upper[i] - 2.0 * v_upper * p_upper
        between = lower[i] - v_lower * p_upper - p_lower * v_upper
        lower_corner = lower[i + 1] - 2.0 * v_lower * p_lower
        upper[i] = upper_corner
        lower[i] = between
        lower[i + 1] = lower_corner
        upper_sum = upper_corner * w_upper + between * w_lower
        lower_sum = between * w_upper + lower_corner * w_lower
        for j in range(i):
            upper_entry = upper[j] - v_upper * p[j] - p_upper * v[j]
            lower_entry = lower[j] - v_lower * p[j] - p_lower * v[j]
            upper[j] = upper_entry
            lower[j] = lower_entry
            # These entries also stand for their mirror images above the diagonal.
            out[j] = out[j] + upper_entry * w_upper + lower_entry * w_lower
            upper_sum += upper_entry * w[j]
            lower_sum += lower_entry * w[j]
        out[i] = upper_sum
        out[i + 1] = lower_sum


@helper
def _tridiagonalise(
    matrix: Column, n: int, nudge: Lanes, links: Column, taus: Column, work: Column
) -> None:
    """Reduce the matrix, so that links[i] joins i and i + 1. Row i keeps its reflector."""
    p = work
    product = work[n:]
    # No reflection comes before the first.
    clear_entries(p, n)
    v = p
    for i in range(n - 1, 0, -1):
        # The reflection before comes to row i first, because the next is made of that row.
        w = matrix[row(i) :]
        v_i = v[i]
        p_i = p[i]
        w[i] -= 2.0 * v_i * p_i
        last = w[i - 1] - v_i * p[i - 1] - p_i * v[i - 1]
        # The nudge gives a row of zeros a reflector too.
        last += math.copysign(nudge, last)
        squared_length = last * last
        for j in range(i - 1):
            entry = w[j] - v_i * p[j] - p_i * v[j]
            w[j] = entry
            squared_length += entry * entry
        # With the sign of the last entry, adding the two cannot cancel.
        length = math.copysign(sqrt(squared_length), last)
        w[i - 1] = last + length
        tau = 1.0 / (squared_length + length * last)
        links[i - 1] = -length
        taus[i] = tau
        for half in zip(halves(matrix), halves(v), halves(p), halves(w), halves(product)):
            _sweep(*half, i)
        along = 0.5 * tau * dot(product, w, i) * tau
        for j in range(i):
            p[j] = tau * product[j] - along * w[j]
        v = w
    matrix[0] -= 2.0 * v[0] * p[0]
    links[n - 1] = 0.0


@helper
def _factor(
    matrix: Column, links: Column, n: int, scale: Lanes, least: float, factors: Column
) -> Lanes:
    """Write each row's pivot, link and drop of scale T - least I, and return the lowest pivot."""
    drop = 0.0
    lowest = 1.0
    for i in range(n):
        pivot = matrix[row(i) + i] * scale - least - drop
        link = links[i] * scale
        drop = link * link / pivot
        lowest = min(pivot, lowest)
        factors[3 * i] = pivot
        factors[3 * i + 1] = link
        factors[3 * i + 2] = drop + _TINY
    return lowest


@helper
def _invert_poles(
    factors: Column, n: int, rule: FloatArray, first_pole: int, peaks: Column, ratios: Column
) -> None:
    """Write the diagonals of four -weight (T + shift I)^-1, their peaks, and their rows' ratios.

    Both have shape (n, POLES_AT_ONCE), flattened, and ``ratios`` is followed by scratch.
    """
    shifts = ratios[POLES_AT_ONCE * n :]
    weights = shifts[POLES_AT_ONCE:]
    rises = weights[POLES_AT_ONCE:]
    for pole in range(POLES_AT_ONCE):
        shifts[pole] = rule[first_pole + pole] + rule[LEAST]
        weights[pole] = -rule[count_poles(rule) + first_pole + pole]
        rises[pole] = shifts[pole]
    for i in range(n):
        pivot = factors[3 * i]
        link = factors[3 * i + 1]
        drop = factors[3 * i + 2]
        for pole in range(POLES_AT_ONCE):
            rise = rises[pole]
            inverse_pivot = 1.0 / (pivot + rise)
            rises[pole] = shifts[pole] + drop * rise * inverse_pivot
            ratios[POLES_AT_ONCE * i + pole] = _TINY - link * inverse_pivot
            peaks[POLES_AT_ONCE * i + pole] = weights[pole] * inverse_pivot
    # The diagonal of L^-T D^-1 L^-1, from the last row up.
    for k in range(POLES_AT_ONCE * (n - 1) - 1, -1, -1):
        peaks[k] += ratios[k] * peaks[k + POLES_AT_ONCE] * ratios[k]


@helper
def _four(entries: Column, i: int) -> _Four:
    k = POLES_AT_ONCE * i
    return entries[k], entries[k + 1], entries[k + 2], entries[k + 3]


@helper
def _total(a: _Four) -> Lanes:
    return (a[0] + a[1]) + (a[2] + a[3])


@helper
def _times(a: _Four, b: _Four) -> _Four:
    # The nudges alternate, so that they cancel in the total.
    return a[0] * b[0] + _TINY, a[1] * b[1] - _TINY, a[2] * b[2] + _TINY, a[3] * b[3] - _TINY


@helper
def _add_inverses(result: Column, peaks: Column, ratios: Column, n: int) -> None:
    """Add four inverses, walking along two rows at a time from the diagonal."""
    first_pair = n & 1
    if first_pair:
        result[0] += _total(_four(peaks, 0))
    for i in range(first_pair, n, 2):
        upper = result[row(i) :]
        lower = upper[i + 1 :]
        of_upper = _four(peaks, i)
        of_corner = _four(peaks, i + 1)
        of_lower = _times(of_corner, _four(ratios, i))
        lower[i + 1] += _total(of_corner)
        upper[i] += _total(of_upper)
        lower[i] += _total(of_lower)
        for j in range(i - 1, -1, -1):
            of_column = _four(ratios, j)
            of_upper = _times(of_upper, of_column)
            of_lower = _times(of_lower, of_column)
            upper[j] += _total(of_upper)
            lower[j] += _total(of_lower)


@helper
def _sweep_below(matrix: Column, k: int, n: int, v: Column, p: Column, w: Column) -> None:
    """Subtract p v^T from the first k columns of the later rows, and put those times w in p."""
    first_pair = k + ((n - k) & 1)
    if first_pair > k:
        lone = matrix[row(k) :]
        p_lone = p[k]
        lone_sum = 0.0
        for j in range(k):
            lone_entry = lone[j] - p_lone * v[j]
            lone_sum += lone_entry * w[j]
            lone[j] = lone_entry
        p[k] = lone_sum
    for i in range(first_pair, n, 2):
        upper = matrix[row(i) :]
        lower = upper[i + 1 :]
        p_upper = p[i]
        p_lower = p[i + 1]
        upper_sum = 0.0
        lower_sum = 0.0
        for j in range(k):
            upper_entry = upper[j] - p_upper * v[j]
            lower_entry = lower[j] - p_lower * v[j]
            upper[j] = upper_entry
            lower[j] = lower_entry
            upper_sum += upper_entry * w[j]
            lower_sum += lower_entry * w[j]
        p[i] = upper_sum
        p[i + 1] = lower_sum


@helper
def _reflect_back(result: Column, reflectors: Column, taus: Column, n: int, work: Column) -> None:
    """Undo the reflections, scaled to tau = 1. Number k acts on the first k coordinates only."""
    v = work
    w = v[n:]
    p = w[n:]
    product = p[n:]
    clear_entries(work, 3 * n)
    for k in range(1, n):
        reflector = reflectors[row(k) :]
        scale = sqrt(taus[k])
        for j in range(k):
            w[j] = scale * reflector[j]
        _sweep(result, v, p, w, product, k)
        _sweep_below(result, k, n, v, p, w)
        along = 0.5 * dot(product, w, k)
        for j in range(k):
            p[j] = product[j] - along * w[j]
        v, w = w, v
    _sweep(result, v, p, w, product, n)


@helper
def symmetric_log(matrix: Column, result: Column, n: int, rule: FloatArray) -> None:
    """Write the logarithm of a packed float64 matrix, which is overwritten.

    Each of the two columns needs `scratch_size` entries.
    """
    links = matrix[row(n) :]
    taus = links[n:]
    factors = result[row(n) :]
    peaks = factors[3 * n :]
    ratios = peaks[POLES_AT_ONCE * n :]
    trace = trace_of(matrix, n)
    _tridiagonalise(matrix, n, _TINY * trace, links, taus, taus[n:])
    lowest_pivot = _factor(matrix, links, n, 1.0 / trace, rule[LEAST], factors)
    # The last term is 0, or NaN if a negative pivot shows an eigenvalue below the rule's range.
    constant = rule[CONSTANT] + math.log(trace) + 0.0 * sqrt(lowest_pivot)
    clear_entries(result, row(n))
    for i in range(n):
        result[row(i) + i] = constant
    for first_pole in range(0, count_poles(rule), POLES_AT_ONCE):
        _invert_poles(factors, n, rule, first_pole, peaks, ratios)
        for half in zip(halves(result), halves(peaks), halves(ratios)):
            _add_inverses(*half, n)
    _reflect_back(result, matrix, taus, n, factors)
