"""The exact SR-EMD of small problems with equal totals, WIDTH of them at a time.

`_solver` states the problem. On small ones its time goes to branches that the processor cannot
predict. These steps have none, because they work on the sets of `_cuts`. Here a potential is the
residual divided by lam, so it has the units of the costs, however small lam is.

1. **Start** with a greedy spanning tree that moves all the mass.
2. **Pivot** to the plain EMD's optimum. For lam = 0 that is the answer.
3. **Relax** the marginals: take the tree's least-squares flows, and remove negative edges one by
   one, with a rank-one update for each.
4. **Settle**, by Goldfarb and Idnani's method. Send flow along the most violated edge until it is
   tight, and add it. Remove each edge that runs dry on the way.

Each step runs until all lanes are done with it. A lane that is done, or padded, changes no number
that counts, so a result does not depend on its neighbours.
"""

from typing import NamedTuple

import numpy as np

from skl2emg._compute import (
    WIDTH,
    BoolArray,
    Flags,
    FloatArray,
    IntArray,
    Integers,
    Lanes,
    Sets,
    in_any_lane,
    in_every_lane,
    jit,
    loop_helper,
    only,
    outer_helper,
    size_of,
    table,
    where,
)
from skl2emg._transport._cuts import (
    Forests,
    Violation,
    Workspace,
    cost_of,
    forests_in,
    join,
    respond,
    send,
    shift,
    split,
    total_potential,
    workspace,
    worst_violation,
)
from skl2emg._transport._simplex import HUGE
from skl2emg._transport._solver import (
    MIN_COST_TO_SETTLE,
    PIVOT_LIMIT,
    PIVOT_TOLERANCE,
    SETTLED_TOLERANCE,
    Weights,
)

# The start takes its next edge from this many rows. More would save few pivots.
_ROWS_PER_START = 4


class _Side(NamedTuple):
    """The rows of each problem, or its columns."""

    weights: FloatArray
    """Those of all the components."""
    first: Integers
    count: Integers


@loop_helper
def _load_weights(forests: Forests, side: _Side, start: int, stop: int) -> tuple[Sets, Lanes]:
    """Make each weight a node. Return their set and the largest."""
    members = in_every_lane(0)
    largest = in_every_lane(0.0)
    for node in range(start, stop):
        is_real = node - start < side.count
        forests.flows[node] = side.weights[side.first + where(is_real, node - start, 0)]
        forests.sides[node] = where(is_real, only(node), 0)
        forests.rows[node] = 0
        forests.columns[node] = forests.n_rows
        members |= forests.sides[node]
        largest = max(largest, forests.flows[node])
    return members, largest


@loop_helper
def _load_costs(
    forests: Forests,
    costs: FloatArray,
    rows: _Side,
    columns: _Side,
    cap: Lanes,
    row_set: Sets,
    column_set: Sets,
) -> Lanes:
    """Copy the costs, and return the largest.

    The potentials become the rows' and the columns' mean costs. No plan can change those, so the
    start goes by what is left of the costs.
    """
    n = forests.n_rows
    m = forests.n_nodes - n
    for j in range(m):
        forests.potentials[n + j] = where(j < columns.count, 0.0, HUGE)
    largest = in_every_lane(0.0)
    for i in range(n):
        row_start = (rows.first + where(i < rows.count, i, 0)) * len(columns.weights)
        share = where(i < rows.count, 1.0 / size_of(row_set), 0.0)
        total = in_every_lane(0.0)
        for j in range(m):
            cost = min(costs[row_start + columns.first + where(j < columns.count, j, 0)], cap)
            forests.costs[i * m + j] = cost
            largest = max(largest, cost)
            total += where(j < columns.count, cost, 0.0)
            forests.potentials[n + j] -= share * cost
        forests.potentials[i] = where(i < rows.count, total / size_of(column_set), -HUGE)
    return largest


@loop_helper
def _match_greedily(forests: Forests, open_rows: Sets, open_columns: Sets) -> None:
    """Use the cheapest edge again and again. Each exhausts a node, which then hangs on the other.

    A node's slot holds its remaining mass, and the set of all that hangs on it. Once it is
    exhausted, those are its edge's flow and one of that edge's two parts.
    """
    spare = forests.n_nodes
    first = 0
    while first < forests.n_rows:
        stop = min(first + _ROWS_PER_START, forests.n_rows)
        edge = worst_violation(forests, range(first, stop), in_every_lane(-HUGE / 2))
        found = edge.column != 0
        if not in_any_lane(found):
            first = stop
            continue
        row = where(found, edge.row, spare)
        column = where(found, edge.column, spare)
        surplus = forests.flows[row] - forests.flows[column]
        # Despite rounding, neither side may run out of nodes before the other.
        other_rows = open_rows ^ only(edge.row)
        other_columns = open_columns ^ only(edge.column)
        exhausts_row = (other_columns == 0) | ((surplus <= 0.0) & (other_rows != 0))
        open_rows = where(found, where(exhausts_row, other_rows, open_rows), open_rows)
        open_columns = where(found, where(exhausts_row, open_columns, other_columns), open_columns)
        child = where(exhausts_row, row, column)
        parent = where(exhausts_row, column, row)
        forests.sides[parent] = forests.sides[row] | forests.sides[column]
        forests.flows[parent] = max(where(exhausts_row, -surplus, surplus), 0.0)
        forests.rows[child] = row
        forests.columns[child] = column
        forests.potentials[child] = where(exhausts_row, -HUGE, HUGE)


@loop_helper
def _finish_start(forests: Forests, everything: Sets) -> Lanes:
    """Give the greedy tree its sides and its potentials. Return the largest of those."""
    for node in range(forests.n_nodes):
        is_real = everything & only(node) != 0
        forests.potentials[node] = where(is_real, 0.0, forests.potentials[node])
        forests.trees[node] = where(is_real, everything, 0)
    for node in range(forests.n_nodes):
        below = where(forests.sides[node] == everything, 0, forests.sides[node])  # Not the root.
        is_row = node < forests.n_rows
        shift(forests, below, cost_of(forests, node) * (1.0 if is_row else -1.0))
        forests.sides[node] = below if is_row else where(below == 0, 0, everything ^ below)
    largest = in_every_lane(1 / HUGE)
    for node in range(forests.n_nodes):
        potential = where(everything & only(node) != 0, forests.potentials[node], 0.0)
        largest = max(largest, max(potential, -potential))
    return largest


@loop_helper
def _pivot(forests: Forests, edge: Violation, everything: Sets) -> None:
    """Send flow round a violated edge's cycle until another edge runs dry, and swap the two."""
    ends = only(edge.row) ^ only(edge.column)  # Empty without a violation.
    flow = in_every_lane(HUGE)
    leaving = in_every_lane(forests.n_nodes)
    for slot in range(forests.n_nodes):
        limit = where(forests.sides[slot] & ends == only(edge.row), forests.flows[slot], HUGE)
        leaving = where(limit < flow, slot, leaving)
        flow = min(flow, limit)
    # The new edge cuts the tree into the same two parts as the one that leaves.
    moved = where(ends == 0, 0, forests.sides[leaving])
    for slot in range(forests.n_nodes):
        side = forests.sides[slot]
        loses = side & ends == only(edge.row)
        gains = side & ends == only(edge.column)
        carried = where(loses, forests.flows[slot] - flow, forests.flows[slot])
        forests.flows[slot] = where(gains, carried + flow, carried)
        # The part in which an edge of the cycle does not lie changes sides.
        lies_outside = (side & moved == 0) | (side & moved == moved)
        other_part = where(lies_outside, moved, everything ^ moved)
        forests.sides[slot] = where(loses | gains, side ^ other_part, side)
    forests.sides[leaving] = moved
    forests.rows[leaving] = edge.row
    forests.columns[leaving] = edge.column
    forests.flows[leaving] = flow
    shift(forests, moved, -edge.amount)


@outer_helper
def _relax(forests: Forests, everything: Sets, lam: Lanes, settles: Flags) -> None:
    """Go from the EMD's tree to a forest whose least-squares flows are not negative."""
    shift(forests, everything, -total_potential(forests, everything) / size_of(everything))
    for slot in range(forests.n_nodes):
        held_back = lam * total_potential(forests, forests.sides[slot])
        forests.flows[slot] -= where(settles, held_back, 0.0)
    while True:
        least = in_every_lane(0.0)
        leaving = in_every_lane(0)
        for slot in range(forests.n_nodes):
            flow = where(forests.sides[slot] == 0, 0.0, forests.flows[slot])
            leaving = where(flow < least, slot, leaving)
            least = min(least, flow)
        is_negative = least < 0.0
        if not in_any_lane(is_negative):
            return
        row = forests.rows[leaving]
        side = where(is_negative, forests.sides[leaving], 0)
        split(forests, side, where(is_negative, forests.trees[row] ^ side, 0))
        send(forests, respond(forests, row, forests.columns[leaving]), -least, lam)


@loop_helper
def _first_dry(forests: Forests, mass: Lanes, give: Lanes) -> tuple[Lanes, Integers]:
    """Return how much of ``mass / give`` can be sent, and the slot that runs dry, or the spare."""
    found = in_every_lane(forests.n_nodes)
    for slot in range(forests.n_nodes):
        flow = max(forests.flows[slot], 0.0)
        loss = -forests.rates[slot]
        is_sooner = flow * give < mass * loss  # Dividing would be slower.
        mass = where(is_sooner, flow, mass)
        give = where(is_sooner, loss, give)
        found = where(is_sooner, slot, found)
    return mass / give, found


@outer_helper
def _settle(forests: Forests, lam: Lanes, tolerance: Lanes) -> Flags:
    """Bring in violated edges until there is none. Return which lanes reached the limit first."""
    # A lane whose edge was blocked on its way keeps that edge, and what it has sent along it.
    blocked = busy = in_every_lane(False)
    edge = Violation(in_every_lane(0.0), in_every_lane(0), in_every_lane(0))
    sent = in_every_lane(0.0)
    for _ in range(PIVOT_LIMIT * forests.n_nodes):
        worst = worst_violation(forests, range(forests.n_rows), tolerance)
        row = where(blocked, edge.row, worst.row)
        column = where(blocked, edge.column, worst.column)
        busy = column != 0
        if not in_any_lane(busy):
            break
        amount = where(blocked, edge.amount, where(busy, worst.amount, 0.0))
        response = respond(forests, row, column)
        give = where(busy, response.fall + response.rise, 1.0)
        flow, dry = _first_dry(forests, lam * amount, give)
        edge = Violation(max(amount - send(forests, response, flow, lam), 0.0), row, column)
        sent = where(blocked, sent, 0.0) + flow
        blocked = dry != forests.n_nodes
        side = where(blocked, forests.sides[dry], 0)
        tree = where(side & response.sender == 0, response.receiver, response.sender)
        split(forests, side, where(blocked, tree ^ side, 0))
        joins = busy ^ blocked
        row_tree = where(joins, response.sender, 0)
        join(forests, edge, sent, row_tree, where(joins, response.receiver, 0))
    return busy


@loop_helper
def _objective(forests: Forests, everything: Sets, lam: Lanes) -> Lanes:
    """Return the objective divided by lam, and leave no flow in the free slots."""
    total = in_every_lane(0.0)
    for k in range(forests.n_nodes):
        forests.flows[k] = where(forests.sides[k] == 0, 0.0, max(forests.flows[k], 0.0))
        total += forests.flows[k] * cost_of(forests, k)
    for node in range(forests.n_nodes):
        potential = where(everything & only(node) != 0, forests.potentials[node], 0.0)
        total += lam * potential * potential / 2
    return total


@outer_helper
def _solve(forests: Forests, rows: _Side, columns: _Side, costs: FloatArray, lam: float) -> Lanes:
    """Return each lane's SR-EMD, or NaN at the limit of pivots."""
    row_set, largest_in_rows = _load_weights(forests, rows, 0, forests.n_rows)
    column_set, largest_in_columns = _load_weights(
        forests, columns, forests.n_rows, forests.n_nodes
    )
    everything = row_set | column_set
    largest_weight = max(largest_in_rows, largest_in_columns)
    # No flow takes a route that costs this much. Capping it keeps the potentials' digits.
    cap = 2.0 * largest_weight / max(lam, 1 / HUGE)
    largest_cost = _load_costs(forests, costs, rows, columns, cap, row_set, column_set)

    _match_greedily(forests, row_set, column_set)
    tolerance = PIVOT_TOLERANCE * _finish_start(forests, everything)
    # Searching the even and the odd rows in turn takes a few more pivots, but less time.
    stalled = found_before = in_every_lane(True)
    for turn in range(PIVOT_LIMIT * forests.n_nodes):
        edge = worst_violation(forests, range(turn % 2, forests.n_rows, 2), tolerance)
        found = edge.column != 0
        stalled = found | found_before
        found_before = found
        if in_any_lane(found):
            _pivot(forests, edge, everything)
        elif not in_any_lane(stalled):
            break

    settles = lam * largest_cost > MIN_COST_TO_SETTLE * largest_weight
    if in_any_lane(settles):
        divisor = where(settles, lam, 1.0)
        _relax(forests, everything, divisor, settles)
        tolerance = where(settles, SETTLED_TOLERANCE * largest_weight / divisor, HUGE / 2)
        stalled = where(settles, _settle(forests, divisor, tolerance), stalled)
    return where(stalled, np.nan, _objective(forests, everything, where(settles, lam, 0.0)))


@loop_helper
def _largest(counts: Integers) -> int:
    largest = 0
    while in_any_lane(largest < counts):
        largest += 1
    return largest


@loop_helper
def _list_pairs(wanted: BoolArray, by_size: tuple[IntArray, IntArray], pairs: IntArray) -> int:
    """Write the wanted pairs, as (2, n_groups, WIDTH), and return the number of groups.

    A group takes as long as its largest problem, so pairs of like sizes go together.
    """
    count = 0
    for p in by_size[0]:
        for q in by_size[1]:
            if wanted[p, q]:
                group, lane = divmod(count, WIDTH)
                if not lane:  # The last group's idle lanes repeat its first pair.
                    table(pairs[0])[group] = p
                    table(pairs[1])[group] = q
                pairs[0, group, lane] = p
                pairs[1, group, lane] = q
                count += 1
    return (count + WIDTH - 1) // WIDTH


@jit
def _solve_groups(
    a: Weights,
    b: Weights,
    costs: FloatArray,
    lam: float,
    wanted: BoolArray,
    by_size: tuple[IntArray, IntArray],
    pairs: IntArray,
    work: Workspace,
    values: FloatArray,
    plan: FloatArray,
) -> None:
    """Solve the pairs. The costs, the values and the plan are flat, and the plan may be empty."""
    for group in range(_list_pairs(wanted, by_size, pairs)):
        p = table(pairs[0])[group]
        q = table(pairs[1])[group]
        rows = _Side(a.values, a.starts[p], a.starts[p + 1] - a.starts[p])
        columns = _Side(b.values, b.starts[q], b.starts[q + 1] - b.starts[q])
        forests = forests_in(work, _largest(rows.count), _largest(columns.count))
        value = _solve(forests, rows, columns, costs, lam)
        values[p * wanted.shape[1] + q] = value
        for slot in range(forests.n_nodes if len(plan) else 0):
            row = rows.first + forests.rows[slot]
            column = columns.first + forests.columns[slot] - forests.n_rows
            # Free slots and stalled lanes add nothing. Lanes with one pair write the same sum.
            plan[row * len(b.values) + column] += where(value >= 0.0, forests.flows[slot], 0.0)


def solve_small(
    a: Weights,
    b: Weights,
    costs: FloatArray,
    lam: float,
    wanted: BoolArray,
    values: FloatArray,
    plan: FloatArray,
) -> None:
    """Fill in the values of the wanted pairs, and their flows unless the plan is empty."""
    by_size = (a.sizes.argsort(kind="stable"), b.sizes.argsort(kind="stable"))
    pairs = np.empty((2, wanted.size // WIDTH + 1, WIDTH), np.int64)
    outputs = (values.ravel(), plan.ravel())
    _solve_groups(a, b, costs.ravel(), lam, wanted, by_size, pairs, workspace(), *outputs)
