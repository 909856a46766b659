"""Kernels from distances."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from skl2emg._compute import FloatArray, IntArray
from skl2emg._engine import FLAG, ArrayStep, with_shared_parameters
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
    """Turn distances into similarities, for SVC and other kernel methods.

    The input is any matrix D of distances to the training items. The output is the kernel
    ``exp(-gamma * D / scale_)``, which suits a model with ``kernel="precomputed"``.

    Parameters
    ----------
    gamma : float, "auto" or "one-class", default="auto"
        How fast the similarity falls with distance. A number gives exactly the formula above.
        ``"auto"`` looks at the next step of the Pipeline, for the reasons in :ref:`auto-gamma`:

        - Before a classifier, it gives ``100 * exp(-0.2 * D / scale_)``, so that SVC fits even rare
          classes at its default ``C``.
        - Before ``OneClassSVM``, it is ``"one-class"``. That is a gamma of 2 with an added term,
          which makes the SVM flag a share of about ``nu`` of new good images.
        - Anywhere else, it is 2.
    psd : bool, default=True
        Correct the kernel for negative eigenvalues, which kernel methods do not expect. Their
        eigenvectors are projected out of the training kernel, which makes it positive semidefinite.
        The rows of new items get the same projection.

    Attributes
    ----------
    scale_ : float
        The mean distance between two training items. It is 1 if there is only one item, or if all
        the distances are 0.
    negative_axes_ : array of shape (n_training, n_negative)
        The eigenvectors that are projected out.

    See Also
    --------
    MixtureDistance : Gives distances between mixtures, by several measures.
    SREMDKernel : Measures SR-EMD and turns it into a kernel, in one step.

    Examples
    --------
    >>> from skl2emg import ExponentialKernel
    >>> ExponentialKernel(gamma=1.0).fit_transform([[0, 5], [5, 0]]).round(2)
    array([[1.  , 0.37],
           [0.37, 1.  ]])
    """

    # How scikit-learn's estimators say that they take distances.
    metric: ClassVar = "precomputed"

    def __init__(self, gamma: float | str = "auto", *, psd: bool = True) -> None:
        self.gamma = gamma
        self.psd = psd

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Learn the mean distance, and the correction for negative eigenvalues.

        Parameters
        ----------
        X : array of shape (n_training, n_training)
            The distances among the training items.
        y : None
            Ignored. It is accepted so that this works in a Pipeline.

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
            The similarity of each item to each training item.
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


@with_shared_parameters
class SREMDKernel(_Exponential, MixtureStep):
    """Measure the similarity of each mixture to each training mixture, for kernel methods.

    The similarity is ``exp(-gamma * D / scale_)``, where D is the sparse-representation Earth
    Mover's Distance (SR-EMD) that `MixtureDistance` describes. Time and memory grow with the square
    of the number of training images.

    In a Pipeline, put this step before any model that takes ``kernel="precomputed"``. You can also
    pass it as a callable, as in ``SVC(kernel=SREMDKernel())``. A kernel passed as a callable is not
    corrected for negative eigenvalues.

    Parameters
    ----------
    gamma : float, "auto" or "one-class", default="auto"
        How fast the similarity falls with distance. A number gives exactly the formula above.
        ``"auto"`` suits the kernel to the model that follows, and ``"one-class"`` suits it to
        ``OneClassSVM``. `ExponentialKernel` has the details.
    ground, theta, lam
        See :doc:`/guide/kernels`.
    psd : bool, default=True
        Correct the kernel for negative eigenvalues, as in `ExponentialKernel`.
    n_jobs, memory, verbose
        See :ref:`running`.

    Attributes
    ----------
    scale_ : float
        The mean distance among up to 32 training mixtures, which are spread over the training set.
        If there is only one mixture, or all are identical, it is ``cost_scale_``.
    mixtures_ : list of Mixture
        The training mixtures.
    metric_ : GroundDistance
        The ground distance in use.
    cost_scale_ : float
        The mean cost between two training components. ``lam`` is relative to it.
    negative_axes_ : array of shape (n_training, n_negative)
        The eigenvectors that ``psd`` projects out.

    See Also
    --------
    MixtureDistance : Gives the distances themselves, for nearest neighbours.
    SREMDNystroem : Approximates this kernel, in a time that is linear in the number of images.

    References
    ----------
    P. Li, Q. Wang and L. Zhang, "A Novel Earth Mover's Distance Methodology for Image Matching with
    Gaussian Mixture Models", ICCV 2013.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.svm import SVC
    >>> from skl2emg import Mixture, SREMDKernel
    >>> mixtures = [Mixture([1], [[mean]], [[1]]) for mean in (0, 1, 8, 9)]
    >>> model = make_pipeline(SREMDKernel(), SVC(kernel="precomputed"))
    >>> model = model.fit(mixtures, ["low", "low", "high", "high"])
    >>> model.predict([Mixture([1], [[0.5]], [[1]])]).tolist()
    ['low']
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
        """Store the training mixtures, and learn the scale and the correction of the kernel.

        Parameters
        ----------
        X : list of Mixture or fitted GaussianMixture
            One mixture for each image, as `MixtureExtractor` returns them.
        y : None
            Ignored. It is accepted so that this works in a Pipeline.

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
            One mixture for each image, as `MixtureExtractor` returns them.

        Returns
        -------
        array of shape (n_mixtures, n_training)
            The similarity of each mixture to each training mixture.
        """
        return self._kernel(self._distances(X))

    def fit_transform(self, X: Any, y: Any = None) -> FloatArray:
        """Fit, and measure the similarities among the training mixtures.

        Each pair is measured only once, so this is faster than `fit` followed by `transform`.

        Parameters
        ----------
        X : list of Mixture or fitted GaussianMixture
            One mixture for each image, as `MixtureExtractor` returns them.
        y : None
            Ignored. It is accepted so that this works in a Pipeline.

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
        """Measure the similarities between two lists of mixtures, without a fit.

        This is what ``SVC(kernel=SREMDKernel())`` calls. The result is not corrected for negative
        eigenvalues. ``gamma="auto"`` is not adapted to a classifier here, so raise the classifier's
        ``C``, or use this kernel as a step of a Pipeline.

        Parameters
        ----------
        X : list of Mixture or fitted GaussianMixture
            One mixture for each row.
        Y : list of Mixture or fitted GaussianMixture, optional
            One mixture for each column. The scale of the kernel is learned from these. By default
            they are X.

        Returns
        -------
        array of shape (len(X), len(Y))
            The similarity of each mixture of X to each mixture of Y.
        """
        # No model is found after a copy, so as a classifier's callable it stays the plain formula.
        kernel = clone(self).set_params(gamma=resolve_gamma(self), psd=False)
        if Y is None or Y is X:
            return np.asarray(kernel.fit_transform(X))
        return np.asarray(kernel.fit(Y).transform(X))
