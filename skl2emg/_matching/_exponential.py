"""The kernel exp(-gamma D / scale): its width, its repair, and its form for one-class models.

An image is at distance 0 from itself, but any two samples of one texture differ in many small ways,
and so are far apart. The training kernel therefore has a diagonal that stands far above the rest,
and that no new image shares. Support vector machines lean on that diagonal:

- A one-class SVM lifts every training image to its threshold by that image's own similarity, and
  then finds every new image below it.
- SVC explains hard images by the diagonal too, and gives a rare class's new images to the others.

``gamma="auto"`` meets the first with a typicality feature, and the second with a wider kernel.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import eigh, lapack

from skl2emg._compute import FloatArray, IntArray
from skl2emg._engine import POSITIVE, check_fits, one_of
from skl2emg._matching._next_step import next_is_classifier, next_is_one_class

GAMMA_RULE = POSITIVE | one_of("auto", "one-class")

N_REFERENCES = 64
"""Typicality is measured against at most this many training items."""

# Eigenvalues of a kernel with a unit diagonal that are smaller than this are rounding error.
_ROUNDING = 1e-10
# Typicality is the mean similarity to this many nearest references, so that small modes count.
_N_NEAREST = 3
# A reference that is nearer than this share of the scale is the item itself.
_ITSELF = 1e-6
# Typicalities that spread less than this are all the same, up to rounding.
_MIN_SPREAD = 1e-6


class Profile(NamedTuple):
    """The kernel is ``height * exp(-gamma D / scale)``, perhaps with a typicality feature."""

    gamma: float
    height: float = 1.0
    one_class: bool = False


_USUAL = Profile(2.0)
_ONE_CLASS = Profile(2.0, one_class=True)
# Ten times as wide, so that the diagonal stands out less. The height makes up for the flatter
# slope, and lets SVC fit a few images against many at its default C.
_CLASSIFIER = Profile(0.2, height=100.0)


def resolve_gamma(step: Any) -> float | str:
    """Return a step's ``gamma``, with ``"auto"`` made ``"one-class"`` before a one-class SVM."""
    return "one-class" if step.gamma == "auto" and next_is_one_class(step) else step.gamma


def choose_profile(step: Any) -> Profile:
    """Return the profile that a step's ``gamma`` names, or that suits the model after it."""
    gamma = resolve_gamma(step)
    if not isinstance(gamma, str):
        return Profile(gamma)
    if gamma == "one-class":
        return _ONE_CLASS
    return _CLASSIFIER if next_is_classifier(step) else _USUAL


class Typicality(NamedTuple):
    """One feature, ``level + slope * z``, where z is how near an item is to training items.

    z leaves the item itself out, so it is spread alike over training items and new good ones, and
    it has a mean of 0 and a variance of 1 there. The feature adds to the kernel::

        level^2 + level slope (z_i + z_j) + slope^2 z_i z_j

    A model with an intercept, or that centres, is blind to the first two terms, and the third is
    small. A one-class SVM measures from the origin, so the second term decides for it.
    """

    references: IntArray
    scale: float
    intercept: float
    coefficient: float

    def __call__(self, to_references: FloatArray) -> FloatArray:
        """Return the feature, given the (n, n_references) distances."""
        return self.intercept + self.coefficient * _nearness(to_references / self.scale)


def _nearness(distances: FloatArray) -> FloatArray:
    n_nearest = min(_N_NEAREST, distances.shape[1] - 1)
    nearest = np.sort(distances, axis=1)[:, : n_nearest + 1]
    is_reference = nearest[:, :1] < _ITSELF
    others = np.where(is_reference, nearest[:, 1:], nearest[:, :-1])
    return np.exp(-others).mean(axis=1)


def learn_typicality(
    to_references: FloatArray, references: IntArray, scale: float, level: float, slope: float
) -> Typicality | None:
    """Return the feature for training items, or None if they are all equally typical."""
    if len(references) < 2:
        return None
    nearness = _nearness(to_references / scale)
    if nearness.std() < _MIN_SPREAD:
        return None
    coefficient = slope / nearness.std()
    return Typicality(references, scale, level - coefficient * nearness.mean(), coefficient)


def negative_axes(kernel: FloatArray) -> FloatArray:
    """Return the eigenvectors of a symmetric kernel whose eigenvalues are negative."""
    # The eigenvectors and their workspace take three more such matrices.
    check_fits(4 * kernel.nbytes, "Repairing this kernel", "Set psd=False, or use SREMDNystroem.")
    # A Cholesky factor, if there is one, proves at a tenth of the cost that there are none.
    _, failed = lapack.dpotrf(kernel + _ROUNDING * np.eye(len(kernel)), overwrite_a=True)
    if not failed:
        return np.empty((len(kernel), 0))
    values, vectors = eigh(kernel, driver="evd")
    return vectors[:, values < -_ROUNDING]


def repaired(kernel: FloatArray, axes: FloatArray) -> FloatArray:
    """Project the axes out of every row, in place, and make a training kernel exactly symmetric."""
    if axes.size:
        kernel -= (kernel @ axes) @ axes.T
    is_square = kernel.shape[0] == kernel.shape[1]
    if is_square and np.abs(kernel - kernel.T).max() < _ROUNDING:
        return (kernel + kernel.T) / 2
    return kernel
