"""Principal components of feature maps and of descriptors."""

from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skl2emg._engine import ItemList, ListStep, Recipe, as_items, draw_seed, sample_axes
from skl2emg._features._readers import ProjectionReader


class DescriptorPCA(ListStep):
    """Project every cell of a `FeatureMap`, or every descriptor, on its principal components.

    Parameters
    ----------
    n_components : int, default=64
        The dimensions to keep, or all if there are fewer.
    whiten : bool, default=False
        Scale the components to unit variance.
    max_descriptors : int, default=50_000
        The size of the sample to learn from.
    random_state : int, RandomState or None, default=0
        Seeds the sample.
    n_jobs, memory, verbose, device
        See :ref:`running`.

    Attributes
    ----------
    mean_ : array of shape (D,)
        The sample's mean.
    components_ : array of shape (n_components, D)
        Orthonormal axes.
    explained_variance_ : array of shape (n_components,)
        The variance along each.

    Examples
    --------
    >>> import numpy as np
    >>> from skl2emg import DescriptorPCA
    >>> bands = np.random.default_rng(0).random((20, 30, 200))
    >>> np.asarray(DescriptorPCA(8).fit_transform([bands])[0]).shape
    (20, 30, 8)
    """

    def __init__(
        self,
        n_components: int = 64,
        *,
        whiten: bool = False,
        max_descriptors: int = 50_000,
        random_state: Any = 0,
        n_jobs: int | None = None,
        memory: Any = None,
        verbose: int = 0,
        device: str = "cpu",
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.max_descriptors = max_descriptors
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.memory = memory
        self.verbose = verbose
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the axes from a list of feature maps, descriptors, or arrays of either."""
        self._validate()
        executor, seed = self._executor(), draw_seed(self.random_state)
        items = as_items(X, self, executor, descriptors=True)
        self.mean_, self.components_, self.explained_variance_ = sample_axes(
            items, self.n_components, self.max_descriptors, seed, executor
        )
        return self

    def transform(self, X: Any) -> ItemList:
        """Return lazy items of the same kind as the input's."""
        check_is_fitted(self)
        axes = self.components_ / (np.sqrt(self.explained_variance_)[:, None] if self.whiten else 1)
        recipe = Recipe(ProjectionReader, self._executor(), mean=self.mean_.copy(), axes=axes)
        items = as_items(X, self, recipe.runner, descriptors=True)
        return ItemList(type(item)(item, recipe).checked() for item in items)
