"""What the two classifiers share, which is all but their feature sets."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from skl2emg._compute import Array, FloatArray, IntArray
from skl2emg._engine import POSITIVE, Rule, one_of, single_threaded
from skl2emg._io import Source
from skl2emg._models._blending import Contest, Fit, default_choice, rescaling_confuses
from skl2emg._models._calibration import HeldOutClasses
from skl2emg._models._feature_sets import fixed_scale_first
from skl2emg._models._fitted import Features, FittedSet, Head
from skl2emg._models._preset import Preset
from skl2emg._models._ridge import Problem
from skl2emg._models._samples import check_groups, check_weights, fit_where_weighted
from skl2emg._models._training import TrainingSet
from skl2emg._models._typicality import share_less_typical, with_exposure, with_typicalities

_CLASS_WEIGHTS = Rule(
    lambda value: isinstance(value, Mapping) and all(map(POSITIVE.holds, value.values())),
    "a dict of positive numbers",
)


def _probabilities(head: Head, sets: Mapping[str, FittedSet], features: Features) -> FloatArray:
    assert head.sharpness is not None
    return special.softmax(head.predict(sets, features) * head.sharpness, axis=1)


class PresetClassifier(ClassifierMixin, Preset):
    """Ridge regression on class indicators, calibrated by its own held-out scores."""

    _rules: ClassVar = {
        "alpha": POSITIVE,
        "class_weight": one_of("balanced", None) | _CLASS_WEIGHTS,
    }
    _defaults_of_older_releases: ClassVar = {
        "blend": "auto",
        "class_weight": "balanced",
        "channel_axis": -1,
    }

    classes_: Array
    _held_out_proba: FloatArray

    def __init__(
        self,
        *,
        alpha: float = 0.01,
        network: str | os.PathLike[str] | None = None,
        blend: str = "auto",
        class_weight: str | Mapping[Any, float] | None = "balanced",
        max_side: int | None = 512,
        channel_order: str = "rgb",
        channel_axis: int | None = None,
        intensity_range: tuple[float, float] | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        memory: Any = None,
        verbose: int = 0,
        device: str = "cpu",
    ) -> None:
        self.alpha = alpha
        self.network = network
        self.blend = blend
        self.class_weight = class_weight
        self.max_side = max_side
        self.channel_order = channel_order
        self.channel_axis = channel_axis
        self.intensity_range = intensity_range
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.memory = memory
        self.verbose = verbose
        self.device = device

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn to classify images.

        Parameters
        ----------
        X : list of images
            Arrays, file paths, PIL images or `MaskedImage` objects, of any sizes. An array has the
            shape (height, width) or (height, width, n_bands).
        y : array of shape (n_images,)
            The class of each image.
        sample_weight : array of shape (n_images,), optional
            The weight of each image's squared error. An image of weight 0 is left out. The model
            fits its training images almost exactly, so a doubtful label is discounted only by a
            weight as small as ``alpha``.
        groups : array of shape (n_images,), optional
            The specimen, slide or scene that each image came from. Give it when several images come
            from one. Whole groups are then held out to choose the blend, and to calibrate the
            probabilities, ``held_out_proba_`` and `score_samples`.

        Returns
        -------
        self
            The fitted classifier.
        """
        fitted = self._unfitted_copy()
        sources = self._sources(X)
        check_consistent_length(sources, y)
        labels = fitted._encode(y)
        weights = check_weights(sample_weight, len(sources))
        log_priors = fitted._log_priors(np.bincount(labels, weights))
        indicators = np.eye(len(log_priors))[labels]
        problem = Problem(indicators, weights, check_groups(groups, weights))

        fit = partial(fitted._fit, log_priors=log_priors)
        fitted._held_out_proba = fit_where_weighted(fit, fitted.predict_proba, sources, problem)
        self.__dict__.update(vars(fitted))
        return self

    def _encode(self, y: Any) -> IntArray:
        """Set ``classes_``, and return each label's index in it."""
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"{type(self).__name__} needs at least two classes; got one class.")
        return labels

    def _log_priors(self, totals: FloatArray) -> FloatArray:
        """Return what ``class_weight`` adds to the logits, given each class's total weight."""
        if not totals.all():
            empty = self.classes_[totals == 0].tolist()
            raise ValueError(f"sample_weight is 0 for every image of the classes {empty}.")
        if self.class_weight == "balanced":
            return np.zeros(len(totals))
        factors = self.class_weight if isinstance(self.class_weight, Mapping) else {}
        classes = self.classes_.tolist()
        # A fold may lack a class, so unknown labels are an error only beside unweighted classes.
        unknown = [label for label in factors if label not in classes]
        if unknown and any(label not in factors for label in classes):
            raise ValueError(f"class_weight names {unknown}, but the classes are {classes}.")
        return np.log(totals * [factors.get(label, 1.0) for label in classes])

    def _fit(
        self, sources: Sequence[Source], problem: Problem, log_priors: FloatArray
    ) -> FloatArray:
        """Fit on images of positive weight, and return their held-out probabilities."""
        plan = with_exposure(self._chosen_plan(sources))
        labels = problem.targets.argmax(axis=1)
        training, order = self._training_set(plan, sources, labels)
        problem = problem.take(order)
        default = default_choice(training, plan.blends)
        confused = rescaling_confuses(training, default, labels[order])
        blends = fixed_scale_first(plan.blends) if confused else plan.blends
        make_judge = partial(
            HeldOutClasses, alpha=self.alpha, usual_sharpness=training.usual_sharpness(default)
        )
        fits = Contest(training, problem, make_judge).fit(blends, self.alpha)

        with single_threaded:
            calibrated = [self._calibrate(training, fit, problem, log_priors) for fit in fits]
        self._keep(training, [head for head, _ in calibrated], order)
        return self._by_own_head([proba for _, proba in calibrated], training, order)

    def _calibrate(
        self, training: TrainingSet, fit: Fit, problem: Problem, log_priors: FloatArray
    ) -> tuple[Head, FloatArray]:
        """Return a head whose scores are balanced, and its held-out probabilities."""
        choice, solution = fit
        own_problem = training.problem_of(choice, problem)
        classes = HeldOutClasses(own_problem, self.alpha, training.usual_sharpness(choice))
        kernel = training.gram(choice, training.n_kept)[0, :, 0]
        mixing, offsets, sharpness, logits = classes.calibrate(solution.held_out, kernel)
        # An image's scores sum to 0, so that the evidence for one class is against the others.
        centring = np.eye(len(mixing)) - 1 / len(mixing)
        offsets = (offsets + log_priors / sharpness) @ centring
        mixing = mixing @ centring
        head = training.head(choice, solution.dual @ mixing, solution.intercept @ mixing + offsets)
        head = with_typicalities(replace(head, sharpness=sharpness), training, problem.groups)
        return head, special.softmax(logits + log_priors, axis=1)

    def _check_is_calibrated(self, what: str, error: type[Exception] = ValueError) -> None:
        check_is_fitted(self)
        if self._heads[0].sharpness is None:
            raise error(
                f"This model was fitted by release 0.2.0 or earlier, which learned nothing for "
                f"{what}. Refit it."
            )

    @property
    def held_out_proba_(self) -> FloatArray:
        self._check_is_calibrated("held_out_proba_", AttributeError)
        return self._held_out_proba

    def decision_function(self, X: Any) -> FloatArray:
        """Compute the score of each class for each image.

        Parameters
        ----------
        X : list of images
            Arrays, file paths, PIL images or `MaskedImage` objects, of any sizes. An array has the
            shape (height, width) or (height, width, n_bands).

        Returns
        -------
        array of shape (n_images, n_classes)
            A higher score means a likelier class. With two classes the shape is (n_images,), and a
            positive score stands for ``classes_[1]``.
        """
        scores = self._evaluate(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> Array:
        """Predict the likeliest class of each image.

        Parameters
        ----------
        X : list of images
            Arrays, file paths, PIL images or `MaskedImage` objects, of any sizes. An array has the
            shape (height, width) or (height, width, n_bands).

        Returns
        -------
        array of shape (n_images,)
            One label from ``classes_`` for each image.
        """
        best = self._evaluate(X).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> FloatArray:
        """Estimate the probability of each class, assuming that the image is of a known class.

        The scores are multiplied by a factor, and passed through a softmax. `fit` chooses the
        factor from the scores of held-out training images. With only one image for each class,
        nothing can be held out, and a typical factor is used. The order of the classes is then more
        reliable than their probabilities.

        Parameters
        ----------
        X : list of images
            Arrays, file paths, PIL images or `MaskedImage` objects, of any sizes. An array has the
            shape (height, width) or (height, width, n_bands).

        Returns
        -------
        array of shape (n_images, n_classes)
            The probabilities, in the order of ``classes_``. Each row sums to 1.

        See Also
        --------
        score_samples : Says whether an image resembles the training images at all.
        """
        self._check_is_calibrated("predict_proba")
        return self._evaluate(X, _probabilities)

    def score_samples(self, X: Any) -> FloatArray:
        """Measure how typical each image is, to detect images of unknown classes.

        The typicality of an image is its similarity to the nearest training image. The result is
        the share of the training images that were less typical, when each was compared with those
        outside its own group. So ``score_samples(X) < 0.05`` rejects about 5% of the images of
        known classes. With only one training image for each class, it rejects fewer.

        Parameters
        ----------
        X : list of images
            Arrays, file paths, PIL images or `MaskedImage` objects, of any sizes. An array has the
            shape (height, width) or (height, width, n_bands).

        Returns
        -------
        array of shape (n_images,)
            Values from 0 to 1. An image that is stranger than every training image gets 0.
        """
        self._check_is_calibrated("score_samples")
        return self._evaluate(X, share_less_typical, for_typicality=True)
