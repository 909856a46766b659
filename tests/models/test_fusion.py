import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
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


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_rare_class_is_predicted(rng, n_classes):
    def draw(counts):
        y = np.repeat(range(n_classes), counts)
        return rng.normal(size=(len(y), 6)) + 2.5 * np.eye(6)[y], y

    train = draw([6, 60, 60][:n_classes])
    X, y = draw(200)
    parts = [("svm", LinearSVC(C=0.003)), ("logistic", LogisticRegression(C=0.01))]
    for class_weight, low, high in [(None, 0, 0.6), ("balanced", 0.75, 1)]:
        fused = s.ScoreFusionClassifier(parts, class_weight=class_weight).fit(*train)
        assert low <= recall_score(y, fused.predict(X), average=None).min() <= high


def test_a_classifier_that_recognises_the_specimen_gets_no_weight(rng):
    groups = np.arange(40).repeat(4)
    y = groups % 2
    X = np.c_[y + rng.normal(0, 0.6, len(y)), 100 * rng.normal(size=(40, 3))[groups]]
    order = rng.permutation(len(y))
    signal = make_pipeline(FunctionTransformer(lambda x: x[:, :1]), LogisticRegression())
    fused = s.ScoreFusionClassifier([("signal", signal), ("memory", KNeighborsClassifier(1))])
    assert fused.fit(X[order], y[order]).weights_[1] > 0.5
    assert fused.fit(X[order], y[order], groups[order]).weights_[1] < 0.25


def test_a_failed_fit_leaves_the_old_model():
    X, y = make_classification(60, random_state=0)
    fused = s.ScoreFusionClassifier([("a", LinearSVC()), ("b", LogisticRegression())]).fit(X, y)
    before = fused.predict(X)
    with pytest.raises(ValueError, match="NaN"):
        fused.fit(X * np.nan, y + 5)
    assert list(fused.predict(X)) == list(before)


def test_a_model_saved_without_offsets_predicts_as_it_did():
    X, y = make_classification(60, flip_y=0, random_state=0)
    fused = s.ScoreFusionClassifier([("a", LinearSVC()), ("b", LogisticRegression())]).fit(X, y)
    state = dict(fused.__getstate__())
    del state["offsets_"], state["class_weight"]
    loaded = object.__new__(s.ScoreFusionClassifier)
    loaded.__setstate__(state)
    assert list(loaded.decision_function(X)) == list(fused.decision_function(X))
