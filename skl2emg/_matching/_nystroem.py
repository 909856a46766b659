"""Features that approximate the SR-EMD kernel."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import check_random_state

from skl2emg._compute import FloatArray
from skl2emg._engine import SEED, integer, with_shared_parameters
from skl2emg._matching._distance import DEFAULT_LAM, MixtureStep
from skl2emg._matching._exponential import (
    GAMMA_RULE,
    Typicality,
    choose_profile,
    learn_typicality,
)
from skl2emg._mixtures import as_mixtures

# Dividing by the root of a smaller eigenvalue than this share of the largest amplifies noise.
_MIN_EIGENVALUE_SHARE = 1e-6
# Their product outweighs the kernel's unit diagonal. Linear solvers are slow on a feature that is
# far larger than the rest, so the level is lower than in the exact kernel.
_TYPICALITY_LEVEL = 5.0
_TYPICALITY_SLOPE = 0.5


def _inverse_root(kernel: FloatArray) -> FloatArray:
    """Return the inverse square root of the positive part of a symmetric matrix."""
    values, vectors = np.linalg.eigh(kernel)
    # An indefinite kernel's small positive eigenvalues are as much noise as its negative ones.
    kept = values > max(_MIN_EIGENVALUE_SHARE * values[-1], -values[0])
    return (vectors[:, kept] / np.sqrt(values[kept])) @ vectors[:, kept].T


@with_shared_parameters
class SREMDNystroem(MixtureStep):
    """Approximate `SREMDKernel` by ordinary feature vectors, for large training sets.

    The exact kernel compares every image with every training image. This step compares it only with
    a random sample of the training images, called landmarks, so time and memory are linear in the
    number of images. The inner product of two output rows approximates the kernel, so follow this
    step with a linear model such as ``LinearSVC``.

    The step takes a list of `Mixture`, and returns one row for each.

    Parameters
    ----------
    n_components : int, default=500
        The number of landmarks, each of which gives one feature. A smaller training set gives
        fewer. Before a one-class SVM, the last feature says instead how typical the image is.
    gamma : float, "auto" or "one-class", default="auto"
        How fast the similarity falls with distance, as in `SREMDKernel`.
    ground, theta, lam
        See :doc:`/guide/kernels`.
    random_state : int, RandomState or None, default=0
        Seeds the choice of landmarks.
    n_jobs, memory, verbose
        See :ref:`running`.

    Attributes
    ----------
    mixtures_ : list of Mixture
        The landmarks.
    normalization_ : array of shape (n_landmarks, n_landmarks)
        The matrix that maps the similarities ``exp(-gamma * D / scale_)`` to features. It is the
        inverse square root of the positive part of those similarities among the landmarks. Where
        ``gamma="auto"`` multiplies the kernel by a factor, it includes the root of that factor.
    scale_ : float
        The mean distance among up to 32 of the landmarks.

    See Also
    --------
    SREMDKernel : The exact kernel.

    References
    ----------
    Williams and Seeger, "Using the Nystroem Method to Speed Up Kernel Machines", NIPS 2000.

    Examples
    --------
    >>> from skl2emg import Mixture, SREMDNystroem
    >>> mixtures = [Mixture([1], [[mean]], [[1]]) for mean in range(50)]
    >>> SREMDNystroem(8).fit_transform(mixtures).shape
    (50, 8)
    """

    _rules: ClassVar = {"n_components": integer(1), "gamma": GAMMA_RULE, "random_state": SEED}
    _defaults_of_older_releases: ClassVar = {"_typicality": None}

    normalization_: FloatArray
    scale_: float
    _rate: float
    _typicality: tuple[Any, ...] | None

    def __init__(
        self,
        n_components: int = 500,
        *,
        gamma: float | str = "auto",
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
        """Draw the landmarks from the training mixtures, and compare them with each other.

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
        mixtures = as_mixtures(X)
        profile = choose_profile(self)
        # The typicality takes the place of one landmark.
        n_landmarks = max(self.n_components - profile.one_class, 1)
        chosen = check_random_state(self.random_state).permutation(len(mixtures))[:n_landmarks]
        index = self._new_index([mixtures[k] for k in np.sort(chosen)])

        distances = index.distances(index.mixtures, self._executor())
        scale = index.typical_distance(distances)
        rate = profile.gamma / scale
        typicality = None
        if profile.one_class:
            typicality = learn_typicality(
                distances, np.arange(len(chosen)), scale, _TYPICALITY_LEVEL, _TYPICALITY_SLOPE
            )
        return self._adopt(
            index,
            scale_=scale,
            normalization_=np.sqrt(profile.height) * _inverse_root(np.exp(-rate * distances)),
            _rate=rate,
            _typicality=None if typicality is None else tuple(typicality),
            _n_features_out=len(chosen) + (typicality is not None),
        )

    def transform(self, X: Any) -> FloatArray:
        """Turn mixtures into feature vectors, by comparing them with the landmarks.

        Parameters
        ----------
        X : list of Mixture or fitted GaussianMixture
            One mixture for each image, as `MixtureExtractor` returns them.

        Returns
        -------
        array of shape (n_mixtures, n_features)
            One row for each mixture, with at most ``n_components`` features.
        """
        distances = self._distances(X)
        features = np.exp(-self._rate * distances) @ self.normalization_
        if self._typicality is None:
            return features
        return np.column_stack([features, Typicality(*self._typicality)(distances)])
