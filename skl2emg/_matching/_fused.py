"""Several indexes of the same images, whose distances are added up and scaled locally."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from sklearn.base import clone

from skl2emg._compute import FloatArray, IntArray
from skl2emg._engine import Executor, single_threaded
from skl2emg._matching._distance import MixtureDistance, as_queries, plain_copies
from skl2emg._matching._index import MixtureIndex
from skl2emg._matching._search import Neighbours, Search
from skl2emg._matching._sets import MixtureSet
from skl2emg._matching._whitening import Whitening, learn_whitening
from skl2emg._mixtures import Mixture

NEAR_SHARE = 10
"""An image's isolation is its mean distance to the nearest one in this many landmarks."""

_N_LANDMARKS = 256
# Keeps an image with many duplicates from being far from everything else.
_MIN_ISOLATION = 0.01
# The scales are learned anew once the index has grown by this factor. They then always know nine
# tenths of the images, and however small the batches, all the work is at most 11 times the last.
MAX_GROWTH = 1.1
# Queries in a task share their passes over the index.
_QUERIES_PER_TASK = 32
# The costs to this many mixtures stay in the processor's cache.
_MIXTURES_PER_SOLVE = 256
# The tight bounds of an image cost this share of solving one pair, for reading its points, and
# this share more for each query. Both are doubled, because half of the open pairs are never solved.
_COST_OF_READING = 0.3
_COST_OF_BOUNDING = 0.04
# Whitening anew moves an image from itself by less than this. White mixtures are about 1 apart.
_ROUNDING = 1e-9

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class FusedIndex:
    """Images that each have one mixture from each of several extractors. It never changes.

    The distance of images p and q is ``sum(weights * distances) / sqrt(isolation_p isolation_q)``.
    The first four fields are given, and `calibrated` learns the others.
    """

    steps: list[MixtureDistance]
    """For each extractor, a step that is fitted on its mixtures."""
    shares: FloatArray
    """How much each extractor counts."""
    local_scaling: bool
    whitenings: list[Whitening | None]
    """The maps from the extractors' mixtures to the indexed ones, where there are any."""
    weights: FloatArray = field(default_factory=partial(np.ones, 1))
    landmarks: IntArray = field(default_factory=partial(np.arange, 0))
    isolation: FloatArray = field(default_factory=partial(np.empty, 0))
    n_calibrated: int = 0
    """The number of images that the scales were learned from."""

    @property
    def size(self) -> int:
        """The number of images."""
        return len(self.steps[0].mixtures_)

    @property
    def _indexes(self) -> list[MixtureIndex]:
        return [step._index for step in self.steps]

    def _with_indexes(self, indexes: Sequence[MixtureIndex]) -> "FusedIndex":
        steps = [clone(step)._adopt(index) for step, index in zip(self.steps, indexes)]
        return replace(self, steps=steps)

    def calibrated(self, executor: Executor) -> "FusedIndex":
        """Return the index with weights, landmarks and isolations from all of its images."""
        weights = self.shares
        if len(self.steps) > 1:
            weights = self.shares / np.array([index.typical_distance() for index in self._indexes])
        n_landmarks = _N_LANDMARKS if self.local_scaling and self.size > NEAR_SHARE else 0
        landmarks = np.unique(np.linspace(0, self.size - 1, n_landmarks).astype(int))
        index = replace(self, weights=weights, landmarks=landmarks, n_calibrated=self.size)
        prepared = [part.prepared for part in self._indexes]
        return replace(index, isolation=_Batch(index, self._indexes, prepared).isolation(executor))

    def rebuilt(self, executor: Executor, added: Sequence[list[Mixture]] = ()) -> "FusedIndex":
        """Return the index with everything learned anew, perhaps with more whitened mixtures."""
        indexes = []
        whitenings = []
        for part, (index, whitening) in enumerate(zip(self._indexes, self.whitenings)):
            mixtures = index.mixtures + (added[part] if added else [])
            if whitening is not None:
                with single_threaded:
                    extracted = whitening.inverse()(mixtures)
                    whitening = learn_whitening(extracted, whitening.reg_covar)
                    mixtures = whitening(extracted)
            indexes.append(MixtureIndex(mixtures, index.comparison, mapper=executor.apply))
            whitenings.append(whitening)
        return replace(self._with_indexes(indexes), whitenings=whitenings).calibrated(executor)

    def extended(self, extracted: Sequence[Any], executor: Executor) -> "FusedIndex":
        """Return the index with more images, given each extractor's mixtures of them."""
        added = [plain_copies(mixtures) for mixtures in self._whitened(extracted)]
        if self.size + len(added[0]) > MAX_GROWTH * self.n_calibrated:
            return self.rebuilt(executor, added)
        indexes = [
            index.extended(mixtures, executor.apply)
            for index, mixtures in zip(self._indexes, added)
        ]
        new = slice(self.size, indexes[0].prepared.size)
        batch = _Batch(self, indexes, [index.prepared.run(new) for index in indexes])
        isolation = np.concatenate([self.isolation, batch.isolation(executor)])
        return replace(self._with_indexes(indexes), isolation=isolation)

    def _whitened(self, extracted: Sequence[Any]) -> list[list[Mixture]]:
        parts = []
        for given, index, whitening in zip(extracted, self._indexes, self.whitenings):
            mixtures = as_queries(given, index)
            parts.append(mixtures if whitening is None else whitening(mixtures))
        return parts

    def queries(self, extracted: Sequence[Any], executor: Executor) -> "Queries":
        """Prepare other images, given each extractor's mixtures of them."""
        parts = self._whitened(extracted)
        indexes = [index.accepting(mixtures) for index, mixtures in zip(self._indexes, parts)]
        prepared = [index.prepare(part, executor.apply) for index, part in zip(indexes, parts)]
        batch = _Batch(self, indexes, prepared)
        return Queries(batch, parts, batch.isolation(executor), executor)

    def own_queries(self, images: IntArray, executor: Executor) -> "Queries":
        """Take some of the indexed images, in ascending order, as queries."""
        parts = [index.mixtures for index in self._indexes]
        prepared = [index.prepared for index in self._indexes]
        if len(images) < self.size:
            parts = [[mixtures[image] for image in images] for mixtures in parts]
            prepared = [mixtures.take(images) for mixtures in prepared]
        batch = _Batch(self, self._indexes, prepared)
        return Queries(batch, parts, self.isolation[images], executor)

    def to_plain(self) -> dict[str, Any]:
        """Return the fields as values that name only public classes, for saving."""
        whitenings = [None if one is None else tuple(one) for one in self.whitenings]
        return vars(self) | {"whitenings": whitenings}

    @classmethod
    def from_plain(cls, fields: dict[str, Any]) -> "FusedIndex":
        """Undo `to_plain`."""
        whitenings = [None if one is None else Whitening(*one) for one in fields["whitenings"]]
        return replace(cls(**fields), whitenings=whitenings)


@dataclass(frozen=True)
class _Batch:
    """The same images, prepared for each of the indexes."""

    fused: FusedIndex
    indexes: Sequence[MixtureIndex]
    """Those of `fused`, or copies that accept these images."""
    prepared: Sequence[MixtureSet]

    @property
    def size(self) -> int:
        return self.prepared[0].size

    def run(self, first: int, count: int) -> "_Batch":
        """Return a view of consecutive images."""
        images = slice(first, first + count)
        return replace(self, prepared=[mixtures.run(images) for mixtures in self.prepared])

    def take(self, images: IntArray) -> "_Batch":
        """Return a copy of any of the images."""
        return replace(self, prepared=[mixtures.take(images) for mixtures in self.prepared])

    def in_runs(self, function: Callable[["_Batch"], _Result], executor: Executor) -> list[_Result]:
        """Apply a function to runs of the images, on threads."""
        firsts = range(0, self.size, _QUERIES_PER_TASK)
        return executor.apply(function, [self.run(first, _QUERIES_PER_TASK) for first in firsts])

    def distances(self, targets: IntArray) -> FloatArray:
        """Return the weighted distances to some of the indexed images, before local scaling."""
        total = np.zeros((self.size, len(targets)))
        for weight, index, mixtures in zip(self.fused.weights, self.indexes, self.prepared):
            for first in range(0, len(targets), _MIXTURES_PER_SOLVE):
                columns = slice(first, first + _MIXTURES_PER_SOLVE)
                block = index.measure.block(mixtures, index.prepared.take(targets[columns]))
                total[:, columns] += weight * block
        return total

    def lower_bounds(self, tight: bool) -> FloatArray:
        """Return lower bounds on `distances`, to all the indexed images."""
        total = np.zeros((self.size, self.fused.size))
        for weight, index, mixtures in zip(self.fused.weights, self.indexes, self.prepared):
            total += weight * index.lower_bounds(mixtures, tight)
        return total

    def isolation(self, executor: Executor) -> FloatArray:
        """Return each image's mean distance to its nearest landmarks, or 1 if there are none."""
        landmarks = self.fused.landmarks
        if not len(landmarks):
            return np.ones(self.size)
        parts = self.in_runs(lambda run: run.distances(landmarks), executor)
        distances = np.sort(np.concatenate(parts))  # (n_images, n_landmarks)
        near = distances[:, 1 : 1 + len(landmarks) // NEAR_SHARE]  # The first may be itself.
        least = _MIN_ISOLATION * distances.mean(axis=1) + np.finfo(float).eps
        return np.maximum(near.mean(axis=1), least)


@dataclass(frozen=True)
class Queries:
    """Images that are ready to be compared with those of a `FusedIndex`."""

    batch: _Batch
    mixtures: Sequence[list[Mixture]]
    isolation: FloatArray
    executor: Executor

    def distances(self) -> FloatArray:
        """Return the (n_queries, n_indexed) distances."""
        fused = self.batch.fused
        total = np.zeros((self.batch.size, fused.size))
        for weight, index, mixtures in zip(fused.weights, self.batch.indexes, self.mixtures):
            total += weight * index.distances(mixtures, self.executor)
        total /= np.sqrt(np.outer(self.isolation, fused.isolation))
        return self._without_rounding(total)

    def _without_rounding(self, distances: FloatArray) -> FloatArray:
        if any(self.batch.fused.whitenings):
            distances[distances < _ROUNDING] = 0
        return distances

    def nearest(self, count: int, candidates: IntArray) -> Neighbours:
        """Return each query's nearest few among ascending indexed images, as places in those."""
        fused = self.batch.fused
        # Candidates ascend, so if they are as many as the images, they are all of them.
        columns = slice(None) if len(candidates) == fused.size else candidates
        factors = (
            1 / np.sqrt(fused.isolation[columns])
            if len(fused.landmarks)
            else np.ones(len(candidates))
        )

        def exact(query: _Batch, chosen: IntArray) -> FloatArray:
            return query.distances(candidates[chosen])[0] * factors[chosen]

        def search_run(run: _Batch) -> list[Neighbours]:
            bounds = run.lower_bounds(tight=False)[:, columns]
            bounds *= factors
            searches = [
                Search(row, partial(exact, run.run(query, 1)), count)
                for query, row in enumerate(bounds)
            ]
            n_open = np.array([len(search.open) for search in searches])
            hard = np.flatnonzero(n_open > _COST_OF_BOUNDING * fused.size)
            if n_open[hard].sum() > (_COST_OF_READING + _COST_OF_BOUNDING * len(hard)) * fused.size:
                bounds[hard] = run.take(hard).lower_bounds(tight=True)[:, columns] * factors
            return [search.finish(row) for search, row in zip(searches, bounds)]

        found = [one for run in self.batch.in_runs(search_run, self.executor) for one in run]
        # A query's own isolation changes no ranking, so it comes last.
        distances = np.array([one.distances for one in found]) / np.sqrt(self.isolation)[:, None]
        indices = np.array([one.indices for one in found])
        return Neighbours(self._without_rounding(distances), indices)
