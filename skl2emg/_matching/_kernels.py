"""Kernels from distances."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from skl2emg._compute import FloatArray, IntArray
from skl2emg._engine import FLAG, ArrayStep
from skl2emg._matching._distance import DEFAULT_LAM, MixtureStep
from skl2emg._matching._exponential import (
    GAMMA_RULE,
    N_REFERENCES,
    Profile,
    Typicality,
    choose_profile,
    learn_typicality,
    negative_axes,
    repaired,
    resolve_gamma,
)
from skl2emg._matching._index import MixtureIndex
from skl2emg._matching._next_step import check_next_takes_kernel
from skl2emg._mixtures import as_mixtures

# Their product, 3, outweighs the unit diagonal. The slope's square is negligible, and the level's
# square still leaves four decimals in the float32 that libsvm keeps kernels in.
_TYPICALITY_LEVEL = 50.0
_TYPICALITY_SLOPE = 0.06


class _Exponential:
    """What the two kernels share, once they have distances."""

    _rules: ClassVar = {"gamma": GAMMA_RULE, "psd": FLAG}
    _defaults_of_older_releases: ClassVar = {"_height": 1.0, "_typicality": None}

    psd: bool
    scale_: float
    negative_axes_: FloatArray
    _rate: float
    _height: float
    _typicality: tuple[Any, ...] | None
    _training_typicality: FloatArray

    def _learn_profile(
        self, profile: Profile, scale: float, n_training: int, distances: FloatArray | None
    ) -> dict[str, Any]:
        """Return the fitted attributes. Only the repair needs the training distances."""
        rate = profile.gamma / scale
        axes: FloatArray = np.empty((n_training, 0))
        if self.psd and distances is not None:
            kernel = np.exp(distances * -rate)
            axes = negative_axes((kernel + kernel.T) / 2)
        return {
            "scale_": scale,
            "negative_axes_": axes,
            "_rate": rate,
            "_height": profile.height,
            "_typicality": None,
        }

    @staticmethod
    def _learn_typicality(
        to_references: FloatArray, references: IntArray, scale: float
    ) -> dict[str, Any]:
        """Return the further fitted attributes of a kernel for one class."""
        typicality = learn_typicality(
            to_references, references, scale, _TYPICALITY_LEVEL, _TYPICALITY_SLOPE
        )
        if typicality is None:
            return {}
        # A plain tuple, because a saved model names only public classes.
        return {"_typicality": tuple(typicality), "_training_typicality": typicality(to_references)}

    def _kernel(self, distances: FloatArray) -> FloatArray:
        exponents = distances * -self._rate
        kernel = repaired(np.exp(exponents, out=exponents), self.negative_axes_)
        if self._height != 1:
            kernel *= self._height
        if self._typicality is not None:
            typicality = Typicality(*self._typicality)
            feature = typicality(distances[:, typicality.references])
            kernel += np.outer(feature, self._training_typicality)
        return kernel


class ExponentialKernel(_Exponential, ArrayStep):
    """Turn any matrix of distances to the training set into the kernel exp(-gamma D / scale).

    Parameters
    ----------
    gamma : float, "auto" or "one-class", default="auto"
        How fast the kernel falls, relative to ``scale_``. A number gives exactly the formula.
        ``"auto"`` is 2, with two exceptions that :ref:`auto-gamma` explains. Before a classifier
        the kernel is wider and higher, so that SVC fits even rare classes at its default ``C``.
        Before ``OneClassSVM`` it is ``"one-class"``, with a term that makes that flag about ``nu``
        of new good images.
    psd : bool, default=True
        Make the training kernel positive semidefinite, by projecting out the eigenvectors with
        negative eigenvalues. Test rows get the same projection.

    Attributes
    ----------
    scale_ : float
        The mean distance between two training items, or 1 if there is none.
    negative_axes_ : array of shape (n_training, n_negative)
        The eigenvectors that are projected out.

    See Also
    --------
    MixtureDistance : Gives distances by several measures.
    SREMDKernel : Both steps in one, for SR-EMD.

    Examples
    --------
    >>> from skl2emg import ExponentialKernel
    >>> ExponentialKernel(1.0).fit_transform([[0, 5], [5, 0]]).round(2)
    array([[1.  , 0.37],
           [0.37, 1.  ]])
    """

    # How scikit-learn's estimators say that they take distances.
    metric: ClassVar = "precomputed"

    def __init__(self, gamma: float | str = "auto", *, psd: bool = True) -> None:
        self.gamma = gamma
        self.psd = psd

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Learn the scale and the repair.

        Parameters
        ----------
        X : array of shape (n_training, n_training)
            The distances among the training items.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted step.
        """
        self._validate()
        check_next_takes_kernel(self)
        distances = _as_training_distances(X, self)
        n_training = len(distances)
        n_pairs = max(n_training * (n_training - 1), 1)
        scale = (distances.sum() - distances.trace()) / n_pairs or 1.0

        profile = choose_profile(self)
        fitted = self._learn_profile(profile, scale, n_training, distances)
        if profile.one_class:
            references = np.unique(np.linspace(0, n_training - 1, N_REFERENCES).astype(int))
            fitted |= self._learn_typicality(distances[:, references], references, scale)
        # Nothing is set before here, so that a failed fit leaves the old model.
        validate_data(self, X, skip_check_array=True)
        self.__dict__.update(fitted, _n_features_out=n_training)
        return self

    def transform(self, X: ArrayLike) -> FloatArray:
        """Turn distances into similarities.

        Parameters
        ----------
        X : array of shape (n_items, n_training)
            The distances to the training items.

        Returns
        -------
        array of shape (n_items, n_training)
            The kernel.
        """
        check_is_fitted(self)
        distances = validate_data(self, X, dtype=float, ensure_non_negative=True, reset=False)
        return self._kernel(distances)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = True
        tags.input_tags.pairwise = True
        tags.input_tags.positive_only = True
        tags.input_tags.allow_nan = False
        return tags


def _as_training_distances(X: ArrayLike, step: ExponentialKernel) -> FloatArray:
    distances = check_array(
        X, dtype=float, ensure_non_negative=True, estimator=step, input_name="X"
    )
    if distances.shape[0] != distances.shape[1]:
        raise ValueError(f"Training distances must be a square matrix; got {distances.shape}.")
    if len(distances) > 1 and (distances.argmax(axis=1) == np.arange(len(distances))).all():
        raise ValueError(
            "Every item is farthest from itself, so this is a kernel already. ExponentialKernel "
            "takes distances, such as those of MixtureDistance."
        )
    return distances


class SREMDKernel(_Exponential, MixtureStep):
    """The kernel exp(-gamma SR-EMD / scale) between mixtures and the training mixtures.

    As a transformer it goes before anything that takes ``kernel="precomputed"``. It is also a
    callable for ``SVC(kernel=...)``.

    Parameters
    ----------
    gamma : float, "auto" or "one-class", default="auto"
        As in `ExponentialKernel`: a number gives exactly the formula, and ``"auto"`` suits the
        kernel to the model that follows.
    ground, theta, lam
        As in `MixtureDistance`.
    psd : bool, default=True
        As in `ExponentialKernel`.
    n_jobs, memory, verbose
        See :ref:`running`.

    Attributes
    ----------
    scale_ : float
        The mean distance among up to 32 training mixtures, which are spread over the set. For one
        mixture, or identical ones, it is ``cost_scale_``.
    mixtures_, metric_, cost_scale_, negative_axes_
        As in `MixtureDistance` and `ExponentialKernel`.

    See Also
    --------
    MixtureDistance : Distances, for nearest neighbours.
    SREMDNystroem : An approximation in linear time.

    References
    ----------
    Li, Wang and Zhang, "A Novel Earth Mover's Distance Methodology for Image Matching with
    Gaussian Mixture Models", ICCV 2013.

    Examples
    --------
    >>> from sklearn.svm import SVC
    >>> from skl2emg import Mixture, SREMDKernel
    >>> mixtures = [Mixture([1], [[mean]], [[1]]) for mean in (0, 1, 8, 9)]
    >>> model = SVC(kernel=SREMDKernel(gamma=2.0)).fit(mixtures, list("aabb"))
    >>> model.predict(mixtures[1:3]).tolist()
    ['a', 'b']
    """

    def __init__(
        self,
        gamma: float | str = "auto",
        *,
        ground: str | None = None,
        theta: float | None = None,
        lam: float = DEFAULT_LAM,
        psd: bool = True,
        n_jobs: int | None = None,
        memory: Any = None,
        verbose: int = 0,
    ) -> None:
        self.gamma = gamma
        self.ground = ground
        self.theta = theta
        self.lam = lam
        self.psd = psd
        self.n_jobs = n_jobs
        self.memory = memory
        self.verbose = verbose

    def _fit(self, index: MixtureIndex, distances: FloatArray | None) -> Self:
        """Fit, with the distances among the training mixtures if they are at hand."""
        scale = index.typical_distance(distances)
        profile = choose_profile(self)
        fitted = self._learn_profile(profile, scale, len(index.mixtures), distances)
        if profile.one_class:
            references = index.spread_out(N_REFERENCES)
            if distances is None:
                chosen = [index.mixtures[reference] for reference in references]
                to_references = index.distances(chosen, self._executor()).T
            else:
                to_references = distances[:, references]
            fitted |= self._learn_typicality(to_references, references, scale)
        return self._adopt(index, **fitted)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Keep the training mixtures, and learn the scale and the repair.

        Parameters
        ----------
        X : list of Mixture or fitted GaussianMixture
            One for each image.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted step.
        """
        self._validate()
        index = self._new_index(as_mixtures(X))
        distances = index.distances(index.mixtures, self._executor()) if self.psd else None
        return self._fit(index, distances)

    def transform(self, X: Any) -> FloatArray:
        """Measure the similarities to the training mixtures.

        Parameters
        ----------
        X : list of Mixture or fitted GaussianMixture
            One for each image.

        Returns
        -------
        array of shape (n_mixtures, n_training)
            The kernel.
        """
        return self._kernel(self._distances(X))

    def fit_transform(self, X: Any, y: Any = None) -> FloatArray:
        """Fit, and return the training kernel, solving each pair once.

        Parameters
        ----------
        X, y
            As in `fit`.

        Returns
        -------
        array of shape (n_training, n_training)
            The kernel, which is exactly symmetric.
        """
        self._validate()
        check_next_takes_kernel(self)
        index = self._new_index(as_mixtures(X))
        distances = index.distances(index.mixtures, self._executor())
        return self._fit(index, distances)._kernel(distances)

    def __call__(self, X: Any, Y: Any = None) -> FloatArray:
        """Return the kernel between two lists of mixtures.

        It is not corrected for negative eigenvalues, and it sees no labels.

        Parameters
        ----------
        X : list of Mixture or fitted GaussianMixture
            The rows.
        Y : list of Mixture or fitted GaussianMixture, optional
            The columns, which give the scale. By default, X.

        Returns
        -------
        array of shape (len(X), len(Y))
            The kernel.
        """
        # No model is found after a copy, so as a classifier's callable it stays the plain formula.
        kernel = clone(self).set_params(gamma=resolve_gamma(self), psd=False)
        if Y is None or Y is X:
            return np.asarray(kernel.fit_transform(X))
        return np.asarray(kernel.fit(Y).transform(X))
