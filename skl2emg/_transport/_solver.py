"""The exact SR-EMD solver: minimise |y - A z|^2 / 2 + c.z over flows z >= 0.

Here c is lam times the costs, y stacks both weight vectors, and A takes row and column sums. Let
a node's *potential* be its residual y - A z, negated for columns. Flows are optimal when
potential_i - potential_j <= c_ij everywhere, with equality wherever z_ij > 0. The support is a
forest. On one tree the equalities fix the potentials up to a constant, the balance of mass fixes
that constant, and the flows then follow leaf by leaf.

1. **Start** with a greedy spanning tree that moves all the mass. Or take a forest from `_guess`,
   and skip the next step.
2. **Pivot** as the network simplex does, at fixed marginals, to the plain EMD's optimum. This is
   cheap, and for a small lam it is nearly the answer.
3. **Settle** each changed tree at its least-squares flows. Where one would turn negative, step
   only as far as zero and cut that edge (Lawson and Hanson). Bring in the next violated edge,
   by joining two trees or by a pivot, and settle again until there is none.

With equal masses, the first two steps alone give the plain EMD. That is the answer for lam = 0,
and wherever c is so small that the weights' rounding errors would hide it.
"""

from typing import NamedTuple

import numpy as np

from skl2emg._compute import (
    Array,
    BoolArray,
    FloatArray,
    IntArray,
    finite_helper,
    jit,
    loop_helper,
    outer_helper,
)
from skl2emg._transport._forest import NO_PARENT, NODE, Node, cut, lay_out, root_of
from skl2emg._transport._simplex import HUGE, enter_edge, find_violation, match_greedily

# Slack within rounding error counts as none, or ties would cycle. While pivoting, potentials are
# sums of costs, and this is a share of the largest one.
PIVOT_TOLERANCE = 1e-14
# While settling they are differences of weights, and this is a share of the largest weight.
SETTLED_TOLERANCE = 1e-15
# Totals that differ by less than this share of the largest weight, for each node, are equal.
_BALANCE_TOLERANCE = 1e-15
# Pivots allowed for each node. Eight have always been enough.
PIVOT_LIMIT = 100
# Settling can start from any flows, so it takes over after this share of the limit.
_MAX_SHARE_TO_PIVOT = 0.2
# Beyond this mean c, in mean weights, so little mass moves that the EMD is no guide.
_MAX_COST_TO_PIVOT = 0.35
# Below this one, SR-EMD equals the EMD to rounding error.
MIN_COST_TO_SETTLE = 1e-15


class Weights(NamedTuple):
    """The weights of several mixtures in one array, and where each starts and the last ends."""

    values: FloatArray
    starts: IntArray

    @property
    def sizes(self) -> IntArray:
        """The number of components of each mixture."""
        return self.starts[1:] - self.starts[:-1]

    def of(self, index: int) -> slice:
        """Return the components of one mixture."""
        return slice(self.starts[index], self.starts[index + 1])


class Workspace(NamedTuple):
    """The solver's arrays. After a problem, ``nodes`` holds its optimal forest."""

    nodes: Array
    order: IntArray
    run: IntArray
    unsettled_roots: IntArray
    potentials: FloatArray
    bias: FloatArray
    scaled_costs: FloatArray


def workspace(n_rows: int, n_columns: int) -> Workspace:
    """Allocate for problems up to a size."""
    n_nodes = n_rows + n_columns
    return Workspace(
        nodes=np.empty(n_nodes, NODE),
        order=np.empty(n_nodes, np.uint32),
        run=np.empty(n_nodes, np.uint32),
        unsettled_roots=np.empty(n_nodes, np.uint32),
        potentials=np.empty(n_nodes),
        bias=np.empty(n_columns),
        scaled_costs=np.empty(n_rows * n_columns),
    )


@finite_helper
def _load_weights(a: FloatArray, b: FloatArray, nodes: Array) -> tuple[float, float, bool]:
    """Make each weight a node. Return the largest, the mean, and whether the totals are equal."""
    n_nodes = len(a) + len(b)
    largest = 0.0
    mass = 0.0
    surplus = 0.0
    for node in range(n_nodes):
        is_row = node < len(a)
        weight = a[node] if is_row else b[node - len(a)]
        record = nodes[node]
        record.sign = 1.0 if is_row else -1.0
        record.supply = record.sign * weight
        record.excess = weight
        record.n_nodes = 1
        largest = max(largest, weight)
        mass += weight
        surplus += record.supply
    return largest, mass / n_nodes, abs(surplus) <= _BALANCE_TOLERANCE * largest * n_nodes


@finite_helper
def _load_costs(costs: FloatArray, factor: float, scaled: FloatArray, bias: FloatArray) -> float:
    """Write the scaled costs and the columns' bias for the start. Return the mean scaled cost."""
    n, m = scaled.shape
    for j in range(m):
        bias[j] = 0.0
    for i in range(n):
        for j in range(m):
            scaled[i, j] = factor * costs[i, j]
            # A column that is far from every row should still be taken early.
            bias[j] -= scaled[i, j]
    total = 0.0
    for j in range(m):
        bias[j] /= n
        total -= bias[j]
    return total / m


@finite_helper
def _adopt(guess: Array, costs: FloatArray, nodes: Array, run: IntArray) -> None:
    """Give the nodes the edges of a guess, and list them in its order."""
    n, m = costs.shape
    for k in range(n + m):
        edge = guess[k]
        run[k] = edge.node
        record = nodes[edge.node]
        record.parent = edge.parent
        record.flow = 0.0
        record.cost = 0.0
        if edge.parent != NO_PARENT:
            record.flow = edge.flow
            record.cost = costs[min(edge.node, edge.parent), max(edge.node, edge.parent) - n]


@finite_helper
def _step_to_optimum(nodes: Array, order: IntArray, potentials: FloatArray, root: Node) -> Node:
    """Move one tree's flows towards their least-squares values.

    Returns the node whose edge runs dry on the way, or NO_PARENT if they arrive.
    """
    members = order[nodes[root].place :][: nodes[root].n_nodes]
    # The edges fix the potentials up to a level, at which they add up to the tree's supply.
    potentials[root] = 0.0
    level = nodes[root].supply
    for node in members[1:]:
        record = nodes[node]
        potentials[node] = potentials[record.parent] + record.sign * record.cost
        level += record.supply - potentials[node]
    level /= len(members)
    for node in members:
        potentials[node] += level
        nodes[node].excess = nodes[node].supply - potentials[node]
    # From the leaves up, each edge must carry the excess of the subtree below it.
    share_of_step = 1.0
    blocked: Node = NO_PARENT
    for k in range(len(members) - 1, 0, -1):
        node = members[np.uintp(k)]
        record = nodes[node]
        nodes[record.parent].excess += record.excess
        record.excess *= record.sign  # Now the flow that the edge to the parent wants.
        if record.excess < 0 and record.flow < share_of_step * (record.flow - record.excess):
            share_of_step = record.flow / (record.flow - record.excess)
            blocked = node
    for node in members[1:]:
        record = nodes[node]
        record.flow = max(record.flow + share_of_step * (record.excess - record.flow), 0.0)
    return blocked


@finite_helper
def _settle(
    nodes: Array,
    order: IntArray,
    run: IntArray,
    potentials: FloatArray,
    roots: IntArray,
    n_roots: int,
) -> None:
    """Bring some trees to their least-squares flows, and likewise every tree that is cut off."""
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
def _objective(nodes: Array, potentials: FloatArray, lam: float) -> float:
    """Return the objective divided by lam, or for lam = 0 the plain cost of the flows."""
    moved = 0.0
    missed = 0.0
    for node in range(len(potentials)):
        moved += nodes[node].flow * nodes[node].cost
        missed += potentials[node] ** 2
    return (moved + missed / 2) / lam if lam else moved


@outer_helper
def _solve(
    a: FloatArray, b: FloatArray, costs: FloatArray, lam: float, guess: Array, work: Workspace
) -> float:
    """Return the SR-EMD of one problem, or NaN at the limit of pivots. The guess may be empty."""
    n, m = costs.shape
    nodes = work.nodes
    order = work.order
    potentials = work.potentials[: n + m]
    scaled = work.scaled_costs[: n * m].reshape(n, m)
    largest_weight, mean_weight, balanced = _load_weights(a, b, nodes)
    mean_cost = _load_costs(costs, lam or 1.0, scaled, work.bias)
    if lam and balanced and mean_cost < MIN_COST_TO_SETTLE * mean_weight:
        lam = 0.0
        _load_costs(costs, 1.0, scaled, work.bias)  # Times lam, they may even have underflowed.
    settling = len(guess) > 0 or (lam > 0 and mean_cost > _MAX_COST_TO_PIVOT * mean_weight)
    if len(guess):
        _adopt(guess, scaled, nodes, work.run)
    else:
        match_greedily(scaled, nodes, work.bias, work.run)
    lay_out(nodes, order, work.run, potentials)
    roots = work.unsettled_roots
    n_roots = 0
    for node in range(n + m):
        roots[np.uintp(n_roots)] = node
        n_roots += nodes[node].parent == NO_PARENT

    tolerance = 1 / HUGE
    for potential in potentials:
        tolerance = max(tolerance, PIVOT_TOLERANCE * abs(potential))
    last_row = 0
    limit = PIVOT_LIMIT * (n + m)
    for iteration in range(limit):
        if settling:
            _settle(nodes, order, work.run, potentials, roots, n_roots)
            tolerance = SETTLED_TOLERANCE * largest_weight
        i, j, last_row = find_violation(scaled, potentials, tolerance, last_row)
        if lam and not settling and (i < 0 or iteration > _MAX_SHARE_TO_PIVOT * limit):
            settling = True
            continue
        if i < 0:
            return _objective(nodes, potentials, lam)
        row = np.uint32(i)
        column = np.uint32(n + j)
        moved, place, length = enter_edge(nodes, order, work.run, row, column, scaled[i, j])
        if settling:
            roots[0] = root_of(nodes, moved)
            n_roots = 1
        else:
            # The subtree that moved shifts as a whole, so that the new edge has no slack.
            record = nodes[moved]
            shift = potentials[record.parent] + record.sign * record.cost - potentials[moved]
            for member in order[place : place + length]:
                potentials[member] += shift
    return np.nan


@loop_helper
def _write_flows(nodes: Array, out: FloatArray) -> None:
    """Write the flows of the forest into (n, m) zeros."""
    n, m = out.shape
    for node in range(n + m):
        if nodes[node].parent != NO_PARENT:
            parent = np.intp(nodes[node].parent)
            row = node if node < n else parent
            column = parent if node < n else node
            out[row, column - n] = nodes[node].flow


@jit
def solve_pairs(
    first: Weights,
    second: Weights,
    costs: FloatArray,
    lam: float,
    pairs: IntArray,
    guessed: BoolArray,
    guesses: Array,
    work: Workspace,
    values: FloatArray,
    flows: FloatArray,
) -> None:
    """Solve (n_pairs, 2) pairs of two sets of mixtures, given the costs between all components.

    A pair that is ``guessed`` starts from its row of ``guesses``. Flows are written too, unless
    that array is empty.
    """
    for pair in range(len(pairs)):
        p = pairs[pair, 0]
        q = pairs[pair, 1]
        rows = slice(first.starts[p], first.starts[p + 1])
        columns = slice(second.starts[q], second.starts[q + 1])
        a = first.values[rows]
        b = second.values[columns]
        guess = guesses[pair][: len(a) + len(b) if guessed[pair] else 0]
        values[p, q] = _solve(a, b, costs[rows, columns], lam, guess, work)
        if len(flows):
            _write_flows(work.nodes, flows[rows, columns])
