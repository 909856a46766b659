"""The presets: their confidence, regression, clustering and scale."""

import csv
import pickle
import resource
import tempfile
import time
from functools import partial

import cv2
import numpy as np
from common import load, main, report
from skimage import data
from skimage.feature import local_binary_pattern
from sklearn.cluster import KMeans
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score, log_loss, r2_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skl2emg as s
from skl2emg._models import _training
from skl2emg._models._ridge import Problem, solve_with_landmarks

SETS = ["kth-tips", "neu-steel", "eurosat", "dtd-10", "caltech-20", "corel-1000", "scene-15"]
# The classifier that the guide recommends for each.
OF_OBJECTS = {"caltech-20", "corel-1000", "scene-15"}


def _lbp(paths):
    """Return the square roots of scikit-image's LBP histograms at three radii."""

    def histograms(path):
        grey = cv2.imread(path, cv2.IMREAD_GRAYSCALE)
        patterns = [local_binary_pattern(grey, 8, radius, "nri_uniform") for radius in (1, 2, 3)]
        counts = [np.bincount(one.astype(int).ravel(), minlength=59) for one in patterns]
        return np.sqrt(np.concatenate(counts) / grey.size)

    return np.array([histograms(path) for path in paths])


def _strangers(like):
    """Return a black frame, noise and five photographs, of the size and bands of an image."""
    rng = np.random.default_rng(0)
    photographs = [data.astronaut(), data.coffee(), data.chelsea(), data.rocket(), data.camera()]
    photographs = [
        cv2.resize(one, like.shape[1::-1], None, 0, 0, cv2.INTER_AREA) for one in photographs
    ]
    return [np.zeros_like(like), rng.integers(0, 256, like.shape, np.uint8), *photographs]


def _split(y, n_train, seed, n_test=20):
    """Return the first training images of each class, and test images that no size trains on."""
    rng = np.random.default_rng(seed)
    members = [rng.permutation(np.flatnonzero(y == label)) for label in np.unique(y)]
    train = np.concatenate([some[:n_train] for some in members])
    return train, np.concatenate([some[-n_test:] for some in members])


def confidence(options):
    """Probabilities and rejection at 5 and 20 labels, beside LBP with logistic regression."""
    print("set, labels, accuracy, confidence, log-loss, LBP's log-loss, known below 0.1, strangers")
    for name in SETS:
        paths, y = load(options, name)
        preset = s.L2EMGClassifier if name in OF_OBJECTS else s.SREMDClassifier
        strangers = _strangers(cv2.imread(paths[0], cv2.IMREAD_UNCHANGED))
        rows = {5: [], 20: []}
        with tempfile.TemporaryDirectory() as memory:
            for seed in range(options.splits or 1):
                seen = np.concatenate(_split(y, 20, seed))
                patterns = np.zeros((len(y), 3 * 59))
                patterns[seen] = _lbp(paths[seen])
                for n_train, found in rows.items():
                    train, test = _split(y, n_train, seed)
                    model = preset(memory=memory).fit(paths[train], y[train])
                    proba = model.predict_proba(paths[test])
                    rival = GridSearchCV(
                        make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
                        {"logisticregression__C": [0.1, 1, 10]},
                        scoring="neg_log_loss",
                        cv=3,
                    ).fit(patterns[train], y[train])
                    found.append(
                        [
                            100 * np.mean(model.classes_[proba.argmax(axis=1)] == y[test]),
                            100 * proba.max(axis=1).mean(),
                            log_loss(y[test], proba),
                            log_loss(y[test], rival.predict_proba(patterns[test])),
                            100 * np.mean(model.score_samples(paths[test]) < 0.1),
                            *(model.score_samples(strangers) < 0.1),
                        ]
                    )
        for n_train, found in rows.items():
            means = np.mean(found, axis=0)
            figures = "{:.1f}, {:.1f}, {:.2f}, {:.2f}, {:.0f}".format(*means)
            rejected = f"black {means[5]:.0%}, noise {means[6]:.0%}, photos {means[7:].mean():.0%}"
            print(f"{name}, {n_train}, {figures}, {rejected}", flush=True)


def regression(options):
    """R^2 of the defect probability of solar cells over five folds, beside LBP with a forest."""
    folder = options.data / "solar-cells"
    with open(folder / "labels.csv") as file:
        rows = list(csv.DictReader(file))
    paths = np.array([str(folder / row["file"]) for row in rows], object)
    y = np.array([float(row["defect_probability"]) for row in rows])
    predict = partial(cross_val_predict, y=y, cv=KFold(5, shuffle=True, random_state=0))
    with tempfile.TemporaryDirectory() as memory:
        print(f"SREMDRegressor {r2_score(y, predict(s.SREMDRegressor(memory=memory), paths)):.3f}")
    forest = RandomForestRegressor(random_state=0)
    print(f"LBP with a random forest {r2_score(y, predict(forest, _lbp(paths))):.3f}")


def clustering(options):
    """The adjusted Rand index of k-means on ImageVectorizer, over five seeds of k-means."""
    for name in ("neu-steel", "kth-tips"):
        paths, y = load(options, name)
        vectors = s.ImageVectorizer().fit_transform(paths)
        models = [KMeans(len(set(y)), n_init=10, random_state=seed) for seed in range(5)]
        indices = [adjusted_rand_score(y, model.fit_predict(vectors)) for model in models]
        print(f"{name}: {np.mean(indices):.3f} +- {np.std(indices):.3f}", flush=True)


def landmarks(options):
    """The solver on landmarks, forced on EuroSAT at 320 a class, beside the exact one."""
    paths, y = load(options, "eurosat")
    train, test = _split(y, 320, 0, n_test=80)
    most = _training._MAX_LANDMARKS
    with tempfile.TemporaryDirectory() as memory:
        # A model of 100,000 colour images has 1,500 landmarks, and one of grey images 3,000.
        for n_landmarks in (most, 3000, 1500, 500):
            _training._MAX_LANDMARKS = n_landmarks
            model = s.SREMDClassifier(memory=memory).fit(paths[train], y[train])
            label = f"{min(n_landmarks, len(train))} landmarks of {len(train)}"
            report(label, [model.score(paths[test], y[test])])
    _training._MAX_LANDMARKS = most


def _peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def solver(options):
    """The solver alone, on 100,000 generated rows. Run it alone, for its peak memory."""
    rng = np.random.default_rng(0)
    for n_images in (25_000, 50_000, 100_000):
        labels = np.arange(n_images) % 10
        points = (
            rng.standard_normal((n_images, 32), np.float32) + 2 * np.eye(10, 32, 0, "f4")[labels]
        )
        rows = points @ points[:1500].T
        rows /= 32
        np.exp(rows, out=rows)
        start = time.process_time()
        problem = Problem(np.eye(10)[labels], np.ones(n_images), np.arange(n_images))
        solve_with_landmarks(rows, problem, 0.01)
        seconds = time.process_time() - start
        print(f"{n_images:,} x 1,500: {seconds:.0f} CPU s, peak {_peak_gigabytes():.1f} GB")


def _scale(options, preset, sizes):
    """Fit on EuroSAT's tiles, turned, mirrored and shifted to make as many as are wanted."""
    paths, y = load(options, "eurosat")
    train, test = _split(y, 320, 0, n_test=80)
    originals = [cv2.imread(path)[..., ::-1] for path in paths[train]]
    for n_images in sizes:
        tiles = np.empty((n_images, 64, 64, 3), np.uint8)
        for index in range(n_images):
            variant, original = divmod(index, len(train))
            tile = np.rot90(originals[original], variant)[:: 1 if variant % 8 < 4 else -1]
            tiles[index] = np.roll(tile, 16 * (variant // 8), axis=0)
        start = time.process_time()
        model = preset().fit(
            tiles, np.resize(y[train], n_images), groups=np.resize(train, n_images)
        )
        cost = f"{time.process_time() - start:.0f} CPU s, peak {_peak_gigabytes():.1f} GB"
        print(
            f"{n_images:,} tiles: {cost}, accuracy {model.score(paths[test], y[test]):.1%}",
            flush=True,
        )


def scale_sremd(options):
    """SREMDClassifier on up to 100,000 tiles. Run it alone, for its peak memory."""
    _scale(options, s.SREMDClassifier, (10_000, 100_000))


def scale_l2emg(options):
    """L2EMGClassifier on up to 100,000 tiles. Run it alone, for its peak memory."""
    _scale(options, s.L2EMGClassifier, (10_000, 100_000))


def size(options):
    """The size of a saved SREMDClassifier of 120 images."""
    for name, n_train in (("neu-steel", 20), ("dtd-10", 12)):
        paths, y = load(options, name)
        train, _ = _split(y, n_train, 0)
        saved = pickle.dumps(s.SREMDClassifier().fit(paths[train], y[train]))
        print(f"{name}: {len(saved) / 1e6:.1f} MB", flush=True)


if __name__ == "__main__":
    quality = [confidence, regression, clustering]
    main([*quality, landmarks, solver, scale_sremd, scale_l2emg, size], __doc__)
