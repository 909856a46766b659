"""The papers' way of splitting a data set."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d

from skl2emg._compute import Array
from skl2emg._engine import integer

__all__ = ["PerClassSplit"]


class PerClassSplit(BaseCrossValidator):
    """Random splits with the same number of training images in every class.

    Parameters
    ----------
    n_train : int
        The training images of each class.
    n_splits : int, default=5
        The number of splits.
    n_test : int, optional
        The most test images of each class. By default, all the rest.
    random_state : int, RandomState or None, default=0
        Seeds the splits.

    Examples
    --------
    >>> from skl2emg import PerClassSplit
    >>> train, test = next(PerClassSplit(2).split(range(9), list("aaaabbbbb")))
    >>> len(train), len(test)
    (4, 5)
    """

    def __init__(
        self, n_train: int, n_splits: int = 5, *, n_test: int | None = None, random_state: Any = 0
    ) -> None:
        self.n_train = n_train
        self.n_splits = n_splits
        self.n_test = n_test
        self.random_state = random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of splits."""
        return self.n_splits

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Array, Array]]:
        """Yield sorted training and test indices, given the labels ``y``."""
        sizes = self.n_train, self.n_splits, 1 if self.n_test is None else self.n_test
        if y is None or not all(map(integer(1).holds, sizes)):
            raise ValueError(
                "PerClassSplit needs labels, and positive n_train, n_splits and n_test."
            )
        check_consistent_length(X, y)
        classes, labels, counts = np.unique(
            column_or_1d(y), return_inverse=True, return_counts=True
        )
        if counts.min() <= self.n_train:
            raise ValueError(
                f"Class {classes[counts.argmin()]} has {counts.min()} images, which leaves none to "
                f"test with n_train={self.n_train}."
            )
        rng = check_random_state(self.random_state)
        for _ in range(self.n_splits):
            shuffled = [rng.permutation(np.flatnonzero(labels == k)) for k in range(len(classes))]
            train = np.concatenate([members[: self.n_train] for members in shuffled])
            test = np.concatenate([members[self.n_train :][: self.n_test] for members in shuffled])
            yield np.sort(train), np.sort(test)
