"""A guess at the optimal forest of a large problem, which spares the solver most of its pivots.

With entropy added to the objective at a temperature T, the plan is ``exp((u_i + v_j - c_ij) / T)``,
where u and v are the residuals. Sinkhorn's sweeps scale its rows and its columns in turn, to the
sums that the residuals leave. Each stage squares the plan, which halves T, and sweeps a few times.
The guess is the forest of the last plan's heaviest edges, by Prim's method.

All this is in float32, in units of the mean weight, and WIDTH nodes at a time. Nothing here needs
to be accurate: the solver reaches the optimum from any forest whose flows are not negative.
"""

from typing import NamedTuple

import numpy as np

from skl2emg._compute import (
    WIDTH,
    Array,
    BoolArray,
    FloatArray,
    IntArray,
    Lanes,
    aligned,
    column,
    finite_helper,
    jit,
    lanes_at_least,
    lanes_from,
    largest_lane,
    loop_helper,
    lowest_bit,
    padded,
    sqrt,
    sum_of_lanes,
    transpose_square,
    where,
)
from skl2emg._transport._simplex import HUGE
from skl2emg._transport._solver import Weights

# The edge from a node to its parent. A root's parent is -1, which wraps round to NO_PARENT.
_EDGE = np.dtype((np.record, [("node", np.uint32), ("parent", np.uint32), ("flow", float)]))

# With fewer routes than this, the solver is quicker alone.
_MIN_ROUTES = 200
# Below this mean cost the guess's errors outweigh the costs, and the plain EMD is a better start.
_MIN_COST = 0.01
# The first temperature, as a share of the mean slack. These four were tuned together, for time.
_FIRST_TEMPERATURE = 0.2
_N_STAGES = 4
_SWEEPS_PER_STAGE = 4
_N_SHIFTS = 2
# Lighter edges are left out of the forest.
_MIN_FLOW = 0.015
# A node whose residual takes all of its weight keeps this much, so that it can be scaled.
_MIN_MASS = 1e-3
# A mean slack below this share of the mean cost is rounding error.
_MIN_SLACK = 1e-5
# The square of this is still far from the denormal numbers, which are slow.
_MIN_ENTRY = 1e-9
# The weight of a lane without a node, the key of a node that is in the forest, and a root's parent.
_ABSENT = -1.0

# The rows of `_Scratch.fields`.
_N_FIELDS = 6
_WEIGHT, _RESIDUAL, _MASS, _SCALING, _KEY, _PARENT = range(_N_FIELDS)


class _Scratch(NamedTuple):
    """The nodes have *places*: first the rows, and from the next whole block on, the columns."""

    fields: FloatArray
    """(_N_FIELDS, n_places)."""
    links: FloatArray
    """For each place, its costs, and later its plan, to the nodes of the other side."""


class _Side(NamedTuple):
    """The places of the rows, or of the columns."""

    start: int
    stop: int


@loop_helper
def _tighten(work: _Scratch, own: _Side, other: _Side) -> float:
    """Raise each residual of one side until an edge has no slack. Return their mean."""
    total = 0.0
    for first in range(own.start, own.stop, WIDTH):
        fields = column(work.fields, lanes_from(first), 0)
        costs = column(work.links, lanes_from(first - own.start), 0)
        least = costs[other.start] - work.fields[_RESIDUAL, other.start]
        for k in range(other.start + 1, other.stop):
            least = min(least, costs[k] - work.fields[_RESIDUAL, np.uintp(k)])
        fields[_RESIDUAL] = least
        total += sum_of_lanes(where(fields[_WEIGHT] < 0, 0, least))
    return total / (own.stop - own.start)


@loop_helper
def _exponentiate(work: _Scratch, own: _Side, other: _Side, temperature: float) -> None:
    """Turn the costs into exp(-slack / temperature), roughly, as (1 + x / 8)^-8."""
    rate = 1 / (8 * temperature)
    for first in range(own.start, own.stop, WIDTH):
        fields = column(work.fields, lanes_from(first), 0)
        links = column(work.links, lanes_from(first - own.start), 0)
        fields[_SCALING] = 1
        for k in range(other.start, other.stop):
            slack = links[k] - fields[_RESIDUAL] - work.fields[_RESIDUAL, np.uintp(k)]
            power = max(1 / (1 + rate * slack), _MIN_ENTRY**0.125)
            power *= power
            power *= power
            links[k] = power * power


@loop_helper
def _square(work: _Scratch, own: _Side, other: _Side) -> None:
    """Scale the plan by the scalings, and square it."""
    for first in range(own.start, own.stop, WIDTH):
        scalings = column(work.fields, lanes_from(first), 0)[_SCALING]
        links = column(work.links, lanes_from(first - own.start), 0)
        for k in range(other.start, other.stop):
            entry = max(links[k] * scalings * work.fields[_SCALING, np.uintp(k)], _MIN_ENTRY)
            links[k] = entry * entry


@loop_helper
def _rough_log(x: Lanes) -> Lanes:
    """Return log(x) as 8 log(y) for y = x^(1/8), where log(y) is nearly 2 (y - 1) / (y + 1)."""
    y = sqrt(sqrt(sqrt(x)))
    return 16 * (y - 1) / (y + 1)


@loop_helper
def _set_masses(work: _Scratch, columns: _Side, temperature: float) -> None:
    """Move the scalings into the residuals, and work out the mass that each node should move.

    Raising the rows' residuals and lowering the columns' leaves the plan as it is. Newton's
    method finds the shift at which both sides move the same mass.
    """
    for first in range(0, columns.stop, WIDTH):
        fields = column(work.fields, lanes_from(first), 0)
        fields[_RESIDUAL] += temperature * _rough_log(fields[_SCALING])
        fields[_SCALING] = 1
    shift = 0.0
    for _ in range(_N_SHIFTS + 1):
        surplus = slope = 0 * column(work.fields, lanes_from(0), 0)[_WEIGHT]
        for first in range(0, columns.stop, WIDTH):
            fields = column(work.fields, lanes_from(first), 0)
            sign = 1 if first < columns.start else -1
            fields[_RESIDUAL] += sign * shift
            mass = max(fields[_WEIGHT] - fields[_RESIDUAL], _MIN_MASS)
            fields[_MASS] = mass
            surplus += where(fields[_WEIGHT] < 0, 0, sign * mass)
            slope = where((fields[_WEIGHT] >= 0) & (mass > _MIN_MASS), slope + 1, slope)
        shift = sum_of_lanes(surplus) / max(sum_of_lanes(slope), 1.0)


@loop_helper
def _sweep(work: _Scratch, own: _Side, other: _Side, overshoots: bool) -> None:
    """Scale one side's nodes to their masses, or half as far again, which converges sooner."""
    scalings = work.fields[_SCALING]
    for first in range(own.start, own.stop, WIDTH):
        fields = column(work.fields, lanes_from(first), 0)
        links = column(work.links, lanes_from(first - own.start), 0)
        # Two sums, so that neither waits for its last addition.
        last = other.stop - 1
        even = links[last] * (scalings[np.uintp(last)] * ((other.stop - other.start) & 1))
        odd = 0 * even
        for k in range(other.start, last, 2):
            even += links[k] * scalings[np.uintp(k)]
            odd += links[k + 1] * scalings[np.uintp(k + 1)]
        scaling = fields[_MASS] / (even + odd)
        if overshoots:
            scaling *= sqrt(fields[_MASS] / ((even + odd) * fields[_SCALING]))
        fields[_SCALING] = scaling


@loop_helper
def _grow_forest(work: _Scratch, rows: _Side, columns: _Side, unit: float, edges: Array) -> None:
    """Add, again and again, the node with the heaviest edge into the forest: its *key*."""
    n = rows.stop
    for first in range(0, columns.stop, WIDTH):
        fields = column(work.fields, lanes_from(first), 0)
        fields[_KEY] = where(fields[_WEIGHT] < 0, fields[_WEIGHT], _MIN_FLOW)
        fields[_PARENT] = _ABSENT
    for step in range(n + columns.stop - columns.start - 1, -1, -1):
        keys = column(work.fields, lanes_from(0), 0)[_KEY]
        for first in range(WIDTH, columns.stop, WIDTH):
            keys = max(keys, column(work.fields, lanes_from(first), 0)[_KEY])
        heaviest = largest_lane(keys)
        place = 0
        for first in range(0, columns.stop, WIDTH):
            found = lanes_at_least(column(work.fields, lanes_from(first), 0)[_KEY], heaviest)
            place = first + lowest_bit(found) if found else place
        own = work.fields[:, np.uintp(place)]
        own[_KEY] = _ABSENT

        is_row = place < n
        node = place - (0 if is_row else columns.start - n)
        edge = edges[np.uintp(step)]
        edge.node = node
        edge.parent = np.int32(own[_PARENT])
        edge.flow = unit * min(heaviest, own[_WEIGHT])

        other = columns if is_row else rows
        for first in range(other.start, other.stop, WIDTH):
            fields = column(work.fields, lanes_from(first), 0)
            links = column(work.links, lanes_from(first - other.start), 0)
            flows = links[place] * fields[_SCALING] * own[_SCALING]
            is_heavier = (fields[_KEY] > 0) & (flows > fields[_KEY])  # Never for a NaN.
            fields[_KEY] = where(is_heavier, flows, fields[_KEY])
            fields[_PARENT] = where(is_heavier, node, fields[_PARENT])


@finite_helper
def _load(
    work: _Scratch,
    a: FloatArray,
    b: FloatArray,
    costs: FloatArray,
    offset: int,
    lam: float,
    columns: _Side,
) -> float:
    """Copy the weights, and the costs from the column ``offset`` on. Return their unit."""
    total = 0.0
    largest = 0.0
    for weights in (a, b):
        for weight in weights:
            total += weight
            largest = max(largest, weight)
    unit = max(total / (len(a) + len(b)), 1 / HUGE)
    for first in range(0, columns.stop, WIDTH):
        column(work.fields, lanes_from(first), 0)[_WEIGHT] = _ABSENT
    for i in range(len(a)):
        work.fields[_WEIGHT, i] = a[i] / unit
        own_costs = costs[i][offset:]  # Known to be contiguous, unlike a slice of both axes.
        for j in range(len(b)):
            # No flow takes a route that costs more than two weights.
            work.links[i, j] = min(lam * own_costs[j], 2 * largest) * (1 / unit)
    for j in range(len(b)):
        work.fields[_WEIGHT, np.uintp(columns.start + j)] = b[j] / unit
    for i in range(0, len(a), WIDTH):
        for j in range(0, len(b), WIDTH):
            transpose_square(work.links[i:, j:], work.links[columns.start + j :, i:])
    return unit


@loop_helper
def _start_at_means(work: _Scratch, rows: _Side, columns: _Side) -> float:
    """Make each column's residual its mean cost, and return the mean of all."""
    total = 0.0
    for first in range(columns.start, columns.stop, WIDTH):
        fields = column(work.fields, lanes_from(first), 0)
        costs = column(work.links, lanes_from(first - columns.start), 0)
        sums = costs[0]
        for i in range(1, rows.stop):
            sums += costs[i]
        fields[_RESIDUAL] = sums / rows.stop
        total += sum_of_lanes(where(fields[_WEIGHT] < 0, 0, fields[_RESIDUAL]))
    return total / (columns.stop - columns.start)


@jit
def _guess_pairs(
    first: Weights,
    second: Weights,
    costs: FloatArray,
    lam: float,
    pairs: IntArray,
    work: _Scratch,
    guessed: BoolArray,
    guesses: Array,
) -> None:
    for pair in range(len(pairs)):
        p = pairs[pair, 0]
        q = pairs[pair, 1]
        own_rows = slice(first.starts[p], first.starts[p + 1])
        a = first.values[own_rows]
        b = second.values[second.starts[q] : second.starts[q + 1]]
        if len(a) * len(b) < _MIN_ROUTES:
            continue
        rows = _Side(0, len(a))
        start = (len(a) + WIDTH - 1) // WIDTH * WIDTH
        columns = _Side(start, start + len(b))
        unit = _load(work, a, b, costs[own_rows], second.starts[q], lam, columns)
        mean_cost = _start_at_means(work, rows, columns)
        if mean_cost < _MIN_COST:
            continue
        mean_slack = mean_cost - _tighten(work, rows, columns) - _tighten(work, columns, rows)
        # The first stage halves the temperature too.
        temperature = 2 * _FIRST_TEMPERATURE * max(mean_slack, _MIN_SLACK * mean_cost)
        _exponentiate(work, rows, columns, temperature)
        _exponentiate(work, columns, rows, temperature)
        for _ in range(_N_STAGES):
            _square(work, rows, columns)
            _square(work, columns, rows)
            _set_masses(work, columns, temperature)
            temperature /= 2
            for sweep in range(_SWEEPS_PER_STAGE):
                # After squaring, the sums are too far out to overshoot.
                _sweep(work, rows, columns, sweep > 0)
                _sweep(work, columns, rows, sweep > 0)
        _grow_forest(work, rows, columns, unit, guesses[pair])
        guessed[pair] = True


def guess_forests(
    a: Weights, b: Weights, costs: FloatArray, lam: float, pairs: IntArray, sizes: tuple[int, int]
) -> tuple[BoolArray, Array]:
    """Guess for those pairs that gain from it. ``sizes`` are the most rows and the most columns.

    Returns which pairs those are, and for each an edge for every node, children before parents.
    """
    n, m = sizes
    guessed = np.zeros(len(pairs), bool)
    guesses = np.empty((len(pairs), n + m), _EDGE)
    if lam and n * m >= _MIN_ROUTES:
        n_places = padded(n) + padded(m)
        links = aligned((n_places, padded(max(n, m))), np.float32)
        links.fill(0)  # Idle lanes compute with what they find.
        work = _Scratch(aligned((_N_FIELDS, n_places), np.float32), links)
        _guess_pairs(a, b, costs, lam, pairs, work, guessed, guesses)
    return guessed, guesses
