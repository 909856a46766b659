"""Kernel ridge regression that also gives each training image's prediction without itself.

Both solvers minimise ``sum_i w_i |t_i - f(x_i) - b|^2 + alpha |f|^2``, over functions f of the
kernel and a free intercept b. Neither refits to leave images out.

For held-out predictions the intercept must be free. A vocabulary makes its training images' Fisher
vectors sum to about zero, so without one the others would give a held-out image's target away.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg
from sklearn.preprocessing import normalize

from skl2emg._compute import BoolArray, FloatArray, IntArray

# Kernels of float32 features have errors of about this size, which the ridge must cover.
_MIN_RIDGE = 1e-5
# Axes of the landmarks' kernel with smaller eigenvalues hold nothing but those errors.
_MIN_EIGENVALUE = 1e-5
# So many rows of a tall float32 matrix are converted to float64 at a time.
_ROWS_AT_ONCE = 2048
# The weight that holds a landmark's coefficient at 0. It is finite, as landmarks may repeat.
_PINNING_WEIGHT = 1e9


class Problem(NamedTuple):
    """What is known of each training image."""

    targets: FloatArray
    """Of shape (n_images, n_targets)."""
    weights: FloatArray
    """Positive, of shape (n_images,)."""
    groups: IntArray
    """Images with the same number are held out together. There are at least two numbers."""

    def take(self, images: slice | IntArray) -> "Problem":
        """Return the problem of some of the images."""
        return Problem(self.targets[images], self.weights[images], self.groups[images])


class Solution(NamedTuple):
    """A fitted regression. It predicts ``kernel_row @ dual + intercept``."""

    dual: FloatArray
    """Of shape (n_views, n_landmarks, n_targets)."""
    intercept: FloatArray
    """Of shape (n_targets,)."""
    held_out: FloatArray
    """Each image's prediction by a fit without its group, of shape (n_images, n_targets)."""


def members_by_size(groups: IntArray) -> list[IntArray]:
    """Return, for each size that groups have, their images as an (n_groups, size) array."""
    order = np.argsort(groups, kind="stable")
    _, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
    return [order[starts[sizes == size, None] + np.arange(size)] for size in np.unique(sizes)]


def _inverse(matrix: FloatArray) -> FloatArray:
    """Invert a positive definite matrix, in half the time of a general one."""
    factor = linalg.cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)
    lower, _ = linalg.lapack.dpotri(factor, lower=True, overwrite_c=True)
    inverse = lower + lower.T
    inverse[np.diag_indices_from(inverse)] /= 2
    return inverse


def solve_exactly(
    kernel: FloatArray,
    problem: Problem,
    alpha: float,
    n_scored_views: int = 1,
    *,
    learn_intercept: bool = True,
) -> Solution:
    """Fit with every view of every image as a sample, in cubic time.

    Let G be the inverse of the regularised kernel, less the rank-one term that frees the
    intercept. The dual coefficients are ``G t``, and leaving out some rows g gives them the
    residuals ``(G_gg)^-1 dual_g``.

    Parameters
    ----------
    kernel : array of shape (n_views, n_images, n_views, n_images)
        The similarities of all views.
    problem : Problem
        Its targets serve for every view.
    alpha : float
        The ridge.
    n_scored_views : int, default=1
        A held-out prediction is the mean over the first so many views.
    learn_intercept : bool, default=True
        If not, it is the mean target. The held-out predictions learn theirs either way.

    Returns
    -------
    Solution
        Every image is a landmark.
    """
    n_views, n_images = kernel.shape[:2]
    n_rows = n_views * n_images
    targets = np.tile(problem.targets, (n_views, 1))

    regularised = kernel.reshape(n_rows, n_rows).astype(np.float64)
    ridges = np.maximum(alpha / problem.weights, _MIN_RIDGE)
    regularised[np.diag_indices(n_rows)] += np.tile(ridges, n_views)
    inverse = _inverse(regularised)

    row_sums = inverse.sum(axis=1)
    shares = row_sums / row_sums.sum()
    intercept = shares @ targets if learn_intercept else targets.mean(axis=0)
    dual = inverse @ (targets - intercept)

    inverse -= np.outer(row_sums, shares)
    errors = inverse @ targets

    held_out = problem.targets.copy()
    view_starts = n_images * np.arange(n_views)
    for members in members_by_size(problem.groups):
        n_groups, size = members.shape
        rows = (view_starts[:, None] + members[:, None, :]).reshape(n_groups, n_views * size)
        blocks = inverse[rows[:, :, None], rows[:, None, :]]
        residuals = np.linalg.solve(blocks, errors[rows]).reshape(n_groups, n_views, size, -1)
        held_out[members] -= residuals[:, :n_scored_views].mean(axis=1)
    return Solution(dual.reshape(n_views, n_images, -1), intercept, held_out)


def _runs(n_rows: int, length: int) -> list[slice]:
    return [slice(first, first + length) for first in range(0, n_rows, length)]


class _Design:
    """The matrix Z of a linear regression, which is too tall to be held in float64.

    A row is ``sqrt(w) [k @ axes, 1]``, for an image's weight w and kernel row k. After `whiten`,
    ``Z Z^T`` is the regression's hat matrix.
    """

    def __init__(self, rows: FloatArray, axes: FloatArray, weights: FloatArray) -> None:
        self.rows = rows
        self.roots = np.sqrt(weights)[:, None]
        # The last row and column stand for the intercept.
        self.axes = linalg.block_diag(axes, 1.0)

    def __getitem__(self, images: slice | IntArray) -> FloatArray:
        products = self.rows[images] @ self.axes[:-1] + self.axes[-1]
        return products * self.roots[images]

    def is_landmark(self, images: IntArray) -> BoolArray:
        """Tell which images are landmarks. Those come first."""
        return images < self.rows.shape[1]

    def pins(self, images: IntArray) -> FloatArray:
        """Return unit rows whose product with the coefficients is 0 if a landmark's dual is.

        An image that is no landmark gets a row of zeros.
        """
        is_landmark = self.is_landmark(images)
        pins = np.zeros((*images.shape, self.axes.shape[1]))
        pins[is_landmark] = normalize(self.axes[images[is_landmark]]) if is_landmark.any() else 0
        return pins

    def whiten(self, alpha: float) -> None:
        """Change the axes, so that ``Z^T Z`` and the penalty add up to the identity."""
        n_axes = self.axes.shape[1]
        # The intercept is not penalised.
        normal = np.diag(np.r_[np.full(n_axes - 1, alpha), 0.0])
        for run in _runs(len(self.rows), _ROWS_AT_ONCE):
            block = self[run]
            normal += block.T @ block
        factor = linalg.cholesky(normal, lower=True, overwrite_a=True)
        self.axes = linalg.solve_triangular(factor, self.axes.T, lower=True).T


def _leave_out_small_groups(
    design: _Design, members: IntArray, targets: FloatArray, coefs: FloatArray
) -> FloatArray:
    """Return the residuals of groups of one size, by Woodbury's identity.

    Without landmarks they are ``(I - Z_g Z_g^T)^-1 e_g``. Each landmark adds a row with the target
    0 and a huge weight.
    """
    n_groups, size = members.shape
    # Members are in ascending order, so a group's landmarks come first.
    n_pins = np.count_nonzero(design.is_landmark(members), axis=1).max()
    own_rows = design[members.ravel()].reshape(n_groups, size, -1)
    blocks = np.hstack([own_rows, design.pins(members[:, :n_pins])])
    errors = -blocks @ coefs
    errors[:, :size] += targets[members]
    diagonal = np.r_[np.ones(size), np.full(n_pins, -1 / _PINNING_WEIGHT)]
    return np.linalg.solve(np.diag(diagonal) - blocks @ blocks.mT, errors)[:, :size]


def _leave_out_large_group(
    design: _Design, members: IntArray, targets: FloatArray, coefs: FloatArray
) -> FloatArray:
    """Return the residuals of one group, by taking its rows out of the normal equations."""
    pins = design.pins(members[design.is_landmark(members)])
    normal = np.eye(len(coefs)) + _PINNING_WEIGHT * pins.T @ pins
    moments = coefs.copy()
    parts = [members[run] for run in _runs(len(members), _ROWS_AT_ONCE)]
    for part in parts:
        block = design[part]
        normal -= block.T @ block
        moments -= block.T @ targets[part]
    refitted = np.linalg.solve(normal, moments)
    return np.concatenate([targets[part] - design[part] @ refitted for part in parts])


def solve_with_landmarks(rows: FloatArray, problem: Problem, alpha: float) -> Solution:
    """Fit all images with a function of a few landmarks, in time linear in the images.

    This is ridge regression on Nystroem features. If every image is a landmark, it equals
    `solve_exactly`.

    Parameters
    ----------
    rows : array of shape (n_images, n_landmarks)
        Each image's similarity to the landmarks, which are the first images.
    problem : Problem
        The targets.
    alpha : float
        The ridge.

    Returns
    -------
    Solution
        It has one view. A held-out image also stops being a landmark. Otherwise the others' errors
        would set its coefficient, and its own prediction could be anything.
    """
    n_images, n_landmarks = rows.shape
    values, vectors = linalg.eigh(rows[:n_landmarks].astype(np.float64), driver="evd")
    kept = values > _MIN_EIGENVALUE
    design = _Design(rows, vectors[:, kept] / np.sqrt(values[kept]), problem.weights)
    design.whiten(max(alpha, _MIN_RIDGE * problem.weights.max()))

    targets = problem.targets * design.roots
    # Z^T t, taken through the kernel rows, where it needs no product with the axes.
    weighted = targets * design.roots
    moments = sum(rows[run].T @ weighted[run] for run in _runs(n_images, _ROWS_AT_ONCE))
    coefs = design.axes.T @ np.vstack([moments, weighted.sum(axis=0)])

    residuals = np.empty_like(targets)
    for members in members_by_size(problem.groups):
        n_groups, size = members.shape
        if size > min(len(coefs), _ROWS_AT_ONCE):
            for group in members:
                residuals[group] = _leave_out_large_group(design, group, targets, coefs)
        else:
            for run in _runs(n_groups, _ROWS_AT_ONCE // size):
                some = members[run]
                residuals[some] = _leave_out_small_groups(design, some, targets, coefs)

    dual = design.axes @ coefs
    return Solution(dual[None, :-1], dual[-1], problem.targets - residuals / design.roots)
