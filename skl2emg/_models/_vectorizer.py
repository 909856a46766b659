"""Short vectors from images, without labels."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from scipy import linalg

from skl2emg._compute import FloatArray, IntArray
from skl2emg._engine import ArrayStep, integer, one_of, single_threaded, with_shared_parameters
from skl2emg._io import Source
from skl2emg._models._blending import list_choices
from skl2emg._models._feature_sets import GAUSSIAN_PLAN, N_SCORED_VIEWS, Blend, fixed_scale_first
from skl2emg._models._fitted import Head
from skl2emg._models._preset import Preset
from skl2emg._models._ridge import Problem
from skl2emg._models._training import TrainingSet

# Colours count only if this share of the images has them. Otherwise the first thing that a
# clustering found would be which images are grey.
_MIN_COLOUR_SHARE = 0.9
# An axis whose eigenvalue is smaller holds nothing but the kernel's rounding errors.
_MIN_EIGENVALUE = 1e-4
# The ridge of the regression from a grey image to the vector that it would have in colour.
_ALPHA = 0.01


def _principal_axes(kernel: FloatArray, n_components: int) -> tuple[FloatArray, FloatArray]:
    """Return the dual coefficients of a kernel PCA, and the variance along each of its axes.

    Axes that the images do not span are zero.
    """
    n_images = len(kernel)
    row_means = kernel.mean(axis=1, keepdims=True)
    centred = kernel - row_means - row_means.T + row_means.mean()
    largest = (max(n_images - n_components, 0), n_images - 1)
    values, vectors = linalg.eigh(centred, subset_by_index=largest)
    kept = np.flatnonzero(values > _MIN_EIGENVALUE)[::-1]
    values = values[kept]
    vectors = vectors[:, kept]
    # An eigenvector's sign is arbitrary, and this choice does not depend on the images' order.
    vectors *= np.where((vectors**3).sum(axis=0) < 0, -1, 1)
    n_missing = n_components - len(kept)
    dual = np.pad(vectors / np.sqrt(values), ((0, 0), (0, n_missing)))
    return dual, np.pad(values / n_images, (0, n_missing))


@with_shared_parameters
class ImageVectorizer(ArrayStep, Preset):
    """Turn each image into a short vector, for clustering, UMAP or any other model.

    It needs no labels. It measures the texture of each image as `SREMDClassifier` does, which gives
    a kernel: a measure of how similar two images are. The vectors are the principal components of
    that kernel, so the Euclidean distance between two vectors says how much their images differ.

    The components are learned from at most 2,000 of the images. Beyond that, the time is linear in
    the number of images.

    Parameters
    ----------
    n_components : int, default=64
        The length of each vector. If there are no more training images than this, the last entries
        are 0.
    network : str or path, optional
        A pretrained network, such as ``"facebook/dinov2-small"``, whose features are used beside
        the built-in ones. ``blend`` then applies only to the built-in features. It needs the
        ``networks`` extra; see :ref:`networks`.
    blend : str, default="auto"
        How to weigh the kinds of descriptor, by the names in `SREMDClassifier`. ``"auto"`` is
        ``"fixed-scale"``, which keeps fine and coarse grains apart. With ``"texture"``,
        magnification matters less.
    max_side : int or None, default=512
        Limits the cost of large images. All images are shrunk by one common factor, which brings
        the longest side of the median training image within this many pixels. An image that still
        has more than four times the area of such a square is sampled by nine windows. None uses
        every image whole, at its own size.
    channel_order, channel_axis, intensity_range
        See :doc:`/guide/inputs`.
    random_state : int, RandomState or None, default=0
        Seeds the random samples of images and of patches.
    n_jobs, memory, verbose, device
        See :ref:`running`.

    Attributes
    ----------
    explained_variance_ : array of shape (n_components,)
        The variance of each entry over the training images, in descending order.
    blend_ : str
        The name of the blend with the largest share. If it needs colour, grey images get another.
    weights_ : dict of float
        The weight of each kernel, by name.
    pipelines_ : dict of Pipeline
        The fitted steps that compute the features of each kernel, by name.
    n_bands_ : int
        The number of bands of the training images.
    zoom_ : float
        The factor by which every image is shrunk, because of ``max_side``.

    See Also
    --------
    ImageRetriever : Finds the images that are nearest to a query.
    SREMDNystroem : Gives such vectors for the mixtures of your own Pipeline.

    Notes
    -----
    Colour is used if at least nine in ten training images have it. A grey image then gets the
    vector that its texture would probably have in colour.

    Examples
    --------
    Clustering the vectors recovers the three materials exactly.

    >>> from sklearn.cluster import KMeans
    >>> from sklearn.metrics import adjusted_rand_score
    >>> from skl2emg import ImageVectorizer
    >>> from skl2emg.datasets import load_textures
    >>> tiles, labels = load_textures(128)
    >>> vectors = ImageVectorizer(n_components=8).fit_transform(tiles)
    >>> vectors.shape
    (48, 8)
    >>> adjusted_rand_score(labels, KMeans(3, random_state=0).fit_predict(vectors))
    1.0
    """

    _plan = GAUSSIAN_PLAN
    _rules: ClassVar = {
        "n_components": integer(1),
        "blend": one_of("auto", *GAUSSIAN_PLAN.blends),
    }

    def __init__(
        self,
        n_components: int = 64,
        *,
        network: str | os.PathLike[str] | None = None,
        blend: str = "auto",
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
        self.n_components = n_components
        self.network = network
        self.blend = blend
        self.max_side = max_side
        self.channel_order = channel_order
        self.channel_axis = channel_axis
        self.intensity_range = intensity_range
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.memory = memory
        self.verbose = verbose
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the principal components from the images.

        Parameters
        ----------
        X : list of images
            Arrays, file paths, PIL images or `MaskedImage` objects, of any sizes. An array has the
            shape (height, width) or (height, width, n_bands).
        y : None
            Ignored. It is accepted so that this works in a Pipeline.

        Returns
        -------
        self
            The fitted vectorizer.
        """
        self._validate()
        self._fit(self._sources(X))
        return self

    def fit_transform(self, X: Any, y: Any = None) -> FloatArray:
        """Learn the principal components, and compute the vectors of the same images.

        Parameters
        ----------
        X : list of images
            Arrays, file paths, PIL images or `MaskedImage` objects, of any sizes. An array has the
            shape (height, width) or (height, width, n_bands).
        y : None
            Ignored. It is accepted so that this works in a Pipeline.

        Returns
        -------
        array of shape (n_images, n_components)
            One vector for each image, the same as `transform` gives.
        """
        self._validate()
        sources = self._sources(X)
        training, order = self._fit(sources)
        if len(training.frames) < len(sources):
            return self._evaluate(sources)
        # All the images were described for the fit.
        with single_threaded:
            vectors = [head.predict(self._sets, training.features) for head in self._heads]
        return self._by_own_head(vectors, training, order)

    def transform(self, X: Any) -> FloatArray:
        """Compute the vector of each image.

        Parameters
        ----------
        X : list of images
            Arrays, file paths, PIL images or `MaskedImage` objects, of any sizes. An array has the
            shape (height, width) or (height, width, n_bands).

        Returns
        -------
        array of shape (n_images, n_components)
            One vector for each image.
        """
        return self._evaluate(X)

    def _fit(self, sources: Sequence[Source]) -> tuple[TrainingSet, IntArray]:
        fitted = self._unfitted_copy()
        plan = self._chosen_plan(sources)
        [(name, blend), *_] = fixed_scale_first(plan.blends).items()
        n_views = 1 if blend.keeps_scale else N_SCORED_VIEWS
        plan = plan._replace(blends={name: blend}, max_views=n_views)
        strata = np.zeros(len(sources), int)
        training, order = fitted._training_set(plan, sources, strata, all_images=False)
        with single_threaded:
            fitted._keep(training, fitted._fit_heads(training, plan.blends), order)
        fitted._n_features_out = self.n_components
        self.__dict__.update(vars(fitted))
        return training, order

    def _fit_heads(self, training: TrainingSet, blends: Mapping[str, Blend]) -> list[Head]:
        with_colour = bool(training.has_colour.mean() >= _MIN_COLOUR_SHARE)
        [choice] = list_choices(training, blends, _ALPHA, with_colour=with_colour)
        n_images = training.n_landmarks
        n_views = training.n_views(choice)
        needs_colour = training.needs_colour(choice)
        counted = training.has_colour if needs_colour else np.ones(n_images, bool)

        # An image is the mean of its views.
        kernel = training.gram(choice, n_images).mean(axis=(0, 2), dtype=np.float64)
        axes, self.explained_variance_ = _principal_axes(
            kernel[np.ix_(counted, counted)], self.n_components
        )
        dual = np.zeros((n_views, n_images, self.n_components))
        dual[:, counted] = axes / n_views
        vectors = kernel[:, counted] @ axes
        intercept = -vectors[counted].mean(axis=0)
        heads = [training.head(choice, dual, intercept)]

        if needs_colour and training.may_meet_grey:
            [for_grey] = list_choices(training, blends, _ALPHA, with_colour=False)
            problem = Problem(vectors + intercept, np.ones(n_images), np.arange(n_images))
            solution = training.solve(for_grey, training.in_colour(problem))
            heads.append(training.head(for_grey, solution.dual, solution.intercept))
        return heads
