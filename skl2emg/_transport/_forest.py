"""A forest on the rows and columns of a transport problem.

Each node records the edge to its parent. ``order`` lists the trees in preorder, so a subtree is
the run of ``size`` nodes from its top's ``place``, and moving it is a shift of that array.
"""

from typing import Any

import numpy as np

from skl2emg._compute import Array, finite_helper

NODE = np.dtype(
    [
        ("parent", np.uint32),
        ("size", np.uint32),
        ("place", np.uint32),
        ("spare", np.uint32),
        ("flow", float),
        ("cost", float),
        ("sign", float),  # +1 for a row, -1 for a column.
        ("supply", float),  # The weight, times the sign.
        ("excess", float),
    ],
    align=True,
)
NO_PARENT: Any = np.uint32(2**32 - 1)
as_node: Any = np.uint32
"""Nodes are unsigned, which spares every access a check for a negative index."""
signed: Any = np.intp


@finite_helper
def _put(nodes: Array, order: Array, place: int, node: int) -> None:
    order[np.uintp(place)] = node
    nodes[node].place = place


@finite_helper
def add_size(nodes: Array, node: int, stop: int, change: int) -> None:
    """Change the sizes of a node and its ancestors, up to but not including ``stop``."""
    while node != stop:
        nodes[node].size += change
        node = nodes[node].parent


@finite_helper
def root_of(nodes: Array, node: int) -> int:
    """Return the root of a node's tree."""
    while nodes[node].parent != NO_PARENT:
        node = nodes[node].parent
    return node


@finite_helper
def _move(nodes: Array, order: Array, run: Array, start: int, size: int, before: int) -> int:
    """Take ``size`` places out at ``start``, put ``run`` in before a place, and say where it is."""
    if before <= start:
        for k in range(start - 1, before - 1, -1):
            _put(nodes, order, k + size, order[np.uintp(k)])
    else:
        for k in range(start + size, before):
            _put(nodes, order, k - size, order[np.uintp(k)])
        before -= size
    for k in range(size):
        _put(nodes, order, before + k, run[k])
    return before


@finite_helper
def cut(nodes: Array, order: Array, run: Array, top: int, root: int) -> None:
    """Make ``top`` the root of a tree of its own, placed after the tree that it leaves."""
    start, size = signed(nodes[top].place), signed(nodes[top].size)
    end = signed(nodes[root].place) + signed(nodes[root].size)
    add_size(nodes, nodes[top].parent, NO_PARENT, -size)
    nodes[top].parent, nodes[top].flow = NO_PARENT, 0.0
    for k in range(size):
        run[k] = order[np.uintp(start + k)]
    _move(nodes, order, run, start, size, end)


@finite_helper
def rehang(
    nodes: Array,
    order: Array,
    run: Array,
    top: int,
    apex: int,
    edge: tuple[int, int, float, float],
) -> tuple[int, int]:
    """Cut the subtree at ``top``, turn it to hang by one of its nodes, and attach that elsewhere.

    ``edge`` is that node, its new parent, the flow and the cost. ``apex`` is the nearest ancestor
    of both ends. Returns the subtree's new place and its size.
    """
    node, parent, flow, cost = edge
    start, size = signed(nodes[top].place), signed(nodes[top].size)
    add_size(nodes, nodes[top].parent, apex, -size)
    add_size(nodes, parent, apex, size)
    before = signed(nodes[parent].place) + 1
    # Walk up to the top, reversing each edge. The new preorder lists each node of that path with
    # what hung from it, less the run that has just been listed.
    count, done_from, done_to = 0, signed(nodes[node].place), signed(nodes[node].place)
    while True:
        record = nodes[node]
        first, last = signed(record.place), signed(record.place) + signed(record.size)
        record.size = size - count
        for k in range(first, done_from):
            run[np.uintp(count + k - first)] = order[np.uintp(k)]
        count += done_from - first
        for k in range(done_to, last):
            run[np.uintp(count + k - done_to)] = order[np.uintp(k)]
        count += last - done_to
        done_from, done_to = first, last
        above = record.parent
        record.parent = parent
        record.flow, flow = flow, record.flow
        record.cost, cost = cost, record.cost
        if node == top:
            return _move(nodes, order, run, start, size, before), size
        node, parent = above, node
