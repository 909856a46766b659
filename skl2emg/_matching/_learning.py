"""The loss of a ground distance on lists of pairs of mixtures, and its gradient.

The loss is that of `ranking_loss`, on each pair's SR-EMD, plus a penalty on leaving the start.

With the flows z held, a pair's value is a constant plus sum z_ij c_ij, and that has the same
gradient as the value itself. Each round solves the flows, then takes quasi-Newton steps on this
surrogate. M is exp(S) scaled to a mean eigenvalue of 1, which keeps it positive definite.

A vector of parameters holds theta, or the entries of S.
"""

from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse, special

from skl2emg._compute import FloatArray, IntArray, jit
from skl2emg._matching._index import MixtureIndex
from skl2emg._matching._ranking import Lists, average_precisions, ranking_loss
from skl2emg._matching._sets import MixtureSet
from skl2emg._numerics import Mapper, side_of, unvectorize, vectorize
from skl2emg._transport import transport
from skl2emg.geometry import GroundDistance

# Keeps the logarithm finite for duplicates, as a share of the index's scale.
_FLOOR = 1e-3
# Added to M's eigenvalues, so that it is positive definite even where a line search overshoots.
_MIN_EIGENVALUE = 1e-10
# The flows grow stale as the metric moves, so a round takes only a few steps.
_STEPS_PER_ROUND = 10
# One mixture's pairs are too little work for a task.
_ANCHORS_PER_TASK = 32


class Flows(NamedTuple):
    """The solved pairs: their values, and every edge that carries mass."""

    values: FloatArray
    """(n_pairs,). All the other fields have one entry for each edge."""
    pair: IntArray
    source: IntArray
    target: IntArray
    mass: FloatArray
    cost: FloatArray
    slope: FloatArray
    """For d(theta), the derivative of the cost by theta."""


@jit
def _edge_lengths(points: FloatArray, source: IntArray, target: IntArray, out: FloatArray) -> None:
    for edge in range(len(out)):
        start = points[source[edge]]
        end = points[target[edge]]
        total = 0.0
        for axis in range(len(start)):
            total += (start[axis] - end[axis]) ** 2
        out[edge] = np.sqrt(total)


class PairObjective:
    """The loss as a function of the parameters, which start at the index's ground distance."""

    def __init__(self, index: MixtureIndex, lists: Lists, alpha: float) -> None:
        # Each pair is solved once. Those with the same first mixture, their anchor, come together.
        self._pairs, places = np.unique(lists.pairs.reshape(-1, 2), axis=0, return_inverse=True)
        self._places = places.reshape(lists.pairs.shape[:2])
        self._odds = lists.odds
        self._mixtures = index.prepared
        self._lam = index.comparison.lam / index.scale
        self._floor = _FLOOR * index.scale
        self._alpha = alpha

        self.learns_matrix = index.comparison.ground.ground == "spd"
        if self.learns_matrix:
            points = index.prepared.components.points
            self._logs = unvectorize(points)  # (n_components, n + 1, n + 1)
            self.start = np.zeros(points.shape[1])
        else:
            self.start = np.array([index.comparison.ground.weight])

    def ground(self, parameters: FloatArray) -> GroundDistance:
        """Return the ground distance that the parameters stand for."""
        if not self.learns_matrix:
            return GroundDistance("product", float(parameters[0]))
        log_eigenvalues, vectors = np.linalg.eigh(unvectorize(parameters))
        eigenvalues = len(vectors) * special.softmax(log_eigenvalues) + _MIN_EIGENVALUE
        matrix = (vectors * eigenvalues) @ vectors.T
        return GroundDistance("spd", matrix=(matrix + matrix.T) / 2)

    def solve(self, parameters: FloatArray, mapper: Mapper = map) -> Flows:
        """Solve every pair."""
        ground = self.ground(parameters)
        mixtures = self._mixtures
        if self.learns_matrix:
            components = mixtures.components._replace(points=ground.from_logs(self._logs))
            mixtures = MixtureSet(mixtures.weights, components)

        def solve_task(task: list[IntArray]) -> list[Flows]:
            return [self._solve_anchor(ground, mixtures, pairs) for pairs in task]

        anchor_changes = np.flatnonzero(np.diff(self._pairs[:, 0])) + 1
        by_anchor = np.split(np.arange(len(self._pairs)), anchor_changes)
        tasks = [
            by_anchor[first : first + _ANCHORS_PER_TASK]
            for first in range(0, len(by_anchor), _ANCHORS_PER_TASK)
        ]
        parts = chain.from_iterable(mapper(solve_task, tasks))
        return Flows(*(np.concatenate(field) for field in zip(*parts)))

    def _solve_anchor(self, ground: GroundDistance, mixtures: MixtureSet, pairs: IntArray) -> Flows:
        anchor = self._pairs[pairs[0], 0]
        partners = self._pairs[pairs, 1]
        a = mixtures.run(slice(anchor, anchor + 1))
        b = mixtures.take(partners)
        if self.learns_matrix:
            costs = ground.costs(a.components, b.components)
            slopes = costs  # Unused.
        else:
            mahalanobis, frobenius = ground.terms(a.components, b.components)
            slopes = frobenius - mahalanobis
            costs = mahalanobis + ground.weight * slopes
        values, plan = transport(a.weights, b.weights, costs, self._lam, flows=True)

        rows, columns = np.nonzero(plan)
        partner_of_edge = np.searchsorted(b.weights.starts, columns, side="right") - 1
        return Flows(
            values=values[0],
            pair=pairs[partner_of_edge],
            source=mixtures.weights.starts[anchor] + rows,
            target=mixtures.members(partners)[0][columns],
            mass=plan[rows, columns],
            cost=costs[rows, columns],
            slope=slopes[rows, columns],
        )

    def _edge_costs(
        self, parameters: FloatArray, flows: Flows, solved_at: FloatArray
    ) -> FloatArray:
        if not self.learns_matrix:
            return flows.cost + (parameters[0] - solved_at[0]) * flows.slope
        costs = np.empty(len(flows.mass))
        points = self.ground(parameters).from_logs(self._logs)
        _edge_lengths(points, flows.source, flows.target, costs)
        return costs

    def loss(
        self, parameters: FloatArray, flows: Flows, solved_at: FloatArray
    ) -> tuple[float, FloatArray]:
        """Return the loss and its gradient, with the flows that were solved at other parameters."""
        costs = self._edge_costs(parameters, flows, solved_at)
        changes = np.bincount(flows.pair, flows.mass * (costs - flows.cost), len(flows.values))
        values = flows.values + changes + self._floor
        loss, by_places = ranking_loss(np.log(values)[self._places], self._odds)
        moved = parameters - self.start
        loss += self._alpha * float(moved @ moved) / 2

        # Each by_x is the derivative of the loss by x.
        by_log_values = np.bincount(self._places.ravel(), by_places.ravel())
        by_costs = (by_log_values / values)[flows.pair] * flows.mass
        if self.learns_matrix:
            by_metric = _through_exponential(parameters, self._by_matrix(flows, by_costs, costs))
        else:
            by_metric = by_costs @ flows.slope
        return loss, by_metric + self._alpha * moved

    def precisions(self, parameters: FloatArray, mapper: Mapper = map) -> FloatArray:
        """Return the average precision of each list."""
        return average_precisions(self.solve(parameters, mapper).values[self._places], self._odds)

    def _by_matrix(self, flows: Flows, by_costs: FloatArray, costs: FloatArray) -> FloatArray:
        """Carry a gradient from the costs to M, through dd/dM = D D^T / (2 d)."""
        points = self._mixtures.components.points
        weights = np.divide(by_costs, 2 * costs, out=np.zeros(len(costs)), where=costs > 0)
        edges = sparse.csr_array((weights, (flows.source, flows.target)), (len(points),) * 2)
        edges = edges + edges.T
        # The sum of w (L_i - L_j)^2 over edges is a quadratic form of the graph's Laplacian.
        pulls = unvectorize(edges.sum(axis=1)[:, None] * points - edges @ points)
        side = side_of(points.shape[1])
        by_matrix = self._logs.reshape(-1, side).T @ pulls.reshape(-1, side)
        return (by_matrix + by_matrix.T) / 2


def _through_exponential(parameters: FloatArray, by_matrix: FloatArray) -> FloatArray:
    """Carry a gradient from M = n exp(S) / tr exp(S) to the entries of S."""
    log_eigenvalues, vectors = np.linalg.eigh(unvectorize(parameters))
    side = len(vectors)
    eigenvalues = side * special.softmax(log_eigenvalues)
    rotated = vectors.T @ by_matrix @ vectors
    rotated -= np.eye(side) * (rotated.diagonal() @ eigenvalues / side)  # The trace is held.
    # In the eigenbasis, exp's derivative is its divided differences (Daleckii and Krein).
    gaps = np.abs(np.subtract.outer(log_eigenvalues, log_eigenvalues))
    rotated *= np.maximum.outer(eigenvalues, eigenvalues) * special.exprel(-gaps)
    return vectorize(vectors @ rotated @ vectors.T)


def descend(
    objective: PairObjective, max_iter: int, tol: float, mapper: Mapper
) -> tuple[list[FloatArray], list[float]]:
    """Return the parameters and the loss, at the start and after each round that lowers it."""
    path: list[FloatArray] = [objective.start]
    flows = objective.solve(objective.start, mapper)
    losses = [objective.loss(objective.start, flows, objective.start)[0]]
    for _ in range(max_iter):
        trial = optimize.minimize(
            objective.loss,
            path[-1],
            args=(flows, path[-1]),
            method="L-BFGS-B",
            jac=True,
            bounds=None if objective.learns_matrix else [(0, 1)],
            options={"maxiter": _STEPS_PER_ROUND},
        ).x
        flows = objective.solve(trial, mapper)
        loss = objective.loss(trial, flows, trial)[0]
        if loss >= losses[-1]:  # The surrogate fell, but the true loss did not.
            break
        path.append(trial)
        losses.append(loss)
        if loss > (1 - tol) * losses[-2]:
            break
    return path, losses
