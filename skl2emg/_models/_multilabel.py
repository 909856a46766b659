"""Multi-label classification with PASCAL VOC's "difficult" label."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.utils import Tags, check_array, check_consistent_length, get_tags
from sklearn.utils.validation import check_is_fitted

from skl2emg._compute import Array, BoolArray, FloatArray, IntArray
from skl2emg._engine import signed_labels
from skl2emg.metrics import voc_mean_average_precision


class MultiLabelClassifier(MetaEstimatorMixin, BaseEstimator):
    """Train one binary classifier for each label, without the images where it is "difficult".

    Use it as a Pipeline's last step, so that the features are computed once.

    Parameters
    ----------
    estimator : classifier
        It needs ``decision_function``, and may take a precomputed kernel. `predict` keeps its
        threshold, so give it ``class_weight="balanced"`` where labels are rare.

    Attributes
    ----------
    estimators_ : list
        One for each label.
    used_ : boolean array of shape (n_labels, n_training)
        The images that each was trained on.
    absent_ : int
        How the training targets wrote "absent": -1 or 0.

    See Also
    --------
    skl2emg.metrics.voc_mean_average_precision : The score.

    Examples
    --------
    >>> from sklearn.svm import LinearSVC
    >>> from skl2emg import MultiLabelClassifier
    >>> X, Y = [[0, 0], [0, 4], [4, 0], [4, 4]], [[-1, -1], [-1, 1], [1, -1], [1, 0]]
    >>> MultiLabelClassifier(LinearSVC()).fit(X, Y).predict([[0, 5]])
    array([[-1,  1]])
    """

    estimators_: list[Any]
    used_: BoolArray
    absent_: int

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def _columns(self, X: Array, used: BoolArray) -> Array:
        """Return the features or, of a kernel, the columns of the images that were trained on."""
        return X[:, used] if get_tags(self.estimator).input_tags.pairwise else X

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit a classifier for each label.

        Parameters
        ----------
        X : array of shape (n_images, n_features)
            Features, or the training kernel.
        y : array of shape (n_images, n_labels)
            1 for present, -1 for absent and 0 for difficult; or just 1 and 0.

        Returns
        -------
        self
            The fitted classifier.
        """
        features = check_array(X)
        labels = signed_labels(y)
        check_consistent_length(features, labels)
        estimators = []
        for index, signs in enumerate(labels.T):
            if not signs.min() < 0 < signs.max():
                raise ValueError(
                    f"Label {index} must be present in one training image and absent from another."
                )
            used = signs != 0
            rows = self._columns(features[used], used)
            estimators.append(clone(self.estimator).fit(rows, signs[used]))
        # All at once, so that an error or Ctrl-C leaves the old model.
        self.__dict__.update(
            estimators_=estimators, used_=labels.T != 0, absent_=int(np.asarray(y).min())
        )
        return self

    def decision_function(self, X: ArrayLike) -> FloatArray:
        """Score each label.

        Parameters
        ----------
        X : array of shape (n_images, n_features)
            Features, or the kernel with all the training images.

        Returns
        -------
        array of shape (n_images, n_labels)
            Positive where a label is present.
        """
        check_is_fitted(self)
        features = check_array(X)
        scores = [
            estimator.decision_function(self._columns(features, used))
            for estimator, used in zip(self.estimators_, self.used_)
        ]
        return np.column_stack(scores)

    def predict(self, X: ArrayLike) -> IntArray:
        """Say which labels are present.

        Parameters
        ----------
        X : array of shape (n_images, n_features)
            As in `decision_function`.

        Returns
        -------
        array of shape (n_images, n_labels)
            1 where a label is present, and ``absent_`` elsewhere.
        """
        return np.where(self.decision_function(X) > 0, 1, self.absent_)

    def score(self, X: ArrayLike, y: ArrayLike) -> float:
        """Return `skl2emg.metrics.voc_mean_average_precision`.

        Parameters
        ----------
        X : array of shape (n_images, n_features)
            As in `decision_function`.
        y : array of shape (n_images, n_labels)
            As in `fit`.

        Returns
        -------
        float
            From 0 to 1.
        """
        return voc_mean_average_precision(y, self.decision_function(X))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = get_tags(self.estimator).input_tags.pairwise
        tags.target_tags.required = True
        tags.target_tags.multi_output = True
        return tags
