"""Experts: ridge regressions from some features of a pixel to a score for each class.

An expert is linear in its features, and in Gaussian bumps around a few of the labelled pixels
(Nystroem's approximation of a kernel machine). Features have the shape (n_features, n_pixels).
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from skl2emg._compute import Array, FloatArray, IntArray, device_of
from skl2emg._engine import aligned_runs

N_FOLDS = 4
# This many values of bumps stay in a core's cache.
_NUMBERS_AT_ONCE = 2**17
# Smaller bumps would be denormal numbers, which are slow.
_MIN_EXPONENT = -60.0
# A bump costs as much in the penalty as a linear feature with this standard deviation would.
_BUMP_AMPLITUDE = 12.0
# Keeps the penalty positive definite where landmarks coincide.
_JITTER = 1e-3


def _product(matrix: FloatArray, columns: Array) -> Array:
    """Return ``matrix @ columns``. For a grey image's one band, NumPy's ``@`` is very slow."""
    matrix = device_of(columns).xp.asarray(matrix)
    return matrix * columns if len(columns) == 1 else matrix @ columns


class Bumps(NamedTuple):
    """The functions exp(-|axes x - landmark|^2 / 2) of centred features x."""

    axes: FloatArray
    """Of shape (n_axes, n_features)."""
    landmarks: FloatArray
    """Of shape (n_bumps, n_axes)."""

    def at(self, points: Array) -> Array:
        """Return the (n_bumps, n_points) values at (n_axes, n_points) projected features."""
        xp = device_of(points).xp
        landmarks = xp.asarray(self.landmarks)
        # One product gives the whole exponent: l.x - |x|^2 / 2 - |l|^2 / 2.
        ones = xp.ones_like(landmarks[:, :1])
        left = xp.hstack([landmarks, -ones / 2, -(landmarks**2).sum(axis=1, keepdims=True) / 2])
        right = xp.vstack([points, (points * points).sum(axis=0), xp.ones_like(points[0])])
        exponents = left @ right
        xp.maximum(exponents, _MIN_EXPONENT, out=exponents)
        return xp.exp(exponents, out=exponents)


class Expert(NamedTuple):
    """Scores that are linear in the features and in their bumps. All arrays are float32."""

    mean: FloatArray
    """Of shape (n_features,)."""
    linear: FloatArray
    """Of shape (n_scores, n_features)."""
    intercept: FloatArray
    """Of shape (n_scores,). It applies to features that are not centred."""
    axes: FloatArray
    landmarks: FloatArray
    """These two are as in `Bumps`. A linear expert has no landmarks."""
    radial: FloatArray
    """Of shape (n_scores, n_bumps)."""

    def scores(self, features: Array) -> Array:
        """Return (n_scores, *shape) scores for (n_features, *shape) features."""
        xp = device_of(features).xp
        cells = features.reshape(len(features), -1)
        scores = _product(self.linear, cells)
        scores += xp.asarray(self.intercept)[:, None]
        if len(self.landmarks):
            bumps = Bumps(self.axes, self.landmarks)
            for run in aligned_runs(cells.shape[1], _NUMBERS_AT_ONCE // len(self.landmarks)):
                points = _product(self.axes, cells[:, run] - xp.asarray(self.mean)[:, None])
                scores[:, run] += xp.asarray(self.radial) @ bumps.at(points)
        return scores.reshape(-1, *features.shape[1:])

    def final(self, weight: float = 1.0) -> "Expert":
        """Of the experts that `fit_expert` stacks, return that of all folds, times a weight."""
        last = slice(len(self.intercept) // (N_FOLDS + 1) * N_FOLDS, None)
        return self._replace(
            linear=np.float32(weight) * self.linear[last],
            intercept=np.float32(weight) * self.intercept[last],
            radial=np.float32(weight) * self.radial[last],
        )


class Targets(NamedTuple):
    """What is known of the labelled pixels."""

    classes: IntArray
    """Counted from 0."""
    folds: IntArray
    """Below `N_FOLDS`, or equal to it for a pixel that is never held out."""
    weights: FloatArray
    """They average 1, and give each class the same total."""

    @property
    def indicators(self) -> FloatArray:
        """Of shape (n_classes, n_pixels): 1 for a pixel's own class, and 0 for the others."""
        return (self.classes == np.arange(self.classes.max() + 1)[:, None]).astype(float)


def _halves(members: IntArray, positions: FloatArray) -> list[IntArray]:
    """Cut some pixels in two across their longest extent."""
    if len(members) < 2:
        return [members, members[:0]]
    places = positions[members]
    order = np.argsort(places[:, np.ptp(places, axis=0).argmax()], kind="stable")
    return np.array_split(members[order], 2)


def make_targets(classes: IntArray, positions: FloatArray) -> Targets:
    """Weigh the pixels, and deal each class into folds that lie apart.

    Neighbours on a scribble are nearly copies. With random folds, an expert that only recognises
    the place would seem perfect.
    """
    counts = np.bincount(classes)
    folds = np.full(len(classes), N_FOLDS)
    for k in np.flatnonzero(counts > 1):
        parts: list[IntArray] = [np.flatnonzero(classes == k)]
        while len(parts) < N_FOLDS:
            parts = [half for part in parts for half in _halves(part, positions)]
        for fold, members in enumerate(parts):
            folds[members] = fold
    return Targets(classes, folds, (counts.mean() / counts)[classes])


def choose_landmarks(
    points: FloatArray, targets: Targets, count: int, rng: np.random.Generator
) -> FloatArray:
    """Choose some of (n_axes, n_points) points, spread out as by k-means++, for all classes."""
    chosen = []
    chances = targets.weights
    distances = np.full(points.shape[1], np.inf, np.float32)
    squares = (points * points).sum(axis=0)
    for draw in rng.random(count):
        running = np.cumsum(chances)
        pick = np.searchsorted(running, draw * running[-1])
        chosen.append(pick)
        np.minimum(distances, squares - 2 * points[:, pick] @ points + squares[pick], out=distances)
        chances = targets.weights * np.maximum(distances, 0)
    return points.T[np.unique(chosen)]


def fit_expert(
    features: FloatArray,
    scales: FloatArray,
    bumps: Bumps | None,
    targets: Targets,
    alpha: float,
    drifts: FloatArray | None = None,
) -> Expert:
    """Regress the class indicators on features, once without each fold and then on all.

    The `N_FOLDS` + 1 experts are stacked: the result has that many scores for each class.
    ``alpha`` penalises the squared coefficients of the features times their ``scales``.
    ``drifts``, of shape (n_features, n_drifts), are shifts of the features that should leave the
    scores alone. What one adds to the scores counts as an error at every pixel.
    """
    n_features, n_pixels = features.shape
    bumps = bumps or Bumps(np.empty((0, n_features), np.float32), np.empty((0, 0), np.float32))
    mean = (features @ targets.weights.astype(np.float32)) / n_pixels
    centred = features - mean[:, None]
    rows = [centred * scales[:, None]]
    size = n_features + len(bumps.landmarks) + 1
    # The last coefficient, the intercept, is not penalised.
    penalty = np.diag([alpha] * n_features + [0.0] * (size - n_features))
    if drifts is not None:
        scaled = drifts * scales[:, None]
        penalty[:n_features, :n_features] += n_pixels * (scaled @ scaled.T)
    if len(bumps.landmarks):
        rows.append(bumps.at(bumps.axes @ centred))
        overlaps = bumps.at(bumps.landmarks.T) + _JITTER * np.eye(len(bumps.landmarks))
        penalty[n_features:-1, n_features:-1] = alpha / _BUMP_AMPLITUDE**2 * overlaps
    indicators = targets.indicators
    # With the indicators below the design, one product gives both sides of the normal equations.
    table = np.vstack([*rows, np.ones(n_pixels), indicators - 1 / len(indicators)])
    table *= np.sqrt(targets.weights)
    parts = [table[:, targets.folds == fold] for fold in range(N_FOLDS + 1)]
    products = [part @ part.T for part in parts]
    total = np.sum(products, axis=0)
    total[:size, :size] += penalty

    solutions = []
    for kept in [*(total - left_out for left_out in products[:N_FOLDS]), total]:
        factor = cho_factor(kept[:size, :size], check_finite=False)
        solutions.append(cho_solve(factor, kept[:size, size:], check_finite=False).T)
    coefficients = np.vstack(solutions)
    linear = coefficients[:, :n_features] * scales
    intercept = coefficients[:, -1] - linear @ mean
    arrays = mean, linear, intercept, *bumps, coefficients[:, n_features:-1]
    return Expert(*(np.ascontiguousarray(array, np.float32) for array in arrays))


def out_of_fold(scores: FloatArray, folds: IntArray) -> FloatArray:
    """Of the stacked experts' scores, keep for each pixel those of the expert of one fold."""
    by_fold = scores.reshape(N_FOLDS + 1, -1, scores.shape[1])
    return by_fold[folds, :, np.arange(len(folds))].T
