"""The exact SR-EMD solver: minimise |y - A z|^2 / 2 + c.z over flows z >= 0.

Here c is lam times the costs, y stacks both weight vectors, and A takes row and column sums. Let
a node's *potential* be its residual y - A z, negated for columns. Flows are optimal when
potential_i - potential_j <= c_ij everywhere, with equality wherever z_ij > 0. The support is a
forest. On one tree the equalities fix the potentials up to a constant, the balance of mass fixes
that constant, and the flows then follow leaf by leaf.

1. **Start** with a greedy spanning tree that moves all the mass.
2. **Pivot** as the network simplex does, at fixed marginals, to the plain EMD's optimum. This is
   cheap, and for a small lam it is nearly the answer.
3. **Settle** each changed tree at its least-squares flows. Where one would turn negative, step
   only as far as zero and cut that edge (Lawson and Hanson). Bring in the next violated edge,
   by joining two trees or by a pivot, and settle again until there is none.

With lam = 0 and equal masses, the first two steps alone give the plain EMD.
"""

import numpy as np

from skl2emg._compute import Array, finite_helper, jit, loop_helper
from skl2emg._transport._forest import NO_PARENT, NODE, as_node, cut, rehang, root_of

# A tolerance of zero, or one relative to the costs, cycles on ties.
_SETTLED_TOLERANCE = 1e-15
_PIVOT_TOLERANCE = 1e-14
# Pivots allowed for each node. Eight have always been enough.
_PIVOT_LIMIT = 100
# Beyond this mean c, in mean weights, so little mass moves that the EMD is no guide.
_MAX_COST_TO_PIVOT = 0.35
_ROWS_PER_SEARCH = 4
_HUGE = 1e300

Work = tuple[Array, Array, Array, Array]


def workspace(n_rows: int, n_columns: int) -> Work:
    """Return the nodes, index arrays, float arrays and cost buffer for problems up to a size."""
    n = n_rows + n_columns
    return (
        np.empty(n, NODE),
        np.empty((3, n), np.uint32),
        np.empty((2, n)),
        np.empty(n_rows * n_columns),
    )


@finite_helper
def _cheapest(costs: Array, offsets: Array) -> float:
    low = _HUGE
    for j in range(len(costs)):
        low = min(low, costs[j] + offsets[j])
    return low


@finite_helper
def _column_of(costs: Array, offsets: Array, low: float) -> int:
    found = 0
    for j in range(len(costs)):
        found = max(found, j if costs[j] + offsets[j] == low else 0)
    return found


@finite_helper
def _start(
    c: Array, nodes: Array, order: Array, spent: Array, potentials: Array, bias: Array
) -> None:
    """Send each row to its cheapest columns. Each step exhausts a node, to hang on the other."""
    n, m = c.shape
    i, n_open = 0, m
    for step in range(n + m - 1):
        j = _column_of(c[i], bias, _cheapest(c[i], bias))
        child, parent = as_node(i), as_node(n + j)
        if i == n - 1 or (nodes[child].excess > nodes[parent].excess and n_open > 1):
            child, parent, bias[j], n_open = parent, child, _HUGE, n_open - 1
        record = nodes[child]
        record.parent, record.cost = parent, c[i, j]
        record.flow = max(min(record.excess, nodes[parent].excess), 0.0)
        nodes[parent].excess -= record.flow
        nodes[parent].size += record.size
        spent[step] = child
        i += child < n
    root = nodes[n - 1]
    root.parent, root.place, root.spare, root.flow, root.cost = NO_PARENT, 0, 1, 0.0, 0.0
    order[0], potentials[n - 1] = n - 1, 0.0
    for step in range(n + m - 2, -1, -1):  # Parents come first; ``spare`` is their next free place.
        node = spent[step]
        record = nodes[node]
        record.place = nodes[record.parent].spare
        nodes[record.parent].spare += record.size
        record.spare = record.place + 1
        order[record.place] = node
        potentials[node] = potentials[record.parent] + record.sign * record.cost


@finite_helper
def _find_violation(c: Array, potentials: Array, tolerance: float, i: int) -> tuple[int, int, int]:
    """Return the worst edge in a few rows after i (row -1 if none), and the last row seen."""
    n, columns = len(c), potentials[len(c) :]
    worst, row, low = tolerance, -1, 0.0
    for seen in range(n):
        if seen >= _ROWS_PER_SEARCH and row >= 0:
            break
        i = i + 1 if i + 1 < n else 0
        cheapest = _cheapest(c[np.uintp(i)], columns)
        if potentials[np.uintp(i)] - cheapest > worst:
            worst, row, low = potentials[np.uintp(i)] - cheapest, i, cheapest
    return row, _column_of(c[row], columns, low) if row >= 0 else 0, i


@finite_helper
def _enter(
    nodes: Array, order: Array, run: Array, row: int, column: int, cost: float
) -> tuple[int, int, int]:
    """Bring an edge in. Returns the end that moved, and the place and size of its subtree."""
    a, b, flow, leaving, on_row_side = row, column, _HUGE, NO_PARENT, False
    while a != b:  # Climb to the common ancestor, or to the root of the smaller tree.
        from_row = nodes[a].size < nodes[b].size
        node = a if from_row else b
        record = nodes[node]
        if record.parent == NO_PARENT:
            flow, leaving, on_row_side = 0.0, node, from_row
            break
        # Ties go to the column's side, which keeps degenerate pivots from cycling.
        loses_flow = (record.sign > 0) == from_row
        if loses_flow and (record.flow < flow if from_row else record.flow <= flow):
            flow, leaving, on_row_side = record.flow, node, from_row
        a, b = (record.parent, b) if from_row else (a, record.parent)
    apex = a if a == b else NO_PARENT
    if a == b:
        _push(nodes, row, apex, -flow)
        _push(nodes, column, apex, flow)
    node, parent = (row, column) if on_row_side else (column, row)
    place, size = rehang(nodes, order, run, leaving, apex, (node, parent, flow, cost))
    return node, place, size


@finite_helper
def _push(nodes: Array, node: int, apex: int, flow: float) -> None:
    while node != apex:
        nodes[node].flow += nodes[node].sign * flow
        node = nodes[node].parent


@finite_helper
def _step_to_optimum(nodes: Array, order: Array, potentials: Array, root: int) -> int:
    """Move one tree's flows towards their least-squares values. Return the edge that stops them."""
    members = order[nodes[root].place :][: nodes[root].size]
    potentials[root], level = 0.0, nodes[root].supply
    for node in members[1:]:
        record = nodes[node]
        potentials[node] = potentials[record.parent] + record.sign * record.cost
        level += record.supply - potentials[node]
    level /= len(members)
    for node in members:
        potentials[node] += level
        nodes[node].excess = nodes[node].supply - potentials[node]
    share, blocked = 1.0, NO_PARENT
    for k in range(len(members) - 1, 0, -1):
        node = members[np.uintp(k)]
        record = nodes[node]
        nodes[record.parent].excess += record.excess
        record.excess *= record.sign  # Now the flow that the edge to the parent wants.
        if record.excess < 0 and record.flow < share * (record.flow - record.excess):
            share, blocked = record.flow / (record.flow - record.excess), node
    for node in members[1:]:
        record = nodes[node]
        record.flow = max(record.flow + share * (record.excess - record.flow), 0.0)
    return blocked


@finite_helper
def _settle(nodes: Array, indices: Array, potentials: Array, root: int) -> None:
    order, run, roots = indices[0], indices[1], indices[2]
    roots[0], n_roots = root, 1
    while n_roots:
        root = roots[n_roots - 1]
        blocked = _step_to_optimum(nodes, order, potentials, root)
        if blocked == NO_PARENT:
            n_roots -= 1
        else:
            cut(nodes, order, run, blocked, root)
            roots[n_roots] = blocked
            n_roots += 1


@finite_helper
def _load(
    a: Array, b: Array, costs: Array, lam: float, nodes: Array, c: Array, bias: Array
) -> tuple[float, float]:
    """Set the problem up. Returns the largest weight, and the mean c over the mean weight."""
    n, m = c.shape
    largest, mass, total = 0.0, 0.0, 0.0
    for node in range(n + m):
        record, weight = nodes[node], a[node] if node < n else b[node - n]
        record.sign = 1.0 if node < n else -1.0
        record.supply, record.excess, record.size = record.sign * weight, weight, 1
        largest, mass = max(largest, weight), mass + weight
    for j in range(m):
        bias[j] = 0.0
    for i in range(n):
        for j in range(m):
            c[i, j] = lam * costs[i, j]
            bias[j] -= c[i, j]  # A column that is far from every row should still be taken early.
    for j in range(m):
        bias[j] /= n
        total -= bias[j]
    return largest, total / m * (n + m) / max(mass, 1 / _HUGE)


@loop_helper
def solve(a: Array, b: Array, costs: Array, lam: float, work: Work) -> float:
    """Return the objective divided by lam, or NaN at the limit. ``work`` keeps the forest."""
    (n, m), (nodes, indices, numbers, buffer) = costs.shape, work
    c, order, run = buffer[: n * m].reshape(n, m), indices[0], indices[1]
    potentials, bias = numbers[0, : n + m], numbers[1]
    largest, relative_cost = _load(a, b, costs, lam or 1.0, nodes, c, bias)
    _start(c, nodes, order, run, potentials, bias)
    tolerance, scanned = _SETTLED_TOLERANCE * largest if lam else 0.0, 0
    settling = lam > 0 and relative_cost > _MAX_COST_TO_PIVOT
    for potential in potentials:
        tolerance = max(tolerance, _PIVOT_TOLERANCE * abs(potential))
    root = order[0]
    for iteration in range(_PIVOT_LIMIT * (n + m)):
        if settling:
            _settle(nodes, indices, potentials, root)
            tolerance = _SETTLED_TOLERANCE * largest
        i, j, scanned = _find_violation(c, potentials, tolerance, scanned)
        if lam and not settling and (i < 0 or 5 * iteration > _PIVOT_LIMIT * (n + m)):
            settling = True
            continue
        if i < 0:
            moved = missed = 0.0
            for node in range(n + m):
                moved += nodes[node].flow * nodes[node].cost
                missed += potentials[node] ** 2
            return (moved + missed / 2) / lam if lam else moved
        node, place, size = _enter(nodes, order, run, as_node(i), as_node(n + j), c[i, j])
        record = nodes[node]
        if settling:
            root = root_of(nodes, node)
        else:
            change = potentials[record.parent] + record.sign * record.cost - potentials[node]
            for member in order[place : place + size]:
                potentials[member] += change
    return np.nan


@jit
def solve_pairs(
    first: tuple[Array, Array],
    second: tuple[Array, Array],
    costs: Array,
    lam: float,
    wanted: Array,
    work: Work,
    values: Array,
    flows: Array,
) -> None:
    """Solve the wanted pairs of two sets of (weights, starts), given all their components' costs.

    Flows are written too, unless that array is empty.
    """
    (weights_a, starts_a), (weights_b, starts_b), nodes = first, second, work[0]
    for p in range(len(starts_a) - 1):
        for q in range(len(starts_b) - 1):
            if not wanted[p, q]:
                continue
            top, bottom, left, right = starts_a[p], starts_a[p + 1], starts_b[q], starts_b[q + 1]
            a, b = weights_a[top:bottom], weights_b[left:right]
            values[p, q] = solve(a, b, costs[top:bottom, left:right], lam, work)
            for node in range(len(a) + len(b) if len(flows) else 0):
                if nodes[node].parent != NO_PARENT:
                    ends = node, np.intp(nodes[node].parent)
                    flows[top + min(ends), left + max(ends) - len(a)] = nodes[node].flow
