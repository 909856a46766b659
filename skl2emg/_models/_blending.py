"""Learning the weights of the kernels from the held-out predictions of the training images.

A free search of the weights overfits a few labels, and so does picking the best of several blends.
An average of the blends, each weighted by how well it predicts, beats both and any one blend.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from scipy import special

from skl2emg._compute import FloatArray, IntArray
from skl2emg._models._feature_sets import GREY, OWN_SCALE, Blend
from skl2emg._models._ridge import Problem, Solution
from skl2emg._models._training import Choice, TrainingSet

# Blends are compared on at most so many views of images, at a cost that is cubic in that.
_MAX_COMPARED_ROWS = 1000
# Held-out predictions share their training images, so they say less than independent ones would.
# A likelihood that is higher by this many nats makes a blend e times as credible.
_NATS_PER_LOG_ODDS = 3.0
# The log-odds of the default over any other blend, before any image is seen.
_HEAD_START = 1.0
# A blend with a smaller share is not worth the time that its features take.
_MIN_SHARE = 0.08
# Of the views of photographed textures, 60% or more are nearest to a view of their own class. Of
# classes that differ only in grain size, a quarter or fewer are.
_MIN_FAITHFUL_VIEWS = 0.5


class Judge(Protocol):
    """Scores the held-out predictions of one problem."""

    @property
    def can_judge(self) -> bool:
        """Whether they say anything."""

    def log_likelihood(self, held_out: FloatArray) -> float:
        """Return how well they explain the targets, up to a constant."""


class Fit(NamedTuple):
    """The learned weights, and their regression on all the images."""

    choice: Choice
    solution: Solution


def list_choices(
    training: TrainingSet, blends: Mapping[str, Blend], alpha: float, *, with_colour: bool
) -> list[Choice]:
    """Return the distinct blends of the kernels at hand, in order."""

    def is_usable(part: str) -> bool:
        return part in training.kernels and (with_colour or not training.is_of_colour(part))

    choices: dict[tuple[tuple[str, float], ...], Choice] = {}
    for name, blend in blends.items():
        kept = {}
        for wanted, weight in blend.weights.items():
            part = wanted if is_usable(wanted) else GREY + wanted
            if is_usable(part):
                has_views = part + OWN_SCALE in training.kernels
                kept[part + OWN_SCALE if blend.keeps_scale and has_views else part] = weight
        total = sum(kept.values())
        weights = tuple((part, weight / total) for part, weight in kept.items())
        choices.setdefault(weights, Choice(name, weights, alpha))
    return list(choices.values())


def default_choice(training: TrainingSet, blends: Mapping[str, Blend]) -> Choice:
    """Return the first blend, in a form that suits every training image. It has no ridge yet."""
    return list_choices(training, blends, 0.0, with_colour=training.all_colour)[0]


def _n_compared(training: TrainingSet, max_rows: int = _MAX_COMPARED_ROWS) -> int:
    n_views = max(kernel.n_views for kernel in training.kernels.values())
    return min(training.n_landmarks, max_rows // n_views)


def rescaling_confuses(training: TrainingSet, choice: Choice, labels: IntArray) -> bool:
    """Say whether rescaled images look more like other classes than like their own.

    This needs nothing held out, so it works with one image a class.
    """
    n_views = training.n_views(choice)
    n_images = _n_compared(training)
    if n_views == 1:
        return False
    kernel = training.gram(choice, n_images).reshape(n_views * n_images, -1)
    np.fill_diagonal(kernel, -np.inf)
    row_labels = np.tile(labels[:n_images], n_views)
    # Only the first two views are asked: a small image's smallest have too few patches to tell.
    asked = slice(2 * n_images)
    is_faithful = row_labels[kernel[asked].argmax(axis=1)] == row_labels[asked]
    return bool(is_faithful.mean() < _MIN_FAITHFUL_VIEWS)


def _average(choices: Sequence[Choice], shares: FloatArray) -> Choice:
    """Return the mean of some blends, under the name of the one with the largest share."""
    shares = np.where(shares >= min(_MIN_SHARE, shares.max()), shares, 0)
    shares /= shares.sum()
    weights: dict[str, float] = {}
    for index in np.flatnonzero(shares).tolist():
        for part, weight in choices[index].weights:
            weights[part] = weights.get(part, 0.0) + float(shares[index]) * weight
    return choices[int(shares.argmax())]._replace(weights=tuple(weights.items()))


class Contest:
    """Compares blends on one problem, and solves each only once.

    Parameters
    ----------
    training : TrainingSet
        The kernels.
    problem : Problem
        The targets of all its images.
    make_judge : callable
        Returns the `Judge` of a problem.
    max_rows : int, optional
        The blends are compared on at most so many views of images.
    """

    def __init__(
        self,
        training: TrainingSet,
        problem: Problem,
        make_judge: Callable[[Problem], Judge],
        max_rows: int = _MAX_COMPARED_ROWS,
    ) -> None:
        self._training = training
        self._problem = problem
        self._compared = problem.take(slice(_n_compared(training, max_rows)))
        self._make_judge = make_judge
        self._held_out: dict[Choice, FloatArray] = {}

    def _predictions(self, choices: Sequence[Choice]) -> list[FloatArray]:
        def hold_out(choice: Choice) -> FloatArray:
            return self._training.solve(choice, self._compared).held_out

        # Blends of different names can come to the same weights.
        unnamed = [choice._replace(blend="") for choice in choices]
        new = [choice for choice in unnamed if choice not in self._held_out]
        self._held_out.update(zip(new, self._training.executor.apply(hold_out, new)))
        return [self._held_out[choice] for choice in unnamed]

    def shares(self, choices: Sequence[Choice], *, in_colour: bool = False) -> FloatArray:
        """Return how credible each choice is. The first is the default.

        With ``in_colour``, only the colour images judge.
        """
        problem = self._training.in_colour(self._compared) if in_colour else self._compared
        judge = self._make_judge(problem)
        if len(choices) == 1 or not judge.can_judge:
            return np.eye(len(choices))[0]
        nats = np.array([judge.log_likelihood(one) for one in self._predictions(choices)])
        log_odds = nats / _NATS_PER_LOG_ODDS
        log_odds[0] += _HEAD_START
        return special.softmax(log_odds)

    def _learn(self, blends: Mapping[str, Blend], alpha: float, *, with_colour: bool) -> Choice:
        choices = list_choices(self._training, blends, alpha, with_colour=with_colour)
        in_colour = with_colour and self._training.may_meet_grey
        return _average(choices, self.shares(choices, in_colour=in_colour))

    def _choose(self, blends: Mapping[str, Blend], alpha: float) -> list[Choice]:
        main = self._learn(blends, alpha, with_colour=True)
        if not self._training.may_meet_grey:
            return [main]
        for_grey = self._learn(blends, alpha, with_colour=False)
        if not self._training.all_colour and len(blends) > 1:
            # Colours are learned from the colour images alone, and must prove to be worth that.
            rivals = [for_grey, main]
            main = rivals[self.shares(rivals, in_colour=True).argmax()]
        return [main, for_grey] if self._training.needs_colour(main) else [for_grey]

    def fit(self, blends: Mapping[str, Blend], alpha: float) -> list[Fit]:
        """Return the main fit, and then one for grey images if that needs colour."""
        chosen = self._choose(blends, alpha)
        solutions = self._training.solve_all(chosen, self._problem)
        return [Fit(choice, solution) for choice, solution in zip(chosen, solutions)]
