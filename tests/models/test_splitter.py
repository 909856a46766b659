import numpy as np
import pytest
import sklearn
from sklearn.model_selection import cross_validate
from sklearn.neighbors import KNeighborsClassifier

import skl2emg as s


def test_per_class_split():
    y = np.repeat(["a", "b", "c"], [5, 9, 4])
    folds = list(s.PerClassSplit(3, 4).split(y, y))
    assert len({tuple(train) for train, _ in folds}) == 4
    for train, test in folds:
        assert list(y[train]) == list("aaabbbccc")
        assert sorted([*train, *test]) == list(range(18))
    assert list(y[next(s.PerClassSplit(3, n_test=2).split(y, y))[1]]) == list("aabbc")
    with pytest.raises(ValueError, match="Class c has 4"):
        next(s.PerClassSplit(4).split(y, y))


def test_splits_without_groups_are_one_permutation_for_each_class():
    y = np.repeat([0, 1], [5, 7])
    rng = np.random.RandomState(3)
    for train, _ in s.PerClassSplit(2, random_state=3).split(y, y):
        expected = [*rng.permutation(5)[:2], *(5 + rng.permutation(7)[:2])]
        assert list(train) == sorted(expected)


def has_a_split(y, groups, n_train):
    """Try every set of groups."""
    for chosen in range(2 ** (groups.max() + 1)):
        training = (chosen >> groups) & 1 == 1
        if np.bincount(y[training], minlength=3).min() >= n_train and len(set(y[~training])) == 3:
            return True
    return False


def test_groups_that_span_classes_are_split_exactly_when_they_can_be(rng):
    y = np.repeat([0, 1, 2], 4)
    outcomes = set()
    for _ in range(60):
        groups = rng.integers(5, size=len(y))
        splits = s.PerClassSplit(2, 3).split(y, y, groups)
        outcomes.add(has_a_split(y, groups, 2))
        if not has_a_split(y, groups, 2):
            with pytest.raises(ValueError, match=r"whole groups.*Lower n_train"):
                next(splits)
            continue
        for train, test in splits:
            assert not set(groups[train]) & set(groups[test])
            assert list(y[train]) == [0, 0, 1, 1, 2, 2]
            assert set(y[test]) == {0, 1, 2}
    assert outcomes == {False, True}


@pytest.mark.parametrize("routing", [False, True])
def test_recognising_the_specimen_earns_nothing(rng, routing):
    groups = np.arange(40).repeat(5)
    X = rng.normal(size=(40, 4))[groups]
    passed = {"params": {"groups": groups}} if routing else {"groups": groups.astype(str)}
    with sklearn.config_context(enable_metadata_routing=routing):
        result = cross_validate(
            KNeighborsClassifier(1), X, groups % 2, cv=s.PerClassSplit(48), **passed
        )
    assert result["test_score"].mean() < 0.65
    assert len(set(result["test_score"])) > 1
