"""A training set of mixtures, prepared for one measure, and the scales that it defines."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import NamedTuple

import numpy as np

from skl2emg._compute import FloatArray, IntArray
from skl2emg._engine import Executor, check_fits, single_threaded
from skl2emg._matching._bounds import CentroidBounds, ComponentBounds
from skl2emg._matching._measures import (
    EMDKL,
    GQFD,
    TRANSPORT_MEASURES,
    MatchKL,
    Measure,
    Transport,
)
from skl2emg._matching._sets import MixtureSet, digest, join, runs
from skl2emg._mixtures import Mixture, stack
from skl2emg._numerics import Mapper, full_covariances
from skl2emg._transport import Weights
from skl2emg.geometry import GroundDistance

# Scales are means over the pairs of this many components, or mixtures, so they take linear time.
_N_SCALE_COMPONENTS = 64
_N_SCALE_MIXTURES = 32
# Mixtures that differ by less than this share of a cost are the same, up to rounding.
_SAME = 1e-9
# For a matrix of float64 distances, and the kernel that is made of it.
_BYTES_PER_DISTANCE = 16


class Comparison(NamedTuple):
    """How mixtures are compared. ``lam`` is relative to the index's scale."""

    measure: str
    ground: GroundDistance
    lam: float


class _Block(NamedTuple):
    """A part of a matrix of distances."""

    rows: slice
    columns: slice
    values: FloatArray


def _prepare(measure: Measure, diagonal: bool, mixtures: list[Mixture]) -> MixtureSet:
    values, means, covariances, starts = stack(mixtures)
    # Totals that differ from 1 by rounding would add a term that grows as 1 / lam.
    totals = np.add.reduceat(values, starts[:-1])
    weights = Weights(values / totals.repeat(np.diff(starts)), starts)
    if not diagonal:
        covariances = full_covariances(means, covariances)
    return MixtureSet(weights, measure.prepare(weights, means, covariances))


def _at_even_quantiles(keys: FloatArray, weights: FloatArray, count: int) -> IntArray:
    """Pick entries at even quantiles of their keys, so that the input's order never matters."""
    order = np.argsort(keys, kind="stable")
    cumulative = weights[order].cumsum()
    quantiles = (np.arange(count) + 0.5) / count
    return order[np.searchsorted(cumulative, quantiles * cumulative[-1])]


def _upper_triangle(measure: Measure, mixtures: MixtureSet) -> FloatArray:
    """Return the distances within a set above the diagonal, and zeros elsewhere."""
    wanted = np.triu(np.ones((mixtures.size, mixtures.size), bool), 1)
    return np.where(wanted, measure.block(mixtures, mixtures, wanted), 0.0)


def _block(
    measure: Measure, a: MixtureSet, b: MixtureSet | None, rows: slice, columns: slice
) -> _Block:
    """Compare two runs or, without a second, one run with itself."""
    if b is not None:
        return _Block(rows, columns, measure.block(a, b))
    values = _upper_triangle(measure, a)
    return _Block(rows, columns, values + values.T)


class MixtureIndex:
    """Mixtures that others are compared with. It never changes, so threads can share it.

    ``scale`` is the mean cost between two of their components, and 1 if they are all the same. For
    measures without a ground distance it is their total variance.
    """

    measure: Measure
    prepared: MixtureSet
    scale: float

    def __init__(
        self,
        mixtures: list[Mixture],
        comparison: Comparison,
        scale: float | None = None,
        mapper: Mapper = map,
        diagonal: bool = True,
    ) -> None:
        self.mixtures = mixtures
        self.comparison = comparison
        self.diagonal = diagonal and all(mixture.covariances.ndim == 2 for mixture in mixtures)
        self._bounds: dict[bool, Callable[[MixtureSet], FloatArray]] = {}  # For searches.
        with single_threaded:
            if comparison.measure in TRANSPORT_MEASURES:
                self._set_up_transport(scale, mapper)
            else:
                self._set_up_baseline(mapper)

    def _set_up_transport(self, scale: float | None, mapper: Mapper) -> None:
        ground = self.comparison.ground
        # The origin and the scale come from the prepared components.
        self.measure = Transport(ground, 0.0)
        self.prepared = self.prepare(self.mixtures, mapper)
        points = self.prepared.components.points
        origin = points.mean(axis=0)
        points -= origin
        self.scale = scale or self._mean_cost()
        lam = self.comparison.lam / self.scale if self.comparison.measure == "sr-emd" else 0.0
        self.measure = Transport(ground, lam, origin)

    def _set_up_baseline(self, mapper: Mapper) -> None:
        weights, means, covariances, _ = stack(self.mixtures)
        centre = np.average(means, axis=0, weights=weights)
        variances = covariances if covariances.ndim == 2 else covariances.diagonal(axis1=1, axis2=2)
        self.scale = np.average((variances + (means - centre) ** 2).sum(axis=1), weights=weights)
        baselines = {
            "emd-kl": EMDKL(centre),
            "match-kl": MatchKL(centre),
            "gqfd": GQFD(1 / self.scale),
        }
        self.measure = baselines[self.comparison.measure]
        self.prepared = self.prepare(self.mixtures, mapper)

    def _mean_cost(self) -> float:
        means = np.concatenate([mixture.means for mixture in self.mixtures])
        weights = np.concatenate([mixture.weights for mixture in self.mixtures])
        keys = np.abs(means).sum(axis=1) + weights
        chosen = _at_even_quantiles(keys, self.prepared.weights.values, _N_SCALE_COMPONENTS)
        components = self.prepared.components.take(chosen)
        return float(self.comparison.ground.costs(components, components).mean()) or 1.0

    def accepting(self, mixtures: list[Mixture]) -> "MixtureIndex":
        """Return this index, or a copy with full covariances if the mixtures need that."""
        if self.diagonal and any(mixture.covariances.ndim == 3 for mixture in mixtures):
            return MixtureIndex(self.mixtures, self.comparison, self.scale, diagonal=False)
        return self

    def prepare(self, mixtures: list[Mixture], mapper: Mapper = map) -> MixtureSet:
        """Prepare other mixtures, which `accepting` has been shown."""
        starts = np.cumsum([0, *(len(mixture.weights) for mixture in mixtures)])
        parts = [mixtures[run] for run in runs(starts)]
        return join(list(mapper(partial(_prepare, self.measure, self.diagonal), parts)))

    def extended(self, mixtures: list[Mixture], mapper: Mapper = map) -> "MixtureIndex":
        """Return an index with more mixtures and the same scale."""
        index = copy(self.accepting(mixtures))
        index.prepared = join([index.prepared, index.prepare(mixtures, mapper)])
        index.mixtures = [*self.mixtures, *mixtures]
        index._bounds = {}
        return index

    def lower_bounds(self, queries: MixtureSet, tight: bool) -> FloatArray:
        """Return lower bounds on the queries' distances: tight ones, or much quicker ones."""
        if not isinstance(self.measure, Transport):
            return np.zeros((queries.size, self.prepared.size))
        if tight not in self._bounds:
            kind = ComponentBounds if tight else CentroidBounds
            self._bounds[tight] = kind(self.prepared, self.measure, self.scale)
        return self._bounds[tight](queries)

    def spread_out(self, count: int) -> IntArray:
        """Return up to ``count`` mixtures that are spread over the set, whatever its order."""
        keys = np.array([np.abs(mixture.means).sum() for mixture in self.mixtures])
        return np.unique(_at_even_quantiles(keys, np.ones(len(keys)), count))

    def typical_distance(self, distances: FloatArray | None = None) -> float:
        """Return the mean distance among a few of the mixtures, or `scale` if they are the same.

        All the distances among the mixtures may be given, if they are at hand.
        """
        chosen = self.spread_out(_N_SCALE_MIXTURES)
        if distances is None:
            with single_threaded:
                among = _upper_triangle(self.measure, self.prepared.take(chosen))
        else:
            among = distances[np.ix_(chosen, chosen)]
        values = among[np.triu_indices(len(chosen), 1)]
        mean = float(values.mean()) if len(values) else 0.0
        return mean if mean > _SAME * self.scale else self.scale

    def distances(self, mixtures: list[Mixture], executor: Executor) -> FloatArray:
        """Return distances to the indexed mixtures; among themselves, exactly symmetric ones."""
        n_rows = len(mixtures)
        n_columns = len(self.mixtures)
        check_fits(
            float(_BYTES_PER_DISTANCE * n_rows * n_columns),
            f"A {n_rows:,} x {n_columns:,} matrix",
            "Use SREMDNystroem or ImageRetriever, or transform fewer images at a time.",
        )
        own = mixtures is self.mixtures or (
            n_rows == n_columns and digest(mixtures) == digest(self.mixtures)
        )
        # Digests take a pass over all the numbers, and only a cache needs them.
        digests = None if executor.memory is None else (digest(mixtures), digest(self.mixtures))

        def compute() -> FloatArray:
            index = self.accepting(mixtures)
            queries = None if own else index.prepare(mixtures, executor.apply)
            return index._solve(queries, executor)

        return executor.cached(compute, [], digests, *self.comparison, self.scale)

    def _solve(self, queries: MixtureSet | None, executor: Executor) -> FloatArray:
        """Fill the matrix block by block. Without queries, solve each indexed pair once."""
        own = queries is None
        row_set = self.prepared if queries is None else queries
        column_runs = runs(self.prepared.weights.starts, len(row_set.weights.values))
        places = [
            (rows, columns)
            for rows in (column_runs if own else runs(row_set.weights.starts))
            for columns in column_runs
            if not own or rows.start <= columns.start
        ]
        out = np.empty((row_set.size, self.prepared.size))

        def task(rows: slice, columns: slice) -> Callable[[], _Block]:
            others = None if own and rows == columns else self.prepared.run(columns)
            return partial(_block, self.measure, row_set.run(rows), others, rows, columns)

        def store(block: _Block) -> None:
            out[block.rows, block.columns] = block.values
            if own:
                out[block.columns, block.rows] = block.values.T

        executor.each((task(*place) for place in places), len(places), store)
        return out
