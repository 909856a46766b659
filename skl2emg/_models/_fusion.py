"""Fusing the scores of several classifiers."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from scipy import optimize, special
from sklearn.base import ClassifierMixin, clone
from sklearn.model_selection import StratifiedKFold, check_cv
from sklearn.utils import Bunch, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from skl2emg._compute import Array
from skl2emg._engine import Estimator, Rule, several

# A weak pull towards equal weights decides between classifiers that are all perfect.
_EVENNESS = 1e-3
_NAMED = Rule(
    lambda x: isinstance(x, tuple | list) and len(x) == 2 and hasattr(x[1], "fit"),
    "name, classifier",
)


def _rows(X: Any, index: Array) -> Any:
    return X.take(index, axis=0) if hasattr(X, "take") else [X[k] for k in index]


def _scores_of(estimator: Any, X: Any) -> Array:
    """Return (n, n_classes) scores whose rows sum to 0, also for two classes."""
    scores = (getattr(estimator, "decision_function", None) or estimator.predict_proba)(X)
    scores = np.c_[-scores, scores] / 2 if scores.ndim == 1 else scores
    return scores - scores.mean(axis=1, keepdims=True)


def _held_out(estimator: Any, X: Any, y: Array, folds: list[tuple[Array, Array]]) -> Array:
    """Return the scores of each fold's test rows, which may overlap."""
    fitted = (clone(estimator).fit(_rows(X, train), y[train]) for train, _ in folds)
    return np.concatenate([_scores_of(one, _rows(X, fold[1])) for one, fold in zip(fitted, folds)])


def _best_weights(scores: Array, labels: Array) -> Array:
    """Return the weights that give (n_models, n, n_classes) scores the least log-loss."""
    spreads = scores.std(axis=(1, 2)) + np.finfo(float).eps
    scores, truth = scores / spreads[:, None, None], np.eye(scores.shape[2])[labels]

    def loss(weights: Array) -> tuple[float, Array]:
        logs = special.log_softmax(np.tensordot(weights, scores, 1), axis=1)
        uneven = weights - weights.mean()
        gradient = np.tensordot(scores, np.exp(logs) - truth) / len(labels)
        value = _EVENNESS * uneven @ uneven / 2 - np.vdot(logs, truth) / len(labels)
        return value, gradient + _EVENNESS * uneven

    start = np.full(len(scores), 1 / len(scores))
    weights = optimize.minimize(loss, start, jac=True, bounds=[(0, None)] * len(scores)).x
    weights = (weights if weights.any() else start) / spreads
    return weights / weights.sum()


class ScoreClassifier(ClassifierMixin, Estimator):
    """A classifier of images that predicts the class with the highest score."""

    classes_: Array

    def _encode(self, y: Any) -> Array:
        """Set ``classes_``, and return each label's index in it."""
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"{type(self).__name__} needs at least two classes; got one class.")
        self.classes_ = classes
        return labels

    def _scores(self, X: Any) -> Array:
        raise NotImplementedError

    def decision_function(self, X: Any) -> Array:
        """Return (n_images, n_classes) scores; for two classes, (n_images,) for the second."""
        check_is_fitted(self)
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> Array:
        """Return the class of each image."""
        check_is_fitted(self)
        return self.classes_[self._scores(X).argmax(axis=1)]


class ScoreFusionClassifier(ScoreClassifier):
    """Add up the scores of several classifiers, with weights from cross-validation.

    The weights are those, not negative, that give the held-out scores the least log-loss. With a
    class of one image nothing can be held out, and they are equal.

    Parameters
    ----------
    estimators : list of (str, classifier)
        Named classifiers, such as whole Pipelines, with ``decision_function`` or
        ``predict_proba``. Their parameters are searchable as ``<name>__<parameter>``.
    cv : int or splitter, default=3
        The folds. A number is lowered to the size of the smallest class.

    Attributes
    ----------
    weights_ : array of shape (n_estimators,)
        They sum to 1.
    estimators_ : list
        The classifiers, fitted on all the data; also by name in ``named_estimators_``.
    classes_ : array
        The labels.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.dummy import DummyClassifier
    >>> from sklearn.svm import LinearSVC
    >>> from skl2emg import ScoreFusionClassifier
    >>> guess = DummyClassifier(strategy="stratified", random_state=0)
    >>> parts = [("svm", LinearSVC()), ("guess", guess)]
    >>> ScoreFusionClassifier(parts).fit(*load_iris(return_X_y=True)).weights_.argmax().item()
    0
    """

    _rules: ClassVar = {"estimators": several(_NAMED)}

    def __init__(self, estimators: Sequence[tuple[str, Any]], *, cv: Any = 3) -> None:
        self.estimators = estimators
        self.cv = cv

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters, with those of the named classifiers if ``deep``."""
        params = super().get_params(deep=False)
        if deep and self._rules["estimators"].holds(self.estimators):
            for name, estimator in self.estimators:
                params[name] = estimator
                params |= {f"{name}__{key}": value for key, value in estimator.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A classifier's name replaces that classifier."""
        self.estimators = params.pop("estimators", self.estimators)
        if self._rules["estimators"].holds(self.estimators) and params.keys() & dict(
            self.estimators
        ):
            self.estimators = [(name, params.pop(name, old)) for name, old in self.estimators]
        return super().set_params(**params)

    def fit(self, X: Any, y: Any) -> Self:
        """Find the weights, then fit every classifier on all of X."""
        self._validate()
        labels, estimators = self._encode(y), [estimator for _, estimator in self.estimators]
        y, smallest = self.classes_[labels], np.bincount(labels).min()
        self.weights_ = np.full(len(estimators), 1 / len(estimators))
        if smallest > 1 and len(estimators) > 1:
            cv = StratifiedKFold(min(self.cv, smallest)) if isinstance(self.cv, int) else self.cv
            folds = list(check_cv(cv, y, classifier=True).split(X, y))
            scores = np.array([_held_out(estimator, X, y, folds) for estimator in estimators])
            tested = np.concatenate([test for _, test in folds])
            self.weights_ = _best_weights(scores, labels[tested])
        self.estimators_ = [clone(estimator).fit(X, y) for estimator in estimators]
        self.named_estimators_ = Bunch(**dict(zip(dict(self.estimators), self.estimators_)))
        return self

    def _scores(self, X: Any) -> Array:
        return sum(w * _scores_of(one, X) for w, one in zip(self.weights_, self.estimators_) if w)
