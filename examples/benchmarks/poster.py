"""The SR-EMD poster's experiments. Its running times are `speed.py bins`."""

from functools import partial

import numpy as np
import ot
from common import kernel_accuracy, l2emg, load, main, splits
from sklearn.pipeline import make_pipeline
from tables import add_row, percent

import skl2emg as s
from skl2emg.metrics import mean_average_precision

FEATURES = {
    "SIFT": lambda: [s.DenseDescriptorExtractor(step=4)],
    "Cov": lambda: l2emg("color", 16, 4, "covariance"),
    "Hist": lambda: [s.DenseDescriptorExtractor("hist", step=4)],
    "L2EMG": lambda: l2emg("color", 16, 4),
}
GROUNDS = {"d(M)": "spd", "d(theta)": "product"}
BASELINES = {"Match-KL": "match-kl", "GQFD": "gqfd", "EMD-KL": "emd-kl"}
# The poster's mean average precision on Corel, in the order of its rows.
POSTER_COREL = {
    "Match-KL": {"SIFT": 40.0, "Cov": 36.7, "Hist": 36.9},
    "GQFD": {"SIFT": 45.7, "Cov": 46.7, "Hist": 36.8},
    "Bag of words": {"SIFT": 46.3, "Cov": "", "Hist": ""},
    "EMD-KL": {"SIFT": 45.1, "Cov": 38.2, "Hist": 37.1},
    "SR-EMD d(M)": {"SIFT": 48.7, "Cov": 48.3, "Hist": 46.9},
    "SR-EMD d(theta)": {"SIFT": 49.7, "Cov": 51.6, "Hist": 45.5},
    "SR-EMD d(M), learned": {"SIFT": 50.1, "Cov": 51.0, "Hist": 48.7},
    "SR-EMD d(theta), learned": {"SIFT": 52.6, "Cov": 53.0, "Hist": 48.9},
}
# The poster's accuracy on KTH-TIPS, for each number of training images a class.
POSTER_KTH = {
    "d(M)": {1: 67.3, 5: 86.5, 10: 96.8, 40: 99.8},
    "d(theta)": {1: 63.9, 5: 84.0, 10: 95.1, 40: 99.6},
}
LAMS = (0.001, 0.01, 0.02, 0.1, 0.3)


def _corel_halves(options):
    """Return the files and labels to fit on, and those to search among."""
    X, y = load(options, "corel-1000")
    train, test = next(s.PerClassSplit(50, 1).split(y, y))
    return X[train], y[train], X[test], y[test]


def _distances(steps, train, train_labels, test):
    """Return each method's distances among the test images, for one descriptor."""
    pipeline = make_pipeline(*steps(), s.MixtureExtractor())
    known = pipeline.fit_transform(train)
    unseen = pipeline.transform(test)
    distances = {
        label: s.MixtureDistance(method).fit_transform(unseen)
        for label, method in BASELINES.items()
    }
    words = make_pipeline(*steps(), s.VQEncoder(), s.SpatialPyramidPooler([1])).fit(train)
    roots = np.sqrt(words.transform(test))
    distances["Bag of words"] = 1 - roots @ roots.T
    for label, ground in GROUNDS.items():
        distances[f"SR-EMD {label}"] = s.MixtureDistance(ground=ground).fit_transform(unseen)
        learned = s.SREMDMetricLearner(ground).fit(known, train_labels).transform(unseen)
        distances[f"SR-EMD {label}, learned"] = s.MixtureDistance().fit_transform(learned)
    return distances


def corel(options):
    """Mean average precision among 500 Corel images; everything is fitted on the other 500."""
    train, train_labels, test, test_labels = _corel_halves(options)
    found = {name: _distances(steps, train, train_labels, test) for name, steps in FEATURES.items()}
    for method, published in POSTER_COREL.items():
        row = {"Method": method}
        for name, distances in found.items():
            row[name] = percent(mean_average_precision(distances[method], test_labels))
            if name in published:
                row[f"{name}, poster"] = published[name]
        add_row(row)


def defaults(options):
    """What each of MixtureExtractor's defaults is worth, in d(M)'s mAP on the same Corel images."""
    train, _, test, test_labels = _corel_halves(options)
    for setting, value, names in [
        ("shrinkage", 0, ["SIFT", "L2EMG"]),
        ("n_components", 1, ["SIFT", "L2EMG"]),
        ("pca_components", None, ["L2EMG"]),
        ("pca_components", 20, ["L2EMG"]),
        ("pca_scale", 0.25, ["L2EMG"]),
    ]:
        row = {"Setting": f"``{setting}={value}``", "SIFT": ""}
        for name in names:
            pipeline = make_pipeline(*FEATURES[name](), s.MixtureExtractor(**{setting: value}))
            distances = s.MixtureDistance().fit_transform(pipeline.fit(train).transform(test))
            row[name] = percent(mean_average_precision(distances, test_labels))
        add_row(row)


def _svm_accuracy(mixtures, y, fold, ground):
    train, _ = fold
    step = s.SREMDKernel(1.0, ground=ground).fit([mixtures[k] for k in train])
    kernel = np.zeros((len(y), len(y)))
    kernel[:, train] = step.transform(mixtures)
    return kernel_accuracy(kernel, y, [fold])


def kth(options):
    """KTH-TIPS with mixtures of covariance descriptors, sized by MDL, in an SVM."""
    X, y = load(options, "kth-tips")
    # These 15-dimensional descriptors need no PCA, so nothing here is fitted on any image.
    steps = l2emg(["intensity", "difference", "difference-2"], embedding="covariance")
    mixtures = make_pipeline(*steps, s.MixtureExtractor()).fit_transform(X)
    for n_train in POSTER_KTH["d(M)"]:
        folds = splits(options, y, n_train, 20)
        row = {"Labels a class": n_train}
        for label, ground in GROUNDS.items():
            scores = [_svm_accuracy(mixtures, y, fold, ground) for fold in folds]
            row[label] = percent(np.mean(scores))
            row[f"{label}, poster"] = POSTER_KTH[label][n_train]
        add_row(row)


def _signature_distances(weights, points, other_weights, other_points):
    """Return the EMD, and then SR-EMD for each of LAMS."""
    costs = np.linalg.norm(points[:, None] - other_points, axis=2) / 4  # Their mean is about 1.
    problem = (weights, other_weights, costs)
    return np.array([ot.emd2(*problem), *(s.sr_emd(*problem, lam) for lam in LAMS)])


def _changes(rng, spread):
    """Return how much each kind of noise changes the distances of one random pair."""
    first_weights, weights = rng.dirichlet(np.full(10, 10), 2)
    first_points = rng.normal(size=(10, 8))
    points = first_points + spread * rng.normal(size=first_points.shape)
    shaken = weights * rng.lognormal(0, 0.3, 10)
    noisy = {
        "weights": (shaken / shaken.sum(), points),
        "positions": (weights, points + 0.3 * rng.normal(size=points.shape)),
        "a 5% outlier": (np.r_[0.95 * weights, 0.05], np.r_[points, [np.full(8, 15)]]),
    }
    to_first = partial(_signature_distances, first_weights, first_points)
    clean = to_first(weights, points)
    return {kind: np.abs(to_first(*signature) / clean - 1) for kind, signature in noisy.items()}


def noise(options):
    """How much noise changes a distance between 10-bin signatures, in percent."""
    rng = np.random.default_rng(0)
    headings = ["EMD", *(f"lam={lam}" for lam in LAMS)]
    for pair, spread in [("Similar", 0.3), ("Dissimilar", 1.5)]:
        trials = [_changes(rng, spread) for _ in range(500)]
        for kind in trials[0]:
            means = np.mean([changes[kind] for changes in trials], axis=0)
            add_row({"Signatures": pair, "Noise": kind, **dict(zip(headings, map(percent, means)))})


if __name__ == "__main__":
    main([corel, defaults, kth, noise], __doc__)
