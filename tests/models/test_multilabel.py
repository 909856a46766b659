import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC, LinearSVC

import skl2emg as s


def test_difficult_images_are_not_trained_on(rng):
    X = rng.normal(size=(80, 2))
    Y = np.sign(X).astype(int)
    Y[:10, 0] = 0
    model = s.MultiLabelClassifier(SVC(kernel="precomputed")).fit(X @ X.T, Y)
    assert_allclose(
        model.decision_function(X @ X.T)[:, 0],
        SVC(kernel="linear").fit(X[10:], Y[10:, 0]).decision_function(X),
        atol=1e-6,
    )
    assert cross_val_score(model, X @ X.T, Y, cv=2).min() > 0.95
    assert set(s.MultiLabelClassifier(LinearSVC()).fit(X, X > 0).predict(X).ravel()) == {0, 1}


def test_a_label_that_is_never_present_is_named_and_leaves_the_old_model(rng):
    X = rng.normal(size=(30, 2))
    model = s.MultiLabelClassifier(LinearSVC()).fit(X, X > 0)
    before = model.predict(X)
    with pytest.raises(ValueError, match="Label 1 must be present"):
        model.fit(X, np.where(X > [0, 99], 1, -1))
    assert_allclose(model.predict(X), before)
