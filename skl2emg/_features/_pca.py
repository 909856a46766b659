"""Principal components of feature maps and of descriptors."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skl2emg._compute import Array, FloatArray, device_of
from skl2emg._engine import (
    FLAG,
    POSITIVE,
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
    with_shared_parameters,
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


@with_shared_parameters
class DescriptorPCA(DescriptorLearner):
    """Shorten descriptors, or the cells of feature maps, by principal component analysis.

    One PCA is learned from a sample of all the training images, and applied to every descriptor or
    cell. Use it before `LocalGaussianExtractor` when there are too many raw features for a full
    covariance, as in a hyperspectral image.

    The step takes a list of `FeatureMap` or `Descriptors`, and returns a list of the same kind.

    Parameters
    ----------
    n_components : int, default=64
        The number of dimensions to keep, or all if there are fewer.
    whiten : bool, default=False
        Scale each component to a variance of 1.
    scale : float, default=1.0
        A factor for the output, applied after any whitening. The embedding of a Gaussian depends on
        the units of its features, and L2EMG (Diag.) does best with SIFT multiplied by 512.
    max_descriptors : int, default=50_000
        The number of descriptors or cells that `fit` samples from all the images together.
    random_state : int, RandomState or None, default=0
        Seeds that sample.
    n_jobs, memory, verbose, device
        See :ref:`running`.

    Attributes
    ----------
    mean_ : array of shape (n_features,)
        The mean of the sample.
    components_ : array of shape (n_components, n_features)
        The orthonormal axes, in descending order of variance.
    explained_variance_ : array of shape (n_components,)
        The variance of the sample along each axis.

    See Also
    --------
    FisherVectorEncoder, MixtureExtractor : These have their own PCA, and do not need this step.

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
        "scale": POSITIVE,
        "max_descriptors": integer(1),
        "random_state": SEED,
        **RUN_RULES,
    }
    _defaults_of_older_releases: ClassVar = {"scale": 1.0}

    def __init__(
        self,
        n_components: int = 64,
        *,
        whiten: bool = False,
        scale: float = 1.0,
        max_descriptors: int = 50_000,
        random_state: Any = 0,
        n_jobs: int | None = None,
        memory: Any = None,
        verbose: int = 0,
        device: str = "cpu",
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.scale = scale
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
        """Project the descriptors or cells of each image on the principal axes.

        Parameters
        ----------
        X : list of Descriptors, FeatureMap or arrays
            One entry for each image, usually the output of the step before. An array has the shape
            (n_descriptors, n_features) or (height, width, n_features).

        Returns
        -------
        list of FeatureMap or of Descriptors
            One for each image, of the same kind as the input. Nothing is computed until a later
            step needs the values, or until you call ``np.asarray`` on an entry.
        """
        check_is_fitted(self)
        self._validate()
        axes = self.scale * self.components_
        if self.whiten:
            axes = axes / np.sqrt(self.explained_variance_)[:, None]
        return extend(as_items(X, self), (Project(Projection(self.mean_, axes)),))
