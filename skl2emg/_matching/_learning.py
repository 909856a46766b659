"""Learning a ground distance from pairs of mixtures that are alike or not.

The loss is logistic in the logarithm of each pair's SR-EMD, around a threshold that is learned
too. So it pulls like pairs together and pushes the others apart, whatever the overall scale.

With the flows z held, a pair's value is a constant plus sum z_ij c_ij, and that has the same
gradient as the value itself. Each round solves the flows, then takes quasi-Newton steps on this
surrogate. M is exp(S) scaled to a mean eigenvalue of 1, which keeps it positive definite.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse, special

from skl2emg._compute import Array, jit
from skl2emg._matching._index import MixtureIndex
from skl2emg._matching._measures import Side
from skl2emg._numerics import Mapper, side_of, unvectorize, vectorize
from skl2emg._transport import transport
from skl2emg.geometry import GroundDistance

# The width of the logistic, as a ratio of distances.
_TEMPERATURE = 0.1
# Keeps the logarithm finite for duplicates, as a share of the index's scale.
_FLOOR = 1e-3
_STEPS_PER_ROUND = 10
_ANCHORS_PER_TASK = 32


class Flows(NamedTuple):
    """The solved pairs: their values, and every edge that carries mass."""

    values: Array
    pair: Array
    source: Array
    target: Array
    mass: Array
    cost: Array
    slope: Array
    """For d(theta), the derivative of the cost by theta."""


@jit
def _edge_lengths(points: Array, source: Array, target: Array, out: Array) -> None:
    for e in range(len(out)):
        a, b, total = points[source[e]], points[target[e]], 0.0
        for d in range(len(a)):
            total += (a[d] - b[d]) ** 2
        out[e] = np.sqrt(total)


class PairObjective:
    """The loss as a function of parameters: theta or the vector of S, and then the threshold."""

    def __init__(
        self,
        index: MixtureIndex,
        ground: GroundDistance,
        lam: float,
        pairs: Array,
        similar: Array,
        alpha: float,
    ) -> None:
        order = np.argsort(pairs[:, 0], kind="stable")
        self._pairs, self.similar = pairs[order], similar[order]
        self._side, self._lam, self._alpha = index.side, lam / index.scale, alpha
        self._floor, self._is_matrix = _FLOOR * index.scale, ground.ground == "spd"
        # Each kind of pair counts for half, however many there are.
        self._shares = 0.5 / np.where(self.similar, similar.sum(), (~similar).sum())
        self.start = np.array([ground.weight])
        if self._is_matrix:
            self._logs = unvectorize(index.side.components.points)
            self.start = np.zeros(index.side.components.points.shape[1])

    def ground(self, parameters: Array) -> GroundDistance:
        """Return the ground distance that the parameters stand for."""
        if not self._is_matrix:
            return GroundDistance("product", float(parameters[0]))
        logs, vectors = np.linalg.eigh(unvectorize(parameters[:-1]))
        matrix = (vectors * len(logs) * special.softmax(logs)) @ vectors.T
        return GroundDistance("spd", matrix=(matrix + matrix.T) / 2)

    def solve(self, parameters: Array, mapper: Mapper = map) -> Flows:
        """Solve every pair."""
        ground, side = self.ground(parameters), self._side
        if self._is_matrix:
            side = side._replace(
                components=side.components._replace(points=ground.from_logs(self._logs))
            )
        groups = np.split(
            np.arange(len(self._pairs)), np.flatnonzero(np.diff(self._pairs[:, 0])) + 1
        )
        tasks = [
            groups[k : k + _ANCHORS_PER_TASK] for k in range(0, len(groups), _ANCHORS_PER_TASK)
        ]
        solve = partial(self._solve_anchor, ground, side)
        parts = [
            part for some in mapper(lambda task: list(map(solve, task)), tasks) for part in some
        ]
        return Flows(*map(np.concatenate, zip(*parts)))

    def _solve_anchor(self, ground: GroundDistance, side: Side, group: Array) -> Flows:
        anchor, partners = self._pairs[group[0], 0], self._pairs[group, 1]
        a, b = side.run(anchor, anchor + 1), side.take(partners)
        if self._is_matrix:
            costs = slopes = ground.costs(a.components, b.components)
        else:
            mahalanobis, frobenius = ground.terms(a.components, b.components)
            slopes = frobenius - mahalanobis
            costs = mahalanobis + ground.weight * slopes
        values, plan = transport(a.weights, b.weights, costs, self._lam, flows=True)
        i, j = np.nonzero(plan)
        pair = group[np.searchsorted(b.weights.starts, j, side="right") - 1]
        ends = side.weights.starts[anchor] + i, side.members(partners)[0][j]
        return Flows(values[0], pair, *ends, plan[i, j], costs[i, j], slopes[i, j])

    def loss(self, parameters: Array, flows: Flows, solved_at: Array) -> tuple[float, Array]:
        """Return the loss and its gradient, with the flows that were solved at other parameters."""
        if self._is_matrix:
            costs = np.empty(len(flows.mass))
            _edge_lengths(
                self.ground(parameters).from_logs(self._logs), flows.source, flows.target, costs
            )
        else:
            costs = flows.cost + (parameters[0] - solved_at[0]) * flows.slope
        change = np.bincount(flows.pair, flows.mass * (costs - flows.cost), len(flows.values))
        values, signs = flows.values + change + self._floor, np.where(self.similar, 1, -1)
        margins = signs * (np.log(values) - parameters[-1]) / _TEMPERATURE
        by_log = self._shares * special.expit(margins) * signs / _TEMPERATURE
        by_cost = (by_log / values)[flows.pair] * flows.mass
        moved = parameters[:-1] - self.start
        if self._is_matrix:
            gradient = self._by_logs(parameters, flows, by_cost, costs)
        else:
            gradient = by_cost @ flows.slope
        loss = self._shares @ np.logaddexp(0, margins) + self._alpha * moved @ moved / 2
        return loss, np.r_[gradient + self._alpha * moved, -by_log.sum()]

    def _by_logs(self, parameters: Array, flows: Flows, by_cost: Array, costs: Array) -> Array:
        """Carry a gradient from the costs, through dd/dM = D D^T / (2 d), to S."""
        points = self._side.components.points
        weights = np.divide(by_cost, 2 * costs, out=np.zeros(len(costs)), where=costs > 0)
        edges = sparse.csr_array((weights, (flows.source, flows.target)), (len(points),) * 2)
        edges = edges + edges.T
        # The sum of w (L_i - L_j)^2 over edges is a quadratic form of the graph's Laplacian.
        pulls = unvectorize(edges.sum(axis=1)[:, None] * points - edges @ points)
        n = side_of(points.shape[1])
        by_matrix = self._logs.reshape(-1, n).T @ pulls.reshape(-1, n)
        logs, vectors = np.linalg.eigh(unvectorize(parameters[:-1]))
        values = n * special.softmax(logs)
        rotated = vectors.T @ (by_matrix + by_matrix.T) @ vectors / 2
        rotated -= np.eye(n) * (rotated.diagonal() @ values / n)  # The trace is held.
        rotated *= values * special.exprel(np.subtract.outer(logs, logs))  # Daleckii and Krein.
        return vectorize(vectors @ rotated @ vectors.T)


def learn(
    objective: PairObjective, max_iter: int, tol: float, mapper: Mapper
) -> tuple[GroundDistance, list[float]]:
    """Return the best ground distance found, and the loss at the start and after each round."""
    parameters = np.r_[objective.start, 0.0]
    flows = objective.solve(parameters, mapper)
    parameters[-1] = np.log(np.median(flows.values) + np.finfo(float).eps)
    losses = [objective.loss(parameters, flows, parameters)[0]]
    separable = flows.values[objective.similar].max() < flows.values[~objective.similar].min()
    bounds = [(0, 1), (None, None)] if len(parameters) == 2 else None
    options = {"maxiter": _STEPS_PER_ROUND}
    descend = partial(
        optimize.minimize, method="L-BFGS-B", jac=True, bounds=bounds, options=options
    )
    for _ in range(0 if separable else max_iter):
        trial = descend(objective.loss, parameters, (flows, parameters)).x
        flows = objective.solve(trial, mapper)
        loss = objective.loss(trial, flows, trial)[0]
        if loss >= losses[-1]:
            break
        parameters = trial
        losses.append(loss)
        if loss > (1 - tol) * losses[-2]:
            break
    return objective.ground(parameters), losses
