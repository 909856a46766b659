"""The retriever's index of a pretrained network's features.

An image's vector has a few parts, each centred on the index's mean and scaled to a fixed length.
It is then drawn towards the most similar of some indexed images, the landmarks. Images of one kind
share those neighbours, so they move together, and what is peculiar to each counts for less.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.pipeline import Pipeline

from skl2emg._compute import FloatArray, IntArray
from skl2emg._encoding import GaussianPooler
from skl2emg._engine import Executor, fit_pipelines, single_threaded, transform_pipelines
from skl2emg._features import NetworkFeatures, load_network
from skl2emg._io import Source, as_sources
from skl2emg._matching import MAX_GROWTH, Neighbours
from skl2emg._models._descriptors import PipelineBuilder, SpectralL2EMG
from skl2emg._models._network_sets import choose_layers
from skl2emg._models._retrieval._extractors import LEAST_SIDE, crop_to_data

if TYPE_CHECKING:
    from skl2emg._models._retrieval._retriever import ImageRetriever

# The last layer's mean and its summary have length 1. A middle layer helps textures and harms
# photographs. The bands weigh about as much as the whole network.
_DEPTHS = (2 / 3, 1)
_MIDDLE_LENGTH = 0.5
_BANDS_LENGTH = 1.5
_BANDS_AXES = 24

_MAX_LANDMARKS = 1024
# An image has at most so many neighbours, and they are at most one in so many landmarks.
_N_NEIGHBOURS = 16
# The weight of all the neighbours, where the image's own is 1. From 2 to 4 do equally well.
_PULL = 4.0
# Less than this, in a vector of about unit length, is rounding.
_ROUNDING = 1e-6
# So many images make one task for a thread.
_ROWS_AT_ONCE = 256


def _unit(rows: FloatArray) -> FloatArray:
    """Scale rows to length 1, except those that are zero."""
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), _ROUNDING)


def _runs(rows: FloatArray) -> list[FloatArray]:
    return np.split(rows, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE))


@dataclass(frozen=True)
class VectorCatalogue:
    """The fitted state of a retriever with a network. Adding images makes a new one."""

    extractors: list[Pipeline]
    """Each ends in a `GaussianPooler`, whose groups are parts of the vector."""
    lengths: tuple[float, ...]
    """The length of each part."""
    pulls: bool
    """Whether images are drawn towards their neighbours."""
    paths: list[str | None] = field(default_factory=list)
    features: FloatArray = field(default_factory=partial(np.empty, (0, 0), np.float32))
    """Of shape (n_images, n_features), as the extractors give them."""
    n_calibrated: int = 0
    """The mean and the landmarks come from so many of the first images."""

    @property
    def size(self) -> int:
        """The number of images."""
        return len(self.paths)

    @cached_property
    def _mean(self) -> FloatArray:
        return self.features[: self.n_calibrated].mean(axis=0, dtype=float)

    @cached_property
    def _landmarks(self) -> FloatArray:
        chosen = np.unique(np.linspace(0, self.n_calibrated - 1, _MAX_LANDMARKS).astype(int))
        return self._balanced(self.features[chosen])

    @cached_property
    def _points(self) -> FloatArray:
        with single_threaded:
            return np.concatenate([self._placed(run) for run in _runs(self.features)])

    def _balanced(self, features: FloatArray) -> FloatArray:
        """Return unit vectors whose parts are centred, and have their proper lengths."""
        sizes = [size for extractor in self.extractors for size in extractor[-1].lengths_]
        parts = np.split(features - self._mean, np.cumsum(sizes[:-1]), axis=1)
        return _unit(np.hstack([length * _unit(part) for length, part in zip(self.lengths, parts)]))

    def _placed(self, features: FloatArray) -> FloatArray:
        """Return the points whose Euclidean distances rank the images."""
        points = self._balanced(features)
        n_neighbours = min(len(self._landmarks) // _N_NEIGHBOURS, _N_NEIGHBOURS)
        if not self.pulls or n_neighbours == 0:
            return points
        similarities = points @ self._landmarks.T
        # Weights fall to 0 at the first landmark that is left out, so that ties change nothing.
        first_out = np.partition(similarities, -n_neighbours - 1)[:, [-n_neighbours - 1]]
        weights = np.maximum(similarities - first_out, 0)
        weights *= _PULL / (weights.sum(axis=1, keepdims=True) + _ROUNDING)
        return _unit(points + weights @ self._landmarks)

    def extended(self, paths: Sequence[str | None], added: FloatArray) -> "VectorCatalogue":
        """Return the catalogue with more images."""
        features = np.concatenate([self.features, added]) if self.size else added
        grown = replace(self, paths=[*self.paths, *paths], features=features)
        if grown.size > MAX_GROWTH * self.n_calibrated:
            return replace(grown, n_calibrated=grown.size)
        # The old images' points stay as they are, so they fill the new catalogue's cache.
        with single_threaded:
            vars(grown)["_points"] = np.concatenate([self._points, self._placed(added)])
        return grown

    def _distances(self, points: FloatArray, features: FloatArray) -> FloatArray:
        placed = self._placed(features)
        squares = np.vecdot(placed, placed)[:, None] + np.vecdot(points, points)
        squares -= 2 * placed @ points.T
        distances = np.sqrt(np.maximum(squares, 0))
        distances[distances < _ROUNDING] = 0
        return distances

    def distances(self, queries: FloatArray | None, executor: Executor) -> FloatArray:
        """Return the (n_queries, n_images) distances. Without queries, the images are those."""
        runs = _runs(self.features if queries is None else queries)
        return np.concatenate(executor.apply(partial(self._distances, self._points), runs))

    def nearest(self, queries: FloatArray | None, count: int, executor: Executor) -> Neighbours:
        """Return each query's nearest images."""
        points = self._points

        def search(features: FloatArray) -> Neighbours:
            distances = self._distances(points, features)
            indices: IntArray = np.broadcast_to(np.arange(self.size), distances.shape)
            return Neighbours(distances, indices).nearest(count)

        found = executor.apply(search, _runs(self.features if queries is None else queries))
        return Neighbours(*map(np.concatenate, zip(*found)))

    def to_plain(self) -> dict[str, Any]:
        """Return the fields, for saving."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


class VectorIndexer:
    """Does the work on images of a retriever with a network. It has the methods of `Indexer`."""

    def __init__(self, retriever: "ImageRetriever") -> None:
        self._retriever = retriever

    def _sources(self, entries: list[Any], n_bands: int | None = None) -> list[Source]:
        """Return the images, each cropped to its data."""
        retriever = self._retriever
        sources = as_sources(entries, retriever.channel_order, retriever.channel_axis)
        n_bands = n_bands or max(source.header.n_bands for source in sources)
        sources = [source.for_bands(n_bands) for source in sources]
        return retriever._executor().apply(crop_to_data, sources)

    def _describe(self, extractors: list[Pipeline], sources: list[Source]) -> FloatArray:
        running = [self._retriever._running(extractor) for extractor in extractors]
        return np.hstack(transform_pipelines(running, sources))

    def fit(self, entries: list[Any], y: Any) -> VectorCatalogue:
        """Return a catalogue of the images, with newly fitted extractors."""
        model = self._retriever.network
        assert model is not None
        network = load_network(model)
        layers = choose_layers(network, _DEPTHS)
        sizes = [network.layers[layer].n_features for layer in (*layers, layers[-1])]
        builder = PipelineBuilder(self._retriever)
        first = NetworkFeatures(model, layers=layers, summary=True)
        # Means need no axes, so the first images decide nothing for the later ones.
        extractors = [builder.chain(first, GaussianPooler(0, groups=sizes, max_descriptors=1))]
        lengths = [*[_MIDDLE_LENGTH] * (len(layers) - 1), 1.0, 1.0]

        sources = self._sources(entries)
        n_bands = max(source.header.n_bands for source in sources)
        if n_bands not in (1, network.n_bands):
            bands = SpectralL2EMG(patch_size=LEAST_SIDE // 2, step=4, min_side=LEAST_SIDE)
            extractors.append(builder.chain(*bands.steps(n_bands), GaussianPooler(_BANDS_AXES)))
            lengths.append(_BANDS_LENGTH)
        fit_pipelines(extractors, sources)
        if n_bands == 1:
            # Images that come later keep their colours.
            first.n_bands_ = 3

        empty = VectorCatalogue(extractors, tuple(lengths), bool(self._retriever.local_scaling))
        paths = [source.path for source in sources]
        return empty.extended(paths, self._describe(extractors, sources))

    def add(self, catalogue: VectorCatalogue, entries: list[Any]) -> VectorCatalogue:
        """Return a catalogue with more images."""
        sources = self._sources(entries, catalogue.extractors[0][0].n_bands_)
        paths = [source.path for source in sources]
        return catalogue.extended(paths, self._describe(catalogue.extractors, sources))

    def queries(self, catalogue: VectorCatalogue, entries: list[Any]) -> FloatArray:
        """Return the features of each query."""
        sources = self._sources(entries, catalogue.extractors[0][0].n_bands_)
        return self._describe(catalogue.extractors, sources)
