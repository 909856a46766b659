"""Multi-label classification with PASCAL VOC's "difficult" label."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.utils import Tags, check_array, check_consistent_length, get_tags
from sklearn.utils.validation import check_is_fitted

from skl2emg._compute import Array
from skl2emg.metrics import signed_labels, voc_mean_average_precision


class MultiLabelClassifier(MetaEstimatorMixin, BaseEstimator):
    """Train one binary classifier for each label, without the images where it is "difficult".

    Use it as a Pipeline's last step, so that the features are computed once.

    Parameters
    ----------
    estimator : classifier
        It needs ``decision_function``, and may take a precomputed kernel.

    Attributes
    ----------
    estimators_ : list
        One for each label.
    used_ : boolean array of shape (n_labels, n_training)
        The images that each was trained on.

    Examples
    --------
    >>> from sklearn.svm import LinearSVC
    >>> from skl2emg import MultiLabelClassifier
    >>> X, Y = [[0, 0], [0, 4], [4, 0], [4, 4]], [[-1, -1], [-1, 1], [1, -1], [1, 0]]
    >>> MultiLabelClassifier(LinearSVC()).fit(X, Y).predict([[0, 5]])
    array([[-1,  1]])
    """

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def _columns(self, X: Array, used: Array) -> Array:
        return X[:, used] if get_tags(self.estimator).input_tags.pairwise else X

    def fit(self, X: Array, y: Array) -> Self:
        """Fit to (n_images, n_labels) targets of 1, -1 and 0 for difficult; or of just 1 and 0."""
        X, labels = check_array(X), signed_labels(y).T
        check_consistent_length(X, labels.T)
        self.used_, self.absent_ = labels != 0, int(np.min(y))
        self.estimators_ = [
            clone(self.estimator).fit(self._columns(X[used], used), column[used])
            for column, used in zip(labels, self.used_)
        ]
        return self

    def decision_function(self, X: Array) -> Array:
        """Return (n_images, n_labels) scores, which are positive where a label is present."""
        check_is_fitted(self)
        X, parts = check_array(X), zip(self.estimators_, self.used_)
        return np.column_stack(
            [one.decision_function(self._columns(X, used)) for one, used in parts]
        )

    def predict(self, X: Array) -> Array:
        """Return 1 where a label is present, and the training targets' "absent" elsewhere."""
        return np.where(self.decision_function(X) > 0, 1, self.absent_)

    def score(self, X: Array, y: Array) -> float:
        """Return `skl2emg.metrics.voc_mean_average_precision`."""
        return voc_mean_average_precision(y, self.decision_function(X))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = get_tags(self.estimator).input_tags.pairwise
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags
