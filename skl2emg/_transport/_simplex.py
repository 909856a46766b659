"""The steps of the network simplex, which keep the marginals of the flows as they are.

``costs`` has shape (n, m). An edge's *slack* is ``cost - potential of its row + potential of its
column``. It is zero on the forest's edges, and the flows are optimal when no slack is negative.
"""

import numpy as np

from skl2emg._compute import Array, FloatArray, IntArray, finite_helper
from skl2emg._transport._forest import NO_PARENT, Edge, Node, rehang

HUGE = 1e300
"""Stands for infinity, which these loops are compiled not to expect."""

# Searching a few rows finds a better edge than the first row does, and saves more than it costs.
_ROWS_PER_SEARCH = 4


# Finding a minimum and finding its place are two loops, because only then do both vectorise.


@finite_helper
def _least_sum(costs: FloatArray, offsets: FloatArray) -> float:
    least = HUGE
    for j in range(len(costs)):
        least = min(least, costs[j] + offsets[j])
    return least


@finite_helper
def _column_of(costs: FloatArray, offsets: FloatArray, least: float) -> int:
    found = 0
    for j in range(len(costs)):
        found = max(found, j if costs[j] + offsets[j] == least else 0)
    return found


@finite_helper
def match_greedily(costs: FloatArray, nodes: Array, bias: FloatArray, exhausted: IntArray) -> None:
    """Send each row to its cheapest columns. Each step exhausts a node, to hang on the other.

    ``bias`` is added to each column's costs. The last row is never exhausted, and is the root.
    """
    n, m = costs.shape
    i = 0
    n_open_columns = m
    for step in range(n + m - 1):
        j = _column_of(costs[i], bias, _least_sum(costs[i], bias))
        child = np.uint32(i)
        parent = np.uint32(n + j)
        if i == n - 1 or (nodes[child].excess > nodes[parent].excess and n_open_columns > 1):
            child, parent = parent, child
            bias[j] = HUGE
            n_open_columns -= 1
        record = nodes[child]
        record.parent = parent
        record.cost = costs[i, j]
        record.flow = max(min(record.excess, nodes[parent].excess), 0.0)
        nodes[parent].excess -= record.flow
        exhausted[step] = child
        i += int(child < n)
    root = nodes[n - 1]
    root.parent = NO_PARENT
    root.flow = 0.0
    root.cost = 0.0
    exhausted[n + m - 1] = n - 1


@finite_helper
def find_violation(
    costs: FloatArray, potentials: FloatArray, tolerance: float, i: int
) -> tuple[int, int, int]:
    """Look for the most negative slack in a few rows after i, going round until there is one.

    Returns its row, or -1 if there is none; its column; and the last row that was looked at.
    """
    n = len(costs)
    column_potentials = potentials[n:]
    worst_violation = tolerance
    worst_row = -1
    worst_sum = 0.0
    for n_seen in range(n):
        if n_seen >= _ROWS_PER_SEARCH and worst_row >= 0:
            break
        i = i + 1 if i + 1 < n else 0
        least = _least_sum(costs[np.uintp(i)], column_potentials)
        violation = potentials[np.uintp(i)] - least
        if violation > worst_violation:
            worst_violation = violation
            worst_row = i
            worst_sum = least
    if worst_row < 0:
        return -1, 0, i
    return worst_row, _column_of(costs[worst_row], column_potentials, worst_sum), i


@finite_helper
def _push(nodes: Array, node: Node, apex: Node, flow: float) -> None:
    """Send more flow along the path from a node up to an ancestor."""
    while node != apex:
        nodes[node].flow += nodes[node].sign * flow
        node = nodes[node].parent


@finite_helper
def enter_edge(
    nodes: Array, order: IntArray, run: IntArray, row: Node, column: Node, cost: float
) -> tuple[Node, Node, Node]:
    """Bring an edge in: between two trees without flow, or within one tree by a pivot.

    A pivot sends flow round the edge's cycle until another edge runs dry, and that one leaves.
    Returns the end of the new edge that moved, and the place and length of its subtree.
    """
    above_row = row
    above_column = column
    flow = HUGE
    leaving: Node = NO_PARENT
    on_row_side = False
    # Climb to the common ancestor, or to the root of the smaller tree.
    while above_row != above_column:
        from_row = nodes[above_row].n_nodes < nodes[above_column].n_nodes
        node = above_row if from_row else above_column
        record = nodes[node]
        if record.parent == NO_PARENT:
            flow = 0.0
            leaving = node
            on_row_side = from_row
            break
        loses_flow = (record.sign > 0) == from_row
        # Ties go to the column's side, which keeps degenerate pivots from cycling.
        if loses_flow and (record.flow < flow if from_row else record.flow <= flow):
            flow = record.flow
            leaving = node
            on_row_side = from_row
        above_row = record.parent if from_row else above_row
        above_column = above_column if from_row else record.parent
    apex = above_row if above_row == above_column else NO_PARENT
    if above_row == above_column:
        _push(nodes, row, apex, -flow)
        _push(nodes, column, apex, flow)
    moved = row if on_row_side else column
    parent = column if on_row_side else row
    place, length = rehang(nodes, order, run, leaving, apex, Edge(moved, parent, flow, cost))
    return moved, place, length
