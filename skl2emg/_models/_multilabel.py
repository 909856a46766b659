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
    """Predict which of several labels apply to each image, with one classifier for each label.

    A training image may have a label marked as "difficult", as in the PASCAL VOC data sets. The
    classifier of that label then leaves the image out. Use this as the last step of a Pipeline, so
    that the features are computed only once.

    Parameters
    ----------
    estimator : classifier
        The binary classifier to copy for each label. It needs ``decision_function``, and may take a
        precomputed kernel. `predict` uses its threshold unchanged, so give it
        ``class_weight="balanced"`` if labels are rare.

    Attributes
    ----------
    estimators_ : list of classifiers
        One fitted classifier for each label.
    used_ : array of bool of shape (n_labels, n_training)
        Which images each classifier was trained on.
    absent_ : int
        The value that stood for an absent label in the training targets: -1 or 0.

    See Also
    --------
    skl2emg.metrics.voc_mean_average_precision : The measure that `score` returns.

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
            The features of each image. For a precomputed kernel, these are its similarities to all
            the training images.
        y : array of shape (n_images, n_labels)
            1 where a label is present, -1 where it is absent, and 0 where it is difficult. If y
            holds only 1 and 0, then 0 means absent.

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
        """Compute the score of each label for each image.

        Parameters
        ----------
        X : array of shape (n_images, n_features)
            The features of each image. For a precomputed kernel, these are its similarities to all
            the training images.

        Returns
        -------
        array of shape (n_images, n_labels)
            A positive score means that the label is predicted to be present.
        """
        check_is_fitted(self)
        features = check_array(X)
        scores = [
            estimator.decision_function(self._columns(features, used))
            for estimator, used in zip(self.estimators_, self.used_)
        ]
        return np.column_stack(scores)

    def predict(self, X: ArrayLike) -> IntArray:
        """Predict which labels are present in each image.

        Parameters
        ----------
        X : array of shape (n_images, n_features)
            The features of each image. For a precomputed kernel, these are its similarities to all
            the training images.

        Returns
        -------
        array of shape (n_images, n_labels)
            1 where a label is present, and ``absent_`` elsewhere.
        """
        return np.where(self.decision_function(X) > 0, 1, self.absent_)

    def score(self, X: ArrayLike, y: ArrayLike) -> float:
        """Compute the mean average precision, as PASCAL VOC 2007 defines it.

        Parameters
        ----------
        X : array of shape (n_images, n_features)
            The features of each image. For a precomputed kernel, these are its similarities to all
            the training images.
        y : array of shape (n_images, n_labels)
            1 where a label is present, -1 where it is absent, and 0 where it is difficult. If y
            holds only 1 and 0, then 0 means absent.

        Returns
        -------
        float
            The `~skl2emg.metrics.voc_mean_average_precision`, from 0 to 1. Higher is better.
        """
        return voc_mean_average_precision(y, self.decision_function(X))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = get_tags(self.estimator).input_tags.pairwise
        tags.target_tags.required = True
        tags.target_tags.multi_output = True
        return tags
