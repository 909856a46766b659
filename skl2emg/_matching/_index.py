"""A training set of mixtures, prepared for one measure, and the scales that it defines."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise, starmap
from typing import Any

import numpy as np

from skl2emg._compute import Array
from skl2emg._matching._measures import EMDKL, GQFD, MatchKL, Measure, Side, Transport
from skl2emg._matching._search import LowerBounds
from skl2emg._mixtures import Mixture, stack
from skl2emg._numerics import Mapper, Prepared, full_covariances
from skl2emg._transport import Weights
from skl2emg.geometry import GroundDistance

MEASURES = ("sr-emd", "emd", "emd-kl", "match-kl", "gqfd")

# The costs between two runs of this many components stay in cache.
_COMPONENTS_PER_RUN = 320
_SCALE_COMPONENTS, _SCALE_MIXTURES = 64, 32
# Mixtures that differ by less than this share of a cost are the same, up to rounding.
_SAME = 1e-9


def digest(mixtures: list[Mixture]) -> str:
    """Return a digest of the mixtures' numbers."""
    total = hashlib.sha256()
    for mixture in mixtures:
        total.update(repr(mixture.covariances.shape).encode())
        for array in (mixture.weights, mixture.means, mixture.covariances):
            total.update(np.ascontiguousarray(array).data)
    return total.hexdigest()


def runs(starts: Array) -> list[tuple[int, int]]:
    """Cut a set into runs of whole mixtures, given where each mixture's components start."""
    firsts = np.flatnonzero(np.diff(starts[:-1] // _COMPONENTS_PER_RUN, prepend=-1))
    return list(pairwise([*firsts.tolist(), len(starts) - 1]))


def _prepare(measure: Measure, diagonal: bool, mixtures: list[Mixture]) -> Side:
    values, means, covariances, starts = stack(mixtures)
    weights = Weights(values / np.add.reduceat(values, starts[:-1]).repeat(np.diff(starts)), starts)
    covariances = covariances if diagonal else full_covariances(means, covariances)
    return Side(weights, measure.prepare(weights, means, covariances))


def join(sides: list[Side]) -> Side:
    """Concatenate prepared sets."""
    weights, components = zip(*sides)
    starts = np.concatenate([[0], *(np.diff(w.starts) for w in weights)]).cumsum()
    points, packed, n_features = zip(*components)
    prepared = Prepared(np.concatenate(points), np.concatenate(packed), n_features[0])
    return Side(Weights(np.concatenate([w.values for w in weights]), starts), prepared)


def _spread_out(keys: Array, weights: Array, count: int) -> Array:
    """Pick entries at even quantiles of their keys, so that the input's order never matters."""
    order = np.argsort(keys, kind="stable")
    cumulative = weights[order].cumsum()
    return order[np.searchsorted(cumulative, (np.arange(count) + 0.5) / count * cumulative[-1])]


class MixtureIndex:
    """Mixtures that others are compared with.

    ``scale`` is the mean cost between two of their components, and 1 if they are all the same.
    ``lam`` is relative to it. Both take linear time.
    """

    def __init__(
        self,
        mixtures: list[Mixture],
        measure: str,
        ground: GroundDistance,
        lam: float,
        scale: float | None = None,
        mapper: Mapper = map,
        diagonal: bool = True,
    ) -> None:
        self.mixtures, self._settings = mixtures, (measure, ground, lam)
        self.diagonal = diagonal and all(m.covariances.ndim == 2 for m in mixtures)
        self.measure: Measure
        self._bounds: LowerBounds | None = None
        if measure in ("sr-emd", "emd"):
            self.measure = Transport(ground, 0.0)
            self.side = self.prepare(mixtures, mapper)
            points = self.side.components.points
            points -= (origin := points.mean(axis=0))
            self.scale: float = scale or self._mean_cost(ground)
            absolute = lam / self.scale if measure == "sr-emd" else 0.0
            self.measure = replace(self.measure, lam=absolute, origin=origin)
            return
        weights, means, covariances, _ = stack(mixtures)
        centre = np.average(means, axis=0, weights=weights)
        variances = covariances if covariances.ndim == 2 else covariances.diagonal(axis1=1, axis2=2)
        self.scale = np.average((variances + (means - centre) ** 2).sum(axis=1), weights=weights)
        self.measure = {
            "emd-kl": EMDKL(centre),
            "match-kl": MatchKL(centre),
            "gqfd": GQFD(1 / self.scale),
        }[measure]
        self.side = self.prepare(mixtures, mapper)

    def prepare(self, mixtures: list[Mixture], mapper: Mapper = map) -> Side:
        """Prepare other mixtures, which `accepting` has been shown."""
        starts = np.cumsum([0, *(len(mixture.weights) for mixture in mixtures)])
        parts = [mixtures[first:last] for first, last in runs(starts)]
        return join(list(mapper(partial(_prepare, self.measure, self.diagonal), parts)))

    def accepting(self, mixtures: list[Mixture]) -> "MixtureIndex":
        """Return this index, or a copy with full covariances if the mixtures need that."""
        if self.diagonal and any(mixture.covariances.ndim == 3 for mixture in mixtures):
            return MixtureIndex(self.mixtures, *self._settings, self.scale, diagonal=False)
        return self

    def extend(self, mixtures: list[Mixture], mapper: Mapper = map) -> None:
        """Add mixtures, which `accepting` has been shown, and keep the scale."""
        self.side = join([self.side, self.prepare(mixtures, mapper)])
        self.mixtures, self._bounds = [*self.mixtures, *mixtures], None

    def lower_bounds(self) -> Callable[[Side], Array]:
        """Return a function from queries to lower bounds on their distances."""
        if not isinstance(self.measure, Transport):
            return lambda queries: np.zeros((queries.size, self.side.size))
        self._bounds = self._bounds or LowerBounds(self.side, self.measure, self.scale)
        return self._bounds

    def _mean_cost(self, ground: GroundDistance) -> float:
        keys = np.concatenate([np.abs(m.means).sum(axis=1) + m.weights for m in self.mixtures])
        some = self.side.components.take(
            _spread_out(keys, self.side.weights.values, _SCALE_COMPONENTS)
        )
        return float(ground.costs(some, some).mean()) or 1.0

    def typical_distance(self, distances: Array | None = None) -> float:
        """Return the mean distance among a few of the mixtures, or `scale` if they are the same."""
        keys = np.array([np.abs(mixture.means).sum() for mixture in self.mixtures])
        some = np.unique(_spread_out(keys, np.ones(len(keys)), _SCALE_MIXTURES))
        pairs = np.triu(np.ones((len(some),) * 2, bool), 1)
        if distances is None:
            side = self.side.take(some)
            values = self.measure.block(side, side, pairs)[pairs]
        else:
            values = distances[np.ix_(some, some)][pairs]
        mean = float(values.mean()) if len(values) else 0.0
        return mean if mean > _SAME * self.scale else self.scale

    def tasks(
        self, queries: Side | None
    ) -> tuple[int, Iterator[Callable[[], tuple[slice, slice, Array]]]]:
        """Return the number of blocks of the distance matrix, and a task for each.

        Without queries they cover the index's own upper triangle.
        """
        rows = self.side if queries is None else queries
        blocks = [
            (a, b)
            for a in runs(rows.weights.starts)
            for b in runs(self.side.weights.starts)
            if queries is not None or a <= b
        ]

        def task(a: tuple[int, int], b: tuple[int, int]) -> Any:
            own = queries is None and a == b
            return partial(_block, self.measure, rows.run(*a), self.side.run(*b), a, b, own)

        return len(blocks), starmap(task, blocks)


def _block(
    measure: Measure, a: Side, b: Side, rows: tuple[int, int], columns: tuple[int, int], own: bool
) -> tuple[slice, slice, Array]:
    if not own:
        return slice(*rows), slice(*columns), measure.block(a, b)
    wanted = np.triu(np.ones((a.size, b.size), bool), 1)
    values = np.where(wanted, measure.block(a, b, wanted), 0.0)
    return slice(*rows), slice(*columns), values + values.T
