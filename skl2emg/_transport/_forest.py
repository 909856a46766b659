"""A forest on the rows and columns of a transport problem.

Each node records the edge to its parent. ``order`` lists the trees in preorder, so a subtree is
the run of ``n_nodes`` nodes from its top's ``place``, and moving it is a shift of that array.
``run`` is scratch for the nodes that are on the move.

Nodes are numbered by unsigned integers, and places are cast to ``np.uintp``, which spares every
access a check for a negative index. Arithmetic on places is done in the signed ``np.intp``.
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from skl2emg._compute import Array, FloatArray, IntArray, finite_helper

_FIELDS = [
    ("parent", np.uint32),
    ("n_nodes", np.uint32),  # In its subtree, itself included.
    ("place", np.uint32),  # In ``order``.
    ("free_place", np.uint32),  # While ``order`` is built: where its next child goes.
    ("flow", float),  # On the edge to its parent.
    ("cost", float),  # Of that edge.
    ("sign", float),  # +1 for a row, -1 for a column.
    ("supply", float),  # The weight, times the sign.
    ("excess", float),  # Scratch: mass that is still to be placed.
]
NODE = np.dtype((np.record, np.dtype(_FIELDS, align=True)))

Node: TypeAlias = int | np.integer
"""The number of a node. Rows come first, then columns."""

NO_PARENT = np.uint32(2**32 - 1)


class Edge(NamedTuple):
    """An edge from a node up to its parent."""

    node: Node
    parent: Node
    flow: float
    cost: float


@finite_helper
def _put(nodes: Array, order: IntArray, place: Node, node: Node) -> None:
    order[np.uintp(place)] = node
    nodes[node].place = place


@finite_helper
def _grow(nodes: Array, node: Node, stop: Node, change: Node) -> None:
    """Change the counts of a node and its ancestors, up to but not including ``stop``."""
    while node != stop:
        nodes[node].n_nodes += change
        node = nodes[node].parent


@finite_helper
def lay_out(nodes: Array, order: IntArray, run: IntArray, potentials: FloatArray) -> None:
    """Order a forest whose edges are set, given a ``run`` with children before their parents.

    The potentials are set to leave no slack on those edges.
    """
    count = len(potentials)
    for k in range(count):
        record = nodes[run[k]]
        if record.parent != NO_PARENT:
            nodes[record.parent].n_nodes += record.n_nodes
    next_tree = 0
    for k in range(count - 1, -1, -1):
        node = run[np.uintp(k)]
        record = nodes[node]
        if record.parent == NO_PARENT:
            record.place = next_tree
            next_tree += record.n_nodes
            potentials[node] = 0.0
        else:
            record.place = nodes[record.parent].free_place
            nodes[record.parent].free_place += record.n_nodes
            potentials[node] = potentials[record.parent] + record.sign * record.cost
        record.free_place = record.place + 1
        order[record.place] = node


@finite_helper
def root_of(nodes: Array, node: Node) -> Node:
    """Return the root of a node's tree."""
    while nodes[node].parent != NO_PARENT:
        node = nodes[node].parent
    return node


@finite_helper
def _copy_places(order: IntArray, start: Node, stop: Node, run: IntArray, count: Node) -> Node:
    """Append some places of the order to a run that holds ``count``, and return its new length."""
    for k in range(start, stop):
        run[np.uintp(count + k - start)] = order[np.uintp(k)]
    return count + stop - start


@finite_helper
def _move(
    nodes: Array, order: IntArray, run: IntArray, start: Node, length: Node, before: Node
) -> Node:
    """Take some places out at ``start``, put ``run`` in before a place, and say where it now is."""
    if before <= start:
        for k in range(start - 1, before - 1, -1):
            _put(nodes, order, k + length, order[np.uintp(k)])
    else:
        for k in range(start + length, before):
            _put(nodes, order, k - length, order[np.uintp(k)])
        before -= length
    for k in range(length):
        _put(nodes, order, before + k, run[k])
    return before


@finite_helper
def cut(nodes: Array, order: IntArray, run: IntArray, top: Node, root: Node) -> None:
    """Make ``top`` the root of a tree of its own, placed after the tree that it leaves."""
    start = np.intp(nodes[top].place)
    length = np.intp(nodes[top].n_nodes)
    end_of_tree = np.intp(nodes[root].place) + np.intp(nodes[root].n_nodes)
    _grow(nodes, nodes[top].parent, NO_PARENT, -length)
    nodes[top].parent = NO_PARENT
    nodes[top].flow = 0.0
    _copy_places(order, start, start + length, run, np.intp(0))
    _move(nodes, order, run, start, length, end_of_tree)


@finite_helper
def rehang(
    nodes: Array, order: IntArray, run: IntArray, top: Node, apex: Node, edge: Edge
) -> tuple[Node, Node]:
    """Cut the subtree at ``top``, and hang it by a new edge from one of its nodes.

    ``apex`` is the nearest ancestor of both ends of the edge. Returns the subtree's new place and
    its number of nodes.
    """
    node, parent, flow, cost = edge
    start = np.intp(nodes[top].place)
    length = np.intp(nodes[top].n_nodes)
    _grow(nodes, nodes[top].parent, apex, -length)
    _grow(nodes, parent, apex, length)
    after_parent = np.intp(nodes[parent].place) + 1
    # Walk up to the top, reversing each edge. The new preorder lists each node of that path with
    # what hung from it, less the places that are listed already.
    n_listed: Node = np.intp(0)
    listed_start = listed_stop = np.intp(nodes[node].place)
    while True:
        record = nodes[node]
        own_start = np.intp(record.place)
        own_stop = own_start + np.intp(record.n_nodes)
        record.n_nodes = length - n_listed
        n_listed = _copy_places(order, own_start, listed_start, run, n_listed)
        n_listed = _copy_places(order, listed_stop, own_stop, run, n_listed)
        listed_start = own_start
        listed_stop = own_stop
        # The node takes the edge that it is handed, and hands its old one to its old parent.
        old_parent = record.parent
        record.parent = parent
        record.flow, flow = flow, record.flow
        record.cost, cost = cost, record.cost
        if node == top:
            return _move(nodes, order, run, start, length, after_parent), length
        parent = node
        node = old_parent
