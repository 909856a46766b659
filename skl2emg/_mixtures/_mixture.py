"""The `Mixture` value, and the check that every step on mixtures starts with."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from skl2emg._compute import FloatArray, IntArray
from skl2emg._numerics import check_gaussians, full_covariances, lower_factor
from skl2emg.geometry import GroundDistance

if TYPE_CHECKING:
    from sklearn.mixture import GaussianMixture

# Checking this many together is as quick as checking all, and bounds the copy that it takes.
_MIXTURES_PER_CHECK = 64


@dataclass(eq=False, repr=False)
class Mixture:
    """A Gaussian mixture that summarises the descriptors of one image.

    Each component is a Gaussian that stands for one kind of patch, and its weight is the share of
    the image that it covers. `MixtureExtractor` returns these objects, and you can also make your
    own.

    The arrays are copied as float64, and are attributes of the same names. They are checked by the
    step that receives the mixture, so that an error can say which mixture of a list is wrong.

    Parameters
    ----------
    weights : array of shape (n_components,)
        The weight of each component, which must not be negative. Distances scale the weights to sum
        to 1.
    means : array of shape (n_components, n_features)
        The mean of each component.
    covariances : array of shape (n_components, n_features, n_features)
        The positive definite covariance of each component. An array of shape
        (n_components, n_features) gives the variances of diagonal covariances.
    metric : GroundDistance, optional
        The distance between components that the next step is to use. `SREMDMetricLearner` sets it.

    See Also
    --------
    MixtureExtractor : Fits one mixture to each image's descriptors.
    MixtureDistance : Compares mixtures.

    Examples
    --------
    >>> from skl2emg import Mixture
    >>> Mixture([0.25, 0.75], [[0, 0, 0], [1, 2, 3]], [[1, 1, 1], [2, 1, 4]])
    Mixture(2 components, 3 features)
    """

    weights: FloatArray
    means: FloatArray
    covariances: FloatArray
    metric: GroundDistance | None = None

    def __post_init__(self) -> None:
        self.weights = np.array(self.weights, float)
        self.means = np.array(self.means, float)
        self.covariances = np.array(self.covariances, float)

    def __repr__(self) -> str:
        n_components, n_features = np.atleast_2d(self.means).shape[:2]
        return f"Mixture({n_components} components, {n_features} features)"


class Stacked(NamedTuple):
    """The components of several mixtures, one after the other."""

    weights: FloatArray
    means: FloatArray
    covariances: FloatArray
    """Diagonals if every mixture has diagonals, and matrices otherwise."""
    starts: IntArray
    """Where each mixture starts, and where the last ends."""


def stack(mixtures: list[Mixture]) -> Stacked:
    """Join the components of mixtures of one dimension."""
    covariances = [mixture.covariances for mixture in mixtures]
    if len({array.ndim for array in covariances}) > 1:
        covariances = [full_covariances(m.means, m.covariances) for m in mixtures]
    sizes = [len(mixture.weights) for mixture in mixtures]
    return Stacked(
        weights=np.concatenate([mixture.weights for mixture in mixtures]),
        means=np.concatenate([mixture.means for mixture in mixtures]),
        covariances=np.concatenate(covariances),
        starts=np.cumsum([0, *sizes]),
    )


def _from_sklearn(model: "GaussianMixture") -> Mixture:
    n_components, n = model.means_.shape
    covariances = model.covariances_
    if model.covariance_type == "tied":
        covariances = np.broadcast_to(covariances, (n_components, n, n))
    elif model.covariance_type == "spherical":
        covariances = np.broadcast_to(covariances[:, None], (n_components, n))
    return Mixture(model.weights_, model.means_, covariances)


def _check_shapes(mixture: Mixture, n_features: int | None) -> None:
    weights = mixture.weights
    means = mixture.means
    if means.ndim != 2 or weights.shape != means.shape[:1]:
        raise ValueError(
            f"Weights of shape (K,) need means of shape (K, n); got {weights.shape}, {means.shape}."
        )
    if n_features not in (None, means.shape[1]):
        raise ValueError(f"It has {means.shape[1]} dimensions, but the others have {n_features}.")
    if mixture.covariances.shape not in (means.shape, (*means.shape, means.shape[1])):
        check_gaussians(means, mixture.covariances)  # It raises, and names the right shapes.


def _check_values(mixtures: list[Mixture]) -> None:
    weights, means, covariances, starts = stack(mixtures)
    usable = np.isfinite(weights).all() and (weights >= 0).all()
    none_empty = np.diff(starts).all()
    if not (usable and none_empty and np.add.reduceat(weights, starts[:-1]).all()):
        raise ValueError("Weights must be finite, not negative, and not all zero.")
    _, matrices = check_gaussians(means, covariances)
    lower_factor(matrices)  # It raises unless they are positive definite.


def _invalid(index: int, error: ValueError) -> ValueError:
    """Return an error that says which mixture it is about."""
    return ValueError(f"Mixture {index} is not valid. {error}")


def as_mixtures(X: Iterable[Any], n_features: int | None = None) -> list[Mixture]:
    """Return valid mixtures of one dimension, or raise an error that names the wrong one."""
    if isinstance(X, Mixture) or hasattr(X, "covariances_"):
        raise TypeError("Expected a list of mixtures, but got one. Wrap it in a list.")
    # A column of a data frame may hold the mixtures.
    entries = X.to_numpy().ravel() if hasattr(X, "to_numpy") else X
    mixtures = [_from_sklearn(x) if hasattr(x, "covariances_") else x for x in entries]
    if not mixtures:
        raise ValueError("Expected at least one mixture, but the list is empty.")
    for index, mixture in enumerate(mixtures):
        if not isinstance(mixture, Mixture):
            raise TypeError(
                f"Item {index} is a {type(mixture).__name__}, not a Mixture or a fitted "
                "GaussianMixture. Put a MixtureExtractor before this step."
            )
        try:
            _check_shapes(mixture, n_features)
        except ValueError as error:
            raise _invalid(index, error) from None
        n_features = mixture.means.shape[1]
    for first in range(0, len(mixtures), _MIXTURES_PER_CHECK):
        some = mixtures[first : first + _MIXTURES_PER_CHECK]
        try:
            _check_values(some)
        except ValueError:  # Only now is it worth looking at each alone.
            for index, mixture in enumerate(some, start=first):
                try:
                    _check_values([mixture])
                except ValueError as error:
                    raise _invalid(index, error) from None
    return mixtures
