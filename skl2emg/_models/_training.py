"""A preset's training images, as kernels: what `fit` works on, and a saved model does not hold."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from skl2emg._compute import BoolArray, FloatArray, IntArray
from skl2emg._engine import Executor, check_fits
from skl2emg._models._feature_sets import N_SCORED_VIEWS, OWN_SCALE, FeatureSet
from skl2emg._models._fitted import Features, FittedSet, Head, describe
from skl2emg._models._framing import Frame
from skl2emg._models._kernels import DistanceKernel, Kernel, LinearKernel, with_landmarks
from skl2emg._models._ridge import Problem, Solution, solve_exactly, solve_with_landmarks

MAX_ROWS = 2000
"""The regression's cost is cubic in its rows, so further views are added only up to so many."""
IMAGES_AT_ONCE = 256
"""So many images are described in one call, which bounds the memory that their features take."""

# Up to so many images, all are landmarks, and the regression is exact.
_MAX_LANDMARKS = 4096
# Beyond that, the landmarks get fewer, so that the images' similarities to them take 1.2 GB.
_MAX_SIMILARITIES = 300_000_000
_MIN_LANDMARKS = 500
# The weight of a grey image in a regression on colours. At 0 it would have no held-out prediction.
_NEGLIGIBLE = 1e-9


class Choice(NamedTuple):
    """Weights for the kernels of one training set, and a ridge."""

    blend: str
    weights: tuple[tuple[str, float], ...]
    """Of each kernel. They sum to 1."""
    alpha: float


def take_turns(strata: IntArray, seed: int, *, sample: bool) -> IntArray:
    """Shuffle images so that strata, such as classes, take turns: any beginning has them all.

    With ``sample``, only as many are kept as the kernels are stored for.
    """
    shuffled = np.random.default_rng(seed).permutation(len(strata))
    by_stratum = shuffled[np.argsort(strata[shuffled], kind="stable")]
    sorted_strata = strata[by_stratum]
    turns = np.arange(len(strata)) - np.searchsorted(sorted_strata, sorted_strata)
    order = by_stratum[np.argsort(turns, kind="stable")]
    return order[:MAX_ROWS] if sample else order


def count_views(n_images: int) -> int:
    """Return how many views of each training image the regression can afford."""
    return max(MAX_ROWS // n_images, 1)


def count_landmarks(n_images: int, n_heads: int) -> int:
    """Return how many of the training images a model's predictions are a function of."""
    if n_images <= _MAX_LANDMARKS:
        return n_images
    affordable = _MAX_SIMILARITIES // (n_heads * n_images)
    n_landmarks = int(np.clip(affordable, _MIN_LANDMARKS, _MAX_LANDMARKS))
    check_fits(4 * n_heads * n_images * n_landmarks, f"Fitting {n_images:,} images", "Fit fewer.")
    return n_landmarks


def batches(start: int, stop: int) -> Iterator[slice]:
    """Yield the runs of images that are described together."""
    for first in range(start, stop, IMAGES_AT_ONCE):
        yield slice(first, min(first + IMAGES_AT_ONCE, stop))


class TrainingSet:
    """Describes the landmarks among some images, and fits regressions on blends of their kernels.

    Parameters
    ----------
    feature_sets, fitted : dict
        What is measured, and the fitted pipelines with their views, by name.
    frames : list of Frame
        All the images, with the landmarks first.
    described : dict
        The features of the first few.
    n_landmarks : int
        How many of them predictions are a function of.
    may_meet_grey : bool
        Whether some feature sets need colour, and the model must also take grey images.
    executor : Executor
        Runs the work.
    """

    def __init__(
        self,
        feature_sets: Mapping[str, FeatureSet],
        fitted: Mapping[str, FittedSet],
        frames: Sequence[Frame],
        described: Features,
        *,
        n_landmarks: int,
        may_meet_grey: bool,
        executor: Executor,
    ) -> None:
        self.feature_sets = feature_sets
        self.sets = dict(fitted)
        self.frames = frames
        self.n_landmarks = n_landmarks
        self.has_colour: BoolArray = np.array([not frame.is_grey for frame in frames])
        self.all_colour = bool(self.has_colour.all())
        self.may_meet_grey = may_meet_grey
        self.executor = executor
        self.features = self._describe_landmarks(described)
        self.kernels: dict[str, Kernel] = {}
        for name in feature_sets:
            self._add_kernels(name)
        # The kernels among so many landmarks are computed once, and kept.
        self.n_kept = min(n_landmarks, MAX_ROWS)
        grams = executor.apply(lambda kernel: kernel.gram(self.n_kept), self.kernels.values())
        self._grams = dict(zip(self.kernels, grams))
        for part, kernel in list(self.kernels.items()):
            if kernel.n_views > 1:
                self.kernels[part + OWN_SCALE] = kernel.first_view()
                self._grams[part + OWN_SCALE] = self._grams[part][:1, :, :1]

    def _describe_landmarks(self, described: Features) -> dict[str, FloatArray]:
        features: dict[str, FloatArray] = {}
        for name, rows in described.items():
            n_views, n_described, n_features = rows.shape
            shape = (n_views, self.n_landmarks, n_features)
            check_fits(4 * math.prod(shape), "Describing these images", "Fit fewer.")
            features[name] = np.empty(shape, np.float32)
            features[name][:, :n_described] = rows[:, : self.n_landmarks]
        for batch in batches(n_described, self.n_landmarks):
            for name, rows in describe(self.sets, self.frames[batch], self.executor).items():
                features[name][:, batch] = rows
        return features

    def _add_kernels(self, name: str) -> None:
        feature_set = self.feature_sets[name]
        if feature_set.kernel == "distance":
            self.sets[name] = with_landmarks(self.sets[name], self.features[name])
            self.kernels[name] = DistanceKernel(name, self.sets[name])
            return
        for part, columns in feature_set.kernel_columns(name, self.sets[name].pipeline).items():
            self.kernels[part] = LinearKernel(name, columns, self.features[name])

    def sets_of(self, choice: Choice) -> list[str]:
        """Return the names of the feature sets that a choice uses."""
        return list(dict.fromkeys(self.kernels[part].feature_set for part, _ in choice.weights))

    def n_views(self, choice: Choice) -> int:
        """Return how many views of each image a choice trains on."""
        return max(self.kernels[part].n_views for part, _ in choice.weights)

    def is_of_colour(self, part: str) -> bool:
        """Say whether a kernel is for colour images only."""
        return self.feature_sets[self.kernels[part].feature_set].needs_colour

    def needs_colour(self, choice: Choice) -> bool:
        """Say whether a choice is for colour images only."""
        return any(self.is_of_colour(part) for part, _ in choice.weights)

    def usual_sharpness(self, choice: Choice) -> float:
        """Blend the kernels' usual sharpness. Scores add up, so its inverse does."""
        softness = sum(
            weight / self.feature_sets[self.kernels[part].feature_set].sharpness
            for part, weight in choice.weights
        )
        return 1 / softness

    def in_colour(self, problem: Problem) -> Problem:
        """Return a problem in which the grey images do not count."""
        has_colour = self.has_colour[: len(problem.weights)]
        return problem._replace(weights=problem.weights * np.where(has_colour, 1, _NEGLIGIBLE))

    def problem_of(self, choice: Choice, problem: Problem) -> Problem:
        """Return the problem that a choice can learn from."""
        return self.in_colour(problem) if self.needs_colour(choice) else problem

    def gram(self, choice: Choice, n_images: int) -> FloatArray:
        """Return the blended (n_views, n, n_views, n) kernel among the first n landmarks."""
        n_views = self.n_views(choice)
        total = np.zeros((n_views, n_images) * 2, np.float32)
        for part, weight in choice.weights:
            if n_images <= self.n_kept:
                gram = self._grams[part][:, :n_images, :, :n_images]
            else:
                gram = self.kernels[part].gram(n_images)
            # A kernel with fewer views repeats them in turn. A single one is broadcast.
            if 1 < len(gram) < n_views:
                repeated = np.arange(n_views) % len(gram)
                gram = gram[repeated][:, :, repeated]
            total += weight * gram
        return total

    def solve(self, choice: Choice, problem: Problem) -> Solution:
        """Fit exactly, on as many of the first landmarks as the problem has."""
        n_images, n_targets = problem.targets.shape
        # A vocabulary has centred its Fisher vectors. With one image a class, an intercept would
        # only fit their noise, and hide a class that lies between two others.
        is_linear = any(self.sets[name].landmarks is None for name in self.sets_of(choice))
        return solve_exactly(
            self.gram(choice, n_images),
            self.problem_of(choice, problem),
            choice.alpha,
            N_SCORED_VIEWS,
            learn_intercept=n_images > n_targets or not is_linear,
        )

    def solve_all(self, choices: Sequence[Choice], problem: Problem) -> list[Solution]:
        """Fit on all the images. Those that are not landmarks are described now, once."""
        n_images = len(self.frames)
        if n_images == self.n_landmarks:
            return self.executor.apply(lambda choice: self.solve(choice, problem), choices)
        rows = np.zeros((len(choices), n_images, self.n_landmarks), np.float32)
        for own_rows, choice in zip(rows, choices):
            own_rows[: self.n_landmarks] = self.gram(choice, self.n_landmarks)[0, :, 0]
        for batch in batches(self.n_landmarks, n_images):
            self._add_rows(choices, self.frames[batch], rows[:, batch])

        def solve(index: int) -> Solution:
            own_problem = self.problem_of(choices[index], problem)
            return solve_with_landmarks(rows[index], own_problem, choices[index].alpha)

        return self.executor.apply(solve, range(len(choices)))

    def _add_rows(
        self, choices: Sequence[Choice], frames: Sequence[Frame], out: FloatArray
    ) -> None:
        """Add some images' similarities to the landmarks into (n_choices, n_frames, m) zeros."""
        sets = {name: self.sets[name] for choice in choices for name in self.sets_of(choice)}
        features = describe(sets, frames, self.executor)
        parts = list(dict.fromkeys(part for choice in choices for part, _ in choice.weights))
        kernels = [self.kernels[part] for part in parts]
        values = self.executor.apply(lambda one: one.rows(features[one.feature_set]), kernels)
        for own_rows, choice in zip(out, choices):
            for part, weight in choice.weights:
                own_rows += weight * values[parts.index(part)]

    def head(self, choice: Choice, dual: FloatArray, intercept: FloatArray) -> Head:
        """Turn (n_views, n_landmarks, n_outputs) dual coefficients into a model's own."""
        n_views = len(dual)
        n_scored_views = min(n_views, N_SCORED_VIEWS)
        kernels = [self.kernels[part] for part, _ in choice.weights]
        coefs: dict[str, FloatArray] = {}
        for kernel, (_, weight) in zip(kernels, choice.weights):
            # Views that a kernel repeats are one and the same landmark, and the same query.
            own_views = np.arange(n_views) % kernel.n_views
            folded = np.stack(
                [dual[own_views == view].sum(axis=0) for view in np.unique(own_views)]
            )
            view_shares = np.bincount(own_views[:n_scored_views]) / n_scored_views
            values = kernel.coefficients(weight * folded)

            name = kernel.feature_set
            if name not in coefs:
                most_views = max(one.n_views for one in kernels if one.feature_set == name)
                shape = (min(most_views, n_scored_views), len(values), kernel.width(most_views))
                coefs[name] = np.zeros(shape, values.dtype)
            for view, share in enumerate(view_shares):
                coefs[name][view, :, kernel.columns] += share * values
        return Head(choice.blend, dict(choice.weights), n_views, coefs, intercept, dual)
