import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import LinearSVC

import skl2emg as s


@pytest.mark.parametrize("n_classes", [2, 3])
def test_fusion_weighs_classifiers_by_their_worth(n_classes):
    X, y = make_classification(
        600,
        12,
        n_informative=6,
        n_redundant=0,
        n_classes=n_classes,
        n_clusters_per_class=1,
        shuffle=False,
        random_state=0,
    )
    order = np.random.default_rng(0).permutation(600)
    (X, test), (y, truth) = np.split(X[order], 2), np.split(y[order], 2)

    def on(columns, model):
        return make_pipeline(FunctionTransformer(lambda x: x[:, columns]), model)

    parts = [
        ("a", on(slice(3), LinearSVC())),
        ("b", on(slice(3, 6), LogisticRegression())),
        ("noise", on(slice(6, 12), LinearSVC())),
    ]
    fused = s.ScoreFusionClassifier(parts).fit(X, y)
    assert fused.weights_.sum() == pytest.approx(1)
    assert fused.weights_[2] < 0.25
    assert fused.score(test, truth) >= max(model.score(test, truth) for model in fused.estimators_)
    search = GridSearchCV(
        fused, {"a__linearsvc__C": [1.0], "noise": [LogisticRegression()]}, cv=2
    ).fit(X, y)
    assert isinstance(search.best_estimator_.named_estimators_.noise, LogisticRegression)
