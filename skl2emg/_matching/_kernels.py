"""Kernels from distances."""

from typing import Any, Self

import numpy as np
from scipy.linalg import eigh, lapack
from sklearn.base import clone
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from skl2emg._compute import Array
from skl2emg._engine import ArrayStep, check_fits, single_threaded
from skl2emg._matching._distance import DEFAULT_LAM, MixtureStep
from skl2emg._mixtures import as_mixtures

DEFAULT_GAMMA = 2.0
# Eigenvalues of a kernel with a unit diagonal that are smaller than this are rounding error.
_ROUNDING = 1e-10
# Dividing by the root of a smaller eigenvalue than this share of the largest amplifies noise.
_MIN_LANDMARK_EIGENVALUE = 1e-6


def _negative_axes(kernel: Array) -> Array:
    """Return the eigenvectors of a symmetric kernel whose eigenvalues are negative."""
    check_fits(4 * kernel.nbytes, "Repairing this kernel", "Set psd=False, or use SREMDNystroem.")
    # A Cholesky factor, if there is one, proves at a tenth of the cost that there are none.
    if not lapack.dpotrf(kernel + _ROUNDING * np.eye(len(kernel)), overwrite_a=True)[1]:
        return np.empty((len(kernel), 0))
    values, vectors = eigh(kernel, driver="evd")
    return vectors[:, values < -_ROUNDING]


class _Exponential:
    """exp(-gamma D / scale), with its negative directions projected out of every row."""

    gamma: float
    psd: bool
    scale_: float
    negative_axes_: Array

    def _similarities(self, distances: Array) -> Array:
        return np.exp(distances * -self._rate)

    def _fit_kernel(self, scale: float, distances: Array | None) -> None:
        self.scale_, self._rate = scale, self.gamma / scale
        self.negative_axes_ = np.empty((self._n_features_out, 0))  # type: ignore[attr-defined]
        if self.psd:
            kernel = self._similarities(distances)
            self.negative_axes_ = _negative_axes((kernel + kernel.T) / 2)

    def _kernel(self, distances: Array) -> Array:
        kernel = self._similarities(distances)
        if self.negative_axes_.size:
            kernel -= (kernel @ self.negative_axes_) @ self.negative_axes_.T
        # The training kernel is now symmetric but for rounding.
        if len(kernel) == kernel.shape[1] and np.abs(kernel - kernel.T).max() < _ROUNDING:
            return (kernel + kernel.T) / 2
        return kernel


class ExponentialKernel(_Exponential, ArrayStep):
    """Turn any matrix of distances to the training set into the kernel exp(-gamma D / scale).

    Parameters
    ----------
    gamma : float, default=2.0
        How fast the kernel falls, relative to ``scale_``.
    psd : bool, default=True
        Make the training kernel positive semidefinite, by projecting out the eigenvectors with
        negative eigenvalues. Test rows get the same projection.

    Attributes
    ----------
    scale_ : float
        The mean distance between two training items, or 1 if there is none.
    negative_axes_ : array of shape (n_training, n_negative)
        The eigenvectors that are projected out.

    Examples
    --------
    >>> from skl2emg import ExponentialKernel
    >>> ExponentialKernel(1.0).fit_transform([[0, 5], [5, 0]]).round(2)
    array([[1.  , 0.37],
           [0.37, 1.  ]])
    """

    def __init__(self, gamma: float = DEFAULT_GAMMA, *, psd: bool = True) -> None:
        self.gamma = gamma
        self.psd = psd

    def fit(self, X: Array, y: Any = None) -> Self:
        """Learn the scale and the repair from the (n_training, n_training) distances."""
        self._validate()
        distances = validate_data(self, X, dtype=float, ensure_non_negative=True)
        n = self._n_features_out = len(distances)
        if distances.shape != (n, n):
            raise ValueError(f"Training distances must be a square matrix; got {distances.shape}.")
        mean = (distances.sum() - distances.trace()) / max(n * (n - 1), 1)
        self._fit_kernel(mean or 1.0, distances)
        return self

    def transform(self, X: Array) -> Array:
        """Return the kernel for (n, n_training) distances."""
        check_is_fitted(self)
        return self._kernel(
            validate_data(self, X, dtype=float, ensure_non_negative=True, reset=False)
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = tags.input_tags.pairwise = True
        tags.input_tags.positive_only, tags.input_tags.allow_nan = True, False
        return tags


class SREMDKernel(_Exponential, MixtureStep):
    """The kernel exp(-gamma SR-EMD / scale) between mixtures and the training mixtures.

    As a transformer it goes before anything that takes ``kernel="precomputed"``. It is also a
    callable for ``SVC(kernel=...)``.

    Parameters
    ----------
    gamma : float, default=2.0
        How fast the kernel falls, relative to ``scale_``.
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
        gamma: float = DEFAULT_GAMMA,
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

    def _fit(self, X: Any, need_distances: bool) -> Array:
        self._fit_index(as_mixtures(X))
        distances = self._distances(self.mixtures_) if need_distances or self.psd else None
        with single_threaded:
            scale = self._index.typical_distance(distances)
        self._fit_kernel(scale, distances)
        return distances

    def fit(self, X: Any, y: Any = None) -> Self:
        """Keep a list of mixtures, and learn the scale and the repair."""
        self._fit(X, False)
        return self

    def transform(self, X: Any) -> Array:
        """Return the (n_mixtures, n_training) kernel of a list of mixtures."""
        return self._kernel(self._distances(self._queries(X)))

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """Fit, and return the training kernel, solving each pair once."""
        return self._kernel(self._fit(X, True))

    def __call__(self, X: Any, Y: Any = None) -> Array:
        """Return the kernel between two lists of mixtures, with Y's scale and no repair."""
        kernel = clone(self).set_params(psd=False)
        return np.asarray(
            kernel.fit_transform(X) if Y is None or Y is X else kernel.fit(Y).transform(X)
        )


class SREMDNystroem(MixtureStep):
    """Features whose inner products approximate `SREMDKernel`, from distances to a few landmarks.

    Time and memory are linear in the number of images, and a linear model can follow.

    Parameters
    ----------
    n_components : int, default=500
        The number of landmarks, drawn from the training mixtures, and of features.
    gamma, ground, theta, lam
        As in `SREMDKernel`.
    random_state : int, RandomState or None, default=0
        Seeds the choice of landmarks.
    n_jobs, memory, verbose
        See :ref:`running`.

    Attributes
    ----------
    mixtures_ : list of Mixture
        The landmarks.
    normalization_ : array of shape (n_components, n_components)
        The inverse square root of the positive part of the landmarks' kernel.

    Examples
    --------
    >>> from skl2emg import Mixture, SREMDNystroem
    >>> mixtures = [Mixture([1], [[mean]], [[1]]) for mean in range(50)]
    >>> SREMDNystroem(8).fit_transform(mixtures).shape
    (50, 8)
    """

    def __init__(
        self,
        n_components: int = 500,
        *,
        gamma: float = DEFAULT_GAMMA,
        ground: str | None = None,
        theta: float | None = None,
        lam: float = DEFAULT_LAM,
        random_state: Any = 0,
        n_jobs: int | None = None,
        memory: Any = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.gamma = gamma
        self.ground = ground
        self.theta = theta
        self.lam = lam
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.memory = memory
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Draw the landmarks from a list of mixtures."""
        self._validate()
        mixtures = as_mixtures(X)
        chosen = check_random_state(self.random_state).permutation(len(mixtures))[
            : self.n_components
        ]
        self._fit_index([mixtures[k] for k in np.sort(chosen)])
        distances = self._distances(self.mixtures_)
        self.scale_ = self._index.typical_distance(distances)
        self._rate = self.gamma / self.scale_
        values, vectors = np.linalg.eigh(np.exp(-self._rate * distances))
        # An indefinite kernel's small positive eigenvalues are as much noise as its negative ones.
        kept = values > max(_MIN_LANDMARK_EIGENVALUE * values[-1], -values[0])
        self.normalization_ = (vectors[:, kept] / np.sqrt(values[kept])) @ vectors[:, kept].T
        return self

    def transform(self, X: Any) -> Array:
        """Return the (n_mixtures, n_components) features of a list of mixtures."""
        distances = self._distances(self._queries(X))
        return np.exp(-self._rate * distances) @ self.normalization_
