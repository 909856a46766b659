"""Finding the images that are most like a query."""

import os
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from skl2emg._compute import Array
from skl2emg._engine import FLAG, NONE, Estimator, Rule, integer, one_of, several
from skl2emg._io import MaskedImage, listed
from skl2emg._matching import DEFAULT_LAM, MEASURES, NEAR_SHARE, MixtureDistance, Queries
from skl2emg._mixtures import Mixture
from skl2emg._models._recipes import Recipes

_N_LANDMARKS = 256
_DEFAULT_WEIGHTS = np.array([0.4, 0.3, 0.3])
_TRANSFORMER = Rule(lambda x: hasattr(x, "fit_transform"), "a transformer")


def _name(image: Any) -> str | None:
    image = image.image if isinstance(image, MaskedImage) else image
    return os.fsdecode(image) if isinstance(image, str | bytes | os.PathLike) else None


def _default_extractors(recipes: Recipes) -> list[Any]:
    views = {"min_side": 24, "mirror": True}
    edges = ["lab" if recipes.n_bands == 3 else "intensity", "orientations"]
    descriptors = [
        recipes.spectral(16, 4),
        recipes.l2emg(edges, 12, 4, scales=(0.7, 0.35), **views),
        recipes.sift(16, 4, scales=(1, 0.5), **views),
    ]
    return [recipes.pipeline(*steps, recipes.regions(reg_covar=0.1)) for steps in descriptors]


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
        default = self.extractor is None and not given
        own = [self.extractor] if _TRANSFORMER.holds(self.extractor) else self.extractor or []
        extractors = _default_extractors(Recipes(self, images)) if default else clone(list(own))
        sets = [extractor.fit_transform(images, y) for extractor in extractors] or [images]
        step = MixtureDistance(self.measure, ground=self.ground, theta=self.theta, lam=self.lam)
        step.set_params(n_jobs=self.n_jobs, verbose=self.verbose)
        self.distances_ = [clone(step).fit(mixtures) for mixtures in sets]
        self.extractors_, self.names_ = extractors, list(map(_name, images))
        self.weights_ = np.ones(1)
        if len(sets) > 1:
            typical = np.array([step._index.typical_distance() for step in self.distances_])
            self.weights_ = (_DEFAULT_WEIGHTS if default else 1 / len(sets)) / typical
        scaled = default if self.local_scaling == "auto" else self.local_scaling
        count = _N_LANDMARKS if scaled and len(images) > NEAR_SHARE else 0
        self.landmarks_ = np.unique(np.linspace(0, len(images) - 1, count).astype(int))
        self.isolation_ = self._queries(None).isolation(self.landmarks_)
        return self

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add images to the index. The extractors and scales stay as the first call left them."""
        if not hasattr(self, "distances_"):
            return self.fit(X, y)
        images = listed(X)
        sets = self._mixtures(images)
        self.isolation_ = np.r_[self.isolation_, self._queries(sets).isolation(self.landmarks_)]
        self.names_ = [*self.names_, *map(_name, images)]
        for step, mixtures in zip(self.distances_, sets):
            step.partial_fit(mixtures)
        return self

    @property
    def n_samples_fit_(self) -> int:
        return len(self.names_)

    def _mixtures(self, X: Any) -> list[list[Mixture]]:
        images, extractors = listed(X), self.extractors_
        if self.extractor is None:
            extractors = list(map(self._running, extractors))
        sets = [extractor.transform(images) for extractor in extractors] or [images]
        return [step._queries(mixtures) for step, mixtures in zip(self.distances_, sets)]

    def _queries(self, sets: list[list[Mixture]] | None) -> Queries:
        """Prepare each extractor's mixtures, or else take the indexed ones."""
        indexes, mapper = [step._index for step in self.distances_], self._executor().apply
        if sets is None:
            return Queries(indexes, self.weights_, [index.side for index in indexes], mapper)
        indexes = [index.accepting(mixtures) for index, mixtures in zip(indexes, sets)]
        sides = [index.prepare(mixtures, mapper) for index, mixtures in zip(indexes, sets)]
        return Queries(indexes, self.weights_, sides, mapper)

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
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        most = self.n_samples_fit_ - (X is None)
        if not integer(1).holds(k) or k > most:
            raise ValueError(f"n_neighbors must be from 1 to {most} for this index; got {k!r}.")
        queries = self._queries(None if X is None else self._mixtures(X))
        values, indices = queries.nearest(k + (X is None), self.isolation_**-0.5)
        if X is None:
            others = np.argsort(indices == np.arange(len(indices))[:, None], stable=True)[:, :k]
            values, indices = (np.take_along_axis(x, others, axis=1) for x in (values, indices))
        if not return_distance:
            return indices
        isolation = self.isolation_ if X is None else queries.isolation(self.landmarks_)
        return values / np.sqrt(isolation)[:, None], indices

    def pairwise_distances(self, X: Any = None) -> Array:
        """Return the (n_queries, n_indexed) distances, by default among the indexed images."""
        check_is_fitted(self)
        sets = [step.mixtures_ for step in self.distances_] if X is None else self._mixtures(X)
        isolation = self.isolation_ if X is None else self._queries(sets).isolation(self.landmarks_)
        total = sum(
            w * step._distances(m) for w, step, m in zip(self.weights_, self.distances_, sets)
        )
        return total / np.sqrt(np.outer(isolation, self.isolation_))
