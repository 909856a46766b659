"""From ridge regression's scores to balanced scores and probabilities.

Regression on class indicators favours the classes with many images. Where the classes are hard
to tell apart, a class's score grows in proportion to its count n, and where they are easy, not at
all. So scores are divided by ``n^power``, and probabilities are ``softmax(sharpness * scores)``.

Both numbers are those that make the held-out scores likeliest, with a prior that decides where
few images can be held out. Then the confusions between classes are corrected. A class of one image
has no held-out scores at all, so it gets an offset, if it would win too many or too few of the
others' images.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from skl2emg._compute import FloatArray
from skl2emg._models._confusions import fit_correction
from skl2emg._models._ridge import Problem

# The usual power is the first number, plus the second over the smallest count. That was best on
# textures, aerial tiles and scenes, with counts from 1:30 to 5:8.
_BASE_POWER = 0.62
_POWER_FOR_RARITY = 0.2
_POWER_DEVIATION = 0.15
# The best sharpness of most data sets lies within a factor of 1.5 of their kernels' usual one.
_LOG_SHARPNESS_DEVIATION = 0.4
# The priors keep both numbers far inside these, which only bound the search.
_LOG_SHARPNESS_BOUNDS = (-5, 10)
_POWER_BOUNDS = (0, 1.5)
# A class that cannot be held out must win from this part to all of what it wins by mean
# similarity. That rule ignores counts, but confuses classes more often than the regression does.
_LEAST_WINS = 0.5
# A class counts as present if its weight gives it the effect of this part of an image.
_MIN_COUNT = 1e-3


class Calibration(NamedTuple):
    """Logits are ``sharpness * (scores @ mixing + offsets)``."""

    mixing: FloatArray
    """Of shape (n_classes, n_classes)."""
    offsets: FloatArray
    """Of shape (n_classes,)."""
    sharpness: float
    held_out_logits: FloatArray
    """Of shape (n_images, n_classes). They lack the correction, which has seen their labels."""


class HeldOutClasses:
    """Judges the held-out scores of a problem whose targets are class indicators."""

    def __init__(self, problem: Problem, alpha: float, usual_sharpness: float) -> None:
        self._usual_sharpness = usual_sharpness
        # A ridge that almost interpolates learns no more from an image for a larger weight.
        effects = problem.weights * (1 + alpha) / (problem.weights + alpha)
        contributions = problem.targets * effects[:, None]
        self._contributions = contributions
        self._groups = problem.groups
        in_group = np.zeros((problem.groups.max() + 1, problem.targets.shape[1]))
        np.add.at(in_group, problem.groups, contributions)
        counts = contributions.sum(axis=0)
        remaining = counts - in_group[problem.groups]

        # An image tests nothing if its class leaves the training set with it.
        truth = problem.targets == 1
        self._tested = (remaining[truth] > _MIN_COUNT) & (effects > _MIN_COUNT)
        self._rivals = truth[self._tested].any(axis=0)
        self._truth = truth[self._tested][:, self._rivals]
        self._weights = self._balanced(problem.weights[self._tested])

        self._counts = np.maximum(counts, _MIN_COUNT)
        self._usual_power = _BASE_POWER + _POWER_FOR_RARITY / max(counts.min(), 1)
        # Of shape (n_images, n_classes): by what factor a class is larger with an image's group.
        self._shortfalls = self._counts / np.where(remaining > _MIN_COUNT, remaining, self._counts)

    @property
    def can_judge(self) -> bool:
        """Whether two classes have images that can be held out."""
        return bool(np.count_nonzero(self._rivals) >= 2)

    def _balanced(self, weights: FloatArray) -> FloatArray:
        """Give each class the same weight, and all of them that of their effective number."""
        if len(weights) == 0:
            return weights
        shares = weights / (self._truth @ (weights @ self._truth))
        return shares * shares.sum() / (shares @ shares)

    def _judged(self, scores: FloatArray) -> FloatArray:
        return scores[self._tested][:, self._rivals]

    def _surprise(self, scores: FloatArray, log_sharpness: float) -> float:
        """Return the negative log posterior of a sharpness, for scores that are `_judged`."""
        logs = special.log_softmax(np.exp(log_sharpness) * scores, axis=1)
        deviation = (log_sharpness - np.log(self._usual_sharpness)) / _LOG_SHARPNESS_DEVIATION
        return float(deviation**2 / 2 - self._weights @ logs[self._truth])

    def _fit_power(self, held_out: FloatArray) -> float:
        # The counts are those of the whole set. Without its own image a class is always a little
        # rarer, and a large power would seem to gain from that.
        counts = self._counts[self._rivals]
        if counts.min() == counts.max():
            return self._usual_power
        scores = self._judged(held_out)

        def surprise(point: FloatArray) -> float:
            log_sharpness, power = point
            prior = ((power - self._usual_power) / _POWER_DEVIATION) ** 2 / 2
            gains = _gains(counts, power)
            return prior + self._surprise(scores * gains, log_sharpness)

        start = [np.log(self._usual_sharpness), self._usual_power]
        return float(
            optimize.minimize(surprise, start, bounds=[_LOG_SHARPNESS_BOUNDS, _POWER_BOUNDS]).x[1]
        )

    def _fit_sharpness(self, scores: FloatArray) -> optimize.OptimizeResult:
        return optimize.minimize_scalar(
            partial(self._surprise, self._judged(scores)),
            bounds=_LOG_SHARPNESS_BOUNDS,
            options={"xatol": 1e-8},
        )

    def log_likelihood(self, held_out: FloatArray) -> float:
        """Return how well balanced scores explain the classes, at the best sharpness."""
        gains = _gains(self._counts, self._usual_power) * self._shortfalls**self._usual_power
        return -float(self._fit_sharpness(held_out * gains).fun)

    def _correction(self, scores: FloatArray, sharpness: float) -> tuple[FloatArray, FloatArray]:
        """Return the mixing and the offsets that correct the confusions of balanced scores."""
        mixing = np.eye(len(self._counts))
        offsets = np.zeros(len(self._counts))
        if self.can_judge:
            # A rare class's image is no more evidence than another, so none counts more than once.
            weights = self._weights / self._weights.max()
            # The images of one group err alike, so together they count as one.
            groups = self._groups[self._tested]
            weights *= len(np.unique(groups)) / len(groups)
            slopes, shifts = fit_correction(sharpness * self._judged(scores), self._truth, weights)
            mixing[np.ix_(self._rivals, self._rivals)] += slopes
            offsets[self._rivals] = shifts / sharpness
        return mixing, offsets

    def _offsets(self, scores: FloatArray, kernel: FloatArray) -> FloatArray:
        """Move each class that cannot be held out, until it wins a fair share of other images.

        Where classes overlap, one that never takes another's image would not find its own either.
        """
        offsets = np.zeros(len(self._counts))
        first = slice(len(kernel))
        tested = self._tested[first]
        if self._rivals.all() or not tested.any():
            return offsets
        is_other_group = self._groups[first, None] != self._groups[first]
        members = self._contributions[first]
        totals = np.maximum(is_other_group @ members, _MIN_COUNT)
        by_mean_similarity = ((kernel * is_other_group) @ members / totals).argmax(axis=1)[tested]

        scores = scores[first][tested]
        for label in np.flatnonzero(~self._rivals):
            share = np.mean(by_mean_similarity == label)
            # It wins the images whose gap is smaller than its offset.
            gaps = np.delete(scores, label, axis=1).max(axis=1) - scores[:, label]
            least, most = np.quantile(gaps, [_LEAST_WINS * share, share])
            offsets[label] = np.clip(0, least if share > 0 else -np.inf, most)
        return offsets

    def calibrate(self, held_out: FloatArray, kernel: FloatArray) -> Calibration:
        """Learn from the held-out scores, and from the kernel among the first images.

        With one image a class, the result is the usual sharpness alone.
        """
        power = self._fit_power(held_out) if self.can_judge else self._usual_power
        gains = _gains(self._counts, power)
        # New images meet whole classes, so what follows is fitted to scores that are made up to
        # those in full. Otherwise two labels a class would give far too little confidence.
        made_up = held_out * gains * self._shortfalls
        sharpness = self._usual_sharpness
        if self.can_judge:
            sharpness = float(np.exp(self._fit_sharpness(made_up).x))
        mixing, shifts = self._correction(made_up, sharpness)

        scores = held_out * gains * self._shortfalls**power
        offsets = self._offsets(scores @ mixing + shifts, kernel)
        held_out_logits = sharpness * (scores + offsets)
        return Calibration(gains[:, None] * mixing, shifts + offsets, sharpness, held_out_logits)


def _gains(counts: FloatArray, power: float) -> FloatArray:
    """Return the factor on each class's score. Their geometric mean is 1."""
    logs = np.log(counts)
    return np.exp(-power * (logs - logs.mean()))
