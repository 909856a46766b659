"""Dissimilarities between mixtures, each as a block of all pairs of two sets."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skl2emg._compute import Array
from skl2emg._numerics import Prepared, full_covariances, outer, pack, pooled_mahalanobis, vectorize
from skl2emg._transport import Weights, transport
from skl2emg.geometry import GroundDistance


class Side(NamedTuple):
    """A set of mixtures, with their components prepared for one measure."""

    weights: Weights
    components: Prepared

    @property
    def size(self) -> int:
        return len(self.weights.starts) - 1

    def run(self, first: int, last: int) -> "Side":
        """Return a view of consecutive mixtures."""
        starts = self.weights.starts[first : last + 1]
        some = slice(starts[0], starts[-1])
        return Side(
            Weights(self.weights.values[some], starts - starts[0]), self.components.take(some)
        )

    def members(self, mixtures: Array) -> tuple[Array, Array]:
        """Return the components of some mixtures, and where each mixture starts among those."""
        first = self.weights.starts[mixtures]
        counts = self.weights.starts[mixtures + 1] - first
        starts = np.concatenate([[0], counts.cumsum()])
        return (first - starts[:-1]).repeat(counts) + np.arange(starts[-1]), starts

    def take(self, mixtures: Array) -> "Side":
        """Return a copy of any mixtures."""
        some, starts = self.members(mixtures)
        return Side(Weights(self.weights.values[some], starts), self.components.take(some))


class Measure:
    """A dissimilarity, with everything that it takes from the training set."""

    def prepare(self, weights: Weights, means: Array, covariances: Array) -> Prepared:
        """Reduce each component once."""
        raise NotImplementedError

    def block(self, a: Side, b: Side, wanted: Array | None = None) -> Array:
        """Return the (a.size, b.size) values. Those not wanted may be left out."""
        raise NotImplementedError


@dataclass(frozen=True)
class Transport(Measure):
    """SR-EMD with an absolute ``lam``, or the exact EMD if that is 0."""

    ground: GroundDistance
    lam: float
    origin: Array | float = 0.0

    def prepare(self, weights: Weights, means: Array, covariances: Array) -> Prepared:
        prepared = self.ground.prepare(means, covariances)
        return prepared._replace(points=prepared.points - self.origin)

    def block(self, a: Side, b: Side, wanted: Array | None = None) -> Array:
        costs = self.ground.costs(a.components, b.components)
        return transport(a.weights, b.weights, costs, self.lam, wanted)[0]


@dataclass(frozen=True)
class _Divergence(Measure):
    """KL(f | g) is an inner product of f's moments with g's natural parameters."""

    centre: Array

    def prepare(self, weights: Weights, means: Array, covariances: Array) -> Prepared:
        covariances, means = full_covariances(means, covariances), means - self.centre
        precisions, log_determinants = np.linalg.inv(covariances), np.linalg.slogdet(covariances)[1]
        pulls, ones = (precisions @ means[..., None])[..., 0], np.ones(len(means))
        n = means.shape[1]
        moments = np.c_[vectorize(covariances + outer(means)), means, ones, -log_determinants - n]
        natural = np.c_[
            vectorize(precisions), -2 * pulls, np.vecdot(pulls, means) + log_determinants, ones
        ]
        return Prepared(moments, natural / 2, n)

    @staticmethod
    def divergences(a: Side, b: Side) -> Array:
        return np.maximum(a.components.points @ b.components.packed.T, 0)


class EMDKL(_Divergence):
    """The exact EMD on KL(f | g) + KL(g | f)."""

    def block(self, a: Side, b: Side, wanted: Array | None = None) -> Array:
        costs = self.divergences(a, b) + self.divergences(b, a).T
        return transport(a.weights, b.weights, costs, 0.0, wanted)[0]


class MatchKL(_Divergence):
    """sum_i a_i min_j (KL(f_i | g_j) + log(a_i / b_j)), averaged both ways and clipped at 0."""

    def _one_way(self, a: Side, b: Side) -> Array:
        log_a, log_b = (np.log(np.maximum(s.weights.values, np.finfo(float).tiny)) for s in (a, b))
        best = np.minimum.reduceat(self.divergences(a, b) - log_b, b.weights.starts[:-1], axis=1)
        return np.add.reduceat(
            a.weights.values[:, None] * (best + log_a[:, None]), a.weights.starts[:-1]
        )

    def block(self, a: Side, b: Side, wanted: Array | None = None) -> Array:
        return np.maximum((self._one_way(a, b) + self._one_way(b, a).T) / 2, 0)


@dataclass(frozen=True)
class GQFD(Measure):
    """sqrt(w^T S w) for w = (a, -b), with S_ij the expectation of exp(-gamma |x_i - x_j|^2)."""

    gamma: float

    def _similarities(self, a: Array, b: Array, n: int) -> Array:
        squares, log_determinants = pooled_mahalanobis(a, b, n, determinants=True)
        return np.exp(-self.gamma * squares - log_determinants / 2)

    def prepare(self, weights: Weights, means: Array, covariances: Array) -> Prepared:
        n = means.shape[1]
        # Two of these halves add up to I + 2 gamma (Sigma_i + Sigma_j).
        packed = pack(
            means, 2 * self.gamma * covariances + (np.eye(n) if covariances.ndim == 3 else 1) / 2
        )
        mixtures = map(weights.of, range(len(weights.starts) - 1))
        own = [self._similarities(packed[k], packed[k], n) @ weights.values[k] for k in mixtures]
        return Prepared(np.concatenate(own), packed, n)

    def block(self, a: Side, b: Side, wanted: Array | None = None) -> Array:
        similarities = self._similarities(
            a.components.packed, b.components.packed, a.components.n_features
        )
        (wa, starts_a), (wb, starts_b) = a.weights, b.weights
        cross = np.add.reduceat(wa[:, None] * similarities * wb, starts_a[:-1])
        own_a = np.add.reduceat(wa * a.components.points, starts_a[:-1])
        own_b = np.add.reduceat(wb * b.components.points, starts_b[:-1])
        squared = own_a[:, None] + own_b - 2 * np.add.reduceat(cross, starts_b[:-1], axis=1)
        return np.sqrt(np.maximum(squared, 0))
