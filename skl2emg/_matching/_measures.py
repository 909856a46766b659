"""Dissimilarities between mixtures, each as a block of all pairs of two sets."""

from dataclasses import dataclass

import numpy as np

from skl2emg._compute import BoolArray, FloatArray
from skl2emg._matching._sets import MixtureSet
from skl2emg._numerics import Prepared, full_covariances, outer, pack, pooled_mahalanobis, vectorize
from skl2emg._transport import Weights, transport
from skl2emg.geometry import GroundDistance

TRANSPORT_MEASURES = ("sr-emd", "emd")
"""The measures that take a ground distance."""

MEASURES = (*TRANSPORT_MEASURES, "emd-kl", "match-kl", "gqfd")

# Narrower strips skip more pairs, but take more calls.
_MIXTURES_PER_STRIP = 8


class Measure:
    """A dissimilarity, with everything that it takes from the training set."""

    def prepare(self, weights: Weights, means: FloatArray, covariances: FloatArray) -> Prepared:
        """Reduce each component once, to what `block` needs of it."""
        raise NotImplementedError

    def block(self, a: MixtureSet, b: MixtureSet, wanted: BoolArray | None = None) -> FloatArray:
        """Return the (a.size, b.size) values. Those not wanted may be left out."""
        raise NotImplementedError


@dataclass(frozen=True)
class Transport(Measure):
    """SR-EMD with an absolute ``lam``, or the exact EMD if that is 0."""

    ground: GroundDistance
    lam: float
    origin: FloatArray | float = 0.0
    """Taken from all points, because distances by inner products cancel far from the origin."""

    def prepare(self, weights: Weights, means: FloatArray, covariances: FloatArray) -> Prepared:
        prepared = self.ground.prepare(means, covariances)
        return prepared._replace(points=prepared.points - self.origin)

    def block(self, a: MixtureSet, b: MixtureSet, wanted: BoolArray | None = None) -> FloatArray:
        costs = self.ground.costs(a.components, b.components)
        return transport(a.weights, b.weights, costs, self.lam, wanted)[0]


@dataclass(frozen=True)
class _Divergence(Measure):
    """KL(f | g) is an inner product of f's moments with g's natural parameters.

    With the precision P of g, term by term::

        2 KL = <Sigma_f + mu_f mu_f^T, P> - 2 mu_f . P mu_g
               + (mu_g . P mu_g + log|Sigma_g|) - (log|Sigma_f| + n)
    """

    centre: FloatArray

    def prepare(self, weights: Weights, means: FloatArray, covariances: FloatArray) -> Prepared:
        n_components, n_features = means.shape
        covariances = full_covariances(means, covariances)
        means = means - self.centre  # Raw second moments cancel far from the origin.
        precisions = np.linalg.inv(covariances)
        log_determinants = np.linalg.slogdet(covariances).logabsdet
        pulls = (precisions @ means[..., None])[..., 0]  # P mu
        ones = np.ones(n_components)
        moments = np.column_stack(
            [vectorize(covariances + outer(means)), means, ones, -log_determinants - n_features]
        )
        natural = np.column_stack(
            [vectorize(precisions), -2 * pulls, np.vecdot(pulls, means) + log_determinants, ones]
        )
        return Prepared(moments, natural / 2, n_features)

    @staticmethod
    def divergences(a: MixtureSet, b: MixtureSet) -> FloatArray:
        """Return KL(f | g) for every component f of a and g of b."""
        return np.maximum(a.components.points @ b.components.packed.T, 0)


class EMDKL(_Divergence):
    """The exact EMD on KL(f | g) + KL(g | f)."""

    def block(self, a: MixtureSet, b: MixtureSet, wanted: BoolArray | None = None) -> FloatArray:
        costs = self.divergences(a, b) + self.divergences(b, a).T
        return transport(a.weights, b.weights, costs, 0.0, wanted)[0]


def _log_weights(mixtures: MixtureSet) -> FloatArray:
    return np.log(np.maximum(mixtures.weights.values, np.finfo(float).tiny))


class MatchKL(_Divergence):
    """sum_i a_i min_j (KL(f_i | g_j) + log(a_i / b_j)), averaged both ways and clipped at 0."""

    def _one_way(self, a: MixtureSet, b: MixtureSet) -> FloatArray:
        costs = self.divergences(a, b) - _log_weights(b)
        best = np.minimum.reduceat(costs, b.weights.starts[:-1], axis=1)  # (a's components, b.size)
        terms = a.weights.values[:, None] * (best + _log_weights(a)[:, None])
        return np.add.reduceat(terms, a.weights.starts[:-1])

    def block(self, a: MixtureSet, b: MixtureSet, wanted: BoolArray | None = None) -> FloatArray:
        return np.maximum((self._one_way(a, b) + self._one_way(b, a).T) / 2, 0)


@dataclass(frozen=True)
class GQFD(Measure):
    """sqrt(w^T S w) for w = (a, -b), with S_ij the expectation of exp(-gamma |x_i - x_j|^2).

    A component's "point" is its weighted similarity to its own mixture.
    """

    gamma: float

    def _similarities(self, a: FloatArray, b: FloatArray, n_features: int) -> FloatArray:
        squares, volumes = pooled_mahalanobis(a, b, n_features, determinants=True)
        return np.exp(-self.gamma * squares) / volumes

    def prepare(self, weights: Weights, means: FloatArray, covariances: FloatArray) -> Prepared:
        n_features = means.shape[1]
        identity = np.eye(n_features) if covariances.ndim == 3 else 1
        # Two of these halves add up to I + 2 gamma (Sigma_i + Sigma_j).
        packed = pack(means, 2 * self.gamma * covariances + identity / 2)
        own = []
        for mixture in range(len(weights.starts) - 1):
            members = weights.of(mixture)
            similarities = self._similarities(packed[members], packed[members], n_features)
            own.append(similarities @ weights.values[members])
        return Prepared(np.concatenate(own), packed, n_features)

    @staticmethod
    def _within(mixtures: MixtureSet) -> FloatArray:
        terms = mixtures.weights.values * mixtures.components.points
        return np.add.reduceat(terms, mixtures.weights.starts[:-1])

    def block(self, a: MixtureSet, b: MixtureSet, wanted: BoolArray | None = None) -> FloatArray:
        if wanted is None:
            return self._all_pairs(a, b)
        # Each pair is costly, so a strip of rows starts at the first column that it wants.
        values = np.zeros(wanted.shape)
        for start in range(0, a.size, _MIXTURES_PER_STRIP):
            rows = slice(start, start + _MIXTURES_PER_STRIP)
            columns = slice(wanted[rows].any(axis=0).argmax(), b.size)
            values[rows, columns] = self._all_pairs(a.run(rows), b.run(columns))
        return values

    def _all_pairs(self, a: MixtureSet, b: MixtureSet) -> FloatArray:
        similarities = self._similarities(
            a.components.packed, b.components.packed, a.components.n_features
        )
        terms = a.weights.values[:, None] * similarities * b.weights.values
        by_rows = np.add.reduceat(terms, a.weights.starts[:-1])
        between = np.add.reduceat(by_rows, b.weights.starts[:-1], axis=1)  # (a.size, b.size)
        squared = self._within(a)[:, None] + self._within(b) - 2 * between
        return np.sqrt(np.maximum(squared, 0))
