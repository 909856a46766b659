"""Fusing the scores of several classifiers."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special
from sklearn.base import ClassifierMixin, clone
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold, check_cv
from sklearn.utils import Bunch, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from skl2emg._compute import Array, FloatArray, IntArray
from skl2emg._engine import NONE, Estimator, Rule, integer, one_of, several

Fold = tuple[IntArray, IntArray]

# A weak pull towards equal weights decides between classifiers that are all perfect.
_EVENNESS = 1e-3
# Classes whose sizes differ by less than this ratio bias no classifier, and get no offsets.
_MAX_BALANCED_RATIO = 1.1


def _is_named_classifier(entry: Any) -> bool:
    return isinstance(entry, tuple | list) and len(entry) == 2 and hasattr(entry[1], "fit")


def _is_splitter(cv: Any) -> bool:
    return not isinstance(cv, str) and (hasattr(cv, "split") or hasattr(cv, "__iter__"))


_NAMED_CLASSIFIERS = several(Rule(_is_named_classifier, "name, classifier"))


def _rows(X: Any, indices: IntArray) -> Any:
    return X.take(indices, axis=0) if hasattr(X, "take") else [X[k] for k in indices]


def _centred_scores(classifier: Any, X: Any) -> FloatArray:
    """Return (n_images, n_classes) scores whose rows sum to 0, also for two classes."""
    if hasattr(classifier, "decision_function"):
        scores = classifier.decision_function(X)
    else:
        scores = classifier.predict_proba(X)
    if scores.ndim == 1:
        scores = np.column_stack([-scores, scores]) / 2
    return scores - scores.mean(axis=1, keepdims=True)


def _held_out_scores(classifier: Any, X: Any, y: Array, folds: list[Fold]) -> FloatArray:
    """Return the scores of each fold's test images in turn. Folds may overlap."""
    scores = []
    for train, test in folds:
        fitted = clone(classifier).fit(_rows(X, train), y[train])
        scores.append(_centred_scores(fitted, _rows(X, test)))
    return np.concatenate(scores)


def _best_blend(
    scores: FloatArray, labels: IntArray, rebalance: bool
) -> tuple[FloatArray, FloatArray]:
    """Return the weights, and the classes' offsets, that give the least log-loss.

    The scores have shape (n_classifiers, n_images, n_classes). With ``rebalance`` every class
    counts the same in the loss; without it every image does, and the offsets are 0.
    """
    n_classifiers, _, n_classes = scores.shape
    spreads = scores.std(axis=(1, 2)) + np.finfo(float).eps
    scores = scores / spreads[:, None, None]
    truth = np.eye(n_classes)[labels]
    shares = 1 / np.bincount(labels)[labels] if rebalance else np.ones(len(labels))
    shares = shares[:, None] / shares.sum()

    def loss(parameters: FloatArray) -> tuple[float, FloatArray]:
        weights, offsets = np.split(parameters, [n_classifiers])
        log_proba = special.log_softmax(np.tensordot(weights, scores, 1) + offsets, axis=1)
        errors = shares * (np.exp(log_proba) - truth)
        uneven = weights - weights.mean()
        value = _EVENNESS * uneven @ uneven / 2 - np.vdot(log_proba, shares * truth)
        by_weights = np.tensordot(scores, errors) + _EVENNESS * uneven
        return value, np.concatenate([by_weights, errors.sum(axis=0)])

    start = np.concatenate([np.full(n_classifiers, 1 / n_classifiers), np.zeros(n_classes)])
    offset_bounds = (None, None) if rebalance else (0, 0)
    bounds = [(0, None)] * n_classifiers + [offset_bounds] * n_classes
    best = optimize.minimize(loss, start, jac=True, bounds=bounds).x
    if not best[:n_classifiers].any():  # No classifier beats guessing.
        best = start
    weights = best[:n_classifiers] / spreads
    return weights / weights.sum(), best[n_classifiers:] / weights.sum()


class ScoreFusionClassifier(ClassifierMixin, Estimator):
    """Combine several classifiers by a weighted sum of their scores.

    Use it to join Pipelines that describe images in different ways, such as by texture and by
    colour. The weights come from cross-validation: they are the non-negative weights that give the
    held-out scores the lowest log-loss. If a class has only one image or one group, nothing can be
    held out, and the weights are equal.

    Parameters
    ----------
    estimators : list of (str, classifier)
        Named classifiers, such as whole Pipelines. Each needs ``decision_function`` or
        ``predict_proba``. A grid search reaches their parameters as ``<name>__<parameter>``.
    cv : int or splitter, default=3
        The cross-validation that finds the weights. A number of folds is lowered if the smallest
        class has fewer images, or fewer groups, than that.
    class_weight : "balanced" or None, default="balanced"
        What to do if the classes differ in size. ``"balanced"`` makes every class count the same,
        and learns an offset for each, so that a rare class is still predicted. With None, every
        image counts the same.

    Attributes
    ----------
    weights_ : array of shape (n_estimators,)
        The weight of each classifier's scores. The weights sum to 1.
    offsets_ : array of shape (n_classes,)
        What is added to the weighted score of each class.
    estimators_ : list of classifiers
        The classifiers, fitted on all the images.
    named_estimators_ : Bunch
        The same classifiers, by name.
    classes_ : array of shape (n_classes,)
        The labels.

    See Also
    --------
    sklearn.ensemble.StackingClassifier : Trains another classifier on the scores, which takes more
        labelled images.

    Examples
    --------
    A classifier that only guesses gets less weight than one that learns.

    >>> from sklearn.datasets import load_iris
    >>> from sklearn.dummy import DummyClassifier
    >>> from sklearn.svm import LinearSVC
    >>> from skl2emg import ScoreFusionClassifier
    >>> guess = DummyClassifier(strategy="stratified", random_state=0)
    >>> model = ScoreFusionClassifier([("svm", LinearSVC()), ("guess", guess)])
    >>> svm_weight, guess_weight = model.fit(*load_iris(return_X_y=True)).weights_
    >>> bool(svm_weight > guess_weight)
    True
    """

    _rules: ClassVar = {
        "estimators": _NAMED_CLASSIFIERS,
        "cv": integer(2) | Rule(_is_splitter, "a splitter") | NONE,
        "class_weight": one_of("balanced", None),
    }
    _defaults_of_older_releases: ClassVar = {"class_weight": None}

    classes_: Array
    weights_: FloatArray
    offsets_: FloatArray
    estimators_: list[Any]

    def __init__(
        self,
        estimators: Sequence[tuple[str, Any]],
        *,
        cv: Any = 3,
        class_weight: str | None = "balanced",
    ) -> None:
        self.estimators = estimators
        self.cv = cv
        self.class_weight = class_weight

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters.

        Parameters
        ----------
        deep : bool, default=True
            Include the named classifiers and their parameters.

        Returns
        -------
        dict
            The values by name.
        """
        params = super().get_params(deep=False)
        if deep and _NAMED_CLASSIFIERS.holds(self.estimators):
            for name, classifier in self.estimators:
                params[name] = classifier
                for key, value in classifier.get_params().items():
                    params[f"{name}__{key}"] = value
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters.

        Parameters
        ----------
        **params : dict
            The values by name. A classifier's name replaces that classifier.

        Returns
        -------
        self
            This classifier.
        """
        self.estimators = params.pop("estimators", self.estimators)
        if _NAMED_CLASSIFIERS.holds(self.estimators) and params.keys() & dict(self.estimators):
            self.estimators = [(name, params.pop(name, old)) for name, old in self.estimators]
        return super().set_params(**params)

    def fit(self, X: Any, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Find the weights, then fit every classifier on all the images.

        Parameters
        ----------
        X : list or array of length n_images
            Whatever the classifiers take, such as a list of images.
        y : array of shape (n_images,)
            The class of each image.
        groups : array of shape (n_images,), optional
            The specimen that each image came from. Images of one group are held out together.
            Without that, a classifier that only recognises specimens can get the most weight.

        Returns
        -------
        self
            The fitted classifier.
        """
        self._validate()
        targets = column_or_1d(y, warn=True)
        check_consistent_length(X, targets, groups)
        check_classification_targets(targets)
        classes, labels, counts = np.unique(targets, return_inverse=True, return_counts=True)
        if len(classes) < 2:
            raise ValueError("ScoreFusionClassifier needs at least two classes; got one class.")

        names, classifiers = zip(*self.estimators)
        unbalanced = counts.max() > _MAX_BALANCED_RATIO * counts.min()
        rebalance = bool(self.class_weight == "balanced" and unbalanced)
        folds = self._folds(X, labels, groups) if rebalance or len(classifiers) > 1 else []
        if folds:
            scores = np.array([_held_out_scores(one, X, targets, folds) for one in classifiers])
            tested = np.concatenate([test for _, test in folds])
            weights, offsets = _best_blend(scores, labels[tested], rebalance)
        else:
            weights = np.full(len(classifiers), 1 / len(classifiers))
            offsets = np.zeros(len(classes))

        fitted = [clone(classifier).fit(X, targets) for classifier in classifiers]
        # All at once, so that an error or Ctrl-C leaves the old model.
        self.__dict__.update(
            classes_=classes,
            weights_=weights,
            offsets_=offsets,
            estimators_=fitted,
            named_estimators_=Bunch(**dict(zip(names, fitted))),
        )
        return self

    def _folds(self, X: Any, labels: IntArray, groups: ArrayLike | None) -> list[Fold]:
        """Return the folds that train on every class; none, if a class cannot be held out."""
        # Without groups, each image is its own.
        units = np.arange(len(labels)) if groups is None else column_or_1d(groups)
        classes = np.unique(labels)
        fewest = min(len(np.unique(units[labels == label])) for label in classes)
        if fewest < 2:
            return []
        if self.cv is None or isinstance(self.cv, Integral):
            stratified = StratifiedKFold if groups is None else StratifiedGroupKFold
            splitter = stratified(min(self.cv or check_cv().get_n_splits(), fewest))
        else:
            splitter = check_cv(self.cv)
        folds = splitter.split(X, labels, groups)
        return [(train, test) for train, test in folds if np.isin(classes, labels[train]).all()]

    def _scores(self, X: Any) -> FloatArray:
        check_is_fitted(self)
        total = self.offsets_
        for weight, classifier in zip(self.weights_, self.estimators_):
            if weight:
                total = total + weight * _centred_scores(classifier, X)
        return total

    def decision_function(self, X: Any) -> FloatArray:
        """Compute the weighted sum of the classifiers' scores.

        Parameters
        ----------
        X : list or array of length n_images
            Whatever the classifiers take, such as a list of images.

        Returns
        -------
        array of shape (n_images, n_classes)
            A higher score means a likelier class. With two classes the shape is (n_images,), and a
            positive score stands for ``classes_[1]``.
        """
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> Array:
        """Predict the class with the highest combined score.

        Parameters
        ----------
        X : list or array of length n_images
            Whatever the classifiers take, such as a list of images.

        Returns
        -------
        array of shape (n_images,)
            Labels from ``classes_``.
        """
        best = self._scores(X).argmax(axis=1)
        return self.classes_[best]

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "classes_" in state:
            # Release 0.2.0 had no offsets.
            state = {"offsets_": np.zeros(len(state["classes_"])), **state}
        super().__setstate__(state)
