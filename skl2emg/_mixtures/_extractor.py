"""One Gaussian mixture for each image."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.ndimage import distance_transform_edt
from sklearn.utils.validation import check_is_fitted

from skl2emg._compute import Array
from skl2emg._engine import (
    NONE,
    POSITIVE,
    Item,
    ItemList,
    ListStep,
    Reader,
    Sample,
    as_items,
    draw_seed,
    integer,
    labelled,
    one_of,
    sample_axes,
    single_threaded,
)
from skl2emg._mixtures._fitting import EMSettings, count_parameters, fit_mixture, log_densities
from skl2emg._mixtures._mixture import Mixture
from skl2emg._numerics import centred

# Full covariances of more dimensions than this need more descriptors than an image has.
_WIDE, _REDUCED = 40, 20
_PCA_SAMPLE = 20_000
# The default sample has this many descriptors for each parameter of the mixture.
_SAMPLE_PER_PARAMETER, _MDL_SAMPLE_PER_PARAMETER, _MIN_SAMPLE = 24, 6, 1000
_REG_SHARE, _REG_WITHOUT_PCA = 0.05, 1e-6
_MAX_UNPROJECTED, _UNPROJECTED_AT_ONCE = 256, 512


@dataclass(frozen=True)
class _Summarise(Sample):
    """Sample an image's descriptors, project them, and fit their mixture."""

    mean: Array | None
    axes: Array | None
    settings: EMSettings

    def project(self, points: Array) -> Array:
        return points if self.axes is None else centred(points, self.mean) @ self.axes

    def visit(self, reader: Reader, index: int) -> Iterator[Array]:
        return map(self.project, super().visit(reader, index))

    def finish(self, reader: Reader, values: Iterator[Array]) -> Mixture:
        rng = np.random.default_rng(self.seed)
        return fit_mixture(super().finish(reader, values), self.settings, rng)


class MixtureExtractor(ListStep):
    """Fit a Gaussian mixture to each image's descriptors: from `Descriptors` to `Mixture` objects.

    This is the step that does the work of all those before it.

    Parameters
    ----------
    n_components : int or "mdl", default="mdl"
        The components of each mixture; those that end up empty are dropped. ``"mdl"`` starts from
        ``max_components``, merges them one by one, and keeps the shortest description length.
    covariance_type : {"full", "diag"}, default="full"
        The form of the components' covariances.
    pca_components : int, "auto" or None, default="auto"
        The dimensions that one whitening PCA, learned by `fit`, reduces all images to. ``"auto"``
        reduces descriptors of more than 40 dimensions to 20, and leaves others alone.
    pca_scale : float, default=0.25
        The standard deviation of each whitened dimension. d(M) weighs means against covariances
        by their units: about 0.1 suits uniform textures, and 1 suits photographs.
    reg_covar : float, optional
        Added to every variance. The default is ``0.05 * pca_scale**2``, or 1e-6 without a PCA.
    max_components : int, default=5
        Where ``"mdl"`` starts.
    max_descriptors : int, "auto" or None, default="auto"
        How many of each image's descriptors to sample, or None for all. ``"auto"`` takes 24 for
        each parameter of the mixture, and at least 1,000. For ``"mdl"`` it takes six for each
        parameter of one component, because overlapping patches say less than their number suggests.
    max_iter : int, default=50
        The most EM steps.
    tol : float, default=1e-4
        EM stops when a step gains less than this, in nats per descriptor and dimension. For
        ``"mdl"`` it stops at ten times this.
    random_state : int, RandomState or None, default=0
        Gives one seed, which every image's sample and start use.
    n_jobs, memory, verbose, device
        See :ref:`running`.

    Attributes
    ----------
    pca_mean_ : array of shape (D,) or None
        The PCA maps x to ``pca_axes_ @ (x - pca_mean_)``.
    pca_axes_ : array of shape (n, D) or None
        Orthogonal axes, scaled to whiten.

    Examples
    --------
    >>> import numpy as np
    >>> from skl2emg import MixtureExtractor
    >>> points = np.random.default_rng(0).normal(size=(600, 2)) + np.repeat([[0], [9]], 300, axis=0)
    >>> MixtureExtractor("mdl").fit_transform([points])
    [Mixture(2 components, 2 features)]
    """

    pca_mean_: Array
    pca_axes_: Array
    _rules: ClassVar = {
        "n_components": integer(1) | one_of("mdl"),
        "pca_components": integer(1) | one_of("auto", None),
        "max_components": integer(1),
        "max_descriptors": integer(1) | one_of("auto", None),
        "pca_scale": POSITIVE,
        "reg_covar": POSITIVE | NONE,
    }

    def __init__(
        self,
        n_components: int | str = "mdl",
        *,
        covariance_type: str = "full",
        pca_components: int | str | None = "auto",
        pca_scale: float = 0.25,
        reg_covar: float | None = None,
        max_components: int = 5,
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

    def _items(self, X: Any) -> list[Item]:
        self._validate()
        return as_items(X, self, self._executor(), descriptors=True)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the PCA, if there is one.

        Parameters
        ----------
        X : list
            For each image, `Descriptors`, a `FeatureMap`, or an (N, D) or (height, width, D) array.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted step.
        """
        items = self._items(X)
        self.n_descriptor_features_ = items[0].open().n_features
        self.seed_ = draw_seed(self.random_state)
        n_kept: Any = self.pca_components
        if n_kept == "auto":
            n_kept = _REDUCED if self.n_descriptor_features_ > _WIDE else None
        self.pca_mean_ = self.pca_axes_ = None
        if n_kept is not None:
            self.pca_mean_, axes, variances = sample_axes(
                items, n_kept, _PCA_SAMPLE, self.seed_, self._executor()
            )
            self.pca_axes_ = axes * self.pca_scale / np.sqrt(variances)[:, None]
        return self

    def _reduction(self) -> _Summarise:
        check_is_fitted(self)
        mdl, diagonal = self.n_components == "mdl", self.covariance_type == "diag"
        n_components: Any = self.max_components if mdl else self.n_components
        axes = None if self.pca_axes_ is None else self.pca_axes_.T.astype(np.float32)
        size: Any = self.max_descriptors
        if size == "auto":
            each = count_parameters(
                self.n_descriptor_features_ if axes is None else axes.shape[1], diagonal
            )
            per_parameter = (
                _MDL_SAMPLE_PER_PARAMETER if mdl else _SAMPLE_PER_PARAMETER * n_components
            )
            size = max(_MIN_SAMPLE, per_parameter * each)
        default_reg = _REG_WITHOUT_PCA if axes is None else _REG_SHARE * self.pca_scale**2
        settings = EMSettings(
            n_components, mdl, diagonal, self.reg_covar or default_reg, self.max_iter, self.tol
        )
        return _Summarise(
            size, self.seed_, self.n_descriptor_features_, self.pca_mean_, axes, settings
        )

    def transform(self, X: Any) -> ItemList:
        """Return one `Mixture` for each entry of a list like `fit`'s."""
        job, items, executor = self._reduction(), self._items(X), self._executor()
        one_full = job.settings.n_components == 1 and not job.settings.diagonal
        if job.axes is None or not one_full or job.n_features > _MAX_UNPROJECTED:
            return ItemList(executor.reduce(items, job))
        # One Gaussian can be projected afterwards, and then every fold shares it through memory.
        unprojected = replace(
            job, mean=None, axes=None, settings=job.settings._replace(reg_covar=0.0)
        )
        axes, ridge = self.pca_axes_, job.settings.reg_covar * np.eye(len(self.pca_axes_))

        def project(raw: Mixture) -> Mixture:
            return Mixture(
                [1], (raw.means - self.pca_mean_) @ axes.T, axes @ raw.covariances @ axes.T + ridge
            )

        parts = [
            items[k : k + _UNPROJECTED_AT_ONCE] for k in range(0, len(items), _UNPROJECTED_AT_ONCE)
        ]
        with single_threaded:
            return ItemList(
                project(raw) for part in parts for raw in executor.reduce(part, unprojected)
            )

    def segment(self, descriptors: Item, mixture: Mixture | None = None) -> Array:
        """Say which component of an image's mixture covers each pixel.

        Parameters
        ----------
        descriptors : Descriptors or FeatureMap
            One image's item.
        mixture : Mixture, optional
            The image's mixture, if it is at hand.

        Returns
        -------
        array of int, of the image's (height, width)
            The likeliest component of the descriptor nearest to each pixel.
        """
        [item], project = self._items([descriptors]), self._reduction().project
        mixture, reader = mixture or self.transform([item])[0], item.open()
        rows, columns = np.rint(reader.places()[:, :2]).astype(int).T
        labels = np.empty(reader.starts()[-1], int)
        for window in map(reader.restrict, reader.windows()):
            for batch, numbers in labelled(reader, window, reader.numbers(window)):
                labels[numbers] = log_densities(mixture, project(batch)).argmax(axis=0)
        image = np.full(reader.image_shape or (), -1)
        image[rows[::-1], columns[::-1]] = labels[reader.listed()][::-1]
        return image[
            tuple(distance_transform_edt(image < 0, return_distances=False, return_indices=True))
        ]
