"""The estimator that indexes images and answers queries."""

import os
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skl2emg._compute import FloatArray
from skl2emg._engine import (
    FLAG,
    IMAGE_RULES,
    NONE,
    RUN_RULES,
    SEED,
    Estimator,
    Rule,
    integer,
    one_of,
    several,
    with_shared_parameters,
)
from skl2emg._features import NETWORK
from skl2emg._io import listed
from skl2emg._matching import (
    DEFAULT_LAM,
    MEASURES,
    TRANSPORT_RULES,
    FusedIndex,
    MixtureDistance,
    Neighbours,
)
from skl2emg._models._retrieval._catalogue import Catalogue, Section
from skl2emg._models._retrieval._indexer import GIVEN, Indexer
from skl2emg._models._retrieval._vectors import VectorCatalogue, VectorIndexer

_TRANSFORMER = Rule(lambda value: hasattr(value, "fit_transform"), "a transformer")


@with_shared_parameters
class ImageRetriever(Estimator):
    """Index a collection of images, and find those that are most like a query.

    Each image is summarised by Gaussian mixtures of its patches, and images are compared by the
    distance between their mixtures. A quick lower bound on that distance rules out most of the
    index, yet the neighbours are exactly those of an exhaustive search. See :ref:`retrieval`.

    By default, images must be at least 16x16 pixels, and each is cropped to the pixels that hold
    data. Two images are compared in colour if both have it, and otherwise in grey.

    Save and load a retriever with joblib. It holds the mixtures and the file names, but no pixels.

    Parameters
    ----------
    extractor : transformer or list of transformers, optional
        Your own Pipelines from images to mixtures, which may end in `SREMDMetricLearner`. With
        several, each distance is divided by its mean, and the results are averaged. By default
        there are three extractors, for colour, edges and SIFT. If this is None, you can also pass
        mixtures in place of images.
    network : str or path, optional
        A pretrained network, such as ``"facebook/dinov2-small"``, to use in place of extractors.
        Each image is then one vector of its features. ``measure`` does not apply, and
        ``local_scaling`` moves each vector towards its nearest indexed images. It needs the
        ``networks`` extra; see :ref:`networks`.
    n_neighbors : int, default=10
        The number of neighbours that `kneighbors` finds, unless it is given another.
    measure : {"sr-emd", "emd", "emd-kl", "match-kl", "gqfd"}, default="sr-emd"
        How to compare two mixtures, as in `MixtureDistance`. Only ``"sr-emd"`` and ``"emd"`` have
        the lower bound that speeds up a search.
    ground, theta, lam
        See :doc:`/guide/kernels`.
    local_scaling : bool or "auto", default="auto"
        Keep bland images from being the neighbours of every query. Each distance is divided by the
        geometric mean of the isolation of its two images. The isolation of an image is its mean
        distance to the nearest tenth of up to 256 indexed images. ``"auto"`` turns this on unless
        you give your own extractors or mixtures.
    max_side : int or None, default=512
        The default extractors shrink a larger image until its longest side has this many pixels. If
        that shrinks a query more or less than the indexed images, the query may be a wider or
        narrower field at their magnification. So it is also tried at that magnification.
    channel_order, channel_axis, intensity_range
        See :doc:`/guide/inputs`.
    random_state : int, RandomState or None, default=0
        Seeds the default extractors.
    n_jobs, memory, verbose, device
        See :ref:`running`.

    Attributes
    ----------
    names_ : list of str or None
        The path of each indexed image, or None for one that was not a file.
    n_samples_fit_ : int
        The number of indexed images.
    extractors_ : list of transformers
        The fitted extractors. Of the default ones, this lists those for colour if every indexed
        image has colour, and otherwise those for grey.
    distances_ : list of MixtureDistance
        One fitted step for each extractor, which holds the indexed mixtures. The mixtures of the
        default extractors are whitened again as the index grows. With a network, the list is empty.

    See Also
    --------
    MixtureDistance : Measures all the distances between mixtures, as a step of a Pipeline.
    skl2emg.metrics.mean_average_precision : Scores a ranking against labels.
    skl2emg.plotting.plot_neighbors : Shows queries beside their neighbours.

    Notes
    -----
    ``channel_order``, ``channel_axis`` and ``intensity_range`` do not apply to your own extractors,
    which read images by their own settings.

    References
    ----------
    P. Li, Q. Wang and L. Zhang, "A Novel Earth Mover's Distance Methodology for Image Matching with
    Gaussian Mixture Models", ICCV 2013.

    Examples
    --------
    The two nearest neighbours of a tile of brick are brick too.

    >>> from skl2emg import ImageRetriever
    >>> from skl2emg.datasets import load_textures
    >>> tiles, labels = load_textures(128)
    >>> retriever = ImageRetriever().fit(tiles[1:])
    >>> distances, indices = retriever.kneighbors(tiles[:1], n_neighbors=2)
    >>> labels[1:][indices].tolist()
    [['brick', 'brick']]
    """

    _rules: ClassVar = {
        "extractor": _TRANSFORMER | several(_TRANSFORMER) | NONE,
        "network": NETWORK | NONE,
        "n_neighbors": integer(1),
        "measure": one_of(*MEASURES),
        **TRANSPORT_RULES,
        "local_scaling": FLAG | one_of("auto"),
        **IMAGE_RULES,
        "random_state": SEED,
        **RUN_RULES,
    }
    _defaults_of_older_releases: ClassVar = {"channel_axis": -1, "network": None}

    _catalogue_: Catalogue | VectorCatalogue
    """All the fitted state. A fit sets it as its last act, and a query reads it once, so errors,
    Ctrl-C and other threads meet the old index or the new one."""

    def __init__(
        self,
        extractor: Any = None,
        *,
        network: str | os.PathLike[str] | None = None,
        n_neighbors: int = 10,
        measure: str = "sr-emd",
        ground: str | None = None,
        theta: float | None = None,
        lam: float = DEFAULT_LAM,
        local_scaling: bool | str = "auto",
        max_side: int | None = 512,
        channel_order: str = "rgb",
        channel_axis: int | None = None,
        intensity_range: tuple[float, float] | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        memory: Any = None,
        verbose: int = 0,
        device: str = "cpu",
    ) -> None:
        self.extractor = extractor
        self.network = network
        self.n_neighbors = n_neighbors
        self.measure = measure
        self.ground = ground
        self.theta = theta
        self.lam = lam
        self.local_scaling = local_scaling
        self.max_side = max_side
        self.channel_order = channel_order
        self.channel_axis = channel_axis
        self.intensity_range = intensity_range
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.memory = memory
        self.verbose = verbose
        self.device = device

    @property
    def names_(self) -> list[str | None]:
        return self._catalogue_.paths

    @property
    def n_samples_fit_(self) -> int:
        return self._catalogue_.size

    @property
    def extractors_(self) -> list[Any]:
        catalogue = self._catalogue_
        if isinstance(catalogue, VectorCatalogue):
            return catalogue.extractors
        names = catalogue.main.extractor_names
        return [catalogue.extractors[name] for name in names if name != GIVEN]

    @property
    def distances_(self) -> list[MixtureDistance]:
        catalogue = self._catalogue_
        return [] if isinstance(catalogue, VectorCatalogue) else catalogue.main.fused.steps

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the extractors, and build a new index of the images.

        Parameters
        ----------
        X : list of images or of Mixture
            The images to index: arrays, file paths, PIL images or `MaskedImage` objects. They may
            be grey, colour or multi-band.
        y : array of shape (n_images,), optional
            The class of each image. Only an extractor that learns from labels uses it.

        Returns
        -------
        self
            The fitted retriever.
        """
        self._validate()
        if self.network is not None and self.extractor is not None:
            raise ValueError(
                "Set network or extractor, not both. To use a network in your own extractor, make "
                "NetworkFeatures its first step."
            )
        indexer = Indexer(self) if self.network is None else VectorIndexer(self)
        self._catalogue_ = indexer.fit(listed(X, channel_axis=self.channel_axis), y)
        return self

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add images to the index.

        Whenever the index has grown by a tenth, the scaling of the distances is learned again from
        all the mixtures, so distances may change a little. Other threads may query meanwhile, and
        they see either all of the new images or none. Only one thread may add images at a time.

        Parameters
        ----------
        X : list of images or of Mixture
            The images to add. Their indices follow those that are already in the index.
        y : array of shape (n_images,), optional
            The class of each image. Only the first call uses it, because only that fits the
            extractors.

        Returns
        -------
        self
            The fitted retriever.
        """
        if not hasattr(self, "_catalogue_"):
            return self.fit(X, y)
        entries = listed(X, channel_axis=self.channel_axis)
        self._catalogue_ = self._indexer(self._catalogue_).add(self._catalogue_, entries)
        return self

    def _indexer(self, catalogue: Catalogue | VectorCatalogue) -> Any:
        """Return what works on images for a catalogue, whatever ``network`` is by now."""
        return VectorIndexer(self) if isinstance(catalogue, VectorCatalogue) else Indexer(self)

    def _queries(self, catalogue: Catalogue | VectorCatalogue, X: Any) -> Any:
        return self._indexer(catalogue).queries(
            catalogue, listed(X, channel_axis=self.channel_axis)
        )

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Find the indexed images that are nearest to each query.

        It is called in the same way as scikit-learn's ``NearestNeighbors.kneighbors``.

        Parameters
        ----------
        X : list of images, optional
            The queries. By default each indexed image is a query, and is not counted as its own
            neighbour.
        n_neighbors : int, optional
            The number of neighbours to find. By default it is the retriever's ``n_neighbors``.
        return_distance : bool, default=True
            Whether to return the distances as well as the indices.

        Returns
        -------
        distances : array of shape (n_queries, n_neighbors)
            The distances to the neighbours, nearest first. They are returned only if
            ``return_distance`` is True.
        indices : array of int of shape (n_queries, n_neighbors)
            The neighbours, numbered in the order in which they were indexed. Of two images at the
            same distance, the earlier comes first.
        """
        check_is_fitted(self)
        catalogue = self._catalogue_
        count = self.n_neighbors if n_neighbors is None else n_neighbors
        most = catalogue.size - 1 if X is None else catalogue.size
        if not integer(1).holds(count) or count > most:
            raise ValueError(f"n_neighbors must be from 1 to {most} for this index; got {count!r}.")
        if X is None:
            found = catalogue.nearest(None, count + 1, self._executor())
            is_itself = found.indices == np.arange(catalogue.size)[:, None]
            found = Neighbours(np.where(is_itself, np.inf, found.distances), found.indices)
            found = found.nearest(count)
        else:
            found = catalogue.nearest(self._queries(catalogue, X), count, self._executor())
        return tuple(found) if return_distance else found.indices

    def pairwise_distances(self, X: Any = None) -> FloatArray:
        """Measure the distance from each query to every indexed image.

        Parameters
        ----------
        X : list of images, optional
            The queries. By default, the indexed images.

        Returns
        -------
        array of shape (n_queries, n_indexed)
            The distances that `kneighbors` ranks by.
        """
        check_is_fitted(self)
        catalogue = self._catalogue_
        queries = None if X is None else self._queries(catalogue, X)
        return catalogue.distances(queries, self._executor())

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "_catalogue_" in state:
            state["_catalogue_"] = state["_catalogue_"].to_plain()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if "features" in state.get("_catalogue_", ()):
            state["_catalogue_"] = VectorCatalogue(**state["_catalogue_"])
        elif "_catalogue_" in state:
            state["_catalogue_"] = Catalogue.from_plain(state["_catalogue_"])
        elif "distances_" in state:
            state["_catalogue_"] = _pop_older_catalogue(state)
        super().__setstate__(state)


def _pop_older_catalogue(state: dict[str, Any]) -> Catalogue:
    """Take the fitted attributes of releases 0.1.0 and 0.2.0 out of a state, as a catalogue."""
    steps = state.pop("distances_")
    paths = state.pop("names_")
    extractors = {str(number): one for number, one in enumerate(state.pop("extractors_"))}
    default = state["extractor"] is None and len(extractors) > 1
    fused = FusedIndex(
        steps,
        shares=np.array([0.4, 0.3, 0.3]) if default else np.full(len(steps), 1 / len(steps)),
        local_scaling=default if state["local_scaling"] == "auto" else state["local_scaling"],
        whitenings=[None] * len(steps),
        weights=state.pop("weights_"),
        landmarks=state.pop("landmarks_"),
        isolation=state.pop("isolation_"),
        n_calibrated=0,  # Not known, so the next images bring new scales.
    )
    section = Section(tuple(extractors) or (GIVEN,), np.arange(len(paths)), fused)
    return Catalogue(extractors, paths, None, section)
