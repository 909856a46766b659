"""The papers' way of splitting a data set."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, sparse
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d

from skl2emg._compute import Array, BoolArray, IntArray
from skl2emg._engine import integer


class PerClassSplit(BaseCrossValidator):
    """Split images at random, with the same number of training images in every class.

    Use it as ``cv=`` in scikit-learn, to find how well a model learns from a given number of
    labels. Each split is drawn independently, so an image may be tested in several splits.

    `split` also takes ``groups``, such as the specimen that each tile was cut from. No group is
    then on both sides of a split. If the training groups hold more than ``n_train`` images of a
    class, the extra images are left out of that split.

    Parameters
    ----------
    n_train : int
        The number of training images in each class.
    n_splits : int, default=5
        The number of splits.
    n_test : int, optional
        The greatest number of test images in each class. By default, all the remaining images are
        tested.
    random_state : int, RandomState or None, default=0
        Seeds the splits.

    See Also
    --------
    sklearn.model_selection.StratifiedGroupKFold : Folds that test every image once.

    Examples
    --------
    >>> from skl2emg import PerClassSplit
    >>> labels = ["a"] * 4 + ["b"] * 5
    >>> train, test = next(PerClassSplit(n_train=2).split(range(9), labels))
    >>> [labels[index] for index in train]
    ['a', 'a', 'b', 'b']
    >>> len(test)
    5
    """

    # Under metadata routing, groups come here without being asked for.
    __metadata_request__split: ClassVar = {"groups": True}

    def __init__(
        self, n_train: int, n_splits: int = 5, *, n_test: int | None = None, random_state: Any = 0
    ) -> None:
        self.n_train = n_train
        self.n_splits = n_splits
        self.n_test = n_test
        self.random_state = random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of splits.

        Parameters
        ----------
        X, y, groups : None
            Ignored.

        Returns
        -------
        int
            ``n_splits``.
        """
        return self.n_splits

    def split(
        self, X: Any, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Iterator[tuple[IntArray, IntArray]]:
        """Generate the indices of the training and the test images of each split.

        Parameters
        ----------
        X : list of length n_images
            The images. Only their number is used.
        y : array of shape (n_images,)
            The class of each image. It is required.
        groups : array of shape (n_images,), optional
            The group of each image. A whole group stays on one side of a split. It may hold images
            of several classes.

        Yields
        ------
        train : array of int
            The sorted indices of the training images, ``n_train`` from each class.
        test : array of int
            The sorted indices of the test images, at least one from each class.
        """
        sizes = self.n_train, self.n_splits, 1 if self.n_test is None else self.n_test
        if y is None or not all(map(integer(1).holds, sizes)):
            raise ValueError(
                "PerClassSplit needs labels, as in split(X, y), and positive integers for n_train, "
                f"n_splits and n_test; got {self!r}."
            )
        check_consistent_length(X, y, groups)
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
            if groups is not None:
                may_train = _in_training_groups(groups, labels, classes, self.n_train, rng)
            train = []
            test = []
            for label in range(len(classes)):
                members = rng.permutation(np.flatnonzero(labels == label))
                if groups is None:
                    candidates, rest = np.split(members, [self.n_train])
                else:
                    candidates = members[may_train[members]]
                    rest = members[~may_train[members]]
                train.append(candidates[: self.n_train])
                test.append(rest[: self.n_test])
            yield np.sort(np.concatenate(train)), np.sort(np.concatenate(test))


def _in_training_groups(
    groups: ArrayLike, labels: IntArray, classes: Array, n_train: int, rng: np.random.RandomState
) -> BoolArray:
    """Draw groups to train on that leave every class some to test. Return which images are in."""
    group_of_image = np.unique(column_or_1d(groups), return_inverse=True)[1]
    # (n_groups, n_classes). Repeated entries add up.
    counts = sparse.csr_array((np.ones(len(labels), int), (group_of_image, labels)))

    training = _without_spare_groups(np.ones(counts.shape[0], bool), counts, n_train, rng)
    untested = counts.T @ ~training == 0
    if untested.any():
        # Where groups span classes, early draws can block a class although a split exists.
        possible = _any_split(counts, n_train, rng)
        if possible is None:
            raise ValueError(
                f"No choice of whole groups gives every class n_train={n_train} training images "
                f"and a test image; class {classes[untested.argmax()]} is left with none to test. "
                "Lower n_train, or use finer groups."
            )
        training = _without_spare_groups(possible, counts, n_train, rng)
    return training[group_of_image]


def _without_spare_groups(
    training: BoolArray, counts: sparse.csr_array, n_train: int, rng: np.random.RandomState
) -> BoolArray:
    """Move groups to the test side in random order, whenever enough training images remain."""
    training = training.copy()
    n_spare = counts.T @ training - n_train  # (n_classes,)
    for group in rng.permutation(np.flatnonzero(training)):
        entries = slice(counts.indptr[group], counts.indptr[group + 1])
        its_classes = counts.indices[entries]
        if (counts.data[entries] <= n_spare[its_classes]).all():
            n_spare[its_classes] -= counts.data[entries]
            training[group] = False
    return training


def _any_split(
    counts: sparse.csr_array, n_train: int, rng: np.random.RandomState
) -> BoolArray | None:
    """Return training groups that make a valid split, or None if there are none."""
    enough_on_both_sides = optimize.LinearConstraint(counts.T, n_train, counts.sum(axis=0) - 1)
    result = optimize.milp(
        rng.random(counts.shape[0]),  # Random costs vary the answer.
        integrality=1,
        bounds=optimize.Bounds(0, 1),
        constraints=enough_on_both_sides,
        options={"mip_rel_gap": 1},  # Any solution will do.
    )
    return result.x > 0.5 if result.success else None
