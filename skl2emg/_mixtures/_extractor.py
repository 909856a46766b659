"""The step that gives each image a Gaussian mixture."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy.ndimage import distance_transform_edt
from sklearn.utils.validation import check_is_fitted

from skl2emg._compute import Array, FloatArray, IntArray, device_of
from skl2emg._engine import (
    NONE,
    POSITIVE,
    RUN_RULES,
    SEED,
    CellStage,
    Description,
    DescriptorLearner,
    Item,
    ItemList,
    OpenItem,
    Plan,
    ReducingStep,
    Sample,
    UnsuitableError,
    as_items,
    between,
    draw_seed,
    extend,
    integer,
    one_of,
    plan_axes,
    plan_reduction,
    with_shared_parameters,
)
from skl2emg._mixtures._fitting import EMSettings, count_parameters, fit_mixture, log_densities
from skl2emg._mixtures._mixture import Mixture
from skl2emg._numerics import Projection, one_gaussian

# Longer descriptors have axes of very unequal spread, and gain from whitening. Shorter ones do not.
_MAX_UNWHITENED = 20
# Full covariances of more dimensions than this need more independent patches than an image has.
_MAX_WHITENED = 32
_PCA_SAMPLE = 20_000
# The default sample has this many descriptors for each parameter of the mixture.
_SAMPLE_PER_PARAMETER = 24
# For MDL it has this many for each parameter of one component.
_MDL_SAMPLE_PER_PARAMETER = 6
_MIN_SAMPLE = 1000
# The default PCA's further axes enlarge the sample no more: it would cost time, and gain nothing.
_MAX_SAMPLED_AXES = 20
# The default reg_covar, as a share of the whitened variance, and where there is no PCA.
_REG_SHARE = 0.05
_REG_WITHOUT_PCA = 1e-6
# Up to this length, one Gaussian of the whole descriptor costs about as much as projecting it.
_MAX_UNPROJECTED = 256


@dataclass(frozen=True)
class _FitMixture(Sample):
    """Sample an image's descriptors, project them, and fit their mixture."""

    projection: Projection | None
    settings: EMSettings

    def visit(self, item: OpenItem, index: int) -> Iterator[Array]:
        points = super().visit(item, index)
        return points if self.projection is None else map(self.projection, points)

    def finish(self, item: OpenItem, values: Iterator[Array]) -> list[Mixture]:
        # Every image starts from the same seed, so none depends on the others.
        return [
            fit_mixture(points, self.settings, np.random.default_rng(self.seed))
            for points in super().finish(item, values)
        ]


@dataclass(frozen=True)
class _FitGaussian(Sample):
    """Sample an image's descriptors, and fit one full Gaussian that is not regularised."""

    def finish(self, item: OpenItem, values: Iterator[Array]) -> list[Mixture]:
        samples = super().finish(item, values)
        return [Mixture(*one_gaussian(points, diagonal=False, reg_covar=0.0)) for points in samples]


def plan_gaussians(
    items: list[Item],
    size: int | None,
    seed: int,
    n_features: int,
    convert: Callable[[Mixture], Mixture] | None = None,
) -> Plan:
    """Plan the Gaussian of a sample of each item. No PCA is in it, so folds share it in a cache."""
    return plan_reduction(items, _FitGaussian(size, seed, n_features), convert).then(ItemList)


def _project_gaussian(projection: Projection, reg_covar: float, mixture: Mixture) -> Mixture:
    means, covariances = projection.of_gaussians(mixture.means, mixture.covariances)
    return Mixture(mixture.weights, means, covariances + reg_covar * np.eye(means.shape[1]))


@dataclass(frozen=True, eq=False)
class _LikeliestComponent(CellStage):
    """The component of a mixture that each descriptor most likely came from."""

    projection: Projection | None
    mixture: Mixture

    def describe(self, source: Description) -> Description:
        if source.image_shape is None:
            raise UnsuitableError("is a plain array of descriptors, without positions.")
        return source.with_features(1)

    def apply(self, batch: Array) -> IntArray:
        device = device_of(batch)
        images = batch.transpose(1, 2, 0)
        images = device.download(images if self.projection is None else self.projection(images))
        labels = [log_densities(self.mixture, points).argmax(axis=0) for points in images]
        return device.xp.asarray(np.array([labels]))


@with_shared_parameters
class MixtureExtractor(DescriptorLearner, ReducingStep):
    """Summarise the descriptors of each image as a small Gaussian mixture.

    Every image gets its own mixture, whose components stand for the kinds of patch in it, such as
    the phases of an alloy. `SREMDKernel` and `MixtureDistance` can then compare the images. `fit`
    learns only a PCA that all images share, and `transform` fits the mixtures by
    expectation-maximisation (EM).

    The step takes a list of `Descriptors`, and returns a list of `Mixture`. The steps before it
    only record what is to be computed, so in a Pipeline this step does their work too.

    Parameters
    ----------
    n_components : int or "mdl", default="mdl"
        The number of Gaussians in each mixture. Any that end up empty are dropped. ``"mdl"``
        chooses the number for each image by minimum description length, which weighs fit against
        complexity. It starts from ``max_components``, merges components one at a time, and keeps
        the best mixture.
    covariance_type : {"full", "diag"}, default="full"
        Whether each component has a whole covariance matrix, or only variances.
    shrinkage : float, default=0.5
        The share, from 0 to 1, of each component's covariance that is replaced by the covariance of
        the whole image, after EM. Where EM splits an image is partly chance, and shrinkage keeps
        that chance out of the distances. 0 gives the maximum-likelihood mixture, which is the one
        to use as a model of the density.
    pca_components : int, "auto" or None, default="auto"
        The number of dimensions that a whitening PCA reduces the descriptors to. None skips the
        PCA. ``"auto"`` skips it for descriptors of up to 20 dimensions, and keeps at most 32
        dimensions of longer ones.
    pca_scale : float, default=0.5
        The standard deviation of each dimension after the PCA. Under the default ground distance, a
        larger value makes the means of the components count more against their covariances. About
        0.1 suits uniform textures, and 1 suits photographs.
    reg_covar : float, optional
        A number that is added to every variance. By default it is ``0.05 * pca_scale**2``, or 1e-6
        without a PCA.
    max_components : int, default=4
        The number of components that ``"mdl"`` starts from.
    max_descriptors : int, "auto" or None, default="auto"
        The number of descriptors to sample from each image, or None for all of them. ``"auto"``
        takes 24 for each parameter of the mixture, and at least 1,000. With ``"mdl"`` it takes only
        six for each parameter of one component, because overlapping patches hold less information
        than their number suggests. With ``pca_components="auto"``, parameters are counted for at
        most 20 dimensions.
    max_iter : int, default=50
        The greatest number of EM iterations.
    tol : float, default=1e-4
        EM stops when an iteration raises the log-likelihood by less than this, in nats per
        descriptor and dimension. With ``"mdl"`` the limit is ten times as large.
    random_state : int, RandomState or None, default=0
        Seeds the samples and the start of EM. Every image uses the same seed, so its mixture does
        not depend on which other images are transformed with it.
    n_jobs, memory, verbose, device
        See :ref:`running`.

    Attributes
    ----------
    pca_mean_ : array of shape (n_features,) or None
        The mean descriptor. The PCA maps a descriptor x to ``pca_axes_ @ (x - pca_mean_)``.
    pca_axes_ : array of shape (n_axes, n_features) or None
        The orthogonal axes of the PCA, scaled so that each has the deviation ``pca_scale``.

    See Also
    --------
    SREMDKernel, MixtureDistance : The steps that can follow this one.

    References
    ----------
    P. Li, Q. Wang and L. Zhang, "A Novel Earth Mover's Distance Methodology for Image Matching with
    Gaussian Mixture Models", ICCV 2013.

    Examples
    --------
    The descriptors of this one image form two clusters, and ``"mdl"`` finds both.

    >>> import numpy as np
    >>> from skl2emg import MixtureExtractor
    >>> descriptors = np.random.default_rng(0).normal(size=(600, 2))
    >>> descriptors[300:] += 9
    >>> MixtureExtractor("mdl").fit_transform([descriptors])
    [Mixture(2 components, 2 features)]
    """

    pca_mean_: FloatArray | None
    pca_axes_: FloatArray | None
    n_descriptor_features_: int
    seed_: int
    _rules: ClassVar = {
        "n_components": integer(1) | one_of("mdl"),
        "covariance_type": one_of("full", "diag"),
        "shrinkage": between(0, 1),
        "pca_components": integer(1) | one_of("auto", None),
        "pca_scale": POSITIVE,
        "reg_covar": POSITIVE | NONE,
        "max_components": integer(1),
        "max_descriptors": integer(1) | one_of("auto", None),
        "max_iter": integer(1),
        "tol": between(0, np.inf),
        "random_state": SEED,
        **RUN_RULES,
    }

    def __init__(
        self,
        n_components: int | str = "mdl",
        *,
        covariance_type: str = "full",
        shrinkage: float = 0.5,
        pca_components: int | str | None = "auto",
        pca_scale: float = 0.5,
        reg_covar: float | None = None,
        max_components: int = 4,
        max_descriptors: int | str | None = "auto",
        max_iter: int = 50,
        tol: float = 1e-4,
        random_state: Any = 0,
        n_jobs: int | None = None,
        memory: Any = None,
        verbose: int = 0,
        device: str = "cpu",
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.shrinkage = shrinkage
        self.pca_components = pca_components
        self.pca_scale = pca_scale
        self.reg_covar = reg_covar
        self.max_components = max_components
        self.max_descriptors = max_descriptors
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.memory = memory
        self.verbose = verbose
        self.device = device

    def _fitted_attributes(
        self, n_features: int, seed: int, pca: tuple[FloatArray, FloatArray, FloatArray] | None
    ) -> dict[str, Any]:
        """Return what a fit learns, given the PCA's mean, axes and variances."""
        attributes = {"n_descriptor_features_": n_features, "seed_": seed}
        if pca is None:
            return attributes | {"pca_mean_": None, "pca_axes_": None}
        mean, axes, variances = pca
        whitening = axes * self.pca_scale / np.sqrt(variances)[:, None]
        return attributes | {"pca_mean_": mean, "pca_axes_": whitening}

    def _plan_fit(self, items: list[Item]) -> Plan:
        n_features = items[0].count_features()
        seed = draw_seed(self.random_state)
        conclude = partial(self._fitted_attributes, n_features, seed)
        n_kept = self.pca_components
        if isinstance(n_kept, str):
            n_kept = min(n_features, _MAX_WHITENED) if n_features > _MAX_UNWHITENED else None
        if n_kept is None:
            return Plan([], lambda: conclude(None))
        return plan_axes(items, n_kept, _PCA_SAMPLE, seed, self._executor()).then(conclude)

    def _fits_one_gaussian(self) -> bool:
        size = self.max_components if self.n_components == "mdl" else self.n_components
        return size == 1 and self.covariance_type == "full"

    def _gaussian_projector(self) -> Callable[[Mixture], Mixture]:
        """Return the map from a Gaussian of whole descriptors to this step's output."""
        projection = self._projection()
        assert projection is not None
        return partial(_project_gaussian, projection, self._em_settings().reg_covar)

    def _projection(self) -> Projection | None:
        return None if self.pca_mean_ is None else Projection(self.pca_mean_, self.pca_axes_)

    def _em_settings(self) -> EMSettings:
        default_reg = _REG_WITHOUT_PCA if self.pca_axes_ is None else _REG_SHARE * self.pca_scale**2
        return EMSettings(
            n_components=self.max_components
            if isinstance(self.n_components, str)
            else self.n_components,
            mdl=self.n_components == "mdl",
            diagonal=self.covariance_type == "diag",
            reg_covar=self.reg_covar or default_reg,
            max_iter=self.max_iter,
            tol=self.tol,
            shrinkage=self.shrinkage,
        )

    def _sample_size(self, settings: EMSettings) -> int | None:
        if not isinstance(self.max_descriptors, str):
            return self.max_descriptors
        n_features = self.n_descriptor_features_ if self.pca_axes_ is None else len(self.pca_axes_)
        if self.pca_components == "auto":
            n_features = min(n_features, _MAX_SAMPLED_AXES)
        per_component = count_parameters(n_features, settings.diagonal)
        if settings.mdl:
            return max(_MDL_SAMPLE_PER_PARAMETER * per_component, _MIN_SAMPLE)
        return max(_SAMPLE_PER_PARAMETER * settings.n_components * per_component, _MIN_SAMPLE)

    def _plan_transform(self, X: Any) -> Plan:
        check_is_fitted(self)
        self._validate()
        settings = self._em_settings()
        items = as_items(X, self)
        size = self._sample_size(settings)
        n_features = self.n_descriptor_features_
        has_pca = self.pca_axes_ is not None
        if has_pca and self._fits_one_gaussian() and n_features <= _MAX_UNPROJECTED:
            return plan_gaussians(items, size, self.seed_, n_features, self._gaussian_projector())
        reduction = _FitMixture(size, self.seed_, n_features, self._projection(), settings)
        return plan_reduction(items, reduction).then(ItemList)

    def transform(self, X: Any) -> ItemList:
        """Compute the descriptors of each image, and fit a mixture to them.

        Parameters
        ----------
        X : list of Descriptors, FeatureMap or arrays
            One entry for each image, usually the output of the step before. An array has the shape
            (n_descriptors, n_features) or (height, width, n_features).

        Returns
        -------
        list of Mixture
            One for each image.
        """
        return self._reduce(X)

    def segment(self, descriptors: Item, mixture: Mixture | None = None) -> IntArray:
        """Find which component of an image's mixture each pixel belongs to.

        Parameters
        ----------
        descriptors : Descriptors or FeatureMap
            The entry of one image in the output of the step before.
        mixture : Mixture, optional
            The mixture of that image, if you already have it. By default it is fitted here.

        Returns
        -------
        array of int of shape (height, width)
            For each pixel, the likeliest component of the descriptor that lies nearest to it.
        """
        check_is_fitted(self)
        items = as_items([descriptors], self)
        stage = _LikeliestComponent(self._projection(), mixture or self.transform(items)[0])
        [cells] = self._executor().map(extend(items, (stage,)), np.int64, fill=-1)
        image_shape = items[0].source.header.shape
        labels = np.full(image_shape, -1)
        # Where cells of several levels lie on one pixel, the first level is written last.
        for grid, level in zip(cells.grids[::-1], cells.levels()[::-1]):
            pixels = np.ix_(*grid.nearest_pixels(image_shape))
            labels[pixels] = np.where(level[..., 0] < 0, labels[pixels], level[..., 0])
        nearest = distance_transform_edt(labels < 0, return_distances=False, return_indices=True)
        return labels[tuple(nearest)]

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "shrinkage" not in state:  # Saved by 0.2.0 or before, when "auto" kept other dimensions.
            state = state | {"shrinkage": 0.0}
            if state["pca_components"] == "auto" and "pca_axes_" in state:
                axes = state["pca_axes_"]
                state["pca_components"] = None if axes is None else len(axes)
        super().__setstate__(state)
