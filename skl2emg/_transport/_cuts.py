"""The forests of WIDTH small transport problems, held so that no step branches on data.

Nodes are the rows, and then the columns. Removing an edge cuts its tree in two, and the edge is
stored as its *side*: the set of nodes that stay with its row. So an edge lies on the path between
two nodes if its side holds just one of them, and every step is one pass over the edges or nodes.

There is one slot for an edge for each node. An empty side marks a free slot. One more slot, the
*spare*, takes the writes of lanes that have nothing to do.

A problem with fewer rows or columns than its neighbours is padded with *closed* nodes. Those are in
no set, and their potentials are so extreme that none of their edges is ever violated.
"""

from typing import NamedTuple

import numpy as np

from skl2emg._compute import (
    WIDTH,
    FloatArray,
    IntArray,
    Integers,
    Lanes,
    Sets,
    Table,
    aligned,
    in_every_lane,
    loop_helper,
    only,
    size_of,
    table,
    where,
)

MAX_SMALL = 22
"""The most rows, and the most columns, of a small problem. Beyond, `_guess` is the quicker way."""


class Forests(NamedTuple):
    """The state of the problems."""

    n_rows: int
    n_nodes: int
    costs: Table
    """Row by row."""
    potentials: Table
    trees: Table
    """For each node, the nodes of its tree. The other tables have an entry for each slot."""
    sides: Table
    rows: Table
    columns: Table
    flows: Table
    rates: Table
    """From `respond`."""


class Workspace(NamedTuple):
    """The arrays of the tables."""

    costs: FloatArray
    reals: FloatArray
    integers: IntArray


def workspace() -> Workspace:
    """Allocate for any small problems."""
    n_slots = 2 * MAX_SMALL + 1
    reals = aligned((3, n_slots, WIDTH), float)
    reals.fill(0)  # Idle lanes compute with the spare slot, and denormal numbers are slow.
    integers = aligned((4, n_slots, WIDTH), np.int64)
    return Workspace(aligned((MAX_SMALL**2, WIDTH), float), reals, integers)


@loop_helper
def forests_in(work: Workspace, n_rows: int, n_columns: int) -> Forests:
    """Lay out problems of one size."""
    return Forests(
        n_rows=n_rows,
        n_nodes=n_rows + n_columns,
        costs=table(work.costs),
        potentials=table(work.reals[0]),
        trees=table(work.integers[0]),
        sides=table(work.integers[1]),
        rows=table(work.integers[2]),
        columns=table(work.integers[3]),
        flows=table(work.reals[1]),
        rates=table(work.reals[2]),
    )


class Violation(NamedTuple):
    """An edge, and how far its row's potential exceeds its column's plus its cost."""

    amount: Lanes
    row: Integers
    column: Integers


@loop_helper
def worst_violation(forests: Forests, rows: range, tolerance: Lanes) -> Violation:
    """Search some rows. A lane in which nothing exceeds the tolerance gets node 0 at both ends."""
    n_columns = forests.n_nodes - forests.n_rows
    worst = tolerance
    row = column = in_every_lane(0)
    for i in rows:
        least = forests.potentials[i] - worst
        nearest = in_every_lane(0)
        for j in range(n_columns):
            total = forests.costs[i * n_columns + j] + forests.potentials[forests.n_rows + j]
            nearest = where(total < least, forests.n_rows + j, nearest)
            least = min(least, total)
        found = nearest != 0
        worst = where(found, forests.potentials[i] - least, worst)
        row = where(found, i, row)
        column = where(found, nearest, column)
    return Violation(worst, row, column)


@loop_helper
def cost_of(forests: Forests, slot: int) -> Lanes:
    """Return the cost of the edge in a slot."""
    n_columns = forests.n_nodes - forests.n_rows
    return forests.costs[forests.rows[slot] * n_columns + forests.columns[slot] - forests.n_rows]


@loop_helper
def shift(forests: Forests, members: Sets, amount: Lanes) -> None:
    """Raise the potentials of some nodes."""
    for node in range(forests.n_nodes):
        potential = forests.potentials[node]
        forests.potentials[node] = where(members & only(node) != 0, potential + amount, potential)


@loop_helper
def total_potential(forests: Forests, members: Sets) -> Lanes:
    """Return the sum of some nodes' potentials."""
    total = in_every_lane(0.0)
    for node in range(forests.n_nodes):
        total = where(members & only(node) != 0, total + forests.potentials[node], total)
    return total


@loop_helper
def split(forests: Forests, first: Sets, second: Sets) -> None:
    """Remove the edge between two parts of a tree. Two empty sets change nothing."""
    for k in range(forests.n_nodes):
        side = forests.sides[k]
        # A side that reached across that edge held the whole of the other part.
        lost = where(side & first == first, first, 0) | where(side & second == second, second, 0)
        forests.sides[k] = side ^ lost
        tree = where(first & only(k) != 0, first, forests.trees[k])
        forests.trees[k] = where(second & only(k) != 0, second, tree)


@loop_helper
def join(forests: Forests, edge: Violation, flow: Lanes, row_tree: Sets, column_tree: Sets) -> None:
    """Add an edge between two trees. Two empty sets change nothing."""
    both = row_tree | column_tree
    slot = in_every_lane(forests.n_nodes)
    for k in range(forests.n_nodes):
        side = forests.sides[k]
        # The slots of closed nodes stay free, so that padding never changes the edges' order.
        slot = where((both != 0) & (side == 0) & (forests.trees[k] != 0), k, slot)
        gained = where(side & only(edge.row) != 0, column_tree, 0)
        forests.sides[k] = side | where(side & only(edge.column) != 0, row_tree, gained)
        forests.trees[k] = where(both & only(k) != 0, both, forests.trees[k])
    forests.sides[slot] = row_tree
    forests.rows[slot] = edge.row
    forests.columns[slot] = edge.column
    forests.flows[slot] = flow


class Response(NamedTuple):
    """How the potentials follow a flow from one tree to another: each node takes an equal share."""

    sender: Sets
    receiver: Sets
    fall: Lanes
    rise: Lanes


@loop_helper
def respond(forests: Forests, row: Integers, column: Integers) -> Response:
    """Work out what a unit of flow from a row to a column, outside the forest, would change.

    The changes of the edges' flows are left in ``rates``.
    """
    sender = forests.trees[row]
    receiver = forests.trees[column]
    # Within one tree the flow just goes round a cycle.
    fall = where(sender == receiver, 0.0, 1.0 / size_of(sender))
    rise = where(sender == receiver, 0.0, 1.0 / size_of(receiver))
    for slot in range(forests.n_nodes):
        # An edge carries all that its side sends, less what leaves that side by the new flow.
        side = forests.sides[slot]
        share = where(side & sender != 0, fall, where(side & receiver != 0, -rise, 0.0))
        rate = size_of(side) * share
        rate = where(side & only(row) != 0, rate - 1.0, rate)
        forests.rates[slot] = where(side & only(column) != 0, rate + 1.0, rate)
    return Response(sender, receiver, fall, rise)


@loop_helper
def send(forests: Forests, response: Response, flow: Lanes, lam: Lanes) -> Lanes:
    """Make the changes of `respond` for this much flow. Return how far the violation falls."""
    fall = flow * response.fall / lam
    rise = flow * response.rise / lam
    for k in range(forests.n_nodes):
        forests.flows[k] += flow * forests.rates[k]
        potential = forests.potentials[k]
        potential = where(response.sender & only(k) != 0, potential - fall, potential)
        forests.potentials[k] = where(response.receiver & only(k) != 0, potential + rise, potential)
    return fall + rise
