"""Sets of mixtures whose components lie in common arrays."""

import hashlib
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from skl2emg._compute import IntArray
from skl2emg._mixtures import Mixture
from skl2emg._numerics import Prepared
from skl2emg._transport import Weights

# The costs between two runs of this many components stay in the processor's cache.
_COMPONENTS_PER_RUN = 320
# The points of a run this many times as long still stay in the larger cache.
_MAX_STRETCH = 3


class MixtureSet(NamedTuple):
    """Mixtures whose components are prepared for one measure."""

    weights: Weights
    components: Prepared

    @property
    def size(self) -> int:
        """The number of mixtures."""
        return len(self.weights.starts) - 1

    def run(self, mixtures: slice) -> "MixtureSet":
        """Return a view of consecutive mixtures."""
        starts = self.weights.starts[mixtures.start : mixtures.stop + 1]
        members = slice(starts[0], starts[-1])
        weights = Weights(self.weights.values[members], starts - starts[0])
        return MixtureSet(weights, self.components.take(members))

    def members(self, mixtures: IntArray) -> tuple[IntArray, IntArray]:
        """Return the components of some mixtures, and where each mixture starts among those."""
        old_starts = self.weights.starts[mixtures]
        counts = self.weights.starts[mixtures + 1] - old_starts
        new_starts = np.concatenate([[0], counts.cumsum()])
        shifts = (old_starts - new_starts[:-1]).repeat(counts)
        return np.arange(new_starts[-1]) + shifts, new_starts

    def take(self, mixtures: IntArray) -> "MixtureSet":
        """Return a copy of any mixtures."""
        members, starts = self.members(mixtures)
        weights = Weights(self.weights.values[members], starts)
        return MixtureSet(weights, self.components.take(members))


def join(sets: Sequence[MixtureSet]) -> MixtureSet:
    """Concatenate sets that are prepared for the same measure."""
    counts = np.concatenate([part.weights.sizes for part in sets])
    weights = Weights(
        np.concatenate([part.weights.values for part in sets]),
        np.concatenate([[0], counts.cumsum()]),
    )
    components = Prepared(
        np.concatenate([part.components.points for part in sets]),
        np.concatenate([part.components.packed for part in sets]),
        sets[0].components.n_features,
    )
    return MixtureSet(weights, components)


def runs(starts: IntArray, n_partners: int = _COMPONENTS_PER_RUN) -> list[slice]:
    """Cut a set into runs of whole mixtures, given where each mixture's components start.

    Runs that will be compared with only a few components are longer, to be worth their calls.
    """
    stretch = min(max(_COMPONENTS_PER_RUN // n_partners, 1), _MAX_STRETCH)
    run_of_mixture = starts[:-1] // (stretch * _COMPONENTS_PER_RUN)
    firsts = np.flatnonzero(np.diff(run_of_mixture, prepend=-1))
    return [slice(first, last) for first, last in pairwise([*firsts.tolist(), len(starts) - 1])]


def digest(mixtures: Sequence[Mixture]) -> str:
    """Return a digest of the mixtures' numbers."""
    total = hashlib.sha256()
    for mixture in mixtures:
        total.update(repr(mixture.covariances.shape).encode())
        for array in (mixture.weights, mixture.means, mixture.covariances):
            total.update(np.ascontiguousarray(array).data)
    return total.hexdigest()
