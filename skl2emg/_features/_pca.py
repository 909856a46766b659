"""Principal components of feature maps and of descriptors."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skl2emg._compute import Array, FloatArray, device_of
from skl2emg._engine import (
    FLAG,
    RUN_RULES,
    SEED,
    CellStage,
    Description,
    DescriptorLearner,
    Item,
    ItemList,
    Plan,
    as_items,
    check_width,
    draw_seed,
    extend,
    integer,
    plan_axes,
)
from skl2emg._numerics import Projection


@dataclass(frozen=True)
class Project(CellStage):
    """Each cell, centred and projected on some axes."""

    projection: Projection

    def describe(self, source: Description) -> Description:
        check_width(source, self.projection.n_inputs)
        return source.with_features(self.projection.n_outputs)

    def apply(self, batch: Array) -> FloatArray:
        points = batch.transpose(1, 2, 0)
        out = None
        # Keep the batch's layout in memory, because transposing costs as much as projecting.
        if batch.strides[0] > batch.strides[2]:
            shape = (self.projection.n_outputs, *batch.shape[1:])
            out = device_of(batch).xp.empty(shape, np.float32).transpose(1, 2, 0)
        return self.projection(points, out).transpose(2, 0, 1)


class DescriptorPCA(DescriptorLearner):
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

    See Also
    --------
    FisherVectorEncoder, MixtureExtractor : These have a PCA of their own.

    Examples
    --------
    >>> import numpy as np
    >>> from skl2emg import DescriptorPCA
    >>> bands = np.random.default_rng(0).random((20, 30, 200))
    >>> np.asarray(DescriptorPCA(8).fit_transform([bands])[0]).shape
    (20, 30, 8)
    """

    mean_: FloatArray
    components_: FloatArray
    explained_variance_: FloatArray
    _rules: ClassVar = {
        "n_components": integer(1),
        "whiten": FLAG,
        "max_descriptors": integer(1),
        "random_state": SEED,
        **RUN_RULES,
    }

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

    def _plan_fit(self, items: list[Item]) -> Plan:
        seed = draw_seed(self.random_state)
        plan = plan_axes(items, self.n_components, self.max_descriptors, seed, self._executor())
        names = ("mean_", "components_", "explained_variance_")
        return plan.then(lambda found: dict(zip(names, found)))

    def transform(self, X: Any) -> ItemList:
        """Return lazy projections.

        Parameters
        ----------
        X : list
            As in `fit`.

        Returns
        -------
        list of FeatureMap or of Descriptors
            Items of the same kind as the input's.
        """
        check_is_fitted(self)
        axes = self.components_
        if self.whiten:
            axes = axes / np.sqrt(self.explained_variance_)[:, None]
        return extend(as_items(X, self), (Project(Projection(self.mean_, axes)),))
