"""Finding the images that are most like a query."""

import os
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from skl2emg._jit import Array
from skl2emg.images import MaskedImage, listed
from skl2emg.matching import MixtureDistance, MixtureExtractor
from skl2emg.matching._distance import DEFAULT_LAM
from skl2emg.mixture import Mixture
from skl2emg.recipes import Recipes
from skl2emg.steps import FLAG, NONE, Estimator, Rule, integer, one_of, several
from skl2emg.transport._index import MEASURES, MixtureIndex
from skl2emg.transport._measures import Side
from skl2emg.transport._search import nearest

# An image's isolation is its mean distance to the nearest tenth of this many landmarks.
_N_LANDMARKS, _NEAR_SHARE = 256, 10
_QUERIES_PER_TASK = 32
_COMPONENTS_PER_SOLVE = 2048
_DEFAULT_WEIGHTS = (0.4, 0.3, 0.3)
_TRANSFORMER = Rule(lambda x: hasattr(x, "fit_transform"), "a transformer")


def _name(image: Any) -> str | None:
    image = image.image if isinstance(image, MaskedImage) else image
    return os.fsdecode(image) if isinstance(image, str | bytes | os.PathLike) else None


def _default_extractors(recipes: Recipes) -> list[Any]:
    small = {"min_side": 24, "mirror": True}
    return [
        recipes.pipeline(
            *steps,
            MixtureExtractor(
                4, pca_components=24, pca_scale=1.0, reg_covar=0.1, max_descriptors=3000, tol=1e-3
            ),
        )
        for steps in (
            recipes.spectral(16, 4),
            recipes.l2emg(
                ["lab" if recipes.n_bands == 3 else "intensity", "orientations"],
                12,
                4,
                scales=(0.7, 0.35),
                **small,
            ),
            recipes.sift(16, 4, scales=(1, 0.5), **small),
        )
    ]


class ImageRetriever(Estimator):
    """Index images by their mixtures, and find the nearest to a query.

    A lower bound rules out most of the index unsolved, and the neighbours are still exactly those
    of an exhaustive search. Save and load a retriever with joblib: it holds mixtures and file
    names, and no pixels.

    Parameters
    ----------
    extractor : transformer or list of transformers, optional
        Pipelines from images to mixtures, which may end in `SREMDMetricLearner`. The distances of
        several are averaged, each relative to its mean. The default has three: colour, edges and
        SIFT. Without one, mixtures can also be given in place of images.
    n_neighbors : int, default=10
        The default for `kneighbors`.
    measure, ground, theta, lam
        As in `MixtureDistance`. Only ``"sr-emd"`` and ``"emd"`` have a bound.
    local_scaling : bool or "auto", default="auto"
        Divide each distance by the geometric mean of the two images' isolation, which is their
        mean distance to the nearest tenth of up to 256 images from `fit`. This keeps bland images
        from being everyone's neighbour. ``"auto"`` does it for the default extractors only.
    max_side, channel_order, intensity_range
        As in `RawFeatureBank`, for the default extractors. ``max_side`` is 512 by default.
    random_state : int, RandomState or None, default=0
        Seeds the default extractors.
    n_jobs, memory, verbose, device
        See :ref:`running`.

    Attributes
    ----------
    names_ : list of str or None
        The path of each indexed image that was a file.
    n_samples_fit_ : int
        The number of indexed images.
    extractors_ : list
        The fitted extractors.
    distances_ : list of MixtureDistance
        One for each, with the indexed mixtures.

    Examples
    --------
    >>> from skl2emg import ImageRetriever
    >>> from skl2emg.datasets import load_textures
    >>> tiles, labels = load_textures(128)
    >>> retriever = ImageRetriever().fit(tiles[1:])
    >>> labels[1:][retriever.kneighbors(tiles[:1], 2, return_distance=False)].tolist()
    [['brick', 'brick']]
    """

    _rules: ClassVar = {
        "extractor": _TRANSFORMER | several(_TRANSFORMER) | NONE,
        "measure": one_of(*MEASURES),
        "local_scaling": FLAG | one_of("auto"),
    }

    def __init__(
        self,
        extractor: Any = None,
        *,
        n_neighbors: int = 10,
        measure: str = "sr-emd",
        ground: str | None = None,
        theta: float | None = None,
        lam: float = DEFAULT_LAM,
        local_scaling: bool | str = "auto",
        max_side: int | None = 512,
        channel_order: str = "rgb",
        intensity_range: tuple[float, float] | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        memory: Any = None,
        verbose: int = 0,
        device: str = "cpu",
    ) -> None:
        self.extractor = extractor
        self.n_neighbors = n_neighbors
        self.measure = measure
        self.ground = ground
        self.theta = theta
        self.lam = lam
        self.local_scaling = local_scaling
        self.max_side = max_side
        self.channel_order = channel_order
        self.intensity_range = intensity_range
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.memory = memory
        self.verbose = verbose
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the extractors, and index a list of images. Labels go to a metric learner, if any."""
        self._validate()
        images = listed(X)
        given = isinstance(images[0], Mixture) or hasattr(images[0], "covariances_")
        if default := self.extractor is None and not given:
            extractors = _default_extractors(Recipes(self, images))
        else:
            extractors = clone(
                [self.extractor]
                if _TRANSFORMER.holds(self.extractor)
                else list(self.extractor or [])
            )
        sets = [extractor.fit_transform(images, y) for extractor in extractors] or [images]
        step = MixtureDistance(self.measure, ground=self.ground, theta=self.theta, lam=self.lam)
        step.set_params(n_jobs=self.n_jobs, verbose=self.verbose)
        self.distances_, self.extractors_ = (
            [clone(step).fit(mixtures) for mixtures in sets],
            extractors,
        )
        self.weights_ = np.ones(1)
        if len(sets) > 1:
            shares = np.array(_DEFAULT_WEIGHTS if default else [1 / len(sets)] * len(sets))
            self.weights_ = shares / [step._index.typical_distance() for step in self.distances_]
        scaled = (default if self.local_scaling == "auto" else self.local_scaling) and len(
            images
        ) > _NEAR_SHARE
        self.landmarks_ = np.unique(
            np.linspace(0, len(images) - 1, _N_LANDMARKS if scaled else 0).astype(int)
        )
        self.names_ = list(map(_name, images))
        self.isolation_ = self._isolation(*self._prepared(None))
        return self

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add images to the index. The extractors and scales stay as the first call left them."""
        if not hasattr(self, "distances_"):
            return self.fit(X, y)
        images = listed(X)
        sets = self._mixtures(images)
        isolation = self._isolation(*self._prepared(sets))
        for step, mixtures in zip(self.distances_, sets):
            step.partial_fit(mixtures)
        self.names_, self.isolation_ = (
            [*self.names_, *map(_name, images)],
            np.r_[self.isolation_, isolation],
        )
        return self

    @property
    def n_samples_fit_(self) -> int:
        return len(self.names_)

    def _mixtures(self, X: Any) -> list[list[Mixture]]:
        images = listed(X)
        extractors = (
            map(self._running, self.extractors_) if self.extractor is None else self.extractors_
        )
        sets = [extractor.transform(images) for extractor in extractors] or [images]
        return [step._queries(mixtures) for step, mixtures in zip(self.distances_, sets)]

    def _prepared(self, sets: list[list[Mixture]] | None) -> tuple[list[MixtureIndex], list[Side]]:
        """Return each extractor's index and queries, which are its own mixtures by default."""
        indexes = [step._index for step in self.distances_]
        if sets is None:
            return indexes, [index.side for index in indexes]
        indexes = [index.accepting(mixtures) for index, mixtures in zip(indexes, sets)]
        return indexes, [index.prepare(m, self._evaluator().map) for index, m in zip(indexes, sets)]

    def _exact(self, indexes: list[MixtureIndex], queries: list[Side], chosen: Array) -> Array:
        """Return the unscaled distances from the queries to some of the index."""
        n_parts = -(-len(chosen) * len(indexes[0].mixtures[0].weights) // _COMPONENTS_PER_SOLVE)
        return sum(
            weight
            * np.hstack(
                [
                    index.measure.block(side, index.side.take(some))
                    for some in np.array_split(chosen, n_parts)
                ]
            )
            for weight, index, side in zip(self.weights_, indexes, queries)
        )

    def _in_runs(self, function: Any, queries: list[Side]) -> list[Any]:
        """Apply ``function(first, queries)`` to runs of the queries, in parallel."""
        size = queries[0].size
        return self._evaluator().map(
            lambda k: function(
                k, [side.run(k, min(k + _QUERIES_PER_TASK, size)) for side in queries]
            ),
            range(0, size, _QUERIES_PER_TASK),
        )

    def _isolation(self, indexes: list[MixtureIndex], queries: list[Side]) -> Array:
        if not len(self.landmarks_):
            return np.ones(queries[0].size)
        distances = np.concatenate(
            self._in_runs(lambda _, run: self._exact(indexes, run, self.landmarks_), queries)
        )
        # The very nearest may be the image itself.
        near = np.sort(distances, axis=1)[:, 1 : 1 + len(self.landmarks_) // _NEAR_SHARE].mean(
            axis=1
        )
        return np.maximum(near, 0.01 * distances.mean(axis=1)) + np.finfo(float).eps

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Find the nearest indexed images, as ``NearestNeighbors.kneighbors`` does.

        Parameters
        ----------
        X : list of images, optional
            The queries. By default each indexed image, which is then not its own neighbour.
        n_neighbors : int, optional
            How many to find.
        return_distance : bool, default=True
            Whether to return the distances too.

        Returns
        -------
        distances : array of shape (n_queries, n_neighbors)
            In ascending order. Only if ``return_distance``.
        indices : array of shape (n_queries, n_neighbors)
            In the order of indexing. Ties go to the earlier image.
        """
        check_is_fitted(self)
        k, most = (
            self.n_neighbors if n_neighbors is None else n_neighbors,
            self.n_samples_fit_ - (X is None),
        )
        if not integer(1).holds(k) or k > most:
            raise ValueError(f"n_neighbors must be from 1 to {most} for this index; got {k!r}.")
        indexes, queries = self._prepared(None if X is None else self._mixtures(X))
        isolation = self.isolation_ if X is None else self._isolation(indexes, queries)
        factors, bounders = self.isolation_**-0.5, [index.lower_bounds() for index in indexes]

        def exact(query: list[Side], chosen: Array) -> Array:
            return self._exact(indexes, query, chosen)[0] * factors[chosen]

        def search(first: int, run: list[Side]) -> list[tuple[Array, Array]]:
            bounds = (
                sum(w * bound(side) for w, bound, side in zip(self.weights_, bounders, run))
                * factors
            )
            found = []
            for q, row in enumerate(bounds):
                solve = partial(exact, [side.run(q, q + 1) for side in run])
                values, indices = nearest(row, solve, k + (X is None))
                others = np.flatnonzero(indices != (first + q if X is None else -1))[:k]
                found.append((values[others], indices[others]))
            return found

        values, indices = map(
            np.array, zip(*(one for run in self._in_runs(search, queries) for one in run))
        )
        return (values / np.sqrt(isolation)[:, None], indices) if return_distance else indices

    def pairwise_distances(self, X: Any = None) -> Array:
        """Return the (n_queries, n_indexed) distances, by default among the indexed images."""
        check_is_fitted(self)
        sets = [step.mixtures_ for step in self.distances_] if X is None else self._mixtures(X)
        isolation = self.isolation_ if X is None else self._isolation(*self._prepared(sets))
        total = sum(
            w * step._distances(m) for w, step, m in zip(self.weights_, self.distances_, sets)
        )
        return total / np.sqrt(np.outer(isolation, self.isolation_))
