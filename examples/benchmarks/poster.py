"""The SR-EMD poster's experiments. Its running times are `speed.py bins`."""

import numpy as np
import ot
from common import kernel_accuracy, l2emg, load, main, report, splits
from sklearn.pipeline import make_pipeline

import skl2emg as s
from skl2emg.metrics import mean_average_precision

FEATURES = {
    "SIFT": lambda: [s.DenseDescriptorExtractor(step=4)],
    "Cov": lambda: l2emg("color", 16, 4, "covariance"),
    "Hist": lambda: [s.DenseDescriptorExtractor("hist", step=4)],
    "L2EMG": lambda: l2emg("color", 16, 4),
}


def corel(options):
    """Mean average precision among 500 Corel images; everything is fitted on the other 500."""
    X, y = load(options, "corel-1000")
    [(train, test)] = splits(options, y, 50, 1)[:1]
    for name, steps in FEATURES.items():
        pipeline = make_pipeline(*steps(), s.MixtureExtractor())
        known, unseen = pipeline.fit_transform(X[train]), pipeline.transform(X[test])
        distances = {
            m: s.MixtureDistance(m).fit_transform(unseen) for m in ("match-kl", "gqfd", "emd-kl")
        }
        words = make_pipeline(*steps(), s.VQEncoder(), s.SpatialPyramidPooler([1])).fit(X[train])
        roots = np.sqrt(words.transform(X[test]))
        distances["bag of words"] = 1 - roots @ roots.T
        for ground in ("spd", "product"):
            distances[f"sr-emd {ground}"] = s.MixtureDistance(ground=ground).fit_transform(unseen)
            learned = s.SREMDMetricLearner(ground).fit(known, y[train]).transform(unseen)
            distances[f"sr-emd {ground}, learned"] = s.MixtureDistance().fit_transform(learned)
        for method, matrix in distances.items():
            print(
                f"{name:8}{method:26}{100 * mean_average_precision(matrix, y[test]):5.1f}",
                flush=True,
            )


def defaults(options):
    """What each of MixtureExtractor's defaults is worth, in d(M)'s mAP on the same Corel images."""
    X, y = load(options, "corel-1000")
    [(train, test)] = splits(options, y, 50, 1)[:1]
    changes = [
        ("SIFT", {"shrinkage": 0}),
        ("SIFT", {"n_components": 1}),
        ("L2EMG", {"shrinkage": 0}),
        ("L2EMG", {"n_components": 1}),
        ("L2EMG", {"pca_components": None}),
        ("L2EMG", {"pca_components": 20}),
        ("L2EMG", {"pca_scale": 0.25}),
    ]
    for name, change in changes:
        pipeline = make_pipeline(*FEATURES[name](), s.MixtureExtractor(**change)).fit(X[train])
        matrix = s.MixtureDistance().fit_transform(pipeline.transform(X[test]))
        score = 100 * mean_average_precision(matrix, y[test])
        print(f"{name:8}{change!s:26}{score:5.1f}", flush=True)


def kth(options):
    """KTH-TIPS with mixtures of covariance descriptors, sized by MDL, in an SVM."""
    X, y = load(options, "kth-tips")
    # These 15-dimensional descriptors need no PCA, so nothing here is fitted on any image.
    steps = l2emg(["intensity", "difference", "difference-2"], embedding="covariance")
    mixtures = make_pipeline(*steps, s.MixtureExtractor()).fit_transform(X)
    for ground in ("spd", "product"):
        for n in (1, 5, 10, 40):
            scores = []
            for fold in splits(options, y, n, 20):
                kernel = np.zeros((len(y), len(y)))
                step = s.SREMDKernel(1.0, ground=ground).fit([mixtures[k] for k in fold[0]])
                kernel[:, fold[0]] = step.transform(mixtures)
                scores += kernel_accuracy(kernel, y, [fold])
            report(f"{ground}, {n} a class", scores)


def noise(options):
    """How much noise changes a distance between 10-bin signatures, in percent."""
    rng, lams = np.random.default_rng(0), (0.001, 0.01, 0.02, 0.1, 0.3)
    print(f"{'':28}{'EMD':>7}", *(f"{lam:7}" for lam in lams))

    def distances(a, b, x, z):
        cost = np.linalg.norm(x[:, None] - z, axis=2) / 4  # The mean cost is about 1.
        return np.array([ot.emd2(a, b, cost), *(s.sr_emd(a, b, cost, lam) for lam in lams)])

    for pair, spread in [("similar", 0.3), ("dissimilar", 1.5)]:
        changes = {"weights": [], "positions": [], "an outlier": []}
        for _ in range(500):
            a, b = rng.dirichlet(np.full(10, 10), 2)
            x = rng.normal(size=(10, 8))
            z, shaken = x + spread * rng.normal(size=x.shape), b * rng.lognormal(0, 0.3, 10)
            clean = distances(a, b, x, z)
            noisy = {
                "weights": distances(a, shaken / shaken.sum(), x, z),
                "positions": distances(a, b, x, z + 0.3 * rng.normal(size=z.shape)),
                "an outlier": distances(a, np.r_[0.95 * b, 0.05], x, np.r_[z, [np.full(8, 15)]]),
            }
            for kind, values in noisy.items():
                changes[kind].append(np.abs(values / clean - 1))
        for kind, values in changes.items():
            print(
                f"{pair + ', ' + kind:28}" + " ".join(f"{100 * v:7.1f}" for v in np.mean(values, 0))
            )


if __name__ == "__main__":
    main([corel, defaults, kth, noise], __doc__)
