import numpy as np
import pytest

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
