"""The presets: their confidence, regression, clustering and scale."""

import pickle
import tempfile
from functools import partial
from unittest import mock

import cv2
import numpy as np
from alternatives import lbp_histograms
from common import in_new_process, load, load_solar_cells, main, timed
from skimage import data
from sklearn.cluster import KMeans
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score, log_loss, r2_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tables import add_row, percent, rounded

import skl2emg as s
from skl2emg._models import _training
from skl2emg._models._ridge import Problem, solve_with_landmarks

SETS = ["kth-tips", "neu-steel", "eurosat", "dtd-10", "caltech-20", "corel-1000", "scene-15"]
# The classifier that the guide recommends for each.
OF_OBJECTS = {"caltech-20", "corel-1000", "scene-15"}
# An image whose score_samples is below this counts as rejected.
LEAST_TYPICAL = 0.1


def _strangers(like):
    """Return a black frame, noise and five photographs, of the size and bands of an image."""
    rng = np.random.default_rng(0)
    photographs = [data.astronaut(), data.coffee(), data.chelsea(), data.rocket(), data.camera()]
    photographs = [
        cv2.resize(one, like.shape[1::-1], None, 0, 0, cv2.INTER_AREA) for one in photographs
    ]
    return [np.zeros_like(like), rng.integers(0, 256, like.shape, np.uint8), *photographs]


def _split(y, n_train, n_test=20):
    """Return the first training images of each class, and test images that no size trains on."""
    rng = np.random.default_rng(0)
    members = [rng.permutation(np.flatnonzero(y == label)) for label in np.unique(y)]
    train = np.concatenate([some[:n_train] for some in members])
    return train, np.concatenate([some[-n_test:] for some in members])


def _rival_log_loss(patterns, y, train, test):
    """Return the log-loss of a logistic regression whose penalty is cross-validated."""
    rival = GridSearchCV(
        make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
        {"logisticregression__C": [0.1, 1, 10]},
        scoring="neg_log_loss",
        cv=3,
    )
    rival.fit([patterns[k] for k in train], y[train])
    return log_loss(y[test], rival.predict_proba([patterns[k] for k in test]))


def _rejections(model, known):
    """Return the cells for which images of the model's classes, and which others, it rejects."""
    strangers = _strangers(cv2.imread(known[0], cv2.IMREAD_UNCHANGED))
    black, noise, *photographs = model.score_samples(strangers) < LEAST_TYPICAL
    return {
        "Known images, %": f"{100 * np.mean(model.score_samples(known) < LEAST_TYPICAL):.0f}",
        "A black frame": "yes" if black else "no",
        "Noise": "yes" if noise else "no",
        "Photographs, of 5": sum(photographs),
    }


def confidence(options):
    """Probabilities and rejection at 5 and 20 labels, beside LBP with logistic regression."""
    for name in SETS:
        paths, y = load(options, name)
        preset = s.L2EMGClassifier if name in OF_OBJECTS else s.SREMDClassifier
        used = np.concatenate(_split(y, 20))
        patterns = dict(zip(used, lbp_histograms(paths[used])))
        for n_train in (5, 20):
            train, test = _split(y, n_train)
            case = {"Set": name, "Labels a class": n_train}
            # With a cache, score_samples does not describe the test images again.
            with tempfile.TemporaryDirectory() as memory:
                model = preset(memory=memory).fit(paths[train], y[train])
                proba = model.predict_proba(paths[test])
                rejections = _rejections(model, paths[test])
            cells = {
                "Accuracy": percent(np.mean(model.classes_[proba.argmax(axis=1)] == y[test])),
                "Confidence": percent(proba.max(axis=1).mean()),
                "Log-loss": f"{log_loss(y[test], proba):.2f}",
                "LBP's log-loss": f"{_rival_log_loss(patterns, y, train, test):.2f}",
            }
            add_row(case | cells)
            add_row(case | rejections, part="rejected")


def regression(options):
    """R^2 of the defect probability of solar cells over five folds, beside LBP with a forest."""
    paths, y = load_solar_cells(options)
    predict = partial(cross_val_predict, y=y, cv=KFold(5, shuffle=True, random_state=0))
    for label, model, X in [
        ("SREMDRegressor", s.SREMDRegressor(), paths),
        ("LBP with a random forest", RandomForestRegressor(random_state=0), lbp_histograms(paths)),
    ]:
        add_row({"Model": label, "R²": f"{r2_score(y, predict(model, X)):.3f}"})


def clustering(options):
    """The adjusted Rand index of k-means on ImageVectorizer, over five seeds of k-means."""
    for name in ("neu-steel", "kth-tips"):
        paths, y = load(options, name)
        vectors = s.ImageVectorizer().fit_transform(paths)
        models = [KMeans(len(set(y)), n_init=10, random_state=seed) for seed in range(5)]
        indices = [adjusted_rand_score(y, model.fit_predict(vectors)) for model in models]
        add_row({"Set": name, "Adjusted Rand index": f"{np.mean(indices):.2f}"})


def size(options):
    """The size of a saved SREMDClassifier of 120 images."""
    for name, n_train in (("neu-steel", 20), ("dtd-10", 12)):
        paths, y = load(options, name)
        train, _ = _split(y, n_train)
        saved = pickle.dumps(s.SREMDClassifier().fit(paths[train], y[train]))
        add_row({"Set": name, "MB": rounded(len(saved) / 1e6, 2)})


def landmarks(options):
    """The solver on landmarks, forced on EuroSAT at 320 a class, beside the exact one."""
    paths, y = load(options, "eurosat")
    train, test = _split(y, 320, n_test=80)
    with tempfile.TemporaryDirectory() as memory:
        # A model of 100,000 colour images has 1,500 landmarks, and one of grey images 3,000.
        for n_landmarks in (len(train), 3000, 1500, 500):
            with mock.patch.object(_training, "_MAX_LANDMARKS", n_landmarks):
                model = s.SREMDClassifier(memory=memory).fit(paths[train], y[train])
            score = model.score(paths[test], y[test])
            add_row({"Landmarks": f"{n_landmarks:,}", "Accuracy": percent(score)})


def _add_costs(function, *arguments, sizes):
    """Add a row for each size, with the CPU seconds that a call returns and its peak memory."""
    for n_images in sizes:
        seconds, megabytes = in_new_process(function, *arguments, n_images)
        add_row(
            {
                "Images": f"{n_images:,}",
                "CPU s": rounded(seconds, 2),
                "Peak memory, GB": rounded(megabytes / 1000, 2),
            }
        )


def _solve(n_images):
    """Return the CPU seconds to solve for generated similarities to 1,500 landmarks."""
    labels = np.arange(n_images) % 10
    points = np.random.default_rng(0).standard_normal((n_images, 32), np.float32)
    points += 2 * np.eye(10, 32, dtype=np.float32)[labels]
    rows = points @ points[:1500].T
    rows /= points.shape[1]
    np.exp(rows, out=rows)
    problem = Problem(np.eye(10)[labels], np.ones(n_images), np.arange(n_images))
    return timed(solve_with_landmarks, rows, problem, 0.01)[1]


def solver(options):
    """The solver alone, on up to 100,000 generated rows."""
    _add_costs(_solve, sizes=(25_000, 50_000, 100_000))


def _fit_tiles(options, preset, n_images):
    """Return the CPU seconds to fit on EuroSAT's tiles, turned, mirrored and shifted."""
    paths, y = load(options, "eurosat")
    train, _ = _split(y, 320)
    originals = [cv2.imread(path, cv2.IMREAD_COLOR_RGB) for path in paths[train]]
    tiles = np.empty((n_images, *originals[0].shape), np.uint8)
    for index in range(n_images):
        variant, original = divmod(index, len(train))
        n_shifts, symmetry = divmod(variant, 8)
        turned = np.rot90(originals[original], symmetry)
        tiles[index] = np.roll(turned if symmetry < 4 else turned[::-1], 16 * n_shifts, axis=0)
    labels = np.resize(y[train], n_images)
    return timed(preset().fit, tiles, labels, groups=np.resize(train, n_images))[1]


def scale_sremd(options):
    """SREMDClassifier on up to 100,000 tiles."""
    _add_costs(_fit_tiles, options, s.SREMDClassifier, sizes=(10_000, 100_000))


def scale_l2emg(options):
    """L2EMGClassifier on up to 100,000 tiles, on request."""
    _add_costs(_fit_tiles, options, s.L2EMGClassifier, sizes=(10_000, 100_000))


if __name__ == "__main__":
    experiments = [confidence, regression, clustering, size, landmarks, solver, scale_sremd]
    main(experiments, __doc__, on_request=[scale_l2emg])
